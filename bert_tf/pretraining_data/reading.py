"""Serves indexed pre-training records in batches, from any point of any epoch."""

import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tensorflow as tf

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays
from bert_tf.families.config import BertConfig
from bert_tf.pretraining_data.index import (
    BLOCK_RECORDS,
    FRAME_BYTES,
    ShardIndex,
    parse,
    read_checked,
)
from bert_tf.pretraining_data.masking import Masker, unmask

if TYPE_CHECKING:
    from scipy import sparse


# An epoch shuffles all blocks, and then the records within each window of so many blocks.
_WINDOW_BLOCKS = 512
_READS_AT_ONCE = 16
_LENGTHS = ("max_seq_length", "max_predictions_per_seq")


class _Window(NamedTuple):
    """`order` counts along the records of all its `blocks`."""

    blocks: np.ndarray
    order: np.ndarray


class Records:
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
        self._read_error: Exception | None = None
        self.max_seq_length = first.max_seq_length
        self.max_predictions_per_seq = first.max_predictions_per_seq
        self._first_blocks = np.cumsum([0, *(len(shard.offsets) - 1 for shard in shards)])
        self._block_sizes = np.full(self._first_blocks[-1], BLOCK_RECORDS)
        self._block_sizes[self._first_blocks[1:] - 1] = [
            (shard.records - 1) % BLOCK_RECORDS + 1 for shard in shards
        ]

    def __len__(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def fingerprint(self) -> str:
        """The same for the same records under other names."""
        offsets = b"".join(shard.offsets.tobytes() for shard in self.shards)
        return hashlib.sha256(offsets).hexdigest()[:16]

    def check_lengths(self, *asked: int | None) -> None:
        """`asked` is what the user gave for max_seq_length and max_predictions_per_seq."""
        for name, value in zip(_LENGTHS, asked, strict=True):
            if value not in (None, getattr(self, name)):
                raise UserError(
                    f"--{name}={value}, but {self.shards[0].path} was made with "
                    f"{getattr(self, name)}. Leave it out."
                )

    def check_ids(self, config: BertConfig) -> None:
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
        """In file order; the last batch may be short."""
        count = min(batch_size * most_batches, len(self))
        blocks = np.arange(np.searchsorted(np.cumsum(self._block_sizes), count) + 1)
        serialized = itertools.islice(self._read(self._windows(blocks, 0, 0, None)), count)
        return self._as_arrays(self._parsed(serialized, batch_size))

    def repeat(
        self, batch_size: int, skip: int, seed: int | None, remask: tuple[Masker, int] | None
    ) -> Iterator[Arrays]:
        """Full batches from `skip` records in. `seed` shuffles; `remask` has a seed of its own."""
        first_epoch, within = divmod(skip, len(self))
        blocks = np.arange(len(self._block_sizes))
        windows = itertools.chain.from_iterable(
            self._windows(blocks, epoch, within * (epoch == first_epoch), seed)
            for epoch in itertools.count(first_epoch)
        )
        batches = self._parsed(self._read(windows), batch_size)
        if remask:
            batches = _mask_afresh(batches, *remask, skip, batch_size)
        return self._as_arrays(batches.prefetch(2))

    def _as_arrays(self, batches: tf.data.Dataset) -> Iterator[Arrays]:
        yield from batches.as_numpy_iterator()
        if self._read_error:
            raise self._read_error

    def _parsed(self, serialized: Iterator[bytes], batch_size: int) -> tf.data.Dataset:
        def batches() -> Iterator[np.ndarray]:
            try:
                while batch := list(itertools.islice(serialized, batch_size)):
                    yield np.array(batch, object)
            except (UserError, OSError) as error:
                self._read_error = error  # tf.data would bury it in an error of its own.

        @tf.autograph.experimental.do_not_convert
        def parse_batch(batch: tf.Tensor) -> dict[str, tf.Tensor]:
            return parse(batch, self.max_seq_length, self.max_predictions_per_seq)

        spec = tf.TensorSpec([None], tf.string)
        return tf.data.Dataset.from_generator(batches, output_signature=spec).map(parse_batch)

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
                yield _Window(window, order[skip:])
            skip = max(skip - size, 0)

    def _read(self, windows: Iterable[_Window]) -> Iterator[bytes]:
        """The next window is fetched while one is served, since a bucket is slow to answer."""
        pool = ThreadPoolExecutor(_READS_AT_ONCE)
        started = ((pool.map(self._read_block, each.blocks), each.order) for each in windows)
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
        records, position = [], 0
        while position < len(data):
            size = int.from_bytes(data[position : position + 8], "little")
            records.append(data[position + 12 : position + 12 + size])
            position += size + FRAME_BYTES
        if position != end - start or len(records) != self._block_sizes[block]:
            raise UserError(f"{shard.path} changed during the run. Start the run again.")
        return records


def _mask_afresh(
    batches: tf.data.Dataset, masker: Masker, seed: int, skip: int, batch_size: int
) -> tf.data.Dataset:
    """The masks follow from the seed and the place in the data, so a resumed run repeats them."""
    specs = batches.element_spec
    names = list(specs)

    def remask(number: int, *arrays: np.ndarray) -> list[np.ndarray]:
        features = dict(zip(names, arrays, strict=True))
        rng = np.random.default_rng([seed, skip + int(number) * batch_size, 0, 1])
        lengths = features["input_mask"].sum(axis=1)
        features.update(masker.mask(unmask(features), lengths, rng, features["continues_word"]))
        return [features[name].astype(specs[name].dtype.as_numpy_dtype) for name in names]

    @tf.autograph.experimental.do_not_convert
    def in_graph(number: tf.Tensor, batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        inputs, types = [batch[name] for name in names], [specs[name].dtype for name in names]
        outputs = tf.numpy_function(remask, [number, *inputs], types, stateful=False)
        return dict(zip(names, outputs, strict=True))

    return batches.enumerate().map(in_graph)


# JOINED: How frequent tokens and pairs of tokens are in pre-training records.

# Records are shuffled when they are made, so the start of a file is a fair sample of it.
_SAMPLE_TOKENS = 4_000_000
_SAMPLE_FILES = 8


def count_tokens(paths: Sequence[Path], vocab_size: int) -> np.ndarray:
    """Counts [vocab_size] of the tokens that may be masked, in a sample of bounded size."""
    counts = np.zeros(vocab_size, np.int64)
    for ids, is_text in _sample(paths, vocab_size):
        counts += np.bincount(ids[is_text], minlength=vocab_size)
    return counts


def count_neighbours(paths: Sequence[Path], vocab_size: int) -> "sparse.csr_array":
    """Counts [vocab_size, vocab_size] of each token and the one after it, in the same sample."""
    from scipy import sparse

    found = []
    for ids, is_text in _sample(paths, vocab_size):
        is_pair = is_text[:, :-1] & is_text[:, 1:]
        found.append(np.stack([ids[:, :-1][is_pair], ids[:, 1:][is_pair]]))
    first, second = np.hstack(found)
    return sparse.csr_array((np.ones(len(first)), (first, second)), (vocab_size, vocab_size))


def _sample(paths: Sequence[Path], vocab_size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of unmasked ids, and which of them are text."""
    chosen = paths[:: -(-len(paths) // _SAMPLE_FILES)]
    for path in chosen:
        counted = 0
        for _, features in read_checked(path):
            ids = unmask(features)
            is_text = _is_text(features) & (ids < vocab_size)
            yield ids, is_text
            counted += int(np.count_nonzero(is_text))
            if counted >= _SAMPLE_TOKENS / len(chosen):
                break


def _is_text(features: Arrays) -> np.ndarray:
    """All but padding, [CLS], and the [SEP] that ends each segment. It needs no vocabulary."""
    segments = features["input_mask"] * (features["segment_ids"] + 1)
    following = np.pad(segments[:, 1:], [(0, 0), (0, 1)])
    is_text = (segments > 0) & (segments == following)
    is_text[:, 0] = False
    return np.asarray(is_text)
