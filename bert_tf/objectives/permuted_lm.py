"""The permutation language model: predict some tokens one after another (Yang et al., 2019).

No token is replaced by [MASK]. Attention hides a target from the other text, from the targets
before it in a random order, and from its own query. `BertEncoder.query_stream` computes that.
"""

import dataclasses

import numpy as np

from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.objectives.masked_lm import MaskedLM
from bert_tf.objectives.objective import uniform_draws
from bert_tf.pretraining_data.masking import unmask


@dataclasses.dataclass(frozen=True, eq=False)
class PermutedLM(MaskedLM):
    """Predicts the tokens that the masked LM would hide, each from those before it."""

    name = "permuted_lm"

    def prepare(self, examples: Arrays, examples_seen: int) -> Arrays:
        """Leaves the text whole, and gives each target its turn, counted from 1."""
        examples = super().prepare(examples, examples_seen)
        draws = uniform_draws([self.seed, 3], examples_seen, examples["masked_lm_ids"].shape)
        return examples | {"input_ids": unmask(examples), "turns": np.argsort(draws, axis=1) + 1}

    def pack(self, examples: Arrays, batch: Arrays, shapes: Shapes) -> Arrays:
        targets = super().pack(examples, batch, shapes)
        turns = examples["turns"][examples["masked_lm_weights"] != 0]
        order = np.zeros_like(batch["input_ids"])
        order.flat[targets["masked_lm_positions"][: len(turns)]] = turns
        return targets | {"target_order": order}
