"""Opens a source in whichever format it has. Every reader gets its lines, objects or table here.

The formats are CSV, TSV, JSON, JSON Lines, Parquet, xlsx, rows in memory and the lines of a pipe.
"""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from bert_tf.base import decoding
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.base.startup import collection_paused
from bert_tf.formats.annotation_tools import is_task, table_of_tasks
from bert_tf.formats.columns import FIRST_NAMES, TEXT_NAMES, HeaderHints, Role
from bert_tf.formats.delimited import Grid, read_delimited
from bert_tf.formats.sources import JSON_SUFFIXES, Objects, Rows, Source, file_suffix
from bert_tf.formats.table import Row, Table, TableOptions, as_cell, count_words, plain_name

_log = get_logger(__name__)

LONGEST_LINE = 10_000_000
MOST_LINES = 20_000_000
MOST_CHARACTERS = 2_000_000_000
MOST_CELLS = 100_000_000
_LARGEST_WORKBOOK = 2_000_000_000  # In bytes, unpacked.
_OLD_OFFICE, _ZIP, _PARQUET = b"\xd0\xcf\x11\xe0", b"PK\x03\x04", b"PAR1"
_BETWEEN_OBJECTS = re.compile(r"[\s\[\],\ufeff]*")
_WRAPPER_NAMES = ("data", "dataset", "examples", "items", "records", "rows", "samples")
_SPLIT_NAME = re.compile(r"(\w+_)?(train|training|dev|val|valid|validation|test)", re.IGNORECASE)

# Values by row from 1 and column from 0. A cell that has only a style may lie anywhere.
_Sheet = dict[int, dict[int, Any]]


@dataclasses.dataclass
class Records:
    """One source, which is read into memory when it is first needed.

    `blocks` gives its lines if they are already being read, as from a pipe. `is_json` says that
    they are JSON, whatever the file's name.
    """

    source: Source
    encoding: str | None = None
    blocks: Iterable[list[str]] | None = None
    is_json: bool = False

    @property
    def path(self) -> Path:
        """The file. Rows in memory always have `objects`, and never come to need one."""
        return cast(Path, self.source)

    @functools.cached_property
    def _magic(self) -> bytes | None:
        """The first bytes of a file. None for a pipe, and for a file that does not exist."""
        if self.blocks is not None or not self.path.is_file():
            return None
        with self.path.open("rb") as file:
            return file.read(4)

    @property
    def is_workbook(self) -> bool:
        return self._magic in (_ZIP, _OLD_OFFICE)

    @functools.cached_property
    def lines(self) -> list[str]:
        """The lines of a text file. Each ends with "\\n"."""
        lines: list[str] = []
        characters = 0
        for block in self.blocks or decoding.read_blocks(self.path, self.encoding, LONGEST_LINE):
            lines += block
            characters += sum(map(len, block))
            self._check_size(len(lines), MOST_LINES, "lines")
            self._check_size(characters, MOST_CHARACTERS, "characters")
        if lines and lines[-1].strip() == "\x1a":  # The end-of-file mark of DOS.
            lines.pop()
        if not any(map(str.strip, lines)):
            raise UserError(f"{self.source} is empty.")
        return lines

    @functools.cached_property
    @collection_paused()
    def objects(self) -> Objects | None:
        """The records of JSON, of Parquet or in memory. None for any other format."""
        if isinstance(self.source, Rows):
            return list(enumerate(self.source.records))
        if self.is_workbook:
            return None
        if self._magic is not None and is_parquet(self.path):
            _, count = parquet_outline(self.path)
            self._check_size(count, MOST_LINES, "rows")
            found = enumerate(parquet_records(self.path), 1)
            return list(progress_bar("Reading", found, total=count, unit="row", delay=1))
        first = next(filter(None, map(str.strip, self.lines)))
        is_one_object = first.startswith('{"') and first.endswith("}")
        if not (self.is_json or is_one_object or file_suffix(self.path) in JSON_SUFFIXES):
            return None
        self.is_json, text = True, "".join(self.lines)
        return list(progress_bar("Reading", json_objects(self.path, text), unit="row", delay=1))

    @collection_paused()
    def table(self, options: TableOptions, roles: Sequence[Role], labelled: bool) -> Table:
        """The source as a table. A header is known by the names of the `roles`."""
        hints, objects = HeaderHints(roles, options.header), self.objects
        if objects is None and self._magic == _OLD_OFFICE:
            raise UserError(f"{self.path} is an old or locked Office file. Save it as xlsx or CSV.")
        if objects is None and self.is_workbook:
            return Grid(_workbook_rows(self.path, options.sheet or ""), hints).table(self.path)
        if objects is None:
            return read_delimited(self.path, self.lines, options, roles, labelled)
        if self.is_json and objects and all(is_task(fields) for _, fields in objects):
            return table_of_tasks(self.path, objects, labelled)
        if self.is_json and len(objects) == 1:
            objects = _unwrapped(self.path, *objects[0], hints.asked)
        return Table.of_objects(self.source, objects)

    def _check_size(self, count: int, most: int, unit: str) -> None:
        if count > most:
            raise UserError(
                f"{self.source} has over {most:,} {unit}, too many to hold in memory. Use a part "
                "of it."
            )


def read_table(
    source: Source, options: TableOptions, labelled: bool, roles: Sequence[Role] = ()
) -> Table:
    """Reads a table. One without labels may be just a text a line."""
    return Records(source, options.encoding).table(options, roles, labelled)


# JSON.


