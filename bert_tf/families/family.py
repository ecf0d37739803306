"""What a family of models states: its architecture, its config keys and the names of its weights.

To add a family, copy `distilbert.py`, and list the new `Family` in `registry.FAMILIES`.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from bert_tf.base.settings import KnownKeys

# From our name for a weight to transformers'. Ours is the one in Google's checkpoints, in every
# family. "{n}" stands for the number of a layer.
WeightNames = dict[str, str]
Json = dict[str, Any]
ObjectiveName = Literal["mlm+nsp", "mlm", "mlm+sop", "rtd", "plm"]

# The masked LM's output layer, where transformers stores it apart from the weights it is tied to.
UNTIED_WORDS = "cls.predictions.decoder.weight"
UNTIED_BIAS = "cls.predictions.decoder.bias"
# The job of a class that detects replaced tokens. BERT has none, and nor have most families.
DISCRIMINATOR = "BertForReplacedTokens"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenizerClass:
    """What one of transformers' tokenizer classes assumes where a model's files are silent."""

    name: str
    pair: str  # The layout of two texts. ":1" after a part is its segment.
    special_tokens: str  # cls, sep, unk, pad and mask, with spaces between them.
    hides_segments: bool = False  # It gives none unless asked, though pre-training had them.
    has_word_pieces: bool = False  # Its vocabulary is a vocab.txt.
    do_lower_case: bool = False
    # It strips accents, turns `` and '' into a quotation mark, and parts a digit from its comma.
    cleans_text: bool = False
    # fairseq's vocabularies have these tokens in place of so many of SentencePiece's first.
    first_tokens: tuple[str, ...] = ()
    replaced_pieces: int = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """An architecture, and how transformers spells it. Each default is as in BERT.

    `bert_tf.layers` and `bert_tf.onnx_graphs` both assemble the model from this.
    """

    model_type: str  # As in config.json.
    title: str  # For people.
    class_prefix: str  # "Bert" in "BertModel".
    class_names: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Irregular ones.
    tokenizer: TokenizerClass | None = None  # None is WordPiece, or all in tokenizer.json.

    # The embeddings.
    has_segments: bool = True
    has_positions: bool = True
    skips_positions: bool = False  # Positions count from one above the padding token's id.
    normalizes_embeddings: bool = True
    always_projects: bool = False  # Even if `embedding_size` is the hidden size.

    # The layers. `layers/attention.py` describes each kind of attention.
    attention: Literal["plain", "rotary", "biased", "disentangled", "relative"] = "plain"
    norm_placement: Literal["post", "pre"] = "post"  # "pre" adds "bert/encoder/LayerNorm" on top.
    skips_first_norm: bool = False  # The embeddings' norm also serves the first attention.
    shares_layers: bool = False  # `num_hidden_groups` layers serve all depths.
    is_gated: bool = False  # The feed-forward layer multiplies its activations by a gate.
    has_biases: bool = True  # In the dense layers and norms.
    has_attention_biases: bool = True

    # The heads.
    pooling: Literal["cls", "last"] = "cls"  # The token that a classifier reads.
    pooler_activation: Literal["tanh", "relu", "gelu_erf"] = "tanh"
    has_pooler: bool = True  # If not, only a sequence classifier stores one, as part of its head.
    pooler_classes: tuple[str, ...] = ()  # Other classes that store it, by BERT's names.
    pools_tokens: bool = False  # The pooler ends in a norm, and serves the tokens' heads too.
    has_masked_lm_transform: bool = True
    masked_lm_activation: str | None = None  # By default the layers'.
    has_query_stream: bool = False  # A token to predict is a learned query, which no token sees.
    objective: ObjectiveName = "mlm+nsp"  # What its published models were pre-trained with.

    # The fitted defaults of fine-tuning, as shares of BERT's learning rate and of its updates.
    rate_share: float = 1.0
    update_share: float = 1.0

    # The keys that differ from BERT's, with None for one that the family lacks, and the values
    # that transformers assumes for missing keys, where those differ. A field of `BertConfig` that
    # BERT lacks belongs to each family that has a default for it.
    config_keys: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    config_defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    other_keys: KnownKeys = dataclasses.field(default_factory=KnownKeys)
    # For what renaming cannot do. Each takes a config in BERT's spelling, and returns changes.
    read_config: Callable[[Json], Json] = lambda content: {}
    write_config: Callable[[Json], Json] = lambda content: {}
    size_config: Callable[[Json], Json] = lambda content: {}  # For a new model of one of `SIZES`.

    weight_prefix: str  # "bert" in "bert.pooler". An encoder without a head is stored without it.
    weight_names: WeightNames  # Heads that are missing here keep BERT's names.
    # These override `weight_names` in a sequence classifier.
    classifier_names: WeightNames = dataclasses.field(default_factory=dict)
    reader_names: WeightNames = dataclasses.field(default_factory=dict)  # Of the answers' head.
    # From a stored weight to the shape that it would have in BERT, and back with so many heads.
    read_weight: Callable[[str, np.ndarray], np.ndarray] = lambda name, array: array
    write_weight: Callable[[str, np.ndarray, int], np.ndarray] = lambda name, array, heads: array

    @property
    def reads_segments(self) -> bool:
        return self.has_segments or self.attention == "relative"

    @property
    def has_next_sentence(self) -> bool:
        return self.objective == "mlm+nsp"

    @property
    def has_pair_head(self) -> bool:
        """Whether transformers has a class of it that also judges a record's pair of texts."""
        return self.objective in ("mlm+nsp", "mlm+sop")

    def architecture(self, bert_class: str) -> str:
        """The family's class in transformers that does the job of this one of BERT's."""
        if bert_class == DISCRIMINATOR and bert_class not in self.class_names:
            bert_class = "BertModel"
        return self.class_names.get(bert_class, self.class_prefix + bert_class.removeprefix("Bert"))


def dense(scope: str, module: str) -> WeightNames:
    """The names of a dense layer's weights."""
    return {f"{scope}/kernel": f"{module}.weight", f"{scope}/bias": f"{module}.bias"}


def norm(scope: str, module: str) -> WeightNames:
    """The names of a LayerNorm's weights."""
    return {f"{scope}/gamma": f"{module}.weight", f"{scope}/beta": f"{module}.bias"}


def output_layer(prefix: str, module: str) -> WeightNames:
    """The names of a `ClassificationHead`'s weights."""
    return {f"{prefix}output_weights": f"{module}.weight", f"{prefix}output_bias": f"{module}.bias"}


def masked_lm(transform: str, layer_norm: str, bias: str, decoder: str) -> WeightNames:
    """The names of a `MaskedLMHead`'s weights, and of their tied copies in the `decoder`."""
    return {
        **dense("cls/predictions/transform/dense", transform),
        **norm("cls/predictions/transform/LayerNorm", layer_norm),
        "cls/predictions/output_bias": bias,
        UNTIED_WORDS: f"{decoder}.weight",
        **({} if bias == f"{decoder}.bias" else {UNTIED_BIAS: f"{decoder}.bias"}),
    }


def within(scope: str, module: str, *parts: WeightNames) -> WeightNames:
    """The names of all the parts, under a scope of ours and a module of transformers'."""
    return {f"{scope}/{ours}": f"{module}.{part[ours]}" for part in parts for ours in part}
