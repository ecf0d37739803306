"""The `run_tagging` command."""

import functools
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

from bert_tf.cli import fine_tuning, shared_flags
from bert_tf.cli.fine_tuning import DevSet, Run
from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.datasets import tag_schemes
from bert_tf.datasets.tagged import TaggedText, read_tagged
from bert_tf.errors import UserError, name_some
from bert_tf.inputs.word_windows import encode_words
from bert_tf.scoring import prediction_files
from bert_tf.tables.columns import ColumnOptions

if TYPE_CHECKING:
    from bert_tf.training.evaluation import Evaluator

_log = logging.getLogger(__name__)


def define_flags(define: Definer) -> None:
    fine_tuning.define_files(define, "CoNLL columns, CoNLL-U or JSON Lines")
    define.switch("document_context", False, "Fill each sequence with the sentences around.")
    fine_tuning.define_flags(define, max_seq_length=256)


def run(values: flags.FlagValues) -> None:
    fine_tuning.settle_actions(values, "test_file")
    this = Run(
        "run_tagging", values, remembered=("max_seq_length", "document_context", "label_column")
    )
    is_tagger = this.has_head("BertForTokenClassification")
    columns, encoding = from_flags(ColumnOptions, values), shared_flags.encoding(values)
    train, dev = this.labelled_data(lambda path, _: read_tagged(path, columns, True, encoding))
    test = (
        read_tagged(this.file("test_file"), columns, False, encoding) if values.do_predict else None
    )
    tags = _choose_tags(
        train, this.model.labels(unnamed=True) if is_tagger and this.model else None
    )
    for text in dev.values():
        if not text.distinct_tags() & set(tags):
            raise UserError(
                f"{text.path} has none of the model's tags ({name_some(tags)}), but "
                f"{name_some(sorted(text.distinct_tags()))}. Check --label_column."
            )
    encode = functools.partial(
        encode_words,
        tags=tags,
        tokenizer=this.tokenizer,
        max_seq_length=values.max_seq_length,
        document_context=values.document_context,
    )
    train_data, test_data = (encode(text) if text else None for text in (train, test))
    dev_data = {suffix: encode(text) for suffix, text in dev.items()}

    cluster = this.start()
    from bert_tf.tasks.tagging import Tagging

    def predict(evaluator: "Evaluator") -> None:
        assert test and test_data
        predicted, _ = task.predict(evaluator, test, test_data, values.predict_batch_size)
        prediction_files.write_tags(this.folder, test, predicted)

    task = Tagging(tags)
    evaluate = functools.partial(task.evaluate, batch_size=values.eval_batch_size)
    dev_sets = {
        suffix: DevSet(data, functools.partial(evaluate, text=dev[suffix], data=data))
        for suffix, data in dev_data.items()
    }
    metric = "eval_f1" if task.marks_spans else "eval_accuracy"
    this.carry_out(cluster, task, train_data, dev_sets, metric, predict)


def _choose_tags(train: TaggedText | None, stored: Sequence[str] | None) -> tuple[str, ...]:
    """A tagger that already knows all the tags keeps its own, and with them its head."""
    found = train.distinct_tags() if train else set()
    if stored and found <= set(stored):
        return tuple(stored)
    if train is None:
        raise UserError("The model has no trained tagger. Give --train_file, or a model that has.")
    if tag_schemes.marks_spans(found):
        spans = sorted({tag[1:] for tag in found - {tag_schemes.OUTSIDE}})
        tags = (tag_schemes.OUTSIDE, *(role + kind for kind in spans for role in "BI"))
    else:
        tags = tuple(sorted(found))
    if len(tags) < 2:
        raise UserError(f"{train.path} has only the tag {tags[0]}. Check --label_column.")
    _log.info("%d tags: %s.", len(tags), name_some(tags, 25))
    return tags
