"""One label, several labels or a score for a text or a pair of texts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.config import BertConfig
from bert_tf.inputs import packing
from bert_tf.inputs.packing import Arrays, Shapes
from bert_tf.inputs.sequences import Sequences
from bert_tf.modeling import kernels
from bert_tf.modeling.models import BertClassifier
from bert_tf.scoring import classes
from bert_tf.scoring.outcome import Outcome
from bert_tf.tables.labels import LabelSet
from bert_tf.training.evaluation import Evaluator
from bert_tf.training.task import LossTerm, label_config


class Classification:
    """`class_weights` scale each class's loss in training, or each label's positive examples."""

    idle_weights: tuple[str, ...] = ()
    loss_terms: Mapping[str, LossTerm] = {"loss": LossTerm("example_weights")}

    def __init__(self, name: str, label_set: LabelSet, class_weights: np.ndarray | None = None):
        self.name, self.label_set, self.labels = name, label_set, label_set.names
        self._class_weights = class_weights

    def build_model(self, config: BertConfig, dtype: str) -> BertClassifier:
        return BertClassifier(config, len(self.labels) or 1, dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        targets = examples["targets"]
        if self.label_set.problem_type == "multi_label" and targets.ndim == 1:  # A test file's.
            targets = np.zeros((len(targets), len(self.labels)), np.float32)
        return {
            **packing.pack(examples, shapes),
            "targets": targets,
            "example_weights": np.ones(len(targets), np.float32),
        }

    def outputs(
        self, model: Any, batch: Mapping[str, tf.Tensor], seed: tf.Tensor | None
    ) -> dict[str, tf.Tensor]:
        inputs, targets = {key: batch[key] for key in packing.KEYS}, batch["targets"]
        logits = model(inputs, training=seed is not None, seed=seed)
        if self.label_set.problem_type == "regression":
            return {"loss": tf.square(logits[:, 0] - targets), "predictions": logits}
        weights = np.ones(len(self.labels), np.float32)
        if seed is not None and self._class_weights is not None:
            weights = self._class_weights
        if self.label_set.problem_type == "multi_label":
            losses = tf.nn.weighted_cross_entropy_with_logits(targets, logits, weights)
            return {"loss": tf.reduce_mean(losses, -1), "predictions": tf.sigmoid(logits)}
        targets = tf.cast(targets, tf.int32)
        loss = kernels.cross_entropy(logits, targets, fuse=False) * tf.gather(weights, targets)
        return {"loss": loss, "predictions": tf.nn.softmax(logits)}

    def head_config(self) -> dict[str, Any]:
        return {
            "architectures": ["BertForSequenceClassification"],
            "problem_type": self.label_set.problem_type + "_classification" * bool(self.labels),
            **label_config(self.name, self.labels or ("LABEL_0",)),
        }


def balanced_weights(targets: np.ndarray, labels: LabelSet) -> np.ndarray:
    """Weights that give every class, or each label's yes and no, the same share of the loss."""
    if labels.problem_type == "multi_label":
        positives = np.maximum(targets.sum(axis=0), 1)
        return np.asarray(np.maximum(len(targets) - positives, 1) / positives, np.float32)
    counts = np.bincount(targets.astype(int), minlength=len(labels.names))
    return np.asarray(len(targets) / np.count_nonzero(counts) / np.maximum(counts, 1), np.float32)


def evaluate(
    evaluator: Evaluator, data: Sequences, labels: LabelSet, batch_size: int, metrics: Sequence[str]
) -> Outcome:
    results = list(evaluator.run_once(data, batch_size, "Evaluating"))
    outputs = _by_example(results, data, labels)
    outcome = classes.score(data.targets[data.first_windows], outputs, labels, metrics)
    outcome.scores["eval_loss"] = float(np.concatenate([r["loss"] for r in results]).mean())
    outcome.scores["loss"] = float(np.mean([evaluator.batch_loss(result) for result in results]))
    return outcome


def predict(evaluator: Evaluator, data: Sequences, labels: LabelSet, batch_size: int) -> np.ndarray:
    """A row for each example: the labels' probabilities, or the score."""
    return _by_example(list(evaluator.run_once(data, batch_size, "Predicting")), data, labels)


def _by_example(results: Sequence[Arrays], data: Sequences, labels: LabelSet) -> np.ndarray:
    """The mean of an example's windows; but one window is enough to give it one of many labels."""
    outputs = np.concatenate([result["predictions"] for result in results])
    if labels.problem_type == "multi_label":
        return np.maximum.reduceat(outputs, data.first_windows)
    windows = np.bincount(data.owners).astype(np.float32)
    return np.asarray(np.add.reduceat(outputs, data.first_windows) / windows[:, None])
