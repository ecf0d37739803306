"""The parts of the encoder, from which the decoder is built too.

Every `call` takes `training` and `seed`. A seed (a uint32 scalar) fixes the dropout masks and
lets XLA fuse the arithmetic between the matrix products; leave it out in a model of your own.
"""

import keras
import tensorflow as tf

from bert_tf.layers import kernels
from bert_tf.layers.base import BertLayer, TokenDense, dropout_seed, leading_sizes, serializable
from bert_tf.layers.kernels import child_seed

# What attention looks at: its keys and its values, each [rows, heads, length, head size].
KeyValue = tuple[tf.Tensor, tf.Tensor]


@serializable
class SelfAttention(BertLayer):
    """Multi-head attention over [rows, length, hidden], before the output projection.

    `visible` is the attention mask [rows, queries, keys]: the keys that each query may see. With a
    `memory` from `remember`, it looks at those tokens instead of its own: at another sequence, or
    at a cache of the tokens so far.
    """

    def build_layers(self) -> None:
        size = self.config.hidden_size
        self.query = self.dense("query", size, size)
        self.key = self.dense("key", size, size)
        self.value = self.dense("value", size, size)
        self.seeds = keras.random.SeedGenerator()

    def call(
        self,
        hidden: tf.Tensor,
        visible: tf.Tensor,
        training: bool | None = None,
        seed: tf.Tensor | None = None,
        memory: KeyValue | None = None,
    ) -> tf.Tensor:
        memory = memory or self.remember(hidden)
        context = tf.matmul(self.probabilities(hidden, visible, training, seed, memory), memory[1])
        context = tf.transpose(context, [0, 2, 1, 3])
        return tf.reshape(context, [*leading_sizes(hidden), self.config.hidden_size])

    def probabilities(
        self,
        hidden: tf.Tensor,
        visible: tf.Tensor,
        training: bool | None = None,
        seed: tf.Tensor | None = None,
        memory: KeyValue | None = None,
    ) -> tf.Tensor:
        """How much each query takes from each key: [rows, heads, queries, keys]."""
        query, (key, _) = self._by_head(self.query, hidden), memory or self.remember(hidden)
        return kernels.attention_weights(
            tf.matmul(query, key, transpose_b=True),
            visible,
            dropout_seed(self.seeds, training, seed),
            scale=query.shape[-1] ** -0.5,
            rate=self.config.attention_probs_dropout_prob,
            fuse=seed is not None,
        )

    def remember(self, hidden: tf.Tensor) -> KeyValue:
        return self._by_head(self.key, hidden), self._by_head(self.value, hidden)

    def _by_head(self, projection: TokenDense, hidden: tf.Tensor) -> tf.Tensor:
        heads = self.config.num_attention_heads
        shape = [*leading_sizes(hidden), heads, self.config.hidden_size // heads]
        return tf.transpose(tf.reshape(projection.call(hidden), shape), [0, 2, 1, 3])


class ResidualOutput(BertLayer):
    """Dense, dropout, add the residual, LayerNorm: how both halves of a block end."""

    def input_size(self) -> int:
        return self.config.hidden_size

    def build_layers(self) -> None:
        self.projection = self.dense("dense", self.input_size(), self.config.hidden_size)
        self.gamma, self.beta = self.layer_norm_weights()
        self.seeds = keras.random.SeedGenerator()

    def call(
        self,
        update: tf.Tensor,
        residual: tf.Tensor,
        training: bool | None = None,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        return kernels.add_and_normalize(
            self.projection.product(update),
            self.projection.bias,
            residual,
            self.gamma,
            self.beta,
            dropout_seed(self.seeds, training, seed),
            rate=self.config.hidden_dropout_prob,
            epsilon=self.config.layer_norm_eps,
            fuse=seed is not None,
        )


class _FeedForwardOutput(ResidualOutput):
    def input_size(self) -> int:
        return self.config.intermediate_size


def gather_tokens(hidden: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """Picks vectors of [rows, length, hidden] by positions that count along all rows."""
    return tf.gather(tf.reshape(hidden, [-1, hidden.shape[-1]]), positions)


class Block(BertLayer):
    """What an encoder's layer and a decoder's both have."""

    def build_layers(self) -> None:
        config = self.config
        self.attention = self.part(SelfAttention, "attention")
        self.attention_output = self.part(ResidualOutput, "attention_output")
        self.intermediate = self.dense("intermediate", config.hidden_size, config.intermediate_size)
        self.feed_forward_output = self.part(_FeedForwardOutput, "output")

    def feed_forward(
        self, hidden: tf.Tensor, training: bool | None, seed: tf.Tensor | None
    ) -> tf.Tensor:
        wide = self.intermediate.activated(hidden, self.config.hidden_act, fuse=seed is not None)
        return self.feed_forward_output(wide, hidden, training=training, seed=seed)


@serializable
class EncoderBlock(Block):
    """One transformer layer, [rows, length, hidden] to the same.

    With `positions` [n] the result is [n, hidden]: what follows attention works token by token,
    so the last block need only run it for the tokens that a head reads.
    """

    def call(
        self,
        hidden: tf.Tensor,
        visible: tf.Tensor,
        positions: tf.Tensor | None = None,
        training: bool | None = None,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        context = self.attention(hidden, visible, training=training, seed=child_seed(seed, 0))
        if positions is not None:
            context, hidden = gather_tokens(context, positions), gather_tokens(hidden, positions)
        hidden = self.attention_output(context, hidden, training=training, seed=child_seed(seed, 1))
        return self.feed_forward(hidden, training, child_seed(seed, 2))
