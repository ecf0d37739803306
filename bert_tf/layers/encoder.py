"""The encoder, which every task puts its head on.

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
from bert_tf.families.config import BertConfig, sinusoids
from bert_tf.layers import kernels
from bert_tf.layers.base import BertLayer, dropout_seed, in_every_checkpoint, serializable
from bert_tf.layers.blocks import EncoderBlock, gather_tokens
from bert_tf.layers.kernels import child_seed

Tensors = Mapping[str, tf.Tensor]


@serializable
class BertEncoder(BertLayer, keras.Model):
    """Gives `sequence_output` [rows, length, hidden] and `pooled_output` [examples, hidden].

    With `positions` [n], which count along all rows, `sequence_output` is just those tokens'
    vectors [n, hidden], and the last block skips the others.
    """

    # Keeps only each block's input for the backward pass. It needs a seed, to repeat the dropout.
    recompute_activations = False

    def build_layers(self) -> None:
        with in_every_checkpoint():
            self.embeddings = self.part(Embeddings, "embeddings")
            self.blocks = [
                self.part(EncoderBlock, f"layer_{number}")
                for number in range(self.config.num_hidden_layers)
            ]
        self.pooler = self.part(Pooler, "pooler")

    def call(
        self,
        inputs: Tensors,
        positions: tf.Tensor | None = None,
        training: bool | None = None,
        seed: tf.Tensor | None = None,
    ) -> dict[str, tf.Tensor]:
        input_ids = inputs["input_ids"]
        attention_mask = make_attention_mask(inputs)
        first = tf.cast(inputs.get("cls_positions", row_starts(input_ids)), tf.int32)
        wanted = None if positions is None else tf.concat([first, positions], 0)

        hidden = self.embeddings(
            input_ids,
            inputs.get("segment_ids"),
            inputs.get("position_ids"),
            training=training,
            seed=child_seed(seed, 0),
        )
        for number, block in enumerate(self.blocks, 1):
            run_block = functools.partial(
                block,
                visible=attention_mask,
                positions=wanted if block is self.blocks[-1] else None,
                training=training,
                seed=child_seed(seed, number),
            )
            if self.recompute_activations and seed is not None:
                run_block = tf.recompute_grad(run_block)
            hidden = run_block(hidden)

        if positions is None:
            first_tokens = gather_tokens(hidden, first)
        else:
            first_tokens, hidden = tf.split(hidden, [tf.size(first), tf.size(positions)])
            first_tokens.set_shape([None, self.config.hidden_size])
            hidden.set_shape([None, self.config.hidden_size])
        return {"sequence_output": hidden, "pooled_output": self.pooler(first_tokens)}

    def hidden_states(self, inputs: Tensors) -> list[tf.Tensor]:
        """The embeddings and then each block's output, all [rows, length, hidden]."""
        attention_mask = make_attention_mask(inputs)
        ids = (inputs.get(key) for key in ("input_ids", "segment_ids", "position_ids"))
        states = [self.embeddings(*ids)]
        for block in self.blocks:
            states.append(block(states[-1], attention_mask))
        return states

    def attention_weights(self, inputs: Tensors) -> list[tf.Tensor]:
        """For each block, how much each query takes from each key: [rows, heads, queries, keys]."""
        attention_mask = make_attention_mask(inputs)
        return [
            block.attention.probabilities(hidden, attention_mask)
            for block, hidden in zip(self.blocks, self.hidden_states(inputs), strict=False)
        ]


def make_attention_mask(inputs: Tensors) -> tf.Tensor:
    """[rows, length, length]: a token sees its own example, and padding sees the row's first."""
    examples = example_numbers(inputs)
    return same_example(examples, examples)


def example_numbers(inputs: Tensors, prefix: str = "") -> tf.Tensor:
    """As floats, since TensorFlow would compare a GPU's int32 tensors on the host."""
    ones = tf.ones_like(inputs[f"{prefix}input_ids"])
    return tf.cast(inputs.get(f"{prefix}input_mask", ones), tf.float32)


