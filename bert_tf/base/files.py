"""Finds input files, and writes outputs so that none is ever half there."""

import contextlib
import contextvars
import fnmatch
import glob
import hashlib
import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard, TypeVar

from bert_tf.base.errors import UserError
from bert_tf.base.lease import Lease
from bert_tf.base.options import PathName, Patterns
from bert_tf.base.remote import RemotePath

_MOST_COMMAS_IN_A_PATH = 20
_DRAFT_INSIDE = ".new.partial"
_Path = TypeVar("_Path", bound=Path)
_Check = Callable[[Path, Path], None]
_checks: contextvars.ContextVar[tuple[_Check, ...]] = contextvars.ContextVar("checks", default=())


def named_path(name: PathName) -> Path:
    """Returns the path that a user's name stands for: remote if it has a scheme, as s3:// is."""
    name = os.fspath(name).removeprefix("file://")
    # The shell leaves `~` alone after `=` and in flagfiles.
    return RemotePath(name) if "://" in name else Path(os.path.expanduser(name))


def is_remote(path: Path) -> TypeGuard[RemotePath]:
    return isinstance(path, RemotePath)


def absolute(path: Path) -> Path:
    """Returns a name that holds from any folder, with no link resolved."""
    return path if is_remote(path) else Path(os.path.abspath(path))


def with_ending(path: _Path, ending: str) -> _Path:
    return path.with_name(path.name + ending)


def name_in(folder: Path, path: Path) -> str:
    """Returns `path` relative to `folder`, for remote paths too."""
    return "/".join(path.parts[len(folder.parts) :])


def _exists(path: Path) -> bool:
    """As `Path.exists`, but it raises nothing for a name that is too long to be a path."""
    return path.exists() if is_remote(path) else os.path.exists(path)


def is_folder(path: Path) -> bool:
    return path.is_dir() if is_remote(path) else os.path.isdir(path)


def split_commas(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]


def split_patterns(patterns: Patterns) -> list[str]:
    """Lists an option's names. A comma in the name of an existing file or folder does not split."""
    if isinstance(patterns, os.PathLike):
        return [os.fspath(patterns)]
    if not isinstance(patterns, str):
        return [os.fspath(pattern) for pattern in patterns]
    parts, names = patterns.split(","), []
    while parts:
        following = parts[1 : 1 + _MOST_COMMAS_IN_A_PATH]
        taken = 1
        for count, part in enumerate(itertools.takewhile(lambda p: "://" not in p, following), 1):
            if _exists(named_path(",".join([*parts[:count], part.partition("/")[0]]).strip())):
                taken = count + 1
        names.append(",".join(parts[:taken]).strip())
        del parts[:taken]
    return list(filter(None, names))


def files_in(folder: Path) -> list[Path]:
    """Lists the files in a folder and in its subfolders, but for hidden ones."""
    groups = ([path] if path.is_file() else files_in(path) for path in folder.glob("[!.]*"))
    return sorted(itertools.chain.from_iterable(groups))


def match_files(pattern: PathName, flag: str) -> list[Path]:
    """Lists the files that a name, a glob or a folder stands for, sorted."""
    path = named_path(pattern)
    # What exists is no pattern, whatever its name holds.
    start = next(p for p in (path, *path.parents) if not glob.has_magic(str(p)) or _exists(p))
    found = set()
    for match in _expand(start, path.parts[len(start.parts) :]):
        if match.is_file():
            found.add(match)
        elif match.is_dir():
            found.update(files_in(match))
        else:
            raise UserError(f"--{flag}: {match} is not a regular file. Save it to one first.")
    if not found:
        raise UserError(f"--{flag}: no file matches {pattern}")
    return sorted(found)


def _expand(start: Path, parts: Sequence[str]) -> Iterator[Path]:
    """Yields what a glob's parts match below `start`. As in a shell, `*` skips hidden names."""
    if not parts:
        if _exists(start):
            yield start
    elif not glob.has_magic(parts[0]):
        yield from _expand(start / parts[0], parts[1:])
    elif parts[0] == "**":
        yield from _expand(start, parts[1:])
        for folder in filter(is_folder, start.glob("[!.]*")):
            yield from _expand(folder, parts)
    else:
        for child in start.glob("*" if parts[0].startswith(".") else "[!.]*"):
            if fnmatch.fnmatchcase(child.name, parts[0]):
                yield from _expand(child, parts[1:]) if parts[1:] else [child]


def match_groups(patterns: Patterns, flag: str) -> list[list[Path]]:
    """Lists the files of each pattern, apart from those of the others."""
    groups = [match_files(pattern, flag) for pattern in split_patterns(patterns)]
    if not groups:
        raise UserError(f"--{flag} names no file.")
    return groups


def match_all(patterns: Patterns, flag: str) -> list[Path]:
    """Lists the files of all patterns, in the order of the patterns."""
    return [path for group in match_groups(patterns, flag) for path in group]


def read_range(path: Path, start: int, end: int) -> bytes:
    if is_remote(path):
        return path.read_range(start, end)
    with path.open("rb") as file:
        file.seek(start)
        return file.read(end - start)


