"""The settings of a run. Importing this does not import TensorFlow."""

import dataclasses
from pathlib import Path

from bert_tf.training.tf_config import WorkerPlace

PRECISIONS = ("auto", "float32", "bfloat16", "float16")
STRATEGIES = ("auto", "one_device", "mirrored", "multi_worker", "tpu")


@dataclasses.dataclass(frozen=True)
class DeviceOptions:
    distribution_strategy: str = "auto"
    num_cpu_replicas: int = 1
    worker: WorkerPlace | None = None
    use_tpu: bool = False
    tpu_name: str | None = None
    tpu_zone: str | None = None
    gcp_project: str | None = None
    master: str | None = None
    iterations_per_loop: int = 1000

    @property
    def is_chief(self) -> bool:
        """The chief alone evaluates and writes."""
        return self.worker is None or self.worker.number == 0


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
    recompute_activations: bool = False
    eval_every_steps: int | None = None
    early_stopping_patience: int | None = None
    stop_at_step: int | None = None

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
