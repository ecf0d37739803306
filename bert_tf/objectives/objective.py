"""What the training loop needs of a task."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from bert_tf.batching.packing import Arrays
from bert_tf.checkpoints.names import Head
from bert_tf.runtime.runner import Forward


@dataclasses.dataclass(frozen=True)
class LossTerm:
    """Adds coefficient * sum(loss * weights) / (sum(weights) + epsilon) to the total.

    With `of_whole_batch` the loss compares all of a batch's sequences. Each part then has one loss,
    the whole batch's, and the gradient that comes through its own sequences.
    """

    weights_key: str
    coefficient: float = 1.0
    epsilon: float = 0.0
    of_whole_batch: bool = False

    def gradient_factor(self, batches: Sequence[Arrays]) -> float:
        return self.coefficient / (1 if self.of_whole_batch else self.denominator(batches))

    def denominator(self, batches: Sequence[Arrays]) -> float:
        return sum(float(np.sum(batch[self.weights_key])) for batch in batches) + self.epsilon


class TrainedTask(Forward, Protocol):
    """Its outputs hold each loss unreduced, so that the loop can normalise over all devices."""

    title: str
    labels: tuple[str, ...]
    head: Head
    unused_weights: tuple[str, ...]
    loss_terms: Mapping[str, LossTerm]

    def build_model(self, dtype: str) -> Any: ...

    def head_config(self) -> dict[str, Any]: ...
