"""What a tagger gives."""

import dataclasses
import statistics

import numpy as np

from bert_tf.data.annotations.annotation import Span
from bert_tf.tasks.highlighting import highlighted, in_notebook
from bert_tf.tasks.results import Result
from bert_tf.tasks.tag import schemes
from bert_tf.tasks.tag.words import SplitText


@dataclasses.dataclass(frozen=True, repr=False)
class Word(Result):
    """`score` is the probability of `tag`."""

    text: str
    tag: str
    score: float
    start: int
    end: int


@dataclasses.dataclass(frozen=True, repr=False)
class Entity(Result):
    """One or more of a tagging's words. `score` is the mean of theirs."""

    text: str
    label: str
    score: float
    start: int
    end: int

    @property
    def span(self) -> Span:
        return Span(self.start, self.end, self.label)


@dataclasses.dataclass(frozen=True, repr=False)
class Tagging(Result):
    """There are no `entities` if the tags mark no spans, as with parts of speech."""

    words: tuple[Word, ...]
    entities: tuple[Entity, ...]
    text: str = dataclasses.field(default="", repr=False, compare=False)

    def _repr_html_(self) -> str:
        spans = [entity.span for entity in self.entities]
        if not spans and any(word.tag.upper() != schemes.OUTSIDE for word in self.words):
            spans = [Span(word.start, word.end, word.tag) for word in self.words]
        return in_notebook(highlighted(self.text, spans))


def tagging_of(
    split: SplitText, logits: np.ndarray, tags: tuple[str, ...], marks_spans: bool
) -> Tagging:
    """`logits` is [words, tags]."""
    from scipy import special

    best, scores = logits.argmax(axis=1), special.softmax(logits, axis=1).max(axis=1).tolist()
    words = tuple(
        Word(split.text[start:end], tags[number], score, start, end)
        for (start, end), number, score in zip(split.spans, best, scores, strict=True)
    )
    entities = []
    if marks_spans:
        predicted = schemes.as_read([word.tag for word in words], tags)
        for kind, first, after in schemes.find_spans(predicted):
            start, end = words[first].start, words[after - 1].end
            score = statistics.fmean(scores[first:after])
            entities.append(Entity(split.text[start:end], kind, score, start, end))
    return Tagging(words, tuple(entities), split.text)
