"""Learns a WordPiece vocabulary of a given size with tensorflow-text's learner."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping

from bert_tf.base import startup
from bert_tf.base.logs import progress_bar
from bert_tf.tokenization.vocabulary import SPECIAL_TOKENS, Vocabulary
from bert_tf.tokenization.words import stands_alone

_LONGEST_PIECE = 50
_MOST_WORDS = 1_000_000  # The learner's time grows with them.
_COVERAGE = 0.9995  # Rarer characters get in only while they are cheap.
_CHEAP_SHARE = 0.5
_CLOSE_ENOUGH = 0.97
_LEAST_THRESHOLD = 1.5  # Below it every word is a piece, and none is learnt for unseen words.


def learn_vocabulary(counts: Mapping[str, float], size: int) -> Vocabulary:
    """Learns `size` tokens from word counts, or fewer if every word is one by then."""
    startup.import_tensorflow()
    with startup.quietly():
        from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

    by_count = sorted(counts, key=lambda word: (-counts[word], word))
    alphabet = _choose_alphabet(counts, size - len(SPECIAL_TOKENS))
    # The learner would add a "##" form of each ideograph and punctuation mark, which no word has.
    letters = {character for character in alphabet if not stands_alone(character)}
    fixed = [*SPECIAL_TOKENS, *sorted(alphabet), *(f"##{letter}" for letter in sorted(letters))]
    words = [word for word in by_count if len(word) <= _LONGEST_PIECE and letters >= set(word)]
    weighted = [(word, counts[word]) for word in words[:_MOST_WORDS]]
    params = learner.Params(
        **dict.fromkeys(learner.Params._fields)
        | {"num_iterations": 4, "max_token_length": _LONGEST_PIECE, "reserved_tokens": fixed}
        | {"include_joiner_token": True, "joiner": "##"}
    )
    learn = functools.partial(learner.learn_with_thresh, weighted, params=params)
    tokens = fixed
    if weighted and size > len(fixed):
        guess = 2 * weighted[min(size - len(fixed), len(weighted) - 1)][1]
        tokens = _search_threshold(learn, guess, fixed, size)
    filled = dict.fromkeys(tokens + [word for word in by_count if len(word) <= _LONGEST_PIECE])
    return Vocabulary(list(filled)[:size])


def _choose_alphabet(counts: Mapping[str, float], room: int) -> list[str]:
    frequencies: dict[str, float] = defaultdict(float)
    for word, count in counts.items():
        for character in word:
            frequencies[character] += count
    alphabet, used, uncovered = [], 0, sum(frequencies.values())
    negligible = (1 - _COVERAGE) * uncovered
    for character in sorted(frequencies, key=lambda c: (-frequencies[c], c)):
        used += 1 if stands_alone(character) else 2
        if used > (room if uncovered > negligible else _CHEAP_SHARE * room):
            break
        alphabet.append(character)
        uncovered -= frequencies[character]
    return alphabet


def _search_threshold(
    learn: Callable[[float], list[str]], threshold: float, fixed: list[str], size: int
) -> list[str]:
    """Tries thresholds for the count of a piece, and returns the largest vocabulary that fits.

    The number of pieces is nearly a power of the threshold, so a few tries do where the
    learner's own bisection takes some twenty.
    """
    best, wanted = fixed, size - len(fixed)
    too_low, too_high = 0.0, math.inf
    for _ in progress_bar("Learning", range(12), unit="try"):
        threshold = max(threshold, _LEAST_THRESHOLD)
        tokens = learn(threshold)
        pieces = len(tokens) - len(fixed)
        if pieces > wanted:
            too_low = threshold
        else:
            best, too_high = max(best, tokens, key=len), threshold
            if pieces >= _CLOSE_ENOUGH * wanted or threshold == _LEAST_THRESHOLD:
                break
        if too_high - too_low < 0.5:
            break
        threshold *= (max(pieces, 1) / (wanted * (1 + _CLOSE_ENOUGH) / 2)) ** 1.3
        if too_low and too_high < math.inf and not too_low < threshold < too_high:
            threshold = math.sqrt(too_low * too_high)
    return best
