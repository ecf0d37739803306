"""Reads Label Studio's exports, whose format is at https://labelstud.io/guide/task_format."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bert_tf.data.tables.objects import Objects, table_of_objects
from bert_tf.data.tables.table import Table
from bert_tf.errors import UserError, name_some
from bert_tf.logs import get_logger

_log = get_logger(__name__)

# The plain names of the columns that the JSON-MIN, CSV and TSV exports add to the labels.
_BOOKKEEPING = {
    "id",
    "annotator",
    "annotationid",
    "createdat",
    "updatedat",
    "leadtime",
    "agreement",
}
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


def bookkeeping_columns(plain_names: list[str]) -> set[int]:
    if not {"annotationid", "leadtime"} <= set(plain_names):
        return set()
    return {number for number, name in enumerate(plain_names) if name in _BOOKKEEPING}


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
