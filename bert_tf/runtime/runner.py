"""Runs a model without dropout, in Keras or in another engine: every evaluation and prediction.

TensorFlow is imported only once a Keras model runs.
"""

import contextlib
import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.logs import progress_bar
from bert_tf.base.workers import usable_cores
from bert_tf.batching.packing import IGNORE_INDEX, Arrays, Shapes, token_grid
from bert_tf.batching.sequences import Sequences, stop_if_abandoned
from bert_tf.runtime.sessions import ExportSession, Session

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.layers.base import Mode

USUAL_BATCH_SIZE = 8
GPU_BATCH_SIZE = 128  # A guess at what keeps a GPU busy, and fits in a small one.
_ENGINE_BATCH_SIZE = 4  # Small batches stay in the cache, and sorted ones have little padding.
# Batches are filled by tokens, so that all take about the same work and memory.
TOKENS_AN_EXAMPLE = 128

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

    has_losses = True
    threads = 1  # The batches that run side by side.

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

        return map_batches(self.batches(sequences, batch_size), run_batch, title, self.threads)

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
    threads: int = 1,
) -> list[Arrays]:
    """Runs each batch of sequence numbers, and returns the results in the sequences' order."""
    context, pool = contextvars.copy_context(), ThreadPoolExecutor(threads)

    def run(chosen: np.ndarray) -> list[tuple[int, Arrays]]:
        outputs = context.copy().run(lambda: list(run_batch(chosen)))  # It has a server's limits.
        return list(zip(chosen.tolist(), outputs, strict=True))

    try:
        found: Iterable[Any] = pool.map(run, batches) if threads > 1 else map(run, batches)
        if title:
            found = progress_bar(title, found, total=len(batches), unit="batch")
        results = dict(itertools.chain.from_iterable(found))
    finally:
        pool.shutdown(cancel_futures=True)
    return [results[number] for number in range(len(results))]


class EngineRunner(Runner):
    """Runs a task's graph in an inference engine, in place of a Keras model."""

    has_losses = False  # Each `loss` is NaN.

    def __init__(self, forward: Forward, session: Session) -> None:
        super().__init__(forward, None)
        self._session = session

    def batches(self, sequences: Sequences, batch_size: int | None) -> list[np.ndarray]:
        """Counts padding too, since attention sees every sequence at its batch's longest."""
        lengths, batches = np.diff(sequences.starts), []
        left = np.argsort(-lengths, kind="stable")
        while len(left):
            count = max(
                (batch_size or _ENGINE_BATCH_SIZE) * TOKENS_AN_EXAMPLE // lengths[left[0]], 1
            )
            batches.append(left[:count])
            left = left[count:]
        return batches

    def run_padded(self, examples: Arrays) -> Arrays:
        batch = self._forward.pack(examples, Shapes(flat=True))
        batch |= token_grid(examples, batch)
        batch["grid_positions"] = np.flatnonzero(batch["is_token"]).astype(np.int32)
        return self.run_packed(batch)

    def run_packed(self, batch: Arrays) -> Arrays:
        stop_if_abandoned()
        outputs = self._session(batch)
        rows = len(next(iter(outputs.values())))
        return {**outputs, "loss": np.full(rows, np.nan, np.float32)}


class Int8Runner(EngineRunner):
    """Gives each core its own batches in a large call: its many steps are too short to share."""

    def __init__(self, forward: Forward, on_all_cores: Session, on_one_core: Session) -> None:
        super().__init__(forward, on_all_cores)
        self._side_by_side = EngineRunner(forward, on_one_core)
        self._side_by_side.threads = usable_cores()

    def run(
        self, sequences: Sequences, batch_size: int | None = None, title: str | None = None
    ) -> list[Arrays]:
        if len(self.batches(sequences, batch_size)) < 2 * self._side_by_side.threads:
            return super().run(sequences, batch_size, title)
        return self._side_by_side.run(sequences, batch_size or _ENGINE_BATCH_SIZE // 2, title)


class ExportedForward(Forward, Protocol):
    def outputs_of_export(self, session: ExportSession, examples: Arrays) -> Arrays: ...


class ExportRunner(EngineRunner):
    """Runs an ONNX export, which takes its sequences padded and not packed."""

    def __init__(self, forward: ExportedForward, session: ExportSession) -> None:
        super().__init__(forward, functools.partial(forward.outputs_of_export, session))
        self._one_at_a_time = session.rounds_by_batch

    def batches(self, sequences: Sequences, batch_size: int | None) -> list[np.ndarray]:
        if self._one_at_a_time:
            return list(np.arange(len(sequences))[:, None])
        return super().batches(sequences, batch_size)

    def run_padded(self, examples: Arrays) -> Arrays:
        return self.run_packed(examples)
