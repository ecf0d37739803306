"""`run_classifier`: trains a classifier on a table or on GLUE, or from a few examples a class."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.base.options import PathName, group, internal, option
from bert_tf.batching.sequences import Sequences
from bert_tf.batching.windows import LongText
from bert_tf.checkpoints import names
from bert_tf.checkpoints.plan import ModelPlan, plan_model
from bert_tf.checkpoints.source import ModelSource
from bert_tf.formats.classification import (
    GLUE_TASKS,
    LabelledTableOptions,
    LabelledTexts,
    TableReader,
    glue_name,
    read_glue,
)
from bert_tf.formats.columns import ColumnNames
from bert_tf.formats.labels import LabelSet, balanced_weights
from bert_tf.formats.sources import Examples, Source
from bert_tf.objectives.contrastive import Contrastive, LabelledBatches
from bert_tf.reports.review import fit_linear_head
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import defaults
from bert_tf.tasks.classify.calibrating import Calibrator
from bert_tf.tasks.classify.evaluation import ClassifyEvaluator
from bert_tf.tasks.classify.judging import Judge
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.classify.zero_shot import labels_option, parse_labels
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.held_out import HeldOut
from bert_tf.tasks.options import FineTuningOptions
from bert_tf.tasks.splits import Role, Sources, Splits
from bert_tf.tasks.training import FineTuning, TrainingSet
from bert_tf.training.options import EvaluationOptions

_log = get_logger(__name__)

_ONLY_FOR_TABLES = (
    *("train_file", "dev_file", "test_file", "problem_type", "defaults"),
    *("calibrate", "target_accuracy", "labels"),
    *(name for name in LabelledTableOptions.describe() if name != "encoding"),
)

_FEW_SHOT_SCALE = 15.0
_SURE_SHARE = 0.8  # Of the texts with each guessed label, those that are trained on.
# A fitted pooler only shrinks the vector into where its activation is nearly straight.
_SHRINKING = 0.05
# For each activation: the centre of that stretch, and the function.
_STRAIGHT_PARTS: dict[str, tuple[float, Callable[[np.ndarray], np.ndarray]]] = {
    "tanh": (0.0, np.tanh),
    "relu": (1.0, functools.partial(np.maximum, 0)),
    "gelu_erf": (0.0, np.vectorize(lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2)),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifyDataOptions(EvaluationOptions):
    """How a classifier's tables are read and scored."""

    reading: LabelledTableOptions = group(LabelledTableOptions)
    problem_type: str | None = internal(None)  # Only a run has this flag.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifyOptions(FineTuningOptions):
    """What to classify, and how."""

    problem_type: Literal["single_label", "multi_label", "regression"] | None = option(
        None, "The kind of labels. By default it follows from the labels themselves."
    )
    class_weights: Literal["none", "balanced"] = option(
        "none",
        "With balanced, rare classes weigh more, so that all have the same share of the loss.",
        tag="learning",
    )
    few_shot: bool = option(
        False,
        "For a few examples a class: tune an embedding model to tell the classes apart, and fit a "
        "head on it. Nothing is held out unless you give --dev_fraction.",
        tag="learning",
    )
    calibrate: bool | None = option(
        None,
        "Calibrate the probabilities, and fit in_scope. By default it is on for your own labels. "
        "Where too few rows are held out, it trains up to three more models.",
    )
    target_accuracy: float | None = option(
        None, "Have the model abstain from the texts that it cannot label this well, such as 0.95."
    )
    labels: str | None = labels_option(
        "Learn these labels from a --train_file that has none, as --init_checkpoint guesses them."
    )
    # Gives probabilities [texts, labels] for those.
    guess: Callable[[Sequence[str]], np.ndarray] | None = internal(None)
    long_text: LongText | None = option(
        None,
        "How to read a text that is too long. whole and windows read all of it in windows: with "
        "whole the surest window decides a single label, and with windows they are averaged. "
        "truncate drops its end, and head_tail its middle. By default whole, or with --task_name "
        "truncate.",
    )
    task_name: str | None = option(
        None, f"A benchmark to use in place of your own tables: one of {', '.join(GLUE_TASKS)}."
    )
    data_dir: PathName | None = option(None, "The folder with the .tsv files of --task_name.")
    language: str = option("zh", "The language of XNLI or PAWS-X.")
    data: ClassifyDataOptions = group(ClassifyDataOptions)

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], /, **more: Any) -> Self:
        """With `labels`, the data may be just a list of texts."""
        arguments = {**arguments, **more}
        data: Any = arguments.get("train_file")
        is_list = isinstance(data, list | tuple) or getattr(data, "ndim", 0) == 1
        if arguments.get("labels") is not None and is_list:
            arguments["train_file"] = [{"text": x} if isinstance(x, str) else x for x in data]
        return super().from_arguments(arguments)

    def check(self) -> None:
        super().check()
        if bool(self.task_name) != bool(self.data_dir):
            raise UserError(
                "--task_name and --data_dir go together. For your own, give --train_file."
            )
        for_tables = ["few_shot"] * self.few_shot + [n for n in _ONLY_FOR_TABLES if n in self.given]
        if self.task_name and for_tables:
            raise UserError(
                f"--{for_tables[0]} is for your own files. Leave out --task_name and --data_dir."
            )
        if self.labels and "dev_fraction" in self.given and self.dev_fraction:
            raise UserError("Guessed --labels cannot score a model. Give true ones as --dev_file.")
        if self.target_accuracy is not None:
            if not 0 < self.target_accuracy < 1:
                raise UserError("--target_accuracy must lie between 0 and 1, as 0.95 does.")
            if self.calibrate is False or (self.labels and not self.dev_file):
                raise UserError("--target_accuracy needs --calibrate, and rows with true labels.")

    @property
    def uses_own_data(self) -> bool:
        return not self.task_name

    @property
    def held_out_share(self) -> float:
        keeps_all = (self.few_shot or self.labels) and "dev_fraction" not in self.given
        return 0.0 if keeps_all else super().held_out_share

    def possible_actions(self) -> dict[str, bool]:
        if self.task_name:  # Its test set is large and has no labels, so it is not a default.
            return {"do_train": True, "do_eval": True, "do_predict": False}
        return super().possible_actions()

    def with_actions(self) -> Self:
        if not self.task_name:
            options = super().with_actions()
            # In `run.flags` every value counts as given.
            return (
                options.with_defaults(dev_fraction=0.0) if self.few_shot or self.labels else options
            )
        if not (self.do_train or self.do_eval or self.do_predict):
            raise UserError("Nothing to do. Give --do_train, --do_eval or --do_predict.")
        return self


