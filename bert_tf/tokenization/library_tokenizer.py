"""Runs any tokenizer but BERT's own WordPiece, with the tokenizers library."""

import functools
import re
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import tokenizers

from bert_tf.base.errors import UserError
from bert_tf.tokenization import vocabulary, words
from bert_tf.tokenization.vocabulary import AddedToken, AddedTokenFinder, Template, Vocabulary
from bert_tf.tokenization.wordpiece import Token, Tokenizer, checked

_SURROGATE = re.compile("[\ud800-\udfff]")
# How byte-level and SentencePiece vocabularies write a space.
_WORD_STARTS = ("Ġ", "▁")


class LibraryVocabulary(Vocabulary):
    """The tokens of a `tokenizer.json`. `settings` may name the special ones."""

    def __init__(self, library: tokenizers.Tokenizer, settings: Mapping[str, Any]) -> None:
        self._library = library
        self.ids = dict(sorted(library.get_vocab().items(), key=lambda item: item[1]))
        self.lines = self.tokens = tuple(vocabulary.tokens_by_id(self.ids))
        self.unk_id, self.mask_id, self.pad_id = (
            self._special_id(role, settings) for role in ("unk", "mask", "pad")
        )
        self.cls_id, self.sep_id, template = _find_template(library)
        self.template = template.as_stated(settings)
        usual = (self.unk_id, self.mask_id, self.pad_id, self.cls_id, self.sep_id)
        self.added = tuple(
            AddedToken(token.content, number, token.normalized, token.single_word, token.special)
            for number, token in sorted(library.get_added_tokens_decoder().items())
            if number not in usual
        )
        starts = sum(token.startswith(_WORD_STARTS) for token in self.tokens)
        self._marks_starts = starts > sum(token.startswith("##") for token in self.tokens)
        self._whole_words = {token.content for token in self.added}

    def _special_id(self, role: str, settings: Mapping[str, Any]) -> int:
        stated = vocabulary.token_text(settings.get(f"{role}_token"))
        for name in (stated, f"<{role}>", f"[{role.upper()}]"):
            if isinstance(name, str) and name in self.ids:
                return int(self.ids[name])
        raise UserError(f"it has no {role}_token")

    def continues_word(self, token: str) -> bool:
        if not self._marks_starts:
            return super().continues_word(token)
        if not token or token.startswith(_WORD_STARTS) or token in self._whole_words:
            return False
        text = self._library.decode([self.ids.get(token, self.unk_id)])
        return not (text and words.stands_alone(text[0]))


def _find_template(library: tokenizers.Tokenizer) -> tuple[int, int, Template]:
    """Finds the ids of [CLS] and [SEP], and how a pair is laid out."""
    text, pair = library.encode("a", add_special_tokens=False).ids, library.encode("a", "a")
    first, last = pair.ids[0], pair.ids[-1]
    for template in (Template(1, 1), Template(1, 0), Template(2, 0)):
        ids = [first, *text, *[last] * template.separators, *text, last]
        segments = [0] * (len(ids) - len(text) - 1) + [template.second_segment_id] * (len(text) + 1)
        if (pair.ids, pair.type_ids) == (ids, segments):
            return first, last, template
    separator = pair.ids[-2:][0]
    segments = [0] * (len(text) + 1) + [1] * (len(text) + 1) + [2]
    if (pair.ids, pair.type_ids) == ([*text, separator, *text, separator, last], segments):
        return last, separator, Template(cls_is_last=True)
    raise UserError("it does not put special tokens round texts as any supported family does")


class LibraryTokenizer(Tokenizer):
    """Runs `definition`, the text of a `tokenizer.json`, which alone says how to normalize."""

    is_wordpiece = False

    def __init__(self, definition: str, settings: Mapping[str, Any]) -> None:
        try:
            self._library = tokenizers.Tokenizer.from_str(definition)
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(f"the tokenizers library cannot read it ({error})") from None
        self._library.no_truncation()
        self._library.no_padding()
        self.definition: str = self._library.to_str()
        self.settings = dict(settings)
        self.vocabulary = LibraryVocabulary(self._library, settings)
        # RoBERTa's takes a space off each token's offsets, even one that the text does not have.
        self._library.post_processor = None
        self.do_lower_case = self.encode("A") == self.encode("a")
        self.strip_accents = self.encode("é") == self.encode("e")
        self.normalize_nfc = False
        # Only to find words, for tagging and explaining.
        self._splitter = words.WordSplitter(do_lower_case=False, strip_accents=False)
        self._added = AddedTokenFinder(self.vocabulary.added, self._splitter)

    def __repr__(self) -> str:
        return f"<{type(self._library.model).__name__} tokenizer of {self.vocabulary!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return LibraryTokenizer, (self.definition, self.settings)

    def encode_to_bytes(self, text: str) -> bytes:
        return array("i", self._encoding(text).ids).tobytes()

    def encode_after_space(self, text: str) -> bytes:
        return self.encode_to_bytes(f" {text.strip()}") if checked(text).strip() else b""

    def spell(self, token_id: int) -> str:
        text = self._library.decode([token_id], skip_special_tokens=False).strip()
        return str(text) if text and "\ufffd" not in text else super().spell(token_id)

    def tokenize_with_offsets(self, text: str) -> list[Token]:
        encoding, tokens = self._encoding(text), []
        following = [*(start for start, _ in encoding.offsets), len(text)][1:]
        for number, (start, end), limit in zip(
            encoding.ids, encoding.offsets, following, strict=True
        ):
            while end < limit and words.may_join(text[end]):  # A normalizer has absorbed it.
                end += 1
            start = end - len(text[start:end].lstrip())  # A space belongs to no answer or entity.
            end = start + len(text[start:end].rstrip())
            tokens.append(Token(self.vocabulary.tokens[number], number, start, end))
        return tokens

    def with_tokens(self, words: Sequence[str]) -> "LibraryTokenizer":
        library = tokenizers.Tokenizer.from_str(self.definition)
        # A SentencePiece normalizer would change the spaces round the token.
        added = functools.partial(tokenizers.AddedToken, lstrip=True, normalized=False)
        new = (word for word in words if not self.is_one_token(word))
        library.add_tokens([added(w, single_word=vocabulary.is_spaced_word(w)) for w in new])
        return LibraryTokenizer(library.to_str(), self.settings)

    def _encoding(self, text: str) -> tokenizers.Encoding:
        # JSON can hold half an emoji, which is not valid Unicode.
        valid = _SURROGATE.sub("\ufffd", checked(text))
        return self._library.encode(valid, add_special_tokens=False)

    def _word_tokens(self, word: str, spans: list[tuple[int, int]], shift: int) -> list[Token]:
        """Cuts a word into pieces, each with the span of the whole word."""
        ids = self.word_ids(word) or [self.vocabulary.unk_id]
        start, end = shift + spans[0][0], shift + spans[-1][1]
        return [Token(self.vocabulary.tokens[number], number, start, end) for number in ids]
