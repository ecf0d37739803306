"""Makes a table of CSV, TSV or a sheet's cells, and writes CSV.

Unless flags state them, the separator, the quoting and the header are those under which the whole
file fits best.
"""

import collections
import csv
import dataclasses
import itertools
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.formats.columns import HeaderHints, Role
from bert_tf.formats.sources import Source, may_be_plain_text
from bert_tf.formats.table import (
    SEPARATORS,
    Row,
    Table,
    TableOptions,
    count_words,
    is_number,
    plain_name,
)
from bert_tf.tokenization.words import IDEOGRAPHS

_log = get_logger(__name__)

# A whole cell as a spreadsheet quotes it, with each quote inside it doubled.
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
MOST_TITLE_ROWS = 10
_ONE_COLUMN = SEPARATORS["none"]
_SAMPLE_LINES = 2000
_SENTENCE_END = re.compile(r"[.!?。！？।][\"'”»]?$")


@dataclasses.dataclass
class Grid:
    """Rows of cells as a file has them, with their `header` and the `width` that they should have.

    The `misfits` have too few cells, or something in a cell too many.
    """

    rows: list[Row]
    hints: HeaderHints
    separator: str = ""
    quote: str = ""
    broken_line: int | None = None  # Where a quote stays open, and the rows end.

    def __post_init__(self) -> None:
        rows, self.header = self.rows, None
        index = None if self.hints.stated is False else _find_header(rows, self.hints)
        if index is None:
            self.titles, self.data, self.width = [], rows, usual_width(rows)
        else:
            self.titles, names, self.data = rows[:index], rows[index].cells, rows[index + 1 :]
            self.width = max(number for number, name in enumerate(names, 1) if name.strip())
            # Past the last name lie trailing separators, or columns that most rows fill.
            if 2 * sum(map(self._overflows, self.data)) > len(self.data):
                self.width = min(max(self.width, usual_width(self.data)), len(names))
            self.header = [name.strip() for name in names[: self.width]]
        uneven = (row for row in self.data if len(row.cells) != self.width and row.filled)
        self.misfits = [r for r in uneven if len(r.cells) < self.width or self._overflows(r)]
        self.fits = not self.misfits and self.broken_line is None

    @classmethod
    def of_lines(cls, lines: Sequence[str], separator: str, quote: str, hints: HeaderHints) -> Self:
        rows, broken_line = split_lines(lines, separator, quote)
        return cls(rows, hints, separator, quote, broken_line)

    def _overflows(self, row: Row) -> bool:
        return len(row.cells) > self.width and any(map(str.strip, row.cells[self.width :]))

    def table(self, path: Source, advice: str = "") -> Table:
        """Makes the table, or refuses a misfit with an error that ends in the `advice`."""
        header, data, width, hints = self.header, self.data, self.width, self.hints
        if self.misfits:
            row = self.misfits[0]
            like = "the header has" if header else "most lines have"
            raise UserError(
                f"{path}, line {row.line}: {len(row.cells)} field(s), but {like} {width}. "
                f"Mend the line{advice}."
            )
        if header:
            if hints.stated is None and not any(map(hints.knows, header)):
                advice = "--header=false reads it as data."
                _log.warning("%s: taking %s for a header. %s", path, header, advice)
            if titles := sum(bool(row.filled) for row in self.titles):
                _log.info("%s: passing over %d line(s) above the header.", path, titles)
            data = [row for row in data if list(map(str.strip, row.cells[:width])) != header]
            if repeats := len(self.data) - len(data):
                _log.info("%s: passing over %d repeat(s) of the header.", path, repeats)
        even = [
            row if len(row.cells) == width else Row(row.line, (row.cells + [""] * width)[:width])
            for row in _without_blank_lines(data, width)
        ]
        if not even:
            raise UserError(f"{path} has no examples.")
        if not header and hints.stated is None and _may_be_names(even):
            raise UserError(
                f"{path}, line {even[0].line}: {even[0].cells} may be the columns' names. Give "
                "--header=true if they are, and --header=false if they are an example."
            )
        return Table(path, header, even, self.separator or None)


