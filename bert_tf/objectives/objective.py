"""What a model learns from a batch. Importing an objective does not import TensorFlow.

A task says how to run its model. An objective says what that run should achieve, and a batch
passes through its methods in this order:

    prepare   a batch, still padded, is changed: --dynamic_masking draws its masks here
    pack      each replica's part is packed by the task, and the objective adds its targets
    losses    the model runs, and the objective gives a loss for each target
    metrics   on held-out data, it also says which targets the model got right

`tasks/pretrain/objectives.py` says which of them each `--objective` stands for.

To add one, subclass `Objective` in a new file, and list an instance in a run's `objectives`.
tests/objectives/test_toy_objective.py does so.
"""

import abc
import collections
import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.families.config import BertConfig
from bert_tf.runtime.runner import Runner

if TYPE_CHECKING:
    import keras
    import tensorflow as tf

    from bert_tf.layers.base import Mode

Tensors = Mapping[str, "tf.Tensor"]


@dataclasses.dataclass(frozen=True)
class LossTerm:
    """Adds `coefficient * sum(loss * weights) / (sum(weights) + epsilon)` to the total loss.

    The weights are the batch's entry `weights_key`, and the sums run over all replicas and
    micro-batches. A loss `of_whole_batch` compares all of a batch's sequences: each part then has
    one loss, the whole batch's, and the gradient that comes through its own sequences.
    """

    weights_key: str
    coefficient: float = 1.0
    epsilon: float = 0.0
    of_whole_batch: bool = False

    def gradient_factor(self, batches: Sequence[Arrays]) -> float:
        """What a weighted sum of losses, and so its gradient, is multiplied by."""
        return self.coefficient / (1 if self.of_whole_batch else self.denominator(batches))

    def denominator(self, batches: Sequence[Arrays]) -> float:
        return sum(float(np.sum(batch[self.weights_key])) for batch in batches) + self.epsilon


class ModelTask(Protocol):
    """What objectives need of a task: how it packs a batch, and how it runs its model."""

    @property
    def by_token(self) -> bool: ...

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays: ...

    def forward(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]: ...


@dataclasses.dataclass
class ForwardPass:
    """One packed batch on its way through the model, shared by all objectives."""

    task: ModelTask
    model: Any
    batch: Tensors
    mode: "Mode"
    # What the objective's own `build_layers` made.
    layers: Any = None

    @functools.cached_property
    def outputs(self) -> dict[str, "tf.Tensor"]:
        """The task's logits or vectors. The model runs once, and only if an objective asks."""
        return self.task.forward(self.model, self.batch, self.mode)


class Objective(abc.ABC):
    """One thing to learn. A subclass is immutable, and needs only `loss_terms` and `losses`."""

    @property
    @abc.abstractmethod
    def loss_terms(self) -> Mapping[str, LossTerm]:
        """How each loss counts, by its name in `losses` and in the log."""

    def prepare(self, examples: Arrays, examples_seen: int) -> Arrays:
        """Changes a whole batch of padded examples [examples, length].

        Any random draw must follow from `examples_seen`, so that a resumed run repeats it.
        """
        return examples

    def pack(self, examples: Arrays, batch: Arrays, shapes: Shapes) -> Arrays:
        """Returns the targets and weights to add to `batch`, which is `examples` packed."""
        return {}

    def build_layers(self, config: BertConfig, dtype: str) -> "keras.Layer | None":
        """Makes extra layers, which are trained and checkpointed but are no part of `model/`."""
        return None

    def initialize(self, layers: Any, model: Any) -> None:  # noqa: B027
        """Changes the extra layers' random weights, once a new run's model has its own."""

    @abc.abstractmethod
    def losses(self, forward: ForwardPass) -> dict[str, "tf.Tensor"]:
        """Returns each loss unreduced, in the shape of its weights."""

    def metrics(self, outputs: Arrays, batch: Arrays) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Returns scores to average over held-out data: by name, their values and weights."""
        return {}

    def baselines(self, held_out: Iterable[Arrays]) -> dict[str, float]:
        """Scores a trivial answer to the prepared batches."""
        return {}


def uniform_draws(seed: Sequence[int], examples_seen: int, shape: tuple[int, ...]) -> np.ndarray:
    """Draws numbers [examples, ...] in [0, 1). An example's are the same in batches of any size."""
    bits = np.random.PCG64(seed).advance(examples_seen * math.prod(shape[1:]))
    return np.random.Generator(bits).random(shape)


def majority_accuracy(labels: np.ndarray) -> float:
    """The accuracy of always giving the more frequent of the labels 0 and 1."""
    return float(max(labels.mean(), 1 - labels.mean())) if labels.size else 0.0


class Objectives:
    """A task together with its objectives: what a training step runs, and a `Runner` can."""

    def __init__(self, task: ModelTask, objectives: Sequence[Objective]) -> None:
        self._task, self._objectives, self.by_token = task, objectives, task.by_token
        self._layers: list[keras.Layer | None] = [None] * len(objectives)
        self.loss_terms: dict[str, LossTerm] = {}
        for objective in objectives:
            if shared := self.loss_terms.keys() & objective.loss_terms.keys():
                raise ValueError(f"Two objectives name a loss {min(shared)!r}.")
            self.loss_terms |= objective.loss_terms

    def build_layers(self, config: BertConfig, dtype: str) -> dict[str, "keras.Variable"]:
        """Makes the extra layers, and returns their variables by their names in a checkpoint."""
        self._layers = [objective.build_layers(config, dtype) for objective in self._objectives]
        return {
            f"objectives/{number}/{place}_{variable.name}": variable
            for number, layers in enumerate(self._layers)
            for place, variable in enumerate(layers.weights if layers else ())
        }

    def initialize(self, model: Any) -> None:
        for objective, layers in zip(self._objectives, self._layers, strict=True):
            objective.initialize(layers, model)

    def batches(self, batches: Iterable[Arrays], examples_seen: int) -> Iterator[Arrays]:
        """Has each objective prepare the batches."""
        for examples in batches:
            for objective in self._objectives:
                examples = objective.prepare(examples, examples_seen)
            examples_seen += len(examples["input_ids"])
            yield examples

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch = self._task.pack(examples, shapes)
        for objective in self._objectives:
            batch = batch | objective.pack(examples, batch, shapes)
        return batch

    def outputs(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        """Returns every unreduced loss, and outside training the task's outputs too."""
        forward = ForwardPass(self._task, model, batch, mode)
        losses: dict[str, tf.Tensor] = {}
        for objective, layers in zip(self._objectives, self._layers, strict=True):
            forward.layers = layers
            losses |= objective.losses(forward)
        return losses if mode.training else forward.outputs | losses

    def evaluate(self, runner: Runner, batches: Iterable[Arrays]) -> dict[str, float]:
        """Averages each loss and metric over all targets, and the total `loss` over the batches."""
        sums: dict[str, float] = collections.defaultdict(float)
        counts: dict[str, float] = collections.defaultdict(float)
        for examples in batches:
            batch = self.pack(examples, Shapes())
            outputs = runner.run_packed(batch)
            counts["loss"] += 1
            scores = {}
            for name, term in self.loss_terms.items():
                scores[name] = outputs[name], batch[term.weights_key]
                sums["loss"] += term.gradient_factor([batch]) * float(np.vdot(*scores[name]))
            for objective in self._objectives:
                scores |= objective.metrics(outputs, batch)
            for name, (values, weights) in scores.items():
                sums[name] += float(np.vdot(values, weights))
                counts[name] += float(weights.sum())
        return {name: sums[name] / counts[name] if counts[name] else 0.0 for name in sums}
