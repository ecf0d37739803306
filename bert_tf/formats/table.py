"""A table as rows of text, and how its header is told from its data and its title."""

import collections
import dataclasses
import itertools
import json
import re
import reprlib
import statistics
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bert_tf.base.decoding import EncodingOptions
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import internal, option
from bert_tf.formats.sources import Rows, Source, place
from bert_tf.tokenization.words import UNSPACED, split_chunks

_log = get_logger(__name__)

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "none": "\x1f"}
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_SENTENCE_END = re.compile(r"[.!?。！？।][\"'”»]?$")
_UNSPACED_WORD = re.compile(f"[{UNSPACED}]{{5}}")  # About one word of Thai, say.
_MOST_TITLE_ROWS = 10


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions(EncodingOptions):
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
    # The plain names of the columns that flags ask for, and a pattern for all that a reader knows.
    asked_names: tuple[str, ...] = internal(())
    known_names: str = internal("")

    def knows(self, cell: str) -> bool:
        """Whether it is a name that the reader would expect in a header."""
        return bool((name := plain_name(cell)) and re.fullmatch(self.known_names, name))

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


@dataclasses.dataclass(frozen=True)
class Table:
    """Every row has the same number of cells."""

    source: Source
    header: list[str] | None
    rows: list[Row]
    # What the lines were split at, if the file is CSV or TSV.
    separator: str | None = None
    # The first line and value of each column that holds a list, an object or bytes.
    nested: Mapping[int, tuple[int, object]] = dataclasses.field(default_factory=dict)
    # The columns that the file's format marks as an annotator's answers.
    answers: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return len(self.rows[0].cells if self.header is None else self.header)

    def column(self, number: int) -> list[str]:
        return [row.cells[number] for row in self.rows]

    def texts(self, columns: Sequence[int]) -> list[str]:
        """Each row's text. That of several columns is joined by spaces."""
        self.check_cells(columns, [])
        if len(columns) == 1:
            return self.column(columns[0])
        return [joined(row.cells[number] for number in columns) for row in self.rows]

    def name(self, columns: Sequence[int]) -> str:
        """The columns as a model remembers them. Without a header that is ""."""
        return ",".join(self.header[number] for number in columns) if self.header else ""

    @property
    def field_names(self) -> list[str]:
        """A distinct name for each column."""
        names = enumerate(self.header or [""] * self.width)
        header = self.header or []
        return [name if name and header.index(name) == n else f"column_{n}" for n, name in names]

    def other_columns(self, used: Sequence[Sequence[int]]) -> list[tuple[str, list[str]]]:
        """The name and the cells of each column that is not among the `used` ones."""
        names = enumerate(self.field_names)
        return [(name, self.column(n)) for n, name in names if not any(n in each for each in used)]

    def check_cells(self, text_columns: Sequence[int], label_columns: Sequence[int]) -> None:
        """A list or an object is no text. Rows in memory may also hold None or NaN."""
        if not self.header:
            return
        if not isinstance(self.source, Rows):
            for number in sorted(self.nested.keys() & text_columns):
                line, value = self.nested[number]
                raise UserError(
                    f"{place(self.source, line)}: the column {self.header[number]!r} holds "
                    f"{reprlib.repr(value)}, which is not a text. Check --text_column."
                )
            return
        for line, record in enumerate(self.source.records):
            for number in (*text_columns, *label_columns):
                name = self.header[number]
                if fault := _fault(record.get(name), is_label=number in label_columns):
                    raise UserError(f"{place(self.source, line)}: the column {name!r} {fault}")

    def title(self, number: int) -> str:
        """A column as messages name it."""
        if self.header and (self.header[number] or not self.rows):
            return f"{number} ({self.header[number][:30]})"
        return f"{number} ({self.rows[0].cells[number][:20]!r}, …)"


