"""A generator as a graph, with its search."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from bert_tf.base.errors import UserError
from bert_tf.export.exporter import Outputs, WholeTextExporter
from bert_tf.layers.beam_search import search
from bert_tf.tasks.generate.task import GenerateTask

if TYPE_CHECKING:
    from bert_tf.layers.onnx_graph import OnnxGraph


class GeneratorExporter(WholeTextExporter):
    task: GenerateTask

    def from_ids(self, inputs: Mapping[str, tf.Tensor]) -> Outputs:
        return search(self.model, inputs, self.task.rules)

    def add_onnx_head(self, graph: "OnnxGraph", hidden: str, is_token: str) -> None:
        raise UserError(
            "An ONNX file cannot hold the search for an output. Give --format=saved_model or "
            "--format=huggingface."
        )

    def merge_windows(self, outputs: Outputs, example_index: tf.Tensor) -> Outputs:
        """A source has one window. This is `Detokenizer.text`, as operations."""
        detokenizer, outputs = self.task.detokenizer, dict(outputs)
        ids = outputs.pop("output_ids")
        ids = tf.ragged.boolean_mask(ids, (ids >= 0) & (ids < len(detokenizer.spellings)))
        text = tf.strings.reduce_join(tf.gather(detokenizer.spellings, ids), 1)
        for pattern, replacement in detokenizer.substitutions:
            text = tf.strings.regex_replace(text, pattern, replacement)
        return {**outputs, "text": text}

    def expected(self, examples: list[tuple[str, ...]]) -> list[dict[str, Any]]:
        return list(map(self.task.as_json, self.results(examples)))
