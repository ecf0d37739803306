"""Reads CSV and TSV with the separator and quoting that make the whole file fit, and writes CSV."""

import collections
import csv
import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.formats.sources import may_be_plain_text
from bert_tf.formats.table import (
    SEPARATORS,
    HeaderHints,
    Row,
    Table,
    TableOptions,
    misfits,
    split_header,
    table_of_rows,
)
from bert_tf.tokenization.words import IDEOGRAPHS

_log = get_logger(__name__)

# A whole cell as a spreadsheet quotes it, with each quote inside it doubled.
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
_ONE_COLUMN = SEPARATORS["none"]
_SAMPLE_LINES = 2000


def read_delimited(
    path: Path, lines: list[str], options: TableOptions, hints: HeaderHints, labelled: bool
) -> Table:
    """Makes a table of a file's lines. One without labels may be just a text a line."""
    separator, quote = options.delimiter, options.quote
    if stated := re.fullmatch(r'"?sep=(.)"?\W*', lines[0]):  # Excel's own way to say it.
        separator, lines = separator or stated[1], ["\n", *lines[1:]]
    separator = separator or _find_separator(lines[:_SAMPLE_LINES], quote, hints, labelled)
    is_plain = separator == _ONE_COLUMN and may_be_plain_text(path) and not hints.asked
    if is_plain and hints.stated is None:
        # A text a line has no header, though its first may be a word such as "Comment".
        hints = hints._replace(stated=lines[0] == "text\n")
    is_txt = path.suffix.lower() == ".txt"
    found = _best_quoting(lines, separator, quote, hints, is_txt)
    if quote is None and not found.quote and not (is_txt and found.width == 1):
        found = _damaged_quoting(lines, found, hints) or found
    if found.broken_line is not None:
        raise UserError(
            f"{path}, line {found.broken_line}: a field opens with {found.quote} and does not "
            "end with it. Mend the line, or give --quote_char=none if quotes are plain text."
        )
    name = next((k for k, v in SEPARATORS.items() if v == separator), repr(separator))
    advice = f", or give --separator and --quote_char (read as {name}, {found.quote or 'none'})"
    if not labelled and not found.has_header and separator != "\t":
        advice += ". --separator=none takes whole lines for the texts"
    table = dataclasses.replace(table_of_rows(path, found.rows, hints, advice), separator=separator)
    if not (labelled or table.header or options.separator) and _may_be_chinese_prose(table):
        raise UserError(
            f"{path} may have columns, or a text a line. Give --separator={name} for the one, or "
            "--separator=none for the other."
        )
    _log.info("%s: separator %s, quote character %s.", path, name, found.quote or "none")
    return table


def split_lines(
    lines: Sequence[str], separator: str, quote: str, skips_spaces: bool = True
) -> tuple[list[Row], int | None]:
    """Splits lines into cells. Also returns the line where the quoting breaks, if it does."""
    with progress_bar("Reading", lines, unit="line", unit_scale=True, delay=1) as shown:
        if not quote:
            texts = enumerate((text.removesuffix("\n") for text in shown), 1)
            return [Row(line, text.split(separator) if text else []) for line, text in texts], None
        reader = csv.reader(
            shown, delimiter=separator, quotechar=quote, strict=True, skipinitialspace=skips_spaces
        )
        rows, line, users_limit = [], 1, csv.field_size_limit(2**31 - 1)
        try:
            for cells in reader:
                rows.append(Row(line, cells))
                line = reader.line_num + 1
        except csv.Error:
            return rows, line
        finally:
            csv.field_size_limit(users_limit)
    return rows, None


def unquoted(cell: str) -> str:
    """The text of a `QUOTED_CELL`. Any other cell stays as it is."""
    return cell[1:-1].replace('""', '"') if QUOTED_CELL.fullmatch(cell) else cell


class _Attempt(NamedTuple):
    """The lines split with one separator and one quote. `wrong` rows lack the table's `width`."""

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


def _attempt(lines: Sequence[str], separator: str, quote: str, hints: HeaderHints) -> _Attempt:
    rows, broken_line = split_lines(lines, separator, quote)
    header, data, width = split_header(rows, hints)
    wrong = len(misfits(data, width))
    return _Attempt(separator, quote, rows, broken_line, header is not None, width, wrong)


