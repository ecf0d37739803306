"""The names of weights, and their translation to and from each family's names in transformers.

Weights travel as arrays under the names and in the shapes of Google's checkpoints, whatever their
family. The layers give their variables these names, and a family's file has their translations.
"""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf.base.errors import name_some
from bert_tf.families.bert import BERT, MASKED_LM_NAMES, NEXT_SENTENCE_NAMES
from bert_tf.families.config import BertConfig
from bert_tf.families.family import (
    UNTIED_BIAS,
    UNTIED_WORDS,
    Family,
    WeightNames,
    dense,
    output_layer,
    within,
)
from bert_tf.families.registry import ENCODER_DECODER, FAMILIES, bert_classes

Weights = dict[str, np.ndarray]

MOMENT_SUFFIXES = ("/adam_m", "/adam_v")
STEP_NAME = "global_step"
OBJECTIVES = "objectives/"  # Layers that only training needs.
POOLER = "bert/pooler/"
NEXT_SENTENCE = "cls/seq_relationship/"
DETECTOR = "cls/replaced_tokens/"
EMBEDDING = "embedding/"  # The dense layers that follow pooling.
DECODER = "decoder/"  # What follows it is named as in a BERT with a masked-LM head.
WORDS = "bert/embeddings/word_embeddings"
POSITIONS = "bert/embeddings/position_embeddings"
WORD_BIAS = "cls/predictions/output_bias"
# Where a file's two copies of that bias differ, transformers computes with the decoder's. So do we.
SPARE_BIAS = "cls/predictions/spare_bias"

# transformers stores a tied weight under either of its two names, or under both.
_TIED = {
    UNTIED_WORDS: WORDS,
    UNTIED_BIAS: WORD_BIAS,
    f"decoder.{UNTIED_WORDS}": DECODER + WORDS,
    f"decoder.{UNTIED_BIAS}": DECODER + WORD_BIAS,
}
_LAYER_NUMBER = re.compile(r"(?<=[._])\d+(?=[./])")


@dataclasses.dataclass(frozen=True)
class Head:
    """How a task's own weights are stored.

    `architectures` are BERT's classes in transformers that have the head, the usual one first.
    A checkpoint has the head if it has the first of `names`. `labelled` are the weights with a row
    for each label.
    """

    architectures: tuple[str, ...]
    names: WeightNames = dataclasses.field(default_factory=dict)
    labelled: tuple[str, ...] = ()

    def is_named_by(self, head_config: Mapping[str, Any]) -> bool:
        return not bert_classes(head_config).isdisjoint(self.architectures)

    def is_in(self, weights: Weights) -> bool:
        return next(iter(self.names), None) in weights


def _labelling_head(architecture: str, prefix: str, module: str) -> Head:
    names = output_layer(prefix, module)
    return Head((architecture,), names, labelled=tuple(names))


ENCODER = Head(("BertModel",))
PRETRAINING = Head(
    ("BertForPreTraining", "BertForMaskedLM"),
    {
        **MASKED_LM_NAMES,
        **NEXT_SENTENCE_NAMES,
        **dense(f"{DETECTOR}dense", "discriminator_predictions.dense"),
        **output_layer(DETECTOR, "discriminator_predictions.dense_prediction"),
    },
)
CLASSIFIER = _labelling_head("BertForSequenceClassification", "", "classifier")
TAGGER = _labelling_head("BertForTokenClassification", "tagger/", "classifier")
RELATIONS = _labelling_head("BertForRelationExtraction", "relations/", "relations")
READER = Head(("BertForQuestionAnswering",), output_layer("cls/squad/", "qa_outputs"))
GENERATOR = Head((ENCODER_DECODER,), within("decoder", "decoder", MASKED_LM_NAMES))

NUM_MARKERS = 4  # The relation head reads the start and the end marker of two entities.


def _names_in(family: Family, head: Head) -> WeightNames:
    return head.names | family.reader_names if head is READER else head.names


def _translate(name: str, table: WeightNames) -> str | None:
    """Looks a name up in a table in which "{n}" stands for a layer's number."""
    if name in table:
        return table[name].format(n=0)  # A shared layer may have no number on one side.
    if number := _LAYER_NUMBER.search(name):
        translation = table.get(_LAYER_NUMBER.sub("{n}", name, count=1))
        return translation and translation.format(n=number[0])
    return None


def _transposed_if_kernel(name: str, array: np.ndarray) -> np.ndarray:
    """Our kernels are [inputs, outputs], and PyTorch's [outputs, inputs]."""
    return array.T if name.endswith("/kernel") else array


