"""The masked language model: predict the tokens that were hidden (Devlin et al., 2019).

Records are masked once, when they are made. With `--dynamic_masking`, `MaskedLM.prepare` masks
each batch afresh. Both choose their tokens with `pretraining_data.masking.Masker`.
"""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from bert_tf.batching.packing import Arrays, Shapes, in_slots
from bert_tf.objectives.objective import ForwardPass, LossTerm, Objective
from bert_tf.pretraining_data.masking import Masker, unmask

if TYPE_CHECKING:
    import tensorflow as tf

# Training compiles kernels for each number of predictions, so that number comes in steps.
_PREDICTION_STEP = 32


@dataclasses.dataclass(frozen=True, eq=False)
class MaskedLM(Objective):
    """Predicts the tokens that a `masker` hides, or without one those that the records hid.

    `counts` [vocabulary] says how often each token occurs in the training records.
    """

    masker: Masker | None = None
    seed: int = 0
    counts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))

    name: ClassVar[str] = "masked_lm"  # Its scores' names start with this.

    @property
    def loss_terms(self) -> dict[str, LossTerm]:
        return {f"{self.name}_loss": LossTerm("masked_lm_weights", epsilon=1e-5)}

    def prepare(self, examples: Arrays, examples_seen: int) -> Arrays:
        """Puts the hidden tokens back, and hides others."""
        if self.masker is None:
            return examples
        rng = np.random.default_rng([self.seed, examples_seen, 0, 1])
        ids, lengths = unmask(examples), examples["input_mask"].sum(axis=1)
        return examples | self.masker.mask(ids, lengths, rng, examples["continues_word"])

    def pack(self, examples: Arrays, batch: Arrays, shapes: Shapes) -> Arrays:
        """Joins all examples' masked tokens into one list, with positions along all rows."""
        positions = examples["masked_lm_positions"] + batch["cls_positions"][:, None]
        return {
            "masked_lm_positions": listed(positions, examples, shapes, np.int32),
            "masked_lm_ids": listed(examples["masked_lm_ids"], examples, shapes, np.int32),
            "masked_lm_weights": listed(
                examples["masked_lm_weights"], examples, shapes, np.float32
            ),
        }

    def losses(self, forward: ForwardPass) -> dict[str, "tf.Tensor"]:
        """The cross-entropy of the logits [masked tokens, vocabulary] against the hidden ids."""
        from bert_tf.layers import kernels

        logits, ids = forward.outputs["logits"], forward.batch["masked_lm_ids"]
        return {f"{self.name}_loss": kernels.cross_entropy(logits, ids, fuse=forward.mode.fuse)}

    def metrics(self, outputs: Arrays, batch: Arrays) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        is_right = outputs["logits"].argmax(axis=-1) == batch["masked_lm_ids"]
        return {f"{self.name}_accuracy": (is_right, batch["masked_lm_weights"])}

    def baselines(self, held_out: Iterable[Arrays]) -> dict[str, float]:
        targets = np.zeros(len(self.counts))
        for batch in held_out:
            ids, weights = batch["masked_lm_ids"].ravel(), batch["masked_lm_weights"].ravel()
            targets += np.bincount(ids, weights, len(targets))
        return frequency_baseline(self.counts, targets)


def listed(values: np.ndarray, examples: Arrays, shapes: Shapes, dtype: type) -> np.ndarray:
    """Joins the masked tokens' `values` [examples, predictions] into one list, padded with 0."""
    used = examples["masked_lm_weights"] != 0
    return in_slots(values[used], shapes.slots(int(used.sum()), _PREDICTION_STEP), dtype)


def log_frequencies(counts: np.ndarray) -> np.ndarray:
    """Turns counts [vocabulary] into log-probabilities. One is added, so that none is 0."""
    return np.asarray(np.log((counts + 1) / (counts + 1).sum()))


def frequency_baseline(counts: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """Scores a model that knows only each token's count, on tokens with the counts `targets`."""
    shares = targets / (targets.sum() or 1)
    return {
        "frequency_loss": float(-shares @ log_frequencies(counts)),
        "frequency_accuracy": float(shares[counts.argmax()]),
    }
