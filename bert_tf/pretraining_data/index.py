"""Reads every pre-training record once, to check it and to note where blocks of them start."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import progress_bar
from bert_tf.batching.packing import Arrays

BLOCK_RECORDS = 128
FRAME_BYTES = 16  # A TFRecord is a length and its checksum, the data, and the data's checksum.
_SCAN_RECORDS = 32 * BLOCK_RECORDS
_SCAN_BUFFER_BYTES = 8 << 20  # Each is a request to a bucket.
_CACHE_FOLDER = ".record_index"

_PER_TOKEN = ("input_ids", "input_mask", "segment_ids")
_PER_PREDICTION = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
_FEATURES = dict.fromkeys((*_PER_TOKEN, *_PER_PREDICTION, "next_sentence_labels"), "int64")
_FEATURES["masked_lm_weights"] = "float32"


@dataclasses.dataclass
class ShardIndex:
    """What a file of records holds. Block n is the bytes from `offsets[n]` to `offsets[n + 1]`."""

    path: Path
    offsets: np.ndarray
    max_seq_length: int = 0
    max_predictions_per_seq: int = 0
    records: int = 0
    random_next: int = 0
    pairs: int = 0
    largest_id: int = 0
    largest_segment: int = 0

    def add(self, sizes: np.ndarray, features: Arrays) -> None:
        """Takes in the file's next records, which start a block. `sizes` are in bytes."""
        starts = np.arange(0, len(sizes), BLOCK_RECORDS)
        blocks = np.add.reduceat(sizes + FRAME_BYTES, starts, dtype=np.int64)
        self.offsets = np.append(self.offsets, self.offsets[-1] + np.cumsum(blocks))
        ids, masked_ids = features["input_ids"], features["masked_lm_ids"]
        self.max_seq_length, self.max_predictions_per_seq = ids.shape[1], masked_ids.shape[1]
        self.records += len(sizes)
        self.random_next += int(features["next_sentence_labels"].sum())
        self.pairs += int(features["segment_ids"].any(axis=1).sum())
        self.largest_id = int(max(self.largest_id, ids.max(), masked_ids.max()))
        self.largest_segment = int(max(self.largest_segment, features["segment_ids"].max()))


@functools.cache
def parser(length: int, predictions: int) -> Callable[[Any], Arrays]:
    """Makes a function from serialized records of these sizes to their features."""
    import tensorflow as tf

    sizes = dict.fromkeys(_PER_TOKEN, length) | dict.fromkeys(_PER_PREDICTION, predictions)
    features = {
        name: tf.io.FixedLenFeature([sizes.get(name, 1)], tf.as_dtype(dtype))
        for name, dtype in _FEATURES.items()
    }
    features["continues_word"] = tf.io.FixedLenFeature([length], tf.int64, [0] * length)
    function = tf.function(lambda batch: tf.io.parse_example(batch, features), autograph=False)
    graph = function.get_concrete_function(tf.TensorSpec([None], tf.string))
    return lambda batch: {name: each.numpy() for name, each in graph(tf.constant(batch)).items()}


def index_shards(paths: Sequence[Path], output_dir: Path) -> list[ShardIndex]:
    """Checks and indexes each file, unless `output_dir` has its index and it has not changed.

    Empty files, which a small corpus in many files leaves, are left out.
    """
    total = sum(path.stat().st_size for path in paths)
    with progress_bar("Checking records", total=total, unit="B", unit_scale=True) as bar:
        found = [_recall(path, output_dir) or _scan(path, bar.update) for path in paths]
    return [shard for shard in found if shard.records]


def _scan(path: Path, report_bytes: Callable[[int], object]) -> ShardIndex:
    shard = ShardIndex(path, offsets=np.zeros(1, np.int64))
    for sizes, features in read_checked(path):
        shard.add(sizes, features)
        report_bytes(int(np.sum(sizes + FRAME_BYTES)))
    if shard.offsets[-1] != path.stat().st_size:
        raise UserError(f"{path} is cut short after record {shard.records}. Make or copy it again.")
    return shard


