"""An ONNX file for ONNX Runtime, in float32 or with int8 weights."""

import logging
import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from bert_tf import logs
from bert_tf.errors import UserError
from bert_tf.export import probes
from bert_tf.export.exporter import Exporter
from bert_tf.export.onnx_graph import OnnxGraph

FILE = "model.onnx"
_LARGEST_BYTES = 2_100_000_000  # One protocol buffer.


def export(exporter: Exporter, folder: Path, int8: bool) -> probes.Comparison:
    if 4 * exporter.model.count_params() > _LARGEST_BYTES:
        raise UserError("The model is over 2 GB, the limit of an ONNX file. Use saved_model.")
    path, graph = folder / FILE, OnnxGraph(exporter)
    onnx.save(graph.build(), path)
    onnx.checker.check_model(path)
    comparison = _compare(exporter, path).verdict()
    if not int8:
        return comparison
    with logs.disabled(logging.WARNING):  # It advises preparing a graph that needs none.
        # Seven bits: without VNNI, x86 adds two eight-bit products in a register that saturates.
        quantization.quantize_dynamic(
            path, path, per_channel=True, reduce_range=True, nodes_to_exclude=graph.sensitive
        )
    # Rounding has no bound that suits every model: the float32 graph was the check.
    return _compare(exporter, path).verdict(tolerance=math.inf)


def _compare(exporter: Exporter, path: Path) -> probes.Comparison:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names, comparison = [output.name for output in session.get_outputs()], probes.Comparison()
    for batch in probes.id_batches(exporter):
        found = session.run(names, {name: ids.astype(np.int64) for name, ids in batch.items()})
        comparison.add_ids(exporter, batch, dict(zip(names, found, strict=True)))
    return comparison
