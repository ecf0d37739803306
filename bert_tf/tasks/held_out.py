"""Scores a run's dev sets, writes its test sets' predictions, and reviews the result."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.reports.evaluation import Evaluation, format_scores
from bert_tf.reports.results import Predictions
from bert_tf.reports.review import Baseline, Evaluator, Reviewer, write_rows
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.options import FineTuningOptions
from bert_tf.tasks.splits import Splits, Splitter, text_keys
from bert_tf.tasks.task import Task
from bert_tf.training.options import EvaluationOptions
from bert_tf.training.run import Scores

_log = get_logger(__name__)


class HeldOut:
    """A run's dev and test sets, encoded. A set that is both is encoded and predicted once.

    `score` and `results` are those of the last evaluation.
    """

    def __init__(self, evaluator: Evaluator[Any], data: Splits, options: EvaluationOptions) -> None:
        self.evaluator, self.data, self._options = evaluator, data, options
        self._task: Task = evaluator.task
        self._dev = {}
        for suffix, examples in data.dev.items():
            title = "Held-out data" if data.seen.get(suffix) == 0 else "Data to score"
            self._dev[suffix] = self._task.encode(examples.items, f"{title} ({examples.source})")
        self._test = {
            suffix: self._dev[suffix]
            if data.scores_test_set
            else self._task.encode(examples.items, f"Data to predict ({examples.source})")
            for suffix, examples in data.test.items()
        }
        self._predicted: dict[str, Predictions] = {}
        self.score = math.nan
        self.results: dict[str, list[Any]] = {}
        self.dev_size = sum(len(encoded.sequences) for encoded in self._dev.values())

    def use(self, task: Task) -> None:
        """Goes on with a task that encodes in the same way, such as one that is now calibrated."""
        self._task = self.evaluator.task = task

    @property
    def metric(self) -> str:
        return self.evaluator.metric

    @property
    def fingerprint(self) -> str:
        """Identifies the first dev set, which picks the best model."""
        return next(iter(self._dev.values())).sequences.fingerprint

    def write_predictions(self, options: FineTuningOptions, runner: Runner) -> None:
        batch_size = options.arguments().get("predict_batch_size")
        for suffix, encoded in self._test.items():
            found = self._task.predict(runner, encoded, batch_size, "Predicting")
            examples = self.data.test[suffix]
            self.evaluator.write_predictions(options.folder, suffix, examples, encoded, found)
            if self.data.scores_test_set:
                self._predicted[suffix] = found

    def evaluate(self, runner: Runner) -> dict[str, Evaluation]:
        # If none is given, the runner takes a batch size that suits the device.
        batch_size, evaluations = self._options.arguments().get("eval_batch_size"), {}
        for suffix, encoded in self._dev.items():
            found = self._predicted.get(suffix)
            found = found or self._task.predict(runner, encoded, batch_size, "Evaluating")
            evaluation = self.evaluator.score(encoded, found, self._options.eval_batch_size)
            evaluations[suffix] = dataclasses.replace(evaluation, metric=self.metric)
            self.results[suffix] = found.results
        self.score = next(iter(evaluations.values())).scores[self.metric]
        return evaluations


@dataclasses.dataclass(frozen=True)
class RunReview:
    """Judges a run by its first dev set. Without training data there are no baselines."""

    reviewer: Reviewer[Any]
    held_out: HeldOut
    splitter: Splitter
    options: FineTuningOptions

    @functools.cached_property
    def _baselines(self) -> list[Baseline]:
        train, dev = self.held_out.data.train, next(iter(self.held_out.data.dev.values()))
        found = self.reviewer.baselines(train.items, dev.items) if train else []
        return [baseline for baseline in found if math.isfinite(baseline.score)]

    def baseline_scores(self) -> dict[str, float]:
        ending = self.reviewer.metric.removeprefix("eval")
        return {baseline.name + ending: baseline.score for baseline in self._baselines}

    def report(self) -> None:
        """Logs how sure the score is, and writes `baselines.txt` and each set's `mistakes.csv`."""
        data, score, folder = self.held_out.data, self.held_out.score, self.options.folder
        for suffix, dev in data.dev.items():
            errors = self.reviewer.errors(dev, self.held_out.results[suffix])
            write_rows(folder / f"mistakes{suffix}.csv", dev, errors.header, errors.worst_first())

        first, dev = next(iter(data.dev.items()))
        (low, high), seen = self._interval(first), data.seen.get(first)
        certainty = f"95% interval {low:.3f} to {high:.3f}" if low < high else "too few to be sure"
        examples = f"{len(dev):,} {'held-out examples' if seen == 0 else 'examples'}"
        if seen:
            examples += f", {seen:,} of them also trained on"
        _log.info("%s is %.3f on %s (%s).", self.reviewer.metric, score, examples, certainty)
        if not data.train:
            return

        if self.options.eval_every_steps:
            _log.info("The same examples picked the best step, so new ones may score a bit lower.")
        if self._baselines:
            shown = ", ".join(f"{each.title} {each.score:.3f}" for each in self._baselines)
            _log.info("Baselines on the same examples: %s.", shown)
        figures = {**self.baseline_scores(), "interval_low": low, "interval_high": high}
        if seen:
            figures["also_trained_on"] = seen
        rounded = {name: round(value, 6) for name, value in figures.items()}
        files.write_text(folder / "baselines.txt", format_scores(rounded))

    def _interval(self, suffix: str) -> tuple[float, float]:
        """Widens a set's interval by Kish's design effect: copies of a text are no new evidence."""
        dev, score = self.held_out.data.dev[suffix], self.held_out.score
        low, high = self.reviewer.interval(dev.items, self.held_out.results[suffix])
        copies = collections.Counter(text_keys(self.splitter, dev)).values()
        widening = math.sqrt(sum(count**2 for count in copies) / len(dev)) - 1
        least = -1 if low < 0 else 0  # Only a correlation can be negative.
        return max(low - widening * (score - low), least), min(high + widening * (high - score), 1)

    def warn(self, scores: Scores, curve: Sequence[Scores]) -> None:
        """Warns of a model that is undertrained or loses to a baseline, and says what to try.

        `curve` has the lines of `metrics.jsonl`.
        """
        options = self.options
        advice = "Try a larger model, one made for your language, or more examples."
        if is_undertrained(curve):
            longer = f"--num_train_epochs={2 * options.num_train_epochs:g}"
            if options.num_train_steps:
                longer = f"--num_train_steps={2 * options.num_train_steps}"
            faster = f"--learning_rate={2 * options.learning_rate:.2g}"
            _log.warning(
                "The model is undertrained: its loss was still high, and falling, at the end. Try "
                f"{longer} or {faster}, with another --output_dir."
            )
            advice = "Train it longer first."
        elif not _loss_fell(curve, to_share=0.9):
            advice = "It has learnt next to nothing: try another --learning_rate, and more steps."
        score = scores.get(self.reviewer.metric, math.nan)
        best = max(self._baselines, key=lambda baseline: baseline.score, default=None)
        if best and round(score, 3) < round(best.score, 3):
            margin = f"with {score:.3f} against {best.score:.3f}"
            _log.warning("The model loses to %s, %s. %s", best.title, margin, advice)


def is_undertrained(curve: Sequence[Scores]) -> bool:
    """Whether the training loss has not halved, while the held-out loss is still falling."""
    held_out = [line["eval_loss"] for line in curve if "eval_loss" in line]
    is_falling = len(held_out) > 1 and held_out[-1] < held_out[len(held_out) // 2 - 1]
    return is_falling and not _loss_fell(curve, to_share=0.5)


def _loss_fell(curve: Sequence[Scores], to_share: float) -> bool:
    return len(curve) > 1 and min(line["loss"] for line in curve) < to_share * curve[0]["loss"]
