"""How far a student's outputs are from its teacher's."""

import tensorflow as tf

from bert_tf.tasks.distill.targets import Kind


def distance(kind: Kind, student: tf.Tensor, teacher: tf.Tensor, temperature: float) -> tf.Tensor:
    """One for each row, and 0 where they agree.

    The square of the temperature keeps the gradient's size from depending on it.
    """
    student = tf.cast(student, tf.float32)
    if kind in ("regression", "vector"):
        return tf.reduce_sum(tf.square(student - teacher), -1)
    if kind == "multi_label":  # Each label is a choice between itself and nothing.
        student, teacher = (
            tf.stack([each, tf.zeros_like(each)], -1) for each in (student, teacher)
        )
    own, wanted = (tf.nn.log_softmax(each / temperature) for each in (student, teacher))
    divergence = temperature**2 * tf.reduce_sum(tf.exp(wanted) * (wanted - own), -1)
    return divergence if kind == "single_label" else tf.reduce_mean(divergence, -1)
