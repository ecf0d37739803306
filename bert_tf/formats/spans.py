"""Spans of a text, and the two ways to write one down: as offsets, and as a tag for each word.

Offsets count characters, but a file's may count UTF-16 units, as programs in a browser do.
Tags are IOB1, IOB2, BIOES, BILOU or BMES, and are read as the CoNLL scorer reads them. A tag's
role may also follow its label (PER-B), or be left out (PER), which makes it an I.
"""

import bisect
import dataclasses
import functools
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from bert_tf.base.options import option

Offsets = Literal["auto", "characters", "utf16"]
# "triples" has each span as [start, end, label], and "results" as the object that `predict` writes.
Tool = Literal["triples", "results", "doccano", "prodigy", "label_studio"]

OUTSIDE = "O"
_SPAN_TAG = re.compile(r"([BIMELSU])(?:[-_](.+))?", re.IGNORECASE)
_OTHER_SPELLINGS = (
    re.compile(r"(?P<role>[BIMELSU])[.:/ ](?P<label>.+)", re.IGNORECASE),
    re.compile(r"(?P<label>.+)[-_.:/ ](?P<role>[BIMELSU])", re.IGNORECASE),
)
_SAME_AS = {"M": "I", "L": "E", "U": "S"}


class Span(NamedTuple):
    """The characters or the words `[start:end]`. One without a type has an empty `label`."""

    start: int
    end: int
    label: str = ""

    @property
    def bounds(self) -> tuple[int, int]:
        return self.start, self.end


class Link(NamedTuple):
    """A relation from `head` to `tail`."""

    head: Span
    tail: Span
    label: str


class Layout(NamedTuple):
    """How a file holds its annotations, so that predictions can be written the same way.

    For Label Studio, `spans_field` and `text_tag` name the Labels and Text tags of the project.
    A model stores its training data's layout under these names.
    """

    tool: Tool
    spans_field: str
    text_field: str = "text"
    text_tag: str = "text"
    utf16: bool = False


@dataclasses.dataclass(frozen=True)
class Annotation:
    """A text with spans of characters, and their relations: what any tool's export is read into.

    `fields` is the record that it was read from, at `line`.
    """

    text: str
    spans: tuple[Span, ...] = ()
    links: tuple[Link, ...] = ()
    line: int = 0
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    layout: Layout | None = None


# Offsets.


def offsets_option() -> Any:
    return option(
        "auto",
        "What the offsets of character spans count. With utf16 an emoji counts twice. auto takes "
        "the unit that fits the texts better, or else the tool's own.",
    )


def to_utf16(offset: int, text: str) -> int:
    """Converts an offset in characters to one in UTF-16 units, of which an emoji has two."""
    return min(offset, len(text)) + bisect.bisect_left(_two_unit_characters(text), offset)


def from_utf16(offset: int, text: str) -> int:
    """The reverse of `to_utf16`. An offset inside an emoji goes to its end."""
    wide = _two_unit_characters(text)
    passed = bisect.bisect_right(range(len(wide)), offset, key=lambda n: wide[n] + n + 2)
    return min(offset - passed, len(text))


@functools.lru_cache(maxsize=2)
def _two_unit_characters(text: str) -> list[int]:
    """Where they stand. The cache spares a long text from being searched for each of its spans."""
    return [match.start() for match in re.finditer("[\U00010000-\U0010ffff]", text)]


def locate_text(wanted: str, start: int, text: str) -> tuple[int, int] | None:
    """Finds `wanted` nearest to `start`, whatever became of white space, case and accents' form."""
    if not wanted.strip():
        return None
    if start >= 0 and text.startswith(wanted, start):
        return start, start + len(wanted)
    forms = {unicodedata.normalize(form, wanted) for form in ("NFC", "NFD")}
    pattern = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    for flags in (re.NOFLAG, re.IGNORECASE):
        if spans := [match.span() for match in re.finditer(pattern, text, flags)]:
            return min(spans, key=lambda span: abs(span[0] - start))
    return None


