"""Chooses and hides the tokens to predict, for many records at once."""

import dataclasses
import functools

import numpy as np

from bert_tf.tokenization.vocabulary import Vocabulary

# A position shares a 32-bit sort key with its random number.
LONGEST_SEQUENCE = 4096
_POSITION_BITS = LONGEST_SEQUENCE - 1
_NEVER = np.uint32(2**32 - 1)


@dataclasses.dataclass(frozen=True)
class Masker:
    """Picks the tokens to predict, and hides them: 80% by [MASK], 10% by another, 10% not.

    With a `longest_ngram` it hides runs of n words or tokens, where n has odds of 1/n.
    """

    vocabulary: Vocabulary
    masked_lm_prob: float
    max_predictions_per_seq: int
    do_whole_word_mask: bool
    longest_ngram: int = 1

    def mask(
        self,
        input_ids: np.ndarray,
        lengths: np.ndarray,
        rng: np.random.Generator,
        continues_word: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Masks ids [records, length]. Returns `input_ids` and the three `masked_lm_*` features.

        `continues_word` marks the pieces that belong to the word before although they lack "##".
        """
        vocabulary, slots = self.vocabulary, self.max_predictions_per_seq
        candidate = np.arange(input_ids.shape[1]) < lengths[:, None]
        candidate &= (input_ids != vocabulary.cls_id) & (input_ids != vocabulary.sep_id)
        budgets = np.clip(np.rint(lengths * self.masked_lm_prob), 1, slots).astype(np.int32)
        joins = np.zeros_like(candidate)
        if self.do_whole_word_mask:
            joins = _is_later_piece(vocabulary).take(input_ids, mode="clip")
            if continues_word is not None:
                joins |= continues_word != 0
        if self.longest_ngram > 1:
            joins = _as_ngrams(joins, self.longest_ngram, rng)
        if self.do_whole_word_mask or self.longest_ngram > 1:
            positions = _choose_words(candidate, joins, budgets, rng)
        else:
            positions = _shuffled_positions(candidate, rng)[:, :slots]
            positions[np.arange(positions.shape[1]) >= budgets[:, None]] = _POSITION_BITS
        positions = np.sort(positions, axis=1)[:, :slots]
        positions = np.pad(
            positions, [(0, 0), (0, slots - positions.shape[1])], constant_values=_POSITION_BITS
        )
        used = positions != _POSITION_BITS  # That position can only hold [SEP] or padding.
        positions *= used

        rows, columns = np.nonzero(used)[0], positions[used]
        originals = input_ids[rows, columns]
        draws = rng.random(len(rows), np.float32)
        replacements = np.where(draws < 0.8, vocabulary.mask_id, originals)
        at_random = draws >= 0.9
        replacements[at_random] = rng.choice(_distinct_ids(vocabulary), at_random.sum())
        masked, labels = input_ids.copy(), np.zeros_like(positions)
        masked[rows, columns], labels[used] = replacements, originals
        return {
            "input_ids": masked,
            "masked_lm_positions": positions,
            "masked_lm_ids": labels,
            "masked_lm_weights": used.astype(np.float32),
        }


@functools.lru_cache(maxsize=1)
def _is_later_piece(vocabulary: Vocabulary) -> np.ndarray:
    # One more entry, for the ids of a model that is larger than its vocabulary.
    return np.array([*map(vocabulary.continues_word, vocabulary.tokens), False])


@functools.lru_cache(maxsize=1)
def _distinct_ids(vocabulary: Vocabulary) -> np.ndarray:
    return np.array(list(vocabulary.ids.values()), np.int32)


def unmask(features: dict[str, np.ndarray]) -> np.ndarray:
    """Returns the ids that records had before they were masked."""
    used = features["masked_lm_weights"] != 0
    input_ids = features["input_ids"].copy()
    rows, columns = np.nonzero(used)[0], features["masked_lm_positions"][used]
    input_ids[rows, columns] = features["masked_lm_ids"][used]
    return input_ids


def _shuffled_positions(wanted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns each row's wanted positions in random order, then `_POSITION_BITS` for the rest."""
    keys = rng.integers(0, 2**31, wanted.shape, np.uint32) & ~np.uint32(_POSITION_BITS)
    keys = np.where(wanted, keys | np.arange(wanted.shape[1], dtype=np.uint32), _NEVER)
    keys.sort(axis=1)
    return (keys & _POSITION_BITS).astype(np.int32)


def _as_ngrams(joins: np.ndarray, longest: int, rng: np.random.Generator) -> np.ndarray:
    """Cuts each row into runs of words, and joins each run into one."""
    count, length = joins.shape
    sizes = np.arange(1, longest + 1)
    drawn = rng.choice(sizes, joins.shape, p=(1 / sizes) / np.sum(1 / sizes))
    starts_run = np.zeros((count, longest * length + 1), bool)
    np.put_along_axis(starts_run, np.cumsum(drawn, axis=1), True, axis=1)
    word_of = np.maximum(np.cumsum(~joins, axis=1) - 1, 0)
    return joins | ~np.take_along_axis(starts_run, word_of, axis=1)


def _choose_words(
    candidate: np.ndarray, joins: np.ndarray, budgets: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Takes words in random order until the budget is met, skipping those that overrun it."""
    count, length = candidate.shape
    starts = candidate.copy()
    starts[:, 1:] &= ~(joins[:, 1:] & candidate[:, :-1])
    word_of = np.cumsum(starts, dtype=np.int32).reshape(count, length)
    sizes = np.bincount(word_of[candidate], minlength=word_of[-1, -1] + 1)

    taken = np.zeros(len(sizes), bool)
    order, rows, left = _shuffled_positions(starts, rng), np.arange(count), budgets.copy()
    for turn in range(length):
        rows = rows[(left[rows] > 0) & (order[rows, turn] != _POSITION_BITS)]
        if not len(rows):
            break
        words = word_of[rows, order[rows, turn]]
        fits = sizes[words] <= left[rows]
        taken[words[fits]] = True
        left[rows[fits]] -= sizes[words[fits]]
    return np.where(candidate & taken[word_of], np.arange(length, dtype=np.int32), _POSITION_BITS)
