"""Many updates in one call, each wholly on the devices, which is how a TPU is kept busy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.training.objective import Objective
from bert_tf.training.optimizer import CLIP_NORM
from bert_tf.training.step import Step, Updater


class TpuUpdater(Updater):
    """Every part of every batch must have the same shapes."""

    def __init__(self, task: Objective, model: Any, strategy: tf.distribute.Strategy) -> None:
        super().__init__(task, model, strategy)
        self._run_steps: Any = None

    def run(self, steps: Sequence[Step]) -> list[dict[str, float]]:
        """After a step whose metrics are not finite, the weights are no longer of any use."""
        parts = [self.inputs(step, scale=1.0) for step in steps]
        # [steps, micro-batches, replicas, ...]
        grid = (len(steps), -1, self._strategy.num_replicas_in_sync)
        batches = {
            key: np.array([[part[key] for part in step] for step in parts]).reshape(
                *grid, *example.shape
            )
            for key, example in parts[0][0].items()
        }
        rates = np.array([(step.rate, step.correction) for step in steps], np.float32)
        if self._run_steps is None:
            specs = tf.nest.map_structure(
                lambda array: tf.TensorSpec([None, *array.shape[1:]], array.dtype), [batches, rates]
            )
            self._run_steps = tf.function(self._loop, input_signature=specs, autograph=False)
        rows = self._run_steps(batches, rates).numpy().tolist()
        return [
            self.metrics(step, dict(zip(self._task.loss_terms, sums, strict=True)), norm)
            for step, (norm, *sums) in zip(steps, rows, strict=True)
        ]

    def _loop(self, batches: Mapping[str, tf.Tensor], rates: tf.Tensor) -> tf.Tensor:
        strategy, count = self._strategy, tf.shape(rates)[0]

        def one_step(step: tf.Tensor, rows: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
            own = strategy.experimental_distribute_values_from_function(
                lambda context: {
                    key: values[step, :, context.replica_id_in_sync_group]
                    for key, values in batches.items()
                }
            )
            row = strategy.run(self._replica_step, (own, rates[step]))
            return step + 1, rows.write(step, strategy.experimental_local_results(row)[0])

        start = (0, tf.TensorArray(tf.float32, count))
        _, rows = tf.while_loop(
            lambda step, _: step < count, one_step, start, parallel_iterations=1
        )
        return rows.stack()

    @tf.autograph.experimental.do_not_convert
    def _replica_step(self, micro_batches: Mapping[str, tf.Tensor], rates: tf.Tensor) -> tf.Tensor:
        """Returns the gradient norm and each loss term's sum."""

        def add_next(number: tf.Tensor, totals: Any) -> tuple[tf.Tensor, Any]:
            found = self.replica_gradients({k: v[number] for k, v in micro_batches.items()})
            return number + 1, tf.nest.map_structure(tf.add, totals, found)

        totals = self.replica_gradients({key: value[0] for key, value in micro_batches.items()})
        if (count := micro_batches["seed"].shape[0]) > 1:
            _, totals = tf.while_loop(
                lambda number, _: number < count, add_next, (1, totals), parallel_iterations=1
            )
        gradients, sums, norm = self.sum_over_replicas(totals)
        factor = CLIP_NORM / tf.maximum(norm, CLIP_NORM)
        self.optimizer.apply_on_replica(gradients, factor, rates[0], rates[1])
        return tf.stack([norm, *(sums[name] for name in self._task.loss_terms)])
