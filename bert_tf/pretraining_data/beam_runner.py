"""Makes the same records as the local runner, as an Apache Beam pipeline.

Workers write through Beam's file systems, so with paths in a bucket they need no shared mount.
"""

import collections
import contextlib
import dataclasses
import json
import logging
import os
import shlex
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files, logs, workers
from bert_tf.base.errors import UserError, name_some
from bert_tf.pretraining_data import planning
from bert_tf.pretraining_data.blocks import make_block
from bert_tf.pretraining_data.documents import (
    Bundle,
    BundleEntry,
    CorpusFile,
    read_bundles,
    tokenize_bundle,
)
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.planning import Block
from bert_tf.pretraining_data.shards import RecordNotes, Shards, drafts_of, write_all_notes
from bert_tf.pretraining_data.summary import Counts

try:
    with logs.muted("root"):  # Importing Beam warns of cloud libraries that it lacks.
        import apache_beam as beam
        from apache_beam.io.filesystems import FileSystems
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner
        from apache_beam.transforms.environments import SubprocessSDKEnvironment
except ImportError:
    raise UserError("--runner=beam needs Apache Beam: pip install apache-beam") from None

_BundleKey = tuple[int, int]  # Its file's number, and its own.
_ShardKey = tuple[int, int]  # Whether it is held out, and its number.
_Refusal = tuple[int, str]  # A file's number, and what is wrong.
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
    command += ["-m", "bert_tf.pretraining_data.beam_worker", str(os.getpid())]
    worker = SubprocessSDKEnvironment.from_command_string(f"exec {shlex.join(command)}")
    local = f"--direct_num_workers={num_workers or workers.usable_cores()}"
    # DirectRunner itself would try to download a binary.
    return beam.Pipeline(FnApiRunner(worker), PipelineOptions([local, *arguments]))


def run(
    corpus: Sequence[CorpusFile],
    options: RecordOptions,
    shards: Shards,
    notes: RecordNotes,
    local_scratch: Path,
) -> Counts:
    given = options.beam_arguments
    arguments = shlex.split(given) if isinstance(given, str) else given
    pipeline = new_pipeline(options.beam_runner, options.num_workers, arguments)
    corpus = [dataclasses.replace(file, path=file.path.absolute()) for file in corpus]
    shards = shards.renamed(lambda path: path.absolute())
    is_remote = list(map(files.is_remote, shards.all))
    if not any(is_remote):
        with drafts_of(shards, notes) as drafts:
            return _run(corpus, _Stages(options, drafts, local_scratch.absolute()), pipeline)
    if not all(is_remote):
        raise UserError("--output_file: with --runner=beam, name only local or only remote files.")
    with _remote_scratch(shards.train[0]) as scratch:
        drafts = shards.renamed(lambda path: scratch / f"draft-{shards.all.index(path)}")
        for draft in drafts.all:
            FileSystems.create(str(draft)).close()
        counts = _run(corpus, _Stages(options, drafts, scratch), pipeline)
        write_all_notes(shards, drafts, notes)
        FileSystems.rename(list(map(str, drafts.all)), list(map(str, shards.all)))
    return counts


@contextlib.contextmanager
def _remote_scratch(output: Path) -> Iterator[Path]:
    folder = files.partial_path(files.with_ending(output, f"-{uuid.uuid4().hex}"))
    try:
        FileSystems.get_filesystem(str(folder))
    except ValueError:
        raise UserError(
            f"--output_file: Beam cannot write {output}. For gs://, pip install 'apache-beam[gcp]'."
        ) from None
    try:
        yield folder
    finally:
        FileSystems.delete([f"{folder}/"])


def _run(corpus: Sequence[CorpusFile], stages: "_Stages", pipeline: beam.Pipeline) -> Counts:
    with _quiet_if_local(pipeline), pipeline:
        read = (
            pipeline
            | "Files" >> beam.Create(corpus)
            | "Read" >> beam.FlatMap(stages.read).with_outputs("refusals")
        )
        tokenized = (
            read[None]
            | "Spread" >> beam.Reshuffle()
            | "Tokenize" >> beam.FlatMap(stages.tokenize).with_outputs("entries", "summaries")
        )
        plan = beam.FlatMap(stages.plan, beam.pvalue.AsList(read.refusals))
        planned = (
            tokenized.entries
            | "Table" >> beam.combiners.ToList()
            | "Plan" >> plan.with_outputs("refusals")
        )
        made = (
            (tokenized[None], planned[None])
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
            | "Report" >> beam.Map(stages.write_result, beam.pvalue.AsList(planned.refusals))
        )
    return stages.read_result()


@contextlib.contextmanager
def _quiet_if_local(pipeline: beam.Pipeline) -> Iterator[None]:
    """Silences the local runner's log, since it also raises its failures."""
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
    """The steps of the pipeline. A runner may run one twice, so none appends to a file.

    Bad input travels as a refusal. Raised in a worker, it would be retried and then buried in the
    runner's traceback.
    """

    options: RecordOptions
    drafts: Shards
    scratch: Path

    def read(self, file: CorpusFile) -> Iterator[Any]:
        try:
            yield from read_bundles(file, self.options)
        except UserError as error:
            yield beam.pvalue.TaggedOutput("refusals", (file.number, error.shell_message))

    def tokenize(self, bundle: Bundle) -> Iterator[Any]:
        entry, data, counts = tokenize_bundle(bundle, self.options)
        yield (entry.file, entry.number), data
        yield beam.pvalue.TaggedOutput("entries", tuple(entry))
        yield _tagged_summary(bundle.held_out, counts, entry.language)

    def plan(self, entries: list[BundleEntry], refusals: list[_Refusal]) -> Iterator[Any]:
        """For each use of a bundle: its block, and its place there."""
        if refusals:
            yield beam.pvalue.TaggedOutput("refusals", min(refusals))
            return
        table = np.array(sorted(entries), planning.ENTRY_TYPE)
        try:
            planning.check_table(table, self.options)
            if not files.is_remote(self.scratch):
                planning.check_disk_space_for_table(table, self.options, self.drafts)
        except UserError as error:
            yield beam.pvalue.TaggedOutput("refusals", (0, error.shell_message))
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
        path, offset = str(self.scratch / f"block-{number}-{uuid.uuid4().hex}"), 0
        with FileSystems.create(path) as stored:
            stored.write(b"".join(pieces))
        for shard, piece in enumerate(pieces):
            yield (int(block.held_out), shard), (number, path, offset, len(piece))
            offset += len(piece)
        yield _tagged_summary(block.held_out, counts)

    def write_shard(self, shard: _ShardKey, pieces: Iterable[_Piece]) -> None:
        own = str(self.scratch / f"shard-{uuid.uuid4().hex}")
        with FileSystems.create(own) as file:
            for _, path, offset, size in sorted(pieces):
                with FileSystems.open(path) as block:
                    block.seek(offset)
                    file.write(block.read(size))
        FileSystems.rename([own], [str(self.drafts.side(bool(shard[0]))[shard[1]])])

    def write_result(self, summary: Counts, refusals: list[_Refusal]) -> None:
        counts = {name: list(each.items()) for name, each in vars(summary).items()}
        with FileSystems.create(str(self.scratch / "result")) as file:
            file.write(json.dumps([counts, [message for _, message in refusals]]).encode())

    def read_result(self) -> Counts:
        with FileSystems.open(str(self.scratch / "result")) as file:
            counts, refusals = json.load(file)
        if refusals:
            raise UserError(refusals[0])
        return Counts(**{name: collections.Counter(dict(each)) for name, each in counts.items()})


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
