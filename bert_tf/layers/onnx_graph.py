"""Builds a graph of standard ONNX operators, to which each layer's `to_onnx` adds its own.

Written this way and not converted, it has whole LayerNormalization and Gelu nodes, which runtimes
have fast kernels for.
"""

import hashlib
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import bert_tf

_OPSET = 20  # The first with Gelu.
_INT8_STEPS = 127
_SMALLEST_RANGE = np.float32(1e-12)  # So that a vector of zeros stays one.
_ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "gelu_erf": ("Gelu", {}),
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
    "relu": ("Relu", {}),
    "tanh": ("Tanh", {}),
    "linear": ("Identity", {}),
}


class OnnxGraph:
    """A graph in float32, whose inputs [batch, length] have transformers' names.

    A tensor in the graph is known by its node's name. Unless it `has_segments`, all tokens are in
    the first segment, and `token_type_ids` is optional: only some tokenizers give it.
    """

    input_ids = "input_ids"
    _old: Any  # TRANSITIONAL
    is_token: str  # TRANSITIONAL

    def head_logits(self, inputs: str, head: Any) -> str:  # TRANSITIONAL
        return head.to_onnx(self, inputs)

    def _old_build(self) -> onnx.ModelProto:  # TRANSITIONAL
        (exporter, inputs), self._old = self._old, None
        hidden = exporter.encoder.to_onnx(self, exporter.reads_only_cls)
        exporter.add_onnx_head(self, hidden, self.is_token)
        model = self.build()
        if "segment_ids" not in inputs:
            del model.graph.input[-1], model.graph.initializer[-1]
        new = {"attention_mask": inputs["input_mask"], "token_type_ids": inputs.get("segment_ids")}
        for each in model.graph.input:
            each.name = new.get(each.name, each.name)
        for node in model.graph.node:
            node.input[:] = [new.get(each, each) for each in node.input]
        return model

    def __init__(self, name: Any, has_segments: Any) -> None:
        self._old = None if isinstance(name, str) else (name, has_segments)  # TRANSITIONAL
        if self._old:
            name, has_segments = "bert", "segment_ids" in has_segments
        self._name, self._has_segments = name, has_segments
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[object, TensorProto] = {}
        self._outputs: list[onnx.ValueInfoProto] = []
        self.segment_ids = "token_type_ids" if has_segments else 0
        self.is_token = self.op("Cast", "attention_mask", to=TensorProto.BOOL)
        bias = self.op("Where", self.is_token, np.float32(0), np.float32(-10000))
        self.attention_bias = self.op("Unsqueeze", bias, [1, 2])

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns its name. An input is another node's name, or a constant."""
        name = f"{kind}_{len(self._nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def _constant(self, values: Any) -> str:
        array, name = np.asarray(values, order="C"), f"constant_{len(self._constants)}"
        # Equal matrices are stored once, so that a shared layer takes its room once.
        key = (array.shape, hashlib.sha256(array.data).digest()) if array.ndim == 2 else name
        return self._constants.setdefault(key, numpy_helper.from_array(array, name)).name

    def output(self, name: str, node: str, *shape: str | int) -> None:
        """Makes a node one of the graph's outputs. `shape` is what follows the batch dimension."""
        self._nodes.append(helper.make_node("Identity", [node], [name], name))
        full_shape: list[str | int] = ["batch", *shape]
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, full_shape))

    def build(self) -> onnx.ModelProto:
        """The finished model."""
        if self._old:  # TRANSITIONAL
            return self._old_build()
        shapes = dict.fromkeys(
            ("input_ids", "attention_mask", "token_type_ids"), ["batch", "length"]
        )
        constants = list(self._constants.values())
        if not self._has_segments:  # An input with an initial value may be left out.
            shapes["token_type_ids"] = ["rows", "columns"]
            constants.append(numpy_helper.from_array(np.zeros((1, 1), np.int64), "token_type_ids"))
        inputs = [helper.make_tensor_value_info(n, TensorProto.INT64, shapes[n]) for n in shapes]
        return helper.make_model_gen_version(
            helper.make_graph(self._nodes, self._name, inputs, self._outputs, constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="bert-tf",
            producer_version=bert_tf.__version__,
        )

    def dense(self, inputs: str, *layers: Any) -> str:
        """Applies Keras dense layers as one product, with their outputs side by side."""
        kernel = np.concatenate([layer.kernel.numpy() for layer in layers], 1)
        bias = np.concatenate([layer.bias.numpy() for layer in layers])
        return self.op("Add", self._product(inputs, kernel), bias)

    def exact_dense(self, inputs: str, kernel: Any, bias: Any) -> str:
        """A dense layer that quantisation leaves alone."""
        return self.op("Add", self.op("MatMul", inputs, kernel), bias)

    def _product(self, inputs: str, kernel: np.ndarray) -> str:
        return self.op("MatMul", inputs, kernel)

    def word_vectors(self, table: np.ndarray) -> str:
        return self.op("Gather", table, self.input_ids)

    def activation(self, name: str, node: str) -> str:
        kind, attributes = _ACTIVATIONS[name]
        return self.op(kind, node, **attributes)

    def as_float(self, node: str) -> str:
        return self.op("Cast", node, to=TensorProto.FLOAT)


class Int8Graph(OnnxGraph):
    """The graph with the blocks' products and the word embeddings in int8.

    Each token is rounded by its own range. ONNX's DynamicQuantizeLinear takes the range of the
    whole batch, and would make a text's result depend on the other texts and on the padding.
    """

    def _product(self, inputs: str, kernel: np.ndarray) -> str:
        # Seven bits: without VNNI, x86 adds two products in a register that saturates.
        weights, weight_steps = _rounded(kernel, axis=0, steps=_INT8_STEPS // 2)
        ranges = self.op("ReduceMax", self.op("Abs", inputs), [-1])
        ranges = self.op("Max", ranges, _SMALLEST_RANGE)
        step, zero = np.float32(1 / _INT8_STEPS), np.uint8(128)
        rounded = self.op("QuantizeLinear", self.op("Div", inputs, ranges), step, zero)
        product = self.as_float(self.op("MatMulInteger", rounded, weights, zero))
        return self.op("Mul", self.op("Mul", product, weight_steps[0] * step), ranges)

    def word_vectors(self, table: np.ndarray) -> str:
        rounded, steps = map(super().word_vectors, _rounded(table, axis=1, steps=_INT8_STEPS))
        return self.op("Mul", self.as_float(rounded), steps)


def _rounded(matrix: np.ndarray, axis: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers within ±`steps`, and the size of a step for each vector along `axis`."""
    step = np.maximum(np.abs(matrix).max(axis, keepdims=True), _SMALLEST_RANGE) / np.float32(steps)
    return np.round(matrix / step).astype(np.int8), step
