"""Tells apart the records of Label Studio, doccano and Prodigy, and writes predictions as such.

Label Studio's format is at https://labelstud.io/guide/task_format.
"""

import bisect
import contextlib
import dataclasses
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import regex

from bert_tf.base import files
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.formats.sources import Objects
from bert_tf.formats.spans import Annotation, Layout, Offsets, Span, Tool, to_utf16
from bert_tf.formats.table import Table
from bert_tf.tokenization.words import UNSPACED

_log = get_logger(__name__)

Fields = Mapping[str, Any]
_Read = TypeVar("_Read")
_Spans = Sequence[dict[str, Any]]
_Links = Sequence[tuple[int, int, str]]  # The numbers of a head and a tail, and the label.

USUAL_LAYOUTS: dict[str, Layout] = {
    "triples": Layout("triples", "label"),
    "doccano": Layout("doccano", "entities"),
    "prodigy": Layout("prodigy", "spans"),
    "label_studio": Layout("label_studio", "label"),
}
_SPANS_FIELDS = ("entities", "spans", "label", "labels", "annotations")
_UNNAMED_RELATION = "related"  # A project without a Relations tag has arrows with no label.
# What a tool noted of the earlier annotation. Prodigy would pass over a task whose hash it knows.
_OUTDATED = {"annotation_id", "_task_hash", "_timestamp", "_annotator_id", "_session_id"}
# A word, or else one character with its marks, as in scripts without spaces.
_TOKEN = regex.compile(rf"[^\W{UNSPACED}]+|\S\p{{M}}*")


def find_layout(
    records: Sequence[Fields], asked: Sequence[str] = (), usual: Layout | None = None
) -> Layout | None:
    """Tells which tool wrote the records, and which field has their spans: an `asked` one, if any.

    Records that have no spans yet get the `usual` layout, unless they are another tool's.
    """
    if records and all(map(is_task, records)):
        if layout := _layout_of_tasks(records, asked):
            return layout
        layout = USUAL_LAYOUTS["label_studio"]
    else:
        found = fields_with_spans(records)
        if name := next((name for name in asked or found if name in found), None):
            return Layout(found[name], name)
        layout = next(filter(None, map(_layout_without_spans, records)), usual)
    return usual if usual and layout and layout.tool == usual.tool else layout


def fields_with_spans(records: Sequence[Fields]) -> dict[str, Tool]:
    """The fields that list spans, each with the tool that writes them so."""
    return {
        name: tool
        for fields in records
        for name, items in fields.items()
        if isinstance(items, list) and items and (tool := _tool_of(name, items[0]))
    }


def with_unit(layout: Layout, unit: Offsets = "auto") -> Layout:
    """The layout with the unit that was asked for, or else its own. doccano's is UTF-16."""
    usual = layout.utf16 or layout.tool == "doccano"
    return layout._replace(utf16=usual if unit == "auto" else unit == "utf16")


def _tool_of(field: str, span: Any) -> Tool | None:
    """The tool that writes a span so, or None if this is no span."""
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


def _layout_without_spans(fields: Fields) -> Layout | None:
    if "_input_hash" in fields or "spans" in fields or "_view_id" in fields:
        return USUAL_LAYOUTS["prodigy"]
    if fields.get("entities") == [] and "relations" in fields:
        return USUAL_LAYOUTS["doccano"]
    return next((Layout("triples", name) for name in _SPANS_FIELDS if fields.get(name) == []), None)


# Label Studio's tasks. Each has its `data`, and `annotations` that are lists of results.


def is_task(fields: Fields) -> bool:
    """Whether a record is Label Studio's. One that is yet to be imported has just its `data`."""
    has_results = any(isinstance(fields.get(key), list) for key in ("annotations", "predictions"))
    is_bare = fields.keys() <= {"id", "data", "meta"}
    return isinstance(fields.get("data"), dict) and (has_results or is_bare)


def data_of(record: Fields) -> Fields:
    """A task's id and data. Any other record is its own data."""
    return {"id": record.get("id"), **record["data"]} if is_task(record) else record


def read_task(
    task: Fields, read: Callable[[Sequence[Fields]], _Read], where: str, or_predicted: bool = False
) -> list[_Read]:
    """Applies `read` to the results of each annotation that counts.

    Those marked as the ground truth count, or else all that were not cancelled. With `or_predicted`
    a model's last prediction stands in for them.
    """
    try:
        done = [each for each in task.get("annotations") or () if not each.get("was_cancelled")]
        predicted = _listed(task, "predictions")[-1:] if or_predicted else []
        counting = [each for each in done if each.get("ground_truth")] or done or predicted
        return [read(each["result"]) for each in counting]
    except (AttributeError, KeyError, TypeError):
        raise UserError(f"{where}: not an annotation of Label Studio. Export it again.") from None


