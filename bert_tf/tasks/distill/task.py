"""Wraps the teacher's task, so that the one training loop distils. Only the loss is another."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.batching import packing
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.objectives.objective import LossTerm
from bert_tf.tasks.distill.targets import kind_of
from bert_tf.tasks.task import Task

if TYPE_CHECKING:
    import tensorflow as tf


_IMPOSSIBLE = -1e9  # The logit of padding.


class DistillTask:
    """A batch that has no teacher's outputs, as in evaluation, goes to `student` unchanged."""

    command = "distill"
    loss_terms: Mapping[str, LossTerm] = {"loss": LossTerm("teacher_weights")}

    def __init__(self, student: Task, temperature: float) -> None:
        self._student, self._kind, self._temperature = student, kind_of(student), temperature

    def __getattr__(self, name: str) -> Any:
        """The model, its head and what is saved with it are the student's own."""
        return getattr(self._student, name)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch = self._student.pack(examples, shapes)
        if "teacher" not in examples:
            return batch
        teacher, is_taught = examples["teacher"], examples["is_taught"]
        weights = np.ones(len(teacher), np.float32)
        if self._kind == "answer":  # To [examples, 2, length], as wide as the student's.
            width = batch["is_token"].shape[1]
            teacher = np.pad(
                teacher[:, :width], [(0, 0), (0, max(width - teacher.shape[1], 0)), (0, 0)]
            )
            teacher = np.where(batch["is_token"][:, None], teacher.swapaxes(1, 2), _IMPOSSIBLE)
        elif self._student.by_token:
            slots, teacher = len(batch["word_positions"]), teacher[is_taught]
            weights = packing.in_slots(np.ones(len(teacher)), slots, np.float32)
            teacher = np.pad(teacher, [(0, slots - len(teacher)), (0, 0)])
        else:
            teacher = teacher[:, 0]
        return {**batch, "teacher": teacher.astype(np.float32), "teacher_weights": weights}

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]:
        from bert_tf.tasks.distill import losses

        outputs = self._student.outputs(model, batch, seed)
        if "teacher" in batch:
            own = outputs["vectors" if self._kind == "vector" else "logits"]
            outputs["loss"] = losses.distance(self._kind, own, batch["teacher"], self._temperature)
        return outputs
