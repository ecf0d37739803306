"""Finding input files, and writing outputs so that none is ever half there."""

import contextlib
import glob
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bert_tf.errors import UserError


def local_path(name: str | os.PathLike[str]) -> Path:
    """The path a flag names. The shell leaves `~` alone after `=` and in flagfiles."""
    if "://" in str(name):
        raise UserError(f"{name}: only local paths are supported. Copy or mount it first.")
    return Path(os.path.expanduser(name))


def split_commas(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def match_files(pattern: str, flag: str) -> list[Path]:
    """The files that a name, glob or folder stands for, sorted. Folders hide their dot files."""
    path = local_path(pattern)
    names = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)
    found: set[str] = set()
    for name in names:
        if os.path.isdir(name):
            found.update(glob.glob(os.path.join(glob.escape(name), "**"), recursive=True))
        elif not os.path.isfile(name):
            raise UserError(f"--{flag}: {name} is not a regular file. Save it to one first.")
        found.add(name)
    files = sorted(Path(name) for name in found if os.path.isfile(name))
    if not files:
        raise UserError(f"--{flag}: no file matches {pattern}")
    return files


def match_groups(patterns: str, flag: str) -> list[list[Path]]:
    """The files of each pattern in a comma-separated list."""
    groups = [match_files(pattern, flag) for pattern in split_commas(patterns)]
    if not groups:
        raise UserError(f"--{flag} names no file.")
    return groups


def match_all(patterns: str, flag: str) -> list[Path]:
    return [path for group in match_groups(patterns, flag) for path in group]


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuses outputs that would overwrite an input, each other or a folder."""
    read = {path.resolve() for path in inputs}
    written: set[Path] = set()
    for path in outputs:
        if path.resolve() in read:
            raise UserError(f"--output_file: {path} is also an input. Write somewhere else.")
        if path.resolve() in written:
            raise UserError(f"--output_file names {path} twice.")
        if path.exists() and not path.is_file():
            raise UserError(f"--output_file: {path} is a folder or a device. Name a file.")
        written.add(path.resolve())


def partial_path(path: Path) -> Path:
    """Where `path` is built: hidden, so that no glob takes it for the finished thing."""
    return path.with_name(f".{path.name}.partial")


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a path to write; it takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        yield partial
        flush_to_disk(partial)
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """An empty hidden folder beside `path`. What a killed run left there is cleared."""
    folder = partial_path(path)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[Path]:
    """Keeps a second run from writing `path` meanwhile, and yields a scratch folder beside it."""
    import filelock

    folder = path.with_name(f".{path.name}.work")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another run is writing {path}. Wait, or name another file.") from None
    try:
        with lock, scratch_folder(folder / "scratch") as scratch:
            yield scratch
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill; it takes the place of `path` only if the block succeeds."""
    with scratch_folder(path) as scratch:
        new = scratch / "new"
        new.mkdir()
        yield new
        for file in new.iterdir():
            flush_to_disk(file)
        if path.exists():
            path.rename(scratch / "old")
        new.rename(path)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_bytes(text.encode())


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2, sort_keys=True) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object, from UTF-8, UTF-16 or UTF-32 with or without a byte-order mark."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise UserError(f"{path} does not exist.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold one JSON object.")
    return content
