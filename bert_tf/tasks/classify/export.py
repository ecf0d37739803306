"""A classifier or a regressor as a graph."""

from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.batching.windows import Texts
from bert_tf.export.exporter import Inputs, Outputs, WholeTextExporter
from bert_tf.layers.heads import merge_rows
from bert_tf.onnx_graphs import parts
from bert_tf.onnx_graphs.graph import PaddedGraph
from bert_tf.tasks.classify.task import ClassifyTask


class ClassifyExporter(WholeTextExporter[ClassifyTask]):
    """Exports logits and probabilities, or a regressor's `score`, and any `in_scope`."""

    @property
    def _is_multi_label(self) -> bool:
        return self.task.problem_type == "multi_label"

    def from_ids(self, inputs: Inputs) -> Outputs:
        (logits, vectors), outputs = self.runner.model(inputs, with_vectors=True), {}
        if scope := self.task.scope:
            cosines = tf.math.l2_normalize(vectors - scope.centre, 1) @ scope.directions.T
            outputs["in_scope"] = tf.sigmoid(scope.slope * (tf.reduce_max(cosines, 1) - scope.edge))
        logits = merge_rows(logits, self.task.row_mask, self.task.problem_type)
        if not self.task.labels:
            return {"score": logits[:, 0], **outputs}
        activation = tf.sigmoid if self._is_multi_label else tf.nn.softmax
        return {"logits": logits, "probabilities": activation(logits), **outputs}

    def to_onnx(self, graph: PaddedGraph) -> None:
        op, pooled = graph.op, parts.pooled_output(graph, graph.row_starts())
        logits = self.task.onnx_logits(graph, pooled)
        if self.task.labels:
            self.add_logits(graph, logits, by="Sigmoid" if self._is_multi_label else "Softmax")
        else:
            graph.output("score", op("Gather", logits, 0, axis=1), ["batch"])
        if scope := self.task.scope:
            units = op("LpNormalization", op("Sub", pooled, scope.centre), axis=1)
            closeness = op("ReduceMax", op("MatMul", units, scope.directions.T), [1], keepdims=0)
            edge, slope = np.array([scope.edge, scope.slope], np.float32)
            in_scope = op("Sigmoid", op("Mul", op("Sub", closeness, edge), slope))
            graph.output("in_scope", in_scope, ["batch"])

    def merge_windows(self, outputs: Outputs, example_index: tf.Tensor) -> Outputs:
        """Joins the windows as `ClassifyTask.decode` does."""
        merged = {}
        if self.task.scope:
            merged["in_scope"] = tf.math.segment_max(outputs["in_scope"], example_index)
        if not self.task.labels:
            return {"score": tf.math.segment_mean(outputs["score"], example_index), **merged}
        if self.task.pools_windows:
            centred = outputs["logits"] - tf.reduce_mean(outputs["logits"], 1, keepdims=True)
            largest = tf.math.segment_max(centred, example_index)
            shares = tf.exp(centred - tf.gather(largest, example_index))
            sums = tf.math.segment_sum(shares, example_index)
            probabilities = tf.nn.softmax(largest + tf.math.log(sums))
        else:
            merge = tf.math.segment_max if self._is_multi_label else tf.math.segment_mean
            probabilities = merge(outputs["probabilities"], example_index)
        return {
            "probabilities": probabilities,
            "label": self.likeliest_label(probabilities),
            **merged,
        }

    def expected(self, probes: list[Texts]) -> list[dict[str, Any]]:
        names = ["probabilities" if self.task.labels else "score", "truncated"]
        names += ["in_scope"] if self.task.scope else []
        found = (
            {**vars(x), "probabilities": [*x.probabilities.values()]} for x in self.results(probes)
        )
        return [{name: fields[name] for name in names} for fields in found]
