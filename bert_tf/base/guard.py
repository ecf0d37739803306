"""Refuses a command whose outputs would replace an input, a model's file or another output.

An option that names something to write is declared here. Every other path option is an input.
`Options.from_arguments` runs the checks, so they precede the work in the shell and in Python alike.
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
from bert_tf.base.remote import RemotePath

_WEIGHTS = ("*.safetensors", "*.index", "model.onnx", "saved_model.pb", "pytorch_model*.bin")
OTHER_FORMATS = ("model.onnx", "saved_model.pb", "pytorch_model*.bin", "*.ckpt*")
# What a saved model's folder is loaded from, here or by other libraries, and its card.
LOADED_FILES = (
    *OTHER_FORMATS,
    *(
        "model.safetensors",
        "model-*.safetensors",
        "model.safetensors.index.json",
        "adapter_model.*",
    ),
    *("config.json", "generation_config.json", "tokenizer_config.json", "adapter_config.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "tokenizer.json"),
    *("added_tokens.json", "special_tokens_map.json"),
    *("modules.json", "sentence_*_config.json", "config_sentence_transformers.json", "README.md"),
)
_MODEL_FILES = (
    *_WEIGHTS,
    *LOADED_FILES,
    *("*.data-*-of-*", "checkpoint", "run.flags", ".bert-tf.json"),
    *("*_config.json", "*.model"),
)
_MODEL_SUBFOLDER = re.compile(r"\d+_[A-Z]\w+|assets(\.extra)?")


class SideFile(NamedTuple):
    """A file that is written beside an output. A JSON file of ours has no other `keys`."""

    beside: Callable[[Path], Path]
    keys: Set[str] | None = None


def output_option(
    default: Any,
    help: str,
    paths: Callable[[Any], Sequence[Path]] | None = None,
    side_files: Sequence[SideFile] = (),
) -> Any:
    """An option that names a file to write. If it stands for several, `paths` lists them."""

    def check(options: Options, flag: str) -> None:
        if (name := getattr(options, flag)) and name != "-":
            named = paths(options) if paths else [files.named_path(name)]
            _check_outputs(named, side_files, options, flag)

    return option(default, help, guard=check)


def new_folder_option(default: Any, help: str) -> Any:
    """An option that names a folder to fill, which must be new or empty."""

    def check(options: Options, flag: str) -> None:
        if name := getattr(options, flag):
            files.check_empty(files.named_path(name))

    return option(default, help, guard=check)


def _check_outputs(
    named: Sequence[Path], side_files: Sequence[SideFile], options: Options, flag: str
) -> None:
    outputs = [*named, *(side.beside(path) for side in side_files for path in named)]
    # Listing a large corpus takes time, and is needed only if an output is already there.
    inputs = named_files(options, flag, in_folders=any(path.exists() for path in outputs))
    others = {identity(path): "an input" for path in (Path("/dev/stdin"), *inputs)}
    for path in outputs:
        if path.exists() and not path.is_file():
            raise UserError(f"--{flag}: {path} is a folder or a device. Name a file.")
        if identity(path) in others:
            raise UserError(f"--{flag}: {path} is also {others[identity(path)]}. Name another.")
        folders = (model_folder_of(path), model_folder_of(path.resolve()))
        if any(folder and holds_model(folder) for folder in folders):
            raise UserError(f"--{flag}: {path} would change the model beside it. Name another.")
        others[identity(path)] = "another output"
    for side in side_files:
        for path in map(side.beside, named):
            if side.keys and path.exists() and not _has_only(side.keys, path):
                raise UserError(
                    f"--{flag} would also replace {path}, which bert-tf did not write. Move it, "
                    "or name another."
                )


def named_files(options: Options, but: str, in_folders: bool = False) -> Iterator[Path]:
    """The files that the other path options name or match, and perhaps those in their folders.

    Of a model's folder only the model's own files are read, and those have their own check.
    """
    for name, each in options.describe().items():
        value = getattr(options, name)
        if name == but or not (each.is_path and isinstance(value, str | os.PathLike | Sequence)):
            continue
        if name == "add_tokens" and not str(value).lower().endswith(".txt"):
            continue  # These are words, which may look like globs.
        patterns: list[Any] = files.split_patterns(value) if each.is_list else [value]
        for pattern in filter(None, patterns):
            path = files.named_path(pattern)
            if not files.is_folder(path):
                yield path
            elif not in_folders or holds_model(path) or holds_model(path / "model"):
                continue
            with contextlib.suppress(UserError, OSError):  # Its reader says what is wrong.
                yield from files.match_files(path, name)


def identity(path: Path) -> Hashable:
    """What all of a file's names have in common, whether they are links or other spellings."""
    if isinstance(path, RemotePath):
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


