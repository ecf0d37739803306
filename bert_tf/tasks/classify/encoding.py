"""A classifier's targets, and its result for the logits of a text's windows."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bert_tf.formats.classification import LabelledTexts
from bert_tf.formats.labels import LabelSet
from bert_tf.reports.results import Result


@dataclasses.dataclass(frozen=True, repr=False)
class Classification(Result):
    """A text's likeliest `label`, with its probability as `score`. A regressor has only a `score`.

    `labels` has each label that applies: for a multi-label model, those above 0.5.
    `truncated` says that part of the text was not read.
    """

    label: str | None
    score: float
    labels: tuple[str, ...]
    probabilities: dict[str, float]
    truncated: bool


def targets_of(examples: Sequence[LabelledTexts], labels: LabelSet) -> np.ndarray:
    """Classes or scores [examples], or 0s and 1s [examples, labels]. No label gives zeros."""
    blank = np.zeros(len(labels.names) if labels.problem_type == "multi_label" else ())
    targets = [blank if example.target is None else example.target for example in examples]
    return np.array(targets, np.float32)


def classification_of(
    logits: np.ndarray, labels: LabelSet, truncated: bool, pools_windows: bool = False
) -> Classification:
    """Joins the logits [windows, labels] of one text into its result.

    Scores and probabilities are averaged, but a multi-label model takes each label's highest.
    """
    from scipy import special

    if labels.problem_type == "regression":
        return Classification(None, float(logits.mean()), (), {}, truncated)
    if pools_windows:
        logits = pool_windows(logits)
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


def pool_windows(logits: np.ndarray) -> np.ndarray:
    """Joins logits [windows, labels] into [1, labels] by log-sum-exp.

    In a mean, the windows that say nothing would drown the one that decides.
    """
    if len(logits) == 1:
        return logits
    centred = logits - logits.mean(axis=1, keepdims=True)
    return np.asarray(np.logaddexp.reduce(centred, axis=0, keepdims=True))


def result_row(result: Classification) -> list[float]:
    """The labels' probabilities in their order, or a regressor's score."""
    return list(result.probabilities.values()) or [result.score]
