"""What the tasks' results share. In each, `text[start:end]` is the characters that are meant."""

import dataclasses
import html
import itertools
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from bert_tf.batching.packing import Arrays
from bert_tf.batching.sequences import Sequences
from bert_tf.formats.spans import Span

if TYPE_CHECKING:
    pass


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """Its `repr` rounds the numbers, so that it can be read at a glance."""

    def __repr__(self) -> str:
        shown = [field.name for field in dataclasses.fields(self) if field.repr]
        fields = ", ".join(f"{name}={_rounded(getattr(self, name))!r}" for name in shown)
        return f"{type(self).__name__}({fields})"


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


# JOINED: What a search gives.


@dataclasses.dataclass(frozen=True, repr=False)
class Hit(Result):
    """`index` is the text's position among those that were searched. A higher `score` is better.

    `truncated` says that part of the text, or of the query, was not read.
    """

    index: int
    score: float
    truncated: bool = False


# JOINED: A text with its entities highlighted, as HTML for a notebook.


def in_notebook(content: str) -> str:
    """These classes keep notebooks from reading dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def highlighted(text: str, spans: Sequence[Span]) -> str:
    """Each span's label follows it. Where spans overlap, the later one gives the colour."""
    bounds = sorted({0, len(text), *(offset for span in spans for offset in span.bounds)})
    waiting, parts = sorted(spans, reverse=True), []
    inside: list[Span] = []
    for start, end in itertools.pairwise(bounds):
        while waiting and waiting[-1].start <= start:
            inside.append(waiting.pop())
        labels = [span.label for span in inside if span.end == end]
        part = text[start:end]
        parts.append(mark(part, inside[-1].label, labels) if inside else html.escape(part))
        inside = [span for span in inside if span.end > end]
    return f'<p style="white-space: pre-wrap; line-height: 2">{"".join(parts)}</p>'


def mark(text: str, coloured_as: str, labels: Sequence[str]) -> str:
    hue = zlib.crc32(coloured_as.encode()) % 360
    style = f"color: black; background: hsl({hue} 85% 85%); padding: 0.15em 0"
    shown = "".join(f" <small><b>{html.escape(label)}</b></small>" for label in labels if label)
    return f'<mark style="{style}">{html.escape(text)}{shown}</mark>'


@dataclasses.dataclass(frozen=True)
class Encoded:
    """`details` has, for each example, what `decode` needs to know of how it was encoded."""

    examples: Sequence[Any]
    sequences: Sequences
    details: Sequence[Any]


class Predictions(NamedTuple):
    """A result for each example, and the model's outputs for each sequence."""

    results: list[Any]
    outputs: list[Arrays]
