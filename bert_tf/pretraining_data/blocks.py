"""Deals shuffled bundles into blocks, and turns each block into paired and masked records."""

import bisect
import dataclasses
import functools
import heapq
import itertools
import random
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.workers import batched_by_size
from bert_tf.pretraining_data import documents
from bert_tf.pretraining_data.documents import CONTINUES_WORD, BundleEntry, Document, TokenizedText
from bert_tf.pretraining_data.masking import Masker
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.shards import Shards, encode_records

# Some 9,000 records from some hundred documents. It bounds a worker's memory.
BLOCK_TOKENS = 1_000_000
# Positions handled at once: few enough for the arrays to stay in the processor's cache.
_SLICE_POSITIONS = 1 << 17
_BYTES_OF_NAMES = 180  # A record's frame and the names of its features.
ENTRY_TYPE = np.dtype([(name, np.int64) for name in BundleEntry._fields])

# Where A starts and ends, where B starts and ends, and whether B is random.
Spans = tuple[int, int, int, int, bool]


@dataclasses.dataclass(frozen=True)
class Block:
    """A worker's job: rows of the bundles' table. The last `donors` only supply random texts."""

    number: int
    held_out: bool
    bundles: list[int]
    donors: int
    num_shards: int


def sampling_factors(sizes: np.ndarray, exponent: float) -> np.ndarray:
    """Returns the factors that put each language's share in proportion to its size^exponent."""
    weights = (sizes / sizes.max()) ** exponent * (sizes > 0)
    return np.asarray(weights / weights.sum() * sizes.sum() / np.maximum(sizes, 1))


def plan_blocks(table: np.ndarray, options: RecordOptions, drafts: Shards) -> Iterator[Block]:
    """Deals a table of `BundleEntry` rows into blocks for all passes. Held-out text gets one."""
    numbers = itertools.count()
    stretches = table["last_document"] - table["first_document"] + 1
    for held_out, passes in ((False, options.dupe_factor), (True, 1)):
        share = options.eval_fraction if held_out else 1 - options.eval_fraction
        rows = np.flatnonzero((table["held_out"] == held_out) & (table["tokens"] > 0))
        if not len(rows):
            continue
        # A short document fills a whole record, however few its tokens.
        costs = table["tokens"] + stretches * share * options.max_seq_length
        rng = np.random.default_rng([options.random_seed, held_out, 1])
        order = _mixed_order(table, rows, passes, options.sampling_exponent, rng)
        num_shards = len(drafts.side(held_out))
        for bundles in batched_by_size(order, BLOCK_TOKENS, costs.item):
            donors = _donors(table, rows, bundles, rng) if options.sentence_pairs else []
            yield Block(next(numbers), held_out, bundles + donors, len(donors), num_shards)


def _mixed_order(
    table: np.ndarray, rows: np.ndarray, passes: int, exponent: float, rng: np.random.Generator
) -> Iterator[int]:
    """Runs each language through its own shuffled passes, at a pace that ends them together."""
    languages = table["language"][rows]
    sizes = np.bincount(languages, table["tokens"][rows])
    quotas = np.rint(sizes * sampling_factors(sizes, exponent) * passes)
    streams = [
        _shuffled_passes(rows[languages == language], table["tokens"], quota, rng.spawn(1)[0])
        for language, quota in enumerate(quotas)
        if quota
    ]
    return (row for _, row in heapq.merge(*streams))


def _shuffled_passes(
    rows: np.ndarray, tokens: np.ndarray, quota: float, rng: np.random.Generator
) -> Iterator[tuple[float, int]]:
    done = 0
    while True:
        for row in rng.permutation(rows):
            progress = (done + tokens[row] / 2) / quota
            if done and progress > 1:
                return
            yield progress, int(row)
            done += tokens[row]


def _donors(
    table: np.ndarray, rows: np.ndarray, bundles: list[int], rng: np.random.Generator
) -> list[int]:
    """Picks bundles of other documents, for the random texts of a block that has only one."""

    def has_others(entries: np.ndarray) -> np.ndarray:
        file, document = table["file"][bundles[0]], table["first_document"][bundles[0]]
        differs = (entries["first_document"] != document) | (entries["last_document"] != document)
        return np.asarray(differs | (entries["file"] != file))

    if has_others(table[bundles]).any():
        return []
    others = rows[has_others(table[rows])]
    return list(rng.choice(others, min(len(others), 16), replace=False).tolist())


