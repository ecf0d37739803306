"""The relation model's head and its loss, after Soares et al. (2019)."""

from typing import Any

import tensorflow as tf

from bert_tf.config import BertConfig
from bert_tf.modeling import kernels
from bert_tf.modeling.base import serializable
from bert_tf.modeling.encoder import BertEncoder, Tensors, model_inputs, row_starts
from bert_tf.modeling.heads import ClassificationHead, LabellingModel
from bert_tf.modeling.kernels import child_seed
from bert_tf.tasks.relate.pairs import MARKERS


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

    def make_parts(self) -> None:
        self.encoder = self.part(BertEncoder, "bert")
        self.relations = self.part(
            ClassificationHead,
            "relations",
            num_labels=self.num_labels,
            dropout_prob=self.config.classifier_dropout,
            input_size=MARKERS * self.config.hidden_size,
        )

    def call(
        self, inputs: Tensors, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        positions = inputs.get("marker_positions")
        if positions is None:
            positions = self._find_markers(inputs["input_ids"])
        encoded = self.encoder(inputs, positions, training=training, seed=child_seed(seed, 0))
        vectors = tf.reshape(encoded["sequence_output"], [-1, MARKERS * self.config.hidden_size])
        return self.relations(vectors, training=training, seed=child_seed(seed, 1))

    def _find_markers(self, input_ids: tf.Tensor) -> tf.Tensor:
        ids = tf.cast(input_ids, tf.int32)
        is_marker = ids[:, :, None] == self.first_marker + tf.range(MARKERS)
        places = tf.argmax(tf.cast(is_marker, tf.int32), axis=1, output_type=tf.int32)
        return tf.reshape(row_starts(ids)[:, None] + places, [-1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "first_marker": self.first_marker}


def outputs(
    model: BertRelationClassifier, batch: Tensors, seed: tf.Tensor | None
) -> dict[str, tf.Tensor]:
    logits = model(model_inputs(batch, "marker_positions"), training=seed is not None, seed=seed)
    return {"logits": logits, "loss": kernels.cross_entropy(logits, batch["classes"], fuse=False)}
