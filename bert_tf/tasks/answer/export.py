"""A reader as a graph, with its windows and its choice of answers as TensorFlow operations."""

from typing import NamedTuple

import tensorflow as tf

from bert_tf.batching.packing import PADDING_LOGIT
from bert_tf.export.exporter import Exporter, Inputs, Outputs, Signature
from bert_tf.export.graph_text import cut, divide_up, equally_many, in_batches
from bert_tf.onnx_graphs import parts
from bert_tf.onnx_graphs.graph import PaddedGraph
from bert_tf.tasks.answer.task import AnswerTask, Rules

# A single token stands in only when no best start goes with a best end.
_STAND_IN_PENALTY = 1e6
_IMPOSSIBLE = -1e18


class AnswerExporter(Exporter[AnswerTask]):
    """Exports start and end logits, and the signature `answer` with a slice of the context."""

    def from_ids(self, inputs: Inputs) -> Outputs:
        is_token, outputs = tf.cast(inputs["input_mask"], tf.bool), {}
        for name, logits in self.runner.model(inputs).items():
            outputs[name] = tf.where(is_token, logits, PADDING_LOGIT)
            outputs[name.replace("logits", "probabilities")] = tf.nn.softmax(outputs[name])
        return outputs

    def to_onnx(self, graph: PaddedGraph) -> None:
        both = graph.in_rows(
            parts.output_layer(graph, parts.head_inputs(graph), self.task.head, 2), 2
        )
        for number, side in enumerate(("start", "end")):
            logits = graph.op("Gather", both, number, axis=2)
            logits = graph.op("Where", graph.is_token, logits, PADDING_LOGIT)
            graph.output(f"{side}_logits", logits, ["batch", "length"])
            graph.output(f"{side}_probabilities", graph.op("Softmax", logits), ["batch", "length"])

    def text_signatures(self) -> list[Signature]:
        return [self.answer]

    def answer(self, question: tf.Tensor, context: tf.Tensor) -> Outputs:
        question, context = equally_many(question, context)
        questions, found = self.tokenizer.encode(question), self.tokenizer.locate(context)
        windows = _question_windows(questions, found.ids.merge_dims(1, 2), self.task)
        outputs = self.run_windows(windows.segments)
        first, last, score = _choose_answers(windows, outputs, self.task.rules)
        # No answer is token -1, which the padding makes an empty slice.
        start = tf.gather(tf.pad(found.starts, [[1, 0]]), first + 1)
        end = tf.gather(tf.pad(found.ends, [[1, 0]]), last + 1)
        earlier_texts = found.characters.row_starts() * tf.cast(first >= 0, tf.int64)
        return {
            "answer": found.slices(start, end),
            "score": score,
            "start": start - earlier_texts,
            "end": end - earlier_texts,
            "truncated": questions.row_lengths() > self.task.rules.max_query_length,
        }


class _Windows(NamedTuple):
    """Context tokens `starts` up to `ends`, which begin at `positions` in their sequences."""

    segments: list[tf.RaggedTensor]
    example_index: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor
    positions: tf.Tensor


def _question_windows(
    questions: tf.RaggedTensor, contexts: tf.RaggedTensor, task: AnswerTask
) -> _Windows:
    """Makes the windows of `AnswerTask.encode`. Tokens count along all the batch's contexts."""
    queries = questions[:, : task.rules.max_query_length]
    room = task.max_seq_length - queries.row_lengths() - 3
    stride = tf.minimum(room, task.rules.doc_stride)
    numbers = tf.ragged.range(divide_up(tf.maximum(contexts.row_lengths() - room, 0), stride) + 1)
    example_index = numbers.value_rowids()
    begin, end, room, stride = (
        tf.gather(each, example_index)
        for each in (contexts.row_starts(), contexts.row_limits(), room, stride)
    )
    starts = begin + numbers.values * stride
    ends = tf.minimum(starts + room, end)
    segments = [tf.gather(queries, example_index), cut(contexts.values, starts, ends)]
    return _Windows(segments, example_index, starts, ends, segments[0].row_lengths() + 2)


