"""A table as rows of text, made from objects with named fields or from rows with a header."""

import collections
import dataclasses
import functools
import itertools
import json
import re
import reprlib
import statistics
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bert_tf.base.decoding import EncodingOptions
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import option
from bert_tf.formats.sources import Rows, Source, source_location
from bert_tf.tokenization.words import UNSPACED, split_chunks

_log = get_logger(__name__)

# Records with named fields, each with its line or its row's number.
Objects = Sequence[tuple[int, dict[str, Any]]]
# The numbers of the columns that hold one thing. Several texts are joined.
Columns = tuple[int, ...]

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "none": "\x1f"}
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_SENTENCE_END = re.compile(r"[.!?。！？।][\"'”»]?$")
_UNSPACED_WORD = re.compile(f"[{UNSPACED}]{{5}}")  # About one word of Thai, say.
_NESTED = (list, dict, bytes)
MOST_TITLE_ROWS = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions(EncodingOptions):
    """How a table is read. What is not given is detected."""

    separator: str | None = option(
        None,
        f"What separates a table's fields: one character, or {', '.join(SEPARATORS)}. By default "
        "it is detected.",
    )
    quote_char: str | None = option(
        None, "What quotes a table's fields: one character, or none. By default it is detected."
    )
    header: bool | None = option(
        None, "Whether a table's first row names its columns. By default that is detected."
    )
    sheet: str | None = option(None, "The sheet to read, in a workbook that has several.")

    @property
    def delimiter(self) -> str | None:
        """The character that `separator` stands for."""
        named = {**SEPARATORS, "\\t": "\t"}
        return self.separator and named.get(self.separator.lower(), self.separator)

    @property
    def quote(self) -> str | None:
        """The character that `quote_char` stands for; empty if quotes are plain text."""
        return "" if self.quote_char and self.quote_char.lower() == "none" else self.quote_char

    def check(self) -> None:
        super().check()
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in "\r\n"):
            raise UserError(f"--separator takes one character, or {', '.join(SEPARATORS)}.")
        if self.quote and (len(self.quote) != 1 or self.quote in "\r\n"):
            raise UserError("--quote_char takes one character, or none.")


