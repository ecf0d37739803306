"""The losses of fine-tuning, which compare a task's logits with the targets that it packed."""

import abc
import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from bert_tf.objectives.objective import ForwardPass, LossTerm, Objective

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.layers.base import Mode


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Supervised(Objective):
    """One loss for each target. `epsilon` keeps a batch that has none from dividing by 0."""

    targets_key: str = "targets"
    weights_key: str = "weights"
    epsilon: float = 0.0

    @property
    def loss_terms(self) -> dict[str, LossTerm]:
        return {"loss": LossTerm(self.weights_key, epsilon=self.epsilon)}

    def losses(self, forward: ForwardPass) -> dict[str, "tf.Tensor"]:
        logits, targets = forward.outputs["logits"], forward.batch[self.targets_key]
        return {"loss": self.loss(logits, targets, forward.mode)}

    @abc.abstractmethod
    def loss(self, logits: "tf.Tensor", targets: "tf.Tensor", mode: "Mode") -> "tf.Tensor": ...


@dataclasses.dataclass(frozen=True, eq=False)
class CrossEntropy(Supervised):
    """Logits [items, classes] against one class each. In training a class may weigh more."""

    class_weights: np.ndarray | None = None

    def loss(self, logits: "tf.Tensor", targets: "tf.Tensor", mode: "Mode") -> "tf.Tensor":
        import tensorflow as tf

        from bert_tf.layers import kernels

        classes = tf.cast(targets, tf.int32)
        loss = kernels.cross_entropy(logits, classes, fuse=False)
        if mode.training and self.class_weights is not None:
            loss *= tf.gather(self.class_weights, classes)
        return loss


@dataclasses.dataclass(frozen=True, eq=False)
class BinaryCrossEntropy(Supervised):
    """Logits [examples, labels] against 0s and 1s. In training a label's 1s may weigh more."""

    class_weights: np.ndarray | None = None

    def loss(self, logits: "tf.Tensor", targets: "tf.Tensor", mode: "Mode") -> "tf.Tensor":
        import tensorflow as tf

        weights = self.class_weights if mode.training and self.class_weights is not None else 1.0
        by_label = tf.nn.weighted_cross_entropy_with_logits(targets, logits, weights)
        return tf.reduce_mean(by_label, -1)


class RelevanceCrossEntropy(Supervised):
    """A reranker's logit [pairs, 1], or two for no and yes, against grades [pairs] from 0 to 1."""

    def loss(self, logits: "tf.Tensor", targets: "tf.Tensor", mode: "Mode") -> "tf.Tensor":
        import tensorflow as tf

        log_odds = logits[:, -1] - tf.reduce_sum(logits[:, :-1], 1)
        return tf.nn.sigmoid_cross_entropy_with_logits(targets, log_odds)


class SquaredError(Supervised):
    """A regressor's outputs [examples, 1] against scores [examples]."""

    def loss(self, logits: "tf.Tensor", targets: "tf.Tensor", mode: "Mode") -> "tf.Tensor":
        import tensorflow as tf

        return tf.square(logits[:, 0] - targets)


class SpanCrossEntropy(Supervised):
    """Logits [examples, 2, length] against the start and the end of an answer [examples, 2]."""

    def loss(self, logits: "tf.Tensor", targets: "tf.Tensor", mode: "Mode") -> "tf.Tensor":
        from bert_tf.layers import kernels

        start, end = (
            kernels.cross_entropy(logits[:, n], targets[:, n], fuse=False) for n in (0, 1)
        )
        return (start + end) / 2


@dataclasses.dataclass(frozen=True, eq=False)
class SmoothedCrossEntropy(Supervised):
    """Logits [tokens, vocabulary] against the next tokens. Only training smooths the labels."""

    label_smoothing: float = 0.0

    def loss(self, logits: "tf.Tensor", targets: "tf.Tensor", mode: "Mode") -> "tf.Tensor":
        from bert_tf.layers import kernels

        smoothing = self.label_smoothing if mode.training else 0.0
        return kernels.smoothed_cross_entropy(logits, targets, smoothing=smoothing, fuse=mode.fuse)
