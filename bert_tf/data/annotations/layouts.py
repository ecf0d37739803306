"""Tells which tool wrote some records, and which of their fields hold the text and the spans."""

from collections.abc import Mapping, Sequence
from typing import Any

from bert_tf.data.annotations import label_studio
from bert_tf.data.annotations.annotation import Layout, Tool
from bert_tf.data.tables.table import TEXT_NAMES, plain_name

Fields = Mapping[str, Any]

USUAL: dict[str, Layout] = {
    "triples": Layout("triples", "label"),
    "doccano": Layout("doccano", "entities"),
    "prodigy": Layout("prodigy", "spans"),
    "label_studio": Layout("label_studio", "label"),
}
_SPANS_FIELDS = ("entities", "spans", "label", "labels", "annotations")


def find_layout(
    records: Sequence[Fields], spans_field: str | None = None, usual: Layout | None = None
) -> Layout | None:
    """Records that have no spans yet get the `usual` one, unless they are another tool's."""
    are_tasks = bool(records) and all(map(label_studio.is_task, records))
    layout = label_studio.layout_of(records) if are_tasks else _of_spans(records, spans_field)
    if layout:
        return layout
    likely = (USUAL["label_studio"] if are_tasks else _without_spans(each) for each in records)
    layout = next(filter(None, likely), usual)
    return usual if usual and layout and layout.tool == usual.tool else layout


def _of_spans(records: Sequence[Fields], spans_field: str | None) -> Layout | None:
    for fields in records:
        for name in [spans_field] if spans_field else (*_SPANS_FIELDS, *fields):
            items = fields.get(name)
            if isinstance(items, list) and items and (tool := _tool_of(name, items[0])):
                return Layout(tool, name)
    return None


def _tool_of(field: str, span: Any) -> Tool | None:
    if isinstance(span, list):
        is_triple = len(span) == 3 and not isinstance(span[0], str | list)
        return "triples" if is_triple and field != "relations" else None
    if not isinstance(span, Mapping):
        return None
    if "start_offset" in span:
        return "doccano"
    if "start" in span and "labels" in span:  # Its JSON-MIN export.
        return "label_studio"
    if "start" in span and (field in _SPANS_FIELDS or "label" in span):
        return "prodigy" if field == "spans" else "results"
    return None


def _without_spans(fields: Fields) -> Layout | None:
    """Of a record that has not been annotated yet."""
    if "_input_hash" in fields or "spans" in fields:
        return USUAL["prodigy"]
    if fields.get("entities") == [] and "relations" in fields:
        return USUAL["doccano"]
    return next((Layout("triples", name) for name in _SPANS_FIELDS if fields.get(name) == []), None)


def find_text_field(fields: Fields, asked: str | None, hint: str | None = None) -> str | None:
    """`hint` is a likely name. Early versions of doccano call the text "data"."""
    texts = {plain_name(name): name for name, value in fields.items() if isinstance(value, str)}
    if asked:
        return texts.get(plain_name(asked))
    usual = (plain_name(hint or "text"), *TEXT_NAMES, "data")
    only = next(iter(texts.values())) if len(texts) == 1 and "id" not in texts else None
    return next((texts[name] for name in usual if name in texts), only)
