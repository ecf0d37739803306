"""What a family of models states: its architecture, its config keys and the names of its weights.

To add a family, copy `distilbert.py`, and list the new `Family` in `config.FAMILIES`.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

# From our name for a weight to transformers'. Ours is the one in Google's checkpoints, in every
# family. "{n}" stands for the number of a layer.
WeightNames = dict[str, str]

# The masked LM's output layer, where transformers stores it apart from the weights it is tied to.
UNTIED_WORDS = "cls.predictions.decoder.weight"
UNTIED_BIAS = "cls.predictions.decoder.bias"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """An architecture, and how transformers spells it. `bert_tf.layers` builds it from this."""

    model_type: str  # As in config.json.
    title: str  # For people.
    class_prefix: str  # "Bert" in "BertModel".

    # The architecture. Each default is as in BERT.
    has_segments: bool = True
    skips_positions: bool = False  # Positions count from one above the padding token's id.
    norm_placement: Literal["post", "pre"] = "post"  # "pre" adds "bert/encoder/LayerNorm" on top.
    shares_layers: bool = False  # One layer's weights, "layer_0", serve at every depth.
    pooler_activation: Literal["tanh", "relu"] = "tanh"
    has_pooler: bool = True  # If not, only a sequence classifier stores one, as part of its head.
    has_next_sentence: bool = True

    # The keys that differ from BERT's, with None for one that the family lacks, and the values
    # that transformers assumes for missing keys, where those differ.
    config_keys: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    config_defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    weight_prefix: str  # "bert" in "bert.pooler". An encoder without a head is stored without it.
    weight_names: WeightNames  # Heads that are missing here keep BERT's names.
    # These override `weight_names` in a sequence classifier.
    classifier_names: WeightNames = dataclasses.field(default_factory=dict)

    def architecture(self, bert_class: str) -> str:
        """The family's class in transformers that does the job of this one of BERT's."""
        if bert_class == "BertForPreTraining" and not self.has_next_sentence:
            bert_class = "BertForMaskedLM"
        return self.class_prefix + bert_class.removeprefix("Bert")


def dense(scope: str, module: str) -> WeightNames:
    """The names of a dense layer's weights."""
    return {f"{scope}/kernel": f"{module}.weight", f"{scope}/bias": f"{module}.bias"}


def norm(scope: str, module: str) -> WeightNames:
    """The names of a LayerNorm's weights."""
    return {f"{scope}/gamma": f"{module}.weight", f"{scope}/beta": f"{module}.bias"}


def output_layer(prefix: str, module: str) -> WeightNames:
    """The names of a `ClassificationHead`'s weights."""
    return {f"{prefix}output_weights": f"{module}.weight", f"{prefix}output_bias": f"{module}.bias"}


def within(scope: str, module: str, *parts: WeightNames) -> WeightNames:
    """The names of all the parts, under a scope of ours and a module of transformers'."""
    return {f"{scope}/{ours}": f"{module}.{part[ours]}" for part in parts for ours in part}
