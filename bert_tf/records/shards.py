"""The output files. They get their names only when every one is complete."""

import contextlib
import dataclasses
import glob
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bert_tf.errors import UserError, name_some
from bert_tf.io import files
from bert_tf.logs import get_logger
from bert_tf.options import Patterns
from bert_tf.records.notes import RecordNotes, write_notes

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class Shards:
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
        """Files are not kept open: there may be more of them than a process is allowed."""
        for path, piece in zip(self.side(held_out), pieces, strict=True):
            with path.open("ab") as file:
                file.write(piece)


def name_shards(output_file: Patterns, num_shards: int | None, with_held_out: bool) -> Shards:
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
    shards = Shards(names, [files.with_ending(first, ".eval")] if with_held_out else [])
    endings = ("", "-?????-of-?????", ".eval")
    earlier = {path for end in endings for path in first.parent.glob(glob.escape(first.name) + end)}
    if stale := sorted(map(str, earlier - set(shards.all))):
        _log.warning("An earlier run left %s. Keep it out of your globs.", name_some(stale))
    return shards


@contextlib.contextmanager
def drafts_of(shards: Shards, notes: RecordNotes) -> Iterator[Shards]:
    """Empty hidden files to append to."""
    with contextlib.ExitStack() as stack:
        drafts = shards.renamed(lambda path: stack.enter_context(files.atomic_file(path)))
        for draft in drafts.all:
            draft.write_bytes(b"")
        yield drafts
        for draft in drafts.all:
            files.flush_to_disk(draft)
        write_all_notes(shards, drafts, notes)


def write_all_notes(shards: Shards, drafts: Shards, notes: RecordNotes) -> None:
    for held_out in (False, True):
        for path, draft in zip(shards.side(held_out), drafts.side(held_out), strict=True):
            write_notes(path, dataclasses.replace(notes, held_out=held_out), draft.stat().st_size)
