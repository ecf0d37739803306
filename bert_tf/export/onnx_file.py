"""An ONNX file for ONNX Runtime, in float32 or with int8 weights."""

import logging
import math
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from bert_tf import logs
from bert_tf.checkpoints.source import ONNX_FILE
from bert_tf.errors import UserError
from bert_tf.export import probes
from bert_tf.export.exporter import Exporter
from bert_tf.export.onnx_graph import OnnxGraph
from bert_tf.runtime.onnx_runner import INPUT_NAMES, Session

_LARGEST_BYTES = 2_100_000_000  # One protocol buffer.


def export(exporter: Exporter, folder: Path, int8: bool, input_names: str) -> probes.Comparison:
    if 4 * exporter.model.count_params() > _LARGEST_BYTES:
        raise UserError("The model is over 2 GB, the limit of an ONNX file. Use saved_model.")
    path, inputs, optional = folder / ONNX_FILE, dict(INPUT_NAMES[input_names]), None
    if input_names == "transformers" and exporter.task.config.type_vocab_size < 2:
        optional = inputs.pop("segment_ids")
    graph = OnnxGraph(exporter, inputs)
    onnx.save(graph.build(), path)
    onnx.checker.check_model(path)
    tolerance = probes.TOLERANCE
    if int8:
        _compare(exporter, path).verdict()
        tolerance = math.inf  # Rounding has no bound that suits every model.
        with logs.disabled(logging.WARNING):  # It advises preparing a graph that needs none.
            # Seven bits: without VNNI, x86 adds two products in a register that saturates.
            quantization.quantize_dynamic(
                path, path, per_channel=True, reduce_range=True, nodes_to_exclude=graph.sensitive
            )
    if optional:
        _accept_and_ignore(path, optional)
    return _compare(exporter, path).verdict(tolerance)


def _accept_and_ignore(path: Path, name: str) -> None:
    """For a model with no segments, some tokenizers give their ids and some do not."""
    model = onnx.load(path)
    kind = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["rows", "columns"])
    model.graph.input.append(kind)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((1, 1), np.int64), name))
    onnx.save(model, path)


def _compare(exporter: Exporter, path: Path) -> probes.Comparison:
    session, comparison = Session(path), probes.Comparison()
    for batch in probes.id_batches(exporter):
        comparison.add_ids(exporter, batch, session.run(batch, session.outputs))
    return comparison
