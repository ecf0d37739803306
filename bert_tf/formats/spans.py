"""The one form that every tool's export is read into."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from bert_tf.base.options import option
from bert_tf.tokenization.words import IDEOGRAPHS

# "triples" has each span as [start, end, label], and "results" as the object that `predict` writes.
Tool = Literal["triples", "results", "doccano", "prodigy", "label_studio"]


class Span(NamedTuple):
    """`text[start:end]`. One without a type has an empty `label`."""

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
    """

    tool: Tool
    spans_field: str
    text_field: str = "text"
    text_tag: str = "text"
    utf16: bool = False


@dataclasses.dataclass(frozen=True)
class Annotation:
    """Offsets count characters. `fields` is the record that it was read from, at `line`."""

    text: str
    spans: tuple[Span, ...] = ()
    links: tuple[Link, ...] = ()
    line: int = 0
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    layout: Layout | None = None


# JOINED: Finds an answer or a span in its text, from a start that may be wrong or count other
# units.


def counts_utf16(answers: Iterable[tuple[str, int, str]]) -> bool:
    """Whether more of these (answer, start, context) fit so. Tools in browsers count that way."""
    lead = 0
    for answer, start, context in answers:
        lead += context.startswith(answer, from_utf16(start, context))
        lead -= context.startswith(answer, start)
    return lead > 0


def from_utf16(start: int, context: str) -> int:
    """An emoji is one character, but two units of UTF-16."""
    if start < 0:
        return start
    units = context[:start].encode("utf-16-le", "surrogatepass")[: 2 * start]
    return len(units.decode("utf-16-le", "surrogatepass"))


def to_utf16(start: int, context: str) -> int:
    return len(context[:start].encode("utf-16-le", "surrogatepass")) // 2


def locate_text(answer: str, start: int, context: str) -> tuple[int, int] | None:
    """The place nearest to `start`, whatever became of white space, case and accents' form."""
    if not answer.strip():
        return None
    if start >= 0 and context.startswith(answer, start):
        return start, start + len(answer)
    forms = {unicodedata.normalize(form, answer) for form in ("NFC", "NFD")}
    pattern = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    for flags in (re.NOFLAG, re.IGNORECASE):
        if spans := [match.span() for match in re.finditer(pattern, context, flags)]:
            return min(spans, key=lambda span: abs(span[0] - start))
    return None


def first_whole_match(answer: str, context: str) -> int | None:
    """The answer "Ada" is not the start of "Adam". Chinese has no such bounds."""
    match = re.search(rf"(?<![^\W{IDEOGRAPHS}]){re.escape(answer)}(?![^\W{IDEOGRAPHS}])", context)
    return match.start() if match else None


# JOINED: Reads spans out of IOB1, IOB2, BIOES, BILOU and BMES tags, as the CoNLL scorer does. A
# tag's role may also follow its kind (PER-B), or be left out (PER), which makes it an I.

OUTSIDE = "O"
_SPAN_TAG = re.compile(r"([BIMELSU])(?:[-_](.+))?", re.IGNORECASE)
_OTHER_SPELLINGS = (
    re.compile(r"(?P<role>[BIMELSU])[.:/ ](?P<kind>.+)", re.IGNORECASE),
    re.compile(r"(?P<kind>.+)[-_.:/ ](?P<role>[BIMELSU])", re.IGNORECASE),
)
_SAME_AS = {"M": "I", "L": "E", "U": "S"}


class TagSpan(NamedTuple):
    """Words `start` up to but not including `end`."""

    kind: str
    start: int
    end: int


def is_span_tag(tag: str) -> bool:
    return tag.upper() == OUTSIDE or bool(_SPAN_TAG.fullmatch(tag))


def has_prefixes(tags: Collection[str]) -> bool:
    """Whether most of these distinct tags are like B-PER. A few parts of speech look so too."""
    marked = [tag for tag in tags if _SPAN_TAG.fullmatch(tag)]
    opens = any(tag[0] in "Bb" or len(tag) > 1 for tag in marked)
    return opens and 2 * sum(map(is_span_tag, tags)) > len(tags)


def marks_spans(tags: Collection[str]) -> bool:
    """Whether these distinct tags do, in any spelling."""
    inside = [tag for tag in tags if tag.upper() != OUTSIDE]
    roles = [found[0] for tag in inside if (found := _role_and_kind(tag))]
    has_roles = "B" in roles and 2 * len(roles) > len(inside)
    # Where O is a part of speech, other tags are single letters too.
    are_names = not any(re.fullmatch(r"[!-~]|\d+", tag) for tag in inside)
    return has_prefixes(tags) or has_roles or (are_names and 0 < len(inside) < len(tags))


def find_spans(tags: Sequence[str]) -> list[TagSpan]:
    """A tag that cannot go on with the span before it starts a new one."""
    spans: list[TagSpan] = []
    is_open = False
    for index, tag in enumerate(tags):
        if tag.upper() == OUTSIDE:
            is_open = False
            continue
        role, kind = _role_and_kind(tag) or ("I", tag)
        if is_open and role in "IE" and spans[-1].kind == kind:
            spans[-1] = spans[-1]._replace(end=index + 1)
        else:
            spans.append(TagSpan(kind, index, index + 1))
        is_open = role in "BI"
    return spans


def to_iob2(tags: Sequence[str]) -> list[str]:
    """For tags with prefixes. Among those, one such as [PAD] or X marks no span."""
    converted = [OUTSIDE] * len(tags)
    for kind, start, end in find_spans([tag if is_span_tag(tag) else OUTSIDE for tag in tags]):
        ending = f"-{kind}" if kind else ""
        converted[start:end] = [f"B{ending}"] + [f"I{ending}"] * (end - start - 1)
    return converted


def normalized_tags(tags: Sequence[str], all_tags: Collection[str]) -> list[str]:
    """A model's predictions in the form that reading gives to a file's tags."""
    return to_iob2(tags) if has_prefixes(all_tags) else list(tags)


def spread_tag(tag: str, parts: int, all_tags: Collection[str]) -> list[str]:
    """The tags of one word's parts, which together mark what `tag` does."""
    if parts == 1 or not (found := _role_and_kind(tag)) or not marks_spans(all_tags):
        return [tag] * parts
    spelt, (role, kind) = {_role_and_kind(each): each for each in all_tags}, found
    roles = ("B" if role in "BS" else "I") + "I" * (parts - 1)
    return [spelt.get((each, kind), tag) for each in roles]


@functools.lru_cache(maxsize=4096)
def _role_and_kind(tag: str) -> tuple[str, str] | None:
    if match := _SPAN_TAG.fullmatch(tag):
        role, kind = match[1], match[2] or ""
    elif match := next(filter(None, (each.fullmatch(tag) for each in _OTHER_SPELLINGS)), None):
        role, kind = match["role"], match["kind"]
    else:
        return None
    return _SAME_AS.get(role.upper(), role.upper()), kind


Offsets = Literal["auto", "characters", "utf16"]


def offsets_option() -> Offsets:
    unit: Offsets = option(
        "auto",
        "What the offsets of character spans count. With utf16 an emoji counts twice. auto takes "
        "the unit that fits the texts better, or else the tool's own.",
    )
    return unit


def trimmed(text: str, span: Span) -> Span | None:
    """A mouse easily takes a space along. None if there is nothing else."""
    covered = text[span.start : span.end]
    start = span.end - len(covered.lstrip())
    return span._replace(start=start, end=start + len(covered.strip())) if covered.strip() else None