def usual_width(rows: Sequence[Row]) -> int:
    """The number of cells that most rows have. Blank rows do not count."""
    widths = collections.Counter(len(row.cells) for row in rows if any(map(str.strip, row.cells)))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _without_blank_lines(rows: list[Row], width: int) -> list[Row]:
    """Drops blank lines, but not an empty row between others: its text may want a prediction."""

    def is_example(row: Row) -> bool:
        return bool(row.filled) or row.cells == [""]  # The second was quoted.

    if width > 1:  # Nearly every row has all its cells, and only the last ones need a look.
        end = next((n for n in range(len(rows), 0, -1) if rows[n - 1].filled), 0)
        return [row for row in rows[:end] if len(row.cells) > 1 or row.filled]
    sure = [index for index, row in enumerate(rows) if is_example(row)]
    doubled = len(sure) > 2 and all(b - a == 2 for a, b in itertools.pairwise(sure))
    return [row for row in rows[: max(sure, default=-1) + 1] if is_example(row) or not doubled]


# Finding the separator and the quoting.


def read_delimited(
    path: Path, lines: list[str], options: TableOptions, roles: Sequence[Role], labelled: bool
) -> Table:
    """Makes a table of a file's lines. One without labels may be just a text a line."""
    separator, quote, hints = options.delimiter, options.quote, HeaderHints(roles, options.header)
    if stated := re.fullmatch(r'"?sep=(.)"?\W*', lines[0]):  # Excel's own way to say it.
        separator, lines = separator or stated[1], ["\n", *lines[1:]]
    separator = separator or _find_separator(lines[:_SAMPLE_LINES], quote, hints, labelled)
    is_plain = separator == _ONE_COLUMN and may_be_plain_text(path) and not hints.asked
    if is_plain and hints.stated is None:
        # A text a line has no header, though its first may be a word such as "Comment".
        hints = HeaderHints(roles, lines[0] == "text\n")
    is_txt = path.suffix.lower() == ".txt"
    found = _best_quoting(lines, separator, quote, hints, is_txt)
    if quote is None and not found.quote and not (is_txt and found.width == 1):
        found = _damaged_quoting(lines, found) or found
    if found.broken_line is not None:
        raise UserError(
            f"{path}, line {found.broken_line}: a field opens with {found.quote} and does not "
            "end with it. Mend the line, or give --quote_char=none if quotes are plain text."
        )
    name = next((k for k, v in SEPARATORS.items() if v == separator), repr(separator))
    advice = f", or give --separator and --quote_char (read as {name}, {found.quote or 'none'})"
    if not labelled and not found.header and separator != "\t":
        advice += ". --separator=none takes whole lines for the texts"
    table = found.table(path, advice)
    # In Chinese a comma is punctuation, even with no space after it.
    is_guess = table.width > 1 and separator != "\t" and not (table.header or options.separator)
    cells = (cell for row in table.rows[:100] for cell in row.cells)
    if is_guess and not labelled and all(re.search(f"[{IDEOGRAPHS}]", cell) for cell in cells):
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


def _best_quoting(
    lines: Sequence[str], separator: str, quote: str | None, hints: HeaderHints, is_txt: bool
) -> Grid:
    """Splits lines with the `quote`, or else the best of double quotes, none, and apostrophes."""
    if quote is not None:
        return Grid.of_lines(lines, separator, quote, hints)
    quoted = Grid.of_lines(lines, separator, '"', hints)
    swallows = len(quoted.rows) < len(lines)
    if quoted.fits and not (swallows and (separator == "\t" or is_txt)):
        return quoted
    plain = Grid.of_lines(lines, separator, "", hints)
    if quoted.fits:
        # Where quotes are plain text, two stray ones would swallow the lines between them.
        rarely_quoted = separator == "\t" and plain.width > 1 or is_txt and plain.width == 1
        return plain if plain.fits and rarely_quoted else quoted
    if plain.fits:
        return plain
    if (apostrophes := Grid.of_lines(lines, separator, "'", hints)).fits:
        return apostrophes
    if quoted.broken_line is not None and separator == "\t":
        return plain
    return quoted if len(quoted.misfits) <= len(plain.misfits) else plain


def _damaged_quoting(lines: Sequence[str], plain: Grid) -> Grid | None:
    """The lines split with quotes, if that fails although their writer has plainly used them."""
    quoted = Grid.of_lines(lines, plain.separator, '"', plain.hints)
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
    grids = [_best_quoting(sample, separator, quote, hints, False) for separator in "\t,;|"]
    grids = [g for g in grids if g.width > 1 and (labelled or not _is_prose(g, sample))]
    if not grids:
        return _ONE_COLUMN

    def merit(grid: Grid) -> tuple[bool, bool, float]:
        share_wrong = len(grid.misfits) / len(grid.rows)
        # Texts are full of commas, and hardly ever hold a tab.
        return grid.separator == "\t" and share_wrong < 0.5, bool(grid.header), -share_wrong

    best = max(map(merit, grids))
    tied = [grid.separator for grid in grids if merit(grid) == best]
    if len(tied) > 1:  # Alone, the sniffer would miss the tab in a table whose texts have commas.
        import clevercsv

        text = "".join(sample[:100])[:50_000].replace("\0", "")  # It cannot parse a NUL.
        dialect = clevercsv.Detector().detect(text, delimiters=tied)
        if dialect and dialect.delimiter in tied:
            return str(dialect.delimiter)
    return tied[0]


