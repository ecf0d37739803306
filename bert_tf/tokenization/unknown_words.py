"""Finds out why a text has many [UNK] tokens, by trying other settings on some of its words."""

import itertools
from collections.abc import Iterable, Iterator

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
    searched = itertools.islice(
        itertools.chain.from_iterable(map(split_chunks, texts)), _CHUNKS_TO_SEARCH
    )
    with_unknown = (chunk for chunk in searched if _count_unknown(tokenizer, [chunk]))
    chunks = list(itertools.islice(with_unknown, _CHUNKS_TO_TRY))
    if not chunks:
        return _advise({"do_lower_case": True}) if _lacks_capitals(tokenizer) else _FOREIGN

    words = [w for c in chunks for w in tokenizer.words(c) if _count_unknown(tokenizer, [w])]
    if 2 * sum(len(word) > LONGEST_WORD for word in words) > len(words):
        return (
            f"A word of over {LONGEST_WORD} characters is one [UNK], whatever the vocabulary. Put "
            "spaces into such runs, or remove them."
        )
    unknown = _count_unknown(tokenizer, chunks)
    gains = [
        (unknown - _count_unknown(_with_flags(tokenizer, flags), chunks), flags)
        for flags in sorted(_other_flags(tokenizer), key=len)
    ]
    best = max(gain for gain, _ in gains)
    if 2 * best >= unknown:  # The fewest flags that do nearly as well as any.
        return _advise(next(flags for gain, flags in gains if gain >= 0.9 * best))
    examples = [repr(word[:20]) for word in dict.fromkeys(words)][:3]
    return f"Among them: {name_some(examples)}. {_FOREIGN}"


def _lacks_capitals(tokenizer: Tokenizer) -> bool:
    return not tokenizer.do_lower_case and not tokenizer.vocabulary.is_cased


def _other_flags(tokenizer: Tokenizer) -> Iterator[dict[str, bool]]:
    for lower, strip, nfc in itertools.product(
        [None, True] if _lacks_capitals(tokenizer) else [None], [None, False, True], [None, True]
    ):
        flags = {"do_lower_case": lower, "strip_accents": strip, "normalize_nfc": nfc}
        yield {name: value for name, value in flags.items() if value is not None}


def _with_flags(tokenizer: Tokenizer, flags: dict[str, bool]) -> Tokenizer:
    """Returns the tokenizer that these flags give. Lower-casing also strips accents."""
    if not tokenizer.is_wordpiece:  # Its own file decides, and no flag would help.
        return tokenizer
    return type(tokenizer)(
        tokenizer.vocabulary,
        flags.get("do_lower_case", tokenizer.do_lower_case),
        flags.get("strip_accents", flags.get("do_lower_case", tokenizer.strip_accents)),
        flags.get("normalize_nfc", tokenizer.normalize_nfc),
    )


def _count_unknown(tokenizer: Tokenizer, chunks: Iterable[str]) -> int:
    return sum(tokenizer.encode(chunk).count(tokenizer.vocabulary.unk_id) for chunk in chunks)


def _advise(flags: dict[str, bool]) -> str:
    causes = "; also, ".join(_CAUSES[flag] for flag in flags.items())
    spelt = " and ".join(f"--{name}={str(value).lower()}" for name, value in flags.items())
    return f"{causes[0].upper()}{causes[1:]}: give {spelt}."
