"""The pre-training heads, and their losses."""

import keras
import tensorflow as tf

from bert_tf.modeling import kernels
from bert_tf.modeling.base import BertLayer, serializable
from bert_tf.modeling.encoder import BertEncoder, Tensors, model_inputs, row_starts
from bert_tf.modeling.heads import ClassificationHead


@serializable
class MaskedLMHead(BertLayer):
    """Token vectors [..., hidden] and the word embeddings to logits [..., vocabulary]."""

    def make_parts(self) -> None:
        self.transform = self.dense("transform", self.config.hidden_size, self.config.hidden_size)
        self.gamma, self.beta = self.layer_norm_weights()
        self.bias = self.add_weight(
            name="output_bias", shape=(self.config.vocab_size,), initializer="zeros"
        )

    def call(self, tokens: tf.Tensor, word_embeddings: tf.Tensor) -> tf.Tensor:
        hidden = self.transform.activated(tokens, self.config.hidden_act, fuse=False)
        hidden = kernels.layer_norm(
            tf.cast(hidden, tf.float32), self.gamma, self.beta, self.config.layer_norm_eps
        )
        logits = tf.matmul(tf.cast(hidden, self.compute_dtype), word_embeddings, transpose_b=True)
        # Added straight to the product, the bias would be fused into a slower one.
        return tf.squeeze(tf.expand_dims(logits, 0) + self.bias, 0)


@serializable
class BertPretrainer(BertLayer, keras.Model):
    """Gives `masked_lm_logits` [predictions, vocabulary] and `next_sentence_logits` [examples, 2].

    `masked_lm_positions` is [rows, per row] as in the records, or [predictions] along all rows.
    """

    def make_parts(self) -> None:
        self.encoder = self.part(BertEncoder, "bert")
        self.masked_lm = self.part(MaskedLMHead, "masked_lm")
        self.next_sentence = self.part(
            ClassificationHead,
            "next_sentence",
            num_labels=2,
            dropout_prob=0.0,
            initializer_range=self.config.initializer_range,
        )

    def call(
        self, inputs: Tensors, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> dict[str, tf.Tensor]:
        positions = tf.cast(inputs["masked_lm_positions"], tf.int32)
        if positions.shape.rank == 2:
            positions = tf.reshape(positions + row_starts(inputs["input_ids"])[:, None], [-1])
        encoded = self.encoder(inputs, positions, training=training, seed=seed)
        words = tf.convert_to_tensor(self.encoder.embeddings.words)
        return {
            "masked_lm_logits": self.masked_lm(encoded["sequence_output"], words),
            # This head has no dropout, so it need not draw a seed.
            "next_sentence_logits": self.next_sentence(encoded["pooled_output"], training=False),
        }


def outputs(model: BertPretrainer, batch: Tensors, seed: tf.Tensor | None) -> dict[str, tf.Tensor]:
    """The masked-LM outputs, and those for the next sentence if the batch has its labels."""
    training = seed is not None
    found = model(model_inputs(batch, "masked_lm_positions"), training=training, seed=seed)
    logits = found["masked_lm_logits"]
    results = {
        "logits": logits,
        "masked_lm_loss": kernels.cross_entropy(logits, batch["masked_lm_ids"], fuse=training),
    }
    if "next_sentence_ids" in batch:
        results["next_sentence_logits"] = found["next_sentence_logits"]
        results["next_sentence_loss"] = kernels.cross_entropy(
            found["next_sentence_logits"], batch["next_sentence_ids"], fuse=False
        )
    return results
