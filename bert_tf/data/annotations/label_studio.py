"""Spans and relations in Label Studio's tasks: https://labelstud.io/guide/task_format."""

from collections.abc import Mapping, Sequence
from typing import Any

from bert_tf.data.annotations.annotation import Annotation, Layout
from bert_tf.data.tables.label_studio import counting_annotations, is_task
from bert_tf.errors import UserError

_Object = Mapping[str, Any]

UNNAMED_RELATION = "related"  # A project without a Relations tag has arrows with no label.


def layout_of(tasks: Sequence[_Object], tags: Sequence[str]) -> Layout | None:
    """None if none of them has a span. Any `tags` name the Labels tags that count."""
    found = {
        (result.get("from_name", "label"), result.get("to_name", "text")): None
        for task in tasks
        for version in (*_objects(task, "annotations"), *_objects(task, "predictions"))
        for result in _objects(version, "result")
        if _is_span(result, tags)
    }
    if len({text_tag for _, text_tag in found}) > 1:
        listing = " and ".join(f"{labels!r} on {text!r}" for labels, text in found)
        raise UserError(f"The tasks have spans on several texts: {listing}. Give --label_column.")
    return next((Layout("label_studio", labels, text_tag=text) for labels, text in found), None)


def _is_span(result: _Object, tags: Sequence[str]) -> bool:
    return result.get("type") == "labels" and (not tags or result.get("from_name") in tags)


def _objects(fields: _Object, key: str) -> list[_Object]:
    items = fields.get(key)
    return [each for each in items if isinstance(each, Mapping)] if isinstance(items, list) else []


def flattened(
    task: _Object, tags: Sequence[str], where: str, labelled: bool
) -> list[dict[str, Any]]:
    """Each annotation that counts, as `spans` and `relations` that refer to their ids.

    A model's predictions are no labels, but they may give the spans that are to be related.
    """
    try:
        counting: Sequence[_Object] = counting_annotations(task)
        if not counting and not labelled:
            counting = _objects(task, "predictions")[-1:]
        return [_flattened(each["result"], tags) for each in counting]
    except (AttributeError, KeyError, TypeError):
        raise UserError(f"{where}: not an annotation of Label Studio. Export it again.") from None


def _flattened(results: Sequence[_Object], tags: Sequence[str]) -> dict[str, Any]:
    spans, relations = [], []
    for result in results:
        if _is_span(result, tags):
            spans.append({**result["value"], "id": result.get("id")})
        elif result["type"] == "relation":
            forward = result["from_id"], result["to_id"]
            ways = {"left": [forward[::-1]], "bi": [forward, forward[::-1]]}
            relations += [
                {"from_id": head, "to_id": tail, "type": label}
                for head, tail in ways.get(result.get("direction", "right"), [forward])
                for label in result.get("labels") or [UNNAMED_RELATION]
            ]
    return {"spans": spans, "relations": relations}


def as_task(
    found: Annotation, layout: Layout, spans: Sequence[_Object], data: _Object
) -> dict[str, Any]:
    """A task with pre-annotations. `spans` has the offsets and the text of each of `found`'s."""
    ids = {span: f"span{number}" for number, span in enumerate(found.spans)}
    results: list[dict[str, Any]] = [
        {
            "id": ids[span],
            "from_name": layout.spans_field,
            "to_name": layout.text_tag,
            "type": "labels",
            "value": {**value, "labels": [span.label]},
        }
        for span, value in zip(found.spans, spans, strict=True)
    ]
    results += [
        {
            "type": "relation",
            "from_id": ids[head],
            "to_id": ids[tail],
            "direction": "right",
            "labels": [label],
        }
        for head, tail, label in found.links
    ]
    task = {name: found.fields[name] for name in ("id", "meta") if name in found.fields}
    task["data"] = found.fields["data"] if is_task(found.fields) else data
    return task | {"predictions": [{"model_version": "bert-tf", "result": results}]}
