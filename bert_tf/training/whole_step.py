"""Updates as two XLA programs for each replica, which the host starts without waiting for any.

One program is the forward and backward pass. The other clips the summed gradients and runs Adam.
"""

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.runtime import hardware
from bert_tf.runtime.runner import signature
from bert_tf.training.objective import Objective
from bert_tf.training.optimizer import CLIP_NORM
from bert_tf.training.step import LossScale, Step, Updater


class WholeStepUpdater(Updater):
    """With `static_shapes`, which a TPU needs, each shape is traced as well as compiled."""

    compiles_whole_steps = True

    def __init__(
        self,
        task: Objective,
        model: Any,
        strategy: tf.distribute.Strategy,
        static_shapes: bool = False,
    ) -> None:
        super().__init__(task, model, strategy)
        # 1 until a step is not finite. That step and those already on their way change nothing.
        # It is a float since TensorFlow keeps a GPU's int32 and bool variables on the host.
        self.is_sound = tf.Variable(1.0, trainable=False)
        self._static_shapes = static_shapes
        self._run_step: Any = None

    def run(self, steps: Sequence[Step]) -> list[dict[str, float]]:
        """The list ends early with a step whose metrics are not finite."""
        found: list[dict[str, float]] = []
        while len(found) < len(steps):
            remaining = steps[len(found) :]
            for step, row in zip(remaining, self._start_all(remaining), strict=True):
                norm, *sums = row.numpy().tolist()
                losses = dict(zip(self._task.loss_terms, sums, strict=True))
                metrics = self.metrics(step, losses, norm)
                if all(map(math.isfinite, metrics.values())):
                    found.append(metrics)
                    if self.loss_scale:
                        self.loss_scale.note_success()
                    continue
                self.is_sound.assign(1.0)
                if math.isfinite(norm) or not self.loss_scale or self.loss_scale.scale <= 1:
                    return [*found, metrics]
                self.loss_scale = LossScale(self.loss_scale.scale / 2)
                break  # This step and the later ones are run again: no example is skipped.
        return found

    def _start_all(self, steps: Sequence[Step]) -> list[tf.Tensor]:
        """Each step gets the loss scale that is due if none before it overflows."""
        loss_scale, rows = copy.copy(self.loss_scale), []
        with hardware.graphs_as_traced():
            for step in steps:
                scale = loss_scale.scale if loss_scale else 1.0
                inputs = self.inputs(step, scale)
                if self._run_step is None:
                    self._run_step = self._trace_step(inputs)
                rows.append(self._run_step(inputs, self.factors(step, scale)))
                if loss_scale:
                    loss_scale.note_success()
        return rows

    def _trace_step(self, inputs: Sequence[Mapping[str, Any]]) -> Any:
        step = tf.function(self._step, autograph=False)
        if self._static_shapes:
            return step
        # Looking up a function's trace hashes all the variables that it uses, on every call.
        return step.get_concrete_function([signature(inputs[0])] * len(inputs), tf.TensorSpec([3]))

    @staticmethod
    def factors(step: Step, scale: float) -> np.ndarray:
        return np.array([scale, step.rate, step.correction], np.float32)

    def _step(self, inputs: Sequence[Mapping[str, tf.Tensor]], factors: tf.Tensor) -> tf.Tensor:
        strategy = self._strategy
        micro_batches = strategy.experimental_distribute_values_from_function(
            lambda context: inputs[context.replica_id_in_sync_group :: context.num_replicas_in_sync]
        )
        rows = strategy.run(self._replica_step, (micro_batches, factors))
        return strategy.experimental_local_results(rows)[0]

    @tf.autograph.experimental.do_not_convert
    def _replica_step(
        self, micro_batches: Sequence[Mapping[str, tf.Tensor]], factors: tf.Tensor
    ) -> tf.Tensor:
        # Made here, so that each replica's programs hold its own copies of the variables.
        gradients_of, update = self.programs(micro_batches[0])
        totals = gradients_of(micro_batches[0])
        for batch in micro_batches[1:]:
            # One after the other, or their activations would all be in memory at once.
            with tf.control_dependencies(tf.nest.flatten(totals)):
                totals = tf.nest.map_structure(tf.add, totals, gradients_of(batch))
        return update(*self.sum_over_replicas(totals), factors)

    def programs(self, batch: Mapping[str, Any]) -> tuple[Any, Any]:
        """For batches like this one. XLA cannot take in the all-reduce that lies between them."""
        compile_whole = functools.partial(tf.function, jit_compile=True, autograph=False)
        specs = None if self._static_shapes else [signature(batch)]
        return compile_whole(self.replica_gradients, specs), compile_whole(self._clip_and_apply)

    def _clip_and_apply(
        self, gradients: Mapping[str, tf.Tensor], sums: Mapping[str, tf.Tensor], factors: tf.Tensor
    ) -> tf.Tensor:
        """Returns the gradient norm and each loss term's sum."""
        scale, rate, correction = tf.unstack(factors)
        norm = tf.linalg.global_norm(list(gradients.values())) / scale
        row = tf.stack([norm, *(sums[name] for name in self._task.loss_terms)])
        is_sound = tf.reduce_all(tf.math.is_finite(row)) & (self.is_sound > 0)
        self.is_sound.assign(tf.cast(is_sound, tf.float32))
        factor = CLIP_NORM / tf.maximum(norm, CLIP_NORM) / scale
        self.optimizer.apply_if(is_sound, gradients, factor, rate, correction)
        return row