def _fault(value: object, is_label: bool) -> str | None:
    for item in value if is_label and isinstance(value, list) else [value]:
        if item is None:
            return "has no value. Fill it in, or drop the row."
        if isinstance(item, list | dict | bytes):
            return f"holds {reprlib.repr(item)}, which is not a {'label' if is_label else 'text'}."
    return None


def plain_name(name: str) -> str:
    """Without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def joined(texts: Iterable[str]) -> str:
    return " ".join(filter(str.strip, texts))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def count_words(cell: str) -> int:
    start = cell[:1000]
    return len(split_chunks(start)) + (0 if start.isascii() else len(_UNSPACED_WORD.findall(start)))


def usual_width(rows: Sequence[Row]) -> int:
    widths = collections.Counter(len(row.cells) for row in rows if any(map(str.strip, row.cells)))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def find_header(rows: Sequence[Row], options: TableOptions) -> int | None:
    """The header's index in `rows`. Above it may stand only what looks like a title."""
    if options.header is False:
        return None
    filled = [index for index, row in enumerate(rows[:2000]) if row.filled]
    fullest = statistics.median_high([rows[index].filled for index in filled] or [0])
    only_titles_above = True
    for index in filled[:_MOST_TITLE_ROWS]:
        row, below = rows[index], [rows[later] for later in filled if later > index]
        names = sum(map(options.knows, row.cells))
        # pandas leaves the name of its index column empty.
        after_an_index = not row.cells[0].strip() and bool(names or options.header)
        sparse = row.filled < (fullest if row.cells[0].startswith("# ") else min(fullest, 2))
        if sparse and not after_an_index:
            continue
        likely = options.header or _names_a_column(row, below, options) or _stands_out(row, below)
        if names >= 2 or (likely and only_titles_above):
            return index
        only_titles_above = False
    return None


def _column_below(number: int, below: Sequence[Row]) -> list[str]:
    return [row.cells[number] for row in below if number < len(row.cells)]


def _usual_words(cells: Sequence[str]) -> float:
    return statistics.median([count_words(cell) for cell in cells[:100] if cell.strip()] or [0])


def _names_a_column(row: Row, below: Sequence[Row], options: TableOptions) -> bool:
    """A label may be a usual name too, like "question". It comes again, beside a long text."""
    short = all(count_words(cell) <= 6 for cell in row.cells)
    for number, cell in enumerate(row.cells):
        if options.knows(cell):
            column = _column_below(number, below)
            is_over_texts = _usual_words(column) >= 2 and column.count(cell) <= len(column) // 10
            if is_over_texts or (short and cell not in column):
                return True
    return False


def _stands_out(row: Row, below: Sequence[Row]) -> bool:
    """Short names, one of them over a column of numbers or of a few values that it is not among."""
    below = [other for other in below if len(other.cells) == len(row.cells)]
    if len(below) < 2 or any(is_number(cell) or count_words(cell) > 4 for cell in row.cells):
        return False
    verdicts = []
    for number, cell in enumerate(row.cells):
        values = [plain_name(other.cells[number]) for other in below]
        usual_words = _usual_words(_column_below(number, below))
        if usual_words >= 2 and count_words(cell) > max(2, usual_words / 3):
            return False  # As long as the texts below it.
        if cell.strip() and all(is_number(other.cells[number]) for other in below):
            verdicts.append(True)
        elif cell.strip() and 2 * len(set(values)) <= len(values):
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


def misfits(rows: Sequence[Row], width: int) -> list[Row]:
    """Rows with too few fields, or with something in a field too many."""
    return [
        row
        for row in rows
        if len(row.cells) != width
        and row.filled
        and (len(row.cells) < width or any(map(str.strip, row.cells[width:])))
    ]


