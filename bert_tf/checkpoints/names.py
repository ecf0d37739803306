"""The names of weights. They travel as arrays under Google's names and in Google's shapes."""

import dataclasses
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.families.config import bert_classes
from bert_tf.families.family import Family

Weights = dict[str, np.ndarray]

MOMENT_SUFFIXES = ("/adam_m", "/adam_v")
STEP_NAME = "global_step"
POOLER = "bert/pooler/"
NEXT_SENTENCE = "cls/seq_relationship/"
EMBEDDING = "embedding/"  # The dense layers that follow pooling.
DECODER = "decoder/"  # What follows it is named as in a BERT with a masked-LM head.
WORDS = "bert/embeddings/word_embeddings"
POSITIONS = "bert/embeddings/position_embeddings"
WORD_BIAS = "cls/predictions/output_bias"
# The masked LM's last matrix. It is left among the weights only where it is not that of the words.
UNTIED_WORDS = "cls.predictions.decoder.weight"


class WeightName(NamedTuple):
    """`attribute` leads from a Keras layer to the variable."""

    attribute: str
    google: str
    hugging_face: str


@dataclasses.dataclass(frozen=True)
class Head:
    """How a task's own weights are stored. Finding the first of `names` identifies the head.

    `architectures` are BERT's classes in transformers that have it, the usual one first.
    `labelled` has Google's names for the weights with a row for each label.
    """

    architectures: tuple[str, ...]
    names: tuple[WeightName, ...] = ()
    labelled: tuple[str, ...] = ()

    def is_named_by(self, head_config: dict[str, Any]) -> bool:
        return bool(set(self.architectures) & bert_classes(head_config))

    def is_in(self, weights: Weights) -> bool:
        return bool(self.names) and self.names[0].google in weights


def dense_names(attribute: str, scope: str) -> list[WeightName]:
    dotted = scope.replace("/", ".")
    return [
        WeightName(f"{attribute}.kernel", f"{scope}/kernel", f"{dotted}.weight"),
        WeightName(f"{attribute}.bias", f"{scope}/bias", f"{dotted}.bias"),
    ]


def layer_norm_names(attribute: str, scope: str) -> list[WeightName]:
    dotted = scope.replace("/", ".")
    return [
        WeightName(f"{attribute}.gamma", f"{scope}/LayerNorm/gamma", f"{dotted}.LayerNorm.weight"),
        WeightName(f"{attribute}.beta", f"{scope}/LayerNorm/beta", f"{dotted}.LayerNorm.bias"),
    ]


def output_names(attribute: str, google_prefix: str, module: str) -> tuple[WeightName, WeightName]:
    """Those of a `ClassificationHead`, which is `module` in transformers."""
    return (
        WeightName(f"{attribute}.kernel", f"{google_prefix}output_weights", f"{module}.weight"),
        WeightName(f"{attribute}.bias", f"{google_prefix}output_bias", f"{module}.bias"),
    )


def _table(attribute: str, name: str) -> WeightName:
    return WeightName(
        f"embeddings.{attribute}", f"bert/embeddings/{name}", f"bert.embeddings.{name}.weight"
    )


_SEGMENTS = _table("segments", "token_type_embeddings")
_WORDS = _table("words", "word_embeddings")
_EMBEDDINGS = [
    _WORDS,
    _SEGMENTS,
    _table("positions", "position_embeddings"),
    *layer_norm_names("embeddings", "bert/embeddings"),
]
_ENCODER = [*_EMBEDDINGS, *dense_names("pooler.projection", "bert/pooler/dense")]


def _attention_names(attribute: str, scope: str) -> list[WeightName]:
    return [
        *dense_names(f"{attribute}.query", f"{scope}/self/query"),
        *dense_names(f"{attribute}.key", f"{scope}/self/key"),
        *dense_names(f"{attribute}.value", f"{scope}/self/value"),
        *dense_names(f"{attribute}_output.projection", f"{scope}/output/dense"),
        *layer_norm_names(f"{attribute}_output", f"{scope}/output"),
    ]


_BLOCK = [
    *_attention_names("attention", "attention"),
    *dense_names("intermediate", "intermediate/dense"),
    *dense_names("feed_forward_output.projection", "output/dense"),
    *layer_norm_names("feed_forward_output", "output"),
]
_DECODER_BLOCK = [*_BLOCK, *_attention_names("cross_attention", "crossattention")]
MASKED_LM = (
    *dense_names("masked_lm.transform", "cls/predictions/transform/dense"),
    *layer_norm_names("masked_lm", "cls/predictions/transform"),
    WeightName("masked_lm.bias", WORD_BIAS, "cls.predictions.bias"),
)


def in_decoder(entries: Iterable[WeightName]) -> list[WeightName]:
    return [WeightName(a, DECODER + google, f"decoder.{theirs}") for a, google, theirs in entries]


