"""Lets Keras load a model with our layers before any of them has been imported.

Keras finds a class only in its own registry. Importing ours to fill that would import TensorFlow
along with `bert_tf`, so each name gets a stand-in, which its class replaces once it is imported.
"""

import dataclasses
import importlib
from typing import Any

CLASSES = (
    *("BertEncoder", "BertPretrainer", "BertClassifier", "BertTagger", "BertReader", "BertSeq2Seq"),
    *("BertRelationClassifier", "DenseEncoder", "Embeddings", "SelfAttention", "EncoderBlock"),
    *("DecoderBlock", "Pooler", "MaskedLMHead", "ClassificationHead"),
)


@dataclasses.dataclass(frozen=True)
class _StandIn:
    name: str

    def from_config(self, config: dict[str, Any]) -> Any:
        return getattr(importlib.import_module("bert_tf.api.layers"), self.name).from_config(config)


def register(keras: Any) -> None:
    for name in CLASSES:
        keras.saving.get_custom_objects().setdefault(f"bert_tf>{name}", _StandIn(name))