def check_agreement(annotations: Sequence[object], where: str) -> None:
    """Refuses a task whose annotators disagree."""
    if any(each != annotations[0] for each in annotations):
        raise UserError(
            f"{where}: its annotations disagree. Keep one, or mark one as the ground truth."
        )


def spans_and_relations(results: Sequence[Fields], tags: Sequence[str]) -> tuple[Any, Any]:
    """One annotation's spans, and relations by their ids. Any `tags` name the Labels that count."""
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
                for label in result.get("labels") or [_UNNAMED_RELATION]
            ]
    return spans, relations


def _answers(results: Sequence[Fields]) -> dict[str, list[str]]:
    """One annotation's choices and ratings for the whole text, by the name of their question."""
    answers = {}
    for result in results:
        if result["type"] in ("choices", "rating", "number") and "start" not in result["value"]:
            value = result["value"][result["type"]]
            if labels := sorted(map(str, value if isinstance(value, list) else [value])):
                answers[result["from_name"]] = labels
    return answers


def table_of_tasks(path: Path, tasks: Objects, labelled: bool) -> Table:
    """A row for each task: its data, and a column for each question that was answered."""
    if not labelled:
        return Table.of_objects(path, [(line, dict(data_of(task))) for line, task in tasks])
    answers = []
    for _, task in tasks:
        where = f"{path}, task {task.get('id')}"
        check_agreement(found := read_task(task, _answers, where), where)
        answers.append(found[0] if found else None)
    given = [pair for each in answers for pair in (each or {}).items()]
    questions = list(dict.fromkeys(question for question, _ in given))
    if not questions:
        raise UserError(f"{path}: no task has a choice or a rating for its whole text.")
    several = {question for question, labels in given if len(labels) > 1}
    objects, left_out = [], []
    for (line, task), own in zip(tasks, answers, strict=True):
        # Where several choices may be ticked, ticking none is an answer too.
        if own is None or not (own or several):
            left_out.append(str(task.get("id")))
        else:
            row = {q: own.get(q, []) if q in several else own.get(q, [None])[0] for q in questions}
            objects.append((line, {**data_of(task), **row}))
    if left_out:
        tasks_left = f"{len(left_out)} task(s) that were skipped or have no label"
        _log.warning("%s: leaving out %s: %s.", path, tasks_left, name_some(left_out))
    table = Table.of_objects(path, objects)
    return dataclasses.replace(table, answers=tuple(map((table.header or []).index, questions)))


def choices_as_lists(cells: list[str]) -> list[str]:
    """Makes JSON lists of a column in which JSON-MIN or CSV has some cells as {"choices": ...}."""
    lists = {}
    for cell in set(cells):
        if cell.startswith('{"choices"'):
            with contextlib.suppress(ValueError, RecursionError):
                lists[cell] = json.dumps(json.loads(cell)["choices"])
    return [lists.get(c) or json.dumps([c] if c else []) for c in cells] if lists else cells


def _layout_of_tasks(tasks: Sequence[Fields], tags: Sequence[str]) -> Layout | None:
    found = {
        (str(result.get("from_name", "label")), str(result.get("to_name", "text"))): None
        for task in tasks
        for version in (*_listed(task, "annotations"), *_listed(task, "predictions"))
        for result in _listed(version, "result")
        if _is_span(result, tags)
    }
    if len({text_tag for _, text_tag in found}) > 1:
        listing = " and ".join(f"{labels!r} on {text!r}" for labels, text in found)
        raise UserError(f"The tasks have spans on several texts: {listing}. Give --label_column.")
    return next((Layout("label_studio", labels, text_tag=text) for labels, text in found), None)


def _is_span(result: Fields, tags: Sequence[str]) -> bool:
    return result.get("type") == "labels" and (not tags or result.get("from_name") in tags)


def _listed(fields: Fields, key: str) -> list[Fields]:
    items = fields.get(key)
    return [each for each in items if isinstance(each, Mapping)] if isinstance(items, list) else []


# Writing predictions, which a tool can import for correcting.


def write_for_correcting(folder: Path, annotations: Sequence[Annotation], layout: Layout) -> None:
    """Writes predictions into the folder, as the file that the layout's tool imports."""
    suffix = ".json" if layout.tool == "label_studio" else ".jsonl"
    path = folder / f"predictions.{layout.tool}{suffix}"
    with files.atomic_file(path) as draft, draft.open("wb") as file:
        file.writelines(as_tool_json(annotations, layout))
    _log.info("Wrote %d records to %s, for correcting.", len(annotations), path)


