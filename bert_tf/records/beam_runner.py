"""Makes the same records as `local_runner`, as an Apache Beam pipeline.

Every worker must see the inputs and the output folder under the same paths.
"""

import collections
import contextlib
import dataclasses
import logging
import os
import pickle
import shlex
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf import logs
from bert_tf.errors import UserError, name_some
from bert_tf.io import workers
from bert_tf.records import disk_space, planning
from bert_tf.records.blocks import make_block
from bert_tf.records.documents import Bundle, CorpusFile, read_bundles
from bert_tf.records.options import RecordOptions
from bert_tf.records.planning import Block
from bert_tf.records.shards import Shards
from bert_tf.records.summary import Counts
from bert_tf.records.token_store import BundleEntry, tokenize_bundle

try:
    with logs.disabled(logging.WARNING):  # Importing Beam warns of cloud libraries that it lacks.
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner
        from apache_beam.transforms.environments import SubprocessSDKEnvironment
except ImportError:
    raise UserError("--runner=beam needs Apache Beam: pip install apache-beam") from None

_BundleKey = tuple[int, int]  # Its file's number, and its own.
_ShardKey = tuple[int, int]  # Whether it is held out, and its number.
# A block's number, and the file, offset and size of its records for one shard.
_Piece = tuple[int, str, int, int]


def new_pipeline(
    runner: str | None, num_workers: int | None, arguments: Sequence[str]
) -> beam.Pipeline:
    if runner and runner != "DirectRunner":
        count = [f"--num_workers={num_workers}"] if num_workers else []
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
    command += ["-m", "bert_tf.records.beam_worker", str(os.getpid())]
    worker = SubprocessSDKEnvironment.from_command_string(f"exec {shlex.join(command)}")
    local = f"--direct_num_workers={num_workers or workers.usable_cores()}"
    # DirectRunner itself would try to download a binary.
    return beam.Pipeline(FnApiRunner(worker), PipelineOptions([local, *arguments]))


def run(
    corpus: Sequence[CorpusFile],
    options: RecordOptions,
    drafts: Shards,
    scratch: Path,
    pipeline: beam.Pipeline,
) -> Counts:
    corpus = [dataclasses.replace(file, path=file.path.absolute()) for file in corpus]
    drafts = Shards(*([path.absolute() for path in drafts.side(side)] for side in (False, True)))
    stages = _Stages(options, drafts, scratch.absolute())
    with _quiet_if_local(pipeline), pipeline:
        tokenized = (
            pipeline
            | "Files" >> beam.Create(corpus)
            | "Read" >> beam.FlatMap(stages.read)
            | "Spread" >> beam.Reshuffle()
            | "Tokenize" >> beam.FlatMap(stages.tokenize).with_outputs("entries", "summaries")
        )
        planned = (
            tokenized.entries
            | "Table" >> beam.combiners.ToList()
            | "Plan" >> beam.FlatMap(stages.plan)
        )
        made = (
            (tokenized[None], planned)
            | "Join" >> beam.CoGroupByKey()
            | "Deal" >> beam.FlatMapTuple(_deal_to_blocks)
            | "Blocks" >> beam.GroupByKey()
            | "Make" >> beam.FlatMapTuple(stages.make).with_outputs("summaries")
        )
        made[None] | "Shards" >> beam.GroupByKey() | "Write" >> beam.MapTuple(stages.write_shard)
        (
            (tokenized.summaries, made.summaries)
            | "Summaries" >> beam.Flatten()
            | "Add" >> beam.CombineGlobally(_add_summaries)
            | "Report" >> beam.Map(stages.write_summary)
        )
    if refusals := stages.refusals():
        raise UserError(refusals[0].read_text("utf-8"))
    summary: Counts = pickle.loads((scratch / "summary").read_bytes())
    return summary


