"""Fits sentences into windows so that each word is tagged once, and reads the tags back."""

import dataclasses
import functools
import itertools
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.batching.packing import IGNORE_INDEX
from bert_tf.batching.sequences import SequenceList, Sequences
from bert_tf.formats.sentences import (
    WHOLE_WORDS,
    Sentence,
    SplitText,
    Splitting,
    distinct_tags,
    split_words,
)
from bert_tf.formats.spans import OUTSIDE, Span, normalized_tags, spans_of_tags
from bert_tf.reports.results import Result, highlighted, in_notebook
from bert_tf.tokenization.unknown_words import warn_if_often_unknown
from bert_tf.tokenization.wordpiece import Tokenizer

_log = get_logger(__name__)

NO_TARGET = -2  # In `token_targets`, a word that gets a tag but has no loss.


@dataclasses.dataclass(frozen=True, repr=False)
class Word(Result):
    """A word with its likeliest `tag`, and that tag's probability as `score`."""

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
    """A text's tagged words, and its entities if the tags mark spans, as B-PER and I-PER do."""

    words: tuple[Word, ...]
    entities: tuple[Entity, ...]
    text: str = dataclasses.field(default="", repr=False, compare=False)

    def _repr_html_(self) -> str:
        spans = [entity.span for entity in self.entities]
        if not spans and any(word.tag.upper() != OUTSIDE for word in self.words):
            spans = [Span(word.start, word.end, word.tag) for word in self.words]
        return in_notebook(highlighted(self.text, spans))


def encode_words(
    sentences: Sequence[Sentence],
    tags: Sequence[str],
    tokenizer: Tokenizer,
    max_seq_length: int,
    document_context: bool,
    title: str | None = None,
    splitting: Splitting = WHOLE_WORDS,
    window_length: int | None = None,
) -> tuple[Sequences, list[SplitText]]:
    """Makes the sequences, in which each word's first piece has its tag in `token_targets`.

    A sentence past `max_seq_length` is read in windows of `window_length`, by default the same.
    With `document_context`, its neighbours fill the room that it leaves. Given a `title` for the
    sentences, it warns of what the model cannot read or learn.
    """
    room = (window_length or max_seq_length) - 2
    if room < 2:
        raise UserError(f"--max_seq_length={max_seq_length} leaves no room for the words.")
    numbers = {tag: number for number, tag in enumerate(tags)}
    split = functools.partial(split_words, tokenizer=tokenizer, splitting=splitting)
    splits = list(map(split, sentences))
    windows = SequenceList(tokenizer.vocabulary)
    for unit, to_tag in _read_together(sentences, document_context):
        parts = [splits[to_tag[n]] if n in to_tag else split(each) for n, each in enumerate(unit)]
        words = [pieces[:room] for part in parts for pieces in part.pieces]
        tokens = list(itertools.chain.from_iterable(words))
        starts = np.cumsum([0, *map(len, words)])
        bounds = np.cumsum([0, *(len(part.pieces) for part in parts)])
        for position, number in to_tag.items():
            targets = [numbers.get(tag, NO_TARGET) for tag in sentences[number].tags]
            first, last = bounds[position : position + 2]
            fits = starts[last] - starts[first] + 2 <= max_seq_length
            size = max_seq_length - 2 if fits else room
            for window, token_targets in _word_windows(starts, first, last, targets, size):
                windows.add(number, [tokens[window]], token_targets)
    if title:
        if unknown_tags := sorted(distinct_tags(sentences) - numbers.keys()):
            _log.warning("%s has tags that the model lacks: %s.", title, name_some(unknown_tags))
        words = [pieces for each in splits for pieces in each.pieces]
        if too_long := sum(len(pieces) > room for pieces in words):
            _log.warning("%s: --max_seq_length cuts the ends of %d word(s).", title, too_long)
        unknown = sum(pieces.count(tokenizer.vocabulary.unk_id) for pieces in words)
        texts = (split.text for split in splits)
        warn_if_often_unknown(tokenizer, unknown, sum(map(len, words)), title, texts)
    return windows.finish(), splits


def _read_together(
    sentences: Sequence[Sentence], document_context: bool
) -> list[tuple[Sequence[Sentence], dict[int, int]]]:
    """Groups sentences that are each other's context, with {position: index} of those to tag."""
    units: list[tuple[Sequence[Sentence], dict[int, int]]] = []
    for number, sentence in enumerate(sentences):
        document = sentence.whole_document
        if not (document_context and document):
            units.append(([sentence], {0: number}))
        elif units and units[-1][0] is document and sentence.position not in units[-1][1]:
            units[-1][1][sentence.position] = number
        else:
            units.append((document, {sentence.position: number}))
    return units


def _word_windows(
    starts: np.ndarray, first_word: int, last_word: int, targets: Sequence[int], room: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """One sentence's windows: their tokens and `token_targets`. Word n is at `starts[n]`."""
    for first, end in _cores(starts, first_word, last_word, room):
        left, right = _with_context(starts, first, end, room)
        token_targets = np.full(right - left + 2, IGNORE_INDEX)
        own = targets[first - first_word : end - first_word]
        token_targets[starts[first:end] - left + 1] = own or NO_TARGET
        yield slice(left, right), token_targets


def _cores(starts: np.ndarray, first: int, last: int, room: int) -> Iterator[tuple[int, int]]:
    """The words that each window tags: the sentence, or half a window of one that is too long."""
    size = room if starts[last] - starts[first] <= room else room // 2
    while first < last:
        fitting = int(np.searchsorted(starts, starts[first] + size, "right")) - 1
        end = min(max(fitting, first + 1), last)
        yield first, end
        first = end


def _with_context(starts: np.ndarray, first: int, end: int, room: int) -> tuple[int, int]:
    """The window's tokens: whole words on both sides of the core, as evenly as the text allows."""
    spare = room - (starts[end] - starts[first])
    before = max(spare // 2, spare - (starts[-1] - starts[end]))
    left = starts[np.searchsorted(starts, starts[first] - before)]
    return int(left), int(starts[np.searchsorted(starts, left + room, "right") - 1])


def tagging_of(
    split: SplitText, logits: np.ndarray, tags: tuple[str, ...], marks_spans: bool
) -> Tagging:
    """Turns the logits [words, tags] of a text into its result."""
    from scipy import special

    best, scores = logits.argmax(axis=1), special.softmax(logits, axis=1).max(axis=1).tolist()
    words = tuple(
        Word(split.text[start:end], tags[number], score, start, end)
        for (start, end), number, score in zip(split.spans, best, scores, strict=True)
    )
    entities = []
    if marks_spans:
        predicted = normalized_tags([word.tag for word in words], tags)
        for first, after, label in spans_of_tags(predicted):
            start, end = words[first].start, words[after - 1].end
            score = statistics.fmean(scores[first:after])
            entities.append(Entity(split.text[start:end], label, score, start, end))
    return Tagging(words, tuple(entities), split.text)
