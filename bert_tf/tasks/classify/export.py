"""A classifier or a regressor as a graph."""

from typing import Any

import tensorflow as tf

from bert_tf.batching.windows import Texts
from bert_tf.export.exporter import Inputs, Outputs, WholeTextExporter
from bert_tf.layers.heads import merge_rows
from bert_tf.onnx_graphs.graph import PaddedGraph
from bert_tf.tasks.classify.task import ClassifyTask


class ClassifyExporter(WholeTextExporter[ClassifyTask]):
    """Exports the labels' logits and probabilities, or a regressor's `score`."""

    @property
    def _is_multi_label(self) -> bool:
        return self.task.problem_type == "multi_label"

    def from_ids(self, inputs: Inputs) -> Outputs:
        logits = merge_rows(self.runner.model(inputs), self.task.row_mask, self.task.problem_type)
        if not self.task.labels:
            return {"score": logits[:, 0]}
        activation = tf.sigmoid if self._is_multi_label else tf.nn.softmax
        return {"logits": logits, "probabilities": activation(logits)}

    def to_onnx(self, graph: PaddedGraph) -> None:
        logits = self.task.onnx_logits(graph, graph.row_starts())
        if self.task.labels:
            self.add_logits(graph, logits, by="Sigmoid" if self._is_multi_label else "Softmax")
        else:
            graph.output("score", graph.op("Gather", logits, 0, axis=1), ["batch"])

    def merge_windows(self, outputs: Outputs, example_index: tf.Tensor) -> Outputs:
        """Joins the windows as `ClassifyTask.decode` does."""
        if not self.task.labels:
            return {"score": tf.math.segment_mean(outputs["score"], example_index)}
        if self.task.pools_windows:
            centred = outputs["logits"] - tf.reduce_mean(outputs["logits"], 1, keepdims=True)
            largest = tf.math.segment_max(centred, example_index)
            shares = tf.exp(centred - tf.gather(largest, example_index))
            sums = tf.math.segment_sum(shares, example_index)
            probabilities = tf.nn.softmax(largest + tf.math.log(sums))
        else:
            merge = tf.math.segment_max if self._is_multi_label else tf.math.segment_mean
            probabilities = merge(outputs["probabilities"], example_index)
        return {"probabilities": probabilities, "label": self.likeliest_label(probabilities)}

    def expected(self, probes: list[Texts]) -> list[dict[str, Any]]:
        return [
            {"probabilities": list(each.probabilities.values()), "truncated": each.truncated}
            if self.task.labels
            else {"score": each.score, "truncated": each.truncated}
            for each in self.results(probes)
        ]
