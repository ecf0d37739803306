"""Reads spans out of IOB1, IOB2, BIOES, BILOU and BMES tags, as the CoNLL scorer does."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

OUTSIDE = "O"
_SPAN_TAG = re.compile(r"([BIMELSU])(?:[-_](.+))?", re.IGNORECASE)
_SAME_AS = {"M": "I", "L": "E", "U": "S"}


class Span(NamedTuple):
    """Words `start` up to but not including `end`."""

    kind: str
    start: int
    end: int


def is_span_tag(tag: str) -> bool:
    return tag.upper() == OUTSIDE or bool(_SPAN_TAG.fullmatch(tag))


def marks_spans(tags: Collection[str]) -> bool:
    """Whether most of these distinct tags do. A few parts of speech look like span tags."""
    marked = [tag for tag in tags if _SPAN_TAG.fullmatch(tag)]
    opens = any(tag[0] in "Bb" or len(tag) > 1 for tag in marked)
    return opens and 2 * sum(map(is_span_tag, tags)) > len(tags)


def find_spans(tags: Sequence[str]) -> list[Span]:
    """A tag that cannot go on with the span before it starts a new one."""
    spans: list[Span] = []
    is_open = False
    for index, tag in enumerate(tags):
        match = _SPAN_TAG.fullmatch(tag)
        if not match:
            is_open = False
            continue
        role, kind = _SAME_AS.get(match[1].upper(), match[1].upper()), match[2] or ""
        if is_open and role in "IE" and spans[-1].kind == kind:
            spans[-1] = spans[-1]._replace(end=index + 1)
        else:
            spans.append(Span(kind, index, index + 1))
        is_open = role in "BI"
    return spans


def to_iob2(tags: Sequence[str]) -> list[str]:
    converted = [OUTSIDE] * len(tags)
    for kind, start, end in find_spans(tags):
        ending = f"-{kind}" if kind else ""
        converted[start:end] = [f"B{ending}"] + [f"I{ending}"] * (end - start - 1)
    return converted
