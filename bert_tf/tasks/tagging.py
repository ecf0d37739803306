"""A tag for each word, read from its first piece."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.config import BertConfig
from bert_tf.datasets import tag_schemes
from bert_tf.datasets.tagged import TaggedText
from bert_tf.inputs import packing
from bert_tf.inputs.packing import Arrays, Shapes
from bert_tf.inputs.sequences import NOT_READ, Sequences
from bert_tf.modeling import kernels
from bert_tf.modeling.models import BertTagger
from bert_tf.scoring import tags
from bert_tf.scoring.outcome import Outcome
from bert_tf.training.evaluation import Evaluator
from bert_tf.training.task import LossTerm, label_config

# Training compiles kernels for each number of words, so that number comes in steps.
_WORD_STEP = 64


class Tagging:
    name = "tagging"
    idle_weights: tuple[str, ...] = ("bert/pooler/",)
    loss_terms: Mapping[str, LossTerm] = {"loss": LossTerm("word_weights", epsilon=1e-5)}

    def __init__(self, labels: tuple[str, ...]) -> None:
        self.labels, self.marks_spans = labels, tag_schemes.marks_spans(labels)

    def build_model(self, config: BertConfig, dtype: str) -> BertTagger:
        return BertTagger(config, len(self.labels), dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch, targets = packing.pack(examples, shapes), examples["token_targets"]
        example, position = np.nonzero(targets != NOT_READ)
        size = shapes.slots(len(example), batch["input_ids"].size, _WORD_STEP)

        def in_slots(values: np.ndarray, dtype: type) -> np.ndarray:
            return np.pad(values, (0, size - len(values))).astype(dtype)

        return {
            **batch,
            "word_positions": in_slots(batch["cls_positions"][example] + position, np.int32),
            "word_tags": in_slots(np.maximum(targets[example, position], 0), np.int32),
            "word_weights": in_slots(targets[example, position] >= 0, np.float32),
        }

    def outputs(
        self, model: Any, batch: Mapping[str, tf.Tensor], seed: tf.Tensor | None
    ) -> dict[str, tf.Tensor]:
        inputs = {key: batch[key] for key in (*packing.KEYS, "word_positions")}
        logits = model(inputs, training=seed is not None, seed=seed)
        loss = kernels.cross_entropy(logits, batch["word_tags"], fuse=False)
        return {"loss": loss, "predictions": tf.argmax(logits, -1)}

    def head_config(self) -> dict[str, Any]:
        architecture = {"architectures": ["BertForTokenClassification"]}
        return {**architecture, **label_config(self.name, self.labels)}

    def predict(
        self, evaluator: Evaluator, text: TaggedText, data: Sequences, batch_size: int
    ) -> tuple[list[list[str]], float]:
        """Each sentence's tags, and the mean loss of the words that have one."""
        results = list(evaluator.run_once(data, batch_size, "Tagging"))
        numbers, losses, weights = (
            np.concatenate([result[key] for result in results])
            for key in ("predictions", "loss", "word_weights")
        )
        found = (self.labels[number] for number in numbers)
        sentences = [list(itertools.islice(found, len(each.words))) for each in text.sentences]
        if self.marks_spans:
            sentences = list(map(tag_schemes.to_iob2, sentences))
        return sentences, float(np.dot(losses, weights) / max(weights.sum(), 1))

    def evaluate(
        self, evaluator: Evaluator, text: TaggedText, data: Sequences, batch_size: int
    ) -> Outcome:
        predicted, loss = self.predict(evaluator, text, data, batch_size)
        actual = [sentence.tags for sentence in text.sentences]
        outcome = tags.score(actual, predicted, self.marks_spans)
        outcome.scores["eval_loss"] = loss
        return outcome
