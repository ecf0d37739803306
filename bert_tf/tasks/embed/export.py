"""An encoder as a graph that gives vectors."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from bert_tf.export.exporter import Outputs, WholeTextExporter

if TYPE_CHECKING:
    from bert_tf.export.onnx_graph import OnnxGraph


class EmbeddingExporter(WholeTextExporter):
    def from_ids(self, inputs: Mapping[str, tf.Tensor]) -> Outputs:
        vectors = self.encoder(inputs)["sequence_output"]
        weights = tf.cast(tf.cast(inputs["input_mask"], tf.bool), tf.float32)[:, :, None]
        return {
            "sequence_output": vectors,
            "mean_embedding": tf.reduce_sum(vectors * weights, 1) / tf.reduce_sum(weights, 1),
            "cls_embedding": vectors[:, 0],
        }

    def add_onnx_head(self, graph: "OnnxGraph", hidden: str, is_token: str) -> None:
        size = self.task.config.hidden_size
        weights = graph.op("Unsqueeze", graph.as_float(is_token), [2])
        total = graph.op("ReduceSum", graph.op("Mul", hidden, weights), [1], keepdims=0)
        count = graph.op("ReduceSum", weights, [1], keepdims=0)
        graph.output("sequence_output", hidden, "length", size)
        graph.output("mean_embedding", graph.op("Div", total, count), size)
        graph.output("cls_embedding", graph.op("Gather", hidden, 0, axis=1), size)

    def merge_windows(self, outputs: Outputs, owners: tf.Tensor) -> Outputs:
        pooled = ("mean_embedding", "cls_embedding")
        return {name: tf.math.segment_mean(outputs[name], owners) for name in pooled}

    def expected(self, examples: list[tuple[str, ...]]) -> list[dict[str, Any]]:
        both = zip(self.results(examples), self.results(examples, pooling="cls"), strict=True)
        return [{"mean_embedding": mean, "cls_embedding": first} for mean, first in both]
