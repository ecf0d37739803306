"""Scores a classifier's probabilities, or a regressor's values."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from bert_tf.tasks.classify.labels import LabelSet
from bert_tf.training.evaluation import Breakdown, Evaluation

# The first of each picks the best model.
USUAL_METRICS = {
    "single_label": ("accuracy", "macro_f1"),
    "multi_label": ("macro_f1", "micro_f1", "accuracy"),
    "regression": ("spearman", "pearson", "mse"),
}


def decide(outputs: np.ndarray, problem_type: str) -> np.ndarray:
    """Outputs [examples, labels] to what the targets hold."""
    if problem_type == "multi_label":
        return (outputs > 0.5).astype(np.float32)
    return outputs[:, 0] if problem_type == "regression" else np.asarray(outputs.argmax(axis=1))


def score(
    targets: np.ndarray, outputs: np.ndarray, labels: LabelSet, metrics: Sequence[str]
) -> Evaluation:
    predicted = decide(outputs, labels.problem_type)
    breakdown = None
    if labels.problem_type == "single_label":
        breakdown = Breakdown.of_classes(labels.names, targets, predicted)
    elif labels.problem_type == "multi_label":
        counts = (
            each.sum(axis=0).astype(int) for each in (targets * predicted, predicted, targets)
        )
        breakdown = Breakdown.of_counts(labels.names, *counts)
    scores = {f"eval_{name}": compute_metric(name, targets, predicted) for name in metrics}
    warning = None
    if (predicted == predicted[0]).all() and not (targets == targets[0]).all():
        warning = "Every example got the same prediction. Train longer or at another rate"
        warning += ", or give --class_weights=balanced." if labels.names else "."
    return Evaluation(scores, breakdown, warning)


def mean_losses(losses: np.ndarray, batch_size: int) -> dict[str, float]:
    """`eval_loss` is the mean of all. `loss`, as in the original, is that of the batches' means."""
    batches = np.split(losses, range(batch_size, len(losses), batch_size))
    return {
        "eval_loss": float(losses.mean()),
        "loss": float(np.mean([batch.mean() for batch in batches])),
    }


def compute_metric(name: str, targets: np.ndarray, predicted: np.ndarray) -> float:
    from scipy import stats
    from sklearn import metrics

    if name in ("pearson", "spearman") and len(targets) < 2:
        return math.nan
    if targets.ndim == 2 and name == "macro_f1":  # As with classes, absent labels do not count.
        each = metrics.f1_score(targets, predicted, average=None, zero_division=math.nan)
        return math.nan if np.isnan(each).all() else float(np.nanmean(each))
    with warnings.catch_warnings(action="ignore"):  # Constant predictions have no correlation.
        value = {
            "accuracy": metrics.accuracy_score,
            "f1": metrics.f1_score,
            "macro_f1": lambda *pair: metrics.f1_score(*pair, average="macro"),
            "micro_f1": lambda *pair: metrics.f1_score(*pair, average="micro"),
            "mcc": metrics.matthews_corrcoef,
            "mse": metrics.mean_squared_error,
            "pearson": lambda *pair: stats.pearsonr(*pair).statistic,
            "spearman": lambda *pair: stats.spearmanr(*pair).statistic,
        }[name](targets, predicted)
    return float(value)
