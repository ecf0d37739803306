"""Runs a model without dropout, in Keras or in ONNX Runtime: every evaluation and prediction.

TensorFlow is imported only once a Keras model runs.
"""

import contextlib
import importlib.util
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.logs import progress_bar
from bert_tf.base.workers import usable_cores
from bert_tf.batching.packing import IGNORE_INDEX, Arrays, Shapes
from bert_tf.batching.sequences import Sequences, stop_if_abandoned

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.layers.base import Mode

USUAL_BATCH_SIZE = 8
GPU_BATCH_SIZE = 128  # A guess at what keeps a GPU busy, and fits in a small one.
_ONNX_BATCH_SIZE = 4  # The graph takes padded rows, and a few sorted ones have little padding.
# Batches are filled by tokens, so that all take about the same work and memory.
TOKENS_AN_EXAMPLE = 128

GRAPH_NAME = "bert"
# Our name for each input that an ONNX export may have: transformers', or in early ones our own.
_OUR_NAMES = {
    "attention_mask": "input_mask",
    "token_type_ids": "segment_ids",
    **{name: name for name in ("input_ids", "input_mask", "segment_ids")},
}
_ERRORS_ONLY = 3

_TRACING, _TF32 = threading.Lock(), threading.Lock()
_tf32_to_restore: list[bool] = []


class Forward(Protocol):
    """How padded sequences become a model's outputs.

    Each output has a row for each sequence. With `by_token` it has one for each token that the
    sequences' `token_targets` mark instead.
    """

    @property
    def by_token(self) -> bool: ...

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays: ...

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], mode: "Mode"
    ) -> dict[str, "tf.Tensor"]: ...


class Runner:
    """Runs a Keras model, with one graph for all shapes. Several threads may use one at once."""

    def __init__(self, forward: Forward, model: Any) -> None:
        self._forward, self.model = forward, model
        self._graphs: dict[tuple[str, ...], Any] = {}

    def run(
        self, sequences: Sequences, batch_size: int | None = None, title: str | None = None
    ) -> list[Arrays]:
        """Returns each sequence's rows of each output. A `title` gets a progress bar."""

        def run_batch(chosen: np.ndarray) -> Iterator[Arrays]:
            examples = sequences.take(chosen)
            outputs, rows = self.run_padded(examples), np.ones(len(chosen), int)
            if self._forward.by_token:
                rows = np.sum(examples["token_targets"] != IGNORE_INDEX, axis=1)
            for count, end in zip(rows, np.cumsum(rows), strict=True):
                yield {name: each[end - count : end] for name, each in outputs.items()}

        return map_batches(self.batches(sequences, batch_size), run_batch, title)

    def batches(self, sequences: Sequences, batch_size: int | None) -> list[np.ndarray]:
        """Returns the numbers of the sequences in each batch."""
        return batches_by_length(np.diff(sequences.starts), batch_size)

    def run_padded(self, examples: Arrays) -> Arrays:
        return self.run_packed(self._forward.pack(examples, Shapes()))

    def run_packed(self, batch: Arrays) -> Arrays:
        import tensorflow as tf

        stop_if_abandoned()
        try:
            with without_tf32():
                outputs = self._graph(batch)(tf.nest.map_structure(tf.constant, batch))
                return {name: tensor.numpy() for name, tensor in outputs.items()}
        except tf.errors.ResourceExhaustedError:
            raise UserError(
                "A batch does not fit in memory. Lower --eval_batch_size or --predict_batch_size."
            ) from None

    def _graph(self, batch: Arrays) -> Any:
        import tensorflow as tf

        from bert_tf.layers.base import INFERENCE

        forward, model, keys = self._forward, self.model, tuple(batch)

        def in_float32(inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            outputs = forward.outputs(model, inputs, INFERENCE)
            return {name: tf.cast(tensor, tf.float32) for name, tensor in outputs.items()}

        with _TRACING:
            if keys not in self._graphs:
                function = tf.function(in_float32, autograph=False)
                self._graphs[keys] = function.get_concrete_function(signature(batch))
            return self._graphs[keys]


def signature(batch: Mapping[str, Any]) -> dict[str, "tf.TensorSpec"]:
    """Describes a batch with every size left open, so that one trace serves all batches."""
    import tensorflow as tf

    return {key: tf.TensorSpec([None] * len(batch[key].shape), batch[key].dtype) for key in batch}


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """Keeps a GPU from rounding float32 products to TF32's 10 bits, until the last user leaves."""
    import tensorflow as tf

    with _TF32:
        _tf32_to_restore.append(tf.config.experimental.tensor_float_32_execution_enabled())
        tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _TF32:
            tf.config.experimental.enable_tensor_float_32_execution(_tf32_to_restore.pop())


def batches_by_length(lengths: np.ndarray, batch_size: int | None) -> list[np.ndarray]:
    """Groups sequences of similar lengths, since attention's work grows with a batch's longest."""
    if not batch_size:
        import tensorflow as tf

        batch_size = GPU_BATCH_SIZE if tf.config.get_visible_devices("GPU") else USUAL_BATCH_SIZE
    order = np.argsort(-lengths, kind="stable")
    batches = (np.cumsum(lengths[order]) - 1) // (batch_size * TOKENS_AN_EXAMPLE)
    return list(filter(len, np.split(order, np.flatnonzero(np.diff(batches)) + 1)))


def map_batches(
    batches: Sequence[np.ndarray],
    run_batch: Callable[[np.ndarray], Iterable[Arrays]],
    title: str | None = None,
) -> list[Arrays]:
    """Runs each batch of sequence numbers, and returns the results in the sequences' order."""
    results: dict[int, Arrays] = {}
    for chosen in progress_bar(title, batches, unit="batch") if title else batches:
        results.update(zip(chosen.tolist(), run_batch(chosen), strict=True))
    return [results[number] for number in range(len(results))]


class Session:
    """One of our ONNX files, loaded in ONNX Runtime."""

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
    """Runs an ONNX export in place of a Keras model."""

    def __init__(self, forward: ExportedForward, session: Session) -> None:
        super().__init__(forward, None)
        self._exported, self._session = forward, session

    def batches(self, sequences: Sequences, batch_size: int | None) -> list[np.ndarray]:
        if self._session.rounds_by_batch:
            return list(np.arange(len(sequences))[:, None])
        return super().batches(sequences, batch_size or _ONNX_BATCH_SIZE)

    def run_padded(self, examples: Arrays) -> Arrays:
        stop_if_abandoned()
        outputs = self._exported.outputs_of_export(self._session, examples)
        rows = len(next(iter(outputs.values())))
        return {**outputs, "loss": np.full(rows, np.nan, np.float32)}  # The graph has none.
