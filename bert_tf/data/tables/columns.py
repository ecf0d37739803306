"""Finds a table's columns of texts and labels: as named, or where only one choice makes sense."""

import dataclasses
import statistics
from collections.abc import Sequence
from typing import Self

from bert_tf.data.tables import label_studio
from bert_tf.data.tables import table as tables
from bert_tf.data.tables.table import Table, plain_name
from bert_tf.errors import UserError
from bert_tf.io import files
from bert_tf.logs import get_logger
from bert_tf.options import Options

_log = get_logger(__name__)


# A column's name, or its number from 0.
Column = str | int


@dataclasses.dataclass(frozen=True)
class ColumnNames:
    """Each is a name or a number from 0. `label_column` may list several of 0s and 1s."""

    text_column: str | None = None
    text_pair_column: str | None = None
    label_column: str | None = None

    @classmethod
    def of(cls, options: Options) -> Self:
        """From those of the three options that a command has, spelt as on the command line."""
        names = {}
        for field in dataclasses.fields(cls):
            given = getattr(options, field.name, None)
            if given is not None:
                parts = given if isinstance(given, list | tuple) else [given]
                names[field.name] = ",".join(map(str, parts))
        return cls(**names)


@dataclasses.dataclass(frozen=True)
class Columns:
    texts: tuple[int, ...]
    labels: tuple[int, ...]


def choose_columns(
    table: Table, options: ColumnNames, labelled: bool, trained_on: Sequence[str] | None
) -> Columns:
    """`trained_on` has the name of each text column of the training file; "" for no name."""
    labels: tuple[int, ...] = ()
    if labelled and options.label_column:
        whole = _by_name(table, options.label_column) is not None
        names = [options.label_column] if whole else files.split_commas(options.label_column)
        labels = tuple(find_column(table, name, "label_column") for name in names)
    texts = _text_columns(table, options, labels, trained_on, labelled)
    if labelled and not labels:
        labels = (infer_label(table, texts),)
    if len({*texts, *labels}) < len(texts) + len(labels):
        raise UserError(
            f"{table.source}: one column is named twice. Check --text_column and --label_column."
        )
    table.check_cells(texts, labels)
    _log.info(
        "%s: %s rows, %s; text in column %s%s.",
        table.source,
        f"{len(table.rows):,}",
        "a header" if table.header else "no header",
        " and ".join(map(table.title, texts)),
        f"; label in {', '.join(map(table.title, labels))}" if labels else "",
    )
    if len(texts) == 1 and not options.text_column and not trained_on:
        for number in set(range(table.width)) - {*texts, *labels}:
            if number not in table.nested and holds_texts(table.column(number)):
                _log.warning(
                    "%s: column %s is not read. --text_pair_column would add it.",
                    table.source,
                    table.title(number),
                )
    guessed_pair = not trained_on and table.separator != "\t"
    splits_texts = table.width > len(texts) or guessed_pair
    if _may_be_whole_lines(table, labelled) and not options.text_column and splits_texts:
        _log.warning("%s: --separator=none would take whole lines for the texts.", table.source)
    return Columns(texts, labels)


def _may_be_whole_lines(table: Table, labelled: bool) -> bool:
    """A comma with no space after it is punctuation too, as in Chinese."""
    return not labelled and not table.header and table.width > 1 and bool(table.separator)


def has_columns(table: Table, names: str) -> bool:
    """Whether the header has this name, or each of several that are joined by commas."""
    each = [names] if _by_name(table, names) is not None else files.split_commas(names)
    return all(_by_name(table, name) is not None for name in each)


def _by_name(table: Table, name: str) -> int | None:
    for spelt in (str.strip, plain_name):
        found = [n for n, title in enumerate(table.header or []) if spelt(title) == spelt(name)]
        if len(found) > 1 and spelt(name):
            raise UserError(
                f"{table.source} has {name!r} in {len(found)} columns. Give its number."
            )
        if found and spelt(name):
            return found[0]
    return None


def find_column(table: Table, name: str, flag: str) -> int:
    if (number := _by_name(table, name)) is not None:
        return number
    if name.isdecimal() and int(name) < table.width:
        return int(name)
    raise UserError(f"--{flag}: {table.source} has no column {name!r}. {_listing(table)}")


