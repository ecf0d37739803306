"""Makes the same records as the local runner, as an Apache Beam pipeline.

Workers write through Beam's file systems, so with paths in a bucket they need no shared mount.
"""

import contextlib
import dataclasses
import json
import logging
import os
import shlex
import sys
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files, logs, workers
from bert_tf.base.errors import UserError, name_some
from bert_tf.pretraining_data import blocks, documents
from bert_tf.pretraining_data.blocks import Block
from bert_tf.pretraining_data.documents import Bundle, BundleEntry, CorpusFile, Counts
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.shards import Shards, drafts_of, write_notes

try:
    with logs.muted("root"):  # Importing Beam warns of cloud libraries that it lacks.
        import apache_beam as beam
        from apache_beam.io.filesystems import FileSystems
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.pvalue import AsList, TaggedOutput
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner
        from apache_beam.transforms.environments import SubprocessSDKEnvironment
except ImportError:
    raise UserError("--runner=beam needs Apache Beam: pip install apache-beam") from None

_BundleKey = tuple[int, int]  # Its file's number, and its own.
_ShardKey = tuple[int, int]  # Whether it is held out, and its number.
_Refusal = tuple[int, str]  # A file's number, and what is wrong.
# A block's number, and the file, offset and size of its records for one shard.
_Piece = tuple[int, str, int, int]


# Beam's own worker process for a local run, but quiet, and gone when the run is.
_LOCAL_WORKER = """
import logging, sys, bert_tf.base.workers
bert_tf.base.workers.start_worker(int(sys.argv[1]))
logging.basicConfig(format="warning: %(shell_message)s")
logging.getLogger().handlers[0].addFilter(logging.Filter("bert_tf"))
logging.disable(logging.INFO)
from apache_beam.runners.worker import sdk_worker_main
sdk_worker_main.main([])
"""


def run(corpus: Sequence[CorpusFile], options: RecordOptions, local_scratch: Path) -> Counts:
    """Writes the records with the runner that the options name."""
    pipeline = _new_pipeline(options)
    corpus = [dataclasses.replace(file, path=file.path.absolute()) for file in corpus]
    with _drafting(options, local_scratch) as (drafts, scratch), contextlib.ExitStack() as restore:
        if isinstance(pipeline.runner, FnApiRunner):  # It raises the failures that it logs.
            log = logging.getLogger("apache_beam")
            restore.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)
        with pipeline:
            _add_stages(
                pipeline | "Files" >> beam.Create(corpus), _Stages(options, drafts, scratch)
            )
        with FileSystems.open(str(scratch / "result")) as file:
            counts, refusals = json.load(file)
        if refusals:
            raise UserError(refusals[0][1])
    return defaultdict(Counter, {held_out: Counter(side) for held_out, side in counts})


def _new_pipeline(options: RecordOptions) -> beam.Pipeline:
    runner, given = options.beam_runner, options.beam_arguments
    arguments = shlex.split(given) if isinstance(given, str) else given
    if runner and runner != "DirectRunner":
        count = [f"--num_workers={options.num_workers}"] if options.num_workers else []
        try:
            return beam.Pipeline(runner, PipelineOptions([*count, *arguments]))
        except (ValueError, ImportError) as error:
            raise UserError(f"--beam_runner={runner}: {' '.join(str(error).split())}") from None
    # Only other runners have options that Beam does not know in advance.
    known = PipelineOptions([]).get_all_options()
    names = [argument[2:].split("=")[0] for argument in arguments if argument.startswith("--")]
    if unknown := [f"--{name}" for name in names if name not in known]:
        raise UserError(f"{name_some(unknown)}: not a flag of this command or of Beam.")
    command = ["env", f"PYTHONPATH={workers.import_path()}", sys.executable]
    command += ["-c", _LOCAL_WORKER, str(os.getpid())]
    worker = SubprocessSDKEnvironment.from_command_string(f"exec {shlex.join(command)}")
    local = f"--direct_num_workers={options.num_workers or workers.usable_cores()}"
    # DirectRunner itself would try to download a binary.
    return beam.Pipeline(FnApiRunner(worker), PipelineOptions([local, *arguments]))


@contextlib.contextmanager
def _drafting(options: RecordOptions, local_scratch: Path) -> Iterator[tuple[Shards, Path]]:
    """Yields drafts of the shards and a scratch folder, both where every worker reaches them."""
    shards = options.shards.renamed(lambda path: path.absolute())
    if not any(map(files.is_remote, shards.all)):
        with drafts_of(shards, options.notes) as drafts:
            yield drafts, local_scratch.absolute()
        return
    if not all(map(files.is_remote, shards.all)):
        raise UserError("--output_file: with --runner=beam, name only local or only remote files.")
    output = shards.train[0]
    scratch = files.partial_path(files.with_ending(output, f"-{uuid.uuid4().hex}"))
    try:
        FileSystems.get_filesystem(str(scratch))
    except ValueError:
        raise UserError(
            f"--output_file: Beam cannot write {output}. For gs://, pip install 'apache-beam[gcp]'."
        ) from None
    try:
        drafts = shards.renamed(lambda _: scratch / f"draft-{uuid.uuid4().hex}")
        for draft in drafts.all:
            FileSystems.create(str(draft)).close()
        yield drafts, scratch
        write_notes(shards, drafts, options.notes)
        FileSystems.rename(list(map(str, drafts.all)), list(map(str, shards.all)))
    finally:
        FileSystems.delete([f"{scratch}/"])


