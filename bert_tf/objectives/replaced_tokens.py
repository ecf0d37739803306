"""Replaced-token detection: which tokens has a small generator put in? (Clark et al., 2020)

The model judges every token, where a masked LM learns from 15% of them. The generator is a masked
LM that trains beside it. It is kept in the checkpoints, and is no part of `model/`.
"""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.families.config import BertConfig
from bert_tf.objectives.masked_lm import MaskedLM, listed, log_frequencies
from bert_tf.objectives.objective import ForwardPass, LossTerm, majority_accuracy, uniform_draws
from bert_tf.pretraining_data.masking import unmask

if TYPE_CHECKING:
    import keras
    import tensorflow as tf

# The paper's weight. A choice of two has a far smaller loss than a choice among all tokens.
_DETECTION = {"replaced_token_loss": LossTerm("token_weights", coefficient=50.0)}


@dataclasses.dataclass(frozen=True, eq=False)
class ReplacedTokens(MaskedLM):
    """Has the generator fill the masks with samples, and the model find those that are wrong."""

    name = "generator"

    @property
    def loss_terms(self) -> dict[str, LossTerm]:
        return super().loss_terms | _DETECTION

    def prepare(self, examples: Arrays, examples_seen: int) -> Arrays:
        """Draws the number that picks each sample, so that it is the same on any device."""
        examples = super().prepare(examples, examples_seen)
        draws = uniform_draws([self.seed, 4], examples_seen, examples["masked_lm_ids"].shape)
        return examples | {"draws": draws}

    def pack(self, examples: Arrays, batch: Arrays, shapes: Shapes) -> Arrays:
        return super().pack(examples, batch, shapes) | {
            "draws": listed(examples["draws"], examples, shapes, np.float32),
            "token_weights": (batch["input_mask"] != 0).astype(np.float32),
        }

    def build_layers(self, config: BertConfig, dtype: str) -> "keras.Layer":
        from bert_tf.layers.models import Generator

        return Generator(config, dtype=dtype)

    def initialize(self, layers: Any, model: Any) -> None:
        """Copies the model's first blocks, so that the generator shares its start."""
        for block, original in zip(layers.blocks, model.encoder.stack(), strict=False):
            block.set_weights(original.get_weights())
        layers.masked_lm.start_from(log_frequencies(self.counts))

    def losses(self, forward: ForwardPass) -> dict[str, "tf.Tensor"]:
        import tensorflow as tf

        from bert_tf.layers import kernels
        from bert_tf.layers.encoder import model_inputs

        batch, model, mode = forward.batch, forward.model, forward.mode
        inputs = model_inputs(batch, "masked_lm_positions")
        logits = forward.layers(inputs, encoder=model.encoder, mode=mode.child(0))
        samples = _sample(tf.stop_gradient(logits), batch["draws"])
        filled = {**batch, "input_ids": _filled_with(samples, batch)}
        is_replaced = filled["input_ids"] != _filled_with(batch["masked_lm_ids"], batch)
        verdicts = forward.task.forward(model, filled, mode.child(1))["logits"]
        return {
            "generator_loss": kernels.cross_entropy(logits, batch["masked_lm_ids"], fuse=mode.fuse),
            "replaced_token_loss": _detection_loss(verdicts, is_replaced),
        }


@dataclasses.dataclass(frozen=True, eq=False)
class RandomReplacements(ReplacedTokens):
    """The held-out task: the masks are filled by the tokens' frequencies, without a generator.

    A generator's samples get harder as it learns, so scores on them could not be compared.
    """

    name = "replaced_token"

    @property
    def loss_terms(self) -> dict[str, LossTerm]:
        return {"replaced_token_loss": LossTerm("token_weights")}

    def prepare(self, examples: Arrays, examples_seen: int) -> Arrays:
        examples = super().prepare(examples, examples_seen)
        ends = np.cumsum(self.counts)
        samples = np.searchsorted(ends[:-1], examples["draws"] * ends[-1], "right")
        filled = unmask(examples | {"masked_lm_ids": samples})
        return examples | {"input_ids": filled, "is_replaced": filled != unmask(examples)}

    def pack(self, examples: Arrays, batch: Arrays, shapes: Shapes) -> Arrays:
        rows, columns = np.nonzero(examples["is_replaced"])
        is_replaced = np.zeros(batch["input_ids"].shape, bool)
        is_replaced.flat[batch["cls_positions"][rows] + columns] = True
        return super().pack(examples, batch, shapes) | {"is_replaced": is_replaced}

    def losses(self, forward: ForwardPass) -> dict[str, "tf.Tensor"]:
        verdicts, is_replaced = forward.outputs["logits"], forward.batch["is_replaced"]
        return {"replaced_token_loss": _detection_loss(verdicts, is_replaced)}

    def metrics(self, outputs: Arrays, batch: Arrays) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        is_right = (outputs["logits"] > 0) == batch["is_replaced"]
        return {"replaced_token_accuracy": (is_right, batch["token_weights"])}

    def baselines(self, held_out: Iterable[Arrays]) -> dict[str, float]:
        """Scores a model that knows only what share of the tokens is replaced."""
        from scipy import stats

        labels = np.concatenate([each["is_replaced"][each["input_mask"] != 0] for each in held_out])
        return {
            "frequency_loss": float(stats.entropy(np.bincount(labels))),
            "majority_accuracy": majority_accuracy(labels),
        }


def _sample(logits: "tf.Tensor", draws: "tf.Tensor") -> "tf.Tensor":
    """For each row, the first id at which the probabilities add up to more than its draw."""
    import tensorflow as tf

    ends = tf.cumsum(tf.nn.softmax(tf.cast(logits, tf.float32)), axis=1)
    passed = tf.cast(ends[:, :-1] <= draws[:, None] * ends[:, -1:], tf.float32)
    return tf.cast(tf.reduce_sum(passed, axis=1), tf.int32)


def _filled_with(ids: "tf.Tensor", batch: Any) -> "tf.Tensor":
    """The batch's `input_ids`, with these ids [predictions] at the masked positions."""
    import tensorflow as tf

    masked, positions = tf.reshape(batch["input_ids"], [-1]), batch["masked_lm_positions"]
    # Changes are added, since all the unused slots point at the first token.
    changes = tf.where(batch["masked_lm_weights"] != 0, ids - tf.gather(masked, positions), 0)
    filled = tf.tensor_scatter_nd_add(masked, positions[:, None], changes)
    return tf.reshape(filled, tf.shape(batch["input_ids"]))


def _detection_loss(logits: "tf.Tensor", is_replaced: "tf.Tensor") -> "tf.Tensor":
    import tensorflow as tf

    return tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(is_replaced, tf.float32), logits)