def trimmed(text: str, span: Span) -> Span | None:
    """The span without the spaces that a mouse takes along. None if it has nothing else."""
    covered = text[span.start : span.end]
    start = span.end - len(covered.lstrip())
    return span._replace(start=start, end=start + len(covered.strip())) if covered.strip() else None


# Tags.


def is_span_tag(tag: str) -> bool:
    """Whether it is O, or like B-PER."""
    return tag.upper() == OUTSIDE or bool(_SPAN_TAG.fullmatch(tag))


def has_prefixes(tags: Collection[str]) -> bool:
    """Whether most of these distinct tags are like B-PER. A few parts of speech look so too."""
    marked = [tag for tag in tags if _SPAN_TAG.fullmatch(tag)]
    opens = any(tag[0] in "Bb" or len(tag) > 1 for tag in marked)
    return opens and 2 * sum(map(is_span_tag, tags)) > len(tags)


def marks_spans(tags: Collection[str]) -> bool:
    """Whether these distinct tags mark spans, in any spelling."""
    inside = [tag for tag in tags if tag.upper() != OUTSIDE]
    roles = [found[0] for tag in inside if (found := _role_and_label(tag))]
    has_roles = "B" in roles and 2 * len(roles) > len(inside)
    # Where O is a part of speech, other tags are single letters too.
    are_names = not any(re.fullmatch(r"[!-~]|\d+", tag) for tag in inside)
    return has_prefixes(tags) or has_roles or (are_names and 0 < len(inside) < len(tags))


def spans_of_tags(tags: Sequence[str]) -> list[Span]:
    """The spans of words that tags mark. A tag that cannot continue a span starts a new one."""
    spans: list[Span] = []
    is_open = False
    for index, tag in enumerate(tags):
        if tag.upper() == OUTSIDE:
            is_open = False
            continue
        role, label = _role_and_label(tag) or ("I", tag)
        if is_open and role in "IE" and spans[-1].label == label:
            spans[-1] = spans[-1]._replace(end=index + 1)
        else:
            spans.append(Span(index, index + 1, label))
        is_open = role in "BI"
    return spans


def to_iob2(tags: Sequence[str]) -> list[str]:
    """Respells tags that have prefixes. Among those, one such as [PAD] or X marks no span."""
    converted = [OUTSIDE] * len(tags)
    for start, end, label in spans_of_tags([tag if is_span_tag(tag) else OUTSIDE for tag in tags]):
        ending = f"-{label}" if label else ""
        converted[start:end] = [f"B{ending}"] + [f"I{ending}"] * (end - start - 1)
    return converted


def normalized_tags(tags: Sequence[str], all_tags: Collection[str]) -> list[str]:
    """A model's predictions in the form that reading gives to a file's tags."""
    return to_iob2(tags) if has_prefixes(all_tags) else list(tags)


def spread_tag(tag: str, parts: int, all_tags: Collection[str]) -> list[str]:
    """The tags of one word's parts, which together mark what `tag` does."""
    if parts == 1 or not (found := _role_and_label(tag)) or not marks_spans(all_tags):
        return [tag] * parts
    spelt, (role, label) = {_role_and_label(each): each for each in all_tags}, found
    roles = ("B" if role in "BS" else "I") + "I" * (parts - 1)
    return [spelt.get((each, label), tag) for each in roles]


@functools.lru_cache(maxsize=4096)
def _role_and_label(tag: str) -> tuple[str, str] | None:
    """Splits a tag into one of B, I, E and S, and its label."""
    if match := _SPAN_TAG.fullmatch(tag):
        role, label = match[1], match[2] or ""
    elif match := next(filter(None, (each.fullmatch(tag) for each in _OTHER_SPELLINGS)), None):
        role, label = match["role"], match["label"]
    else:
        return None
    return _SAME_AS.get(role.upper(), role.upper()), label
