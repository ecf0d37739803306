"""The encoder, assembled as its family says: embeddings, a stack of blocks, and the pooler.

It takes a dict of int tensors [rows, length]: `input_ids`, and optionally `input_mask` and
`segment_ids`. A packed batch (see `bert_tf.batching.packing`) holds several examples in a row: its
`input_mask` numbers them from 1, and it adds `position_ids` and `cls_positions` [examples]. In a
family with a query stream, `is_query` marks the tokens to predict, or `target_order` numbers them
from 1 in the order in which they are predicted.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from bert_tf.batching import packing
from bert_tf.checkpoints import names
from bert_tf.families.config import BertConfig
from bert_tf.families.positions import sinusoids
from bert_tf.layers import kernels
from bert_tf.layers.attention import Layout, RelativeTable
from bert_tf.layers.base import INFERENCE, BertLayer, BertModel, Mode, serializable
from bert_tf.layers.blocks import EncoderBlock, gather_tokens

Tensors = Mapping[str, tf.Tensor]


@serializable
class Embeddings(BertLayer):
    """Word, segment and position ids [rows, length] to vectors [rows, length, hidden]."""

    has_word_embeddings = True

    def build_layers(self) -> None:
        config = self.config

        def table(name: str, entries: int) -> keras.Variable:
            return self.weight(name, (entries, config.word_size), self.initializer())

        if self.has_word_embeddings:
            self.word_embeddings = table("word_embeddings", config.vocab_size)
        if config.family.has_segments:
            self.segment_embeddings = table("token_type_embeddings", config.type_vocab_size)
        if config.position_embeddings == "sinusoidal":
            waves = sinusoids(config.max_position_embeddings, config.word_size)
            constant = keras.initializers.Constant(waves)
            self.position_embeddings = self.weight(
                "position_embeddings", waves.shape, constant, trainable=False
            )
        elif config.family.has_positions:
            self.position_embeddings = table("position_embeddings", config.max_position_embeddings)
        if config.family.has_query_stream:
            shape = (config.word_size,)
            self.query_embedding = self.weight("query_embedding", shape, self.initializer())
        if config.family.normalizes_embeddings:
            self.add_layer_norm(size=config.word_size)
        if config.projects_embeddings:
            self.projection = self.dense("projection", config.word_size, config.hidden_size)
        self.add_dropout()

    def call(
        self,
        input_ids: tf.Tensor,
        segment_ids: tf.Tensor | None = None,
        position_ids: tf.Tensor | None = None,
        training: bool | None = None,
        mode: Mode = INFERENCE,
        is_query: tf.Tensor | None = None,
    ) -> tf.Tensor:
        words = tf.gather(self.word_embeddings.value, input_ids)
        if self.config.family.has_query_stream:  # Without queries, its gradient is 0 and not None.
            is_query = tf.zeros_like(input_ids) if is_query is None else is_query
            words = tf.where(tf.cast(is_query, tf.bool)[..., None], self.query_embedding, words)
        if offset := self.config.position_offset:
            position_ids = offset + _without_padding(input_ids == offset - 1, position_ids)
        return self.from_word_vectors(words, segment_ids, position_ids, training, mode)

    def from_word_vectors(
        self,
        total: tf.Tensor,
        segment_ids: tf.Tensor | None,
        position_ids: tf.Tensor | None,
        training: bool | None,
        mode: Mode,
    ) -> tf.Tensor:
        """Adds segments and positions to word vectors [rows, length, hidden], and normalises."""
        if self.config.family.has_segments:
            if segment_ids is None:
                segment_ids = tf.zeros(tf.shape(total)[:2], tf.int32)
            total += tf.gather(self.segment_embeddings.value, segment_ids)
        if self.config.family.has_positions:
            if position_ids is None:
                position_ids = tf.range(tf.shape(total)[1])[None]
            total += tf.gather(self.position_embeddings.value, position_ids)
        seed, rate = self.dropout_seed(training, mode), self.config.hidden_dropout_prob
        if self.config.family.normalizes_embeddings:
            epsilon = self.config.layer_norm_eps
            total = kernels.normalize(
                total, self.gamma, self.beta, seed, epsilon=epsilon, rate=rate, fuse=mode.fuse
            )
        else:
            total = kernels.dropout(total, seed, rate)
        hidden = tf.cast(total, self.compute_dtype)
        return self.projection(hidden) if self.config.projects_embeddings else hidden


def _without_padding(is_padding: tf.Tensor, position_ids: tf.Tensor | None) -> tf.Tensor:
    """Counts positions as fairseq does: a token with the padding's id gets -1, and takes none."""
    columns = tf.cumsum(tf.ones_like(is_padding, tf.int32), 1, exclusive=True)
    own = columns if position_ids is None else tf.cast(position_ids, tf.int32)
    earlier = tf.cumsum(tf.cast(is_padding, tf.int32), 1, exclusive=True)
    in_example = earlier - tf.gather(earlier, tf.maximum(columns - own, 0), batch_dims=1)
    return tf.where(is_padding, -1, own - in_example)


