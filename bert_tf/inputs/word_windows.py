"""Fits sentences into a tagger's sequences, so that each word is tagged exactly once."""

import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from bert_tf.datasets.tagged import TaggedText
from bert_tf.errors import UserError, name_some
from bert_tf.inputs.sequences import NOT_READ, SequenceList, Sequences
from bert_tf.text.tokenizer import Tokenizer, warn_if_often_unknown

_log = logging.getLogger(__name__)

NO_TARGET = -2  # A word that gets a tag but has no loss.


def encode_words(
    text: TaggedText,
    tags: Sequence[str],
    tokenizer: Tokenizer,
    max_seq_length: int,
    document_context: bool,
) -> Sequences:
    """A word's first piece has its tag's number in `token_targets`, in the order of the file."""
    room, unk_id = max_seq_length - 2, tokenizer.vocabulary.unk_id
    if room < 2:
        raise UserError(f"--max_seq_length={max_seq_length} leaves no room for the words.")
    numbers = {tag: number for number, tag in enumerate(tags)}
    if unknown_tags := sorted(text.distinct_tags() - numbers.keys()):
        _log.warning("%s has tags that the model lacks: %s.", text.path, name_some(unknown_tags))
    made, total, unknown, too_long = SequenceList(tokenizer.vocabulary), 0, 0, 0
    by_document = itertools.groupby(text.sentences, lambda sentence: sentence.document)
    units = (list(group) for _, group in by_document)
    for sentences in units if document_context else ([each] for each in text.sentences):
        # A word of nothing but control characters has no pieces, and still wants its tag.
        words = [tokenizer.encode(w) or [unk_id] for each in sentences for w in each.words]
        too_long += sum(len(pieces) > room for pieces in words)
        targets = [numbers.get(tag, NO_TARGET) for each in sentences for tag in each.tags]
        bounds = np.cumsum([0, *(len(each.words) for each in sentences)])
        for tokens, token_targets in word_windows(words, bounds, targets, room):
            made.add(len(made), [tokens], token_targets)
        total += sum(map(len, words))
        unknown += sum(pieces.count(unk_id) for pieces in words)
    if too_long:
        _log.warning("%s: --max_seq_length cuts the ends of %d word(s).", text.path, too_long)
    warn_if_often_unknown(tokenizer, unknown, total, str(text.path))
    return made.finish(np.zeros(len(made), np.float32))


def word_windows(
    words: Sequence[list[int]], bounds: np.ndarray, targets: Sequence[int], room: int
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Each window's tokens and its `token_targets`. Sentences start at the words in `bounds`."""
    words = [pieces[:room] for pieces in words]
    tokens = list(itertools.chain.from_iterable(words))
    starts = np.cumsum([0, *map(len, words)])
    for first, end in _cores(starts, bounds, room):
        left, right = _with_context(starts, first, end, room)
        token_targets = np.full(right - left + 2, NOT_READ)
        token_targets[starts[first:end] - left + 1] = targets[first:end] or NO_TARGET
        yield tokens[left:right], token_targets


def _cores(starts: np.ndarray, bounds: np.ndarray, room: int) -> Iterator[tuple[int, int]]:
    """The words that each window tags: a sentence, or half a window of one that is too long."""
    for first, last in itertools.pairwise(bounds):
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
