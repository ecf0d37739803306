"""Everything that is handed to the training loop. Importing this does not import TensorFlow."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from bert_tf.batching.packing import Arrays
from bert_tf.checkpoints.names import Head, Weights
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.objectives.objective import TrainedTask
from bert_tf.reports.evaluation import Evaluation
from bert_tf.runtime.runner import Runner
from bert_tf.training.options import RunOptions, Schedule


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


@dataclasses.dataclass(frozen=True)
class Job:
    """`initialize` changes a new model's random weights. It is not called for stored ones.

    `fit_head` takes the model, and gives the weights of a head that gradients do not train.
    """

    task: TrainedTask
    plan: ModelPlan
    data: TrainingData
    validation: Validation | None
    options: RunOptions
    flagfile: str
    # Any of them may be in the checkpoint that training starts from.
    known_heads: Sequence[Head]
    initialize: Callable[[Any], None] | None = None
    fit_head: Callable[[Any], Weights] | None = None

    @property
    def schedule(self) -> Schedule:
        return self.data.schedule

    @property
    def last_step(self) -> int:
        planned = self.schedule.num_train_steps
        return min(planned, self.options.stop_at_step or planned)

    def saves_at(self, step: int) -> bool:
        return step % self.options.save_checkpoints_steps == 0 or step == self.last_step

    def validates_at(self, step: int) -> bool:
        every = self.options.eval_every_steps
        if not every:
            return False
        return step % every == 0 or step == self.last_step
