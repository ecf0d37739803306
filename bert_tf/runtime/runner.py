"""Runs a model without dropout. Every evaluation and every prediction goes through here."""

import importlib.util
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.logs import progress_bar
from bert_tf.base.workers import usable_cores
from bert_tf.batching import sequences
from bert_tf.batching.packing import IGNORE_INDEX, Arrays, Shapes
from bert_tf.batching.sequences import Sequences

if TYPE_CHECKING:
    import tensorflow as tf


USUAL_BATCH_SIZE = 8
GPU_BATCH_SIZE = 128  # A guess at what keeps a GPU busy, and fits in a small one.
# Batches are filled by tokens, so that all take about the same work and memory.
TOKENS_AN_EXAMPLE = 128
_TRACING = threading.Lock()


class Forward(Protocol):
    """How padded sequences become a model's outputs.

    Each output has a row for each sequence. With `by_token` it has one for each token that the
    sequences' `token_targets` mark instead.
    """

    by_token: bool

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays: ...

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]: ...


class Runner:
    """Several threads may use one at once."""

    def __init__(self, forward: Forward, model: Any) -> None:
        self._forward, self.model = forward, model
        self._graphs: dict[tuple[str, ...], Any] = {}

    def run(
        self, sequences: Sequences, batch_size: int | None = None, title: str | None = None
    ) -> list[Arrays]:
        """Each sequence's rows of each output, in their order. A `title` gets a progress bar."""
        batches = self.batches(sequences, batch_size)
        results: dict[int, Arrays] = {}
        for chosen in progress_bar(title, batches, unit="batch") if title else batches:
            examples = sequences.take(chosen)
            outputs = self.run_padded(examples)
            rows = np.ones(len(chosen), int)
            if self._forward.by_token:
                rows = np.sum(examples["token_targets"] != IGNORE_INDEX, axis=1)
            for number, count, end in zip(chosen.tolist(), rows, np.cumsum(rows), strict=True):
                results[number] = {name: each[end - count : end] for name, each in outputs.items()}
        return [results[number] for number in range(len(sequences))]

    def batches(self, sequences: Sequences, batch_size: int | None) -> list[np.ndarray]:
        """The numbers of the sequences in each batch."""
        return batches_by_length(np.diff(sequences.starts), batch_size or self.batch_size)

    @property
    def batch_size(self) -> int:
        """The one that suits the device."""
        return _batch_size_for_device()

    def run_padded(self, examples: Arrays) -> Arrays:
        return self.run_packed(self._forward.pack(examples, Shapes()))

    def run_packed(self, batch: Arrays) -> Arrays:
        import tensorflow as tf

        sequences.stop_if_abandoned()
        try:
            outputs = self._graph(batch)(tf.nest.map_structure(tf.constant, batch))
        except tf.errors.ResourceExhaustedError:
            raise UserError(
                "A batch does not fit in memory. Lower --eval_batch_size or --predict_batch_size."
            ) from None
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    def _graph(self, batch: Arrays) -> Any:
        import tensorflow as tf

        forward, model, keys = self._forward, self.model, tuple(batch)

        def in_float32(inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            outputs = forward.outputs(model, inputs, None)
            return {name: tf.cast(tensor, tf.float32) for name, tensor in outputs.items()}

        with _TRACING:
            if keys not in self._graphs:
                function = tf.function(in_float32, autograph=False)
                self._graphs[keys] = function.get_concrete_function(signature(batch))
            return self._graphs[keys]


def signature(batch: Mapping[str, Any]) -> dict[str, "tf.TensorSpec"]:
    """Every size is left open, so that one trace serves all batches."""
    import tensorflow as tf

    return {
        key: tf.TensorSpec([None] * len(array.shape), array.dtype) for key, array in batch.items()
    }


def _batch_size_for_device() -> int:
    import tensorflow as tf

    return GPU_BATCH_SIZE if tf.config.get_visible_devices("GPU") else USUAL_BATCH_SIZE


def batches_by_length(lengths: np.ndarray, batch_size: int | None) -> list[np.ndarray]:
    """Rows are as long as their longest sequence, and attention's work grows with them."""
    batch_tokens = (batch_size or _batch_size_for_device()) * TOKENS_AN_EXAMPLE
    order = np.argsort(-lengths, kind="stable")
    batches = (np.cumsum(lengths[order]) - 1) // batch_tokens
    return list(filter(len, np.split(order, np.flatnonzero(np.diff(batches)) + 1)))


# JOINED: Runs an ONNX export in place of a Keras model. It imports no TensorFlow.

GRAPH_NAME = "bert"
# For each scheme, what the graph calls the three inputs.
INPUT_NAMES = {
    "original": {name: name for name in ("input_ids", "input_mask", "segment_ids")},
    "transformers": {
        "input_ids": "input_ids",
        "input_mask": "attention_mask",
        "segment_ids": "token_type_ids",
    },
}
_OUR_NAMES = {theirs: ours for names in INPUT_NAMES.values() for ours, theirs in names.items()}
_ERRORS_ONLY = 3


class Session:
    """One of our ONNX files, under either scheme of names."""

    def __init__(self, path: Path) -> None:
        if not importlib.util.find_spec("onnxruntime"):
            raise UserError(f"{path} needs one more package to run: pip install onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        options.intra_op_num_threads = usable_cores()
        # Idle threads would spin, and take the cores from tokenizing and from a server's requests.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(
                path.read_bytes(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # Its errors share no narrower class.
            raise UserError(f"{path} is damaged ({error}). Export it again.") from None
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.outputs = [each.name for each in self._session.get_outputs()]
        about = self._session.get_modelmeta()
        # Early int8 exports came from ONNX Runtime's quantiser, which rounds by the range of a
        # whole batch. Only a sequence that runs alone gets its own result from them.
        self.rounds_by_batch = about.producer_name == "onnx.quantize"
        if not (about.graph_name == GRAPH_NAME and set(self._inputs) <= _OUR_NAMES.keys()):
            raise UserError(
                f"{path} was not written by bert-tf. Give the model that it was made from."
            )

    def run(self, examples: Arrays, outputs: list[str]) -> Arrays:
        feed = {name: examples[_OUR_NAMES[name]].astype(np.int64) for name in self._inputs}
        return dict(zip(outputs, self._session.run(outputs, feed), strict=True))


class ExportedForward(Forward, Protocol):
    def outputs_of_export(self, session: Session, examples: Arrays) -> Arrays: ...


class OnnxRunner(Runner):
    def __init__(self, forward: ExportedForward, session: Session) -> None:
        super().__init__(forward, None)
        self._exported, self._session = forward, session

    @property
    def batch_size(self) -> int:
        """The graph takes padded rows, and a small batch of sorted ones has little padding."""
        return 4

    def batches(self, sequences: Sequences, batch_size: int | None) -> list[np.ndarray]:
        if self._session.rounds_by_batch:
            return list(np.arange(len(sequences))[:, None])
        return super().batches(sequences, batch_size)

    def run_padded(self, examples: Arrays) -> Arrays:
        sequences.stop_if_abandoned()
        outputs = self._exported.outputs_of_export(self._session, examples)
        rows = len(next(iter(outputs.values())))
        return {**outputs, "loss": np.full(rows, np.nan, np.float32)}  # The graph has none.