class ClassifyTraining(FineTuning[ClassifyTask, ClassifyOptions, ClassifyDataOptions]):
    """Trains on tables, or on a benchmark's files with its own labels and metrics."""

    task_class, run_options, evaluation_options = ClassifyTask, ClassifyOptions, ClassifyDataOptions
    name, command = "classify", "run_classifier"
    summary = "Classify or score texts: your own table, or GLUE."
    evaluator, exporter = ClassifyEvaluator, "bert_tf.tasks.classify.export:ClassifyExporter"
    remembered = ("max_seq_length", "long_text")

    def plan_model(self, options: ClassifyOptions, scratch: Path) -> ModelPlan:
        averages = options.few_shot and options.do_train
        return plan_model(options.model, options.folder, mean_in_cls=averages)

    def start(
        self, task: ClassifyTask, model: ModelSource | None, options: ClassifyOptions
    ) -> tuple[ClassifyTask, ClassifyOptions]:
        long_text = options.long_text or ("truncate" if options.task_name else "whole")
        task = task.with_settings(long_text=long_text)
        if options.uses_own_data and options.do_train:
            options = _with_calibration(options, model)
            task = task.with_settings(calibrates=options.calibrate)
        elif options.target_accuracy not in (None, task.target_accuracy):
            raise UserError("--target_accuracy is set in training. Give --train_file.")
        return super().start(task, model, options.replace(long_text=long_text))

    def read_splits(
        self, task: ClassifyTask, options: ClassifyOptions
    ) -> tuple[ClassifyTask, Splits]:
        if options.labels and options.do_train:
            return self._read_unlabelled(task, options)
        if not (options.task_name and options.data_dir):
            return super().read_splits(task, options)
        glue = GLUE_TASKS[name := glue_name(options.task_name)]
        files_of = files.named_path(options.data_dir), options.language
        encoding = options.data.reading.table.encoding
        data = Splits(
            read_glue(glue, [glue.train], *files_of, encoding)[""] if options.do_train else None,
            read_glue(glue, glue.dev, *files_of, encoding) if options.evaluates else {},
            read_glue(glue, glue.test, *files_of, encoding) if options.do_predict else {},
        )
        labels = LabelSet("single_label" if glue.labels else "regression", glue.labels)
        task = task.with_labels(labels).replace(given_title=name, metrics=glue.metrics)
        return task.with_settings(text_columns=[""] * len(glue.train.texts)), data

    def _read_unlabelled(
        self, task: ClassifyTask, options: ClassifyOptions
    ) -> tuple[ClassifyTask, Splits]:
        """Gives the training texts their guessed labels, and keeps the surer ones of each label."""
        sources, names = Sources.of(options), tuple(parse_labels(options.labels))
        assert sources.train and options.guess
        reader = TableReader(options.data.reading, text_columns=[""])
        data = reader.read(sources.train, labelled=False)
        if len(data.items[0].texts) > 1:
            raise UserError("--labels takes single texts. Leave out --text_pair_column.")
        data = data.take([n for n, each in enumerate(data.items) if each.texts[0].strip()])
        probabilities = options.guess([each.texts[0] for each in data.items])
        guessed, sureness = probabilities.argmax(axis=1), probabilities.max(axis=1)
        if unused := [name for number, name in enumerate(names) if number not in guessed]:
            if len(unused) == len(names) - 1:
                raise UserError(f"All texts seem to be {names[guessed[0]]!r}. Describe the labels.")
            _log.warning("No text seems to be %s, so that is not learnt.", name_some(unused))
        least = {
            n: np.quantile(sureness[guessed == n], 1 - _SURE_SHARE, method="lower")
            for n in set(guessed)
        }
        items = [
            LabelledTexts(x.texts, n) for x, n in zip(data.items, guessed.tolist(), strict=True)
        ]
        train = dataclasses.replace(data, items=items).take(
            [index for index, n in enumerate(guessed) if sureness[index] >= least[n]]
        )
        _log.info(
            "Training on the %s surer of %s guessed labels.", f"{len(train):,}", f"{len(data):,}"
        )
        task = task.with_labels(LabelSet("single_label", names)).with_settings(text_columns=[""])
        task, others = self.read(task, dataclasses.replace(sources, train=None), options.data)
        return task.with_settings(text_columns=[""]), others.replace(train=train)

    def read(
        self, task: ClassifyTask, sources: Sources, options: ClassifyDataOptions
    ) -> tuple[ClassifyTask, Splits]:
        """Reads tables. The first settles the labels and the columns, unless the model has."""
        reader = TableReader(
            options.reading,
            problem_type=options.problem_type,
            earlier_labels=list(dict.fromkeys(task.labels)) or None,
            label_set=task.label_set if task.problem_type else None,
            text_columns=task.text_columns if options.reading.text_column is None else None,
            label_column=task.settings.get("label_column"),
        )

        def read_table(source: Source, role: Role) -> Examples[LabelledTexts]:
            wanted = task.text_columns or reader.text_columns
            examples = reader.read(source, labelled=role != "test")
            if wanted and len(wanted) != (found := len(examples.items[0].texts)):
                raise UserError(
                    f"The model takes {len(wanted)} text(s), but --text_column and "
                    f"--text_pair_column name {found}."
                )
            return examples

        data = sources.read(read_table)
        task = task.with_settings(text_columns=reader.text_columns)
        if sources.train and (label_column := ColumnNames.of(options.reading).label_column):
            task = task.with_settings(label_column=label_column)
        # With only a test file, one of the original's checkpoints gets the original's two labels.
        return task.with_labels(reader.label_set or LabelSet("single_label", ("0", "1"))), data

    def texts_of(self, example: LabelledTexts) -> Sequence[str]:
        return example.texts

    def stratum(self, example: LabelledTexts) -> Hashable:
        return tuple(np.asarray(example.target).ravel().tolist())

    def whole_lengths(self, task: ClassifyTask, examples: Sequence[LabelledTexts]) -> list[int]:
        return [task.tokenizer.sequence_length(example.texts) for example in examples]

    def training_set(
        self,
        task: ClassifyTask,
        examples: Sequence[LabelledTexts],
        title: str,
        options: ClassifyOptions,
    ) -> tuple[ClassifyTask, TrainingSet]:
        is_balanced = options.class_weights == "balanced"
        if is_balanced and not task.labels:
            raise UserError("--class_weights needs classes, but these labels are scores.")
        if options.few_shot and (not task.labels or len(examples[0].texts) > 1):
            raise UserError("--few_shot takes single texts with labels. Leave it out.")
        if options.target_accuracy and not task.labels:
            raise UserError("--target_accuracy needs classes, but these labels are scores.")
        sequences = task.encode(examples, title).sequences
        if options.few_shot:
            batches = _batches_by_label(sequences)
            batches.check_batch_size(options.train_batch_size)
            objective = Contrastive(_FEW_SHOT_SCALE, of_first_tokens=True)
            head = LogisticHead(task, sequences, is_balanced)
            return task, TrainingSet(batches, [objective], fit_head=head.fit)
        weights = balanced_weights(task.targets(examples), task.label_set) if is_balanced else None
        return task, TrainingSet(sequences, [task.loss(weights)])

    def fit_defaults(
        self, task: ClassifyTask, options: ClassifyOptions, batches: Any, dev_size: int
    ) -> ClassifyOptions:
        if options.few_shot:
            return defaults.fit_few_shot(options, task.config, len(batches), batches.longest)
        return super().fit_defaults(task, options, batches, dev_size)

    def finisher(
        self, task: ClassifyTask, held_out: HeldOut, options: ClassifyOptions
    ) -> Calibrator | None:
        if not options.calibrate:
            return None
        judge = Judge(self, task, held_out.data, options)
        may_cross_fit = not (options.labels or options.devices.worker)
        return Calibrator(judge, held_out, options.target_accuracy, may_cross_fit)


