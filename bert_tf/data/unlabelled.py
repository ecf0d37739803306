"""Texts to predict on, from a file or a pipe. Lines and JSON Lines stream; tables do not."""

import dataclasses
import io
import itertools
import json
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from bert_tf.data.rows import Rows, Source, place
from bert_tf.data.tables import label_studio
from bert_tf.data.tables import table as tables
from bert_tf.data.tables.columns import ColumnNames, choose_columns
from bert_tf.data.tables.reading import (
    LONGEST_LINE,
    is_binary,
    is_json,
    json_objects,
    read_all_lines,
    read_table,
)
from bert_tf.data.tables.table import TableOptions, plain_name
from bert_tf.errors import UserError
from bert_tf.io import decoding, parquet, streams
from bert_tf.logs import get_logger

_log = get_logger(__name__)

_GROUP = 256
_PIPE = "standard input"
_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:')
_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".xlsx", ".xls", ".json"), "table"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
}

InputFormat = Literal["auto", "text", "jsonl", "table"]
_Lines = Iterable[list[tuple[int, str]]]


class Input(NamedTuple):
    """`id` and `title` are the row's own, if it has them.

    `fields` is all of a JSON object, and `text_field` the one that gave its first text.
    """

    line: int
    texts: tuple[str, ...]
    id: Any = None
    title: Any = None
    fields: Mapping[str, Any] | None = None
    text_field: str | None = None


