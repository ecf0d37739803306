"""What all of BERT's layers share: a config, saving, initial values and dropout seeds."""

import contextlib
import contextvars
import dataclasses
import random
from collections.abc import Iterator
from typing import Any, Self

import keras
import tensorflow as tf

from bert_tf.base import startup
from bert_tf.families.config import BertConfig
from bert_tf.layers import kernels

serializable = keras.saving.register_keras_serializable(package="bert_tf")
_TO_BE_LOADED = contextvars.ContextVar("to_be_loaded", default=False)
_START_AT_ZERO = contextvars.ContextVar("start_at_zero", default=False)


def truncated_normal(stddev: float) -> keras.Initializer:
    """A new object each time: weights that share one initializer start out equal."""
    return keras.initializers.TruncatedNormal(stddev=stddev)


@contextlib.contextmanager
def building(seed: int | None = None, to_be_loaded: bool = False) -> Iterator[None]:
    """Goes round the making of a model. `to_be_loaded` promises that its encoder will be filled.

    Keras seeds each initializer from Python's own generator, which is left as it was found.
    """
    token = _TO_BE_LOADED.set(to_be_loaded)
    try:
        with startup.keeping_random_state():
            if seed is not None:
                random.seed(seed)
            yield
    finally:
        _TO_BE_LOADED.reset(token)


@contextlib.contextmanager
def in_every_checkpoint() -> Iterator[None]:
    """In a model that is to be loaded, these layers start at zero: drawing Base takes seconds."""
    token = _START_AT_ZERO.set(_TO_BE_LOADED.get())
    try:
        yield
    finally:
        _START_AT_ZERO.reset(token)


class TokenDense(keras.layers.Dense):
    """Dense for [..., inputs], whose callers may add the bias in a kernel of their own."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.product(inputs) + self.bias

    def activated(self, inputs: tf.Tensor, name: str, fuse: bool) -> tf.Tensor:
        return kernels.activate(self.product(inputs), self.bias, name=name, fuse=fuse)

    def product(self, inputs: tf.Tensor) -> tf.Tensor:
        """One plain matrix product. oneDNN has slower code for a batched one, or with a bias."""
        outputs = tf.matmul(tf.reshape(inputs, [-1, inputs.shape[-1]]), self.kernel)
        return tf.reshape(outputs, [*leading_sizes(inputs), self.units])


def leading_sizes(tensor: tf.Tensor) -> list[tf.Tensor]:
    """The sizes of all dimensions but the last."""
    return list(tf.unstack(tf.shape(tensor)))[:-1]


class BertLayer(keras.layers.Layer):
    """A layer whose weights follow from its config, so that it is built when it is made."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        with keras.name_scope(self.name):
            self.build_layers()
        self.built = True

    def build_layers(self) -> None:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "config": dataclasses.asdict(self.config)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "config": BertConfig(**config["config"])})

    def part(self, layer_class: type[Any], name: str, **options: Any) -> Any:
        return layer_class(self.config, name=name, dtype=self.dtype_policy, **options)

    def initializer(self) -> keras.Initializer:
        # Made in either case, since it takes a seed, and later weights must not depend on that.
        drawn = truncated_normal(self.config.initializer_range)
        return keras.initializers.Zeros() if _START_AT_ZERO.get() else drawn

    def dense(self, name: str, inputs: int, units: int) -> TokenDense:
        layer = TokenDense(
            units, kernel_initializer=self.initializer(), name=name, dtype=self.dtype_policy
        )
        layer.build((None, inputs))
        return layer

    def float32_weight(
        self, name: str, shape: tuple[int, ...], initializer: Any, trainable: bool = True
    ) -> keras.Variable:
        """A weight that mixed precision does not cast when it is read."""
        return self.add_weight(
            shape, initializer, "float32", trainable=trainable, autocast=False, name=name
        )

    def layer_norm_weights(self) -> tuple[keras.Variable, keras.Variable]:
        shape = (self.config.hidden_size,)
        gamma = self.float32_weight("gamma", shape, "ones")
        return gamma, self.float32_weight("beta", shape, "zeros")


def dropout_seed(
    generator: keras.random.SeedGenerator, training: bool | None, seed: tf.Tensor | None
) -> tf.Tensor | None:
    """The uint32 that decides a dropout mask, or None for no dropout.

    The training loop gives a seed, so that a step can be repeated. Under Keras's `fit` there is
    none, and the layer's own generator supplies it.
    """
    if not training:
        return None
    if seed is not None:
        return seed
    state = tf.cast(generator.next(), tf.int32)
    return tf.random.stateless_uniform([], state, None, None, tf.uint32)
