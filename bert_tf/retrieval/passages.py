"""Splits a document into passages that a model can read whole, at its most natural breaks."""

import re

import numpy as np

from bert_tf.tokenization.wordpiece import Tokenizer

_CLOSING = "\"'’”“»«)\\]）」』"
_SENTENCE_END = rf"[.!?…।؟][{_CLOSING}]*(?=\s)|[。！？][{_CLOSING}]*"
# What may come before a passage, from the worst to the best.
_BREAKS = [
    re.compile(pattern)
    for pattern in (
        r"\s|[，、]",
        r"\n|[;:](?=\s)|[；：]",
        # Few sentences start with a digit or a small letter, but abbreviations come before those.
        rf"(?:{_SENTENCE_END})(?!\s*[\da-zäöü])",
        rf"(?:{_SENTENCE_END})[ \t]*\n",
        r"\n[ \t]*\n",
    )
]
_PARAGRAPH = len(_BREAKS)
_SHORTEST, _MOST_OVERLAP = 1 / 3, 1 / 4  # As shares of the longest passage.


def split_into_passages(text: str, tokenizer: Tokenizer, most_tokens: int) -> list[tuple[int, int]]:
    """Returns each passage's start and end. Together they hold all of the text but its spaces.

    Passages overlap where a paragraph has to be divided.
    """
    if len(tokenizer.encode(text)) <= most_tokens:
        return _trimmed(text, [(0, len(text))])
    starts = np.array([0, *(token.start for token in tokenizer.tokenize_with_offsets(text)[1:])])
    quality = np.zeros(len(starts) + 1, int)  # Of the break before each token.
    for rank, pattern in enumerate(_BREAKS, 1):
        # A token may start with its space, so a break counts from its last character on.
        ends = [match.end() - match[0][-1].isspace() for match in pattern.finditer(text)]
        quality[np.searchsorted(starts, ends)] = rank

    spans, first, shortest = [], 0, max(int(most_tokens * _SHORTEST), 1)
    while len(starts) - first > most_tokens:
        choices = quality[first + shortest : first + most_tokens + 1]
        end = first + most_tokens - int(choices[::-1].argmax())
        spans.append((int(starts[first]), int(starts[end])))
        earliest = end - int((end - first) * _MOST_OVERLAP)
        # Go back as far as an overlap allows, to a break that is as good as this one.
        is_as_good = quality[earliest : end + 1] >= quality[end]
        first = end if quality[end] == _PARAGRAPH else earliest + int(is_as_good.argmax())
    return _trimmed(text, [*spans, (int(starts[first]), len(text))])


def _trimmed(text: str, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Takes the spaces off both ends of each span, and drops those that have nothing else."""
    return [
        (end - len(part.lstrip()), start + len(part.rstrip()))
        for start, end in spans
        if (part := text[start:end]).strip()
    ]
