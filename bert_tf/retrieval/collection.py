"""Reads the documents to index: files and folders in any format, or rows in memory."""

import dataclasses
import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bert_tf.base import decoding, files
from bert_tf.base.errors import UserError
from bert_tf.base.options import Options, Patterns, group, internal, option
from bert_tf.formats import documents, records, rich_text
from bert_tf.formats.documents import DocumentOptions
from bert_tf.formats.sources import Rows, Source, file_suffix, may_be_plain_text
from bert_tf.formats.table import as_text
from bert_tf.formats.unlabelled import InputReader
from bert_tf.pretraining_data import raw_text

# These are text, but mostly markup.
_UNSUPPORTED = (".xml", ".svg", ".rtf", ".css", ".ps", ".eps")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CollectionOptions(Options):
    """How files become documents."""

    document_boundary: Literal["file", "line", "blank_line", "blank_lines"] = option(
        "file", "What ends a document in plain text. blank_lines means two of them."
    )
    columns: DocumentOptions = group(
        DocumentOptions, without=("query_column", "query_id_column", "line_ids")
    )
    # Rows in memory that are added to others cannot go by their numbers.
    needs_ids: bool = internal(False)


class Document(NamedTuple):
    """A document's text, which offsets refer to, and the `fields` that its row had besides."""

    id: str
    text: str
    title: str = ""
    fields: Mapping[str, Any] = {}


@dataclasses.dataclass(frozen=True)
class DocumentSource:
    """A file or rows in memory, with the name that an index knows it by."""

    source: Source
    name: str
    options: CollectionOptions

    def fingerprint(self) -> str | None:
        """Hashes all that decides a file's documents. Rows have none, and are always read."""
        if isinstance(self.source, Rows):
            return None
        how = json.dumps([self.name, self.options.arguments()], sort_keys=True).encode()
        with self.source.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.sha256(how)).hexdigest()[:16]

    def read(self) -> Iterator[tuple[str, Document]]:
        """Yields each document, after the place that an error would name."""
        source, encoding = self.source, self.options.columns.table.encoding
        if isinstance(source, Rows) or not may_be_plain_text(source):
            yield from self._rows()
        elif (suffix := file_suffix(source)) in _UNSUPPORTED:
            raise UserError(f"{source} is not in a supported format. Save it as text or as PDF.")
        elif suffix in rich_text.READERS:
            yield str(source), self._whole_file(*rich_text.READERS[suffix](source, encoding))
        else:
            yield from self._by_content(source, encoding)

    def _whole_file(self, text: str, title: str = "") -> Document:
        stem = Path(self.name.removesuffix(".gz")).stem
        return Document(self.name, as_text(text), as_text(title) or stem.replace("_", " "))

    def _rows(self) -> Iterator[tuple[str, Document]]:
        options = self.options.columns
        roles = [role.asked(options) for role in documents.INDEXED_ROLES]
        reader = InputReader(self.source, "auto", options.table, roles, keeps_fields=True)
        for row in itertools.chain.from_iterable(reader.groups()):
            *title, text = map(as_text, row.texts)
            own_id = as_text(row.id).strip()
            if not (own_id or text.strip() or any(title)):
                continue
            if not own_id and self.options.needs_ids and isinstance(self.source, Rows):
                raise UserError(f"{reader.location(row.line)}: a row to add needs an id.")
            place = str(row.line) if isinstance(self.source, Rows) else f"{self.name}:{row.line}"
            # A row that has only a title is found by that.
            text = text if text.strip() else "".join(title)
            yield (
                reader.location(row.line),
                Document(own_id or place, text, "".join(title), row.others),
            )

    def _by_content(self, path: Path, encoding: str | None) -> Iterator[tuple[str, Document]]:
        """Reads a file whose name does not tell its format."""
        if records.is_parquet(path):
            yield from self._rows()
            return
        encoding, boundary = (
            encoding or decoding.detect_encoding(path),
            self.options.document_boundary,
        )
        lines = decoding.read_lines(path, encoding, longest=raw_text.LONGEST_LINE)
        layout = raw_text.detect_format(
            path, [*itertools.islice(filter(str.strip, (line for _, line in lines)), 1)]
        )
        if layout == "jsonl":
            yield from self._rows()
        elif layout in ("wikiextractor", "wikitext") or boundary.startswith("blank"):
            yield from self._raw_text(path, encoding)
        elif boundary == "line":
            for number, line in decoding.read_lines(path, encoding, longest=raw_text.LONGEST_LINE):
                if line.strip():
                    yield f"{path}, line {number}", Document(f"{self.name}:{number}", line)
        else:
            text = decoding.read_text(path, encoding).replace("\r\n", "\n")
            yield str(path), self._whole_file(text)

    def _raw_text(self, path: Path, encoding: str) -> Iterator[tuple[str, Document]]:
        """Reads documents as `prepare_corpus` does. Those without an id are numbered from 1."""
        options = raw_text.ReadOptions(
            encoding=encoding, document_boundary=self.options.document_boundary
        )
        findings, numbers = raw_text.Findings(), itertools.count(1)
        stream = raw_text.read_raw(path, options, findings)
        for _, pieces in itertools.groupby(stream, lambda piece: piece is None):
            heading = findings.heading  # Reading on to the document's end may replace it.
            if text := "".join(filter(None, pieces)).strip():
                name = heading.get("id") or f"{self.name}:{next(numbers)}"
                fields = {"url": heading["url"]} if "url" in heading else {}
                yield str(path), Document(name, text, heading.get("title", ""), fields)


