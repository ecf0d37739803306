"""Model folders in Hugging Face's layout, with safetensors weights."""

import errno
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 that some files are stored in)
import safetensors
import safetensors.numpy

from bert_tf.checkpoints import hub, names, source
from bert_tf.checkpoints.source import CARD_FILE
from bert_tf.checkpoints.tokenizer_files import save_tokenizer
from bert_tf.config import BertConfig, hugging_face_json
from bert_tf.errors import UserError
from bert_tf.io import files
from bert_tf.io.remote import RemotePath
from bert_tf.text.tokenizer import Tokenizer

WRITTEN_FILES = (CARD_FILE, hub.WEIGHTS_FILE, "config.json", "tokenizer_config.json", "vocab.txt")


def read(folder: Path, heads: Sequence[names.Head]) -> names.Weights:
    shards = [hub.WEIGHTS_FILE]
    if not (folder / hub.WEIGHTS_FILE).exists():
        shards = hub.shard_names(folder / hub.SHARD_INDEX_FILE)
    weights = {}
    for shard in shards:
        try:
            if isinstance(folder, RemotePath):
                weights.update(safetensors.numpy.load((folder / shard).read_bytes()))
            else:
                weights.update(safetensors.numpy.load_file(folder / shard))
        except (safetensors.SafetensorError, FileNotFoundError) as error:
            raise UserError(f"{folder / shard} is damaged or missing ({error}).") from None
    return names.from_hugging_face(weights, heads)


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
    with files.atomic_folder(folder) as draft:
        content = {**hugging_face_json(config), **head_config}
        if tokenizer:
            content["pad_token_id"] = tokenizer.vocabulary.ids.get("[PAD]", 0)
            content[source.VOCAB_TOKENS] = len(tokenizer.vocabulary)
            save_tokenizer(tokenizer, draft / "vocab.txt", config.max_position_embeddings)
        files.write_json(draft / "config.json", content)
        if card:
            files.write_text(draft / CARD_FILE, card)
        path, renamed = draft / hub.WEIGHTS_FILE, names.to_hugging_face(weights, heads)
        try:
            safetensors.numpy.save_file(renamed, path, {"format": "pt"})
        except safetensors.SafetensorError as error:
            raise OSError(errno.EIO, str(error), str(folder)) from error
        path.chmod((draft / "config.json").stat().st_mode)  # safetensors leaves it private.
