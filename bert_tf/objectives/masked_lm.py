"""The masked language model: predict the tokens that were hidden (Devlin et al., 2019).

Records are masked once, when they are made. With `--dynamic_masking`, `MaskedLM.prepare` masks
each batch afresh. Both choose their tokens with `pretraining_data.masking.Masker`.
"""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from bert_tf.batching.packing import Arrays, Shapes, in_slots
from bert_tf.objectives.objective import ForwardPass, LossTerm, Objective
from bert_tf.pretraining_data.masking import Masker, unmask

if TYPE_CHECKING:
    import tensorflow as tf

# Training compiles kernels for each number of predictions, so that number comes in steps.
_PREDICTION_STEP = 32


@dataclasses.dataclass(frozen=True)
class MaskedLM(Objective):
    """Predicts the tokens that a `masker` hides, or without one those that the records hid."""

    masker: Masker | None = None
    seed: int = 0

    loss_terms = {"masked_lm_loss": LossTerm("masked_lm_weights", epsilon=1e-5)}

    def prepare(self, examples: Arrays, examples_seen: int) -> Arrays:
        """Puts the hidden tokens back, and hides others."""
        if self.masker is None:
            return examples
        rng = np.random.default_rng([self.seed, examples_seen, 0, 1])
        ids, lengths = unmask(examples), examples["input_mask"].sum(axis=1)
        return examples | self.masker.mask(ids, lengths, rng, examples["continues_word"])

    def pack(self, examples: Arrays, batch: Arrays, shapes: Shapes) -> Arrays:
        """Joins all examples' masked tokens into one list, with positions along all rows."""
        used = examples["masked_lm_weights"] != 0
        size = shapes.slots(int(used.sum()), _PREDICTION_STEP)
        positions = examples["masked_lm_positions"] + batch["cls_positions"][:, None]
        return {
            "masked_lm_positions": in_slots(positions[used], size, np.int32),
            "masked_lm_ids": in_slots(examples["masked_lm_ids"][used], size, np.int32),
            "masked_lm_weights": in_slots(examples["masked_lm_weights"][used], size, np.float32),
        }

    def losses(self, forward: ForwardPass) -> dict[str, "tf.Tensor"]:
        """The cross-entropy of the logits [masked tokens, vocabulary] against the hidden ids."""
        from bert_tf.layers import kernels

        logits, ids = forward.outputs["logits"], forward.batch["masked_lm_ids"]
        return {"masked_lm_loss": kernels.cross_entropy(logits, ids, fuse=forward.mode.fuse)}

    def metrics(self, outputs: Arrays, batch: Arrays) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        is_right = outputs["logits"].argmax(axis=-1) == batch["masked_lm_ids"]
        return {"masked_lm_accuracy": (is_right, batch["masked_lm_weights"])}


def log_frequencies(counts: np.ndarray) -> np.ndarray:
    """Turns counts [vocabulary] into log-probabilities. One is added, so that none is 0."""
    return np.asarray(np.log((counts + 1) / (counts + 1).sum()))


def frequency_baseline(counts: np.ndarray, held_out: Iterable[Arrays] | None) -> dict[str, float]:
    """Scores a model that knows only how frequent each token is.

    It predicts the masked tokens of `held_out`, or without any the counted tokens themselves.
    """
    targets = counts
    if held_out is not None:
        targets = np.zeros(len(counts))
        for batch in held_out:
            ids, weights = batch["masked_lm_ids"].ravel(), batch["masked_lm_weights"].ravel()
            targets += np.bincount(ids, weights, len(counts))
    shares = targets / (targets.sum() or 1)
    return {
        "frequency_loss": float(-shares @ log_frequencies(counts)),
        "frequency_accuracy": float(shares[counts.argmax()]),
    }