def holds_model(folder: Path) -> bool:
    """Whether a model's weights lie in the folder itself, in any format."""
    names = [path.name for path in folder.iterdir()] if files.is_folder(folder) else []
    weights = [name for pattern in _WEIGHTS for name in fnmatch.filter(names, pattern)]
    # Other programs call their files .index too. A checkpoint's comes with its data.
    return any(
        not name.endswith(".index") or fnmatch.filter(names, "*.data-*-of-*") for name in weights
    )


def model_folder_of(path: Path) -> Path | None:
    """The folder whose model would be loaded from this file or described by it, going by names."""
    if not any(fnmatch.fnmatchcase(path.name, pattern) for pattern in _MODEL_FILES):
        return None
    return path.parent.parent if _MODEL_SUBFOLDER.fullmatch(path.parent.name) else path.parent


# JOINED: Tells the files that we wrote in a folder from its user's, by a hidden list of
# checksums.

_log = get_logger(__name__)

LEDGER_FILE = ".bert-tf.json"
FORMAT_VERSION = 1
_COPIES = ".replaced"


class Ledger:
    """A file is ours while it is as we wrote it. Any other is never replaced or removed.

    Early releases kept no ledger, so nobody knows whether their files were edited. `unlisted` are
    those: they make way, but are kept in `.replaced/`. `inputs` are never ours.
    """

    def __init__(
        self, folder: Path, unlisted: Iterable[Path] = (), inputs: Iterable[Path] = ()
    ) -> None:
        self.folder, self._inputs = folder, set(map(identity, inputs))
        self._checksums: dict[str, list[str]]
        if (folder / LEDGER_FILE).exists():
            content = files.read_json(folder / LEDGER_FILE)
            if content.get("format_version") != FORMAT_VERSION:
                raise UserError(
                    f"{folder / LEDGER_FILE} is from a newer bert-tf. Upgrade to read it."
                )
            self._checksums = content["files"]
        else:
            self._checksums = {self._name(path): [] for path in unlisted}

    def _name(self, path: Path) -> str:
        return files.name_in(self.folder, path)

    def is_ours(self, path: Path) -> bool:
        known = self._checksums.get(self._name(path))
        return bool(known and not self._is_input(path) and _checksum(path) in known)

    def is_theirs(self, path: Path) -> bool:
        """Whether something that must stay has this name."""
        if not path.exists():
            return False
        is_unlisted = self._checksums.get(self._name(path)) == []
        return not path.is_file() or self._is_input(path) or not (is_unlisted or self.is_ours(path))

    def _is_input(self, path: Path) -> bool:
        return identity(path) in self._inputs

    def check(self, paths: Iterable[Path]) -> None:
        """Refuses to go on if any of these may not be replaced."""
        for path in filter(self.is_theirs, paths):
            what = "is also an input" if self._is_input(path) else "is not as bert-tf wrote it"
            raise UserError(
                f"Saving would replace {path}, which {what}. Move it, or give another --output_dir."
            )

    def unlist(self, path: Path) -> None:
        """Lets a file that the user has edited make way, as those of early releases do."""
        self._checksums[self._name(path)] = []

    def keep_copy(self, path: Path, successor: Path) -> None:
        """Moves an unlisted file to `.replaced/`, unless its successor is the same."""
        if self._checksums.get(self._name(path)) != [] or not path.exists():
            return
        if successor.exists() and _checksum(successor) == _checksum(path):
            return
        copies = (self.folder / _COPIES / str(n) / self._name(path) for n in itertools.count(1))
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
            _write(self.folder, self._checksums)

        with files.before_replacing(admit):
            yield
        if any(len(versions) > 1 for versions in self._checksums.values()):
            self._checksums = {name: versions[-1:] for name, versions in self._checksums.items()}
            _write(self.folder, self._checksums)


def start_ledger(folder: Path) -> None:
    """Starts a ledger for a folder in which we wrote everything."""
    inside = files.files_in(folder)
    _write(folder, {files.name_in(folder, path): [_checksum(path)] for path in inside})


def _write(folder: Path, checksums: dict[str, list[str]]) -> None:
    files.write_json(folder / LEDGER_FILE, {"format_version": FORMAT_VERSION, "files": checksums})


def _checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:16]
