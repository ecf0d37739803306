"""The reader's head and its loss."""

import keras
import tensorflow as tf

from bert_tf.modeling import kernels
from bert_tf.modeling.base import BertLayer, serializable
from bert_tf.modeling.encoder import BertEncoder, Tensors, model_inputs
from bert_tf.modeling.heads import ClassificationHead

PADDING_LOGIT = -1e9


@serializable
class BertReader(BertLayer, keras.Model):
    """Gives an answer's `start_logits` and `end_logits`, each [rows, length]."""

    def make_parts(self) -> None:
        self.encoder = self.part(BertEncoder, "bert")
        self.span = self.part(ClassificationHead, "span", num_labels=2, dropout_prob=0.0)

    def call(
        self, inputs: Tensors, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> dict[str, tf.Tensor]:
        logits = self.span(self.encoder(inputs, training=training, seed=seed)["sequence_output"])
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}


def outputs(model: BertReader, batch: Tensors, seed: tf.Tensor | None) -> dict[str, tf.Tensor]:
    """`logits` is [examples, 2, length]: those for the answer's start, and those for its end."""
    found = model(model_inputs(batch), training=seed is not None, seed=seed)
    sides, loss = [], 0.0
    for side, name in enumerate(("start_logits", "end_logits")):
        # Back to a row for each example, so that its softmax has its own tokens and no others.
        logits = tf.gather(tf.reshape(found[name], [-1]), batch["token_positions"])
        sides.append(tf.where(batch["is_token"], logits, PADDING_LOGIT))
        loss += kernels.cross_entropy(sides[-1], batch["targets"][:, side], fuse=False) / 2
    return {"logits": tf.stack(sides, axis=1), "loss": loss}
