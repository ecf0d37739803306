"""The losses over a whole batch's vectors. `batches.py` says what their targets are."""

from collections.abc import Mapping

import tensorflow as tf

from bert_tf.tasks.contrast.batches import NEGATIVE, POSITIVE
from bert_tf.training.grad_cache import with_other_parts

_NEVER = -1e4  # As a logit.


def outputs(
    vectors: tf.Tensor, batch: Mapping[str, tf.Tensor], scale: float
) -> dict[str, tf.Tensor]:
    """Cosines are multiplied by `scale`, the inverse of a temperature."""
    if "targets" not in batch:
        return {"vectors": vectors}
    units, targets = tf.math.l2_normalize(with_other_parts(vectors, batch), -1), batch["targets"]
    loss = ranking_loss if targets.shape.rank == 2 else cosent_loss
    return {"vectors": vectors, "loss": loss(units, targets, scale)[None]}


def ranking_loss(units: tf.Tensor, targets: tf.Tensor, scale: float) -> tf.Tensor:
    """The cross-entropy of each positive against its row's negatives (Henderson et al., 2017)."""
    logits = scale * tf.matmul(units, units, transpose_b=True)
    negatives = tf.reduce_logsumexp(tf.where(targets == NEGATIVE, logits, _NEVER), 1, keepdims=True)
    is_positive = tf.cast(targets == POSITIVE, tf.float32)
    counts = tf.reduce_sum(is_positive, 1)
    by_row = tf.reduce_sum(tf.nn.softplus(negatives - logits) * is_positive, 1)
    return tf.reduce_sum(by_row / tf.maximum(counts, 1)) / tf.reduce_sum(tf.sign(counts))


def cosent_loss(units: tf.Tensor, targets: tf.Tensor, scale: float) -> tf.Tensor:
    """A pair with a higher score should have the higher cosine (Su, 2022)."""
    (first, second), (scores, _) = tf.split(units, 2), tf.split(targets, 2)
    logits = scale * tf.reduce_sum(first * second, -1)
    wrong_way = tf.where(scores[:, None] < scores, logits[:, None] - logits, _NEVER)
    return tf.nn.softplus(tf.reduce_logsumexp(wrong_way))
