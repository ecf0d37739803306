"""`--few_shot`: contrastive tuning and then a fitted head, after SetFit (Tunstall et al., 2022).

The model gets a last block that averages its tokens into [CLS], and a logistic regression
is folded into the pooler and the output layer. So the result is an ordinary classifier, for every
program that reads one.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.batching.sequences import Sequences
from bert_tf.checkpoints import names
from bert_tf.reports.results import Encoded
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import defaults
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.contrast.batches import LabelledBatches
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.embed.training import CONTRAST_LOSS, contrast_targets
from bert_tf.tasks.task import Setup

if TYPE_CHECKING:
    import tensorflow as tf


_SCALE = 15.0
_INVERSE_PENALTY = 30.0  # For vectors whose length is 1 on average.
# The pooler only shrinks the vector into where its activation is nearly straight.
_SHRINKING = 0.05
_STRAIGHT_PARTS: dict[str, tuple[float, Callable[[np.ndarray], np.ndarray]]] = {
    "tanh": (0.0, np.tanh),
    "relu": (1.0, functools.partial(np.maximum, 0)),
}


class FewShotTask(ClassifyTask):
    loss_terms = CONTRAST_LOSS
    _training: Sequences
    _first_tokens: Runner | None = None

    @classmethod
    def prepare(cls, options: Any, scratch: Path, start_devices: Callable[[], object]) -> Setup:
        setup = super().prepare(options, scratch, start_devices)
        assert isinstance(setup.task, FewShotTask)
        return dataclasses.replace(setup, fit_head=setup.task.fit_head)

    def batches(self, encoded: Encoded, options: Any) -> LabelledBatches:
        if self.problem_type != "single_label" or len(encoded.examples[0].texts) != 1:
            raise UserError("--few_shot takes single texts with one class each. Leave it out.")
        self._training = sequences = encoded.sequences
        texts = [
            sequences.token_ids[a:b].tobytes() for a, b in itertools.pairwise(sequences.starts)
        ]
        numbers = {text: number for number, text in enumerate(texts)}  # The same for duplicates.
        batches = LabelledBatches(
            sequences, np.array([numbers[text] for text in texts]), sequences.targets.tolist()
        )
        batches.check_batch_size(options.train_batch_size)
        return batches

    def fit_defaults(self, options: Any, train_size: int, dev_size: int) -> Any:
        return defaults.fit_few_shot(options, self.config, train_size)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch = super().pack(examples, shapes)
        return {**batch, **contrast_targets(examples)} if shapes.for_training else batch

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]:
        if seed is None:
            return super().outputs(model, batch, seed)
        import tensorflow as tf

        from bert_tf.layers.encoder import model_inputs
        from bert_tf.tasks.contrast import losses

        found = model.encoder(model_inputs(batch), batch["cls_positions"], training=True, seed=seed)
        return losses.outputs(tf.cast(found["sequence_output"], tf.float32), batch, _SCALE)

    def fit_head(self, model: Any) -> names.Weights:
        from sklearn.linear_model import LogisticRegression

        centre, activation = _STRAIGHT_PARTS[self.config.family.pooler_activation]
        pooled = activation(_SHRINKING * self._vectors(model).astype(np.float64) + centre)
        mean = pooled.mean(axis=0)
        length = np.linalg.norm(pooled - mean, axis=1).mean() or 1.0
        weighting = None if self.class_weights is None else "balanced"
        fitted = LogisticRegression(C=_INVERSE_PENALTY, class_weight=weighting, max_iter=1000)
        fitted.fit((pooled - mean) / length, self._training.targets.astype(int))

        # Of two classes, scikit-learn scores only the second. A class without examples never wins.
        size, rows = self.config.hidden_size, fitted.classes_[-len(fitted.coef_) :]
        kernel, bias = np.zeros((len(self.labels), size)), np.full(len(self.labels), -100.0)
        kernel[rows], bias[fitted.classes_] = fitted.coef_ / length, 0
        bias[rows] = fitted.intercept_ - kernel[rows] @ mean
        weights = {
            f"{names.POOLER}dense/kernel": _SHRINKING * np.eye(size),
            f"{names.POOLER}dense/bias": np.full(size, centre),
            **dict(zip(self.head.labelled, (kernel, bias), strict=True)),
        }
        return {name: weight.astype(np.float32) for name, weight in weights.items()}

    def _vectors(self, model: Any) -> np.ndarray:
        if self._first_tokens is None or self._first_tokens.model is not model.encoder:
            task = EmbedTask(self.config, self.tokenizer, {"pooling": "cls"})
            self._first_tokens = Runner(task, model.encoder)
        marks = np.zeros_like(self._training.token_ids)
        outputs = self._first_tokens.run(dataclasses.replace(self._training, token_targets=marks))
        return np.concatenate([output["vectors"] for output in outputs])
