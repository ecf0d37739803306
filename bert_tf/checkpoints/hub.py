"""Fetches a model from the Hugging Face Hub by name, or finds it in the local cache."""

import contextlib
import functools
import re
import shlex
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import adapters
from bert_tf.families.config import BertConfig
from bert_tf.tokenization import definitions
from bert_tf.tokenization.tokenizer_files import USUAL_VOCAB_FILES, VOCAB_FILES

_log = get_logger(__name__)

WEIGHTS_FILE = "model.safetensors"
SHARD_INDEX_FILE = "model.safetensors.index.json"
CARD_FILE = "README.md"
PICKLE_FILES = "pytorch_model*.bin"
MODULE_FILES = ("modules.json", "sentence_*_config.json", "config_sentence_transformers.json")
SCOPE_FILE = "scope.json"  # A classifier's setting that is too long for its config.
_CONFIG_FILES = ("config.json", adapters.CONFIG_FILE)
_DESCRIPTION_FILES = (
    *USUAL_VOCAB_FILES,
    *("tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"),
    SCOPE_FILE,
    *MODULE_FILES,
    *("[0-9]_*/config.json", "generation_config.json"),
)
_PART_FILES = (adapters.WEIGHTS_FILE, f"[0-9]_*/{WEIGHTS_FILE}")
_WEIGHT_FILES = (WEIGHTS_FILE, SHARD_INDEX_FILE, "model-*.safetensors", *_PART_FILES)
_RETRY_SECONDS = (1, 2, 4, 8)


class HubUnreachableError(UserError):
    """No answer from the Hub, and no cached copy."""


def looks_like_model_name(name: str) -> bool:
    """Tells a name like `owner/model@revision` or `model` from a mistyped path."""
    name = name.partition("@")[0]
    return (
        bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name))
        and not re.search(r"\.(txt|json|safetensors|ckpt.*)$", name)
        and not ("/" in name and Path(name).parent.is_dir())
    )


def shard_names(index: Path) -> list[str]:
    return sorted(set(files.read_json(index).get("weight_map", {}).values()))


def how_to_convert(folder: str) -> str:
    """Says how to convert pickle files. `folder` is Python's expression for where they are."""
    code = (
        "import pathlib, huggingface_hub, safetensors.torch, torch; "
        f"folder = pathlib.Path({folder}); "
        "[safetensors.torch.save_file({name: tensor.contiguous().clone() "
        f'for file in part.glob("{PICKLE_FILES}") '
        'for name, tensor in torch.load(file, "cpu", weights_only=True).items()}, '
        f'part / "{WEIGHTS_FILE}") '
        f'for part in {{file.parent for file in folder.rglob("{PICKLE_FILES}")}}]'
    )
    return (
        "Pickle files (.bin) are never loaded, since they can run code. Where torch and "
        f"transformers are installed, this converts them: python -c {shlex.quote(code)}"
    )


def download(name: str, with_weights: bool) -> Path:
    """Returns the cache folder with the model's files. A cached model needs no network."""
    repository, _, revision = name.partition("@")
    folder = _snapshot(name, revision or None, _CONFIG_FILES, _has_config)
    if not _has_config(folder):
        raise _no_such_model(name)
    if needs_base(name, folder):
        return _snapshot(name, folder.name, (*_DESCRIPTION_FILES, *_PART_FILES), _has_config)
    if with_weights:
        try:
            BertConfig.from_file(folder / "config.json")
        except UserError as error:
            reason = error.shell_message.removeprefix(f"{folder / 'config.json'}: ")
            raise UserError(f"{name}: {reason}") from None
    # The folder is named after its revision, which all other files must have too.
    _snapshot(name, folder.name, _DESCRIPTION_FILES, _has_vocabulary)
    if not any((folder / file).exists() for file in USUAL_VOCAB_FILES):
        _snapshot(name, folder.name, definitions.FILES, _has_vocabulary)
    if not _has_vocabulary(folder):
        raise UserError(f"{name} has no vocab.txt and no tokenizer.json, nor another tokenizer.")
    if with_weights and not _has_weights(folder) and _is_reader(folder):
        _snapshot(name, folder.name, [CARD_FILE], lambda _: False)  # It names the training data.
    if with_weights and not _has_weights(_snapshot(name, folder.name, _WEIGHT_FILES, _has_weights)):
        local = repository.rpartition("/")[2]
        fetch = (
            f'huggingface_hub.snapshot_download("{repository}", revision="{folder.name}", '
            f'local_dir="{local}", allow_patterns=["*.json", "*.txt", "*.model", '
            f'"*{PICKLE_FILES}"])'
        )
        raise UserError(
            f"{name} has no {WEIGHTS_FILE}. A converted copy in ./{local} would do. "
            + how_to_convert(fetch)
        )
    return folder


def needs_base(name: str, folder: Path) -> bool:
    """Tells whether a folder is an adapter for another model, and not merged into its own."""
    adapter = adapters.read_config(folder)
    base = adapters.base_name(adapter).partition("@")[0]
    is_published = looks_like_model_name(base) and base != name.partition("@")[0]
    return bool(adapter) and (is_published or not (folder / "config.json").exists())


