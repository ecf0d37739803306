"""A text with its entities highlighted, as HTML for a notebook."""

import html
import itertools
import zlib
from collections.abc import Sequence

from bert_tf.data.annotations.annotation import Span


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