def as_tool_json(annotations: Iterable[Annotation], layout: Layout) -> Iterator[bytes]:
    """Yields JSON Lines, or for Label Studio the lines of the one array that it imports."""
    is_array, separator, first_id = layout.tool == "label_studio", "", 0
    if is_array:
        yield b"[\n"
    for each in annotations:
        line = json.dumps(as_tool_record(each, layout, first_id), ensure_ascii=False, default=str)
        first_id += max(len(each.spans), len(each.links))
        yield f"{separator}{line}\n".encode(errors="backslashreplace")
        separator = "," if is_array else ""
    if is_array:
        yield b"]\n"


def as_tool_record(found: Annotation, layout: Layout, first_id: int = 0) -> dict[str, Any]:
    """The record that an annotation came from, with its spans and relations in place of any others.

    doccano's ids count from `first_id`, since they must be unique in the whole file.
    """
    fields, replaced = data_of(found.fields), {"relations", *_OUTDATED}
    if found.layout:
        replaced |= {found.layout.spans_field, found.layout.text_field}
    if fields.get("answer") in ("accept", "reject", "ignore"):
        replaced.add("answer")
    record = {name: value for name, value in fields.items() if name not in replaced}
    record[layout.text_field] = found.text
    spans = [{**_located(found.text, span, layout), "label": span.label} for span in found.spans]
    numbers = {span: number for number, span in enumerate(found.spans)}
    links = [(numbers[head], numbers[tail], label) for head, tail, label in found.links]
    if layout.tool == "label_studio":
        return _for_label_studio(found.fields, record, layout, spans, links)
    if layout.tool == "doccano":
        return record | _for_doccano(layout, spans, links, first_id)
    listed: list[Any] = spans
    if layout.tool == "triples":
        listed = [[span["start"], span["end"], span["label"]] for span in spans]
        relations: list[Any] = list(map(list, links))
    elif layout.tool == "prodigy":
        record["tokens"] = _tokens(found, layout)
        relations = _for_prodigy(spans, links, record["tokens"])
    else:
        relations = [{"head": spans[h], "tail": spans[t], "label": label} for h, t, label in links]
    return record | {layout.spans_field: listed} | ({"relations": relations} if links else {})


def _located(text: str, span: Span, layout: Layout) -> dict[str, Any]:
    start, end = (to_utf16(n, text) if layout.utf16 else n for n in span.bounds)
    return {"start": start, "end": end, "text": text[span.start : span.end]}


def _for_label_studio(
    given: Fields, data: Fields, layout: Layout, spans: _Spans, links: _Links
) -> dict[str, Any]:
    """A task with pre-annotations. It has the `given` record's data, if that was a task too."""
    tags = {"from_name": layout.spans_field, "to_name": layout.text_tag, "type": "labels"}
    results: list[Fields] = []
    for number, span in enumerate(spans):
        value = {key: span[key] for key in ("start", "end", "text")} | {"labels": [span["label"]]}
        results.append({"id": f"span{number}", **tags, "value": value})
    for head, tail, label in links:
        ends = {"from_id": f"span{head}", "to_id": f"span{tail}"}
        results.append({"type": "relation", **ends, "direction": "right", "labels": [label]})
    task = {name: given[name] for name in ("id", "meta") if name in given}
    task["data"] = given["data"] if is_task(given) else data
    return task | {"predictions": [{"model_version": "bert-tf", "result": results}]}


def _for_doccano(layout: Layout, spans: _Spans, links: _Links, first_id: int) -> dict[str, Any]:
    entities = [
        {"id": n, "label": each["label"], "start_offset": each["start"], "end_offset": each["end"]}
        for n, each in enumerate(spans, first_id)
    ]
    relations = [
        {"id": n, "from_id": first_id + head, "to_id": first_id + tail, "type": label}
        for n, (head, tail, label) in enumerate(links, first_id)
    ]
    return {layout.spans_field: entities, "relations": relations}


def _for_prodigy(spans: _Spans, links: _Links, tokens: _Spans) -> list[Fields]:
    """Points each span at its tokens, and returns the relations between those."""
    starts = [token["start"] for token in tokens]
    for span in spans:
        span["token_start"] = bisect.bisect_left(starts, span["start"])
        span["token_end"] = bisect.bisect_left(starts, span["end"]) - 1
    return [
        {"head": spans[head]["token_end"], "child": spans[tail]["token_end"]}
        | {"head_span": spans[head], "child_span": spans[tail], "label": label}
        for head, tail, label in links
    ]


def _tokens(found: Annotation, layout: Layout) -> list[dict[str, Any]]:
    """Tokens that end wherever a span does, since Prodigy takes only spans of whole tokens."""
    text = found.text
    bounds = sorted({0, len(text), *(n for span in found.spans for n in span.bounds)})
    matches = (m for piece in itertools.pairwise(bounds) for m in _TOKEN.finditer(text, *piece))
    return [
        {**_located(text, token, layout), "id": n, "ws": text[token.end : token.end + 1].isspace()}
        for n, token in enumerate(Span(*match.span()) for match in matches)
    ]
