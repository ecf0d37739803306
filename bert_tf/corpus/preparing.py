"""Writes raw text as a sentence a line, with a blank line after each distinct document."""

import dataclasses
import gzip
import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import tqdm

from bert_tf import files
from bert_tf.corpus.readers import Findings, ReadOptions, read_raw
from bert_tf.corpus.sentences import SentenceSplitter
from bert_tf.errors import UserError


@dataclasses.dataclass
class Report(Findings):
    documents: int = 0
    one_sentence_documents: int = 0
    sentences: int = 0
    characters: int = 0
    duplicates: int = 0
    forced_breaks: int = 0


class _DocumentWriter:
    """A duplicate is taken back once it has ended, so that no document has to fit in memory."""

    def __init__(self, file: IO[bytes], report: Report) -> None:
        self._file, self._report = file, report
        self._seen: set[bytes] = set()
        self._begin()

    def _begin(self) -> None:
        self._hash = hashlib.blake2b(digest_size=12)
        self._sentences = self._characters = self._bytes = 0

    def add(self, sentence: str) -> None:
        line = f"{sentence}\n".encode()
        self._hash.update(line)
        self._bytes += self._file.write(line)
        self._sentences += 1
        self._characters += len(sentence)

    def end_document(self) -> None:
        if not self._sentences:
            return
        report, digest = self._report, self._hash.digest()
        if digest in self._seen:
            self._file.truncate(self._file.seek(-self._bytes, 1))
            report.duplicates += 1
        else:
            self._seen.add(digest)
            self._file.write(b"\n")
            report.documents += 1
            report.one_sentence_documents += self._sentences == 1
            report.sentences += self._sentences
            report.characters += self._characters
        self._begin()


def prepare(inputs: Sequence[Path], output: Path, language: str, options: ReadOptions) -> Report:
    report, splitter = Report(), SentenceSplitter(language)
    with files.claimed(output) as scratch, files.atomic_file(output) as draft:
        plain = scratch / "corpus" if output.suffix == ".gz" else draft
        bar = tqdm.tqdm(desc="Splitting", unit="char", unit_scale=True, leave=False, disable=None)
        with bar, plain.open("wb") as file:
            writer = _DocumentWriter(file, report)
            for path in inputs:
                for piece in read_raw(path, options, report):
                    if piece is None:
                        writer.end_document()
                        continue
                    for sentence in splitter.feed(piece):
                        writer.add(sentence)
                    bar.update(len(piece))
        if not report.documents:
            raise UserError("--input_file holds no text.")
        if plain != draft:
            _compress(plain, draft)
    report.forced_breaks = splitter.forced_breaks
    return report


def _compress(plain: Path, packed: Path) -> None:
    """Without a name or a time in the header, the same text gives the same bytes."""
    with (
        plain.open("rb") as text,
        packed.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as compressor,
    ):
        shutil.copyfileobj(text, compressor)
