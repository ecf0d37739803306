"""Reads relations from SemEval's layout, a table of marked texts, or a tool's export."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from bert_tf.data.annotations.layouts import find_layout
from bert_tf.data.annotations.reading import Records, Wanted, read_file, spans_fields
from bert_tf.data.examples import Examples
from bert_tf.data.rows import Rows, Source, place
from bert_tf.data.tables import reading as tables
from bert_tf.data.tables.columns import ColumnNames, choose_columns, has_columns
from bert_tf.data.tables.table import Table, plain_name
from bert_tf.errors import UserError
from bert_tf.io import parquet
from bert_tf.logs import get_logger
from bert_tf.tasks.relate.options import RelationDataOptions
from bert_tf.tasks.relate.passages import TAG, Passage, from_marked

_log = get_logger(__name__)

_SEMEVAL_SENTENCE = re.compile(r'\s*(\d+)\s+"([^\t]*)"\s*')
_LABEL_NAMES = ("relation", "label", "关系")


def read_passages(
    source: Source, options: RelationDataOptions, labelled: bool
) -> Examples[Passage]:
    records: Records = list(enumerate(source.records)) if isinstance(source, Rows) else []
    if isinstance(source, Path) and parquet.is_parquet(source):
        records = list(enumerate(parquet.read_records(source), 1))
    elif isinstance(source, Path) and not tables.is_binary(source):
        lines = tables.read_all_lines(source, options.encoding)
        if is_semeval(lines):
            return Examples(source, read_semeval(source, lines, labelled))
        if tables.is_json(source, lines):
            records = list(tables.json_objects(source, lines))
    columns = ColumnNames.of(options)
    objects = [fields for _, fields in records]
    layout = find_layout(objects, spans_fields(columns)) or find_layout(objects)
    if layout is None:
        return Examples(source, _read_marked_table(source, options, labelled))
    wanted: Wanted = "links" if labelled else "spans"
    found = read_file(source, records, layout, wanted, labelled, columns, options.offsets)
    passages = [Passage(**vars(each)) for each in found]
    spans, links = (sum(len(getattr(each, n)) for each in passages) for n in ("spans", "links"))
    _log.info("%s: %d texts, %d spans, %d relations.", source, len(passages), spans, links)
    if not spans:
        raise UserError(f"{source} has no spans to relate. Have a tagger find them first.")
    _warn_of_bare_words(source, passages)
    return Examples(source, passages)


def _warn_of_bare_words(source: Source, passages: Sequence[Passage]) -> None:
    labels = [span.label for passage in passages for span in passage.spans]
    if any(labels) and not all(labels):
        _log.warning(
            "%s: %d span(s) have no type. A tagger will not propose them, and a word that became a "
            "span only by being related flatters the score. Give them a type.",
            source,
            labels.count(""),
        )


def is_semeval(lines: Sequence[str]) -> bool:
    first = next(filter(str.strip, lines), "")
    return bool(_SEMEVAL_SENTENCE.fullmatch(first)) and any(map(TAG.search, lines))


def read_semeval(path: Path, lines: Sequence[str], labelled: bool) -> list[Passage]:
    """A record is an id with a quoted sentence, its label, and a comment, on a line each."""
    passages: list[Passage] = []
    for number, line in enumerate(lines, 1):
        if sentence := _SEMEVAL_SENTENCE.fullmatch(line):
            passage = from_marked(sentence[2], f"{place(path, number)}, id {sentence[1]}")
            passages.append(dataclasses.replace(passage, line=number, fields={"id": sentence[1]}))
        elif line.strip() and not line.lstrip().startswith("Comment:"):
            if passages[-1].label is not None or TAG.search(line):
                raise UserError(
                    f"{place(path, number)}: this is neither a number with a quoted sentence, nor "
                    "the label or the comment of the one before. Mend it."
                )
            passages[-1] = dataclasses.replace(passages[-1], label=line.strip())
    _log.info("%s: %s sentences in SemEval's layout.", path, f"{len(passages):,}")
    if not labelled:
        return [dataclasses.replace(each, label=None) for each in passages]
    return _with_labels_checked(path, passages)


def read_marked_line(line: str, where: str) -> Passage:
    """It may be a line of SemEval's test file."""
    sentence = _SEMEVAL_SENTENCE.fullmatch(line)
    return from_marked(sentence[2] if sentence else line, where)


def _read_marked_table(
    source: Source, options: RelationDataOptions, labelled: bool
) -> list[Passage]:
    asked = ColumnNames.of(options)
    names = [name for name in vars(asked).values() if name and not name.isdecimal()]
    table = tables.read_table(source, options.replace(names=(*names, *_LABEL_NAMES)), labelled)
    named = next((name for name in _LABEL_NAMES if has_columns(table, name)), None)
    asked = ColumnNames(
        asked.text_column or _marked_column(table), None, asked.label_column or named
    )
    columns = choose_columns(table, asked, labelled, None)
    header = list(map(plain_name, table.header or ()))
    passages = [
        dataclasses.replace(
            from_marked(row.cells[columns.texts[0]], place(source, row.line)),
            line=row.line,
            fields={"id": row.cells[header.index("id")]} if "id" in header else {},
            label=row.cells[columns.labels[0]].strip() if labelled else None,
        )
        for row in table.rows
        if row.filled
    ]
    return _with_labels_checked(source, passages) if labelled else passages


def _marked_column(table: Table) -> str:
    counts = [sum(bool(TAG.search(cell)) for cell in table.column(n)) for n in range(table.width)]
    if not any(counts):
        raise UserError(
            f"{place(table.source, table.rows[0].line)}: no text here or below has <e1> and <e2> "
            "round two spans. Mark them so, or give an export with entities and relations."
        )
    return str(counts.index(max(counts)))


def _with_labels_checked(source: Source, passages: list[Passage]) -> list[Passage]:
    for passage in passages:
        if not passage.label:
            raise UserError(f"{place(source, passage.line)}: the sentence has no label. Add it.")
    return passages
