"""Makes records on this machine's cores: tokenize to a scratch file, then pair block by block."""

import collections
import itertools
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from bert_tf.io.workers import Workers
from bert_tf.logs import progress_bar
from bert_tf.records import disk_space, planning
from bert_tf.records.blocks import make_block
from bert_tf.records.documents import Bundle, CorpusFile, read_bundles
from bert_tf.records.options import RecordOptions
from bert_tf.records.planning import Block
from bert_tf.records.shards import Shards
from bert_tf.records.summary import Counts
from bert_tf.records.token_store import BundleEntry, tokenize_bundle

_BUNDLES_A_CALL = 16


def run(
    corpus: Sequence[CorpusFile],
    options: RecordOptions,
    drafts: Shards,
    scratch: Path,
    num_workers: int | None,
) -> Counts:
    summary, store = Counts(), scratch / "tokens"
    with Workers(num_workers, options) as workers:
        table = _tokenize_corpus(corpus, options, workers, store, summary)
        planning.check_table(table, options)
        disk_space.check_for_table(table, options, drafts)
        offsets = np.cumsum(table["size"]) - table["size"]
        places = np.stack([table["file"], offsets, table["size"]], axis=1)
        orders = (
            (block, store, places[block.bundles].tolist(), len(drafts.side(block.held_out)))
            for block in planning.plan_blocks(table, options)
        )
        tokens = planning.expected_tokens(table, options)
        with progress_bar("Making records", total=tokens, unit="token", unit_scale=True) as bar:
            for held_out, pieces, counts in workers.map(_make_stored_block, orders):
                drafts.append(held_out, pieces)
                summary.add(held_out, counts)
                bar.update(counts["source_tokens"])
    return summary


def _tokenize_corpus(
    corpus: Sequence[CorpusFile],
    options: RecordOptions,
    workers: Workers[RecordOptions],
    store: Path,
    summary: Counts,
) -> np.ndarray:
    sizes = [file.path.stat().st_size for file in corpus]
    entries = array("q")
    bar = progress_bar("Tokenizing", total=sum(sizes), unit="B", unit_scale=True)
    with bar, store.open("wb") as stored:

        def bundles() -> Iterator[Bundle]:
            for file, left in zip(corpus, sizes, strict=True):
                for bundle in read_bundles(file, options):
                    read = min(left, sum(len(part.text.encode()) for part in bundle.stretches))
                    bar.update(read)
                    left -= read
                    yield bundle
                bar.update(left)

        stream = bundles()
        calls = iter(lambda: list(itertools.islice(stream, _BUNDLES_A_CALL)), [])
        for entry, data, counts in itertools.chain.from_iterable(workers.map(_tokenize, calls)):
            entries.extend(entry)
            stored.write(data)
            summary.add(bool(entry.held_out), counts, entry.language)
    return np.frombuffer(entries, planning.ENTRY_TYPE)


def _tokenize(
    options: RecordOptions, bundles: list[Bundle]
) -> list[tuple[BundleEntry, bytes, collections.Counter[str]]]:
    return [tokenize_bundle(bundle, options) for bundle in bundles]


def _make_stored_block(
    options: RecordOptions, order: tuple[Block, Path, list[list[int]], int]
) -> tuple[bool, list[bytes], collections.Counter[str]]:
    block, store, places, num_shards = order
    bundles = []
    with store.open("rb") as stored:
        for file, offset, size in places:
            stored.seek(offset)
            bundles.append((file, stored.read(size)))
    return block.held_out, *make_block(block, bundles, options, num_shards)
