"""Reads sources and their targets: from a table, or from two files that are aligned by line."""

import json
import re
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.formats.columns import TITLE_NAMES, Columns, Role, find_columns, with_names
from bert_tf.formats.delimited import is_named_as_table
from bert_tf.formats.records import is_json, read_all_lines, read_table
from bert_tf.formats.sources import Examples, Source, place
from bert_tf.formats.table import Row, Table, table_of_objects

if TYPE_CHECKING:
    from bert_tf.tasks.generate.training import PairOptions

_log = get_logger(__name__)

_SOURCE = Role(
    "the source",
    "text",
    "source_column",
    (
        "(source|src|input)(text|sentence)?",
        "text|document|article|dialogue|abstract|prompt|question",
    ),
)
_TARGET = Role(
    "the target",
    "text",
    "target_column",
    (
        "(target|tgt|trg|output)(text|sentence)?",
        "summary|highlights|response|completion|answer|translation",
        f"headline|{TITLE_NAMES}",
    ),
    is_input=False,
)
# They show a header, but not which way to translate.
_LANGUAGES = (
    "en|de|zh|fr|es|it|pt|nl|ru|ja|ko|ar|eng|deu|fra|spa|zho|english|german|chinese|french|spanish"
    "|englisch|deutsch|英文|中文"
)
_TRANSLATION = "translation"  # Hugging Face's data sets nest a text for each language in it.
_MARKUP = re.compile(r"<(\?xml|(src|ref|tst)set|seg|doc|tmx|xliff|talkid)\b[^>]*>", re.IGNORECASE)
_MOST_INCOMPLETE = 0.1  # The share of pairs. More suggests that the two sides do not match.


class SourceTargets(NamedTuple):
    """Each of `targets` is a right output."""

    source: str
    targets: tuple[str, ...] = ()


def read_aligned(sources: Source, targets: Path, encoding: str | None) -> Examples[SourceTargets]:
    if not isinstance(sources, Path):
        raise UserError(f"{sources} has its targets in a column. Leave out the file {targets}.")
    both = [_lines(path, encoding) for path in (sources, targets)]
    if len(both[0]) != len(both[1]):
        both = list(map(_without_blank_end, both))
    if len(both[0]) != len(both[1]):
        raise UserError(
            f"{sources} has {len(both[0]):,} lines, but {targets} has {len(both[1]):,}. Each line "
            "of the one must belong to the same line of the other."
        )
    pairs = enumerate(zip(*both, strict=True), 1)
    numbered = [(n, SourceTargets(s, (t,) if t else ())) for n, (s, t) in pairs if s or t]
    if blank := len(both[0]) - len(numbered):
        _log.info("%s: passing over %d line(s) that are empty in both files.", sources, blank)
    return _complete_pairs(numbered, sources, targets)


def _lines(path: Path, encoding: str | None) -> list[str]:
    lines = [line.strip() for line in read_all_lines(path, encoding)]
    for number, line in enumerate(lines[:20], 1):
        if _MARKUP.match(line):
            raise UserError(
                f"{place(path, number)}: this is markup, whose tags would be taken for text. Save "
                "only its segments, one a line."
            )
    return lines


def _without_blank_end(lines: list[str]) -> list[str]:
    return lines[: max(number for number, line in enumerate(lines, 1) if line)]


def _complete_pairs(
    numbered: Sequence[tuple[int, SourceTargets]], sources: Source, targets: Source
) -> Examples[SourceTargets]:
    """Leaves out the few pairs with an empty side. Each comes with its line."""
    kept = [(line, pair) for line, pair in numbered if pair.source and pair.targets]
    if count := len(numbered) - len(kept):
        line, pair = next((n, each) for n, each in numbered if not (each.source and each.targets))
        side, source = ("target", targets) if pair.source else ("source", sources)
        found = f"{place(source, line)}: the {side} is empty"
        if count > _MOST_INCOMPLETE * len(numbered):
            raise UserError(
                f"{found}. {count:,} of {len(numbered):,} pairs have an empty side, too many to "
                "leave out. Fill them in, or remove them."
            )
        _log.warning("%s. Leaving out %d pair(s) with an empty side.", found, count)
    return Examples(sources, [pair for _, pair in kept], [line for line, _ in kept])


def read_sources(
    source: Source, options: "PairOptions", trained_on: str | None
) -> Examples[SourceTargets]:
    """Only the sources: a text a line, or the column of a table."""
    if isinstance(source, Path) and not is_named_as_table(source):
        lines = _without_blank_end(_lines(source, options.encoding))
        if not (is_json(source, lines) or "\t" in lines[0]):
            return Examples(source, list(map(SourceTargets, lines)))
    roles = [_SOURCE.asked(options).replace(stored=trained_on), _TARGET.optional]
    table = _read_table(source, options, roles, labelled=False)
    columns = (0,) if table.width == 1 else find_columns(table, roles)[0]
    items = [SourceTargets(" ".join(_texts(table, row, columns))) for row in table.rows]
    return Examples(source, items, other_columns=table.other_columns([columns]))


def read_pairs(
    source: Source, options: "PairOptions", flag: str
) -> tuple[Examples[SourceTargets], str]:
    """Also returns the name of the sources' column. `flag` would give a file of targets."""
    advice = f"If it has a source a line, give the targets as --{flag}."
    roles = [_SOURCE.asked(options), _TARGET.asked(options)]
    try:
        table = _read_table(source, options, roles, labelled=True)
    except UserError as error:
        is_plain = isinstance(source, Path) and not is_named_as_table(source)
        raise UserError(f"{error.shell_message} {advice}") if is_plain else error from None
    if table.width == 1:
        raise UserError(f"{source} has one column. {advice}")
    source_columns, target_columns = find_columns(table, roles)
    is_one_target = options.target_lists == "sentences" or len(target_columns) > 1
    numbered = []
    for row in (row for row in table.rows if row.filled):
        targets = _texts(table, row, target_columns)
        if is_one_target and targets:
            targets = [" ".join(targets)]
        if len(targets) > 1 and "target_lists" not in options.given:
            raise UserError(
                f"{place(source, row.line)}: the target is a list. If each item is a right output, "
                "give --target_lists=alternatives; if they are parts of one, "
                "--target_lists=sentences."
            )
        text = " ".join(_texts(table, row, source_columns))
        numbered.append((row.line, SourceTargets(text, tuple(targets))))
    return _complete_pairs(numbered, source, source), table.name(source_columns)


def _read_table(
    source: Source, options: "PairOptions", roles: Sequence[Role], labelled: bool
) -> Table:
    if isinstance(source, Path) and not is_named_as_table(source):
        options = options.with_defaults(separator="tab")  # Its commas are those of sentences.
    table = read_table(source, with_names(options, roles, _LANGUAGES), labelled)
    for column, (_, example) in table.nested.items():
        if table.header and table.header[column] == _TRANSLATION and isinstance(example, dict):
            inner = [(row.line, _parsed(row.cells[column], dict) or {}) for row in table.rows]
            return table_of_objects(source, inner)
    return table


def _texts(table: Table, row: Row, columns: Columns) -> list[str]:
    return [text for column in columns for text in _texts_in_cell(table, row, column)]


def _texts_in_cell(table: Table, row: Row, column: int) -> list[str]:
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
