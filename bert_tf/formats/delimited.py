"""Reads CSV and TSV, with the separator and the quoting that make the whole file fit."""

import collections
import csv
import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.formats.table import (
    SEPARATORS,
    Row,
    Table,
    TableOptions,
    make_table,
    misfits,
    split_header,
)
from bert_tf.tokenization.words import IDEOGRAPHS

_log = get_logger(__name__)

_ONE_COLUMN = SEPARATORS["none"]
_SAMPLE_LINES = 2000
_TABLE_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls")


@dataclasses.dataclass(frozen=True)
class _Reading:
    """`broken_line` is where the quoting stopped making sense."""

    separator: str
    quote: str
    rows: list[Row]
    broken_line: int | None
    has_header: bool
    width: int
    wrong: int

    @property
    def fits(self) -> bool:
        return not self.wrong and self.broken_line is None


def is_named_as_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(_TABLE_ENDINGS)


def read_delimited(path: Path, lines: list[str], options: TableOptions, labelled: bool) -> Table:
    separator = options.delimiter
    if hint := re.fullmatch(r'"?sep=(.)"?\W*', lines[0]):  # Excel's own way to say it.
        separator, lines = separator or hint[1], ["\n", *lines[1:]]
    separator = separator or _find_separator(lines[:_SAMPLE_LINES], options, labelled)
    plain_file = path.suffix.lower() == ".txt"
    if separator == _ONE_COLUMN and not is_named_as_table(path) and not options.asked_names:
        # A text a line has no header, though its first may be a word such as "Comment".
        options = options.with_defaults(header=options.header or lines[0] == "text\n")
    reading = _best_quoting(lines, separator, options, plain_file)
    if options.quote is None and not reading.quote and not (plain_file and reading.width == 1):
        reading = _damaged_quoting(lines, reading, options) or reading
    name = next((k for k, v in SEPARATORS.items() if v == separator), repr(separator))
    if reading.broken_line is not None:
        raise UserError(
            f"{path}, line {reading.broken_line}: a field opens with {reading.quote} and does not "
            "end with it. Mend the line, or give --quote_char=none if quotes are plain text."
        )
    advice = f", or give --separator and --quote_char (read as {name}, {reading.quote or 'none'})"
    if not labelled and not reading.has_header and separator != "\t":
        advice += ". --separator=none takes whole lines for the texts"
    table = dataclasses.replace(
        make_table(path, reading.rows, options, advice), separator=separator
    )
    if not (labelled or table.header or options.separator) and _may_be_chinese_prose(table):
        raise UserError(
            f"{path} may have columns, or a text a line. Give --separator={name} for the one, or "
            "--separator=none for the other."
        )
    _log.info("%s: separator %s, quote character %s.", path, name, reading.quote or "none")
    return table


def _may_be_chinese_prose(table: Table) -> bool:
    """There a comma is punctuation even with no space after it."""
    cells = (cell for row in table.rows[:100] for cell in row.cells)
    is_split = table.width > 1 and table.separator != "\t"
    return is_split and all(re.search(f"[{IDEOGRAPHS}]", cell) for cell in cells)


def _read(lines: Sequence[str], separator: str, quote: str, options: TableOptions) -> _Reading:
    rows, broken_line, line = [], None, 1
    shown = progress_bar("Reading", lines, unit="line", unit_scale=True, delay=1)
    if quote:
        reader = csv.reader(
            shown, delimiter=separator, quotechar=quote, strict=True, skipinitialspace=True
        )
        users_limit = csv.field_size_limit(2**31 - 1)
        try:
            for cells in reader:
                rows.append(Row(line, cells))
                line = reader.line_num + 1
        except csv.Error:
            broken_line = line
        finally:
            csv.field_size_limit(users_limit)
            shown.close()
    else:
        texts = (text.removesuffix("\n") for text in shown)
        rows = [Row(n, text.split(separator) if text else []) for n, text in enumerate(texts, 1)]
    header, data, width = split_header(rows, options)
    wrong = len(misfits(data, width))
    return _Reading(separator, quote, rows, broken_line, header is not None, width, wrong)


