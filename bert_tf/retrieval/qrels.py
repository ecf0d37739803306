"""Relevance judgements, as BEIR or TREC writes them."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from bert_tf.data.rows import Rows, Source, place
from bert_tf.data.tables.table import plain_name
from bert_tf.errors import UserError
from bert_tf.io import decoding
from bert_tf.retrieval.documents import Documents

# For each query's position, the relevance of documents by their positions.
Judgements = dict[int, dict[int, float]]

_LAYOUT = "a query's id, a document's id and the relevance"
# How the plain names of those three columns may start.
_NAMES = (("query", "qid", "topic"), ("corpus", "doc", "pid"), ("score", "rel", "label"))


def read_qrels(
    source: Source, queries: Documents, corpus: Documents, encoding: str | None = None
) -> Judgements:
    """Queries to which no document is relevant are left out."""
    judgements: Judgements = {}
    for count, (number, cells) in enumerate(_in_usual_order(source, encoding)):
        where = place(source, number)
        if len(cells) == 4:  # TREC has a second column that means nothing.
            del cells[1]
        if len(cells) not in (2, 3):
            raise UserError(f"{where}: it has {len(cells)} field(s), not {_LAYOUT}.")
        query, document, relevance = [*cells, "1"][:3]
        is_number = re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d{1,2})?", relevance)
        is_named = query not in queries.positions and document not in corpus.positions
        if count == 0 and is_named and (len(cells) == 2 or not is_number):
            continue  # The header.
        if not is_number:
            raise UserError(f"{where}: the relevance must be a number, not {relevance!r}.")
        for name, kind, known in ((query, "query", queries), (document, "document", corpus)):
            if name not in known.positions:
                raise UserError(f"{where}: {known.source} has no {kind} with the id {name!r}.")
        of_query = judgements.setdefault(queries.positions[query], {})
        if of_query.setdefault(corpus.positions[document], float(relevance)) != float(relevance):
            raise UserError(f"{where}: this query and document have another relevance above.")
    judgements = {query: each for query, each in judgements.items() if max(each.values()) > 0}
    if not judgements:
        raise UserError(f"{source} calls no document relevant. Each line needs {_LAYOUT}.")
    return judgements


def _in_usual_order(source: Source, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    """A header that names all three columns says where they are."""
    rows = list(_rows(source, encoding))
    if not rows:
        return
    header = list(source.records[0]) if isinstance(source, Rows) else rows[0][1]
    names = list(map(plain_name, header))
    found = [[n for n, name in enumerate(names) if name.startswith(starts)] for starts in _NAMES]
    for number, cells in rows:
        is_named = all(len(each) == 1 and each[0] < len(cells) for each in found)
        yield number, [cells[column] for [column] in found] if is_named else cells


def _rows(source: Source, encoding: str | None) -> Iterator[tuple[int, list[str]]]:
    if isinstance(source, Rows):
        yield from enumerate([str(cell) for cell in row.values()] for row in source.records)
        return
    assert isinstance(source, Path)
    for number, line in decoding.read_lines(source, encoding):
        separator = next((each for each in "\t,;" if each in line), None)
        cells = next(csv.reader([line], delimiter=separator)) if separator else line.split()
        if cells := [cell.strip() for cell in cells if cell.strip()]:
            yield number, cells
