"""BERT in standard ONNX operators.

Written out, not converted: it has whole LayerNormalization and Gelu nodes, which runtimes have
fast kernels for, and one product for the query, key and value.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import bert_tf
from bert_tf.export.exporter import Exporter
from bert_tf.runtime.runner import GRAPH_NAME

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
    """The graph in float32.

    `inputs` has the name that each input gets. Without `segment_ids`, all tokens have the first.
    """

    def __init__(self, exporter: Exporter, inputs: Mapping[str, str]) -> None:
        self._exporter, self._config, self._inputs = exporter, exporter.task.config, inputs
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def build(self) -> onnx.ModelProto:
        is_token = self.op("Cast", self._inputs["input_mask"], to=TensorProto.BOOL)
        penalty = self.op("Where", is_token, np.float32(0), np.float32(-10000))
        penalty = self.op("Unsqueeze", penalty, [1, 2])
        hidden, blocks = self._embeddings(), self._exporter.encoder.blocks
        for block in blocks:
            only_cls = block is blocks[-1] and self._exporter.reads_only_cls
            hidden = self._block(block, hidden, penalty, only_cls)
        self._exporter.add_onnx_head(self, hidden, is_token)
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"])
            for name in self._inputs.values()
        ]
        return helper.make_model_gen_version(
            helper.make_graph(self._nodes, GRAPH_NAME, inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="bert-tf",
            producer_version=bert_tf.__version__,
        )

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is another node's name, or a constant. The node and its output share a name."""
        name = f"{kind}_{len(self._nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def _constant(self, values: Any) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def output(self, name: str, node: str, *shape: str | int) -> None:
        """`shape` is what follows the batch dimension."""
        self._nodes.append(helper.make_node("Identity", [node], [name], name))
        full_shape: list[str | int] = ["batch", *shape]
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, full_shape))

    def _dense(self, inputs: str, *layers: Any) -> str:
        kernel = np.concatenate([layer.kernel.numpy() for layer in layers], 1)
        bias = np.concatenate([layer.bias.numpy() for layer in layers])
        return self.op("Add", self._product(inputs, kernel), bias)

    def _product(self, inputs: str, kernel: np.ndarray) -> str:
        return self.op("MatMul", inputs, kernel)

    def _word_vectors(self, table: np.ndarray) -> str:
        return self.op("Gather", table, "input_ids")

    def exact_dense(self, inputs: str, kernel: np.ndarray, bias: Any) -> str:
        """A dense layer that quantisation leaves alone."""
        return self.op("Add", self.op("MatMul", inputs, kernel), bias.numpy())

    def head_logits(self, inputs: str, head: Any) -> str:
        """What a `ClassificationHead` gives."""
        return self.exact_dense(inputs, head.kernel.numpy().T, head.bias)

    def activation(self, name: str, node: str) -> str:
        kind, attributes = _ACTIVATIONS[name]
        return self.op(kind, node, **attributes)

    def as_float(self, node: str) -> str:
        return self.op("Cast", node, to=TensorProto.FLOAT)

    def _normalize(self, layer: Any, first: str, second: str) -> str:
        total, epsilon = self.op("Add", first, second), float(self._config.layer_norm_eps)
        scale, shift = layer.gamma.numpy(), layer.beta.numpy()
        return self.op("LayerNormalization", total, scale, shift, epsilon=epsilon)

    def _embeddings(self) -> str:
        layer = self._exporter.encoder.embeddings
        length = self.op("Gather", self.op("Shape", "input_ids"), 1)
        words = self._word_vectors(layer.words.numpy())
        table = layer.positions.numpy()[self._config.position_offset :]
        positions = self.op("Gather", table, self.op("Range", 0, length, 1))
        if not self._config.family.has_segments:
            return self._normalize(layer, words, positions)
        segments = self.op("Gather", layer.segments.numpy(), self._inputs.get("segment_ids", 0))
        return self._normalize(layer, self.op("Add", words, positions), segments)

    def _block(self, block: Any, hidden: str, penalty: str, only_cls: bool) -> str:
        heads, size = self._config.num_attention_heads, self._config.hidden_size
        attention = block.attention
        all_three = self._dense(hidden, attention.query, attention.key, attention.value)
        all_three = self.op("Reshape", all_three, [0, 0, 3 * heads, size // heads])
        all_three = self.op("Transpose", all_three, perm=[0, 2, 1, 3])
        query, key, value = (
            self.op("Slice", all_three, [start], [start + heads], [1])
            for start in range(0, 3 * heads, heads)
        )
        key = self.op("Transpose", key, perm=[0, 1, 3, 2])  # Runtimes fold it into the product.
        scores = self.op("Mul", self.op("MatMul", query, key), np.float32((size // heads) ** -0.5))
        context = self.op("MatMul", self.op("Softmax", self.op("Add", scores, penalty)), value)
        context = self.op("Reshape", self.op("Transpose", context, perm=[0, 2, 1, 3]), [0, 0, size])
        if only_cls:
            context, hidden = (self.op("Gather", each, [0], axis=1) for each in (context, hidden))
        first, second = block.attention_output, block.feed_forward_output
        hidden = self._normalize(first, self._dense(context, first.projection), hidden)
        wide = self.activation(self._config.hidden_act, self._dense(hidden, block.intermediate))
        return self._normalize(second, self._dense(wide, second.projection), hidden)


class Int8Graph(OnnxGraph):
    """The graph with the blocks' products and the table of words in int8.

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

    def _word_vectors(self, table: np.ndarray) -> str:
        rounded, steps = map(super()._word_vectors, _rounded(table, axis=1, steps=_INT8_STEPS))
        return self.op("Mul", self.as_float(rounded), steps)


def _rounded(matrix: np.ndarray, axis: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers within ±`steps`, and the size of a step for each vector along `axis`."""
    step = np.maximum(np.abs(matrix).max(axis, keepdims=True), _SMALLEST_RANGE) / np.float32(steps)
    return np.round(matrix / step).astype(np.int8), step
