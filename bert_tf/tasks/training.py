"""How a task is trained. `FineTuning.prepare` turns a command's options into a `Run`.

A training holds no state: each of its steps takes the task, and returns a new one.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Patterns
from bert_tf.checkpoints import names, source
from bert_tf.checkpoints.plan import ModelPlan, plan_model
from bert_tf.checkpoints.source import ModelSource
from bert_tf.formats.sources import DATA_FLAG, Rows
from bert_tf.objectives.objective import Objective
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.review import Evaluator, Reviewer
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import defaults, splits
from bert_tf.tasks.held_out import HeldOut, RunReview
from bert_tf.tasks.options import FineTuningOptions
from bert_tf.tasks.splits import Sources, Splits
from bert_tf.tasks.task import Task
from bert_tf.training.options import EvaluationOptions, RunOptions
from bert_tf.training.run import Batches, Finisher, Run

_log = get_logger(__name__)

TaskT = TypeVar("TaskT", bound=Task)
RunOptionsT = TypeVar("RunOptionsT", bound=RunOptions)
OptionsT = TypeVar("OptionsT", bound=FineTuningOptions)
DataOptionsT = TypeVar("DataOptionsT", bound=EvaluationOptions)

_FEW_UPDATES = 30
_SAMPLE_FOR_LENGTH = 1000


class Training(abc.ABC, Generic[TaskT, RunOptionsT, DataOptionsT]):
    """A task's command. One instance is the task's entry in the registry."""

    task_class: type[TaskT]
    run_options: type[RunOptionsT]
    # The part of those that says how labelled data is read and scored.
    evaluation_options: type[DataOptionsT]
    # Its name in `bert_tf.train`, its name on the command line, and its line in --help.
    name: ClassVar[str]
    command: ClassVar[str]
    summary: ClassVar[str]
    # The flags that `bert_tf.train` calls `data`, `dev` and `test`.
    data_flags: ClassVar[Mapping[str, str]]
    # What makes an `Exporter` of the task and its runner. Its module imports TensorFlow, so it is
    # given by name, as "module:class".
    exporter: ClassVar[str] = ""
    # If another training has the same head: the title of the models that this one makes and scores.
    only_for: ClassVar[str] = ""

    @abc.abstractmethod
    def prepare(self, options: RunOptionsT, scratch: Path) -> Run:
        """Settles the model, and reads and checks all data. `scratch` lasts as long as the run."""

    @abc.abstractmethod
    def evaluate(
        self, task: TaskT, runner: Runner, data: Patterns | Rows, options: DataOptionsT
    ) -> dict[str, Evaluation]:
        """Scores a trained model on other data. Each set goes by the suffix of its results."""


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """Encoded training examples, and how a model learns from them. See `Run` for the hooks."""

    batches: Batches
    objectives: Sequence[Objective]
    initialize: Callable[[Any], None] | None = None
    fit_head: Callable[[Any], names.Weights] | None = None
    # Whether to report the score of the starting weights too.
    scores_start: bool = False


class FineTuning(Training[TaskT, OptionsT, DataOptionsT]):
    """Trains on labelled examples.

    A subclass gives the attributes of a `Training`, an `evaluator`, `read` and `texts_of`.
    """

    data_flags = {"data": "train_file", "dev": "dev_file", "test": "test_file"}
    # The options that become the task's settings, and so the model's defaults in later use.
    remembered: ClassVar[tuple[str, ...]] = ("max_seq_length",)
    evaluator: type[Evaluator[Any]]

    def prepare(self, options: OptionsT, scratch: Path) -> Run:
        # The model to start from, or without --do_train the one to use.
        plan = self.plan_model(options, scratch)
        model = source.weights_to_use(plan.init, options.folder)
        task, options = self._new_task(plan, model, options)
        task, options = self.start(task, model, options)
        options = options.as_begun()

        # The examples, and the labels that they settle.
        task, data = self.read_splits(task, options)
        if data.train and options.held_out_share:
            task, data = self._hold_out(task, data, model, options)
        if data.train and (count := options.max_train_examples):
            data = data.replace(train=splits.sample(self, data.train, count, options.split_seed))
        if data.train and data.dev:
            data = data.with_seen(self, set(splits.text_keys(self, data.train)))
        task, data = self.build_label_map(task, data, options)
        task, data = self.prepare_dev(task, data, cast(DataOptionsT, options.data))
        if data.scores_test_set:
            options = options.replace(do_eval=True)

        # Their sequences, and the defaults that suit them.
        if options.uses_own_data:
            options = options.with_defaults(defaults=_kind_of_defaults(options))
        training_set = None
        if data.train:
            if options.defaults == "fitted":
                task, options = self._fit_length(task, data.train.items, options)
            examples, title = data.train.items, f"Training data ({data.train.source})"
            task, training_set = self.training_set(task, examples, title, options)
        held_out = self.held_out(task, data, options.data)
        if training_set and options.defaults == "fitted":
            options = self.fit_defaults(task, options, training_set.batches, held_out.dev_size)

        run = describe_run(self.command, task, plan, options, training_set, held_out)
        if training_set:
            run = dataclasses.replace(run, finisher=self.finisher(task, held_out, options))
        if not (options.uses_own_data and data.dev and isinstance(held_out.evaluator, Reviewer)):
            return run
        review = RunReview(held_out.evaluator, held_out, self, options)
        return dataclasses.replace(
            run, baselines=review.baseline_scores, report=review.report, review=review.warn
        )

    def evaluate(
        self, task: TaskT, runner: Runner, data: Patterns | Rows, options: DataOptionsT
    ) -> dict[str, Evaluation]:
        sources = Sources(dev=splits.sources_by_suffix(data, DATA_FLAG))
        task, sets = self.read(task, sources, options)
        task, sets = self.prepare_dev(task, sets, options)
        return self.held_out(task, sets, options).evaluate(runner)

    # The steps that a task may change, in their order.

    def plan_model(self, options: OptionsT, scratch: Path) -> ModelPlan:
        """Settles the config, the tokenizer and the starting weights."""
        return plan_model(options.model, options.folder)

    def start(
        self, task: TaskT, model: ModelSource | None, options: OptionsT
    ) -> tuple[TaskT, OptionsT]:
        """Takes the labels of a `model` that has this task's head.

        In training they hold only until `build_label_map`. Without it, another head is refused.
        """
        if model and task.head.is_named_by(model.head_config()):
            if options.do_train:
                return task.replace(labels=tuple(model.labels() or ())), options
            return task.with_head(model, None), options
        if not options.do_train:
            if model is None:
                raise UserError(f"{options.folder} has no trained model. Give --init_checkpoint.")
            if kinds := model.head_config().get("architectures"):
                raise UserError(
                    f"{model.name} is a {kinds[0]}, with no trained head for {self.command}. "
                    "Train one, or give a model that has it."
                )
        return task, options

    def read_splits(self, task: TaskT, options: OptionsT) -> tuple[TaskT, Splits]:
        """Reads the files that a run's options name."""
        return self.read(task, Sources.of(options), cast(DataOptionsT, options.data))

    @abc.abstractmethod
    def read(self, task: TaskT, sources: Sources, options: DataOptionsT) -> tuple[TaskT, Splits]:
        """Reads the examples. The new task remembers what that settled, such as their columns."""

    @abc.abstractmethod
    def texts_of(self, example: Any) -> Sequence[str]:
        """Returns what the model reads of an example. Equal ones stay on one side of a split."""

    def stratum(self, example: Any) -> Hashable:
        """Returns an example's class. Samples and held-out sets keep each one's share."""
        return 0

    def build_label_map(self, task: TaskT, data: Splits, options: OptionsT) -> tuple[TaskT, Splits]:
        """Settles the labels by the training examples, if there are any."""
        return task, data

    def prepare_dev(self, task: TaskT, data: Splits, options: DataOptionsT) -> tuple[TaskT, Splits]:
        """Checks that the dev sets can be scored, and converts them for the settled task."""
        return task, data

    def whole_lengths(self, task: TaskT, examples: Sequence[Any]) -> list[int]:
        """Returns the tokens that each example needs uncut, if `max_seq_length` is to fit them."""
        return []

    def augment(self, task: TaskT, examples: Sequence[Any]) -> Sequence[Any]:
        """Returns the training examples, and any that are derived from them."""
        return examples

    def training_set(
        self, task: TaskT, examples: Sequence[Any], title: str, options: OptionsT
    ) -> tuple[TaskT, TrainingSet]:
        """Encodes the training examples, and chooses the objectives."""
        sequences = task.encode(self.augment(task, examples), title).sequences
        return task, TrainingSet(sequences, task.objectives)

    def fit_defaults(self, task: TaskT, options: OptionsT, batches: Any, dev_size: int) -> OptionsT:
        """Chooses the learning rate, the epochs and the like, where the user has not."""
        return defaults.fit(options, task.config, len(batches), dev_size)

    def finisher(self, task: TaskT, held_out: HeldOut, options: OptionsT) -> Finisher | None:
        """Returns what completes the trained model, if anything does."""
        return None

    # The steps that are the same for all.

    def held_out(self, task: Task, data: Splits, options: EvaluationOptions) -> HeldOut:
        """Encodes the dev and test sets."""
        return HeldOut(self.evaluator(task), data, options)

    def _new_task(
        self, plan: ModelPlan, model: ModelSource | None, options: OptionsT
    ) -> tuple[TaskT, OptionsT]:
        """Settles the `remembered` options: as given, or else as the run or the model has them."""
        stored = model.task_settings() if model and not options.do_train else {}
        earlier = stored or options.begun_settings()
        options = options.with_defaults(**{n: earlier[n] for n in self.remembered if n in earlier})
        longest = min(options.max_seq_length, plan.config.usable_positions)
        options = options.with_defaults(max_seq_length=longest)
        plan.check_length(options.max_seq_length, "--max_seq_length")
        settings = stored | {name: options.values()[name] for name in self.remembered}
        return self.task_class(plan.config, plan.tokenizer, settings), options

    def _hold_out(
        self, task: TaskT, data: Splits, model: ModelSource | None, options: OptionsT
    ) -> tuple[TaskT, Splits]:
        """Makes a dev set of part of the training file."""
        assert data.train
        if options.do_train or not (model and model.head_config().get(source.INPUTS)):
            plan = splits.plan_hold_out(self, data.train, options)
        elif stored := splits.stored_plan(self, data.train, task.settings):
            plan = stored  # Any other split would score rows that the model was trained on.
        else:
            raise UserError(
                "The model's training held out no part of this --train_file. Give --dev_file."
            )
        train, dev = splits.hold_out(self, data.train, plan, options)
        return task.with_settings(held_out=plan), data.replace(
            train=train if options.do_train else None,
            dev={"": dev} if dev and options.evaluates else {},
        )

    def _fit_length(
        self, task: TaskT, examples: Sequence[Any], options: OptionsT
    ) -> tuple[TaskT, OptionsT]:
        """Chooses a `max_seq_length` that holds nearly all examples, unless it is settled."""
        is_settled = "max_seq_length" in {*options.given, *options.begun_settings()}
        if is_settled or not (lengths := self.whole_lengths(task, sample_for_length(examples))):
            return task, options
        length = min(defaults.fitting_length(lengths, task.config), task.config.usable_positions)
        return task.with_settings(max_seq_length=length), options.replace(max_seq_length=length)


