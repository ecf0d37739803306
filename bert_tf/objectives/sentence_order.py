"""Sentence-order prediction: have two consecutive texts been swapped? (Lan et al., 2020)

A random second text gives itself away by its topic. Order can be told only from how texts connect.
"""

import dataclasses

import numpy as np

from bert_tf.batching.packing import Arrays
from bert_tf.objectives.next_sentence import NextSentence
from bert_tf.objectives.objective import uniform_draws

LONGEST_NGRAM = 3  # The masked LM beside it hides up to so many words in a row.


@dataclasses.dataclass(frozen=True)
class SentenceOrder(NextSentence):
    """Swaps half of the records' true pairs. A random pair has no order, so it does not count."""

    seed: int = 0

    name = "sentence_order"

    def prepare(self, examples: Arrays, examples_seen: int) -> Arrays:
        """Turns [CLS] A [SEP] B [SEP] into [CLS] B [SEP] A [SEP]. Masks move with their tokens."""
        is_pair = examples["segment_ids"].any(axis=1)
        is_ordered = is_pair & (examples["next_sentence_labels"][:, 0] == 0)
        draws = uniform_draws([self.seed, 2], examples_seen, is_ordered.shape)
        is_swapped = is_ordered & (draws < 0.5)
        examples = _swapped(_evened(examples, is_ordered), is_swapped)
        return examples | {"is_ordered": is_ordered, "is_swapped": is_swapped}

    def labels(self, examples: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return examples["is_swapped"], examples["is_ordered"]


def _evened(examples: Arrays, chosen: np.ndarray) -> Arrays:
    """Takes its outer token from a text that is longer than the other by just one.

    Two long texts are cut to share a record, and A always gets the odd token. That would give the
    order away.
    """
    columns, length, second = _measure(examples)
    surplus = (length - 1 - 2 * second) * chosen[:, None]
    dropped = np.select([surplus == 1, surplus == -1], [1, length - 2], -1)
    is_kept = examples["masked_lm_positions"] != dropped
    moved = _rearranged(examples, np.argsort(columns == dropped, axis=1, kind="stable"))
    real = columns < length - (dropped > 0)
    padded = {name: moved[name] * real for name in ("input_ids", "input_mask", "segment_ids")}
    return moved | padded | {"masked_lm_weights": examples["masked_lm_weights"] * is_kept}


def _swapped(examples: Arrays, chosen: np.ndarray) -> Arrays:
    """Rotates all that follows [CLS] by the length of B."""
    columns, length, second = _measure(examples)
    moves = chosen[:, None] & (columns > 0) & (columns < length)
    sources = np.where(moves, (columns - 1 - second) % np.maximum(length - 1, 1) + 1, columns)
    segment_ids = np.where(moves, columns > second, examples["segment_ids"])
    return _rearranged(examples, sources) | {"segment_ids": segment_ids}


def _measure(examples: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns' numbers, and as [examples, 1] each record's length and that of B with [SEP]."""
    real, second = examples["input_mask"], examples["segment_ids"]
    return np.arange(real.shape[1]), real.sum(axis=1)[:, None], second.sum(axis=1)[:, None]


def _rearranged(examples: Arrays, sources: np.ndarray) -> Arrays:
    """Fills each column from the one that `sources` [examples, length] names."""
    by_token = ("input_ids", "segment_ids", "continues_word")
    moved = {name: np.take_along_axis(examples[name], sources, 1) for name in by_token}
    positions = np.take_along_axis(np.argsort(sources, axis=1), examples["masked_lm_positions"], 1)
    return examples | moved | {"masked_lm_positions": positions}
