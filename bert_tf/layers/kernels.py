"""The arithmetic between the matrix products, as pure functions that XLA can fuse."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

Kernel = Callable[..., tf.Tensor]


def fused(kernel: Kernel) -> Kernel:
    """Compiles `kernel` and its gradient with XLA, each into few passes over memory.

    Positional arguments are tensors or None, and keyword arguments are constants. The gradient
    runs the kernel again instead of keeping its intermediate results. XLA compiles once for each
    shape, so only a caller that keeps its shapes few should pass `fuse=True`. The matrix products
    stay outside, where oneDNN runs them faster than XLA does.
    """
    forward = tf.function(kernel, jit_compile=True, autograph=False)

    @tf.function(jit_compile=True, autograph=False)
    def backward(upstream: tf.Tensor, *tensors: tf.Tensor, **constants: Any) -> list[Any]:
        given = [tensor for tensor in tensors if tensor is not None]
        floats = [tensor for tensor in given if tensor.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            output = kernel(*tensors, **constants)
        gradients = iter(tape.gradient(output, floats, upstream))
        return [next(gradients) if tensor.dtype.is_floating else None for tensor in given]

    @functools.wraps(kernel)
    def run(*tensors: tf.Tensor | None, fuse: bool, **constants: Any) -> tf.Tensor:
        if not fuse:
            return kernel(*tensors, **constants)

        def with_gaps(given: Iterable[tf.Tensor]) -> list[tf.Tensor | None]:
            left = iter(given)
            return [None if tensor is None else next(left) for tensor in tensors]

        @tf.custom_gradient
        def compiled(*inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], list[Any]]]:
            def gradient(upstream: tf.Tensor) -> list[Any]:
                return backward(tf.convert_to_tensor(upstream), *with_gaps(inputs), **constants)

            return forward(*with_gaps(map(tf.stop_gradient, inputs)), **constants), gradient

        return compiled(*(tf.convert_to_tensor(each) for each in tensors if each is not None))

    return run


@contextlib.contextmanager
def releasing_gradients() -> Iterator[None]:
    """Lets the graphs and weights of a training run be freed when it ends.

    `tf.custom_gradient` enters each use in a table that is never emptied. An entry holds its graph,
    and the graph holds the weights. TensorFlow has no public way to take one out.
    """
    from tensorflow.python.framework.ops import _gradient_registry

    entries = _gradient_registry._registry
    earlier = set(entries)
    try:
        yield
    finally:
        for name in entries.keys() - earlier:
            if name.startswith("CustomGradient"):
                del entries[name]


def dense_product(tokens: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """[tokens, inputs] times [inputs, units], with a faster gradient for a small model's kernels.

    Beside a side of 256 or less, oneDNN multiplies float32 matrices without copying them. It then
    reads down the columns of the wide one at half its speed, if its rows are a multiple of 4 KiB.
    """
    narrow, wide = sorted(kernel.shape)
    if kernel.dtype != tf.float32 or narrow > 256 or wide % 1024:
        return tf.matmul(tokens, kernel)

    @tf.custom_gradient
    def product(tokens: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            if kernel.shape[0] == wide:
                of_kernel = tf.matmul(tf.transpose(tokens), upstream)
            else:
                of_kernel = tf.transpose(tf.matmul(tf.transpose(upstream), tokens))
            return tf.matmul(upstream, kernel, transpose_b=True), of_kernel

        return tf.matmul(tokens, kernel), gradient

    return product(tokens, kernel)


def _scramble(bits: tf.Tensor) -> tf.Tensor:
    """MurmurHash3's finaliser: every bit of a uint32 changes every bit of the result."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * factor
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, 16))


def child_seed(seed: tf.Tensor, number: int) -> tf.Tensor:
    """Derives a dropout seed of its own for each part of a layer."""
    return seed * 0x2C9277B5 + (0x9E3779B9 * (number + 1)) % 2**32


def dropout(values: tf.Tensor, seed: tf.Tensor | None, rate: float) -> tf.Tensor:
    """Dropout whose mask is a hash of the seed and the index: no state to save or to share."""
    if seed is None or rate == 0:
        return values
    key = _scramble(seed)
    # An odd stride of its own keeps one seed's mask from being a shifted copy of another's.
    stride = tf.bitwise.bitwise_or(_scramble(key + 1), 1)
    # Index times stride. XLA stores a range as a constant, so each axis gets a short one.
    offsets = tf.constant(0, tf.uint32)
    for size in tf.unstack(tf.shape(values)):
        along_axis = tf.cast(tf.range(size), tf.uint32) * stride
        offsets = tf.expand_dims(offsets * tf.cast(size, tf.uint32), -1) + along_axis
    bits = _scramble(key + offsets)
    return tf.where(bits >= int(rate * 2**32), values / (1 - rate), tf.zeros_like(values))


