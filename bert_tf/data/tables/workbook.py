"""Reads the rows of an xlsx sheet."""

import itertools
import warnings
import zipfile
from pathlib import Path
from typing import Any

from bert_tf.data.tables.objects import as_cell
from bert_tf.data.tables.table import Row
from bert_tf.errors import UserError
from bert_tf.logs import get_logger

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
