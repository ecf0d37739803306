"""The original's Adam: no bias correction, weight decay apart from the gradient."""

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from bert_tf.checkpoints.names import MOMENT_SUFFIXES

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-6
WEIGHT_DECAY = 0.01
CLIP_NORM = 1.0


def bias_correction(step: int) -> float:
    """What textbook Adam multiplies the update by, for moments that began at zero at step 0."""
    return math.sqrt(1 - BETA_2 ** (step + 1)) / (1 - BETA_1 ** (step + 1))


def _decay(name: str) -> float:
    return 0.0 if "LayerNorm" in name or name.endswith("bias") else WEIGHT_DECAY


def _update(
    weight: tf.Variable,
    first_moment: tf.Variable,
    second_moment: tf.Variable,
    gradient: tf.Tensor,
    gradient_factor: tf.Tensor,
    rate: tf.Tensor,
    correction: tf.Tensor,
    decay: float,
    condition: tf.Tensor | None = None,
) -> None:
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
    """Make it in the strategy's scope. `variables` holds weights and moments by stored name."""

    def __init__(self, weights: Mapping[str, tf.Variable], strategy: tf.distribute.Strategy):
        self._strategy = strategy
        self.variables = dict(weights)
        for name, weight in weights.items():
            for suffix in MOMENT_SUFFIXES:
                self.variables[name + suffix] = tf.Variable(tf.zeros(weight.shape), trainable=False)

    def apply(
        self,
        gradients: Mapping[str, Any],
        factor: tf.Tensor,
        rate: tf.Tensor,
        correction: tf.Tensor,
    ) -> None:
        """Each device updates its own copy from the summed gradients, scaled by `factor`."""
        on_each_device = self._strategy.experimental_local_results
        for name, gradient in gradients.items():
            for copy in zip(*map(on_each_device, [*self._state(name), gradient]), strict=True):
                with tf.device(copy[0].device):
                    _compiled_update(*copy, factor, rate, correction, _decay(name))

    def apply_if(
        self,
        condition: tf.Tensor,
        gradients: Mapping[str, tf.Tensor],
        factor: tf.Tensor,
        rate: tf.Tensor,
        correction: tf.Tensor,
    ) -> None:
        """The same from within `strategy.run`, where a variable stands for the replica's copy."""
        for name, gradient in gradients.items():
            weight, first_moment, second_moment = self._state(name)
            _update(
                weight,
                first_moment,
                second_moment,
                gradient,
                factor,
                rate,
                correction,
                _decay(name),
                condition,
            )

    def _state(self, name: str) -> list[tf.Variable]:
        return [self.variables[name + suffix] for suffix in ("", *MOMENT_SUFFIXES)]