@serializable
class Pooler(BertLayer):
    """Vectors [..., hidden] through a dense layer, and the family's activation and any norm."""

    def build_layers(self) -> None:
        size, family = self.config.hidden_size, self.config.family
        self.projection = self.dense("dense", size, size, bias=family.has_biases)
        if family.pools_tokens:
            self.add_layer_norm()

    def call(self, first_tokens: tf.Tensor) -> tf.Tensor:
        family = self.config.family
        pooled = kernels.ACTIVATIONS[family.pooler_activation](self.projection(first_tokens))
        return self.normalize(pooled) if family.pools_tokens else pooled


@serializable
class BertEncoder(BertModel):
    """Gives `sequence_output` [rows, length, hidden] and `pooled_output` [examples, hidden].

    With `positions` [n], which count along all rows, `sequence_output` is just those tokens'
    vectors [n, hidden], and the last block skips the others. A mean needs them all, so a caller
    that ignores `pooled_output` says so with `needs_pooled`.
    """

    # Keeps only each block's input for the backward pass, and runs the block again there.
    recompute_activations = False

    def build_layers(self) -> None:
        part = functools.partial(self.part, skip_init=self._skip_encoder_init)
        self.embeddings: Embeddings = part(Embeddings, "embeddings", "bert/embeddings/")
        self.blocks: list[EncoderBlock] = [
            part(EncoderBlock, f"layer_{number}", f"bert/encoder/layer_{number}/", depth=number)
            for number in range(self.config.distinct_layers)
        ]
        self.relative: RelativeTable | None = None
        if self.config.family.attention in ("biased", "disentangled"):
            self.relative = part(RelativeTable, "relative", "bert/encoder/relative/")
        if self.config.is_pre_norm:
            self.add_layer_norm("bert/encoder/")
        self.pooler: Pooler = self.part(Pooler, "pooler", names.POOLER)

    def stack(self) -> list[EncoderBlock]:
        """The block at each depth. A shared one stands here several times."""
        return [self.blocks[self.config.layer_at(n)] for n in range(self.config.num_hidden_layers)]

    def call(
        self,
        inputs: Tensors,
        positions: tf.Tensor | None = None,
        training: bool | None = None,
        mode: Mode = INFERENCE,
        needs_pooled: bool = True,
    ) -> dict[str, tf.Tensor]:
        pooling = self.config.pooling if needs_pooled else "cls"
        read = last_positions(inputs) if pooling == "last" else first_positions(inputs)
        if positions is None or pooling == "mean":
            hidden = self.hidden_states(inputs, mode=mode)[-1]
            pooled = (
                mean_tokens(hidden, inputs) if pooling == "mean" else gather_tokens(hidden, read)
            )
            hidden = hidden if positions is None else gather_tokens(hidden, positions)
        else:
            hidden = self.hidden_states(inputs, tf.concat([read, positions], 0), mode)[-1]
            pooled, hidden = tf.split(hidden, [tf.size(read), tf.size(positions)])
            pooled.set_shape([None, self.config.hidden_size])
            hidden.set_shape([None, self.config.hidden_size])
        return {"sequence_output": hidden, "pooled_output": self.pooler(pooled)}

    def head_inputs(self, tokens: tf.Tensor) -> tf.Tensor:
        """What a head on single tokens reads of their vectors."""
        return self.pooler(tokens) if self.config.family.pools_tokens else tokens

    def _layout(self, inputs: Tensors) -> Layout:
        return Layout(inputs.get("position_ids"), inputs.get("segment_ids"), self.relative)

    def hidden_states(
        self,
        inputs: Tensors,
        positions: tf.Tensor | None = None,
        mode: Mode = INFERENCE,
        blocks: Sequence[EncoderBlock] | None = None,
    ) -> list[tf.Tensor]:
        """The embeddings and then each block's output, all [rows, length, hidden].

        With `positions` [n], the last is [n, hidden]. `blocks` run in place of its own.
        """
        shared = {"attention_mask": make_attention_mask(inputs), "layout": self._layout(inputs)}
        ids = (inputs.get(key) for key in ("input_ids", "segment_ids", "position_ids"))
        states = [self.embeddings(*ids, mode=mode.child(0), is_query=inputs.get("is_query"))]
        blocks = self.stack() if blocks is None else blocks
        for depth, block in enumerate(blocks, 1):
            wanted = positions if depth == len(blocks) else None
            run = self.bind_block(block, mode.child(depth), positions=wanted, **shared)
            states.append(run(states[-1]))
        if self.config.is_pre_norm:
            states[-1] = self.normalize(states[-1], mode.fuse)
        return states

    def query_stream(self, inputs: Tensors, positions: tf.Tensor, mode: Mode) -> tf.Tensor:
        """The vectors [n, hidden] of the tokens to predict, each made from those before it.

        The content stream holds what the tokens are, and the query stream only where they are.
        """
        blocks, order = self.stack(), tf.cast(inputs["target_order"], tf.float32)
        contents = self.hidden_states(inputs, mode=mode.child(0), blocks=blocks[:-1])
        mask = make_attention_mask(inputs) & (order[:, None] < order[:, :, None])
        shared = {"attention_mask": mask, "positions": positions, "layout": self._layout(inputs)}
        # Attention goes by columns, so each block gets the queries back in their places.
        slots = tf.math.unsorted_segment_max(
            tf.range(tf.size(positions)), positions, tf.size(order)
        )
        slots = tf.reshape(tf.maximum(slots, 0), tf.shape(order))
        everywhere = tf.ones_like(order)
        hidden = self.embeddings(inputs["input_ids"], mode=mode.child(1), is_query=everywhere)
        for depth, (block, content) in enumerate(zip(blocks, contents, strict=True), 2):
            run = self.bind_block(_attending_to(block), mode.child(depth), **shared)
            queries = run(hidden, content)
            hidden = gather_tokens(queries, slots)
        return queries

    def bind_block(self, block: kernels.Kernel, mode: Mode, **constants: Any) -> kernels.Kernel:
        """Makes a block a function of its hidden states, recomputed for the gradient if asked."""
        run = functools.partial(block, mode=mode, **constants)
        can_repeat_dropout = mode.dropout_seed is not None
        return tf.recompute_grad(run) if self.recompute_activations and can_repeat_dropout else run

    def attention_weights(self, inputs: Tensors) -> list[tf.Tensor]:
        """For each block, how much each query takes from each key: [rows, heads, queries, keys]."""
        attention_mask = make_attention_mask(inputs)
        return [
            block.attention_weights(hidden, attention_mask, self._layout(inputs))
            for block, hidden in zip(self.stack(), self.hidden_states(inputs), strict=False)
        ]

    def named_weights(self) -> dict[str, Any]:
        # The pooler goes before the blocks: stored fingerprints hash the weights in this order.
        weights, first = super().named_weights(), ("bert/embeddings/", names.POOLER)
        return {name: weights[name] for name in weights if name.startswith(first)} | weights


