"""Cuts text into word pieces, with the ids that the original BERT gives."""

import re
import reprlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from bert_tf.base.errors import UserError
from bert_tf.tokenization.vocabulary import AddedToken, AddedTokenFinder, Vocabulary, is_spaced_word
from bert_tf.tokenization.words import WordSplitter, compose, composed_origins, split_chunks

MASK = "[MASK]"
LONGEST_WORD = 200
_CACHED_CHUNKS = 250_000


class Token(NamedTuple):
    """A word piece; `text[start:end]` is what it was made from."""

    piece: str
    id: int
    start: int
    end: int


class _ChunkCache(dict[str, bytes]):
    """Remembers the ids of chunks: most of a corpus is a few thousand words again and again."""

    def __init__(self, encode: Callable[[str], bytes]) -> None:
        self._encode = encode

    def __missing__(self, chunk: str) -> bytes:
        encoded = self._encode(chunk)
        if len(self) >= _CACHED_CHUNKS:
            self.clear()
        if len(chunk) <= LONGEST_WORD:
            self[chunk] = encoded
        return encoded


class Tokenizer:
    """BERT's tokenizer: it splits text into words, and each word into the longest known pieces.

    By default it lower-cases unless the vocabulary has capitals, and then strips accents.
    `normalize_nfc` first composes letters that are written in parts, which the original does not.
    """

    is_wordpiece = True

    def __init__(
        self,
        vocabulary: Vocabulary,
        do_lower_case: bool | None = None,
        strip_accents: bool | None = None,
        normalize_nfc: bool = False,
    ) -> None:
        self.vocabulary = vocabulary
        self.do_lower_case = not vocabulary.is_cased if do_lower_case is None else do_lower_case
        self.strip_accents = self.do_lower_case if strip_accents is None else strip_accents
        self.normalize_nfc = normalize_nfc
        self._splitter = WordSplitter(self.do_lower_case, self.strip_accents)
        self._added = AddedTokenFinder(vocabulary.added, self._splitter)
        self._first_ids = {t: i for t, i in vocabulary.ids.items() if i < len(vocabulary.lines)}
        self._later_ids = {t[2:]: i for t, i in self._first_ids.items() if t.startswith("##")}
        self._longest_piece = max(map(len, vocabulary.tokens))
        self._cache = _ChunkCache(self._encode_chunk)

    def __repr__(self) -> str:
        return (
            f"Tokenizer({self.vocabulary!r}, do_lower_case={self.do_lower_case}, "
            f"strip_accents={self.strip_accents}, normalize_nfc={self.normalize_nfc})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        settings = (self.do_lower_case, self.strip_accents, self.normalize_nfc)
        return Tokenizer, (self.vocabulary, *settings)

    def words(self, text: str) -> list[str]:
        """Returns the words and punctuation marks, normalized but not yet cut into pieces."""
        return self._splitter.words(self._composed(text))

    def tokenize(self, text: str) -> list[str]:
        """Returns the pieces of a text, such as `["play", "##ing"]`."""
        return [self.vocabulary.tokens[number] for number in self.encode(text)]

    def encode(self, text: str) -> list[int]:
        """Returns the pieces' ids, without [CLS] and [SEP]."""
        return array("i", self.encode_to_bytes(text)).tolist()

    def encode_to_bytes(self, text: str) -> bytes:
        """Returns the ids as native int32, which is the quick way into NumPy."""
        text = self._composed(text)
        if not self.vocabulary.added:
            return self._encode_plain(text)
        return b"".join(
            self._encode_plain(text[start:end]) if id_ is None else array("i", [id_]).tobytes()
            for start, end, id_ in self._added.split(text)
        )

    def encode_after_space(self, text: str) -> bytes:
        """As `encode_to_bytes`, for a word or a sentence in the midst of a text."""
        return self.encode_to_bytes(text)

    def word_ids(self, word: str) -> list[int]:
        """Returns the ids of a word in the midst of a text."""
        return array("i", self.encode_after_space(word)).tolist()

    def sequence_length(self, texts: Sequence[str]) -> int:
        """Counts the tokens that a text or a pair needs to be read whole."""
        special = self.vocabulary.template.special_tokens(len(texts))
        return special + sum(len(self.encode(text)) for text in texts)

    def spell(self, token_id: int) -> str:
        """Returns a token as it is shown to people."""
        return self.vocabulary.tokens[token_id]

    def tokenize_with_offsets(self, text: str) -> list[Token]:
        """Returns the pieces with their ids, and where in the text each came from."""
        return [token for word in self.tokens_by_word(text) for token in word]

    def tokens_by_word(self, text: str) -> Iterator[list[Token]]:
        """Yields the pieces of each word in turn. An added token is a word."""
        composed = self._composed(text)
        words = self._words_and_added_tokens(composed)
        if composed == text:
            return words
        origins = composed_origins(text)
        return (
            [t._replace(start=origins[t.start][0], end=origins[t.end - 1][1]) for t in word]
            for word in words
        )

    def tokenize_with_masks(self, text: str) -> list[Token]:
        """As `tokenize_with_offsets`, but "[MASK]", or the model's own spelling, is the mask."""
        mask_id, tokens, start = self.vocabulary.mask_id, [], 0
        own = self.vocabulary.tokens[mask_id]
        for mask in re.finditer(f"{re.escape(MASK)}|{re.escape(own)}|\\Z", checked(text)):
            part = text[start : mask.start()]
            if mask[0] and not self.is_wordpiece:  # The space is part of the token that fills it.
                part = part.rstrip()
            for piece, number, first, end in self.tokenize_with_offsets(part):
                tokens.append(Token(piece, number, start + first, start + end))
            tokens.append(Token(own, mask_id, *mask.span()))
            start = mask.end()
        return tokens[:-1]

    def with_tokens(self, words: Sequence[str]) -> "Tokenizer":
        """Returns a copy in which each of these words is one token."""
        added, size = list(self.vocabulary.added), len(self.vocabulary)
        # Words that differ only in what casing removes would be one and the same token.
        distinct = {self._splitter.normalize(word): word for word in map(self._composed, words)}
        for word in distinct.values():
            if not self.is_one_token(word):
                number = self.vocabulary.ids.get(word, size)
                added.append(AddedToken(word, number, single_word=is_spaced_word(word)))
                size += number == size
        grown = Vocabulary(self.vocabulary.lines, added, self.vocabulary.template)
        return self.with_vocabulary(grown)

    def with_vocabulary(self, vocabulary: Vocabulary) -> "Tokenizer":
        """Returns a WordPiece tokenizer with this one's casing."""
        return Tokenizer(vocabulary, self.do_lower_case, self.strip_accents, self.normalize_nfc)

    def is_one_token(self, word: str) -> bool:
        ids = self.word_ids(word)
        return len(ids) == 1 and ids[0] != self.vocabulary.unk_id

    def _composed(self, text: str) -> str:
        return compose(checked(text)) if self.normalize_nfc else checked(text)

    def _words_and_added_tokens(self, text: str) -> Iterator[list[Token]]:
        for start, end, number in self._added.split(text):
            if number is not None:
                yield [Token(self.vocabulary.tokens[number], number, start, end)]
                continue
            for word, spans in self._splitter.located_words(text[start:end]):
                yield self._word_tokens(word, spans, start)

    def _word_tokens(self, word: str, spans: list[tuple[int, int]], shift: int) -> list[Token]:
        tokens, start = [], 0
        for number, end in self._pieces(word):
            piece = self.vocabulary.tokens[number]
            tokens.append(Token(piece, number, shift + spans[start][0], shift + spans[end - 1][1]))
            start = end
        return tokens

    def _encode_plain(self, text: str) -> bytes:
        return b"".join(map(self._cache.__getitem__, split_chunks(text)))

    def _encode_chunk(self, chunk: str) -> bytes:
        words = self._splitter.chunk_words(chunk)
        return array("i", [number for word in words for number, _ in self._pieces(word)]).tobytes()

    def _pieces(self, word: str) -> list[tuple[int, int]]:
        """Cuts a word, longest match first: each piece's id, and where in the word it ends."""
        unknown = [(self.vocabulary.unk_id, len(word))]
        if len(word) > LONGEST_WORD:
            return unknown
        pieces = []
        start, ids = 0, self._first_ids
        while start < len(word):
            for end in range(min(len(word), start + self._longest_piece), start, -1):
                if word[start:end] in ids:
                    break
            else:
                return unknown
            pieces.append((ids[word[start:end]], end))
            start, ids = end, self._later_ids
        return pieces


def checked(text: str) -> str:
    """Refuses what is not a string, such as a list of texts."""
    if not isinstance(text, str):
        raise UserError(
            f"The tokenizer takes one text, not {reprlib.repr(text)}. Call it for each string."
        )
    return text
