"""The encoder's and the decoder's layers, from attention, feed-forward and post- or pre-norm.

Keras hands `training` down to the layers that have dropout; see `Mode` for `mode`.
"""

from typing import Any

import tensorflow as tf

from bert_tf.families.config import BertConfig
from bert_tf.layers import kernels
from bert_tf.layers.base import INFERENCE, BertLayer, Mode, TokenDense, leading_sizes, serializable

# Attention's keys and values, each [rows, heads, length, head size].
KeyValue = tuple[tf.Tensor, tf.Tensor]


@serializable
class SelfAttention(BertLayer):
    """Multi-head attention over [rows, length, hidden], before the output projection.

    `attention_mask` [rows, queries, keys] says which keys each query may see. With `key_value` from
    `project_kv`, it attends to those tokens: another sequence, or a cache of the tokens so far.
    """

    def build_layers(self) -> None:
        size = self.config.hidden_size
        self.query = self.dense("query", size, size)
        self.key = self.dense("key", size, size)
        self.value = self.dense("value", size, size)
        self.add_dropout()

    def call(
        self,
        hidden: tf.Tensor,
        attention_mask: tf.Tensor,
        training: bool | None = None,
        mode: Mode = INFERENCE,
        key_value: KeyValue | None = None,
    ) -> tf.Tensor:
        if key_value is None and mode.fuse:
            query, key, value = self._project_jointly(hidden)
        else:
            query, (key, value) = self.project_query(hidden), key_value or self.project_kv(hidden)
        seed = self.dropout_seed(training, mode)
        context = tf.matmul(self.probabilities(query, key, attention_mask, seed, mode.fuse), value)
        context = tf.transpose(context, [0, 2, 1, 3])
        return tf.reshape(context, [*leading_sizes(hidden), self.config.hidden_size])

    def probabilities(
        self,
        query: tf.Tensor,
        key: tf.Tensor,
        attention_mask: tf.Tensor,
        seed: tf.Tensor | None = None,
        fuse: bool = False,
    ) -> tf.Tensor:
        """How much each query takes from each key: [rows, heads, queries, keys]."""
        return kernels.attention_weights(
            tf.matmul(query, key, transpose_b=True),
            attention_mask,
            seed,
            scale=query.shape[-1] ** -0.5,
            rate=self.config.attention_probs_dropout_prob,
            fuse=fuse,
        )

    def project_query(self, hidden: tf.Tensor) -> tf.Tensor:
        return self._split_heads(self.query, hidden)

    def project_kv(self, hidden: tf.Tensor) -> KeyValue:
        """Makes the keys and values of the tokens [rows, length, hidden] that are attended to."""
        return self._split_heads(self.key, hidden), self._split_heads(self.value, hidden)

    def _project_jointly(self, hidden: tf.Tensor) -> list[tf.Tensor]:
        """Makes queries, keys and values in one product. A training batch repays the joining."""
        size, heads = self.config.hidden_size, self.config.num_attention_heads
        layers = (self.query, self.key, self.value)
        kernel = tf.concat([layer.kernel for layer in layers], 1)
        bias = tf.concat([layer.bias for layer in layers], 0)
        joined = tf.matmul(tf.reshape(hidden, [-1, size]), kernel)
        joined = tf.reshape(joined, [*leading_sizes(hidden), 3 * size]) + bias
        joined = tf.reshape(joined, [*leading_sizes(hidden), 3, heads, size // heads])
        return list(tf.unstack(tf.transpose(joined, [2, 0, 3, 1, 4])))

    def _split_heads(self, projection: TokenDense, hidden: tf.Tensor) -> tf.Tensor:
        heads = self.config.num_attention_heads
        shape = [*leading_sizes(hidden), heads, self.config.hidden_size // heads]
        return tf.transpose(tf.reshape(projection.call(hidden), shape), [0, 2, 1, 3])


class Residual(BertLayer):
    """Joins a sublayer f to the residual stream, with the norm where the family places it.

        post-norm: LayerNorm(x + dropout(dense(f(x))))
        pre-norm:  x + dropout(dense(f(LayerNorm(x))))

    `sublayer_input` gives what f reads, and `call` takes f's output and x.
    """

    def __init__(self, config: BertConfig, input_size: int, **kwargs: Any) -> None:
        self.input_size = input_size
        super().__init__(config, **kwargs)

    def build_layers(self) -> None:
        self.projection = self.dense("dense", self.input_size, self.config.hidden_size)
        self.add_layer_norm()
        self.add_dropout()

    def sublayer_input(self, hidden: tf.Tensor, mode: Mode = INFERENCE) -> tf.Tensor:
        return self.normalize(hidden, mode.fuse) if self.config.is_pre_norm else hidden

    def call(
        self,
        update: tf.Tensor,
        residual: tf.Tensor,
        training: bool | None = None,
        mode: Mode = INFERENCE,
    ) -> tf.Tensor:
        terms = self.projection.product(update, mode.fuse), self.projection.bias, residual
        seed, rate = self.dropout_seed(training, mode), self.config.hidden_dropout_prob
        if self.config.is_pre_norm:
            return kernels.add_residual(*terms, seed, rate=rate, fuse=mode.fuse)
        epsilon = self.config.layer_norm_eps
        return kernels.add_and_normalize(
            *terms, self.gamma, self.beta, seed, rate=rate, epsilon=epsilon, fuse=mode.fuse
        )


class Block(BertLayer):
    """Self-attention and a feed-forward layer, which the encoder and the decoder both have."""

    def build_layers(self) -> None:
        size, wide = self.config.hidden_size, self.config.intermediate_size
        self.attention: SelfAttention = self.part(SelfAttention, "attention", "attention/self/")
        self.attention_output: Residual = self.part(
            Residual, "attention_output", "attention/output/", input_size=size
        )
        self.intermediate = self.dense("intermediate", size, wide, "intermediate/dense/")
        self.feed_forward_output: Residual = self.part(Residual, "output", input_size=wide)

    def feed_forward(self, hidden: tf.Tensor, mode: Mode) -> tf.Tensor:
        inputs = self.feed_forward_output.sublayer_input(hidden, mode)
        wide = self.intermediate.activated(inputs, self.config.hidden_act, mode.fuse)
        return self.feed_forward_output(wide, hidden, mode=mode)


@serializable
class EncoderBlock(Block):
    """One Transformer layer, [rows, length, hidden] to the same.

    With `positions` [n] the result is [n, hidden]: what follows attention works token by token,
    so the last block need only run it for the tokens that a head reads.
    """

    def call(
        self,
        hidden: tf.Tensor,
        attention_mask: tf.Tensor,
        positions: tf.Tensor | None = None,
        training: bool | None = None,
        mode: Mode = INFERENCE,
    ) -> tf.Tensor:
        inputs = self.attention_output.sublayer_input(hidden, mode)
        context = self.attention(inputs, attention_mask, mode=mode.child(0))
        if positions is not None:
            context, hidden = gather_tokens(context, positions), gather_tokens(hidden, positions)
        hidden = self.attention_output(context, hidden, mode=mode.child(1))
        return self.feed_forward(hidden, mode.child(2))

    def attention_weights(self, hidden: tf.Tensor, attention_mask: tf.Tensor) -> tf.Tensor:
        """How much each query takes from each key: [rows, heads, queries, keys]."""
        inputs = self.attention_output.sublayer_input(hidden)
        key, _ = self.attention.project_kv(inputs)
        return self.attention.probabilities(
            self.attention.project_query(inputs), key, attention_mask
        )


@serializable
class DecoderBlock(Block):
    """One decoder layer: `hidden` [rows, length, hidden] to the same.

    `source` is the encoder's output [rows, source length, hidden]. The masks say what a token may
    see: `attention_mask` [rows, length, length] among its own, where it must hide the later ones,
    and `source_mask` [rows, length, source length] in the source. Only BERT has a decoder, so the
    norms follow the sublayers.
    """

    def build_layers(self) -> None:
        super().build_layers()
        self.cross_attention = self.part(SelfAttention, "cross_attention", "crossattention/self/")
        size = self.config.hidden_size
        self.cross_attention_output = self.part(
            Residual, "cross_attention_output", "crossattention/output/", input_size=size
        )

    def call(
        self,
        hidden: tf.Tensor,
        source: tf.Tensor,
        attention_mask: tf.Tensor,
        source_mask: tf.Tensor,
        training: bool | None = None,
        mode: Mode = INFERENCE,
    ) -> tf.Tensor:
        hidden = self._self_attend(hidden, attention_mask, mode=mode.child(0))
        key_value = self.cross_attention.project_kv(source)
        return self._cross_attend(hidden, key_value, source_mask, mode.child(1))

    def step(
        self, hidden: tf.Tensor, cache: KeyValue, source: KeyValue, source_mask: tf.Tensor
    ) -> tuple[tf.Tensor, KeyValue]:
        """Runs the layer for one more token in each beam: `hidden` is [sources, beams, hidden].

        `cache` has a row for each beam, and comes back longer by that token. `source` has a row
        for each source, which its beams share.
        """
        by_beam = tf.reshape(hidden, [-1, 1, self.config.hidden_size])
        key, value = self.attention.project_kv(by_beam)
        cache = tf.concat([cache[0], key], 2), tf.concat([cache[1], value], 2)
        by_beam = self._self_attend(by_beam, tf.constant([[[True]]]), cache)
        by_source = tf.reshape(by_beam, [tf.shape(hidden)[0], -1, self.config.hidden_size])
        return self._cross_attend(by_source, source, source_mask), cache

    def cross_attention_weights(
        self,
        hidden: tf.Tensor,
        source: tf.Tensor,
        attention_mask: tf.Tensor,
        source_mask: tf.Tensor,
    ) -> tf.Tensor:
        """How much each token takes from each of the source's: [rows, heads, queries, keys]."""
        hidden = self._self_attend(hidden, attention_mask)
        key, _ = self.cross_attention.project_kv(source)
        query = self.cross_attention.project_query(hidden)
        return self.cross_attention.probabilities(query, key, source_mask)

    def _self_attend(
        self,
        hidden: tf.Tensor,
        mask: tf.Tensor,
        cache: KeyValue | None = None,
        mode: Mode = INFERENCE,
    ) -> tf.Tensor:
        context = self.attention(hidden, mask, mode=mode.child(0), key_value=cache)
        return self.attention_output(context, hidden, mode=mode.child(1))

    def _cross_attend(
        self, hidden: tf.Tensor, source: KeyValue, mask: tf.Tensor, mode: Mode = INFERENCE
    ) -> tf.Tensor:
        """Attends to the source, and then runs the feed-forward layer."""
        context = self.cross_attention(hidden, mask, mode=mode.child(0), key_value=source)
        hidden = self.cross_attention_output(context, hidden, mode=mode.child(1))
        return self.feed_forward(hidden, mode.child(2))


def gather_tokens(hidden: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """Picks vectors of [rows, length, hidden] by positions that count along all rows."""
    return tf.gather(tf.reshape(hidden, [-1, hidden.shape[-1]]), positions)
