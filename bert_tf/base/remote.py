"""Paths such as s3://bucket/name, which behave like local ones but go through fsspec."""

import contextlib
import errno
import fnmatch
import functools
import io
import os
import re
import time
import types
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PosixPath
from typing import IO, Any, Self, TypeVar

from more_itertools import chunked

from bert_tf.base.errors import UserError

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Each scheme's name in fsspec, which is also that of the extra that brings its package.
_PROTOCOLS = {"s3": "s3", "gs": "gcs", "ram": "memory"}
_READ_BYTES, _PART_BYTES = 4 << 20, 8 << 20
_REQUESTS_AT_ONCE = 16
_SECONDS_FOR_A_FIRST_ANSWER = 10
# The clients' own retries last a few seconds, and a run that has taken days can wait for longer.
_PAUSES = (1, 2, 4, 8, 15, 30, 30, 30)
_LASTING_FAULTS = (errno.EINVAL, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)

# The buckets that have answered. A fault there will probably pass, and is no mistake in a name.
known_buckets: set[str] = set()


@functools.cache
def _file_system(scheme: str) -> Any:
    """Returns a store's client, which finds its credentials and endpoint in the usual places."""
    import fsspec

    if not (protocol := _PROTOCOLS.get(scheme)):
        raise UserError(f"bert-tf can open only s3://, gs:// and local paths, not {scheme}://.")
    try:
        # Other machines write there too, so no listing may be remembered.
        return fsspec.filesystem(protocol, use_listings_cache=False, max_concurrency=4)
    except ImportError:
        raise UserError(
            f"{scheme}:// needs more packages. In bert-tf's folder: pip install '.[{protocol}]'"
        ) from None


