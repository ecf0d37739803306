"""Runs a model over data: in float32, without dropout, each example once."""

import gc
import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf
import tqdm

from bert_tf import files
from bert_tf.checkpoints import loading, names, source
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.config import BertConfig
from bert_tf.errors import UserError, name_some
from bert_tf.inputs.packing import Arrays, Shapes
from bert_tf.inputs.sequences import Sequences
from bert_tf.modeling.base import encoder_to_be_loaded
from bert_tf.training import run_folder
from bert_tf.training.task import Task, signature

_log = logging.getLogger(__name__)


class Evaluator:
    """A model of its own on one device, whatever strategy and precision trained the weights."""

    def __init__(self, task: Task, config: BertConfig) -> None:
        with encoder_to_be_loaded():
            self._task, self._model = task, task.build_model(config, "float32")
        self._forward: Any = None
        self.step = 0

    @classmethod
    def from_disk(cls, task: Task, plan: ModelPlan, folder: Path, just_trained: bool) -> Self:
        """Final results come from the saved weights, so that a new process gives the same."""
        weights = source.weights_to_use(None if just_trained else plan.init, folder)
        if weights is None:
            raise UserError(f"{folder} has no trained model. Give --do_train or --init_checkpoint.")
        run_folder.check_identity(folder, run_folder.identity(task, plan, folder))
        gc.collect()  # Frees the model that was trained, and Adam's moments.
        evaluator = cls(task, plan.config)
        new = loading.warm_start(evaluator._model, weights, task.labels)
        if untrained := [name for name in new if not name.startswith(task.idle_weights)]:
            raise UserError(
                f"{weights.name} has no trained {name_some(untrained)} for {task.name}. "
                "Give --do_train, or a model that was trained on this task."
            )
        evaluator.step = loading.stored_step(weights)
        return evaluator

    def copy_weights(self, model: Any) -> None:
        own = names.named_variables(self._model)
        for name, weight in names.named_variables(model).items():
            own[name].assign(weight.numpy())

    def run(self, batches: Iterable[Arrays], count: int, title: str) -> Iterator[Arrays]:
        """For each of the `count` batches: the packed batch and the task's outputs in one dict."""
        for examples in tqdm.tqdm(batches, title, count, leave=False, unit="batch", disable=None):
            batch = self._task.pack(examples, Shapes())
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

    def run_once(self, data: Sequences, batch_size: int, title: str) -> Iterator[Arrays]:
        return self.run(data.once(batch_size), math.ceil(len(data) / batch_size), title)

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
