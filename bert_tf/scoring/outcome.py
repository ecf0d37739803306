"""The result of an evaluation: its scores, and how they come about label by label."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np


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
class Outcome:
    scores: dict[str, float]
    breakdown: Breakdown | None = None


def precision_recall_f1(right: int, predicted: int, actual: int) -> tuple[float, float, float]:
    """Each is 0 where it would be 0 / 0."""
    return right / max(predicted, 1), right / max(actual, 1), 2 * right / max(predicted + actual, 1)
