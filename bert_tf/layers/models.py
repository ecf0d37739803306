"""The tasks' Keras models: each is the encoder under a head.

They take the encoder's inputs. `positions` of any kind count along all the rows of a batch.
"""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from bert_tf.checkpoints.names import DECODER, DETECTOR, NEXT_SENTENCE, NUM_MARKERS
from bert_tf.families.config import BertConfig
from bert_tf.layers.base import INFERENCE, BertLayer, BertModel, Mode, serializable
from bert_tf.layers.blocks import DecoderBlock, EncoderBlock, gather_tokens
from bert_tf.layers.encoder import (
    BertEncoder,
    Embeddings,
    Tensors,
    example_numbers,
    row_starts,
    same_example,
)
from bert_tf.layers.heads import ClassificationHead, MaskedLMHead

_USUAL_LOGIT = -1.8  # Of a token's being replaced, which one in seven is.


class TaskModel(BertModel):
    """The encoder, to which a subclass adds its head in `build_layers`."""

    def build_layers(self) -> None:
        self.encoder: BertEncoder = self.part(
            BertEncoder, "bert", scope="", skip_init=self._skip_encoder_init
        )


@serializable
class BertPretrainer(TaskModel):
    """Gives `masked_lm_logits` [predictions, vocabulary] and `next_sentence_logits` [examples, 2].

    `masked_lm_positions` is [rows, per row] as in the records, or [predictions] along all rows.
    """

    def build_layers(self) -> None:
        super().build_layers()
        self.masked_lm: MaskedLMHead = self.part(MaskedLMHead, "masked_lm", "cls/predictions/")
        self.next_sentence = self.part(
            ClassificationHead,
            "next_sentence",
            NEXT_SENTENCE,
            num_labels=2,
            dropout_prob=0.0,
            initializer_range=self.config.initializer_range,
        )

    def call(
        self, inputs: Tensors, training: bool | None = None, mode: Mode = INFERENCE
    ) -> dict[str, tf.Tensor]:
        positions = tf.cast(inputs["masked_lm_positions"], tf.int32)
        if positions.shape.rank == 2:
            positions = tf.reshape(positions + row_starts(inputs["input_ids"])[:, None], [-1])
        words = tf.convert_to_tensor(self.encoder.embeddings.word_embeddings)
        if "target_order" in inputs:
            queries = self.encoder.query_stream(inputs, positions, mode)
            return {"masked_lm_logits": self.masked_lm(queries, words)}
        needs_pooled = self.config.family.has_pair_head
        encoded = self.encoder(inputs, positions, mode=mode, needs_pooled=needs_pooled)
        masks = self.encoder.head_inputs(encoded["sequence_output"])
        return {
            "masked_lm_logits": self.masked_lm(masks, words),
            "next_sentence_logits": self.next_sentence(encoded["pooled_output"]),
        }


class Discriminator(TaskModel):
    """Gives logits [rows, length] for whether each token has been replaced."""

    def build_layers(self) -> None:
        super().build_layers()
        size = self.config.hidden_size
        self.transform = self.dense("transform", size, size, f"{DETECTOR}dense/")
        self.output_layer: ClassificationHead = self.part(
            ClassificationHead, "output_layer", DETECTOR, num_labels=1, dropout_prob=0.0
        )
        # From 0, the quickest way to the share of replaced tokens is to make all vectors alike.
        self.output_layer.bias.assign([_USUAL_LOGIT])

    def call(
        self, inputs: Tensors, training: bool | None = None, mode: Mode = INFERENCE
    ) -> tf.Tensor:
        tokens = self.encoder(inputs, mode=mode, needs_pooled=False)["sequence_output"]
        activated = self.transform.activated(tokens, self.config.hidden_act, mode.fuse)
        return self.output_layer(activated)[..., 0]


