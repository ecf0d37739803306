"""Makes each update's inputs from nothing but the step and the place in the data.

Every worker forms the whole batch and computes only its own parts of it. So a batch has the same
members, and a loss the same denominator, however many workers there are.
"""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bert_tf.data.packing import Arrays, Shapes
from bert_tf.errors import UserError
from bert_tf.runtime.cluster import Cluster
from bert_tf.training.job import Job
from bert_tf.training.optimizer import bias_correction
from bert_tf.training.step import Step

# The hidden size from which less padding repays the compiling of more shapes.
_WORTH_TRIMMING = 512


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
    on_tpu = cluster.options.on_tpu
    shapes = Shapes(
        few=True,
        trimmed=job.plan.config.hidden_size >= _WORTH_TRIMMING,
        fixed_length=job.data.max_seq_length if on_tpu else None,
    )
    num_parts = cluster.replicas * job.options.gradient_accumulation_steps
    batches = job.data.batches(examples_seen)
    made = (
        [_make_step(job, number, next(batches), num_parts, shapes) for number in numbers]
        for numbers in _spans(job, first_step, cluster.options.iterations_per_loop if on_tpu else 1)
    )
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(next, made, None)
        while steps := ahead.result():
            ahead = pool.submit(next, made, None)
            yield steps


def _spans(job: Job, start: int, longest: int) -> Iterator[range]:
    """A call ends wherever the weights are needed."""
    for end in range(start + 1, job.last_step + 1):
        if end - start == longest or job.saves_at(end) or job.validates_at(end):
            yield range(start, end)
            start = end


def _make_step(job: Job, number: int, batch: Arrays, num_parts: int, shapes: Shapes) -> Step:
    split = {key: np.array_split(array, num_parts) for key, array in batch.items()}
    parts = [{key: split[key][part] for key in split} for part in range(num_parts)]
    return Step(
        parts=[job.task.pack(part, shapes) for part in parts],
        seeds=np.random.SeedSequence([job.options.random_seed, number]).generate_state(num_parts),
        rate=job.schedule.rate(number),
        correction=bias_correction(number) if job.schedule.adam_bias_correction else 1.0,
    )
