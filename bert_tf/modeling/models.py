"""The encoder, and the encoder under each task's head.

All take a dict of int tensors [rows, length]: `input_ids`, and optionally `input_mask` and
`segment_ids`. A packed batch (see `bert_tf.inputs.packing`) holds several examples in a row: its
`input_mask` numbers them from 1, and it adds `position_ids` and `cls_positions` [examples].
"""

import functools
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from bert_tf.config import BertConfig
from bert_tf.modeling.base import BertLayer, serializable
from bert_tf.modeling.heads import ClassificationHead, MaskedLMHead
from bert_tf.modeling.kernels import child_seed
from bert_tf.modeling.layers import Embeddings, EncoderBlock, Pooler, gather_tokens

Tensors = Mapping[str, tf.Tensor]


@serializable
class BertEncoder(BertLayer, keras.Model):
    """Gives `sequence_output` [rows, length, hidden] and `pooled_output` [examples, hidden].

    With `positions` [n], which count along all rows, `sequence_output` is just those tokens'
    vectors [n, hidden], and the last block skips the others.
    """

    # Keeps only each block's input for the backward pass. It needs a seed, to repeat the dropout.
    recompute_activations = False

    def make_parts(self) -> None:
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
        visible = visible_keys(inputs.get("input_mask", tf.ones_like(input_ids)))
        first = tf.cast(inputs.get("cls_positions", _row_starts(input_ids)), tf.int32)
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
                visible=visible,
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


def visible_keys(input_mask: tf.Tensor) -> tf.Tensor:
    """A token sees its own example. Padding looks at the first one, as in the original."""
    example = tf.cast(input_mask, tf.int32)
    return tf.maximum(example, 1)[:, :, None] == example[:, None, :]


def _row_starts(input_ids: tf.Tensor) -> tf.Tensor:
    return tf.range(tf.shape(input_ids)[0]) * tf.shape(input_ids)[1]


@serializable
class BertPretrainer(BertLayer, keras.Model):
    """Gives `masked_lm_logits` [predictions, vocabulary] and `next_sentence_logits` [examples, 2].

    `masked_lm_positions` is [rows, per row] as in the records, or [predictions] along all rows.
    """

    def make_parts(self) -> None:
        self.encoder = self.part(BertEncoder, "bert")
        self.masked_lm = self.part(MaskedLMHead, "masked_lm")
        self.next_sentence = self.part(
            ClassificationHead,
            "next_sentence",
            num_labels=2,
            dropout_prob=0.0,
            initializer_range=self.config.initializer_range,
        )

    def call(
        self, inputs: Tensors, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> dict[str, tf.Tensor]:
        positions = tf.cast(inputs["masked_lm_positions"], tf.int32)
        if positions.shape.rank == 2:
            positions = tf.reshape(positions + _row_starts(inputs["input_ids"])[:, None], [-1])
        encoded = self.encoder(inputs, positions, training=training, seed=seed)
        words = tf.convert_to_tensor(self.encoder.embeddings.words)
        return {
            "masked_lm_logits": self.masked_lm(encoded["sequence_output"], words),
            "next_sentence_logits": self.next_sentence(encoded["pooled_output"]),
        }


class _Labeller(BertLayer, keras.Model):
    def __init__(self, config: BertConfig, num_labels: int, **kwargs: Any) -> None:
        self.num_labels = num_labels
        super().__init__(config, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_labels": self.num_labels}


@serializable
class BertClassifier(_Labeller):
    """Gives logits [examples, num_labels]. One label makes it a regressor."""

    def make_parts(self) -> None:
        self.encoder = self.part(BertEncoder, "bert")
        self.classifier = self.part(ClassificationHead, "classifier", num_labels=self.num_labels)

    def call(
        self, inputs: Tensors, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        no_tokens = tf.zeros([0], tf.int32)
        encoded = self.encoder(inputs, no_tokens, training=training, seed=child_seed(seed, 0))
        return self.classifier(
            encoded["pooled_output"], training=training, seed=child_seed(seed, 1)
        )


@serializable
class BertTagger(_Labeller):
    """Gives logits [rows, length, num_labels].

    With `word_positions` [words] among the inputs, counting along all rows: [words, num_labels].
    """

    def make_parts(self) -> None:
        self.encoder = self.part(BertEncoder, "bert")
        self.tagger = self.part(ClassificationHead, "tagger", num_labels=self.num_labels)

    def call(
        self, inputs: Tensors, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        positions = inputs.get("word_positions")
        encoded = self.encoder(inputs, positions, training=training, seed=child_seed(seed, 0))
        return self.tagger(encoded["sequence_output"], training=training, seed=child_seed(seed, 1))


@serializable
class BertReader(BertLayer, keras.Model):
    """Gives an answer's `start_logits` and `end_logits`, each [rows, length]."""

    def make_parts(self) -> None:
        self.encoder = self.part(BertEncoder, "bert")
        self.span = self.part(ClassificationHead, "span", num_labels=2, dropout_prob=0.0)

    def call(
        self, inputs: Tensors, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> dict[str, tf.Tensor]:
        logits = self.span(self.encoder(inputs, training=training, seed=seed)["sequence_output"])
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}
