"""Model folders in Hugging Face's layout, with safetensors weights."""

import errno
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 that some files are stored in)
import numpy as np
import safetensors
import safetensors.numpy

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.remote import RemotePath
from bert_tf.checkpoints import adapters, generation_config, hub, names, sentence_modules, source
from bert_tf.checkpoints.names import _CLASSIFIER
from bert_tf.checkpoints.sentence_modules import PoolingConfig
from bert_tf.checkpoints.source import CARD_FILE, ModelSource
from bert_tf.families.config import (
    BertConfig,
    bert_classes,
    family_of,
    hugging_face_json,
    is_encoder_decoder,
)
from bert_tf.families.family import Family
from bert_tf.tokenization.tokenizer_files import save_tokenizer
from bert_tf.tokenization.wordpiece import Tokenizer


def read(model: ModelSource, heads: Sequence[names.Head]) -> names.Weights:
    """With the model's adapter merged in, if it has one."""
    folder = (model.base or model).folder
    shards = [hub.WEIGHTS_FILE]
    if not (folder / hub.WEIGHTS_FILE).exists():
        shards = hub.shard_names(folder / hub.SHARD_INDEX_FILE)
    config = files.read_json(model.config_file) if model.config_file else {}
    has_decoder = is_encoder_decoder(config)

    def respell(stored: names.Weights) -> names.Weights:
        if has_decoder:
            return stored
        return as_bert(stored, family_of(config.get("model_type", "bert")))

    stored = respell({n: w for shard in shards for n, w in _read_file(folder / shard).items()})
    if adapters.read_config(model.folder):
        adapter = _read_file(model.folder / adapters.WEIGHTS_FILE)
        stored = adapters.merged(stored, adapter, model.folder, respell)
    if has_decoder:
        return from_stored(stored, heads, folder)
    dense_layers = _read_dense_layers(model.folder_with(sentence_modules.MODULES_FILE))
    return names.from_hugging_face(stored, heads) | dense_layers


def _read_dense_layers(folder: Path) -> names.Weights:
    pipeline, weights = sentence_modules.read(folder), {}
    if pipeline and pipeline.dense:
        folders = sentence_modules.dense_folders(folder)
        for path, (kernel, bias) in zip(folders, pipeline.dense_names(), strict=True):
            stored = _read_file(path / hub.WEIGHTS_FILE)
            if "linear.weight" not in stored:
                raise UserError(f"{path / hub.WEIGHTS_FILE} lacks linear.weight.")
            weights[kernel.google] = stored["linear.weight"].T
            no_bias = np.zeros(len(stored["linear.weight"]), np.float32)
            weights[bias.google] = stored.get("linear.bias", no_bias)
    return weights


def _read_file(path: Path) -> names.Weights:
    try:
        if isinstance(path, RemotePath):
            return safetensors.numpy.load(path.read_bytes())
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise UserError(f"{path} is damaged or missing ({error}).") from None


def write(
    folder: Path,
    weights: names.Weights,
    heads: Sequence[names.Head],
    config: BertConfig,
    tokenizer: Tokenizer | None,
    head_config: Mapping[str, Any],
    card: str | None = None,
) -> None:
    """`head_config` is what `config.json` says beyond the encoder: its class and labels."""
    content = {**hugging_face_json(config), **head_config}
    if tokenizer:
        content.setdefault("pad_token_id", tokenizer.vocabulary.pad_id)
        content[source.VOCAB_TOKENS] = len(tokenizer.vocabulary)
        save_tokenizer(tokenizer, folder, _model_max_length(content, config))
    if sentence_modules.SETTING in content.get(source.INPUTS, ()):
        content[source.INPUTS] = _write_pipeline(folder, content[source.INPUTS], weights, config)
    if sentence_modules.CROSS_ENCODER in content.get(source.INPUTS, ()):
        settings = content[source.INPUTS]
        content[source.INPUTS] = sentence_modules.write_cross_encoder(folder, settings)
    files.write_json(folder / "config.json", content)
    if card:
        files.write_text(folder / CARD_FILE, card)
    if config.decoder_layers:
        settings, pad_id = content[source.INPUTS], content.get("pad_token_id")
        generation = generation_config.generation_config(settings, pad_id)
        files.write_json(folder / generation_config.GENERATION_FILE, generation)
        _write_file(to_stored(weights, heads), folder / hub.WEIGHTS_FILE)
        return
    own = {name: w for name, w in weights.items() if not name.startswith(names.EMBEDDING)}
    own = names.to_hugging_face(names.stored_part(own, config.family, content), heads)
    _write_file(as_family(own, config.family, content), folder / hub.WEIGHTS_FILE)


def _model_max_length(content: Mapping[str, Any], config: BertConfig) -> int:
    """transformers cuts texts there, so a run does not impose the size of its windows."""
    settings = {} if names.STEP_NAME in content else content.get(source.INPUTS, {})
    return int(min(settings.get("max_seq_length", math.inf), config.usable_positions))


def _write_pipeline(
    folder: Path, settings: Mapping[str, Any], weights: names.Weights, config: BertConfig
) -> dict[str, Any]:
    """Returns the settings that are left for `config.json`."""
    pipeline = PoolingConfig.of(settings)
    if pipeline.unsupported:
        return dict(settings)
    length = settings.get("max_seq_length") or pipeline.max_seq_length or config.usable_positions
    sentence_modules.write(
        folder, pipeline, config.hidden_size, min(length, config.usable_positions)
    )
    for name, (kernel, bias) in zip(pipeline.dense_folders(), pipeline.dense_names(), strict=True):
        matrix = np.ascontiguousarray(weights[kernel.google].T)
        layer = {"linear.weight": matrix, "linear.bias": weights[bias.google]}
        _write_file(layer, folder / name / hub.WEIGHTS_FILE)
    return {key: value for key, value in settings.items() if key != sentence_modules.SETTING}


def _write_file(weights: names.Weights, path: Path) -> None:
    try:
        safetensors.numpy.save_file(weights, path, {"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(errno.EIO, str(error), str(path.parent)) from error
    path.chmod(path.with_name("config.json").stat().st_mode)  # safetensors leaves it private.


# JOINED: Turns the names that transformers has for BERT's weights into those of a family, and
# back.


def as_family(weights: names.Weights, family: Family, config: Mapping[str, Any]) -> names.Weights:
    is_classifier = _CLASSIFIER in bert_classes(config)
    replacements = family.classifier_names * is_classifier + family.weight_names
    return {_replaced(name, replacements): array for name, array in weights.items()}


def as_bert(weights: names.Weights, family: Family) -> names.Weights:
    # An encoder without a head is stored without its prefix.
    prefixed = {
        re.sub(r"^(?=(embeddings|encoder|transformer|pooler)\.)", f"{family.weight_prefix}.", n): w
        for n, w in weights.items()
    }
    back = [(own, bert) for bert, own in reversed(family.classifier_names + family.weight_names)]
    # Some classifiers also store a pooler that they do not use. The head's layer takes its place.
    in_order = sorted(prefixed, key=lambda name: ".pooler." not in name)
    return {_replaced(name, back): prefixed[name] for name in in_order}


def _replaced(name: str, replacements: Sequence[tuple[str, str]]) -> str:
    for old, new in replacements:
        name = name.replace(old, new)
    return name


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
