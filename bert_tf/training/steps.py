"""One update: gradients on every replica and micro-batch, summed, clipped and applied.

`TrainStep` is `--compile=kernels`, and `CompiledTrainStep` is `--compile=whole_step`.
"""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.batching.packing import Arrays
from bert_tf.layers.base import BertModel, Mode
from bert_tf.objectives.objective import Objectives, Tensors
from bert_tf.runtime.cluster import without_grappler
from bert_tf.runtime.runner import signature
from bert_tf.training.optimizer import CLIP_NORM, AdamWeightDecay

_LOSS_SCALE_GROWTH_STEPS = 2000

_function = functools.partial(tf.function, autograph=False)


@dataclasses.dataclass(frozen=True)
class Step:
    """The inputs of one update. Its packed micro-batches go to the replicas in turn."""

    micro_batches: list[Arrays]
    dropout_seeds: np.ndarray
    learning_rate: float
    bias_correction: float = 1.0


@dataclasses.dataclass
class LossScale:
    """Keeps float16 gradients from underflowing.

    It is halved on an overflow, and doubled after 2,000 steps without one.
    """

    scale: float = 2.0**15
    good_steps: int = 0

    def count_good_step(self) -> None:
        self.good_steps += 1
        if self.good_steps == _LOSS_SCALE_GROWTH_STEPS:
            self.scale, self.good_steps = 2 * self.scale, 0


def _factor(loss_scale: LossScale | None) -> float:
    return loss_scale.scale if loss_scale else 1.0


def are_finite(metrics: Mapping[str, float]) -> bool:
    return all(map(math.isfinite, metrics.values()))


