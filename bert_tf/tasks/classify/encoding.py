"""What a classifier takes and gives."""

import dataclasses

import numpy as np

from bert_tf.formats.labels import LabelSet
from bert_tf.reports.results import Result


@dataclasses.dataclass(frozen=True, repr=False)
class Classification(Result):
    """`label` is the likeliest and `score` its probability. A regressor has only a `score`.

    `labels` has each label that applies: for a multi-label model, those above 0.5.
    `truncated` says that part of the text was not read.
    """

    label: str | None
    score: float
    labels: tuple[str, ...]
    probabilities: dict[str, float]
    truncated: bool


def classification_of(logits: np.ndarray, labels: LabelSet, truncated: bool) -> Classification:
    """`logits` is [windows, labels]. Multi-label takes their maximum, the others their mean."""
    from scipy import special

    if labels.problem_type == "regression":
        return Classification(None, float(logits.mean()), (), {}, truncated)
    if labels.problem_type == "multi_label":
        row = special.expit(logits).max(axis=0)
        applying = np.flatnonzero(row > 0.5)
    else:
        row = special.softmax(logits, axis=1).mean(axis=0)
        applying = row.argmax(keepdims=True)
    return Classification(
        label=labels.names[row.argmax()],
        score=float(row.max()),
        labels=tuple(labels.names[number] for number in applying),
        probabilities=dict(zip(labels.names, row.tolist(), strict=True)),
        truncated=truncated,
    )


def result_row(result: Classification) -> list[float]:
    """The labels' probabilities in their order, or a regressor's score."""
    return list(result.probabilities.values()) or [result.score]
