"""A record's spans and relations as it states them, before they are held against its text."""

import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bert_tf.errors import UserError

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
