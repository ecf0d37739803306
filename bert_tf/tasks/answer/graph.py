"""The rules of `windows.py` and `spans.py` as TensorFlow operations, for a whole batch at once."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from bert_tf.export.graph_windows import cut, divide_up, in_batches
from bert_tf.tasks.answer.spans import SpanRules
from bert_tf.tasks.answer.windows import WindowSizes

# A single token stands in only when no best start goes with a best end.
_STAND_IN_PENALTY = 1e6
_IMPOSSIBLE = -1e18


class QuestionWindows(NamedTuple):
    """Context tokens `starts` up to `ends`, which begin at `positions` in their sequences."""

    segments: list[tf.RaggedTensor]
    owners: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor
    positions: tf.Tensor


def question_windows(
    questions: tf.RaggedTensor, contexts: tf.RaggedTensor, sizes: WindowSizes
) -> QuestionWindows:
    queries = questions[:, : sizes.max_query_length]
    room = sizes.max_seq_length - queries.row_lengths() - 3
    stride = tf.minimum(room, sizes.doc_stride)
    numbers = tf.ragged.range(divide_up(tf.maximum(contexts.row_lengths() - room, 0), stride) + 1)
    owners = numbers.value_rowids()
    starts = tf.gather(contexts.row_starts(), owners) + numbers.values * tf.gather(stride, owners)
    ends = tf.minimum(starts + tf.gather(room, owners), tf.gather(contexts.row_limits(), owners))
    segments = [tf.gather(queries, owners), cut(contexts.values, starts, ends)]
    return QuestionWindows(segments, owners, starts, ends, segments[0].row_lengths() + 2)


def choose_answers(
    windows: QuestionWindows, outputs: dict[str, tf.Tensor], rules: SpanRules
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Each question's first and last context token, both -1 for no answer, and its score."""
    start, end = (tf.cast(outputs[f"{side}_logits"], tf.float64) for side in ("start", "end"))
    length, longest = tf.shape(start, tf.int64)[1], rules.max_answer_length
    tokens = tf.range(length) + (windows.starts - windows.positions)[:, None]
    inside = (tokens >= windows.starts[:, None]) & (tokens < windows.ends[:, None])

    leads = _has_most_context(windows, tokens, inside)
    by_token = {"start": start, "end": end, "inside": inside, "has_most_context": leads}
    best = in_batches(lambda batch: _best_spans(batch, rules), by_token)
    window = _best_of_each(best["merit"], windows.owners)
    span = tf.gather(best["span"], window)
    first = tf.stack([window, span // longest], 1)
    last = tf.stack([window, span // longest + span % longest], 1)

    nulls = start[:, 0] + end[:, 0]
    least_sure = _best_of_each(-nulls, windows.owners)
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


def _best_spans(by_token: Mapping[str, tf.Tensor], rules: SpanRules) -> dict[str, tf.Tensor]:
    """Each window's, as its start times `max_answer_length` plus the tokens after its start."""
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


def _has_most_context(windows: QuestionWindows, tokens: tf.Tensor, inside: tf.Tensor) -> tf.Tensor:
    starts, ends = windows.starts[:, None], windows.ends[:, None]
    context = 100 * tf.minimum(tokens - starts, ends - 1 - tokens) + ends - starts
    count = tf.size(windows.owners, tf.int64)
    merit = context * count - tf.range(count)[:, None]  # Of equals, the first window.
    outside = tf.reduce_max(windows.ends)
    tokens = tf.where(inside, tokens, outside)
    return merit == tf.gather(tf.math.unsorted_segment_max(merit, tokens, outside + 1), tokens)


def _best_of_each(merits: tf.Tensor, owners: tf.Tensor) -> tf.Tensor:
    """Each question's first window with its highest merit."""
    count = tf.size(owners, tf.int64)
    is_best = merits == tf.gather(tf.math.segment_max(merits, owners), owners)
    return tf.math.segment_min(tf.where(is_best, tf.range(count), count), owners)
