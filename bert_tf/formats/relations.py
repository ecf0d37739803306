"""A relation model's example, and how one is made of a text with <e1> and <e2>."""

import dataclasses
import re
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.formats.annotation_tools import find_layout
from bert_tf.formats.annotations import Wanted, read_file, spans_fields
from bert_tf.formats.columns import ID, LABEL, TEXT, ColumnNames, find_columns, with_names
from bert_tf.formats.labels import usual_spellings
from bert_tf.formats.records import is_binary, read_all_lines, read_objects, read_table
from bert_tf.formats.sources import Examples, Source, place
from bert_tf.formats.spans import Annotation, Span, trimmed
from bert_tf.formats.table import Table, table_of_objects
from bert_tf.tasks.relate.training import RelationDataOptions

MARKERS = ("<e1>", "</e1>", "<e2>", "</e2>")
MARKER = re.compile("(?i:</?e[12]>)")


@dataclasses.dataclass(frozen=True)
class Passage(Annotation):
    """Any two of `spans` may be related, unless it is `marked`: then they are e1 and e2.

    `marked` is the text with its tags, and `label` that pair's class, if it is known. `scores` has
    a tagger's confidence in each span.
    """

    marked: str | None = None
    label: str | None = None
    scores: tuple[float, ...] = ()


def from_marked(marked: str, where: str) -> Passage:
    """The offsets are those of the text without its tags."""
    places: dict[str, list[int]] = {tag: [] for tag in MARKERS}
    removed = 0
    for match in MARKER.finditer(marked):
        places[match[0].lower()].append(match.start() - removed)
        removed += len(match[0])
    for tag, found in places.items():
        if len(found) != 1:
            raise UserError(
                f"{where}: {reprlib.repr(marked)} has {len(found) or 'no'} {tag}. Put <e1> and "
                "</e1> round one span, and <e2> and </e2> round another, or give the entities."
            )
    text, spans = MARKER.sub("", marked), []
    for opening, closing in (MARKERS[:2], MARKERS[2:]):
        if (span := trimmed(text, Span(places[opening][0], places[closing][0]))) is None:
            raise UserError(f"{where}: no text stands between {opening} and {closing}. Mend it.")
        spans.append(span)
    return Passage(text, tuple(spans), marked=marked)


# JOINED: Reads relations: SemEval's, OpenNRE's and TACRED's layouts, marked texts, and tools'
# exports.

_log = get_logger(__name__)

SEMEVAL_SENTENCE = re.compile(r'\s*(\d+)\s+"([^\t]*)"\s*')
_RELATION = LABEL.replace(names=("relation|关系", *LABEL.names))


def read_passages(
    source: Source, options: RelationDataOptions, labelled: bool, known_labels: Sequence[str] = ()
) -> Examples[Passage]:
    """The labels of marked pairs come back in their usual spelling."""
    passages = _read(source, options, labelled)
    usual = usual_spellings(filter(None, (each.label for each in passages)), source, known_labels)
    spelt = [dataclasses.replace(each, label=each.label and usual[each.label]) for each in passages]
    return Examples(source, spelt)


def _read(source: Source, options: RelationDataOptions, labelled: bool) -> list[Passage]:
    records = read_objects(source, options.encoding) or []
    if isinstance(source, Path) and not (records or is_binary(source)):
        lines = read_all_lines(source, options.encoding)
        if is_semeval(lines):
            return read_semeval(source, lines, labelled)
    if any(_located_pair(fields) for _, fields in records):
        marked = [(line, with_marked_text(fields, place(source, line))) for line, fields in records]
        return _read_marked(table_of_objects(source, marked), options, labelled)
    columns = ColumnNames.of(options)
    objects = [fields for _, fields in records]
    layout = find_layout(objects, spans_fields(columns)) or find_layout(objects)
    if layout is None:
        known = with_names(options, [TEXT.asked(options), _RELATION.asked(options)])
        return _read_marked(read_table(source, known, labelled), options, labelled)
    wanted: Wanted = "links" if labelled else "spans"
    found = read_file(source, records, layout, wanted, labelled, columns, options.offsets)
    passages = [Passage(**vars(each)) for each in found]
    spans, links = (sum(len(getattr(each, n)) for each in passages) for n in ("spans", "links"))
    _log.info("%s: %d texts, %d spans, %d relations.", source, len(passages), spans, links)
    if not spans:
        raise UserError(f"{source} has no spans to relate. Have a tagger find them first.")
    _warn_of_bare_words(source, passages)
    return passages


