"""Normalizes text and splits it into words and punctuation: all that comes before WordPiece."""

import dataclasses
import itertools
import re
import string
import unicodedata
from collections.abc import Iterator

IDEOGRAPHS = (
    "\u4e00-\u9fff\u3400-\u4dbf\U00020000-\U0002a6df\U0002a700-\U0002ceaf"
    "\uf900-\ufaff\U0002f800-\U0002fa1f"
)
# Scripts without spaces between words: also kana, Thai and Lao, Burmese, and Khmer.
UNSPACED = (
    f"{IDEOGRAPHS}\u3005-\u3007\u3041-\u30ff\uff66-\uff9f\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
)
# Beside marks, only these letters join the one before them: Hangul's and Kirat Rai's.
JOINING_LETTERS = "".join(
    map(chr, (*range(0x1161, 0x1176), *range(0x11A8, 0x11C3), 0x16D67, 0x16D68))
)
# Python takes these for white space. BERT drops them like other controls, and so joins both sides.
_SPACING_CONTROLS = "\x0b\x0c\x1c-\x1f\x85"
_SPACING_CONTROL = re.compile(f"[{_SPACING_CONTROLS}]")
_CHUNK = re.compile(f"[{IDEOGRAPHS}]|[^\\s{IDEOGRAPHS}]+")
_CHUNK_WITH_CONTROLS = re.compile(f"[{IDEOGRAPHS}]|(?:[^\\s{IDEOGRAPHS}]|[{_SPACING_CONTROLS}])+")
_IDEOGRAPH = re.compile(f"[{IDEOGRAPHS}]")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_ASCII_WORD = re.compile(r"[0-9A-Za-z]+|.")


def split_chunks(text: str) -> list[str]:
    """Splits at white space and round ideographs. Each chunk is then tokenized on its own."""
    if not text.isprintable():
        text = _SPACING_CONTROL.sub("", text)
    if text.isascii() or not _IDEOGRAPH.search(text):
        return text.split()
    return _CHUNK.findall(text)


def has_unspaced_script(text: str) -> bool:
    return bool(_UNSPACED.search(text))


def _is_dropped(character: str) -> bool:
    return character == "\ufffd" or unicodedata.category(character) in ("Cc", "Cf")


def is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character).startswith("P")


def stands_alone(character: str) -> bool:
    """Tells whether a character is always a word of its own."""
    return is_punctuation(character) or bool(_IDEOGRAPH.match(character))


@dataclasses.dataclass(frozen=True)
class WordSplitter:
    """Splits as the original's BasicTokenizer does, and can tell where each word came from."""

    do_lower_case: bool
    strip_accents: bool

    def words(self, text: str) -> list[str]:
        return [word for chunk in split_chunks(text) for word in self.chunk_words(chunk)]

    def chunk_words(self, chunk: str) -> list[str]:
        """Normalizes a chunk, and splits off its punctuation."""
        text = self.normalize(chunk)
        if text.isalnum():
            return [text]
        if text.isascii():
            return _ASCII_WORD.findall(text)
        return "".join(f" {c} " if is_punctuation(c) else c for c in text).split()

    def located_words(self, text: str) -> Iterator[tuple[str, list[tuple[int, int]]]]:
        """Yields each word, with the span of `text` that each of its characters came from."""
        for match in _CHUNK_WITH_CONTROLS.finditer(text):
            spans, done = self.origins(match[0], match.start()), 0
            for word in self.chunk_words(match[0]):
                yield word, spans[done : done + len(word)]
                done += len(word)

    def origins(self, chunk: str, start: int) -> list[tuple[int, int]]:
        """Returns a span for each character of `normalize(chunk)`, counting from `start`."""
        if chunk.isascii() and chunk.isprintable():
            return [(index, index + 1) for index in range(start, start + len(chunk))]
        spans: list[tuple[int, int]] = []
        for index, character in enumerate(chunk, start):
            produced = len(self.normalize(character))
            spans += [(index, index + 1)] * produced
            if not produced and spans and not _is_dropped(character):
                spans[-1] = (spans[-1][0], index + 1)  # An accent stays with its letter.
        return spans

    def normalize(self, chunk: str) -> str:
        """Drops control characters and, as the casing says, capitals and accents."""
        if not chunk.isprintable() or "\ufffd" in chunk:
            chunk = "".join(c for c in chunk if not _is_dropped(c))
        if self.do_lower_case:
            chunk = chunk.lower()
        if self.strip_accents and not chunk.isascii():
            decomposed = unicodedata.normalize("NFD", chunk)
            chunk = "".join(c for c in decomposed if unicodedata.category(c) != "Mn")
        return chunk


def compose(text: str) -> str:
    """Joins letters that are written in parts (Unicode NFC)."""
    return unicodedata.normalize("NFC", text)


def composed_origins(text: str) -> list[tuple[int, int]]:
    """Returns, for each character of `compose(text)`, the span of `text` that it came from."""
    starts = [n for n, character in enumerate(text) if n == 0 or not may_join(character)]
    spans = []
    for start, end in itertools.pairwise([*starts, len(text)]):
        composed = compose(text[start:end])
        if composed == text[start:end]:
            spans += [(index, index + 1) for index in range(start, end)]
        else:
            spans += [(start, end)] * len(composed)
    return spans


def may_join(character: str) -> bool:
    """Tells whether composing may make a character one with the one before it."""
    return unicodedata.category(character).startswith("M") or character in JOINING_LETTERS
