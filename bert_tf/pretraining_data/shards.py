"""Writes the files of records: their names, their bytes, and hidden notes on how each was made.

Shards get their names only when every one is complete. The `tf.train.Example` records in them are
encoded for whole arrays at once, without TensorFlow or protobuf objects.
"""

import contextlib
import dataclasses
import functools
import glob
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import google_crc32c
import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Patterns

_log = get_logger(__name__)

_HELD_OUT = ".eval"
_NOTES_VERSION = 1
_FRAME_START = 12  # Bytes before a record: its length, and that length's checksum.
_FIELD_1, _FIELD_2, _FIELD_3 = b"\x0a", b"\x12", b"\x1a"  # Tags of length-delimited fields.


class DamagedRecordError(Exception):
    """A record's bytes do not fit their checksum, or end too soon."""


@dataclasses.dataclass(frozen=True)
class Shards:
    """The files for training, and any for the held-out documents."""

    train: list[Path]
    held_out: list[Path]

    @property
    def all(self) -> list[Path]:
        return self.train + self.held_out

    def renamed(self, name_of: Callable[[Path], Path]) -> "Shards":
        return Shards(list(map(name_of, self.train)), list(map(name_of, self.held_out)))

    def side(self, held_out: bool) -> list[Path]:
        return self.held_out if held_out else self.train

    def append(self, held_out: bool, pieces: Sequence[bytes]) -> None:
        """Adds a piece to each shard. None stays open: a process may not have so many files."""
        for path, piece in zip(self.side(held_out), pieces, strict=True):
            with path.open("ab") as file:
                file.write(piece)


def name_shards(output_file: Patterns, num_shards: int | None, with_held_out: bool) -> Shards:
    """Names the files that `--output_file` and `--num_shards` ask for."""
    names = [files.named_path(name) for name in files.split_patterns(output_file)]
    if not names:
        raise UserError("--output_file names no file.")
    if len(names) > 1 and num_shards not in (None, len(names)):
        raise UserError("Give several names in --output_file, or --num_shards, not both.")
    first = names[0]
    if first.is_dir():
        raise UserError(f"--output_file: {first} is a folder. Name a file.")
    if len(names) == 1 and num_shards and num_shards > 1:
        names = [files.with_ending(first, f"-{n:05}-of-{num_shards:05}") for n in range(num_shards)]
    return Shards(names, [files.with_ending(first, _HELD_OUT)] if with_held_out else [])


def outdated_shards(shards: Shards) -> list[Path]:
    """Lists an earlier run's shards of this name, which a glob would mix with the new ones."""
    first = shards.train[0]
    stem = re.sub(r"-00000-of-\d{5}$", "", first.name) if len(shards.train) > 1 else first.name
    held_out, outdated = first.with_name(stem + _HELD_OUT), []
    for ending in ("", "-?????-of-?????", _HELD_OUT):
        for path in sorted(first.parent.glob(glob.escape(stem) + ending)):
            written = files.read_json(notes_path(path), missing_ok=True).get("shard_bytes")
            is_unchanged = written is not None and written == path.stat().st_size
            is_ours = is_unchanged and is_held_out(path) == (path == held_out)
            if path in shards.held_out and not is_ours:
                raise UserError(
                    f"--eval_fraction would replace {path}, which is not an earlier run's held-out "
                    "share. Move it, or name another --output_file."
                )
            if is_ours and path not in shards.all:
                _log.info("%s is of an earlier run, and goes once this one is done.", path)
                outdated.append(path)
    return outdated


@dataclasses.dataclass(frozen=True)
class RecordNotes:
    """How a shard was tokenized and masked."""

    vocab_file: str
    vocab_fingerprint: str
    do_lower_case: bool
    strip_accents: bool
    do_whole_word_mask: bool
    masked_lm_prob: float
    held_out: bool = False
    normalize_nfc: bool = False


@contextlib.contextmanager
def drafts_of(shards: Shards, notes: RecordNotes) -> Iterator[Shards]:
    """Yields empty hidden files to append to. The caller has claimed their name."""
    with contextlib.ExitStack() as stack:
        drafts = shards.renamed(
            lambda path: stack.enter_context(files.atomic_file(path, lock=False))
        )
        for draft in drafts.all:
            draft.write_bytes(b"")
        yield drafts
        for draft in drafts.all:
            files.flush_to_disk(draft)
        with naming(shards, drafts, notes):
            stack.close()


@contextlib.contextmanager
def naming(shards: Shards, drafts: Shards, notes: RecordNotes) -> Iterator[None]:
    """Writes each shard's notes, and marks the set as unfinished until the block has succeeded.

    The block moves the finished drafts to their names, which in a bucket takes long.
    """
    mark = _mark_of(shards.train[0])
    if len(shards.all) > 1:
        files.write_text(mark, "Not all of these shards have been written.\n")
    for path, draft in zip(shards.all, drafts.all, strict=True):
        own = {"held_out": path in shards.held_out, "shard_bytes": draft.stat().st_size}
        files.write_json(notes_path(path), {"format_version": _NOTES_VERSION, **vars(notes), **own})
    yield
    mark.unlink(missing_ok=True)


def _mark_of(shard: Path) -> Path:
    stem = re.sub(r"(-\d{5}-of-\d{5})?(\.eval)?$", "", shard.name)
    return shard.with_name(f".{stem}.unfinished")


