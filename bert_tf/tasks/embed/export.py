"""An encoder as a graph that gives vectors."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from bert_tf.export.exporter import Outputs, WholeTextExporter
from bert_tf.layers import heads
from bert_tf.layers.encoder import row_starts
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.embed.task import EmbedTask

if TYPE_CHECKING:
    from bert_tf.layers.onnx_graph import OnnxGraph


_PLAIN = {"mean_embedding": "mean", "cls_embedding": "cls"}


class EmbeddingExporter(WholeTextExporter):
    """`embedding` is the model's own vector. Texts get its default prompt; ids must hold it."""

    task: EmbedTask

    def from_ids(self, inputs: Mapping[str, tf.Tensor]) -> Outputs:
        hidden, pipeline = self.encoder(inputs)["sequence_output"], self.task.pipeline
        rows, length = tf.unstack(tf.shape(inputs["input_ids"]))
        example_index = tf.where(
            tf.cast(inputs["input_mask"], tf.bool), tf.range(rows)[:, None], -1
        )
        starts, skipped = row_starts(inputs["input_ids"]), self.task.unpooled_tokens
        plain = {
            name: heads.pool([mode], hidden, example_index, starts) for name, mode in _PLAIN.items()
        }
        example_index = tf.where(tf.range(length) < skipped, -1, example_index)
        own = heads.pool(pipeline.pooling, hidden, example_index, starts + skipped)
        own = heads.project(self.encoder, pipeline, own)
        return {"sequence_output": hidden, "embedding": own, **plain}

    def add_onnx_head(self, graph: "OnnxGraph", hidden: str, is_token: str) -> None:
        size, pipeline = self.task.config.hidden_size, self.task.pipeline
        graph.output("sequence_output", hidden, "length", size)
        for name, mode in _PLAIN.items():
            graph.output(name, _pool_in_onnx(graph, mode, hidden, is_token), size)
        if skipped := self.task.unpooled_tokens:
            ends = [skipped], [np.iinfo(np.int64).max], [1]
            hidden, is_token = (graph.op("Slice", each, *ends) for each in (hidden, is_token))
        parts = [_pool_in_onnx(graph, mode, hidden, is_token) for mode in pipeline.pooling]
        vector = graph.op("Concat", *parts, axis=1)
        for number, (_, activation) in enumerate(pipeline.dense):
            layer = getattr(self.encoder, f"dense_{number}")
            vector = graph.exact_dense(vector, layer.kernel.numpy(), layer.bias)
            vector = graph.activation(activation, vector)
        if pipeline.normalize:
            vector = graph.op("Div", vector, graph.op("ReduceL2", vector, [1]))
        if pipeline.truncate_dim:
            vector = graph.op("Slice", vector, [0], [self.task.size], [1])
        graph.output("embedding", vector, self.task.size)

    def prepared(self, texts: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        texts = super().prepared(texts)
        if self.task.pipeline.do_lower_case:
            return tuple(tf.strings.lower(text, "utf-8") for text in texts)
        return texts

    def merge_windows(self, outputs: Outputs, example_index: tf.Tensor) -> Outputs:
        merged = {
            n: tf.math.segment_mean(outputs[n], example_index) for n in ("embedding", *_PLAIN)
        }
        if self.task.pipeline.gives_unit_vectors:
            merged["embedding"] = tf.math.l2_normalize(merged["embedding"], -1)
        return merged

    def expected(self, examples: list[tuple[str, ...]]) -> list[dict[str, Any]]:
        found = {"embedding": self.results(examples)}
        as_own = {"max_seq_length": self.task.max_seq_length, "prompt": self.task.prompt_as_read}
        for name, mode in _PLAIN.items():
            task = self.task.with_settings(pooling=mode, **as_own)
            found[name] = task.results(Runner(task, self.encoder), self.task.spelt(examples))
        return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]


def _pool_in_onnx(graph: "OnnxGraph", mode: str, hidden: str, is_token: str) -> str:
    if mode == "cls":
        return graph.op("Gather", hidden, 0, axis=1)
    is_token = graph.op("Unsqueeze", is_token, [2])
    if mode == "max":
        lowest = np.finfo(np.float32).min
        return graph.op("ReduceMax", graph.op("Where", is_token, hidden, lowest), [1], keepdims=0)
    weights = graph.as_float(is_token)
    total = graph.op("ReduceSum", graph.op("Mul", hidden, weights), [1], keepdims=0)
    count = graph.op("ReduceSum", weights, [1], keepdims=0)
    return graph.op("Div", total, count if mode == "mean" else graph.op("Sqrt", count))