def _check_bucket(path: "RemotePath", store: Any) -> None:
    """Refuses within seconds a bucket that cannot be used. Any other request would go on trying."""

    def is_there(key: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return bool(store.info(key, timeout=_SECONDS_FOR_A_FIRST_ANSWER))
        return False

    try:
        if not is_there(path.key):
            with contextlib.suppress(PermissionError):  # The keys may be for one folder only.
                if not is_there(path.parts[1]):
                    raise UserError(f"The bucket {path.bucket} does not exist.")
    except TimeoutError:
        raise UserError(
            f"{path.bucket} did not answer in {_SECONDS_FOR_A_FIRST_ANSWER} s. Check the network "
            "and the store's endpoint."
        ) from None
    known_buckets.add(path.bucket)


def _is_refusal(error: Exception) -> bool:
    """Whether the store did not accept the credentials, or the client found none."""
    said = f"{type(error).__name__}: {error}"
    is_named = re.match(r"\w*(Credential|Refresh|Token)\w*:|OSError: Forbidden", said)
    return bool(is_named) or isinstance(error, PermissionError) or getattr(error, "code", 0) == 401


def _may_pass(error: Exception) -> bool:
    is_lasting = isinstance(error, FileNotFoundError | ValueError | TypeError) or _is_refusal(error)
    return not is_lasting and getattr(error, "errno", None) not in _LASTING_FAULTS


def _explained(error: Exception, path: "RemotePath") -> Exception:
    """Returns Python's own error, or one for the user, that names `path`."""
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    reason = " ".join(str(error).split())[:300] or type(error).__name__
    if _is_refusal(error):
        advice = "Check your credentials, and what they allow."
        return UserError(f"{path}: the store refuses access ({reason}). {advice}")
    return OSError(errno.EIO, reason, str(path))


class RemotePath(PosixPath):
    """A `Path` in a bucket. Only the methods that this package uses are overridden.

    Every write is of a whole object, which appears at once or not at all.
    """

    def __str__(self) -> str:
        return re.sub(":(/|$)", "://", super().__str__(), count=1)  # pathlib drops slashes.

    @property
    def bucket(self) -> str:
        return str(RemotePath(*self.parts[:2]))

    @property
    def key(self) -> str:
        """The path without its scheme."""
        return "/".join(self.parts[1:])

    def _request(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Calls a method of the store's client, and tries again after a fault that may pass."""
        pauses = iter(_PAUSES)
        while True:
            try:
                store = _file_system(self.parts[0].removesuffix(":"))
                if store.async_impl and self.key and self.bucket not in known_buckets:
                    _check_bucket(self, store)
                return getattr(store, method)(*arguments, **options)
            except UserError:
                raise
            except Exception as error:  # Each client has classes of its own.
                if self.bucket not in known_buckets or not _may_pass(error):
                    raise _explained(error, self) from None
                if not (pause := next(pauses, None)):
                    known_buckets.discard(self.bucket)  # Cleaning up need not wait as long again.
                    raise _explained(error, self) from None
            time.sleep(pause)

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self

    def _kind(self) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return str(self._request("info", self.key)["type"])
        return None

    def exists(self, **_: Any) -> bool:
        return self._kind() is not None

    def is_file(self, **_: Any) -> bool:
        return self._kind() == "file"

    def is_dir(self, **_: Any) -> bool:
        return self._kind() == "directory"

    def stat(self, **_: Any) -> Any:
        found = self._request("info", self.key)
        written = found.get("LastModified") or found.get("mtime") or found["created"]
        nanoseconds = int(written.timestamp() * 1e9)
        return types.SimpleNamespace(st_size=found["size"], st_mtime_ns=nanoseconds)

    def _below(self, keys: Iterable[str]) -> list[Self]:
        """Returns the paths for a listing, which may hold this path, or a folder's marker."""
        paths = {type(self)(self.parts[0], key.strip("/")) for key in keys}
        return sorted(paths - {self})

    def iterdir(self) -> Generator[Self, None, None]:
        with contextlib.suppress(FileNotFoundError):
            yield from self._below(self._request("ls", self.key, detail=False))

    def glob(self, pattern: str, **_: Any) -> Generator[Self, None, None]:
        """Yields what matches in the folder itself: `pattern` is one name."""
        yield from (path for path in self.iterdir() if fnmatch.fnmatchcase(path.name, pattern))

    def mkdir(self, mode: int = 0o777, parents: bool = False, exist_ok: bool = False) -> None:
        """Does nothing: in a bucket, a folder is only the start of its files' names."""

    def unlink(self, missing_ok: bool = True) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._request("rm_file", self.key)

    def remove_tree(self) -> None:
        list(at_once(RemotePath.unlink, self._below(self._request("find", self.key))))

    def replace(self, target: Any) -> Self:
        target = type(self)(target)
        target._request("cp_file", self.key, target.key)
        self.unlink()
        return target

    def read_range(self, start: int, end: int) -> bytes:
        return self._request("cat_file", self.key, start=start, end=end) if start < end else b""

    def read_bytes(self) -> bytes:
        return bytes(self._request("cat_file", self.key))

    def write_bytes(self, data: Any) -> int:
        self._request("pipe_file", self.key, data)
        return len(data)

    def download(self, local: Path) -> None:
        self._request("get_file", self.key, str(local))

    def upload(self, local: Path) -> None:
        # s3fs sends a checksum by itself, but gcsfs checks nothing unless it is asked.
        self._request("put_file", str(local), self.key, chunksize=_PART_BYTES, consistency="size")

    def open(  # type: ignore[override]
        self,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> IO[Any]:
        if mode not in ("r", "rb"):
            raise io.UnsupportedOperation(f"{self} can only be written whole.")
        file = io.BufferedReader(_RawReader(self), _READ_BYTES)
        return file if "b" in mode else io.TextIOWrapper(file, "utf-8", errors, newline)


class _RawReader(io.RawIOBase):
    """Reads an object range by range, for Python's buffered files to wrap."""

    def __init__(self, path: RemotePath) -> None:
        self._path, self._status, self._position = path, path.stat(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._status.st_size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read_up_to(self._position + len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._read_up_to(self._status.st_size)

    def _read_up_to(self, end: int) -> bytes:
        start, size = self._position, self._status.st_size
        data = self._path.read_range(start, min(end, size))
        # Unlike a file that is open, an object may be replaced between two ranges.
        if 0 < start < size <= end and self._path.stat() != self._status:
            raise UserError(f"{self._path} changed while it was read. Start again.")
        self._position += len(data)
        return data


def at_once(request: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Yields `request(item)` for each item, in order, with several under way: a bucket is slow."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        for some in chunked(items, 4 * _REQUESTS_AT_ONCE):
            yield from pool.map(request, some)
