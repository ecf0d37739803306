"""Runs an ONNX export in place of a Keras model. It imports no TensorFlow."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import numpy as np

from bert_tf.data.packing import Arrays
from bert_tf.data.sequences import Sequences
from bert_tf.errors import UserError
from bert_tf.io.workers import usable_cores
from bert_tf.logs import progress_bar
from bert_tf.runtime.runner import Forward, Runner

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

    def __init__(self, path: Path, threads: int | None = None) -> None:
        if not importlib.util.find_spec("onnxruntime"):
            raise UserError(f"{path} needs one more package to run: pip install onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        options.intra_op_num_threads = threads or usable_cores()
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
        # Quantising replaces the producer's name, but not the graph's.
        about = self._session.get_modelmeta()
        self.is_quantised = about.producer_name == "onnx.quantize"
        if not (about.graph_name == GRAPH_NAME and set(self._inputs) <= _OUR_NAMES.keys()):
            raise UserError(
                f"{path} was not written by bert-tf. Give the model that it was made from."
            )
        # An int8 file's sequences run alone, and go faster side by side than with shared threads.
        self.one_threaded = Session(path, 1) if self.is_quantised and not threads else None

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

    def run(
        self, sequences: Sequences, batch_size: int | None = None, title: str | None = None
    ) -> list[Arrays]:
        """An int8 graph rounds by its whole batch's range, so there each sequence runs alone."""
        if not self._session.is_quantised:
            return super().run(sequences, batch_size, title)
        session = (len(sequences) > 1 and self._session.one_threaded) or self._session

        def alone(number: int) -> Arrays:
            return self._outputs(session, sequences.take(np.array([number])))

        with ThreadPoolExecutor(usable_cores()) as pool:
            outputs = pool.map(alone, range(len(sequences)))
            return list(progress_bar(title, outputs, total=len(sequences)) if title else outputs)

    def run_padded(self, examples: Arrays) -> Arrays:
        return self._outputs(self._session, examples)

    def _outputs(self, session: Session, examples: Arrays) -> Arrays:
        outputs = self._exported.outputs_of_export(session, examples)
        rows = len(next(iter(outputs.values())))
        return {**outputs, "loss": np.full(rows, np.nan, np.float32)}  # The graph has none.
