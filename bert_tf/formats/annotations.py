"""A record's spans and relations as it states them, before they are held against its text."""

import collections
import contextlib
import dataclasses
import functools
import numbers
import re
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from bert_tf.base.errors import UserError
from bert_tf.base.files import split_commas
from bert_tf.base.logs import get_logger
from bert_tf.formats import annotation_tools, spans
from bert_tf.formats.annotation_tools import Fields, is_task
from bert_tf.formats.columns import ColumnNames
from bert_tf.formats.sources import Source, place
from bert_tf.formats.spans import Annotation, Layout, Link, Span, trimmed

_REFUSED = ("reject", "ignore")


class StatedSpan(NamedTuple):
    """Its offsets may count UTF-16 units. Some tools also give the `text` between them."""

    start: int
    end: int
    label: str
    text: str | None = None
    id: str | None = None
    number: int | None = None  # Its place in the record's list.


class StatedLink(NamedTuple):
    head: StatedSpan
    tail: StatedSpan
    label: str


def is_refused(fields: Any) -> bool:
    """Prodigy notes its user's answer in each record, and some recipes in each span."""
    return isinstance(fields, Mapping) and fields.get("answer") in _REFUSED


def read_spans(items: Any, where: str) -> list[StatedSpan]:
    """A span with several labels becomes one for each."""
    spans = []
    for number, item in enumerate(as_list(items, "spans", where)):
        if is_refused(item):
            continue
        fields = item if isinstance(item, Mapping) else {}
        if isinstance(item, list | tuple) and len(item) in (2, 3):
            fields = dict(zip(("start", "end", "label"), item, strict=False))
        start, end = _offsets(fields, item, where)
        text, span_id = fields.get("text"), fields.get("id")
        labels = fields.get("labels") or [fields.get("label", fields.get("type"))]
        spans += [
            StatedSpan(
                start,
                end,
                _name(label),
                text if isinstance(text, str) else None,
                None if span_id is None else str(span_id),
                number,
            )
            for label in (labels if isinstance(labels, list) else [labels])
        ]
    return spans


def _offsets(fields: Mapping[str, Any], item: Any, where: str) -> tuple[int, int]:
    start, end = (fields.get(name, fields.get(f"{name}_offset")) for name in ("start", "end"))
    if not (_is_whole(start) and _is_whole(end)):
        raise UserError(
            f"{where}: {reprlib.repr(item)} is not a span. Give [start, end, label], with whole "
            "numbers for the offsets."
        )
    return int(start), int(end)


def _is_whole(number: Any) -> bool:
    """A data frame turns whole numbers into floats."""
    is_number = isinstance(number, numbers.Integral | float) and not isinstance(number, bool)
    return is_number and number % 1 == 0


def _name(label: Any) -> str:
    return "" if label is None else " ".join(str(label).encode(errors="replace").decode().split())


def as_list(items: Any, what: str, where: str) -> Sequence[Any]:
    if not isinstance(items, list | tuple | None):
        raise UserError(f"{where}: the {what} must be a list, not {reprlib.repr(items)}.")
    return items or ()


def read_links(items: Any, spans: Sequence[StatedSpan], where: str) -> list[StatedLink]:
    """A relation names its ends by id, by their offsets, or by their number in `spans`."""
    known = {key: span for span in reversed(spans) for key in (span.id, span[:2], span.number)}
    links = []
    for item in as_list(items, "relations", where):
        if is_refused(item):
            continue
        if isinstance(item, list | tuple) and len(item) == 3:
            ends = [known.get(number) if _is_whole(number) else None for number in item[:2]]
            label = item[2]
        elif isinstance(item, Mapping):
            ends, label = _ends(item, known, where), item.get("label", item.get("type"))
        else:
            ends, label = [], None
        if not ends or not _name(label):
            raise UserError(
                f"{where}: {reprlib.repr(item)} is not a relation. Give from_id, to_id and type."
            )
        head, tail = ends
        if head is None or tail is None:
            raise UserError(
                f"{where}: the {'head' if head is None else 'tail'} of the relation "
                f"{_name(label)!r} is not among the record's spans. Add it, or remove the relation."
            )
        links.append(StatedLink(head, tail, _name(label)))
    return links


def _ends(
    relation: Mapping[str, Any], known: Mapping[Any, StatedSpan], where: str
) -> list[StatedSpan | None]:
    if "from_id" in relation and "to_id" in relation:
        return [known.get(str(relation[name])) for name in ("from_id", "to_id")]
    names = ("head_span", "child_span") if "head_span" in relation else ("head", "tail")
    if not all(isinstance(relation.get(name), Mapping) for name in names):
        return []
    ends = []
    for name in names:
        offsets = _offsets(relation[name], relation[name], where)
        # In Prodigy an arrow may also start or end at a bare word.
        is_bare = name.endswith("_span") and not relation[name].get("label")
        ends.append(known.get(offsets, StatedSpan(*offsets, "") if is_bare else None))
    return ends


# JOINED: Tells whether offsets count characters, or units of UTF-16 as programs in a browser do.

