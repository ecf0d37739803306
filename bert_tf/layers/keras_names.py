"""Lets Keras load a model with our layers before any of them has been imported.

Keras finds a class only in its own registry. Importing ours to fill that would import TensorFlow
along with `bert_tf`, so each name gets a stand-in, which its class replaces once it is imported.
"""

import dataclasses
import importlib
from typing import Any

CLASSES = """BertEncoder DenseEncoder BertPretrainer BertClassifier BertTagger BertReader
BertRelationClassifier BertSeq2Seq Embeddings SelfAttention EncoderBlock DecoderBlock Pooler
MaskedLMHead ClassificationHead"""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _StandIn:
    registry: dict[str, Any]
    name: str

    def from_config(self, config: dict[str, Any]) -> Any:
        importlib.import_module("bert_tf.layers.models")  # Registers every class.
        return self.registry[self.name].from_config(config)


def register(keras: Any) -> None:
    """Enters the stand-ins in Keras's registry. `bert_tf` calls it when Keras is imported."""
    registry = keras.saving.get_custom_objects()
    for name in CLASSES.split():
        registry.setdefault(f"bert_tf>{name}", _StandIn(registry, f"bert_tf>{name}"))
