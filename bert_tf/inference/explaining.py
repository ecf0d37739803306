"""Explains a classification by leaving out each word in turn (Li, Monroe and Jurafsky 2016)."""

import dataclasses
import html
import unicodedata
from collections.abc import Callable

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.formats.classification import LabelledTexts
from bert_tf.reports.results import Result, in_notebook
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.classify.task import ClassifyTask, pool_windows

# Orange and blue, which people with any colour vision tell apart.
_FOR, _AGAINST = (255, 150, 40), (90, 160, 255)
_MOST_WORDS = 1000  # Each word costs a prediction on the whole text.


@dataclasses.dataclass(frozen=True, repr=False)
class WordWeight(Result):
    """One word's part in a classification.

    `weight` is how far the label's log-odds, or a regressor's score, fall without this word.
    `segment` is 0, or 1 for a word of a pair's second text.
    """

    text: str
    weight: float
    start: int
    end: int
    segment: int


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation(Result):
    """Which words pushed a classifier to `label`, whose probability is `score`.

    A regressor has only a `score`. `truncated` says that part of the text was not read.
    """

    label: str | None
    score: float
    texts: tuple[str, ...]
    words: tuple[WordWeight, ...]
    truncated: bool

    def strongest(self, count: int = 10) -> list[WordWeight]:
        """Returns the words that matter most, for or against."""
        return sorted(self.words, key=lambda word: -abs(word.weight))[:count]

    def coloured(self) -> str:
        """Returns the text for a terminal: orange words are for the answer, blue ones against."""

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
    """Blanks the control characters of a user's text, which must not steer the terminal."""
    return "".join(
        " " if unicodedata.category(character) in ("Cc", "Cs") and character != "\n" else character
        for character in text
    )


def explain(
    task: ClassifyTask, runner: Runner, example: LabelledTexts, label: str | None
) -> Explanation:
    """Weighs each word of an example for `label`, or else for the likeliest label."""
    if label is not None and label not in task.labels:
        known = name_some(task.labels, 12) or "none, since it gives a score"
        raise UserError(f"--label: {label!r} is not one of the model's labels: {known}.")
    words = _find_words(task, example.texts)
    variants = [example, *(_without(example.texts, word) for word in words)]
    encoded = task.encode(variants)
    predictions = task.predict(runner, encoded)
    whole = predictions.results[0]
    label = whole.label if label is None else label

    logits = np.concatenate([window["logits"] for window in predictions.outputs])
    first_windows = np.searchsorted(encoded.sequences.example_index, range(1, len(variants)))
    column = 0 if label is None else task.labels.index(label)
    with_all, *with_less = (
        _evidence(task, windows.astype(np.float64), column)
        for windows in np.split(logits, first_windows)
    )
    weighted = tuple(
        dataclasses.replace(word, weight=with_all - evidence)
        for word, evidence in zip(words, with_less, strict=True)
    )
    score = whole.score if label is None else whole.probabilities[label]
    return Explanation(label, score, example.texts, weighted, whole.truncated)


def _find_words(task: ClassifyTask, texts: tuple[str, ...]) -> list[WordWeight]:
    words: list[WordWeight] = []
    for segment, text in enumerate(texts):
        for tokens in task.tokenizer.tokens_by_word(text):
            if len(words) == _MOST_WORDS:
                raise UserError(f"The text has over {_MOST_WORDS:,} words. Explain a part of it.")
            start, end = tokens[0].start, tokens[-1].end
            words.append(WordWeight(text[start:end], 0.0, start, end, segment))
    return words


def _without(texts: tuple[str, ...], word: WordWeight) -> LabelledTexts:
    shorter, text = list(texts), texts[word.segment]
    shorter[word.segment] = f"{text[: word.start]} {text[word.end :]}"
    return LabelledTexts(tuple(shorter))


def _evidence(task: ClassifyTask, logits: np.ndarray, column: int) -> float:
    """Returns log-odds, which move even near a probability of 1. `logits` is [windows, labels]."""
    from scipy import special

    if task.problem_type == "regression":
        return float(logits.mean())
    if task.problem_type == "multi_label":
        return float(logits[:, column].max())
    if task.pools_windows:
        logits = pool_windows(logits)
    log_probabilities = special.log_softmax(logits, axis=1)
    others = np.delete(log_probabilities, column, axis=1)
    return float(special.logsumexp(log_probabilities[:, column]) - special.logsumexp(others))