_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")
_DECISIVE = 10


def votes_for_utf16(spans: Sequence[tuple[str, StatedSpan]]) -> list[int]:
    """For each span whose place depends on the unit: 1 if UTF-16 fits better, -1 if worse, or 0."""
    certain, doubtful = set(), []
    for text, span in spans:
        if not text.isascii() and _TWO_UNITS.search(text, 0, span.end):
            doubtful.append((text, span))
        else:
            certain.add(text[span.start : span.end])
    votes = []
    for text, span in doubtful:
        lead = _fit(text, span, True, certain) - _fit(text, span, False, certain)
        votes.append((lead > 0) - (lead < 0))
    return votes


def in_characters(text: str, span: StatedSpan, utf16: bool) -> tuple[int, int] | None:
    """None if it does not lie within the text."""
    length = spans.to_utf16(len(text), text) if utf16 else len(text)
    if not 0 <= span.start <= span.end <= length:
        return None
    if not utf16:
        return span.start, span.end
    return spans.from_utf16(span.start, text), spans.from_utf16(span.end, text)


def _fit(text: str, span: StatedSpan, utf16: bool, names: Collection[str]) -> int:
    """Spans tend to be whole words, and to name what others name too."""
    if (found := in_characters(text, span, utf16)) is None:
        return -_DECISIVE
    covered = text[found[0] : found[1]]
    cuts_a_word = any(0 < n < len(text) and text[n - 1 : n + 1].isalnum() for n in found)
    is_tidy = covered == covered.strip() and not cuts_a_word
    return _DECISIVE * (covered == span.text) + 2 * (covered in names) + is_tidy


# JOINED: Reads records of any layout into annotations, and reports what had to be mended or left
# out.

_log = get_logger(__name__)

# Each with its line, or its row's number.
Records = Sequence[tuple[int, Fields]]

# How much of a record is read: its text, its spans too, or also their relations.
Wanted = Literal["texts", "spans", "links"]

_LEFT_OUT = "record(s) were rejected, skipped or never annotated, and are left out"
_CONTRADICTING = "record(s) repeat an earlier text with other annotations, and both are used"
_MOVED = "span(s) miss the text that they state, and were moved to it"
_MISSING = "span(s) are blank or miss the text that they state, and are left out"
_ORPHANED = "relation(s) lost a span, and are left out"


class _Draft(NamedTuple):
    where: str
    line: int
    fields: Fields
    text: str
    text_field: str
    spans: list[StatedSpan]
    links: list[StatedLink]


