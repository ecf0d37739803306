"""What the chief does between updates: it evaluates, reports, and saves."""

import collections
import contextlib
import dataclasses
import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tqdm

from bert_tf.base import files
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.checkpoints import hugging_face, names, source
from bert_tf.layers.base import seeded_initializers
from bert_tf.reports import model_card, plots
from bert_tf.reports.evaluation import METRICS_FILE, all_scores, as_held_out, read_metrics
from bert_tf.runtime.runner import Runner
from bert_tf.training import model_folder, run_folder
from bert_tf.training.options import as_flagfile
from bert_tf.training.run import Run
from bert_tf.training.run_folder import BestModel, InitialScores, RunState
from bert_tf.training.steps import TrainStep

_log = get_logger(__name__)

_SECONDS_BETWEEN_CURVES, _SECONDS_BETWEEN_UPLOADS = 300, 30


@dataclasses.dataclass
class Updates:
    """The steps that have just run: each one's metrics, and then the weights' held-out scores."""

    metrics: list[dict[str, float]]
    tokens: int
    scores: dict[str, float] = dataclasses.field(default_factory=dict)
    evaluation_seconds: float = 0.0


class CurrentWeights:
    """The weights under training, as callbacks evaluate and save them."""

    def __init__(self, run: Run, train_step: TrainStep) -> None:
        self._run, self.train_step = run, train_step
        self.variables = train_step.model.named_variables()
        self._runner: Runner | None = None
        self._head_fitted_at: int | None = None

    def runner(self) -> Runner:
        """Copies them to a float32 model on one device, whatever strategy and precision train."""
        if self._runner is None:
            task = self._run.task
            with seeded_initializers():
                self._runner = Runner(task, task.build_model("float32", skip_init=True))
        for name, copy in self._runner.model.named_variables().items():
            copy.assign(self.variables[name].numpy())
        return self._runner

    def free_copy(self) -> None:
        self._runner = None

    def fit_head(self, step: int) -> None:
        """Brings up to date a head that gradients do not train."""
        if self._run.fit_head and self._head_fitted_at != step:
            for name, weight in self._run.fit_head(self.runner().model).items():
                self.variables[name].assign(weight)
            self._head_fitted_at = step


@dataclasses.dataclass
class Callback:
    """Hooks into the `Trainer`'s loop. `state` is the run's own, and follows each update."""

    run: Run
    state: RunState
    weights: CurrentWeights

    def on_begin(self, cleanup: contextlib.ExitStack) -> None:
        """Comes before the first update. `cleanup` is closed however the loop ends."""

    def on_updates(self, updates: Updates) -> None:
        """Follows the steps that the devices ran at once."""

    def on_checkpoint(self, stopping: bool) -> None:
        """Comes at a step that is due to be saved, is the best so far, or is the last."""

    def on_end(self) -> None:
        """Comes last, unless an error or a signal stops the run."""

    @property
    def folder(self) -> Path:
        return self.run.options.folder


class Evaluate(Callback):
    """Scores the dev set, and keeps track of the best step."""

    def on_begin(self, cleanup: contextlib.ExitStack) -> None:
        run = self.run
        if not (run.dev_set and run.initial_metrics and self.state.step == 0):
            return
        scores = all_scores(run.dev_set.evaluate(self.weights.runner()))
        scores = {name: scores[name] for name in run.initial_metrics}
        self.state.initial = InitialScores(scores, run.dev_set.fingerprint)
        _log.info("Before training: %s.", ", ".join(f"{n} {s:.4f}" for n, s in scores.items()))
        if not run.options.eval_every_steps:
            self.weights.free_copy()

    def on_updates(self, updates: Updates) -> None:
        dev_set, step, start = self.run.dev_set, self.state.step, time.perf_counter()
        if not (dev_set and self.run.evaluates_at(step)):
            return
        self.weights.fit_head(step)
        scores = all_scores(dev_set.evaluate(self.weights.runner()))
        verdict = self._compare(BestModel(step, dev_set.metric, scores, dev_set.fingerprint))
        _log.info("Step %d: %s %.4f, %s.", step, dev_set.metric, scores[dev_set.metric], verdict)
        updates.scores, updates.evaluation_seconds = scores, time.perf_counter() - start

    def _compare(self, new: BestModel) -> str:
        """Updates `state.best` with this evaluation, and returns the verdict on it."""
        best, metric = self.state.best, new.metric
        sign = -1 if metric.endswith("loss") else 1
        if sign * new.scores[metric] > (sign * best.scores[metric] if best else -math.inf):
            self.state.best = new
            return "the best so far"
        if best is None:
            return "which cannot pick a model"
        best.evaluations_since += 1
        # On few rows a score soon stops changing while the model still learns: the loss decides.
        loss = new.scores.get("eval_loss")
        wins_tie = loss is None or loss < best.scores["eval_loss"]
        if new.scores[metric] == best.scores[metric] and wins_tie:
            best.step, best.scores = new.step, new.scores
            return "as good as the best so far"
        return f"the best is {best.scores[metric]:.4f}, at step {best.step}"


