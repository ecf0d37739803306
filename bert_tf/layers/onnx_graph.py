"""Builds a graph of standard ONNX operators, to which each layer's `to_onnx` adds its own.

Written this way and not converted, it has whole LayerNormalization and Gelu nodes, which runtimes
have fast kernels for.
"""

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np

import bert_tf

if TYPE_CHECKING:
    import onnx

_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_OPSET = 20  # The first with Gelu.
_FLOAT, _INT64, _BOOL = 1, 7, 9  # ONNX's numbers for these types.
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

    def __init__(self, name: str, has_segments: bool) -> None:
        self._name, self._has_segments = name, has_segments
        self._nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self._constants: dict[str, np.ndarray] = {}
        self._outputs: dict[str, list[str | int]] = {}
        self.segment_ids = "token_type_ids" if has_segments else 0
        self.is_token = self.op("Cast", "attention_mask", to=_BOOL)
        bias = self.op("Where", self.is_token, np.float32(0), np.float32(-10000))
        self.attention_bias = self.op("Unsqueeze", bias, [1, 2])

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns its name. An input is another node's name, or a constant."""
        name = f"{kind}_{len(self._nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append((kind, names, name, attributes))
        return name

    def _constant(self, values: Any) -> str:
        array, label = np.asarray(values, order="C"), str(len(self._constants))
        if array.ndim == 2:  # Named by its content, so that a shared layer is stored once.
            label = f"{array.dtype}_{len(array)}_{hashlib.sha256(array.data).hexdigest()[:24]}"
        self._constants[f"constant_{label}"] = array
        return f"constant_{label}"

    def output(self, name: str, node: str, *shape: str | int) -> None:
        """Makes a node one of the graph's outputs. `shape` is what follows the batch dimension."""
        self._nodes.append(("Identity", [node], name, {}))
        self._outputs[name] = ["batch", *shape]

    def build(self) -> "onnx.ModelProto":
        """The finished model. Only this needs the onnx package."""
        from onnx import helper, numpy_helper

        inputs = {name: ["batch", "length"] for name in _INPUTS}
        if not self._has_segments:  # An input with an initial value may be left out.
            inputs["token_type_ids"] = ["rows", "columns"]
            self._constants["token_type_ids"] = np.zeros((1, 1), np.int64)
        graph = helper.make_graph(
            [
                helper.make_node(kind, ins, [out], out, **more)
                for kind, ins, out, more in self._nodes
            ],
            self._name,
            [helper.make_tensor_value_info(n, _INT64, shape) for n, shape in inputs.items()],
            [helper.make_tensor_value_info(n, _FLOAT, shape) for n, shape in self._outputs.items()],
            [numpy_helper.from_array(array, name) for name, array in self._constants.items()],
        )
        return helper.make_model_gen_version(
            graph,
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
        return self.op("Cast", node, to=_FLOAT)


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
