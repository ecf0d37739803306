"""The encoder, assembled as its family says: embeddings, a stack of blocks, and the pooler.

It takes a dict of int tensors [rows, length]: `input_ids`, and optionally `input_mask` and
`segment_ids`. A packed batch (see `bert_tf.batching.packing`) holds several examples in a row: its
`input_mask` numbers them from 1, and it adds `position_ids` and `cls_positions` [examples].
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from bert_tf.batching import packing
from bert_tf.checkpoints import names
from bert_tf.families.config import BertConfig, sinusoids
from bert_tf.layers import kernels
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
            return self.weight(name, (entries, config.hidden_size), self.initializer())

        if self.has_word_embeddings:
            self.word_embeddings = table("word_embeddings", config.vocab_size)
        if config.family.has_segments:
            self.segment_embeddings = table("token_type_embeddings", config.type_vocab_size)
        if config.position_embeddings == "sinusoidal":
            waves = sinusoids(config.max_position_embeddings, config.hidden_size)
            constant = keras.initializers.Constant(waves)
            self.position_embeddings = self.weight(
                "position_embeddings", waves.shape, constant, trainable=False
            )
        else:
            self.position_embeddings = table("position_embeddings", config.max_position_embeddings)
        self.add_layer_norm()
        self.add_dropout()

    def call(
        self,
        input_ids: tf.Tensor,
        segment_ids: tf.Tensor | None = None,
        position_ids: tf.Tensor | None = None,
        training: bool | None = None,
        mode: Mode = INFERENCE,
    ) -> tf.Tensor:
        words = tf.gather(self.word_embeddings.value, input_ids)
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
        if position_ids is None:
            position_ids = tf.range(tf.shape(total)[1])[None]
        if self.config.position_offset:
            position_ids += self.config.position_offset
        total += tf.gather(self.position_embeddings.value, position_ids)
        seed, rate = self.dropout_seed(training, mode), self.config.hidden_dropout_prob
        epsilon = self.config.layer_norm_eps
        hidden = kernels.normalize(
            total, self.gamma, self.beta, seed, epsilon=epsilon, rate=rate, fuse=mode.fuse
        )
        return tf.cast(hidden, self.compute_dtype)


@serializable
class Pooler(BertLayer):
    """The [CLS] vectors [examples, hidden] through a dense layer and the family's activation."""

    def build_layers(self) -> None:
        self.projection = self.dense("dense", self.config.hidden_size, self.config.hidden_size)

    def call(self, first_tokens: tf.Tensor) -> tf.Tensor:
        activation = kernels.ACTIVATIONS[self.config.family.pooler_activation]
        return activation(self.projection(first_tokens))


@serializable
class BertEncoder(BertModel):
    """Gives `sequence_output` [rows, length, hidden] and `pooled_output` [examples, hidden].

    With `positions` [n], which count along all rows, `sequence_output` is just those tokens'
    vectors [n, hidden], and the last block skips the others.
    """

    # Keeps only each block's input for the backward pass, and runs the block again there.
    recompute_activations = False

    def build_layers(self) -> None:
        part = functools.partial(self.part, skip_init=self._skip_encoder_init)
        self.embeddings: Embeddings = part(Embeddings, "embeddings", "bert/embeddings/")
        self.blocks: list[EncoderBlock] = [
            part(EncoderBlock, f"layer_{number}", f"bert/encoder/layer_{number}/")
            for number in range(self.config.distinct_layers)
        ]
        if self.config.is_pre_norm:
            self.add_layer_norm("bert/encoder/")
        self.pooler: Pooler = self.part(Pooler, "pooler", names.POOLER)

    def _stack(self) -> list[EncoderBlock]:
        """The block at each depth. A shared one stands here several times."""
        return [self.blocks[n % len(self.blocks)] for n in range(self.config.num_hidden_layers)]

    def call(
        self,
        inputs: Tensors,
        positions: tf.Tensor | None = None,
        training: bool | None = None,
        mode: Mode = INFERENCE,
    ) -> dict[str, tf.Tensor]:
        first = tf.cast(inputs.get("cls_positions", row_starts(inputs["input_ids"])), tf.int32)
        if positions is None:
            hidden = self.hidden_states(inputs, mode=mode)[-1]
            first_tokens = gather_tokens(hidden, first)
        else:
            hidden = self.hidden_states(inputs, tf.concat([first, positions], 0), mode)[-1]
            first_tokens, hidden = tf.split(hidden, [tf.size(first), tf.size(positions)])
            first_tokens.set_shape([None, self.config.hidden_size])
            hidden.set_shape([None, self.config.hidden_size])
        return {"sequence_output": hidden, "pooled_output": self.pooler(first_tokens)}

    def hidden_states(
        self, inputs: Tensors, positions: tf.Tensor | None = None, mode: Mode = INFERENCE
    ) -> list[tf.Tensor]:
        """The embeddings and then each block's output, all [rows, length, hidden].

        With `positions` [n], the last is [n, hidden].
        """
        attention_mask = make_attention_mask(inputs)
        ids = (inputs.get(key) for key in ("input_ids", "segment_ids", "position_ids"))
        states = [self.embeddings(*ids, mode=mode.child(0))]
        for depth, block in enumerate(self._stack(), 1):
            wanted = positions if depth == self.config.num_hidden_layers else None
            run = self.bind_block(
                block, mode.child(depth), attention_mask=attention_mask, positions=wanted
            )
            states.append(run(states[-1]))
        if self.config.is_pre_norm:
            states[-1] = self.normalize(states[-1], mode.fuse)
        return states

    def bind_block(
        self, block: keras.Layer, mode: Mode, **constants: tf.Tensor | None
    ) -> kernels.Kernel:
        """Makes a block a function of its hidden states, recomputed for the gradient if asked."""
        run = functools.partial(block, mode=mode, **constants)
        can_repeat_dropout = mode.dropout_seed is not None
        return tf.recompute_grad(run) if self.recompute_activations and can_repeat_dropout else run

    def attention_weights(self, inputs: Tensors) -> list[tf.Tensor]:
        """For each block, how much each query takes from each key: [rows, heads, queries, keys]."""
        attention_mask = make_attention_mask(inputs)
        return [
            block.attention_weights(hidden, attention_mask)
            for block, hidden in zip(self._stack(), self.hidden_states(inputs), strict=False)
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


def make_attention_mask(inputs: Tensors) -> tf.Tensor:
    """[rows, length, length]: a token sees its own example, and padding sees the row's first."""
    examples = example_numbers(inputs)
    return same_example(examples, examples)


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


def model_inputs(batch: Tensors, *other_keys: str) -> dict[str, tf.Tensor]:
    """The part of a packed batch that a model reads."""
    return {key: batch[key] for key in (*packing.KEYS, *other_keys)}