def _is_prose(grid: Grid, sample: Sequence[str]) -> bool:
    """Whether the lines are texts, in which the separator is only punctuation."""
    if grid.header or grid.separator == "\t":
        return False
    if 5 * len(grid.misfits) > len(grid.rows):
        return True
    text = "".join(sample)
    before_spaces = text.count(grid.separator + " ")
    between_cells = sum(len(row.cells) - 1 for row in grid.rows if row.cells)
    within_cells = text.count(grid.separator) - between_cells
    return 2 * (before_spaces - within_cells) > between_cells


# Finding the header.


def _find_header(rows: Sequence[Row], hints: HeaderHints) -> int | None:
    """The header's index in `rows`. Above it may stand only what looks like a title."""
    filled = [index for index, row in enumerate(rows[:2000]) if row.filled]
    fullest = statistics.median_high([rows[index].filled for index in filled] or [0])
    only_titles_above = True
    for index in filled[:MOST_TITLE_ROWS]:
        row, below = rows[index], [rows[later] for later in filled if later > index]
        names = sum(map(hints.knows, row.cells))
        # pandas leaves the name of its index column empty.
        after_an_index = not row.cells[0].strip() and bool(names or hints.stated)
        sparse = row.filled < (fullest if row.cells[0].startswith("# ") else min(fullest, 2))
        if sparse and not after_an_index:
            continue
        likely = hints.stated or _names_a_column(row, below, hints) or _stands_out(row, below)
        if names >= 2 or (likely and only_titles_above):
            return index
        only_titles_above = False
    return None


def _usual_words(cells: Sequence[str]) -> float:
    return statistics.median([count_words(cell) for cell in cells[:100] if cell.strip()] or [0])


def _names_a_column(row: Row, below: Sequence[Row], hints: HeaderHints) -> bool:
    """Whether the row has a usual name that is not just a label, as "question" may be."""
    short = all(count_words(cell) <= 6 for cell in row.cells)
    for number, cell in enumerate(row.cells):
        if hints.knows(cell):
            column = [other.cells[number] for other in below if number < len(other.cells)]
            is_over_texts = _usual_words(column) >= 2 and column.count(cell) <= len(column) // 10
            if is_over_texts or (short and cell not in column):
                return True
    return False


def _stands_out(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row has short names, one of them over numbers or over a few other values."""
    alike = [other.cells for other in below if len(other.cells) == len(row.cells)]
    if len(alike) < 2 or any(is_number(cell) or count_words(cell) > 4 for cell in row.cells):
        return False
    verdicts = []
    for cell, *column in zip(row.cells, *alike, strict=True):
        values, usual_words = set(map(plain_name, column)), _usual_words(column)
        if usual_words >= 2 and count_words(cell) > max(2, usual_words / 3):
            return False  # As long as the texts below it.
        if cell.strip() and all(map(is_number, column)):
            verdicts.append(True)
        elif cell.strip() and 2 * len(values) <= len(column):
            verdicts.append(plain_name(cell) not in values)
    return bool(verdicts) and all(verdicts)


def _may_be_names(rows: Sequence[Row]) -> bool:
    """Whether the first row has a few words in each cell, above sentences; or pandas' 0, 1, 2."""
    first, *below = rows[:200]
    names = [cell.strip() for cell in first.cells]
    columns = [[row.cells[number] for row in below] for number in range(len(names))]
    if list(filter(None, names)) == list(map(str, range(first.filled))) and first.filled > 1:
        return any(_usual_words(column) >= 2 for column in columns)
    over_sentences = False
    for name, column in zip(names, columns, strict=True):
        words = count_words(name)
        if name in column or words > 4 or is_number(name) or _SENTENCE_END.search(name):
            return False
        ended = sum(bool(_SENTENCE_END.search(cell.strip())) for cell in column)
        is_shorter = _usual_words(column) >= max(2 * words, 4)
        over_sentences |= bool(name) and (is_shorter or ended > max(0.9 * len(column), 2))
    return over_sentences


# Writing.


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
