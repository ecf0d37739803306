"""The result of an evaluation: its scores, and how they come about label by label."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class Breakdown:
    """Counts for each of `labels`, and a matrix with a row for each and with `columns`."""

    labels: Sequence[str]
    right: np.ndarray
    predicted: np.ndarray
    actual: np.ndarray
    matrix: np.ndarray
    columns: Sequence[str]

    @classmethod
    def of_classes(cls, labels: Sequence[str], actual: np.ndarray, predicted: np.ndarray) -> Self:
        matrix = np.zeros((len(labels), len(labels)), np.int64)
        np.add.at(matrix, (actual.astype(int), predicted), 1)
        return cls(labels, matrix.diagonal(), matrix.sum(0), matrix.sum(1), matrix, labels)

    @classmethod
    def of_counts(
        cls, labels: Sequence[str], right: np.ndarray, predicted: np.ndarray, actual: np.ndarray
    ) -> Self:
        """For labels that do not exclude one another, and for spans."""
        matrix = np.stack([right, actual - right, predicted - right], axis=1)
        return cls(labels, right, predicted, actual, matrix, ("found", "missed", "false alarm"))


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """`warning` is for a finished model. Early in training it would be a false alarm.

    `notes` say how the scores were computed. `metric` names the score that compares models.
    """

    scores: dict[str, float]
    breakdown: Breakdown | None = None
    warning: str | None = None
    notes: Sequence[str] = ()
    metric: str | None = None


def all_scores(evaluations: Mapping[str, Evaluation]) -> dict[str, float]:
    """Each set's scores with its suffix. The first set's also stand without one."""
    scores = dict(next(iter(evaluations.values())).scores)
    for suffix, evaluation in evaluations.items():
        scores.update({name + suffix: value for name, value in evaluation.scores.items()})
    return scores


def log_remarks(evaluations: Mapping[str, Evaluation]) -> None:
    for note in dict.fromkeys(note for each in evaluations.values() for note in each.notes):
        _log.info("%s", note)
    for warning in dict.fromkeys(filter(None, (each.warning for each in evaluations.values()))):
        _log.warning("%s", warning)


def as_reported(scores: Mapping[str, float], step: int) -> dict[str, float]:
    """What `eval_results.txt` holds: the step too, in order, and with the digits of float32."""
    rounded = {name: float(str(np.float32(value))) for name, value in scores.items()}
    return dict(sorted({**rounded, "global_step": step}.items()))


def format_scores(scores: Mapping[str, float]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in scores.items())


def precision_recall_f1(right: int, predicted: int, actual: int) -> tuple[float, float, float]:
    """Each is 0 where it would be 0 / 0."""
    return right / max(predicted, 1), right / max(actual, 1), 2 * right / max(predicted + actual, 1)


def write_label_report(breakdown: Breakdown, path: Path) -> None:
    lines = ["   #  precision  recall      f1  support  label\n"]
    counts = zip(breakdown.right, breakdown.predicted, breakdown.actual, strict=True)
    for number, (label, each) in enumerate(zip(breakdown.labels, counts, strict=True)):
        precision, recall, f1 = precision_recall_f1(*each)
        lines.append(f"{number:4}{precision:11.4f}{recall:8.4f}{f1:8.4f}{each[2]:9}  {label}\n")
    files.write_text(path, "".join(lines))