def _warn_of_bare_words(source: Source, passages: Sequence[Passage]) -> None:
    labels = [span.label for passage in passages for span in passage.spans]
    if any(labels) and not all(labels):
        _log.warning(
            "%s: %d span(s) have no type. A tagger will not propose them, and a word that became a "
            "span only by being related flatters the score. Give them a type.",
            source,
            labels.count(""),
        )


def is_semeval(lines: Sequence[str]) -> bool:
    first = next(filter(str.strip, lines), "")
    return bool(SEMEVAL_SENTENCE.fullmatch(first)) and any(map(MARKER.search, lines))


def read_semeval(path: Path, lines: Sequence[str], labelled: bool) -> list[Passage]:
    """A record is an id with a quoted sentence, its label, and a comment, on a line each."""
    passages: list[Passage] = []
    for number, line in enumerate(lines, 1):
        if sentence := SEMEVAL_SENTENCE.fullmatch(line):
            passage = from_marked(sentence[2], f"{place(path, number)}, id {sentence[1]}")
            passages.append(dataclasses.replace(passage, line=number, fields={"id": sentence[1]}))
        elif line.strip() and not line.lstrip().startswith("Comment:"):
            if passages[-1].label is not None or MARKER.search(line):
                raise UserError(
                    f"{place(path, number)}: this is neither a number with a quoted sentence, nor "
                    "the label or the comment of the one before. Mend it."
                )
            passages[-1] = dataclasses.replace(passages[-1], label=line.strip())
    _log.info("%s: %s sentences in SemEval's layout.", path, f"{len(passages):,}")
    if not labelled:
        return [dataclasses.replace(each, label=None) for each in passages]
    return _with_labels_checked(path, passages)


def read_marked_line(line: str, where: str) -> Passage:
    """It may be a line of SemEval's test file."""
    sentence = SEMEVAL_SENTENCE.fullmatch(line)
    return from_marked(sentence[2] if sentence else line, where)


def semeval_id(line: str) -> str | None:
    sentence = SEMEVAL_SENTENCE.fullmatch(line)
    return sentence[1] if sentence else None


def _located_pair(record: dict[str, Any]) -> list[Any]:
    """The start and the end of each span, if the record has OpenNRE's or TACRED's layout."""
    if all(isinstance(record.get(end), dict) and "pos" in record[end] for end in "ht"):
        return [record[end]["pos"] for end in "ht"]
    pair: list[Any] = [
        [record.get(f"{end}_start"), record.get(f"{end}_end")] for end in ("subj", "obj")
    ]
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


def _read_marked(table: Table, options: RelationDataOptions, labelled: bool) -> list[Passage]:
    source, text, relation = table.source, TEXT.asked(options), _RELATION.asked(options)
    roles = [
        text.replace(given=text.given or _marked_column(table)),
        relation if labelled else _RELATION.optional,
        ID,
    ]
    texts, labels, ids = find_columns(table, roles)
    table.check_cells([], labels if labelled else [])
    carried = [] if labelled else table.other_columns([texts, ids])
    carried += [("id", table.column(number)) for number in ids]
    passages = [
        dataclasses.replace(
            from_marked(marked, place(source, row.line)),
            line=row.line,
            fields={name: cells[number] for name, cells in carried},
            label=row.cells[labels[0]].strip() if labelled else None,
        )
        for number, (row, marked) in enumerate(zip(table.rows, table.texts(texts), strict=True))
        if row.filled
    ]
    return _with_labels_checked(source, passages) if labelled else passages


def _marked_column(table: Table) -> str:
    marked = [n for n in range(table.width) if any(map(MARKER.search, table.column(n)))]
    if not marked:
        raise UserError(
            f"{place(table.source, table.rows[0].line)}: no text here or below has <e1> and <e2> "
            "round two spans. Mark them so, or give an export with entities and relations."
        )
    if len(marked) > 1:
        titles = " and ".join(map(table.title, marked))
        raise UserError(f"{table.source} has marked texts in {titles}. Give --text_column.")
    return str(marked[0])


def _with_labels_checked(source: Source, passages: list[Passage]) -> list[Passage]:
    for passage in passages:
        if not passage.label:
            raise UserError(f"{place(source, passage.line)}: the sentence has no label. Add it.")
    return passages
