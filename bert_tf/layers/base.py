"""What all our Keras layers share: a config, named weights, initial values, and the mode."""

import collections
import contextlib
import dataclasses
import random
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import keras
import tensorflow as tf

from bert_tf.base import startup
from bert_tf.base.errors import name_some
from bert_tf.checkpoints import names
from bert_tf.families.config import BertConfig
from bert_tf.layers import kernels

serializable = keras.saving.register_keras_serializable(package="bert_tf")


@dataclasses.dataclass(frozen=True)
class Mode:
    """How our own loops run a forward pass. A model of your own gives Keras's `training` instead.

    `training` turns on what losses do only in training, such as smoothing labels. `dropout_seed`,
    a uint32 scalar, turns dropout on and decides its masks, so that a step can be repeated. `fuse`
    lets XLA compile the arithmetic between the matrix products, once for each shape.
    """

    training: bool = False
    dropout_seed: tf.Tensor | None = None
    fuse: bool = False

    @classmethod
    def for_update(cls, dropout_seed: tf.Tensor) -> Self:
        return cls(training=True, dropout_seed=dropout_seed, fuse=True)

    def child(self, number: int) -> Self:
        """The same mode for one of a layer's parts, with dropout masks of its own."""
        if self.dropout_seed is None:
            return self
        return dataclasses.replace(self, dropout_seed=kernels.child_seed(self.dropout_seed, number))


INFERENCE = Mode()


@contextlib.contextmanager
def seeded_initializers(seed: int | None = None) -> Iterator[None]:
    """Seeds the initialisers while a model is built.

    Keras seeds each of them from Python's own generator, which is then left as it was found.
    """
    with startup.keeping_random_state():
        if seed is not None:
            random.seed(seed)
        yield


