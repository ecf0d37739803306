"""How good a fine-tuned model is: its metrics, their intervals, and baselines to compare with.

Each task's `evaluation.py` has an `Evaluator`, which it builds from the parts here.
"""

import abc
import itertools
import math
import statistics
import warnings
from collections.abc import Callable, Iterable, Sequence, Set
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.formats.delimited import Verbatim, write_csv
from bert_tf.formats.sources import Examples
from bert_tf.reports.evaluation import Breakdown, Evaluation, precision_recall_f1
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.tokenization.words import WordSplitter, is_punctuation

_TaskT = TypeVar("_TaskT")

_RESAMPLES = 200
_INVERSE_PENALTY = 30.0  # For vectors whose length is 1 on average.
# The TF-IDF baseline learns from a sample of at most this size, so that it stays quick.
_MOST_EXAMPLES, _MOST_CHARACTERS = 20_000, 4_000_000
_SPLITTER = WordSplitter(do_lower_case=True, strip_accents=False)

# The index of an example, and cells that say something of it.
Row = tuple[int, Sequence[Any]]
# Something that is true of an example, such as an entity or a relation. Its label comes first.
Fact = tuple[Any, ...]
_Texts = Sequence[tuple[str, ...]]


class Baseline(NamedTuple):
    """A simple method's score by the task's metric. `name` is for files and `title` for the log."""

    name: str
    title: str
    score: float


class ErrorTable(NamedTuple):
    """A model's mistakes. A row's last cell says how bad it is, or is None if that is unknown."""

    header: Sequence[str]
    rows: Sequence[Row]

    def worst_first(self) -> list[Row]:
        return sorted(self.rows, key=lambda row: -(row[1][-1] or 0))


class Evaluator(abc.ABC, Generic[_TaskT]):
    """Scores a task's predictions, and writes them to a run's folder."""

    def __init__(self, task: _TaskT) -> None:
        self.task = task

    @property
    @abc.abstractmethod
    def metric(self) -> str:
        """The name of the score that picks the best model."""

    @abc.abstractmethod
    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        """Compares the predictions with the examples' labels."""

    def write_predictions(
        self, folder: Path, suffix: str, data: Examples[Any], encoded: Encoded, found: Predictions
    ) -> None:
        """Writes the files of `--do_predict`. `suffix` tells several test sets apart."""
        raise UserError("This command writes no predictions. Use predict on the trained model.")


class Reviewer(Evaluator[_TaskT]):
    """An evaluator whose runs also get a `RunReview`. `results` has one for each of `dev`."""

    @abc.abstractmethod
    def baselines(self, train: Sequence[Any], dev: Sequence[Any]) -> list[Baseline]:
        """Scores on `dev` some simple methods that learn from `train`."""

    @abc.abstractmethod
    def interval(self, dev: Sequence[Any], results: Sequence[Any]) -> tuple[float, float]:
        """Estimates the 95% confidence interval of the metric."""

    @abc.abstractmethod
    def errors(self, dev: Examples[Any], results: Sequence[Any]) -> ErrorTable:
        """Lists the rows of `mistakes.csv`."""


def write_rows(path: Path, data: Examples[Any], header: Sequence[str], rows: Iterable[Row]) -> None:
    """Writes a CSV file about examples, each between its row number and its input's other cells."""
    names = ["row", *header]  # The byte-order mark sticks to the first name, so it is never `text`.
    for name, _ in data.other_columns:
        while name in names:
            name = f"input_{name}"
        names.append(name)
    lines = []
    for index, cells in rows:
        position = data.position(index)
        others = (Verbatim(column[position]) for _, column in data.other_columns)
        lines.append([position + 1, *cells, *others])
    write_csv(path, names, lines)


def compute_metric(name: str, targets: np.ndarray, predicted: np.ndarray) -> float:
    """Computes one of scikit-learn's or SciPy's metrics. An undefined correlation is NaN."""
    from scipy import stats
    from sklearn import metrics

    if name in ("pearson", "spearman") and len(targets) < 2:
        return math.nan
    # With NaN for 0 / 0, a label that is neither true nor predicted stays out of the mean.
    macro = {"average": "macro", "zero_division": math.nan}
    with warnings.catch_warnings(action="ignore"):  # Constant predictions have no correlation.
        value = {
            "accuracy": metrics.accuracy_score,
            "f1": metrics.f1_score,
            "macro_f1": lambda *pair: metrics.f1_score(*pair, **macro),
            "micro_f1": lambda *pair: metrics.f1_score(*pair, average="micro"),
            "mcc": metrics.matthews_corrcoef,
            "mse": metrics.mean_squared_error,
            "pearson": lambda *pair: stats.pearsonr(*pair).statistic,
            "spearman": lambda *pair: stats.spearmanr(*pair).statistic,
        }[name](targets, predicted)
    return float(value)


