"""The pre-training heads, and their losses."""

import functools
from typing import Any

import keras
import tensorflow as tf

from bert_tf.checkpoints.names import NUM_MARKERS
from bert_tf.families.config import BertConfig
from bert_tf.layers.base import BertLayer, serializable
from bert_tf.layers.blocks import gather_tokens
from bert_tf.layers.decoder import Decoder
from bert_tf.layers.encoder import BertEncoder, Tensors, example_numbers, row_starts, same_example
from bert_tf.layers.heads import ClassificationHead, MaskedLMHead
from bert_tf.layers.kernels import child_seed


@serializable
class BertPretrainer(BertLayer, keras.Model):
    """Gives `masked_lm_logits` [predictions, vocabulary] and `next_sentence_logits` [examples, 2].

    `masked_lm_positions` is [rows, per row] as in the records, or [predictions] along all rows.
    """

    def build_layers(self) -> None:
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
            positions = tf.reshape(positions + row_starts(inputs["input_ids"])[:, None], [-1])
        encoded = self.encoder(inputs, positions, training=training, seed=seed)
        words = tf.convert_to_tensor(self.encoder.embeddings.words)
        return {
            "masked_lm_logits": self.masked_lm(encoded["sequence_output"], words),
            # This head has no dropout, so it need not draw a seed.
            "next_sentence_logits": self.next_sentence(encoded["pooled_output"], training=False),
        }


class LabellingModel(BertLayer, keras.Model):
    """An encoder under a head with `num_labels` outputs."""

    def __init__(self, config: BertConfig, num_labels: int, **kwargs: Any) -> None:
        self.num_labels = num_labels
        super().__init__(config, **kwargs)

    def labelling_head(self, name: str) -> Any:
        rate = self.config.classifier_dropout
        return self.part(ClassificationHead, name, num_labels=self.num_labels, dropout_prob=rate)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_labels": self.num_labels}


# JOINED: The classifier's head, and its loss for each kind of label.


@serializable
class BertClassifier(LabellingModel):
    """Gives logits [examples, num_labels]. One label makes it a regressor."""

    def build_layers(self) -> None:
        self.encoder = self.part(BertEncoder, "bert")
        self.classifier = self.labelling_head("classifier")

    def call(
        self, inputs: Tensors, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        no_tokens = tf.zeros([0], tf.int32)
        encoded = self.encoder(inputs, no_tokens, training=training, seed=child_seed(seed, 0))
        return self.classifier(
            encoded["pooled_output"], training=training, seed=child_seed(seed, 1)
        )


# JOINED: The tagger's head and its loss.


@serializable
class BertTagger(LabellingModel):
    """Gives logits [rows, length, num_labels].

    With `word_positions` [words] among the inputs, counting along all rows: [words, num_labels].
    """

    def build_layers(self) -> None:
        self.encoder = self.part(BertEncoder, "bert")
        self.tagger = self.labelling_head("tagger")

    def call(
        self, inputs: Tensors, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        positions = inputs.get("word_positions")
        encoded = self.encoder(inputs, positions, training=training, seed=child_seed(seed, 0))
        return self.tagger(encoded["sequence_output"], training=training, seed=child_seed(seed, 1))


# JOINED: The relation model's head and its loss, after Soares et al. (2019).


@serializable
class BertRelationClassifier(LabellingModel):
    """Gives logits [examples, num_labels], from the vectors at each example's four markers.

    Their ids count from `first_marker`. A packed batch also says where they are, in
    `marker_positions` [examples * 4], counting along all rows.
    """

    def __init__(
        self, config: BertConfig, num_labels: int, first_marker: int, **kwargs: Any
    ) -> None:
        self.first_marker = first_marker
        super().__init__(config, num_labels, **kwargs)

    def build_layers(self) -> None:
        self.encoder = self.part(BertEncoder, "bert")
        self.relations = self.part(
            ClassificationHead,
            "relations",
            num_labels=self.num_labels,
            dropout_prob=self.config.classifier_dropout,
            input_size=NUM_MARKERS * self.config.hidden_size,
        )

    def call(
        self, inputs: Tensors, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        positions = inputs.get("marker_positions")
        if positions is None:
            positions = self._find_markers(inputs["input_ids"])
        encoded = self.encoder(inputs, positions, training=training, seed=child_seed(seed, 0))
        vectors = tf.reshape(
            encoded["sequence_output"], [-1, NUM_MARKERS * self.config.hidden_size]
        )
        return self.relations(vectors, training=training, seed=child_seed(seed, 1))

    def _find_markers(self, input_ids: tf.Tensor) -> tf.Tensor:
        ids = tf.cast(input_ids, tf.int32)
        is_marker = ids[:, :, None] == self.first_marker + tf.range(NUM_MARKERS)
        places = tf.argmax(tf.cast(is_marker, tf.int32), axis=1, output_type=tf.int32)
        return tf.reshape(row_starts(ids)[:, None] + places, [-1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "first_marker": self.first_marker}


# JOINED: The reader's head and its loss.


@serializable
class BertReader(BertLayer, keras.Model):
    """Gives an answer's `start_logits` and `end_logits`, each [rows, length]."""

    def build_layers(self) -> None:
        self.encoder = self.part(BertEncoder, "bert")
        self.span = self.part(ClassificationHead, "span", num_labels=2, dropout_prob=0.0)

    def call(
        self, inputs: Tensors, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> dict[str, tf.Tensor]:
        logits = self.span(self.encoder(inputs, training=training, seed=seed)["sequence_output"])
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}


# JOINED: The whole Transformer, and its loss.


@serializable
class BertSeq2Seq(BertLayer, keras.Model):
    """Gives logits [rows, target length, vocabulary] for the token after each of the target's.

    Its config needs `decoder_layers`. Beside the encoder's inputs it takes `decoder_input_ids`,
    which start with [CLS], and optionally `decoder_input_mask`. With `positions` [n], which count
    along all rows, the logits are just those tokens' [n, vocabulary].
    """

    def build_layers(self) -> None:
        if not self.config.decoder_layers:
            raise ValueError("BertSeq2Seq needs a config with decoder_layers of 1 or more.")
        self.encoder = self.part(BertEncoder, "bert")
        self.decoder = self.part(Decoder, "decoder")
        self.masked_lm = self.part(MaskedLMHead, "masked_lm")

    @property
    def target_embeddings(self) -> keras.Variable:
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
        return embeddings.with_table(
            self.target_embeddings, ids, None, position_ids, training, seed
        )

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        return self.masked_lm(hidden, tf.convert_to_tensor(self.target_embeddings))

    def cross_attention_weights(self, inputs: Tensors) -> list[tf.Tensor]:
        """For each decoder block, its attention to the source: [rows, heads, targets, sources]."""
        source, masks = self.encoder(inputs)["sequence_output"], _masks(inputs)
        hidden = self.embed_target(inputs["decoder_input_ids"], inputs.get("decoder_position_ids"))
        weights = []
        for block in self.decoder.blocks:
            weights.append(block.cross_attention_weights(hidden, source, *masks))
            hidden = block(hidden, source, *masks)
        return weights


def _masks(inputs: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
    """A target's token sees itself, the earlier ones of its own example, and its own source."""
    targets = example_numbers(inputs, "decoder_")
    places = tf.cumsum(tf.ones_like(targets[0]))
    visible = same_example(targets, targets) & (places[:, None] >= places)
    return visible, same_example(targets, example_numbers(inputs))
