"""Reads pre-training records: checks them, serves them in batches, and counts their tokens.

Each file is first read once, to check it and to note where each block of its records starts. With
that index, a run can shuffle the records and resume anywhere without reading what came before.
"""

import contextlib
import dataclasses
import functools
import hashlib
import io
import itertools
import math
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import more_itertools
import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import progress_bar
from bert_tf.batching.packing import Arrays
from bert_tf.families.config import BertConfig
from bert_tf.pretraining_data.masking import unmask
from bert_tf.pretraining_data.shards import (
    DamagedRecordError,
    check_finished,
    common_notes,
    decode_records,
)
from bert_tf.tokenization.wordpiece import Tokenizer

if TYPE_CHECKING:
    from scipy import sparse


_BLOCK_RECORDS = 128
_FRAME_BYTES = 16  # A TFRecord is a length and its checksum, the data, and the data's checksum.
_SCAN_RECORDS = 32 * _BLOCK_RECORDS
_CACHE_FOLDER = ".record_index"
# An epoch shuffles all blocks, and then the records within each window of so many blocks.
_WINDOW_BLOCKS = 512
_READS_AT_ONCE = 16
# Records are shuffled when they are made, so the start of a file is a fair sample of it.
_SAMPLE_TOKENS = 4_000_000
_SAMPLE_FILES = 8

_LENGTHS = ("max_seq_length", "max_predictions_per_seq")
_PER_TOKEN = ("input_ids", "input_mask", "segment_ids")
_PER_PREDICTION = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
_FEATURES = dict.fromkeys((*_PER_TOKEN, *_PER_PREDICTION, "next_sentence_labels"), "int64")
_FEATURES["masked_lm_weights"] = "float32"

# Blocks that are read together, and the order in which to serve all their records.
_Window = tuple[np.ndarray, np.ndarray]


# Checking and indexing.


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
        starts = np.arange(0, len(sizes), _BLOCK_RECORDS)
        blocks = np.add.reduceat(sizes + _FRAME_BYTES, starts, dtype=np.int64)
        self.offsets = np.append(self.offsets, self.offsets[-1] + np.cumsum(blocks))
        ids, masked_ids = features["input_ids"], features["masked_lm_ids"]
        self.max_seq_length, self.max_predictions_per_seq = ids.shape[1], masked_ids.shape[1]
        self.records += len(sizes)
        self.random_next += int(features["next_sentence_labels"].sum())
        self.pairs += int(features["segment_ids"].any(axis=1).sum())
        self.largest_id = int(max(self.largest_id, ids.max(), masked_ids.max()))
        self.largest_segment = int(max(self.largest_segment, features["segment_ids"].max()))


def index_shards(paths: Sequence[Path], output_dir: Path) -> list[ShardIndex]:
    """Checks and indexes each file, unless `output_dir` has its index and it has not changed.

    Empty files, which a small corpus in many files leaves, are left out.
    """
    check_finished(paths)
    total = sum(path.stat().st_size for path in paths)
    with progress_bar("Checking records", total=total, unit="B", unit_scale=True) as bar:
        found = [_recall(path, output_dir) or _scan(path, bar.update) for path in paths]
    return [shard for shard in found if shard.records]


def _scan(path: Path, report_bytes: Callable[[int], object]) -> ShardIndex:
    shard = ShardIndex(path, offsets=np.zeros(1, np.int64))
    for sizes, features in _read_checked(path):
        shard.add(sizes, features)
        report_bytes(int(np.sum(sizes + _FRAME_BYTES)))
    return shard


def store_indexes(shards: Sequence[ShardIndex], output_dir: Path) -> None:
    """Stores the indexes, so that a run that resumes need not read every record again."""
    for shard in shards:
        path = _cache_file(shard.path, output_dir)
        if not path.exists():
            content = {key: value for key, value in vars(shard).items() if key != "path"}
            with files.atomic_file(path) as draft, draft.open("wb") as file:
                np.savez(file, **content)


def _cache_file(shard: Path, output_dir: Path) -> Path:
    status = shard.stat()
    key = repr((1, _BLOCK_RECORDS, shard.resolve(), status.st_size, status.st_mtime_ns))
    return output_dir / _CACHE_FOLDER / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.npz"


def _recall(path: Path, output_dir: Path) -> ShardIndex | None:
    """Reads a file's stored index, unless that is missing or damaged."""
    with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
        stored = np.load(io.BytesIO(_cache_file(path, output_dir).read_bytes()))
        counts = {key: int(stored[key]) for key in stored if key != "offsets"}
        return ShardIndex(path, stored["offsets"], **counts)
    return None


