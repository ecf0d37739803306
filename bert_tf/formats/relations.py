"""Reads relations: SemEval's, OpenNRE's and TACRED's layouts, marked texts, and tools' exports."""

import dataclasses
import re
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, group, option
from bert_tf.formats.annotations import Wanted, read_annotations
from bert_tf.formats.columns import ID, LABEL, TEXT, Column, find_columns
from bert_tf.formats.labels import usual_spellings
from bert_tf.formats.records import Records
from bert_tf.formats.sources import Examples, Source, source_location
from bert_tf.formats.spans import Annotation, Offsets, Span, offsets_option, trimmed
from bert_tf.formats.table import Table, TableOptions

_log = get_logger(__name__)

MARKERS = ("<e1>", "</e1>", "<e2>", "</e2>")
MARKER = re.compile("(?i:</?e[12]>)")
SEMEVAL_SENTENCE = re.compile(r'\s*(\d+)\s+"([^\t]*)"\s*')
_RELATION = LABEL.replace(names=("relation|关系", *LABEL.names))


@dataclasses.dataclass(frozen=True)
class Passage(Annotation):
    """A relation model's example. Any two of its spans may be related, unless they are marked."""

    marked: str | None = None  # The text with <e1> and <e2> round its only two spans.
    label: str | None = None  # That pair's class, if it is known.
    scores: tuple[float, ...] = ()  # A tagger's confidence in each span.


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelationDataOptions(Options):
    """Where a file has its texts, and their relations or spans."""

    text_column: Column | None = option(
        None, "The text's column or field, by name or by number from 0. By default it is inferred."
    )
    label_column: Column | None = option(
        None, "A table's column of relations, or a record's field of spans. By default inferred."
    )
    offsets: Offsets = offsets_option()
    table: TableOptions = group(TableOptions)


def read_passages(
    source: Source, options: RelationDataOptions, labelled: bool, known_labels: Sequence[str] = ()
) -> Examples[Passage]:
    """Reads passages in any layout. The labels of marked pairs come back in one spelling."""
    passages = _passages(Records(source, options.table.encoding), options, labelled)
    for each in passages:
        if labelled and each.marked and not each.label:
            where = source_location(source, each.line)
            raise UserError(f"{where}: the sentence has no label. Add it.")
    usual = usual_spellings(filter(None, (each.label for each in passages)), source, known_labels)
    spelt = [dataclasses.replace(each, label=each.label and usual[each.label]) for each in passages]
    return Examples(source, spelt)


def _passages(records: Records, options: RelationDataOptions, labelled: bool) -> list[Passage]:
    source, objects = records.source, records.objects or []
    lines = records.lines if records.objects is None and not records.is_workbook else []
    if semeval_id(next(filter(str.strip, lines), "")) and any(map(MARKER.search, lines)):
        return _read_semeval(records.path, lines, labelled)
    if any(_located_pair(fields) for _, fields in objects):
        marked = [(n, with_marked_text(each, source_location(source, n))) for n, each in objects]
        return _read_marked(Table.of_objects(source, marked), options, labelled)
    wanted: Wanted = "links" if labelled else "spans"
    if (found := read_annotations(source, objects, options, wanted, labelled)) is None:
        roles = [TEXT.asked(options), _RELATION.asked(options)]
        return _read_marked(records.table(options.table, roles, labelled), options, labelled)
    types = [span.label for each in found for span in each.spans]
    links = sum(len(each.links) for each in found)
    _log.info("%s: %d texts, %d spans, %d relations.", source, len(found), len(types), links)
    if not types:
        raise UserError(f"{source} has no spans to relate. Have a tagger find them first.")
    if any(types) and not all(types):
        _log.warning(
            "%s: %d span(s) have no type. A tagger will not propose them, and a word that became a "
            "span only by being related flatters the score. Give them a type.",
            source,
            types.count(""),
        )
    return [Passage(**vars(each)) for each in found]


# Texts with <e1> and <e2>.


def from_marked(marked: str, where: str) -> Passage:
    """The passage of a marked text. Its offsets are those of the text without the markers."""
    places: dict[str, list[int]] = {marker: [] for marker in MARKERS}
    removed = 0
    for match in MARKER.finditer(marked):
        places[match[0].lower()].append(match.start() - removed)
        removed += len(match[0])
    for marker, found in places.items():
        if len(found) != 1:
            raise UserError(
                f"{where}: {reprlib.repr(marked)} has {len(found) or 'no'} {marker}. Put <e1> and "
                "</e1> round one span, and <e2> and </e2> round another, or give the entities."
            )
    text, spans = MARKER.sub("", marked), []
    for opening, closing in (MARKERS[:2], MARKERS[2:]):
        if (span := trimmed(text, Span(places[opening][0], places[closing][0]))) is None:
            raise UserError(f"{where}: no text stands between {opening} and {closing}. Mend it.")
        spans.append(span)
    return Passage(text, tuple(spans), marked=marked)