@contextlib.contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """Yields `path`, or a temporary copy of a remote file, for a library that opens it by name."""
    if not is_remote(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as folder:
        path.download(local := Path(folder, path.name))
        yield local


def read_json(path: Path, missing_ok: bool = False) -> dict[str, Any]:
    """Reads a JSON object. With `missing_ok`, a file that is not there counts as an empty one."""
    if missing_ok and not path.exists():
        return {}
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


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as draft:
        draft.write_bytes(text.encode())


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with (
        atomic_file(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(f"{line}\n" for line in lines)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2, sort_keys=True) + "\n")


@contextlib.contextmanager
def atomic_file(path: Path, lock: bool = True) -> Iterator[Path]:
    """Yields a local draft to write, which takes the place of `path` only if the block succeeds.

    A caller that has `claimed` the path needs no `lock`, which takes a file descriptor.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = partial_path(local_stand_in(path))
    with _failing_as(path, draft), _claiming(draft, path) if lock else contextlib.nullcontext():
        try:
            yield draft
            flush_to_disk(draft)
            move(draft, path)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def before_replacing(check: _Check) -> Iterator[None]:
    """Has `move` call `check` with each path and its finished draft, within the block."""
    token = _checks.set((*_checks.get(), check))
    try:
        yield
    finally:
        _checks.reset(token)


@contextlib.contextmanager
def filling(folder: Path, make_way: Callable[[Path], None] | None = None) -> Iterator[Path]:
    """Yields a draft folder, whose files move to `folder` only if the block succeeds.

    The folder must be new or empty, unless `make_way`, which gets the finished draft, clears what
    that replaces. A folder that exists stays: it may be a mount, a git clone or a shell's own.
    """
    is_local = not is_remote(folder)
    scratch = partial_path(folder) if is_local and not folder.exists() else folder / _DRAFT_INSIDE
    with _failing_as(folder, local_stand_in(scratch)), claimed(folder, scratch) as draft:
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
            move(path, folder / path.relative_to(draft))


def check_empty(folder: Path) -> None:
    """Refuses a folder that holds anything but the draft that a killed `filling` left."""
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    if folder.is_file() or not all(name.startswith(_DRAFT_INSIDE) for name in names):
        raise UserError(f"--output_dir: {folder} is not empty. Remove it, or name another.")


@contextlib.contextmanager
def claimed(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Keeps a second run from writing `path` meanwhile, and yields an empty local scratch folder.

    The lock lies beside `scratch`, even if that is remote and a local folder stands in for it.
    """
    is_bucket = is_remote(path) and str(path) == path.bucket
    scratch = scratch or (path / ".work" if is_bucket else path.with_name(f".{path.name}.work"))
    scratch.parent.mkdir(parents=True, exist_ok=True)
    with _claiming(scratch, path), _empty_folder(local_stand_in(scratch)) as folder:
        yield folder


@contextlib.contextmanager
def locked(lock: Path, refusal: str) -> Iterator[None]:
    """Holds a lock, which ends with the process that has it. `refusal` says that another has it."""
    import filelock

    # A bucket's lock is held here too, since this machine's runs share their drafts' names.
    local = local_stand_in(lock)
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(local).acquire(blocking=False))
        except filelock.Timeout:
            raise UserError(refusal) from None
        held.callback(local.unlink, missing_ok=True)
        if is_remote(lock):  # Under another name, so that a copy on a disk is in no lock's way.
            lease = Lease(with_ending(lock, "s"))
            held.enter_context(lease.held(refusal))
            held.enter_context(before_replacing(lambda *_: lease.check()))
        yield


def scratch_folder(path: Path) -> contextlib.AbstractContextManager[Path]:
    """Gives an empty hidden folder beside `path`, for the span of a block."""
    return _empty_folder(partial_path(local_stand_in(path)))


def partial_path(path: Path) -> Path:
    """Returns where `path` is drafted: hidden, so that no glob takes it for the finished file."""
    return path.with_name(f".{path.name}.partial")


def local_stand_in(path: Path) -> Path:
    """Returns `path`, or for a remote one where this machine keeps its drafts."""
    if not is_remote(path):
        return path
    folder = Path(tempfile.gettempdir(), f"bert-tf-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / hashlib.sha256(str(path).encode()).hexdigest()[:24]


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def move(draft: Path, path: Path) -> None:
    """Gives a finished local file its name, which may be remote."""
    for check in _checks.get():
        check(path, draft)
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_remote(path):
        path.upload(draft)
    else:
        draft.replace(path)


def _claiming(draft: Path, path: Path) -> contextlib.AbstractContextManager[None]:
    """Keeps a second writer of `path` from its draft."""
    refusal = f"Another run is writing {path}. Wait, or name another."
    return locked(with_ending(draft, ".lock"), refusal)


@contextlib.contextmanager
def _empty_folder(folder: Path) -> Iterator[Path]:
    shutil.rmtree(folder, ignore_errors=True)  # A killed run may have left it.
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _failing_as(path: Path, draft: Path) -> Iterator[None]:
    """Makes an error name `path`, and not a draft that is gone by the time it is read."""
    try:
        yield
    except OSError as error:
        if error.errno and str(error.filename or draft).startswith(str(draft)):
            error.filename = str(path)
        raise
