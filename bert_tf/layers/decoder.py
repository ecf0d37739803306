"""The decoder, whose tokens see the earlier ones and the encoder's output."""

import tensorflow as tf

from bert_tf.layers.base import BertLayer, serializable
from bert_tf.layers.blocks import Block, KeyValue, ResidualOutput, SelfAttention
from bert_tf.layers.encoder import Embeddings
from bert_tf.layers.kernels import child_seed


@serializable
class DecoderBlock(Block):
    """One decoder layer: `hidden` [rows, length, hidden] to the same.

    `source` is the encoder's output [rows, source length, hidden]. The masks say what a token may
    see: `visible` [rows, length, length] among its own, where it must hide the later ones, and
    `source_visible` [rows, length, source length] in the source.
    """

    def build_layers(self) -> None:
        super().build_layers()
        self.cross_attention = self.part(SelfAttention, "cross_attention")
        self.cross_attention_output = self.part(ResidualOutput, "cross_attention_output")

    def call(
        self,
        hidden: tf.Tensor,
        source: tf.Tensor,
        visible: tf.Tensor,
        source_visible: tf.Tensor,
        training: bool | None = None,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        hidden = self._look_back(hidden, visible, None, training, child_seed(seed, 0))
        memory = self.cross_attention.remember(source)
        return self._read_source(hidden, memory, source_visible, training, child_seed(seed, 1))

    def step(
        self, hidden: tf.Tensor, cache: KeyValue, source: KeyValue, source_visible: tf.Tensor
    ) -> tuple[tf.Tensor, KeyValue]:
        """For one more token in each beam: `hidden` is [sources, beams, hidden].

        `cache` has a row for each beam, and comes back longer by that token. `source` has a row
        for each source, which its beams share.
        """
        by_beam = tf.reshape(hidden, [-1, 1, self.config.hidden_size])
        key, value = self.attention.remember(by_beam)
        cache = tf.concat([cache[0], key], 2), tf.concat([cache[1], value], 2)
        by_beam = self._look_back(by_beam, tf.constant([[[True]]]), cache, False, None)
        by_source = tf.reshape(by_beam, [tf.shape(hidden)[0], -1, self.config.hidden_size])
        return self._read_source(by_source, source, source_visible, False, None), cache

    def cross_attention_weights(
        self, hidden: tf.Tensor, source: tf.Tensor, visible: tf.Tensor, source_visible: tf.Tensor
    ) -> tf.Tensor:
        """How much each token takes from each of the source's: [rows, heads, queries, keys]."""
        hidden = self._look_back(hidden, visible, None, False, None)
        memory = self.cross_attention.remember(source)
        return self.cross_attention.probabilities(hidden, source_visible, memory=memory)

    def _look_back(
        self,
        hidden: tf.Tensor,
        visible: tf.Tensor,
        cache: KeyValue | None,
        training: bool | None,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        context = self.attention(
            hidden, visible, training=training, seed=child_seed(seed, 0), memory=cache
        )
        return self.attention_output(context, hidden, training=training, seed=child_seed(seed, 1))

    def _read_source(
        self,
        hidden: tf.Tensor,
        source: KeyValue,
        visible: tf.Tensor,
        training: bool | None,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        context = self.cross_attention(
            hidden, visible, training=training, seed=child_seed(seed, 0), memory=source
        )
        hidden = self.cross_attention_output(
            context, hidden, training=training, seed=child_seed(seed, 1)
        )
        return self.feed_forward(hidden, training, child_seed(seed, 2))


class _EmbeddingsWithoutWords(Embeddings):
    has_words = False


class Decoder(BertLayer):
    """Holds the decoder's weights. It may lack the table of words, so its model runs it."""

    def build_layers(self) -> None:
        shares = self.config.shares_embeddings
        self.embeddings = self.part(_EmbeddingsWithoutWords if shares else Embeddings, "embeddings")
        self.blocks = [
            self.part(DecoderBlock, f"layer_{number}")
            for number in range(self.config.decoder_layers)
        ]
