"""Reads the spans and relations in any tool's records, and reports what was mended or left out.

A record's spans are first taken as it states them. Only all records together show what their
offsets count, and then each span is held against its text.
"""

import collections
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
from bert_tf.base.options import Options
from bert_tf.formats import annotation_tools as tools
from bert_tf.formats import spans
from bert_tf.formats.annotation_tools import Fields
from bert_tf.formats.columns import TEXT, ColumnNames
from bert_tf.formats.sources import Objects, Source, source_location
from bert_tf.formats.spans import Annotation, Layout, Link, Offsets, Span
from bert_tf.formats.table import as_text, plain_name

_log = get_logger(__name__)

# How much of a record is read: its text, its spans too, or also their relations.
Wanted = Literal["texts", "spans", "links"]

_REFUSED = "record(s) were rejected, skipped or never annotated, and are left out"
_CONTRADICTING = "record(s) repeat an earlier text with other annotations, and both are used"
_MOVED = "span(s) miss the text that they state, and were moved to it"
_MISSING = "span(s) are blank or miss the text that they state, and are left out"
_ORPHANED = "relation(s) lost a span, and are left out"
_DECISIVE = 10  # The weight of evidence that settles what a span's offsets count.


class StatedSpan(NamedTuple):
    """A span as its record states it. Some tools also give the `text` between its offsets."""

    start: int
    end: int
    label: str
    text: str | None = None
    id: str | None = None
    number: int | None = None  # Its place in the record's list.


_StatedLink = tuple[StatedSpan, StatedSpan, str]


class _Draft(NamedTuple):
    """An annotation whose spans have not yet been held against its text."""

    where: str
    line: int
    fields: Fields
    text: str
    text_field: str
    spans: Sequence[StatedSpan] = ()
    links: Sequence[_StatedLink] = ()

    @property
    def content(self) -> object:
        """What two annotations of one text must agree on."""
        links = {(head[:3], tail[:3], label) for head, tail, label in self.links}
        return {span[:3] for span in self.spans}, links


def read_annotations(
    source: Source,
    objects: Objects,
    options: Options,
    wanted: Wanted,
    labelled: bool,
    usual: Layout | None = None,
) -> list[Annotation] | None:
    """Reads a tool's export, by --text_column, --label_column and --offsets among the `options`.

    Returns None if the objects are no such export, and there is no `usual` layout to read them in.
    """
    text_field, _, spans_fields = ColumnNames.of(options)
    records, asked = [fields for _, fields in objects], split_commas(spans_fields or "")
    if not (layout := tools.find_layout(records, asked, usual) or tools.find_layout(records)):
        return None
    # Another field may hold more of the spans, or a model's guess at them.
    found = [] if wanted == "texts" else list(tools.fields_with_spans(records))
    if found and not (set(asked) <= set(found) if asked else len(found) == 1):
        raise UserError(
            f"{source} has spans in {' and '.join(map(repr, found))}. Name those to read with "
            "--label_column, joined by commas."
        )
    location, unit = functools.partial(source_location, source), options.values()["offsets"]
    reader = AnnotationReader(location, wanted, labelled, text_field, unit, asked)
    return reader.read(objects, layout)


