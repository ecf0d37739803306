"""Scores relations as SemEval-2010 Task 8 does. The absence of a relation is never a hit."""

import collections
import dataclasses
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.formats import annotation_tools, delimited
from bert_tf.formats.relations import Passage
from bert_tf.formats.sources import Examples
from bert_tf.formats.spans import Link
from bert_tf.reports import review
from bert_tf.reports.evaluation import Breakdown, Evaluation, precision_recall_f1
from bert_tf.reports.review import Baseline, ErrorTable, Reviewer, bootstrap, with_other_columns
from bert_tf.tasks.relate import encoding
from bert_tf.tasks.relate.encoding import Candidates, Relations, as_facts

if TYPE_CHECKING:
    from bert_tf.tasks.relate.task import RelateTask


# For each text, its relations.
Links = Sequence[Iterable[Link]]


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


def score_links(actual: Links, predicted: Links) -> Evaluation:
    labels, counts = count(actual, predicted)
    totals = counts.sum(axis=0)
    warning = None
    if not totals[:, 1].any():
        warning = "The model found no relation at all. Train longer, or on more examples."
    return Evaluation(
        f1_scores(totals), Breakdown.of_counts(labels, *totals.T) if labels else None, warning
    )


# JOINED: Reviews a relation model: its baseline, its score's interval and its mistakes.

_CHARACTERS_AROUND = 80


class RelationReviewer(Reviewer):
    def __init__(self, task: "RelateTask") -> None:
        self._task, self._schema = task, task.schema

    def baselines(self, train: Sequence[Passage], dev: Sequence[Passage]) -> list[Baseline]:
        known, asked = self._task.encode(train), self._task.encode(dev)
        features = _features(train, known.details)
        chosen = review.sample_for_tfidf(features)
        targets = known.sequences.targets[chosen]
        if len(set(targets)) < 2 or not len(asked.sequences):
            return []
        classes = iter(
            review.predict_by_tfidf(
                [features[n] for n in chosen],
                targets,
                _features(dev, asked.details),
                "single_label",
            )
        )
        predicted = [
            [self._schema.link_of(self._task.labels[next(classes)], *pair) for pair in pairs]
            for pairs, _ in asked.details
        ]
        actual = list(map(self._schema.actual_links, dev))
        evaluation = score_links(actual, [filter(None, links) for links in predicted])
        title = "TF-IDF of the spans and the words between"
        return [Baseline("tfidf", title, evaluation.scores[self._task.metric])]

    def interval(self, dev: Sequence[Passage], results: Sequence[Relations]) -> tuple[float, float]:
        predicted = [[relation.link for relation in result] for result in results]
        _, counts = count(list(map(self._schema.actual_links, dev)), predicted)
        metric = self._task.metric
        return bootstrap(lambda drawn: f1_scores(counts[drawn].sum(0))[metric], len(dev))

    def mistakes(self, dev: Examples[Passage], results: Sequence[Relations]) -> ErrorTable:
        """A row for each pair and direction with a wrong label. A missed one has no confidence."""
        rows, none = [], self._schema.no_relation or ""
        for index, (passage, result) in enumerate(zip(dev.items, results, strict=True)):
            facts = sorted(encoding.as_facts(self._schema.actual_links(passage)))
            found = {(each.head.span.bounds, each.tail.span.bounds): each for each in result}
            related = {(head, tail) for _, head, tail in facts}
            for label, head, tail in facts + [(none, *way) for way in found if way not in related]:
                relation, text = found.get((head, tail)), passage.text
                if relation is None or relation.label != label:
                    start, end = min(head[0], tail[0]), max(head[1], tail[1])
                    rows.append(
                        (
                            dev.position(index) + 1,
                            passage.line,
                            text[max(start - _CHARACTERS_AROUND, 0) : end + _CHARACTERS_AROUND],
                            text[head[0] : head[1]],
                            text[tail[0] : tail[1]],
                            label,
                            relation.label if relation else none,
                            np.float32(relation.score) if relation else None,
                        )
                    )
        header = ("row", "line", "text", "head", "tail", "label", "predicted_label", "confidence")
        return ErrorTable(header, sorted(rows, key=lambda row: -(row[-1] or 0)))


def _features(passages: Sequence[Passage], found: Sequence[Candidates]) -> list[tuple[str, ...]]:
    return [
        (
            each.text[e1.start : e1.end],
            each.text[e2.start : e2.end],
            each.text[min(e1.end, e2.end) : max(e1.start, e2.start)],
            f"{e1.label} {e2.label} {'forward' if e1 < e2 else 'back'}",
        )
        for each, own in zip(passages, found, strict=True)
        for e1, e2 in own.pairs
    ]


# JOINED: Writes a relation model's predictions, in the layout that the texts came in.

_log = get_logger(__name__)


def write_annotations(
    folder: Path, passages: Sequence[Passage], results: Sequence[Relations]
) -> None:
    related = [
        dataclasses.replace(passage, links=tuple(relation.link for relation in result))
        for passage, result in zip(passages, results, strict=True)
    ]
    assert passages[0].layout
    annotation_tools.write_for_correcting(folder, related, passages[0].layout)


def write_classes(
    folder: Path, passages: Sequence[Passage], classes: Sequence[tuple[str, float]]
) -> None:
    """`predictions.txt` is what SemEval's scorer reads: an id, a tab and the class."""
    rows = [
        (number, passage.fields.get("id", number), passage.marked, name, np.float32(score))
        for number, (passage, (name, score)) in enumerate(zip(passages, classes, strict=True), 1)
    ]
    path = folder / "predictions.csv"
    header = ["row", "id", "text", "predicted_label", "score"]
    names = [name for name in passages[0].fields if name != "id"]
    others = [(name, [passage.fields[name] for passage in passages]) for name in names]
    examples = Examples(path, list(passages), other_columns=others)
    delimited.write_csv(path, *with_other_columns(header, rows, examples, range(len(rows))))
    files.write_text(
        folder / "predictions.txt", "".join(f"{n}\t{name}\n" for _, n, _, name, _ in rows)
    )
    _log.info("Wrote %d predictions to %s and .txt.", len(rows), path)
