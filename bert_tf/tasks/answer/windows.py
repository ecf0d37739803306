"""Pairs each question with windows that slide over its context, as the original does."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.data.sequences import SequenceList, Sequences
from bert_tf.logs import get_logger
from bert_tf.tasks.answer.reading import Question
from bert_tf.text.tokenizer import Tokenizer, warn_if_often_unknown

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
