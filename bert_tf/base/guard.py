"""Keeps outputs from destroying what a user has: an input, a model, or a file of their own.

Where the user names an output, its option is declared here, and is checked against all other path
options before any work. Where we choose the names, in a run's or a model's folder, a `Ledger`
knows which files we wrote.
"""

import contextlib
import fnmatch
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, option

_log = get_logger(__name__)

LEDGER_FILE = ".bert-tf.json"
_LEDGER_VERSION = 1

_WEIGHTS = ("*.safetensors", "*.index", "model.onnx", "saved_model.pb", "pytorch_model*.bin")
OTHER_FORMATS = ("model.onnx", "saved_model.pb", "pytorch_model*.bin", "*.ckpt*")
# What a saved model's folder is loaded from, here or by other libraries, and its card.
LOADED_FILES = (
    *OTHER_FORMATS,
    *("model.safetensors", "model-*.safetensors", "model.safetensors.index.json"),
    *("config.json", "generation_config.json", "adapter_config.json", "adapter_model.*"),
    *("vocab.txt", "vocab.json", "merges.txt", "tokenizer.json", "tokenizer_config.json"),
    *("added_tokens.json", "special_tokens_map.json", "scope.json"),
    *("modules.json", "sentence_*_config.json", "config_sentence_transformers.json", "README.md"),
)
_RUN_FILES = ("*.data-*-of-*", "checkpoint", "run.flags", LEDGER_FILE)
_MODEL_FILES = (*_WEIGHTS, *LOADED_FILES, *_RUN_FILES, "*_config.json", "*.model")
_MODEL_SUBFOLDER = re.compile(r"\d+_[A-Z]\w+|assets(\.extra)?")


class SideFile(NamedTuple):
    """A file that is written `beside` an output. If it is JSON, ours has no other `keys`."""

    beside: Callable[[Path], Path]
    keys: Set[str] | None = None


def output_option(
    default: Any,
    help: str,
    paths: Callable[[Any], Sequence[Path]] | None = None,
    side_files: Sequence[SideFile] = (),
) -> Any:
    """Declares an option that names a file to write. If it means several, `paths` lists them."""

    def check(options: Options, flag: str) -> None:
        if (name := options.values()[flag]) and name != "-":
            named = paths(options) if paths else [files.named_path(name)]
            sides = [(side.beside(path), side.keys) for side in side_files for path in named]
            _check_outputs([*named, *(path for path, _ in sides)], options, flag)
            for path, keys in sides:
                if keys and path.exists() and not _has_only(keys, path):
                    raise UserError(
                        f"--{flag} would also replace {path}, which bert-tf did not write. Move "
                        "it, or name another."
                    )

    return option(default, help, guard=check)


def new_folder_option(default: Any, help: str) -> Any:
    """Declares an option that names a folder to fill, which must be new or empty."""

    def check(options: Options, flag: str) -> None:
        if name := options.values()[flag]:
            files.check_empty(files.named_path(name))

    return option(default, help, guard=check)


def _check_outputs(outputs: Sequence[Path], options: Options, flag: str) -> None:
    # Listing a large corpus takes time, and is needed only if an output is already there.
    inputs = named_files(options, flag, in_folders=any(path.exists() for path in outputs))
    others = {_identity(path): "an input" for path in (Path("/dev/stdin"), *inputs)}
    for path in outputs:
        if path.exists() and not path.is_file():
            raise UserError(f"--{flag}: {path} is a folder or a device. Name a file.")
        if _identity(path) in others:
            raise UserError(f"--{flag}: {path} is also {others[_identity(path)]}. Name another.")
        folders = (model_folder_of(path), model_folder_of(path.resolve()))
        if any(folder and holds_model(folder) for folder in folders):
            raise UserError(f"--{flag}: {path} would change the model beside it. Name another.")
        others[_identity(path)] = "another output"


def named_files(options: Options, but: str, in_folders: bool = False) -> Iterator[Path]:
    """Yields the files that all path options `but` one name or match.

    `in_folders` adds those in the folders that they name. A model's files have their own check.
    """
    for name, value in options.values().items():
        each = options.describe()[name]
        if name == but or not (each.is_path and isinstance(value, str | os.PathLike | Sequence)):
            continue
        if name == "add_tokens" and not str(value).lower().endswith(".txt"):
            continue  # These are words, which may look like globs.
        patterns: list[Any] = files.split_patterns(value) if each.is_list else [value]
        for path in map(files.named_path, filter(None, patterns)):
            if not files.is_folder(path):
                yield path
            elif not in_folders or holds_model(path) or holds_model(path / "model"):
                continue
            with contextlib.suppress(UserError, OSError):  # Its reader says what is wrong.
                yield from files.match_files(path, name)


