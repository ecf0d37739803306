"""Finding input files, and writing outputs so that none is ever half there."""

import contextlib
import glob
import hashlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bert_tf.errors import UserError
from bert_tf.io.remote import RemotePath
from bert_tf.options import PathName, Patterns

_MOST_COMMAS_IN_A_PATH = 20


def named_path(name: PathName) -> Path:
    """The path that the user names. The shell leaves `~` alone after `=` and in flagfiles."""
    name = os.fspath(name).removeprefix("file://")
    return RemotePath(name) if "://" in name else Path(os.path.expanduser(name))


def with_ending(path: Path, ending: str) -> Path:
    return path.with_name(path.name + ending)


def local_stand_in(path: Path) -> Path:
    """`path` itself, or where this machine keeps the locks and drafts of a remote one."""
    if not isinstance(path, RemotePath):
        return path
    folder = Path(tempfile.gettempdir(), f"bert-tf-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / hashlib.sha256(str(path).encode()).hexdigest()[:24]


def split_commas(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def split_patterns(patterns: Patterns) -> list[str]:
    if isinstance(patterns, str):
        return list(filter(None, _split_between_paths(patterns)))
    if isinstance(patterns, os.PathLike):
        return [os.fspath(patterns)]
    return [os.fspath(pattern) for pattern in patterns]


def _split_between_paths(names: str) -> Iterator[str]:
    """A comma in the name of a file or folder that exists does not split."""
    parts, start = names.split(","), 0
    while start < len(parts):
        name, end = parts[start], start + 1
        following = parts[end : end + _MOST_COMMAS_IN_A_PATH]
        for count, part in enumerate(itertools.takewhile(lambda p: "://" not in p, following), 1):
            before = ",".join(parts[start : start + count])
            if _exists(named_path(f"{before},{part.partition('/')[0]}".strip())):
                name, end = f"{before},{part}", start + count + 1
        yield name.strip()
        start = end


def _exists(path: Path) -> bool:
    # `Path.exists` raises for a name that is too long.
    return path.exists() if isinstance(path, RemotePath) else os.path.exists(path)


def match_files(pattern: PathName, flag: str) -> list[Path]:
    """The files that a name, glob or folder stands for, sorted. Folders hide their dot files."""
    path = named_path(pattern)
    found = set()
    for file in _remote_files(path) if isinstance(path, RemotePath) else _local_files(path):
        if not file.is_file():
            raise UserError(f"--{flag}: {file} is not a regular file. Save it to one first.")
        found.add(file)
    if not found:
        raise UserError(f"--{flag}: no file matches {pattern}")
    return sorted(found)


def _literal_folder(pattern: Path) -> Path:
    """Where a glob starts. A folder that exists is no pattern, whatever its name holds."""
    return next(f for f in pattern.parents if not glob.has_magic(str(f)) or _exists(f))


def _local_files(pattern: Path) -> Iterator[Path]:
    names = [str(pattern)]
    if not _exists(pattern):
        folder = _literal_folder(pattern)
        escaped = Path(glob.escape(str(folder)), pattern.relative_to(folder))
        names = glob.glob(str(escaped), recursive=True)
    for name in names:
        if os.path.isdir(name):
            inside = glob.glob(os.path.join(glob.escape(name), "**"), recursive=True)
            yield from map(Path, filter(os.path.isfile, inside))
        else:
            yield Path(name)


def _remote_files(pattern: RemotePath) -> Iterator[Path]:
    paths = [pattern]
    if not pattern.exists():
        folder = RemotePath(_literal_folder(pattern))
        paths = folder.matches(Path(*pattern.parts[len(folder.parts) :]))
    for path in paths:
        if path.is_file():
            yield path
        for child in path.glob("[!.]*"):
            yield from _remote_files(child)


def match_groups(patterns: Patterns, flag: str) -> list[list[Path]]:
    """The files of each pattern, apart from those of the others."""
    groups = [match_files(pattern, flag) for pattern in split_patterns(patterns)]
    if not groups:
        raise UserError(f"--{flag} names no file.")
    return groups


def match_all(patterns: Patterns, flag: str) -> list[Path]:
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
    """Yields a local path to write; it takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(local_stand_in(path))
    try:
        yield partial
        if isinstance(path, RemotePath):
            path.upload(partial)
        else:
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
    folder = partial_path(local_stand_in(path))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def claimed(path: Path, folder: Path | None = None) -> Iterator[Path]:
    """Keeps a second run from writing `path` meanwhile, and yields a scratch folder.

    The lock and the scratch lie in `folder`, which is by default a hidden one beside `path`.
    """
    import filelock

    folder = folder or local_stand_in(path.with_name(f".{path.name}.work"))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / "lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another run is writing {path}. Wait, or name another.") from None
    try:
        with lock, scratch_folder(folder / "scratch") as scratch:
            yield scratch
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill; it takes the place of `path` only if the block succeeds."""
    with scratch_folder(path) as scratch, _failing_as(path, scratch):
        new = scratch / "new"
        new.mkdir()
        yield new
        if isinstance(path, RemotePath):
            _replace_remote_folder(path, new)
            return
        for file in filter(Path.is_file, new.rglob("*")):
            flush_to_disk(file)
        if path.exists():
            path.rename(scratch / "old")
        new.rename(path)


@contextlib.contextmanager
def filling(path: Path) -> Iterator[Path]:
    """As `atomic_folder`, but a folder that exists stays: it may be a mount, or a shell's own."""
    if isinstance(path, RemotePath) or not path.exists():
        with atomic_folder(path) as draft:
            yield draft
        return
    with claimed(path, _draft_inside(path)) as scratch, _failing_as(path, scratch):
        with atomic_folder(scratch / "new") as draft:
            yield draft
        for entry in (scratch / "new").iterdir():
            if entry.is_dir():  # Only an empty folder can be replaced.
                shutil.rmtree(path / entry.name, ignore_errors=True)
            entry.replace(path / entry.name)


def holds_anything(folder: Path) -> bool:
    """The draft that a killed `filling` left does not count."""
    return folder.is_dir() and any(path != _draft_inside(folder) for path in folder.iterdir())


def _draft_inside(folder: Path) -> Path:
    return partial_path(folder / "new")


@contextlib.contextmanager
def _failing_as(path: Path, scratch: Path) -> Iterator[None]:
    """An error names `path`, and not a draft that is gone by the time it is read."""
    try:
        yield
    except OSError as error:
        if error.errno and Path(str(error.filename or scratch)).is_relative_to(scratch):
            error.filename = str(path)
        raise


def _replace_remote_folder(path: RemotePath, new: Path) -> None:
    """A bucket cannot rename a folder. Without its largest file, the weights, it is no model."""

    def size(file: Path) -> int:
        return file.stat().st_size

    for old in sorted(filter(RemotePath.is_file, path.glob("*")), key=size, reverse=True):
        old.unlink()
    for file in sorted(filter(Path.is_file, new.rglob("*")), key=size):
        (path / file.relative_to(new)).upload(file)


def read_range(path: Path, start: int, end: int) -> bytes:
    if isinstance(path, RemotePath):
        return path.read_range(start, end)
    with path.open("rb") as file:
        file.seek(start)
        return file.read(end - start)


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
    except RecursionError:
        raise UserError(f"{path} nests its lists or objects too deeply to be read.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold one JSON object.")
    return content
