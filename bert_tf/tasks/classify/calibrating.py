"""The last stage of a classifier's training: its calibration, its scope, and when it abstains."""

import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import source
from bert_tf.reports import calibration, plots
from bert_tf.reports.calibration import Coverage
from bert_tf.reports.evaluation import format_scores
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.classify.judging import Judge, Judged
from bert_tf.tasks.classify.task import FITTED, ClassifyTask
from bert_tf.tasks.held_out import HeldOut
from bert_tf.training.run import Run

_log = get_logger(__name__)

_FEWEST_ROWS = 30


class Calibrator:
    """A classifier's `Finisher`. `target` is the accuracy that its answers are to have."""

    def __init__(
        self, judge: Judge, held_out: HeldOut, target: float | None, may_cross_fit: bool
    ) -> None:
        self._judge, self._held_out, self._target = judge, held_out, target
        self._options, self._may_cross_fit = judge.options, may_cross_fit
        self._needed = max(_FEWEST_ROWS, calibration.rows_to_promise(target) if target else 0)
        self._has_dev = len(judge.unseen_dev) >= self._needed
        self._folds: Judged | None = None
        self._is_to_go_on = False
        self.refusal = ""

    def before_training(self, run: Run, train: Callable[[Run], Runner]) -> None:
        """Cross-fits if it must. That comes first: a resumed run may lack its starting weights."""
        if self._has_dev:
            return
        has_begun = bool(source.numbered_checkpoints(self._options.folder))
        if self._may_cross_fit and len(self._judge.train) >= self._needed:
            if not has_begun:
                self._judge.cross_fit(run, train)
            folds = self._judge.cross_fitted(run)
            self._folds = folds if folds and len(folds.targets) >= self._needed else None
        self._is_to_go_on = run.last_step < run.num_train_steps
        if self._target and not self._folds:
            raise UserError(
                f"Too few rows are held out to promise --target_accuracy={self._target:g}: that "
                f"takes {self._needed} distinct texts at the very least. Give more as --dev_file, "
                f"or a lower target{', or start anew in another --output_dir' * has_begun}."
            )

    def after_training(self, runner: Runner, stored: dict[str, Any]) -> ClassifyTask:
        """Calibrates the runner's weights, unless the `stored` settings say that this is done."""
        task = self._judge.task.with_settings(**{n: stored[n] for n in FITTED & stored.keys()})
        is_done = task.scope and self._target in (None, task.target_accuracy)
        if not is_done and (self._has_dev or (self._folds and not self._is_to_go_on)):
            task = self._calibrated(task, runner)
        elif not is_done:
            _log.log(
                logging.WARNING if len(self._judge.train) >= _FEWEST_ROWS else logging.INFO,
                "The model is not calibrated. That takes %d held-out texts, or a run on as many "
                "that ends as it was first planned.",
                _FEWEST_ROWS,
            )
        self._held_out.use(task)
        return task

    def _calibrated(self, task: ClassifyTask, runner: Runner) -> ClassifyTask:
        scope = task.scope or self._judge.fit_scope(runner, self._judge.train)
        judged = self._folds or self._judge.judge(runner, scope, self._judge.unseen_dev)
        if not task.scope:
            task = task.with_settings(scope=scope.scaled_to(judged.closeness).as_json())
        if not task.labels:
            return task

        stages = {"before": judged.logits}
        temperature, shifts = _fit(task, judged)
        stages["after"] = judged.logits / temperature + shifts
        if "temperature" not in task.settings:
            kernel, bias = (runner.model.named_variables()[name] for name in task.head.labelled)
            kernel.assign(kernel / temperature)
            bias.assign(bias / temperature + shifts)
            task = task.with_settings(temperature=temperature)
        elif not self._folds:  # Only the target is new, and these logits are the calibrated ones.
            stages = {"after": judged.logits}
        probabilities = {name: _probabilities(task, logits) for name, logits in stages.items()}
        if task.problem_type == "multi_label" and "thresholds" not in task.settings:
            thresholds = calibration.label_thresholds(probabilities["after"])
            task = task.with_settings(thresholds=thresholds.tolist())
        return self._reviewed(task, judged, probabilities)

    def _reviewed(
        self, task: ClassifyTask, judged: Judged, stages: dict[str, np.ndarray]
    ) -> ClassifyTask:
        """Sets when the model abstains, and reports that with the probabilities at each stage."""
        assert task.scope
        after, rows = stages["after"], len(judged.targets)
        is_inside = task.scope.in_scope(judged.closeness) >= 0.5
        is_right = (task.decisions(after) == judged.targets).reshape(rows, -1).all(axis=1)
        coverage = Coverage.of(task.confidence(after)[is_inside], is_right[is_inside], rows)
        bins = {name: task.bins(each, judged.targets) for name, each in stages.items()}
        errors = ", ".join(f"{each.error:.1%} {name}" for name, each in bins.items())
        _log.info("Calibrated on %s rows. Its error there is %s.", f"{rows:,}", errors)
        figures = {f"error_{name}": each.error for name, each in bins.items()}
        figures |= {"rows": rows, "temperature": task.settings["temperature"]}

        if self._target and (place := coverage.widest(self._target)) is not None:
            least = float(coverage.confidence[place]) - 1e-6  # The saved weights round a little.
            task = task.with_settings(target_accuracy=self._target, least_confidence=least)
            share, accuracy = coverage.share[place], coverage.accuracy[place]
            figures |= {"answered": share, "answered_accuracy": accuracy}
            _log.info("For an accuracy of %g it answers %.1f%% of them.", self._target, 100 * share)
        elif self._target:
            best = math.floor(coverage.promised.max(initial=0) * 1000) / 1000
            again = " The same run takes that without training." * (not self._options.is_temporary)
            self.refusal = (
                f"--target_accuracy={self._target:g} cannot be promised for any share of the "
                f"texts. The held-out rows allow at most {best:g}.{again}"
            )
        if not self._options.is_temporary:
            rounded = {name: round(value, 6) for name, value in figures.items()}
            files.write_text(self._options.folder / "calibration.txt", format_scores(rounded))
            with plots.optional_picture(self._options.folder / "reliability.png") as path:
                calibration.draw(path, bins, coverage, self._target)
        return task


def _fit(task: ClassifyTask, judged: Judged) -> tuple[float, np.ndarray]:
    """Returns the temperature, and what is then added to each label's logit."""
    if task.problem_type == "multi_label":
        return calibration.fit_temperature_and_shifts(judged.logits.clip(-20, 20), judged.targets)
    # A class that the model never saw has a logit without meaning.
    logits = (judged.logits - judged.logits.max(axis=1, keepdims=True)).clip(-30)
    return calibration.fit_temperature(logits, judged.targets), np.zeros(1, np.float32)


def _probabilities(task: ClassifyTask, logits: np.ndarray) -> np.ndarray:
    from scipy import special

    is_multi_label = task.problem_type == "multi_label"
    return np.asarray(special.expit(logits) if is_multi_label else special.softmax(logits, axis=1))
