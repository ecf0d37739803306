"""Fetches a model from the Hugging Face Hub by name, or finds it in the local cache."""

import re
from pathlib import Path

from bert_tf.errors import UserError
from bert_tf.io import files
from bert_tf.logs import get_logger

_log = get_logger(__name__)

WEIGHTS_FILE = "model.safetensors"
VOCAB_FILES = ("vocab.txt", "tokenizer.json")  # transformers 5 writes only the second.
SHARD_INDEX_FILE = "model.safetensors.index.json"


class HubUnreachableError(UserError):
    """No answer from the Hub, and no cached copy."""


def looks_like_model_name(name: str) -> bool:
    """`owner/model` or `model`, unless that is more likely a mistyped path."""
    return (
        bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name))
        and not re.search(r"\.(txt|json|safetensors|ckpt.*)$", name)
        and not ("/" in name and Path(name).parent.is_dir())
    )


def shard_names(index: Path) -> list[str]:
    return sorted(set(files.read_json(index).get("weight_map", {}).values()))


def download(name: str, with_weights: bool) -> Path:
    """The cache folder with the model's files. A model that is already there needs no network."""
    import huggingface_hub

    def cached(file: str) -> Path | None:
        found = huggingface_hub.try_to_load_from_cache(name, file)
        return Path(found) if isinstance(found, str) else None

    # Asked for last, so that finding it in the cache means that the optional files are there.
    last = "config.json"
    try:
        config = cached(last)
        if config is None or not any((config.parent / file).exists() for file in VOCAB_FILES):
            _log.info("Downloading %s from huggingface.co.", name)
            if not any(_fetch(name, file, None) for file in VOCAB_FILES):
                raise UserError(
                    f"{name} is not a file or folder here, and huggingface.co has no BERT model "
                    "by that name. Check the spelling, or log in if it is private."
                )
            _fetch(name, "tokenizer_config.json", None)
            config = _fetch(name, last, None)
        if config is None:
            raise UserError(f"{name} on huggingface.co has no config.json.")
        if with_weights:
            _fetch_weights(name, config.parent)
    except huggingface_hub.errors.HFValidationError:
        raise UserError(f"{name} is not a file or folder here, nor a valid model name.") from None
    return config.parent


def _fetch_weights(name: str, folder: Path) -> None:
    revision = folder.name
    index = folder / SHARD_INDEX_FILE
    if (folder / WEIGHTS_FILE).exists():
        return
    if not index.exists() and _fetch(name, WEIGHTS_FILE, revision):
        return
    if not index.exists() and not _fetch(name, SHARD_INDEX_FILE, revision):
        raise UserError(
            f"{name} has no {WEIGHTS_FILE}. Pickle files (.bin) are never loaded: "
            "convert it with transformers' save_pretrained."
        )
    for shard in shard_names(index):
        if not (folder / shard).exists():
            _fetch(name, shard, revision)


def _fetch(name: str, file: str, revision: str | None) -> Path | None:
    """None when the Hub answers that there is no such file or model."""
    import httpx2
    import huggingface_hub
    from huggingface_hub import errors

    try:
        return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, httpx2.HTTPError) as error:
        response = getattr(error, "response", getattr(error.__cause__, "response", None))
        if response is not None and response.status_code in (401, 403, 404):
            return None
        raise HubUnreachableError(
            f"{name} is not a file or folder here, it is not cached, and huggingface.co cannot "
            "be reached. Check the network, or give a local folder."
        ) from None
