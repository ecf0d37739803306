"""Scores answers as SQuAD does: by exact match, and by the F1 of their words."""

import collections
import json
import re
import string
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.formats.squad import Question
from bert_tf.reports.evaluation import precision_recall_f1
from bert_tf.tasks.answer.encoding import Ranking
from bert_tf.tokenization.words import UNSPACED, compose, is_punctuation

_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")


def score_answers(questions: Sequence[Question], answers: Sequence[str]) -> dict[str, float]:
    """Each question counts with the reference that suits its answer best."""
    exact, overlap = [], []
    for question, answer in zip(questions, answers, strict=True):
        references = question.answers or ("",)
        split = _squad_words if _is_mostly_ascii(question.context) else _words_in_any_script
        ours = split(answer)
        theirs = [words for words in map(split, references) if words] or [[]]
        exact.append(ours in theirs)
        overlap.append(max(_f1(ours, words) for words in theirs))
    return {"eval_exact_match": float(np.mean(exact)), "eval_f1": float(np.mean(overlap))}


def _is_mostly_ascii(context: str) -> bool:
    """English that quotes another script is still scored as English."""
    words = _WORD.findall(context)
    return 2 * sum(map(str.isascii, words)) >= len(words)


def _squad_words(text: str) -> list[str]:
    """Without case, ASCII's punctuation and English articles."""
    kept = "".join(c for c in text.lower() if c not in string.punctuation)
    return re.sub(r"\b(?:an?|the)\b", " ", kept).split()


def _words_in_any_script(text: str) -> list[str]:
    """Without case and any punctuation. In a script without spaces each character is a word."""
    return _WORD.findall("".join(c for c in compose(text).lower() if not is_punctuation(c)))


def _f1(ours: list[str], theirs: list[str]) -> float:
    if not ours and not theirs:
        return 1.0
    shared = (collections.Counter(ours) & collections.Counter(theirs)).total()
    return precision_recall_f1(shared, len(ours), len(theirs))[2]


# JOINED: Writes a reader's predictions in the original's three files.

_log = get_logger(__name__)


def write_predictions(folder: Path, by_id: Mapping[str, Ranking], with_negative: bool) -> None:
    contents: dict[str, dict[str, Any]] = {
        "predictions": {name: ranking.answer.text for name, ranking in by_id.items()},
        "nbest_predictions": {name: ranking.n_best() for name, ranking in by_id.items()},
    }
    if with_negative:
        contents["null_odds"] = {name: ranking.null_odds for name, ranking in by_id.items()}
    for name, content in contents.items():
        files.write_text(folder / f"{name}.json", json.dumps(content, indent=4) + "\n")
    _log.info("Wrote %d answers to %s.", len(by_id), folder / "predictions.json")
