"""Reads Label Studio's exports, whose format is at https://labelstud.io/guide/task_format."""

import bisect
import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import regex

from bert_tf.base import files
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.formats import spans
from bert_tf.formats.columns import TEXT
from bert_tf.formats.spans import Annotation, Layout, Offsets, Span, Tool
from bert_tf.formats.table import Objects, Table, plain_name, table_of_objects
from bert_tf.tokenization.words import UNSPACED

_log = get_logger(__name__)
_KINDS_OF_LABEL = ("choices", "rating", "number")


def is_task(fields: Mapping[str, Any]) -> bool:
    """One that is yet to be imported has little but its `data`."""
    has_results = any(isinstance(fields.get(key), list) for key in ("annotations", "predictions"))
    is_bare = fields.keys() <= {"id", "data", "meta"}
    return isinstance(fields.get("data"), dict) and (has_results or is_bare)


def data_of(task: Mapping[str, Any]) -> dict[str, Any]:
    return {"id": task.get("id"), **task["data"]}


def counting_annotations(task: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Those marked as the ground truth, or else all that were not cancelled."""
    done = [each for each in task.get("annotations") or () if not each.get("was_cancelled")]
    return [each for each in done if each.get("ground_truth")] or done


def table_of_tasks(path: Path, tasks: Objects, labelled: bool) -> Table:
    """A row for each task: its data, and a column for each question that was answered."""
    if not labelled:
        return table_of_objects(path, [(line, data_of(task)) for line, task in tasks])
    answers = [_agreed_answers(f"{path}, task {task.get('id')}", task) for _, task in tasks]
    given = [pair for each in answers for pair in (each or {}).items()]
    questions = list(dict.fromkeys(question for question, _ in given))
    if not questions:
        raise UserError(f"{path}: no task has a choice or a rating for its whole text.")
    several = {question for question, labels in given if len(labels) > 1}
    objects, left_out = [], []
    for (line, task), found in zip(tasks, answers, strict=True):
        # Where several choices may be ticked, ticking none is an answer too.
        if found is None or not (found or several):
            left_out.append(str(task.get("id")))
            continue
        labels = {
            name: found.get(name, []) if name in several else found.get(name, [None])[0]
            for name in questions
        }
        objects.append((line, data_of(task) | labels))
    if left_out:
        _log.warning(
            "%s: leaving out %d task(s) that were skipped or have no label: %s.",
            path,
            len(left_out),
            name_some(left_out),
        )
    table = table_of_objects(path, objects)
    return dataclasses.replace(table, answers=tuple(map((table.header or []).index, questions)))


def _agreed_answers(where: str, task: dict[str, Any]) -> dict[str, list[str]] | None:
    """None if nobody has annotated the task."""
    try:
        answers = list(map(_answers, counting_annotations(task)))
    except (AttributeError, KeyError, TypeError):
        raise UserError(f"{where}: not an annotation of Label Studio. Export it again.") from None
    if any(each != answers[0] for each in answers):
        raise UserError(
            f"{where}: its annotations disagree. Keep one, or mark one as the ground truth."
        )
    return answers[0] if answers else None


def _answers(annotation: dict[str, Any]) -> dict[str, list[str]]:
    answers = {}
    for result in annotation["result"]:
        # A choice that has a start is about a span, and not about the text.
        if result["type"] in _KINDS_OF_LABEL and "start" not in result["value"]:
            value = result["value"][result["type"]]
            if labels := sorted(map(str, value if isinstance(value, list) else [value])):
                answers[result["from_name"]] = labels
    return answers


def choices_as_lists(cells: list[str]) -> list[str]:
    """JSON-MIN and CSV give one choice as its name, and several as {"choices": [...]}."""
    lists = {}
    for cell in set(cells):
        if cell.startswith('{"choices"'):
            with contextlib.suppress(ValueError, RecursionError):
                lists[cell] = json.dumps(json.loads(cell)["choices"])
    if not lists:
        return cells
    return [lists.get(cell) or json.dumps([cell] if cell else []) for cell in cells]


# JOINED: Spans and relations in Label Studio's tasks: https://labelstud.io/guide/task_format.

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


# JOINED: Tells which tool wrote some records, and which of their fields hold the text and the
# spans.

Fields = Mapping[str, Any]

USUAL_LAYOUTS: dict[str, Layout] = {
    "triples": Layout("triples", "label"),
    "doccano": Layout("doccano", "entities"),
    "prodigy": Layout("prodigy", "spans"),
    "label_studio": Layout("label_studio", "label"),
}
_SPANS_FIELDS = ("entities", "spans", "label", "labels", "annotations")


def find_layout(
    records: Sequence[Fields], asked: Sequence[str] = (), usual: Layout | None = None
) -> Layout | None:
    """`asked` are the fields with the spans, if the user has named any.

    Records that have no spans yet get the `usual` layout, unless they are another tool's.
    """
    are_tasks = bool(records) and all(map(is_task, records))
    layout = layout_of(records, asked) if are_tasks else _of_spans(records, asked)
    if layout:
        return layout
    likely = (
        USUAL_LAYOUTS["label_studio"] if are_tasks else _without_spans(each) for each in records
    )
    layout = next(filter(None, likely), usual)
    return usual if usual and layout and layout.tool == usual.tool else layout


def fields_with_spans(records: Sequence[Fields]) -> dict[str, Tool]:
    return {
        name: tool
        for fields in records
        for name, items in fields.items()
        if isinstance(items, list) and items and (tool := _tool_of(name, items[0]))
    }


def _of_spans(records: Sequence[Fields], asked: Sequence[str]) -> Layout | None:
    found = fields_with_spans(records)
    return next((Layout(found[name], name) for name in asked or found if name in found), None)


def check_spans_fields(records: Sequence[Fields], asked: Sequence[str], source: str) -> None:
    """Another field may hold more of the spans, or a model's guess at them."""
    found = list(fields_with_spans(records))
    if found and not (set(asked) <= set(found) if asked else len(found) == 1):
        raise UserError(
            f"{source} has spans in {' and '.join(map(repr, found))}. Name those to read with "
            "--label_column, joined by commas."
        )


def _tool_of(field: str, span: Any) -> Tool | None:
    if isinstance(span, list):
        is_triple = len(span) == 3 and all(str(n).lstrip("-")[:1].isdecimal() for n in span[:2])
        is_named = is_triple and (field in _SPANS_FIELDS or isinstance(span[2], str))
        return "triples" if is_named and field != "relations" else None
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
    if "_input_hash" in fields or "spans" in fields or "_view_id" in fields:
        return USUAL_LAYOUTS["prodigy"]
    if fields.get("entities") == [] and "relations" in fields:
        return USUAL_LAYOUTS["doccano"]
    return next((Layout("triples", name) for name in _SPANS_FIELDS if fields.get(name) == []), None)


def find_text_field(fields: Fields, asked: str | None, layout: Layout) -> str | None:
    """Early versions of doccano call the text "data". A task's data may hold any other text."""
    texts = {plain_name(name): name for name, value in fields.items() if isinstance(value, str)}
    if asked:
        return texts.get(plain_name(asked))
    usual = [re.escape(plain_name(name)) for name in (layout.text_tag, layout.text_field)]
    if layout.tool != "label_studio":
        usual += [*TEXT.names, "data"]
    only = next(iter(texts.values())) if len(texts) == 1 and "id" not in texts else None
    return next((texts[name] for each in usual for name in texts if re.fullmatch(each, name)), only)


# JOINED: Writes annotations in a tool's layout, so that it can import them for correcting.

# What a tool noted of the earlier annotation. Prodigy would pass over a task whose hash it knows.
_OUTDATED = {"annotation_id", "_task_hash", "_timestamp", "_annotator_id", "_session_id"}
# A word, or else one character with its marks, as in scripts without spaces.
_TOKEN = regex.compile(rf"[^\W{UNSPACED}]+|\S\p{{M}}*")


def write_for_correcting(folder: Path, annotations: Sequence[Annotation], layout: Layout) -> None:
    suffix = ".json" if layout.tool == "label_studio" else ".jsonl"
    path = folder / f"predictions.{layout.tool}{suffix}"
    with files.atomic_file(path) as draft, draft.open("wb") as file:
        file.writelines(as_tool_json(annotations, layout))
    _log.info("Wrote %d records to %s, for correcting.", len(annotations), path)


def as_tool_json(annotations: Iterable[Annotation], layout: Layout) -> Iterator[bytes]:
    """JSON Lines, or for Label Studio the one array that it imports."""
    is_array, separator, first_id = layout.tool == "label_studio", "", 0
    if is_array:
        yield b"[\n"
    for annotation in annotations:
        line = json.dumps(
            as_tool_record(annotation, layout, first_id), ensure_ascii=False, default=str
        )
        first_id += max(len(annotation.spans), len(annotation.links))
        yield f"{separator}{line}\n".encode(errors="backslashreplace")
        separator = "," if is_array else ""
    if is_array:
        yield b"]\n"


def as_tool_record(found: Annotation, layout: Layout, first_id: int = 0) -> dict[str, Any]:
    """The record that it came from, with its own spans and relations in place of any others.

    doccano's ids count from `first_id`, since they must be unique in the whole file.
    """
    spans = [_located(found.text, span, layout) for span in found.spans]
    record = {**_other_fields(found), layout.text_field: found.text}
    if layout.tool == "label_studio":
        return as_task(found, layout, spans, record)
    numbers = {span: number for number, span in enumerate(found.spans)}
    links = [(numbers[head], numbers[tail], label) for head, tail, label in found.links]
    labelled = [
        {**each, "label": span.label} for each, span in zip(spans, found.spans, strict=True)
    ]
    if layout.tool == "prodigy":
        record["tokens"] = _tokens(found, layout)
        _point_at_tokens(labelled, record["tokens"])
    if layout.tool == "doccano":
        return record | _for_doccano(layout, labelled, links, first_id)
    triples = [[each["start"], each["end"], each["label"]] for each in labelled]
    record[layout.spans_field] = triples if layout.tool == "triples" else labelled
    if links:
        record["relations"] = [_link(layout, *each, labelled) for each in links]
    return record


def _other_fields(found: Annotation) -> dict[str, Any]:
    fields = data_of(found.fields) if is_task(found.fields) else found.fields
    replaced = {"relations", *_OUTDATED}
    if found.layout:
        replaced |= {found.layout.spans_field, found.layout.text_field}
    if fields.get("answer") in ("accept", "reject", "ignore"):
        replaced.add("answer")
    return {name: value for name, value in fields.items() if name not in replaced}


def _located(text: str, span: Span, layout: Layout) -> dict[str, Any]:
    start, end = (spans.to_utf16(n, text) if layout.utf16 else n for n in span.bounds)
    return {"start": start, "end": end, "text": text[span.start : span.end]}


def _for_doccano(
    layout: Layout,
    spans: Sequence[dict[str, Any]],
    links: Sequence[tuple[int, int, str]],
    first_id: int,
) -> dict[str, Any]:
    return {
        layout.spans_field: [
            {
                "id": n,
                "label": span["label"],
                "start_offset": span["start"],
                "end_offset": span["end"],
            }
            for n, span in enumerate(spans, first_id)
        ],
        "relations": [
            {"id": n, "from_id": first_id + head, "to_id": first_id + tail, "type": label}
            for n, (head, tail, label) in enumerate(links, first_id)
        ],
    }


def _link(layout: Layout, head: int, tail: int, label: str, spans: Sequence[dict[str, Any]]) -> Any:
    if layout.tool == "prodigy":
        return {
            "head": spans[head]["token_end"],
            "child": spans[tail]["token_end"],
            "head_span": spans[head],
            "child_span": spans[tail],
            "label": label,
        }
    if layout.tool == "triples":
        return [head, tail, label]
    return {"head": spans[head], "tail": spans[tail], "label": label}


def _tokens(found: Annotation, layout: Layout) -> list[dict[str, Any]]:
    """Prodigy takes only spans of whole tokens, so the tokens end wherever a span does."""
    text = found.text
    bounds = sorted({0, len(text), *(n for span in found.spans for n in span.bounds)})
    places = [
        Span(*match.span())
        for start, end in itertools.pairwise(bounds)
        for match in _TOKEN.finditer(text, start, end)
    ]
    return [
        {
            **_located(text, each, layout),
            "id": number,
            "ws": text[each.end : each.end + 1].isspace(),
        }
        for number, each in enumerate(places)
    ]


def _point_at_tokens(spans: Sequence[dict[str, Any]], tokens: Sequence[dict[str, Any]]) -> None:
    starts = [token["start"] for token in tokens]
    for span in spans:
        span["token_start"] = bisect.bisect_left(starts, span["start"])
        span["token_end"] = bisect.bisect_left(starts, span["end"]) - 1


def with_unit(layout: Layout, unit: Offsets = "auto") -> Layout:
    """With the unit that was asked for, or else its own. Only doccano always counts UTF-16."""
    usual = layout.utf16 or layout.tool == "doccano"
    return layout._replace(utf16=usual if unit == "auto" else unit == "utf16")
