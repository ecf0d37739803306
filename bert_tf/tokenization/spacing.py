"""Cuts a decoder's targets into tokens, and turns tokens back into the very same text.

WordPiece forgets spacing. So a target has the pieces that it would have as a source, and a further
token wherever its spacing is not the implied one. A space is implied before a word that follows a
word or one of `,.;:!?`, and nowhere else. `[JOIN]` leaves that space out, and tokens like
`[U+0020]` spell any other space or invisible character.
"""

import functools
import itertools
import re
import string
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

from bert_tf.tokenization.vocabulary import Vocabulary
from bert_tf.tokenization.wordpiece import LONGEST_WORD, Tokenizer
from bert_tf.tokenization.words import IDEOGRAPHS, stands_alone

JOIN = "[JOIN]"
SPACED_MARKS = ",.;:!?"

# Two mark the sides of a token that allow for a space, and the third comes between such sides.
# Unicode keeps these code points for a program's internal use.
_BEFORE, _AFTER, _JOIN = _MARKS = "\ufdd0", "\ufdd1", "\ufdd2"
_IMPLIED_SPACES = ((_AFTER + _BEFORE, " "), ("|".join(_MARKS), ""))
_BLANK_TOKEN = re.compile(r"\[U\+((?:10|[0-9A-F])?[0-9A-F]{4})\]")

# Ideographs, kana, and the punctuation of both.
_UNSPACED = f"{IDEOGRAPHS}\u3001-\u30ff\uff01-\uff65"
# The usual spacing of punctuation, for a model that was trained without tokens for spacing.
_GUESSES = (
    (r" ##|^ ", ""),
    (r"„ ([^„“”]+) ([“”])", r"„\1\2"),
    (r"“ ([^„“”]+) ”", r"“\1”"),
    (r"([«»]) ([^«»]+) ([«»])", r"\1\2\3"),
    (r'" ([^"]+) "', r'"\1"'),
    (r" (['’]) (s|t|d|m|re|ve|ll)\b", r"\1\2"),
    (r"(^| )([cdjlmnstCDJLMNSO]|[qQ]u|dell|all|nell) (['’]) ", r"\1\2\3"),
    (r"(^| )' ([^']+) '( |$)", r"\1'\2'\3"),
    (r"s (['’])( |$)", r"s\1\2"),
    (r" - (und|oder|and|or) ", r"- \1 "),
    (r"— —", "——"),
    (r" ([-/_@]) ", r"\1"),
    (r"([0-9]) ([.,:]) ([0-9])", r"\1\2\3"),
    (r"([0-9]) ([.,:]) ([0-9])", r"\1\2\3"),  # Matches may overlap, as in 1,000,000.
    (r" ([.,;:!?%)\]}…])", r"\1"),
    (r"([(\[{¿¡$£#]) ", r"\1"),
    (f" ?([{_UNSPACED}]) ?", r"\1"),
)


def spells_spacing(vocabulary: Vocabulary) -> bool:
    """Tells whether a vocabulary has the tokens for spacing."""
    return JOIN in vocabulary.ids


def _blank_token(character: str) -> str:
    is_half_a_pair = "\ud800" <= character <= "\udfff"  # JSON can hold one, but no file can.
    return "[U+FFFD]" if is_half_a_pair else f"[U+{ord(character):04X}]"


@functools.cache
def _takes_space(token: str) -> tuple[bool, bool]:
    """Tells whether a token allows for an implied space before it, and after it."""
    return not stands_alone(token[0]), token[-1] in SPACED_MARKS or not stands_alone(token[-1])


def _visible_runs(text: str) -> Iterator[tuple[str, str]]:
    """Yields each run of visible characters with the blanks before it. The last run is empty."""
    gap = ""
    for is_blank, characters in itertools.groupby(text, _is_blank):
        run = "".join(characters)
        if is_blank:
            gap = run
            continue
        for start in range(0, len(run), LONGEST_WORD):  # A longer word would be [UNK].
            yield gap, run[start : start + LONGEST_WORD]
            gap = ""
    yield gap, ""


@functools.cache
def _is_blank(character: str) -> bool:
    return character in " \ufffd" or not character.isprintable()


