"""The few shapes that a run packs all its batches into, when each costs a whole compilation."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import numpy as np

from bert_tf.data.packing import Arrays, FixedShape, Shapes, fill_rows, round_up
from bert_tf.training.objective import Objective

MOST_SHAPES = 4
_ROW_STEP = 8  # Matrix units work on multiples of 8.
_LENGTHS_TRIED = 12
_SLOT_STEP = 32

# The parts of one batch, one for each replica and micro-batch. They all get the same shape.
Parts = Sequence[Arrays]


class ShapeMenu:
    """It is chosen for a sample of batches, to hold all of them in the least padding."""

    def __init__(self, task: Objective, sample: Iterable[Parts], max_seq_length: int) -> None:
        self._task, self._longest_row = task, round_up(max_seq_length, _ROW_STEP)
        batches, slots = [], 0
        for parts in sample:
            batches.append(_lengths(parts))
            slots = max(slots, self._slots([task.pack(part, Shapes(few=True)) for part in parts]))
        self.shapes = [
            FixedShape(rows, length, round_up(slots, _SLOT_STEP), max_seq_length)
            for rows, length in _least_padding(batches)
        ]

    def pack(self, parts: Parts) -> list[Arrays]:
        shape = self._smallest_fitting(_lengths(parts))
        packed = [self._task.pack(part, Shapes(fixed=shape)) for part in parts]
        if (slots := self._slots(packed)) > max(shape.slots, len(parts[0]["input_ids"])):
            shape = dataclasses.replace(shape, slots=slots)
            packed = [self._task.pack(part, Shapes(fixed=shape)) for part in parts]
        return packed

    def _smallest_fitting(self, batch: list[list[int]]) -> FixedShape:
        for shape in self.shapes:
            if _rows_needed(batch, shape.row_length) <= shape.rows:
                return shape
        # An outlier. Its shape is roomy, so that the next one is likely to share it.
        largest = self.shapes[-1]
        rows = largest.rows * largest.row_length // self._longest_row
        while rows < _rows_needed(batch, self._longest_row):
            rows += rows // 4 + 1
        return dataclasses.replace(largest, rows=rows, row_length=self._longest_row)

    def _slots(self, packed: Parts) -> int:
        """The longest list that a loss is summed over, such as that of the masked tokens."""
        terms = self._task.loss_terms.values()
        return max(len(part[term.weights_key]) for part in packed for term in terms)


def _least_padding(batches: list[list[list[int]]]) -> list[tuple[int, int]]:
    """Rows and row length of each shape, the smallest first. Each in turn is made the best one."""
    longest = [max(map(max, batch)) for batch in batches]
    spread = np.linspace(min(longest), max(longest) + 4 * _ROW_STEP, _LENGTHS_TRIED)
    lengths = {round_up(int(length), _ROW_STEP) for length in (*spread, max(longest))}
    needed = {n: np.array([_rows_needed(batch, n) for batch in batches]) for n in sorted(lengths)}
    options = [(int(r), n) for n, rows in needed.items() for r in np.unique(rows) if r < np.inf]
    # [options, batches]: the tokens that a batch takes in that shape, if it fits.
    costs = np.array([np.where(needed[n] <= rows, rows * n, np.inf) for rows, n in options])
    chosen = [int(costs.sum(axis=1).argmin())] * MOST_SHAPES
    for _ in range(4 * MOST_SHAPES):
        others = chosen[1:]
        chosen = [*others, int(np.minimum(costs, costs[others].min(axis=0)).sum(axis=1).argmin())]
    return sorted({options[number] for number in chosen}, key=math.prod)


def _rows_needed(batch: list[list[int]], row_length: int) -> float:
    if max(map(max, batch)) > row_length:
        return np.inf
    return max(len(fill_rows(lengths, row_length)) for lengths in batch)


def _lengths(parts: Parts) -> list[list[int]]:
    return [np.count_nonzero(part["input_mask"], axis=1).tolist() for part in parts]
