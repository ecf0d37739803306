"""Texts to predict on, from a file or a pipe. Lines and JSON Lines stream; tables do not."""

import dataclasses
import io
import itertools
import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from bert_tf.base import decoding
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.formats import annotation_tools, columns, records
from bert_tf.formats.columns import TEXT_PAIR, Role, with_names
from bert_tf.formats.delimited import is_named_as_table
from bert_tf.formats.records import LONGEST_LINE, read_objects
from bert_tf.formats.sources import Rows, Source, place
from bert_tf.formats.table import TableOptions, count_words, joined, table_of_objects

_log = get_logger(__name__)

_GROUP = 256
_PIPE = "standard input"
_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:')

InputFormat = Literal["auto", "text", "jsonl", "table"]
_Lines = Iterable[list[tuple[int, str]]]


class Input(NamedTuple):
    """`id` is the row's own, if it has one.

    `fields` is all of its record. `text_fields` gave its texts, and `others` were not read.
    """

    line: int
    texts: tuple[str, ...]
    id: Any = None
    fields: Mapping[str, Any] = {}
    text_fields: tuple[str, ...] = ()
    others: Mapping[str, Any] = {}


@dataclasses.dataclass(frozen=True)
class InputReader:
    """Without a `source` it reads standard input.

    With `keeps_fields`, rows in memory and a JSON array are read as objects, and not as a table.
    A task may `prepare` each object, and have a layout of `own_lines` that are no table's rows.
    """

    source: Source | None
    input_format: str
    table_options: TableOptions
    roles: Sequence[Role]
    keeps_fields: bool = False
    prepare: Callable[[dict[str, Any], str], dict[str, Any]] | None = None
    own_lines: re.Pattern[str] | None = None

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
        if layout == "auto" and self.path and is_named_as_table(self.path):
            layout = "jsonl" if {".jsonl", ".ndjson"} & set(self.path.suffixes) else "table"
        if self.path and (layout == "table" or records.is_parquet(self.path)):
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
            layout = "jsonl" if has_objects else self._guess_layout(start, first)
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
            return decoding.arriving_lines(pipe, _PIPE, encoding, LONGEST_LINE)
        return _in_groups(decoding.read_lines(self.path, encoding, longest=LONGEST_LINE))

    @property
    def _needs_pairs(self) -> bool:
        return any(role.flag == TEXT_PAIR.flag and role.is_required for role in self.roles)

    def _guess_layout(self, start: str, first_lines: Sequence[tuple[int, str]]) -> str:
        if self.own_lines and self.own_lines.fullmatch(start):
            return "text"
        given = with_names(self.table_options, self.roles)
        is_asked = any(role.given for role in self.roles if role.kind == "text")
        cells = re.split(r"[\t;,|]", start.strip('"'))
        known = [given.knows(cell) and not cell.endswith((".", "!", "?")) for cell in cells]
        # In prose a space follows the comma, so then every cell must be a usual name.
        short = all(count_words(cell) <= 4 and cell[:1] != " " for cell in cells)
        is_header = start == "text" or len(cells) > 1 and (all(known) or (any(known) and short))
        # A pipe is not held back for a guess, and one tab may part the texts of a pair.
        tabs = {line.strip().count("\t") for _, line in first_lines if line.strip()}
        has_columns = self.path and min(tabs, default=0) > self._needs_pairs
        is_table = is_header or has_columns or is_asked or given.separator or given.header
        return "table" if is_table or re.fullmatch(r'"?sep=."?', start) else "text"

    def _texts(self, lines: _Lines) -> Iterator[list[Input]]:
        pairs, warned = self._needs_pairs, False
        for group in lines:
            inputs = []
            for number, line in group:
                texts = re.split(r"\t| \|\|\| " if pairs else r" \|\|\| ", line)
                if not any(role.flag == TEXT_PAIR.flag for role in self.roles):
                    texts = [line]
                elif pairs and not line.strip():
                    texts = ["", ""]
                if len(texts) > 2 or (pairs and len(texts) < 2):
                    raise UserError(
                        f"{self.name}, line {number}: {len(texts)} text(s). Write a pair, "
                        "separated by a tab or ' ||| ', or give --input_format=table."
                    )
                if not (pairs or warned or self.own_lines) and "\t" in line.strip():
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
        groups = ([(n, self._parsed(n, line)) for n, line in g if line.strip()] for g in lines)
        return self._inputs(filter(None, groups))

    def _parsed(self, number: int, line: str) -> Any:
        try:
            return json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise UserError(f"{self.place(number)}: not valid JSON ({reason}).") from None

    def _inputs(self, groups: Iterable[list[tuple[int, Any]]]) -> Iterator[list[Input]]:
        """The first group shows whether a field that is not read holds text."""
        for count, group in enumerate(groups):
            inputs = [self.input_of(record, n, self.place(n)) for n, record in group]
            if count == 0:
                sample = [(each.line, dict(_data_of(each.fields))) for each in inputs]
                table = table_of_objects(self.source or Path(_PIPE), sample)
                columns.Choice(table, self.roles).check_spare_columns()
            yield inputs

    def input_of(self, record: Any, number: int, where: str) -> Input:
        """`record` is a JSON object or a text."""
        if isinstance(record, str):
            asked = next(filter(None, (r.given for r in self.roles if r.kind == "text")), None)
            record = {asked or "text": record}
        if not isinstance(record, dict):
            raise UserError(f"{where}: each example must be a JSON object.")
        record = self.prepare(record, where) if self.prepare else record
        found = columns.find_fields(_data_of(record), self.roles, where)
        return self._input(number, record, found, where)

    def _input(
        self, line: int, record: Mapping[str, Any], found: Sequence[Sequence[str]], where: str
    ) -> Input:
        """`found` has the names of each role's fields."""
        others, texts, text_fields, own_id = dict(_data_of(record)), [], [], None
        for role, names in zip(self.roles, found, strict=True):
            if role.kind == "id" and names:
                own_id = others.pop(names[0])
            elif role.kind == "text" and names:
                values = list(map(others.pop, names))
                if any(isinstance(value, list | dict) for value in values):
                    raise UserError(f"{where}: {' and '.join(names)} must be text.")
                parts = ["" if value is None else str(value) for value in values]
                texts.append(joined(parts) if len(parts) > 1 else parts[0])
                text_fields.append(",".join(names))
        return Input(line, tuple(texts), own_id, record, tuple(text_fields), others)

    def _spooled_table(self, lines: _Lines, file_name: str) -> Iterator[list[Input]]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, file_name)
            path.write_text("".join(f"{line}\n" for group in lines for _, line in group), "utf-8")
            options = self.table_options.replace(encoding="utf-8")
            try:
                yield from dataclasses.replace(self, table_options=options)._table(path)
            except UserError as error:
                raise UserError(error.shell_message.replace(str(path), self.name)) from None

    def _table(self, source: Source) -> Iterator[list[Input]]:
        if self.keeps_fields and (objects := read_objects(source, self.table_options.encoding)):
            yield from self._inputs(_in_groups(iter(objects)))
            return
        table, found = records.read_columns(source, self.table_options, self.roles, labelled=False)
        texts = (each for role, each in zip(self.roles, found, strict=True) if role.kind == "text")
        table.check_cells(sum(texts, ()), [])
        names = table.field_names
        fields = [[names[number] for number in each] for each in found]
        yield from _in_groups(
            self._input(line, dict(zip(names, cells, strict=True)), fields, self.name)
            for line, cells in table.rows
        )


def _data_of(record: Mapping[str, Any]) -> Mapping[str, Any]:
    return annotation_tools.data_of(record) if annotation_tools.is_task(record) else record


def _in_groups(items: Iterator[Any]) -> Iterator[list[Any]]:
    while group := list(itertools.islice(items, _GROUP)):
        yield group