def same_example(queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    return tf.maximum(queries, 1.0)[:, :, None] == keys[:, None, :]


def row_starts(input_ids: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.shape(input_ids)[0]) * tf.shape(input_ids)[1]


def model_inputs(batch: Tensors, *other_keys: str) -> dict[str, tf.Tensor]:
    """The part of a packed batch that a model reads."""
    return {key: batch[key] for key in (*packing.KEYS, *other_keys)}


@serializable
class DenseEncoder(BertEncoder):
    """An encoder that also holds the dense layers after its pooling, from `sizes[0]` onwards."""

    def __init__(self, config: BertConfig, sizes: Sequence[int], **kwargs: Any) -> None:
        self.sizes = tuple(sizes)
        super().__init__(config, **kwargs)

    def build_layers(self) -> None:
        super().build_layers()
        for number, (inputs, units) in enumerate(zip(self.sizes, self.sizes[1:], strict=False)):
            setattr(self, f"dense_{number}", self.dense(f"dense_{number}", inputs, units))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sizes": list(self.sizes)}


@serializable
class Embeddings(BertLayer):
    """Word, segment and position ids [rows, length] to vectors [rows, length, hidden]."""

    has_words = True

    def build_layers(self) -> None:
        config = self.config

        def table(name: str, entries: int) -> keras.Variable:
            return self.float32_weight(name, (entries, config.hidden_size), self.initializer())

        if self.has_words:
            self.words = table("word_embeddings", config.vocab_size)
        if config.family.has_segments:
            self.segments = table("token_type_embeddings", config.type_vocab_size)
        if config.position_embeddings == "sinusoidal":
            waves = sinusoids(config.max_position_embeddings, config.hidden_size)
            fixed = keras.initializers.Constant(waves)
            self.positions = self.float32_weight("position_embeddings", waves.shape, fixed, False)
        else:
            self.positions = table("position_embeddings", config.max_position_embeddings)
        self.gamma, self.beta = self.layer_norm_weights()
        self.seeds = keras.random.SeedGenerator()

    def call(
        self,
        input_ids: tf.Tensor,
        segment_ids: tf.Tensor | None = None,
        position_ids: tf.Tensor | None = None,
        training: bool | None = None,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        return self.with_table(self.words, input_ids, segment_ids, position_ids, training, seed)

    def with_table(
        self,
        words: keras.Variable,
        input_ids: tf.Tensor,
        segment_ids: tf.Tensor | None,
        position_ids: tf.Tensor | None,
        training: bool | None,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        """The table of words may be another layer's."""
        total = tf.gather(words.value, input_ids)
        if self.config.family.has_segments:
            if segment_ids is None:
                segment_ids = tf.zeros_like(input_ids)
            total += tf.gather(self.segments.value, segment_ids)
        if position_ids is None:
            position_ids = tf.range(tf.shape(input_ids)[1])[None]
        if self.config.position_offset:
            position_ids += self.config.position_offset
        total += tf.gather(self.positions.value, position_ids)
        hidden = kernels.normalize_and_drop(
            total,
            self.gamma,
            self.beta,
            dropout_seed(self.seeds, training, seed),
            rate=self.config.hidden_dropout_prob,
            epsilon=self.config.layer_norm_eps,
            fuse=seed is not None,
        )
        return tf.cast(hidden, self.compute_dtype)


@serializable
class Pooler(BertLayer):
    """The [CLS] vectors [examples, hidden] through a dense layer and tanh (in DistilBERT, ReLU)."""

    def build_layers(self) -> None:
        self.projection = self.dense("dense", self.config.hidden_size, self.config.hidden_size)

    def call(self, first_tokens: tf.Tensor) -> tf.Tensor:
        activation = keras.activations.get(self.config.family.pooler_activation)
        return activation(self.projection(first_tokens))
