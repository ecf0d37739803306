"""Makes each update's inputs from nothing but the step and the place in the data.

Every worker forms the whole batch and computes only its own parts of it. So a batch has the same
members, and a loss the same denominator, however many workers there are.
"""

import functools
import itertools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bert_tf.data.packing import Arrays, Shapes
from bert_tf.errors import UserError
from bert_tf.runtime.cluster import Cluster
from bert_tf.training.job import Job, TrainingData
from bert_tf.training.objective import Objective
from bert_tf.training.optimizer import bias_correction
from bert_tf.training.shape_menu import Parts, ShapeMenu
from bert_tf.training.step import Step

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


def choose_shapes(
    task: Objective, data: TrainingData, num_parts: int, batch_size: int
) -> ShapeMenu:
    """From the run's first batches, wherever it resumes: a batch's shape decides its dropout."""
    count = max(_SAMPLE_EXAMPLES // batch_size, _LEAST_SAMPLE_BATCHES)
    sample = (_split(batch, num_parts) for batch in itertools.islice(data.batches(0), count))
    return ShapeMenu(task, sample, data.max_seq_length)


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


def _pack_each(task: Objective, shapes: Shapes, parts: Parts) -> list[Arrays]:
    return [task.pack(part, shapes) for part in parts]


def _make_step(job: Job, number: int, parts: list[Arrays]) -> Step:
    seeds = np.random.SeedSequence([job.options.random_seed, number]).generate_state(len(parts))
    correction = bias_correction(number) if job.schedule.adam_bias_correction else 1.0
    return Step(parts, seeds, job.schedule.rate(number), correction)