def _listing(table: Table) -> str:
    return f"Its columns are {', '.join(map(table.title, range(min(table.width, 20))))}."


def _text_columns(
    table: Table,
    options: ColumnNames,
    labels: tuple[int, ...],
    trained_on: Sequence[str] | None,
    labelled: bool,
) -> tuple[int, ...]:
    if options.text_pair_column and not options.text_column:
        raise UserError("--text_pair_column needs --text_column.")
    asked = {flag: name for flag, name in vars(options).items() if name and flag != "label_column"}
    count = len(asked or trained_on or ())
    numbered = all(map(str.isdecimal, asked.values()))
    # A file to predict on may lack the header, or the label column that the numbers count.
    if asked and not labelled:
        same_names = [_by_name(table, name) for name in trained_on or ("",)]
        if None not in same_names:
            return tuple(number for number in same_names if number is not None)
        if numbered and table.width == count:
            numbers = list(map(int, asked.values()))
            return tuple(map(sorted(numbers).index, numbers))
    if asked and (labelled or table.header or numbered):
        return tuple(find_column(table, name, flag) for flag, name in asked.items())

    pairs = tables.PAIR_NAMES if count != 1 else []
    singles = [(name,) for name in tables.TEXT_NAMES] if count != 2 else []
    kinds: list[Sequence[Sequence[str]]] = [[trained_on or ("",)], pairs, singles[:1], singles]
    for kind in kinds:
        matches = [[_by_name(table, name) for name in names] for names in kind]
        whole = {tuple(n for n in found if n is not None) for found in matches if None not in found}
        if len(whole) == 1:
            return whole.pop()
    free = [number for number in range(table.width) if number not in (*labels, *table.answers)]
    guessed = [number for number in free if holds_texts(table.column(number))]
    if not labelled and table.width == (count or 1):
        guessed = free
    if len(guessed) not in ((count,) if count else (1, 2)):
        wanted = f"the {count} text(s) that the model takes" if count else "the text"
        advice = "Give --text_column"
        if _may_be_whole_lines(table, labelled) and table.separator != "\t":
            advice = "If each line is one text, give --separator=none. If not, give --text_column"
        raise UserError(
            f"{table.source}: cannot tell which columns hold {wanted}. {advice}, and "
            f"--text_pair_column for pairs. {_listing(table)}"
        )
    return tuple(guessed)


def holds_texts(cells: Sequence[str]) -> bool:
    sample = [cell for cell in cells[:: len(cells) // 2000 + 1] if cell.strip()]
    if not sample:
        return False
    words = statistics.mean(map(tables.count_words, sample))
    return words >= 8 or (words >= 2 and 2 * len(set(sample)) > len(sample))


def infer_label(table: Table, texts: tuple[int, ...]) -> int:
    names = [plain_name(name) for name in table.header or [""] * table.width]
    taken = {*texts, *label_studio.bookkeeping_columns(names)}
    others = [number for number in table.answers or range(table.width) if number not in taken]
    for known in tables.LABEL_NAMES:
        if len(named := [number for number in others if names[number] in known]) == 1:
            return named[0]
    possible = [
        number
        for number in others
        if names[number] not in tables.ID_NAMES and may_hold_labels(table.column(number))
    ]
    if len(others) == 1:
        cells = table.column(others[0])
        are_ids = names[others[0]] in tables.ID_NAMES and len(set(cells)) == len(cells)
        possible = [] if are_ids else others
    if len(possible) != 1:
        raise UserError(
            f"{table.source}: cannot tell which column holds the labels. Give --label_column. "
            + _listing(table)
        )
    return possible[0]


def may_hold_labels(cells: Sequence[str]) -> bool:
    values = [cell.strip() for cell in cells if cell.strip()]
    all_differ = len(set(values)) == len(values) > 3
    fractions = all(map(tables.is_number, values)) and not all(map(str.isdecimal, values))
    return len(set(values)) > 1 and (fractions or not all_differ) and not holds_texts(values)
