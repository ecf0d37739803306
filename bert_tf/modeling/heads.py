"""The parts that the tasks' heads share."""

from typing import Any

import keras
import tensorflow as tf

from bert_tf.config import BertConfig
from bert_tf.modeling import kernels
from bert_tf.modeling.base import BertLayer, dropout_seed, serializable, truncated_normal


@serializable
class ClassificationHead(BertLayer):
    """Vectors [..., hidden] to float32 logits [..., num_labels].

    The defaults are the original classifier's. `input_size` is for vectors of another size.
    """

    def __init__(
        self,
        config: BertConfig,
        num_labels: int,
        dropout_prob: float = 0.1,
        initializer_range: float = 0.02,
        input_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        self.num_labels = num_labels
        self.dropout_prob = dropout_prob
        self.initializer_range = initializer_range
        self.input_size = input_size or config.hidden_size
        super().__init__(config, **kwargs)

    def make_parts(self) -> None:
        shape = (self.num_labels, self.input_size)
        initializer = truncated_normal(self.initializer_range)
        self.kernel = self.float32_weight("output_weights", shape, initializer)
        self.bias = self.float32_weight("output_bias", shape[:1], "zeros")
        self.seeds = keras.random.SeedGenerator()

    def call(
        self, vectors: tf.Tensor, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        seed = dropout_seed(self.seeds, training, seed)
        vectors = kernels.dropout(tf.cast(vectors, tf.float32), seed, self.dropout_prob)
        return tf.matmul(vectors, self.kernel, transpose_b=True) + self.bias

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_labels": self.num_labels,
            "dropout_prob": self.dropout_prob,
            "initializer_range": self.initializer_range,
            "input_size": self.input_size,
        }


class LabellingModel(BertLayer, keras.Model):
    """An encoder under a head with `num_labels` outputs."""

    def __init__(self, config: BertConfig, num_labels: int, **kwargs: Any) -> None:
        self.num_labels = num_labels
        super().__init__(config, **kwargs)

    def labelling_head(self, name: str) -> Any:
        rate = self.config.classifier_dropout
        return self.part(ClassificationHead, name, num_labels=self.num_labels, dropout_prob=rate)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "num_labels": self.num_labels}
