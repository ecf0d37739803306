"""JOINED: say what this file does."""

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Family:
    """The tables go from BERT's spelling to the family's own.

    `weight_names` replaces parts of names, in order, and `classifier_names` goes before it in a
    sequence classifier. A config key whose name is None does not exist in the family.
    """

    title: str
    class_prefix: str
    weight_prefix: str
    weight_names: tuple[tuple[str, str], ...] = ()
    classifier_names: tuple[tuple[str, str], ...] = ()
    config_keys: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    # What transformers assumes for a key that is left out, where that is not as in BERT.
    config_defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    has_next_sentence: bool = False
    has_segments: bool = True
    # Without one of its own, the pooler is the first layer of a sequence classifier's head.
    has_pooler: bool = True
    pooler_activation: str = "tanh"
    # Whether positions count from one above the padding token's id.
    skips_positions: bool = False

    def architecture(self, bert_class: str) -> str:
        """The family's class in transformers that does the job of this one of BERT's."""
        if bert_class == "BertForPreTraining" and not self.has_next_sentence:
            bert_class = "BertForMaskedLM"
        return self.class_prefix + bert_class.removeprefix("Bert")
