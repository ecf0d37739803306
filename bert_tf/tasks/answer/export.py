"""A reader as a graph."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from bert_tf.export import graph_windows
from bert_tf.export.exporter import Exporter, Outputs, as_many
from bert_tf.tasks.answer.graph import choose_answers, question_windows
from bert_tf.tasks.answer.model import PADDING_LOGIT
from bert_tf.tasks.answer.task import AnswerTask

if TYPE_CHECKING:
    from bert_tf.export.onnx_graph import OnnxGraph


class ReaderExporter(Exporter):
    task: AnswerTask

    def from_ids(self, inputs: Mapping[str, tf.Tensor]) -> Outputs:
        is_token, outputs = tf.cast(inputs["input_mask"], tf.bool), {}
        for name, logits in self.model(inputs).items():
            outputs[name] = tf.where(is_token, logits, PADDING_LOGIT)
            outputs[name.replace("logits", "probabilities")] = tf.nn.softmax(outputs[name])
        return outputs

    def add_onnx_head(self, graph: "OnnxGraph", hidden: str, is_token: str) -> None:
        both = graph.head_logits(hidden, self.model.span)
        for number, side in enumerate(("start", "end")):
            logits = graph.op("Gather", both, number, axis=2)
            logits = graph.op("Where", is_token, logits, np.float32(PADDING_LOGIT))
            graph.output(f"{side}_logits", logits, "length")
            graph.output(f"{side}_probabilities", graph.op("Softmax", logits), "length")

    def text_signatures(self) -> list[Callable[..., Outputs]]:
        return [self.answer]

    def answer(self, question: tf.Tensor, context: tf.Tensor) -> Outputs:
        sizes = self.task.window_sizes
        with as_many(question, context):
            questions = self.graph_tokenizer.encode(tf.identity(question))
            found = self.graph_tokenizer.locate(tf.identity(context))
        windows = question_windows(questions, found.ids.merge_dims(1, 2), sizes)
        inputs = graph_windows.as_inputs(self.task.tokenizer.vocabulary, windows.segments)
        outputs = graph_windows.in_batches(self.from_ids, inputs)
        first, last, score = choose_answers(windows, outputs, self.task.span_rules)
        # No answer is token -1, which the padding makes an empty slice.
        start = tf.gather(tf.pad(found.starts, [[1, 0]]), first + 1)
        end = tf.gather(tf.pad(found.ends, [[1, 0]]), last + 1)
        earlier_texts = found.characters.row_starts() * tf.cast(first >= 0, tf.int64)
        return {
            "answer": found.slices(start, end),
            "score": score,
            "start": start - earlier_texts,
            "end": end - earlier_texts,
            "truncated": questions.row_lengths() > sizes.max_query_length,
        }

    def expected(self, examples: list[tuple[str, ...]]) -> list[dict[str, Any]]:
        return list(map(self.task.as_json, self.results(examples)))