@contextlib.contextmanager
def _quiet_if_local(pipeline: beam.Pipeline) -> Iterator[None]:
    """The local runner raises its failures as well as logging them."""
    log = logging.getLogger("apache_beam")
    level = log.level
    if isinstance(pipeline.runner, FnApiRunner):
        log.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        log.setLevel(level)


@dataclasses.dataclass(frozen=True)
class _Stages:
    """A runner may run a step twice, so none of them appends to a file."""

    options: RecordOptions
    drafts: Shards
    scratch: Path

    def read(self, file: CorpusFile) -> Iterator[Bundle]:
        try:
            yield from read_bundles(file, self.options)
        except UserError as error:
            self._refuse(error, file.number)

    def tokenize(self, bundle: Bundle) -> Iterator[Any]:
        entry, data, counts = tokenize_bundle(bundle, self.options)
        yield (entry.file, entry.number), data
        yield beam.pvalue.TaggedOutput("entries", tuple(entry))
        yield _tagged_summary(bundle.held_out, counts, entry.language)

    def plan(self, entries: list[BundleEntry]) -> Iterator[tuple[_BundleKey, tuple[Block, int]]]:
        """For each use of a bundle: its block, and its place there."""
        if self.refusals():
            return
        table = np.array(sorted(entries), planning.ENTRY_TYPE)
        try:
            planning.check_table(table, self.options)
            disk_space.check_for_table(table, self.options, self.drafts)
        except UserError as error:
            self._refuse(error, 0)
            return
        for block in planning.plan_blocks(table, self.options):
            for place, row in enumerate(block.bundles):
                key = int(table["file"][row]), int(table["number"][row])
                yield key, (dataclasses.replace(block, bundles=[]), place)

    def make(self, number: int, parts: Iterable[tuple[int, Block, int, bytes]]) -> Iterator[Any]:
        ordered = sorted(parts, key=lambda part: part[0])
        block, bundles = ordered[0][1], [(file, data) for _, _, file, data in ordered]
        num_shards = len(self.drafts.side(block.held_out))
        pieces, counts = make_block(block, bundles, self.options, num_shards)
        path, offset = self.scratch / f"block-{number}-{uuid.uuid4().hex}", 0
        path.write_bytes(b"".join(pieces))
        for shard, piece in enumerate(pieces):
            yield (int(block.held_out), shard), (number, str(path), offset, len(piece))
            offset += len(piece)
        yield _tagged_summary(block.held_out, counts)

    def write_shard(self, shard: _ShardKey, pieces: Iterable[_Piece]) -> None:
        own = self.scratch / f"shard-{uuid.uuid4().hex}"
        with own.open("wb") as file:
            for _, path, offset, size in sorted(pieces):
                with open(path, "rb") as block:
                    block.seek(offset)
                    file.write(block.read(size))
        own.replace(self.drafts.side(bool(shard[0]))[shard[1]])

    def write_summary(self, summary: Counts) -> None:
        (self.scratch / "summary").write_bytes(pickle.dumps(summary))

    def refusals(self) -> list[Path]:
        return sorted(self.scratch.glob("refusal-*"))

    def _refuse(self, error: UserError, number: int) -> None:
        """Raised in a worker, it would be retried and then buried in the runner's traceback."""
        (self.scratch / f"refusal-{number:09}").write_text(error.shell_message, "utf-8")


def _deal_to_blocks(
    key: _BundleKey, joined: tuple[Iterable[bytes], Iterable[tuple[Block, int]]]
) -> Iterator[tuple[int, tuple[int, Block, int, bytes]]]:
    [data], uses = joined
    for block, place in uses:
        yield block.number, (place, block, key[0], data)


def _tagged_summary(
    held_out: bool, counts: collections.Counter[str], language: int | None = None
) -> Any:
    summary = Counts()
    summary.add(held_out, counts, language)
    return beam.pvalue.TaggedOutput("summaries", summary)


def _add_summaries(summaries: Iterable[Counts]) -> Counts:
    total = Counts()
    for summary in summaries:
        for name, counts in vars(summary).items():
            getattr(total, name).update(counts)
    return total