class Collection:
    """An update's input. `earlier` is the `record` of the input that the index was last made of.

    Files go by their paths within a root: the folder that was given, or that holds all that were.
    """

    def __init__(
        self,
        given: Patterns | Rows,
        options: CollectionOptions,
        earlier: Mapping[str, Any],
        only_adds: bool,
    ) -> None:
        self._given, self._root = given, earlier.get("root", "")
        patterns = [] if isinstance(given, Rows) else files.split_patterns(given)
        self._named = [files.absolute(files.named_path(pattern)) for pattern in patterns]
        names = sorted(map(str, self._named))
        self.is_as_before = bool(names) and names == earlier.get("names")
        if self.is_as_before:
            options = CollectionOptions.from_arguments(earlier["options"] | options.arguments())
        self._options = options.replace(needs_ids=only_adds and bool(earlier))
        roots = [_place(_folder_of(path)) for path in self._named]
        # More input must not rename what is there.
        if roots and not (self._root in roots or (self._root and only_adds)):
            self._root = os.path.commonpath(roots)
        described = {"names": names, "options": options.arguments()}
        self.record = {**described, **(earlier if only_adds else {}), "root": self._root}

    def sources(self, but: Path) -> list[DocumentSource]:
        """Lists the files, without any in the folder `but`, and whatever hides files from us."""
        if isinstance(self._given, Rows):
            return [DocumentSource(self._given, "", self._options)]
        paths = files.match_all(self._given, "input_file")
        paths += [path for folder in self._named for path in _out_of_reach(folder)]
        return [
            DocumentSource(path, _shown(os.path.relpath(_place(whole), self._root)), self._options)
            for whole, path in {files.absolute(path): path for path in paths}.items()
            if not whole.is_relative_to(files.absolute(but))
        ]


def _out_of_reach(folder: Path) -> list[Path]:
    """Lists the subfolders that cannot be listed and the links that lead nowhere.

    A search for files passes over them, so their documents would seem to have been deleted.
    """
    if files.is_remote(folder) or not files.is_folder(folder):
        return []
    found: list[Path] = []
    walk = os.walk(
        folder, onerror=lambda error: found.append(Path(error.filename)), followlinks=True
    )
    for place, folders, names in walk:
        folders[:] = [name for name in folders if name[0] != "."]
        found += [
            path
            for name in names
            if name[0] != "." and not os.path.exists(path := Path(place, name))
        ]
    return found


def _place(path: Path) -> str:
    """Spells an absolute path so that `os.path` can compare it: a bucket's as /s3:/bucket/name."""
    return os.path.join(os.sep, *path.parts)


def _folder_of(pattern: Path) -> Path:
    """Returns the folder that a name stands for, or else the one that holds its files."""
    folders = (each for each in (pattern, *pattern.parents) if files.is_folder(each))
    return next(folders, pattern.parent)


def _shown(name: str) -> str:
    """Spells out the bytes of a file's name that are not UTF-8, so that names stay distinct."""
    return os.fsencode(name).decode(errors="backslashreplace")
