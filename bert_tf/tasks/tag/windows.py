"""Fits sentences into a tagger's sequences, so that each word is tagged exactly once."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from bert_tf.data.packing import NOT_READ
from bert_tf.data.rows import Source
from bert_tf.data.sequences import SequenceList, Sequences
from bert_tf.errors import UserError, name_some
from bert_tf.logs import get_logger
from bert_tf.tasks.tag.reading import Sentence, distinct_tags
from bert_tf.tasks.tag.words import SplitText, split_words
from bert_tf.text.tokenizer import Tokenizer, warn_if_often_unknown

_log = get_logger(__name__)

NO_TARGET = -2  # A word that gets a tag but has no loss.


def encode_words(
    sentences: Sequence[Sentence],
    tags: Sequence[str],
    tokenizer: Tokenizer,
    max_seq_length: int,
    document_context: bool,
    source: Source | None = None,
) -> tuple[Sequences, list[SplitText]]:
    """A word's first piece has its tag's number in `token_targets`, in the order of the words."""
    room = max_seq_length - 2
    if room < 2:
        raise UserError(f"--max_seq_length={max_seq_length} leaves no room for the words.")
    numbers = {tag: number for number, tag in enumerate(tags)}
    splits = [split_words(sentence, tokenizer) for sentence in sentences]
    windows = SequenceList(tokenizer.vocabulary)
    for unit in _read_together(sentences, document_context):
        words = [pieces for each in unit for pieces in splits[each].pieces]
        targets = [numbers.get(tag, NO_TARGET) for each in unit for tag in sentences[each].tags]
        bounds = np.cumsum([0, *(len(splits[each].pieces) for each in unit)])
        for sentence, tokens, token_targets in _word_windows(words, bounds, targets, room):
            windows.add(unit[sentence], [tokens], token_targets)
    if source:
        if unknown_tags := sorted(distinct_tags(sentences) - numbers.keys()):
            _log.warning("%s has tags that the model lacks: %s.", source, name_some(unknown_tags))
        words = [pieces for split in splits for pieces in split.pieces]
        if too_long := sum(len(pieces) > room for pieces in words):
            _log.warning("%s: --max_seq_length cuts the ends of %d word(s).", source, too_long)
        unknown = sum(pieces.count(tokenizer.vocabulary.unk_id) for pieces in words)
        texts = (split.text for split in splits)
        warn_if_often_unknown(tokenizer, unknown, sum(map(len, words)), str(source), texts)
    return windows.finish(), splits


def _read_together(sentences: Sequence[Sentence], document_context: bool) -> list[list[int]]:
    """The numbers of the sentences that are each other's context."""
    units: list[list[int]] = []
    for number, sentence in enumerate(sentences):
        goes_on = number > 0 and sentence.document == sentences[number - 1].document
        if document_context and sentence.document is not None and goes_on:
            units[-1].append(number)
        else:
            units.append([number])
    return units


def _word_windows(
    words: Sequence[list[int]], bounds: np.ndarray, targets: Sequence[int], room: int
) -> Iterator[tuple[int, list[int], np.ndarray]]:
    """Each window's sentence, tokens and `token_targets`. `bounds` are sentences' first words."""
    words = [pieces[:room] for pieces in words]
    tokens = list(itertools.chain.from_iterable(words))
    starts = np.cumsum([0, *map(len, words)])
    for sentence, (first_word, last_word) in enumerate(itertools.pairwise(bounds)):
        for first, end in _cores(starts, first_word, last_word, room):
            left, right = _with_context(starts, first, end, room)
            token_targets = np.full(right - left + 2, NOT_READ)
            token_targets[starts[first:end] - left + 1] = targets[first:end] or NO_TARGET
            yield sentence, tokens[left:right], token_targets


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
