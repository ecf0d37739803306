"""The decoder's layers, whose tokens see the earlier ones and the encoder's output."""

import tensorflow as tf

from bert_tf.layers.base import INFERENCE, BertLayer, Mode, serializable
from bert_tf.layers.blocks import Block, KeyValue, PostNorm, SelfAttention
from bert_tf.layers.encoder import Embeddings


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
        self.cross_attention_output = self.part(
            PostNorm,
            "cross_attention_output",
            "crossattention/output/",
            input_size=self.config.hidden_size,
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
        return self.cross_attention.probabilities(hidden, key, source_mask)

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


class _EmbeddingsWithoutWords(Embeddings):
    has_word_embeddings = False


class Decoder(BertLayer):
    """Holds the decoder's weights. `BertSeq2Seq` runs it, since it may use the encoder's words."""

    def build_layers(self) -> None:
        embeddings = _EmbeddingsWithoutWords if self.config.shares_embeddings else Embeddings
        self.embeddings: Embeddings = self.part(embeddings, "embeddings", "bert/embeddings/")
        self.blocks: list[DecoderBlock] = [
            self.part(DecoderBlock, f"layer_{number}", f"bert/encoder/layer_{number}/")
            for number in range(self.config.decoder_layers)
        ]
