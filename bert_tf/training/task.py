"""What a task gives the training loop."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from bert_tf.config import BertConfig
from bert_tf.inputs.packing import Arrays, Shapes


@dataclasses.dataclass(frozen=True)
class LossTerm:
    """Adds coefficient * sum(loss * weights) / (sum(weights) + epsilon) to the total."""

    weights_key: str
    coefficient: float = 1.0
    epsilon: float = 0.0

    def denominator(self, batches: Sequence[Arrays]) -> float:
        return sum(float(np.sum(batch[self.weights_key])) for batch in batches) + self.epsilon


class Task(Protocol):
    """A task leaves its losses unreduced, so that the loop can normalise over all devices."""

    name: str
    labels: tuple[str, ...]
    loss_terms: Mapping[str, LossTerm]
    # Prefixes of the weights that no loss or prediction depends on.
    idle_weights: tuple[str, ...]

    def build_model(self, config: BertConfig, dtype: str) -> Any: ...

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        """Padded examples to the model's inputs, the targets and each loss term's weights."""

    def outputs(
        self, model: Any, batch: Mapping[str, tf.Tensor], seed: tf.Tensor | None
    ) -> dict[str, tf.Tensor]:
        """Each loss term under its name, and the predictions. A seed means training."""

    def head_config(self) -> dict[str, Any]:
        """What Hugging Face's `config.json` says about the head."""


def label_config(task_name: str, labels: Sequence[str]) -> dict[str, Any]:
    return {
        "classifier_dropout": 0.1,
        "finetuning_task": task_name,
        "id2label": dict(enumerate(labels)),
        "label2id": {label: number for number, label in enumerate(labels)},
    }


def signature(batch: Arrays) -> dict[str, tf.TensorSpec]:
    """Every size is left open, so that one trace serves all batches."""
    return {key: tf.TensorSpec([None] * array.ndim, array.dtype) for key, array in batch.items()}
