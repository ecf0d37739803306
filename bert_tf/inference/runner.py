"""Runs a model over any number of sequences, in packed batches of about equal work."""

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.inference.trained import Trained
from bert_tf.inputs import packing
from bert_tf.inputs.sequences import NOT_READ, SequenceList
from bert_tf.modeling import frozen

Batch = Mapping[str, tf.Tensor]

_BATCH_TOKENS = 1024
_LISTS = ("cls_positions", "positions", "owners")
_SIGNATURE = {
    key: tf.TensorSpec([None] * (1 if key in _LISTS else 2), tf.int32)
    for key in (*packing.KEYS, *_LISTS)
}
_TRACING = threading.Lock()


def model_inputs(batch: Batch) -> dict[str, tf.Tensor]:
    return {key: batch[key] for key in packing.KEYS}


class Runner:
    """`forward` gives a row for each example, or with `by_token` for each of `positions`.

    Those are the tokens that the sequences' `token_targets` mark, or else all; `owners` has the
    example of each.
    """

    def __init__(
        self, trained: Trained, forward: Callable[[Batch], tf.Tensor], by_token: bool
    ) -> None:
        self._trained, self._forward, self._by_token = trained, forward, by_token
        self._traced: Any = None
        self._traced_frozen = False

    def run(self, made: SequenceList) -> list[np.ndarray]:
        """Each sequence's float32 rows, in the order in which they were added."""
        if not made:
            return []
        sequences = made.finish(np.zeros(len(made)))
        results: dict[int, np.ndarray] = {}
        for chosen in _similar_lengths(np.diff(sequences.starts)):
            examples = sequences.take(chosen)
            batch = packing.pack(examples, packing.Shapes())
            read = examples.get("token_targets", examples["input_mask"] + NOT_READ) != NOT_READ
            owners, places = np.nonzero(read)
            batch["positions"] = (batch["cls_positions"][owners] + places).astype(np.int32)
            batch["owners"] = owners.astype(np.int32)
            rows = self._function()(tf.nest.map_structure(tf.constant, batch)).numpy()
            if self._by_token:
                rows = np.split(rows, np.cumsum(read.sum(axis=1))[:-1])
            results.update(zip(chosen.tolist(), rows, strict=True))
        return [results[number] for number in range(len(made))]

    def _function(self) -> Any:
        with _TRACING:
            is_frozen = self._trained.is_frozen
            if self._traced is None or is_frozen != self._traced_frozen:
                function = tf.function(
                    lambda batch: tf.cast(self._forward(batch), tf.float32), autograph=False
                )
                with frozen.weights(is_frozen):
                    self._traced = function.get_concrete_function(_SIGNATURE)
                self._traced_frozen = is_frozen
            return self._traced


def _similar_lengths(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Rows are as long as their longest sequence, and attention's work grows with them."""
    order = np.argsort(-lengths, kind="stable")
    batches = (np.cumsum(lengths[order]) - 1) // _BATCH_TOKENS
    yield from np.split(order, np.flatnonzero(np.diff(batches)) + 1)
