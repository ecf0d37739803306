"""Turns a block of tokenized text into records: pairs its sentences, masks and encodes them."""

import bisect
import collections
import functools
import random
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bert_tf.pretraining_data import documents, summary
from bert_tf.pretraining_data.documents import CONTINUES_WORD, Document, TokenizedText, join_bundles
from bert_tf.pretraining_data.masking import Masker
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.planning import Block
from bert_tf.pretraining_data.tfrecord import encode_records

# Positions handled at once: few enough for the arrays to stay in the processor's cache.
_SLICE_POSITIONS = 1 << 17


def make_block(
    block: Block, bundles: Sequence[tuple[int, bytes]], options: RecordOptions, num_shards: int
) -> tuple[list[bytes], collections.Counter[str]]:
    """The bytes for each shard, and counts for the summary. The block's number seeds it."""
    rng = np.random.default_rng([options.random_seed, block.number, 2])
    text = join_bundles(bundles)
    own = np.flatnonzero(text.bundle_numbers < len(bundles) - block.donors).tolist()
    whole = np.array(list(_spans(text, own, options, random.Random(rng.bytes(16)))))
    spans = rng.permutation(cut_to_length(whole, options.room, rng))
    counts = collections.Counter(
        gathered=int(np.sum(whole[:, [1, 3]] - whole[:, [0, 2]])),
        source_tokens=sum(
            text.starts[text.stretches[n][1]] - text.starts[text.stretches[n][0]] for n in own
        ),
    )

    masker = Masker(
        options.tokenizer.vocabulary,
        options.masked_lm_prob,
        options.max_predictions_per_seq,
        options.do_whole_word_mask,
    )
    segmented = text.tokens.max() >= CONTINUES_WORD
    tokens = np.pad(text.tokens, options.max_seq_length)
    records: list[bytes] = []
    step = _SLICE_POSITIONS // options.max_seq_length
    for start in range(0, len(spans), step):
        features = lay_out(tokens, spans[start : start + step], options)
        if segmented:
            features["continues_word"] = features["input_ids"] // CONTINUES_WORD
            features["input_ids"] %= CONTINUES_WORD
        lengths = features["input_mask"].sum(axis=1, dtype=np.int32)
        features |= masker.mask(features["input_ids"], lengths, rng, features.get("continues_word"))
        counts.update(summary.count_records(features))
        records += encode_records(features)
    shards = [records[(n - block.number) % num_shards :: num_shards] for n in range(num_shards)]
    return [b"".join(shard) for shard in shards], counts


# Where A starts and ends, where B starts and ends, and whether B is random.
Spans = tuple[int, int, int, int, bool]


def _spans(
    text: TokenizedText, own: list[int], options: RecordOptions, rng: random.Random
) -> Iterator[Spans]:
    if not options.sentence_pairs:
        for number in own:
            yield from single_texts(text.starts, text.stretches[number], options.room)
        return
    # Sorted by document, the stretches to avoid lie in one range, which a draw can skip.
    order = np.argsort(text.document_ids, kind="stable")
    by_document, ids = [text.stretches[number] for number in order], text.document_ids[order]
    lows, highs = (np.searchsorted(ids, text.document_ids, side) for side in ("left", "right"))

    def another_document(low: int, high: int) -> documents.Document:
        if high - low == len(by_document):  # The corpus has no other.
            return rng.choice(by_document)
        drawn = rng.randrange(len(by_document) - (high - low))
        return by_document[drawn if drawn < low else drawn + high - low]

    for number in own:
        another = functools.partial(another_document, int(lows[number]), int(highs[number]))
        yield from sentence_pairs(text.starts, text.stretches[number], another, options, rng)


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
    """Cuts pairs to fit. The longer text (B on a tie) loses tokens from either end at random."""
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
