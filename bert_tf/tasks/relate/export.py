"""A relation model as a graph. It classifies one marked pair for each text."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf
import tensorflow_text

from bert_tf.batching.sequences import Sequences
from bert_tf.checkpoints.names import NUM_MARKERS
from bert_tf.export import graph_text
from bert_tf.export.exporter import Exporter, Outputs
from bert_tf.formats.relations import MARKER, MARKERS
from bert_tf.tasks.relate.task import RelateTask

if TYPE_CHECKING:
    from bert_tf.layers.onnx_graph import OnnxGraph


class RelationExporter(Exporter):
    task: RelateTask

    def from_ids(self, inputs: Mapping[str, tf.Tensor]) -> Outputs:
        logits = self.model(inputs)
        return {"logits": logits, "probabilities": tf.nn.softmax(logits)}

    def add_onnx_head(self, graph: "OnnxGraph", hidden: str, is_token: str) -> None:
        markers = self.task.first_marker + np.arange(NUM_MARKERS, dtype=np.int64)[:, None]
        is_marker = graph.op("Equal", graph.op("Unsqueeze", "input_ids", [1]), markers)
        vectors = graph.op("Flatten", graph.op("MatMul", graph.as_float(is_marker), hidden))
        logits = graph.head_logits(vectors, self.model.relations)
        graph.output("logits", logits, len(self.task.labels))
        graph.output("probabilities", graph.op("Softmax", logits), len(self.task.labels))

    def text_signatures(self) -> list[Callable[..., Outputs]]:
        return [self.relate]

    def relate(self, text: tf.Tensor) -> Outputs:
        ids = self._nearest_to_markers(self._encode(text))
        inputs = graph_text.as_inputs(self.task.tokenizer.vocabulary, [ids])
        probabilities = graph_text.in_batches(self.from_ids, inputs)["probabilities"]
        return {"probabilities": probabilities, "label": self.likeliest_label(probabilities)}

    def _encode(self, text: tf.Tensor) -> tf.RaggedTensor:
        """Ids [texts, tokens], with a marker's id in place of each tag."""
        parts = tensorflow_text.regex_split(text, MARKER.pattern, MARKER.pattern)
        which = tf.strings.lower(parts.values)[:, None] == tf.constant(MARKERS)
        counts = tf.math.unsorted_segment_sum(
            tf.cast(which, tf.int32), parts.value_rowids(), parts.nrows()
        )
        once = tf.assert_equal(counts, 1, f"Each text needs {', '.join(MARKERS)} once each.")
        with tf.control_dependencies([once]):
            words = self.graph_tokenizer.encode(tf.where(tf.reduce_any(which, 1), "", parts.values))
        found = tf.where(which)
        markers = tf.RaggedTensor.from_value_rowids(
            self.task.first_marker + found[:, 1], found[:, 0], words.nrows()
        )
        return parts.with_values(tf.concat([words, markers], 1)).merge_dims(1, 2)

    def _nearest_to_markers(self, ids: tf.RaggedTensor) -> tf.RaggedTensor:
        """The rule of `pairs.with_markers`, for a text that is too long."""
        padded = ids.to_tensor()
        length = tf.shape(padded, tf.int64)[1]
        marked = tf.reshape(tf.where(padded >= self.task.first_marker)[:, 1], [-1, 1, NUM_MARKERS])
        distances = tf.reduce_min(tf.abs(tf.range(length)[:, None] - marked), 2)
        is_token = tf.sequence_mask(ids.row_lengths(), length)
        # Of two tokens that are equally near, the earlier stays.
        order = tf.argsort(tf.where(is_token, distances, length) * length + tf.range(length))
        stays = tf.argsort(order) < self.task.max_seq_length - 2
        return tf.ragged.boolean_mask(padded, is_token & stays)

    def as_input(self, text: str) -> str:
        middle = len(text) // 2
        return f"{text[:middle]}<e2>a</e2>{text[middle:]} <e1>b c</e1>."

    def sequences(self, examples: list[tuple[str, ...]]) -> Sequences:
        passages = [self.task.example_of(text, "A test input") for (text,) in examples]
        return self.task.encode(passages).sequences

    def expected(self, examples: list[tuple[str, ...]]) -> list[dict[str, Any]]:
        outputs = self._runner.run(self.sequences(examples))
        return [{"probabilities": tf.nn.softmax(each["logits"][0]).numpy()} for each in outputs]
