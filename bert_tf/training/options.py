"""The settings of a run. Importing this does not import TensorFlow."""

import dataclasses
from pathlib import Path

PRECISIONS = ("auto", "float32", "bfloat16", "float16")
STRATEGIES = ("auto", "one_device", "mirrored")


@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    output_dir: Path
    train_batch_size: int = 32
    gradient_accumulation_steps: int = 1
    save_checkpoints_steps: int = 1000
    keep_checkpoint_max: int = 5
    log_steps: int = 100
    random_seed: int = 12345
    shuffle: bool = True
    precision: str = "auto"
    distribution_strategy: str = "auto"
    num_cpu_replicas: int = 1

    @property
    def shuffle_seed(self) -> int | None:
        return self.random_seed if self.shuffle else None


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Linear warm-up, then a straight line that would have started at the full rate at step 0."""

    learning_rate: float
    num_train_steps: int
    num_warmup_steps: int
    adam_bias_correction: bool = False

    def rate(self, step: int) -> float:
        if step < self.num_warmup_steps:
            return self.learning_rate * step / self.num_warmup_steps
        return self.learning_rate * (1 - step / self.num_train_steps)
