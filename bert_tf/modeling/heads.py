"""The layers that turn the encoder's vectors into logits."""

from typing import Any

import keras
import tensorflow as tf

from bert_tf.config import BertConfig
from bert_tf.modeling import kernels
from bert_tf.modeling.base import BertLayer, dropout_seed, serializable, truncated_normal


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
class ClassificationHead(BertLayer):
    """Vectors [..., hidden] to float32 logits [..., num_labels].

    The defaults are the original classifier's, which hold whatever the config says.
    """

    def __init__(
        self,
        config: BertConfig,
        num_labels: int,
        dropout_prob: float = 0.1,
        initializer_range: float = 0.02,
        **kwargs: Any,
    ) -> None:
        self.num_labels = num_labels
        self.dropout_prob = dropout_prob
        self.initializer_range = initializer_range
        super().__init__(config, **kwargs)

    def make_parts(self) -> None:
        shape = (self.num_labels, self.config.hidden_size)
        initializer = truncated_normal(self.initializer_range)
        self.kernel = self.float32_weight("output_weights", shape, initializer)
        self.bias = self.float32_weight("output_bias", shape[:1], "zeros")
        self.seeds = keras.random.SeedGenerator()

    def call(
        self, vectors: tf.Tensor, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        seed = dropout_seed(self.seeds, training, seed)
        vectors = kernels.dropout(tf.cast(vectors, tf.float32), seed, self.dropout_prob)
        return tf.matmul(vectors, self.kernel, transpose_b=True) + self.bias

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_labels": self.num_labels,
            "dropout_prob": self.dropout_prob,
            "initializer_range": self.initializer_range,
        }
