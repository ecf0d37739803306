"""The files of records, and the hidden notes beside each that say how it was made.

Shards get their names only when every one is complete.
"""

import contextlib
import dataclasses
import glob
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Patterns

_log = get_logger(__name__)

_HELD_OUT = ".eval"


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
        """Adds a piece to each shard. None stays open: a process may not have so many files."""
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
    return Shards(names, [files.with_ending(first, _HELD_OUT)] if with_held_out else [])


def outdated_shards(shards: Shards) -> list[Path]:
    """What an earlier run wrote under the same name. A glob would mix it with the new records."""
    first = shards.train[0]
    stem = re.sub(r"-00000-of-\d{5}$", "", first.name) if len(shards.train) > 1 else first.name
    held_out, outdated = first.with_name(stem + _HELD_OUT), []
    for ending in ("", "-?????-of-?????", _HELD_OUT):
        for path in sorted(first.parent.glob(glob.escape(stem) + ending)):
            is_ours = is_as_written(path) and is_held_out(path) == (path == held_out)
            if path in shards.held_out and not is_ours:
                raise UserError(
                    f"--eval_fraction would replace {path}, which is not an earlier run's held-out "
                    "share. Move it, or name another --output_file."
                )
            if is_ours and path not in shards.all:
                _log.info("%s is of an earlier run, and goes once this one is done.", path)
                outdated.append(path)
    return outdated


@dataclasses.dataclass(frozen=True)
class RecordNotes:
    vocab_file: str
    vocab_fingerprint: str
    do_lower_case: bool
    strip_accents: bool
    do_whole_word_mask: bool
    masked_lm_prob: float
    held_out: bool = False
    normalize_nfc: bool = False


@contextlib.contextmanager
def drafts_of(shards: Shards, notes: RecordNotes) -> Iterator[Shards]:
    """Empty hidden files to append to, for the run that has claimed the first shard."""
    with contextlib.ExitStack() as stack:
        drafts = shards.renamed(
            lambda path: stack.enter_context(files.atomic_file(path, lock=False))
        )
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


FORMAT_VERSION = 1


def notes_path(shard: Path) -> Path:
    """The file of a shard's notes. It is hidden, so that globs for shards do not match it."""
    return shard.with_name(f".{shard.name}.json")


def write_notes(shard: Path, notes: RecordNotes, shard_bytes: int) -> None:
    content = {"format_version": FORMAT_VERSION, "shard_bytes": shard_bytes}
    files.write_json(notes_path(shard), {**content, **dataclasses.asdict(notes)})


def is_as_written(shard: Path) -> bool:
    path = notes_path(shard)
    return path.exists() and files.read_json(path).get("shard_bytes") == shard.stat().st_size


def read_notes(shard: Path) -> RecordNotes | None:
    """A shard's notes, or None if another program wrote it."""
    path = notes_path(shard)
    if not path.exists():
        return None
    content = files.read_json(path)
    if content.pop("format_version", None) != FORMAT_VERSION:
        raise UserError(f"{path} is from a newer bert-tf. Upgrade to read it.")
    written, found = content.pop("shard_bytes"), shard.stat().st_size
    if written != found:
        raise UserError(
            f"{shard} has {found:,} bytes, but was written with {written:,}. Copy or make it "
            f"again; or, if another program has replaced it, remove {path}."
        )
    return RecordNotes(**content)


def is_held_out(shard: Path) -> bool:
    notes = read_notes(shard)
    return notes is not None and notes.held_out


def common_notes(shards: Sequence[Path]) -> RecordNotes | None:
    """The first notes found. Shards that were tokenized in different ways are an error."""
    found = [(shard, notes) for shard in shards if (notes := read_notes(shard))]
    for shard, notes in found[1:]:
        for name in ("vocab_fingerprint", "do_lower_case", "strip_accents", "normalize_nfc"):
            if getattr(notes, name) != getattr(found[0][1], name):
                what = name.replace("vocab_fingerprint", "vocabulary")
                raise UserError(f"{shard} and {found[0][0]} differ in {what}. Make them alike.")
    return found[0][1] if found else None
