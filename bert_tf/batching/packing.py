"""Packs padded examples into few full rows, so that the model's work follows the real tokens."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

Arrays = dict[str, np.ndarray]

IGNORE_INDEX = -1  # In `token_targets`, a token that no head looks at.
PADDING_LOGIT = np.float32(-1e9)  # Keeps an answer from starting or ending in the padding.
KEYS = ("input_ids", "segment_ids", "input_mask", "position_ids", "cls_positions")
DECODER_KEYS = ("decoder_input_ids", "decoder_input_mask", "decoder_position_ids")

# Training compiles kernels for each shape, so its rows come in few lengths.
_TRAINING_ROW_STEP = 64
_TRIM_STEP = 4


@dataclasses.dataclass(frozen=True)
class FixedShape:
    """The one shape of a batch. `slots` is the size of a list, such as the masked tokens'."""

    rows: int
    row_length: int
    slots: int
    max_seq_length: int


@dataclasses.dataclass(frozen=True)
class Shapes:
    """How freely a batch may be shaped: at will, in `few` ways, in one `fixed` way, or `flat`.

    `trimmed` shortens the rows of `few` shapes as far as their number allows. That halves the
    padding, for about three times as many shapes. Untrimmed rows come in multiples of `rows_step`.
    A `flat` batch is one row without any padding, for an inference engine.
    """

    few: bool = False
    trimmed: bool = False
    fixed: FixedShape | None = None
    rows_step: int = 1
    flat: bool = False

    @property
    def for_training(self) -> bool:
        return self.few or self.fixed is not None

    def slots(self, used: int, step: int) -> int:
        """Sizes a list with `used` entries. With `few` shapes, it is a multiple of `step`."""
        if self.fixed:
            step = self.fixed.slots
        elif not self.few:
            step = 1
        return round_up(max(used, 1), step)


def round_up(number: int, step: int) -> int:
    return number + -number % step


def fill_rows(lengths: Sequence[int], row_length: int) -> list[list[int]]:
    """Assigns examples to rows: the longest one left, and those that best fill the rest."""
    left = sorted(range(len(lengths)), key=lambda example: -lengths[example])
    rows = []
    while left:
        row = [left.pop(0)]
        room = row_length - lengths[row[0]]
        # Subset sum: bit n of sums[k] says that some of the first k examples add up to n.
        sums, fitting = [1], (2 << room) - 1
        for example in left:
            if sums[-1] >> room:
                break
            sums.append((sums[-1] | sums[-1] << lengths[example]) & fitting)
        total = sums[-1].bit_length() - 1
        for index in reversed(range(len(sums) - 1)):
            if not sums[index] >> total & 1:
                row.append(left.pop(index))
                total -= lengths[row[-1]]
        rows.append(row)
    return rows


def _best_layout(lengths: list[int], shapes: Shapes) -> tuple[int, list[list[int]]]:
    """Chooses the length of a row, and the examples in each."""
    if fixed := shapes.fixed:
        rows = fill_rows(lengths, fixed.row_length)
        return fixed.row_length, rows + [[]] * (fixed.rows - len(rows))
    if shapes.flat:
        return sum(lengths), [list(range(len(lengths)))]
    longest = max(lengths)
    if shapes.few:
        length = round_up(longest, _TRAINING_ROW_STEP)
        rows = fill_rows(lengths, length)
        while shapes.trimmed and length - _TRIM_STEP >= longest:
            if len(tighter := fill_rows(lengths, length - _TRIM_STEP)) > len(rows):
                break
            length, rows = length - _TRIM_STEP, tighter
        return length, rows if shapes.trimmed else rows + [[]] * (-len(rows) % shapes.rows_step)
    candidates = range(longest, longest + 64, 8)
    layouts = [(length, fill_rows(lengths, length)) for length in candidates]
    return min(layouts, key=lambda layout: layout[0] * len(layout[1]))


def pack(examples: Mapping[str, np.ndarray], shapes: Shapes) -> Arrays:
    """Lays examples side by side in rows, as [rows, row_length] arrays.

    It takes `input_ids`, `input_mask` and `segment_ids` [examples, length], padded at the end. In
    the result `input_mask` numbers a row's examples from 1, which keeps attention within each,
    `position_ids` start again for each, and `cls_positions` [examples] says where each starts,
    counting along all rows.
    """
    lengths = np.count_nonzero(examples["input_mask"], axis=1).tolist()
    return pack_as(examples, *_best_layout(lengths, shapes))


def pack_as(examples: Mapping[str, np.ndarray], row_length: int, rows: list[list[int]]) -> Arrays:
    """As `pack`, with a given layout: `rows` has the examples of each row."""
    real = examples["input_mask"] != 0
    lengths = real.sum(axis=1).tolist()
    starts = np.zeros(len(lengths), np.int32)
    numbers = np.zeros(len(lengths), np.int32)
    for row_number, row in enumerate(rows):
        start = row_number * row_length
        for number, example in enumerate(row, 1):
            starts[example], numbers[example] = start, number
            start += lengths[example]

    example_of, position_of = np.nonzero(real)
    slots = starts[example_of] + position_of

    def lay_out(values: np.ndarray) -> np.ndarray:
        packed = np.zeros(len(rows) * row_length, np.int32)
        packed[slots] = values
        return packed.reshape(len(rows), row_length)

    return {
        "input_ids": lay_out(examples["input_ids"][real]),
        "segment_ids": lay_out(examples["segment_ids"][real]),
        "input_mask": lay_out(numbers[example_of]),
        "position_ids": lay_out(position_of),
        "cls_positions": starts,
    }


def marked_tokens(examples: Arrays, batch: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Finds each token that `token_targets` marks: its example, and its packed position."""
    example_index, places = np.nonzero(examples["token_targets"] != IGNORE_INDEX)
    positions = batch["cls_positions"][example_index] + places
    return example_index.astype(np.int32), positions.astype(np.int32)


def token_grid(examples: Arrays, batch: Arrays, width: int | None = None) -> Arrays:
    """Says where each example's tokens lie in the packed `batch`, as [examples, width]."""
    lengths = examples["input_mask"].sum(axis=1)
    offsets = np.arange(width or lengths.max())
    is_token = offsets < lengths[:, None]
    positions = np.where(is_token, batch["cls_positions"][:, None] + offsets, 0)
    return {"token_positions": positions.astype(np.int32), "is_token": is_token}


def in_slots(values: np.ndarray, size: int, dtype: type) -> np.ndarray:
    """Pads a list with zeros to `size` entries."""
    return np.pad(values, (0, size - len(values))).astype(dtype)
