"""Everything that a command hands to the training loop."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from bert_tf.checkpoints import source
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.inputs.packing import Arrays
from bert_tf.training.evaluation import Evaluator
from bert_tf.training.options import Schedule, TrainingOptions
from bert_tf.training.task import Task


@dataclasses.dataclass(frozen=True)
class TrainingData:
    """`batches(n)` gives full batches for ever, from n examples in."""

    batches: Callable[[int], Iterator[Arrays]]
    examples: int
    max_seq_length: int
    fingerprint: str
    # Pre-training goes on with longer records; a classifier with new data is another run.
    may_change: bool
    # How texts became sequences, which is saved with the model.
    inputs: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Validation:
    """`metric` is the one of `scores` that picks the best model. A loss is better when lower."""

    scores: Callable[[Evaluator], dict[str, float]]
    metric: str
    # Scores can be compared only while this stays the same.
    fingerprint: str


@dataclasses.dataclass(frozen=True)
class Job:
    task: Task
    plan: ModelPlan
    data: TrainingData
    validation: Validation | None
    schedule: Schedule
    options: TrainingOptions
    flagfile: str

    @property
    def last_step(self) -> int:
        planned = self.schedule.num_train_steps
        return min(planned, self.options.stop_at_step or planned)

    @property
    def head_config(self) -> dict[str, Any]:
        content = self.task.head_config()
        if self.data.inputs:
            content[source.INPUTS] = self.data.inputs
        if self.plan.tokenizer:
            content[source.VOCAB_TOKENS] = len(self.plan.tokenizer.vocabulary)
        return content

    def saves_at(self, step: int) -> bool:
        return step % self.options.save_checkpoints_steps == 0 or step == self.last_step

    def validates_at(self, step: int) -> bool:
        every = self.options.eval_every_steps
        return every is not None and (step % every == 0 or step == self.last_step)
