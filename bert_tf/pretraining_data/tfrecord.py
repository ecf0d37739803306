"""Writes `tf.train.Example` records for whole arrays, without TensorFlow or protobuf objects."""

import functools
from collections.abc import Mapping

import google_crc32c
import numpy as np

_FIELD_1, _FIELD_2, _FIELD_3 = b"\x0a", b"\x12", b"\x1a"  # Tags of length-delimited fields.


def encode_records(features: Mapping[str, np.ndarray]) -> list[bytes]:
    """Arrays [records, values] of float32, or of ints in 0 to 2**28, to framed TFRecords."""
    columns = []
    for name, values in features.items():
        is_float = values.dtype.kind == "f"
        data, sizes = _floats(values) if is_float else _varints(values)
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


def _floats(values: np.ndarray) -> tuple[bytes, list[int]]:
    return values.astype("<f4").tobytes(), [4 * values.shape[1]] * len(values)


def _varints(values: np.ndarray) -> tuple[bytes, list[int]]:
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
    """For each number below 2**bits: its varint padded to four bytes, and its real width."""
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
    """All that comes before a feature's packed values: map entry, key, Feature and list."""
    header = _FIELD_1 + _varint(size)
    for tag in (_FIELD_2 if is_float else _FIELD_3, _FIELD_2):
        header = tag + _varint(len(header) + size) + header
    header = _FIELD_1 + _varint(len(name)) + name.encode() + header
    return _FIELD_1 + _varint(len(header) + size) + header


@functools.cache
def _record_headers(size: int) -> tuple[bytes, bytes]:
    """The TFRecord's length and checksum, and the start of an Example with `size` bytes inside."""
    header = _FIELD_1 + _varint(size)
    length = (len(header) + size).to_bytes(8, "little")
    return length + _masked_checksum(length), header


def _masked_checksum(data: bytes) -> bytes:
    checksum: int = google_crc32c.value(data)
    return (((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")
