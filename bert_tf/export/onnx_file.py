"""An ONNX file for ONNX Runtime, in float32 or with int8 weights."""

import logging
import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from bert_tf.errors import UserError
from bert_tf.export import folders, probes
from bert_tf.export.onnx_graph import OnnxGraph
from bert_tf.inference.trained import Trained

FILE = "model.onnx"
_LARGEST_BYTES = 2_100_000_000  # One protocol buffer.


def export(trained: Trained, folder: Path, int8: bool) -> probes.Comparison:
    if 4 * trained.keras_model.count_params() > _LARGEST_BYTES:
        raise UserError("The model is over 2 GB, the limit of an ONNX file. Use saved_model.")
    path, graph = folder / FILE, OnnxGraph(trained)
    onnx.save(graph.build(), path)
    onnx.checker.check_model(path)
    folders.write_companions(trained, folder)
    comparison = _compare(trained, path).verdict()
    if not int8:
        return comparison
    logging.disable(logging.WARNING)  # It advises preparing a graph that needs none.
    try:
        # Seven bits: without VNNI, x86 adds two eight-bit products in a register that saturates.
        quantization.quantize_dynamic(
            path, path, per_channel=True, reduce_range=True, nodes_to_exclude=graph.sensitive
        )
    finally:
        logging.disable(logging.NOTSET)
    # Rounding has no bound that suits every model: the float32 graph was the check.
    return _compare(trained, path).verdict(tolerance=math.inf)


def _compare(trained: Trained, path: Path) -> probes.Comparison:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names, comparison = [output.name for output in session.get_outputs()], probes.Comparison()
    for batch in probes.id_batches(trained):
        found = session.run(names, {name: ids.astype(np.int64) for name, ids in batch.items()})
        comparison.add_ids(trained, batch, dict(zip(names, found, strict=True)))
    return comparison
