"""A bundle's tokens as one run of int32, which is all that later stages need of its text."""

import collections
import dataclasses
import functools
import re
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.records.documents import Bundle
from bert_tf.records.options import RecordOptions
from bert_tf.records.pairing import Document
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.words import IDEOGRAPHS

# Among the ids, -1 ends a sentence and -2 - n opens a stretch of the file's document n.
_SENTENCE_END = array("i", [-1]).tobytes()
CONTINUES_WORD = 1 << 30  # Set in the id of a piece that has no "##" but is inside a word.

_IDEOGRAPH_RUN = re.compile(f"[{IDEOGRAPHS}]+")
_SPACE_BETWEEN_IDEOGRAPHS = re.compile(f"[{IDEOGRAPHS}]\\s+(?=[{IDEOGRAPHS}])")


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


@dataclasses.dataclass(frozen=True)
class TokenizedText:
    """Sentence n is `tokens[starts[n]:starts[n + 1]]`. Stretches of a document share an id."""

    tokens: np.ndarray
    starts: list[int]
    stretches: list[Document]
    document_ids: np.ndarray
    bundle_numbers: np.ndarray


def tokenize_bundle(
    bundle: Bundle, options: RecordOptions
) -> tuple[BundleEntry, bytes, collections.Counter[str]]:
    tokenizer, counts = options.tokenizer, collections.Counter[str]()
    encode = tokenizer.encode_after_space
    if options.do_whole_word_mask and tokenizer.is_wordpiece:
        ideographs, segmented = count_ideographs("\n".join(s.text for s in bundle.stretches))
        counts["segmented" if segmented else "unsegmented"] = ideographs
        if segmented:
            encode = functools.partial(_encode_segmented, tokenizer)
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
    entry = BundleEntry(
        bundle.file.number,
        bundle.number,
        bundle.file.language,
        bundle.held_out,
        len(ids),
        min(documents, default=0),
        max(documents, default=0),
        len(data),
    )
    return entry, data, counts


def count_ideographs(text: str) -> tuple[int, bool]:
    """How many there are, and whether spaces split them into words."""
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
    """Takes each bundle's file number and data."""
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