def starts_object(line: str) -> bool:
    """Whether a line starts as one of JSON Lines does."""
    return bool(re.match(r'\s*\{\s*"[^"]*"\s*:', line))


def json_line(line: str, where: str, advice: str = "", kinds: Any = dict) -> Any:
    """Parses one line of JSON Lines, which must hold one of the `kinds` of value."""
    try:
        value = json.loads(line, strict=False)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{where}: {_invalid(error)} {advice}".strip()) from None
    if not isinstance(value, kinds):
        raise UserError(f"{where}: each example must be a JSON object. {advice}".strip())
    return value


def json_objects(path: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields objects and their lines, be they one a line, spread over lines, or in one array."""
    decoder = json.JSONDecoder(strict=False)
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
            raise UserError(f"{path}, line {line}: {_invalid(error)}") from None
        if not isinstance(value, dict):
            raise UserError(f"{path}, line {line}: each example must be a JSON object.")
        yield line, value
        line, position = line + text.count("\n", position, end), end


def _invalid(error: Exception) -> str:
    return f"not valid JSON ({getattr(error, 'msg', 'it is too large')})."


def _unwrapped(path: Path, line: int, fields: dict[str, Any], asked: set[str]) -> Objects:
    """The examples in a file's only object, which is one or holds them all: {"data": [...]}."""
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
    if len(lists) != 1 or texts.keys() & {"text", *asked}:
        if not texts:
            raise UserError(f"{path} is one JSON object with no text. Write an example a line.")
        return [(line, fields)]
    [(name, inner)] = lists.items()
    if plain_name(name) not in _WRAPPER_NAMES:
        if any(re.fullmatch(f"{TEXT_NAMES}|{FIRST_NAMES}|question", each) for each in texts):
            return [(line, fields)]
        has_prose = any(count_words(text) > 2 for text in texts.values())
        if has_prose and not asked & set(map(plain_name, inner[0])):
            raise UserError(
                f"{path} may be one example, or hold them in {name!r}. Name the text's field "
                "with --text_column."
            )
    return [(line, each) for each in inner]


# Parquet, with the optional pyarrow.


def is_parquet(path: Path) -> bool:
    """Whether a file is Parquet, by its name or by the mark at both its ends."""
    if path.suffix.lower() == ".parquet":
        return True
    with path.open("rb") as file:
        if file.read(len(_PARQUET)) != _PARQUET:
            return False
        file.seek(-len(_PARQUET), os.SEEK_END)
        return file.read() == _PARQUET


def parquet_outline(path: Path) -> tuple[list[str], int]:
    """The columns' names and the number of rows."""
    with _opened_parquet(path) as file:
        return file.schema_arrow.names, file.metadata.num_rows


def parquet_records(path: Path, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
    """Yields the rows, holding only a batch of them in memory."""
    with _opened_parquet(path) as file:
        for batch in file.iter_batches(1024, columns=columns):
            yield from batch.to_pylist()


@contextlib.contextmanager
def _opened_parquet(path: Path) -> Iterator[Any]:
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


# Workbooks.


def _workbook_rows(path: Path, name: str) -> list[Row]:
    """The rows of the sheet of that `name`, or without one, of the only sheet with a table."""
    from openpyxl.utils import get_column_letter
    from openpyxl.utils.escape import unescape

    formulas = _read_sheets(path, computed=False)
    if name not in formulas:
        tables = [title for title, rows in formulas.items() if len(rows) > (len(formulas) > 1)]
        if not tables:
            raise UserError(f"{path} is empty.")
        if name or len(tables) > 1:
            raise UserError(f"{path} has the sheets {', '.join(tables)}. Name one with --sheet.")
        [name] = tables
        _log.info("%s: sheet %s.", path, name)
    height, width = max(formulas[name]), 1 + max(map(max, formulas[name].values()))
    if height * width > MOST_CELLS:
        raise UserError(
            f"{path} has values as far as column {get_column_letter(width)} and row {height}: "
            f"over {MOST_CELLS:,} cells. Delete the stray ones, or save it as CSV."
        )
    values = _read_sheets(path, computed=True).get(name, {})
    rows = [Row(line, [""] * width) for line in range(1, height + 1)]
    for line, cells in formulas[name].items():
        for column, typed in cells.items():
            value = values.get(line, {}).get(column)
            # A text that starts with "=" and was taken for a formula has no value, or an error.
            if isinstance(typed, str) and value in (None, "#NAME?"):
                value = typed
            rows[line - 1].cells[column] = unescape(as_cell(value))
    return rows


def _read_sheets(path: Path, computed: bool) -> dict[str, _Sheet]:
    """The visible sheets that are not empty: with what their formulas `computed`, or as typed."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(each.file_size for each in zipfile.ZipFile(file).infolist()) > _LARGEST_WORKBOOK:
                raise UserError(f"{path} unpacks to over 2 GB. Save it as CSV.")
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=computed).worksheets
            visible = (sheet for sheet in sheets if sheet.sheet_state == "visible")
            return {sheet.title: filled for sheet in visible if (filled := _filled_cells(sheet))}
    except UserError:
        raise
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not an xlsx workbook ({error}). Save it as one.") from None


def _filled_cells(sheet: Any) -> _Sheet:
    sheet.reset_dimensions()  # Some programs store a wrong size, which would cut the rows.
    filled = {}
    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
        found = ((column, value) for column, value in enumerate(row) if value is not None)
        # Counting first spares the walk through thousands of empty cells after the last value.
        values = itertools.islice(found, len(row) - row.count(None))
        if row and (cells := {column: value for column, value in values if str(value).strip()}):
            filled[line] = cells
    return filled
