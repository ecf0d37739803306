"""The one table of weight names. Weights travel as arrays under Google's names and shapes."""

import operator
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

Weights = dict[str, np.ndarray]

MOMENT_SUFFIXES = ("/adam_m", "/adam_v")
STEP_NAME = "global_step"

# A row is (our attribute, Google's name, Hugging Face's name).
_Row = tuple[str, str, str]


def _dense(attribute: str, scope: str) -> list[_Row]:
    dotted = scope.replace("/", ".")
    return [
        (f"{attribute}.kernel", f"{scope}/kernel", f"{dotted}.weight"),
        (f"{attribute}.bias", f"{scope}/bias", f"{dotted}.bias"),
    ]


def _layer_norm(attribute: str, scope: str) -> list[_Row]:
    dotted = scope.replace("/", ".")
    return [
        (f"{attribute}.gamma", f"{scope}/LayerNorm/gamma", f"{dotted}.LayerNorm.weight"),
        (f"{attribute}.beta", f"{scope}/LayerNorm/beta", f"{dotted}.LayerNorm.bias"),
    ]


def _table(attribute: str, name: str) -> _Row:
    return f"embeddings.{attribute}", f"bert/embeddings/{name}", f"bert.embeddings.{name}.weight"


_ENCODER = [
    _table("words", "word_embeddings"),
    _table("segments", "token_type_embeddings"),
    _table("positions", "position_embeddings"),
    *_layer_norm("embeddings", "bert/embeddings"),
    *_dense("pooler.projection", "bert/pooler/dense"),
]
_BLOCK = [
    *_dense("attention.query", "attention/self/query"),
    *_dense("attention.key", "attention/self/key"),
    *_dense("attention.value", "attention/self/value"),
    *_dense("attention_output.projection", "attention/output/dense"),
    *_layer_norm("attention_output", "attention/output"),
    *_dense("intermediate", "intermediate/dense"),
    *_dense("feed_forward_output.projection", "output/dense"),
    *_layer_norm("feed_forward_output", "output"),
]
_HEADS = [
    *_dense("masked_lm.transform", "cls/predictions/transform/dense"),
    *_layer_norm("masked_lm", "cls/predictions/transform"),
    ("masked_lm.bias", "cls/predictions/output_bias", "cls.predictions.bias"),
    ("next_sentence.kernel", "cls/seq_relationship/output_weights", "cls.seq_relationship.weight"),
    ("next_sentence.bias", "cls/seq_relationship/output_bias", "cls.seq_relationship.bias"),
    ("classifier.kernel", "output_weights", "classifier.weight"),
    ("classifier.bias", "output_bias", "classifier.bias"),
    ("span.kernel", "cls/squad/output_weights", "qa_outputs.weight"),
    ("span.bias", "cls/squad/output_bias", "qa_outputs.bias"),
    # Hugging Face's names for these are the classifier's: only its config tells them apart.
    ("tagger.kernel", "tagger/output_weights", "classifier.weight"),
    ("tagger.bias", "tagger/output_bias", "classifier.bias"),
]
CLASSIFIER_NAMES = ("output_weights", "output_bias")
# The weights with a row for each label.
LABELLED_NAMES = (*CLASSIFIER_NAMES, *(f"tagger/{name}" for name in CLASSIFIER_NAMES))


def _block_rows(number: int) -> Iterator[_Row]:
    for attribute, google, hugging_face in _BLOCK:
        yield (
            attribute,
            f"bert/encoder/layer_{number}/{google}",
            f"bert.encoder.layer.{number}.{hugging_face}",
        )


def named_variables(model: Any) -> dict[str, Any]:
    """The Keras variables of an encoder, alone or under a head, by Google's names."""
    encoder = getattr(model, "encoder", model)
    heads = [row for row in _HEADS if hasattr(model, row[0].split(".")[0])]
    parts = [(encoder, _ENCODER)]
    parts += [(block, list(_block_rows(n))) for n, block in enumerate(encoder.blocks)]
    return {
        google: operator.attrgetter(attribute)(part)
        for part, rows in [*parts, (model, heads)]
        for attribute, google, _ in rows
    }


def _rows_that_may_name(name: str) -> list[_Row]:
    block = re.match(r"bert[./]encoder[./]layer[._](\d+)", name)
    return list(_block_rows(int(block[1]))) if block else _ENCODER + _HEADS


def is_known(name: str) -> bool:
    return any(row[1] == name for row in _rows_that_may_name(name))


def to_hugging_face(weights: Weights) -> Weights:
    converted = {}
    for name, array in weights.items():
        new_name = next(row[2] for row in _rows_that_may_name(name) if row[1] == name)
        converted[new_name] = np.ascontiguousarray(array.T if name.endswith("/kernel") else array)
    return converted


def from_hugging_face(weights: Weights) -> Weights:
    """A weight that the table does not know keeps its name, so that it can be reported."""
    converted = {}
    for stored_name, array in weights.items():
        name = re.sub(r"^(?=embeddings\.|encoder\.|pooler\.)", "bert.", stored_name)
        name = name.replace("LayerNorm.gamma", "LayerNorm.weight")
        name = name.replace("LayerNorm.beta", "LayerNorm.bias")
        name = next((row[1] for row in _rows_that_may_name(name) if row[2] == name), name)
        converted[name] = array.T if name.endswith("/kernel") else array
    converted.pop("bert.embeddings.position_ids", None)  # 0, 1, 2, ...: not a weight.
    for copy, name in (
        ("cls.predictions.decoder.weight", "bert/embeddings/word_embeddings"),
        ("cls.predictions.decoder.bias", "cls/predictions/output_bias"),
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
    return not name.startswith("bert/") or name.startswith("bert/pooler/")
