"""A corpus or a set of queries from a file. The texts wait on disk, so any number fit."""

import hashlib
import os
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from typing import Literal

from bert_tf.data.rows import Rows, Source
from bert_tf.data.tables.columns import ColumnNames
from bert_tf.data.tables.table import TableOptions
from bert_tf.data.unlabelled import Input, InputReader
from bert_tf.errors import UserError
from bert_tf.io import files
from bert_tf.logs import get_logger
from bert_tf.options import PathName

_log = get_logger(__name__)

MOST_DOCUMENTS = 5_000_000


class Documents:
    """An id is the row's own `id` or `_id`, or else its line. A `title` goes before its text."""

    def __init__(
        self,
        given: PathName | Rows,
        flag: Literal["corpus", "queries"],
        options: TableOptions,
        text_column: str | None = None,
    ) -> None:
        self.source, self._flag = _one_source(given, flag), flag
        self.ids: list[str] = []
        self.positions: dict[str, int] = {}
        self._spool, self._starts = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._digest, empty = hashlib.sha256(), []
        usual_name = "text" if flag == "corpus" else "query"
        reader = InputReader(self.source, "auto", options, ColumnNames(text_column), [usual_name])
        for group in reader.groups():
            for row in group:
                title = "" if text_column or row.title in (None, row.texts[0]) else row.title
                text = f"{title} {row.texts[0]}".strip()
                if text or row.id is not None:  # Judgements may name an empty document.
                    self._add(row, text, reader)
                if not text:
                    empty.append(row.line)
        self._spool.flush()
        if not self._starts[-1]:
            raise UserError(f"--{flag}: {self.source} holds no text.")
        if empty:
            _log.warning("%s: the first of %d empty text(s).", reader.place(empty[0]), len(empty))

    def _add(self, row: Input, text: str, reader: InputReader) -> None:
        name = str(row.line if row.id is None else row.id).strip()
        if name in self.positions:
            raise UserError(f"{reader.place(row.line)}: the id {name!r} has been used before.")
        if len(self) == MOST_DOCUMENTS:
            raise UserError(
                f"--{self._flag} has over {MOST_DOCUMENTS:,} texts, the limit of exact search. "
                "Embed them with predict, and search the vectors with FAISS."
            )
        self.positions[name] = len(self)
        self.ids.append(name)
        encoded = text.encode(errors="surrogatepass")
        self._starts.append(self._starts[-1] + self._spool.write(encoded))
        self._digest.update(encoded + b"\0")

    @property
    def fingerprint(self) -> str:
        return self._digest.hexdigest()[:16]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> str:
        start, end = self._starts[index], self._starts[index + 1]
        return os.pread(self._spool.fileno(), end - start, start).decode(errors="surrogatepass")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))


def _one_source(given: PathName | Rows, flag: str) -> Source:
    if isinstance(given, Rows):
        return given
    first, *others = files.match_files(given, flag)
    if others:
        raise UserError(f"--{flag} takes one file, but {first} and {others[0]} both match.")
    return first