@serializable
class DenseEncoder(BertEncoder):
    """An encoder with the dense layers that follow pooling. `sizes` starts with their input's."""

    saved_arguments = ("sizes",)

    def __init__(self, config: BertConfig, sizes: Sequence[int], **kwargs: Any) -> None:
        self.sizes = list(sizes)
        super().__init__(config, **kwargs)

    def build_layers(self) -> None:
        super().build_layers()
        for number, (inputs, units) in enumerate(zip(self.sizes, self.sizes[1:], strict=False)):
            name = f"dense_{number}"
            setattr(self, name, self.dense(name, inputs, units, f"{names.EMBEDDING}{name}/"))


def _attending_to(block: EncoderBlock) -> kernels.Kernel:
    """The block as a function of both streams, since only arguments get recomputed gradients."""
    return lambda queries, content, **constants: block(queries, content=content, **constants)


def make_attention_mask(inputs: Tensors) -> tf.Tensor:
    """[rows, length, length]: a token sees its own example, and padding sees the row's first."""
    examples = keys = example_numbers(inputs)
    if "is_query" in inputs:
        keys = tf.where(tf.cast(inputs["is_query"], tf.bool), 0.0, examples)
    mask = same_example(examples, keys)
    if "target_order" in inputs:
        order = tf.cast(inputs["target_order"], tf.float32)
        mask &= order[:, None] <= order[:, :, None]
    return mask


