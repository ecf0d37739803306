"""Scores a model on pre-training records, as the original does."""

import collections
import math
from typing import TYPE_CHECKING

import numpy as np

from bert_tf.data.packing import Shapes
from bert_tf.logs import progress_bar
from bert_tf.runtime.runner import Runner
from bert_tf.training.objective import Objective

if TYPE_CHECKING:
    from bert_tf.records.batches import Records

_LOGITS = {"masked_lm": "logits", "next_sentence": "next_sentence_logits"}


def score(
    task: Objective, runner: Runner, records: "Records", batch_size: int, most_batches: int
) -> dict[str, float]:
    """`loss` is the mean over the batches. The others are means over all predictions."""
    count = min(math.ceil(len(records) / batch_size), most_batches)
    sums: dict[str, float] = collections.defaultdict(float)
    counts: dict[str, float] = collections.defaultdict(float)
    batches = records.once(batch_size, count)
    for examples in progress_bar("Evaluating", batches, total=count, unit="batch"):
        batch = task.pack(examples, Shapes())
        outputs = runner.run_packed(batch)
        counts["loss"] += 1
        for loss_name, term in task.loss_terms.items():
            part, weights = loss_name.removesuffix("_loss"), batch[term.weights_key]
            is_right = outputs[_LOGITS[part]].argmax(axis=-1) == batch[f"{part}_ids"]
            loss = float(np.dot(outputs[loss_name], weights))
            sums["loss"] += term.coefficient * loss / term.denominator([batch])
            for name, total in ((loss_name, loss), (f"{part}_accuracy", np.dot(is_right, weights))):
                sums[name] += float(total)
                counts[name] += float(weights.sum())
    return {name: sums[name] / counts[name] if counts[name] else 0.0 for name in sums}
