"""The tagger's head and its loss."""

import tensorflow as tf

from bert_tf.modeling import kernels
from bert_tf.modeling.base import serializable
from bert_tf.modeling.encoder import BertEncoder, Tensors, model_inputs
from bert_tf.modeling.heads import LabellingModel
from bert_tf.modeling.kernels import child_seed


@serializable
class BertTagger(LabellingModel):
    """Gives logits [rows, length, num_labels].

    With `word_positions` [words] among the inputs, counting along all rows: [words, num_labels].
    """

    def make_parts(self) -> None:
        self.encoder = self.part(BertEncoder, "bert")
        self.tagger = self.labelling_head("tagger")

    def call(
        self, inputs: Tensors, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        positions = inputs.get("word_positions")
        encoded = self.encoder(inputs, positions, training=training, seed=child_seed(seed, 0))
        return self.tagger(encoded["sequence_output"], training=training, seed=child_seed(seed, 1))


def outputs(model: BertTagger, batch: Tensors, seed: tf.Tensor | None) -> dict[str, tf.Tensor]:
    logits = model(model_inputs(batch, "word_positions"), training=seed is not None, seed=seed)
    return {"logits": logits, "loss": kernels.cross_entropy(logits, batch["word_tags"], fuse=False)}
