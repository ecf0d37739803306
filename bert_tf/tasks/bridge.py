"""A fine-tuning run's dev and test sets: their predictions, scores and mistakes."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Patterns
from bert_tf.batching.packing import Arrays
from bert_tf.checkpoints import source
from bert_tf.checkpoints.plan import ModelPlan, plan_model
from bert_tf.checkpoints.source import ModelSource
from bert_tf.formats import delimited
from bert_tf.formats.sources import DATA_FLAG, Examples, Rows, Source
from bert_tf.objectives.objective import LossTerm
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.reports.review import Review, Reviewer
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import defaults, splits
from bert_tf.tasks.options import FineTuningOptions, HoldOutOptions, LabelledDataOptions
from bert_tf.tasks.splits import Splits
from bert_tf.tasks.task import Setup, TrainableTask
from bert_tf.training.options import EvaluationOptions, RunOptions, Schedule, begun_run
from bert_tf.training.run import TrainingData, Validation


class HeldOut:
    """A set that is both dev and test set is encoded and predicted once."""

    def __init__(self, task: "FineTuningTask", data: Splits, options: Any) -> None:
        self._task, self._data, self._options = task, data, options
        self._dev = {}
        for suffix, each in data.dev.items():
            title = "Held-out data" if data.seen.get(suffix) == 0 else "Data to score"
            self._dev[suffix] = task.encode(each.items, f"{title} ({each.source})")
        self._test = {
            suffix: self._dev[suffix]
            if each is data.dev.get(suffix)
            else task.encode(each.items, f"Data to predict ({each.source})")
            for suffix, each in data.test.items()
        }
        self._written: dict[str, Predictions] = {}
        self._last_results: dict[str, list[Any]] = {}
        self._last_scores: dict[str, float] = {}

    @property
    def dev_size(self) -> int:
        return sum(len(encoded.sequences) for encoded in self._dev.values())

    @property
    def fingerprint(self) -> str:
        """Of the first dev set, which picks the best model."""
        return next(iter(self._dev.values())).sequences.fingerprint

    def write_predictions(self, runner: Runner) -> None:
        task, batch_size = self._task, self._given("predict_batch_size")
        for suffix, encoded in self._test.items():
            predictions = task.predict(runner, encoded, batch_size, "Predicting")
            task.write_predictions(self._options.folder, suffix, encoded, predictions)
            if encoded is self._dev.get(suffix):
                self._written[suffix] = predictions

    def evaluate(self, runner: Runner) -> dict[str, Evaluation]:
        task, batch_size, evaluations = self._task, self._options.eval_batch_size, {}
        for suffix, encoded in self._dev.items():
            predictions = self._written.get(suffix)
            if predictions is None:
                predictions = task.predict(
                    runner, encoded, self._given("eval_batch_size"), "Evaluating"
                )
            evaluation = task.score(encoded, predictions, batch_size)
            evaluations[suffix] = dataclasses.replace(evaluation, metric=task.metric)
            self._last_results[suffix] = predictions.results
            self._last_scores[suffix] = evaluations[suffix].scores[task.metric]
        return evaluations

    def _given(self, flag: str) -> int | None:
        """Without a batch size, the runner takes one that suits the device."""
        return getattr(self._options, flag) if flag in self._options.given else None

    def report(self, reviewer: Reviewer, review: Review) -> None:
        """On the last evaluation."""
        first = next(iter(self._dev))
        review.report(self._last_scores[first], self._last_results[first])
        for suffix, results in self._last_results.items():
            mistakes = reviewer.mistakes(self._data.dev[suffix], results)
            delimited.write_csv(self._options.folder / f"mistakes{suffix}.csv", *mistakes)


# JOINED: Prepares a fine-tuning run: settles the model, then reads, splits and encodes the
# examples.

_log = get_logger(__name__)

Role = Literal["train", "dev", "test"]

_FEW_UPDATES = 30
_SAMPLE_FOR_LENGTH = 1000


class Batches(Protocol):
    """Training examples. `repeat` gives full batches of them, from `skip` examples in."""

    def __len__(self) -> int: ...

    @property
    def fingerprint(self) -> str: ...

    def repeat(self, batch_size: int, skip: int, seed: int | None) -> Iterator[Arrays]: ...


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

    @abc.abstractmethod
    def texts_of(self, example: Any) -> Sequence[str]:
        """What the model reads of an example. Equal ones stay on one side of a split."""

    @property
    def known_labels(self) -> Sequence[str]:
        """Its own labels, or before they are settled those of the model that it starts from."""
        return self.labels or (self.earlier_model and self.earlier_model.labels()) or ()

    def stratum(self, example: Any) -> Hashable:
        """Samples and held-out shares keep each stratum's share of the examples."""
        return 0

    def settle_labels(self, data: Splits, options: Any) -> None:
        """Called once all data is read, and before any is encoded."""

    def to_learn(self, examples: Sequence[Any]) -> Sequence[Any]:
        """The training examples, and any that the task derives from them."""
        return examples

    def whole_lengths(self, examples: Sequence[Any]) -> list[int]:
        """The tokens that each needs to be read whole. Empty for a task that never cuts."""
        return []

    def reviewer(self) -> Reviewer | None:
        return None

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

    def batches(self, encoded: Encoded, options: Any) -> Batches:
        return encoded.sequences

    def fit_defaults(self, options: Any, train_size: int, dev_size: int) -> Any:
        return defaults.fit(options, self.config, train_size, dev_size)

    def head_config(self) -> dict[str, Any]:
        return {**super().head_config(), "finetuning_task": self.title}

    @classmethod
    def prepare(
        cls, options: FineTuningOptions, scratch: Path, start_devices: Callable[[], object]
    ) -> Setup:
        plan = plan_model(options, options.folder)
        model = source.weights_to_use(plan.init, options.folder)
        stored, trained_with = {}, {}
        if model and not options.do_train:
            stored, trained_with = model.task_settings(), model.head_config().get(source.INPUTS, {})
        usual = begun_settings(options.folder) if options.do_train else stored
        options = options.with_defaults(**{n: usual[n] for n in cls.remembered if n in usual})
        longest = min(options.max_seq_length, plan.config.usable_positions)
        options = options.with_defaults(max_seq_length=longest)
        plan.check_length(options.max_seq_length, "--max_seq_length")

        settings = {**stored, **{name: getattr(options, name) for name in cls.remembered}}
        task = cls(plan.config, plan.tokenizer, settings)
        options = task.start_from(model, options).as_begun()
        data = task._read_all(options, trained_with)
        if data.scores_test_set:
            options = options.replace(do_eval=True)
        if options.uses_own_data:
            options = options.with_defaults(defaults=_kind_of_defaults(options))
        return task._set_up(data, options, plan)

    def _read_all(self, options: FineTuningOptions, stored: Mapping[str, Any]) -> Splits:
        data = self.read_splits(options, stored)
        if data.train and (count := options.max_train_examples):
            data.train = splits.sample(self, data.train, count, options.split_seed)
        if data.train and data.dev:
            data.count_seen(self, set(splits.text_keys(self, data.train)))
        self.settle_labels(data, options)
        return data

    def _set_up(self, data: Splits, options: Any, plan: ModelPlan) -> Setup:
        is_fitted = options.uses_own_data and options.defaults == "fitted"
        batches = None
        if data.train:
            if is_fitted:
                options = self._with_fitting_length(data.train, options)
            title = f"Training data ({data.train.source})"
            encoded = self.encode(self.to_learn(data.train.items), title)
            batches = self.batches(encoded, options)
        held_out = HeldOut(self, data, options)
        if batches and is_fitted:
            options = self.fit_defaults(options, len(batches), held_out.dev_size)

        review = report = None
        reviewer = self.reviewer() if options.uses_own_data else None
        if reviewer and data.dev:
            review = Review(reviewer, self, self.metric, data, options)
            report = functools.partial(held_out.report, reviewer, review)
        validation = None
        if data.dev:
            validation = Validation(
                held_out.evaluate, self.metric, held_out.fingerprint, report=report
            )
        return Setup(
            self,
            options,
            plan,
            training_data(batches, options, review) if batches else None,
            validation,
            held_out.write_predictions if data.test else None,
            review=review.warn if review else None,
        )

    def _with_fitting_length(
        self, train: Examples[Any], options: FineTuningOptions
    ) -> FineTuningOptions:
        sample = train.items[:: len(train) // _SAMPLE_FOR_LENGTH + 1]
        is_settled = "max_seq_length" in {*options.given, *begun_settings(options.folder)}
        if not is_settled and (lengths := self.whole_lengths(sample)):
            length = min(defaults.fitting_length(lengths), self.config.usable_positions)
            options = options.replace(max_seq_length=length)
            self.settings["max_seq_length"] = length
        return options

    def start_from(self, model: ModelSource | None, options: Any) -> Any:
        """Returns the options to go on with. Without --do_train, another head is refused."""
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
        return options

    def read_splits(self, options: Any, stored: Mapping[str, Any]) -> Splits:
        """`stored` are the settings of a model that is used without training."""
        data = Splits()
        if options.do_train or (options.evaluates and options.held_out_share):
            train = self.read(splits.one_source(options, "train_file"), "train", options)
            if options.held_out_share:
                self.settings["held_out"] = self._plan_hold_out(train, options, stored)
                train, held_out = splits.hold_out(self, train, self.settings["held_out"], options)
                data.dev = {"": held_out} if held_out and options.evaluates else {}
            data.train = train if options.do_train else None
        if options.dev_file and options.evaluates:
            data.dev = self._read_dev(options.dev_file, "dev_file", options)
        if options.do_predict:
            test_source = splits.one_source(options, options.test_option)
            data.test = {"": self.read(test_source, "test", options)}
        return data

    def _plan_hold_out(
        self, train: Examples[Any], options: FineTuningOptions, stored: Mapping[str, Any]
    ) -> dict[str, Any]:
        if not stored:
            return splits.plan_hold_out(self, train, options)
        # Any other split would score rows that the model was trained on.
        if plan := splits.stored_plan(self, train, stored):
            return plan
        raise UserError(
            "The model's training held out no part of this --train_file. Give --dev_file."
        )

    def _read_dev(self, data: Patterns | Rows, flag: str, options: Any) -> dict[str, Examples[Any]]:
        sources = splits.sources_by_suffix(data, flag)
        return {suffix: self.read(each, "dev", options) for suffix, each in sources.items()}

    def evaluate(
        self, runner: Runner, data: Patterns | Rows, options: Any
    ) -> dict[str, Evaluation]:
        task = self.with_settings()  # Reading may note things in its settings.
        sets = Splits(dev=task._read_dev(data, DATA_FLAG, options))
        task.settle_labels(sets, options)
        return HeldOut(task, sets, options).evaluate(runner)


def begun_settings(folder: Path) -> dict[str, Any]:
    """The task's settings in the run that `folder` holds. A run goes on as it began."""
    return dict(begun_run(folder).get("head", {}).get(source.INPUTS, {}))


def _kind_of_defaults(options: FineTuningOptions) -> str:
    """A run goes on with the kind that it began with. Early releases had only the original's."""
    if not (options.do_train and source.numbered_checkpoints(options.folder)):
        return "fitted"
    return str(begun_run(options.folder).get("settings", {}).get("defaults", "original"))


def training_data(batches: Batches, options: Any, review: Review | None) -> TrainingData:
    settings = {"split_seed": options.split_seed, "splits_by_text": options.splits_by_text}
    if options.uses_own_data:
        settings["defaults"] = options.defaults
    return TrainingData(
        batches=functools.partial(
            batches.repeat, options.train_batch_size, seed=options.shuffle_seed
        ),
        examples=len(batches),
        max_seq_length=options.max_seq_length,
        fingerprint=batches.fingerprint,
        may_change=False,
        schedule=_schedule(batches, options),
        settings=settings,
        baselines=review.baseline_scores if review else dict,
    )


def _schedule(batches: Batches, options: FineTuningOptions) -> Schedule:
    steps = options.steps_for(len(batches))
    if steps < _FEW_UPDATES and not options.num_train_steps:
        _log.warning(
            "%d examples make only %d update(s), too few to learn from. Raise "
            "--num_train_epochs or lower --train_batch_size.",
            len(batches),
            steps,
        )
    warmup = int(steps * options.warmup_proportion)
    return Schedule(options.learning_rate, steps, warmup, options.adam_bias_correction)
