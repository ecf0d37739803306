"""Finding input files, and writing outputs so that none is ever half there."""

import contextlib
import contextvars
import glob
import hashlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bert_tf.base.errors import UserError
from bert_tf.base.options import PathName, Patterns
from bert_tf.base.remote import RemotePath

_MOST_COMMAS_IN_A_PATH = 20
_DRAFT_INSIDE = ".new.partial"
_Check = Callable[[Path, Path], None]
_checks: contextvars.ContextVar[tuple[_Check, ...]] = contextvars.ContextVar("checks", default=())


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


def is_folder(path: Path) -> bool:
    return _exists(path) and path.is_dir()


def files_in(folder: Path) -> list[Path]:
    """The files in a folder and in its subfolders, but for hidden ones."""
    if not folder.is_dir():
        return []
    return sorted(_remote_files(folder) if isinstance(folder, RemotePath) else _local_files(folder))


def name_in(folder: Path, path: Path) -> str:
    """As `relative_to`, which remote paths do not have."""
    return "/".join(path.parts[len(folder.parts) :])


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


def partial_path(path: Path) -> Path:
    """Where `path` is built: hidden, so that no glob takes it for the finished thing."""
    return path.with_name(f".{path.name}.partial")


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def _locked(draft: Path, path: Path) -> Iterator[None]:
    """Keeps a second writer of `path` from its draft. A lock ends with the process that has it."""
    import filelock

    lock_file = with_ending(draft, ".lock")
    try:
        lock = filelock.FileLock(lock_file).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another run is writing {path}. Wait, or name another.") from None
    with lock:
        try:
            yield
        finally:
            lock_file.unlink(missing_ok=True)


@contextlib.contextmanager
def before_replacing(check: _Check) -> Iterator[None]:
    """Meanwhile, `atomic_file` shows `check` each path and its finished draft."""
    token = _checks.set((*_checks.get(), check))
    try:
        yield
    finally:
        _checks.reset(token)


@contextlib.contextmanager
def atomic_file(path: Path, lock: bool = True) -> Iterator[Path]:
    """Yields a local path to write; it takes the place of `path` only if the block succeeds.

    A caller that has `claimed` the path needs no `lock`, which takes a file descriptor.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = partial_path(local_stand_in(path))
    with _failing_as(path, draft), _locked(draft, path) if lock else contextlib.nullcontext():
        try:
            yield draft
            flush_to_disk(draft)
            for check in _checks.get():
                check(path, draft)
            _move(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def _move(draft: Path, path: Path) -> None:
    if isinstance(path, RemotePath):
        path.upload(draft)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(path)


@contextlib.contextmanager
def _empty_folder(folder: Path) -> Iterator[Path]:
    """What a killed run left there is cleared."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def scratch_folder(path: Path) -> contextlib.AbstractContextManager[Path]:
    """An empty hidden folder beside `path`."""
    return _empty_folder(partial_path(local_stand_in(path)))


@contextlib.contextmanager
def claimed(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Keeps a second run from writing `path` meanwhile, and yields an empty scratch folder."""
    scratch = scratch or local_stand_in(path.with_name(f".{path.name}.work"))
    scratch.parent.mkdir(parents=True, exist_ok=True)
    with _locked(scratch, path), _empty_folder(scratch):
        yield scratch


def check_empty(folder: Path) -> None:
    """The draft that a killed `filling` left does not count."""
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    if folder.is_file() or not all(name.startswith(_DRAFT_INSIDE) for name in names):
        raise UserError(f"--output_dir: {folder} is not empty. Remove it, or name another.")


@contextlib.contextmanager
def filling(folder: Path, make_way: Callable[[Path], None] | None = None) -> Iterator[Path]:
    """Yields a draft, whose files move to `folder` only if the block succeeds.

    The folder must be new or empty, unless `make_way`, which gets the finished draft, clears what
    that replaces. A folder that exists stays: it may be a mount, a git clone or a shell's own.
    """
    is_local = not isinstance(folder, RemotePath)
    is_there = is_local and folder.exists()
    draft = folder / _DRAFT_INSIDE if is_there else partial_path(local_stand_in(folder))
    with _failing_as(folder, draft), claimed(folder, draft):
        yield draft
        for path in files_in(draft):
            flush_to_disk(path)
        if make_way:
            make_way(draft)
        else:
            check_empty(folder)
        if is_local and not folder.exists():
            draft.rename(folder)
            return
        finished = filter(Path.is_file, draft.rglob("*"))
        # Hidden files describe the rest. Without its largest file, the weights, it is no model.
        for path in sorted(finished, key=lambda p: (p.name[0] != ".", p.stat().st_size)):
            _move(path, folder / path.relative_to(draft))


@contextlib.contextmanager
def _failing_as(path: Path, draft: Path) -> Iterator[None]:
    """An error names `path`, and not a draft that is gone by the time it is read."""
    try:
        yield
    except OSError as error:
        if error.errno and str(error.filename or draft).startswith(str(draft)):
            error.filename = str(path)
        raise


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
