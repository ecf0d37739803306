"""What a reader gives."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.base.logs import get_logger
from bert_tf.batching.sequences import SequenceList, Sequences
from bert_tf.formats.squad import Question
from bert_tf.reports.results import Result
from bert_tf.tokenization.unknown_words import warn_if_often_unknown
from bert_tf.tokenization.wordpiece import Tokenizer


@dataclasses.dataclass(frozen=True, repr=False)
class Answer(Result):
    """A slice of the context, or "" for no answer.

    `score` is the probability of its start times that of its end. `truncated` says that the end
    of the question was not read; the context always is.
    """

    text: str
    score: float
    start: int
    end: int
    truncated: bool


# JOINED: Pairs each question with windows that slide over its context, as the original does.

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class WindowSizes:
    max_seq_length: int
    doc_stride: int
    max_query_length: int


class Window(NamedTuple):
    """Context tokens `start` up to `end`, which begin at `position` in the sequence."""

    start: int
    end: int
    position: int

    @property
    def sequence_length(self) -> int:
        return self.position + self.end - self.start + 1


@dataclasses.dataclass(frozen=True)
class WindowedQuestion:
    """`characters` has the span of each token of the context: [tokens, 2]."""

    windows: list[Window]
    characters: np.ndarray
    truncated: bool


def encode_questions(
    questions: Sequence[Question],
    tokenizer: Tokenizer,
    sizes: WindowSizes,
    title: str | None = None,
) -> tuple[Sequences, list[WindowedQuestion]]:
    """`targets` has the answer's first and last position, or 0 where a window lacks part of it."""
    # A context's questions follow one another.
    tokenize = functools.lru_cache(1)(functools.partial(_locate_tokens, tokenizer))
    pairs, targets, windowed, out_of_reach = SequenceList(tokenizer.vocabulary), [], [], 0
    separators = tokenizer.vocabulary.template.separators
    for number, question in enumerate(questions):
        ids, characters = tokenize(question.context)
        whole_query = tokenizer.encode(question.text)
        query = whole_query[: sizes.max_query_length]
        first, last = _answer_tokens(characters, question.span)
        windows = list(_slide(len(ids), 1 + len(query) + separators, sizes))
        holding = [window.start <= first <= last < window.end for window in windows]
        out_of_reach += bool(question.span) and not any(holding)
        for window, holds in zip(windows, holding, strict=True):
            pairs.add(number, [query, ids[window.start : window.end]])
            shift = window.position - window.start
            targets.append((first + shift, last + shift) if holds else (0, 0))
        windowed.append(WindowedQuestion(windows, characters, len(query) < len(whole_query)))
    sequences = pairs.finish(np.array(targets, np.float32))
    if title is None:
        return sequences, windowed

    _log.info("%s: %s windows.", title, f"{len(sequences):,}")
    if cut := sum(question.truncated for question in windowed):
        _log.warning("%s: --max_query_length cuts %d question(s).", title, cut)
    if out_of_reach:
        _log.warning(
            "%s: no window holds the whole answer to %d question(s). Raise --max_seq_length or "
            "lower --doc_stride.",
            title,
            out_of_reach,
        )
    unknown = int(np.sum(sequences.token_ids == tokenizer.vocabulary.unk_id))
    texts = (text for question in questions for text in (question.text, question.context))
    warn_if_often_unknown(tokenizer, unknown, len(sequences.token_ids), title, texts)
    return sequences, windowed


def _locate_tokens(tokenizer: Tokenizer, context: str) -> tuple[list[int], np.ndarray]:
    """The ids, and their spans of characters [tokens, 2]."""
    tokens = tokenizer.tokenize_with_offsets(context)
    spans = np.array([(token.start, token.end) for token in tokens], np.int32).reshape(-1, 2)
    return [token.id for token in tokens], spans


def _answer_tokens(characters: np.ndarray, span: tuple[int, int] | None) -> tuple[int, int]:
    """The first and the last token that the answer touches."""
    if span is None:
        return -1, -1
    first = np.searchsorted(characters[:, 1], span[0], "right")
    return int(first), int(np.searchsorted(characters[:, 0], span[1])) - 1


