"""An encoder as a graph that gives vectors."""

from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.batching.windows import Texts
from bert_tf.checkpoints.names import encoder_of
from bert_tf.export.exporter import Inputs, Outputs, WholeTextExporter
from bert_tf.layers.encoder import last_positions, row_starts
from bert_tf.layers.heads import pool, project
from bert_tf.onnx_graphs import parts
from bert_tf.onnx_graphs.graph import PaddedGraph
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.task import Task

_PLAIN_POOLINGS = {"mean_embedding": "mean", "cls_embedding": "cls"}


class EmbedExporter(WholeTextExporter[EmbedTask]):
    """Exports the model's own `embedding`, and two plain poolings.

    The first `unpooled_tokens` do not count in the model's own. Texts get its default prompt,
    which ids must already hold.
    """

    def __init__(self, task: Task, runner: Runner) -> None:
        """Takes any model, such as a pre-trained one, as its encoder."""
        embedder = EmbedTask(task.config, task.tokenizer, task.settings)
        super().__init__(embedder, Runner(embedder, encoder_of(runner.model)))
        self.pooling = embedder.pipeline
        self._cls_is_last = task.tokenizer.vocabulary.template.cls_is_last

    def from_ids(self, inputs: Inputs) -> Outputs:
        encoder, skipped = self.runner.model, self.task.unpooled_tokens
        padding = tf.argmax(inputs["input_mask"], 1, tf.int32)  # Some tokenizers pad on the left.
        hidden, starts = (
            encoder(inputs)["sequence_output"],
            row_starts(inputs["input_ids"]) + padding,
        )
        rows, length = tf.unstack(tf.shape(inputs["input_ids"]))
        text_of = tf.where(tf.cast(inputs["input_mask"], tf.bool), tf.range(rows)[:, None], -1)
        cls = last_positions(inputs) if self._cls_is_last else starts
        plain = {n: pool([mode], hidden, text_of, cls) for n, mode in _PLAIN_POOLINGS.items()}
        text_of = tf.where(tf.range(length) < padding[:, None] + skipped, -1, text_of)
        pooled = pool(self.pooling.pooling, hidden, text_of, starts + skipped)
        own = project(encoder, self.pooling, pooled)
        return {"sequence_output": hidden, "embedding": own, **plain}

    def to_onnx(self, graph: PaddedGraph) -> None:
        size = self.task.config.hidden_size
        hidden = graph.in_rows(parts.encoder(graph), size)
        graph.output("sequence_output", hidden, ["batch", "length", size])
        for name, mode in _PLAIN_POOLINGS.items():
            skipped: str | list[int] = [0]
            if mode == "cls" and self._cls_is_last:
                lengths = graph.op("ReduceSum", graph.as_float(graph.is_token), [1], keepdims=0)
                skipped = graph.op("Sub", lengths, np.float32(1))
            graph.output(name, parts.pool(graph, [mode], hidden, skipped), ["batch", size])
        pooled = parts.pool(graph, self.pooling.pooling, hidden, [self.task.unpooled_tokens])
        own = parts.project(graph, self.pooling, pooled)
        graph.output("embedding", own, ["batch", self.task.size])

    def as_read(self, texts: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        texts = super().as_read(texts)
        if self.pooling.do_lower_case:
            return tuple(tf.strings.lower(text, "utf-8") for text in texts)
        return texts

    def merge_windows(self, outputs: Outputs, example_index: tf.Tensor) -> Outputs:
        names = ("embedding", *_PLAIN_POOLINGS)
        merged = {name: tf.math.segment_mean(outputs[name], example_index) for name in names}
        if self.pooling.gives_unit_vectors:
            merged["embedding"] = tf.math.l2_normalize(merged["embedding"], -1)
        return merged

    def expected(self, probes: list[Texts]) -> list[dict[str, Any]]:
        found = {"embedding": self.results(probes)}
        # A plain pooling drops the model's length, prompt and casing, but the graph's keep them.
        spell = str.lower if self.pooling.do_lower_case else str
        as_own = {"max_seq_length": self.task.max_seq_length, "prompt": spell(self.task.prompt)}
        spelt = [tuple(map(spell, texts)) for texts in probes]
        for name, mode in _PLAIN_POOLINGS.items():
            task = self.task.with_settings(pooling=mode, **as_own)
            found[name] = task.results(Runner(task, self.runner.model), spelt)
        return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]
