"""How good a fine-tuned model is: its score's interval, baselines, and a table of its mistakes.

Each task's `evaluation.py` has an `Evaluator`, which it builds from the parts here.
"""

import abc
import collections
import dataclasses
import functools
import itertools
import math
import statistics
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self

import numpy as np
from typing_extensions import TypeVar

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.formats.delimited import Verbatim, write_csv
from bert_tf.formats.sources import Examples
from bert_tf.reports.evaluation import Breakdown, Evaluation, format_scores, precision_recall_f1
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.tokenization.words import WordSplitter, is_punctuation

_log = get_logger(__name__)

_TaskT = TypeVar("_TaskT", default=Any)

_RESAMPLES = 200
# The TF-IDF baseline learns from a sample of at most this size, so that it stays quick.
_MOST_EXAMPLES, _MOST_CHARACTERS = 20_000, 4_000_000
_SPLITTER = WordSplitter(do_lower_case=True, strip_accents=False)

# The index of an example, and cells that say something of it.
Row = tuple[int, Sequence[Any]]
# Something that is true of an example, such as an entity or a relation. Its label comes first.
Fact = tuple[Any, ...]
_Texts = Sequence[tuple[str, ...]]
_Curve = Sequence[Mapping[str, float]]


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


class Reviewer(Evaluator):
    """An evaluator whose runs also get a `RunReview`. `results` has one for each of `dev`."""

    @abc.abstractmethod
    def baselines(self, train: Sequence[Any], dev: Sequence[Any]) -> list[Baseline]:
        """What simple methods that learn from `train` reach on `dev`."""

    @abc.abstractmethod
    def interval(self, dev: Sequence[Any], results: Sequence[Any]) -> tuple[float, float]:
        """The 95% confidence interval of the metric."""

    @abc.abstractmethod
    def errors(self, dev: Examples[Any], results: Sequence[Any]) -> ErrorTable:
        """The rows of `mistakes.csv`."""


