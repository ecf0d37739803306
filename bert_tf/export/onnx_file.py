"""Writes an ONNX file, in float32 or with int8 weights, and checks it with ONNX Runtime."""

import math
from pathlib import Path

import onnx

from bert_tf.base.errors import UserError
from bert_tf.checkpoints.source import ONNX_FILE
from bert_tf.export.exporter import Comparison, Exporter
from bert_tf.layers.onnx_graph import Int8Graph, OnnxGraph
from bert_tf.runtime.runner import GRAPH_NAME, Session

_LARGEST_BYTES = 2_100_000_000  # One protocol buffer.


def export(exporter: Exporter, folder: Path, int8: bool) -> Comparison:
    """Writes `model.onnx`. The float32 graph must pass the check even if int8 is wanted."""
    if 4 * exporter.runner.model.count_params() > _LARGEST_BYTES:
        raise UserError("The model is over 2 GB, the limit of an ONNX file. Use saved_model.")
    comparison = _write(OnnxGraph, exporter, folder / ONNX_FILE).checked()
    if int8:  # No bound on rounding suits every model.
        comparison = _write(Int8Graph, exporter, folder / ONNX_FILE).checked(math.inf)
    return comparison


def _write(kind: type[OnnxGraph], exporter: Exporter, path: Path) -> Comparison:
    second_segment = exporter.task.tokenizer.vocabulary.template.second_segment_id
    graph = kind(GRAPH_NAME, exporter.task.config.type_vocab_size > 1 and bool(second_segment))
    exporter.to_onnx(graph)
    onnx.save(graph.build(), path)
    del graph  # It holds a copy of the weights, and the session is about to load another.
    onnx.checker.check_model(path)
    session = Session(path)
    return exporter.compare_ids(lambda batch: session.run(batch, session.outputs))
