"""Makes each update's inputs from nothing but the step and the place in the data.

Every worker forms the whole batch and computes only its own parts of it. So a batch has the same
members, and a loss the same denominator, however many workers there are.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays, FixedShape, Shapes, fill_rows, round_up
from bert_tf.objectives.objective import TrainedTask
from bert_tf.runtime.cluster import Cluster
from bert_tf.training.optimizer import bias_correction
from bert_tf.training.run import Job, TrainingData
from bert_tf.training.steps import Step

# The hidden size from which less padding repays the compiling of more shapes.
_WORTH_TRIMMING = 512
# Whole steps that a GPU gets before the host waits for it, and looks for a signal to stop.
_STEPS_AT_ONCE = 20
_SAMPLE_EXAMPLES, _LEAST_SAMPLE_BATCHES = 6400, 50


def check_split(job: Job, cluster: Cluster) -> None:
    batch, micro_batches = job.options.train_batch_size, job.options.gradient_accumulation_steps
    parts, evenly = cluster.replicas * micro_batches, cluster.options.on_tpu
    if parts > batch or (evenly and batch % parts):
        raise UserError(
            f"--train_batch_size={batch} cannot be split"
            f"{' evenly' if evenly else ''} among "
            f"{cluster.replicas} replicas and --gradient_accumulation_steps={micro_batches}."
        )


def calls(
    job: Job, cluster: Cluster, first_step: int, examples_seen: int
) -> Generator[list[Step], None, None]:
    """The steps of each call to the devices. The next are made while those work on these."""
    num_parts = cluster.replicas * job.options.gradient_accumulation_steps
    pack: Callable[[Parts], list[Arrays]]
    if cluster.compiles_whole_steps:
        pack = choose_shapes(job.task, job.data, num_parts, job.options.train_batch_size).pack
        at_once = cluster.options.iterations_per_loop if cluster.options.on_tpu else _STEPS_AT_ONCE
    else:
        shapes = Shapes(few=True, trimmed=job.plan.config.hidden_size >= _WORTH_TRIMMING)
        pack, at_once = functools.partial(_pack_each, job.task, shapes), 1
    batches = job.data.batches(examples_seen)
    made = (
        [_make_step(job, number, pack(_split(next(batches), num_parts))) for number in numbers]
        for numbers in _spans(job, first_step, at_once)
    )
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(next, made, None)
        while steps := ahead.result():
            ahead = pool.submit(next, made, None)
            yield steps


# JOINED: The few shapes that a run packs all its batches into, when each costs a whole
# compilation.

# The parts of one batch, one for each replica and micro-batch. They all get the same shape.
Parts = Sequence[Arrays]


class ShapeBuckets:
    """It is chosen for a sample of batches, to hold all of them in the least padding."""

    def __init__(self, task: TrainedTask, sample: Iterable[Parts], max_seq_length: int) -> None:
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


def choose_shapes(
    task: TrainedTask, data: TrainingData, num_parts: int, batch_size: int
) -> ShapeBuckets:
    """From the run's first batches, wherever it resumes: a batch's shape decides its dropout."""
    count = max(_SAMPLE_EXAMPLES // batch_size, _LEAST_SAMPLE_BATCHES)
    sample = (_split(batch, num_parts) for batch in itertools.islice(data.batches(0), count))
    return ShapeBuckets(task, sample, data.max_seq_length)


def _spans(job: Job, start: int, longest: int) -> Iterator[range]:
    """A call ends wherever the weights or the metrics are needed."""
    for end in range(start + 1, job.last_step + 1):
        is_due = job.saves_at(end) or job.validates_at(end) or end % job.options.log_steps == 0
        if is_due or end - start == longest:
            yield range(start, end)
            start = end


def _split(batch: Arrays, num_parts: int) -> list[Arrays]:
    split = {key: np.array_split(array, num_parts) for key, array in batch.items()}
    return [{key: split[key][part] for key in split} for part in range(num_parts)]


def _pack_each(task: TrainedTask, shapes: Shapes, parts: Parts) -> list[Arrays]:
    return [task.pack(part, shapes) for part in parts]


def _make_step(job: Job, number: int, parts: list[Arrays]) -> Step:
    seeds = np.random.SeedSequence([job.options.random_seed, number]).generate_state(len(parts))
    correction = bias_correction(number) if job.schedule.adam_bias_correction else 1.0
    return Step(parts, seeds, job.schedule.rate(number), correction)


MOST_SHAPES = 4
_ROW_STEP = 8  # Matrix units work on multiples of 8.
_LENGTHS_TRIED = 12
_SLOT_STEP = 32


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
