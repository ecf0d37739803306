"""Reads sources and their targets: from a table, or from two files that are aligned by line."""

import dataclasses
import operator
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from more_itertools import rstrip

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, group, option
from bert_tf.formats.columns import TITLE_NAMES, Column, Role, find_columns
from bert_tf.formats.records import Records
from bert_tf.formats.sources import Examples, Rows, Source, may_be_plain_text, source_location
from bert_tf.formats.table import Columns, Row, Table, TableOptions

_log = get_logger(__name__)

_SOURCE_NAMES = (
    "(source|src|input)(text|sentence)?",
    "text|document|article|dialogue|abstract|prompt|question",
)
_TARGET_NAMES = (
    "(target|tgt|trg|output)(text|sentence)?",
    "summary|highlights|response|completion|answer|translation",
    f"headline|{TITLE_NAMES}",
)
_LANGUAGE_NAMES = (
    "en|de|zh|fr|es|it|pt|nl|ru|ja|ko|ar|eng|deu|fra|spa|zho",
    "english|german|chinese|french|spanish|englisch|deutsch|英文|中文",
)
_SOURCE = Role("the source", "text", "source_column", _SOURCE_NAMES)
_TARGET = Role("the target", "text", "target_column", _TARGET_NAMES, is_input=False)
# Its names show a header, but not which way to translate.
_LANGUAGE = Role("a language", "text", None, _LANGUAGE_NAMES)
_MARKUP = re.compile(r"<(\?xml|(src|ref|tst)set|seg|doc|tmx|xliff|talkid)\b[^>]*>", re.IGNORECASE)
_MOST_INCOMPLETE = 0.1  # The share of pairs. More suggests that the two sides do not match.


class SourceTargets(NamedTuple):
    """A text to read, and each right output for it."""

    source: str
    targets: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParallelOptions(Options):
    """Which columns of a table hold the sources and their targets."""

    source_column: Column | None = option(
        None, "The column of the text to read. By default it is inferred."
    )
    target_column: Column | None = option(None, "The column of the text to write.")
    target_lists: Literal["alternatives", "sentences"] | None = option(
        None,
        "Where a target is a list: alternatives takes each item for a right output, and "
        "sentences joins the items into one.",
    )
    table: TableOptions = group(TableOptions)


def read_pairs(
    source: Source, options: ParallelOptions, flag: str
) -> tuple[Examples[SourceTargets], str]:
    """Reads a table, and names its column of sources. `flag` would give a file of targets."""
    advice = f"If it has a source a line, give the targets as --{flag}."
    roles = [_SOURCE.asked(options), _TARGET.asked(options)]
    try:
        table = _table(Records(source, options.table.encoding), options.table, roles, labelled=True)
    except UserError as error:
        if may_be_plain_text(source):
            raise UserError(f"{error.shell_message} {advice}") from None
        raise
    if table.width == 1:
        raise UserError(f"{source} has one column. {advice}")
    source_columns, target_columns = find_columns(table, roles)
    is_one_target = options.target_lists == "sentences" or len(target_columns) > 1
    pairs = []
    for row in table.without_empty_rows().rows:
        targets = _texts(table, row, target_columns)
        if is_one_target and targets:
            targets = [" ".join(targets)]
        if len(targets) > 1 and not options.target_lists:
            raise UserError(
                f"{table.where(row)}: the target is a list. If each item is a right output, give "
                "--target_lists=alternatives; if they are parts of one, --target_lists=sentences."
            )
        text = " ".join(_texts(table, row, source_columns))
        pairs.append((row.line, SourceTargets(text, tuple(targets))))
    return _complete_pairs(pairs, source, source), table.name(source_columns)


