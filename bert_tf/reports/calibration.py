"""Makes probabilities mean what they say, measures whether they do, and sets thresholds on them.

Everything here takes a model's outputs on texts that it was not trained on.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bert_tf.reports import plots

_BINS = 15
# The chance that a promised accuracy is not kept, by the luck of the held-out rows.
_RISK = 0.05
_TEMPERATURES = (0.05, 20.0)


def fit_temperature(logits: np.ndarray, classes: np.ndarray) -> float:
    """Returns what logits [rows, classes] are best divided by (Guo et al., 2017)."""
    from scipy import optimize, special

    rows, count = logits.shape
    # As Platt (1999) does: a few rows that are all right do not prove certainty.
    doubt = 1 / (rows + 2)
    targets = np.where(np.arange(count) == classes[:, None], 1 - doubt, doubt / (count - 1))

    def loss(log_temperature: float) -> float:
        return float(-np.sum(targets * special.log_softmax(logits / math.exp(log_temperature), 1)))

    return math.exp(optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES)).x)


def fit_temperature_and_shifts(logits: np.ndarray, marks: np.ndarray) -> tuple[float, np.ndarray]:
    """For labels that do not exclude each other: one temperature, and then a shift for each."""
    from scipy import optimize, special

    doubt = 1 / (marks.size + 2)
    targets = np.clip(marks, doubt, 1 - doubt)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        scaled, apart = values[0] * logits + values[1:], values[1:] - values[1:].mean()
        errors = special.expit(scaled) - targets
        # A rare label keeps close to the others' shift.
        loss = np.sum(np.logaddexp(0, scaled) - targets * scaled) + np.sum(apart**2) / 2
        return loss, np.append(np.sum(errors * logits), errors.sum(axis=0) + apart)

    start, bounds = np.append(1.0, np.zeros(marks.shape[1])), [(None, None)] * marks.shape[1]
    found = optimize.minimize(loss_and_gradient, start, jac=True, bounds=[_TEMPERATURES, *bounds]).x
    return 1 / float(found[0]), found[1:]


def label_thresholds(probabilities: np.ndarray) -> np.ndarray:
    """Returns for each label the threshold with the best F1: half of that F1 (Lipton et al., 2014).

    The F1 is the one that calibrated probabilities [rows, labels] expect. It uses no row's true
    labels, so it does not fit the luck of a few rows, nor flatter the scores on them.
    """
    right = np.cumsum(-np.sort(-probabilities, axis=0), axis=0)
    chosen = np.arange(1, len(right) + 1)[:, None]
    return np.asarray(np.clip((right / (chosen + right[-1])).max(axis=0), 0.1, 0.5))


class Bins(NamedTuple):
    """For each range of confidence that has any: its share of the answers, and their means."""

    shares: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @classmethod
    def of(cls, confidence: np.ndarray, is_right: np.ndarray) -> "Bins":
        places = np.minimum((confidence.ravel() * _BINS).astype(int), _BINS - 1)
        counts = np.bincount(places)
        sums = (np.bincount(places, each.ravel())[counts > 0] for each in (confidence, is_right))
        return cls(counts[counts > 0] / len(places), *(each / counts[counts > 0] for each in sums))

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(self.shares @ np.abs(self.confidence - self.accuracy))


def rows_to_promise(accuracy: float) -> int:
    """Returns the fewest held-out rows that can show this accuracy, if all of them are right."""
    return math.ceil(math.log(_RISK) / math.log(accuracy))


class Coverage(NamedTuple):
    """What follows if only answers of at least each `confidence` are given, the highest first."""

    confidence: np.ndarray
    share: np.ndarray
    accuracy: np.ndarray
    promised: np.ndarray  # The lower end of Clopper and Pearson's interval for the accuracy.

    @classmethod
    def of(cls, confidence: np.ndarray, is_right: np.ndarray, rows: int) -> "Coverage":
        """Takes those of all `rows` that may be answered."""
        from scipy import stats

        order = np.argsort(-confidence, kind="stable")
        ends = np.flatnonzero(np.diff(confidence[order], append=-1))  # Equal ones stay together.
        right, given = np.cumsum(is_right[order])[ends], ends + 1
        promised = np.nan_to_num(stats.beta.ppf(_RISK, right, given - right + 1))
        return cls(confidence[order][ends], given / rows, right / given, promised)

    def widest(self, accuracy: float) -> int | None:
        """Returns the place that answers most and still promises this accuracy, if any does."""
        enough = np.flatnonzero(self.promised >= accuracy)
        return int(enough[-1]) if len(enough) else None


def draw(path: Path, bins: dict[str, Bins], coverage: Coverage, target: float | None) -> None:
    """Draws a reliability diagram, and the accuracy by the share of texts that is answered."""
    with plots.png_figure(path, (9.6, 4.2), dpi=110, layout="constrained") as figure:
        left = figure.add_subplot(
            1, 2, 1, title="Reliability", xlabel="Probability", ylabel="Right"
        )
        left.plot([0, 1], [0, 1], ":", color="black")
        for name, each in bins.items():
            label = f"{name}: error {each.error:.1%}"
            [line] = left.plot(each.confidence, each.accuracy, label=label, linewidth=1)
            left.scatter(
                each.confidence, each.accuracy, 5 + 200 * each.shares, color=line.get_color()
            )

        right = figure.add_subplot(
            1, 2, 2, title="Declining", xlabel="Share answered", ylabel="Right"
        )
        right.plot(coverage.share, coverage.accuracy, label="held out")
        right.plot(coverage.share, coverage.promised, "--", label="can be promised")
        right.set(xlim=(0, 1), ylim=(max(coverage.promised[-1] - 0.1, 0), 1.005))
        if target:
            right.axhline(target, color="black", linestyle=":", label="target")
            if (place := coverage.widest(target)) is not None:
                right.axvline(coverage.share[place], color="black", linestyle=":")
        for axes in (left, right):
            axes.grid(alpha=0.3)
            axes.legend(fontsize="small")
