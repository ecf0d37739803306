"""What the side with TensorFlow writes for the side without: programs, batches and results."""

import dataclasses
import gzip
import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np


class Workload(NamedTuple):
    """`data` is a GLUE task's folder, "squad" or "wikipedia"."""

    title: str
    data: str
    batch: int = 32
    length: int = 128


WORKLOADS = {
    "sst2": Workload("SST-2", "SST-2"),
    "mrpc": Workload("MRPC", "MRPC"),
    "wikipedia": Workload("Pre-training", "wikipedia"),
    "long": Workload("Pre-training, length 512", "wikipedia", length=512),
    "large_batch": Workload("Pre-training, a batch of 256", "wikipedia", batch=256),
}


@dataclasses.dataclass(frozen=True)
class Lowered:
    """One workload. A program's arguments are its own, and then the variables that it names.

    `gradients` has a StableHLO program for each shape. Each of `batches` has the number of its
    `program`, and its `arguments` as (values, dtype). `expected` has the loss and the gradient
    norm of two updates on the first batch, from TensorFlow's uncompiled step in float32.
    """

    config: dict[str, Any]
    precision: str
    variable_shapes: dict[str, list[int]]
    gradients: list[str]
    gradients_variables: list[str]
    update: str
    update_variables: list[str]
    factors: list[float]
    batches: list[dict[str, Any]]
    padded_batches: list[dict[str, Any]]
    loss_factors: list[float]
    expected: list[dict[str, float]]

    def write(self, path: Path) -> None:
        path.write_bytes(gzip.compress(json.dumps(vars(self)).encode(), 6))

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**json.loads(gzip.decompress(path.read_bytes())))


def initial_values(shapes: dict[str, list[int]]) -> dict[str, np.ndarray]:
    """Both sides draw the same weights, which are too large to carry along."""
    rng = np.random.RandomState(0)  # Unlike a Generator, it draws the same in every NumPy.
    values = {}
    for name, shape in sorted(shapes.items()):
        if name.endswith(("adam_m", "adam_v", "bias", "beta")):
            values[name] = np.zeros(shape, np.float32)
        elif name.endswith(("gamma", "is_sound")):
            values[name] = np.ones(shape, np.float32)
        else:
            values[name] = rng.uniform(-0.03, 0.03, shape).astype(np.float32)
    return values
