"""Shows a run's progress: a bar or log lines, `metrics.jsonl`, TensorBoard and a picture."""

import collections
import contextlib
import dataclasses
import json
import math
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tqdm

from bert_tf.base import files
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.checkpoints import hugging_face, names, source
from bert_tf.layers.base import building
from bert_tf.reports import plots
from bert_tf.reports.evaluation import all_scores
from bert_tf.reports.model_card import _scores, _table, heading
from bert_tf.runtime.runner import Runner
from bert_tf.training import model_folder, run_folder
from bert_tf.training.run import Job, Validation
from bert_tf.training.run_folder import BestModel, InitialScores, RunState
from bert_tf.training.steps import TrainStep

_log = get_logger(__name__)

_METRICS_FILE = "metrics.jsonl"


class Reporter:
    """A line of metrics holds the means over the steps since the line before."""

    def __init__(self, folder: Path, first_step: int, last_step: int) -> None:
        self._path, self._last_step = folder / _METRICS_FILE, last_step
        if self._path.exists():  # The steps after the checkpoint are run again.
            kept = [line for line in read_metrics(folder) if line["step"] <= first_step]
            files.write_text(self._path, "".join(json.dumps(line) + "\n" for line in kept))
        self._board = tf.summary.create_file_writer(str(folder))
        self._bar = progress_bar(
            "Training", initial=first_step, total=last_step, unit="step", leave=True
        )
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._steps = self._examples = self._tokens = 0
        self._since = time.perf_counter()

    def note_step(self, metrics: Mapping[str, float], examples: int, tokens: int) -> None:
        for name, value in metrics.items():
            self._sums[name] += value
        self._steps += 1
        self._examples += examples
        self._tokens += tokens
        self._bar.set_postfix_str(f"loss {self._sums['loss'] / self._steps:.4f}", refresh=False)
        self._bar.update()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Keeps the time that evaluation takes out of the throughput."""
        start = time.perf_counter()
        yield
        self._since += time.perf_counter() - start

    def write_line(self, step: int, learning_rate: float, scores: Mapping[str, float]) -> None:
        if not self._steps:
            return
        seconds = time.perf_counter() - self._since
        line = {name: total / self._steps for name, total in self._sums.items()}
        line["learning_rate"] = learning_rate
        line["examples_per_second"] = round(self._examples / seconds, 2)
        line["tokens_per_second"] = round(self._tokens / seconds, 1)
        line |= _as_held_out(scores)
        try:
            with self._path.open("a") as file:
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
            left = tqdm.tqdm.format_interval(seconds / self._steps * (self._last_step - step))
            _log.info(
                "Step %d of %d: loss %.4f, %.1f examples a second, %s left.",
                step,
                self._last_step,
                line["loss"],
                line["examples_per_second"],
                left,
            )
        self._sums.clear()
        self._steps = self._examples = self._tokens = 0
        self._since += seconds

    def close(self) -> None:
        self._bar.close()
        with contextlib.suppress(tf.errors.OpError):  # `write_line` has reported a full disk.
            self._board.close()


def _as_held_out(scores: Mapping[str, float]) -> dict[str, float]:
    # A classifier has both `loss` and `eval_loss`; the second is the mean over examples.
    names = sorted(scores, key=lambda name: name.startswith("eval_"))
    finite = [name for name in names if math.isfinite(scores[name])]  # JSON has no NaN.
    return {f"eval_{name.removeprefix('eval_')}": float(scores[name]) for name in finite}


def read_metrics(folder: Path) -> list[dict[str, float]]:
    """A kill or a power cut may have left the last line unfinished."""
    path, lines = folder / _METRICS_FILE, []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):
            lines.append(json.loads(line))
    return lines


def draw_run_curves(
    folder: Path, baselines: Mapping[str, float], evaluations: Mapping[int, Mapping[str, float]]
) -> None:
    """`evaluations` has, by step, held-out scores that `metrics.jsonl` lacks."""
    if lines := read_metrics(folder):
        lines += [{"step": step, **_as_held_out(scores)} for step, scores in evaluations.items()]
        lines.sort(key=lambda line: line["step"])
        with plots.optional_picture(folder / "learning_curves.png") as path:
            plots.draw_curves(lines, baselines, path)


# JOINED: What the chief does between steps: it reports, evaluates, and saves checkpoints and the
# model.


class Bookkeeper:
    def __init__(self, job: Job, updater: TrainStep, state: RunState) -> None:
        self._job, self._updater, self._state = job, updater, state
        self._folder = job.options.folder
        self._runner: Runner | None = None
        self._reporter: Reporter
        self._head_fitted_at: int | None = None
        self._drawn = time.perf_counter()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Goes round the steps."""
        run_folder.clear_drafts(self._folder)
        files.write_text(self._folder / run_folder.FLAGS_FILE, self._job.flagfile)
        self._reporter = Reporter(self._folder, self._state.step, self._job.last_step)
        with contextlib.closing(self._reporter):
            yield

    def score_initial_weights(self) -> None:
        validation = self._job.validation
        if not (validation and validation.initial_metrics):
            return
        scores = all_scores(validation.evaluate(self._runner_with_current_weights()))
        scores = {name: scores[name] for name in validation.initial_metrics}
        self._state.initial = InitialScores(scores, validation.fingerprint)
        _log.info("Before training: %s.", ", ".join(f"{n} {s:.4f}" for n, s in scores.items()))
        if not self._job.options.eval_every_steps:
            self._runner = None  # It holds a second copy of the weights.

    def note_step(self, metrics: Mapping[str, float], tokens: int) -> None:
        job, step = self._job, self._state.step
        self._reporter.note_step(metrics, job.options.train_batch_size, tokens)
        scores = {}
        if job.validation and job.validates_at(step):
            with self._reporter.paused():
                scores = self._validate(job.validation)
        if scores or step % job.options.log_steps == 0:
            self._reporter.write_line(step, job.schedule.rate(step - 1), scores)

    def save_if_due(self, stopping: bool) -> None:
        job, state = self._job, self._state
        if stopping:
            self._reporter.write_line(state.step, job.schedule.rate(state.step - 1), {})
        if not (stopping or job.saves_at(state.step) or self._is_best()):
            return
        if not job.options.is_temporary:
            self._save_checkpoint()
        if self._is_best():
            self._save_model()
        if not job.options.is_temporary:
            self._draw_curves(at_once=stopping)

    def _draw_curves(self, at_once: bool) -> None:
        """Drawing takes a second, so frequent checkpoints do not each get a picture."""
        if at_once or time.perf_counter() - self._drawn > 300:
            initial = self._state.initial.scores if self._state.initial else {}
            draw_run_curves(self._folder, self._job.data.baselines(), {0: initial})
            self._drawn = time.perf_counter()

    def _save_checkpoint(self) -> None:
        job, state = self._job, self._state
        self._fit_head()
        if self._updater.loss_scale:
            state.loss_scale = dataclasses.asdict(self._updater.loss_scale)
        run_folder.save_description(self._folder, job.plan)
        run_folder.save_checkpoint(self._folder, self._updater.optimizer.variables, state)
        run_folder.prune(self._folder, state.step, job.options.keep_checkpoint_max, job.plan.init)

    def catch_up(self) -> None:
        """A best step's checkpoint comes before its model, and a kill may have come between."""
        if self._is_best() and source.finished_model_step(self._folder) != self._state.step:
            self._save_model()

    def finish(self, trained: bool) -> None:
        folder, best = self._folder / source.MODEL_FOLDER, self._state.best
        is_current = source.has_current_model(self._folder)
        where = "" if self._job.options.is_temporary else f" in {folder}"
        if best and is_current:
            score = f"{best.metric} {best.scores[best.metric]:.4f}"
            _log.info("Kept the best model%s: step %d, %s.", where, best.step, score)
        elif trained or not is_current:
            self._save_model()
            if where:
                _log.info("Saved the model%s.", where)

    def _is_best(self) -> bool:
        return self._state.best is not None and self._state.best.step == self._state.step

    def _validate(self, validation: Validation) -> dict[str, float]:
        state, metric = self._state, validation.metric
        self._fit_head()
        scores = all_scores(validation.evaluate(self._runner_with_current_weights()))
        sign = -1 if metric.endswith("loss") else 1
        to_beat = sign * state.best.scores[metric] if state.best else -math.inf
        if sign * scores[metric] > to_beat:
            state.best = BestModel(state.step, metric, scores, validation.fingerprint)
            verdict = "the best so far"
        elif state.best:
            state.best.evaluations_since += 1
            if scores[metric] == state.best.scores[metric]:
                self._break_tie(state.best, scores)
            verdict = f"the best is {sign * to_beat:.4f}, at step {state.best.step}"
            if self._is_best():
                verdict = "as good as the best so far"
        else:
            verdict = "which cannot pick a model"
        _log.info("Step %d: %s %.4f, %s.", state.step, metric, scores[metric], verdict)
        return scores

    def _break_tie(self, best: BestModel, scores: dict[str, float]) -> None:
        """On few rows a score soon stops changing, while the model still learns."""
        if "eval_loss" not in scores or scores["eval_loss"] < best.scores["eval_loss"]:
            best.step, best.scores = self._state.step, scores

    def _fit_head(self) -> None:
        job = self._job
        if job.fit_head and self._head_fitted_at != self._state.step:
            variables = names.named_variables(self._updater.model, job.task.head)
            for name, weight in job.fit_head(self._runner_with_current_weights().model).items():
                variables[name].assign(weight)
            self._head_fitted_at = self._state.step

    def _runner_with_current_weights(self) -> Runner:
        """It has a float32 model on one device, whatever strategy and precision train."""
        task = self._job.task
        if self._runner is None:
            with building(to_be_loaded=True):
                self._runner = Runner(task, task.build_model("float32"))
        copies = names.named_variables(self._runner.model, task.head)
        for name, weight in names.named_variables(self._updater.model, task.head).items():
            copies[name].assign(weight.numpy())
        return self._runner

    def _save_model(self) -> None:
        job, state, model = self._job, self._state, self._updater.model
        self._fit_head()
        # Views, where `numpy()` would copy: saving must not set the run's peak memory.
        weights = {
            name: _as_array(name, weight.value)
            for name, weight in names.named_variables(model, job.task.head).items()
        }
        extras: dict[str, Any] = {**job.task.head_config(), names.STEP_NAME: state.step}
        if self._is_best():
            extras[source.BEST_OF_RUN] = True
        plan, card = job.plan, describe_model(job, state, model)
        with model_folder.replacing(self._folder / source.MODEL_FOLDER) as draft:
            hugging_face.write(
                draft, weights, [job.task.head], plan.config, plan.tokenizer, extras, card
            )


