"""An ONNX file for ONNX Runtime, in float32 or with int8 weights."""

import math
from pathlib import Path

import numpy as np
import onnx

from bert_tf.base.errors import UserError
from bert_tf.checkpoints.source import ONNX_FILE
from bert_tf.export.exporter import Comparison, Exporter, probe_batches
from bert_tf.layers.onnx_graph import Int8Graph, OnnxGraph
from bert_tf.runtime.runner import INPUT_NAMES, Session

_LARGEST_BYTES = 2_100_000_000  # One protocol buffer.


def export(exporter: Exporter, folder: Path, int8: bool, input_names: str) -> Comparison:
    if 4 * exporter.model.count_params() > _LARGEST_BYTES:
        raise UserError("The model is over 2 GB, the limit of an ONNX file. Use saved_model.")
    path = folder / ONNX_FILE
    _write(OnnxGraph, exporter, input_names, path)
    comparison = _compare(exporter, path).verdict()
    if not int8:
        return comparison
    _write(Int8Graph, exporter, input_names, path)
    return _compare(exporter, path).verdict(math.inf)  # No bound on rounding suits every model.


def _write(graph: type[OnnxGraph], exporter: Exporter, input_names: str, path: Path) -> None:
    inputs, optional = dict(INPUT_NAMES[input_names]), None
    task = exporter.task
    second_segment = task.tokenizer.vocabulary.template.second_segment_id
    if input_names == "transformers" and (task.config.type_vocab_size < 2 or not second_segment):
        optional = inputs.pop("segment_ids")
    model = graph(exporter, inputs).build()
    if optional:
        _accept_and_ignore(model, optional)
    onnx.save(model, path)
    onnx.checker.check_model(path)


def _accept_and_ignore(model: onnx.ModelProto, name: str) -> None:
    """For a model with no segments, some tokenizers give their ids and some do not."""
    kind = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["rows", "columns"])
    model.graph.input.append(kind)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((1, 1), np.int64), name))


def _compare(exporter: Exporter, path: Path) -> Comparison:
    session, comparison = Session(path), Comparison()
    for batch in probe_batches(exporter):
        comparison.add_ids(exporter, batch, session.run(batch, session.outputs))
    return comparison