class LogMetrics(Callback):
    """Shows a progress bar or log lines, and writes `metrics.jsonl` and TensorBoard's events.

    A line holds the means over the steps since the line before.
    """

    def on_begin(self, cleanup: contextlib.ExitStack) -> None:
        self._path, self._local, step = self.folder / METRICS_FILE, self.folder, self.state.step
        if files.is_remote(self.folder):  # Nothing can be appended to a file in a bucket.
            self._local = cleanup.enter_context(files.scratch_folder(self.folder / "logs"))
            self._uploaded = time.perf_counter()
        # The steps after the checkpoint are run again.
        kept = [line for line in read_metrics(self.folder) if line["step"] <= step]
        files.write_lines(self._local / METRICS_FILE, map(json.dumps, kept))
        self._board = tf.summary.create_file_writer(str(self._local))
        cleanup.callback(self._close_board)
        total = self.run.last_step
        self._bar = progress_bar("Training", initial=step, total=total, unit="step", leave=True)
        cleanup.callback(self._bar.close)
        self._start_line()

    def _start_line(self) -> None:
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._steps, self._tokens, self._since = 0, 0, time.perf_counter()

    def on_updates(self, updates: Updates) -> None:
        for metrics in updates.metrics:
            for name, value in metrics.items():
                self._sums[name] += value
        self._steps += len(updates.metrics)
        self._tokens += updates.tokens
        self._since += updates.evaluation_seconds
        self._bar.set_postfix_str(f"loss {self._sums['loss'] / self._steps:.4f}", refresh=False)
        self._bar.update(len(updates.metrics))
        if updates.scores or self.run.logs_at(self.state.step):
            self._write_line(updates.scores)
            self._upload(_SECONDS_BETWEEN_UPLOADS)

    def on_checkpoint(self, stopping: bool) -> None:
        if stopping and self._steps:
            self._write_line({})
        self._upload()

    def _upload(self, least_age: float = 0) -> None:
        """Brings a remote folder's logs up to date, if they are `least_age` seconds old."""
        if files.is_remote(self.folder) and time.perf_counter() - self._uploaded >= least_age:
            files.write_text(self._path, (self._local / METRICS_FILE).read_text())
            for events in self._local.glob("events.*"):
                (self.folder / events.name).upload(events)
            self._uploaded = time.perf_counter()

    def _write_line(self, scores: dict[str, float]) -> None:
        run, step, steps = self.run, self.state.step, self._steps
        seconds = time.perf_counter() - self._since
        line = {name: total / steps for name, total in self._sums.items()}
        line["learning_rate"] = run.schedule.rate(step - 1)
        line["examples_per_second"] = round(steps * run.options.train_batch_size / seconds, 2)
        line["tokens_per_second"] = round(self._tokens / seconds, 1)
        line |= as_held_out(scores)
        self._start_line()
        try:
            with (self._local / METRICS_FILE).open("a") as file:
                file.write(json.dumps({"step": step, **line}) + "\n")
            with self._board.as_default(step):
                for name, value in line.items():
                    tf.summary.scalar(name, value)
            self._board.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from error
        except tf.errors.OpError as error:
            raise OSError(error.message.splitlines()[0]) from error
        if self._bar.disable:  # No terminal: a log gets lines instead of a bar.
            left = tqdm.tqdm.format_interval(seconds / steps * (run.last_step - step))
            speed = f"{line['examples_per_second']:.1f} examples a second, {left} left"
            _log.info("Step %d of %d: loss %.4f, %s.", step, run.last_step, line["loss"], speed)

    def _close_board(self) -> None:
        with contextlib.suppress(tf.errors.OpError):  # `_write_line` has reported a full disk.
            self._board.close()


class SaveCheckpoints(Callback):
    """Writes all that a run needs to resume: `run.flags`, and each `model.ckpt-STEP`."""

    def on_begin(self, cleanup: contextlib.ExitStack) -> None:
        run_folder.clear_drafts(self.folder)
        flags = as_flagfile(self.run.command, self.run.options, self.run.plan)
        files.write_text(self.folder / run_folder.FLAGS_FILE, flags)

    def on_checkpoint(self, stopping: bool) -> None:
        run, state, train_step = self.run, self.state, self.weights.train_step
        self.weights.fit_head(state.step)
        if train_step.loss_scale:
            state.loss_scale = dataclasses.asdict(train_step.loss_scale)
        run_folder.save_description(self.folder, run.plan)
        run_folder.save_checkpoint(self.folder, train_step.optimizer.variables, state)
        run_folder.prune(self.folder, state.step, run.options.keep_checkpoint_max, run.plan.init)


