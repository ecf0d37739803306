"""Reads sources and their targets: from a table, or from two files that are aligned by line."""

import json
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bert_tf.data.examples import Examples
from bert_tf.data.rows import Source, place
from bert_tf.data.tables import columns
from bert_tf.data.tables.objects import table_of_objects
from bert_tf.data.tables.reading import is_json, read_all_lines, read_table
from bert_tf.data.tables.table import Row, Table, plain_name
from bert_tf.errors import UserError
from bert_tf.logs import get_logger
from bert_tf.tasks.generate.options import PairOptions
from bert_tf.tasks.generate.results import Example

_log = get_logger(__name__)

_PAIR_NAMES = [
    *(("source", "target"), ("src", "tgt"), ("src", "trg"), ("input", "output")),
    *(("text", "summary"), ("document", "summary"), ("article", "summary")),
    *(("article", "highlights"), ("dialogue", "summary"), ("abstract", "title")),
    *(("prompt", "response"), ("question", "answer")),
]
_TABLE_ENDINGS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_TRANSLATION = "translation"  # Hugging Face's data sets nest a text for each language in it.


def read_aligned(sources: Source, targets: Path, encoding: str | None) -> Examples[Example]:
    if not isinstance(sources, Path):
        raise UserError(f"{sources} has its targets in a column. Leave out the file {targets}.")
    both = [_lines(path, encoding) for path in (sources, targets)]
    if len(both[0]) != len(both[1]):
        raise UserError(
            f"{sources} has {len(both[0]):,} lines, but {targets} has {len(both[1]):,}. Each line "
            "of the one must belong to the same line of the other."
        )
    numbered = [(n, pair) for n, pair in enumerate(zip(*both, strict=True), 1) if any(pair)]
    for number, (source, target) in numbered:
        if not (source and target):
            empty, other = (targets, sources) if source else (sources, targets)
            raise UserError(
                f"{empty}, line {number}: it is empty, but that of {other} is not. Fill it in, or "
                "remove it from both."
            )
    if blank := len(both[0]) - len(numbered):
        _log.info("%s: passing over %d line(s) that are empty in both files.", sources, blank)
    items = [Example(source, (target,)) for _, (source, target) in numbered]
    return Examples(sources, items, [number for number, _ in numbered])


def _lines(path: Path, encoding: str | None) -> list[str]:
    lines = [line.strip() for line in read_all_lines(path, encoding)]
    while not lines[-1]:
        lines.pop()
    return lines


def read_sources(source: Source, options: PairOptions, trained_on: str | None) -> Examples[Example]:
    """Only the sources: a text a line, or the column of a table."""
    if isinstance(source, Path) and not _is_named_as_table(source):
        lines = _lines(source, options.encoding)
        if not (is_json(source, lines) or "source_column" in options.given and "\t" in lines[0]):
            return Examples(source, list(map(Example, lines)))
    table = _read_table(source, options, labelled=False, other_name=trained_on)
    if table.width == 1:
        column = 0
    elif options.source_column is not None:
        column = columns.find_column(table, str(options.source_column), "source_column")
    elif trained_on and columns.has_columns(table, trained_on):
        column = columns.find_column(table, trained_on, "source_column")
    else:
        column = _infer(table, [None])[0]
    items = [Example(" ".join(_texts(table, row, column))) for row in table.rows]
    others = [(n, table.column(c)) for c, n in enumerate(table.header or ()) if c != column]
    return Examples(source, items, other_columns=others)


