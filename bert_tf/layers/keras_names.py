"""Lets Keras load a model with our layers before any of them has been imported.

Keras finds a class only in its own registry. Importing ours to fill that would import TensorFlow
along with `bert_tf`, so each name gets a stand-in, which its class replaces once it is imported.
"""

import dataclasses
import importlib
from typing import Any

CLASSES = {
    "blocks": ("SelfAttention", "EncoderBlock", "DecoderBlock"),
    "encoder": ("Embeddings", "Pooler", "BertEncoder", "DenseEncoder"),
    "heads": ("ClassificationHead", "MaskedLMHead"),
    "models": (
        *("BertPretrainer", "BertClassifier", "BertTagger", "BertRelationClassifier"),
        *("BertReader", "BertSeq2Seq"),
    ),
}


@dataclasses.dataclass(frozen=True)
class _StandIn:
    module: str
    name: str

    def from_config(self, config: dict[str, Any]) -> Any:
        module = importlib.import_module(f"bert_tf.layers.{self.module}")
        return getattr(module, self.name).from_config(config)


def register(keras: Any) -> None:
    """Enters the stand-ins in Keras's registry. `bert_tf` calls it when Keras is imported."""
    for module, names in CLASSES.items():
        for name in names:
            keras.saving.get_custom_objects().setdefault(f"bert_tf>{name}", _StandIn(module, name))
