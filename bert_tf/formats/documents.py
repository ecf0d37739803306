"""Reads a corpus to search, its queries, and relevance judgements as BEIR or TREC has them."""

import dataclasses
import hashlib
import itertools
import os
import re
import tempfile
import weakref
from array import array
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Protocol

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, PathName, group, option
from bert_tf.formats import columns
from bert_tf.formats.columns import TEXT, TEXT_NAMES, TITLE_NAMES, Column, HeaderHints, Role
from bert_tf.formats.delimited import Grid
from bert_tf.formats.records import read_table
from bert_tf.formats.sources import Rows, Source, one_source
from bert_tf.formats.table import Columns, Row, Table, TableOptions
from bert_tf.formats.unlabelled import Input, InputReader

_log = get_logger(__name__)

MOST_DOCUMENTS = 5_000_000

# For each query's position, the relevance of documents by their positions. A document that the
# corpus lacks has a negative one, and so can only be missed.
Judgements = dict[int, dict[int, float]]

_DOCUMENT_IDS = "(doc|document|corpus|passage|p)(id|no)"
_QUERY_IDS = "(query|question|topic|q)(id|no)"
_NUMBERS = "idx|index|nr|no"
_TITLE = Role("the title", "text", None, (TITLE_NAMES,), is_required=False)
_DOCUMENT = TEXT.replace(names=("text", f"{TEXT_NAMES}|passage|abstract|description"))
_QUERY_NAMES = ("(query|question)(text)?", "text", f"{TEXT_NAMES}|description")
QUERY = TEXT.replace(flag="query_column", names=_QUERY_NAMES)
_ID = Role("the id", "id", "id_column", ("id", _DOCUMENT_IDS, _NUMBERS), is_awaited=True).optional
_QUERY_ID = _ID.replace(flag="query_id_column", names=("id", _QUERY_IDS, _NUMBERS))
_ROLES = {"corpus": (_TITLE, _DOCUMENT, _ID), "queries": (_TITLE, QUERY, _QUERY_ID)}
# An index keeps a title apart, and so takes one even where the text's column is named.
INDEXED_ROLES = (_TITLE.replace(is_awaited=True), _DOCUMENT, _ID)

_JUDGEMENT = "a query's id, a document's id and the relevance"
_RELEVANCE_NAMES = "relevance|(relevance)?score|rel(evant)?|label|grade"
_JUDGEMENT_ROLES = (
    Role("the query's id", "id", None, (f"query|topic|{_QUERY_IDS}",)),
    Role("the document's id", "id", None, (f"document|doc|corpus|{_DOCUMENT_IDS}",)),
    Role("the relevance", "label", None, (_RELEVANCE_NAMES,), is_awaited=True).optional,
)
# Where a file without a header has them, by its width. TREC's second column means nothing.
_JUDGEMENT_COLUMNS = {2: (0, 1), 3: (0, 1, 2), 4: (0, 2, 3)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DocumentOptions(Options):
    """Where a corpus and its queries have their texts and their ids."""

    text_column: Column | None = option(None, "The column or field of a document's text.")
    id_column: Column | None = option(None, "The column or field of a document's id, or none.")
    query_column: Column | None = option(None, "The column or field of a query's text.")
    query_id_column: Column | None = option(None, "The column or field of a query's id, or none.")
    line_ids: bool = option(
        False, "For files without ids: the judgements give line numbers, from 1, in their place."
    )
    table: TableOptions = group(TableOptions)


class Documents:
    """The texts of a corpus, or its queries. They wait on disk, so any number fit.

    An id is the row's own, or else its line. A title goes before its text.
    """

    def __init__(
        self, given: PathName | Rows, flag: Literal["corpus", "queries"], options: DocumentOptions
    ) -> None:
        self.source, self._flag = one_source(given, flag), flag
        self.ids: list[str] = []
        self.positions: dict[str, int] = {}
        self._spool, self._starts = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._digest, empty = hashlib.sha256(), []
        roles = [role.asked(options) for role in _ROLES[flag]]
        self.id_flag, self.has_own_ids, self.goes_by_lines = roles[-1].flag, False, options.line_ids
        reader = InputReader(self.source, "auto", options.table, roles)
        for row in itertools.chain.from_iterable(reader.groups()):
            text = " ".join(dict.fromkeys(row.texts)).strip()
            if text or row.id is not None:  # Judgements may name an empty document.
                self._add(row, text, reader.location(row.line))
            if not text:
                empty.append(reader.location(row.line))
        self._spool.flush()
        if not self._starts[-1]:
            raise UserError(f"--{flag}: {self.source} holds no text.")
        if empty:
            _log.warning("%s: the first of %d empty text(s).", empty[0], len(empty))

    def _add(self, row: Input, text: str, where: str) -> None:
        name = str(row.line if row.id is None else row.id).strip()
        if not self.ids:
            self.has_own_ids = row.id is not None
        if self.has_own_ids != (row.id is not None) or not name:
            raise UserError(f"{where}: only some rows have an id. Give each one.")
        if name in self.positions:
            raise UserError(
                f"{where}: the id {name!r} has been used before. Mend it, or check "
                f"--{self.id_flag}."
            )
        if len(self) == MOST_DOCUMENTS:
            raise UserError(
                f"--{self._flag} has over {MOST_DOCUMENTS:,} texts, the limit of exact search. "
                "`bert-tf index` takes any number."
            )
        self.positions[name] = len(self)
        self.ids.append(name)
        encoded = text.encode(errors="surrogatepass")
        self._starts.append(self._starts[-1] + self._spool.write(encoded))
        self._digest.update(encoded + b"\0")

    @property
    def fingerprint(self) -> str:
        """A hash of the texts, by which stored vectors are known to be theirs."""
        return self._digest.hexdigest()[:16]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> str:
        start, end = self._starts[index], self._starts[index + 1]
        return os.pread(self._spool.fileno(), end - start, start).decode(errors="surrogatepass")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))