def bootstrap(score: Callable[[np.ndarray], float], count: int) -> tuple[float, float]:
    """Estimates a 95% interval from the `score` of `count` indexes, drawn with replacement."""
    rng = np.random.default_rng(0)
    scores = [score(rng.integers(count, size=count)) for _ in range(_RESAMPLES)]
    low, high = np.percentile(list(filter(math.isfinite, scores)) or [math.nan], (2.5, 97.5))
    return float(low), float(high)


class Matches:
    """Scores the facts that were predicted for each example against its actual ones."""

    def __init__(self, actual: Iterable[Set[Fact]], predicted: Iterable[Set[Fact]]) -> None:
        both = list(zip(actual, predicted, strict=True))
        self._labels = sorted({fact[0] for true, found in both for fact in true | found})
        numbers = {label: number for number, label in enumerate(self._labels)}
        # For each example and label: the right, the predicted and the actual facts.
        self._counts = np.zeros((len(both), len(numbers), 3), np.int32)
        for example, (true, found) in enumerate(both):
            for kind, facts in enumerate((true & found, found, true)):
                for label, *_ in facts:
                    self._counts[example, numbers[label], kind] += 1

    def scores(self, examples: np.ndarray | slice = slice(None)) -> dict[str, float]:
        """Computes precision, recall and F1. The macro mean is over the labels that occur."""
        totals = self._counts[examples].sum(axis=0)
        precision, recall, micro = precision_recall_f1(*totals.sum(axis=0))
        by_label = [precision_recall_f1(*row)[2] for row in totals if row[2]]
        return {
            "eval_precision": float(precision),
            "eval_recall": float(recall),
            "eval_micro_f1": float(micro),
            "eval_macro_f1": statistics.fmean(by_label or [0]),
        }

    def interval(self, metric: str) -> tuple[float, float]:
        return bootstrap(lambda drawn: self.scores(drawn)[metric], len(self._counts))

    def breakdown(self) -> Breakdown | None:
        totals = self._counts.sum(axis=0)
        return Breakdown.of_counts(self._labels, *totals.T) if self._labels else None


def fit_linear_head(
    vectors: np.ndarray, targets: np.ndarray, num_labels: int, is_balanced: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Fits a logistic regression, and returns its kernel [labels, size] and its bias [labels].

    `targets` are classes [rows], or 0s and 1s [rows, labels].
    """
    from sklearn.linear_model import LogisticRegression

    if targets.ndim == 2:
        heads = [fit_linear_head(vectors, column, 2, is_balanced) for column in targets.T]
        return np.array([k[1] - k[0] for k, _ in heads]), np.array([b[1] - b[0] for _, b in heads])
    # A class without examples never wins.
    kernel, bias = np.zeros((num_labels, vectors.shape[1])), np.full(num_labels, -100.0)
    bias[classes := np.unique(targets.astype(int))] = 0
    if len(classes) > 1:
        mean = vectors.mean(axis=0)
        length = np.linalg.norm(vectors - mean, axis=1).mean() or 1.0
        weighting = "balanced" if is_balanced else None
        fitted = LogisticRegression(C=_INVERSE_PENALTY, class_weight=weighting, max_iter=1000)
        fitted.fit((vectors - mean) / length, targets.astype(int))
        rows = classes[-len(fitted.coef_) :]  # Of two classes, scikit-learn scores only the second.
        kernel[rows] = fitted.coef_ / length
        bias[rows] = fitted.intercept_ - kernel[rows] @ mean
    return kernel, bias


def sample_for_tfidf(train: _Texts) -> np.ndarray:
    """Draws the indexes of a sample that the TF-IDF baseline can learn from in seconds."""
    chosen = np.random.default_rng(0).permutation(len(train))[:_MOST_EXAMPLES]
    characters = np.cumsum([sum(map(len, train[index])) for index in chosen])
    return chosen[: np.searchsorted(characters, _MOST_CHARACTERS) + 1]


def predict_by_tfidf(
    train: _Texts, targets: np.ndarray, dev: _Texts, problem_type: str
) -> np.ndarray:
    """Predicts for `dev` by logistic regression on TF-IDF, or for scores by ridge regression."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_pipeline

    logistic = LogisticRegression(C=10, solver="liblinear", dual=True, random_state=0)
    linear = Ridge() if problem_type == "regression" else OneVsRestClassifier(logistic)
    model = make_pipeline(TfidfVectorizer(analyzer=_terms, sublinear_tf=True), linear)
    with warnings.catch_warnings(action="ignore"):  # Of labels that the sample lacks.
        return np.asarray(model.fit(train, targets).predict(dev))


def _terms(texts: tuple[str, ...]) -> list[str]:
    """Lists each text's words, pairs of words, and character 3-grams and 4-grams."""
    terms = ["^"]  # Even an empty text has a term.
    for number, text in enumerate(texts):
        words = [word for word in _SPLITTER.words(text) if not is_punctuation(word[0])]
        found = [*words, *map(" ".join, itertools.pairwise(words))]
        for marked, size in itertools.product([f"<{word}>" for word in words], (3, 4)):
            found += [f"#{marked[n : n + size]}" for n in range(len(marked) - size + 1)]
        terms += [f"{number}{term}" for term in found]
    return terms