class TargetTokenizer(Tokenizer):
    """The sources' tokenizer with the tokens for spacing. It keeps accents, and never composes."""

    def __init__(self, sources: Tokenizer) -> None:
        super().__init__(sources.vocabulary, sources.do_lower_case, strip_accents=False)
        self._sources = sources

    def __reduce__(self) -> tuple[Any, ...]:
        return TargetTokenizer, (self._sources,)

    def encode_to_bytes(self, text: str) -> bytes:
        ids, gap, follows_word = array("i"), "", False
        for blanks, run in _visible_runs(text):
            gap += blanks
            for number in array("i", super().encode_to_bytes(run)):
                before, after = _takes_space(self.vocabulary.tokens[number])
                if gap != (" " if follows_word and before else ""):
                    ids.extend(self._spelt(gap) or [self.vocabulary.ids[JOIN]])
                ids.append(number)
                gap, follows_word = "", after
        ids.extend(self._spelt(gap))
        return ids.tobytes()

    def _spelt(self, gap: str) -> list[int]:
        return [self.vocabulary.ids.get(_blank_token(c), self.vocabulary.unk_id) for c in gap]


def for_targets(tokenizer: Tokenizer) -> Tokenizer:
    """Returns the tokenizer that cuts a model's targets as it was trained on them."""
    return TargetTokenizer(tokenizer) if spells_spacing(tokenizer.vocabulary) else tokenizer


def with_tokens_for(targets: Iterable[str], tokenizer: Tokenizer) -> Tokenizer:
    """Returns a copy whose vocabulary has the blanks and letters that these targets need."""
    vocabulary, needed = tokenizer.vocabulary, set[str]()
    plain = Tokenizer(vocabulary, tokenizer.do_lower_case, strip_accents=False)
    for gap, run in {each for target in targets for each in _visible_runs(target)}:
        needed.update(map(_blank_token, gap))
        if vocabulary.unk_id in plain.encode(run):
            for word in plain.words(run):
                needed.update([word[0]], (f"##{letter}" for letter in word[1:]))
    new = [token for token in (JOIN, *sorted(needed)) if token not in vocabulary.ids]
    lines = [*vocabulary.lines, *vocabulary.tokens[len(vocabulary.lines) :], *new]
    return tokenizer.with_vocabulary(Vocabulary(lines, vocabulary.added, vocabulary.template))


class Detokenizer:
    """Turns ids into text: their `spellings` in a row, after each of the `substitutions`.

    An exported graph runs those too, so their patterns keep to what Python and RE2 have in common.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        is_exact = spells_spacing(vocabulary)
        self.substitutions = _IMPLIED_SPACES if is_exact else _GUESSES
        self.spellings = [_spelling(t) if is_exact else f" {t}" for t in vocabulary.tokens]
        for silent in (vocabulary.pad_id, vocabulary.cls_id, vocabulary.sep_id, vocabulary.mask_id):
            self.spellings[silent] = ""

    def text(self, ids: Iterable[int]) -> str:
        """Returns the text of some ids. Those outside the vocabulary are passed over."""
        text = "".join(self.spellings[n] for n in ids if 0 <= n < len(self.spellings))
        for pattern, replacement in self.substitutions:
            text = re.sub(pattern, replacement, text, flags=re.ASCII)
        return text


def _spelling(token: str) -> str:
    if token in (JOIN, ""):
        return _JOIN
    if blank := _BLANK_TOKEN.fullmatch(token):
        return chr(int(blank[1], 16))
    before, after = _takes_space(token)
    return _BEFORE * before + token.removeprefix("##") + _AFTER * after


def library_decoder(vocabulary: Vocabulary) -> dict[str, Any]:
    """Describes `Detokenizer` as the `decoder` of a `tokenizer.json`."""
    if not spells_spacing(vocabulary):
        return {"type": "WordPiece", "prefix": "##", "cleanup": True}

    def replace(pattern: str, content: str) -> dict[str, Any]:
        return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}

    letter = rf"[^\p{{P}}{re.escape(string.punctuation)}{IDEOGRAPHS}]"
    blanks = [token for token in vocabulary.tokens if _BLANK_TOKEN.fullmatch(token)]
    steps = [
        replace(rf"\A(?={letter})", _BEFORE),
        replace(rf"(?<={letter}|[{SPACED_MARKS}])\z", _AFTER),
        replace(r"\A##", ""),
        *(replace(re.escape(token), _spelling(token)) for token in (JOIN, *blanks)),
        {"type": "Fuse"},
        *(replace(*substitution) for substitution in _IMPLIED_SPACES),
    ]
    return {"type": "Sequence", "decoders": steps}
