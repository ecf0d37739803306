"""Splits the lines of a file of words into fields: at tabs, at spaces, or as CSV."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from bert_tf.data.tables.table import Row, usual_width
from bert_tf.errors import UserError
from bert_tf.tasks.tag import schemes
from bert_tf.tasks.tag.columns import is_header


def split_fields(path: Path, lines: Sequence[str], labelled: bool) -> tuple[list[Row], bool]:
    """Each line's row, and whether spaces separate its fields. A word may be any other blank."""
    stripped = [line.rstrip(" \t\n") for line in lines]
    filled = [line for line in stripped if line and not line.startswith("#")]
    tabbed = 2 * sum("\t" in line for line in filled) > len(filled)
    if filled and not tabbed and (separator := _csv_separator(path, filled, labelled)):
        return _csv_rows(path, lines, separator), False

    def cells(line: str) -> list[str]:
        if tabbed and "\t" in line:
            return _trimmed(_unquoted(line.split("\t")))
        return re.findall(r"[^ \t]+", line)

    rows = [Row(number, cells(line)) for number, line in enumerate(stripped, 1)]
    if not tabbed:
        _restore_spaces(rows, stripped)
    return rows, not tabbed


def _csv_separator(path: Path, lines: Sequence[str], labelled: bool) -> str | None:
    """Words and running text hold commas too, so it takes a header or tags to make a CSV file."""
    first = {separator: lines[0].split(separator) for separator in ",;|"}
    for separator, names in first.items():
        if len(names) > 1 and is_header(names, labelled):
            return separator
        lasts = [line.rpartition(separator)[2] for line in lines if separator in line]
        if 2 * len(lasts) > len(lines):
            unspaced = 2 * sum(" " not in line for line in lines) > len(lines)
            tags = {tag for last in lasts[1:] or lasts for tag in last.strip('"').split()}
            if (labelled and unspaced) or schemes.has_prefixes(tags):
                return separator
    is_one_column = ".csv" in path.suffixes and is_header(lines[:1], labelled)
    return "," if is_one_column else None


def _csv_rows(path: Path, lines: Sequence[str], separator: str) -> list[Row]:
    reader, rows, line = csv.reader(lines, delimiter=separator, strict=True), [], 1
    try:
        for cells in reader:
            rows.append(Row(line, _trimmed(cells) if "".join(cells).strip() else []))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f'{path}, line {line}: not valid CSV ({error}). Write the word " as """", or '
            "separate the fields with tabs."
        ) from None
    return rows


def _trimmed(cells: list[str]) -> list[str]:
    """A space may be a word, but never a tag."""
    return [cell.strip(" ") or cell[:1] for cell in cells[:-1]] + [cells[-1].strip(" ")]


def _unquoted(cells: list[str]) -> list[str]:
    """A spreadsheet writes the word " as four of them, and may quote every cell."""
    bare = [cell.strip(" ") for cell in cells]
    all_quoted = all(re.fullmatch(r'"[^"]*(""[^"]*)*"', each) for each in bare if each)
    return [
        each[1:-1].replace('""', '"')
        if all_quoted or re.fullmatch(r'"([^"]*"")+[^"]*"', each)
        else cell
        for cell, each in zip(cells, bare, strict=True)
    ]


def _restore_spaces(rows: Sequence[Row], lines: Sequence[str]) -> None:
    """With a character a line, a space is a word: its line starts blank and lacks one field."""
    width = usual_width(rows)
    tags = {row.cells[-1] for row in rows if len(row.cells) == width}
    for row, line in zip(rows, lines, strict=True):
        lacks_its_word = line.startswith(" ") and len(row.cells) == width - 1
        if lacks_its_word and (row.cells[-1] in tags or schemes.is_span_tag(row.cells[-1])):
            row.cells.insert(0, " ")