def _with_calibration(options: ClassifyOptions, model: ModelSource | None) -> ClassifyOptions:
    """Settles whether to calibrate, and for which accuracy. A begun run keeps what it had."""
    if not options.begun_run():  # Guessed labels would make any model look right.
        return options.with_defaults(calibrate=not options.labels or bool(options.dev_file))
    options = options.with_defaults(
        target_accuracy=model and model.task_settings().get("target_accuracy")
    )
    calibrates = options.target_accuracy or options.begun_settings().get("calibrates")
    return options.with_defaults(calibrate=bool(calibrates))


def _batches_by_label(sequences: Sequences) -> LabelledBatches:
    """Makes few-shot's batches, in which the copies of a text count as one sequence.

    A text with several labels is an example of each, and those with none are a class.
    """
    texts = [sequences.token_ids[a:b].tobytes() for a, b in itertools.pairwise(sequences.starts)]
    numbers = {text: number for number, text in enumerate(texts)}
    chosen = np.array([numbers[text] for text in texts])
    if (marks := sequences.targets).ndim == 1:
        return LabelledBatches(sequences, chosen, marks.tolist())
    rows, labels = np.nonzero(np.column_stack([marks, ~marks.any(axis=1)]))
    return LabelledBatches(sequences, chosen[rows], labels.tolist())


