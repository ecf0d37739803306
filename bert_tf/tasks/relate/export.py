"""A relation model as a graph, which classifies the one marked pair of each text."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text

from bert_tf.batching.windows import Texts
from bert_tf.export.exporter import Exporter, Outputs, Signature
from bert_tf.formats.relations import MARKER, MARKERS
from bert_tf.onnx_graphs.graph import PaddedGraph
from bert_tf.tasks.relate.task import RelateTask


class RelateExporter(Exporter[RelateTask]):
    """Exports logits for ids with markers, and the signature `relate` for marked texts."""

    def to_onnx(self, graph: PaddedGraph) -> None:
        markers = np.array(self.task.marker_ids, np.int64)
        is_marker = graph.op("Equal", graph.op("Unsqueeze", graph.input_ids, [2]), markers)
        columns = graph.op("ArgMax", graph.as_float(is_marker), axis=1, keepdims=0)
        positions = graph.op("Add", graph.op("Unsqueeze", graph.row_starts(), [1]), columns)
        self.add_logits(graph, self.task.onnx_logits(graph, graph.op("Reshape", positions, [-1])))

    def text_signatures(self) -> list[Signature]:
        return [self.relate]

    def relate(self, text: tf.Tensor) -> Outputs:
        ids = self._nearest_to_markers(self._encode(text))
        probabilities = self.run_windows([ids])["probabilities"]
        return {"probabilities": probabilities, "label": self.likeliest_label(probabilities)}

    def _encode(self, text: tf.Tensor) -> tf.RaggedTensor:
        """Makes ids [texts, tokens], with a marker's id in place of each of <e1> to </e2>."""
        parts = tensorflow_text.regex_split(text, MARKER.pattern, MARKER.pattern)
        which = tf.strings.lower(parts.values)[:, None] == tf.constant(MARKERS)
        counts = tf.math.unsorted_segment_sum(
            tf.cast(which, tf.int32), parts.value_rowids(), parts.nrows()
        )
        once = tf.assert_equal(counts, 1, f"Each text needs {', '.join(MARKERS)} once each.")
        with tf.control_dependencies([once]):
            words = self.tokenizer.encode(tf.where(tf.reduce_any(which, 1), "", parts.values))
        found = tf.where(which)
        markers = tf.RaggedTensor.from_value_rowids(
            self.task.first_marker + found[:, 1], found[:, 0], words.nrows()
        )
        return parts.with_values(tf.concat([words, markers], 1)).merge_dims(1, 2)

    def _nearest_to_markers(self, ids: tf.RaggedTensor) -> tf.RaggedTensor:
        """Cuts a text that is too long as `encoding.with_markers` does."""
        padded = ids.to_tensor()
        length = tf.shape(padded, tf.int64)[1]
        marked = tf.reshape(tf.where(padded >= self.task.first_marker)[:, 1], [-1, 1, len(MARKERS)])
        distances = tf.reduce_min(tf.abs(tf.range(length)[:, None] - marked), 2)
        is_token = tf.sequence_mask(ids.row_lengths(), length)
        # Of two tokens that are equally near, the earlier stays.
        order = tf.argsort(tf.where(is_token, distances, length) * length + tf.range(length))
        stays = tf.argsort(order) < self.task.max_seq_length - 2
        return tf.ragged.boolean_mask(padded, is_token & stays)

    def as_input(self, text: str) -> str:
        middle = len(text) // 2
        return f"{text[:middle]}<e2>a</e2>{text[middle:]} <e1>b c</e1>."

    def expected(self, probes: list[Texts]) -> list[dict[str, Any]]:
        outputs = self.runner.run(self.task.encode(self.examples(probes)).sequences)
        return [{"probabilities": tf.nn.softmax(each["logits"][0])} for each in outputs]
