"""Carries a trained head's rows over to the labels of a new run."""

from collections.abc import Sequence

from bert_tf.checkpoints.source import ModelSource
from bert_tf.errors import name_some
from bert_tf.logs import get_logger

_log = get_logger(__name__)


def find_rows(
    source: ModelSource, stored_rows: int, labels: Sequence[str], wanted_rows: int
) -> dict[int, int]:
    """The stored row for each of the model's rows that has one.

    Rows go by their labels' names. They go by position only where one side has no names.
    """
    by_position = {row: row for row in range(wanted_rows)} if stored_rows == wanted_rows else {}
    stored = source.labels() or []
    if not labels or len(stored) != stored_rows:
        return by_position
    rows = _by_name(stored, labels)
    if rows or not by_position or not (_count_from_zero(stored) or _count_from_zero(labels)):
        return rows
    _log.warning(
        "%s was trained on the labels %s; they stand for %s here, in that order.",
        source.name,
        name_some(stored, 12),
        name_some(labels, 12),
    )
    return by_position


def _by_name(stored: Sequence[str], labels: Sequence[str]) -> dict[int, int]:
    """Case does not count, unless it tells two labels apart."""
    folded = [[label.casefold() for label in side] for side in (stored, labels)]
    if all(len(set(side)) == len(side) for side in folded):
        stored, labels = folded
    places = {label: row for row, label in enumerate(stored)}
    return {row: places[label] for row, label in enumerate(labels) if label in places}


def _count_from_zero(labels: Sequence[str]) -> bool:
    """As GLUE's files have them, in place of names."""
    return list(labels) == list(map(str, range(len(labels))))
