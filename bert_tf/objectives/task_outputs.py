"""JOINED: say what this file does."""

import numpy as np
import tensorflow as tf

from bert_tf.batching.packing import DECODER_KEYS
from bert_tf.layers import kernels
from bert_tf.layers.encoder import Tensors, model_inputs
from bert_tf.layers.heads import PADDING_LOGIT, merge_rows
from bert_tf.layers.models import (
    BertClassifier,
    BertPretrainer,
    BertReader,
    BertRelationClassifier,
    BertSeq2Seq,
    BertTagger,
)


def classify_outputs(
    model: BertClassifier,
    batch: Tensors,
    seed: tf.Tensor | None,
    problem_type: str,
    class_weights: np.ndarray | None,
    row_mask: np.ndarray | None = None,
) -> dict[str, tf.Tensor]:
    """`class_weights` scale each class's loss in training, or each label's positive examples."""
    logits = model(model_inputs(batch), training=seed is not None, seed=seed)
    logits, targets = merge_rows(logits, row_mask, problem_type), batch["targets"]
    if seed is None or class_weights is None:
        class_weights = np.ones(model.num_labels if row_mask is None else len(row_mask), np.float32)
    if problem_type == "regression":
        loss = tf.square(logits[:, 0] - targets)
    elif problem_type == "multi_label":
        by_label = tf.nn.weighted_cross_entropy_with_logits(targets, logits, class_weights)
        loss = tf.reduce_mean(by_label, -1)
    else:
        classes = tf.cast(targets, tf.int32)
        loss = kernels.cross_entropy(logits, classes, fuse=False)
        loss *= tf.gather(class_weights, classes)
    return {"logits": logits, "loss": loss}


def generate_outputs(
    model: BertSeq2Seq, batch: Tensors, seed: tf.Tensor | None, label_smoothing: float
) -> dict[str, tf.Tensor]:
    """Each target token's loss, which only training smooths."""
    training, inputs = seed is not None, model_inputs(batch, *DECODER_KEYS)
    logits = model(inputs, batch["label_positions"], training=training, seed=seed)
    smoothing = label_smoothing if training else 0.0
    loss = kernels.smoothed_cross_entropy(
        logits, batch["labels"], smoothing=smoothing, fuse=training
    )
    return {"loss": loss}


def tag_outputs(model: BertTagger, batch: Tensors, seed: tf.Tensor | None) -> dict[str, tf.Tensor]:
    logits = model(model_inputs(batch, "word_positions"), training=seed is not None, seed=seed)
    return {"logits": logits, "loss": kernels.cross_entropy(logits, batch["word_tags"], fuse=False)}


def pretrain_outputs(
    model: BertPretrainer, batch: Tensors, seed: tf.Tensor | None
) -> dict[str, tf.Tensor]:
    """The masked-LM outputs, and those for the next sentence if the batch has its labels."""
    training = seed is not None
    found = model(model_inputs(batch, "masked_lm_positions"), training=training, seed=seed)
    logits = found["masked_lm_logits"]
    results = {
        "logits": logits,
        "masked_lm_loss": kernels.cross_entropy(logits, batch["masked_lm_ids"], fuse=training),
    }
    if "next_sentence_ids" in batch:
        results["next_sentence_logits"] = found["next_sentence_logits"]
        results["next_sentence_loss"] = kernels.cross_entropy(
            found["next_sentence_logits"], batch["next_sentence_ids"], fuse=False
        )
    return results


def answer_outputs(
    model: BertReader, batch: Tensors, seed: tf.Tensor | None
) -> dict[str, tf.Tensor]:
    """`logits` is [examples, 2, length]: those for the answer's start, and those for its end."""
    found = model(model_inputs(batch), training=seed is not None, seed=seed)
    sides, loss = [], 0.0
    for side, name in enumerate(("start_logits", "end_logits")):
        # Back to a row for each example, so that its softmax has its own tokens and no others.
        logits = tf.gather(tf.reshape(found[name], [-1]), batch["token_positions"])
        sides.append(tf.where(batch["is_token"], logits, PADDING_LOGIT))
        loss += kernels.cross_entropy(sides[-1], batch["targets"][:, side], fuse=False) / 2
    return {"logits": tf.stack(sides, axis=1), "loss": loss}


def relate_outputs(
    model: BertRelationClassifier, batch: Tensors, seed: tf.Tensor | None
) -> dict[str, tf.Tensor]:
    logits = model(model_inputs(batch, "marker_positions"), training=seed is not None, seed=seed)
    return {"logits": logits, "loss": kernels.cross_entropy(logits, batch["classes"], fuse=False)}
