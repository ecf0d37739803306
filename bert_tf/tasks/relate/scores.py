"""Scores relations as SemEval-2010 Task 8 does. The absence of a relation is never a hit."""

import collections
import statistics
from collections.abc import Iterable, Sequence

import numpy as np

from bert_tf.data.annotations.annotation import Link
from bert_tf.training.evaluation import Breakdown, Evaluation, precision_recall_f1

# For each text, its relations.
Links = Sequence[Iterable[Link]]


def as_facts(links: Iterable[Link]) -> set[tuple[str, tuple[int, int], tuple[int, int]]]:
    """Only the label and the offsets count, and so the direction."""
    return {(label, head.bounds, tail.bounds) for head, tail, label in links}


def count(actual: Links, predicted: Links) -> tuple[list[str], np.ndarray]:
    """The labels, and for each text and label the right, predicted and actual relations."""
    facts = [(as_facts(a), as_facts(p)) for a, p in zip(actual, predicted, strict=True)]
    labels = sorted({fact[0] for true, found in facts for fact in true | found})
    numbers = {label: number for number, label in enumerate(labels)}
    counts = np.zeros((len(facts), len(labels), 3), np.int32)
    for text, (true, found) in enumerate(facts):
        for kind, each in enumerate((true & found, found, true)):
            for label, size in collections.Counter(fact[0] for fact in each).items():
                counts[text, numbers[label], kind] = size
    return labels, counts


def f1_scores(totals: np.ndarray) -> dict[str, float]:
    """From counts [labels, 3]. The macro mean is over the relations that the data has."""
    precision, recall, micro = precision_recall_f1(*totals.sum(axis=0))
    each = [precision_recall_f1(*row)[2] for row in totals if row[2]]
    return {
        "eval_precision": float(precision),
        "eval_recall": float(recall),
        "eval_micro_f1": float(micro),
        "eval_macro_f1": statistics.fmean(each or [0]),
    }


def score(actual: Links, predicted: Links) -> Evaluation:
    labels, counts = count(actual, predicted)
    totals = counts.sum(axis=0)
    warning = None
    if not totals[:, 1].any():
        warning = "The model found no relation at all. Train longer, or on more examples."
    return Evaluation(
        f1_scores(totals), Breakdown.of_counts(labels, *totals.T) if labels else None, warning
    )
