"""Makes the local runner's records on many machines, in stages of jobs that are each small.

    corpus --split--> chunks --tokenize--> tokens --make--> pieces --join--> shards

All that passes between stages lies beside the output. This process holds only the table of bundles.
"""

import contextlib
import dataclasses
import functools
import itertools
import tempfile
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from more_itertools import chunked

from bert_tf.base import files, remote
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.workers import batched_by_size
from bert_tf.pretraining_data import blocks, documents
from bert_tf.pretraining_data.beam_runner import BeamWorkers, Scratch
from bert_tf.pretraining_data.documents import CorpusFile, Counts
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.shards import Shards, drafts_of, naming

_log = get_logger(__name__)

_BUNDLES_A_JOB, _BYTES_AT_ONCE = 256, 16 << 20  # These bound a worker's memory.
# Each shard has a piece from each job, and each piece takes a request. So jobs grow with a corpus.
_FEWEST_BLOCKS_A_JOB, _MOST_JOBS = 8, 2048


class _Pieces(NamedTuple):
    """A job's file of records, in which those for shard n lie from `bounds[n]` to the next."""

    held_out: bool
    bounds: np.ndarray
    counts: Counter[str]


def run(corpus: Sequence[CorpusFile], options: RecordOptions, local_scratch: Path) -> Counts:
    """Writes the records with the Beam runner that the options name."""
    workers, counts = BeamWorkers(options), defaultdict[bool, Counter[str]](Counter)
    corpus = [dataclasses.replace(file, path=file.path.absolute()) for file in corpus]
    with _drafting(options, local_scratch) as (drafts, scratch):

        def stage(title: str, function: Callable[..., Any], jobs: Iterable[Any]) -> Iterator[Any]:
            _log.info("%s.", title)
            return workers.map(functools.partial(function, options, scratch), jobs, scratch)

        if options.eval_fraction:
            votes = stage("Choosing the documents to hold out", _vote, corpus)
            options = options.replace(held_out_digests=documents.choose_held_out(votes))
        chunks = [name for names in stage("Reading the corpus", _split, corpus) for name in names]
        tables = [np.zeros(0, blocks.ENTRY_TYPE)]
        for entries, found in stage("Tokenizing", _tokenize, enumerate(chunks)):
            tables.append(entries)
            for held_out, side in found.items():
                counts[held_out].update(side)
        blocks.check_table(np.concatenate(tables), options, drafts)

        made = list(stage("Making records", _make, enumerate(_plan(tables[1:], options, drafts))))
        for pieces in made:
            counts[pieces.held_out].update(pieces.counts)
        list(stage("Joining the shards", _join, _shard_jobs(made, drafts)))
    return counts


@contextlib.contextmanager
def _drafting(options: RecordOptions, local_scratch: Path) -> Iterator[tuple[Shards, Scratch]]:
    """Yields drafts of the shards and a scratch folder, both where every worker reaches them."""
    shards = options.shards.renamed(lambda path: path.absolute())
    first = options.output_name
    if not any(map(files.is_remote, shards.all)):
        with drafts_of(shards, options.notes) as drafts:
            yield drafts, Scratch(local_scratch.absolute())
        return
    if not files.is_remote(first) or any(path.parts[0] != first.parts[0] for path in shards.all):
        raise UserError("--output_file: with --runner=beam, name files in only one kind of store.")
    folder = first.with_name(f".{first.name}.work")
    folder.remove_tree()  # A killed run may have left it.
    # The workers of such a run may still be writing, so this one has a folder of its own.
    own, numbers = folder / uuid.uuid4().hex, itertools.count()
    try:
        drafts = shards.renamed(lambda _: own / f"shard-{next(numbers)}")
        yield drafts, Scratch(own)
        moves = zip(drafts.all, shards.all, strict=True)
        with naming(shards, drafts, options.notes):
            list(remote.at_once(lambda move: move[0].replace(move[1]), moves))
    finally:
        own.remove_tree()


