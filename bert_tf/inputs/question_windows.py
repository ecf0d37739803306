"""Pairs each question with windows that slide over its context, as the original does."""

import dataclasses
import functools
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bert_tf.datasets.squad import Questions
from bert_tf.errors import UserError
from bert_tf.inputs.sequences import SequenceList, Sequences
from bert_tf.text.tokenizer import Tokenizer, warn_if_often_unknown

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class WindowOptions:
    max_seq_length: int
    doc_stride: int
    max_query_length: int


class Window(NamedTuple):
    """Context tokens `start` up to `end`, which begin at `position` in the sequence."""

    start: int
    end: int
    position: int


@dataclasses.dataclass(frozen=True)
class EncodedQuestions:
    """For each question: its windows, and its context's tokens as character spans [tokens, 2]."""

    source: Questions
    sequences: Sequences
    windows: list[list[Window]]
    characters: list[np.ndarray]


def encode_questions(
    source: Questions, tokenizer: Tokenizer, options: WindowOptions
) -> EncodedQuestions:
    """`targets` has the answer's first and last position, or 0 where a window lacks part of it."""
    if options.max_seq_length <= options.max_query_length + 3:
        raise UserError(
            f"--max_seq_length={options.max_seq_length} leaves no room for the context beside "
            f"--max_query_length={options.max_query_length}. Raise the one or lower the other."
        )
    # A context's questions follow one another.
    tokenize = functools.lru_cache(1)(functools.partial(locate_tokens, tokenizer))
    made, targets = SequenceList(tokenizer.vocabulary), []
    all_windows, all_characters, cut_questions, out_of_reach = [], [], 0, 0
    for number, question in enumerate(source.questions):
        ids, characters = tokenize(question.context)
        query = tokenizer.encode(question.text)
        cut_questions += len(query) > options.max_query_length
        query = query[: options.max_query_length]
        first, last = _answer_tokens(characters, question.span)
        windows = list(slide(len(ids), len(query), options))
        holding = [window.start <= first <= last < window.end for window in windows]
        out_of_reach += bool(question.span) and not any(holding)
        for window, holds in zip(windows, holding, strict=True):
            made.add(number, [query, ids[window.start : window.end]])
            shift = window.position - window.start
            targets.append((first + shift, last + shift) if holds else (0, 0))
        all_windows.append(windows)
        all_characters.append(characters)

    path, sequences = source.path, made.finish(np.array(targets, np.float32))
    _log.info("%s: %s windows.", path, f"{len(sequences):,}")
    if cut_questions:
        _log.warning("%s: --max_query_length cuts %d question(s).", path, cut_questions)
    if out_of_reach:
        _log.warning(
            "%s: no window holds the whole answer to %d question(s). Raise --max_seq_length or "
            "lower --doc_stride.",
            *(path, out_of_reach),
        )
    unknown = int(np.sum(sequences.token_ids == tokenizer.vocabulary.unk_id))
    warn_if_often_unknown(tokenizer, unknown, len(sequences.token_ids), str(path))
    return EncodedQuestions(source, sequences, all_windows, all_characters)


def locate_tokens(tokenizer: Tokenizer, context: str) -> tuple[list[int], np.ndarray]:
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


def slide(tokens: int, query_tokens: int, options: WindowOptions) -> Iterator[Window]:
    room, start = options.max_seq_length - query_tokens - 3, 0
    while True:
        yield Window(start, min(start + room, tokens), query_tokens + 2)
        if start + room >= tokens:
            return
        start += min(room, options.doc_stride)
