"""Tells from a sample of plain text how its lines make paragraphs and documents."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from bert_tf.text.words import IDEOGRAPHS

# Scripts without spaces between words: ideographs, their punctuation, kana and full-width forms.
_UNSPACED = re.compile(f"[{IDEOGRAPHS}\u3000-\u30ff\uff00-\uffef]")
_SENTENCE_END = re.compile(r"[.!?…:;。！？；：।؟][\s\"'’”“»«)\]）」』]*$")
_WRAP_WIDTHS = range(30, 161)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def is_hard_wrapped(lines: Sequence[str]) -> bool:
    """Wrapped lines run up to one margin, and mostly stop in the middle of a sentence."""
    filled = [line for line in lines if line.strip()]
    pairs = [
        (a.rstrip(), b.strip()) for a, b in itertools.pairwise(lines) if a.strip() and b.strip()
    ]
    unfinished = [(a, b) for a, b in pairs if not _SENTENCE_END.search(a[-10:])]
    if 2 * len(unfinished) < len(pairs) or 5 * len(pairs) < len(filled) or not pairs:
        return False
    widths = sorted(_width(line[:1000].rstrip()) for line in filled)
    margin = widths[len(widths) * 95 // 100]
    if margin not in _WRAP_WIDTHS:
        return False
    full = sum(_width(a[:1000] + b.split()[0][:20]) >= 0.8 * margin for a, b in pairs)
    # Titles and posts of like length fill their lines too, but each starts with a capital.
    going_on = sum(not b[0].isupper() for _, b in unfinished)
    return full >= 0.7 * len(pairs) and (4 * going_on >= len(unfinished) or len(pairs) < 3)


def line_joint(before: str, after: str) -> str:
    """What stands between two wrapped lines once they are one."""
    unspaced = _UNSPACED.match(before[-1:]) and _UNSPACED.match(after[:1])
    return "" if unspaced or before.endswith("\xad") else " "


def document_boundary(lines: Sequence[str], wrapped: bool) -> str:
    """One blank line, unless that is what separates the paragraphs."""
    if wrapped:
        return "blank_lines"
    shape = "".join("x" if line.strip() else " " for line in lines).strip()
    # A file whose every line end is doubled, or that has a blank line after each paragraph.
    return (
        "blank_lines" if "x  " in shape and "x x" in shape and "xx" not in shape else "blank_line"
    )