class Row(NamedTuple):
    """One row's cells as text. A row that was made of an object keeps that in `fields`."""

    line: int
    cells: list[str]
    fields: Mapping[str, Any] | None = None

    @property
    def filled(self) -> int:
        """The number of cells that are not blank."""
        return sum(map(bool, map(str.strip, self.cells)))


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of equal width. Columns go by their numbers, from 0."""

    source: Source
    header: list[str] | None
    rows: list[Row]
    # What the lines were split at, if the file is CSV or TSV.
    separator: str | None = None
    # The columns that the file's format marks as an annotator's answers.
    answers: Columns = ()

    @property
    def width(self) -> int:
        return len(self.rows[0].cells if self.header is None else self.header)

    @functools.cached_property
    def field_names(self) -> list[str]:
        """A distinct name for each column."""
        names = self.header or [""] * self.width
        return [n if n and names.index(n) == at else f"column_{at}" for at, n in enumerate(names)]

    def column(self, number: int) -> list[str]:
        return [row.cells[number] for row in self.rows]

    def texts(self, columns: Columns) -> list[str]:
        """Each row's text. That of several columns is joined by spaces."""
        self.check_cells(columns, ())
        if len(columns) == 1:
            return self.column(columns[0])
        return [joined(row.cells[number] for number in columns) for row in self.rows]

    def value(self, row: Row, number: int) -> Any:
        """A cell's text, or the list, object or bytes that the text was made of."""
        value = row.fields.get(self.header[number]) if row.fields and self.header else None
        return value if isinstance(value, _NESTED) else row.cells[number]

    def first_nested(self, number: int) -> Row | None:
        """The first row that has a list, an object or bytes in the column."""
        rows = itertools.takewhile(lambda row: row.fields is not None, self.rows)
        return next((row for row in rows if not isinstance(self.value(row, number), str)), None)

    def other_columns(self, used: Sequence[Columns]) -> list[tuple[str, list[str]]]:
        """The name and the cells of each column that is not among the `used` ones."""
        names = enumerate(self.field_names)
        return [(name, self.column(n)) for n, name in names if not any(n in each for each in used)]

    def without_empty_rows(self) -> "Table":
        if not (rows := [row for row in self.rows if row.cells[0].strip() or row.filled]):
            raise UserError(f"{self.source} has no examples.")
        return dataclasses.replace(self, rows=rows)

    def check_cells(self, text_columns: Sequence[int], label_columns: Sequence[int]) -> None:
        """Refuses a list or an object for a text, and in memory a missing text or label."""
        names = self.header or []
        if isinstance(self.source, Rows):
            for line, record in enumerate(self.source.records):
                for number in (*text_columns, *label_columns):
                    if fault := _fault(record.get(names[number]), number in label_columns):
                        where = source_location(self.source, line)
                        raise UserError(f"{where}: the column {names[number]!r} {fault}")
        for number in text_columns:
            if row := self.first_nested(number):
                fault = f"{_fault(self.value(row, number), False)} Check --text_column."
                raise UserError(f"{self.where(row)}: the column {names[number]!r} {fault}")

    def name(self, columns: Columns) -> str:
        """The columns as a model remembers them. Without a header that is ""."""
        return ",".join(self.header[number] for number in columns) if self.header else ""

    def title(self, number: int) -> str:
        """A column as messages name it."""
        if self.header and (self.header[number] or not self.rows):
            return f"{number} ({self.header[number][:30]})"
        return f"{number} ({self.rows[0].cells[number][:20]!r}, …)"

    def where(self, row: Row) -> str:
        return source_location(self.source, row.line)


def _fault(value: object, is_label: bool) -> str | None:
    for item in value if is_label and isinstance(value, list) else [value]:
        if item is None:
            return "has no value. Fill it in, or drop the row."
        if isinstance(item, _NESTED):
            return f"holds {reprlib.repr(item)}, which is not a {'label' if is_label else 'text'}."
    return None


def table_of_objects(source: Source, objects: Objects) -> Table:
    """A table with a column for each field that any of the objects has."""
    names = list(dict.fromkeys(name for _, fields in objects for name in fields))
    if not names:
        raise UserError(f"{source} has no examples.")
    rows = [Row(line, [as_cell(each.get(n)) for n in names], each) for line, each in objects]
    return Table(source, names, rows)


def as_cell(value: Any) -> str:
    """Any value as text: a list or an object as JSON, and a missing one as ""."""
    if isinstance(value, str) and value.isascii():
        return value
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if isinstance(value, float) and value != value else as_text(value)


def as_text(value: Any) -> str:
    """A string that can be written as UTF-8. Cut-off JSON may hold half of an emoji."""
    return "" if value is None else str(value).encode(errors="replace").decode()