@dataclasses.dataclass
class AnnotationReader:
    """`place` names a line. Records that are not `labelled` all stay: each wants a prediction."""

    place: Callable[[int], str]
    wanted: Wanted
    labelled: bool
    text_field: str | None = None
    unit: spans.Offsets = "auto"
    # The fields, or Label Studio's tags, that the user has named for the spans.
    spans_fields: Sequence[str] = ()
    # For each kind of trouble, the records that had it.
    _troubles: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def read(self, records: Records, layout: Layout) -> list[Annotation]:
        """Where the records do not tell what their offsets count, `layout` does."""
        # In Label Studio's JSON-MIN, a task that nobody has annotated lacks only this field.
        has_ids = self.labelled and any("annotation_id" in fields for _, fields in records)
        on_line = collections.Counter(line for line, _ in records)
        drafts = []
        for number, (line, fields) in enumerate(records, 1):
            where = self.place(line)
            if fields.get("id") is not None:
                where += f", id {str(fields['id'])[:40]}"
            elif on_line[line] > 1:
                where += f", record {number}"
            is_done = not has_ids or "annotation_id" in fields
            if is_done and (draft := self._draft(where, line, fields, layout)):
                drafts.append(draft)
            else:
                self._note(_LEFT_OUT, where)
        if self.labelled:
            self._note_contradictions(drafts)
        layout = layout._replace(utf16=self._counts_utf16(drafts, layout))
        annotations = [self._checked(draft, layout) for draft in drafts]
        for trouble, places in self._troubles.items():
            _log.warning("%d %s. The first is in %s.", len(places), trouble, places[0])
        self._troubles.clear()
        return annotations

    def _note(self, trouble: str, where: str) -> None:
        self._troubles.setdefault(trouble, []).append(where)

    def _note_contradictions(self, drafts: Sequence[_Draft]) -> None:
        first: dict[str, _Draft] = {}
        for draft in drafts:
            if _content(first.setdefault(draft.text, draft)) != _content(draft):
                self._note(_CONTRADICTING, draft.where)

    def _draft(self, where: str, line: int, fields: Fields, layout: Layout) -> _Draft | None:
        data = fields["data"] if is_task(fields) else fields
        name = annotation_tools.find_text_field(data, self.text_field, layout)
        if name is None:
            raise UserError(
                f"{where}: no text named {self.text_field or 'text'!r}. Fill it in, or name its "
                "field with --text_column."
            )
        # Half of an emoji, as cut-off JSON has them, cannot be written as UTF-8.
        text = data[name].encode(errors="replace").decode()
        draft = _Draft(where, line, fields, text, name, [], [])
        if self.wanted == "texts":  # Any spans only show what offsets count.
            with contextlib.suppress(UserError):
                return self._with_spans(draft, layout)
            return draft
        return self._with_spans(draft, layout)

    def _with_spans(self, draft: _Draft, layout: Layout) -> _Draft | None:
        fields, where = draft.fields, draft.where
        if self.labelled and fields.get("_view_id") == "ner":
            raise UserError(
                f"{where}: this is Prodigy's yes or no on one span, which says nothing of the "
                "other words. Complete such records with ner.silver-to-gold."
            )
        if is_task(fields):
            versions = annotation_tools.flattened(fields, self.spans_fields, where, self.labelled)
        else:
            lists = (fields.get(name) for name in self.spans_fields or [layout.spans_field])
            items = [item for each in lists for item in as_list(each, "spans", where)]
            versions = [{"spans": items, "relations": fields.get("relations")}]
        if self.labelled and (not versions or is_refused(fields)):
            return None
        drafts = []
        for version in versions:
            spans, links = read_spans(version["spans"], where), []
            if self.wanted == "links":
                links = read_links(version["relations"], spans, where)
                spans += [end for link in links for end in (link.head, link.tail) if not end.label]
            drafts.append(draft._replace(spans=spans, links=links))
        if len(set(map(_content, drafts))) > 1:
            raise UserError(
                f"{where}: its annotations disagree. Keep one, or mark one as the ground truth."
            )
        return drafts[0] if drafts else draft

    def _counts_utf16(self, drafts: Sequence[_Draft], layout: Layout) -> bool:
        if self.unit != "auto":
            return self.unit == "utf16"
        votes = votes_for_utf16([(each.text, span) for each in drafts for span in each.spans])
        if votes and not sum(votes) and layout.tool == "triples" and self.wanted != "texts":
            raise UserError(
                f"From {drafts[0].where} on, {len(votes)} span(s) follow an emoji or a rare "
                "ideograph, which may count as one or as two. Give --offsets=characters, or "
                "--offsets=utf16 for an export of doccano."
            )
        utf16 = sum(votes) > 0 if sum(votes) else annotation_tools.with_unit(layout).utf16
        if votes and utf16:
            _log.info("From %s on, the offsets count UTF-16 units.", drafts[0].where)
        return utf16

    def _checked(self, draft: _Draft, layout: Layout) -> Annotation:
        wanted = () if self.wanted == "texts" else draft.spans
        found = {span: self._in_text(span, draft, layout.utf16) for span in wanted}
        links = []
        for link in draft.links:
            if (head := found[link.head]) and (tail := found[link.tail]):
                links.append(Link(head, tail, link.label))
            else:
                self._note(_ORPHANED, draft.where)
        return Annotation(
            draft.text,
            tuple(sorted(set(filter(None, found.values())))),
            tuple(dict.fromkeys(links)),
            draft.line,
            draft.fields,
            layout._replace(text_field=draft.text_field),
        )

    def _in_text(self, span: StatedSpan, draft: _Draft, utf16: bool) -> Span | None:
        start, end = checked_offsets(draft.text, span, draft.where, utf16)
        if span.text and not _says(draft.text[start:end], span.text):
            start, end = spans.locate_text(span.text, start, draft.text) or (0, 0)
            if end:
                self._note(_MOVED, draft.where)
        kept = trimmed(draft.text, Span(start, end, span.label))
        if kept is None:
            self._note(_MISSING, draft.where)
        return kept


def read_file(
    source: Source,
    records: Records,
    layout: Layout,
    wanted: Wanted,
    labelled: bool,
    columns: ColumnNames,
    unit: spans.Offsets,
) -> list[Annotation]:
    asked = spans_fields(columns)
    if wanted != "texts":
        annotation_tools.check_spans_fields([fields for _, fields in records], asked, str(source))
    where = functools.partial(place, source)
    reader = AnnotationReader(where, wanted, labelled, columns.text_column, unit, asked)
    return reader.read(records, layout)


def spans_fields(columns: ColumnNames) -> list[str]:
    return split_commas(columns.label_column) if columns.label_column else []


def checked_offsets(text: str, span: StatedSpan, where: str, utf16: bool) -> tuple[int, int]:
    if (found := in_characters(text, span, utf16)) is None:
        raise UserError(
            f"{where}: the span from {span.start} to {span.end} does not lie within its text of "
            f"{len(text)} characters. Mend it."
        )
    return found


def _says(covered: str, stated_text: str) -> bool:
    """Label Studio writes a line break in a span as a backslash and an n."""
    return covered.replace("\\n", " ").split() == stated_text.replace("\\n", " ").split()


def _content(draft: _Draft) -> tuple[frozenset[object], frozenset[object]]:
    """What two annotations of one text must agree on."""
    links = frozenset((head[:3], tail[:3], label) for head, tail, label in draft.links)
    return frozenset(span[:3] for span in draft.spans), links
