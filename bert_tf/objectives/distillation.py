"""Distillation: a student learns to give its teacher's outputs (Hinton et al., 2015).

The teacher runs once on each sequence, before training. Its outputs are kept on disk, and come
with each batch as `teacher` [sequences, rows, width]. A sequence has one row, or one for each
tagged word, or for a reader one for each token.
"""

import contextlib
import dataclasses
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from bert_tf.base import files
from bert_tf.base.logs import get_logger
from bert_tf.batching.packing import PADDING_LOGIT, Arrays, Shapes, in_slots
from bert_tf.batching.sequences import Sequences, batch_members
from bert_tf.objectives.objective import ForwardPass, LossTerm, Objective
from bert_tf.runtime.runner import Runner

if TYPE_CHECKING:
    import tensorflow as tf

_log = get_logger(__name__)

# What a model gives: logits of classes that exclude one another, logits of labels that do not, a
# regressor's score, a reader's logits along its sequence, or an embedding.
OutputKind = Literal["single_label", "multi_label", "regression", "answer", "vector"]


@dataclasses.dataclass(frozen=True)
class Distillation(Objective):
    """Matches a teacher's outputs. A high `temperature` lets unlikely labels teach too."""

    kind: OutputKind
    temperature: float

    loss_terms = {"loss": LossTerm("teacher_weights")}

    def pack(self, examples: Arrays, batch: Arrays, shapes: Shapes) -> Arrays:
        """Gives the teacher's outputs the shape that the student's will have."""
        teacher = examples["teacher"]
        weights = np.ones(len(teacher), np.float32)
        if self.kind == "answer":  # [examples, 2, length]
            length = batch["is_token"].shape[1]
            padding = [(0, 0), (0, max(length - teacher.shape[1], 0)), (0, 0)]
            teacher = np.pad(teacher[:, :length], padding).swapaxes(1, 2)
            teacher = np.where(batch["is_token"][:, None], teacher, PADDING_LOGIT)
        elif "word_positions" in batch:  # [words, labels]
            slots, teacher = len(batch["word_positions"]), teacher[examples["is_taught"]]
            weights = in_slots(np.ones(len(teacher)), slots, np.float32)
            teacher = np.pad(teacher, [(0, slots - len(teacher)), (0, 0)])
        else:  # [examples, width]
            teacher = teacher[:, 0]
        return {"teacher": teacher.astype(np.float32), "teacher_weights": weights}

    def losses(self, forward: ForwardPass) -> dict[str, "tf.Tensor"]:
        student = forward.outputs["vectors" if self.kind == "vector" else "logits"]
        return {"loss": self.distance(student, forward.batch["teacher"])}

    def distance(self, student: "tf.Tensor", teacher: "tf.Tensor") -> "tf.Tensor":
        """Each row's squared distance for scores and vectors, or its KL divergence for logits."""
        import tensorflow as tf

        student = tf.cast(student, tf.float32)
        if self.kind in ("regression", "vector"):
            return tf.reduce_sum(tf.square(student - teacher), -1)
        if self.kind == "multi_label":  # Each label is a choice between itself and nothing.
            student, teacher = (tf.stack([x, tf.zeros_like(x)], -1) for x in (student, teacher))
        own, wanted = (tf.nn.log_softmax(x / self.temperature) for x in (student, teacher))
        # The square keeps the gradient's size from depending on the temperature.
        divergence = self.temperature**2 * tf.reduce_sum(tf.exp(wanted) * (wanted - own), -1)
        return divergence if self.kind == "single_label" else tf.reduce_mean(divergence, -1)

    def as_rows(self, outputs: Sequence[Arrays], sequences: Sequences) -> list[np.ndarray]:
        """Turns what a `Runner` gives for each sequence into its [rows, width]."""
        if self.kind != "answer":
            return [each["vectors" if self.kind == "vector" else "logits"] for each in outputs]
        lengths = np.diff(sequences.starts)
        return [each["logits"][0, :, :n].T for each, n in zip(outputs, lengths, strict=True)]

    def agreement(self, first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> float:
        """Two models' share of equal decisions, correlation of scores, or cosine of vectors."""
        if self.kind == "answer":
            pairs = zip(first, second, strict=True)
            return float(np.mean([all(a.argmax(0) == b.argmax(0)) for a, b in pairs]))
        a, b = np.concatenate(first), np.concatenate(second)
        if self.kind == "single_label":
            return float(np.mean(a.argmax(1) == b.argmax(1)))
        if self.kind == "multi_label":
            return float(np.mean(np.all((a > 0) == (b > 0), axis=1)))
        if self.kind == "regression":
            a, b = (a - a.mean()).T, (b - b.mean()).T
        lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
        return float(np.mean(np.sum(a * b, axis=1) / np.maximum(lengths, 1e-12)))

    def teach(
        self, teacher: Runner, sequences: Sequences, fingerprint: str, cache: Path, writes: bool
    ) -> "TaughtBatches":
        """Runs the teacher, unless `cache` holds its outputs under this `fingerprint`."""
        unusable = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
        with contextlib.suppress(*unusable), cache.open("rb") as file, np.load(file) as stored:
            if stored["fingerprint"] == fingerprint:
                _log.info("The teacher's outputs are in %s.", cache)
                return TaughtBatches(sequences, stored["rows"], stored["starts"], fingerprint)
        _log.info("Running the teacher once on %s sequences.", f"{len(sequences):,}")
        each = self.as_rows(teacher.run(sequences, title="Teaching"), sequences)
        rows, starts = np.concatenate(each), np.cumsum([0, *map(len, each)])
        if writes:
            with files.atomic_file(cache) as draft, draft.open("wb") as output:
                np.savez(output, rows=rows, starts=starts, fingerprint=fingerprint)
        return TaughtBatches(sequences, rows, starts, fingerprint)


@dataclasses.dataclass(frozen=True)
class TaughtBatches:
    """Serves sequences with the teacher's outputs. Sequence i has `rows[starts[i]:starts[i+1]]`."""

    sequences: Sequences
    rows: np.ndarray
    starts: np.ndarray
    fingerprint: str

    def __len__(self) -> int:
        return len(self.sequences)

    def repeat(self, batch_size: int, skip: int, seed: int | None) -> Iterator[Arrays]:
        """Each batch has `teacher`, padded to the most rows, and `is_taught` for the real ones."""
        for chosen in batch_members(len(self), batch_size, skip, seed):
            counts = self.starts[chosen + 1] - self.starts[chosen]
            is_real = np.arange(counts.max()) < counts[:, None]
            places = np.where(is_real, self.starts[chosen, None] + np.arange(counts.max()), 0)
            yield self.sequences.take(chosen) | {"teacher": self.rows[places], "is_taught": is_real}