@dataclasses.dataclass
class AnnotationReader:
    """Reads records of a known layout. Unless they are `labelled`, none is left out."""

    location: Callable[[int], str]  # Names a line.
    wanted: Wanted
    labelled: bool
    text_field: str | None = None
    unit: Offsets = "auto"
    # The fields, or Label Studio's tags, that the user has named for the spans.
    spans_fields: Sequence[str] = ()

    def read(self, records: Sequence[tuple[int, Fields]], layout: Layout) -> list[Annotation]:
        """Reads records, each with its line. If they do not show their unit, `layout` gives it."""
        # For each kind of trouble, the records that had it.
        self._troubles: dict[str, list[str]] = collections.defaultdict(list)
        # In Label Studio's JSON-MIN, a task that nobody has annotated lacks only this field.
        has_ids = self.labelled and any("annotation_id" in fields for _, fields in records)
        on_line = collections.Counter(line for line, _ in records)
        drafts: list[_Draft] = []
        for number, (line, fields) in enumerate(records, 1):
            where = self.location(line)
            if fields.get("id") is not None:
                where += f", id {str(fields['id'])[:40]}"
            elif on_line[line] > 1:
                where += f", record {number}"
            is_done = not has_ids or "annotation_id" in fields
            if is_done and (draft := self._draft(where, line, fields, layout)):
                drafts.append(draft)
            else:
                self._troubles[_REFUSED].append(where)
        first: dict[str, _Draft] = {}
        for draft in drafts if self.labelled else ():
            if first.setdefault(draft.text, draft).content != draft.content:
                self._troubles[_CONTRADICTING].append(draft.where)
        layout = layout._replace(utf16=self._counts_utf16(drafts, layout))
        annotations = [self._checked(draft, layout) for draft in drafts]
        for trouble, places in self._troubles.items():
            _log.warning("%d %s. The first is in %s.", len(places), trouble, places[0])
        return annotations

    def _draft(self, where: str, line: int, fields: Fields, layout: Layout) -> _Draft | None:
        data = fields["data"] if tools.is_task(fields) else fields
        if (name := _find_text_field(data, self.text_field, layout)) is None:
            raise UserError(
                f"{where}: no text named {self.text_field or 'text'!r}. Fill it in, or name its "
                "field with --text_column."
            )
        draft = _Draft(where, line, fields, as_text(data[name]), name)
        try:
            return self._with_spans(draft, layout)
        except UserError:
            if self.wanted == "texts":  # Any spans would only have shown what offsets count.
                return draft
            raise

    def _with_spans(self, draft: _Draft, layout: Layout) -> _Draft | None:
        """Adds the spans and relations that the record states. None if it was not accepted."""
        fields, where = draft.fields, draft.where
        if self.labelled and fields.get("_view_id") == "ner":
            raise UserError(
                f"{where}: this is Prodigy's yes or no on one span, which says nothing of the "
                "other words. Complete such records with ner.silver-to-gold."
            )
        if tools.is_task(fields):
            # A model's predictions are no labels, but may give the spans that are to be related.
            read = functools.partial(tools.spans_and_relations, tags=self.spans_fields)
            versions = tools.read_task(fields, read, where, or_predicted=not self.labelled)
        else:
            lists = (fields.get(name) for name in self.spans_fields or [layout.spans_field])
            items = [item for each in lists for item in _as_list(each, "spans", where)]
            versions = [(items, fields.get("relations"))]
        if self.labelled and (not versions or _is_refused(fields)):
            return None
        drafts = []
        for items, relations in versions:
            stated = read_spans(items, where)
            links = _read_links(relations, stated, where) if self.wanted == "links" else []
            stated += [end for link in links for end in link[:2] if not end.label]
            drafts.append(draft._replace(spans=stated, links=links))
        tools.check_agreement([each.content for each in drafts], where)
        return drafts[0] if drafts else draft

    def _counts_utf16(self, drafts: Sequence[_Draft], layout: Layout) -> bool:
        """Whether offsets count UTF-16 units: by the flag, by the spans' vote, or by the tool."""
        if self.unit != "auto":
            return self.unit == "utf16"
        votes = _votes_for_utf16([(each.text, span) for each in drafts for span in each.spans])
        if votes and not sum(votes) and layout.tool == "triples" and self.wanted != "texts":
            raise UserError(
                f"From {drafts[0].where} on, {len(votes)} span(s) follow an emoji or a rare "
                "ideograph, which may count as one or as two. Give --offsets=characters, or "
                "--offsets=utf16 for an export of doccano."
            )
        utf16 = sum(votes) > 0 if sum(votes) else tools.with_unit(layout).utf16
        if votes and utf16:
            _log.info("From %s on, the offsets count UTF-16 units.", drafts[0].where)
        return utf16

    def _checked(self, draft: _Draft, layout: Layout) -> Annotation:
        """The annotation with those spans that its text has, and the relations between them."""
        wanted = () if self.wanted == "texts" else draft.spans
        found = {span: self._in_text(span, draft, layout.utf16) for span in wanted}
        links = []
        for stated_head, stated_tail, label in draft.links:
            if (head := found[stated_head]) and (tail := found[stated_tail]):
                links.append(Link(head, tail, label))
            else:
                self._troubles[_ORPHANED].append(draft.where)
        kept = tuple(sorted(set(filter(None, found.values()))))
        layout = layout._replace(text_field=draft.text_field)
        distinct = tuple(dict.fromkeys(links))
        return Annotation(draft.text, kept, distinct, draft.line, draft.fields, layout)

    def _in_text(self, span: StatedSpan, draft: _Draft, utf16: bool) -> Span | None:
        """The span in characters, moved if need be to the text that it states."""
        start, end = checked_offsets(draft.text, span, draft.where, utf16)
        if span.text and _words(draft.text[start:end]) != _words(span.text):
            start, end = spans.locate_text(span.text, start, draft.text) or (0, 0)
            if end:
                self._troubles[_MOVED].append(draft.where)
        if (kept := spans.trimmed(draft.text, Span(start, end, span.label))) is None:
            self._troubles[_MISSING].append(draft.where)
        return kept


def _words(text: str) -> list[str]:
    return text.replace("\\n", " ").split()  # Label Studio writes a span's line break as \n.


def _find_text_field(fields: Fields, asked: str | None, layout: Layout) -> str | None:
    """The field that is asked for, or has a usual name, or else is the only one with a string."""
    texts = {plain_name(name): name for name, value in fields.items() if isinstance(value, str)}
    if asked:
        return texts.get(plain_name(asked))
    usual = [re.escape(plain_name(name)) for name in (layout.text_tag, layout.text_field)]
    if layout.tool != "label_studio":  # Its data may hold any other text.
        usual += [*TEXT.names, "data"]  # The last is from early versions of doccano.
    only = next(iter(texts.values())) if len(texts) == 1 and "id" not in texts else None
    return next((texts[name] for each in usual for name in texts if re.fullmatch(each, name)), only)


# Spans and relations as a record states them.


