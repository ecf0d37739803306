"""Splits a sentence into the words that get tags."""

import itertools
import unicodedata
from array import array
from collections.abc import Iterable
from typing import NamedTuple

from bert_tf.tasks.tag.sentences import Sentence
from bert_tf.text.tokenizer import Token, Tokenizer


class SplitText(NamedTuple):
    """For each word, its pieces' ids and where it starts and ends in `text`."""

    text: str
    pieces: list[list[int]]
    spans: list[tuple[int, int]]


def split_words(sentence: Sentence, tokenizer: Tokenizer, joins_words: bool) -> SplitText:
    if (text := sentence.running_text) is not None:
        found = tokenizer.tokens_by_word(text)
        words = _joined(text, found) if joins_words else list(found)
        spans = [(word[0].start, word[-1].end) for word in words]
        if tokenizer.is_wordpiece:
            return SplitText(text, [[token.id for token in word] for word in words], spans)
        # Other tokenizers cut a joined word otherwise than its parts.
        return SplitText(text, [_pieces(text[a:b], tokenizer) for a, b in spans], spans)
    pieces = [_pieces(word, tokenizer) for word in sentence.words]
    starts = itertools.accumulate((len(word) + 1 for word in sentence.words), initial=0)
    spans = [(start, end - 1) for start, end in itertools.pairwise(starts)]
    return SplitText(" ".join(sentence.words), pieces, spans)


def _pieces(word: str, tokenizer: Tokenizer) -> list[int]:
    """A word of nothing but control characters has no pieces, and still wants its tag."""
    return array("i", tokenizer.encode_after_space(word)).tolist() or [tokenizer.vocabulary.unk_id]


def _joined(text: str, words: Iterable[list[Token]]) -> list[list[Token]]:
    """Tagged corpora keep Baden-Württemberg, U.S, AT&T, 3.5 and O'Brien whole, but not Ann's."""
    joined: list[list[Token]] = []
    goes_on = False
    for word in words:
        around = text[max(word[0].start - 1, 0) : word[-1].end + 1]
        joins = len(around) == 3 and word[-1].end - word[0].start == 1 and _is_inner_mark(*around)
        if joined and (joins or goes_on):
            joined[-1] += word
        else:
            joined.append(word)
        goes_on = joins
    return joined


def _is_inner_mark(before: str, mark: str, after: str) -> bool:
    earlier, kind = unicodedata.category(before), unicodedata.category(after)
    lacks_a_space = (earlier, mark, kind) == ("Ll", ".", "Lu")  # As in "to Paris.Then".
    if earlier not in ("Lu", "Ll", "Nd", "Mn") or lacks_a_space:
        return False
    return (mark in "-.&" and kind in ("Lu", "Ll", "Nd")) or (mark in "'’" and kind == "Lu")
