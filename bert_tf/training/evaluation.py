"""Runs saved weights over data: in float32, without dropout, each example once."""

import gc
import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tqdm

from bert_tf import files
from bert_tf.checkpoints import loading, source
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.errors import UserError, name_some
from bert_tf.inputs.packing import Arrays
from bert_tf.training import run_folder
from bert_tf.training.loop import run_identity
from bert_tf.training.options import TrainingOptions
from bert_tf.training.task import Task, signature

_log = logging.getLogger(__name__)


class Evaluator:
    """Always reads the weights from disk, so that a new process gives the same results."""

    def __init__(
        self, task: Task, plan: ModelPlan, options: TrainingOptions, just_trained: bool
    ) -> None:
        weights = source.earlier_run(options.output_dir)
        if plan.init and not just_trained and source.lies_in(plan.init, options.output_dir):
            weights = plan.init
        weights = weights or plan.init
        if weights is None:
            raise UserError(
                f"{options.output_dir} has no trained model. Give --do_train or --init_checkpoint."
            )
        run_folder.check_identity(options.output_dir, run_identity(task, plan, options))
        gc.collect()  # Frees the model that was trained, and Adam's moments.
        self._task, self._model = task, task.build_model(plan.config, "float32")
        new = loading.warm_start(self._model, weights, task.labels)
        if untrained := [name for name in new if not name.startswith(task.idle_weights)]:
            raise UserError(
                f"{weights.name} has no trained {name_some(untrained)} for {task.name}. "
                "Give --do_train, or a model that was trained on this task."
            )
        self.step = loading.stored_step(weights)
        self._forward: Any = None

    def run(self, batches: Iterable[Arrays], count: int, title: str) -> Iterator[Arrays]:
        """For each of the `count` batches: the packed batch and the task's outputs in one dict."""
        for examples in tqdm.tqdm(batches, title, count, leave=False, unit="batch", disable=None):
            batch = self._task.pack(examples, training=False)
            if self._forward is None:
                self._forward = tf.function(
                    lambda batch: self._task.outputs(self._model, batch, None),
                    input_signature=[signature(batch)],
                    autograph=False,
                )
            try:
                outputs = self._forward(batch)
            except tf.errors.ResourceExhaustedError:
                raise UserError(
                    "A batch does not fit in memory. Lower --eval_batch_size or "
                    "--predict_batch_size."
                ) from None
            yield {**batch, **{name: tensor.numpy() for name, tensor in outputs.items()}}

    def batch_loss(self, result: Arrays) -> float:
        return sum(
            term.coefficient
            * float(np.dot(result[name], result[term.weights_key]))
            / term.denominator([result])
            for name, term in self._task.loss_terms.items()
        )


def write_results(folder: Path, results: Mapping[str, float]) -> None:
    """`eval_results.txt`, and the same lines on standard output."""
    text = "".join(
        f"{key} = {value if isinstance(value, int) else np.float32(value)!s}\n"
        for key, value in sorted(results.items())
    )
    files.write_text(folder / "eval_results.txt", text)
    print(text, end="", flush=True)
