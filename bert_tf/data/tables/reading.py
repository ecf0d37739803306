"""Opens a table in whichever format it has."""

import json
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bert_tf.data.rows import Rows, Source
from bert_tf.data.tables.delimited import read_delimited
from bert_tf.data.tables.table import Row, Table, TableOptions, make_table
from bert_tf.errors import UserError
from bert_tf.io import decoding
from bert_tf.logs import get_logger

_log = get_logger(__name__)

LONGEST_LINE = 10_000_000
_LARGEST_WORKBOOK_BYTES = 2_000_000_000  # Unpacked.


def read_table(source: Source, options: TableOptions, labelled: bool) -> Table:
    """A table without labels may be just a text a line."""
    if isinstance(source, Rows):
        return _table_of_objects(source, list(enumerate(source.records)))
    path = source
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"\xd0\xcf\x11\xe0":
        raise UserError(f"{path} is an old or locked Office file. Save it as xlsx or CSV.")
    if start == b"PK\x03\x04":
        return make_table(path, _workbook_rows(path, options.sheet), options)
    lines = read_all_lines(path, options.encoding)
    if is_json(path, lines):
        objects = list(json_objects(path, lines))
        if len(objects) == 1:
            objects = _unwrapped(path, *objects[0])
        return _table_of_objects(path, objects)
    return read_delimited(path, lines, options, labelled)


def read_all_lines(path: Path, encoding: str | None) -> list[str]:
    """Each ends with "\\n"."""
    numbered = decoding.read_lines(path, encoding, longest=LONGEST_LINE)
    lines = [f"{line}\n" for _, line in numbered]
    if lines and lines[-1].strip() == "\x1a":  # The end-of-file mark of DOS.
        lines.pop()
    if not any(map(str.strip, lines)):
        raise UserError(f"{path} is empty.")
    return lines


def is_json(path: Path, lines: Sequence[str]) -> bool:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    first = next(filter(None, map(str.strip, lines)))
    return suffix in (".json", ".jsonl", ".ndjson") or (first[:2] == '{"' and first[-1] == "}")


def json_objects(path: Path, lines: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Objects and their lines: one a line, spread over lines, or in one array."""
    text, decoder = "".join(lines), json.JSONDecoder(strict=False)
    position, line = 0, 1
    while True:
        start = position
        while position < len(text) and (text[position] in "[],\ufeff" or text[position].isspace()):
            position += 1
        if position == len(text):
            return
        line += text.count("\n", start, position)
        try:
            value, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "it is too large")
            raise UserError(f"{path}, line {line}: not valid JSON ({reason}).") from None
        if not isinstance(value, dict):
            raise UserError(f"{path}, line {line}: each example must be a JSON object.")
        yield line, value
        line, position = line + text.count("\n", position, end), end


def _table_of_objects(source: Source, objects: Sequence[tuple[int, dict[str, Any]]]) -> Table:
    names = list(dict.fromkeys(name for _, fields in objects for name in fields))
    if not names:
        raise UserError(f"{source} has no examples.")
    rows = [Row(line, [_as_cell(fields.get(name)) for name in names]) for line, fields in objects]
    return Table(source, names, rows)


def _unwrapped(path: Path, line: int, fields: dict[str, Any]) -> list[tuple[int, dict[str, Any]]]:
    """One object may be an example, or hold them all, as in {"data": [...]}."""
    lists = [v for v in fields.values() if v and isinstance(v, list) and isinstance(v[0], dict)]
    if len(lists) == 1 and all(isinstance(each, dict) for each in lists[0]):
        return [(line, each) for each in lists[0]]
    if not any(isinstance(value, str) for value in fields.values()):
        raise UserError(f"{path} is one JSON object with no text. Write an example a line.")
    return [(line, fields)]


def _as_cell(value: Any) -> str:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    # Half of an emoji, as cut-off JSON has them, cannot be written as UTF-8.
    return "" if value is None else str(value).encode("utf-8", "replace").decode()


def _workbook_rows(path: Path, sheet: str | None) -> list[Row]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(i.file_size for i in zipfile.ZipFile(file).infolist()) > _LARGEST_WORKBOOK_BYTES:
                raise UserError(f"{path} unpacks to over 2 GB. Save it as CSV.")
            values, formulas = (
                _sheets(openpyxl.load_workbook(file, read_only=True, data_only=data_only))
                for data_only in (True, False)
            )
    except UserError:
        raise
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not an xlsx workbook ({error}). Save it as one.") from None
    name = _choose_sheet(path, values, sheet)
    width, rows = max(map(len, values[name])), []
    for line, (cells, typed) in enumerate(zip(values[name], formulas[name], strict=True), 1):
        # A text that starts with "=" and was taken for a formula has no value, or an error.
        cells = [
            source if isinstance(source, str) and cell in (None, "#NAME?") else cell
            for cell, source in zip(cells, typed, strict=True)
        ]
        texts = [unescape(_as_cell(cell)) for cell in cells]
        rows.append(Row(line, texts + [""] * (width - len(texts))))
    while rows and not rows[-1].filled:
        rows.pop()
    return rows


def _sheets(workbook: Any) -> dict[str, list[list[Any]]]:
    sheets = {}
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # Some programs store a wrong size, which would cut the rows.
        rows = [list(row) for row in sheet.iter_rows(values_only=True)]
        if sheet.sheet_state == "visible" and any(map(len, rows)):
            sheets[sheet.title] = rows
    return sheets


def _choose_sheet(path: Path, sheets: dict[str, list[list[Any]]], wanted: str | None) -> str:
    if wanted in sheets:
        return str(wanted)
    tables = [
        name
        for name, rows in sheets.items()
        if sum(any(cell is not None for cell in row) for row in rows) > (len(sheets) > 1)
    ]
    if not tables:
        raise UserError(f"{path} is empty.")
    if wanted or len(tables) > 1:
        raise UserError(f"{path} has the sheets {', '.join(tables)}. Name one with --sheet.")
    _log.info("%s: sheet %s.", path, tables[0])
    return tables[0]
