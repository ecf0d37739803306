"""Teacher and student side by side: their scores, agreement, sizes and speeds."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.runtime.runner import Runner
from bert_tf.tasks.distill import targets
from bert_tf.tasks.distill.targets import Kind
from bert_tf.tasks.fine_tuning.task import FineTuningTask
from bert_tf.tasks.task import Encoded, Task
from bert_tf.training.options import EvaluationOptions

_WARM_UP_SEQUENCES = 4


class Measured(NamedTuple):
    rows: list[np.ndarray]
    figures: dict[str, float]


def measure(
    kind: Kind, task: Task, runner: Runner, examples: Sequence[Any], are_labelled: bool
) -> Measured:
    """The speed is that of one pass from texts to results, once the graph has been traced."""
    started = time.perf_counter()
    encoded = task.encode(examples)
    seconds = time.perf_counter() - started
    _warm_up(runner, encoded)
    started = time.perf_counter()
    predictions = task.predict(runner, encoded)
    seconds += time.perf_counter() - started
    figures = {}
    if are_labelled and isinstance(task, FineTuningTask):
        scores = task.score(encoded, predictions, EvaluationOptions.eval_batch_size).scores
        figures[task.metric] = scores[task.metric]
    figures["weights"] = runner.model.count_params()
    figures["examples_per_second"] = len(examples) / seconds
    return Measured(targets.as_rows(kind, predictions.outputs, encoded.sequences), figures)


def _warm_up(runner: Runner, encoded: Encoded) -> None:
    runner.run_padded(
        encoded.sequences.take(np.arange(len(encoded.sequences))[:_WARM_UP_SEQUENCES])
    )


def side_by_side(kind: Kind, teacher: Measured, student: Measured) -> dict[str, float]:
    figures = {"agreement": targets.agreement(kind, teacher.rows, student.rows)}
    for role, measured in (("teacher", teacher), ("student", student)):
        figures |= {f"{role}_{name}": value for name, value in measured.figures.items()}
    return figures


def as_table(figures: Mapping[str, float]) -> str:
    lines = [f"{'':22}{'teacher':>14}{'student':>14}{'ratio':>9}"]
    for name in (key.removeprefix("teacher_") for key in figures if key.startswith("teacher_")):
        first, second = figures[f"teacher_{name}"], figures[f"student_{name}"]
        form = {"weights": ",.0f", "examples_per_second": ",.1f"}.get(name, ".4f")
        ratio = f"{second / first:9.3f}" if first else ""
        lines.append(f"{name:22}{first:14{form}}{second:14{form}}{ratio}")
    return "\n".join([*lines, f"{'agreement':36}{figures['agreement']:14.4f}"])
