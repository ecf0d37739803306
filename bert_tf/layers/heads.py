"""The parts that the tasks' heads share."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.sentence_modules import PoolingConfig
from bert_tf.families.config import BertConfig
from bert_tf.layers import kernels
from bert_tf.layers.base import BertLayer, dropout_seed, serializable, truncated_normal
from bert_tf.layers.blocks import gather_tokens
from bert_tf.layers.encoder import BertEncoder, Tensors, model_inputs


@serializable
class ClassificationHead(BertLayer):
    """Vectors [..., hidden] to float32 logits [..., num_labels].

    The defaults are the original classifier's. `input_size` is for vectors of another size.
    """

    def __init__(
        self,
        config: BertConfig,
        num_labels: int,
        dropout_prob: float = 0.1,
        initializer_range: float = 0.02,
        input_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.num_labels = num_labels
        self.dropout_prob = dropout_prob
        self.initializer_range = initializer_range
        self.input_size = input_size or config.hidden_size
        super().__init__(config, **kwargs)

    def build_layers(self) -> None:
        shape = (self.num_labels, self.input_size)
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
            "input_size": self.input_size,
        }


# JOINED: From the encoder's token vectors to one vector for each text.


def embed_packed(
    encoder: BertEncoder, pipeline: PoolingConfig, batch: Tensors, seed: tf.Tensor | None
) -> tf.Tensor:
    inputs, first, training = model_inputs(batch), batch["first_pooled"], seed is not None
    if list(pipeline.pooling) == ["cls"]:  # The last block can skip the other tokens.
        vectors = encoder(inputs, first, training=training, seed=seed)["sequence_output"]
        return project(encoder, pipeline, tf.cast(vectors, tf.float32))
    hidden = encoder(inputs, training=training, seed=seed)["sequence_output"]
    return project(encoder, pipeline, pool(pipeline.pooling, hidden, batch["token_owners"], first))


def pool(
    modes: Sequence[str], hidden: tf.Tensor, example_index: tf.Tensor, first: tf.Tensor
) -> tf.Tensor:
    """`example_index` [rows, length] has each token's text, or -1 for a token that does not count.

    `first` [texts] is where each text's first token that counts lies, along all rows.
    """
    hidden, count = tf.cast(hidden, tf.float32), tf.shape(first)[0]
    total = tf.math.unsorted_segment_sum(hidden, example_index, count)
    tokens = tf.math.unsorted_segment_sum(tf.ones_like(hidden[..., :1]), example_index, count)
    by_mode = {
        "cls": lambda: gather_tokens(hidden, first),
        "max": lambda: tf.math.unsorted_segment_max(hidden, example_index, count),
        "mean": lambda: total / tokens,
        "mean_sqrt_len_tokens": lambda: total / tf.sqrt(tokens),
    }
    return tf.concat([by_mode[mode]() for mode in modes], -1)


def project(encoder: BertEncoder, pipeline: PoolingConfig, pooled: tf.Tensor) -> tf.Tensor:
    for number, (_, activation) in enumerate(pipeline.dense):
        layer = getattr(encoder, f"dense_{number}")
        inputs = tf.cast(pooled, encoder.compute_dtype)
        pooled = tf.cast(_dense(layer, inputs, activation), tf.float32)
    if pipeline.normalize:
        pooled = tf.math.l2_normalize(pooled, -1, 1e-24)
    return pooled[:, : pipeline.truncate_dim] if pipeline.truncate_dim else pooled


def _dense(layer: Any, inputs: tf.Tensor, activation: str) -> tf.Tensor:
    return {"tanh": tf.tanh, "relu": tf.nn.relu, "linear": tf.identity}[activation](layer(inputs))


def merge_rows(logits: tf.Tensor, row_mask: np.ndarray | None, problem_type: str) -> tf.Tensor:
    """Rows with one label add up their probabilities. In a multi-label model the highest counts."""
    if row_mask is None:
        return logits
    merge = tf.reduce_max if problem_type == "multi_label" else tf.reduce_logsumexp
    return merge(logits[:, None, :] + row_mask, -1)


@serializable
class MaskedLMHead(BertLayer):
    """Token vectors [..., hidden] and the word embeddings to logits [..., vocabulary]."""

    def build_layers(self) -> None:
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


PADDING_LOGIT = -1e9
