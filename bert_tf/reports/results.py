"""What predicting gives, whatever the task, and how a result is shown in a notebook."""

import dataclasses
import html
import itertools
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.batching.packing import Arrays
from bert_tf.batching.sequences import Sequences
from bert_tf.formats.spans import Span


@dataclasses.dataclass(frozen=True)
class Encoded:
    """Examples as token sequences. `details` has what decoding needs to know of each example."""

    examples: Sequence[Any]
    sequences: Sequences
    details: Sequence[Any]


class Predictions(NamedTuple):
    """A result for each example, and the model's outputs for each sequence."""

    results: list[Any]
    outputs: list[Arrays]

    def losses(self) -> np.ndarray:
        """Returns the loss of every sequence, or of every token that has one, in their order."""
        return np.concatenate([np.zeros(0, np.float32), *(each["loss"] for each in self.outputs)])

    def mean_loss(self, has_target: np.ndarray) -> float:
        """Averages the `losses` that have a target. It is 0 if none has."""
        return float(self.losses()[has_target].sum() / max(has_target.sum(), 1))


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """The base of the tasks' results, with a `repr` that rounds numbers to four digits.

    Wherever a result has `start` and `end`, they are a slice of the input's characters.
    """

    def __repr__(self) -> str:
        shown = [field.name for field in dataclasses.fields(self) if field.repr]
        fields = ", ".join(f"{name}={_rounded(getattr(self, name))!r}" for name in shown)
        return f"{type(self).__name__}({fields})"


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


@dataclasses.dataclass(frozen=True, repr=False)
class Hit(Result):
    """A text that a search found, by its `index` among all the texts. A higher `score` is better.

    `truncated` says that part of the text, or of the query, was not read.
    """

    index: int
    score: float
    truncated: bool = False


def in_notebook(content: str) -> str:
    """Wraps HTML so that a notebook does not read its dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def highlighted(text: str, spans: Sequence[Span]) -> str:
    """Shows a text as HTML, with each span labelled. Where spans overlap, the later colours."""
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
    """Shows `text` as HTML in the colour of the label `coloured_as`, followed by `labels`."""
    hue = zlib.crc32(coloured_as.encode()) % 360
    style = f"color: black; background: hsl({hue} 85% 85%); padding: 0.15em 0"
    shown = "".join(f" <small><b>{html.escape(label)}</b></small>" for label in labels if label)
    return f'<mark style="{style}">{html.escape(text)}{shown}</mark>'
