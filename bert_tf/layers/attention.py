"""Multi-head attention, in each of the kinds that a family may name.

Examples lie side by side in a packed row, and a mask keeps them apart. So the offset between two
tokens of an example is that between their columns, wherever the example starts.
"""

import dataclasses
from typing import Any

import tensorflow as tf

from bert_tf.families import positions
from bert_tf.families.config import BertConfig
from bert_tf.layers import kernels
from bert_tf.layers.base import INFERENCE, BertLayer, Mode, TokenDense, leading_sizes, serializable

# Attention's keys and values, each [rows, heads, length, head size].
KeyValue = tuple[tf.Tensor, tf.Tensor]

_SCORES_AT_ONCE = 2**23  # Of a global rotary layer, when it predicts.


class RelativeTable(BertLayer):
    """The learned vector for each offset between two tokens, which all layers share."""

    def build_layers(self) -> None:
        self.rows, shape = self.config.relative_table()
        self.embeddings = self.weight("embeddings", shape, self.initializer())
        if self.config.family.attention == "disentangled":
            self.add_layer_norm()

    def by_offset(self, length: tf.Tensor) -> tf.Tensor:
        """[2 * length + 1, size], for the offsets from -`length` to `length`."""
        reach = len(self.rows) // 2
        offsets = tf.clip_by_value(tf.range(-length, length + 1), -reach, reach)
        vectors = tf.gather(self.embeddings.value, tf.gather(self.rows, offsets + reach))
        if self.config.family.attention == "disentangled":
            vectors = self.normalize(vectors)
        return tf.cast(vectors, self.compute_dtype)


@dataclasses.dataclass(frozen=True)
class Layout:
    """What some kinds of attention know of the tokens' places. The ids are [rows, length]."""

    position_ids: tf.Tensor | None = None
    segment_ids: tf.Tensor | None = None
    table: RelativeTable | None = None

    def by_offset(self, query: tf.Tensor) -> tf.Tensor:
        if self.table is None:
            raise ValueError("This family's layers share a table, so they run only in its encoder.")
        return self.table.by_offset(tf.shape(query)[2])


NO_LAYOUT = Layout()


@serializable
class SelfAttention(BertLayer):
    """Multi-head attention over [rows, length, hidden], before the output projection.

    `attention_mask` [rows, queries, keys] says which keys each query may see. With `key_value` from
    `project_kv`, it attends to those tokens: another sequence, or a cache of the tokens so far.
    """

    saved_arguments = ("depth",)
    score_terms = 1  # The scale allows for so many products in a score.

    def __init__(self, config: BertConfig, depth: int = 0, **kwargs: Any) -> None:
        self.depth = depth
        super().__init__(config, **kwargs)

    def build_layers(self) -> None:
        size, bias = self.config.hidden_size, self.config.family.has_attention_biases
        self.query = self.dense("query", size, size, bias=bias)
        self.key = self.dense("key", size, size, bias=bias)
        self.value = self.dense("value", size, size, bias=bias)
        self.add_dropout()

    def call(
        self,
        hidden: tf.Tensor,
        attention_mask: tf.Tensor,
        training: bool | None = None,
        mode: Mode = INFERENCE,
        key_value: KeyValue | None = None,
        layout: Layout = NO_LAYOUT,
    ) -> tf.Tensor:
        if key_value is None:
            query, key, value = self.project(hidden, layout, mode.fuse)
        else:
            query, (key, value) = self.project_query(hidden), key_value
        mode = dataclasses.replace(mode, dropout_seed=self.dropout_seed(training, mode))
        context = self.attend(query, key, value, attention_mask, layout, mode)
        context = tf.transpose(context, [0, 2, 1, 3])
        return tf.reshape(context, [*leading_sizes(hidden), self.config.hidden_size])

    def project(self, hidden: tf.Tensor, layout: Layout, fuse: bool) -> list[tf.Tensor]:
        """Makes the queries, keys and values, each [rows, heads, length, head size]."""
        if not fuse:
            return [self.project_query(hidden), *self.project_kv(hidden)]
        # A training batch repays joining the three into one product.
        size, layers = self.config.hidden_size, (self.query, self.key, self.value)
        kernel = tf.concat([layer.kernel for layer in layers], 1)
        joined = tf.matmul(tf.reshape(hidden, [-1, size]), kernel)
        joined = tf.reshape(joined, [*leading_sizes(hidden), 3 * size])
        if self.query.use_bias:
            joined += tf.concat([layer.bias for layer in layers], 0)
        return self._split_joined(joined)

    def project_query(self, hidden: tf.Tensor) -> tf.Tensor:
        return self._split_heads(self.query, hidden)

    def project_kv(self, hidden: tf.Tensor) -> KeyValue:
        """Makes the keys and values of the tokens [rows, length, hidden] that are attended to."""
        return self._split_heads(self.key, hidden), self._split_heads(self.value, hidden)

    def attend(
        self,
        query: tf.Tensor,
        key: tf.Tensor,
        value: tf.Tensor,
        mask: tf.Tensor,
        layout: Layout,
        mode: Mode,
    ) -> tf.Tensor:
        """Mixes the values for each query: [rows, heads, queries, head size]."""
        seed = mode.dropout_seed
        return tf.matmul(self.probabilities(query, key, mask, seed, mode.fuse, layout), value)

    def probabilities(
        self,
        query: tf.Tensor,
        key: tf.Tensor,
        attention_mask: tf.Tensor,
        seed: tf.Tensor | None = None,
        fuse: bool = False,
        layout: Layout = NO_LAYOUT,
    ) -> tf.Tensor:
        """How much each query takes from each key: [rows, heads, queries, keys]."""
        return kernels.attention_weights(
            self.scores(query, key, layout, fuse),
            attention_mask,
            seed,
            scale=(self.score_terms * self.config.head_size) ** -0.5,
            rate=self.config.attention_probs_dropout_prob,
            fuse=fuse,
        )

    def scores(self, query: tf.Tensor, key: tf.Tensor, layout: Layout, fuse: bool) -> tf.Tensor:
        """[rows, heads, queries, keys], before the scale and the mask."""
        return tf.matmul(query, key, transpose_b=True)

    def weights_of(self, hidden: tf.Tensor, mask: tf.Tensor, layout: Layout) -> tf.Tensor:
        """The `probabilities` among the tokens [rows, length, hidden]."""
        query, key, _ = self.project(hidden, layout, fuse=False)
        if window := self.config.window(self.depth):
            columns = tf.range(tf.shape(hidden)[1])
            mask &= tf.abs(columns[:, None] - columns) <= window
        return self.probabilities(query, key, mask, layout=layout)

    def _split_heads(self, projection: TokenDense, hidden: tf.Tensor) -> tf.Tensor:
        shape = [*leading_sizes(hidden), self.config.num_attention_heads, self.config.head_size]
        return tf.transpose(tf.reshape(projection.call(hidden), shape), [0, 2, 1, 3])

    def _split_joined(self, joined: tf.Tensor) -> list[tf.Tensor]:
        sizes = 3, self.config.num_attention_heads, self.config.head_size
        joined = tf.reshape(joined, [*leading_sizes(joined), *sizes])
        return list(tf.unstack(tf.transpose(joined, [2, 0, 3, 1, 4])))


