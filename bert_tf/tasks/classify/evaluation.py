"""Scores a classifier or a regressor, reviews it, and writes its predictions."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.formats.classification import LabelledTexts
from bert_tf.formats.labels import LabelSet
from bert_tf.formats.sources import Examples
from bert_tf.reports import review
from bert_tf.reports.evaluation import Breakdown, Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.reports.review import Baseline, ErrorTable, Reviewer, compute_metric
from bert_tf.tasks.classify.encoding import Classification, result_row, targets_of

_log = get_logger(__name__)

USUAL_METRICS = {
    "single_label": ("accuracy", "macro_f1"),
    "multi_label": ("macro_f1", "micro_f1", "accuracy"),
    "regression": ("spearman", "pearson", "mse"),
}


@dataclasses.dataclass(frozen=True)
class ClassifyEvaluator(Reviewer):
    """Evaluates by `metrics`, or else by the usual ones. The first picks the best model."""

    labels: LabelSet
    metrics: Sequence[str] = ()

    @property
    def _metrics(self) -> Sequence[str]:
        return self.metrics or USUAL_METRICS[self.labels.problem_type]

    @property
    def metric(self) -> str:
        return f"eval_{self._metrics[0]}"

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        actual, predicted = self._targets(encoded.examples), self._decisions(predictions.results)
        scores = {f"eval_{name}": compute_metric(name, actual, predicted) for name in self._metrics}
        losses = predictions.losses()
        batches = np.split(losses, range(batch_size, len(losses), batch_size))
        scores["eval_loss"] = float(losses.mean())
        scores["loss"] = float(np.mean([batch.mean() for batch in batches]))  # The original's.
        warning = None
        if (predicted == predicted[0]).all() and not (actual == actual[0]).all():
            warning = "Every example got the same prediction. Train longer or at another rate"
            warning += ", or give --class_weights=balanced." if self.labels.names else "."
        return Evaluation(scores, self._breakdown(actual, predicted), warning)

    def _breakdown(self, actual: np.ndarray, predicted: np.ndarray) -> Breakdown | None:
        if self.labels.problem_type == "regression":
            return None
        if self.labels.problem_type == "single_label":
            return Breakdown.of_classes(self.labels.names, actual, predicted)
        counts = (each.sum(axis=0).astype(int) for each in (actual * predicted, predicted, actual))
        return Breakdown.of_counts(self.labels.names, *counts)

    def write_predictions(
        self, folder: Path, suffix: str, data: Examples[Any], encoded: Encoded, found: Predictions
    ) -> None:
        """Writes the original's `test_results.tsv`, and `predictions.csv` for people."""
        numbers, names = _as_rows(found.results), self.labels.names
        lines = ("\t".join(map(str, row)) + "\n" for row in numbers)
        files.write_text(folder / f"test_results{suffix}.tsv", "".join(lines))

        header = [*_text_titles(data), "predicted_label", *(f"probability_{n}" for n in names)]
        rows = []
        for example, result, row in zip(data.items, found.results, numbers, strict=True):
            predicted = ["|".join(result.labels)] if names else []
            rows.append([*example.texts, *predicted, *row])
        path = folder / f"predictions{suffix}.csv"
        review.write_rows(path, data, header, enumerate(rows))
        _log.info("Wrote %d predictions to %s and test_results%s.tsv.", len(rows), path, suffix)

    def baselines(
        self, train: Sequence[LabelledTexts], dev: Sequence[LabelledTexts]
    ) -> list[Baseline]:
        """The majority class, and a linear model on TF-IDF."""
        targets, actual, found = self._targets(train), self._targets(dev), []
        if self.labels.names:
            majority = _predict_majority(targets, len(dev))
            found.append(Baseline("majority", "the majority class", self._score(actual, majority)))
        sample = review.sample_for_tfidf([example.texts for example in train])
        predicted = review.predict_by_tfidf(
            [train[index].texts for index in sample],
            targets[sample],
            [example.texts for example in dev],
            self.labels.problem_type,
        )
        title = "TF-IDF" if len(sample) == len(train) else f"TF-IDF on {len(sample):,} examples"
        return [*found, Baseline("tfidf", title, self._score(actual, predicted))]

    def interval(
        self, dev: Sequence[LabelledTexts], results: Sequence[Classification]
    ) -> tuple[float, float]:
        """Wilson's interval for the accuracy, and the bootstrap's for other metrics."""
        from scipy import stats

        actual, predicted = self._targets(dev), self._decisions(results)
        if self.metric != "eval_accuracy":
            return review.bootstrap(lambda n: self._score(actual[n], predicted[n]), len(dev))
        right = int((actual == predicted).sum())
        low, high = stats.binomtest(right, len(dev)).proportion_ci(method="wilson")
        return float(low), float(high)

    def errors(self, dev: Examples[LabelledTexts], results: Sequence[Classification]) -> ErrorTable:
        """A row for each wrong answer, with the confidence in it, or with a score's error."""
        actual, outputs = self._targets(dev.items), _as_rows(results)
        is_wrong = self._decisions(results) != actual
        if self.labels.problem_type == "regression":
            badness = np.abs(outputs[:, 0] - actual)
        elif self.labels.problem_type == "multi_label":
            badness = (np.abs(outputs - actual) * is_wrong).max(axis=1)
        else:
            badness = outputs.max(axis=1) * is_wrong

        rows = []
        for index in np.flatnonzero(badness > 0).tolist():
            answers = actual[index], outputs[index, 0]
            if self.labels.names:
                answers = self._spell(actual[index]), "|".join(results[index].labels)
            line = dev.lines[dev.position(index)]
            rows.append((index, [line, *dev.items[index].texts, *answers, badness[index]]))
        last = "confidence" if self.labels.names else "error"
        return ErrorTable(["line", *_text_titles(dev), "label", "predicted_label", last], rows)

    def _targets(self, examples: Sequence[LabelledTexts]) -> np.ndarray:
        return targets_of(examples, self.labels)

    def _decisions(self, results: Sequence[Classification]) -> np.ndarray:
        """The predictions in the form of the targets."""
        outputs = _as_rows(results)
        if self.labels.problem_type == "multi_label":
            return (outputs > 0.5).astype(np.float32)
        return np.asarray(outputs.argmax(axis=1) if self.labels.names else outputs[:, 0])

    def _score(self, actual: np.ndarray, predicted: np.ndarray) -> float:
        return compute_metric(self._metrics[0], actual, predicted)

    def _spell(self, target: np.ndarray) -> str:
        numbers = np.flatnonzero(target) if target.ndim else [int(target)]
        return "|".join(self.labels.names[number] for number in numbers)


def _predict_majority(targets: np.ndarray, count: int) -> np.ndarray:
    """The most frequent class, or each label's more frequent value, `count` times."""
    if targets.ndim == 2:
        return np.tile(targets.mean(axis=0) > 0.5, (count, 1)).astype(np.float32)
    return np.full(count, np.bincount(targets.astype(int)).argmax())


def _as_rows(results: Sequence[Classification]) -> np.ndarray:
    return np.array([result_row(result) for result in results], np.float32)


def _text_titles(data: Examples[LabelledTexts]) -> tuple[str, ...]:
    return ("text", "text_pair")[: len(data.items[0].texts)]