class TrainStep:
    """Updates a model, with the host driving each stage. Make it in the strategy's scope."""

    def __init__(
        self, objectives: Objectives, model: BertModel, strategy: tf.distribute.Strategy
    ) -> None:
        self._objectives, self.model, self._strategy = objectives, model, strategy
        # A shared layer stands here once, so its summed gradient is applied once.
        variables = model.named_variables()
        variables |= objectives.build_layers(model.config, model.dtype_policy.name)
        self._weights = {name: v.value for name, v in variables.items() if v.trainable}
        self.optimizer = AdamWeightDecay({n: v.value for n, v in variables.items()}, strategy)
        self.loss_scale = LossScale() if model.compute_dtype == "float16" else None
        self._traces: dict[str, Any] = {}
        self._sum_replicas = _function(self._all_reduce)
        # Outside `strategy.run`, every replica's sum would land on the first device.
        self._add = _function(lambda first, second: self._on_replicas(_add, first, second))
        self._apply = _function(self.optimizer.apply)

    def run(self, steps: Sequence[Step]) -> list[dict[str, float]]:
        """Makes the updates, and returns each one's losses and gradient norm.

        The list ends early with a step whose metrics are not finite, which has changed nothing.
        """
        found: list[dict[str, float]] = []
        with without_grappler():
            while remaining := steps[len(found) :]:
                for metrics in self._attempt(remaining):
                    if are_finite(metrics):
                        found.append(metrics)
                        if self.loss_scale:
                            self.loss_scale.count_good_step()
                    # The norm is that of the sum, so all replicas see it when one overflows.
                    elif math.isfinite(metrics["gradient_norm"]) or _factor(self.loss_scale) <= 1:
                        return [*found, metrics]
                    else:  # This step and the later ones are run again: no example is skipped.
                        self.loss_scale = LossScale(_factor(self.loss_scale) / 2)
                        break
        return found

    def _attempt(self, steps: Sequence[Step]) -> Iterator[dict[str, float]]:
        """Yields each step's metrics, and applies its gradients if those are finite."""
        for step in steps:
            scale = _factor(self.loss_scale)
            gradients, metrics = self.gradients(step, scale)
            if are_finite(metrics):
                clipping = CLIP_NORM / max(metrics["gradient_norm"], CLIP_NORM) / scale
                factors = (clipping, step.learning_rate, step.bias_correction)
                self._apply(gradients, *(tf.constant(factor, tf.float32) for factor in factors))
            yield metrics

    def gradients(self, step: Step, scale: float = 1.0) -> tuple[dict[str, Any], dict[str, float]]:
        """Returns the whole batch's gradients times `scale`, and its metrics."""
        rounds = self._in_rounds(self._round_of_gradients, self.inputs(step, scale))
        gradients, sums, norm = self._sum_replicas(functools.reduce(self._add, rounds))
        return gradients, self._metrics(step, sums, float(norm) / scale)

    def inputs(self, step: Step, scale: float) -> list[Arrays]:
        """Gives each micro-batch its seed, and factors that make its sums shares of the loss."""
        terms = self._objectives.loss_terms.values()
        factors = [scale * term.gradient_factor(step.micro_batches) for term in terms]
        batches = [
            {**batch, "seed": np.array(seed), "loss_factors": np.array(factors, np.float32)}
            for batch, seed in zip(step.micro_batches, step.dropout_seeds, strict=True)
        ]
        if len(batches) > 1 and any(term.of_whole_batch for term in terms):
            return self._with_all_vectors(batches)
        return batches

    def _with_all_vectors(self, batches: Sequence[Arrays]) -> list[Arrays]:
        """Gives each micro-batch all `targets`, `all_vectors`, and its own `rows` among them.

        This is GradCache (Gao et al., 2021), for a loss that compares all of a batch's sequences. A
        first pass, without gradients and with the same dropout, makes every vector. Each
        micro-batch then takes the others' as constants, so the gradients add up to the batch's.
        """
        inputs = [{key: batch[key] for key in batch if key != "targets"} for batch in batches]
        vectors = tf.concat(list(self._in_rounds(self._round_of_vectors, inputs)), 0)
        targets = np.concatenate([batch["targets"] for batch in batches])
        ends = np.cumsum([len(batch["targets"]) for batch in batches])
        all_rows = np.split(np.arange(len(targets), dtype=np.int32), ends[:-1])
        return [
            {**batch, "targets": targets, "all_vectors": vectors, "rows": rows}
            for batch, rows in zip(batches, all_rows, strict=True)
        ]

    def _metrics(self, step: Step, sums: Mapping[str, Any], norm: float) -> dict[str, float]:
        terms, batches = self._objectives.loss_terms, step.micro_batches
        losses = {n: float(sums[n]) / term.denominator(batches) for n, term in terms.items()}
        loss = sum(term.coefficient * losses[name] for name, term in terms.items())
        return {**losses, "loss": loss, "gradient_norm": norm}

    def _in_rounds(self, run_round: Callable[..., Any], batches: Sequence[Arrays]) -> Iterator[Any]:
        """Traces `run_round` once, and calls it with one micro-batch for each replica at a time."""
        replicas, name = self._strategy.num_replicas_in_sync, run_round.__name__
        if name not in self._traces:
            specs = self._signature(batches[0])
            self._traces[name] = _function(run_round, specs and [specs * replicas])
        for start in range(0, len(batches), replicas):
            yield self._traces[name](batches[start : start + replicas])

    def _signature(self, batch: Mapping[str, Any]) -> list[dict[str, tf.TensorSpec]] | None:
        return [signature(batch)]

    # All that follows is traced.

    def _round_of_gradients(self, batches: Sequence[Tensors]) -> Any:
        return self._on_replicas(self.replica_gradients, self._distribute(batches))

    def _round_of_vectors(self, batches: Sequence[Tensors]) -> tf.Tensor:
        vectors = self._on_replicas(self._replica_vectors, self._distribute(batches))
        return self._strategy.gather(vectors, axis=0)

    def _distribute(self, by_replica: Sequence[Any]) -> Any:
        return self._strategy.experimental_distribute_values_from_function(
            lambda context: by_replica[context.replica_id_in_sync_group]
        )

    def _on_replicas(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._strategy.run(tf.autograph.experimental.do_not_convert(function), arguments)

    def replica_gradients(self, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Runs one micro-batch forward and backward. Returns the gradients and each loss's sum."""
        with tf.GradientTape() as tape:
            losses = self._objectives.outputs(self.model, batch, Mode.for_update(batch["seed"]))
            sums = {
                name: tf.reduce_sum(losses[name] * batch[term.weights_key])
                for name, term in self._objectives.loss_terms.items()
            }
            loss = tf.reduce_sum(tf.stack(list(sums.values())) * batch["loss_factors"])
        gradients = tape.gradient(loss, self._weights)
        # Embedding gradients become dense, and a weight without one is left alone.
        return {n: tf.convert_to_tensor(g) for n, g in gradients.items() if g is not None}, sums

    def _replica_vectors(self, batch: Tensors) -> tf.Tensor:
        mode = Mode.for_update(batch["seed"])
        return self._objectives.outputs(self.model, batch, mode)["vectors"]

    def _sum_over_replicas(self, totals: Any) -> Any:
        if self._strategy.num_replicas_in_sync == 1:
            return totals
        # A function's arguments have no device, and a reduction across workers needs one.
        totals = tf.nest.map_structure(tf.identity, totals)
        return tf.distribute.get_replica_context().all_reduce("SUM", totals)

    def _all_reduce(self, totals: Any) -> tuple[Any, Tensors, tf.Tensor]:
        """Returns the summed gradients and losses, and the gradients' norm."""

        def on_replica(own: Any) -> tuple[Tensors, Tensors, tf.Tensor]:
            gradients, sums = self._sum_over_replicas(own)
            return gradients, sums, tf.linalg.global_norm(list(gradients.values()))

        gradients, sums, norm = self._on_replicas(on_replica, totals)
        sums, norm = self._strategy.experimental_local_results((sums, norm))[0]
        return gradients, sums, norm


class CompiledTrainStep(TrainStep):
    """Updates with two XLA programs for each replica, which the host starts without waiting.

    One program is the forward and backward pass. The other clips the summed gradients and runs
    Adam. With `static_shapes`, which a TPU needs, each shape is traced as well as compiled.
    """

    def __init__(
        self,
        objectives: Objectives,
        model: BertModel,
        strategy: tf.distribute.Strategy,
        static_shapes: bool = False,
    ) -> None:
        super().__init__(objectives, model, strategy)
        # 1 until a step is not finite. That step and those already on their way change nothing.
        # It is a float since TensorFlow keeps a GPU's int32 and bool variables on the host.
        self.is_sound = tf.Variable(1.0, trainable=False)
        self._static_shapes = static_shapes

    def _attempt(self, steps: Sequence[Step]) -> Iterator[dict[str, float]]:
        """Starts all steps, each with the loss scale that is due if none before it overflows."""
        loss_scale, rows = copy.copy(self.loss_scale), []
        for step in steps:
            inputs = self.inputs(step, _factor(loss_scale))
            rows.append(self._traced_step(inputs)(inputs, self.factors(step, _factor(loss_scale))))
            if loss_scale:
                loss_scale.count_good_step()
        for step, row in zip(steps, rows, strict=True):
            norm, *sums = row.numpy().tolist()
            losses = dict(zip(self._objectives.loss_terms, sums, strict=True))
            if not are_finite(metrics := self._metrics(step, losses, norm)):
                self.is_sound.assign(1.0)
            yield metrics

    def _traced_step(self, inputs: Sequence[Arrays]) -> Any:
        if "step" not in self._traces:
            step = _function(self._step)
            # Looking up a function's trace hashes all the variables that it uses, on every call.
            if specs := self._signature(inputs[0]):
                step = step.get_concrete_function(specs * len(inputs), tf.TensorSpec([3]))
            self._traces["step"] = step
        return self._traces["step"]

    def _signature(self, batch: Mapping[str, Any]) -> list[dict[str, tf.TensorSpec]] | None:
        return None if self._static_shapes else super()._signature(batch)

    @staticmethod
    def factors(step: Step, scale: float) -> np.ndarray:
        return np.array([scale, step.learning_rate, step.bias_correction], np.float32)

    # All that follows is traced.

    def _step(self, inputs: Sequence[Tensors], factors: tf.Tensor) -> tf.Tensor:
        replicas = self._strategy.num_replicas_in_sync
        batches = self._distribute([inputs[replica::replicas] for replica in range(replicas)])
        rows = self._on_replicas(self._replica_step, batches, factors)
        return self._strategy.experimental_local_results(rows)[0]

    def _replica_step(self, micro_batches: Sequence[Tensors], factors: tf.Tensor) -> tf.Tensor:
        # Made here, so that each replica's programs hold its own copies of the variables.
        gradients_of, update = self.programs(micro_batches[0])
        totals = gradients_of(micro_batches[0])
        for batch in micro_batches[1:]:
            # One after the other, or their activations would all be in memory at once.
            with tf.control_dependencies(tf.nest.flatten(totals)):
                totals = _add(totals, gradients_of(batch))
        return update(*self._sum_over_replicas(totals), factors)

    def programs(self, batch: Mapping[str, Any]) -> tuple[Any, Any]:
        """Returns both programs. XLA cannot take in the all-reduce that lies between them."""
        gradients_of = _function(self.replica_gradients, self._signature(batch), jit_compile=True)
        return gradients_of, _function(self._clip_and_apply, jit_compile=True)

    def _replica_vectors(self, batch: Tensors) -> tf.Tensor:
        return tf.identity(_function(super()._replica_vectors, jit_compile=True)(batch))

    def _clip_and_apply(self, gradients: Tensors, sums: Tensors, factors: tf.Tensor) -> tf.Tensor:
        """Updates the weights, and returns the gradient norm and each loss's sum."""
        scale, rate, correction = tf.unstack(factors)
        norm = tf.linalg.global_norm(list(gradients.values())) / scale
        row = tf.stack([norm, *(sums[name] for name in self._objectives.loss_terms)])
        is_sound = tf.reduce_all(tf.math.is_finite(row)) & (self.is_sound > 0)
        self.is_sound.assign(tf.cast(is_sound, tf.float32))
        clipping = CLIP_NORM / tf.maximum(norm, CLIP_NORM) / scale
        self.optimizer.apply_if(is_sound, gradients, clipping, rate, correction)
        return row


def _add(first: Any, second: Any) -> Any:
    return tf.nest.map_structure(tf.add, first, second)