class RotaryAttention(SelfAttention):
    """Turns queries and keys by their positions (Su et al. 2021). A local layer sees a window."""

    def build_layers(self) -> None:
        size = self.config.hidden_size
        self.query_key_value = self.dense("query_key_value", size, 3 * size, bias=False)
        self.add_dropout()

    def project(self, hidden: tf.Tensor, layout: Layout, fuse: bool) -> list[tf.Tensor]:
        query, key, value = self._split_joined(self.query_key_value.product(hidden))
        ids = layout.position_ids
        ids = tf.range(tf.shape(hidden)[1])[None] if ids is None else ids
        turns = positions.frequencies(self.config.head_size, self.config.rope_theta(self.depth))
        angles = tf.cast(ids, tf.float32)[:, None, :, None] * turns
        waves = tf.cos(angles), tf.sin(angles)
        return [*(kernels.rotate(each, *waves, fuse=fuse) for each in (query, key)), value]

    def attend(
        self,
        query: tf.Tensor,
        key: tf.Tensor,
        value: tf.Tensor,
        mask: tf.Tensor,
        layout: Layout,
        mode: Mode,
    ) -> tf.Tensor:
        plain, (rows, heads, length, _) = super().attend, tf.unstack(tf.shape(query))
        if window := self.config.window(self.depth):
            queries, keys, mask = _local_blocks(mask, length, window)
            key, value = tf.gather(key, keys, axis=2), tf.gather(value, keys, axis=2)
            blocks = plain(tf.gather(query, queries, axis=2), key, value, mask, layout, mode)
        elif mode.training or mode.dropout_seed is not None:
            return plain(query, key, value, mask, layout, mode)
        else:  # A few queries at a time, so that a long text needs little memory.

            def attend_from(columns: tf.Tensor) -> tf.Tensor:
                some = tf.gather(query, columns, axis=2)
                return plain(some, key, value, tf.gather(mask, columns, axis=1), layout, mode)

            size = tf.clip_by_value(_SCORES_AT_ONCE // (rows * heads * length), 1, length)
            queries = tf.minimum(_block_columns(length, size), length - 1)
            blocks = tf.map_fn(
                attend_from, queries, fn_output_signature=value.dtype, parallel_iterations=1
            )
            blocks = tf.transpose(blocks, [1, 2, 0, 3, 4])
        return tf.reshape(blocks, [rows, heads, -1, self.config.head_size])[:, :, :length]


def _block_columns(length: tf.Tensor, size: tf.Tensor, margin: tf.Tensor | int = 0) -> tf.Tensor:
    """[blocks, size + 2 * margin]: the columns of blocks that cover a row, and may overhang it."""
    return tf.range(0, length, size)[:, None] + tf.range(-margin, size + margin)


def _local_blocks(mask: tf.Tensor, length: tf.Tensor, window: int) -> tuple[tf.Tensor, ...]:
    """Cuts rows into blocks of queries, each with the keys that are near enough to any of them.

    Returns the columns of both, and the blocks' mask [rows, blocks, queries, keys].
    """
    is_short = length <= 3 * window  # One block then has no more keys than each of several.
    size, margin = tf.where(is_short, length, window), tf.where(is_short, 0, window)
    queries = tf.minimum(_block_columns(length, size), length - 1)
    overhanging = _block_columns(length, size, margin)
    keys = tf.clip_by_value(overhanging, 0, length - 1)
    is_near = tf.abs(queries[:, :, None] - keys[:, None]) <= window
    places = queries[:, :, None] * length + keys[:, None]
    may_see = tf.gather(tf.reshape(mask, [tf.shape(mask)[0], -1]), places, axis=1)
    return queries, keys, may_see & is_near & (keys == overhanging)[:, None]


class BiasedAttention(SelfAttention):
    """Adds each head's learned bias for the offset to its scores (Raffel et al. 2020)."""

    def scores(self, query: tf.Tensor, key: tf.Tensor, layout: Layout, fuse: bool) -> tf.Tensor:
        bias = tf.transpose(layout.by_offset(query)) * self.config.head_size**0.5  # It is unscaled.
        by_query = tf.tile(bias[None, :, None], [1, 1, tf.shape(query)[2], 1])
        content = super().scores(query, key, layout, fuse)
        return kernels.add_by_offset(content, by_query, None, fuse=fuse)


class DisentangledAttention(SelfAttention):
    """Also scores queries and keys against their offset's vector (He et al. 2021)."""

    score_terms = 3

    def scores(self, query: tf.Tensor, key: tf.Tensor, layout: Layout, fuse: bool) -> tf.Tensor:
        table = layout.by_offset(query)[None]
        by_query = tf.matmul(query, self._split_heads(self.key, table), transpose_b=True)
        by_key = tf.matmul(key, self.project_query(tf.reverse(table, [1])), transpose_b=True)
        content = super().scores(query, key, layout, fuse)
        return kernels.add_by_offset(content, by_query, by_key, fuse=fuse)


class RelativeAttention(SelfAttention):
    """Also scores queries against waves of the offset, and by segments (Yang et al. 2019)."""

    def build_layers(self) -> None:
        super().build_layers()
        size = self.config.hidden_size
        self.position = self.dense("position", size, size, bias=False)
        self.content_bias = self.weight("content_bias", (size,), self.initializer())
        self.position_bias = self.weight("position_bias", (size,), self.initializer())
        self.segment_bias = self.weight("segment_bias", (size,), self.initializer())
        # For a key in the query's own segment, and for one in another.
        self.segment_embeddings = self.weight("segment_embeddings", (2, size), self.initializer())

    def scores(self, query: tf.Tensor, key: tf.Tensor, layout: Layout, fuse: bool) -> tf.Tensor:
        def by_head(weight: Any) -> tf.Tensor:
            sizes = [-1, self.config.num_attention_heads, self.config.head_size]
            return tf.transpose(tf.reshape(tf.cast(weight, query.dtype), sizes), [1, 0, 2])

        def score(bias: Any, vectors: tf.Tensor) -> tf.Tensor:
            return tf.matmul(query + by_head(bias), vectors, transpose_b=True)

        rows, _, length, _ = tf.unstack(tf.shape(query))
        distances = tf.cast(tf.range(length, -length - 1, -1), tf.float32)
        angles = distances[None, :, None] * positions.frequencies(self.config.hidden_size)
        waves = tf.cast(tf.concat([tf.sin(angles), tf.cos(angles)], -1), query.dtype)
        by_offset = score(self.position_bias, self._split_heads(self.position, waves))

        ids = tf.zeros([rows, length]) if layout.segment_ids is None else layout.segment_ids
        by_segment = score(self.segment_bias, by_head(self.segment_embeddings))
        is_own = (ids[:, :, None] == ids[:, None])[:, None]
        content = score(self.content_bias, key)
        content += tf.where(is_own, by_segment[..., :1], by_segment[..., 1:])
        return kernels.add_by_offset(content, by_offset, None, fuse=fuse)


KINDS: dict[str, type[SelfAttention]] = {
    "plain": SelfAttention,
    "rotary": RotaryAttention,
    "biased": BiasedAttention,
    "disentangled": DisentangledAttention,
    "relative": RelativeAttention,
}