def split_header(rows: Sequence[Row], options: TableOptions) -> tuple[int | None, list[Row], int]:
    """The header's index, the rows of data, and the number of fields that they should have."""
    index = find_header(rows, options)
    if index is None:
        return None, list(rows), usual_width(rows)
    names, data = rows[index].cells, list(rows[index + 1 :])
    named = max(number for number, name in enumerate(names, 1) if name.strip())
    # Past the last name lie trailing separators, or columns that most rows fill.
    longer = (row.cells[named:] for row in data if len(row.cells) > named)
    fills_more = 2 * sum(any(map(str.strip, cells)) for cells in longer) > len(data)
    return index, data, min(max(named, usual_width(data)), len(names)) if fills_more else named


def make_table(path: Path, rows: Sequence[Row], options: TableOptions, advice: str = "") -> Table:
    index, data, width = split_header(rows, options)
    if wrong := misfits(data, width):
        like = "most lines have" if index is None else "the header has"
        raise UserError(
            f"{path}, line {wrong[0].line}: {len(wrong[0].cells)} field(s), but {like} {width}. "
            f"Mend the line{advice}."
        )
    header = None if index is None else [name.strip() for name in rows[index].cells[:width]]
    if header and options.header is None and not any(map(options.knows, header)):
        _log.warning("%s: taking %s for a header. --header=false reads it as data.", path, header)
    if titles := [row for row in rows[: index or 0] if row.filled]:
        _log.info("%s: passing over %d line(s) above the header.", path, len(titles))
    if header:
        kept = [row for row in data if list(map(str.strip, row.cells[:width])) != header]
        if len(kept) < len(data):
            _log.info("%s: passing over %d repeat(s) of the header.", path, len(data) - len(kept))
        data = kept
    data = _without_blank_lines(data, width)
    if not data:
        raise UserError(f"{path} has no examples.")
    even = [
        row if len(row.cells) == width else Row(row.line, (row.cells + [""] * width)[:width])
        for row in data
    ]
    if header is None and options.header is None and _may_be_names(even):
        raise UserError(
            f"{path}, line {even[0].line}: {even[0].cells} may be the columns' names. Give "
            "--header=true if they are, and --header=false if they are an example."
        )
    return Table(path, header, even)


def _without_blank_lines(rows: list[Row], width: int) -> list[Row]:
    """An empty row between others stays, since it may be an empty text that wants a prediction."""

    def is_example(row: Row) -> bool:
        return bool(row.filled) or row.cells == [""]  # The second was quoted.

    if width > 1:  # Nearly every row has all its cells, and only the last ones need a look.
        end = next((n for n in range(len(rows), 0, -1) if rows[n - 1].filled), 0)
        return [row for row in rows[:end] if len(row.cells) > 1 or row.filled]
    sure = [index for index, row in enumerate(rows) if is_example(row)]
    doubled = len(sure) > 2 and all(b - a == 2 for a, b in itertools.pairwise(sure))
    return [row for row in rows[: max(sure, default=-1) + 1] if is_example(row) or not doubled]


# JOINED: Makes a table of objects with named fields: from JSON, from Parquet or from memory.

# Each with its line, or its row's number.
Objects = Sequence[tuple[int, dict[str, Any]]]


def table_of_objects(source: Source, objects: Objects) -> Table:
    names = list(dict.fromkeys(name for _, fields in objects for name in fields))
    if not names:
        raise UserError(f"{source} has no examples.")
    rows = [Row(line, [as_cell(fields.get(name)) for name in names]) for line, fields in objects]
    nested: dict[int, tuple[int, object]] = {}
    for line, fields in objects:
        for name, value in fields.items():
            if isinstance(value, list | dict | bytes):
                nested.setdefault(names.index(name), (line, value))
    return Table(source, names, rows, nested=nested)


def as_cell(value: Any) -> str:
    if isinstance(value, str) and value.isascii():
        return value
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    if value is None or (isinstance(value, float) and value != value):
        return ""
    # Half of an emoji, as cut-off JSON has them, cannot be written as UTF-8.
    return str(value).encode("utf-8", "replace").decode()
