"""A table as rows of text cells, whichever format it came from, and the flags for reading one."""

import ast
import contextlib
import dataclasses
import functools
import itertools
import json
import re
import reprlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from bert_tf.base.decoding import EncodingOptions
from bert_tf.base.errors import UserError
from bert_tf.base.options import option
from bert_tf.formats.sources import Objects, Rows, Source, source_location
from bert_tf.tokenization.words import UNSPACED, split_chunks

# The numbers of the columns that hold one thing. Several texts are joined.
Columns = tuple[int, ...]

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "none": "\x1f"}
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_UNSPACED_WORD = re.compile(f"[{UNSPACED}]{{5}}")  # About one word of Thai, say.
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_NESTED = (list, dict, bytes)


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

    @classmethod
    def of_objects(cls, source: Source, objects: Objects) -> Self:
        """A table with a column for each field that any of the objects has."""
        names = list(dict.fromkeys(name for _, fields in objects for name in fields))
        if not names:
            raise UserError(f"{source} has no examples.")
        rows = [Row(line, [as_cell(each.get(n)) for n in names], each) for line, each in objects]
        return cls(source, names, rows)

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

    def listed_texts(self, row: Row, number: int, value: Any) -> list[str]:
        """The texts in a cell's `value`, which is one or a list of them. Blank ones are dropped."""
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise UserError(
                f"{self.where(row)}: column {self.title(number)} holds {reprlib.repr(value)}, "
                "which is neither a text nor a list of texts."
            )
        return list(filter(str.strip, items))

    def first_nested(self, number: int) -> Row | None:
        """The first row that has a list, an object or bytes in the column."""
        rows = itertools.takewhile(lambda row: row.fields is not None, self.rows)
        return next((row for row in rows if not isinstance(self.value(row, number), str)), None)

    def other_columns(self, used: Sequence[Columns]) -> list[tuple[str, list[str]]]:
        """The name and the cells of each column that is not among the `used` ones."""
        names = enumerate(self.field_names)
        return [(name, self.column(n)) for n, name in names if not any(n in each for each in used)]

    def without_empty_rows(self) -> Self:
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
    """Says why a value is no text, or no label or list of labels. None if it is one."""
    for item in value if is_label and isinstance(value, list) else [value]:
        if item is None:
            return "has no value. Fill it in, or drop the row."
        if isinstance(item, _NESTED):
            return f"holds {reprlib.repr(item)}, which is not a {'label' if is_label else 'text'}."
    return None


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


def listed(value: Any) -> Any:
    """The list in a cell, which pandas and NumPy write as Python prints it. Other values stay."""
    with contextlib.suppress(ValueError, SyntaxError, RecursionError):
        if isinstance(value, str) and re.fullmatch(r"\[[\s,]*\]", _QUOTED.sub("", value)):
            return list(map(ast.literal_eval, _QUOTED.findall(value)))
        if isinstance(value, str) and re.match(r"""\[\{['"]""", value):
            return ast.literal_eval(value)
    return value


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