def example_numbers(inputs: Tensors, prefix: str = "") -> tf.Tensor:
    """[rows, length]: each token's example within its row, counted from 1, or 0 for padding."""
    ones = tf.ones_like(inputs[f"{prefix}input_ids"])
    # As floats, since TensorFlow would compare a GPU's int32 tensors on the host.
    return tf.cast(inputs.get(f"{prefix}input_mask", ones), tf.float32)


def same_example(queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """[rows, queries, keys]: whether two tokens have the same of the `example_numbers`."""
    return tf.maximum(queries, 1.0)[:, :, None] == keys[:, None, :]


def row_starts(input_ids: tf.Tensor) -> tf.Tensor:
    """[rows]: the position of each row's first token, counting along all rows."""
    return tf.range(tf.shape(input_ids)[0]) * tf.shape(input_ids)[1]


def first_positions(inputs: Tensors) -> tf.Tensor:
    """[examples]: where each starts, counting along all rows."""
    return tf.cast(inputs.get("cls_positions", row_starts(inputs["input_ids"])), tf.int32)


def _own_tokens(inputs: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
    """Each example's row [examples], and which tokens there are its own [examples, length]."""
    numbers, first = example_numbers(inputs), first_positions(inputs)
    rows, own = first // tf.shape(numbers)[1], tf.gather(tf.reshape(numbers, [-1]), first)
    return rows, tf.gather(numbers, rows) == tf.maximum(own, 1.0)[:, None]


def last_positions(inputs: Tensors) -> tf.Tensor:
    """[examples]: where each ends, whichever side is padded."""
    (rows, is_own), length = _own_tokens(inputs), tf.shape(inputs["input_ids"])[1]
    return rows * length + tf.reduce_max(tf.where(is_own, tf.range(length), 0), 1)


def mean_tokens(hidden: tf.Tensor, inputs: Tensors) -> tf.Tensor:
    """[rows, length, hidden] to each example's mean [examples, hidden]."""
    rows, is_own = _own_tokens(inputs)
    weights = tf.cast(is_own, tf.float32)[:, :, None]
    total = tf.reduce_sum(tf.gather(tf.cast(hidden, tf.float32), rows) * weights, 1)
    return tf.cast(total / tf.maximum(tf.reduce_sum(weights, 1), 1.0), hidden.dtype)


def model_inputs(batch: Tensors, *other_keys: str) -> dict[str, tf.Tensor]:
    """The part of a packed batch that a model reads."""
    return {key: batch[key] for key in (*packing.KEYS, *other_keys)}
