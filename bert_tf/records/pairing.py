"""Decides which stretches of text make each record. Works on offsets, never on tokens."""

import bisect
import random
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bert_tf.records.options import RecordOptions

# A document is its first sentence's number and the number after its last.
Document = tuple[int, int]
# Where A starts and ends, where B starts and ends, and whether B is random.
Spans = tuple[int, int, int, int, bool]


def sentence_pairs(
    starts: Sequence[int],
    document: Document,
    another_document: Callable[[], Document],
    options: RecordOptions,
    rng: random.Random,
) -> Iterator[Spans]:
    """One pass over a document, whose sentence n is the tokens `starts[n]` to `starts[n + 1]`.

    The pairs are not yet cut to length. Draws are in the original's order and as late as
    possible, so that a replay can make its own draws between them.
    """
    target = options.room
    if rng.random() < options.short_seq_prob:
        target = rng.randint(2, options.room)
    first, last = document
    while first < last:
        end = bisect.bisect_left(starts, starts[first] + target, first + 1, last)
        gathered = end - first
        middle = first + (rng.randint(1, gathered - 1) if gathered > 1 else 1)
        a_start, a_end = starts[first], starts[middle]
        if gathered == 1 or rng.random() < 0.5:
            other_first, other_last = another_document()
            other_first = rng.randint(other_first, other_last - 1)
            wanted_end = starts[other_first] + target - (a_end - a_start)
            other_end = bisect.bisect_left(starts, wanted_end, other_first + 1, other_last)
            yield a_start, a_end, starts[other_first], starts[other_end], True
            first = middle  # The sentences that B did not use begin the next pair.
        else:
            yield a_start, a_end, a_end, starts[end], False
            first = end


def single_texts(starts: Sequence[int], document: Document, room: int) -> Iterator[Spans]:
    """As many whole sentences as fit. One that is too long goes on in the next record."""
    start, stop = starts[document[0]], starts[document[1]]
    while start < stop:
        end = starts[bisect.bisect_right(starts, start + room, document[0], document[1] + 1) - 1]
        if end <= start:
            end = start + room
        yield start, end, end, end, False
        start = end


def cut_to_length(spans: np.ndarray, room: int, rng: np.random.Generator) -> np.ndarray:
    """The longer text loses tokens (B on a tie), each from its front or its back at random."""
    a_lengths, b_lengths = spans[:, 1] - spans[:, 0], spans[:, 3] - spans[:, 2]
    a_kept = np.minimum(a_lengths, np.maximum(room - b_lengths, (room + 1) // 2))
    b_kept = np.minimum(b_lengths, room - a_kept)
    a_starts = spans[:, 0] + rng.binomial(a_lengths - a_kept, 0.5)
    b_starts = spans[:, 2] + rng.binomial(b_lengths - b_kept, 0.5)
    return np.stack([a_starts, a_starts + a_kept, b_starts, b_starts + b_kept, spans[:, 4]], 1)


def lay_out(tokens: np.ndarray, spans: np.ndarray, options: RecordOptions) -> dict[str, np.ndarray]:
    """[CLS] A [SEP] B [SEP], or without B, padded: every feature but the `masked_lm_*` ones.

    `tokens` has `max_seq_length` spare entries at each end, which `spans` does not count.
    """
    vocabulary, length = options.tokenizer.vocabulary, options.max_seq_length
    a_starts, a_ends, b_starts, b_ends, is_random = spans.T
    first_lengths = a_ends - a_starts + 2
    lengths = first_lengths + (b_ends - b_starts + 1) * options.sentence_pairs
    positions, rows = np.arange(length), np.arange(len(spans))
    real, second = positions < lengths[:, None], positions >= first_lengths[:, None]
    # Window n starts at token n - length, so that each row is two copies and no index array.
    windows = np.lib.stride_tricks.sliding_window_view(tokens, length)
    from_a, from_b = windows[a_starts - 1 + length], windows[b_starts - first_lengths + length]
    input_ids = np.where(second, from_b, from_a) * real
    input_ids[:, 0] = vocabulary.cls_id
    input_ids[rows, first_lengths - 1] = input_ids[rows, lengths - 1] = vocabulary.sep_id
    return {
        "input_ids": input_ids,
        "input_mask": real.view(np.uint8),
        "segment_ids": (real & second).view(np.uint8),
        "next_sentence_labels": is_random[:, None],
    }
