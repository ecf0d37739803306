"""What an exported model gives for padded ids. The SavedModel and the ONNX file agree on it."""

from collections.abc import Mapping

import tensorflow as tf

from bert_tf.inference.texts import to_probabilities
from bert_tf.inference.trained import Trained

INPUT_NAMES = ("input_ids", "input_mask", "segment_ids")
PADDING_LOGIT = -1e9


def from_ids(trained: Trained, inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    real = tf.cast(inputs["input_mask"], tf.bool)
    if trained.task in ("classify", "tag"):
        logits = trained.keras_model(inputs)
        if not trained.labels.names:
            return {"score": logits[:, 0]}
        probabilities = to_probabilities(logits, trained.labels.problem_type)
        return {"logits": logits, "probabilities": probabilities}
    if trained.task == "answer":
        outputs = {}
        for name, logits in trained.keras_model(inputs).items():
            outputs[name] = tf.where(real, logits, PADDING_LOGIT)
            outputs[name.replace("logits", "probabilities")] = tf.nn.softmax(outputs[name])
        return outputs
    vectors = trained.encoder(inputs)["sequence_output"]
    weights = tf.cast(real, tf.float32)[:, :, None]
    return {
        "sequence_output": vectors,
        "mean_embedding": tf.reduce_sum(vectors * weights, 1) / tf.reduce_sum(weights, 1),
        "cls_embedding": vectors[:, 0],
    }