def _slide(tokens: int, position: int, sizes: WindowSizes) -> Iterator[Window]:
    """`position` is that of the context's first token in a sequence."""
    room, start = sizes.max_seq_length - position - 1, 0
    while True:
        yield Window(start, min(start + room, tokens), position)
        if start + room >= tokens:
            return
        start += min(room, sizes.doc_stride)


# JOINED: Picks answers from start and end logits as the original does.


@dataclasses.dataclass(frozen=True)
class SpanRules:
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
class Ranking:
    """`null_odds` is the score of giving no answer, less that of the best span."""

    answer: Answer
    candidates: list[Candidate]
    null_odds: float

    def n_best(self) -> list[dict[str, str | float]]:
        scores = np.array([candidate.score for candidate in self.candidates])
        weights = np.exp(scores - scores.max())
        return [
            {"text": text, "probability": float(share), "start_logit": start, "end_logit": end}
            for (text, start, end, _), share in zip(
                self.candidates, weights / weights.sum(), strict=True
            )
        ]


def rank_answers(
    context: str, question: WindowedQuestion, logits: Sequence[np.ndarray], rules: SpanRules
) -> Ranking:
    """`logits` has [2, the sequence's length] for each window."""
    windows, characters = question.windows, question.characters
    null = min((Candidate("", *each[:, 0].tolist()) for each in logits), key=lambda c: c.score)
    spans = [
        Candidate(_text_at(context, characters, *place[1:]), start, end, place)
        for place, start, end in list(_spans(windows, logits, rules))
        or _single_tokens(windows, logits)
    ]
    best: dict[str, Candidate] = {}
    with_null = [null] if rules.version_2_with_negative or not spans else []
    for candidate in sorted(spans + with_null, key=lambda c: -c.score):
        if len(best) < rules.n_best_size:
            best.setdefault(candidate.text, candidate)
    if with_null:
        best.setdefault("", null)
    span = max(spans or [null], key=lambda c: c.score)
    odds = null.score - span.score
    declines = rules.version_2_with_negative and odds > rules.null_score_diff_threshold
    answer = _as_answer(null if declines else span, question, logits)
    return Ranking(answer, list(best.values()), odds)


def _text_at(context: str, characters: np.ndarray, first: int, last: int) -> str:
    """Some tokenizers have tokens of nothing but space, and the last may be one."""
    return context[characters[first, 0] : characters[last, 1]].rstrip()


def _as_answer(
    chosen: Candidate, question: WindowedQuestion, logits: Sequence[np.ndarray]
) -> Answer:
    from scipy import special

    if chosen.place is None:
        least_sure = min(logits, key=lambda both: both[:, 0].sum())
        score = float(special.softmax(least_sure, 1)[:, 0].prod())
        return Answer("", score, 0, 0, question.truncated)
    number, first, last = chosen.place
    shift = question.windows[number].position - question.windows[number].start
    starts, ends = special.softmax(logits[number], 1)
    score = float(starts[first + shift] * ends[last + shift])
    start = int(question.characters[first, 0])
    return Answer(chosen.text, score, start, start + len(chosen.text), question.truncated)


def _spans(
    windows: Sequence[Window], logits: Sequence[np.ndarray], rules: SpanRules
) -> Iterator[tuple[tuple[int, int, int], float, float]]:
    """Places, with their start and end logits."""
    homes = _windows_with_most_context(windows)
    for number, (window, both) in enumerate(zip(windows, logits, strict=True)):
        shift = window.start - window.position
        best = np.argsort(-both, axis=1, kind="stable")[:, : rules.n_best_size] + shift
        firsts, lasts = (
            [t for t in row if window.start <= t < window.end] for row in best.tolist()
        )
        for first in firsts:
            for last in lasts if homes[first] == number else ():
                if 0 <= last - first < rules.max_answer_length:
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
