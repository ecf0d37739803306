"""Reads texts to predict on, from a file or a pipe. Lines and JSON Lines stream; tables do not."""

import dataclasses
import functools
import io
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from more_itertools import chunked

from bert_tf.base import decoding
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.formats import columns, records
from bert_tf.formats.annotation_tools import data_of
from bert_tf.formats.columns import TEXT_PAIR, HeaderHints, Role
from bert_tf.formats.sources import Rows, Source, file_suffix, may_be_plain_text, source_location
from bert_tf.formats.table import Table, TableOptions, count_words, joined

_log = get_logger(__name__)

_GROUP = 256
_PIPE = Path("standard input")
_SPREAD_JSON = re.compile(r'\{$|\[\s*(\{\s*("|$)|$)')  # The start of an array, or of a long object.

InputFormat = Literal["auto", "text", "jsonl", "table"]
_Lines = Iterable[list[tuple[int, str]]]  # Numbered lines, in groups.


class Input(NamedTuple):
    """One thing to predict on: a text or a pair, and the record that it came from."""

    line: int
    texts: tuple[str, ...]
    id: Any = None  # The record's own, if it has one.
    fields: Mapping[str, Any] = {}  # The whole record.
    text_fields: tuple[str, ...] = ()  # The fields that gave the texts.
    others: Mapping[str, Any] = {}  # The fields that were not read.


