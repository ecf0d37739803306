"""The options of every training run. Importing this does not import TensorFlow."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from bert_tf.base import files, guard
from bert_tf.base.errors import UserError
from bert_tf.base.options import REQUIRED, Options, PathName, internal, option, seed_option
from bert_tf.checkpoints import source
from bert_tf.checkpoints.plan import ModelOptions
from bert_tf.runtime.devices import DeviceOptions
from bert_tf.runtime.runner import GPU_BATCH_SIZE, TOKENS_AN_EXAMPLE, USUAL_BATCH_SIZE


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationOptions(Options):
    eval_batch_size: int = option(
        USUAL_BATCH_SIZE,
        "The number of examples evaluated at once. In fine-tuning, a batch holds as many tokens as "
        f"so many examples of {TOKENS_AN_EXAMPLE}, and on a GPU the default is {GPU_BATCH_SIZE}.",
        minimum=1,
    )


def begun_run(folder: Path) -> dict[str, Any]:
    """The newest sound state of the run in `folder`. It is empty if no run of ours has begun."""
    for prefix in reversed(source.numbered_checkpoints(folder).values()):
        with contextlib.suppress(source.DamagedCheckpointError):
            return source.read_state(prefix)
    return {}


def _check_output_dir(options: "RunOptions", flag: str) -> None:
    """Each of the run's files is checked against the folder's ledger once the run has its lock."""
    folder = options.folder
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--{flag}: {folder} is a file. Name a folder.")
    if options.do_train and guard.holds_model(folder) and not source.numbered_checkpoints(folder):
        raise UserError(
            f"--{flag}: {folder} is a model's folder, which would then load as the new model. "
            "Name another."
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(EvaluationOptions, ModelOptions, DeviceOptions):
    output_dir: PathName = option(
        REQUIRED,
        "The folder for checkpoints and results. A run that is started again resumes.",
        guard=_check_output_dir,
    )
    do_train: bool = option(False, "Train the model.")
    do_eval: bool = option(False, "Score the model, and write eval_results.txt.")
    train_batch_size: int = option(32, "The number of examples in an update, over all devices.", 1)
    learning_rate: float = option(5e-5, "Adam's rate before warm-up and decay.", 0)
    adam_bias_correction: bool = option(
        False,
        "Correct Adam's moments, as transformers does and the original does not. Use it with a "
        "learning rate that was tuned there.",
    )
    stop_at_step: int | None = option(
        None, "Stop at this step, without changing the schedule of the whole run.", 1
    )
    eval_every_steps: int | None = option(
        None,
        "Evaluate after every so many steps, and keep the best model in model/. 0 does not.",
        0,
    )
    early_stopping_patience: int | None = option(
        None, "Stop after so many evaluations in a row with no gain.", 1
    )
    gradient_accumulation_steps: int = option(
        1, "Split each batch into so many parts, to save memory.", 1
    )
    recompute_activations: bool = option(False, "Run each layer twice, to save memory.")
    save_checkpoints_steps: int = option(1000, "The number of steps between checkpoints.", 1)
    keep_checkpoint_max: int = option(5, "The number of checkpoints to keep. 0 keeps all.", 0)
    log_steps: int = option(
        100, "The number of steps between lines in metrics.jsonl and TensorBoard.", 1
    )
    random_seed: int = seed_option()
    shuffle: bool = option(True, "Shuffle the training data. False keeps its order.")
    # The folder will be removed, so nothing in it is worth writing but the model.
    is_temporary: bool = internal(False)
    # The names of those that the user made untrainable, if the run starts from a model in memory.
    frozen_weights: Sequence[str] | None = internal(None)

    @property
    def folder(self) -> Path:
        return files.named_path(self.output_dir)

    @property
    def shuffle_seed(self) -> int | None:
        return self.random_seed if self.shuffle else None

    @property
    def evaluates(self) -> bool:
        return bool(self.do_eval or (self.do_train and self.eval_every_steps))

    def possible_actions(self) -> dict[str, bool]:
        """For `do_train` and its like: whether the data for it is there."""
        raise NotImplementedError

    def with_actions(self) -> Self:
        """Settles `do_train` and its like, and refuses a run that has nothing to do."""
        raise NotImplementedError

    def check(self) -> None:
        super().check()
        if self.early_stopping_patience and not self.eval_every_steps:
            raise UserError("--early_stopping_patience needs --eval_every_steps.")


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
        return self.learning_rate * min(
            (1 - step / self.num_train_steps) / self.decay_proportion, 1
        )