def _best_quoting(
    lines: Sequence[str], separator: str, options: TableOptions, plain_file: bool = False
) -> _Reading:
    if options.quote is not None:
        return _read(lines, separator, options.quote, options)
    quoted = _read(lines, separator, '"', options)
    swallows = len(quoted.rows) < len(lines)
    if quoted.fits and not (swallows and (separator == "\t" or plain_file)):
        return quoted
    plain = _read(lines, separator, "", options)
    if quoted.fits:
        # Where quotes are plain text, two stray ones would swallow the lines between them.
        rarely_quoted = separator == "\t" and plain.width > 1 or plain_file and plain.width == 1
        return plain if plain.fits and rarely_quoted else quoted
    if plain.fits:
        return plain
    if (apostrophes := _read(lines, separator, "'", options)).fits:
        return apostrophes
    if quoted.broken_line is not None and separator == "\t":
        return plain
    return quoted if quoted.wrong <= plain.wrong else plain


def _damaged_quoting(
    lines: Sequence[str], plain: _Reading, options: TableOptions
) -> _Reading | None:
    """The reading with quotes, if it fails although the file's writer has plainly used them."""
    quoted = _read(lines, plain.separator, '"', options)
    if quoted.fits:
        return None
    wrapped = collections.Counter(
        number
        for row in plain.rows
        for number, cell in enumerate(map(str.strip, row.cells))
        if len(cell) > 1 and cell[0] == cell[-1] == '"'
    )
    filled = [row for row in plain.rows if row.filled]
    cut_off = quoted.broken_line == filled[-1].line and filled[-1].cells[-1].count('"') % 2 == 1
    if plain.separator in ("\t", _ONE_COLUMN):  # Here quotes are often plain text, as in GLUE.
        whole_column = max(wrapped.values(), default=0) > max(1, len(filled) // 2)
        return quoted if whole_column or (cut_off and wrapped) else None
    return quoted if wrapped or cut_off or quoted.broken_line is None else None


def _find_separator(sample: Sequence[str], options: TableOptions, labelled: bool) -> str:
    """The sniffer only breaks ties: alone, it misses the tab in a table whose texts have commas."""
    readings = [_best_quoting(sample, separator, options) for separator in "\t,;|"]
    readings = [r for r in readings if r.width > 1 and (labelled or not _is_prose(r, sample))]
    if not readings:
        return _ONE_COLUMN

    def merit(reading: _Reading) -> tuple[bool, bool, float]:
        share_wrong = reading.wrong / len(reading.rows)
        # Texts are full of commas, and hardly ever hold a tab.
        return reading.separator == "\t" and share_wrong < 0.5, reading.has_header, -share_wrong

    best = max(map(merit, readings))
    tied = [reading.separator for reading in readings if merit(reading) == best]
    if len(tied) > 1:
        import clevercsv

        text = "".join(sample[:100])[:50_000].replace("\0", "")  # It cannot parse a NUL.
        dialect = clevercsv.Detector().detect(text, delimiters=tied)
        if dialect and dialect.delimiter in tied:
            return str(dialect.delimiter)
    return tied[0]


def _is_prose(reading: _Reading, sample: Sequence[str]) -> bool:
    """A text a line, whose commas are punctuation."""
    if reading.has_header or reading.separator == "\t":
        return False
    if not reading.fits and 5 * reading.wrong > len(reading.rows):
        return True
    text = "".join(sample)
    as_written = text.count(reading.separator + " ")
    between_cells = sum(len(row.cells) - 1 for row in reading.rows if row.cells)
    within_cells = text.count(reading.separator) - between_cells
    return 2 * (as_written - within_cells) > between_cells


# JOINED: Writes CSV files that people open in a spreadsheet.


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Strings are the user's text, and stay text. Excel needs the byte-order mark."""
    with (
        files.atomic_file(path) as draft,
        draft.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


class Verbatim(str):
    """A cell that is copied from another table. If it is a signed number, it stays one."""


def _as_text(cell: object) -> object:
    """The apostrophe keeps a spreadsheet from running the cell as a formula."""
    if isinstance(cell, Verbatim) and re.fullmatch(r"[-+][\d.,]+", cell):
        return cell
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
