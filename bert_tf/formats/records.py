"""Reads Parquet files, with the optional pyarrow."""

import contextlib
import itertools
import json
import os
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bert_tf.base import decoding, startup
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.formats import annotation_tools, table
from bert_tf.formats.columns import FIRST_NAMES, TEXT_NAMES, Columns, Role, find_columns, with_names
from bert_tf.formats.delimited import read_delimited
from bert_tf.formats.sources import Rows, Source
from bert_tf.formats.table import (
    Objects,
    Row,
    Table,
    TableOptions,
    as_cell,
    make_table,
    plain_name,
    table_of_objects,
)

_MARK = b"PAR1"
_BATCH_ROWS = 1024


def is_parquet(path: Path) -> bool:
    """By its name, or by the mark at both its ends."""
    if path.suffix.lower() == ".parquet":
        return True
    with path.open("rb") as file:
        if file.read(len(_MARK)) != _MARK:
            return False
        file.seek(-len(_MARK), os.SEEK_END)
        return file.read() == _MARK


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"{path} is Parquet, which needs pyarrow: pip install pyarrow") from None
    with path.open("rb") as file:
        try:
            yield pyarrow.parquet.ParquetFile(file)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            reason = " ".join(str(error).split())[:120]
            raise UserError(
                f"{path} is not a whole Parquet file ({reason}). Fetch or write it again."
            ) from None


def parquet_outline(path: Path) -> tuple[list[str], int]:
    """The columns' names and the number of rows."""
    with _opened(path) as file:
        return file.schema_arrow.names, file.metadata.num_rows


def parquet_records(path: Path, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
    with _opened(path) as file:
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns):
            yield from batch.to_pylist()


# JOINED: Reads the rows of an xlsx sheet.

_log = get_logger(__name__)

_LARGEST_BYTES = 2_000_000_000  # Unpacked.
MOST_CELLS = 100_000_000

# Values by row from 1 and column from 0. A cell that has only a style may lie anywhere.
_Sheet = dict[int, dict[int, Any]]


def workbook_rows(path: Path, sheet: str | None) -> list[Row]:
    from openpyxl.utils import get_column_letter
    from openpyxl.utils.escape import unescape

    values, formulas = _load(path)
    name = _choose_sheet(path, formulas, sheet)
    height, width = max(formulas[name]), 1 + max(map(max, formulas[name].values()))
    if height * width > MOST_CELLS:
        raise UserError(
            f"{path} has values as far as column {get_column_letter(width)} and row {height}: "
            f"over {MOST_CELLS:,} cells. Delete the stray ones, or save it as CSV."
        )
    rows = [Row(line, [""] * width) for line in range(1, height + 1)]
    for line, typed in formulas[name].items():
        for column, source in typed.items():
            value = values.get(name, {}).get(line, {}).get(column)
            # A text that starts with "=" and was taken for a formula has no value, or an error.
            if isinstance(source, str) and value in (None, "#NAME?"):
                value = source
            rows[line - 1].cells[column] = unescape(as_cell(value))
    return rows


