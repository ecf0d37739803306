"""The encoder's and the decoder's layers, from attention, feed-forward and post- or pre-norm.

Keras hands `training` down to the layers that have dropout; see `Mode` for `mode`.
"""

from typing import Any

import tensorflow as tf

from bert_tf.families.config import BertConfig
from bert_tf.layers import kernels
from bert_tf.layers.attention import KINDS, NO_LAYOUT, KeyValue, Layout, SelfAttention
from bert_tf.layers.base import INFERENCE, BertLayer, Mode, serializable


class Residual(BertLayer):
    """Joins a sublayer f to the residual stream, with the norm where the family places it.

        post-norm: LayerNorm(x + dropout(dense(f(x))))
        pre-norm:  x + dropout(dense(f(LayerNorm(x))))

    `sublayer_input` gives what f reads, and `call` takes f's output and x.
    """

    def __init__(
        self,
        config: BertConfig,
        input_size: int,
        has_bias: bool = True,
        has_norm: bool = True,
        **kwargs: Any,
    ) -> None:
        self.input_size, self.has_bias, self.has_norm = input_size, has_bias, has_norm
        super().__init__(config, **kwargs)

    def build_layers(self) -> None:
        size = self.config.hidden_size
        self.projection = self.dense("dense", self.input_size, size, bias=self.has_bias)
        if self.has_norm:
            self.add_layer_norm()
        self.add_dropout()

    def sublayer_input(self, hidden: tf.Tensor, mode: Mode = INFERENCE) -> tf.Tensor:
        normalizes = self.config.is_pre_norm and self.has_norm
        return self.normalize(hidden, mode.fuse) if normalizes else hidden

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

    saved_arguments = ("depth",)

    def __init__(self, config: BertConfig, depth: int = 0, **kwargs: Any) -> None:
        self.depth = depth
        super().__init__(config, **kwargs)

    def build_layers(self) -> None:
        family, size, wide = (
            self.config.family,
            self.config.hidden_size,
            self.config.intermediate_size,
        )
        self.attention: SelfAttention = self.part(
            KINDS[family.attention], "attention", "attention/self/", depth=self.depth
        )
        self.attention_output: Residual = self.part(
            Residual,
            "attention_output",
            "attention/output/",
            input_size=size,
            has_bias=family.has_attention_biases,
            has_norm=self.depth > 0 or not family.skips_first_norm,
        )
        units = 2 * wide if family.is_gated else wide
        self.intermediate = self.dense(
            "intermediate", size, units, "intermediate/dense/", family.has_biases
        )
        self.feed_forward_output: Residual = self.part(
            Residual, "output", input_size=wide, has_bias=family.has_biases
        )

    def feed_forward(self, hidden: tf.Tensor, mode: Mode) -> tf.Tensor:
        inputs, name = self.feed_forward_output.sublayer_input(hidden, mode), self.config.hidden_act
        if self.config.family.is_gated:
            wide = kernels.activate_gated(self.intermediate.call(inputs), name=name, fuse=mode.fuse)
        else:
            wide = self.intermediate.activated(inputs, name, mode.fuse)
        return self.feed_forward_output(wide, hidden, mode=mode)


@serializable
class EncoderBlock(Block):
    """One Transformer layer, [rows, length, hidden] to the same.

    With `positions` [n] the result is [n, hidden]: what follows attention works token by token,
    so the last block need only run it for the tokens that a head reads. A query stream attends not
    to itself but to its `content` [rows, length, hidden].
    """

    def call(
        self,
        hidden: tf.Tensor,
        attention_mask: tf.Tensor,
        positions: tf.Tensor | None = None,
        training: bool | None = None,
        mode: Mode = INFERENCE,
        layout: Layout = NO_LAYOUT,
        content: tf.Tensor | None = None,
    ) -> tf.Tensor:
        inputs = self.attention_output.sublayer_input(hidden, mode)
        key_value = None if content is None else self.attention.project_kv(content)
        context = self.attention(
            inputs, attention_mask, mode=mode.child(0), key_value=key_value, layout=layout
        )
        if positions is not None:
            context, hidden = gather_tokens(context, positions), gather_tokens(hidden, positions)
        hidden = self.attention_output(context, hidden, mode=mode.child(1))
        return self.feed_forward(hidden, mode.child(2))

    def attention_weights(
        self, hidden: tf.Tensor, attention_mask: tf.Tensor, layout: Layout = NO_LAYOUT
    ) -> tf.Tensor:
        """How much each query takes from each key: [rows, heads, queries, keys]."""
        inputs = self.attention_output.sublayer_input(hidden)
        return self.attention.weights_of(inputs, attention_mask, layout)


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
