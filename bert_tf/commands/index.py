"""`index`: brings an index into line with the user's documents, by changing only what differs."""

import dataclasses
import hashlib
import json
import pickle
import tempfile
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
from more_itertools import chunked

from bert_tf.base import files, logs
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.options import REQUIRED, Options, PathName, Patterns, group, option
from bert_tf.base.workers import batched_by_size
from bert_tf.formats.rich_text import PAGE_END
from bert_tf.formats.sources import Data, Rows, data_option
from bert_tf.inference.index_model import IndexModel, IndexModelOptions, with_title
from bert_tf.inference.model import LoadedModel
from bert_tf.retrieval import filters
from bert_tf.retrieval.collection import (
    Collection,
    CollectionOptions,
    Document,
    DocumentSource,
)
from bert_tf.retrieval.store import Draft, Row, Settings, as_keywords, table_folder

_log = logs.get_logger(__name__)

# What one step of an update embeds and stores: about 2,000 full passages.
_CHARACTERS_AT_ONCE = 1_500_000


def _check_folder(options: Options, flag: str) -> None:
    folder = files.named_path(options.values()[flag])
    if files.is_remote(folder) or table_folder(folder).exists():
        return
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise UserError(f"--{flag}: {folder} is neither empty nor an index.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class IndexOptions(Options):
    input_file: Patterns | Rows = data_option(
        "input_file",
        "The documents: files, folders or globs, joined by commas. They may be text, Markdown, "
        "HTML, PDF, Word, JSON Lines or tables.",
        REQUIRED,
    )
    output_dir: PathName = option(
        REQUIRED, "The index: a new or empty folder, or one to update.", guard=_check_folder
    )
    remove_missing: bool = option(
        True, "Remove the documents that --input_file lacks. With false, it only adds and changes."
    )
    embedding: IndexModelOptions = group(IndexModelOptions)
    reading: CollectionOptions = group(CollectionOptions)


@dataclasses.dataclass(frozen=True)
class IndexSummary:
    """The numbers of documents in an update. `skipped` says why each such file was not read."""

    added: int
    changed: int
    removed: int
    unchanged: int
    passages: int
    skipped: Mapping[str, str]

    def __str__(self) -> str:
        skipped = f" Skipped {name_some(list(self.skipped), 10)}." if self.skipped else ""
        return (
            f"{self.added:,} documents added, {self.changed:,} changed, {self.removed:,} removed "
            f"and {self.unchanged:,} unchanged. The index has {self.passages:,} passages.{skipped}"
        )


def index(
    input_file: Data,
    output_dir: PathName,
    model: PathName | LoadedModel | None = None,
    **options: Any,
) -> IndexSummary:
    """Makes or updates an index of files, folders or rows, which `open_index` then searches."""
    checked = IndexOptions.from_arguments(
        options, input_file=input_file, output_dir=output_dir, model=model
    )
    with logs.showing_progress():
        return update(checked)


def update(options: IndexOptions) -> IndexSummary:
    """Reads and checks all documents, and only then changes the index."""
    folder, only_adds = files.named_path(options.output_dir), not options.remove_missing
    with Draft.claiming(folder) as draft, tempfile.TemporaryFile() as spool:
        earlier = None if draft.is_new else draft.settings()
        collection = Collection(
            options.input_file, options.reading, earlier.input if earlier else {}, only_adds
        )
        sources = collection.sources(but=folder)
        model = IndexModel(options.embedding, earlier, folder)
        changes = _Changes(draft, earlier, spool)
        changes.read(sources, only_adds)
        if only_adds:
            changes.keep_missing()
        elif not (collection.is_as_before or "remove_missing" in options.given):
            changes.check_not_replacing(folder)
        fingerprints = sorted(changes.fingerprints.values())
        settings = dataclasses.replace(model.settings, input=collection.record, files=fingerprints)
        if settings != earlier or changes.wanted != changes.before:
            _apply(changes, draft, model, settings)
        return changes.summary(draft.count())


class _Changes:
    """What the index holds `before` an update, and what is `wanted`: a digest for each id.

    New and changed documents wait in the `spool`, so that any number fit.
    """

    def __init__(self, draft: Draft, earlier: Settings | None, spool: IO[bytes]) -> None:
        self._spool, self._earlier_files = spool, set(earlier.files if earlier else ())
        self.before: dict[str, int] = {}
        self._ids_by_source: dict[str, list[str]] = {}
        stored = draft.documents("id", "digest", "source") if earlier else []
        for name, digest, source in zip(*stored, strict=True):
            self.before[name] = digest
            self._ids_by_source.setdefault(source, []).append(name)
        self.wanted: dict[str, int] = {}
        # By a source's name: its fingerprint if it was read whole, and else the reason why not.
        self.fingerprints: dict[str, str] = {}
        self.skipped: dict[str, str] = {}

    def read(self, sources: Sequence[DocumentSource], only_adds: bool) -> None:
        """Reads the sources that have changed. One that cannot be read keeps what it had."""
        unreadable = set()  # Files and folders.
        for source in logs.progress_bar("Reading", sources, unit="file", delay=1):
            try:
                fingerprint = source.fingerprint()
                is_known = fingerprint in self._earlier_files
                found = self._stored(source) if is_known else self._spooled(source)
            except (OSError, UserError) as error:
                if len(sources) == 1:
                    raise
                unreadable.add(PurePath(source.name))
                self._skip(
                    source, error.shell_message if isinstance(error, UserError) else str(error)
                )
                continue
            if not (found or is_known):
                self._skip(source, f"{source.source} holds no text.")
            elif fingerprint:
                self.fingerprints[source.name] = fingerprint
            # Rows in memory may be meant to change any document, but a file has only its own.
            taken: Container[str] = ()
            if only_adds and source.name:
                own = set(self._ids_by_source.get(source.name, ()))
                taken = {name for _, name, _ in found if name in self.before and name not in own}
            for where, name, digest in found:
                if name in self.wanted or name in taken:
                    raise UserError(
                        f"{where}: the id {name!r} has been used before. Mend it, or check "
                        "--id_column."
                    )
                self.wanted[name] = digest
        if not self.wanted:
            raise UserError("--input_file holds no text that can be read.")
        for source, names in self._ids_by_source.items() if unreadable else ():
            if unreadable & {PurePath(source), *PurePath(source).parents}:
                self.wanted |= {n: self.before[n] for n in names if n not in self.wanted}

    def _stored(self, source: DocumentSource) -> list[tuple[object, str, int]]:
        return [
            (source.source, n, self.before[n]) for n in self._ids_by_source.get(source.name, ())
        ]

    def _spooled(self, source: DocumentSource) -> list[tuple[object, str, int]]:
        found: list[tuple[object, str, int]] = []
        for where, document in source.read():
            if document.text.strip():
                digest = _digest(json.dumps([source.name, *document], default=str))
                found.append((where, document.id, digest))
                if self.before.get(document.id) != digest:
                    pickle.dump((digest, source.name, document), self._spool)
        return found

    def _skip(self, source: DocumentSource, reason: str) -> None:
        self.skipped[source.name] = reason
        _log.warning("Skipped: %s", reason)

    def keep_missing(self) -> None:
        for source, names in self._ids_by_source.items():
            if not all(name in self.wanted for name in names):  # The index has more than that file.
                self.fingerprints.pop(source, None)
        self.wanted = self.before | self.wanted

    def check_not_replacing(self, folder: Path) -> None:
        """Refuses to remove most of an index, as happens to someone who means to add a file."""
        if 2 * (missing := len(self.before.keys() - self.wanted.keys())) > len(self.before):
            raise UserError(
                f"--input_file lacks {missing:,} of the {len(self.before):,} documents in "
                f"{folder}. To add to them give --remove_missing=false, and to remove them "
                "--remove_missing=true."
            )

    def documents(self, digests: set[int]) -> Iterator[tuple[int, str, Document]]:
        """Yields the new documents that have these digests, each with that and its source."""
        end = self._spool.tell()
        self._spool.seek(0)
        while self._spool.tell() < end:
            if (entry := pickle.load(self._spool))[0] in digests:
                digests.remove(entry[0])
                yield entry

    def summary(self, passages: int) -> IndexSummary:
        kept = self.before.keys() & self.wanted.keys()
        changed = sum(self.before[name] != self.wanted[name] for name in kept)
        added, removed = len(self.wanted) - len(kept), len(self.before) - len(kept)
        return IndexSummary(added, changed, removed, len(kept) - changed, passages, self.skipped)


def _apply(changes: _Changes, draft: Draft, model: IndexModel, settings: Settings) -> None:
    present = draft.begin(model.settings, changes.before.values())
    if draft.is_new:
        model.keep_copy_if_unsaved()
    wanted = set(changes.wanted.values())
    new = wanted - present
    bar = logs.progress_bar(
        "Embedding", changes.documents(new), total=len(new), unit="document", delay=1
    )
    for block in batched_by_size(bar, _CHARACTERS_AT_ONCE, lambda entry: len(entry[2].text)):
        rows = [row for entry in block for row in _rows(model, *entry)]
        # A changed or renamed document keeps most of its passages.
        texts = {row["text_digest"]: with_title(row["title"], row["text"]) for row in rows}
        vectors = draft.known_vectors(texts)
        for some in chunked(texts.keys() - vectors.keys(), 1024):
            vectors |= zip(some, model.passage_vectors([texts[n] for n in some]), strict=True)
        draft.add(rows, np.array([vectors[row["text_digest"]] for row in rows]))
    draft.remove(present - wanted)
    draft.publish(settings)


def _rows(model: IndexModel, digest: int, source: str, document: Document) -> Iterator[Row]:
    """Yields a row of the index for each of a document's passages."""
    name, text, title, fields = document
    fields = filters.as_json(fields)
    shared: Row = {"id": name, "digest": digest, "source": source, "title": title}
    shared |= {"fields": json.dumps(fields), "terms": filters.terms_of(fields, shared)}
    page, counted = 1, 0
    for number, (start, end) in enumerate(model.split(document)):
        page, counted = page + text.count(PAGE_END, counted, start), start
        as_read = with_title(title, text[start:end])
        yield shared | {
            "text": text[start:end],
            "start": start,
            "end": end,
            "page": page if text.endswith(PAGE_END) else None,
            "keywords": as_keywords(as_read),
            "text_digest": _digest(as_read),
            "is_first": number == 0,
            "document": None if number else text,
        }


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1