def to_hugging_face(
    weights: Weights, config: BertConfig, heads: Sequence[Head], head_config: Mapping[str, Any]
) -> Weights:
    """Translates weights for the class that `head_config` names. An unknown name stays."""
    table = {
        ours: theirs for head in heads for ours, theirs in _names_in(config.family, head).items()
    }
    family, stored = config.family, {}
    table |= family.weight_names
    if CLASSIFIER.is_named_by(head_config):
        table |= family.classifier_names
    if SPARE_BIAS in weights:
        table |= {SPARE_BIAS: table[WORD_BIAS], WORD_BIAS: table.get(UNTIED_BIAS, UNTIED_BIAS)}
    for name, array in weights.items():
        theirs, array = _translate(name, table) or name, _transposed_if_kernel(name, array)
        shaped = family.write_weight(theirs, array, config.num_attention_heads)
        stored[theirs] = np.asarray(shaped, order="C")
    return stored


def from_hugging_face(stored: Weights, family: Family, heads: Sequence[Head]) -> Weights:
    """Translates weights back. A name of several heads goes to the first; an unknown one stays."""
    of_heads = (_names_in(family, head) for head in reversed(heads))
    tables = (BERT.weight_names, *of_heads, family.weight_names, family.classifier_names)
    table = {theirs: ours for names in tables for ours, theirs in names.items()}
    weights = {}
    # Some classifiers also store a pooler that they do not use. The head's layer takes its place.
    for name in sorted(stored, key=lambda name: ".pooler." not in name):
        if not name.endswith("embeddings.position_ids"):  # 0, 1, 2, ...: not a weight.
            ours = _translate(name, table) or name
            weights[ours] = _transposed_if_kernel(ours, family.read_weight(name, stored[name]))
    for copy, name in _TIED.items():
        array = weights.get(copy)
        if array is not None and np.array_equal(weights.setdefault(name, array), array):
            del weights[copy]
    if UNTIED_BIAS in weights:
        weights[SPARE_BIAS], weights[WORD_BIAS] = weights[WORD_BIAS], weights.pop(UNTIED_BIAS)
    return weights


def with_full_names(stored: Weights, family: Family) -> Weights:
    """Gives transformers' weights their usual names: with the prefix, and no `gamma` or `beta`."""
    prefix = f"{family.weight_prefix}."
    modules = {n.split(".")[1] for n in family.weight_names.values() if n.startswith(prefix)}

    def full_name(name: str) -> str:
        name = name.replace("LayerNorm.gamma", "LayerNorm.weight")
        name = name.replace("LayerNorm.beta", "LayerNorm.bias")
        return prefix + name if name.partition(".")[0] in modules else name

    return {full_name(name): array for name, array in stored.items()}


def stored_part(weights: Weights, family: Family, head_config: Mapping[str, Any]) -> Weights:
    """Leaves out the pooler and the pairs' head where the family's class has none."""
    classes = bert_classes(head_config)
    if family.has_next_sentence or (family.has_pair_head and "BertForPreTraining" in classes):
        return weights
    pooling = (*CLASSIFIER.architectures, *family.pooler_classes)
    if family.has_pooler:
        pooling += ("BertModel", "BertForMultipleChoice")
    lacking = (NEXT_SENTENCE, POOLER) if classes.isdisjoint(pooling) else (NEXT_SENTENCE,)
    return {name: array for name, array in weights.items() if not name.startswith(lacking)}


def check_translations(names: Iterable[str], family: Family) -> None:
    """Raises unless the family has a name of its own for each of an encoder's weights."""
    table = family.weight_names | family.classifier_names
    theirs = {name: _translate(name, table) for name in names if name.startswith("bert/")}
    uses = collections.Counter(theirs.values())
    if faulty := [name for name, other in theirs.items() if other is None or uses[other] > 1]:
        raise ValueError(f"{family.title} needs a distinct name for each of {name_some(faulty)}.")


def is_known(name: str, heads: Sequence[Head]) -> bool:
    """Whether a model of some family, with one of these heads, has a weight of this name."""
    tables = [*(each.weight_names for each in FAMILIES.values()), *(head.names for head in heads)]
    return name not in _TIED and any(_translate(name, table) for table in tables)


def is_training_state(name: str) -> bool:
    """Whether a checkpoint's tensor is the optimiser's, and no weight."""
    return name == STEP_NAME or name.endswith(MOMENT_SUFFIXES)


def is_head(name: str) -> bool:
    """Whether a checkpoint may lack this weight. Some published encoders lack even the pooler."""
    return not name.startswith("bert/") or name.startswith(POOLER)


def unused_by_token_heads(family: Family) -> tuple[str, ...]:
    """Prefixes of the encoder's weights that a head on single tokens does not depend on."""
    return () if family.pools_tokens else (POOLER,)


def encoder_of(model: Any) -> Any:
    """The `BertEncoder` under a model's head, or the model itself if it has no head."""
    return getattr(model, "encoder", model)