def _layer_norm(
    values: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor | None, epsilon: float
) -> tf.Tensor:
    centred = values - tf.reduce_mean(values, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return _add_bias(centred * tf.math.rsqrt(variance + epsilon) * gamma, beta)


def _add_bias(values: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    values = tf.cast(values, tf.float32)
    return values if bias is None else values + tf.cast(bias, tf.float32)


def _gelu_tanh(x: tf.Tensor) -> tf.Tensor:
    return 0.5 * x * (1 + tf.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _gelu_erf(x: tf.Tensor) -> tf.Tensor:
    return 0.5 * x * (1 + tf.math.erf(x * math.sqrt(0.5)))


ACTIVATIONS: dict[str, Kernel] = {
    "gelu_tanh": _gelu_tanh,
    "gelu_erf": _gelu_erf,
    "relu": tf.nn.relu,
    "tanh": tf.tanh,
    "linear": tf.identity,
}


@fused
def activate(values: tf.Tensor, bias: tf.Tensor, *, name: str) -> tf.Tensor:
    return tf.cast(ACTIVATIONS[name](_add_bias(values, bias)), values.dtype)


@fused
def activate_gated(values: tf.Tensor, *, name: str) -> tf.Tensor:
    """Activates the first half of each vector, and multiplies it by the second (Shazeer 2020)."""
    inputs, gate = tf.split(tf.cast(values, tf.float32), 2, -1)
    return tf.cast(ACTIVATIONS[name](inputs) * gate, values.dtype)


@fused
def rotate(values: tf.Tensor, cos: tf.Tensor, sin: tf.Tensor) -> tf.Tensor:
    """Turns each dimension of a vector's first half together with its partner in the second."""
    first, second = tf.split(tf.cast(values, tf.float32), 2, -1)
    cos, sin = tf.stop_gradient(cos), tf.stop_gradient(sin)
    turned = tf.concat([first * cos - second * sin, second * cos + first * sin], -1)
    return tf.cast(turned, values.dtype)


def by_key(by_offset: tf.Tensor) -> tf.Tensor:
    """[rows, heads, queries, offsets] to [rows, heads, queries, keys], as in Dai et al. (2019).

    The offsets run from minus the length to the length. Read with one entry fewer to a line, each
    query's line starts one offset earlier than the last.
    """
    rows, heads, length, _ = tf.unstack(tf.shape(by_offset))
    flat = tf.reshape(by_offset, [rows, heads, -1])[:, :, length:]
    return tf.reshape(flat, [rows, heads, length, 2 * length])[..., :length]


@fused
def add_by_offset(scores: tf.Tensor, of_queries: tf.Tensor, of_keys: tf.Tensor | None) -> tf.Tensor:
    """Adds to each score what its query, and its key, has for the offset of the other."""
    scores += by_key(of_queries)
    return scores if of_keys is None else scores + tf.transpose(by_key(of_keys), [0, 1, 3, 2])


@fused
def attention_weights(
    scores: tf.Tensor,
    attention_mask: tf.Tensor,
    seed: tf.Tensor | None,
    *,
    scale: float,
    rate: float,
) -> tf.Tensor:
    """Scores [rows, heads, queries, keys] and a mask [rows, queries, keys] to probabilities."""
    penalty = tf.where(attention_mask[:, None], 0.0, -10000.0)
    weights = tf.nn.softmax(tf.cast(scores, tf.float32) * scale + penalty)
    return tf.cast(dropout(weights, seed, rate), scores.dtype)


@fused
def add_and_normalize(
    update: tf.Tensor,
    bias: tf.Tensor,
    residual: tf.Tensor,
    gamma: tf.Tensor,
    beta: tf.Tensor,
    seed: tf.Tensor | None,
    *,
    rate: float,
    epsilon: float,
) -> tf.Tensor:
    """How a post-norm sublayer ends: LayerNorm(residual + dropout(update + bias))."""
    total = dropout(_add_bias(update, bias), seed, rate) + tf.cast(residual, tf.float32)
    return tf.cast(_layer_norm(total, gamma, beta, epsilon), update.dtype)


@fused
def add_residual(
    update: tf.Tensor, bias: tf.Tensor, residual: tf.Tensor, seed: tf.Tensor | None, *, rate: float
) -> tf.Tensor:
    """How a pre-norm sublayer ends: residual + dropout(update + bias)."""
    total = dropout(_add_bias(update, bias), seed, rate) + tf.cast(residual, tf.float32)
    return tf.cast(total, update.dtype)


@fused
def normalize(
    values: tf.Tensor,
    gamma: tf.Tensor,
    beta: tf.Tensor,
    seed: tf.Tensor | None = None,
    *,
    epsilon: float,
    rate: float = 0,
) -> tf.Tensor:
    """dropout(LayerNorm(values)), computed in float32."""
    normalized = _layer_norm(tf.cast(values, tf.float32), gamma, beta, epsilon)
    return tf.cast(dropout(normalized, seed, rate), values.dtype)


@fused
def cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """logits [items, classes] in any precision and labels [items] to float32 losses [items]."""
    logits = tf.cast(logits, tf.float32)
    is_label = tf.range(tf.shape(logits)[-1]) == labels[:, None]
    return tf.reduce_logsumexp(logits, -1) - tf.reduce_sum(tf.where(is_label, logits, 0.0), -1)


@fused
def smoothed_cross_entropy(logits: tf.Tensor, labels: tf.Tensor, *, smoothing: float) -> tf.Tensor:
    """As `cross_entropy`, with that share of each label spread evenly over all the classes."""
    logits = tf.cast(logits, tf.float32)
    is_label = tf.cast(tf.range(tf.shape(logits)[-1]) == labels[:, None], tf.float32)
    shares = is_label * (1 - smoothing) + smoothing / logits.shape[-1]
    return tf.reduce_logsumexp(logits, -1) - tf.reduce_sum(shares * logits, -1)
