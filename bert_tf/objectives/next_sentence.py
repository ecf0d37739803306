"""Next-sentence prediction: does a record's second text follow its first, or is it random?"""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.families.config import BertConfig
from bert_tf.objectives.objective import ForwardPass, LossTerm, Objective
from bert_tf.tokenization.wordpiece import Tokenizer

if TYPE_CHECKING:
    import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class NextSentence(Objective):
    """Classifies the records' pairs, which come with their labels. `weight` is `--nsp_weight`."""

    weight: float = 1.0

    @property
    def loss_terms(self) -> dict[str, LossTerm]:
        return {"next_sentence_loss": LossTerm("next_sentence_weights", self.weight)}

    def pack(self, examples: Arrays, batch: Arrays, shapes: Shapes) -> Arrays:
        labels = examples["next_sentence_labels"][:, 0].astype(np.int32)
        return {"next_sentence_ids": labels, "next_sentence_weights": np.ones(len(labels), "f4")}

    def losses(self, forward: ForwardPass) -> dict[str, "tf.Tensor"]:
        """The cross-entropy of the logits [examples, 2]. Class 1 is a random text."""
        from bert_tf.layers import kernels

        logits, labels = forward.outputs["next_sentence_logits"], forward.batch["next_sentence_ids"]
        return {"next_sentence_loss": kernels.cross_entropy(logits, labels, fuse=False)}

    def metrics(self, outputs: Arrays, batch: Arrays) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        is_right = outputs["next_sentence_logits"].argmax(axis=-1) == batch["next_sentence_ids"]
        return {"next_sentence_accuracy": (is_right, batch["next_sentence_weights"])}


def has_next_sentence(config: BertConfig, tokenizer: Tokenizer | None) -> bool:
    """Whether a model was made for this objective: it has that head, and marks a second text."""
    marks_pairs = tokenizer is None or bool(tokenizer.vocabulary.template.second_segment_id)
    return config.family.has_next_sentence and marks_pairs