def _read_checked(path: Path) -> Iterator[tuple[np.ndarray, Arrays]]:
    """Yields batches of records' sizes in bytes, and features."""
    import tensorflow as tf

    parse, records = None, 0
    try:
        with path.open("rb") as file:
            for serialized in more_itertools.chunked(decode_records(file), _SCAN_RECORDS):
                parse = parse or _parser(*_sizes_of(serialized[0], path))
                parsed = parse(serialized)
                _check_well_formed(parsed, path, records)
                records += len(serialized)
                yield np.array(list(map(len, serialized))), parsed
    except DamagedRecordError:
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


@functools.cache
def _parser(length: int, predictions: int) -> Callable[[Any], Arrays]:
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


# Batches.


class PretrainingRecords:
    """The records of some indexed files. A batch has their features, each [records, size]."""

    def __init__(self, shards: Sequence[ShardIndex], flag: str) -> None:
        if not shards:
            raise UserError(f"--{flag}: the files hold no records.")
        self.shards, first = list(shards), shards[0]
        for shard, name in itertools.product(shards, _LENGTHS):
            if getattr(shard, name) != getattr(first, name):
                raise UserError(
                    f"{shard.path} has {name} {getattr(shard, name)}, but {first.path} has "
                    f"{getattr(first, name)}. Train on one length at a time."
                )
        self.max_seq_length = first.max_seq_length
        self.max_predictions_per_seq = first.max_predictions_per_seq
        self.on_repeat: Callable[[], None] = lambda: None  # Called as training takes its batches.
        self._parse = _parser(self.max_seq_length, self.max_predictions_per_seq)
        self._first_blocks = np.cumsum([0, *(len(shard.offsets) - 1 for shard in shards)])
        self._block_sizes = np.full(self._first_blocks[-1], _BLOCK_RECORDS)
        self._block_sizes[self._first_blocks[1:] - 1] = [
            (shard.records - 1) % _BLOCK_RECORDS + 1 for shard in shards
        ]

    def __len__(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def fingerprint(self) -> str:
        """Tells these records from others, whatever their files are called."""
        offsets = b"".join(shard.offsets.tobytes() for shard in self.shards)
        return hashlib.sha256(offsets).hexdigest()[:16]

    def check_lengths(self, *asked: int | None) -> None:
        """Refuses a max_seq_length or max_predictions_per_seq that is not the records' own."""
        for name, value in zip(_LENGTHS, asked, strict=True):
            if value not in (None, getattr(self, name)):
                raise UserError(
                    f"--{name}={value}, but {self.shards[0].path} was made with "
                    f"{getattr(self, name)}. Leave it out."
                )

    def check_ids(self, config: BertConfig) -> None:
        """Refuses records with a token or a segment that the model has no embedding for."""
        for shard in self.shards:
            for kind, largest, size in (
                ("token", shard.largest_id, "vocab_size"),
                ("segment", shard.largest_segment, "type_vocab_size"),
            ):
                is_read = kind == "token" or config.family.has_segments
                if is_read and largest >= getattr(config, size):
                    raise UserError(
                        f"{shard.path} holds {kind} id {largest}, but the model's {size} is "
                        f"{getattr(config, size)}. The records were made for another model."
                    )

    def once(self, batch_size: int, most_batches: int) -> Iterator[Arrays]:
        """Serves the first records in file order. The last batch may be short."""
        count = min(batch_size * most_batches, len(self))
        blocks = np.arange(np.searchsorted(np.cumsum(self._block_sizes), count) + 1)
        serialized = itertools.islice(self._read(self._windows(blocks, 0, 0, None)), count)
        return map(self._parse, more_itertools.chunked(serialized, batch_size))

    def repeat(self, batch_size: int, skip: int, seed: int | None) -> Iterator[Arrays]:
        """Serves full batches for ever, from `skip` records in. A `seed` shuffles each epoch."""
        self.on_repeat()
        first_epoch, within = divmod(skip, len(self))
        blocks = np.arange(len(self._block_sizes))
        windows = itertools.chain.from_iterable(
            self._windows(blocks, epoch, within * (epoch == first_epoch), seed)
            for epoch in itertools.count(first_epoch)
        )
        return map(self._parse, more_itertools.chunked(self._read(windows), batch_size))

    def _windows(
        self, blocks: np.ndarray, epoch: int, skip: int, seed: int | None
    ) -> Iterator[_Window]:
        if seed is not None:
            blocks = np.random.default_rng([seed, epoch]).permutation(blocks)
        windows = np.array_split(blocks, math.ceil(len(blocks) / _WINDOW_BLOCKS))
        for number, window in enumerate(windows):
            size = int(self._block_sizes[window].sum())
            if skip < size:
                order = np.arange(size)
                if seed is not None:
                    np.random.default_rng([seed, epoch, number + 1]).shuffle(order)
                yield window, order[skip:]
            skip = max(skip - size, 0)

    def _read(self, windows: Iterable[_Window]) -> Iterator[bytes]:
        """Serves each window's records, and meanwhile fetches the next: a bucket is slow."""
        pool = ThreadPoolExecutor(_READS_AT_ONCE)
        started = ((pool.map(self._read_block, blocks), order) for blocks, order in windows)
        try:
            ahead = next(started, None)
            while ahead:
                (blocks, order), ahead = ahead, next(started, None)
                records = list(itertools.chain.from_iterable(blocks))
                yield from (records[index] for index in order)
                del records
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _read_block(self, block: int) -> list[bytes]:
        number = int(np.searchsorted(self._first_blocks, block, "right")) - 1
        shard, local = self.shards[number], block - self._first_blocks[number]
        start, end = shard.offsets[local : local + 2].tolist()
        data = files.read_range(shard.path, start, end)
        with contextlib.suppress(DamagedRecordError):
            if len(records := list(decode_records(io.BytesIO(data)))) == self._block_sizes[block]:
                return records
        raise UserError(f"{shard.path} changed during the run. Start the run again.")


def check_tokenizer(tokenizer: Tokenizer, paths: Sequence[Path]) -> None:
    """Refuses records whose notes say that another vocabulary or casing made them."""
    notes = common_notes(paths)
    if notes is None:
        return
    if tokenizer.vocabulary.fingerprint != notes.vocab_fingerprint:
        raise UserError(
            f"{paths[0]} was made with another vocabulary ({notes.vocab_file}) than this model's. "
            "Make the records with the model as --vocab_file, and with the same --add_tokens."
        )
    casing = tokenizer.do_lower_case, tokenizer.strip_accents
    if casing != (notes.do_lower_case, notes.strip_accents):
        raise UserError(
            f"{paths[0]} was made with --do_lower_case={notes.do_lower_case} and "
            f"--strip_accents={notes.strip_accents}. Leave those out here."
        )
    if tokenizer.normalize_nfc != notes.normalize_nfc:
        raise UserError(
            f"{paths[0]} was made with --normalize_nfc={notes.normalize_nfc}, unlike this model's "
            "tokenizer. Give the same here, or make the records again."
        )


# Counts of tokens.


def count_tokens(paths: Sequence[Path], vocab_size: int) -> np.ndarray:
    """Counts each token that may be masked [vocab_size], in a sample of bounded size."""
    counts = np.zeros(vocab_size, np.int64)
    for ids, is_text in _sample(paths, vocab_size):
        counts += np.bincount(ids[is_text], minlength=vocab_size)
    return counts


def count_contexts(paths: Sequence[Path], vocab_size: int) -> list["sparse.csr_array"]:
    """Counts each token's contexts in that sample, as two tables [vocab_size, contexts].

    In the first, a context is the token after it or the one before. In the second, it is a text.
    """
    from scipy import sparse

    pairs, in_texts, texts = [], [], 0
    for ids, is_text in _sample(paths, vocab_size):
        is_pair = is_text[:, :-1] & is_text[:, 1:]
        first, second = ids[:, :-1][is_pair], ids[:, 1:][is_pair]
        pairs += [[first, second], [second, vocab_size + first]]
        numbers = texts + np.cumsum(is_text[:, 1:] & ~is_text[:, :-1])
        in_texts.append([ids[is_text], numbers[is_text[:, 1:].ravel()]])
        texts = int(numbers[-1])

    def table(found: list[list[np.ndarray]], contexts: int) -> sparse.csr_array:
        places = np.hstack(found)
        return sparse.csr_array((np.ones(places.shape[1]), places), (vocab_size, contexts))

    return [table(pairs, 2 * vocab_size), table(in_texts, texts + 1)]


def _sample(paths: Sequence[Path], vocab_size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields batches of unmasked ids, and which are text: not padding, [CLS] or a closing [SEP]."""
    chosen = paths[:: -(-len(paths) // _SAMPLE_FILES)]
    for path in chosen:
        counted = 0
        for _, features in _read_checked(path):
            ids, segments = unmask(features), features["input_mask"] * (features["segment_ids"] + 1)
            following = np.pad(segments[:, 1:], [(0, 0), (0, 1)])
            is_text = (segments > 0) & (segments == following) & (ids < vocab_size)
            is_text[:, 0] = False
            yield ids, is_text
            counted += int(np.count_nonzero(is_text))
            if counted >= _SAMPLE_TOKENS / len(chosen):
                break
