"""Says how good a fine-tuned model is: how sure its score is, and what simpler methods reach."""

import abc
import collections
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.formats import delimited
from bert_tf.formats.sources import Examples
from bert_tf.reports.evaluation import format_scores
from bert_tf.tasks.options import FineTuningOptions
from bert_tf.tasks.splits import Splits, Splittable, text_keys
from bert_tf.tokenization.words import WordSplitter, is_punctuation

_log = get_logger(__name__)

_RESAMPLES = 200


class Baseline(NamedTuple):
    """`name` is for files, and `title` for the log. `score` is by the task's own metric."""

    name: str
    title: str
    score: float


class ErrorTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Reviewer(abc.ABC):
    """What a review needs to know of a task. `results` has one for each of `dev`."""

    @abc.abstractmethod
    def baselines(self, train: Sequence[Any], dev: Sequence[Any]) -> list[Baseline]: ...

    @abc.abstractmethod
    def interval(self, dev: Sequence[Any], results: Sequence[Any]) -> tuple[float, float]:
        """The 95% confidence interval of the task's metric."""

    @abc.abstractmethod
    def mistakes(self, dev: Examples[Any], results: Sequence[Any]) -> ErrorTable:
        """The most confident first."""


def bootstrap(score: Callable[[np.ndarray], float], count: int) -> tuple[float, float]:
    """A 95% interval, from the `score` of indexes that are drawn with replacement."""
    rng = np.random.default_rng(0)
    scores = [score(rng.integers(count, size=count)) for _ in range(_RESAMPLES)]
    low, high = np.percentile(list(filter(math.isfinite, scores)) or [math.nan], (2.5, 97.5))
    return float(low), float(high)


class Review:
    """Of the score on the first dev set. Without training data there are no baselines."""

    def __init__(
        self,
        reviewer: Reviewer,
        task: Splittable,
        metric: str,
        data: Splits,
        options: FineTuningOptions,
    ) -> None:
        self._reviewer, self._metric, self._options = reviewer, metric, options
        first = next(iter(data.dev))
        self._train, self._dev, self._seen = data.train, data.dev[first], data.seen.get(first)
        self._task = task

    @functools.cached_property
    def _baselines(self) -> list[Baseline]:
        found = self._reviewer.baselines(self._train.items, self._dev.items) if self._train else []
        return [baseline for baseline in found if math.isfinite(baseline.score)]

    def baseline_scores(self) -> dict[str, float]:
        ending = self._metric.removeprefix("eval")
        return {baseline.name + ending: baseline.score for baseline in self._baselines}

    def _interval(self, score: float, results: Sequence[Any]) -> tuple[float, float]:
        """Copies of a text are no new evidence, so they widen it, by Kish's design effect."""
        low, high = self._reviewer.interval(self._dev.items, results)
        copies = collections.Counter(text_keys(self._task, self._dev)).values()
        widening = math.sqrt(sum(count**2 for count in copies) / len(self._dev)) - 1
        least = -1 if low < 0 else 0  # Only a correlation can be negative.
        return max(low - widening * (score - low), least), min(high + widening * (high - score), 1)

    def report(self, score: float, results: Sequence[Any]) -> None:
        low, high = self._interval(score, results)
        certainty = f"95% interval {low:.3f} to {high:.3f}" if low < high else "too few to be sure"
        examples = f"{len(self._dev):,} {'held-out examples' if self._seen == 0 else 'examples'}"
        if self._seen:
            examples += f", {self._seen:,} of them also trained on"
        _log.info("%s is %.3f on %s (%s).", self._metric, score, examples, certainty)
        if not self._train:
            return
        if self._options.eval_every_steps:
            _log.info("The same examples picked the best step, so new ones may score a bit lower.")
        if self._baselines:
            shown = ", ".join(f"{each.title} {each.score:.3f}" for each in self._baselines)
            _log.info("Baselines on the same examples: %s.", shown)
        figures = {**self.baseline_scores(), "interval_low": low, "interval_high": high}
        if self._seen:
            figures["also_trained_on"] = self._seen
        rounded = {name: round(value, 6) for name, value in figures.items()}
        files.write_text(self._options.folder / "baselines.txt", format_scores(rounded))

    def warn(self, scores: Mapping[str, float], curve: Sequence[Mapping[str, float]]) -> None:
        """`curve` has the lines of `metrics.jsonl`."""
        score, options = scores.get(self._metric, math.nan), self._options
        longer = f"--num_train_epochs={2 * options.num_train_epochs:g}"
        if options.num_train_steps:
            longer = f"--num_train_steps={2 * options.num_train_steps}"
        advice = "Try a larger model, one made for your language, or more examples."
        if is_undertrained(curve):
            _log.warning(
                "The model is undertrained: its loss was still high, and falling, at the end. Try "
                "%s or --learning_rate=%.2g, with another --output_dir.",
                longer,
                2 * options.learning_rate,
            )
            advice = "Train it longer first."
        elif not _loss_fell(curve, to_share=0.9):
            advice = "It has learnt next to nothing: try another --learning_rate, and more steps."
        best = max(self._baselines, key=lambda baseline: baseline.score, default=None)
        if best and score < best.score:
            _log.warning(
                "The model loses to %s, with %.3f against %.3f. %s",
                best.title,
                score,
                best.score,
                advice,
            )


