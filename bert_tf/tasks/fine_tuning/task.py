"""Prepares a fine-tuning run: settles the model, then reads, splits and encodes the examples."""

import abc
import functools
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from bert_tf.checkpoints import source
from bert_tf.checkpoints.plan import plan_model
from bert_tf.checkpoints.source import ModelSource
from bert_tf.data.examples import Examples
from bert_tf.data.rows import DATA_FLAG, Rows, Source
from bert_tf.data.sequences import Sequences
from bert_tf.errors import UserError
from bert_tf.logs import get_logger
from bert_tf.options import Patterns
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.fine_tuning import splits
from bert_tf.tasks.fine_tuning.options import FineTuningOptions, HoldOutOptions, LabelledDataOptions
from bert_tf.tasks.fine_tuning.splits import Splits
from bert_tf.tasks.task import Encoded, Predictions, Setup, TrainableTask
from bert_tf.training.evaluation import Evaluation
from bert_tf.training.job import TrainingData, Validation
from bert_tf.training.objective import LossTerm
from bert_tf.training.options import EvaluationOptions, RunOptions, Schedule

_log = get_logger(__name__)

Role = Literal["train", "dev", "test"]

_FEW_UPDATES = 30


class FineTuningTask(TrainableTask):
    run_options: ClassVar[type[RunOptions]] = HoldOutOptions
    evaluation_options: ClassVar[type[EvaluationOptions]] = LabelledDataOptions
    data_options: ClassVar[Mapping[str, str]] = {
        "data": "train_file",
        "dev": "dev_file",
        "test": "test_file",
    }
    loss_terms: Mapping[str, LossTerm] = {"loss": LossTerm("example_weights")}
    # The options that become `settings`. They are the model's defaults in later use.
    remembered: ClassVar[tuple[str, ...]] = ("max_seq_length",)
    # The model that training starts from, if it has this task's head.
    earlier_model: ModelSource | None = None

    @abc.abstractmethod
    def read(self, source: Source, role: Role, options: Any) -> Examples[Any]:
        """The training data is read first. Test data needs no labels."""

    def stratum(self, example: Any) -> Hashable:
        """Samples and held-out shares keep each stratum's share of the examples."""
        return 0

    def settle_labels(self, data: Splits, options: Any) -> None:
        """Called once all data is read, and before any is encoded."""

    @property
    @abc.abstractmethod
    def metric(self) -> str:
        """The score that picks the best model."""

    @abc.abstractmethod
    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation: ...

    def write_predictions(
        self, folder: Path, suffix: str, encoded: Encoded, predictions: Predictions
    ) -> None:
        raise UserError(f"{self.command} writes no predictions. Use predict on the trained model.")

    def head_config(self) -> dict[str, Any]:
        return {**super().head_config(), "finetuning_task": self.title}

    @classmethod
    def prepare(
        cls, options: FineTuningOptions, scratch: Path, start_devices: Callable[[], object]
    ) -> Setup:
        plan = plan_model(options, options.folder)
        model = source.weights_to_use(plan.init, options.folder)
        stored = {}
        if model and not options.do_train:
            stored = model.head_config().get(source.INPUTS, {})
        options = options.with_defaults(**{n: stored[n] for n in cls.remembered if n in stored})
        longest = min(options.max_seq_length, plan.config.max_position_embeddings)
        options = options.with_defaults(max_seq_length=longest)
        plan.check_length(options.max_seq_length, "--max_seq_length")

        settings = {**stored, **{name: getattr(options, name) for name in cls.remembered}}
        task = cls(plan.config, plan.tokenizer, settings)
        task._start_from(model, options)
        data = task.read_splits(options, stored)
        if data.train and options.max_train_examples:
            strata = list(map(task.stratum, data.train.items))
            data.train = splits.sample(
                data.train, strata, options.max_train_examples, options.random_seed
            )
        task.settle_labels(data, options)
        if data.scores_test_set:
            options = options.replace(do_eval=True)

        train = None
        if data.train:
            train = _training_data(task.encode(data.train.items, data.train.source), options)
        held_out = _HeldOut(task, data, options)
        validation = None
        if data.dev:
            validation = Validation(held_out.evaluate, task.metric, held_out.fingerprint)
        write_predictions = held_out.write_predictions if data.test else None
        return Setup(task, options, plan, train, validation, write_predictions)

    def _start_from(self, model: ModelSource | None, options: FineTuningOptions) -> None:
        """Without --do_train, a model that is known to have another head is refused."""
        if model and self.head.is_named_by(model.head_config()):
            self.earlier_model = model
            if not options.do_train:
                self.adopt_head(model, None)
        elif not options.do_train:
            if model is None:
                raise UserError(f"{options.folder} has no trained model. Give --init_checkpoint.")
            if kinds := model.head_config().get("architectures"):
                raise UserError(
                    f"{model.name} is a {kinds[0]}, with no trained head for {self.command}. "
                    "Train one, or give a model that has it."
                )

    def read_splits(self, options: Any, stored: Mapping[str, Any]) -> Splits:
        """`stored` are the settings of a model that is used without training."""
        data = Splits()
        if options.do_train or (options.evaluates and options.held_out_share):
            train = self.read(splits.one_source(options, "train_file"), "train", options)
            if options.held_out_share:
                strata = list(map(self.stratum, train.items))
                self.settings["held_out"] = splits.plan_hold_out(strata, options, stored)
                train, held_out = splits.hold_out(train, strata, self.settings["held_out"])
                data.dev = {"": held_out} if options.evaluates else {}
            data.train = train if options.do_train else None
        if options.dev_file and options.evaluates:
            data.dev = self._read_dev(options.dev_file, "dev_file", options)
        if options.do_predict:
            test_source = splits.one_source(options, options.test_option)
            data.test = {"": self.read(test_source, "test", options)}
        return data

    def _read_dev(self, data: Patterns | Rows, flag: str, options: Any) -> dict[str, Examples[Any]]:
        sources = splits.sources_by_suffix(data, flag)
        return {suffix: self.read(each, "dev", options) for suffix, each in sources.items()}

    def evaluate(
        self, runner: Runner, data: Patterns | Rows, options: Any
    ) -> dict[str, Evaluation]:
        task = self.with_settings()  # Reading may note things in its settings.
        sets = Splits(dev=task._read_dev(data, DATA_FLAG, options))
        task.settle_labels(sets, options)
        return _HeldOut(task, sets, options).evaluate(runner)


