"""The description of a run, which a task prepares and the `Trainer` follows. No TensorFlow."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays
from bert_tf.checkpoints import source
from bert_tf.checkpoints.names import Weights
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.objectives.objective import Objective
from bert_tf.reports.evaluation import Evaluation
from bert_tf.runtime.runner import Runner
from bert_tf.training.options import RunOptions, Schedule

Scores = Mapping[str, float]
Trainable = Any  # TRANSITIONAL


class Batches(Protocol):
    """The training examples."""

    def __len__(self) -> int: ...

    @property
    def fingerprint(self) -> str: ...

    def repeat(self, batch_size: int, skip: int, seed: int | None) -> Iterator[Arrays]:
        """Gives full, padded batches without end, from `skip` examples in. A seed shuffles."""


class DevSet(Protocol):
    """The held-out examples, in one or more sets."""

    @property
    def metric(self) -> str:
        """The first set's score that picks the best model. A loss is better when lower."""

    @property
    def fingerprint(self) -> str:
        """Scores can be compared only while this stays the same."""

    def evaluate(self, runner: Runner, /) -> dict[str, Evaluation]:
        """Scores each set, and returns them by the suffix of their results."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    """One run of a training command, with its options settled and its data read and checked."""

    command: str
    task: Trainable
    objectives: Sequence[Objective] = ()
    plan: ModelPlan
    options: RunOptions

    # None without --do_train.
    batches: Batches | None = None
    max_seq_length: int = 0
    num_train_steps: int = 0
    num_warmup_steps: int = 0
    decay_proportion: float = 1.0
    # Pre-training goes on with longer records; a classifier with new data is another run.
    data_may_change: bool = False
    # What shapes the updates besides the options tagged "learning". It is stored with them.
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # Changes a new model's random weights.
    initialize: Callable[[Any], None] | None = None
    # Given the model, returns the weights of a head that gradients do not train.
    fit_head: Callable[[Any], Weights] | None = None

    dev_set: DevSet | None = None
    # The scores to report for the weights that training starts from, as `initial_NAME`.
    initial_metrics: Sequence[str] = ()
    # Scores that need no BERT. The learning curves draw a line for each.
    baselines: Callable[[], Scores] = dict
    write_predictions: Callable[[Runner], None] | None = None
    # Says more about the final evaluation, once its scores are written.
    report: Callable[[], None] | None = None
    # Warns of a poor result, given a finished run's last scores and its `metrics.jsonl`.
    review: Callable[[Scores, Sequence[Scores]], None] | None = None

    @functools.cached_property
    def schedule(self) -> Schedule:
        return Schedule(
            self.options.learning_rate,
            self.num_train_steps,
            self.num_warmup_steps,
            self.options.adam_bias_correction,
            self.decay_proportion,
        )

    @property
    def last_step(self) -> int:
        return min(self.num_train_steps, self.options.stop_at_step or self.num_train_steps)

    def logs_at(self, step: int) -> bool:
        return step % self.options.log_steps == 0 or step == self.last_step

    def saves_at(self, step: int) -> bool:
        return step % self.options.save_checkpoints_steps == 0 or step == self.last_step

    def evaluates_at(self, step: int) -> bool:
        every = self.options.eval_every_steps
        return bool(every and (step % every == 0 or step == self.last_step))

    def result(self) -> source.ModelSource:
        """Finds the weights that the run ends with."""
        folder = self.options.folder
        weights = source.weights_to_use(None if self.options.do_train else self.plan.init, folder)
        if weights is None:
            raise UserError(f"{folder} has no trained model. Give --do_train or --init_checkpoint.")
        return weights


# TRANSITIONAL
@dataclasses.dataclass(frozen=True)
class TrainingData:
    """`batches(n)` gives full batches for ever, from n examples in.

    `settings` are the task's own that shape the updates, and are stored with the run.
    `baselines()` gives scores that need no BERT, and the learning curve draws a line for each.
    """

    batches: Callable[[int], Iterator[Arrays]]
    examples: int
    max_seq_length: int
    fingerprint: str
    # Pre-training goes on with longer records; a classifier with new data is another run.
    may_change: bool
    schedule: Schedule
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    baselines: Callable[[], Mapping[str, float]] = dict


@dataclasses.dataclass(frozen=True)
class Validation:
    """`evaluate` gives an evaluation for each dev set, by the suffix of its results.

    `metric` is the first set's score that picks the best model. A loss is better when lower.
    """

    evaluate: Callable[[Runner], dict[str, Evaluation]]
    metric: str
    # Scores can be compared only while this stays the same.
    fingerprint: str
    # The scores to report for the weights that training starts from, as `initial_NAME`.
    initial_metrics: Sequence[str] = ()
    # Says more about the last evaluation, once its scores are written.
    report: Callable[[], None] | None = None
