"""An encoder and decoder as a graph, with the beam search inside."""

import tensorflow as tf

from bert_tf.base.errors import UserError
from bert_tf.export.exporter import Inputs, Outputs, WholeTextExporter
from bert_tf.layers.beam_search import search
from bert_tf.onnx_graphs.graph import PaddedGraph
from bert_tf.tasks.generate.task import GenerateTask


class GenerateExporter(WholeTextExporter[GenerateTask]):
    """Exports the search's `output_ids`, and for a text the fields of a `Generation`."""

    def from_ids(self, inputs: Inputs) -> Outputs:
        return search(self.runner.model, inputs, self.task.rules)

    def to_onnx(self, graph: PaddedGraph) -> None:
        raise UserError(
            "An ONNX file cannot hold the search for an output. Give --format=saved_model or "
            "--format=huggingface."
        )

    def merge_windows(self, outputs: Outputs, example_index: tf.Tensor) -> Outputs:
        """Spells the ids as `Detokenizer.text` does. A source has only one window."""
        spellings, outputs = self.task.detokenizer.spellings, dict(outputs)
        ids = outputs.pop("output_ids")
        ids = tf.ragged.boolean_mask(ids, (ids >= 0) & (ids < len(spellings)))
        text = tf.strings.reduce_join(tf.gather(spellings, ids), 1)
        for pattern, replacement in self.task.detokenizer.substitutions:
            text = tf.strings.regex_replace(text, pattern, replacement)
        return {**outputs, "text": text}
