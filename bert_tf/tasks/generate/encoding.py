"""Batches of sources with their targets, packed so that both sides fill their rows."""

import dataclasses
import hashlib
import math
from collections.abc import Iterator

import numpy as np

from bert_tf.batching import packing
from bert_tf.batching.packing import DECODER_KEYS, Arrays, Shapes, round_up
from bert_tf.batching.sequences import Sequences, batch_members

# Training compiles kernels for each shape, so sizes come in steps.
_ROWS_STEP, _LABEL_STEP = 4, 64
_SHORT_STEPS, _LONG_STEPS = (8, 8), (64, 32)  # For the rows of sources and of targets.
_SHORT_ROW = 64  # Longer rows are easier to fill evenly, and cost more in attention.
_LONG_ROW = 128
_ROOM = 1.1


@dataclasses.dataclass(frozen=True)
class Pairs:
    """Training examples: each target, with the source that its `example_index` names."""

    sources: Sequences
    targets: Sequences

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def fingerprint(self) -> str:
        both = self.sources.fingerprint + self.targets.fingerprint
        return hashlib.sha256(both.encode() + self.targets.example_index.tobytes()).hexdigest()[:16]

    def take(self, chosen: np.ndarray) -> Arrays:
        targets = self.targets.take(chosen)
        return {
            **self.sources.take(self.targets.example_index[chosen]),
            # The decoder reads a target without its [SEP], and predicts it without its [CLS].
            "decoder_input_ids": targets["input_ids"][:, :-1],
            "decoder_input_mask": targets["input_mask"][:, 1:],
            "labels": targets["input_ids"][:, 1:],
        }

    def repeat(self, batch_size: int, skip: int, seed: int | None) -> Iterator[Arrays]:
        return map(self.take, batch_members(len(self), batch_size, skip, seed))


def pack_pairs(examples: Arrays, shapes: Shapes) -> Arrays:
    """Packs a batch of `Pairs`, with a source and its target in rows of the same number.

    `label_positions` says where the decoder predicts each of `labels`, along all its rows.
    """
    real = examples["decoder_input_mask"] != 0
    lengths = np.stack([examples["input_mask"].sum(axis=1), real.sum(axis=1)], axis=1)
    rows, fullest = _even_rows(lengths, _row_count(lengths[:, 0], shapes))
    source_length, target_length = _row_lengths(fullest, shapes)
    targets = {
        "input_ids": examples["decoder_input_ids"],
        "input_mask": real,
        "segment_ids": np.zeros_like(real),
    }
    packed = packing.pack_as(targets, target_length, rows)
    example_index, places = np.nonzero(real)
    slots = shapes.slots(len(example_index), _LABEL_STEP)
    positions = packed["cls_positions"][example_index] + places
    return {
        **packing.pack_as(examples, source_length, rows),
        **{key: packed[key.removeprefix("decoder_")] for key in DECODER_KEYS},
        "label_positions": packing.in_slots(positions, slots, np.int32),
        "labels": packing.in_slots(examples["labels"][real], slots, np.int32),
        "label_weights": packing.in_slots(np.ones(len(example_index)), slots, np.float32),
    }


def _row_count(source_lengths: np.ndarray, shapes: Shapes) -> int:
    """Chooses how many rows to spread the examples over."""
    if shapes.fixed:
        return shapes.fixed.rows
    longest, total = int(source_lengths.max()), int(source_lengths.sum())
    if longest > _LONG_ROW:  # With only one or two examples in a row, some room is always left.
        count = math.ceil(_ROOM * total / round_up(longest, _LONG_STEPS[0]))
        return min(round_up(count, 2), len(source_lengths))
    count = max(total // max(longest, _SHORT_ROW), 1)
    return count - count % _ROWS_STEP if count > 2 * _ROWS_STEP else count


def _even_rows(lengths: np.ndarray, count: int) -> tuple[list[list[int]], list[int]]:
    """Spreads examples of `lengths` [examples, 2] over rows, each to the emptiest, largest first.

    Also returns the most source tokens and the most target tokens in a row.
    """
    rows: list[list[int]] = [[] for _ in range(count)]
    loads, shares = np.zeros((count, 2), int), 1 / lengths.sum(axis=0)
    for example in np.argsort(-(lengths * shares).max(axis=1), kind="stable").tolist():
        row = ((loads + lengths[example]) * shares).max(axis=1).argmin()
        rows[row].append(example)
        loads[row] += lengths[example]
    return rows, loads.max(axis=0).tolist()


def _row_lengths(needed: list[int], shapes: Shapes) -> list[int]:
    """Rounds up the lengths of the sources' and the targets' rows, to few distinct shapes."""
    if fixed := shapes.fixed:  # Roomy enough for most batches. For the others, both grow.
        lengths = np.array([fixed.row_length, fixed.slots / fixed.rows]) * _ROOM
        while (lengths < needed).any():
            lengths *= 1.5
        needed = np.ceil(lengths).astype(int).tolist()
    steps = _LONG_STEPS if needed[0] > _LONG_ROW and not shapes.fixed else _SHORT_STEPS
    return list(map(round_up, needed, steps)) if shapes.for_training else needed
