"""What a loaded model returns. `text[start:end]` is always the characters that are meant."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Classification:
    """`label` is the likeliest and `score` its probability. A regressor has only a `score`.

    `labels` has each label that applies: for a multi-label model, those above 0.5.
    `truncated` says that part of the text was not read.
    """

    label: str | None
    score: float
    labels: tuple[str, ...]
    probabilities: dict[str, float]
    truncated: bool


@dataclasses.dataclass(frozen=True)
class Word:
    """`score` is the probability of `tag`."""

    text: str
    tag: str
    score: float
    start: int
    end: int


@dataclasses.dataclass(frozen=True)
class Entity:
    """One or more whole words. `score` is the mean of theirs."""

    text: str
    label: str
    score: float
    start: int
    end: int


@dataclasses.dataclass(frozen=True)
class Tagging:
    """There are no `entities` if the tags mark no spans, as with parts of speech."""

    words: tuple[Word, ...]
    entities: tuple[Entity, ...]


@dataclasses.dataclass(frozen=True)
class Answer:
    """A slice of the context, or "" for no answer.

    `score` is the probability of its start times that of its end. `truncated` says that the end
    of the question was not read; the context always is.
    """

    text: str
    score: float
    start: int
    end: int
    truncated: bool


@dataclasses.dataclass(frozen=True)
class Filling:
    """A token for the text's [MASK] number `mask`, counted from 0."""

    token: str
    score: float
    mask: int
    start: int
    end: int