def _has_config(folder: Path) -> bool:
    return any((folder / file).exists() for file in _CONFIG_FILES)


def _is_reader(folder: Path) -> bool:
    return "QuestionAnswering" in str(files.read_json(folder / "config.json").get("architectures"))


def _has_vocabulary(folder: Path) -> bool:
    return any((folder / file).exists() for file in VOCAB_FILES)


def _has_weights(folder: Path) -> bool:
    if (folder / WEIGHTS_FILE).exists():
        return True
    index = folder / SHARD_INDEX_FILE
    return index.exists() and all((folder / shard).exists() for shard in shard_names(index))


def _snapshot(
    name: str, revision: str | None, patterns: Sequence[str], suffices: Callable[[Path], bool]
) -> Path:
    """Fetches the files that match `patterns`, unless the cached folder `suffices`."""
    import httpx2
    from huggingface_hub import errors, snapshot_download

    repository = name.partition("@")[0]
    fetch = functools.partial(
        snapshot_download, repository, revision=revision, allow_patterns=list(patterns)
    )
    try:
        with contextlib.suppress(errors.LocalEntryNotFoundError):
            is_listed = _is_listed(repository, revision)
            if is_listed and suffices(cached := Path(str(fetch(local_files_only=True)))):
                return cached
        if WEIGHTS_FILE in patterns:
            _log.info("Downloading %s from huggingface.co.", name)
        folder = Path(str(_with_retries(fetch)))  # Offline, it is whatever has been cached.
    except errors.HFValidationError:
        raise UserError(f"{name} is not a file or folder here, nor a valid model name.") from None
    except (errors.EntryNotFoundError, errors.HfHubHTTPError, httpx2.HTTPError) as error:
        raise _explain(name, error) from None
    if not _is_listed(repository, folder.name) and (missing := _may_lack(repository, folder)):
        raise HubUnreachableError(
            f"{name} is cached without {missing[0]}, and huggingface.co cannot be reached. Check "
            f"the network. If the model has no such file, give its folder: {folder}"
        )
    return folder


def _is_listed(repository: str, revision: str | None) -> bool:
    """Tells whether the list of a model's files is cached. Only then is a missing one noticed."""
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        get_cached_repo_tree(repository, revision=revision)
    except errors.CachedRepoTreeNotFoundError:
        return False
    return True


def _may_lack(repository: str, folder: Path) -> list[str]:
    """Lists the files of settings that are neither cached nor noted there as not existing."""
    from huggingface_hub import try_to_load_from_cache

    config = files.read_json(folder / "config.json", missing_ok=True)
    wanted = ["tokenizer_config.json"] if config else []
    # sentence-transformers saves its models as encoders without a head.
    if config and not any("For" in str(name) for name in config.get("architectures") or ()):
        wanted.append("generation_config.json" if "decoder" in config else "modules.json")
    if (folder / "modules.json").exists():
        wanted += ["sentence_bert_config.json", "config_sentence_transformers.json"]
    find = functools.partial(try_to_load_from_cache, repository, revision=folder.name)
    return [file for file in wanted if find(file) is None]


def _with_retries(fetch: Callable[[], object]) -> object:
    for seconds in _RETRY_SECONDS:
        try:
            return fetch()
        except OSError as error:
            status = _status(error)
            if status != 429 and status < 500:
                raise
            _log.warning("huggingface.co answers %d. Trying again in %g s.", status, seconds)
            time.sleep(seconds)
    return fetch()


def _causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_causes(error.__cause__)] if error else []


def _status(error: Exception) -> int:
    """Returns the HTTP status of the Hub's answer, or 0 if there was none."""
    responses = (getattr(cause, "response", None) for cause in _causes(error))
    return next((int(response.status_code) for response in responses if response is not None), 0)


def _explain(name: str, error: Exception) -> UserError:
    from huggingface_hub import errors

    repository, _, revision = name.partition("@")
    kinds, status = set(map(type, _causes(error))), _status(error)
    if errors.GatedRepoError in kinds:
        return UserError(
            f"{repository} is gated. Ask for access at huggingface.co/{repository}, and log in "
            "with `hf auth login`."
        )
    if errors.RevisionNotFoundError in kinds and revision:
        return UserError(f"{repository} has no revision {revision!r} on huggingface.co.")
    if status == 403:
        return UserError(
            f"huggingface.co forbids {name} (403). Check your token's permissions, and any proxy."
        )
    if status in (401, 404):
        return _no_such_model(name)
    if status:
        cause = "limits the rate of your requests" if status == 429 else "has a fault"
        return HubUnreachableError(
            f"{name} could not be fetched: huggingface.co {cause} ({status}). Try again later."
        )
    return HubUnreachableError(
        f"{name} is not a file or folder here, it is not cached in full, and huggingface.co cannot "
        "be reached. Check the network, or give a local folder."
    )


def _no_such_model(name: str) -> UserError:
    return UserError(
        f"{name} is not a file or folder here, and huggingface.co has no BERT model by that name. "
        "Check the spelling, or log in if it is private."
    )
