"""Model folders in Hugging Face's layout, with safetensors weights."""

import errno
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.checkpoints import adapters, generation_config, hub, names, sentence_modules, source
from bert_tf.checkpoints.sentence_modules import PoolingConfig
from bert_tf.checkpoints.source import CARD_FILE, ModelSource
from bert_tf.families.config import BertConfig, hugging_face_json
from bert_tf.families.registry import family_of, is_encoder_decoder
from bert_tf.tokenization.tokenizer_files import save_tokenizer
from bert_tf.tokenization.wordpiece import Tokenizer


def read(model: ModelSource, heads: Sequence[names.Head]) -> names.Weights:
    """Reads a folder's weights under our names, with its adapter merged in if it has one."""
    folder = (model.base or model).folder
    shards = [hub.WEIGHTS_FILE]
    if not (folder / hub.WEIGHTS_FILE).exists():
        shards = hub.shard_names(folder / hub.SHARD_INDEX_FILE)
    content = files.read_json(model.config_file) if model.config_file else {}
    has_decoder = is_encoder_decoder(content)
    family = family_of("bert" if has_decoder else content.get("model_type", "bert"))

    def with_full_names(stored: names.Weights) -> names.Weights:
        as_bert = _with_prefix(stored, "encoder.", "bert.") if has_decoder else stored
        return names.with_full_names(as_bert, family)

    stored = {n: w for shard in shards for n, w in _read_file(folder / shard).items()}
    stored = with_full_names(stored)
    if adapters.read_config(model.folder):
        adapter = _read_file(model.folder / adapters.WEIGHTS_FILE)
        stored = adapters.merged(stored, adapter, model.folder, with_full_names)
    weights = names.from_hugging_face(stored, family, heads)
    if not has_decoder:
        return weights | _read_dense_layers(model.folder_with(sentence_modules.MODULES_FILE))
    if BertConfig.from_file(folder / "config.json").shares_embeddings:
        words = weights.get(names.WORDS, np.zeros(0))
        if not np.array_equal(weights.pop(names.DECODER + names.WORDS, words), words):
            raise UserError(
                f"{folder}: the two tables of words differ. Remove bert_tf_shares_embeddings from "
                "config.json."
            )
    return weights


def _with_prefix(stored: names.Weights, old: str, new: str) -> names.Weights:
    return {new + n.removeprefix(old) if n.startswith(old) else n: stored[n] for n in stored}


def _read_dense_layers(folder: Path) -> names.Weights:
    """Reads the layers after a sentence-transformers model's pooling, each from its own folder."""
    pooling, weights = sentence_modules.read(folder), {}
    if pooling and pooling.dense:
        for number, path in enumerate(sentence_modules.dense_folders(folder)):
            stored, scope = _read_file(path / hub.WEIGHTS_FILE), f"{names.EMBEDDING}dense_{number}"
            if "linear.weight" not in stored:
                raise UserError(f"{path / hub.WEIGHTS_FILE} lacks linear.weight.")
            no_bias = np.zeros(len(stored["linear.weight"]), np.float32)
            weights[f"{scope}/kernel"] = stored["linear.weight"].T
            weights[f"{scope}/bias"] = stored.get("linear.bias", no_bias)
    return weights


def _read_file(path: Path) -> names.Weights:
    try:
        with files.local_copy(path) as local, safetensors.safe_open(local, "np") as file:
            if any(file.get_slice(name).get_dtype() == "BF16" for name in file.offset_keys()):
                import ml_dtypes  # noqa: F401  (it teaches NumPy that type, and takes a second)
            return dict(file.get_tensors())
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
    """Writes a model's folder. `head_config` is the rest of `config.json`: its class and labels."""
    content = {**hugging_face_json(config), **head_config}
    settings = content.get(source.INPUTS, {})
    if tokenizer:
        content.setdefault("pad_token_id", tokenizer.vocabulary.pad_id)
        if not config.family.has_positions:  # Their default ids may lie past a new vocabulary.
            first, last = tokenizer.vocabulary.cls_id, tokenizer.vocabulary.sep_id
            content |= {"bos_token_id": first, "cls_token_id": first}
            content |= {"eos_token_id": last, "sep_token_id": last}
        content[source.VOCAB_TOKENS] = len(tokenizer.vocabulary)
        # transformers cuts texts at this length, so a run does not impose its windows' size.
        limits = {} if names.STEP_NAME in content else settings
        length = min(limits.get("max_seq_length", math.inf), config.usable_positions)
        save_tokenizer(tokenizer, folder, int(length), config.family)
    if sentence_modules.SETTING in settings:
        content[source.INPUTS] = _write_sentence_modules(folder, settings, weights, config)
    if sentence_modules.CROSS_ENCODER in settings:
        remaining = content[source.INPUTS]
        content[source.INPUTS] = sentence_modules.write_cross_encoder(folder, remaining)
    if "scope" in settings:
        files.write_json(folder / hub.SCOPE_FILE, settings["scope"])
        content[source.INPUTS] = {**content[source.INPUTS], "scope": hub.SCOPE_FILE}
    files.write_json(folder / "config.json", content)
    if card:
        files.write_text(folder / CARD_FILE, card)
    if config.decoder_layers:
        settings, pad_id = content[source.INPUTS], content.get("pad_token_id")
        generation = generation_config.generation_config(settings, pad_id)
        files.write_json(folder / generation_config.GENERATION_FILE, generation)
        # transformers shares nothing between the halves, so each gets a copy of shared words.
        weights = {names.DECODER + names.WORDS: weights[names.WORDS], **weights}
    own = {name: w for name, w in weights.items() if not name.startswith(names.EMBEDDING)}
    own = names.stored_part(own, config.family, content)
    stored = names.to_hugging_face(own, config, heads, content)
    if config.decoder_layers:
        stored = _with_prefix(stored, "bert.", "encoder.")
    _write_file(stored, folder / hub.WEIGHTS_FILE)


def _write_sentence_modules(
    folder: Path, settings: Mapping[str, Any], weights: names.Weights, config: BertConfig
) -> dict[str, Any]:
    """Writes sentence-transformers' files, and returns the settings left for `config.json`."""
    pooling = PoolingConfig.of(settings)
    if pooling.unsupported:
        return dict(settings)
    length = settings.get("max_seq_length") or pooling.max_seq_length or config.usable_positions
    sentence_modules.write(
        folder, pooling, config.hidden_size, min(length, config.usable_positions)
    )
    for number, name in enumerate(pooling.dense_folders()):
        scope = f"{names.EMBEDDING}dense_{number}"
        matrix = np.ascontiguousarray(weights[f"{scope}/kernel"].T)
        layer = {"linear.weight": matrix, "linear.bias": weights[f"{scope}/bias"]}
        _write_file(layer, folder / name / hub.WEIGHTS_FILE)
    return {key: value for key, value in settings.items() if key != sentence_modules.SETTING}


def _write_file(weights: names.Weights, path: Path) -> None:
    try:
        safetensors.numpy.save_file(weights, path, {"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(errno.EIO, str(error), str(path.parent)) from error
    path.chmod(path.with_name("config.json").stat().st_mode)  # safetensors leaves it private.
