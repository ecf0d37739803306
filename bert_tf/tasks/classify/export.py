"""A classifier as a graph."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from bert_tf.export.exporter import Outputs, WholeTextExporter
from bert_tf.layers.heads import merge_rows
from bert_tf.tasks.classify.encoding import Classification, result_row
from bert_tf.tasks.classify.task import ClassifyTask

if TYPE_CHECKING:
    from bert_tf.layers.onnx_graph import OnnxGraph


class ClassifierExporter(WholeTextExporter):
    task: ClassifyTask
    reads_only_cls = True

    @property
    def _is_multi_label(self) -> bool:
        return self.task.problem_type == "multi_label"

    def from_ids(self, inputs: Mapping[str, tf.Tensor]) -> Outputs:
        logits = merge_rows(self.model(inputs), self.task.row_mask, self.task.problem_type)
        if not self.task.labels:
            return {"score": logits[:, 0]}
        squash = tf.sigmoid if self._is_multi_label else tf.nn.softmax
        return {"logits": logits, "probabilities": squash(logits)}

    def add_onnx_head(self, graph: "OnnxGraph", hidden: str, is_token: str) -> None:
        pooler = self.encoder.pooler.projection
        first = graph.op("Gather", hidden, 0, axis=1)
        pooled = graph.exact_dense(first, pooler.kernel.numpy(), pooler.bias)
        pooled = graph.activation(self.task.config.family.pooler_activation, pooled)
        logits = graph.head_logits(pooled, self.model.classifier)
        if not self.task.labels:
            graph.output("score", graph.op("Gather", logits, 0, axis=1))
            return
        if (row_mask := self.task.row_mask) is not None:
            by_label = graph.op("Add", graph.op("Unsqueeze", logits, [1]), row_mask)
            merge = "ReduceMax" if self._is_multi_label else "ReduceLogSumExp"
            logits = graph.op(merge, by_label, [2], keepdims=0)
        squash = "Sigmoid" if self._is_multi_label else "Softmax"
        graph.output("logits", logits, len(self.task.labels))
        graph.output("probabilities", graph.op(squash, logits), len(self.task.labels))

    def merge_windows(self, outputs: Outputs, example_index: tf.Tensor) -> Outputs:
        if not self.task.labels:
            return {"score": tf.math.segment_mean(outputs["score"], example_index)}
        if self.task.pools_windows:
            centred = outputs["logits"] - tf.reduce_mean(outputs["logits"], 1, keepdims=True)
            largest = tf.math.segment_max(centred, example_index)
            sums = tf.math.segment_sum(
                tf.exp(centred - tf.gather(largest, example_index)), example_index
            )
            probabilities = tf.nn.softmax(largest + tf.math.log(sums))
        else:
            merge = tf.math.segment_max if self._is_multi_label else tf.math.segment_mean
            probabilities = merge(outputs["probabilities"], example_index)
        return {"probabilities": probabilities, "label": self.likeliest_label(probabilities)}

    def expected(self, examples: list[tuple[str, ...]]) -> list[dict[str, Any]]:
        def as_outputs(result: Classification) -> dict[str, Any]:
            if self.task.labels:
                return {"probabilities": result_row(result), "truncated": result.truncated}
            return {"score": result.score, "truncated": result.truncated}

        return list(map(as_outputs, self.results(examples)))