@dataclasses.dataclass(frozen=True)
class RunReview:
    """Judges a run by its first dev set. Without training data there are no baselines.

    `seen` counts that set's examples that were also trained on, if that is known. `text_keys` has
    a key for each of its examples, which is the same for equal texts.
    """

    reviewer: Reviewer
    train: Examples[Any] | None
    dev: Mapping[str, Examples[Any]]
    seen: int | None
    text_keys: Sequence[Hashable]

    @classmethod
    def of(
        cls,
        evaluator: Evaluator,
        train: Examples[Any] | None,
        dev: Mapping[str, Examples[Any]],
        seen: int | None,
        text_keys: Iterable[Hashable],
    ) -> Self | None:
        """The review, or None for a task that has none."""
        if not isinstance(evaluator, Reviewer):
            return None
        return cls(evaluator, train, dev, seen, list(text_keys))

    @functools.cached_property
    def _baselines(self) -> list[Baseline]:
        dev = next(iter(self.dev.values()))
        found = self.reviewer.baselines(self.train.items, dev.items) if self.train else []
        return [baseline for baseline in found if math.isfinite(baseline.score)]

    def baseline_scores(self) -> dict[str, float]:
        ending = self.reviewer.metric.removeprefix("eval")
        return {baseline.name + ending: baseline.score for baseline in self._baselines}

    def report(
        self,
        folder: Path,
        score: float,
        results: Mapping[str, Sequence[Any]],
        picked_best_step: bool,
    ) -> None:
        """Logs how sure the score is, and writes `baselines.txt` and each set's `mistakes.csv`."""
        for suffix, own in results.items():
            errors = self.reviewer.errors(self.dev[suffix], own)
            path = folder / f"mistakes{suffix}.csv"
            write_rows(path, self.dev[suffix], errors.header, errors.worst_first())

        first, dev = next(iter(self.dev.items()))
        low, high = self._widened(score, *self.reviewer.interval(dev.items, results[first]))
        certainty = f"95% interval {low:.3f} to {high:.3f}" if low < high else "too few to be sure"
        examples = f"{len(dev):,} {'held-out examples' if self.seen == 0 else 'examples'}"
        if self.seen:
            examples += f", {self.seen:,} of them also trained on"
        _log.info("%s is %.3f on %s (%s).", self.reviewer.metric, score, examples, certainty)
        if not self.train:
            return

        if picked_best_step:
            _log.info("The same examples picked the best step, so new ones may score a bit lower.")
        if self._baselines:
            shown = ", ".join(f"{each.title} {each.score:.3f}" for each in self._baselines)
            _log.info("Baselines on the same examples: %s.", shown)
        figures = {**self.baseline_scores(), "interval_low": low, "interval_high": high}
        if self.seen:
            figures["also_trained_on"] = self.seen
        rounded = {name: round(value, 6) for name, value in figures.items()}
        files.write_text(folder / "baselines.txt", format_scores(rounded))

    def _widened(self, score: float, low: float, high: float) -> tuple[float, float]:
        """Widens an interval by Kish's design effect, as copies of a text are no new evidence."""
        copies = collections.Counter(self.text_keys).values()
        widening = math.sqrt(sum(count**2 for count in copies) / len(self.text_keys)) - 1
        least = -1 if low < 0 else 0  # Only a correlation can be negative.
        return max(low - widening * (score - low), least), min(high + widening * (high - score), 1)

    def warn(
        self,
        scores: Mapping[str, float],
        curve: _Curve,
        *,
        learning_rate: float,
        num_train_epochs: float,
        num_train_steps: int | None,
    ) -> None:
        """Warns of a model that is undertrained or loses to a baseline, and says what to try.

        `curve` has the lines of `metrics.jsonl`, and the keywords are the run's options.
        """
        advice = "Try a larger model, one made for your language, or more examples."
        if is_undertrained(curve):
            longer = f"--num_train_epochs={2 * num_train_epochs:g}"
            if num_train_steps:
                longer = f"--num_train_steps={2 * num_train_steps}"
            _log.warning(
                "The model is undertrained: its loss was still high, and falling, at the end. Try "
                f"{longer} or --learning_rate={2 * learning_rate:.2g}, with another --output_dir."
            )
            advice = "Train it longer first."
        elif not _loss_fell(curve, to_share=0.9):
            advice = "It has learnt next to nothing: try another --learning_rate, and more steps."
        score = scores.get(self.reviewer.metric, math.nan)
        best = max(self._baselines, key=lambda baseline: baseline.score, default=None)
        if best and score < best.score:
            margin = f"with {score:.3f} against {best.score:.3f}"
            _log.warning("The model loses to %s, %s. %s", best.title, margin, advice)


def is_undertrained(curve: _Curve) -> bool:
    """Whether the training loss has not halved, while the held-out loss is still falling."""
    held_out = [line["eval_loss"] for line in curve if "eval_loss" in line]
    is_falling = len(held_out) > 1 and held_out[-1] < held_out[len(held_out) // 2 - 1]
    return is_falling and not _loss_fell(curve, to_share=0.5)


def _loss_fell(curve: _Curve, to_share: float) -> bool:
    return len(curve) > 1 and min(line["loss"] for line in curve) < to_share * curve[0]["loss"]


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
    """One of scikit-learn's or SciPy's metrics. A correlation that is undefined is NaN."""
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
    """A 95% interval, from the `score` of `count` indexes that are drawn with replacement."""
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
        """Precision, recall and F1. The macro mean is over the labels that actually occur."""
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


def sample_for_tfidf(train: _Texts) -> np.ndarray:
    """The indexes of a seeded sample that the TF-IDF baseline can learn from in seconds."""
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
    """Each text's words, pairs of words, and character 3-grams and 4-grams."""
    terms = ["^"]  # Even an empty text has a term.
    for number, text in enumerate(texts):
        words = [word for word in _SPLITTER.words(text) if not is_punctuation(word[0])]
        found = [*words, *map(" ".join, itertools.pairwise(words))]
        for marked, size in itertools.product([f"<{word}>" for word in words], (3, 4)):
            found += [f"#{marked[n : n + size]}" for n in range(len(marked) - size + 1)]
        terms += [f"{number}{term}" for term in found]
    return terms