def _choose_answers(
    windows: _Windows, outputs: Outputs, rules: Rules
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Picks as `rank_answers` does: each answer's first and last token, or -1, and its score."""
    start, end = (tf.cast(outputs[f"{side}_logits"], tf.float64) for side in ("start", "end"))
    length, longest = tf.shape(start, tf.int64)[1], rules.max_answer_length
    tokens = tf.range(length) + (windows.starts - windows.positions)[:, None]
    inside = (tokens >= windows.starts[:, None]) & (tokens < windows.ends[:, None])

    leads = _has_most_context(windows, tokens, inside)
    by_token = {"start": start, "end": end, "inside": inside, "has_most_context": leads}
    best = in_batches(lambda batch: _best_spans(batch, rules), by_token)
    window = _best_of_each(best["merit"], windows.example_index)
    span = tf.gather(best["span"], window)
    first = tf.stack([window, span // longest], 1)
    last = tf.stack([window, span // longest + span % longest], 1)

    nulls = start[:, 0] + end[:, 0]
    least_sure = _best_of_each(-nulls, windows.example_index)
    declines = ~tf.gather_nd(inside, first)
    if rules.version_2_with_negative:
        odds = tf.gather(nulls, least_sure) - tf.gather_nd(start, first) - tf.gather_nd(end, last)
        declines |= odds > rules.null_score_diff_threshold
    null = tf.stack([least_sure, tf.zeros_like(least_sure)], 1)
    first, last = (tf.where(declines[:, None], null, each) for each in (first, last))
    score = tf.gather_nd(outputs["start_probabilities"], first)
    score *= tf.gather_nd(outputs["end_probabilities"], last)
    none = tf.constant(-1, tf.int64)
    first, last = (tf.where(declines, none, tf.gather_nd(tokens, each)) for each in (first, last))
    return first, last, score


def _best_spans(by_token: Inputs, rules: Rules) -> Outputs:
    """Finds each window's best span, as start * `max_answer_length` + the tokens after it."""
    start, end, inside = (by_token[name] for name in ("start", "end", "inside"))
    length, longest = tf.shape(start, tf.int64)[1], rules.max_answer_length

    def among_best(logits: tf.Tensor) -> tf.Tensor:
        count = tf.minimum(rules.n_best_size, tf.shape(logits)[1])
        return inside & (logits >= tf.math.top_k(logits, count).values[:, -1:])

    def following(values: tf.Tensor) -> tf.Tensor:
        """[windows, length] to [windows, length, longest]: each value and those after it."""
        places = tf.range(length)[:, None] + tf.range(longest, dtype=tf.int64)
        return tf.gather(tf.pad(values, [[0, 0], [0, longest]]), places, axis=1)

    may_start = among_best(start) & by_token["has_most_context"]
    sums = start[:, :, None] + following(end)
    is_single = inside[:, :, None] & (tf.range(longest) == 0)
    merits = tf.where(
        may_start[:, :, None] & following(among_best(end)),
        sums,
        tf.where(is_single, sums - _STAND_IN_PENALTY, _IMPOSSIBLE),
    )
    merits = tf.reshape(merits, [-1, length * longest])
    return {"merit": tf.reduce_max(merits, 1), "span": tf.argmax(merits, 1)}


def _has_most_context(windows: _Windows, tokens: tf.Tensor, inside: tf.Tensor) -> tf.Tensor:
    """[windows, length]: whether no other window gives the token more context."""
    starts, ends = windows.starts[:, None], windows.ends[:, None]
    context = 100 * tf.minimum(tokens - starts, ends - 1 - tokens) + ends - starts
    count = tf.size(windows.example_index, tf.int64)
    merit = context * count - tf.range(count)[:, None]  # Of equals, the first window.
    outside = tf.reduce_max(windows.ends)
    tokens = tf.where(inside, tokens, outside)
    return merit == tf.gather(tf.math.unsorted_segment_max(merit, tokens, outside + 1), tokens)


def _best_of_each(merits: tf.Tensor, example_index: tf.Tensor) -> tf.Tensor:
    """Finds each question's first window with its highest merit."""
    count = tf.size(example_index, tf.int64)
    is_best = merits == tf.gather(tf.math.segment_max(merits, example_index), example_index)
    return tf.math.segment_min(tf.where(is_best, tf.range(count), count), example_index)
