"""One label or one score for a text or a pair of texts."""

import logging
import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf import files
from bert_tf.config import BertConfig
from bert_tf.inputs import packing
from bert_tf.inputs.packing import Arrays, Shapes
from bert_tf.inputs.sequences import Sequences
from bert_tf.modeling import kernels
from bert_tf.modeling.models import BertClassifier
from bert_tf.training.evaluation import Evaluator
from bert_tf.training.task import LossTerm

_log = logging.getLogger(__name__)


class Classification:
    """Without labels it is regression, with the squared error as its loss."""

    idle_weights: tuple[str, ...] = ()
    loss_terms: Mapping[str, LossTerm] = {"loss": LossTerm("example_weights")}

    def __init__(self, name: str, labels: tuple[str, ...]) -> None:
        self.name, self.labels = name, labels

    def build_model(self, config: BertConfig, dtype: str) -> BertClassifier:
        return BertClassifier(config, len(self.labels) or 1, dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        return {
            **packing.pack(examples, shapes),
            "targets": examples["targets"],
            "example_weights": np.ones(len(examples["targets"]), np.float32),
        }

    def outputs(
        self, model: Any, batch: Mapping[str, tf.Tensor], seed: tf.Tensor | None
    ) -> dict[str, tf.Tensor]:
        inputs = {key: batch[key] for key in packing.KEYS}
        logits = model(inputs, training=seed is not None, seed=seed)
        if not self.labels:
            return {"loss": tf.square(logits[:, 0] - batch["targets"]), "predictions": logits}
        loss = kernels.cross_entropy(logits, tf.cast(batch["targets"], tf.int32), fuse=False)
        return {"loss": loss, "predictions": tf.nn.softmax(logits)}

    def head_config(self) -> dict[str, Any]:
        labels = self.labels or ("LABEL_0",)
        return {
            "architectures": ["BertForSequenceClassification"],
            "classifier_dropout": 0.1,
            "finetuning_task": self.name,
            "id2label": dict(enumerate(labels)),
            "label2id": {label: number for number, label in enumerate(labels)},
            "problem_type": "single_label_classification" if self.labels else "regression",
        }


def evaluate(
    evaluator: Evaluator, data: Sequences, batch_size: int, metrics: Sequence[str]
) -> dict[str, float]:
    count = math.ceil(len(data) / batch_size)
    results = list(evaluator.run(data.once(batch_size), count, "Evaluating"))
    outputs = np.concatenate([result["predictions"] for result in results])
    predicted = outputs[:, 0] if outputs.shape[1] == 1 else outputs.argmax(axis=1)
    if len(set(predicted)) == 1 < len(set(data.targets)):
        _log.warning("Every example got the same prediction. Train longer or at another rate.")
    return {
        **{f"eval_{name}": _score(name, data.targets, predicted) for name in metrics},
        "eval_loss": float(np.concatenate([result["loss"] for result in results]).mean()),
        "loss": float(np.mean([evaluator.batch_loss(result) for result in results])),
    }


def _score(name: str, targets: np.ndarray, predicted: np.ndarray) -> float:
    from scipy import stats
    from sklearn import metrics

    if name in ("pearson", "spearman") and len(targets) < 2:
        return math.nan
    with warnings.catch_warnings(action="ignore"):  # `evaluate` warns of constant predictions.
        score = {
            "accuracy": metrics.accuracy_score,
            "f1": metrics.f1_score,
            "mcc": metrics.matthews_corrcoef,
            "pearson": lambda *pair: stats.pearsonr(*pair).statistic,
            "spearman": lambda *pair: stats.spearmanr(*pair).statistic,
        }[name](targets, predicted)
    return float(score)


def predict(evaluator: Evaluator, data: Sequences, batch_size: int, path: Path) -> None:
    """A row for each example: the labels' probabilities, or the score."""
    count = math.ceil(len(data) / batch_size)
    with files.atomic_file(path) as draft, draft.open("w", newline="\n") as file:
        for result in evaluator.run(data.once(batch_size), count, "Predicting"):
            file.writelines("\t".join(map(str, row)) + "\n" for row in result["predictions"])
    _log.info("Wrote %d predictions to %s.", len(data), path)