class Generator(BertLayer):
    """A masked LM with a quarter of an `encoder`'s depth, which shares all else with that one."""

    def build_layers(self) -> None:
        depths = range(max(self.config.num_hidden_layers // 4, 1))
        self.blocks = [self.part(EncoderBlock, f"layer_{n}", depth=n) for n in depths]
        self.masked_lm: MaskedLMHead = self.part(MaskedLMHead, "masked_lm")

    def call(self, inputs: Tensors, *, encoder: BertEncoder, mode: Mode = INFERENCE) -> tf.Tensor:
        """The logits [predictions, vocabulary] at the `masked_lm_positions` [predictions]."""
        masks = encoder.hidden_states(inputs, inputs["masked_lm_positions"], mode, self.blocks)[-1]
        words = tf.convert_to_tensor(encoder.embeddings.word_embeddings)
        return self.masked_lm(encoder.head_inputs(masks), words)


class LabellingModel(TaskModel):
    """Gives logits for `num_labels` labels, from the vectors that a subclass picks."""

    saved_arguments: ClassVar[tuple[str, ...]] = ("num_labels",)
    scope: ClassVar[str]  # Of the output layer's weights.
    tokens_per_vector: ClassVar[int] = 1

    def __init__(self, config: BertConfig, num_labels: int, **kwargs: Any) -> None:
        self.num_labels = num_labels
        super().__init__(config, **kwargs)

    def build_layers(self) -> None:
        super().build_layers()
        self.output_layer: ClassificationHead = self.part(
            ClassificationHead,
            "output_layer",
            self.scope,
            num_labels=self.num_labels,
            dropout_prob=self.config.classifier_dropout,
            input_size=self.tokens_per_vector * self.config.hidden_size,
        )

    def call(
        self,
        inputs: Tensors,
        training: bool | None = None,
        mode: Mode = INFERENCE,
        with_vectors: bool = False,
    ) -> Any:
        vectors = self.vectors(inputs, mode.child(0))
        logits = self.output_layer(vectors, mode=mode.child(1))
        return (logits, vectors) if with_vectors else logits

    def vectors(self, inputs: Tensors, mode: Mode) -> tf.Tensor:
        """Runs the encoder, and picks the vectors to label."""
        raise NotImplementedError


@serializable
class BertClassifier(LabellingModel):
    """Gives logits [examples, num_labels], from the pooled output. One label makes a regressor."""

    scope = ""

    @property
    def classifier(self) -> ClassificationHead:
        """The attribute under which `.keras` files have the output layer."""
        return self.output_layer

    def vectors(self, inputs: Tensors, mode: Mode) -> tf.Tensor:
        no_tokens = tf.zeros([0], tf.int32)
        return self.encoder(inputs, no_tokens, mode=mode)["pooled_output"]


@serializable
class BertTagger(LabellingModel):
    """Gives logits [rows, length, num_labels], or [words, num_labels] for `word_positions`."""

    scope = "tagger/"

    def vectors(self, inputs: Tensors, mode: Mode) -> tf.Tensor:
        encoded = self.encoder(inputs, inputs.get("word_positions"), mode=mode, needs_pooled=False)
        return self.encoder.head_inputs(encoded["sequence_output"])


@serializable
class BertRelationClassifier(LabellingModel):
    """Gives logits [examples, num_labels], from each example's four markers (Soares et al. 2019).

    Their ids count from `first_marker`. A packed batch also says where they are, in
    `marker_positions` [examples * 4].
    """

    saved_arguments = ("num_labels", "first_marker")
    scope = "relations/"
    tokens_per_vector = NUM_MARKERS

    def __init__(
        self, config: BertConfig, num_labels: int, first_marker: int, **kwargs: Any
    ) -> None:
        self.first_marker = first_marker
        super().__init__(config, num_labels, **kwargs)

    def vectors(self, inputs: Tensors, mode: Mode) -> tf.Tensor:
        positions = inputs.get("marker_positions")
        if positions is None:
            ids = tf.cast(inputs["input_ids"], tf.int32)
            is_marker = ids[:, :, None] == self.first_marker + tf.range(NUM_MARKERS)
            columns = tf.argmax(tf.cast(is_marker, tf.int32), axis=1, output_type=tf.int32)
            positions = tf.reshape(row_starts(ids)[:, None] + columns, [-1])
        markers = self.encoder(inputs, positions, mode=mode, needs_pooled=False)["sequence_output"]
        return tf.reshape(markers, [-1, NUM_MARKERS * self.config.hidden_size])


@serializable
class BertReader(TaskModel):
    """Gives an answer's `start_logits` and `end_logits`, each [rows, length]."""

    def build_layers(self) -> None:
        super().build_layers()
        self.output_layer: ClassificationHead = self.part(
            ClassificationHead, "output_layer", "cls/squad/", num_labels=2, dropout_prob=0.0
        )

    def call(
        self, inputs: Tensors, training: bool | None = None, mode: Mode = INFERENCE
    ) -> dict[str, tf.Tensor]:
        tokens = self.encoder(inputs, mode=mode)["sequence_output"]
        logits = self.output_layer(self.encoder.head_inputs(tokens))
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}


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


@serializable
class BertSeq2Seq(TaskModel):
    """Gives logits [rows, target length, vocabulary] for the token after each of the target's.

    Its config needs `decoder_layers`. Beside the encoder's inputs it takes `decoder_input_ids`,
    which start with [CLS], and optionally `decoder_input_mask`. With `positions` [n], the logits
    are just those tokens' [n, vocabulary].
    """

    def build_layers(self) -> None:
        if not self.config.decoder_layers:
            raise ValueError("BertSeq2Seq needs a config with decoder_layers of 1 or more.")
        super().build_layers()
        self.decoder: Decoder = self.part(Decoder, "decoder", DECODER)
        self.masked_lm = self.part(MaskedLMHead, "masked_lm", f"{DECODER}cls/predictions/")

    @property
    def target_embeddings(self) -> keras.Variable:
        """The table that both embeds the target's tokens and scores the next."""
        half = self.encoder if self.config.shares_embeddings else self.decoder
        return half.embeddings.word_embeddings

    def call(
        self,
        inputs: Tensors,
        positions: tf.Tensor | None = None,
        training: bool | None = None,
        mode: Mode = INFERENCE,
    ) -> tf.Tensor:
        source = self.encoder(inputs, mode=mode.child(0))["sequence_output"]
        ids, position_ids = inputs["decoder_input_ids"], inputs.get("decoder_position_ids")
        hidden = self.embed_target(ids, position_ids, training, mode.child(1))
        masks = _decoder_masks(inputs)
        for number, block in enumerate(self.decoder.blocks, 2):
            hidden = self.encoder.bind_block(block, mode.child(number), **masks)(hidden, source)
        return self.logits(hidden if positions is None else gather_tokens(hidden, positions))

    def embed_target(
        self,
        ids: tf.Tensor,
        position_ids: tf.Tensor | None,
        training: bool | None = False,
        mode: Mode = INFERENCE,
    ) -> tf.Tensor:
        """The decoder's input vectors [rows, length, hidden]."""
        words = tf.gather(self.target_embeddings.value, ids)
        return self.decoder.embeddings.from_word_vectors(words, None, position_ids, training, mode)

    def logits(self, hidden: tf.Tensor) -> tf.Tensor:
        """The decoder's output vectors [..., hidden] to logits [..., vocabulary]."""
        return self.masked_lm(hidden, tf.convert_to_tensor(self.target_embeddings))

    def cross_attention_weights(self, inputs: Tensors) -> list[tf.Tensor]:
        """For each decoder block, its attention to the source: [rows, heads, targets, sources]."""
        source, masks = self.encoder(inputs)["sequence_output"], _decoder_masks(inputs)
        hidden = self.embed_target(inputs["decoder_input_ids"], inputs.get("decoder_position_ids"))
        weights = []
        for block in self.decoder.blocks:
            weights.append(block.cross_attention_weights(hidden, source, **masks))
            hidden = block(hidden, source, **masks)
        return weights


def _decoder_masks(inputs: Tensors) -> dict[str, tf.Tensor]:
    """Lets a target token see its own source, itself, and its own example's earlier tokens."""
    targets = example_numbers(inputs, "decoder_")
    columns = tf.cumsum(tf.ones_like(targets[0]))
    return {
        "attention_mask": same_example(targets, targets) & (columns[:, None] >= columns),
        "source_mask": same_example(targets, example_numbers(inputs)),
    }
