"""Refuses records that cannot fit on the disk, before the first is written."""

import shutil

import numpy as np

from bert_tf.errors import UserError
from bert_tf.records.options import RecordOptions
from bert_tf.records.shards import Shards

_BYTES_OF_NAMES = 180  # A record's frame and the names of its features.


def check_for_table(table: np.ndarray, options: RecordOptions, drafts: Shards) -> None:
    """`table` has a `BundleEntry` for each bundle."""
    train = table[table["held_out"] == 0]
    tokens = int(train["tokens"].sum())
    # A bundle stores an int32 for each token, and one for each break between sentences.
    check(tokens, int(train["size"].sum()) // 4 - tokens, options, drafts)


def check(tokens: int, sentences: int, options: RecordOptions, drafts: Shards) -> None:
    """The estimate is low, so as to refuse nothing that would fit."""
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