def read_aligned(sources: Source, targets: Path, encoding: str | None) -> Examples[SourceTargets]:
    """Reads two files, of which each line of the one belongs to the same line of the other."""
    if isinstance(sources, Rows):
        raise UserError(f"{sources} has its targets in a column. Leave out the file {targets}.")
    both = [_lines(Records(path, encoding)) for path in (sources, targets)]
    if len(both[0]) != len(both[1]):
        both = [list(rstrip(lines, operator.not_)) for lines in both]
    if len(both[0]) != len(both[1]):
        raise UserError(
            f"{sources} has {len(both[0]):,} lines, but {targets} has {len(both[1]):,}. Each line "
            "of the one must belong to the same line of the other."
        )
    lines = enumerate(zip(*both, strict=True), 1)
    pairs = [(n, SourceTargets(s, (t,) if t else ())) for n, (s, t) in lines if s or t]
    if blank := len(both[0]) - len(pairs):
        _log.info("%s: passing over %d line(s) that are empty in both files.", sources, blank)
    return _complete_pairs(pairs, sources, targets)


def read_sources(
    source: Source, options: ParallelOptions, trained_on: str | None
) -> Examples[SourceTargets]:
    """Reads only sources: a text a line, or a table's column, which was `trained_on` by name."""
    records = Records(source, options.table.encoding)
    if may_be_plain_text(source):
        lines = list(rstrip(_lines(records), operator.not_))
        if records.objects is None and "\t" not in lines[0]:
            return Examples(source, list(map(SourceTargets, lines)))
    roles = [_SOURCE.asked(options).replace(stored=trained_on), _TARGET.optional]
    table = _table(records, options.table, roles, labelled=False)
    columns = (0,) if table.width == 1 else find_columns(table, roles)[0]
    items = [SourceTargets(" ".join(_texts(table, row, columns))) for row in table.rows]
    return Examples(source, items, other_columns=table.other_columns([columns]))


def _lines(records: Records) -> list[str]:
    """The stripped lines of a plain text. XML, in which test sets often come, is refused."""
    lines = [line.strip() for line in records.lines]
    for number, line in enumerate(lines[:20], 1):
        if _MARKUP.match(line):
            raise UserError(
                f"{records.source}, line {number}: this is markup, whose tags would be taken for "
                "text. Save only its segments, one a line."
            )
    return lines


def _complete_pairs(
    pairs: Sequence[tuple[int, SourceTargets]], sources: Source, targets: Source
) -> Examples[SourceTargets]:
    """Leaves out the few pairs with an empty side. Each pair comes with its line."""
    kept = [(line, pair) for line, pair in pairs if all(pair)]
    if count := len(pairs) - len(kept):
        line, pair = next((line, pair) for line, pair in pairs if not all(pair))
        side, source = ("target", targets) if pair.source else ("source", sources)
        found = f"{source_location(source, line)}: the {side} is empty"
        if count > _MOST_INCOMPLETE * len(pairs):
            raise UserError(
                f"{found}. {count:,} of {len(pairs):,} pairs have an empty side, too many to "
                "leave out. Fill them in, or remove them."
            )
        _log.warning("%s. Leaving out %d pair(s) with an empty side.", found, count)
    return Examples(sources, [pair for _, pair in kept], [line for line, _ in kept])


def _table(records: Records, options: TableOptions, roles: Sequence[Role], labelled: bool) -> Table:
    if may_be_plain_text(records.source) and options.separator is None:
        options = options.replace(separator="tab")  # Its commas are those of sentences.
    table = records.table(options, [*roles, _LANGUAGE], labelled)
    # Hugging Face's data sets nest a text for each language in one field.
    inner = [(row.line, (row.fields or {}).get("translation")) for row in table.rows]
    if not any(isinstance(texts, dict) for _, texts in inner):
        return table
    return Table.of_objects(table.source, [(n, t if isinstance(t, dict) else {}) for n, t in inner])


def _texts(table: Table, row: Row, columns: Columns) -> list[str]:
    """The texts in a row's cells, each of which may list several."""
    listed = (table.listed_texts(row, number, table.value(row, number)) for number in columns)
    return [text.strip() for texts in listed for text in texts]
