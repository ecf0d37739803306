"""Counts a corpus's words as the tokenizer sees them."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bert_tf.errors import UserError
from bert_tf.io.workers import Workers
from bert_tf.logs import get_logger, progress_bar
from bert_tf.records.documents import read_sentences
from bert_tf.records.planning import sampling_factors
from bert_tf.text.words import WordSplitter, split_chunks

_log = get_logger(__name__)

_TEXT_CHARACTERS = 1_000_000
MOST_WORDS = 2_000_000  # Distinct ones for each language, which bounds the memory.


def count_words(
    languages: Sequence[Sequence[Path]],
    splitter: WordSplitter,
    encoding: str | None,
    num_workers: int | None,
) -> list[collections.Counter[str]]:
    counts = [collections.Counter[str]() for _ in languages]
    bar = progress_bar("Counting", unit="word", unit_scale=True)
    forgotten = 0
    with bar, Workers(num_workers, splitter) as workers:
        for paths, total in zip(languages, counts, strict=True):
            for part in workers.map(_count, _texts(paths, encoding)):
                total.update(part)
                bar.update(part.total())
                if len(total) > MOST_WORDS:
                    rare = total.most_common()[MOST_WORDS // 2 :]
                    forgotten += sum(total.pop(word) for word, _ in rare)
    if forgotten:
        _log.info("To bound memory, %d occurrences of the rarest words do not count.", forgotten)
    if not any(counts):
        raise UserError("--input_file holds no text.")
    return counts


def mix(counts: Sequence[collections.Counter[str]], exponent: float) -> dict[str, float]:
    """One set of counts, in which each language's share is in proportion to its size^exponent."""
    factors = sampling_factors(np.array([language.total() for language in counts]), exponent)
    mixed: dict[str, float] = collections.defaultdict(float)
    for language, factor in zip(counts, factors.round(9).tolist(), strict=True):
        for word, count in language.items():
            mixed[word] += count * factor
    return dict(mixed)


def _texts(paths: Sequence[Path], encoding: str | None) -> Iterator[str]:
    lines, size = [], 0
    for path in paths:
        for line in read_sentences(path, encoding):
            lines.append(line)
            size += len(line) + 1
            if size >= _TEXT_CHARACTERS:
                yield " ".join(lines)
                lines, size = [], 0
    yield " ".join(lines)


def _count(splitter: WordSplitter, text: str) -> collections.Counter[str]:
    words = collections.Counter[str]()
    for chunk, count in collections.Counter(split_chunks(text)).items():
        for word in splitter.chunk_words(chunk):
            words[word] += count
    return words