def _plan(
    tables: list[np.ndarray], options: RecordOptions, drafts: Shards
) -> Iterator[list[tuple[blocks.Block, np.ndarray]]]:
    """Yields runs of blocks. Each has rows of its bundles' file, chunk, start and end."""
    table = np.concatenate(tables)
    chunks = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    ends = np.concatenate([np.cumsum(each["size"]) for each in tables])
    places = np.stack([table["file"], chunks, ends - table["size"], ends], axis=1)
    expected_blocks = int(table["tokens"].sum()) * options.dupe_factor // blocks.BLOCK_TOKENS
    blocks_a_job = max(_FEWEST_BLOCKS_A_JOB, expected_blocks // _MOST_JOBS)
    planned = blocks.plan_blocks(table, options, drafts)
    for _, side in itertools.groupby(planned, lambda block: block.held_out):
        for some in chunked(side, blocks_a_job):
            yield [(block, places[block.bundles]) for block in some]


def _shard_jobs(made: list[_Pieces], drafts: Shards) -> Iterator[tuple[Path, np.ndarray]]:
    """Yields each shard's draft, with rows of its pieces' job, start and end."""
    for held_out in (False, True):
        jobs = [number for number, pieces in enumerate(made) if pieces.held_out == held_out]
        bounds = np.array([made[number].bounds for number in jobs])
        for shard, draft in enumerate(drafts.side(held_out)):
            yield draft, np.column_stack([jobs, bounds[:, shard : shard + 2]])


# The jobs.


def _vote(options: RecordOptions, scratch: Scratch, file: CorpusFile) -> documents.Votes:
    return documents.votes_to_hold_out(options, file)


def _split(options: RecordOptions, scratch: Scratch, file: CorpusFile) -> list[str]:
    """Stores a file's bundles in chunks, so that many workers can tokenize even one file."""
    names: list[str] = []
    for bundles in chunked(documents.read_bundles(file, options), _BUNDLES_A_JOB):
        names.append(f"chunk-{file.number}-{len(names)}")
        scratch.put(names[-1], bundles)
    return names


def _tokenize(
    options: RecordOptions, scratch: Scratch, job: tuple[int, str]
) -> tuple[np.ndarray, Counts]:
    number, chunk = job
    entries, counts = [], defaultdict[bool, Counter[str]](Counter)
    with files.atomic_file(scratch.folder / f"tokens-{number}") as draft, draft.open("wb") as file:
        for bundle in scratch.get(chunk):
            entry, data, found = documents.tokenize_bundle(bundle, options)
            entries.append(tuple(entry))
            file.write(data)
            counts[bundle.held_out].update(found)
    return np.array(entries, blocks.ENTRY_TYPE), dict(counts)


def _make(
    options: RecordOptions, scratch: Scratch, job: tuple[int, list[tuple[blocks.Block, np.ndarray]]]
) -> _Pieces:
    """Makes blocks of records into a temporary file, and then stores them sorted by shard."""
    number, planned = job
    by_block, counts = [], Counter[str]()
    with tempfile.TemporaryFile() as unsorted:
        for block, places in planned:
            tokens = _read_ranges(scratch, "tokens", places[:, 1:])
            bundles = list(zip(places[:, 0].tolist(), tokens, strict=True))
            pieces, made = blocks.make_block(block, bundles, options)
            unsorted.writelines(pieces)
            by_block.append(list(map(len, pieces)))
            counts.update(made)
        sizes = np.array(by_block)  # [blocks, shards]
        starts = np.cumsum(sizes).reshape(sizes.shape) - sizes
        with (
            files.atomic_file(scratch.folder / f"pieces-{number}") as draft,
            draft.open("wb") as file,
        ):
            for start, size in zip(starts.T.flat, sizes.T.flat, strict=True):
                unsorted.seek(start)
                file.write(unsorted.read(size))
    return _Pieces(planned[0][0].held_out, np.cumsum([0, *sizes.sum(axis=0)]), counts)


def _join(options: RecordOptions, scratch: Scratch, job: tuple[Path, np.ndarray]) -> None:
    shard, places = job
    with files.atomic_file(shard) as draft, draft.open("wb") as file:
        for some in batched_by_size(places, _BYTES_AT_ONCE, lambda place: place[2] - place[1]):
            file.writelines(_read_ranges(scratch, "pieces", np.array(some)))


def _read_ranges(scratch: Scratch, kind: str, places: np.ndarray) -> Iterator[bytes]:
    """Reads parts of a stage's files. `places` has rows of a file's number, a start and an end."""

    def read(place: list[int]) -> bytes:
        return files.read_range(scratch.folder / f"{kind}-{place[0]}", *place[1:])

    return remote.at_once(read, places.tolist())
