"""The rules of `inputs/*_windows.py` as TensorFlow operations, for a whole batch at once.

Places count along all the texts of the batch. Every export checks that both give the same.
"""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from bert_tf.inputs.question_windows import WindowOptions
from bert_tf.text.vocabulary import Vocabulary


def as_inputs(vocabulary: Vocabulary, segments: Sequence[tf.RaggedTensor]) -> dict[str, tf.Tensor]:
    """Ids [windows, tokens] for each segment, to the model's padded inputs."""
    column = tf.ones([segments[0].nrows(), 1], tf.int64)
    parts = [column * vocabulary.cls_id]
    for segment in segments:
        parts += [segment, column * vocabulary.sep_id]
    ids = tf.concat(parts, 1)
    real = tf.sequence_mask(ids.row_lengths())
    in_first = tf.sequence_mask(segments[0].row_lengths() + 2, tf.shape(real)[1])
    inputs = {"input_ids": ids.to_tensor(), "input_mask": real, "segment_ids": real & ~in_first}
    return {name: tf.cast(values, tf.int32) for name, values in inputs.items()}


def _cut(ids: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.RaggedTensor:
    return tf.gather(ids, tf.ragged.range(starts, ends))


def _divide_up(number: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
    return -(-number // tf.maximum(divisor, 1))


def text_windows(
    texts: Sequence[tf.RaggedTensor], room: int, long_text: str
) -> tuple[list[tf.RaggedTensor], tf.Tensor, tf.Tensor]:
    """The windows' segments, each window's example, and which examples lost tokens."""
    lengths = tf.stack([text.row_lengths() for text in texts])
    kept = tf.minimum(lengths, room)
    if len(texts) == 2:
        first = tf.minimum(lengths[0], tf.maximum(room - lengths[1], (room + 1) // 2))
        kept = tf.stack([first, tf.minimum(lengths[1], room - first)])
    slides = tf.one_hot(tf.argmax(lengths), len(texts), axis=0, dtype=tf.int64)
    slides *= int(long_text == "windows")
    size, excess = (tf.reduce_sum(slides * each, 0) for each in (kept, lengths - kept))
    steps = _divide_up(excess, size - size // 4)
    numbers = tf.ragged.range(steps + 1)
    owners = numbers.value_rowids()
    stride = tf.gather(excess / tf.maximum(steps, 1), owners)
    shifts = tf.cast(tf.round(tf.cast(numbers.values, tf.float64) * stride), tf.int64)

    segments = []
    for number, text in enumerate(texts):
        start, end, count, moves = (
            tf.gather(each, owners)
            for each in (text.row_starts(), text.row_limits(), kept[number], slides[number])
        )
        start += moves * shifts
        head = count // 4 if long_text == "head_tail" else count
        halves = _cut(text.values, start, start + head), _cut(text.values, end - count + head, end)
        segments.append(tf.concat(halves, 1))
    return segments, owners, tf.reduce_sum(lengths - kept, 0) > excess


def word_windows(ids: tf.RaggedTensor, room: int) -> tuple[tf.RaggedTensor, tf.Tensor, tf.Tensor]:
    """From [texts, words, pieces]: the windows, and each word's window and place in it."""
    pieces, text_of = ids.values[:, :room], ids.value_rowids()
    starts, words = pieces.row_splits, tf.range(pieces.nrows())
    after_text = tf.gather(ids.row_limits(), text_of)
    text_start = tf.gather(starts, tf.gather(ids.row_starts(), text_of))
    text_end = tf.gather(starts, after_text)

    def last_word_by(tokens: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(starts, tokens, "right", tf.int64) - 1

    # Where a core that began at each word would end. They chain from each text's first word.
    size = tf.cast(tf.where(text_end - text_start <= room, room, room // 2), tf.int64)
    core_end = tf.minimum(tf.maximum(last_word_by(starts[:-1] + size), words + 1), after_text)

    def follow(found: tf.Tensor, latest: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ends = tf.gather(core_end, latest)
        return tf.concat([found, latest], 0), ends[ends < tf.gather(after_text, latest)]

    firsts, _ = tf.while_loop(
        lambda _, latest: tf.size(latest) > 0,
        follow,
        (words[:0], words[starts[:-1] == text_start]),
        shape_invariants=(tf.TensorShape([None]),) * 2,
    )
    firsts = tf.sort(firsts)
    start, end, lowest, highest = (
        tf.gather(each, firsts)
        for each in (starts, tf.gather(starts, core_end), text_start, text_end)
    )
    spare = room - (end - start)
    before = tf.maximum(spare // 2, spare - (highest - end))
    left = tf.gather(starts, tf.searchsorted(starts, tf.maximum(start - before, lowest)))
    right = tf.gather(starts, last_word_by(tf.minimum(left + room, highest)))
    window_of = tf.searchsorted(firsts, words, "right", tf.int64) - 1
    places = starts[:-1] - tf.gather(left, window_of) + 1
    # The model needs a row, even if no text has a word.
    left, right = (tf.pad(each, [[0, 1 - tf.minimum(tf.size(each), 1)]]) for each in (left, right))
    return _cut(pieces.values, left, right), window_of, places


class QuestionWindows(NamedTuple):
    """Context tokens `starts` up to `ends`, which begin at `positions` in their sequences."""

    segments: list[tf.RaggedTensor]
    owners: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor
    positions: tf.Tensor


def question_windows(
    questions: tf.RaggedTensor, contexts: tf.RaggedTensor, options: WindowOptions
) -> QuestionWindows:
    queries = questions[:, : options.max_query_length]
    room = options.max_seq_length - queries.row_lengths() - 3
    stride = tf.minimum(room, options.doc_stride)
    numbers = tf.ragged.range(_divide_up(tf.maximum(contexts.row_lengths() - room, 0), stride) + 1)
    owners = numbers.value_rowids()
    starts = tf.gather(contexts.row_starts(), owners) + numbers.values * tf.gather(stride, owners)
    ends = tf.minimum(starts + tf.gather(room, owners), tf.gather(contexts.row_limits(), owners))
    segments = [tf.gather(queries, owners), _cut(contexts.values, starts, ends)]
    return QuestionWindows(segments, owners, starts, ends, segments[0].row_lengths() + 2)
