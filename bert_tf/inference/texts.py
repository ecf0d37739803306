"""What is predicted for a whole text or pair: its class, or its embedding."""

import logging
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from bert_tf.errors import UserError
from bert_tf.inference.results import Classification
from bert_tf.inference.runner import Batch, Runner, model_inputs
from bert_tf.inference.trained import Trained
from bert_tf.inputs.sequences import SequenceList
from bert_tf.inputs.text_windows import fit_segments

_log = logging.getLogger(__name__)

POOLINGS = ("mean", "cls")

Texts = Sequence[tuple[str, ...]]


def make_windows(trained: Trained, examples: Texts) -> tuple[SequenceList, list[bool]]:
    """The sequences, and for each example whether part of it is in none."""
    tokenizer, long_text = trained.files.tokenizer, trained.files.inputs["long_text"]
    made, truncated = SequenceList(tokenizer.vocabulary), []
    for number, texts in enumerate(examples):
        if len(texts) > trained.files.config.type_vocab_size:
            raise UserError("This model cannot read pairs: its type_vocab_size is 1.")
        room = trained.max_seq_length - 1 - len(texts)
        windows, lost = fit_segments([tokenizer.encode(text) for text in texts], room, long_text)
        for window in windows:
            made.add(number, window)
        truncated.append(bool(lost))
    return made, truncated


def _by_example(rows: list[np.ndarray], made: SequenceList) -> list[np.ndarray]:
    return np.split(np.stack(rows), np.flatnonzero(np.diff(made.owners)) + 1)


def to_probabilities(logits: tf.Tensor, problem_type: str) -> tf.Tensor:
    squash = {"single_label": tf.nn.softmax, "multi_label": tf.sigmoid, "regression": tf.identity}
    return squash[problem_type](logits)


class Classifier:
    def __init__(self, trained: Trained) -> None:
        self._trained, self._labels = trained, trained.labels
        self._runner = Runner(trained, self._forward, by_token=False)

    def _forward(self, batch: Batch) -> tf.Tensor:
        logits = self._trained.keras_model(model_inputs(batch))
        return to_probabilities(logits, self._labels.problem_type)

    def predict(self, examples: Texts) -> list[Classification]:
        made, truncated = make_windows(self._trained, examples)
        windows = _by_example(self._runner.run(made), made)
        return [self._result(*each) for each in zip(windows, truncated, strict=True)]

    def _result(self, windows: np.ndarray, truncated: bool) -> Classification:
        names, many = self._labels.names, self._labels.problem_type == "multi_label"
        row = windows.max(axis=0) if many else windows.mean(axis=0)
        if not names:
            return Classification(None, float(row[0]), (), {}, truncated)
        probabilities, best = dict(zip(names, row.tolist(), strict=True)), names[row.argmax()]
        labels = tuple(name for name in names if probabilities[name] > 0.5) if many else (best,)
        return Classification(best, float(row.max()), labels, probabilities, truncated)


class Embedder:
    def __init__(self, trained: Trained, pooling: str) -> None:
        self._trained, self._pooling = trained, pooling
        self._runner = Runner(trained, self._forward, by_token=False)

    def _forward(self, batch: Batch) -> tf.Tensor:
        positions = batch["cls_positions" if self._pooling == "cls" else "positions"]
        vectors = self._trained.encoder(model_inputs(batch), positions)["sequence_output"]
        if self._pooling == "cls":
            return vectors
        return tf.math.segment_mean(tf.cast(vectors, tf.float32), batch["owners"])

    def predict(self, examples: Texts) -> list[np.ndarray]:
        made, truncated = make_windows(self._trained, examples)
        if any(truncated):
            _log.warning(
                "%d of %d text(s) are cut to %d tokens. With long_text=windows all is read.",
                *(sum(truncated), len(examples), self._trained.max_seq_length),
            )
        return [windows.mean(axis=0) for windows in _by_example(self._runner.run(made), made)]
