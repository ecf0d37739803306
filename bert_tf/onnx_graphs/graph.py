"""Builds a graph of ONNX operators from a model's named weights.

Written this way and not converted, it has whole LayerNormalization, Gelu and Attention nodes, which
engines have fast kernels for. `parts.py` adds the encoder and the heads to it.
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import bert_tf
from bert_tf.checkpoints.names import Weights
from bert_tf.families.config import BertConfig

if TYPE_CHECKING:
    import onnx

GRAPH_NAME = "bert"
FLOAT, INT32, INT64, BOOL = 1, 6, 7, 9  # ONNX's numbers for these types.

_PLAIN_OPSET, _ATTENTION_OPSET = 20, 23  # The first with Gelu, and the first with Attention.
_OWN_DOMAIN = "com.microsoft"  # Of ONNX Runtime's own operators.
_INT8_STEPS, _ZERO = 127, np.uint8(128)
_SMALLEST_RANGE = np.float32(1e-12)  # So that a vector of zeros stays one.


class OnnxGraph:
    """A graph in which a tensor is known by its node's name. A subclass gives it its inputs.

    With `int8`, the blocks' products and the word embeddings are quantised. A `fused` graph is for
    ONNX Runtime: attention is one operator, and an int8 product is one of that engine's own.
    `shapes` has each weight that the graph has asked for, in that order.
    """

    # The ids are of rank 2. The segments and the positions need only broadcast to their shape.
    input_ids: str
    segment_ids: str | int
    position_ids: str
    is_token: str  # [sequences, length]
    is_query: str | None = None  # Marks the ids that a query stream predicts.

    def __init__(self, config: BertConfig, weights: Weights, int8: bool, fused: bool) -> None:
        self.config, self.int8, self.fused = config, int8, fused
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._weights = weights
        self._nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self._constants: dict[str, np.ndarray] = {}
        self._matrices: Weights = {}
        self.inputs: dict[str, tuple[int, Sequence[str | None]]] = {}
        self.outputs: dict[str, Sequence[str | int | None]] = {}
        self._rounded_inputs: dict[str, tuple[str, str]] = {}

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns its name. An input is another node's name, or a constant."""
        name = f"{kind}_{len(self._nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append((kind, names, name, attributes))
        return name

    def _constant(self, values: Any) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants[name] = np.asarray(values)
        return name

    def input(self, name: str, rank: int = 1, kind: int = INT32) -> str:
        """Makes the batch's entry of this name one of the graph's inputs."""
        self.inputs[name] = kind, [None] * rank
        return name

    def output(self, name: str, node: str, shape: Sequence[str | int | None]) -> None:
        self._nodes.append(("Identity", [node], name, {}))
        self.outputs[name] = shape

    def weight(self, name: str, *shape: int) -> np.ndarray:
        """Returns a weight. Zeros stand in for one that does not fit, which `shapes` then shows."""
        self.shapes[name] = shape
        found = self._weights.get(name)
        if found is None or found.shape != shape:
            return np.broadcast_to(np.float32(0), shape)
        return found.astype(np.float32, copy=False)

    def matrix(self, name: str, values: np.ndarray) -> str:
        """Adds a large constant. A shared layer's has the same name each time, and is kept once."""
        self._matrices[name] = values
        return name

    def build(self) -> tuple["onnx.ModelProto", Weights]:
        """Returns the model, and apart from it the matrices, which an engine takes uncopied."""
        from onnx import helper, numpy_helper

        graph = helper.make_graph(
            [helper.make_node(op, ins, [out], out, **more) for op, ins, out, more in self._nodes],
            GRAPH_NAME,
            [helper.make_tensor_value_info(n, *described) for n, described in self.inputs.items()],
            [helper.make_tensor_value_info(n, FLOAT, shape) for n, shape in self.outputs.items()],
            [numpy_helper.from_array(array, name) for name, array in self._constants.items()],
        )
        opset = _ATTENTION_OPSET if self.fused else _PLAIN_OPSET
        model = helper.make_model_gen_version(
            graph,
            opset_imports=[helper.make_opsetid("", opset)],
            producer_name="bert-tf",
            producer_version=bert_tf.__version__,
        )
        if self.fused:
            model.opset_import.add(domain=_OWN_DOMAIN, version=1)
        self._matrices = {n: np.ascontiguousarray(each) for n, each in self._matrices.items()}
        return model, self._matrices

    # What the layers are made of.

    @functools.cached_property
    def _grid_shape(self) -> str:
        return self.op("Shape", self.is_token)

    @functools.cached_property
    def length(self) -> str:
        return self.op("Gather", self._grid_shape, 1)

    @functools.cached_property
    def columns(self) -> str:
        """[length]: 0, 1, 2 and so on."""
        return self.op("Range", 0, self.length, 1)

    def in_rows(self, tokens: str, *sizes: int) -> str:
        """Lays [tokens, size] out with a row for each sequence, as [sequences, length, *sizes]."""
        return self.op("Reshape", tokens, self.op("Concat", self._grid_shape, sizes, axis=0))

    def as_tokens(self, rows: str) -> str:
        """Undoes `in_rows`, giving [tokens, hidden]."""
        return self.op("Reshape", rows, [-1, self.config.hidden_size])

    def as_float(self, node: str) -> str:
        return self.op("Cast", node, to=FLOAT)

    def normalize(self, tokens: str, scope: str, size: int | None = None) -> str:
        """Applies a LayerNorm to [tokens, size]."""
        names = ("gamma", "beta") if self.config.family.has_biases else ("gamma",)
        size, epsilon = size or self.config.hidden_size, float(self.config.layer_norm_eps)
        weights = (self.weight(f"{scope}LayerNorm/{name}", size) for name in names)
        return self.op("LayerNormalization", tokens, *weights, epsilon=epsilon)

    def dense(
        self,
        tokens: str,
        scope: str,
        inputs: int,
        units: int,
        exact: bool = False,
        bias: bool = True,
    ) -> str:
        """Applies a dense layer to [tokens, inputs]. If `exact`, quantisation leaves it alone."""
        # [units, inputs] is how transformers' files have it, so theirs need no copy.
        kernel = self.weight(f"{scope}/kernel", inputs, units).T
        biases = [self.weight(f"{scope}/bias", units)] if bias else []
        return self._product(tokens, f"{scope}/kernel", kernel, biases, exact)

    def joined_dense(
        self, tokens: str, scope: str, inputs: int, units: int, count: int
    ) -> list[str]:
        """Applies `count` layers without biases, whose kernels are stored side by side."""
        kernels = np.split(self.weight(f"{scope}/kernel", inputs, count * units).T, count)
        return [self._product(tokens, f"{scope}/kernel_{n}", k, []) for n, k in enumerate(kernels)]

    def _product(
        self,
        tokens: str,
        name: str,
        kernel: np.ndarray,
        biases: Sequence[np.ndarray],
        exact: bool = False,
    ) -> str:
        if exact or not self.int8:
            return self.op("Gemm", tokens, self.matrix(name, kernel), *biases, transB=1)
        # Seven bits: without VNNI, x86 adds two products in a register that saturates.
        rounded, steps = _rounded_rows(kernel, _INT8_STEPS // 2)
        tokens, ranges = self._rounded(tokens)
        factors, steps = (tokens, self.matrix(name, rounded.T)), steps[:, 0] / _INT8_STEPS
        if self.fused:
            scales = np.float32(1), steps
            product = self.op("MatMulIntegerToFloat", *factors, *scales, _ZERO, domain=_OWN_DOMAIN)
        else:
            product = self.op(
                "Mul", self.as_float(self.op("MatMulInteger", *factors, _ZERO)), steps
            )
        product = self.op("Mul", product, ranges)
        return self.op("Add", product, *biases) if biases else product

    def _rounded(self, tokens: str) -> tuple[str, str]:
        """Rounds each token to a byte by its own range. Returns the bytes and the ranges.

        ONNX's DynamicQuantizeLinear takes the range of the whole batch, and would make a text's
        result depend on the other texts and on the padding.
        """
        if tokens not in self._rounded_inputs:
            lowest = self.op("Neg", self.op("ReduceMin", tokens, [-1]))
            ranges = self.op("Max", self.op("ReduceMax", tokens, [-1]), lowest, _SMALLEST_RANGE)
            scaled = self.op("Mul", tokens, self.op("Reciprocal", ranges))
            rounded = self.op("QuantizeLinear", scaled, np.float32(1 / _INT8_STEPS), _ZERO)
            self._rounded_inputs[tokens] = rounded, ranges
        return self._rounded_inputs[tokens]

    def look_up(
        self, ids: str | int, name: str, entries: int, size: int, exact: bool = True
    ) -> str:
        """Gathers rows of a table of embeddings."""
        table = self.weight(name, entries, size)
        if exact or not self.int8:
            return self.op("Gather", self.matrix(name, table), ids)
        rounded, steps = _rounded_rows(table, _INT8_STEPS)
        rows = self.op("Gather", self.matrix(f"{name}/int8", rounded), ids)
        return self.op("Mul", self.as_float(rows), self.op("Gather", steps, ids))


class PackedGraph(OnnxGraph):
    """A graph for an engine, in which no padding goes through a dense layer.

    Its inputs are entries of a batch from `EngineRunner`: all the tokens, packed into one row.
    """

    def __init__(
        self,
        config: BertConfig,
        weights: Weights,
        int8: bool = False,
        fused: bool = False,
    ) -> None:
        super().__init__(config, weights, int8, fused)
        self.input_ids = self.input("input_ids", 2)
        self.segment_ids = self.input("segment_ids", 2) if config.family.reads_segments else 0
        self.position_ids = self.input("position_ids", 2)
        self.is_token = self.input("is_token", 2, BOOL)

    def in_rows(self, tokens: str, *sizes: int) -> str:
        return super().in_rows(self.op("Gather", tokens, self.input("token_positions", 2)), *sizes)

    def as_tokens(self, rows: str) -> str:
        return self.op("Gather", super().as_tokens(rows), self.input("grid_positions"))


class PaddedGraph(OnnxGraph):
    """A graph for an export, with one text a row. Its inputs have transformers' names.

    Unless it `has_segments`, all tokens are in the first segment, and `token_type_ids` is optional:
    only some tokenizers give it.
    """

    def __init__(
        self, config: BertConfig, weights: Weights, int8: bool, has_segments: bool
    ) -> None:
        super().__init__(config, weights, int8, fused=False)
        for name in ("input_ids", "attention_mask", "token_type_ids"):
            self.inputs[name] = INT64, ["batch", "length"]
        if not has_segments:  # An input with an initial value may be left out.
            self.inputs["token_type_ids"] = INT64, ["rows", "columns"]
            self._constants["token_type_ids"] = np.zeros((1, 1), np.int64)
        self.input_ids, self.segment_ids = "input_ids", "token_type_ids" if has_segments else 0
        self.is_token = self.op("Cast", "attention_mask", to=BOOL)
        self.position_ids = self.columns

    def row_starts(self) -> str:
        """[rows]: the position of each row's first token, counting along all rows."""
        return self.op("Range", 0, self.op("Size", self.input_ids), self.length)

    def build_whole(self) -> "onnx.ModelProto":
        """Returns the model with its matrices inside, as a file needs it."""
        from onnx import numpy_helper

        model, matrices = self.build()
        model.graph.initializer.extend(map(numpy_helper.from_array, matrices.values(), matrices))
        return model


def _rounded_rows(matrix: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns whole numbers within ±`steps`, and the size of each row's step [rows, 1]."""
    step = np.maximum(np.abs(matrix).max(1, keepdims=True), _SMALLEST_RANGE) / np.float32(steps)
    return np.round(matrix / step).astype(np.int8), step
