"""Word pieces back to text. Rules restore the spacing of punctuation, which WordPiece forgets."""

import re
from collections.abc import Iterable

from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.words import IDEOGRAPHS

# Ideographs, kana, and the punctuation of both.
_UNSPACED = f"{IDEOGRAPHS}\u3001-\u30ff\uff01-\uff65"

# Patterns and their replacements, in order. An exported graph runs them too, so they keep to what
# Python and RE2 have in common.
RULES = (
    (r"(^| )##", ""),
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
_COMPILED = [(re.compile(pattern, re.ASCII), replacement) for pattern, replacement in RULES]


def silent_ids(vocabulary: Vocabulary) -> set[int]:
    """The tokens that stand for no text."""
    return {vocabulary.pad_id, vocabulary.cls_id, vocabulary.sep_id, vocabulary.mask_id}


def detokenize(vocabulary: Vocabulary, ids: Iterable[int]) -> str:
    """Ids outside the vocabulary are passed over."""
    silent, tokens = silent_ids(vocabulary), vocabulary.tokens
    text = " ".join(tokens[n] for n in ids if 0 <= n < len(tokens) and n not in silent)
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    return text
