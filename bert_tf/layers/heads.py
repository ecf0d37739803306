"""What the tasks put on the encoder's vectors: logits for labels or for words, and pooling."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.sentence_modules import PoolingConfig
from bert_tf.families.config import BertConfig
from bert_tf.layers import kernels
from bert_tf.layers.base import INFERENCE, BertLayer, Mode, serializable
from bert_tf.layers.blocks import gather_tokens
from bert_tf.layers.encoder import BertEncoder, Tensors, model_inputs

_TRANSFORM_GAIN = 0.5


@serializable
class ClassificationHead(BertLayer):
    """Vectors [..., hidden] to float32 logits [..., num_labels].

    The defaults are the original classifier's. `input_size` is for vectors of another size.
    """

    saved_arguments = ("num_labels", "dropout_prob", "initializer_range", "input_size")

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
        initializer = keras.initializers.TruncatedNormal(stddev=self.initializer_range)
        self.kernel = self.weight("output_weights", (self.num_labels, self.input_size), initializer)
        self.bias = self.weight("output_bias", (self.num_labels,), "zeros")
        self.add_dropout()

    def call(
        self, vectors: tf.Tensor, training: bool | None = None, mode: Mode = INFERENCE
    ) -> tf.Tensor:
        vectors = tf.cast(vectors, tf.float32)
        if self.dropout_prob:
            seed = self.dropout_seed(training, mode)
            vectors = kernels.dropout(vectors, seed, self.dropout_prob)
        return tf.matmul(vectors, self.kernel, transpose_b=True) + self.bias


@serializable
class MaskedLMHead(BertLayer):
    """Token vectors [..., hidden] and the word embeddings to logits [..., vocabulary]."""

    def build_layers(self) -> None:
        size, words = self.config.word_size, self.config.vocab_size
        if self.config.family.has_masked_lm_transform:
            self.transform = self.dense(
                "transform", self.config.hidden_size, size, "transform/dense/"
            )
            self.add_layer_norm("transform/", size)
        self.bias = self.weight("output_bias", (words,), "zeros", dtype=None, autocast=True)

    def call(self, tokens: tf.Tensor, word_embeddings: tf.Tensor) -> tf.Tensor:
        if (family := self.config.family).has_masked_lm_transform:
            activation = family.masked_lm_activation or self.config.hidden_act
            tokens = self.normalize(self.transform.activated(tokens, activation, fuse=False))
        logits = tf.matmul(tokens, word_embeddings, transpose_b=True)
        # Added straight to the product, the bias would be fused into a slower one.
        return tf.squeeze(tf.expand_dims(logits, 0) + self.bias, 0)

    def start_from(self, log_frequencies: np.ndarray) -> None:
        """Makes a new head favour frequent tokens, and those that are like the vector it reads."""
        self.bias.assign(log_frequencies)
        if self.config.family.has_masked_lm_transform:
            self.transform.kernel.assign_add(_TRANSFORM_GAIN * np.eye(*self.transform.kernel.shape))


def merge_rows(logits: tf.Tensor, row_mask: np.ndarray | None, problem_type: str) -> tf.Tensor:
    """Logits [examples, rows] to [examples, labels], for a head in which rows share a label.

    `row_mask` [labels, rows] is 0 for a label's own rows and very negative for the others. Their
    probabilities add up, except that in a multi-label model the highest counts.
    """
    if row_mask is None:
        return logits
    merge = tf.reduce_max if problem_type == "multi_label" else tf.reduce_logsumexp
    return merge(logits[:, None, :] + row_mask, -1)


def embed_packed(
    encoder: BertEncoder, pooling: PoolingConfig, batch: Tensors, mode: Mode
) -> tf.Tensor:
    """Encodes, pools and projects a packed batch, to a vector for each text [texts, size]."""
    inputs, first = model_inputs(batch), batch["first_pooled"]
    if list(pooling.pooling) == ["cls"]:  # The last block can skip the other tokens.
        encoded = encoder(inputs, first, mode=mode, needs_pooled=False)
        pooled = tf.cast(encoded["sequence_output"], tf.float32)
    else:
        hidden = encoder(inputs, mode=mode)["sequence_output"]
        pooled = pool(pooling.pooling, hidden, batch["token_owners"], first)
    return project(encoder, pooling, pooled)


def pool(
    modes: Sequence[str], hidden: tf.Tensor, example_index: tf.Tensor, first: tf.Tensor
) -> tf.Tensor:
    """Token vectors [rows, length, hidden] to float32 [texts, hidden for each of the `modes`].

    `example_index` [rows, length] has each token's text, or -1 for a token that does not count.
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


def project(encoder: BertEncoder, pooling: PoolingConfig, vectors: tf.Tensor) -> tf.Tensor:
    """Takes pooled vectors through a `DenseEncoder`'s layers, then normalises and truncates."""
    for number, (_, activation) in enumerate(pooling.dense):
        outputs = getattr(encoder, f"dense_{number}")(tf.cast(vectors, encoder.compute_dtype))
        vectors = tf.cast(kernels.ACTIVATIONS[activation](outputs), tf.float32)
    if pooling.normalize:
        vectors = tf.math.l2_normalize(vectors, -1, 1e-24)
    return vectors[:, : pooling.truncate_dim] if pooling.truncate_dim else vectors
