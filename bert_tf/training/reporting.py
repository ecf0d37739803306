"""Shows a run's progress: a bar or log lines, `metrics.jsonl`, TensorBoard and a picture."""

import collections
import contextlib
import json
import math
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import tensorflow as tf
import tqdm

from bert_tf.io import files
from bert_tf.logs import get_logger, progress_bar
from bert_tf.training import curves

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


def draw_curves(
    folder: Path, baselines: Mapping[str, float], evaluations: Mapping[int, Mapping[str, float]]
) -> None:
    """`evaluations` has, by step, held-out scores that `metrics.jsonl` lacks."""
    if lines := read_metrics(folder):
        lines += [{"step": step, **_as_held_out(scores)} for step, scores in evaluations.items()]
        lines.sort(key=lambda line: line["step"])
        with curves.optional_picture(folder / "learning_curves.png") as path:
            curves.draw(lines, baselines, path)
