"""The one form that every tool's export is read into."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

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
