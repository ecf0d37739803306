"""Reviews a classifier or a regressor: its baselines, its score's interval and its mistakes."""

from collections.abc import Sequence

import numpy as np

from bert_tf.data.examples import Examples
from bert_tf.tasks.classify import baselines, scores, writing
from bert_tf.tasks.classify.labels import LabelSet
from bert_tf.tasks.classify.results import Classification, LabelledTexts, result_row
from bert_tf.tasks.fine_tuning.review import Baseline, Reviewer, Sheet, bootstrap


class ClassifierReviewer(Reviewer):
    def __init__(self, labels: LabelSet, metric: str) -> None:
        self._labels, self._metric = labels, metric

    def baselines(
        self, train: Sequence[LabelledTexts], dev: Sequence[LabelledTexts]
    ) -> list[Baseline]:
        targets, actual, found = _targets(train), _targets(dev), []
        if self._labels.names:
            majority = baselines.predict_majority(targets, len(dev))
            found.append(Baseline("majority", "the majority class", self._score(actual, majority)))
        sample = baselines.sample_for_tfidf([example.texts for example in train])
        predicted = baselines.predict_by_tfidf(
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
        predicted = scores.decide(_outputs(results), self._labels.problem_type)
        if self._metric != "accuracy":
            return bootstrap(lambda drawn: self._score(actual[drawn], predicted[drawn]), len(dev))
        right = int((actual == predicted).sum())
        low, high = stats.binomtest(right, len(dev)).proportion_ci(method="wilson")
        return float(low), float(high)

    def mistakes(self, dev: Examples[LabelledTexts], results: Sequence[Classification]) -> Sheet:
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
        header = ["row", "line", *writing.text_titles(dev), "label", "predicted_label"]
        header.append("confidence" if names else "error")
        return Sheet(*writing.with_other_columns(header, rows, dev, worst_first))

    def _badness(self, actual: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """The confidence in a wrong answer, or a score's error. It is 0 for a right answer."""
        problem_type = self._labels.problem_type
        if problem_type == "regression":
            return np.asarray(np.abs(outputs[:, 0] - actual))
        is_wrong = scores.decide(outputs, problem_type) != actual
        if problem_type == "multi_label":
            return np.asarray((np.abs(outputs - actual) * is_wrong).max(axis=1))
        return np.asarray(outputs.max(axis=1) * is_wrong)

    def _spell(self, target: np.ndarray) -> str:
        numbers = np.flatnonzero(target) if target.ndim else [int(target)]
        return "|".join(self._labels.names[number] for number in numbers)

    def _score(self, actual: np.ndarray, predicted: np.ndarray) -> float:
        return scores.compute_metric(self._metric, actual, predicted)


def _targets(examples: Sequence[LabelledTexts]) -> np.ndarray:
    return np.array([example.target for example in examples], np.float32)


def _outputs(results: Sequence[Classification]) -> np.ndarray:
    return np.array([result_row(result) for result in results], np.float32)
