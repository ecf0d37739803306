"""Dense layers for weights that no longer change, in bfloat16 on a CPU.

oneDNN rearranges a bfloat16 matrix for every product, which is half the time for a short text.
Its fused operation keeps the rearranged copy instead. TensorFlow picks that operation only for
constants, and a graph with BERT-Base's weights as constants needs 5 GB, so we name it ourselves.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator

import tensorflow as tf

_FROZEN = contextvars.ContextVar("frozen", default=False)

# oneDNN's names for the activations of a config.
_ACTIVATIONS = {
    "gelu_tanh": [b"GeluApproximate"],
    "gelu_erf": [b"GeluExact"],
    "relu": [b"Relu"],
    "tanh": [b"Tanh"],
    "linear": [],
}


@contextlib.contextmanager
def weights(promised: bool) -> Iterator[None]:
    """A graph traced meanwhile may keep the weights that it sees on its first run."""
    token = _FROZEN.set(promised and is_supported())
    try:
        yield
    finally:
        _FROZEN.reset(token)


def is_active() -> bool:
    return _FROZEN.get()


def dense(
    rows: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None = None, activation: str = "linear"
) -> tf.Tensor:
    if bias is None:
        bias = tf.zeros(kernel.shape[1], rows.dtype)
    value = tf.compat.v1.AttrValue
    attributes = {
        "T": value(type=rows.dtype.as_datatype_enum),
        "num_args": value(i=1),
        "fused_ops": value(list=value.ListValue(s=[b"BiasAdd", *_ACTIVATIONS[activation]])),
        "is_filter_const": value(b=True),
        "_kernel": value(s=b"MklNameChangeOp"),
    }
    inputs = [tf.convert_to_tensor(tensor) for tensor in (rows, kernel, bias)]
    operation = rows.graph.create_op(
        "_MklNativeFusedMatMul", inputs, name="dense", attrs=attributes
    )
    return operation.outputs[0]


@functools.cache
def is_supported() -> bool:
    """The operation is private to TensorFlow, and only some builds and CPUs have it."""
    probe = tf.function(lambda ones: dense(ones, ones), autograph=False)
    try:
        probe(tf.ones([2, 2], tf.bfloat16))
    except (tf.errors.OpError, ValueError):
        return False
    return True