def read_pairs(source: Source, options: PairOptions, flag: str) -> tuple[Examples[Example], str]:
    """Also returns the name of the sources' column. `flag` would give a file of targets."""
    advice = f"If it has a source a line, give the targets as --{flag}."
    try:
        table = _read_table(source, options, labelled=True)
    except UserError as error:
        is_plain = isinstance(source, Path) and not _is_named_as_table(source)
        raise UserError(f"{error.shell_message} {advice}") if is_plain else error from None
    if table.width == 1:
        raise UserError(f"{source} has one column. {advice}")
    asked = [
        None
        if (name := getattr(options, each)) is None
        else columns.find_column(table, str(name), each)
        for each in ("source_column", "target_column")
    ]
    chosen = _infer(table, asked)
    if chosen[0] == chosen[1]:
        raise UserError("--source_column and --target_column name the same column.")
    rows = [row for row in table.rows if row.filled]
    titles = map(table.title, chosen)
    _log.info("%s: %s rows; from column %s to %s.", source, f"{len(rows):,}", *titles)

    items = []
    for row in rows:
        sources, targets = found = [_texts(table, row, column) for column in chosen]
        if empty := [column for column, texts in zip(chosen, found, strict=True) if not texts]:
            raise UserError(f"{place(source, row.line)}: column {table.title(empty[0])} is empty.")
        is_one = options.target_lists == "sentences"
        items.append(Example(" ".join(sources), (" ".join(targets),) if is_one else tuple(targets)))
    if "target_lists" not in options.given and any(len(item.targets) > 1 for item in items):
        _log.warning(
            "%s: each item of a list of targets counts as a right output by itself. If they are "
            "the parts of one, give --target_lists=sentences.",
            source,
        )
    name = table.header[chosen[0]] if table.header else ""
    return Examples(source, items, [row.line for row in rows]), name


def _is_named_as_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(_TABLE_ENDINGS)


def _read_table(
    source: Source, options: PairOptions, labelled: bool, other_name: str | None = None
) -> Table:
    named = [str(n) for n in (options.source_column, options.target_column, other_name) if n]
    names = [name for name in named if not name.isdecimal()]
    options = options.replace(names=(*names, *(name for pair in _PAIR_NAMES for name in pair)))
    if isinstance(source, Path) and not _is_named_as_table(source):
        options = options.with_defaults(separator="tab")  # Its commas are those of sentences.
    table = read_table(source, options, labelled)
    for column, (_, example) in table.nested.items():
        if table.header and table.header[column] == _TRANSLATION and isinstance(example, dict):
            inner = [(row.line, _parsed(row.cells[column], dict) or {}) for row in table.rows]
            return table_of_objects(source, inner)
    return table


def _infer(table: Table, asked: Sequence[int | None]) -> list[int]:
    """Fills in the source's column, and the target's if there is a place for it."""
    header = list(map(plain_name, table.header or ()))
    candidates = [
        [header.index(name) for name in pair[: len(asked)]]
        for pair in _PAIR_NAMES
        if set(pair[: len(asked)]) <= set(header)
    ]
    others = [n for n in range(table.width) if n not in asked]
    if len(others) > asked.count(None):
        others = [n for n in others if columns.holds_texts(table.column(n))]
    if len(others) == asked.count(None) or (len(others) == 2 and len(asked) == 1 and not header):
        in_order = iter(others)
        candidates.append([next(in_order) if number is None else number for number in asked])
    elif None not in asked:
        return [number for number in asked if number is not None]
    for chosen in candidates:
        if all(wanted in (None, number) for wanted, number in zip(asked, chosen, strict=True)):
            return chosen
    flags = " and ".join(("--source_column", "--target_column")[: len(asked)])
    listing = ", ".join(map(table.title, range(min(table.width, 20))))
    raise UserError(f"{table.source} has the columns {listing}. Give {flags}.")


def _texts(table: Table, row: Row, column: int) -> list[str]:
    """The cell's text, or those of its list. Empty ones are left out."""
    cell = row.cells[column]
    parts = _parsed(cell, list | dict) if column in table.nested else None
    is_list = isinstance(parts, list) and all(isinstance(part, str) for part in parts)
    is_binary = isinstance(table.nested.get(column, (0, None))[1], bytes)
    if is_binary or not (parts is None or is_list):
        raise UserError(
            f"{place(table.source, row.line)}: column {table.title(column)} holds "
            f"{reprlib.repr(parts or cell)}, which is neither a text nor a list of texts."
        )
    return [text.strip() for text in ([cell] if parts is None else parts) if text.strip()]


def _parsed(cell: str, kinds: Any) -> Any:
    """A table keeps lists and objects as JSON. None if the cell is not one of these kinds."""
    try:
        value = json.loads(cell)
    except ValueError:
        return None
    return value if isinstance(value, kinds) else None
