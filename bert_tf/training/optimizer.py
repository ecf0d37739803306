"""The original's Adam: weight decay apart from the gradient, and bias correction only if asked."""

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from bert_tf.checkpoints.names import MOMENT_SUFFIXES

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-6
WEIGHT_DECAY = 0.01
CLIP_NORM = 1.0


def bias_correction(step: int) -> float:
    """Returns what textbook Adam multiplies the update by, for moments that began at step 0."""
    return math.sqrt(1 - BETA_2 ** (step + 1)) / (1 - BETA_1 ** (step + 1))


def _update(
    weight: tf.Variable,
    first_moment: tf.Variable,
    second_moment: tf.Variable,
    gradient: tf.Tensor,
    gradient_factor: tf.Tensor,
    rate: tf.Tensor,
    correction: tf.Tensor,
    condition: tf.Tensor | None = None,
) -> None:
    """Updates one weight and its moments, or where `condition` is false leaves them as they are."""
    decay = WEIGHT_DECAY if len(weight.shape) > 1 else 0.0  # Only matrices: no bias, and no norm.
    gradient = gradient * gradient_factor
    first = BETA_1 * first_moment + (1 - BETA_1) * gradient
    second = BETA_2 * second_moment + (1 - BETA_2) * tf.square(gradient)
    change = rate * (correction * first / (tf.sqrt(second) + EPSILON) + decay * weight)
    if condition is not None:
        change = tf.where(condition, change, 0.0)
        first = tf.where(condition, first, first_moment)
        second = tf.where(condition, second, second_moment)
    weight.assign_sub(change)
    first_moment.assign(first)
    second_moment.assign(second)


_compiled_update = tf.function(_update, jit_compile=True, autograph=False)


class AdamWeightDecay:
    """The optimiser. `variables` has the weights and their moments, by their names in checkpoints.

    Make it in the strategy's scope. An update takes three scalar `factors`: the gradients' own,
    which clips and unscales them, the learning rate, and the bias correction.
    """

    def __init__(self, weights: Mapping[str, tf.Variable], strategy: tf.distribute.Strategy):
        self._strategy = strategy
        self.variables = dict(weights)
        for name, weight in weights.items():
            for suffix in MOMENT_SUFFIXES:
                self.variables[name + suffix] = tf.Variable(tf.zeros(weight.shape), trainable=False)

    def apply(self, gradients: Mapping[str, Any], *factors: tf.Tensor) -> None:
        """Has each device update its own copy from the summed gradients."""
        on_each_device = self._strategy.experimental_local_results
        for name, gradient in gradients.items():
            for copy in zip(*map(on_each_device, [*self._state(name), gradient]), strict=True):
                with tf.device(copy[0].device):
                    _compiled_update(*copy, *factors)

    def apply_if(
        self, condition: tf.Tensor, gradients: Mapping[str, tf.Tensor], *factors: tf.Tensor
    ) -> None:
        """Updates from within `strategy.run`, where a variable stands for the replica's copy."""
        for name, gradient in gradients.items():
            _update(*[*self._state(name), gradient, *factors, condition])

    def _state(self, name: str) -> list[tf.Variable]:
        return [self.variables[name + suffix] for suffix in ("", *MOMENT_SUFFIXES)]
