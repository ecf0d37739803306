"""Scores a reader's answers as SQuAD does, and writes them in the original's three files."""

import collections
import functools
import json
import re
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.formats.sources import Examples
from bert_tf.formats.squad import Question
from bert_tf.reports.evaluation import Evaluation, precision_recall_f1
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.reports.review import Evaluator
from bert_tf.tasks.answer.task import AnswerTask
from bert_tf.tokenization.words import UNSPACED, compose, is_punctuation

_log = get_logger(__name__)

_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


class AnswerEvaluator(Evaluator[AnswerTask]):
    """Evaluates predictions whose results are `Ranking`s."""

    metric = "eval_f1"

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        answers = [ranking.answer.text for ranking in predictions.results]
        return Evaluation(score_answers(encoded.examples, answers))

    def write_predictions(
        self, folder: Path, suffix: str, data: Examples[Any], encoded: Encoded, found: Predictions
    ) -> None:
        by_id = dict(zip((question.id for question in data.items), found.results, strict=True))
        contents = {
            "predictions": {name: ranking.answer.text for name, ranking in by_id.items()},
            "nbest_predictions": {name: ranking.n_best() for name, ranking in by_id.items()},
        }
        if self.task.rules.version_2_with_negative:
            contents["null_odds"] = {name: ranking.null_odds for name, ranking in by_id.items()}
        for name, content in contents.items():
            files.write_text(folder / f"{name}.json", json.dumps(content, indent=4) + "\n")
        _log.info("Wrote %d answers to %s.", len(by_id), folder / "predictions.json")


def score_answers(questions: Sequence[Question], answers: Sequence[str]) -> dict[str, float]:
    """Computes exact match and the words' F1. Each answer counts with its closest reference."""
    exact, overlap = [], []
    for question, answer in zip(questions, answers, strict=True):
        ours = words_of(answer, question.context)
        references = _references(question) or [[]]
        exact.append(ours in references)
        overlap.append(max(_f1(ours, words) for words in references))
    return {"eval_exact_match": float(np.mean(exact)), "eval_f1": float(np.mean(overlap))}


def holds_answer(question: Question, text: str) -> bool:
    """Whether the words of a right answer stand in a text."""
    words = f" {' '.join(words_of(text, question.context))} "
    return any(f" {' '.join(reference)} " in words for reference in _references(question))


def words_of(answer: str, context: str) -> list[str]:
    """Returns the words by which answers are compared, by the rules for the context's script."""
    return _squad_words(answer) if _is_mostly_ascii(context) else _words_in_any_script(answer)


def _references(question: Question) -> list[list[str]]:
    return list(filter(None, (words_of(each, question.context) for each in question.answers or ())))


@functools.lru_cache(1)
def _is_mostly_ascii(context: str) -> bool:
    """Whether to score by the official script's rules, as for English that quotes Chinese."""
    words = _WORD.findall(context)
    return 2 * sum(map(str.isascii, words)) >= len(words)


def _squad_words(text: str) -> list[str]:
    """Splits into words, without case, ASCII's punctuation and English articles."""
    kept = "".join(c for c in text.lower() if c not in string.punctuation)
    return re.sub(r"\b(?:an?|the)\b", " ", kept).split()


def _words_in_any_script(text: str) -> list[str]:
    """Splits into words without case and punctuation, or an unspaced script into characters."""
    return _WORD.findall("".join(c for c in compose(text).lower() if not is_punctuation(c)))


def _f1(ours: list[str], reference: list[str]) -> float:
    if not ours and not reference:
        return 1.0
    shared = (collections.Counter(ours) & collections.Counter(reference)).total()
    return precision_recall_f1(shared, len(ours), len(reference))[2]