def _best_quoting(
    lines: Sequence[str], separator: str, quote: str | None, hints: HeaderHints, is_txt: bool
) -> _Attempt:
    """Unless the `quote` is given, tries double quotes, none, and apostrophes."""
    if quote is not None:
        return _attempt(lines, separator, quote, hints)
    quoted = _attempt(lines, separator, '"', hints)
    swallows = len(quoted.rows) < len(lines)
    if quoted.fits and not (swallows and (separator == "\t" or is_txt)):
        return quoted
    plain = _attempt(lines, separator, "", hints)
    if quoted.fits:
        # Where quotes are plain text, two stray ones would swallow the lines between them.
        rarely_quoted = separator == "\t" and plain.width > 1 or is_txt and plain.width == 1
        return plain if plain.fits and rarely_quoted else quoted
    if plain.fits:
        return plain
    if (apostrophes := _attempt(lines, separator, "'", hints)).fits:
        return apostrophes
    if quoted.broken_line is not None and separator == "\t":
        return plain
    return quoted if quoted.wrong <= plain.wrong else plain


def _damaged_quoting(lines: Sequence[str], plain: _Attempt, hints: HeaderHints) -> _Attempt | None:
    """The attempt with quotes, if it fails although the file's writer has plainly used them."""
    quoted = _attempt(lines, plain.separator, '"', hints)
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


def _find_separator(
    sample: Sequence[str], quote: str | None, hints: HeaderHints, labelled: bool
) -> str:
    """The separator under which the lines make the most regular table."""
    attempts = [_best_quoting(sample, separator, quote, hints, False) for separator in "\t,;|"]
    attempts = [a for a in attempts if a.width > 1 and (labelled or not _is_prose(a, sample))]
    if not attempts:
        return _ONE_COLUMN

    def merit(attempt: _Attempt) -> tuple[bool, bool, float]:
        share_wrong = attempt.wrong / len(attempt.rows)
        # Texts are full of commas, and hardly ever hold a tab.
        return attempt.separator == "\t" and share_wrong < 0.5, attempt.has_header, -share_wrong

    best = max(map(merit, attempts))
    tied = [attempt.separator for attempt in attempts if merit(attempt) == best]
    if len(tied) > 1:  # Alone, the sniffer would miss the tab in a table whose texts have commas.
        import clevercsv

        text = "".join(sample[:100])[:50_000].replace("\0", "")  # It cannot parse a NUL.
        dialect = clevercsv.Detector().detect(text, delimiters=tied)
        if dialect and dialect.delimiter in tied:
            return str(dialect.delimiter)
    return tied[0]


def _is_prose(attempt: _Attempt, sample: Sequence[str]) -> bool:
    """Whether the lines are texts, in which the separator is only punctuation."""
    if attempt.has_header or attempt.separator == "\t":
        return False
    if 5 * attempt.wrong > len(attempt.rows):
        return True
    text = "".join(sample)
    before_spaces = text.count(attempt.separator + " ")
    between_cells = sum(len(row.cells) - 1 for row in attempt.rows if row.cells)
    within_cells = text.count(attempt.separator) - between_cells
    return 2 * (before_spaces - within_cells) > between_cells


def _may_be_chinese_prose(table: Table) -> bool:
    """Whether every cell is Chinese, where a comma is punctuation even with no space after it."""
    cells = (cell for row in table.rows[:100] for cell in row.cells)
    is_split = table.width > 1 and table.separator != "\t"
    return is_split and all(re.search(f"[{IDEOGRAPHS}]", cell) for cell in cells)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes a file for a spreadsheet: with the byte-order mark for Excel, and with no formula."""
    with (
        files.atomic_file(path) as draft,
        draft.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_without_formula, header))
        writer.writerows(map(_without_formula, row) for row in rows)


class Verbatim(str):
    """A cell that is copied from another table. If it is a signed number, it stays one."""


def _without_formula(cell: object) -> object:
    """Puts an apostrophe before a text that a spreadsheet would run as a formula."""
    if isinstance(cell, Verbatim) and re.fullmatch(r"[-+][\d.,]+", cell):
        return cell
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
