"""Scores a classifier or a regressor, reviews it, and writes its predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.formats.classification import LabelledTexts
from bert_tf.formats.sources import Examples
from bert_tf.reports import review
from bert_tf.reports.evaluation import Breakdown, Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.reports.review import Baseline, ErrorTable, Reviewer, compute_metric
from bert_tf.tasks.classify.task import Classification, ClassifyTask

_log = get_logger(__name__)

_USUAL_METRICS = {
    "single_label": ("accuracy", "macro_f1"),
    "multi_label": ("macro_f1", "micro_f1", "accuracy"),
    "regression": ("spearman", "pearson", "mse"),
}


class ClassifyEvaluator(Reviewer[ClassifyTask]):
    """Evaluates by the task's `metrics`, or the usual ones. The first picks the best model."""

    @property
    def _metrics(self) -> Sequence[str]:
        return self.task.metrics or _USUAL_METRICS[self.task.problem_type]

    @property
    def metric(self) -> str:
        return f"eval_{self._metrics[0]}"

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        actual, predicted = (
            self.task.targets(encoded.examples),
            self._decisions(predictions.results),
        )
        scores = {f"eval_{name}": compute_metric(name, actual, predicted) for name in self._metrics}
        if self.task.labels and not self.task.metrics:
            scores |= self._trust(actual, predicted, predictions.results)
        losses = predictions.losses()
        batches = np.split(losses, range(batch_size, len(losses), batch_size))
        scores["eval_loss"] = float(losses.mean())
        scores["loss"] = float(np.mean([batch.mean() for batch in batches]))  # The original's.
        warning = None
        if (predicted == predicted[0]).all() and not (actual == actual[0]).all():
            warning = "Every example got the same prediction. Train longer or at another rate"
            warning += ", or give --class_weights=balanced." if self.task.labels else "."
        return Evaluation(scores, self._breakdown(actual, predicted), warning)

    def _trust(
        self, actual: np.ndarray, predicted: np.ndarray, results: Sequence[Classification]
    ) -> dict[str, float]:
        """Scores the probabilities, and for a model that may abstain, the answers that it gives."""
        scores = {"eval_calibration_error": self.task.bins(_as_rows(results), actual).error}
        if self.task.target_accuracy:
            answered = np.array([not result.abstained for result in results])
            scores["eval_answered"] = float(answered.mean())
            if answered.any():
                accuracy = compute_metric("accuracy", actual[answered], predicted[answered])
                scores["eval_answered_accuracy"] = accuracy
        return scores

    def _breakdown(self, actual: np.ndarray, predicted: np.ndarray) -> Breakdown | None:
        if self.task.problem_type == "regression":
            return None
        if self.task.problem_type == "single_label":
            return Breakdown.of_classes(self.task.labels, actual, predicted)
        counts = (each.sum(axis=0).astype(int) for each in (actual * predicted, predicted, actual))
        return Breakdown.of_counts(self.task.labels, *counts)

    def write_predictions(
        self, folder: Path, suffix: str, data: Examples[Any], encoded: Encoded, found: Predictions
    ) -> None:
        """Writes the original's `test_results.tsv`, and `predictions.csv` for people."""
        numbers, names = _as_rows(found.results), self.task.labels
        lines = ("\t".join(map(str, row)) + "\n" for row in numbers)
        files.write_text(folder / f"test_results{suffix}.tsv", "".join(lines))

        header = [*_text_titles(data), "predicted_label", *(f"probability_{n}" for n in names)]
        rows, trust = [], ["in_scope"] * bool(self.task.scope)
        trust += ["abstained"] * bool(self.task.target_accuracy)
        for example, result, row in zip(data.items, found.results, numbers, strict=True):
            predicted = ["|".join(result.labels)] if names else []
            rows.append([*example.texts, *predicted, *row, *(vars(result)[n] for n in trust)])
        path = folder / f"predictions{suffix}.csv"
        review.write_rows(path, data, header + trust, enumerate(rows))
        _log.info("Wrote %d predictions to %s and test_results%s.tsv.", len(rows), path, suffix)

    def baselines(
        self, train: Sequence[LabelledTexts], dev: Sequence[LabelledTexts]
    ) -> list[Baseline]:
        """Scores the majority class, and a linear model on TF-IDF."""
        targets, actual, found = self.task.targets(train), self.task.targets(dev), []
        if self.task.labels:
            if targets.ndim == 2:  # Each label gets its more frequent value.
                majority = np.tile(targets.mean(axis=0) > 0.5, (len(dev), 1)).astype(np.float32)
            else:
                majority = np.full(len(dev), np.bincount(targets.astype(int)).argmax())
            found.append(Baseline("majority", "the majority class", self._score(actual, majority)))
        texts, dev_texts = [each.texts for each in train], [each.texts for each in dev]
        sample = review.sample_for_tfidf(texts)
        predicted = review.predict_by_tfidf(
            [texts[index] for index in sample], targets[sample], dev_texts, self.task.problem_type
        )
        title = "TF-IDF" if len(sample) == len(train) else f"TF-IDF on {len(sample):,} examples"
        return [*found, Baseline("tfidf", title, self._score(actual, predicted))]

    def interval(
        self, dev: Sequence[LabelledTexts], results: Sequence[Classification]
    ) -> tuple[float, float]:
        """Takes Wilson's interval for the accuracy, and the bootstrap's for other metrics."""
        from scipy import stats

        actual, predicted = self.task.targets(dev), self._decisions(results)
        if self.metric != "eval_accuracy":
            return review.bootstrap(lambda n: self._score(actual[n], predicted[n]), len(dev))
        right = int((actual == predicted).sum())
        low, high = stats.binomtest(right, len(dev)).proportion_ci(method="wilson")
        return float(low), float(high)

    def errors(self, dev: Examples[LabelledTexts], results: Sequence[Classification]) -> ErrorTable:
        """Lists each wrong answer, with the confidence in it or with a score's error."""
        actual, outputs = self.task.targets(dev.items), _as_rows(results)
        is_wrong = self._decisions(results) != actual
        if self.task.problem_type == "regression":
            badness = np.abs(outputs[:, 0] - actual)
        elif self.task.problem_type == "multi_label":
            badness = (np.abs(outputs - actual) * is_wrong).max(axis=1)
        else:
            badness = outputs.max(axis=1) * is_wrong

        rows = []
        for index in np.flatnonzero(badness > 0).tolist():
            answers = actual[index], outputs[index, 0]
            if self.task.labels:
                answers = self.task.label_set.spell(actual[index]), "|".join(results[index].labels)
            line = dev.lines[dev.position(index)]
            rows.append((index, [line, *dev.items[index].texts, *answers, badness[index]]))
        last = "confidence" if self.task.labels else "error"
        return ErrorTable(["line", *_text_titles(dev), "label", "predicted_label", last], rows)

    def _decisions(self, results: Sequence[Classification]) -> np.ndarray:
        """Returns the predictions in the form of the targets."""
        outputs = _as_rows(results)
        return self.task.decisions(outputs) if self.task.labels else outputs[:, 0]

    def _score(self, actual: np.ndarray, predicted: np.ndarray) -> float:
        return compute_metric(self._metrics[0], actual, predicted)


def _as_rows(results: Sequence[Classification]) -> np.ndarray:
    """Returns the labels' probabilities [results, labels], or the scores [results, 1]."""
    rows = [list(each.probabilities.values()) or [each.score] for each in results]
    return np.array(rows, np.float32)


def _text_titles(data: Examples[LabelledTexts]) -> tuple[str, ...]:
    return ("text", "text_pair")[: len(data.items[0].texts)]