class Corpus(Protocol):
    """What judgements need of the documents that they refer to. `Documents` has it."""

    source: Any
    id_flag: str | None
    has_own_ids: bool
    goes_by_lines: bool
    positions: dict[str, int]

    def __getitem__(self, index: int) -> str: ...


def read_qrels(
    source: Source, queries: Documents, corpus: Corpus, encoding: str | None = None
) -> Judgements:
    """Reads relevance judgements. Without a column for it, each row's relevance is 1."""
    for texts in (corpus, queries):
        if not (texts.has_own_ids or texts.goes_by_lines):
            raise UserError(
                f"{texts.source} has no ids that {source} could refer to. Name their column with "
                f"--{texts.id_flag}, or give --line_ids if they are line numbers, from 1."
            )
    table, numbers = _judgement_table(source, encoding)
    judgements: Judgements = {}
    missing: dict[str, int] = {}
    for row in table.without_empty_rows().rows:
        where = table.where(row)
        query, document, relevance = [*(row.cells[n].strip() for n in numbers), "1"][:3]
        if not re.fullmatch(r"-?\d+([.,]\d*)?([eE][-+]?\d{1,2})?", relevance):
            raise UserError(f"{where}: the relevance must be a number, not {relevance!r}.")
        if not document:
            raise UserError(f"{where}: the document's id is missing. Fill it in.")
        if query not in queries.positions:
            raise UserError(f"{where}: {queries.source} has no query with the id {query!r}.")
        if (position := corpus.positions.get(document)) is None:
            position = missing.setdefault(document, -1 - len(missing))
        gain, of_query = float(relevance.replace(",", ".")), queries.positions[query]
        if judgements.setdefault(of_query, {}).setdefault(position, gain) != gain:
            raise UserError(f"{where}: this query and document have another relevance above.")
    relevant = [n for judged in judgements.values() for n, gain in judged.items() if gain > 0]
    if not relevant:
        raise UserError(f"{source} calls no document relevant. Each line needs {_JUDGEMENT}.")
    found = f"{source} judges {len(missing):,} document(s) that {corpus.source} lacks"
    found += f": {name_some(list(missing))}"
    if max(relevant) < 0 or (missing and not corpus.has_own_ids):
        raise UserError(f"{found}. Check --{corpus.id_flag} and --line_ids.")
    if missing:
        _log.warning("%s. Those that are relevant count as missed.", found)
    return judgements


def _judgement_table(source: Source, encoding: str | None) -> tuple[Table, Columns]:
    """The table and its columns. The flags for tables describe the corpus, and are not used."""
    table = read_table(source, TableOptions(encoding=encoding), True, _JUDGEMENT_ROLES)
    if table.width == 1 and not isinstance(source, Rows):  # TREC separates by spaces.
        rows = [Row(row.line, row.cells[0].split()) for row in table.rows]
        table = Grid(rows, HeaderHints(_JUDGEMENT_ROLES)).table(source)
    if table.header:
        return table, sum(columns.find_columns(table, _JUDGEMENT_ROLES), ())
    if table.width not in _JUDGEMENT_COLUMNS:
        raise UserError(f"{source} has {table.width} field(s) a line, not {_JUDGEMENT}.")
    return table, _JUDGEMENT_COLUMNS[table.width]


def own_documents(
    queries: Documents, corpus: Corpus, judgements: Mapping[int, Mapping[int, float]]
) -> dict[int, int]:
    """For each judged query that is itself in the corpus, the document to leave out of its hits.

    BEIR leaves out any document with the query's id. Since ids also coincide by chance, it must
    here hold the query's text too, and not be judged relevant.
    """
    found = {}
    for query in judgements if queries.has_own_ids and corpus.has_own_ids else ():
        document = corpus.positions.get(queries.ids[query])
        if document is not None and judgements[query].get(document, 0) <= 0:
            asked = " ".join(queries[query].casefold().split())
            if asked and asked in " ".join(corpus[document].casefold().split()):
                found[query] = document
    return found