class SaveModel(Callback):
    """Keeps `model/` at the best step, or without evaluation writes it at the end."""

    def on_begin(self, cleanup: contextlib.ExitStack) -> None:
        self._first_step = self.state.step
        # A best step's checkpoint comes before its model, and a kill may have come between.
        if self.state.is_best and source.finished_model_step(self.folder) != self.state.step:
            self._save()

    def on_checkpoint(self, stopping: bool) -> None:
        if self.state.is_best:
            self._save()

    def on_end(self) -> None:
        best, is_current = self.state.best, source.has_current_model(self.folder)
        where = "" if self.run.options.is_temporary else f" in {self.folder / source.MODEL_FOLDER}"
        if best and is_current:
            score = f"{best.metric} {best.scores[best.metric]:.4f}"
            _log.info("Kept the best model%s: step %d, %s.", where, best.step, score)
        elif self.state.step > self._first_step or not is_current:
            self._save()
            if where:
                _log.info("Saved the model%s.", where)

    def _save(self) -> None:
        task, plan, state = self.run.task, self.run.plan, self.state
        self.weights.fit_head(state.step)
        weights = {name: _as_array(name, v.value) for name, v in self.weights.variables.items()}
        extras: dict[str, Any] = {**task.head_config(), names.STEP_NAME: state.step}
        if state.is_best:
            extras[source.BEST_OF_RUN] = True
        with model_folder.replacing(self.folder / source.MODEL_FOLDER) as draft:
            hugging_face.write(
                draft, weights, [task.head], plan.config, plan.tokenizer, extras, self._card()
            )

    def _card(self) -> str:
        """Returns the model card. It is made to be shared, so it names no whole path."""
        run, state, model = self.run, self.state, self.weights.train_step.model
        config, tokenizer, options = run.plan.config, run.plan.tokenizer, run.options
        start = state.identity.get("init_checkpoint")
        published = start is not None and not Path(start).is_absolute() and "://" not in start
        if start and options.is_temporary and self.folder.resolve() in Path(start).parents:
            start = "A model in memory"
        elif start and not published:
            start = "/".join(Path(start).parts[-2:])
        best = state.best if state.is_best else None
        corrected = "with" if options.adam_bias_correction else "without"
        facts = {
            "Task": run.task.title,
            "Labels": ", ".join(run.task.labels),
            "Family": config.family.title,
            "Size": f"{config.num_hidden_layers} layers of {config.hidden_size}, "
            f"{model.count_params():,} weights",
            "Vocabulary": tokenizer
            and f"{len(tokenizer.vocabulary):,} tokens; do_lower_case {tokenizer.do_lower_case}, "
            f"strip_accents {tokenizer.strip_accents}, normalize_nfc {tokenizer.normalize_nfc}",
            "Started from": start or "Random weights, or a checkpoint in the run's folder",
            "Revision": state.identity.get("revision"),
            "Training data": f"{len(run.batches or ()):,} examples of up to "
            f"{run.max_seq_length} tokens",
            "Updates": f"{state.step:,} of {run.num_train_steps:,}, "
            f"in batches of {options.train_batch_size}",
            "Learning rate": f"{options.learning_rate:g}, with {run.num_warmup_steps:,} steps of "
            f"warm-up; Adam {corrected} bias correction",
            "Precision and seed": f"{model.dtype_policy.name}, {options.random_seed}",
            "Chosen by": best and best.metric,
        }
        card = model_card.heading(run.task.title, start if published else None, "Trained")
        card += model_card.table({name: fact for name, fact in facts.items() if fact})
        return model_card.with_scores(card, best.scores) if best else card


def _as_array(name: str, weight: tf.Variable) -> np.ndarray:
    """Returns a view where `numpy()` would copy, so that saving does not set the peak memory."""
    if name.endswith("/kernel"):
        # It is stored transposed. TensorFlow can do that in the memory that the gradients left.
        return np.asarray(tf.transpose(weight)).T
    return np.asarray(tf.convert_to_tensor(weight))


class DrawCurves(Callback):
    """Draws the learning curves. That takes a second, so not every checkpoint gets them."""

    def on_begin(self, cleanup: contextlib.ExitStack) -> None:
        self._drawn = time.perf_counter()

    def on_checkpoint(self, stopping: bool) -> None:
        if stopping or time.perf_counter() - self._drawn > _SECONDS_BETWEEN_CURVES:
            plots.draw_progress(self.folder, self.run.baselines(), {0: self.state.initial_scores})
            self._drawn = time.perf_counter()
