"""Next-sentence prediction: does a record's second text follow its first, or is it random?"""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.objectives.objective import ForwardPass, LossTerm, Objective, majority_accuracy

if TYPE_CHECKING:
    import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class NextSentence(Objective):
    """Classifies the records' pairs, which come with their labels. `weight` is `--nsp_weight`."""

    weight: float = 1.0

    name: ClassVar[str] = "next_sentence"  # Its scores' names start with this.

    @property
    def loss_terms(self) -> dict[str, LossTerm]:
        return {f"{self.name}_loss": LossTerm(f"{self.name}_weights", self.weight, epsilon=1e-12)}

    def labels(self, examples: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """Each record's label, where 0 is a text that follows, and whether the record counts."""
        is_random = examples["next_sentence_labels"][:, 0]
        return is_random, np.ones(len(is_random), bool)

    def pack(self, examples: Arrays, batch: Arrays, shapes: Shapes) -> Arrays:
        labels, counts = self.labels(examples)
        return {"pair_labels": labels.astype("i4"), f"{self.name}_weights": counts.astype("f4")}

    def losses(self, forward: ForwardPass) -> dict[str, "tf.Tensor"]:
        """The cross-entropy of the logits [examples, 2]."""
        from bert_tf.layers import kernels

        logits, labels = forward.outputs["next_sentence_logits"], forward.batch["pair_labels"]
        return {f"{self.name}_loss": kernels.cross_entropy(logits, labels, fuse=False)}

    def metrics(self, outputs: Arrays, batch: Arrays) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        is_right = outputs["next_sentence_logits"].argmax(axis=-1) == batch["pair_labels"]
        return {f"{self.name}_accuracy": (is_right, batch[f"{self.name}_weights"])}

    def baselines(self, held_out: Iterable[Arrays]) -> dict[str, float]:
        counted = [labels[counts] for labels, counts in map(self.labels, held_out)]
        return {"majority_accuracy": majority_accuracy(np.concatenate(counted))}
