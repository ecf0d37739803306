"""Picks answers from start and end logits as the original does, and scores them."""

import collections
import dataclasses
import re
import string
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.datasets.squad import Question
from bert_tf.inputs.question_windows import Window
from bert_tf.scoring.outcome import precision_recall_f1
from bert_tf.text.words import IDEOGRAPHS

_IDEOGRAPH = re.compile(f"([{IDEOGRAPHS}])")


@dataclasses.dataclass(frozen=True)
class AnswerOptions:
    n_best_size: int
    max_answer_length: int
    version_2_with_negative: bool
    null_score_diff_threshold: float


class Candidate(NamedTuple):
    """`place` is its window's number, and its first and last token in the context."""

    text: str
    start_logit: float
    end_logit: float
    place: tuple[int, int, int] | None = None

    @property
    def score(self) -> float:
        return self.start_logit + self.end_logit


@dataclasses.dataclass(frozen=True)
class Answer:
    """`null_odds` is the score of giving no answer, less that of the best span."""

    text: str
    candidates: list[Candidate]
    null_odds: float
    place: tuple[int, int, int] | None

    def n_best(self) -> list[dict[str, str | float]]:
        scores = np.array([candidate.score for candidate in self.candidates])
        weights = np.exp(scores - scores.max())
        return [
            {"text": text, "probability": float(share), "start_logit": start, "end_logit": end}
            for (text, start, end, _), share in zip(
                self.candidates, weights / weights.sum(), strict=True
            )
        ]


def choose_answer(
    context: str,
    characters: np.ndarray,
    windows: Sequence[Window],
    logits: Sequence[np.ndarray],
    options: AnswerOptions,
) -> Answer:
    """`logits` has [2, the sequence's length] for each window."""
    null = min((Candidate("", *each[:, 0].tolist()) for each in logits), key=lambda c: c.score)
    spans = [
        Candidate(context[characters[place[1], 0] : characters[place[2], 1]], start, end, place)
        for place, start, end in list(_spans(windows, logits, options))
        or _single_tokens(windows, logits)
    ]
    best: dict[str, Candidate] = {}
    with_null = [null] * (options.version_2_with_negative or not spans)
    for candidate in sorted(spans + with_null, key=lambda c: -c.score):
        if len(best) < options.n_best_size:
            best.setdefault(candidate.text, candidate)
    if with_null:
        best.setdefault("", null)
    span = max(spans or [null], key=lambda c: c.score)
    odds = null.score - span.score
    declines = options.version_2_with_negative and odds > options.null_score_diff_threshold
    chosen = null if declines else span
    return Answer(chosen.text, list(best.values()), odds, chosen.place)


def _spans(
    windows: Sequence[Window], logits: Sequence[np.ndarray], options: AnswerOptions
) -> Iterator[tuple[tuple[int, int, int], float, float]]:
    """Places, with their start and end logits."""
    homes = _windows_with_most_context(windows)
    for number, (window, both) in enumerate(zip(windows, logits, strict=True)):
        shift = window.start - window.position
        best = np.argsort(-both, axis=1, kind="stable")[:, : options.n_best_size] + shift
        firsts, lasts = (
            [t for t in row if window.start <= t < window.end] for row in best.tolist()
        )
        for first in firsts:
            for last in lasts if homes[first] == number else ():
                if 0 <= last - first < options.max_answer_length:
                    start, end = both[0, first - shift], both[1, last - shift]
                    yield (number, first, last), float(start), float(end)


def _single_tokens(
    windows: Sequence[Window], logits: Sequence[np.ndarray]
) -> Iterator[tuple[tuple[int, int, int], float, float]]:
    """Each window's best token, for when no best start goes with a best end."""
    for number, (window, both) in enumerate(zip(windows, logits, strict=True)):
        own = both[:, window.position : window.position + window.end - window.start]
        if own.size:
            best = int(own.sum(axis=0).argmax())
            token = window.start + best
            yield (number, token, token), float(own[0, best]), float(own[1, best])


def _windows_with_most_context(windows: Sequence[Window]) -> np.ndarray:
    """For each token of the context, the window whose spans may start at it."""
    homes, best = np.zeros(windows[-1].end, int), np.full(windows[-1].end, -1.0)
    for number, (start, end, _) in enumerate(windows):
        tokens = np.arange(start, end)
        context = np.minimum(tokens - start, end - 1 - tokens) + 0.01 * (end - start)
        better = context > best[tokens]
        homes[tokens[better]], best[tokens[better]] = number, context[better]
    return homes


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
