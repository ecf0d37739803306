"""One update: gradients on every replica, summed, clipped and applied."""

import copy
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.batching.packing import Arrays
from bert_tf.checkpoints.names import named_variables
from bert_tf.objectives.objective import TrainedTask
from bert_tf.runtime import cluster
from bert_tf.runtime.runner import signature
from bert_tf.training.grad_cache import GradCache
from bert_tf.training.optimizer import CLIP_NORM, AdamWeightDecay

_LOSS_SCALE_PATIENCE = 2000


@dataclasses.dataclass(frozen=True)
class Step:
    """`parts` is the packed batch, one part for each micro-batch and replica, with a seed each."""

    parts: list[Arrays]
    seeds: np.ndarray
    rate: float
    correction: float = 1.0


@dataclasses.dataclass
class LossScale:
    """Keeps float16 gradients from underflowing: halved on overflow, doubled after a calm spell."""

    scale: float = 2.0**15
    calm_steps: int = 0

    def note_success(self) -> None:
        self.calm_steps += 1
        if self.calm_steps == _LOSS_SCALE_PATIENCE:
            self.scale, self.calm_steps = 2 * self.scale, 0


class TrainStep:
    """Make it in the strategy's scope, like the model."""

    compiles_whole_steps = False

    def __init__(self, task: TrainedTask, model: Any, strategy: tf.distribute.Strategy) -> None:
        self._task, self.model, self._strategy = task, model, strategy
        variables = named_variables(model, task.head)
        self._weights = {name: v.value for name, v in variables.items() if v.trainable}
        self.optimizer = AdamWeightDecay({n: v.value for n, v in variables.items()}, strategy)
        self.loss_scale = LossScale() if model.compute_dtype == "float16" else None
        self._sharing = GradCache(task, model, strategy, self.compiles_whole_steps)
        self._run_replicas: Any = None
        self._sum_replicas = tf.function(self._all_reduce, autograph=False)
        self._add = tf.function(self._add_on_replicas, autograph=False)
        self._apply = tf.function(self.optimizer.apply, autograph=False)

    def run(self, steps: Sequence[Step]) -> list[dict[str, float]]:
        """Makes the updates, and returns each one's losses and gradient norm."""
        with cluster.graphs_as_traced():
            return [self._update(step) for step in steps]

    def _update(self, step: Step) -> dict[str, float]:
        """If the metrics are not finite, nothing changes."""
        while True:
            scale = self.loss_scale.scale if self.loss_scale else 1.0
            gradients, metrics = self.gradients(step, scale)
            # The norm is that of the sum, so all replicas see it when one overflows.
            norm = metrics["gradient_norm"]
            if math.isfinite(norm) or not self.loss_scale or scale <= 1:
                break
            self.loss_scale = LossScale(scale / 2)  # Same batch again: no example is skipped.
        if math.isfinite(norm) and math.isfinite(metrics["loss"]):
            factors = (CLIP_NORM / max(norm, CLIP_NORM) / scale, step.rate, step.correction)
            self._apply(gradients, *(tf.constant(factor, tf.float32) for factor in factors))
            if self.loss_scale:
                self.loss_scale.note_success()
        return metrics

    def gradients(self, step: Step, scale: float = 1.0) -> tuple[dict[str, Any], dict[str, float]]:
        """The whole batch's gradients times `scale`, and its metrics."""
        inputs, replicas = self.inputs(step, scale), self._strategy.num_replicas_in_sync
        if self._run_replicas is None:
            specs = [signature(inputs[0])] * replicas
            self._run_replicas = tf.function(self._run, input_signature=[specs], autograph=False)
        totals = self._run_replicas(inputs[:replicas])
        for start in range(replicas, len(inputs), replicas):
            totals = self._add(totals, self._run_replicas(inputs[start : start + replicas]))
        gradients, sums, norm = self._sum_replicas(totals)
        return gradients, self.metrics(step, sums, float(norm) / scale)

    def inputs(self, step: Step, scale: float) -> list[Arrays]:
        """Each part with its seed, and what turns its loss sums into shares of the whole loss."""
        terms = self._task.loss_terms.values()
        factors = [scale * term.gradient_factor(step.parts) for term in terms]
        parts = [
            {**part, "seed": np.array(seed), "loss_factors": np.array(factors, np.float32)}
            for part, seed in zip(step.parts, step.seeds, strict=True)
        ]
        compares_parts = len(parts) > 1 and any(term.of_whole_batch for term in terms)
        return self._sharing.share(parts) if compares_parts else parts

    def metrics(self, step: Step, sums: Mapping[str, Any], norm: float) -> dict[str, float]:
        terms = self._task.loss_terms
        losses = {n: float(sums[n]) / term.denominator(step.parts) for n, term in terms.items()}
        loss = sum(term.coefficient * losses[name] for name, term in terms.items())
        return {**losses, "loss": loss, "gradient_norm": norm}

    def _run(self, inputs: Sequence[Mapping[str, tf.Tensor]]) -> Any:
        batches = self._strategy.experimental_distribute_values_from_function(
            lambda context: inputs[context.replica_id_in_sync_group]
        )
        return self._strategy.run(self.replica_gradients, (batches,))

    @tf.autograph.experimental.do_not_convert
    def replica_gradients(self, batch: Mapping[str, tf.Tensor]) -> tuple[Any, Any]:
        with tf.GradientTape() as tape:
            outputs = self._task.outputs(self.model, batch, batch["seed"])
            sums = {
                name: tf.reduce_sum(outputs[name] * batch[term.weights_key])
                for name, term in self._task.loss_terms.items()
            }
            loss = tf.reduce_sum(tf.stack(list(sums.values())) * batch["loss_factors"])
        gradients = tape.gradient(loss, self._weights)
        # Embedding gradients become dense, and a weight without one is left alone.
        return {n: tf.convert_to_tensor(g) for n, g in gradients.items() if g is not None}, sums

    def sum_over_replicas(self, totals: Any) -> Any:
        if self._strategy.num_replicas_in_sync == 1:
            return totals
        # A function's arguments have no device, and a reduction across workers needs one.
        totals = tf.nest.map_structure(tf.identity, totals)
        return tf.distribute.get_replica_context().all_reduce("SUM", totals)

    def _all_reduce(self, totals: Any) -> tuple[Any, Any, tf.Tensor]:
        """The summed gradients and losses, and the gradients' norm."""

        @tf.autograph.experimental.do_not_convert
        def on_replica(own: Any) -> tuple[Any, Any, tf.Tensor]:
            gradients, sums = self.sum_over_replicas(own)
            return gradients, sums, tf.linalg.global_norm(list(gradients.values()))

        gradients, sums, norm = self._strategy.run(on_replica, (totals,))
        sums, norm = self._strategy.experimental_local_results((sums, norm))[0]
        return gradients, sums, norm

    def _add_on_replicas(self, first: Any, second: Any) -> Any:
        """Outside `strategy.run`, every replica's sum would land on the first device."""

        @tf.autograph.experimental.do_not_convert
        def add(*own: Any) -> Any:
            return tf.nest.map_structure(tf.add, *own)

        return self._strategy.run(add, (first, second))


# JOINED: Updates as two XLA programs for each replica, which the host starts without waiting for
# any. One program is the forward and backward pass. The other clips the summed gradients and runs
# Adam.


class CompiledTrainStep(TrainStep):
    """With `static_shapes`, which a TPU needs, each shape is traced as well as compiled."""

    compiles_whole_steps = True

    def __init__(
        self,
        task: TrainedTask,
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
        with cluster.graphs_as_traced():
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
