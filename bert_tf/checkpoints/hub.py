"""Fetches a model from the Hugging Face Hub by name, or finds it in the local cache."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from bert_tf.errors import UserError
from bert_tf.io import files
from bert_tf.logs import get_logger

_log = get_logger(__name__)

WEIGHTS_FILE = "model.safetensors"
VOCAB_FILES = ("vocab.txt", "tokenizer.json")  # transformers 5 writes only the second.
SHARD_INDEX_FILE = "model.safetensors.index.json"
_CONFIG_FILES = ("config.json", "tokenizer_config.json")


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
    folder = _snapshot(name, (*_CONFIG_FILES, *VOCAB_FILES), None, _has_description)
    if not _has_description(folder):
        raise _no_such_model(name)
    if with_weights:
        weight_files = (WEIGHTS_FILE, SHARD_INDEX_FILE, "model-*.safetensors")
        # The folder is named after its revision, which the weights must have too.
        if not _has_weights(_snapshot(name, weight_files, folder.name, _has_weights)):
            raise UserError(
                f"{name} has no {WEIGHTS_FILE}, or it could not be fetched. Pickle files (.bin) "
                "are never loaded: convert it with transformers' save_pretrained."
            )
    return folder


def _has_description(folder: Path) -> bool:
    has_vocabulary = any((folder / file).exists() for file in VOCAB_FILES)
    return has_vocabulary and (folder / "config.json").exists()


def _has_weights(folder: Path) -> bool:
    if (folder / WEIGHTS_FILE).exists():
        return True
    index = folder / SHARD_INDEX_FILE
    return index.exists() and all((folder / shard).exists() for shard in shard_names(index))


def _snapshot(
    name: str, patterns: Sequence[str], revision: str | None, suffices: Callable[[Path], bool]
) -> Path:
    import httpx2
    from huggingface_hub import errors, snapshot_download

    fetch = functools.partial(snapshot_download, name, revision=revision)
    try:
        with contextlib.suppress(errors.LocalEntryNotFoundError):
            # This fails too if an interrupted download has left out one of the configs.
            cached = Path(str(fetch(allow_patterns=list(_CONFIG_FILES), local_files_only=True)))
            if suffices(cached):
                return cached
        _log.info("Downloading %s from huggingface.co.", name)
        return Path(str(fetch(allow_patterns=list(patterns))))
    except errors.HFValidationError:
        raise UserError(f"{name} is not a file or folder here, nor a valid model name.") from None
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, httpx2.HTTPError) as error:
        response = getattr(error, "response", getattr(error.__cause__, "response", None))
        if response is not None and response.status_code in (401, 403, 404):
            raise _no_such_model(name) from None
        raise HubUnreachableError(
            f"{name} is not a file or folder here, it is not cached, and huggingface.co cannot "
            "be reached. Check the network, or give a local folder."
        ) from None


def _no_such_model(name: str) -> UserError:
    return UserError(
        f"{name} is not a file or folder here, and huggingface.co has no BERT model by that name. "
        "Check the spelling, or log in if it is private."
    )