def read_spans(items: Sequence[Any], where: str) -> list[StatedSpan]:
    """Reads spans in any tool's spelling. One with several labels becomes one for each."""
    stated = []
    for number, item in enumerate(items):
        if _is_refused(item):
            continue
        fields = item if isinstance(item, Mapping) else {}
        if isinstance(item, list | tuple) and len(item) in (2, 3):
            fields = dict(zip(("start", "end", "label"), item, strict=False))
        start, end = _offsets(fields, item, where)
        text = fields["text"] if isinstance(fields.get("text"), str) else None
        own_id = None if fields.get("id") is None else str(fields["id"])
        labels = fields.get("labels") or [fields.get("label", fields.get("type"))]
        for label in labels if isinstance(labels, list) else [labels]:
            stated.append(StatedSpan(start, end, _label(label), text, own_id, number))
    return stated


def _read_links(items: Any, stated: Sequence[StatedSpan], where: str) -> list[_StatedLink]:
    """Reads relations, which name their ends by id, by offsets, or by their span's number."""
    known = {key: span for span in reversed(stated) for key in (span.id, span[:2], span.number)}
    links = []
    for item in _as_list(items, "relations", where):
        if _is_refused(item):
            continue
        ends, label = [], ""
        if isinstance(item, list | tuple) and len(item) == 3:
            ends = [known.get(n) if _is_whole(n) else None for n in item[:2]]
            label = _label(item[2])
        elif isinstance(item, Mapping):
            ends, label = _ends(item, known, where), _label(item.get("label", item.get("type")))
        if not (ends and label):
            raise UserError(
                f"{where}: {reprlib.repr(item)} is not a relation. Give from_id, to_id and type."
            )
        head, tail = ends
        if head is None or tail is None:
            raise UserError(
                f"{where}: the {'head' if head is None else 'tail'} of the relation {label!r} is "
                "not among the record's spans. Add it, or remove the relation."
            )
        links.append((head, tail, label))
    return links


def _ends(relation: Fields, known: Mapping[Any, StatedSpan], where: str) -> list[StatedSpan | None]:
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


def _offsets(fields: Fields, item: Any, where: str) -> tuple[int, int]:
    start, end = (fields.get(name, fields.get(f"{name}_offset")) for name in ("start", "end"))
    if not (_is_whole(start) and _is_whole(end)):
        raise UserError(
            f"{where}: {reprlib.repr(item)} is not a span. Give [start, end, label], with whole "
            "numbers for the offsets."
        )
    return int(start), int(end)


def _is_whole(number: Any) -> bool:
    """Whether it is a whole number, which a data frame may have turned into a float."""
    is_number = isinstance(number, numbers.Integral | float) and not isinstance(number, bool)
    return is_number and number % 1 == 0


def _label(given: Any) -> str:
    return " ".join(as_text(given).split())


def _is_refused(fields: Any) -> bool:
    """Whether Prodigy's user did not accept a record, or in some recipes a span."""
    return isinstance(fields, Mapping) and fields.get("answer") in ("reject", "ignore")


def _as_list(items: Any, what: str, where: str) -> Sequence[Any]:
    if not isinstance(items, list | tuple | None):
        raise UserError(f"{where}: the {what} must be a list, not {reprlib.repr(items)}.")
    return items or ()


# What the offsets count.


def checked_offsets(text: str, span: StatedSpan, where: str, utf16: bool) -> tuple[int, int]:
    """A span's offsets in characters, or an error if it does not lie within its text."""
    if (found := _in_characters(text, span, utf16)) is None:
        raise UserError(
            f"{where}: the span from {span.start} to {span.end} does not lie within its text of "
            f"{len(text)} characters. Mend it."
        )
    return found


def _in_characters(text: str, span: StatedSpan, utf16: bool) -> tuple[int, int] | None:
    length = spans.to_utf16(len(text), text) if utf16 else len(text)
    if not 0 <= span.start <= span.end <= length:
        return None
    start, end = (spans.from_utf16(offset, text) if utf16 else offset for offset in span[:2])
    return start, end


def _votes_for_utf16(stated: Sequence[tuple[str, StatedSpan]]) -> list[int]:
    """For each span whose place depends on the unit: 1 if UTF-16 fits better, -1 if worse, or 0."""
    certain, doubtful = set(), []
    for text, span in stated:
        if spans.to_utf16(span.end, text) > min(span.end, len(text)):
            doubtful.append((text, span))
        else:
            certain.add(text[span.start : span.end])
    leads = (_fit(*each, True, certain) - _fit(*each, False, certain) for each in doubtful)
    return [(lead > 0) - (lead < 0) for lead in leads]


def _fit(text: str, span: StatedSpan, utf16: bool, names: Collection[str]) -> int:
    """How well a span fits in a unit. Spans tend to be whole words, and to name what others do."""
    if (found := _in_characters(text, span, utf16)) is None:
        return -_DECISIVE
    covered = text[found[0] : found[1]]
    cuts_a_word = any(0 < n < len(text) and text[n - 1 : n + 1].isalnum() for n in found)
    is_tidy = covered == covered.strip() and not cuts_a_word
    return _DECISIVE * (covered == span.text) + 2 * (covered in names) + is_tidy
