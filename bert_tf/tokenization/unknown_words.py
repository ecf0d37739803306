"""Finds out why a text has many [UNK] tokens, by trying other settings on some of its words."""

import itertools
from collections.abc import Iterable

from more_itertools import flatten

from bert_tf.base.errors import name_some
from bert_tf.base.logs import get_logger
from bert_tf.tokenization.wordpiece import LONGEST_WORD, Tokenizer
from bert_tf.tokenization.words import split_chunks

_log = get_logger(__name__)

_CHUNKS_TO_SEARCH = 500_000
_CHUNKS_TO_TRY = 2_000
_CAUSES = {
    ("do_lower_case", True): "the vocabulary has no capitals",
    ("strip_accents", False): "stripping accents also takes Korean syllables and other letters "
    "apart, and the vocabulary has them whole",
    ("strip_accents", True): "the vocabulary has no accents",
    ("normalize_nfc", True): "the text has letters in parts (decomposed Unicode), and the "
    "vocabulary has them whole",
}
_FOREIGN = "The vocabulary is probably for another language, or the encoding is wrong."


def warn_if_often_unknown(
    tokenizer: Tokenizer, unknown: int, total: int, source: str, texts: Iterable[str] = ()
) -> None:
    """Warns if over 5% of the tokens are [UNK]. Only then are `texts` read, for the cause."""
    if unknown <= 0.05 * total:
        return
    cause = explain(tokenizer, texts)
    _log.warning("%.1f%% of the tokens in %s are [UNK]. %s", 100 * unknown / total, source, cause)


def explain(tokenizer: Tokenizer, texts: Iterable[str]) -> str:
    """Names the cause of most of the [UNK] tokens in `texts`, and the way out."""
    lacks_capitals = not tokenizer.do_lower_case and not tokenizer.vocabulary.is_cased
    searched = itertools.islice(flatten(map(split_chunks, texts)), _CHUNKS_TO_SEARCH)
    with_unknown = (chunk for chunk in searched if _count_unknown(tokenizer, [chunk]))
    chunks = list(itertools.islice(with_unknown, _CHUNKS_TO_TRY))
    if not chunks:
        return _advise({"do_lower_case": True}) if lacks_capitals else _FOREIGN

    words = [w for c in chunks for w in tokenizer.words(c) if _count_unknown(tokenizer, [w])]
    if 2 * sum(len(word) > LONGEST_WORD for word in words) > len(words):
        return (
            f"A word of over {LONGEST_WORD} characters is one [UNK], whatever the vocabulary. Put "
            "spaces into such runs, or remove them."
        )
    if tokenizer.is_wordpiece and (flags := _better_flags(tokenizer, chunks, lacks_capitals)):
        return _advise(flags)
    examples = [repr(word[:20]) for word in dict.fromkeys(words)][:3]
    return f"Among them: {name_some(examples)}. {_FOREIGN}"


def _better_flags(tokenizer: Tokenizer, chunks: list[str], may_lower: bool) -> dict[str, bool]:
    """Returns the fewest flags that do nearly as well as any, if some halve the [UNK] tokens."""
    unknown, gains = _count_unknown(tokenizer, chunks), []
    lowering = [None, True] if may_lower else [None]
    for lower, strip, nfc in itertools.product(lowering, [None, False, True], [None, True]):
        tried = {"do_lower_case": lower, "strip_accents": strip, "normalize_nfc": nfc}
        flags = {name: value for name, value in tried.items() if value is not None}
        if strip is None:  # Lower-casing also strips accents.
            strip = lower or tokenizer.strip_accents
        lower, nfc = lower or tokenizer.do_lower_case, nfc or tokenizer.normalize_nfc
        left = _count_unknown(Tokenizer(tokenizer.vocabulary, lower, strip, nfc), chunks)
        gains.append((unknown - left, flags))
    best = max(gain for gain, _ in gains)
    good = (flags for gain, flags in gains if gain >= 0.9 * best)
    return min(good, key=len) if 2 * best >= unknown else {}


def _count_unknown(tokenizer: Tokenizer, chunks: Iterable[str]) -> int:
    return sum(tokenizer.encode(chunk).count(tokenizer.vocabulary.unk_id) for chunk in chunks)


def _advise(flags: dict[str, bool]) -> str:
    causes = "; also, ".join(_CAUSES[flag] for flag in flags.items())
    spelt = " and ".join(f"--{name}={str(value).lower()}" for name, value in flags.items())
    return f"{causes[0].upper()}{causes[1:]}: give {spelt}."
