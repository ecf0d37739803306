"""Scores a classifier's probabilities, or a regressor's values."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.formats import delimited
from bert_tf.formats.classification import LabelledTexts
from bert_tf.formats.labels import LabelSet
from bert_tf.formats.sources import Examples
from bert_tf.reports import review
from bert_tf.reports.evaluation import Breakdown, Evaluation
from bert_tf.reports.review import Baseline, ErrorTable, Reviewer, bootstrap, with_other_columns
from bert_tf.tasks.classify.encoding import Classification, result_row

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


def score_classes(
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


# JOINED: Reviews a classifier or a regressor: its baselines, its score's interval and its
# mistakes.


class ClassifierReviewer(Reviewer):
    def __init__(self, labels: LabelSet, metric: str) -> None:
        self._labels, self._metric = labels, metric

    def baselines(
        self, train: Sequence[LabelledTexts], dev: Sequence[LabelledTexts]
    ) -> list[Baseline]:
        targets, actual, found = _targets(train), _targets(dev), []
        if self._labels.names:
            majority = review.predict_majority(targets, len(dev))
            found.append(Baseline("majority", "the majority class", self._score(actual, majority)))
        sample = review.sample_for_tfidf([example.texts for example in train])
        predicted = review.predict_by_tfidf(
            [train[index].texts for index in sample],
            targets[sample],
            [example.texts for example in dev],
            self._labels.problem_type,
        )
        title = "TF-IDF" if len(sample) == len(train) else f"TF-IDF on {len(sample):,} examples"
        return [*found, Baseline("tfidf", title, self._score(actual, predicted))]

    def interval(
        self, dev: Sequence[LabelledTexts], results: Sequence[Classification]
    ) -> tuple[float, float]:
        from scipy import stats

        actual = _targets(dev)
        predicted = decide(_outputs(results), self._labels.problem_type)
        if self._metric != "accuracy":
            return bootstrap(lambda drawn: self._score(actual[drawn], predicted[drawn]), len(dev))
        right = int((actual == predicted).sum())
        low, high = stats.binomtest(right, len(dev)).proportion_ci(method="wilson")
        return float(low), float(high)

    def mistakes(
        self, dev: Examples[LabelledTexts], results: Sequence[Classification]
    ) -> ErrorTable:
        actual, outputs, names = _targets(dev.items), _outputs(results), self._labels.names
        badness = self._badness(actual, outputs)
        worst_first = [int(n) for n in np.argsort(-badness, kind="stable") if badness[n] > 0]
        rows = []
        for index in worst_first:
            position = dev.position(index)
            answers = [actual[index], outputs[index, 0]]
            if names:
                answers = [self._spell(actual[index]), "|".join(results[index].labels)]
            place = (position + 1, dev.lines[position])
            rows.append([*place, *dev.items[index].texts, *answers, badness[index]])
        header = ["row", "line", *text_titles(dev), "label", "predicted_label"]
        header.append("confidence" if names else "error")
        return ErrorTable(*review.with_other_columns(header, rows, dev, worst_first))

    def _badness(self, actual: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """The confidence in a wrong answer, or a score's error. It is 0 for a right answer."""
        problem_type = self._labels.problem_type
        if problem_type == "regression":
            return np.asarray(np.abs(outputs[:, 0] - actual))
        is_wrong = decide(outputs, problem_type) != actual
        if problem_type == "multi_label":
            return np.asarray((np.abs(outputs - actual) * is_wrong).max(axis=1))
        return np.asarray(outputs.max(axis=1) * is_wrong)

    def _spell(self, target: np.ndarray) -> str:
        numbers = np.flatnonzero(target) if target.ndim else [int(target)]
        return "|".join(self._labels.names[number] for number in numbers)

    def _score(self, actual: np.ndarray, predicted: np.ndarray) -> float:
        return compute_metric(self._metric, actual, predicted)


def _targets(examples: Sequence[LabelledTexts]) -> np.ndarray:
    return np.array([example.target for example in examples], np.float32)


def _outputs(results: Sequence[Classification]) -> np.ndarray:
    return np.array([result_row(result) for result in results], np.float32)


# JOINED: Writes a classifier's predictions: the original's `test_results.tsv`, and a CSV for
# people.

_log = get_logger(__name__)


def write_predictions(
    folder: Path,
    suffix: str,
    examples: Examples[LabelledTexts],
    results: Sequence[Classification],
    labels: Sequence[str],
) -> None:
    numbers = [list(map(np.float32, result_row(result))) for result in results]
    lines = ("\t".join(map(str, row)) + "\n" for row in numbers)
    files.write_text(folder / f"test_results{suffix}.tsv", "".join(lines))

    # The byte-order mark sticks to the first name, so `text` does not come first.
    header = ["row", *text_titles(examples), "predicted_label"]
    header += [f"probability_{label}" for label in labels]
    rows = []
    for index, (example, result) in enumerate(zip(examples.items, results, strict=True)):
        predicted = ["|".join(result.labels)] if labels else []
        rows.append([index + 1, *example.texts, *predicted, *numbers[index]])
    path = folder / f"predictions{suffix}.csv"
    delimited.write_csv(path, *with_other_columns(header, rows, examples, range(len(rows))))
    _log.info("Wrote %d predictions to %s and test_results%s.tsv.", len(rows), path, suffix)


def text_titles(examples: Examples[LabelledTexts]) -> tuple[str, ...]:
    return ("text", "text_pair")[: len(examples.items[0].texts)]