class TokenDense(keras.layers.Dense):
    """Dense for [..., inputs], whose callers may add the bias in a kernel of their own."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.product(inputs) + self.bias if self.use_bias else self.product(inputs)

    def activated(self, inputs: tf.Tensor, activation: str, fuse: bool) -> tf.Tensor:
        return kernels.activate(self.product(inputs, fuse), self.bias, name=activation, fuse=fuse)

    def product(self, inputs: tf.Tensor, in_update: bool = False) -> tf.Tensor:
        """Multiplies by the kernel. oneDNN is slower for a batched product, or one with a bias."""
        tokens, kernel = (
            tf.reshape(inputs, [-1, inputs.shape[-1]]),
            tf.convert_to_tensor(self.kernel),
        )
        outputs = (kernels.dense_product if in_update else tf.matmul)(tokens, kernel)
        return tf.reshape(outputs, [*leading_sizes(inputs), self.units])

    def named_weights(self) -> dict[str, Any]:
        return {"kernel": self.kernel, **({"bias": self.bias} if self.use_bias else {})}


def leading_sizes(tensor: tf.Tensor) -> list[tf.Tensor]:
    """The sizes of all dimensions but the last."""
    return list(tf.unstack(tf.shape(tensor)))[:-1]


class BertLayer(keras.layers.Layer):
    """A layer whose weights follow from its config, so that it is built when it is made.

    `build_layers` makes them with `part`, `dense` and `weight`, which also name them for
    checkpoints. `skip_init` leaves weights that will be loaded at zero, which saves seconds.

    Users' `.keras` files find a weight by the names of the attributes and classes that lead to it,
    and a seed's initial weights depend on the order in which they are made. Change neither.
    """

    saved_arguments: ClassVar[tuple[str, ...]] = ()  # Those of `__init__`, for `get_config`.

    def __init__(self, config: BertConfig, *, skip_init: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config, self._skip_init = config, skip_init
        # Each part with its scope. Keras would track the parts in a plain list a second time.
        self._named_parts: collections.UserList[tuple[str, Any]] = collections.UserList()
        with keras.name_scope(self.name):
            self.build_layers()
        self.built = True

    def build_layers(self) -> None:
        raise NotImplementedError

    def part(
        self, layer_class: type[Any], name: str, scope: str | None = None, **options: Any
    ) -> Any:
        """Makes a sublayer. Its weights' names start with `scope`, or else with `name` and "/"."""
        options.setdefault("skip_init", self._skip_init)
        layer = layer_class(self.config, name=name, dtype=self.dtype_policy, **options)
        self._named_parts.append((f"{name}/" if scope is None else scope, layer))
        return layer

    def dense(
        self, name: str, inputs: int, units: int, scope: str | None = None, bias: bool = True
    ) -> TokenDense:
        """Makes a dense layer, named as a `part` is."""
        layer = TokenDense(
            units,
            use_bias=bias,
            kernel_initializer=self.initializer(),
            name=name,
            dtype=self.dtype_policy,
        )
        layer.build((None, inputs))
        self._named_parts.append((scope or f"{name}/", layer))
        return layer

    def weight(
        self, name: str, shape: tuple[int, ...], initializer: Any, **options: Any
    ) -> keras.Variable:
        """Makes a weight, by default one that stays float32 under mixed precision."""
        options = {"dtype": "float32", "autocast": False, **options}
        variable = self.add_weight(shape, initializer, name=name.rpartition("/")[2], **options)
        self._named_parts.append((name, variable))
        return variable

    def initializer(self) -> keras.Initializer:
        """Makes a weight's own initialiser. Weights that shared one would start out equal."""
        # Made in either case: it takes a seed, and later weights must not depend on `skip_init`.
        drawn = keras.initializers.TruncatedNormal(stddev=self.config.initializer_range)
        return keras.initializers.Zeros() if self._skip_init else drawn

    def add_layer_norm(self, scope: str = "", size: int | None = None) -> None:
        """Makes the weights for `normalize`."""
        shape, has_bias = (size or self.config.hidden_size,), self.config.family.has_biases
        self.gamma = self.weight(f"{scope}LayerNorm/gamma", shape, "ones")
        self.beta = self.weight(f"{scope}LayerNorm/beta", shape, "zeros") if has_bias else None

    def normalize(self, hidden: tf.Tensor, fuse: bool = False) -> tf.Tensor:
        epsilon = self.config.layer_norm_eps
        return kernels.normalize(hidden, self.gamma, self.beta, epsilon=epsilon, fuse=fuse)

    def add_dropout(self) -> None:
        """Makes the generator for `dropout_seed`."""
        self.seeds = keras.random.SeedGenerator()

    def dropout_seed(self, training: bool | None, mode: Mode) -> tf.Tensor | None:
        """The uint32 that decides a dropout mask, or None for no dropout.

        Under Keras's `fit` the mode has none, and the layer's own generator supplies it.
        """
        if mode.dropout_seed is not None or not training:
            return mode.dropout_seed
        state = tf.cast(self.seeds.next(), tf.int32)
        return tf.random.stateless_uniform([], state, None, None, tf.uint32)

    def named_weights(self) -> dict[str, Any]:
        """The weights by their names in checkpoints. Keras adds a LoRA adapter to its kernel."""
        weights: dict[str, Any] = {}
        for scope, part in self._named_parts:
            inner = part.named_weights() if isinstance(part, keras.Layer) else {"": part}
            weights |= {scope + name: weight for name, weight in inner.items()}
        return weights

    def get_config(self) -> dict[str, Any]:
        arguments = {name: getattr(self, name) for name in self.saved_arguments}
        return {**super().get_config(), "config": dataclasses.asdict(self.config), **arguments}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "config": BertConfig(**config["config"])})


class BertModel(BertLayer, keras.Model):
    """An encoder, alone or under a head.

    `skip_init` holds only for the encoder's embeddings and blocks, which every checkpoint has.
    """

    def __init__(self, config: BertConfig, *, skip_init: bool = False, **kwargs: Any) -> None:
        self._skip_encoder_init = skip_init
        super().__init__(config, **kwargs)

    def named_variables(self) -> dict[str, keras.Variable]:
        """The variables to train and to save, by their names in checkpoints.

        Raises unless each of the model's variables has exactly one name, here and in its family.
        """
        variables = self.named_weights()
        uses = collections.Counter(map(id, variables.values()))
        if faulty := [weight.path for weight in self.weights if uses[id(weight)] != 1]:
            raise ValueError(f"These variables need exactly one name each: {name_some(faulty)}.")
        names.check_translations(variables, self.config.family)
        return variables