@dataclasses.dataclass(frozen=True)
class InputReader:
    """Reads the inputs in a `source`, or without one those on standard input.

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

    def location(self, line: int) -> str:
        return source_location(self.source or _PIPE, line)

    def groups(self) -> Iterator[list[Input]]:
        """The inputs in groups. From a pipe a group is what has arrived, so no answer waits."""
        source, layout, encoding = self.source, self.input_format, self.table_options.encoding
        if source is None:
            pipe = cast(io.BufferedIOBase, sys.stdin.buffer)
            lines = decoding.arriving_lines(pipe, str(_PIPE), encoding, records.LONGEST_LINE)
            return self._streamed(lines, layout)
        if layout == "auto" and not (isinstance(source, Rows) or may_be_plain_text(source)):
            layout = "jsonl" if file_suffix(source) in (".jsonl", ".ndjson") else "table"
        if isinstance(source, Rows) or layout == "table" or records.is_parquet(source):
            return self._whole(records.Records(source, encoding))
        numbered = decoding.read_lines(source, encoding, longest=records.LONGEST_LINE)
        return self._streamed(chunked(numbered, _GROUP), layout)

    def input_of(self, record: Any, number: int, where: str) -> Input:
        """The input in one JSON object, or in one text."""
        if isinstance(record, str):
            asked = next(filter(None, (r.given for r in self.roles if r.kind == "text")), None)
            record = {asked or "text": record}
        if not isinstance(record, dict):
            raise UserError(f"{where}: each example must be a JSON object.")
        record = self.prepare(record, where) if self.prepare else record
        found = columns.find_fields(data_of(record), self.roles, where)
        return self._input(number, record, found, where)

    def _streamed(self, groups: _Lines, layout: str) -> Iterator[list[Input]]:
        """Reads lines in the layout that the first group shows, unless that is given."""
        first = next(groups := iter(groups), [])
        lines = itertools.chain([first] if first else [], groups)
        filled = [line.strip() for _, line in first if line.strip()]
        blocks = ([f"{line}\n" for _, line in group] for group in lines)
        whole = records.Records(self.source or _PIPE, blocks=blocks)
        if layout != "text" and filled and _SPREAD_JSON.match(filled[0]):
            layout, whole.is_json = "table", True
        layout = self._guess_layout(filled) if layout == "auto" else layout
        if layout == "text":
            yield from self._texts(lines)
        elif layout == "jsonl":
            yield from self._objects(filter(None, map(self._parsed, lines)))
        else:
            is_guess = self.input_format == "auto" and not whole.is_json
            try:
                yield from self._whole(whole)
            except UserError as error:
                advice = " For a text a line, give --input_format=text." if is_guess else ""
                raise UserError(error.shell_message + advice) from None

    def _parsed(self, lines: list[tuple[int, str]]) -> list[tuple[int, Any]]:
        parse = functools.partial(records.json_line, kinds=dict | str)
        return [(n, parse(line, self.location(n))) for n, line in lines if line.strip()]

    @property
    def _pair_role(self) -> Role | None:
        return next((role for role in self.roles if role.flag == TEXT_PAIR.flag), None)

    @property
    def _needs_pairs(self) -> bool:
        return bool(self._pair_role and self._pair_role.is_required)

    def _guess_layout(self, lines: Sequence[str]) -> str:
        """Tells from the first lines whether they are "jsonl", a "table" or "text"."""
        start, options = lines[0] if lines else "", self.table_options
        if records.starts_object(start) or 2 * sum(map(records.starts_object, lines)) > len(lines):
            return "jsonl"
        if self.own_lines and self.own_lines.fullmatch(start):
            return "text"
        hints, cells = HeaderHints(self.roles), re.split(r"[\t;,|]", start.strip('"'))
        known = [hints.knows(cell) and not cell.endswith((".", "!", "?")) for cell in cells]
        # In prose a space follows the comma, so then every cell must be a usual name.
        short = all(count_words(cell) <= 4 and cell[:1] != " " for cell in cells)
        is_header = start == "text" or len(cells) > 1 and (all(known) or (any(known) and short))
        # A pipe is not held back for a guess, and one tab may part the texts of a pair.
        tabs = min((line.count("\t") for line in lines), default=0)
        has_columns = self.source and tabs > self._needs_pairs
        is_asked = any(role.given for role in self.roles if role.kind == "text")
        is_table = is_header or has_columns or is_asked or options.separator or options.header
        return "table" if is_table or re.fullmatch(r'"?sep=."?', start) else "text"

    def _texts(self, lines: _Lines) -> Iterator[list[Input]]:
        """Reads a text a line, or a pair that a tab or " ||| " parts."""
        pairs, may_be_pairs = self._needs_pairs, bool(self._pair_role)
        between, warns = r"\t| \|\|\| " if pairs else r" \|\|\| ", not (pairs or self.own_lines)
        for group in lines:
            inputs = []
            for number, line in group:
                texts = re.split(between, line) if may_be_pairs else [line]
                if pairs and not line.strip():
                    texts = ["", ""]
                if len(texts) > 2 or (pairs and len(texts) < 2):
                    raise UserError(
                        f"{self.location(number)}: {len(texts)} text(s). Write a pair, separated "
                        "by a tab or ' ||| ', or give --input_format=table."
                    )
                if warns and "\t" in line.strip():
                    warns = False
                    _log.warning(
                        "%s has a tab, and is read as one text. --input_format=table reads "
                        "columns.",
                        self.location(number),
                    )
                inputs.append(Input(number, tuple(texts)))
            yield inputs

    def _objects(self, groups: Iterable[list[tuple[int, Any]]]) -> Iterator[list[Input]]:
        for count, group in enumerate(groups):
            inputs = [self.input_of(record, n, self.location(n)) for n, record in group]
            if count == 0:  # The first group shows whether a field that is not read holds text.
                sample = [(each.line, dict(data_of(each.fields))) for each in inputs]
                table = Table.of_objects(self.source or _PIPE, sample)
                columns.ColumnResolver(table, self.roles).check_spare_columns()
            yield inputs

    def _whole(self, source: records.Records) -> Iterator[list[Input]]:
        """Reads a source that must be in memory before its first input is known."""
        if self.keeps_fields and source.objects:
            return self._objects(chunked(source.objects, _GROUP))
        table = source.table(self.table_options, self.roles, labelled=False)
        found, names = columns.find_columns(table, self.roles), table.field_names
        texts = (each for role, each in zip(self.roles, found, strict=True) if role.kind == "text")
        table.check_cells(sum(texts, ()), ())
        fields = [[names[number] for number in each] for each in found]
        rows = ((row.line, dict(zip(names, row.cells, strict=True))) for row in table.rows)
        return chunked((self._input(line, row, fields, "") for line, row in rows), _GROUP)

    def _input(
        self, line: int, record: Mapping[str, Any], found: Sequence[Sequence[str]], where: str
    ) -> Input:
        """The input in a record, given the names of each role's fields."""
        others, texts, text_fields, own_id = dict(data_of(record)), [], [], None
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
