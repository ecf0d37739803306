"""Writes a graph as a SavedModel or as an ONNX file, loads it back and checks its outputs."""

import inspect
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays
from bert_tf.batching.windows import Texts
from bert_tf.checkpoints import google
from bert_tf.checkpoints.names import Weights
from bert_tf.checkpoints.source import ONNX_FILE
from bert_tf.export.exporter import Comparison, Exporter, Outputs, Signature
from bert_tf.onnx_graphs.graph import PaddedGraph
from bert_tf.runtime.sessions import ExportSession

_LARGEST_ONNX_BYTES = 2_100_000_000  # One protocol buffer.


def write_saved_model(exporter: Exporter[Any], folder: Path, from_text: bool) -> Comparison:
    """Writes the signature `ids` and, `from_text`, the task's own and `tokenize`."""

    def ids(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> Outputs:
        inputs = {"input_ids": input_ids, "input_mask": input_mask, "segment_ids": segment_ids}
        return exporter.from_ids(inputs)

    def tokenize(text: tf.Tensor) -> Outputs:
        found = exporter.tokenizer.encode(text)
        return {"ids": found.to_tensor(), "lengths": found.row_lengths()}

    root = tf.Module()
    root.weights = [variable.value for variable in exporter.runner.model.weights]
    signatures = {"ids": _trace(ids, [None, None], tf.int32)}
    functions = exporter.text_signatures() if from_text else []
    if from_text:
        root.tokenizer = exporter.tokenizer
        signatures |= {f.__name__: _trace(f, [None], tf.string) for f in (*functions, tokenize)}
    signatures["serving_default"] = signatures[functions[0].__name__ if from_text else "ids"]
    with google.for_tensorflow(folder) as plain:
        with google.writing(folder):
            tf.saved_model.save(root, str(plain), signatures)
        loaded = tf.saved_model.load(str(plain))

    comparison = exporter.compare_ids(lambda batch: loaded.signatures["ids"](**batch))
    for function in functions:
        probes = exporter.probes(len(inspect.signature(function).parameters))
        found = _run(loaded, function, probes)
        for expected, outputs in zip(exporter.expected(probes), found, strict=True):
            comparison.add(expected, exporter.comparable(outputs))
    if from_text:
        probes = exporter.probes(1)
        for (text,), outputs in zip(probes, _run(loaded, tokenize, probes), strict=True):
            comparison.add({"ids": np.array(exporter.task.tokenizer.encode(text), int)}, outputs)
    return comparison.checked()


def _trace(function: Signature, shape: list[None], dtype: tf.DType) -> Any:
    specs = [tf.TensorSpec(shape, dtype, name) for name in inspect.signature(function).parameters]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _run(loaded: Any, function: Signature, probes: list[Texts]) -> list[Arrays]:
    """Runs the signature that `function` became. Returns each probe's outputs, unpadded."""
    columns = zip(inspect.signature(function).parameters, zip(*probes, strict=True), strict=True)
    outputs = loaded.signatures[function.__name__](**{key: tf.constant(c) for key, c in columns})
    arrays = {}
    for name, tensor in outputs.items():
        is_text = tensor.dtype == tf.string
        arrays[name] = np.char.decode(tensor.numpy().astype(bytes)) if is_text else tensor.numpy()
    lengths = arrays.pop("lengths", None)
    return [
        {
            name: rows[n] if lengths is None else rows[n, : lengths[n]]
            for name, rows in arrays.items()
        }
        for n in range(len(probes))
    ]


def write_onnx(exporter: Exporter[Any], weights: Weights, folder: Path, int8: bool) -> Comparison:
    """Writes `model.onnx`. The float32 graph must pass the check even if int8 is wanted."""
    if 4 * exporter.runner.model.count_params() > _LARGEST_ONNX_BYTES:
        raise UserError("The model is over 2 GB, the limit of an ONNX file. Use saved_model.")
    path, template = folder / ONNX_FILE, exporter.task.tokenizer.vocabulary.template
    has_segments = exporter.task.config.type_vocab_size > 1 and bool(template.second_segment_id)

    def write(quantized: bool) -> Comparison:
        graph = PaddedGraph(exporter.task.config, weights, quantized, has_segments)
        exporter.to_onnx(graph)
        onnx.save(graph.build_whole(), path)
        onnx.checker.check_model(path)
        session = ExportSession(path)
        return exporter.compare_ids(lambda batch: session.run(batch, session.outputs))

    comparison = write(quantized=False).checked()
    return write(quantized=True).checked(math.inf) if int8 else comparison  # No bound suits all.
