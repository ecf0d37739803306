"""Loads an ONNX graph into an inference engine: ONNX Runtime or OpenVINO.

Both packages report their use to their makers by default. Import them only through `import_engine`.
"""

import functools
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import startup
from bert_tf.base.errors import UserError
from bert_tf.base.workers import usable_cores
from bert_tf.batching.packing import Arrays
from bert_tf.onnx_graphs.graph import GRAPH_NAME, OnnxGraph

# Gives a graph's outputs for a batch. Several threads may call it at once.
Session = Callable[[Arrays], Arrays]

# Our name for each input that an ONNX export may have: transformers', or in early ones our own.
_OUR_NAMES = {
    "attention_mask": "input_mask",
    "token_type_ids": "segment_ids",
    **{name: name for name in ("input_ids", "input_mask", "segment_ids")},
}
_ERRORS_ONLY = 3


@functools.cache
def import_engine(name: str) -> Any:
    """Imports `onnxruntime` or `openvino`, so that it sends nothing anywhere."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It stays, since it may be read after the import.
    with startup.hiding_modules({"openvino_telemetry"}):  # OpenVINO then uses a stub.
        engine = importlib.import_module(name)
    if name == "onnxruntime":  # The program may have imported it before the variable was set.
        engine.disable_telemetry_events()
    return engine


def in_onnx_runtime(graph: OnnxGraph, threads: int | None = None) -> Session:
    from onnx import TensorProto, helper

    (model, matrices), options = graph.build(), import_engine("onnxruntime").SessionOptions()
    for name, matrix in matrices.items():  # Each poses as a file, and is read where it lies.
        kind = helper.np_dtype_to_tensor_dtype(matrix.dtype)
        outline = model.graph.initializer.add(name=name, data_type=kind, dims=matrix.shape)
        outline.data_location = TensorProto.EXTERNAL
        outline.external_data.add(key="location", value=name)
    contents = [matrix.reshape(-1).view(np.uint8) for matrix in matrices.values()]
    sizes = list(map(len, contents))
    options.add_external_initializers_from_files_in_memory(list(matrices), contents, sizes)
    options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    session = _start_onnx_runtime(model.SerializeToString(), options, threads)
    session.contents = contents  # They must last as long as it does.

    def run(batch: Arrays) -> Arrays:
        found = session.run(None, {name: batch[name] for name in graph.inputs})
        return dict(zip(graph.outputs, found, strict=True))

    return run


def _start_onnx_runtime(model: bytes, options: Any, threads: int | None = None) -> Any:
    options.log_severity_level = _ERRORS_ONLY
    options.intra_op_num_threads = threads or usable_cores()
    options.enable_mem_pattern = False  # It would keep a plan for every shape that it meets.
    # Idle threads would spin, and take the cores from tokenizing and from a server's requests.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return import_engine("onnxruntime").InferenceSession(
        model,
        options,
        providers=["CPUExecutionProvider"],
        # That fused kernel takes four times as long as the two that it replaces.
        disabled_optimizers=["SkipLayerNormFusion"],
    )


def in_openvino(graph: OnnxGraph, bfloat16: bool) -> Session:
    """On a CPU without instructions for `bfloat16`, OpenVINO computes in float32."""
    from onnx import helper

    (model, matrices), openvino = graph.build(), import_engine("openvino")
    for name, matrix in matrices.items():
        kind = helper.np_dtype_to_tensor_dtype(matrix.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, kind, matrix.shape))
    core = openvino.Core()
    read = core.read_model(model.SerializeToString())
    for parameter in read.get_parameters()[len(graph.inputs) :]:
        constant = openvino.op.Constant(matrices[parameter.friendly_name], shared_memory=True)
        parameter.output(0).replace(constant.output(0))
        read.remove_parameter(parameter)
    read.validate_nodes_and_infer_types()
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
        "INFERENCE_NUM_THREADS": usable_cores(),
    }
    compiled = core.compile_model(read, "CPU", settings)
    compiled.matrices = matrices  # They must last as long as it does.

    def run(batch: Arrays) -> Arrays:
        found = compiled.create_infer_request().infer([batch[name] for name in graph.inputs])
        return dict(zip(graph.outputs, found.values(), strict=True))

    return run


class ExportSession:
    """One of our ONNX files, loaded in ONNX Runtime."""

    def __init__(self, path: Path) -> None:
        options = import_engine("onnxruntime").SessionOptions()
        try:
            self._session = _start_onnx_runtime(path.read_bytes(), options)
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