@dataclasses.dataclass(frozen=True)
class InputReader:
    """Without a `source` it reads standard input.

    `trained_on` names each text that the model takes, with "" for no name; None if not known.
    With `keeps_fields`, rows in memory and a JSON array are read as objects, and not as a table.
    """

    source: Source | None
    input_format: str
    table_options: TableOptions
    columns: ColumnNames
    trained_on: Sequence[str] | None
    keeps_fields: bool = False

    @property
    def path(self) -> Path | None:
        return self.source if isinstance(self.source, Path) else None

    @property
    def name(self) -> str:
        return str(self.source or _PIPE)

    def place(self, line: int) -> str:
        return place(self.source, line) if self.source else f"{_PIPE}, line {line}"

    def groups(self) -> Iterator[list[Input]]:
        """From a pipe, a group is what has arrived, so that no answer waits for a later line."""
        if isinstance(self.source, Rows):
            yield from self._table(self.source)
            return
        layout = self.input_format
        if layout == "auto" and self.path:
            layout = _BY_SUFFIX.get(Path(self.path.name.lower().removesuffix(".gz")).suffix, layout)
        if self.path and (layout == "table" or parquet.is_parquet(self.path)):
            yield from self._table(self.path)
            return
        lines = self._lines()
        first = next(lines, [])
        if first:
            lines = itertools.chain([first], lines)
        start = next((line.strip() for _, line in first if line.strip()), "")
        if layout != "text" and re.match(r'\{$|\[\s*(\{\s*("|$)|$)', start):
            yield from self._spooled_table(lines, "input.json")
            return
        if layout == "auto":
            objects = [bool(_OBJECT.match(line)) for _, line in first if line.strip()]
            has_objects = _OBJECT.match(start) or 2 * sum(objects) > len(objects)
            layout = "jsonl" if has_objects else self._guess_layout(start)
        if layout != "table":
            yield from self._objects(lines) if layout == "jsonl" else self._texts(lines)
            return
        try:
            yield from self._table(self.path) if self.path else self._spooled_table(lines, "input")
        except UserError as error:
            if self.input_format != "auto":
                raise
            advice = "For a text a line, give --input_format=text."
            raise UserError(f"{error.shell_message} {advice}") from None

    def _lines(self) -> Iterator[list[tuple[int, str]]]:
        encoding = self.table_options.encoding
        if self.path is None:
            pipe = cast(io.BufferedIOBase, sys.stdin.buffer)
            return streams.arriving_lines(pipe, _PIPE, encoding, LONGEST_LINE)
        return _in_groups(decoding.read_lines(self.path, encoding, longest=LONGEST_LINE))

    def _asked(self) -> list[str]:
        return list(filter(None, (self.columns.text_column, self.columns.text_pair_column)))

    def _guess_layout(self, line: str) -> str:
        known = {*tables.TEXT_NAMES, *itertools.chain(*tables.PAIR_NAMES)}
        known |= set(map(plain_name, self.trained_on or ())) - {""}
        cells = re.split(r"[\t;,|]", line.strip('"'))
        named = {plain_name(cell) for cell in cells if not cell.endswith((".", "!", "?"))}
        # In prose a space follows the comma, so then every cell must be a usual name.
        usual = named <= {*known, *tables.ID_NAMES, *itertools.chain(*tables.LABEL_NAMES)}
        short = all(tables.count_words(cell) <= 4 and cell[:1] != " " for cell in cells)
        is_header = named & known and (usual or short)
        given = self.table_options
        is_table = is_header or self._asked() or given.separator or given.header
        return "table" if is_table or re.fullmatch(r'"?sep=."?', line) else "text"

    def _texts(self, lines: _Lines) -> Iterator[list[Input]]:
        pairs, warned = len(self.trained_on or ()) == 2, False
        for group in lines:
            inputs = []
            for number, line in group:
                texts = re.split(r"\t| \|\|\| " if pairs else r" \|\|\| ", line)
                if len(self.trained_on or ()) == 1:
                    texts = [line]
                elif pairs and not line.strip():
                    texts = ["", ""]
                if len(texts) > 2 or (pairs and len(texts) < 2):
                    raise UserError(
                        f"{self.name}, line {number}: {len(texts)} text(s). Write a pair, "
                        "separated by a tab or ' ||| ', or give --input_format=table."
                    )
                if not pairs and not warned and "\t" in line.strip():
                    warned = True
                    _log.warning(
                        "%s, line %d has a tab, and is read as one text. --input_format=table "
                        "reads columns.",
                        self.name,
                        number,
                    )
                inputs.append(Input(number, tuple(texts)))
            yield inputs

    def _objects(self, lines: _Lines) -> Iterator[list[Input]]:
        for group in lines:
            if inputs := [self._object(number, line) for number, line in group if line.strip()]:
                yield inputs

    def _object(self, number: int, line: str) -> Input:
        where = f"{self.name}, line {number}"
        try:
            fields = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{where}: not valid JSON ({getattr(error, 'msg', error)}).") from None
        return self.input_of(fields, number, where)

    def input_of(self, record: Any, number: int, where: str) -> Input:
        """`record` is a JSON object or a text."""
        if isinstance(record, str):
            record = {self.columns.text_column or "text": record}
        if not isinstance(record, dict):
            raise UserError(f"{where}: each example must be a JSON object.")
        fields = label_studio.data_of(record) if label_studio.is_task(record) else record
        plain = {plain_name(name): value for name, value in fields.items()}
        usual = [*tables.PAIR_NAMES, *((name,) for name in tables.TEXT_NAMES)]
        if self.trained_on:
            usual = [tuple(self.trained_on), *(n for n in usual if len(n) == len(self.trained_on))]
        usual.sort(
            key=lambda names: not all(isinstance(plain.get(plain_name(n)), str) for n in names)
        )
        for names in [self._asked()] if self._asked() else usual:
            if all(name and plain_name(name) in plain for name in names):
                values = [fields.get(name, plain[plain_name(name)]) for name in names]
                if any(isinstance(value, list | dict) for value in values):
                    raise UserError(f"{where}: {' and '.join(names)} must be text.")
                texts = tuple("" if value is None else str(value) for value in values)
                return Input(number, texts, plain.get("id"), plain.get("title"), record, names[0])
        wanted = " and ".join(filter(None, self._asked() or self.trained_on or ())) or "text"
        raise UserError(
            f"{where}: no field {wanted}. Name yours with --text_column and --text_pair_column: "
            f"it has {', '.join(fields)}."
        )

    def _spooled_table(self, lines: _Lines, file_name: str) -> Iterator[list[Input]]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, file_name)
            path.write_text("".join(f"{line}\n" for group in lines for _, line in group), "utf-8")
            options = self.table_options.replace(encoding="utf-8")
            try:
                yield from dataclasses.replace(self, table_options=options)._table(path)
            except UserError as error:
                raise UserError(error.shell_message.replace(str(path), self.name)) from None

    def _whole_objects(self, source: Source) -> list[tuple[int, dict[str, Any]]] | None:
        if isinstance(source, Rows):
            return list(enumerate(source.records))
        if is_binary(source):
            return None
        lines = read_all_lines(source, self.table_options.encoding)
        return list(json_objects(source, lines)) if is_json(source, lines) else None

    def _table(self, source: Source) -> Iterator[list[Input]]:
        if self.keeps_fields and (objects := self._whole_objects(source)):
            yield from _in_groups(self.input_of(each, n, place(source, n)) for n, each in objects)
            return
        names = [
            name for name in (*self._asked(), *(self.trained_on or ())) if not name.isdecimal()
        ]
        table = read_table(source, self.table_options.replace(names=tuple(names)), False)
        roles = None if self._asked() else self.trained_on
        texts = choose_columns(table, self.columns, False, roles).texts
        if roles and len(roles) == 2 and table.header:  # One name is enough to tell their order.
            titles = [plain_name(table.header[number]) for number in reversed(texts)]
            if any(role and plain_name(role) == t for role, t in zip(roles, titles, strict=True)):
                texts = texts[::-1]
        header = list(map(plain_name, table.header or ()))
        extras = {name: header.index(name) for name in ("id", "title") if name in header}
        yield from _in_groups(
            Input(
                line,
                tuple(cells[n] for n in texts),
                id=cells[extras["id"]] if "id" in extras else None,
                title=cells[extras["title"]] if "title" in extras else None,
            )
            for line, cells in table.rows
        )


def _in_groups(items: Iterator[Any]) -> Iterator[list[Any]]:
    while group := list(itertools.islice(items, _GROUP)):
        yield group
