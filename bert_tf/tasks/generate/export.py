"""A generator as a graph, with its search."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from bert_tf.errors import UserError
from bert_tf.export.exporter import Outputs, WholeTextExporter
from bert_tf.tasks.generate.search import search
from bert_tf.tasks.generate.task import GenerateTask
from bert_tf.text import detokenizing

if TYPE_CHECKING:
    from bert_tf.export.onnx_graph import OnnxGraph


class GeneratorExporter(WholeTextExporter):
    task: GenerateTask

    def from_ids(self, inputs: Mapping[str, tf.Tensor]) -> Outputs:
        return search(self.model, inputs, self.task.rules)

    def add_onnx_head(self, graph: "OnnxGraph", hidden: str, is_token: str) -> None:
        raise UserError(
            "An ONNX file cannot hold the search for an output. Give --format=saved_model or "
            "--format=huggingface."
        )

    def merge_windows(self, outputs: Outputs, owners: tf.Tensor) -> Outputs:
        """A source has one window. This is `detokenize`, as operations."""
        vocabulary, outputs = self.task.tokenizer.vocabulary, dict(outputs)
        ids = outputs.pop("output_ids")
        is_silent = tf.reduce_any(ids[:, :, None] == list(detokenizing.silent_ids(vocabulary)), 2)
        spoken = tf.ragged.boolean_mask(ids, (ids >= 0) & (ids < len(vocabulary)) & ~is_silent)
        text = tf.strings.reduce_join(tf.gather(vocabulary.tokens, spoken), 1, separator=" ")
        for pattern, replacement in detokenizing.RULES:
            text = tf.strings.regex_replace(text, pattern, replacement)
        return {**outputs, "text": text}

    def expected(self, examples: list[tuple[str, ...]]) -> list[dict[str, Any]]:
        return list(map(self.task.as_json, self.results(examples)))
