"""The teacher's outputs: made once for each sequence, kept on disk, and served in batches."""

import contextlib
import dataclasses
import hashlib
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.batching.packing import Arrays
from bert_tf.batching.sequences import Sequences, batch_members
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.answer.task import AnswerTask
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.task import Task

_log = get_logger(__name__)

CACHE_FILE = "teacher_outputs.npz"

# What an output is: logits of classes that exclude one another, logits of labels that do not, a
# regressor's score, a reader's logits along its sequence, or an embedding.
Kind = Literal["single_label", "multi_label", "regression", "answer", "vector"]


def kind_of(task: Task) -> Kind:
    if isinstance(task, AnswerTask | EmbedTask):
        return "answer" if isinstance(task, AnswerTask) else "vector"
    kind: Kind = getattr(task, "problem_type", "single_label")
    return kind


def as_rows(kind: Kind, outputs: Sequence[Arrays], sequences: Sequences) -> list[np.ndarray]:
    """Each sequence's output as [rows, width]: one row, or one for each word or reader's token."""
    if kind != "answer":
        return [each["vectors" if kind == "vector" else "logits"] for each in outputs]
    lengths = np.diff(sequences.starts)
    return [each["logits"][0, :, :n].T for each, n in zip(outputs, lengths, strict=True)]


def agreement(kind: Kind, first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> float:
    """The share of equal decisions; for scores their correlation, and for vectors the cosine."""
    if kind == "answer":
        pairs = zip(first, second, strict=True)
        return float(np.mean([all(a.argmax(0) == b.argmax(0)) for a, b in pairs]))
    a, b = np.concatenate(first), np.concatenate(second)
    if kind == "single_label":
        return float(np.mean(a.argmax(1) == b.argmax(1)))
    if kind == "multi_label":
        return float(np.mean(np.all((a > 0) == (b > 0), axis=1)))
    if kind == "regression":
        a, b = (a - a.mean()).T, (b - b.mean()).T
    lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    return float(np.mean(np.sum(a * b, axis=1) / np.maximum(lengths, 1e-12)))


@dataclasses.dataclass(frozen=True)
class TaughtBatches:
    """Sequence i has the teacher's rows `rows[starts[i]:starts[i + 1]]`."""

    sequences: Sequences
    rows: np.ndarray
    starts: np.ndarray
    fingerprint: str

    def __len__(self) -> int:
        return len(self.sequences)

    def repeat(self, batch_size: int, skip: int, seed: int | None) -> Iterator[Arrays]:
        return map(self.take, batch_members(len(self), batch_size, skip, seed))

    def take(self, chosen: np.ndarray) -> Arrays:
        """Adds `teacher` [sequences, most rows, width], and which of its rows are real."""
        counts = self.starts[chosen + 1] - self.starts[chosen]
        is_real = np.arange(counts.max()) < counts[:, None]
        places = np.where(is_real, self.starts[chosen, None] + np.arange(counts.max()), 0)
        return {**self.sequences.take(chosen), "teacher": self.rows[places], "is_taught": is_real}


def fingerprint_of(sequences: Sequences, teacher_checksum: str) -> str:
    return hashlib.sha256(f"{sequences.fingerprint}{teacher_checksum}".encode()).hexdigest()[:16]


def teach(
    kind: Kind, runner: Runner, sequences: Sequences, fingerprint: str, cache: Path, writes: bool
) -> TaughtBatches:
    """A run that is started again finds the outputs in `cache`."""
    unusable = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
    with contextlib.suppress(*unusable), cache.open("rb") as file, np.load(file) as stored:
        if stored["fingerprint"] == fingerprint:
            _log.info("The teacher's outputs are in %s.", cache)
            return TaughtBatches(sequences, stored["rows"], stored["starts"], fingerprint)
    _log.info("Running the teacher once on %s sequences.", f"{len(sequences):,}")
    each = as_rows(kind, runner.run(sequences, title="Teaching"), sequences)
    rows, starts = np.concatenate(each), np.cumsum([0, *map(len, each)])
    if writes:
        with files.atomic_file(cache) as draft, draft.open("wb") as output:
            np.savez(output, rows=rows, starts=starts, fingerprint=fingerprint)
    return TaughtBatches(sequences, rows, starts, fingerprint)