def plain_name(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def joined(texts: Iterable[str]) -> str:
    return " ".join(filter(str.strip, texts))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def count_words(cell: str) -> int:
    """Roughly how many words a cell starts with, also in scripts without spaces."""
    start = cell[:1000]
    return len(split_chunks(start)) + (0 if start.isascii() else len(_UNSPACED_WORD.findall(start)))


def usual_width(rows: Sequence[Row]) -> int:
    widths = collections.Counter(len(row.cells) for row in rows if any(map(str.strip, row.cells)))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def misfits(rows: Sequence[Row], width: int) -> list[Row]:
    """The rows with too few fields, or with something in a field too many."""
    uneven = (row for row in rows if len(row.cells) != width and row.filled)
    return [r for r in uneven if len(r.cells) < width or any(map(str.strip, r.cells[width:]))]


class HeaderHints(NamedTuple):
    """What a reader knows of a header before it sees the file. Names are plain."""

    stated: bool | None  # The value of --header.
    asked: tuple[str, ...] = ()  # The names that flags ask for.
    pattern: str = ""  # Matches every name that the reader would expect.

    def knows(self, cell: str) -> bool:
        return bool((name := plain_name(cell)) and re.fullmatch(self.pattern, name))


def table_of_rows(path: Source, rows: Sequence[Row], hints: HeaderHints, advice: str = "") -> Table:
    """Makes a table of a CSV file's or a sheet's rows. `advice` ends an error about their width."""
    index, data, width = split_header(rows, hints)
    if wrong := misfits(data, width):
        like = "most lines have" if index is None else "the header has"
        raise UserError(
            f"{path}, line {wrong[0].line}: {len(wrong[0].cells)} field(s), but {like} {width}. "
            f"Mend the line{advice}."
        )
    header = None
    if index is not None:
        header = [name.strip() for name in rows[index].cells[:width]]
        if hints.stated is None and not any(map(hints.knows, header)):
            advice = "--header=false reads it as data."
            _log.warning("%s: taking %s for a header. %s", path, header, advice)
        if titles := [row for row in rows[:index] if row.filled]:
            _log.info("%s: passing over %d line(s) above the header.", path, len(titles))
        kept = [row for row in data if list(map(str.strip, row.cells[:width])) != header]
        if len(kept) < len(data):
            _log.info("%s: passing over %d repeat(s) of the header.", path, len(data) - len(kept))
        data = kept
    even = [
        row if len(row.cells) == width else Row(row.line, (row.cells + [""] * width)[:width])
        for row in _without_blank_lines(data, width)
    ]
    if not even:
        raise UserError(f"{path} has no examples.")
    if header is None and hints.stated is None and _may_be_names(even):
        raise UserError(
            f"{path}, line {even[0].line}: {even[0].cells} may be the columns' names. Give "
            "--header=true if they are, and --header=false if they are an example."
        )
    return Table(path, header, even)


def split_header(rows: Sequence[Row], hints: HeaderHints) -> tuple[int | None, list[Row], int]:
    """The header's index, the rows of data, and the number of fields that they should have."""
    index = None if hints.stated is False else _find_header(rows, hints)
    if index is None:
        return None, list(rows), usual_width(rows)
    names, data = rows[index].cells, list(rows[index + 1 :])
    named = max(number for number, name in enumerate(names, 1) if name.strip())
    # Past the last name lie trailing separators, or columns that most rows fill.
    longer = (row.cells[named:] for row in data if len(row.cells) > named)
    fills_more = 2 * sum(any(map(str.strip, cells)) for cells in longer) > len(data)
    return index, data, min(max(named, usual_width(data)), len(names)) if fills_more else named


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


def _column_below(number: int, below: Sequence[Row]) -> list[str]:
    return [row.cells[number] for row in below if number < len(row.cells)]


def _usual_words(cells: Sequence[str]) -> float:
    return statistics.median([count_words(cell) for cell in cells[:100] if cell.strip()] or [0])


def _names_a_column(row: Row, below: Sequence[Row], hints: HeaderHints) -> bool:
    """Whether the row has a usual name that is not just a label, as "question" may be."""
    short = all(count_words(cell) <= 6 for cell in row.cells)
    for number, cell in enumerate(row.cells):
        if hints.knows(cell):
            column = _column_below(number, below)
            is_over_texts = _usual_words(column) >= 2 and column.count(cell) <= len(column) // 10
            if is_over_texts or (short and cell not in column):
                return True
    return False


def _stands_out(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row has short names, one of them over numbers or over a few other values."""
    below = [other for other in below if len(other.cells) == len(row.cells)]
    if len(below) < 2 or any(is_number(cell) or count_words(cell) > 4 for cell in row.cells):
        return False
    verdicts = []
    for number, cell in enumerate(row.cells):
        column = _column_below(number, below)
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
    columns = [_column_below(number, below) for number in range(len(names))]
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
