"""Scores tags: whole spans as the CoNLL scorer does, or word by word."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from bert_tf.tasks.tag.schemes import Span
from bert_tf.tasks.tag.sentences import Sentence
from bert_tf.training.evaluation import Breakdown, Evaluation, precision_recall_f1

_Sentences = Sequence[Sequence[str]]


def score(sentences: Sequence[Sentence], predicted: _Sentences, as_spans: bool) -> Evaluation:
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


def _numbered(by_sentence: Iterable[set[Span]]) -> set[tuple[int, Span]]:
    return {(number, span) for number, spans in enumerate(by_sentence) for span in spans}
