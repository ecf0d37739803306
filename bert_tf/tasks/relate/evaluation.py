"""Scores a relation model, reviews it, and writes its predictions."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.formats.annotation_tools import write_for_correcting
from bert_tf.formats.relations import Passage
from bert_tf.formats.sources import Examples
from bert_tf.formats.spans import Link
from bert_tf.reports import review
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.reports.review import Baseline, ErrorTable, Matches, Reviewer
from bert_tf.tasks.relate.encoding import as_facts
from bert_tf.tasks.relate.task import NO_CLASS, RelateTask, Relations

_log = get_logger(__name__)

_CHARACTERS_AROUND = 80


class RelateEvaluator(Reviewer[RelateTask]):
    """Scores as SemEval-2010 Task 8 does: the absence of a relation is never a hit."""

    @property
    def metric(self) -> str:
        # A tool's export often has relations with a handful of examples, which would sway a mean.
        return "eval_micro_f1" if self.task.schema.signatures else "eval_macro_f1"

    def _match(self, passages: Sequence[Passage], predicted: Iterable[Iterable[Link]]) -> Matches:
        actual = map(self.task.schema.actual_links, passages)
        return Matches(map(as_facts, actual), map(as_facts, predicted))

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        matches = self._match(encoded.examples, map(_links, predictions.results))
        loss = predictions.mean_loss(encoded.sequences.targets != NO_CLASS)
        warning = None
        if not any(predictions.results):
            warning = "The model found no relation at all. Train longer, or on more examples."
        return Evaluation({**matches.scores(), "eval_loss": loss}, matches.breakdown(), warning)

    def write_predictions(
        self, folder: Path, suffix: str, data: Examples[Any], encoded: Encoded, found: Predictions
    ) -> None:
        """Writes the relations in the layout that the texts came in.

        Marked texts get `predictions.csv`, and `predictions.txt` for SemEval's scorer.
        """
        passages = data.items
        if passages[0].marked is None:
            related = [
                dataclasses.replace(passage, links=_links(result))
                for passage, result in zip(passages, found.results, strict=True)
            ]
            write_for_correcting(folder, related, passages[0].layout)
            return

        rows = []
        for index, passage in enumerate(passages):
            [pair] = encoded.details[index].pairs
            name, score = self.task.likeliest_class(pair, found.outputs[index])
            identifier = passage.fields.get("id", index + 1)
            rows.append((identifier, passage.marked, name, np.float32(score)))
        names = [name for name in passages[0].fields if name != "id"]
        others = [(name, [passage.fields[name] for passage in passages]) for name in names]
        path, table = folder / "predictions.csv", dataclasses.replace(data, other_columns=others)
        review.write_rows(path, table, ("id", "text", "predicted_label", "score"), enumerate(rows))
        lines = (f"{identifier}\t{name}\n" for identifier, _, name, _ in rows)
        files.write_text(folder / "predictions.txt", "".join(lines))
        _log.info("Wrote %d predictions to %s and .txt.", len(rows), path)

    def baselines(self, train: Sequence[Passage], dev: Sequence[Passage]) -> list[Baseline]:
        """Scores a linear model on the TF-IDF of each pair's spans and the words between them."""
        known, asked = self.task.encode(train), self.task.encode(dev)
        features, dev_features = _features(known), _features(asked)
        chosen = review.sample_for_tfidf(features)
        targets = known.sequences.targets[chosen]
        if len(set(targets)) < 2 or not dev_features:
            return []
        numbers = review.predict_by_tfidf(
            [features[n] for n in chosen], targets, dev_features, "single_label"
        )
        classes, schema = (self.task.labels[n] for n in numbers), self.task.schema
        predicted = [
            [link for pair in pairs if (link := schema.link_of(next(classes), *pair))]
            for pairs, *_ in asked.details
        ]
        score = self._match(dev, predicted).scores()[self.metric]
        return [Baseline("tfidf", "TF-IDF of the spans and the words between", score)]

    def interval(self, dev: Sequence[Passage], results: Sequence[Relations]) -> tuple[float, float]:
        return self._match(dev, map(_links, results)).interval(self.metric)

    def errors(self, dev: Examples[Passage], results: Sequence[Relations]) -> ErrorTable:
        """Lists each pair and direction with a wrong label. A missed one has no confidence."""
        header = ("line", "text", "head", "tail", "label", "predicted_label", "confidence")
        by_passage = enumerate(map(self._errors_in, dev.items, results))
        return ErrorTable(header, [(index, cells) for index, own in by_passage for cells in own])

    def _errors_in(self, passage: Passage, result: Relations) -> Iterator[tuple[Any, ...]]:
        text, none = passage.text, self.task.schema.no_relation or ""
        facts = sorted(as_facts(self.task.schema.actual_links(passage)))
        found = {(each.head.span.bounds, each.tail.span.bounds): each for each in result}
        related = {(head, tail) for _, head, tail in facts}
        for label, head, tail in facts + [(none, *way) for way in found if way not in related]:
            relation = found.get((head, tail))
            if relation and relation.label == label:
                continue
            start, end = min(head[0], tail[0]), max(head[1], tail[1])
            around = text[max(start - _CHARACTERS_AROUND, 0) : end + _CHARACTERS_AROUND]
            predicted = (relation.label, np.float32(relation.score)) if relation else (none, None)
            yield passage.line, around, text[slice(*head)], text[slice(*tail)], label, *predicted


def _links(relations: Relations) -> tuple[Link, ...]:
    return tuple(relation.link for relation in relations)


def _features(encoded: Encoded) -> list[tuple[str, ...]]:
    """Describes each pair: its two spans, the text between them, and their types and order."""
    return [
        (
            each.text[e1.start : e1.end],
            each.text[e2.start : e2.end],
            each.text[min(e1.end, e2.end) : max(e1.start, e2.start)],
            f"{e1.label} {e2.label} {'forward' if e1 < e2 else 'back'}",
        )
        for each, own in zip(encoded.examples, encoded.details, strict=True)
        for e1, e2 in own.pairs
    ]