def check_table(table: np.ndarray, options: RecordOptions, drafts: Shards) -> None:
    """Refuses a tokenized corpus whose records cannot be made."""
    if not table["tokens"].any():
        raise UserError("--input_file holds no text.")
    sides = set(table["held_out"][table["tokens"] > 0])
    if options.eval_fraction and len(sides) == 1:
        raise UserError(
            f"--eval_fraction={options.eval_fraction:g} holds out "
            f"{'every' if 1 in sides else 'no'} document. Change it, or split the corpus into more "
            "documents with blank lines. If each line of your text stands alone, use bert-tf "
            "adapt; or give prepare_corpus --document_boundary=line, this command "
            "--sentence_pairs=false, and run_pretraining --nsp_weight=0."
        )
    if not files.is_remote(drafts.train[0]):
        train = table[table["held_out"] == 0]
        tokens = int(train["tokens"].sum())
        # A bundle stores an int32 for each token, and one for each break between sentences.
        check_disk_space(tokens, int(train["size"].sum()) // 4 - tokens, options, drafts)


def check_disk_space(tokens: int, sentences: int, options: RecordOptions, drafts: Shards) -> None:
    """Refuses records that cannot fit. The estimate is low, so as to refuse none that would."""
    # Two long sentences are cut to one record.
    records = max(min(tokens // options.room, sentences // 3), 1) * options.dupe_factor
    # Three features have a byte or more for each token, and three have six for each prediction.
    size = records * (
        3 * options.max_seq_length + 6 * options.max_predictions_per_seq + _BYTES_OF_NAMES
    )
    folders = {draft.parent for draft in drafts.train}
    disks = {folder.stat().st_dev: shutil.disk_usage(folder) for folder in folders}
    free = sum(disk.free for disk in disks.values())
    # Some mounted buckets report no size at all.
    if size > free and all(disk.total for disk in disks.values()):
        raise UserError(
            f"--dupe_factor={options.dupe_factor} would write {_spell_bytes(size)} of records or "
            f"more, but {min(folders)} has {_spell_bytes(free)} free. Lower it, or make room."
        )


def _spell_bytes(size: int) -> str:
    units = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3}
    unit = next((unit for unit, amount in units.items() if size >= 10 * amount), "kB")
    return f"{size // units[unit]:,} {unit}"


def make_block(
    block: Block, bundles: Sequence[tuple[int, bytes]], options: RecordOptions
) -> tuple[list[bytes], Counter[str]]:
    """Returns a block's records for each shard, and counts of them. Its number seeds it."""
    rng = np.random.default_rng([options.random_seed, block.number, 2])
    text = documents.join_bundles(bundles)
    own = np.flatnonzero(text.bundle_numbers < len(bundles) - block.donors).tolist()
    whole = np.array(list(_spans(text, own, options, random.Random(rng.bytes(16)))))
    spans = rng.permutation(_cut_to_length(whole, options.room, rng))
    counts = Counter(gathered=int(np.sum(whole[:, [1, 3]] - whole[:, [0, 2]])))

    vocabulary, slots = options.tokenizer.vocabulary, options.max_predictions_per_seq
    masker = Masker(vocabulary, options.masked_lm_prob, slots, options.do_whole_word_mask)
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
        counts.update(count_records(features))
        records += encode_records(features)
    return deal_records(records, block.number, block.num_shards), counts


def deal_records(records: list[bytes], first: int, num_shards: int) -> list[bytes]:
    """Deals records to the shards in turn, starting at shard `first`."""
    return [b"".join(records[(n - first) % num_shards :: num_shards]) for n in range(num_shards)]


def count_records(features: Mapping[str, np.ndarray]) -> dict[str, int]:
    return {
        "records": len(features["input_ids"]),
        "length": int(np.count_nonzero(features["input_mask"])),
        "predictions": int(np.count_nonzero(features["masked_lm_weights"])),
        "random_next": int(np.count_nonzero(features["next_sentence_labels"])),
    }


def _spans(
    text: TokenizedText, own: list[int], options: RecordOptions, rng: random.Random
) -> Iterator[Spans]:
    """Yields the texts of each record, not yet cut to length, for the stretches in `own`."""
    if not options.sentence_pairs:
        for number in own:
            yield from _single_texts(text.starts, text.stretches[number], options.room)
        return
    # Sorted by document, the stretches to avoid lie in one range, which a draw can skip.
    order = np.argsort(text.document_ids, kind="stable")
    by_document, ids = [text.stretches[number] for number in order], text.document_ids[order]
    lows, highs = (np.searchsorted(ids, text.document_ids, side) for side in ("left", "right"))

    def another_document(low: int, high: int) -> Document:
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
    """Yields the pairs of one pass over a document. Sentence n begins at token `starts[n]`.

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


def _single_texts(starts: Sequence[int], document: Document, room: int) -> Iterator[Spans]:
    """Yields as many whole sentences as fit. One that is too long goes on in the next record."""
    start, stop = starts[document[0]], starts[document[1]]
    while start < stop:
        end = starts[bisect.bisect_right(starts, start + room, document[0], document[1] + 1) - 1]
        if end <= start:
            end = start + room
        yield start, end, end, end, False
        start = end


def _cut_to_length(spans: np.ndarray, room: int, rng: np.random.Generator) -> np.ndarray:
    """Cuts pairs to fit. The longer text (B on a tie) loses tokens from either end at random."""
    a_lengths, b_lengths = spans[:, 1] - spans[:, 0], spans[:, 3] - spans[:, 2]
    a_kept = np.minimum(a_lengths, np.maximum(room - b_lengths, (room + 1) // 2))
    b_kept = np.minimum(b_lengths, room - a_kept)
    a_starts = spans[:, 0] + rng.binomial(a_lengths - a_kept, 0.5)
    b_starts = spans[:, 2] + rng.binomial(b_lengths - b_kept, 0.5)
    return np.stack([a_starts, a_starts + a_kept, b_starts, b_starts + b_kept, spans[:, 4]], 1)


def lay_out(tokens: np.ndarray, spans: np.ndarray, options: RecordOptions) -> dict[str, np.ndarray]:
    """Makes padded rows of [CLS] A [SEP] B [SEP], or without B: all features but `masked_lm_*`.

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
    if vocabulary.template.cls_is_last:
        input_ids[:, :-1] = input_ids[:, 1:]
        input_ids[rows, lengths - 1] = vocabulary.cls_id
    return {
        "input_ids": input_ids,
        "input_mask": real.view(np.uint8),
        "segment_ids": (real & second).view(np.uint8),
        "next_sentence_labels": is_random[:, None],
    }
