"""Masked-LM and next-sentence prediction."""

import collections
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.config import BertConfig
from bert_tf.inputs import packing
from bert_tf.inputs.packing import Arrays, Shapes
from bert_tf.inputs.record_batches import Records
from bert_tf.modeling import kernels
from bert_tf.modeling.models import BertPretrainer
from bert_tf.training.evaluation import Evaluator
from bert_tf.training.task import LossTerm

# Training compiles kernels for each number of predictions, so that number comes in steps.
_PREDICTION_STEP = 32


class Pretraining:
    name = "pretraining"
    labels: tuple[str, ...] = ()

    def __init__(self, nsp_weight: float = 1.0) -> None:
        terms = {"masked_lm_loss": LossTerm("masked_lm_weights", epsilon=1e-5)}
        if nsp_weight:
            terms["next_sentence_loss"] = LossTerm("next_sentence_weights", nsp_weight)
        self.loss_terms: Mapping[str, LossTerm] = terms
        self.idle_weights: tuple[str, ...] = (
            () if nsp_weight else ("bert/pooler/", "cls/seq_relationship/")
        )

    def build_model(self, config: BertConfig, dtype: str) -> BertPretrainer:
        return BertPretrainer(config, dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch = packing.pack(examples, shapes)
        used = examples["masked_lm_weights"] != 0
        size = shapes.slots(int(used.sum()), used.size, _PREDICTION_STEP)
        positions = examples["masked_lm_positions"] + batch["cls_positions"][:, None]

        def used_slots(values: np.ndarray, dtype: type) -> np.ndarray:
            return np.pad(values[used], (0, size - int(used.sum()))).astype(dtype)

        return {
            **batch,
            "masked_lm_positions": used_slots(positions, np.int32),
            "masked_lm_ids": used_slots(examples["masked_lm_ids"], np.int32),
            "masked_lm_weights": used_slots(examples["masked_lm_weights"], np.float32),
            "next_sentence_ids": examples["next_sentence_labels"][:, 0].astype(np.int32),
            "next_sentence_weights": np.ones(len(used), np.float32),
        }

    def outputs(
        self, model: Any, batch: Mapping[str, tf.Tensor], seed: tf.Tensor | None
    ) -> dict[str, tf.Tensor]:
        training = seed is not None
        inputs = {key: batch[key] for key in (*packing.KEYS, "masked_lm_positions")}
        all_logits, outputs = model(inputs, training=training, seed=seed), {}
        for name, fuse in (("masked_lm", training), ("next_sentence", False)):
            logits, labels = all_logits[f"{name}_logits"], batch[f"{name}_ids"]
            outputs[f"{name}_loss"] = kernels.cross_entropy(logits, labels, fuse=fuse)
            if not training:
                correct = tf.argmax(logits, -1, tf.int32) == labels
                outputs[f"{name}_accuracy"] = tf.cast(correct, tf.float32)
        return outputs

    def head_config(self) -> dict[str, Any]:
        return {"architectures": ["BertForPreTraining"]}


def evaluate(
    task: Pretraining, evaluator: Evaluator, records: Records, batch_size: int, most_batches: int
) -> dict[str, float]:
    count = min(math.ceil(len(records) / batch_size), most_batches)
    sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))
    for result in evaluator.run(records.once(batch_size, count), count, "Evaluating"):
        sums["loss"] += (evaluator.batch_loss(result), 1)
        for loss, term in task.loss_terms.items():
            weights = result[term.weights_key]
            for name in (loss, loss.replace("_loss", "_accuracy")):
                sums[name] += (np.dot(result[name], weights), weights.sum())
    return {name: total / weight if weight else 0.0 for name, (total, weight) in sums.items()}
