"""What is particular to the folder of transformers' `EncoderDecoderModel`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.checkpoints import names
from bert_tf.config import BertConfig
from bert_tf.errors import UserError
from bert_tf.io import files

GENERATION_FILE = "generation_config.json"
# Our settings for generating: each one's key in transformers, and the least that it may be.
_SETTINGS = {
    "start_id": ("decoder_start_token_id", 0),
    "end_id": ("eos_token_id", 0),
    "num_beams": ("num_beams", 1),
    "max_target_length": ("max_new_tokens", 1),
    "no_repeat_ngram_size": ("no_repeat_ngram_size", 0),
    "length_penalty": ("length_penalty", -10.0),
}


def is_described_by(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") == "encoder-decoder"


def from_stored(stored: names.Weights, heads: Sequence[names.Head], folder: Path) -> names.Weights:
    as_bert = {re.sub(r"^encoder\.", "bert.", name): array for name, array in stored.items()}
    weights = names.from_hugging_face(as_bert, heads)
    if BertConfig.from_file(folder / "config.json").shares_embeddings:
        words = weights.get(names.WORDS, np.zeros(0))
        if not np.array_equal(weights.pop(names.DECODER + names.WORDS, words), words):
            raise UserError(
                f"{folder}: the two tables of words differ. Remove bert_tf_shares_embeddings from "
                "config.json."
            )
    return weights


def to_stored(weights: names.Weights, heads: Sequence[names.Head]) -> names.Weights:
    """transformers shares nothing between the halves, so each gets a copy of shared words."""
    with_copy = {names.DECODER + names.WORDS: weights[names.WORDS], **weights}
    stored = names.to_hugging_face(with_copy, heads)
    return {re.sub(r"^bert\.", "encoder.", name): array for name, array in stored.items()}


def read_settings(folder: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    """How the model's author has it generate."""
    path = folder / GENERATION_FILE
    stated = {**config, **(files.read_json(path) if path.exists() else {})}
    if type(stated.get("max_length")) is int and stated.get("max_new_tokens") is None:
        stated["max_new_tokens"] = stated["max_length"] - 1  # It counts the first token.
    settings = {}
    for name, (key, least) in _SETTINGS.items():
        value = stated.get(key)
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if value is not None:
            if not isinstance(value, int | type(least)) or value < least:
                raise UserError(f"{folder}: {key} cannot be {value!r}.")
            settings[name] = value
    return settings


def generation_config(settings: Mapping[str, Any], pad_id: int | None) -> dict[str, Any]:
    stated = {key: settings[name] for name, (key, _) in _SETTINGS.items() if name in settings}
    if stated.get("num_beams") == 1:  # transformers refuses a penalty that has no effect.
        stated.pop("length_penalty", None)
    return {**stated, "pad_token_id": pad_id}