class LogisticHead:
    """Few-shot's head, fitted on the contrastively tuned encoder (SetFit, Tunstall et al., 2022).

    The model has a last block that averages its tokens into [CLS], and a logistic regression is
    folded into the pooler and the output layer. So the result is an ordinary classifier, for every
    program that reads one.
    """

    def __init__(self, task: ClassifyTask, sequences: Sequences, is_balanced: bool) -> None:
        self._task, self._sequences, self._is_balanced = task, sequences, is_balanced
        self._runner: Runner | None = None  # Kept, since a new one would trace the model again.

    def fit(self, model: Any) -> names.Weights:
        """Returns the weights of the pooler and the output layer."""
        config, num_labels = self._task.config, len(self._task.labels)
        centre, activation = _STRAIGHT_PARTS[config.family.pooler_activation]
        pooled = activation(_SHRINKING * self._pooler_inputs(model).astype(np.float64) + centre)
        if config.family.pools_tokens:
            pooled -= pooled.mean(axis=1, keepdims=True)
            pooled /= np.sqrt(pooled.var(axis=1, keepdims=True) + config.layer_norm_eps)
        size, targets = config.hidden_size, self._sequences.targets
        kernel, bias = fit_linear_head(pooled, targets, num_labels, self._is_balanced)
        weights = {
            f"{names.POOLER}dense/kernel": _SHRINKING * np.eye(size),
            f"{names.POOLER}dense/bias": np.full(size, centre),
            f"{names.POOLER}LayerNorm/gamma": np.ones(size),
            **dict(zip(names.CLASSIFIER.labelled, (kernel, bias), strict=True)),
        }
        own = model.named_weights().keys() & weights.keys()
        return {name: weights[name].astype(np.float32) for name in own}

    def _pooler_inputs(self, model: Any) -> np.ndarray:
        """Runs the training sequences, to the vectors that the pooler reads [sequences, hidden]."""
        if self._runner is None or self._runner.model is not model.encoder:
            config = self._task.config
            embedder = EmbedTask(config, self._task.tokenizer, {"pooling": config.pooling})
            self._runner = Runner(embedder, model.encoder)
        marks = np.zeros_like(self._sequences.token_ids)
        outputs = self._runner.run(dataclasses.replace(self._sequences, token_targets=marks))
        return np.concatenate([output["vectors"] for output in outputs])
