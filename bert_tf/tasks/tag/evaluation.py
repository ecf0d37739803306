"""Scores tags: whole spans as the CoNLL scorer does, or word by word."""

import collections
import dataclasses
import json
from collections.abc import Iterable, Sequence, Set
from pathlib import Path

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.formats import annotation_tools, spans
from bert_tf.formats.sentences import Sentence
from bert_tf.formats.sources import Examples
from bert_tf.formats.spans import Annotation, Layout, TagSpan
from bert_tf.reports.evaluation import Breakdown, Evaluation, precision_recall_f1
from bert_tf.reports.review import Baseline, ErrorTable, Reviewer, bootstrap
from bert_tf.tasks.tag.encoding import Tagging

_Sentences = Sequence[Sequence[str]]


def score_tags(sentences: Sequence[Sentence], predicted: _Sentences, as_spans: bool) -> Evaluation:
    actual = [sentence.tags for sentence in sentences]
    pairs = [
        pair for both in zip(actual, predicted, strict=True) for pair in zip(*both, strict=True)
    ]
    scores = {"eval_accuracy": sum(first == second for first, second in pairs) / len(pairs)}
    if not as_spans:
        tags, numbers = np.unique(pairs, return_inverse=True)
        return Evaluation(scores, Breakdown.of_classes(tags.tolist(), *numbers.reshape(-1, 2).T))
    true = _numbered(sentence.actual_spans() for sentence in sentences)
    found = _numbered(map(Sentence.spans_of, sentences, predicted))
    overall = precision_recall_f1(len(true & found), len(found), len(true))
    scores.update(zip(("eval_precision", "eval_recall", "eval_f1"), overall, strict=True))
    kinds = sorted({span.kind for _, span in true | found})
    counters = [
        collections.Counter(s.kind for _, s in each) for each in (true & found, found, true)
    ]
    counts = (np.array([counter[kind] for kind in kinds]) for counter in counters)
    return Evaluation(scores, Breakdown.of_counts(kinds, *counts) if kinds else None)


def _numbered(by_sentence: Iterable[set[TagSpan]]) -> set[tuple[int, TagSpan]]:
    return {(number, span) for number, spans in enumerate(by_sentence) for span in spans}


# JOINED: Reviews a tagger: its baseline, its score's interval and its mistakes.

_WORDS_AROUND = 10


class TaggerReviewer(Reviewer):
    def __init__(self, tags: Sequence[str]) -> None:
        self._all_tags, self._marks_spans = tags, spans.marks_spans(tags)

    def baselines(self, train: Sequence[Sentence], dev: Sequence[Sentence]) -> list[Baseline]:
        """A word that training did not see gets the most frequent tag of all."""
        by_word: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for sentence in train:
            for word, tag in zip(sentence.words, sentence.tags, strict=True):
                by_word[word][tag] += 1
        overall = collections.Counter(tag for sentence in train for tag in sentence.tags)
        predicted = [
            [by_word.get(word, overall).most_common(1)[0][0] for word in sentence.words]
            for sentence in dev
        ]
        score = _f1(self._counts(dev, predicted))
        return [Baseline("frequent_tag", "each word's most frequent tag", score)]

    def interval(self, dev: Sequence[Sentence], results: Sequence[Tagging]) -> tuple[float, float]:
        counts = self._counts(dev, list(map(self._tags, results)))
        return bootstrap(lambda drawn: _f1(counts[drawn]), len(dev))

    def mistakes(self, dev: Examples[Sentence], results: Sequence[Tagging]) -> ErrorTable:
        """A row for each word with a wrong tag."""
        rows = []
        for index, (sentence, result) in enumerate(zip(dev.items, results, strict=True)):
            for number, tag in enumerate(self._tags(result)):
                if tag != sentence.tags[number]:
                    first, last = max(number - _WORDS_AROUND, 0), number + _WORDS_AROUND
                    rows.append(
                        (
                            dev.position(index) + 1,
                            sentence.lines[number],
                            " ".join(sentence.words[first : last + 1]),
                            sentence.words[number],
                            sentence.tags[number],
                            tag,
                            np.float32(result.words[number].score),
                        )
                    )
        header = ("row", "line", "text", "word", "label", "predicted_label", "confidence")
        return ErrorTable(header, sorted(rows, key=lambda row: -row[-1]))

    def _tags(self, result: Tagging) -> list[str]:
        return spans.normalized_tags([word.tag for word in result.words], self._all_tags)

    def _counts(self, dev: Sequence[Sentence], predicted: Sequence[Sequence[str]]) -> np.ndarray:
        """[sentences, 3]: how many spans, or else words, are right, predicted and actual."""
        counts = []
        for sentence, tags in zip(dev, predicted, strict=True):
            actual: Set[object] = set(enumerate(sentence.tags))
            found: Set[object] = set(enumerate(tags))
            if self._marks_spans:
                actual, found = sentence.actual_spans(), sentence.spans_of(tags)
            counts.append((len(actual & found), len(found), len(actual)))
        return np.array(counts)


def _f1(counts: np.ndarray) -> float:
    """Of words, it is the accuracy."""
    return float(precision_recall_f1(*counts.sum(axis=0))[2])


# JOINED: Writes a tagger's predictions, as CoNLL columns, JSON Lines and an annotation tool's
# layout.

_log = get_logger(__name__)

_BREAKS_TO_SPACES = str.maketrans("\t\n\r", "   ")


def write_predictions(
    folder: Path, sentences: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]
) -> None:
    columns, objects = [], []
    for words, tags in zip(sentences, predicted, strict=True):
        for word, tag in zip(words, tags, strict=True):
            columns.append(f"{word.translate(_BREAKS_TO_SPACES)}\t{tag}\n")
        columns.append("\n")
        objects.append(json.dumps({"tokens": words, "tags": tags}, ensure_ascii=False))
    files.write_text(folder / "predictions.conll", "".join(columns))
    files.write_text(folder / "predictions.jsonl", "\n".join(objects) + "\n")
    _log.info("Wrote %d sentences to %s and .jsonl.", len(sentences), folder / "predictions.conll")


def write_annotations(
    folder: Path, sentences: Sequence[Sentence], results: Sequence[Tagging], usual: Layout | None
) -> None:
    """In the layout that the texts came in, or else in the `usual` one, if there is one."""
    tagged = [
        dataclasses.replace(
            sentence.annotation or Annotation(result.text),
            spans=tuple(entity.span for entity in result.entities),
        )
        for sentence, result in zip(sentences, results, strict=True)
    ]
    if layout := tagged[0].layout or (usual and annotation_tools.with_unit(usual)):
        annotation_tools.write_for_correcting(folder, tagged, layout)
