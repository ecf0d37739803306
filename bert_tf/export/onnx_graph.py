"""BERT in standard ONNX operators.

Written out, not converted: it has whole LayerNormalization and Gelu nodes, which runtimes have
fast kernels for, and one product for the query, key and value.
"""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import bert_tf
from bert_tf.export.id_outputs import INPUT_NAMES, PADDING_LOGIT
from bert_tf.inference.trained import Trained

_OPSET = 20  # The first with Gelu.
_ACTIVATIONS: dict[str, tuple[str, dict[str, str]]] = {
    "gelu_erf": ("Gelu", {}),
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
    "relu": ("Relu", {}),
    "tanh": ("Tanh", {}),
    "linear": ("Identity", {}),
}


class OnnxGraph:
    """`sensitive` names the nodes that cost little and that quantisation should leave alone."""

    def __init__(self, trained: Trained) -> None:
        self._trained, self._config = trained, trained.files.config
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self.sensitive: list[str] = []

    def build(self) -> onnx.ModelProto:
        real = self._op("Cast", "input_mask", to=TensorProto.BOOL)
        penalty = self._op("Where", real, np.float32(0), np.float32(-10000))
        penalty = self._op("Unsqueeze", penalty, [1, 2])
        hidden, blocks = self._embeddings(), self._trained.encoder.blocks
        for block in blocks:
            only_cls = block is blocks[-1] and self._trained.task == "classify"
            hidden = self._block(block, hidden, penalty, only_cls)
        self._head(hidden, real)
        inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"])
            for name in INPUT_NAMES
        ]
        return helper.make_model_gen_version(
            helper.make_graph(self._nodes, "bert", inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            producer_name="bert-tf",
            producer_version=bert_tf.__version__,
        )

    def _op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is another node's name, or a constant. The node and its output share a name."""
        name = f"{kind}_{len(self._nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def _constant(self, values: Any) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def _output(self, name: str, node: str, *shape: str | int) -> str:
        self._nodes.append(helper.make_node("Identity", [node], [name], name))
        full_shape: list[str | int] = ["batch", *shape]
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, full_shape))
        return node

    def _dense(self, inputs: str, *layers: Any) -> str:
        kernel = np.concatenate([layer.kernel.numpy() for layer in layers], 1)
        bias = np.concatenate([layer.bias.numpy() for layer in layers])
        return self._op("Add", self._op("MatMul", inputs, kernel), bias)

    def _exact_dense(self, inputs: str, kernel: np.ndarray, bias: Any) -> str:
        self.sensitive.append(self._op("MatMul", inputs, kernel))
        return self._op("Add", self.sensitive[-1], bias.numpy())

    def _normalize(self, layer: Any, first: str, second: str) -> str:
        total, epsilon = self._op("Add", first, second), float(self._config.layer_norm_eps)
        scale, shift = layer.gamma.numpy(), layer.beta.numpy()
        return self._op("LayerNormalization", total, scale, shift, epsilon=epsilon)

    def _embeddings(self) -> str:
        layer = self._trained.encoder.embeddings
        length = self._op("Gather", self._op("Shape", "input_ids"), 1)
        words = self._op("Gather", layer.words.numpy(), "input_ids")
        segments = self._op("Gather", layer.segments.numpy(), "segment_ids")
        positions = self._op("Gather", layer.positions.numpy(), self._op("Range", 0, length, 1))
        self.sensitive += [segments, positions]
        return self._normalize(layer, self._op("Add", words, positions), segments)

    def _block(self, block: Any, hidden: str, penalty: str, only_cls: bool) -> str:
        heads, size = self._config.num_attention_heads, self._config.hidden_size
        attention = block.attention
        all_three = self._dense(hidden, attention.query, attention.key, attention.value)
        all_three = self._op("Reshape", all_three, [0, 0, 3 * heads, size // heads])
        all_three = self._op("Transpose", all_three, perm=[0, 2, 1, 3])
        query, key, value = (
            self._op("Slice", all_three, [start], [start + heads], [1])
            for start in range(0, 3 * heads, heads)
        )
        key = self._op("Transpose", key, perm=[0, 1, 3, 2])  # Runtimes fold it into the product.
        scores = self._op(
            "Mul", self._op("MatMul", query, key), np.float32((size // heads) ** -0.5)
        )
        context = self._op("MatMul", self._op("Softmax", self._op("Add", scores, penalty)), value)
        context = self._op(
            "Reshape", self._op("Transpose", context, perm=[0, 2, 1, 3]), [0, 0, size]
        )
        if only_cls:
            context, hidden = (self._op("Gather", each, [0], axis=1) for each in (context, hidden))
        first, second = block.attention_output, block.feed_forward_output
        hidden = self._normalize(first, self._dense(context, first.projection), hidden)
        kind, attributes = _ACTIVATIONS[self._config.hidden_act]
        wide = self._op(kind, self._dense(hidden, block.intermediate), **attributes)
        return self._normalize(second, self._dense(wide, second.projection), hidden)

    def _head(self, hidden: str, real: str) -> None:
        model, labels, task = self._trained.keras_model, self._trained.labels, self._trained.task
        if task == "answer":
            both = self._exact_dense(hidden, model.span.kernel.numpy().T, model.span.bias)
            for number, side in enumerate(("start", "end")):
                logits = self._op("Gather", both, number, axis=2)
                logits = self._op("Where", real, logits, np.float32(PADDING_LOGIT))
                self._output(f"{side}_logits", logits, "length")
                self._output(f"{side}_probabilities", self._op("Softmax", logits), "length")
        elif task in ("classify", "tag"):
            if task == "classify":
                pooler, first = (
                    model.encoder.pooler.projection,
                    self._op("Gather", hidden, 0, axis=1),
                )
                hidden = self._op(
                    "Tanh", self._exact_dense(first, pooler.kernel.numpy(), pooler.bias)
                )
            head = model.classifier if task == "classify" else model.tagger
            logits = self._exact_dense(hidden, head.kernel.numpy().T, head.bias)
            if not labels.names:
                self._output("score", self._op("Gather", logits, 0, axis=1))
                return
            shape: list[str | int] = [*["length"] * (task == "tag"), len(labels.names)]
            squash = "Sigmoid" if labels.problem_type == "multi_label" else "Softmax"
            self._output("logits", logits, *shape)
            self._output("probabilities", self._op(squash, logits), *shape)
        else:
            size = self._config.hidden_size
            weights = self._op("Unsqueeze", self._op("Cast", real, to=TensorProto.FLOAT), [2])
            total, count = (
                self._op("ReduceSum", each, [1], keepdims=0)
                for each in (self._op("Mul", hidden, weights), weights)
            )
            self._output("sequence_output", hidden, "length", size)
            self._output("mean_embedding", self._op("Div", total, count), size)
            self._output("cls_embedding", self._op("Gather", hidden, 0, axis=1), size)
