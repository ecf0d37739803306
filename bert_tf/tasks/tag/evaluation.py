"""Scores a tagger, reviews it, and writes its predictions."""

import collections
import dataclasses
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.formats.annotation_tools import with_unit, write_for_correcting
from bert_tf.formats.sentences import Sentence
from bert_tf.formats.sources import Examples
from bert_tf.formats.spans import Annotation, Span, normalized_tags
from bert_tf.reports.evaluation import Breakdown, Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.reports.review import Baseline, ErrorTable, Fact, Matches, Reviewer
from bert_tf.tasks.tag.task import Tagging, TagTask

_log = get_logger(__name__)

_WORDS_AROUND = 10
_BREAKS_TO_SPACES = str.maketrans("\t\n\r", "   ")

_Tags = Sequence[Sequence[str]]  # For each word of each sentence.


class TagEvaluator(Reviewer[TagTask]):
    """Scores whole entities by F1 if the tags mark any, and else each word by accuracy."""

    @property
    def metric(self) -> str:
        return "eval_f1" if self.task.marks_spans else "eval_accuracy"

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        predicted = self._predicted(predictions.results)
        evaluation = score_tags(encoded.examples, predicted, self.task.marks_spans)
        known = self.task.labels
        is_known = np.array([tag in known for each in encoded.examples for tag in each.tags])
        evaluation.scores["eval_loss"] = predictions.mean_loss(is_known)
        return evaluation

    def write_predictions(
        self, folder: Path, suffix: str, data: Examples[Any], encoded: Encoded, found: Predictions
    ) -> None:
        """Writes CoNLL columns and JSON Lines, and an annotation tool's layout if one is known."""
        columns, objects, annotations = [], [], []
        predicted = self._predicted(found.results)
        for sentence, result, tags in zip(data.items, found.results, predicted, strict=True):
            words = [word.text for word in result.words]
            for word, tag in zip(words, tags, strict=True):
                columns.append(f"{word.translate(_BREAKS_TO_SPACES)}\t{tag}\n")
            columns.append("\n")
            objects.append(json.dumps({"tokens": words, "tags": tags}, ensure_ascii=False) + "\n")
            spans = tuple(entity.span for entity in result.entities)
            annotation = sentence.annotation or Annotation(result.text)
            annotations.append(dataclasses.replace(annotation, spans=spans))
        files.write_text(folder / "predictions.conll", "".join(columns))
        files.write_text(folder / "predictions.jsonl", "".join(objects))
        _log.info("Wrote %d sentences to %s and .jsonl.", len(data), folder / "predictions.conll")
        if layout := annotations[0].layout or (self.task.layout and with_unit(self.task.layout)):
            write_for_correcting(folder, annotations, layout)

    def baselines(self, train: Sequence[Sentence], dev: Sequence[Sentence]) -> list[Baseline]:
        """Gives each word its most frequent tag, and an unseen word the most frequent of all."""
        by_word: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for sentence in train:
            for word, tag in zip(sentence.words, sentence.tags, strict=True):
                by_word[word][tag] += 1
        overall = collections.Counter(tag for sentence in train for tag in sentence.tags)
        predicted = [
            [by_word.get(word, overall).most_common(1)[0][0] for word in sentence.words]
            for sentence in dev
        ]
        score = score_tags(dev, predicted, self.task.marks_spans).scores[self.metric]
        return [Baseline("frequent_tag", "each word's most frequent tag", score)]

    def interval(self, dev: Sequence[Sentence], results: Sequence[Tagging]) -> tuple[float, float]:
        match = _match_spans if self.task.marks_spans else _match_words
        return match(dev, self._predicted(results)).interval("eval_micro_f1")

    def errors(self, dev: Examples[Sentence], results: Sequence[Tagging]) -> ErrorTable:
        """Lists each word with a wrong tag."""
        rows = []
        for index, predicted in enumerate(self._predicted(results)):
            sentence = dev.items[index]
            for n, (actual, tag) in enumerate(zip(sentence.tags, predicted, strict=True)):
                if tag != actual:
                    around = sentence.words[max(n - _WORDS_AROUND, 0) : n + _WORDS_AROUND + 1]
                    where = sentence.lines[n], " ".join(around), sentence.words[n]
                    confidence = np.float32(results[index].words[n].score)
                    rows.append((index, (*where, actual, tag, confidence)))
        return ErrorTable(("line", "text", "word", "label", "predicted_label", "confidence"), rows)

    def _predicted(self, results: Sequence[Tagging]) -> list[list[str]]:
        """Lists each sentence's tags. Tags such as B-PER are in IOB2, like those that were read."""
        return [normalized_tags([w.tag for w in each.words], self.task.labels) for each in results]


def score_tags(sentences: Sequence[Sentence], predicted: _Tags, as_spans: bool) -> Evaluation:
    """Computes the words' accuracy and, `as_spans`, the CoNLL scorer's F1 of whole spans."""
    pairs = [
        pair
        for sentence, tags in zip(sentences, predicted, strict=True)
        for pair in zip(sentence.tags, tags, strict=True)
    ]
    scores = {"eval_accuracy": sum(actual == tag for actual, tag in pairs) / len(pairs)}
    if not as_spans:
        tags, numbers = np.unique(pairs, return_inverse=True)
        return Evaluation(scores, Breakdown.of_classes(tags.tolist(), *numbers.reshape(-1, 2).T))
    matches = _match_spans(sentences, predicted)
    of_spans = matches.scores()
    scores |= {name: of_spans[name] for name in ("eval_precision", "eval_recall")}
    return Evaluation({**scores, "eval_f1": of_spans["eval_micro_f1"]}, matches.breakdown())


def _match_spans(sentences: Sequence[Sentence], predicted: _Tags) -> Matches:
    actual = (sentence.actual_spans() for sentence in sentences)
    found = map(Sentence.spans_of, sentences, predicted)
    return Matches(map(_as_facts, actual), map(_as_facts, found))


def _as_facts(spans: Iterable[Span]) -> set[Fact]:
    return {(span.label, span.bounds) for span in spans}


def _match_words(sentences: Sequence[Sentence], predicted: _Tags) -> Matches:
    """Matches the words. Their F1 is the accuracy, since each has one tag on either side."""

    def facts(tags: Sequence[str]) -> set[Fact]:
        return {("word", number, tag) for number, tag in enumerate(tags)}

    return Matches((facts(sentence.tags) for sentence in sentences), map(facts, predicted))