class _HeldOut:
    """The dev and test sets, encoded. A set that is both is encoded and predicted once."""

    def __init__(self, task: FineTuningTask, data: Splits, options: Any) -> None:
        self._task, self._options = task, options
        self._dev = {key: task.encode(each.items, each.source) for key, each in data.dev.items()}
        self._test = {
            key: self._dev[key]
            if each is data.dev.get(key)
            else task.encode(each.items, each.source)
            for key, each in data.test.items()
        }
        self._written: dict[str, Predictions] = {}

    @property
    def fingerprint(self) -> str:
        """Of the first dev set, which picks the best model."""
        return next(iter(self._dev.values())).sequences.fingerprint

    def write_predictions(self, runner: Runner) -> None:
        task, options = self._task, self._options
        for suffix, encoded in self._test.items():
            predictions = task.predict(runner, encoded, options.predict_batch_size, "Predicting")
            task.write_predictions(options.folder, suffix, encoded, predictions)
            if encoded is self._dev.get(suffix):
                self._written[suffix] = predictions

    def evaluate(self, runner: Runner) -> dict[str, Evaluation]:
        task, batch_size, evaluations = self._task, self._options.eval_batch_size, {}
        for suffix, encoded in self._dev.items():
            predictions = self._written.get(suffix)
            if predictions is None:
                predictions = task.predict(runner, encoded, batch_size, "Evaluating")
            evaluations[suffix] = task.score(encoded, predictions, batch_size)
        return evaluations


def _training_data(encoded: Encoded, options: FineTuningOptions) -> TrainingData:
    sequences = encoded.sequences
    return TrainingData(
        batches=functools.partial(
            sequences.forever, options.train_batch_size, seed=options.shuffle_seed
        ),
        examples=len(sequences),
        max_seq_length=options.max_seq_length,
        fingerprint=sequences.fingerprint,
        may_change=False,
        schedule=_schedule(sequences, options),
    )


def _schedule(sequences: Sequences, options: FineTuningOptions) -> Schedule:
    by_epochs = max(int(len(sequences) / options.train_batch_size * options.num_train_epochs), 1)
    steps = options.num_train_steps or by_epochs
    if steps < _FEW_UPDATES and not options.num_train_steps:
        _log.warning(
            "%d examples make only %d update(s), too few to learn from. Raise "
            "--num_train_epochs or lower --train_batch_size.",
            len(sequences),
            steps,
        )
    warmup = int(steps * options.warmup_proportion)
    return Schedule(options.learning_rate, steps, warmup, options.adam_bias_correction)
