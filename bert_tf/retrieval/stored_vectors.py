"""A corpus's vectors on disk, and the cache that holds them when the user names no file.

VECTORS.npy has a row for each document, and VECTORS.npy.json says what they were made of. The later
windows of long documents are in VECTORS.npy.windows.npy.
"""

import contextlib
import dataclasses
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files, guard
from bert_tf.base.errors import UserError
from bert_tf.retrieval.ranking import window_type

FORMAT_VERSION = 1
MOST_CACHED = 8

_NAME_LENGTH = 24
_WAY_OUT = "Remove it, or name another --vectors_file."


@dataclasses.dataclass(frozen=True)
class Origin:
    """What vectors were made of. `model` and `corpus` are fingerprints."""

    model: str
    corpus: str
    prompt: str
    shape: tuple[int, int]
    model_name: str
    corpus_file: str

    @property
    def cache_file(self) -> Path:
        name = hashlib.sha256(repr((self.model, self.corpus, self.prompt)).encode()).hexdigest()
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cache / "bert-tf" / "vectors" / f"{name[:_NAME_LENGTH]}.npy"


_NOTE = guard.SideFile(
    lambda path: files.with_ending(path, ".json"),
    {"format_version", "later_windows", *(field.name for field in dataclasses.fields(Origin))},
)
_WINDOWS = guard.SideFile(lambda path: files.with_ending(path, ".windows.npy"))
SIDE_FILES = (_NOTE, _WINDOWS)


class StoredVectors:
    """A corpus's vectors in a file. They are memory-mapped, and so read only as they are used."""

    def __init__(self, path: Path, origin: Origin) -> None:
        self.path, self._origin = path, origin
        self._note_file, self._windows_file = _NOTE.beside(path), _WINDOWS.beside(path)

    def write(self, blocks: Iterable[np.ndarray]) -> None:
        """Writes the vectors and their note. The vectors come last: a killed run leaves none."""
        note = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self._origin)}
        with files.claimed(self.path), files.atomic_file(self.path) as draft:
            _write_rows(draft, blocks, np.zeros((0, self._origin.shape[1]), "<f4"))
            files.write_json(self._note_file, note)

    def read(self) -> np.ndarray:
        self._note()
        return self._load(self.path, self._origin.shape)

    def later_windows(self, blocks: Iterator[np.ndarray]) -> np.ndarray | None:
        """Reads the later windows, after storing those of `blocks` if there are none yet."""
        note, empty = self._note(), np.zeros(0, window_type(self._origin.shape[1]))
        count = note.get("later_windows")
        if count is None or (count and not self._windows_file.exists()):
            filled, count = filter(len, blocks), 0
            if not os.access(self.path.parent, os.W_OK):  # Shared vectors may be read-only.
                windows = np.concatenate([empty, *filled])
                return windows if len(windows) else None
            with files.claimed(self.path):
                if (first := next(filled, None)) is not None:
                    with files.atomic_file(self._windows_file) as draft:
                        count = _write_rows(draft, itertools.chain([first], filled), empty)
                files.write_json(self._note_file, {**note, "later_windows": count})
        return self._load(self._windows_file, (count,)) if count else None

    def _note(self) -> dict[str, Any]:
        if not self._note_file.exists():
            raise UserError(
                f"{self.path} has no {self._note_file.name} to say what it was made of. {_WAY_OUT}"
            )
        note = files.read_json(self._note_file)
        if note.get("format_version") != FORMAT_VERSION:
            raise UserError(f"{self._note_file} is from a newer bert-tf. Upgrade to read it.")
        differences = {
            "model": f"by another model, or with other settings ({note.get('model_name')})",
            "corpus": "of another corpus",
            "prompt": f"with the --document_prompt {note.get('prompt')!r}",
        }
        for key, how in differences.items():
            if note.get(key) != getattr(self._origin, key):
                raise UserError(f"The vectors in {self.path} were made {how}. {_WAY_OUT}")
        return note

    def _load(self, path: Path, shape: tuple[int, ...]) -> np.ndarray:
        with contextlib.suppress(EOFError, ValueError):
            if (rows := np.load(path, mmap_mode="r")).shape == shape:
                return np.asarray(rows)
        raise UserError(f"{path} is damaged. {_WAY_OUT}")


def _write_rows(path: Path, blocks: Iterable[np.ndarray], like: np.ndarray) -> int:
    """Streams rows into a NumPy file, whose header has room for any number, and counts them."""
    header, count = np.lib.format.header_data_from_array_1_0(like), 0
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks:
            file.write(block.astype(like.dtype).tobytes())
            count += len(block)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, {**header, "shape": (count, *like.shape[1:])})
    return count


def trim_cache(in_use: Origin) -> None:
    """Removes the vectors of this corpus's earlier versions, and the least recently used."""
    os.utime(in_use.cache_file)
    others = {}
    for path in set(in_use.cache_file.parent.glob("[0-9a-f]" * _NAME_LENGTH + ".npy")):
        with contextlib.suppress(FileNotFoundError, UserError):  # Another search may remove it.
            others[path] = path.stat().st_mtime_ns, files.read_json(_NOTE.beside(path))
    others.pop(in_use.cache_file, None)
    kept = [
        path
        for path, (_, note) in sorted(others.items(), key=lambda each: -each[1][0])
        if note.get("corpus_file") != in_use.corpus_file or note.get("corpus") == in_use.corpus
    ]
    for path in others.keys() - kept[: MOST_CACHED - 1]:
        for each in (path, *(side.beside(path) for side in SIDE_FILES)):
            each.unlink(missing_ok=True)