def remember(shards: Sequence[ShardIndex], output_dir: Path) -> None:
    """Stores the indexes, so that a run that resumes need not read every record again."""
    for shard in shards:
        path = _cache_file(shard.path, output_dir)
        if not path.exists():
            content = {key: value for key, value in vars(shard).items() if key != "path"}
            with files.atomic_file(path) as draft, draft.open("wb") as file:
                np.savez(file, **content)


def _cache_file(shard: Path, output_dir: Path) -> Path:
    status = shard.stat()
    key = repr((1, BLOCK_RECORDS, shard.resolve(), status.st_size, status.st_mtime_ns))
    return output_dir / _CACHE_FOLDER / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.npz"


def _recall(path: Path, output_dir: Path) -> ShardIndex | None:
    """Reads a file's stored index, unless that is missing or damaged."""
    with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
        stored = np.load(io.BytesIO(_cache_file(path, output_dir).read_bytes()))
        counts = {key: int(stored[key]) for key in stored if key != "offsets"}
        return ShardIndex(path, stored["offsets"], **counts)
    return None


def read_checked(path: Path) -> Iterator[tuple[np.ndarray, Arrays]]:
    """Yields batches of records' sizes in bytes, and features. TensorFlow verifies checksums."""
    import tensorflow as tf

    parse, records = None, 0
    try:
        in_file = tf.data.TFRecordDataset(str(path), buffer_size=_SCAN_BUFFER_BYTES)
        for serialized in in_file.batch(_SCAN_RECORDS):
            parse = parse or parser(*_sizes_of(serialized[0].numpy(), path))
            parsed = parse(serialized)
            _check_well_formed(parsed, path, records)
            records += len(serialized)
            yield tf.strings.length(serialized).numpy(), parsed
    except tf.errors.DataLossError:
        with path.open("rb") as file:
            start = file.read(2)
        if start == b"\x1f\x8b":
            raise UserError(f"{path} is compressed. Unpack it with gunzip.") from None
        raise UserError(
            f"{path} is damaged, cut short or not a TFRecord file. "
            "Make it with create_pretraining_data, or copy it again."
        ) from None
    except tf.errors.InvalidArgumentError:
        raise UserError(
            f"{path} mixes records of different lengths or kinds. Make them all with the same "
            "--max_seq_length and --max_predictions_per_seq."
        ) from None
    except tf.errors.OpError as error:
        raise UserError(f"{path} cannot be read: {error.message.splitlines()[0]}") from None


def _sizes_of(serialized: bytes, path: Path) -> tuple[int, int]:
    """Returns a record's max_seq_length and max_predictions_per_seq."""
    import tensorflow as tf

    specs = {name: tf.io.VarLenFeature(tf.as_dtype(dtype)) for name, dtype in _FEATURES.items()}
    parsed = tf.io.parse_single_example(serialized, specs)
    sizes = {name: len(parsed[name].values) for name in _FEATURES}
    if missing := [name for name in _FEATURES if not sizes[name]]:
        raise UserError(f"{path} holds no pre-training records: they lack {', '.join(missing)}.")
    return sizes["input_ids"], sizes["masked_lm_ids"]


def _check_well_formed(features: Arrays, path: Path, records_before: int) -> None:
    real, weights = features["input_mask"], features["masked_lm_weights"]
    lengths = real.sum(axis=1, keepdims=True)
    faults = {
        "a negative id or position": np.concatenate(
            [features[name] < 0 for name in (*_PER_TOKEN, *_PER_PREDICTION)], axis=1
        ),
        "an input_mask that is not ones and then zeros": (
            real != (np.arange(real.shape[1]) < np.maximum(lengths, 1))
        ),
        "a masked position in its padding": (
            (features["masked_lm_positions"] >= lengths) & (weights != 0)
        ),
        "a weight that is not a number": ~np.isfinite(weights),
        "a next-sentence label other than 0 or 1": features["next_sentence_labels"] >> 1 != 0,
    }
    for fault, found in faults.items():
        if found.any():
            number = records_before + int(found.any(axis=1).argmax()) + 1
            raise UserError(f"{path}, record {number} has {fault}. Make the records again.")
