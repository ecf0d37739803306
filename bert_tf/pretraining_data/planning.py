"""Deals shuffled bundles into blocks for the workers, and refuses records that cannot be made."""

import dataclasses
import heapq
import itertools
import shutil
from collections.abc import Iterator

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.pretraining_data.documents import BundleEntry
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.shards import Shards

# Some 9,000 records from some hundred documents. It bounds a worker's memory.
BLOCK_TOKENS = 1_000_000
ENTRY_TYPE = np.dtype([(name, np.int64) for name in BundleEntry._fields])


@dataclasses.dataclass(frozen=True)
class Block:
    """A worker's job: rows of the bundles' table. The last `donors` only supply random texts."""

    number: int
    held_out: bool
    bundles: list[int]
    donors: int


def sampling_factors(sizes: np.ndarray, exponent: float) -> np.ndarray:
    """What to multiply each language by, so that its share is in proportion to size^exponent."""
    weights = (sizes / sizes.max()) ** exponent * (sizes > 0)
    return np.asarray(weights / weights.sum() * sizes.sum() / np.maximum(sizes, 1))


def check_table(table: np.ndarray, options: RecordOptions) -> None:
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


def expected_tokens(table: np.ndarray, options: RecordOptions) -> int:
    return int(np.sum(table["tokens"] * np.where(table["held_out"], 1, options.dupe_factor)))


def plan_blocks(table: np.ndarray, options: RecordOptions) -> Iterator[Block]:
    """Blocks for all passes over a table of `BundleEntry` rows. Held-out text gets one pass."""
    numbers = itertools.count()
    # A short document fills a whole record, however few its tokens.
    stretches = table["last_document"] - table["first_document"] + 1
    for held_out, passes in ((False, options.dupe_factor), (True, 1)):
        share = options.eval_fraction if held_out else 1 - options.eval_fraction
        rows = np.flatnonzero((table["held_out"] == held_out) & (table["tokens"] > 0))
        if not len(rows):
            continue
        costs = table["tokens"] + stretches * share * options.max_seq_length
        rng = np.random.default_rng([options.random_seed, held_out, 1])
        order = _mixed_order(table, rows, passes, options.sampling_exponent, rng)
        while bundles := _take(order, costs):
            donors = _donors(table, rows, bundles, rng) if options.sentence_pairs else []
            yield Block(next(numbers), held_out, bundles + donors, len(donors))


def _take(order: Iterator[int], costs: np.ndarray) -> list[int]:
    bundles, cost = [], 0
    for row in order:
        bundles.append(row)
        cost += costs[row]
        if cost >= BLOCK_TOKENS:
            break
    return bundles


def _mixed_order(
    table: np.ndarray, rows: np.ndarray, passes: int, exponent: float, rng: np.random.Generator
) -> Iterator[int]:
    """Every language runs through its own shuffled passes, at a pace that ends them together."""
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
    """Bundles of other documents, for the random texts of a block that one document fills."""

    def has_others(entries: np.ndarray) -> np.ndarray:
        first = table[bundles[0]]
        return np.asarray(
            (entries["file"] != first["file"])
            | (entries["first_document"] != first["first_document"])
            | (entries["last_document"] != first["first_document"])
        )

    if has_others(table[bundles]).any():
        return []
    others = rows[has_others(table[rows])]
    return list(rng.choice(others, min(len(others), 16), replace=False).tolist())


_BYTES_OF_NAMES = 180  # A record's frame and the names of its features.


def check_disk_space_for_table(table: np.ndarray, options: RecordOptions, drafts: Shards) -> None:
    """Checks the disk space for the records of a table of `BundleEntry` rows."""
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
            f"--dupe_factor={options.dupe_factor} would write {_spell(size)} of records or more, "
            f"but {min(folders)} has {_spell(free)} free. Lower it, or make room."
        )


def _spell(size: int) -> str:
    units = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3}
    unit = next((unit for unit, amount in units.items() if size >= 10 * amount), "kB")
    return f"{size // units[unit]:,} {unit}"
