"""Which words pushed a classifier to its answer, and how to show them."""

import dataclasses
import html
import unicodedata
from collections.abc import Callable

from bert_tf.tasks.highlighting import in_notebook
from bert_tf.tasks.results import Result

# Orange and blue, which people with any colour vision tell apart.
_FOR, _AGAINST = (255, 150, 40), (90, 160, 255)


@dataclasses.dataclass(frozen=True, repr=False)
class WordWeight(Result):
    """`weight` is how far the label's log-odds, or a regressor's score, fall without this word.

    `segment` is 0, or 1 for a word of a pair's second text.
    """

    text: str
    weight: float
    start: int
    end: int
    segment: int


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation(Result):
    """`score` is the probability of `label`. A regressor has only a `score`.

    `truncated` says that part of the text was not read.
    """

    label: str | None
    score: float
    texts: tuple[str, ...]
    words: tuple[WordWeight, ...]
    truncated: bool

    def strongest(self, count: int = 10) -> list[WordWeight]:
        """The words that matter most, for or against."""
        return sorted(self.words, key=lambda word: -abs(word.weight))[:count]

    def coloured(self) -> str:
        """For a terminal: orange words speak for the answer, and blue ones against it."""

        def paint(word: str, colour: tuple[int, ...]) -> str:
            return f"\x1b[38;2;0;0;0;48;2;{';'.join(map(str, colour))}m{word}\x1b[0m"

        return "\n".join(self._painted(printable, paint))

    def _repr_html_(self) -> str:
        def paint(word: str, colour: tuple[int, ...]) -> str:
            return f'<span style="color: black; background: rgb{colour}">{word}</span>'

        parts = [f"<b>{html.escape(self.heading)}</b>", *self._painted(html.escape, paint)]
        return in_notebook("".join(f'<p style="white-space: pre-wrap">{p}</p>' for p in parts))

    @property
    def heading(self) -> str:
        return f"{'Score' if self.label is None else self.label}: {self.score:.4f}"

    def _painted(
        self, escape: Callable[[str], str], paint: Callable[[str, tuple[int, ...]], str]
    ) -> list[str]:
        largest = max((abs(word.weight) for word in self.words), default=0)
        painted = []
        for segment, text in enumerate(self.texts):
            parts, done = [], 0
            for word in self.words:
                if word.segment == segment and abs(word.weight) > largest / 20:
                    full = _FOR if word.weight > 0 else _AGAINST
                    share = abs(word.weight) / largest
                    colour = tuple(round(255 - (255 - level) * share) for level in full)
                    parts += [escape(text[done : word.start]), paint(escape(word.text), colour)]
                    done = word.end
            painted.append("".join(parts) + escape(text[done:]))
        return painted


def printable(text: str) -> str:
    """A control character in a user's text must not steer the terminal."""
    return "".join(
        " " if unicodedata.category(character) in ("Cc", "Cs") and character != "\n" else character
        for character in text
    )
