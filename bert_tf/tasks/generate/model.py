"""The whole Transformer, and its loss."""

import functools

import keras
import tensorflow as tf

from bert_tf.modeling import kernels
from bert_tf.modeling.base import BertLayer, serializable
from bert_tf.modeling.decoder import Decoder
from bert_tf.modeling.encoder import (
    BertEncoder,
    Tensors,
    example_numbers,
    model_inputs,
    same_example,
)
from bert_tf.modeling.kernels import child_seed
from bert_tf.modeling.layers import gather_tokens
from bert_tf.tasks.generate.batches import DECODER_KEYS
from bert_tf.tasks.pretrain.model import MaskedLMHead


@serializable
class BertSeq2Seq(BertLayer, keras.Model):
    """Gives logits [rows, target length, vocabulary] for the token after each of the target's.

    Its config needs `decoder_layers`. Beside the encoder's inputs it takes `decoder_input_ids`,
    which start with [CLS], and optionally `decoder_input_mask`. With `positions` [n], which count
    along all rows, the logits are just those tokens' [n, vocabulary].
    """

    def make_parts(self) -> None:
        if not self.config.decoder_layers:
            raise ValueError("BertSeq2Seq needs a config with decoder_layers of 1 or more.")
        self.encoder = self.part(BertEncoder, "bert")
        self.decoder = self.part(Decoder, "decoder")
        self.masked_lm = self.part(MaskedLMHead, "masked_lm")

    @property
    def target_words(self) -> keras.Variable:
        """The table that both embeds the target's tokens and scores the next."""
        return (self.encoder if self.config.shares_embeddings else self.decoder).embeddings.words

    def call(
        self,
        inputs: Tensors,
        positions: tf.Tensor | None = None,
        training: bool | None = None,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        source = self.encoder(inputs, training=training, seed=child_seed(seed, 0))
        visible, source_visible = _masks(inputs)
        ids, places = inputs["decoder_input_ids"], inputs.get("decoder_position_ids")
        hidden = self.embed_target(ids, places, training, child_seed(seed, 1))
        for number, block in enumerate(self.decoder.blocks, 2):
            run_block = functools.partial(
                block,
                visible=visible,
                source_visible=source_visible,
                training=training,
                seed=child_seed(seed, number),
            )
            if self.encoder.recompute_activations and seed is not None:
                run_block = tf.recompute_grad(run_block)
            hidden = run_block(hidden, source["sequence_output"])
        return self.logits(hidden if positions is None else gather_tokens(hidden, positions))

    def embed_target(
        self,
        ids: tf.Tensor,
        position_ids: tf.Tensor | None,
        training: bool | None = False,
        seed: tf.Tensor | None = None,
    ) -> tf.Tensor:
        embeddings = self.decoder.embeddings
        return embeddings.with_table(self.target_words, ids, None, position_ids, training, seed)

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        return self.masked_lm(hidden, tf.convert_to_tensor(self.target_words))

    def source_weights(self, inputs: Tensors) -> list[tf.Tensor]:
        """For each decoder block, its attention to the source: [rows, heads, targets, sources]."""
        source, masks = self.encoder(inputs)["sequence_output"], _masks(inputs)
        hidden = self.embed_target(inputs["decoder_input_ids"], inputs.get("decoder_position_ids"))
        weights = []
        for block in self.decoder.blocks:
            weights.append(block.source_weights(hidden, source, *masks))
            hidden = block(hidden, source, *masks)
        return weights


def _masks(inputs: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
    """A target's token sees itself, the earlier ones of its own example, and its own source."""
    targets = example_numbers(inputs, "decoder_")
    places = tf.cumsum(tf.ones_like(targets[0]))
    visible = same_example(targets, targets) & (places[:, None] >= places)
    return visible, same_example(targets, example_numbers(inputs))


def outputs(
    model: BertSeq2Seq, batch: Tensors, seed: tf.Tensor | None, label_smoothing: float
) -> dict[str, tf.Tensor]:
    """Each target token's loss, which only training smooths."""
    training, inputs = seed is not None, model_inputs(batch, *DECODER_KEYS)
    logits = model(inputs, batch["label_positions"], training=training, seed=seed)
    smoothing = label_smoothing if training else 0.0
    loss = kernels.smoothed_cross_entropy(
        logits, batch["labels"], smoothing=smoothing, fuse=training
    )
    return {"loss": loss}