def _load(path: Path) -> list[dict[str, _Sheet]]:
    """The sheets with their formulas' values, and with the formulas themselves."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(i.file_size for i in zipfile.ZipFile(file).infolist()) > _LARGEST_BYTES:
                raise UserError(f"{path} unpacks to over 2 GB. Save it as CSV.")
            return [
                _sheets(openpyxl.load_workbook(file, read_only=True, data_only=data_only))
                for data_only in (True, False)
            ]
    except UserError:
        raise
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not an xlsx workbook ({error}). Save it as one.") from None


def _sheets(workbook: Any) -> dict[str, _Sheet]:
    sheets = {}
    for sheet in workbook.worksheets:
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()  # Some programs store a wrong size, which would cut the rows.
        rows = enumerate(sheet.iter_rows(values_only=True), 1)
        if filled := {line: cells for line, row in rows if row and (cells := _values(row))}:
            sheets[sheet.title] = filled
    return sheets


def _values(row: tuple[Any, ...]) -> dict[int, Any]:
    found = ((column, value) for column, value in enumerate(row) if value is not None)
    # Counting first spares the walk through thousands of empty cells after the last value.
    found_all = itertools.islice(found, len(row) - row.count(None))
    return {column: value for column, value in found_all if str(value).strip()}


def _choose_sheet(path: Path, sheets: dict[str, _Sheet], wanted: str | None) -> str:
    if wanted in sheets:
        return str(wanted)
    tables = [name for name, rows in sheets.items() if len(rows) > (len(sheets) > 1)]
    if not tables:
        raise UserError(f"{path} is empty.")
    if wanted or len(tables) > 1:
        raise UserError(f"{path} has the sheets {', '.join(tables)}. Name one with --sheet.")
    _log.info("%s: sheet %s.", path, tables[0])
    return tables[0]


# JOINED: Opens a table in whichever format it has.

LONGEST_LINE = 10_000_000
MOST_LINES = 20_000_000
MOST_CHARACTERS = 2_000_000_000
_TOO_LARGE = "too many to hold in memory. Use a part of it."
_OLD_OFFICE, _ZIP = b"\xd0\xcf\x11\xe0", b"PK\x03\x04"
_BETWEEN_OBJECTS = re.compile(r"[\s\[\],\ufeff]*")


@startup.collection_paused()
def read_table(source: Source, options: TableOptions, labelled: bool) -> Table:
    """A table without labels may be just a text a line."""
    if isinstance(source, Rows):
        return table_of_objects(source, list(enumerate(source.records)))
    path = source
    start = _first_bytes(path)
    if start == _OLD_OFFICE:
        raise UserError(f"{path} is an old or locked Office file. Save it as xlsx or CSV.")
    if start == _ZIP:
        return make_table(path, workbook_rows(path, options.sheet), options)
    if is_parquet(path):
        return _read_parquet(path)
    lines = read_all_lines(path, options.encoding)
    if not is_json(path, lines):
        return read_delimited(path, lines, options, labelled)
    objects = list(progress_bar("Reading", json_objects(path, lines), unit="row", delay=1))
    if objects and all(annotation_tools.is_task(fields) for _, fields in objects):
        return annotation_tools.table_of_tasks(path, objects, labelled)
    if len(objects) == 1:
        [(line, fields)] = objects
        return table_of_objects(path, unwrapped(path, line, fields, options))
    return table_of_objects(path, objects)


def read_objects(source: Source, encoding: str | None) -> list[tuple[int, dict[str, Any]]] | None:
    """The records of JSON, Parquet or rows in memory, with their lines. None for other files."""
    if isinstance(source, Rows):
        return list(enumerate(source.records))
    if is_parquet(source):
        return list(enumerate(parquet_records(source), 1))
    lines = [] if is_binary(source) else read_all_lines(source, encoding)
    return list(json_objects(source, lines)) if lines and is_json(source, lines) else None


def is_binary(path: Path) -> bool:
    """Whether it is a workbook or Parquet, and so has no lines."""
    return _first_bytes(path) in (_OLD_OFFICE, _ZIP) or is_parquet(path)


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _read_parquet(path: Path) -> Table:
    _, count = parquet_outline(path)
    if count > MOST_LINES:
        raise UserError(f"{path} has over {MOST_LINES:,} rows, {_TOO_LARGE}")
    records = progress_bar("Reading", parquet_records(path), total=count, unit="row", delay=1)
    return table_of_objects(path, list(enumerate(records, 1)))


def read_all_lines(path: Path, encoding: str | None) -> list[str]:
    """Each ends with "\\n"."""
    lines: list[str] = []
    characters = 0
    for block in decoding.read_blocks(path, encoding, LONGEST_LINE):
        lines += block
        characters += sum(map(len, block))
        if len(lines) > MOST_LINES:
            raise UserError(f"{path} has over {MOST_LINES:,} lines, {_TOO_LARGE}")
        if characters > MOST_CHARACTERS:
            raise UserError(f"{path} has over {MOST_CHARACTERS:,} characters, {_TOO_LARGE}")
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
    position, line, open_arrays = 0, 1, 0
    while True:
        between = _BETWEEN_OBJECTS.match(text, position)
        gap = between[0] if between else ""
        position += len(gap)
        open_arrays += gap.count("[") - gap.count("]")
        at_the_end = position == len(text)
        line += (gap.rstrip() if at_the_end else gap).count("\n")
        if open_arrays < 0 or (open_arrays and at_the_end):
            raise UserError(
                f"{path}, line {line}: not valid JSON (the array has no "
                f"{'[' if open_arrays < 0 else ']'}). If the file is cut short, fetch it again."
            )
        if at_the_end:
            return
        try:
            value, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "it is too large")
            raise UserError(f"{path}, line {line}: not valid JSON ({reason}).") from None
        if not isinstance(value, dict):
            raise UserError(f"{path}, line {line}: each example must be a JSON object.")
        yield line, value
        line, position = line + text.count("\n", position, end), end


_WRAPPER_NAMES = ("data", "dataset", "examples", "items", "records", "rows", "samples")
_SPLIT_NAME = re.compile(r"(\w+_)?(train|training|dev|val|valid|validation|test)", re.IGNORECASE)


def unwrapped(path: Path, line: int, fields: dict[str, Any], options: TableOptions) -> Objects:
    """A file's only object may be an example, or hold them all, as in {"data": [...]}."""
    texts = {plain_name(name): value for name, value in fields.items() if isinstance(value, str)}
    lists = {
        name: value
        for name, value in fields.items()
        if value and isinstance(value, list) and all(isinstance(each, dict) for each in value)
    }
    splits = [repr(n) for n in fields if _SPLIT_NAME.fullmatch(n) and isinstance(fields[n], list)]
    if len(splits) > 1:
        raise UserError(
            f"{path} holds the splits {name_some(splits)}. Save each in a file of its own, with "
            "an object for each example."
        )
    asked = set(options.asked_names)
    if len(lists) != 1 or texts.keys() & {"text", *asked}:
        if not texts:
            raise UserError(f"{path} is one JSON object with no text. Write an example a line.")
        return [(line, fields)]
    [(name, inner)] = lists.items()
    if plain_name(name) not in _WRAPPER_NAMES:
        if any(re.fullmatch(f"{TEXT_NAMES}|{FIRST_NAMES}|question", each) for each in texts):
            return [(line, fields)]
        has_prose = any(table.count_words(text) > 2 for text in texts.values())
        if has_prose and not asked & set(map(plain_name, inner[0])):
            raise UserError(
                f"{path} may be one example, or hold them in {name!r}. Name the text's field "
                "with --text_column."
            )
    return [(line, each) for each in inner]


def read_columns(
    source: Source, options: TableOptions, roles: Sequence[Role], labelled: bool
) -> tuple[Table, list[Columns]]:
    """The table, and the columns of each role."""
    table = read_table(source, with_names(options, roles), labelled)
    return table, find_columns(table, roles)
