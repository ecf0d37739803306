"""Pairs each question with windows over its context, and picks answers, as the original does."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.base.logs import get_logger
from bert_tf.batching.sequences import SequenceList, Sequences
from bert_tf.formats.squad import Question
from bert_tf.reports.results import Result
from bert_tf.tokenization.unknown_words import warn_if_often_unknown
from bert_tf.tokenization.wordpiece import Tokenizer

_log = get_logger(__name__)

# A window's number, and a first and a last position in its sequence. [CLS] stands for no answer.
_Place = tuple[int, int, int]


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


@dataclasses.dataclass(frozen=True)
class WindowSizes:
    """In tokens: a sequence's length, the step between windows, and a question's limit."""

    max_seq_length: int
    doc_stride: int
    max_query_length: int


class Window(NamedTuple):
    """Context tokens `start` up to `end`, which begin at `position` in the sequence."""

    start: int
    end: int
    position: int

    @property
    def positions(self) -> range:
        return range(self.position, self.position + self.end - self.start)

    @property
    def sequence_length(self) -> int:
        return self.positions.stop + 1


@dataclasses.dataclass(frozen=True)
class WindowedQuestion:
    """A question's windows. `characters` [tokens, 2] has the span of each token of its context."""

    windows: list[Window]
    characters: np.ndarray
    truncated: bool


def encode_questions(
    questions: Sequence[Question],
    tokenizer: Tokenizer,
    sizes: WindowSizes,
    title: str | None = None,
) -> tuple[Sequences, list[WindowedQuestion]]:
    """Makes a sequence of each question with each window of its context.

    Its `targets` are the answer's first and last position, or 0 if the window lacks part of it.
    """
    # A context's questions follow one another.
    tokenize = functools.lru_cache(1)(functools.partial(_locate_tokens, tokenizer))
    pairs, targets, windowed, out_of_reach = SequenceList(tokenizer.vocabulary), [], [], 0
    separators = tokenizer.vocabulary.template.separators
    for number, question in enumerate(questions):
        ids, characters = tokenize(question.context)
        whole_query = tokenizer.encode(question.text)
        query = whole_query[: sizes.max_query_length]
        first, last = _answer_tokens(characters, question.span)
        windows = _slide(len(ids), 1 + len(query) + separators, sizes)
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
            f"{title}: no window holds the whole answer to {out_of_reach} question(s). Raise "
            "--max_seq_length or lower --doc_stride."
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


def _slide(tokens: int, position: int, sizes: WindowSizes) -> list[Window]:
    """The windows over a context of so many `tokens`, which starts at `position` in a sequence."""
    room = sizes.max_seq_length - position - 1
    stride = min(room, sizes.doc_stride)
    starts = range(0, max(tokens - room, 0) + stride, stride)
    return [Window(start, min(start + room, tokens), position) for start in starts]


@dataclasses.dataclass(frozen=True)
class SpanRules:
    """The options of `run_squad` that decide which span is the answer."""

    n_best_size: int
    max_answer_length: int
    version_2_with_negative: bool
    null_score_diff_threshold: float


class Candidate(NamedTuple):
    """A possible answer, whose `text` begins at the character `offset` of the context."""

    text: str
    start_logit: float
    end_logit: float
    offset: int
    place: _Place

    @property
    def score(self) -> float:
        return self.start_logit + self.end_logit


@dataclasses.dataclass(frozen=True)
class Ranking:
    """A question's best candidates. `null_odds` is no answer's score, less the best span's."""

    answer: Answer
    candidates: list[Candidate]
    null_odds: float

    def n_best(self) -> list[dict[str, str | float]]:
        """The question's entry in `nbest_predictions.json`."""
        from scipy import special

        shares = special.softmax([candidate.score for candidate in self.candidates]).tolist()
        return [
            {"text": text, "probability": share, "start_logit": start, "end_logit": end}
            for (text, start, end, *_), share in zip(self.candidates, shares, strict=True)
        ]


def rank_answers(
    context: str, question: WindowedQuestion, logits: Sequence[np.ndarray], rules: SpanRules
) -> Ranking:
    """Picks the answer, from the start and end logits [2, sequence length] of each window."""
    from scipy import special

    def candidate(place: _Place) -> Candidate:
        number, first, last = place
        window, start, end = question.windows[number], 0, 0
        if first:
            characters = question.characters[window.start :]
            start, end = (
                characters[first - window.position, 0],
                characters[last - window.position, 1],
            )
        text = context[start:end].rstrip()  # The last token may be nothing but space.
        starts, ends = logits[number]
        return Candidate(text, float(starts[first]), float(ends[last]), int(start), place)

    places = [*_spans(question.windows, logits, rules)] or _single_tokens(question.windows, logits)
    spans = list(map(candidate, places))
    null = min((candidate((n, 0, 0)) for n in range(len(logits))), key=lambda c: c.score)
    with_null = [null] if rules.version_2_with_negative or not spans else []
    best: dict[str, Candidate] = {}
    for each in sorted(spans + with_null, key=lambda c: -c.score):
        if len(best) < rules.n_best_size:
            best.setdefault(each.text, each)
    if with_null:
        best.setdefault("", null)

    span = max(spans or [null], key=lambda c: c.score)
    odds = null.score - span.score
    declines = rules.version_2_with_negative and odds > rules.null_score_diff_threshold
    text, _, _, offset, (number, first, last) = null if declines else span
    starts, ends = special.softmax(logits[number], 1)
    score = float(starts[first] * ends[last])
    answer = Answer(text, score, offset, offset + len(text), question.truncated)
    return Ranking(answer, list(best.values()), odds)


def _spans(
    windows: Sequence[Window], logits: Sequence[np.ndarray], rules: SpanRules
) -> Iterator[_Place]:
    """The spans of the context from one of the best starts to one of the best ends."""
    homes = _windows_with_most_context(windows)
    for number, (window, both) in enumerate(zip(windows, logits, strict=True)):
        best = np.argsort(-both, axis=1, kind="stable")[:, : rules.n_best_size].tolist()
        inside = window.positions
        firsts, lasts = ([n for n in row if n in inside] for row in best)
        firsts = [n for n in firsts if homes[n - window.position + window.start] == number]
        for first, last in itertools.product(firsts, lasts):
            if 0 <= last - first < rules.max_answer_length:
                yield number, first, last


def _single_tokens(windows: Sequence[Window], logits: Sequence[np.ndarray]) -> Iterator[_Place]:
    """Each window's best token, for when no best start goes with a best end."""
    for number, (window, both) in enumerate(zip(windows, logits, strict=True)):
        if window.positions:
            best = window.position + int(both[:, window.positions].sum(axis=0).argmax())
            yield number, best, best


def _windows_with_most_context(windows: Sequence[Window]) -> np.ndarray:
    """For each token of the context, the window whose spans may start at it."""
    homes, best = np.zeros(windows[-1].end, int), np.full(windows[-1].end, -1.0)
    for number, (start, end, _) in enumerate(windows):
        tokens = np.arange(start, end)
        context = np.minimum(tokens - start, end - 1 - tokens) + 0.01 * (end - start)
        better = context > best[tokens]
        homes[tokens[better]], best[tokens[better]] = number, context[better]
    return homes