def _as_array(name: str, weight: tf.Variable) -> np.ndarray:
    """Kernels are stored transposed. TensorFlow can do that in the memory the gradients left."""
    if name.endswith("/kernel"):
        return np.asarray(tf.transpose(weight)).T
    return np.asarray(tf.convert_to_tensor(weight))


def describe_model(job: Job, state: "RunState", model: Any) -> str:
    config, tokenizer, schedule = job.plan.config, job.plan.tokenizer, job.schedule
    start = state.identity.get("init_checkpoint")
    published = start is not None and not Path(start).is_absolute() and "://" not in start
    if start and job.options.is_temporary and job.options.folder.resolve() in Path(start).parents:
        start = "A model in memory"
    elif start and not published:
        start = "/".join(Path(start).parts[-2:])
    best = state.best if state.best and state.best.step == state.step else None
    facts = {
        "Task": job.task.title,
        "Labels": ", ".join(job.task.labels),
        "Family": config.family.title,
        "Size": f"{config.num_hidden_layers} layers of {config.hidden_size}, "
        f"{model.count_params():,} weights",
        "Vocabulary": tokenizer
        and f"{len(tokenizer.vocabulary):,} tokens; do_lower_case {tokenizer.do_lower_case}, "
        f"strip_accents {tokenizer.strip_accents}, normalize_nfc {tokenizer.normalize_nfc}",
        "Started from": start or "Random weights, or a checkpoint in the run's folder",
        "Revision": state.identity.get("revision"),
        "Training data": f"{job.data.examples:,} examples of up to "
        f"{job.data.max_seq_length} tokens",
        "Updates": f"{state.step:,} of {schedule.num_train_steps:,}, "
        f"in batches of {job.options.train_batch_size}",
        "Learning rate": f"{schedule.learning_rate:g}, with {schedule.num_warmup_steps:,} steps of "
        f"warm-up; Adam {'with' if schedule.adam_bias_correction else 'without'} bias correction",
        "Precision and seed": f"{model.dtype_policy.name}, {job.options.random_seed}",
        "Chosen by": best and best.metric,
    }
    return (
        heading(job.task.title, start if published else None, "Trained")
        + _table({name: fact for name, fact in facts.items() if fact})
        + (_scores(best.scores) if best else "")
    )
