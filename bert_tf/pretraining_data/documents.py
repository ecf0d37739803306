"""Reads a corpus as bundles, and tokenizes each into one run of int32.

A bundle is a few whole documents, or a stretch of a very long one. It is the unit that is shuffled
and handed to workers.
"""

import dataclasses
import functools
import hashlib
import math
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import more_itertools
import numpy as np

from bert_tf.base import decoding
from bert_tf.base.errors import UserError
from bert_tf.base.logs import muted
from bert_tf.base.workers import batched_by_size
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.tokenization.wordpiece import Tokenizer
from bert_tf.tokenization.words import IDEOGRAPHS

BUNDLE_CHARACTERS = 16_000  # Small enough to mix well, few enough to keep a list of.
LONGEST_STRETCH = 200_000
_SAMPLED_FILES = 50
_SAMPLED_CHARACTERS = 1_000_000
_RAW_FORMATS = re.compile(r'<doc id=|\{".*\}\s*$')
_IDEOGRAPH_RUN = re.compile(f"[{IDEOGRAPHS}]+")
_SPACE_BETWEEN_IDEOGRAPHS = re.compile(f"[{IDEOGRAPHS}]\\s+(?=[{IDEOGRAPHS}])")

# Among the ids, -1 ends a sentence and -2 - n opens a stretch of the file's document n.
_SENTENCE_END = array("i", [-1]).tobytes()
CONTINUES_WORD = 1 << 30  # Set in the id of a piece that has no "##" but is inside a word.

Document = tuple[int, int]  # The number of its first sentence, and the number after its last.
Counts = dict[bool, Counter[str]]  # What went into the records, by whether they are held out.
Votes = tuple[np.ndarray, np.ndarray]  # A file's documents' digests, and which to hold out.


@dataclasses.dataclass(frozen=True)
class CorpusFile:
    path: Path
    number: int
    language: int


class Stretch(NamedTuple):
    """A document, or part of a long one, with a sentence a line. Parts share its number."""

    document: int
    text: str
    opens_document: bool


@dataclasses.dataclass(frozen=True)
class Bundle:
    file: CorpusFile
    number: int
    held_out: bool
    stretches: list[Stretch]


def corpus_files(languages: list[list[Path]]) -> list[CorpusFile]:
    paths = [(path, language) for language, group in enumerate(languages) for path in group]
    return [CorpusFile(path, number, language) for number, (path, language) in enumerate(paths)]


def read_sentences(path: Path, encoding: str | None) -> Iterator[str]:
    """Yields a corpus file's lines, stripped. An empty one ends a document."""
    advice = "Split it into sentences with prepare_corpus."
    for number, line in decoding.read_lines(path, encoding, advice):
        if number == 1 and _RAW_FORMATS.match(line):
            raise UserError(f"{path} looks like WikiExtractor output or JSON Lines. {advice}")
        yield line.strip()


def sample_sentences(corpus: Sequence[CorpusFile], encoding: str | None) -> Iterator[str]:
    """Yields, in turns, the first lines of files from all over a corpus."""
    chosen = corpus[:: math.ceil(len(corpus) / _SAMPLED_FILES)]
    readers = (read_sentences(file.path, encoding) for file in chosen)
    share = _SAMPLED_CHARACTERS // len(chosen)
    with muted():  # The first reading has said what there is to say.
        starts = [next(batched_by_size(lines, share, line_size), []) for lines in readers]
    yield from more_itertools.interleave_longest(*starts)


def line_size(line: str) -> int:
    return len(line) + 1


def votes_to_hold_out(options: RecordOptions, file: CorpusFile) -> Votes:
    """Votes for every so many documents from a random start, so the share is met in each file."""
    digests, chosen, share = array("q"), array("b"), options.eval_fraction
    phase = np.random.default_rng([options.random_seed, file.number]).random()
    with muted():  # The second reading says what there is to say.
        for stretch in _read_stretches(file.path, options.encoding):
            if stretch.opens_document:
                digests.append(_digest(stretch))
                chosen.append((phase + stretch.document * share) % 1 < share)
    return np.array(digests, np.int64), np.array(chosen, bool)


def choose_held_out(votes: Iterable[Votes]) -> frozenset[int]:
    """Picks the documents to hold out, by digest: a repeated one goes where its first does."""
    digests, chosen = map(np.concatenate, zip(*votes, strict=True))
    distinct, firsts = np.unique(digests, return_index=True)
    return frozenset(distinct[chosen[firsts]].tolist())