def holds_model(folder: Path) -> bool:
    """Tells whether a model's weights lie in the folder itself, in any format."""
    names = [path.name for path in folder.iterdir()] if files.is_folder(folder) else []
    weights = [name for pattern in _WEIGHTS for name in fnmatch.filter(names, pattern)]
    # Other programs call their files .index too. A checkpoint's comes with its data.
    return any(
        not name.endswith(".index") or fnmatch.filter(names, "*.data-*-of-*") for name in weights
    )


def model_folder_of(path: Path) -> Path | None:
    """Returns the folder of the model that a file would belong to, going by its name."""
    if not any(fnmatch.fnmatchcase(path.name, pattern) for pattern in _MODEL_FILES):
        return None
    return path.parent.parent if _MODEL_SUBFOLDER.fullmatch(path.parent.name) else path.parent


def _identity(path: Path) -> Hashable:
    """Returns what all of a file's names have in common, be they links or other spellings."""
    if files.is_remote(path):
        return str(path)
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def _has_only(keys: Set[str], path: Path) -> bool:
    try:
        return files.read_json(path).keys() <= keys
    except UserError:
        return False


class Ledger:
    """The checksums of the files that we wrote in a folder. No other file is replaced or removed.

    Early releases kept no ledger, so nobody knows whether their files were edited. `unlisted` are
    those: they make way, but are kept in `.replaced/`. `inputs` are never ours.
    """

    def __init__(
        self, folder: Path, unlisted: Iterable[Path] = (), inputs: Iterable[Path] = ()
    ) -> None:
        self.folder, self._inputs = folder, set(map(_identity, inputs))
        self._checksums: dict[str, list[str]]
        if (folder / LEDGER_FILE).exists():
            content = files.read_json(folder / LEDGER_FILE)
            if content.get("format_version") != _LEDGER_VERSION:
                raise UserError(
                    f"{folder / LEDGER_FILE} is from a newer bert-tf. Upgrade to read it."
                )
            self._checksums = content["files"]
        else:
            self._checksums = {files.name_in(folder, path): [] for path in unlisted}

    def is_theirs(self, path: Path) -> bool:
        """Tells whether something that must stay has this name."""
        if not path.is_file() or _identity(path) in self._inputs:
            return path.exists()
        known = self._checksums.get(files.name_in(self.folder, path))
        return known is None or (known != [] and _checksum(path) not in known)

    def check(self, paths: Iterable[Path]) -> None:
        """Refuses to go on if any of these may not be replaced."""
        for path in filter(self.is_theirs, paths):
            is_input = _identity(path) in self._inputs
            what = "is also an input" if is_input else "is not as bert-tf wrote it"
            raise UserError(
                f"Saving would replace {path}, which {what}. Move it, or give another --output_dir."
            )

    def unlist(self, path: Path) -> None:
        """Lets a file that the user has edited make way, as those of early releases do."""
        self._checksums[files.name_in(self.folder, path)] = []

    def keep_copy(self, path: Path, successor: Path) -> None:
        """Moves an unlisted file to `.replaced/`, unless its successor is the same."""
        name = files.name_in(self.folder, path)
        if self._checksums.get(name) != [] or not path.exists():
            return
        if successor.exists() and _checksum(successor) == _checksum(path):
            return
        copies = (self.folder / ".replaced" / str(n) / name for n in itertools.count(1))
        copy = next(copy for copy in copies if not copy.exists())
        copy.parent.mkdir(parents=True, exist_ok=True)
        path.replace(copy)
        _log.info("%s may hold changes of yours, so it is kept as %s.", path, copy)

    @contextlib.contextmanager
    def watching(self, but: Sequence[str] = ()) -> Iterator[None]:
        """Checks and lists each file that `files.atomic_file` puts in the folder meanwhile.

        Names that match a pattern in `but` are left to the caller.
        """

        def admit(path: Path, draft: Path) -> None:
            if path.parent != self.folder or any(map(path.match, (LEDGER_FILE, *but))):
                return
            self.check([path])
            self.keep_copy(path, draft)
            # A kill may come before the draft takes its place, and then the old file is still ours.
            versions = [_checksum(each) for each in (path, draft) if each.exists()]
            self._checksums[path.name] = list(dict.fromkeys(versions))
            _write_ledger(self.folder, self._checksums)

        with files.before_replacing(admit):
            yield
        if any(len(versions) > 1 for versions in self._checksums.values()):
            self._checksums = {name: versions[-1:] for name, versions in self._checksums.items()}
            _write_ledger(self.folder, self._checksums)


def start_ledger(folder: Path) -> None:
    """Writes the ledger of a folder in which we wrote everything."""
    inside = files.files_in(folder)
    _write_ledger(folder, {files.name_in(folder, path): [_checksum(path)] for path in inside})


def _write_ledger(folder: Path, checksums: dict[str, list[str]]) -> None:
    files.write_json(folder / LEDGER_FILE, {"format_version": _LEDGER_VERSION, "files": checksums})


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
