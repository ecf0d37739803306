"""Question answering: where in a context the answer starts and ends."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.config import BertConfig
from bert_tf.inputs import packing
from bert_tf.inputs.packing import Arrays, Shapes
from bert_tf.inputs.question_windows import EncodedQuestions
from bert_tf.modeling import kernels
from bert_tf.modeling.models import BertReader
from bert_tf.scoring.answers import Answer, AnswerOptions, choose_answer
from bert_tf.training.evaluation import Evaluator
from bert_tf.training.task import LossTerm


class Answering:
    name = "question answering"
    labels: tuple[str, ...] = ()
    idle_weights: tuple[str, ...] = ("bert/pooler/",)
    loss_terms: Mapping[str, LossTerm] = {"loss": LossTerm("example_weights")}

    def build_model(self, config: BertConfig, dtype: str) -> BertReader:
        return BertReader(config, dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch, lengths = packing.pack(examples, shapes), examples["input_mask"].sum(axis=1)
        places = np.arange(shapes.fixed_length or lengths.max())
        real = places < lengths[:, None]
        return {
            **batch,
            "token_positions": (real * (batch["cls_positions"][:, None] + places)).astype(np.int32),
            "is_token": real,
            "targets": examples["targets"].astype(np.int32),
            "example_weights": np.ones(len(lengths), np.float32),
        }

    def outputs(
        self, model: Any, batch: Mapping[str, tf.Tensor], seed: tf.Tensor | None
    ) -> dict[str, tf.Tensor]:
        found = model(
            {key: batch[key] for key in packing.KEYS}, training=seed is not None, seed=seed
        )
        sides, loss = [], 0.0
        for side, name in enumerate(("start_logits", "end_logits")):
            # Back to a row for each example, so that its softmax has its own tokens and no others.
            logits = tf.gather(tf.reshape(found[name], [-1]), batch["token_positions"])
            sides.append(tf.where(batch["is_token"], logits, -1e9))
            loss += kernels.cross_entropy(sides[-1], batch["targets"][:, side], fuse=False) / 2
        return {"loss": loss, "logits": tf.stack(sides, axis=1)}

    def head_config(self) -> dict[str, Any]:
        return {"architectures": ["BertForQuestionAnswering"], "finetuning_task": self.name}


def predict(
    evaluator: Evaluator, data: EncodedQuestions, batch_size: int, options: AnswerOptions
) -> list[Answer]:
    logits = (
        both[:, real]
        for result in evaluator.run_once(data.sequences, batch_size, "Answering")
        for both, real in zip(result["logits"], result["is_token"], strict=True)
    )
    questions = zip(data.source.questions, data.characters, data.windows, strict=True)
    return [
        choose_answer(
            question.context,
            characters,
            windows,
            list(itertools.islice(logits, len(windows))),
            options,
        )
        for question, characters, windows in questions
    ]