def _digest(stretch: Stretch) -> int:
    digest = hashlib.blake2b(stretch.text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def read_bundles(file: CorpusFile, options: RecordOptions) -> Iterator[Bundle]:
    """Yields a file's bundles. Held-out documents have bundles of their own."""
    filling: dict[bool, list[Stretch]] = {False: [], True: []}
    sizes, count, held_out = {False: 0, True: 0}, 0, False
    for stretch in _read_stretches(file.path, options.encoding):
        if stretch.opens_document and options.held_out_digests:
            held_out = _digest(stretch) in options.held_out_digests
        filling[held_out].append(stretch)
        sizes[held_out] += len(stretch.text)
        if sizes[held_out] >= BUNDLE_CHARACTERS:
            yield Bundle(file, count, held_out, filling[held_out])
            filling[held_out], sizes[held_out], count = [], 0, count + 1
    for held_out, stretches in filling.items():
        if stretches:
            yield Bundle(file, count + held_out, held_out, stretches)


def _read_stretches(path: Path, encoding: str | None) -> Iterator[Stretch]:
    lines: list[str] = []
    document, size, opens = 0, 0, True
    for line in read_sentences(path, encoding):
        if lines and (not line or size >= LONGEST_STRETCH):
            yield Stretch(document, "\n".join(lines), opens)
            lines, size, opens = [], 0, not line
            document += opens
        if line:
            lines.append(line)
            size += len(line) + 1
    if lines:
        yield Stretch(document, "\n".join(lines), opens)


class BundleEntry(NamedTuple):
    """What planning needs to know about a tokenized bundle."""

    file: int
    number: int
    language: int
    held_out: int
    tokens: int
    first_document: int
    last_document: int
    size: int


class TokenizedText(NamedTuple):
    """The tokens of a block, in which sentence n is `tokens[starts[n]:starts[n + 1]]`."""

    tokens: np.ndarray
    starts: list[int]
    stretches: list[Document]
    document_ids: np.ndarray
    bundle_numbers: np.ndarray


def tokenize_bundle(
    bundle: Bundle, options: RecordOptions
) -> tuple[BundleEntry, bytes, Counter[str]]:
    """Returns a bundle's entry, its ids with the marks between them, and counts of its text."""
    tokenizer, file, counts = options.tokenizer, bundle.file, Counter[str]()
    encode = tokenizer.encode_after_space
    if options.do_whole_word_mask and tokenizer.is_wordpiece:
        ideographs, segmented = count_ideographs("\n".join(s.text for s in bundle.stretches))
        if segmented:
            encode = functools.partial(_encode_segmented, tokenizer)
        else:
            counts["unsegmented"] = ideographs
    parts, documents = [], []
    for stretch in bundle.stretches:
        if sentences := list(filter(None, map(encode, stretch.text.split("\n")))):
            parts += [array("i", [-2 - stretch.document]).tobytes()]
            parts += [_SENTENCE_END.join(sentences), _SENTENCE_END]
            documents.append(stretch.document)
            counts.update(documents=int(stretch.opens_document), sentences=len(sentences))
    data = b"".join(parts)
    ids = np.frombuffer(data, np.int32)
    ids = ids[ids >= 0] & ~CONTINUES_WORD
    counts.update(tokens=len(ids), unknown=int(np.sum(ids == tokenizer.vocabulary.unk_id)))
    counts[f"tokens of language {file.language}"] = len(ids)
    where = file.number, bundle.number, file.language, bundle.held_out
    first, last = min(documents, default=0), max(documents, default=0)
    return BundleEntry(*where, len(ids), first, last, len(data)), data, counts


def count_ideographs(text: str) -> tuple[int, bool]:
    """Counts the ideographs, and tells whether spaces split them into words."""
    runs = [] if text.isascii() else _IDEOGRAPH_RUN.findall(text)
    if not runs:
        return 0, False
    ideographs = sum(map(len, runs))
    joined = ideographs - len(runs)
    spaced = len(_SPACE_BETWEEN_IDEOGRAPHS.findall(text.replace("\n", ".")))
    # Words have 1.6 characters on average, so over half of the gaps in segmented text are spaces.
    return ideographs, joined > 0 and spaced >= 0.25 * (joined + spaced)


def _encode_segmented(tokenizer: Tokenizer, sentence: str) -> bytes:
    return b"".join([_encode_word(tokenizer, word) for word in sentence.split(" ")])


@functools.lru_cache(maxsize=200_000)
def _encode_word(tokenizer: Tokenizer, word: str) -> bytes:
    ids = [
        token.id | CONTINUES_WORD * (token.start > 0 and word[token.start - 1 :][:2].isalnum())
        for token in tokenizer.tokenize_with_offsets(word)
    ]
    return array("i", ids).tobytes()


def join_bundles(bundles: Sequence[tuple[int, bytes]]) -> TokenizedText:
    """Makes one text of bundles, each given as its file's number and its data."""
    stream = np.frombuffer(b"".join(data for _, data in bundles), np.int32)
    marks = np.flatnonzero(stream < 0)
    ends_sentence = stream[marks] == -1
    openings = marks[~ends_sentence]
    tokens_before = marks - np.arange(len(marks))
    first_sentences = np.cumsum(ends_sentence)[~ends_sentence].tolist()
    starts = [0, *tokens_before[ends_sentence].tolist()]
    bundle_ends = np.cumsum([len(data) // 4 for _, data in bundles])
    bundle_numbers = np.searchsorted(bundle_ends, openings, "right")
    file_numbers = np.array([file for file, _ in bundles], np.int64)[bundle_numbers]
    return TokenizedText(
        tokens=stream[stream >= 0],
        starts=starts,
        stretches=list(zip(first_sentences, [*first_sentences[1:], len(starts) - 1], strict=True)),
        document_ids=file_numbers << 32 | -2 - stream[openings],
        bundle_numbers=bundle_numbers,
    )