def _read_marked(table: Table, options: RelationDataOptions, labelled: bool) -> list[Passage]:
    """Reads a table of marked texts. One without labels keeps its other cells, to hand back."""
    text = TEXT.replace(given=TEXT.asked(options).given or _marked_column(table))
    relation = _RELATION.asked(options) if labelled else _RELATION.optional
    texts, labels, ids = find_columns(table, [text, relation, ID])
    table.check_cells((), labels if labelled else ())
    carried = [] if labelled else table.other_columns([texts, ids])
    carried += [("id", table.column(number)) for number in ids]
    return [
        dataclasses.replace(
            from_marked(marked, table.where(row)),
            line=row.line,
            fields={name: cells[number] for name, cells in carried},
            label=row.cells[labels[0]].strip() if labelled else None,
        )
        for number, (row, marked) in enumerate(zip(table.rows, table.texts(texts), strict=True))
        if row.filled
    ]


def _marked_column(table: Table) -> str:
    marked = [n for n in range(table.width) if any(map(MARKER.search, table.column(n)))]
    if not marked:
        raise UserError(
            f"{table.where(table.rows[0])}: no text here or below has <e1> and <e2> round two "
            "spans. Mark them so, or give an export with entities and relations."
        )
    if len(marked) > 1:
        titles = " and ".join(map(table.title, marked))
        raise UserError(f"{table.source} has marked texts in {titles}. Give --text_column.")
    return str(marked[0])


# SemEval's layout: an id with a quoted sentence, its label, and a comment, on a line each.


def read_marked_line(line: str, where: str) -> Passage:
    """The passage of a marked text, or of a line of SemEval's test file."""
    sentence = SEMEVAL_SENTENCE.fullmatch(line)
    return from_marked(sentence[2] if sentence else line, where)


def semeval_id(line: str) -> str | None:
    sentence = SEMEVAL_SENTENCE.fullmatch(line)
    return sentence[1] if sentence else None


def _read_semeval(path: Path, lines: Sequence[str], labelled: bool) -> list[Passage]:
    passages: list[Passage] = []
    for number, line in enumerate(lines, 1):
        if own_id := semeval_id(line):
            passage = read_marked_line(line, f"{path}, line {number}, id {own_id}")
            passages.append(dataclasses.replace(passage, line=number, fields={"id": own_id}))
        elif line.strip() and not line.lstrip().startswith("Comment:"):
            if passages[-1].label is not None or MARKER.search(line):
                raise UserError(
                    f"{path}, line {number}: this is neither a number with a quoted sentence, nor "
                    "the label or the comment of the one before. Mend it."
                )
            passages[-1] = dataclasses.replace(passages[-1], label=line.strip())
    _log.info("%s: %s sentences in SemEval's layout.", path, f"{len(passages):,}")
    return passages if labelled else [dataclasses.replace(each, label=None) for each in passages]


# OpenNRE's and TACRED's layouts, which locate a pair by its offsets.


def _located_pair(record: dict[str, Any]) -> list[Any]:
    """The start and the end of each span, if the record has OpenNRE's or TACRED's layout."""
    if all(isinstance(record.get(end), dict) and "pos" in record[end] for end in "ht"):
        return [record[end]["pos"] for end in "ht"]
    pair: Any = [[record.get(f"{end}_start"), record.get(f"{end}_end")] for end in ("subj", "obj")]
    if not all(isinstance(number, int) for span in pair for number in span):
        return []
    return [[start, last + 1] for start, last in pair]  # TACRED names a span's last word.


def with_marked_text(record: dict[str, Any], where: str) -> dict[str, Any]:
    """Gives a record that locates its pair a `text` with <e1> and <e2>. Others stay as they are.

    The offsets count the words of `token`, or else the characters of `text`.
    """
    if not (pair := _located_pair(record)):
        return record
    words = record.get("token", record.get("tokens"))
    units = list(map(str, words if isinstance(words, list) else str(record.get("text", ""))))
    for span, opening, closing in zip(pair, MARKERS[::2], MARKERS[1::2], strict=True):
        is_span = isinstance(span, list) and [type(number) for number in span] == [int, int]
        if not (is_span and 0 <= span[0] < span[1] <= len(units)):
            raise UserError(f"{where}: {span!r:.40} is not a span of its token or text. Mend it.")
        units[span[0]] = opening + units[span[0]]
        units[span[1] - 1] += closing
    return {**record, "text": (" " if isinstance(words, list) else "").join(units)}
