"""Shows a run's progress: a bar or log lines, `metrics.jsonl` and TensorBoard."""

import collections
import contextlib
import json
import logging
import time
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf
import tqdm

from bert_tf import files

_log = logging.getLogger(__name__)


class Reporter:
    """A line of figures holds the means over the steps since the line before."""

    def __init__(self, folder: Path, first_step: int, last_step: int) -> None:
        self._path, self._last_step = folder / "metrics.jsonl", last_step
        _forget_later_steps(self._path, first_step)
        self._board = tf.summary.create_file_writer(str(folder))
        self._bar = tqdm.tqdm(
            desc="Training", initial=first_step, total=last_step, unit="step", disable=None
        )
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._steps = self._examples = self._tokens = 0
        self._since = time.perf_counter()

    def note_step(self, figures: Mapping[str, float], examples: int, tokens: int) -> None:
        for name, value in figures.items():
            self._sums[name] += value
        self._steps += 1
        self._examples += examples
        self._tokens += tokens
        self._bar.set_postfix_str(f"loss {self._sums['loss'] / self._steps:.4f}", refresh=False)
        self._bar.update()

    def write_line(self, step: int, learning_rate: float) -> None:
        seconds = time.perf_counter() - self._since
        line = {name: total / self._steps for name, total in self._sums.items()}
        line["learning_rate"] = learning_rate
        line["examples_per_second"] = round(self._examples / seconds, 2)
        line["tokens_per_second"] = round(self._tokens / seconds, 1)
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
                *(step, self._last_step, line["loss"], line["examples_per_second"], left),
            )
        self._sums.clear()
        self._steps = self._examples = self._tokens = 0
        self._since += seconds

    def close(self) -> None:
        self._bar.close()
        with contextlib.suppress(tf.errors.OpError):  # `write_line` has reported a full disk.
            self._board.close()


def _forget_later_steps(path: Path, step: int) -> None:
    """Steps after the checkpoint are run again, and a kill may have cut the last line."""
    if path.exists():
        lines = [line for line in path.read_text().splitlines() if line.endswith("}")]
        kept = [line for line in lines if json.loads(line).get("step", 0) <= step]
        files.write_text(path, "".join(f"{line}\n" for line in kept))
