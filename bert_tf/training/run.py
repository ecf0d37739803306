"""The description of a run, which a task prepares and the `Trainer` follows. No TensorFlow."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays
from bert_tf.checkpoints import source
from bert_tf.checkpoints.names import Head, Weights
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.families.config import BertConfig
from bert_tf.objectives.objective import ModelTask, Objective
from bert_tf.reports.evaluation import Evaluation
from bert_tf.runtime.runner import Forward, Runner
from bert_tf.tokenization.wordpiece import Tokenizer
from bert_tf.training.options import RunOptions

if TYPE_CHECKING:
    from bert_tf.layers.base import BertModel

Scores = Mapping[str, float]


class Trainable(ModelTask, Forward, Protocol):
    """What training needs of a task. `tasks.task.Task` describes each member."""

    @property
    def config(self) -> BertConfig: ...

    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def settings(self) -> Mapping[str, Any]: ...

    @property
    def title(self) -> str: ...

    @property
    def labels(self) -> tuple[str, ...]: ...

    @property
    def head(self) -> Head: ...

    @property
    def unused_weights(self) -> tuple[str, ...]: ...

    def build_model(self, dtype: str, skip_init: bool = False) -> "BertModel": ...

    def head_config(self) -> dict[str, Any]: ...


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
        """Names the first set's score that picks the best model. A loss is better when lower."""

    @property
    def fingerprint(self) -> str:
        """Hashes the examples. Scores can be compared only while it stays the same."""

    def evaluate(self, runner: Runner, /) -> dict[str, Evaluation]:
        """Scores each set, and returns them by the suffix of their results."""


class Finisher(Protocol):
    """Fits what needs the trained model and rows that it has not learnt, such as a calibration."""

    # Why the model is not what was asked for, if it is not. It is saved all the same.
    refusal: str

    def before_training(self, run: "Run", train: Callable[["Run"], Runner], /) -> None:
        """May have other runs carried out by `train`, which keeps nothing of them."""

    def after_training(self, runner: Runner, stored: dict[str, Any], /) -> Any:
        """Changes the saved model's weights, and returns its task. `stored` are its settings."""


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Linear warm-up, and a straight line to 0 over the last `decay_proportion` of the run.

    At 1, as in the original, that line would have started at the full rate at step 0.
    """

    learning_rate: float
    num_train_steps: int
    num_warmup_steps: int
    adam_bias_correction: bool = False
    decay_proportion: float = 1.0

    def rate(self, step: int) -> float:
        if step < self.num_warmup_steps:
            return self.learning_rate * step / self.num_warmup_steps
        decay = (1 - step / self.num_train_steps) / self.decay_proportion
        return self.learning_rate * min(decay, 1)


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
    finisher: Finisher | None = None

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
