"""Makes each update's inputs from nothing but the step and the place in the data.

Every worker forms the whole batch and computes only its own micro-batches. So a batch has the same
members, and a loss the same denominator, however many workers there are.
"""

import dataclasses
import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays, FixedShape, Shapes, fill_rows, round_up
from bert_tf.objectives.objective import Objectives
from bert_tf.runtime.cluster import Cluster
from bert_tf.training.optimizer import bias_correction
from bert_tf.training.run import Run
from bert_tf.training.steps import Step

# The hidden size from which less padding repays the compiling of more shapes.
_WORTH_TRIMMING = 512
# Whole steps that a GPU gets before the host waits for it, and looks for a signal to stop.
_STEPS_AT_ONCE = 20
_SAMPLE_EXAMPLES, _LEAST_SAMPLE_BATCHES = 6400, 50

MOST_SHAPES = 4
_ROW_STEP = 8  # Matrix units work on multiples of 8.
_LENGTHS_TRIED = 12
_SLOT_STEP = 32

# One batch, split among the replicas and the steps of gradient accumulation.
MicroBatches = Sequence[Arrays]


class Feeder:
    """Splits and packs a run's batches, and gives each its dropout seeds and learning rate."""

    def __init__(self, run: Run, objectives: Objectives, cluster: Cluster) -> None:
        self._run, self._objectives, self._cluster = run, objectives, cluster
        size, accumulated = run.options.train_batch_size, run.options.gradient_accumulation_steps
        self._num_micro_batches, evenly = cluster.replicas * accumulated, cluster.options.on_tpu
        if self._num_micro_batches > size or (evenly and size % self._num_micro_batches):
            raise UserError(
                f"--train_batch_size={size} cannot be split{' evenly' if evenly else ''} among "
                f"{cluster.replicas} replicas and --gradient_accumulation_steps={accumulated}."
            )

    def steps(self, first_step: int, examples_seen: int) -> Generator[list[Step], None, None]:
        """Yields the steps that the devices run at once. A thread makes the next meanwhile."""
        pack = self.choose_buckets().pack if self._cluster.compiles_whole_steps else self._pack
        packed = map(pack, self.batches(examples_seen))
        made = ([self._step(n, next(packed)) for n in span] for span in self._spans(first_step))
        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(next, made, None)
            while steps := ahead.result():
                ahead = pool.submit(next, made, None)
                yield steps

    def batches(self, examples_seen: int) -> Iterator[MicroBatches]:
        """Returns the padded batches from that place in the data, prepared and split."""
        examples, options = self._run.batches, self._run.options
        assert examples is not None
        batches = examples.repeat(options.train_batch_size, examples_seen, options.shuffle_seed)
        return map(self._split, self._objectives.batches(batches, examples_seen))

    def choose_buckets(self) -> "ShapeBuckets":
        """Fits shapes to the run's first batches, even on resuming: a shape decides the dropout."""
        count = max(_SAMPLE_EXAMPLES // self._run.options.train_batch_size, _LEAST_SAMPLE_BATCHES)
        sample = itertools.islice(self.batches(0), count)
        return ShapeBuckets(self._objectives, sample, self._run.max_seq_length)

    def _split(self, batch: Arrays) -> MicroBatches:
        split = {key: np.array_split(batch[key], self._num_micro_batches) for key in batch}
        return [{key: split[key][n] for key in split} for n in range(self._num_micro_batches)]

    def _pack(self, batch: MicroBatches) -> list[Arrays]:
        shapes = Shapes(few=True, trimmed=self._run.plan.config.hidden_size >= _WORTH_TRIMMING)
        return [self._objectives.pack(examples, shapes) for examples in batch]

    def _spans(self, start: int) -> Iterator[range]:
        """Yields ranges of steps, which end wherever a callback needs the weights or metrics."""
        run, devices, longest = self._run, self._cluster.options, 1
        if self._cluster.compiles_whole_steps:
            longest = devices.iterations_per_loop if devices.on_tpu else _STEPS_AT_ONCE
        for end in range(start + 1, run.last_step + 1):
            is_due = run.logs_at(end) or run.saves_at(end) or run.evaluates_at(end)
            if is_due or end - start == longest:
                yield range(start, end)
                start = end

    def _step(self, number: int, batch: list[Arrays]) -> Step:
        seeds = np.random.SeedSequence([self._run.options.random_seed, number])
        schedule = self._run.schedule
        correction = bias_correction(number) if schedule.adam_bias_correction else 1.0
        return Step(batch, seeds.generate_state(len(batch)), schedule.rate(number), correction)


class ShapeBuckets:
    """The few shapes that a run packs all its batches into, when each costs a whole compilation.

    They are chosen to hold a sample of batches in the least padding.
    """

    def __init__(
        self, objectives: Objectives, sample: Iterable[MicroBatches], max_seq_length: int
    ) -> None:
        self._objectives, self._longest_row = objectives, round_up(max_seq_length, _ROW_STEP)
        lengths, slots = [], 0
        for batch in sample:
            lengths.append(_lengths(batch))
            slots = max(slots, self._slots(self._pack_all(batch, Shapes(few=True))))
        self.shapes = [
            FixedShape(rows, length, round_up(slots, _SLOT_STEP), max_seq_length)
            for rows, length in _least_padding(lengths)
        ]

    def pack(self, batch: MicroBatches) -> list[Arrays]:
        """Packs all the micro-batches into the same shape."""
        shape = self._smallest_fitting(_lengths(batch))
        packed = self._pack_all(batch, Shapes(fixed=shape))
        if (slots := self._slots(packed)) > max(shape.slots, len(batch[0]["input_ids"])):
            packed = self._pack_all(batch, Shapes(fixed=dataclasses.replace(shape, slots=slots)))
        return packed

    def _pack_all(self, batch: MicroBatches, shapes: Shapes) -> list[Arrays]:
        return [self._objectives.pack(examples, shapes) for examples in batch]

    def _smallest_fitting(self, lengths: list[list[int]]) -> FixedShape:
        for shape in self.shapes:
            if _rows_needed(lengths, shape.row_length) <= shape.rows:
                return shape
        # An outlier. Its shape is roomy, so that the next one is likely to share it.
        largest = self.shapes[-1]
        rows = largest.rows * largest.row_length // self._longest_row
        while rows < _rows_needed(lengths, self._longest_row):
            rows += rows // 4 + 1
        return dataclasses.replace(largest, rows=rows, row_length=self._longest_row)

    def _slots(self, packed: MicroBatches) -> int:
        """Returns the longest list that a loss is summed over, such as the masked tokens'."""
        terms = self._objectives.loss_terms.values()
        return max(len(batch[term.weights_key]) for batch in packed for term in terms)


def _least_padding(batches: list[list[list[int]]]) -> list[tuple[int, int]]:
    """Returns each shape's rows and row length, the smallest first. Each is improved in turn."""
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


def _rows_needed(lengths: list[list[int]], row_length: int) -> float:
    if max(map(max, lengths)) > row_length:
        return np.inf
    return max(len(fill_rows(each, row_length)) for each in lengths)


def _lengths(batch: MicroBatches) -> list[list[int]]:
    """The number of tokens in each example of each micro-batch."""
    return [np.count_nonzero(examples["input_mask"], axis=1).tolist() for examples in batch]
