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
        second_length = examples["segment_ids"].sum(axis=1)
        is_ordered = (examples["next_sentence_labels"][:, 0] == 0) & (second_length > 0)
        draws = uniform_draws([self.seed, 2], examples_seen, is_ordered.shape)
        is_swapped = is_ordered & (draws < 0.5)

        # A swap rotates all that follows [CLS] by the length of B.
        columns, real = np.arange(examples["input_ids"].shape[1]), examples["input_mask"] != 0
        size = np.maximum(real.sum(axis=1, keepdims=True) - 1, 1)
        shift = (second_length * is_swapped)[:, None]
        sources = np.where(real & (columns > 0), (columns - 1 - shift) % size + 1, columns)
        places = np.argsort(sources, axis=1)
        swapped_segments = real & (columns > shift)
        return examples | {
            "input_ids": np.take_along_axis(examples["input_ids"], sources, 1),
            "continues_word": np.take_along_axis(examples["continues_word"], sources, 1),
            "segment_ids": np.where(is_swapped[:, None], swapped_segments, examples["segment_ids"]),
            "masked_lm_positions": np.take_along_axis(places, examples["masked_lm_positions"], 1),
            "is_ordered": is_ordered,
            "is_swapped": is_swapped,
        }

    def labels(self, examples: Arrays) -> tuple[np.ndarray, np.ndarray]:
        return examples["is_swapped"], examples["is_ordered"]
