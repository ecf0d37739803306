"""Scores answers as SQuAD does: by exact match, and by the F1 of their words."""

import collections
import re
import string
import unicodedata
from collections.abc import Sequence

import numpy as np

from bert_tf.tasks.answer.reading import Question
from bert_tf.text.words import IDEOGRAPHS
from bert_tf.training.evaluation import precision_recall_f1

_IDEOGRAPH = re.compile(f"([{IDEOGRAPHS}])")


def score(questions: Sequence[Question], answers: Sequence[str]) -> dict[str, float]:
    """Each question counts with the reference that suits its answer best."""
    exact, overlap = [], []
    for question, answer in zip(questions, answers, strict=True):
        references = question.answers or ("",)
        chinese = any(map(_IDEOGRAPH.search, (question.text, *references)))
        ours, theirs = _words(answer, chinese), [_words(each, chinese) for each in references]
        theirs = [words for words in theirs if words] or [[]]
        exact.append(ours in theirs)
        overlap.append(max(_f1(ours, words) for words in theirs))
    return {"eval_exact_match": float(np.mean(exact)), "eval_f1": float(np.mean(overlap))}


def _words(text: str, chinese: bool) -> list[str]:
    """Without case, punctuation and English articles. Each ideograph is a word."""
    kept = "".join(
        character
        for character in text.lower()
        if character not in string.punctuation
        and not (chinese and unicodedata.category(character).startswith("P"))
    )
    if chinese:
        return _IDEOGRAPH.sub(r" \1 ", kept).split()
    return re.sub(r"\b(?:an?|the)\b", " ", kept).split()


def _f1(ours: list[str], theirs: list[str]) -> float:
    if not ours and not theirs:
        return 1.0
    shared = (collections.Counter(ours) & collections.Counter(theirs)).total()
    return precision_recall_f1(shared, len(ours), len(theirs))[2]