def _add_stages(corpus: beam.PCollection, stages: "_Stages") -> None:
    read = corpus | "Read" >> beam.FlatMap(stages.read).with_outputs("refusals")
    tokenized = (
        read[None]
        | "Spread" >> beam.Reshuffle()
        | "Tokenize" >> beam.FlatMap(stages.tokenize).with_outputs("entries", "counts")
    )
    planned = (
        tokenized.entries
        | "Table" >> beam.combiners.ToList()
        | "Plan" >> beam.FlatMap(stages.plan, AsList(read.refusals)).with_outputs("refusals")
    )
    made = (
        (tokenized[None], planned[None])
        | "Join" >> beam.CoGroupByKey()
        | "Deal" >> beam.FlatMapTuple(stages.deal)
        | "Blocks" >> beam.GroupByKey()
        | "Make" >> beam.FlatMapTuple(stages.make).with_outputs("counts")
    )
    made[None] | "Shards" >> beam.GroupByKey() | "Write" >> beam.MapTuple(stages.write_shard)
    (
        (tokenized.counts, made.counts)
        | "Counts" >> beam.Flatten()
        | "Add" >> beam.CombinePerKey(lambda counts: sum(counts, Counter()))
        | "Sides" >> beam.combiners.ToList()
        | "Report" >> beam.Map(stages.write_result, AsList(planned.refusals))
    )


@dataclasses.dataclass(frozen=True)
class _Stages:
    """The steps of the pipeline. A runner may run one twice, so none appends to a file.

    Bad input travels as a refusal. Raised in a worker, it would be retried and then buried in the
    runner's traceback.
    """

    options: RecordOptions
    drafts: Shards
    scratch: Path

    def read(self, file: CorpusFile) -> Iterator[Any]:
        try:
            yield from documents.read_bundles(file, self.options)
        except UserError as error:
            yield TaggedOutput("refusals", (file.number, error.shell_message))

    def tokenize(self, bundle: Bundle) -> Iterator[Any]:
        entry, data, counts = documents.tokenize_bundle(bundle, self.options)
        yield (entry.file, entry.number), data
        yield TaggedOutput("entries", tuple(entry))
        yield TaggedOutput("counts", (bundle.held_out, counts))

    def plan(self, entries: list[BundleEntry], refusals: list[_Refusal]) -> Iterator[Any]:
        """Yields each use of a bundle: its block, and its place there."""
        if refusals:
            yield TaggedOutput("refusals", min(refusals))
            return
        table = np.array(sorted(entries), blocks.ENTRY_TYPE)
        try:
            blocks.check_table(table, self.options, self.drafts)
        except UserError as error:
            yield TaggedOutput("refusals", (0, error.shell_message))
            return
        for block in blocks.plan_blocks(table, self.options, self.drafts):
            for place, row in enumerate(block.bundles):
                key = int(table["file"][row]), int(table["number"][row])
                yield key, (dataclasses.replace(block, bundles=[]), place)

    def deal(self, key: _BundleKey, joined: tuple[Any, Any]) -> Iterator[Any]:
        """Sends a tokenized bundle to each block that uses it."""
        [data], uses = joined
        for block, place in uses:
            yield block.number, (place, block, key[0], data)

    def make(self, number: int, parts: Iterable[tuple[int, Block, int, bytes]]) -> Iterator[Any]:
        ordered = sorted(parts, key=lambda part: part[0])
        block, bundles = ordered[0][1], [(file, data) for _, _, file, data in ordered]
        pieces, counts = blocks.make_block(block, bundles, self.options)
        path, offset = str(self.scratch / f"block-{number}-{uuid.uuid4().hex}"), 0
        with FileSystems.create(path) as stored:
            stored.write(b"".join(pieces))
        for shard, piece in enumerate(pieces):
            yield (int(block.held_out), shard), (number, path, offset, len(piece))
            offset += len(piece)
        yield TaggedOutput("counts", (block.held_out, counts))

    def write_shard(self, shard: _ShardKey, pieces: Iterable[_Piece]) -> None:
        own = str(self.scratch / f"shard-{uuid.uuid4().hex}")
        with FileSystems.create(own) as file:
            for _, path, offset, size in sorted(pieces):
                with FileSystems.open(path) as block:
                    block.seek(offset)
                    file.write(block.read(size))
        FileSystems.rename([own], [str(self.drafts.side(bool(shard[0]))[shard[1]])])

    def write_result(self, counts: list[tuple[bool, Any]], refusals: list[_Refusal]) -> None:
        with FileSystems.create(str(self.scratch / "result")) as file:
            file.write(json.dumps([counts, list(refusals)]).encode())