def check_finished(shards: Sequence[Path]) -> None:
    """Refuses shards whose making broke off while they got their names."""
    for mark, shard in {_mark_of(shard): shard for shard in shards}.items():
        if mark.exists():
            raise UserError(
                f"Not all the shards beside {shard} were written. Make them again; or, to use "
                f"those that are there, remove {mark}."
            )


def notes_path(shard: Path) -> Path:
    """Returns the file of a shard's notes. It is hidden, so that globs for shards skip it."""
    return shard.with_name(f".{shard.name}.json")


def read_notes(shard: Path) -> RecordNotes | None:
    """Reads a shard's notes. One that another program wrote has none."""
    path = notes_path(shard)
    if not path.exists():
        return None
    content = files.read_json(path)
    if content.pop("format_version", None) != _NOTES_VERSION:
        raise UserError(f"{path} is from a newer bert-tf. Upgrade to read it.")
    written, found = content.pop("shard_bytes"), shard.stat().st_size
    if written != found:
        raise UserError(
            f"{shard} has {found:,} bytes, but was written with {written:,}. Copy or make it "
            f"again; or, if another program has replaced it, remove {path}."
        )
    return RecordNotes(**content)


def is_held_out(shard: Path) -> bool:
    notes = read_notes(shard)
    return notes is not None and notes.held_out


def common_notes(shards: Sequence[Path]) -> RecordNotes | None:
    """Returns the first notes found, and refuses shards that were tokenized in different ways."""
    found = [(shard, notes) for shard in shards if (notes := read_notes(shard))]
    for shard, notes in found[1:]:
        for name in ("vocab_fingerprint", "do_lower_case", "strip_accents", "normalize_nfc"):
            if getattr(notes, name) != getattr(found[0][1], name):
                what = name.replace("vocab_fingerprint", "vocabulary")
                raise UserError(f"{shard} and {found[0][0]} differ in {what}. Make them alike.")
    return found[0][1] if found else None


def encode_records(features: Mapping[str, np.ndarray]) -> list[bytes]:
    """Encodes arrays [records, values], of floats or of ints below 2**28, as framed TFRecords."""
    columns = []
    for name, values in features.items():
        is_float = values.dtype.kind == "f"
        if is_float:
            data, sizes = values.astype("<f4").tobytes(), [4 * values.shape[1]] * len(values)
        else:
            data, sizes = _varints(values)
        ends = np.cumsum(sizes).tolist()
        headers = {size: _feature_header(name, is_float, size) for size in set(sizes)}
        columns.append([headers[size] for size in sizes])
        columns.append([data[end - size : end] for size, end in zip(sizes, ends, strict=True)])
    records = []
    for entries in map(b"".join, zip(*columns, strict=True)):
        frame, header = _record_headers(len(entries))
        example = header + entries
        records.append(b"".join((frame, example, _masked_checksum(example))))
    return records


def decode_records(file: IO[bytes]) -> Iterator[bytes]:
    """Yields the records in a TFRecord file, and verifies their checksums."""
    while frame := file.read(_FRAME_START):
        if frame != _frame_start(size := int.from_bytes(frame[:8], "little")):
            raise DamagedRecordError
        record = file.read(size)
        if file.read(4) != _masked_checksum(record):
            raise DamagedRecordError
        yield record


def _varints(values: np.ndarray) -> tuple[bytes, list[int]]:
    """Returns all rows as varints, end to end, and the number of bytes in each row."""
    largest = int(values.max())
    if largest < 128:
        return values.astype(np.uint8).tobytes(), [values.shape[1]] * len(values)
    words, widths = _varint_table(largest.bit_length())
    all_bytes = words.take(values).view(np.uint8).reshape(-1)
    # No byte of a varint is zero, except the only byte of zero itself.
    needed = all_bytes != 0
    needed[::4] = True
    sizes = widths.take(values).sum(axis=1, dtype=np.int32)
    return np.compress(needed, all_bytes).tobytes(), sizes.tolist()


@functools.cache
def _varint_table(bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each number below 2**bits, its varint in four bytes and its real width."""
    numbers = np.arange(2**bits, dtype=np.uint32)
    words, widths = np.zeros(2**bits, "<u4"), np.ones(2**bits, np.uint8)
    for place in range(4):
        more = numbers >> 7 * (place + 1) != 0
        words |= (numbers >> 7 * place & 0x7F | more * np.uint32(0x80)) << 8 * place
        widths += more
    return words, widths


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _feature_header(name: str, is_float: bool, size: int) -> bytes:
    """Returns all that precedes a feature's packed values: map entry, key, Feature and list."""
    header = _FIELD_1 + _varint(size)
    for tag in (_FIELD_2 if is_float else _FIELD_3, _FIELD_2):
        header = tag + _varint(len(header) + size) + header
    header = _FIELD_1 + _varint(len(name)) + name.encode() + header
    return _FIELD_1 + _varint(len(header) + size) + header


@functools.cache
def _record_headers(size: int) -> tuple[bytes, bytes]:
    """Returns a TFRecord's length and checksum, and the start of an Example of `size` bytes."""
    header = _FIELD_1 + _varint(size)
    return _frame_start(len(header) + size), header


@functools.cache
def _frame_start(size: int) -> bytes:
    length = size.to_bytes(8, "little")
    return length + _masked_checksum(length)


def _masked_checksum(data: bytes) -> bytes:
    checksum: int = google_crc32c.value(data)
    return (((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")
