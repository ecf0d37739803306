"""A model's weights and description as a Hugging Face folder or a Google checkpoint."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.checkpoints import google, hugging_face, names, source
from bert_tf.checkpoints.tokenizer_files import save_tokenizer
from bert_tf.config import BertConfig, google_json, hugging_face_json
from bert_tf.errors import UserError
from bert_tf.io import files
from bert_tf.logs import get_logger
from bert_tf.text.tokenizer import Tokenizer

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class Description:
    """`head_config` is what `config.json` says beyond the encoder."""

    config: BertConfig
    tokenizer: Tokenizer
    head_config: dict[str, Any]


def write_beside_graph(model: Description, max_seq_length: int, folder: Path) -> None:
    """What a program needs to use a graph: the vocabulary, casing, labels and length."""
    save_tokenizer(model.tokenizer, folder, max_seq_length)
    content = {**hugging_face_json(model.config), **model.head_config}
    files.write_json(folder / "config.json", content)


def write_hugging_face(
    model: Description,
    weights: names.Weights,
    heads: Sequence[names.Head],
    folder: Path,
    card: str | None = None,
) -> None:
    hugging_face.write(
        folder, weights, heads, model.config, model.tokenizer, model.head_config, card
    )


def write_google(model: Description, weights: names.Weights, folder: Path) -> None:
    if model.config.model_type != "bert" or not model.tokenizer.is_wordpiece:
        raise UserError(
            "Google's format holds only BERT with a WordPiece vocabulary. Give "
            "--format=huggingface or --format=onnx."
        )
    prefix, tensors = folder / "bert_model.ckpt", dict[str, Any](weights)
    if step := model.head_config.get(names.STEP_NAME):
        tensors[names.STEP_NAME] = np.int64(step)
    google.write(prefix, tensors)
    state = {"format_version": source.STATE_FORMAT_VERSION, "head": model.head_config}
    files.write_json(source.state_file(prefix), state)
    files.write_json(folder / source.GOOGLE_CONFIG_FILE, google_json(model.config))
    save_tokenizer(model.tokenizer, folder)
    _warn_of_what_the_original_ignores(model.config, model.tokenizer)


def _warn_of_what_the_original_ignores(config: BertConfig, tokenizer: Tokenizer) -> None:
    lacking = {
        "the erf form of GELU": config.hidden_act == "gelu_erf",
        f"layer_norm_eps {config.layer_norm_eps}": config.layer_norm_eps != 1e-12,
        "strip_accents apart from casing": tokenizer.strip_accents != tokenizer.do_lower_case,
        "normalize_nfc": tokenizer.normalize_nfc,
        "added tokens": bool(tokenizer.vocabulary.added),
    }
    if found := [feature for feature, used in lacking.items() if used]:
        _log.warning(
            "The original's code lacks %s, so its results will differ a little. Ours will not.",
            " and ".join(found),
        )