def describe_run(
    command: str,
    task: Task,
    plan: ModelPlan,
    options: FineTuningOptions,
    training_set: TrainingSet | None,
    held_out: HeldOut,
) -> Run:
    """Puts together what the trainer gets, and warns of a run that is too short to learn."""
    run = Run(command=command, task=task, plan=plan, options=options)
    if held_out.data.dev:
        run = dataclasses.replace(run, dev_set=held_out)
    if held_out.data.test:
        write = functools.partial(held_out.write_predictions, options)
        run = dataclasses.replace(run, write_predictions=write)
    if training_set is None:
        return run

    steps = options.steps_for(len(training_set.batches))
    if steps < _FEW_UPDATES and not options.num_train_steps:
        _log.warning(
            "%d examples make only %d update(s), too few to learn from. Raise "
            "--num_train_epochs or lower --train_batch_size.",
            len(training_set.batches),
            steps,
        )
    settings = {"split_seed": options.split_seed, "splits_by_text": options.splits_by_text}
    return dataclasses.replace(
        run,
        batches=training_set.batches,
        objectives=training_set.objectives,
        initialize=training_set.initialize,
        fit_head=training_set.fit_head,
        initial_metrics=[held_out.metric] if training_set.scores_start and run.dev_set else (),
        max_seq_length=options.max_seq_length,
        num_train_steps=steps,
        num_warmup_steps=int(steps * options.warmup_proportion),
        settings={**settings, "defaults": options.defaults} if options.uses_own_data else settings,
    )


def sample_for_length(items: Sequence[Any]) -> Sequence[Any]:
    """Takes enough evenly spaced items to judge their lengths by."""
    return items[:: len(items) // _SAMPLE_FOR_LENGTH + 1]


def _kind_of_defaults(options: FineTuningOptions) -> str:
    """Chooses fitted defaults for a new run. One that the original began has no state to keep."""
    if begun := options.begun_run():
        return str(begun.settings["defaults"])
    is_originals = options.do_train and source.numbered_checkpoints(options.folder)
    return "original" if is_originals else "fitted"