def _block_names(number: int, block: Sequence[WeightName] = _BLOCK) -> list[WeightName]:
    return [
        WeightName(
            attribute,
            f"bert/encoder/layer_{number}/{google}",
            f"bert.encoder.layer.{number}.{hugging_face}",
        )
        for attribute, google, hugging_face in block
    ]


def _decoder_block_names(number: int) -> list[WeightName]:
    return in_decoder(_block_names(number, _DECODER_BLOCK))


def encoder_of(model: Any) -> Any:
    """A model with a head keeps its encoder as `encoder`."""
    return getattr(model, "encoder", model)


def named_variables(model: Any, head: Head) -> dict[str, Any]:
    """The Keras variables of an encoder and its head, by Google's names."""
    encoder = encoder_of(model)
    parts: list[tuple[Any, Sequence[WeightName]]] = [(encoder, _ENCODER)]
    parts += [(block, _block_names(n)) for n, block in enumerate(encoder.blocks)]
    if decoder := getattr(model, "decoder", None):
        own = [n for n in _EMBEDDINGS if n is not _WORDS or not model.config.shares_embeddings]
        parts.append((decoder, in_decoder(own)))
        parts += [(block, _decoder_block_names(n)) for n, block in enumerate(decoder.blocks)]
    parts.append((model, head.names))
    return {
        name.google: operator.attrgetter(name.attribute)(layer)
        for layer, names in parts
        for name in names
        if name is not _SEGMENTS or encoder.config.family.has_segments
    }


def _candidates(name: str, heads: Sequence[Head]) -> list[WeightName]:
    """The entries that may have this name, in either spelling."""
    if block := re.match(r"(decoder[./])?bert[./]encoder[./]layer[._](\d+)", name):
        return _decoder_block_names(int(block[2])) if block[1] else _block_names(int(block[2]))
    return [*_ENCODER, *in_decoder(_EMBEDDINGS), *(entry for head in heads for entry in head.names)]


def is_known(name: str, heads: Sequence[Head]) -> bool:
    return any(entry.google == name for entry in _candidates(name, heads))


def to_hugging_face(weights: Weights, heads: Sequence[Head]) -> Weights:
    """An unknown name stays."""
    converted = {}
    for name, array in weights.items():
        matches = (entry.hugging_face for entry in _candidates(name, heads) if entry.google == name)
        stored = array.T if name.endswith("/kernel") else array
        converted[next(matches, name)] = np.asarray(stored, order="C")
    return converted


def from_hugging_face(weights: Weights, heads: Sequence[Head]) -> Weights:
    """A name that several heads use goes to the first. An unknown one stays, to be reported."""
    converted = {}
    for stored_name, array in weights.items():
        name = stored_name.replace("LayerNorm.gamma", "LayerNorm.weight")
        name = name.replace("LayerNorm.beta", "LayerNorm.bias")
        matches = (entry for entry in _candidates(name, heads) if entry.hugging_face == name)
        name = next((entry.google for entry in matches), name)
        converted[name] = array.T if name.endswith("/kernel") else array
    for half in ("", "decoder."):
        converted.pop(f"{half}bert.embeddings.position_ids", None)  # 0, 1, 2, ...: not a weight.
    for copy, name in (
        (UNTIED_WORDS, WORDS),
        ("cls.predictions.decoder.bias", WORD_BIAS),
        ("decoder.cls.predictions.decoder.weight", DECODER + WORDS),
        ("decoder.cls.predictions.decoder.bias", DECODER + WORD_BIAS),
    ):
        # Tied weights are stored under either name, or both.
        if copy in converted and np.array_equal(
            converted.setdefault(name, converted[copy]), converted[copy]
        ):
            del converted[copy]
    return converted


def is_training_state(name: str) -> bool:
    return name == STEP_NAME or name.endswith(MOMENT_SUFFIXES)


def is_head(name: str) -> bool:
    """Whether a checkpoint may lack it. Some published encoders come without the pooler."""
    return not name.startswith("bert/") or name.startswith(POOLER)


NUM_MARKERS = 4  # Before and after e1, and before and after e2.

_CLASSIFIER = "BertForSequenceClassification"


def stored_part(weights: Weights, family: Family, config: Mapping[str, Any]) -> Weights:
    """Of weights under Google's names, those that the config's class has in this family."""
    if family.has_next_sentence:
        return weights
    classes = bert_classes(config)
    pools = not classes.isdisjoint(("BertModel", "BertForMultipleChoice"))
    has_pooler = _CLASSIFIER in classes or (family.has_pooler and pools)
    lacking = (NEXT_SENTENCE,) if has_pooler else (NEXT_SENTENCE, POOLER)
    return {name: array for name, array in weights.items() if not name.startswith(lacking)}
