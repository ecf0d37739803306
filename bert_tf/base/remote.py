"""Paths such as gs://bucket/name, which behave like local ones but go through `tf.io.gfile`."""

import contextlib
import errno
import fnmatch
import io
import os
import re
import types
from collections.abc import Generator, Iterator
from pathlib import Path, PosixPath
from typing import IO, Any, Self

from bert_tf.base import startup
from bert_tf.base.errors import UserError

_BUFFER_BYTES = 1 << 20


@contextlib.contextmanager
def _gfile(path: object) -> Iterator[Any]:
    """Yields TensorFlow's file functions, and turns its errors into Python's."""
    # By default each read from a bucket fetches 64 MB. Every reader here has its own buffer.
    os.environ.setdefault("GCS_READ_CACHE_BLOCK_SIZE_MB", "0")
    startup.import_tensorflow()
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.UnimplementedError:
        schemes = ", ".join(f"{name}://" for name in tf.io.gfile.get_registered_schemes() if name)
        raise UserError(f"{path}: TensorFlow can open only {schemes} and local paths.") from None
    except tf.errors.NotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path)) from None
    except tf.errors.OpError as error:
        raise OSError(errno.EIO, " ".join(error.message.split())[:300], str(path)) from error


class RemotePath(PosixPath):
    """A `Path` in a bucket. Only the methods that this package uses are overridden."""

    def __str__(self) -> str:
        return re.sub(":(/|$)", "://", super().__str__(), count=1)  # pathlib drops slashes.

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self

    def exists(self, **_: Any) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self, **_: Any) -> bool:
        with _gfile(self) as gfile:
            return bool(gfile.exists(str(self)) and not gfile.isdir(str(self)))

    def is_dir(self, **_: Any) -> bool:
        return any(self.iterdir())  # ram:// calls the start of any name a folder.

    def stat(self, **_: Any) -> Any:
        with _gfile(self) as gfile:
            found = gfile.stat(str(self))
        return types.SimpleNamespace(st_size=found.length, st_mtime_ns=found.mtime_nsec)

    def iterdir(self) -> Generator[Self, None, None]:
        inside = RemotePath(re.sub(r"[*?\[\\]", r"\\\g<0>", str(self)), "*")
        with _gfile(self) as gfile:
            names = gfile.glob(str(inside)) if gfile.isdir(str(self)) else []
        yield from map(type(self), names)

    def glob(self, pattern: str, **_: Any) -> Generator[Self, None, None]:
        """Yields what matches in the folder itself: `pattern` is one name."""
        yield from (path for path in self.iterdir() if fnmatch.fnmatchcase(path.name, pattern))

    def mkdir(self, mode: int = 0o777, parents: bool = False, exist_ok: bool = False) -> None:
        with _gfile(self) as gfile:
            gfile.makedirs(str(self))

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            with _gfile(self) as gfile:
                gfile.remove(str(self))
        except FileNotFoundError:
            if not missing_ok:
                raise

    def replace(self, target: Any) -> Self:
        with _gfile(self) as gfile:
            gfile.rename(str(self), str(target), overwrite=True)
        return type(self)(target)

    def read_range(self, start: int, end: int) -> bytes:
        """Fetches only these bytes. `GFile` has no such call, and reads 512 kB at the least."""
        with _gfile(self):
            from tensorflow.python.lib.io._pywrap_file_io import BufferedInputStream

            stream = BufferedInputStream(str(self), end - start)
            stream.seek(start)
            return bytes(stream.read(end - start))

    def upload(self, local: Path) -> None:
        """Copies a local file here. An object in a bucket appears whole or not at all."""
        with _gfile(self) as gfile:
            gfile.copy(str(local), str(self), overwrite=True)

    def open(  # type: ignore[override]
        self,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> IO[Any]:
        raw = _RawFile(self, mode[0])
        file = io.BufferedReader(raw, _BUFFER_BYTES) if raw.readable() else io.BufferedWriter(raw)
        return file if "b" in mode else io.TextIOWrapper(file, "utf-8", errors, newline)


class _RawFile(io.RawIOBase):
    """Adapts `GFile` to the interface that Python's buffered files wrap."""

    def __init__(self, path: RemotePath, mode: str) -> None:
        self._path, self._reads = path, mode == "r"
        self._file: Any = None
        with _gfile(path) as gfile:
            self._file = gfile.GFile(str(path), f"{mode}b")

    def readable(self) -> bool:
        return self._reads

    def seekable(self) -> bool:
        return self._reads

    def writable(self) -> bool:
        return not self._reads

    def readinto(self, buffer: Any) -> int:
        with _gfile(self._path):
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        with _gfile(self._path):
            self._file.write(bytes(data))
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _gfile(self._path):
            self._file.seek(offset, whence)
            return int(self._file.tell())

    def close(self) -> None:
        super().close()
        with _gfile(self._path):
            if self._file is not None:
                self._file.close()