def is_undertrained(curve: Sequence[Mapping[str, float]]) -> bool:
    """The training loss has not halved, and the held-out loss has not turned upwards."""
    held_out = [line["eval_loss"] for line in curve if "eval_loss" in line]
    is_falling = len(held_out) > 1 and held_out[-1] < held_out[len(held_out) // 2 - 1]
    return is_falling and not _loss_fell(curve, to_share=0.5)


def _loss_fell(curve: Sequence[Mapping[str, float]], to_share: float) -> bool:
    return len(curve) > 1 and min(line["loss"] for line in curve) < to_share * curve[0]["loss"]


# JOINED: What a classifier has to beat: the majority class, and a linear model on TF-IDF.

# The linear model learns from a sample of this size at most, so that it stays quick.
_MOST_EXAMPLES, _MOST_CHARACTERS = 20_000, 4_000_000
_SPLITTER = WordSplitter(do_lower_case=True, strip_accents=False)

_Texts = Sequence[tuple[str, ...]]


def predict_majority(targets: np.ndarray, count: int) -> np.ndarray:
    """The most frequent class, or each label's more frequent value, `count` times."""
    if targets.ndim == 2:
        return np.tile(targets.mean(axis=0) > 0.5, (count, 1)).astype(np.float32)
    return np.full(count, np.bincount(targets.astype(int)).argmax())


def sample_for_tfidf(train: _Texts) -> np.ndarray:
    chosen = np.random.default_rng(0).permutation(len(train))[:_MOST_EXAMPLES]
    characters = np.cumsum([sum(map(len, train[index])) for index in chosen])
    return chosen[: np.searchsorted(characters, _MOST_CHARACTERS) + 1]


def predict_by_tfidf(
    train: _Texts, targets: np.ndarray, dev: _Texts, problem_type: str
) -> np.ndarray:
    """Logistic regression, or for scores ridge regression, on words, their pairs and parts."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.multiclass import OneVsRestClassifier

    vectorizer = TfidfVectorizer(analyzer=_terms, sublinear_tf=True)
    features = vectorizer.fit_transform(train)
    model: Any = OneVsRestClassifier(
        LogisticRegression(C=10, solver="liblinear", dual=True, random_state=0)
    )
    if problem_type == "regression":
        model = Ridge()
    with warnings.catch_warnings(action="ignore"):  # Of labels that the sample lacks.
        model.fit(features, targets)
        return np.asarray(model.predict(vectorizer.transform(dev)))


def _terms(texts: tuple[str, ...]) -> list[str]:
    terms = ["^"]  # Even an empty text has a term.
    for number, text in enumerate(texts):
        words = [word for word in _SPLITTER.words(text) if not is_punctuation(word[0])]
        found = [*words, *map(" ".join, itertools.pairwise(words))]
        for marked, size in itertools.product([f"<{word}>" for word in words], (3, 4)):
            found += [f"#{marked[n : n + size]}" for n in range(len(marked) - size + 1)]
        terms += [f"{number}{term}" for term in found]
    return terms


def with_other_columns(
    header: list[str],
    rows: Sequence[Sequence[Any]],
    examples: Examples[Any],
    indexes: Sequence[int],
) -> tuple[list[str], list[list[Any]]]:
    """Adds ids, dates and whatever else stood beside the examples at `indexes`."""
    header, longer = list(header), [list(row) for row in rows]
    for name, cells in examples.other_columns:
        while name in header:
            name = f"input_{name}"
        header.append(name)
        for row, index in zip(longer, indexes, strict=True):
            row.append(delimited.Verbatim(cells[examples.position(index)]))
    return header, longer
