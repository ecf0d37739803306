"""The `run_classifier` command."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

from bert_tf import files
from bert_tf.cli import fine_tuning, shared_flags
from bert_tf.cli.fine_tuning import DevSet, Run
from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.datasets import glue
from bert_tf.datasets.examples import Examples
from bert_tf.datasets.users_tables import TableReader
from bert_tf.errors import UserError
from bert_tf.inputs.text_windows import LONG_TEXT_CHOICES, encode_texts
from bert_tf.scoring import prediction_files
from bert_tf.scoring.classes import USUAL_METRICS
from bert_tf.tables.columns import ColumnOptions
from bert_tf.tables.labels import PROBLEM_TYPES, LabelSet

if TYPE_CHECKING:
    from bert_tf.training.evaluation import Evaluator

_log = logging.getLogger(__name__)

_TASK_NAMES = {
    "single_label": "classification",
    "multi_label": "multi-label classification",
    "regression": "regression",
}
_ONLY_FOR_TABLES = (
    *("train_file", "dev_file", "test_file", "text_column", "text_pair_column", "label_column"),
    *("problem_type", "separator", "quote_char", "header", "sheet"),
)


@dataclasses.dataclass(frozen=True)
class _Data:
    """`dev` and `test` go by the suffix of their results. The first metric picks the best model."""

    name: str
    labels: LabelSet
    metrics: Sequence[str]
    train: Examples | None
    dev: dict[str, Examples]
    test: dict[str, Examples]


def define_flags(define: Definer) -> None:
    fine_tuning.define_files(define, "CSV, TSV, JSON Lines or xlsx")
    define.text("text_pair_column", None, "The second text's column.")
    define.choice("problem_type", None, PROBLEM_TYPES, "By default as the labels suggest.")
    shared_flags.define_table(define)
    define.choice(
        "class_weights", "none", ("none", "balanced"), "balanced: rare classes weigh more."
    )
    define.choice("long_text", "truncate", LONG_TEXT_CHOICES, "What to read of a text too long.")
    define.text("task_name", None, f"Instead of your own files, one of {', '.join(glue.TASKS)}.")
    define.text("data_dir", None, "The folder with that task's .tsv files.")
    define.text("language", "zh", "The language of XNLI or PAWS-X.")
    fine_tuning.define_flags(define, max_seq_length=128)


def run(values: flags.FlagValues) -> None:
    _check_flags(values)
    this = Run("run_classifier", values, remembered=("max_seq_length", "long_text"))
    data = _read_glue(this) if values.task_name else _read_tables(this)
    if values.class_weights == "balanced" and not data.labels.names:
        raise UserError("--class_weights needs classes, but these labels are scores.")
    encode = functools.partial(
        encode_texts,
        tokenizer=this.tokenizer,
        max_seq_length=values.max_seq_length,
        long_text=values.long_text,
    )
    if any(
        len(each.texts[0]) == 2
        for each in (data.train, *data.dev.values(), *data.test.values())
        if each
    ):
        this.check_pairs()
    train = encode(data.train) if data.train else None
    dev, test = (
        {key: encode(each) for key, each in sets.items()} for sets in (data.dev, data.test)
    )

    cluster = this.start()
    from bert_tf.tasks import classification

    def predict(evaluator: "Evaluator") -> None:
        for suffix, sequences in test.items():
            outputs = classification.predict(
                evaluator, sequences, data.labels, values.predict_batch_size
            )
            texts = data.test[suffix].texts
            prediction_files.write_classes(this.folder, suffix, texts, outputs, data.labels)

    weights = None
    if train and values.class_weights == "balanced":
        weights = classification.balanced_weights(train.targets, data.labels)
    evaluate = functools.partial(
        classification.evaluate,
        labels=data.labels,
        batch_size=values.eval_batch_size,
        metrics=data.metrics,
    )
    dev_sets = {
        key: DevSet(each, functools.partial(evaluate, data=each)) for key, each in dev.items()
    }
    task = classification.Classification(data.name, data.labels, weights)
    this.carry_out(cluster, task, train, dev_sets, f"eval_{data.metrics[0]}", predict)


def _check_flags(values: flags.FlagValues) -> None:
    if not values.task_name and not values.data_dir:
        fine_tuning.settle_actions(values, "test_file")
        return
    if not (values.task_name and values.data_dir):
        raise UserError("--task_name and --data_dir go together. For your own, give --train_file.")
    if given := [name for name in _ONLY_FOR_TABLES if values[name].value is not None]:
        raise UserError(
            f"--{given[0]} is for your own files. Leave out --task_name and --data_dir."
        )
    if not (values.do_train or values.do_eval or values.do_predict):
        raise UserError("Nothing to do. Give --do_train, --do_eval or --do_predict.")


def _read_glue(this: Run) -> _Data:
    values, name = this.values, glue.canonical_name(this.values.task_name)
    layout, data_dir = glue.TASKS[name], files.named_path(values.data_dir)

    def read(splits: Sequence[glue.Split], wanted: bool) -> dict[str, Examples]:
        found = {}
        for split in (glue.present(each, data_dir, values.language) for each in splits if wanted):
            path = glue.split_path(split, data_dir, values.language)
            if path.is_file():
                encoding = shared_flags.encoding(values)
                found[split.suffix] = glue.read_split(
                    layout, split, data_dir, values.language, encoding
                )
            elif split.suffix:
                _log.warning("%s does not exist, so it is left out.", path)
            else:
                raise UserError(f"--data_dir: {path} does not exist.")
        return found

    train = read([layout.train], values.do_train).get("")
    labels = LabelSet("single_label" if layout.labels else "regression", layout.labels)
    this.inputs["text_columns"] = [""] * len(layout.train.texts)
    dev, test = read(layout.dev, this.evaluates), read(layout.test, values.do_predict)
    return _Data(name, labels, layout.metrics, train and this.sample(train), dev, test)


def _read_tables(this: Run) -> _Data:
    values = this.values
    options = shared_flags.table_options(values)
    reader = TableReader(options, from_flags(ColumnOptions, values), values.problem_type)
    if not values.text_column:
        reader.text_columns = this.stored.get("text_columns")
    if this.has_head("BertForSequenceClassification") and this.model:
        reader.earlier_labels = this.model.labels()
        reader.label_set = None if values.do_train else _stored_labels(this)
    train, dev = this.labelled_data(lambda path, _: reader.read(path, labelled=True))
    test = {"": reader.read(this.file("test_file"), labelled=False)} if values.do_predict else {}
    this.inputs["text_columns"] = reader.text_columns
    trained_on, given = (len(each.get("text_columns") or ()) for each in (this.stored, this.inputs))
    if trained_on and trained_on != given:
        raise UserError(f"The model takes {trained_on} text(s), but the column flags name {given}.")
    # The original's checkpoints do not name their labels.
    labels = reader.label_set or LabelSet("single_label", ("0", "1"))
    name = _TASK_NAMES[labels.problem_type]
    name = name if values.do_train else this.head.get("finetuning_task") or name
    return _Data(name, labels, USUAL_METRICS[labels.problem_type], train, dev, test)


def _stored_labels(this: Run) -> LabelSet:
    count = len(this.head.get("id2label") or ()) or this.head.get("num_labels", 2)
    stated = (this.head.get("problem_type") or "").removesuffix("_classification")
    if count == 1:
        return LabelSet("regression", ())
    if stated == "regression":
        raise UserError(
            "--init_checkpoint predicts several scores at once, which is not supported."
        )
    names = (this.model and this.model.labels()) or map(str, range(count))
    return LabelSet(stated or "single_label", tuple(names))
