"""The result of an evaluation, and the files that hold a run's scores."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger

_log = get_logger(__name__)

METRICS_FILE = "metrics.jsonl"


@dataclasses.dataclass(frozen=True)
class Breakdown:
    """How a score comes about: counts for each label, and a matrix [labels, columns]."""

    labels: Sequence[str]
    right: np.ndarray
    predicted: np.ndarray
    actual: np.ndarray
    matrix: np.ndarray
    columns: Sequence[str]

    @classmethod
    def of_classes(cls, labels: Sequence[str], actual: np.ndarray, predicted: np.ndarray) -> Self:
        """Makes the confusion matrix of each example's true and predicted class."""
        matrix = np.zeros((len(labels), len(labels)), np.int64)
        np.add.at(matrix, (actual.astype(int), predicted), 1)
        return cls(labels, matrix.diagonal(), matrix.sum(0), matrix.sum(1), matrix, labels)

    @classmethod
    def of_counts(
        cls, labels: Sequence[str], right: np.ndarray, predicted: np.ndarray, actual: np.ndarray
    ) -> Self:
        """Takes counts by label, for spans and for labels that do not exclude one another."""
        matrix = np.stack([right, actual - right, predicted - right], axis=1)
        return cls(labels, right, predicted, actual, matrix, ("found", "missed", "false alarm"))


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """One dev set's scores. `metric` names the one that compares models.

    `notes` say how they were computed. `warning` is shown only for a finished model.
    """

    scores: dict[str, float]
    breakdown: Breakdown | None = None
    warning: str | None = None
    notes: Sequence[str] = ()
    metric: str | None = None


def precision_recall_f1(right: int, predicted: int, actual: int) -> tuple[float, float, float]:
    """Returns the three scores. Each is 0 where it would be 0 / 0."""
    return right / max(predicted, 1), right / max(actual, 1), 2 * right / max(predicted + actual, 1)


def all_scores(evaluations: Mapping[str, Evaluation]) -> dict[str, float]:
    """Returns each set's scores with its suffix. The first set's also stand without one."""
    scores = dict(next(iter(evaluations.values())).scores)
    for suffix, evaluation in evaluations.items():
        scores.update({name + suffix: value for name, value in evaluation.scores.items()})
    return scores


def log_remarks(evaluations: Mapping[str, Evaluation]) -> None:
    """Logs each distinct note and warning once."""
    for note in dict.fromkeys(note for each in evaluations.values() for note in each.notes):
        _log.info("%s", note)
    for warning in dict.fromkeys(filter(None, (each.warning for each in evaluations.values()))):
        _log.warning("%s", warning)


def as_reported(scores: Mapping[str, float], step: int) -> dict[str, float]:
    """Returns what `eval_results.txt` holds: the step too, sorted, with the digits of float32."""
    rounded = {name: float(str(np.float32(value))) for name, value in scores.items()}
    return dict(sorted({**rounded, "global_step": step}.items()))


def format_scores(scores: Mapping[str, float]) -> str:
    return "".join(f"{name} = {value}\n" for name, value in scores.items())


def write_reports(
    folder: Path, scores: Mapping[str, float], evaluations: Mapping[str, Evaluation]
) -> None:
    """Writes `eval_results.txt`, and for each set its notes and its table of labels."""
    files.write_text(folder / "eval_results.txt", format_scores(scores))
    for suffix, each in evaluations.items():
        if each.notes:
            files.write_text(folder / f"eval_signatures{suffix}.txt", "\n".join(each.notes) + "\n")
        if each.breakdown:
            write_label_report(each.breakdown, folder / f"eval_report{suffix}.txt")


def write_label_report(breakdown: Breakdown, path: Path) -> None:
    lines = ["   #  precision  recall      f1  support  label\n"]
    counts = zip(breakdown.right, breakdown.predicted, breakdown.actual, strict=True)
    for number, (label, each) in enumerate(zip(breakdown.labels, counts, strict=True)):
        precision, recall, f1 = precision_recall_f1(*each)
        lines.append(f"{number:4}{precision:11.4f}{recall:8.4f}{f1:8.4f}{each[2]:9}  {label}\n")
    files.write_text(path, "".join(lines))


def as_held_out(scores: Mapping[str, float]) -> dict[str, float]:
    """Names scores as `metrics.jsonl` does, with `eval_` in front."""
    # A classifier has both `loss` and `eval_loss`; the second is the mean over examples.
    names = sorted(scores, key=lambda name: name.startswith("eval_"))
    finite = [name for name in names if math.isfinite(scores[name])]  # JSON has no NaN.
    return {f"eval_{name.removeprefix('eval_')}": float(scores[name]) for name in finite}


def read_metrics(folder: Path) -> list[dict[str, float]]:
    """Returns the lines of a run's `metrics.jsonl`, but for one that a kill left unfinished."""
    path, lines = folder / METRICS_FILE, []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):
            lines.append(json.loads(line))
    return lines
