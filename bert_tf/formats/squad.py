"""Reads questions and their answers: SQuAD's JSON, any inner level of it, or a question a row."""

import dataclasses
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from more_itertools import duplicates_everseen

from bert_tf.base import decoding
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.formats.columns import ID, Role, find_fields
from bert_tf.formats.records import json_objects
from bert_tf.formats.sources import Examples, Rows, Source, source_location
from bert_tf.formats.spans import from_utf16, locate_text
from bert_tf.formats.table import plain_name
from bert_tf.tokenization.words import IDEOGRAPHS

_log = get_logger(__name__)

_LEVELS = ("data", "paragraphs")
# By SQuAD's name for each.
_ROLES = {
    "question": Role("the question", "text", None, ("question",)),
    "context": Role("the context", "text", None, ("context", "passage")),
    "answers": Role("the answer", "text", None, ("answers", "answer(text)?"), is_required=False),
    "answer_start": Role("its start", "label", None, ("answerstart",), is_required=False),
    "is_impossible": Role("its lack", "label", None, ("isimpossible",), is_required=False),
    "id": ID,
}


@dataclasses.dataclass(frozen=True)
class Question:
    """A question about a context. Only training needs the `span` of its first answer.

    `answers` is None when the file gives none, and empty when there is none to give.
    """

    id: str
    text: str
    context: str
    answers: tuple[str, ...] | None
    span: tuple[int, int] | None = None


class _Entry(NamedTuple):
    """A question with `fields` as in SQuAD's `qas`. They may come from a row with `columns`."""

    where: str
    context: str
    fields: dict[str, Any]
    columns: Sequence[str] = ()


def read_questions(
    source: Source, training: bool, with_negative: bool, encoding: str | None = None
) -> Examples[Question]:
    """Reads questions. One without an id goes by its place in the source."""
    if isinstance(source, Rows):
        rows = enumerate(source.records)
        entries = [_of_row(row, f"{source}, row {n}", f"row {n}") for n, row in rows]
    else:
        entries = _file_entries(source, encoding)
    for where, _, fields, columns in entries if training else ():
        if columns and fields["answers"] is None and not fields.get("is_impossible"):
            only = ", ".join(columns)
            raise UserError(f"{where} has no column 'answer' or 'answers', only {only}.")
    # A file to predict on may have an empty list for every question, and then says nothing.
    is_labelled = isinstance(source, Rows) or any(entry.fields.get("answers") for entry in entries)
    questions = [_question(entry, is_labelled) for entry in entries]
    if training:
        questions = _with_spans(source, entries, questions)
    _check(source, questions, training, with_negative)
    _log.info("%s: %s questions.", source, f"{len(questions):,}")
    return Examples(source, questions)


def without_answers(questions: Sequence[Question]) -> list[str]:
    """The ids of the questions for which the file does not say what the answer is."""
    return [question.id for question in questions if question.answers is None]


def _question(entry: _Entry, empty_means_impossible: bool) -> Question:
    where, context, fields, columns = entry
    name, text = str(_field(fields, "id", str | int, where)), fields["question"]
    stated = fields.get("is_impossible")
    is_empty = fields.get("answers") == [] and (stated is None or columns)
    if str(stated).lower() in ("true", "1") or (is_empty and empty_means_impossible):
        return Question(name, text, context, ())
    given = _field(fields, "answers", list, where) if fields.get("answers") else []
    answers = tuple(str(_field(answer, "text", str | int | float, where)) for answer in given)
    return Question(name, text, context, answers or None)


def _with_spans(source: Source, entries: list[_Entry], questions: list[Question]) -> list[Question]:
    """Finds each first answer in its context, and leaves out the questions where that fails."""
    kept, moved, lost = [], [], []
    starts = _starts(source, entries, questions)
    for entry, question, start in zip(entries, questions, starts, strict=True):
        if not question.answers:
            kept.append(question)
        elif span := locate_text(question.answers[0], start, question.context):
            kept.append(dataclasses.replace(question, span=span))
            if span[0] != start and (start >= 0 or not entry.columns):  # A row need give no start.
                moved.append(question.id)
        else:
            lost.append(question.id)
    if moved:
        trouble = "answer(s) are not at their answer_start, and were found by their text"
        _log.warning("%s: %d %s: %s.", source, len(moved), trouble, name_some(moved))
    if lost:
        trouble = "question(s) whose answer is not in the context"
        _log.warning("%s: leaving out %d %s: %s.", source, len(lost), trouble, name_some(lost))
    return kept


def _starts(source: Source, entries: list[_Entry], questions: list[Question]) -> list[int]:
    """The character at which each first answer is said to start, or -1.

    The file's offsets count UTF-16 units, as tools in a browser do, if more answers fit so.
    """
    as_stated, as_utf16, lead = [], [], 0
    for entry, question in zip(entries, questions, strict=True):
        given = entry.fields["answers"][0].get("answer_start") if question.answers else None
        digits = str(given).removesuffix(".0")  # pandas makes floats of a column with gaps.
        as_stated.append(int(digits) if digits.isdecimal() else -1)
        as_utf16.append(from_utf16(as_stated[-1], entry.context))
        if question.answers:
            lead += entry.context.startswith(question.answers[0], as_utf16[-1])
            lead -= entry.context.startswith(question.answers[0], as_stated[-1])
    if lead <= 0:
        return as_stated
    _log.info("%s: answer_start counts UTF-16 units.", source)
    return as_utf16


def _check(source: Source, questions: list[Question], training: bool, with_negative: bool) -> None:
    if not questions:
        which = " with an answer in the context" if training else ""
        raise UserError(f"{source} has no questions{which}.")
    if not training and (repeats := list(duplicates_everseen(each.id for each in questions))):
        raise UserError(f"{source} has the id {repeats[0]!r} twice. Predictions go by id.")
    if training and (unanswered := without_answers(questions)):
        raise UserError(
            f"{source}: question {name_some(unanswered)} has no answers. Give one, or "
            'mark it with "is_impossible": true.'
        )
    impossible = [question.id for question in questions if question.answers == ()]
    if impossible and not with_negative:
        message = (
            f"{source} has questions that cannot be answered ({name_some(impossible, 1)}). "
            "Give --version_2_with_negative=true."
        )
        if training:
            raise UserError(message)
        _log.warning("%s", message)


# Finding the questions in any layout.


def _file_entries(path: Path, encoding: str | None) -> list[_Entry]:
    """The questions in a file's one JSON value, or in that of each line."""
    text = decoding.read_text(path, encoding)  # SQuAD is one line, too long for `Records`.
    try:
        try:
            values = [("", json.loads(text, strict=False))]
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                where = source_location(path, error.lineno)
                raise UserError(f"{where}: not valid JSON ({error.msg}).") from None
            values = [(f"line {line}", value) for line, value in json_objects(path, text)]
        return [each for name, value in values for each in _walk(value, path, name)]
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be SQuAD's JSON.") from None


def _walk(value: Any, path: Path, name: str) -> Iterator[_Entry]:
    """Yields the questions in a JSON value. `name` is the way to it: data[0].paragraphs[2]."""
    where, inner = (f"{path}, {name}", f"{name}.") if name else (str(path), "")
    keys = value if isinstance(value, dict) else {}
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from _walk(item, path, f"{name}[{number}]")
    elif "qas" in keys:
        context = _field(value, "context", str, where)
        for number, fields in enumerate(_field(value, "qas", list, where)):
            own_name = f"{inner}qas[{number}]"
            _field(fields, "question", str, f"{path}, {own_name}")
            yield _Entry(f"{path}, {own_name}", context, {**fields, "id": _id(fields, own_name)})
    elif "question" in map(plain_name, keys):
        yield _of_row(value, where, name or "line 1")
    elif level := next((level for level in _LEVELS if level in keys), None):
        yield from _walk(value[level], path, inner + level)
    else:
        raise UserError(
            f"{where} has no 'data', 'paragraphs', 'qas' or 'question'. Use SQuAD's layout, or "
            'write {"question": ..., "context": ..., "answer": ...} a line.'
        )


def _field(holder: Any, name: str, kind: Any, where: str) -> Any:
    if not isinstance(holder, dict) or not isinstance(holder.get(name), kind):
        raise UserError(f"{where}: {name!r} is missing, or not as in SQuAD's layout.")
    return holder[name]


def _id(fields: dict[str, Any], name: str) -> Any:
    return name if fields.get("id") is None else fields["id"]


def _of_row(given: dict[str, Any], where: str, name: str) -> _Entry:
    """The entry of a row with a question, its context, and any answers."""
    found = find_fields(given, list(_ROLES.values()), where)
    row = {key: given[names[0]] for key, names in zip(_ROLES, found, strict=True) if names}
    for column in ("question", "context"):
        if not isinstance(row.get(column), str):
            raise UserError(f"{where}: the column {column!r} holds no text.")
    answers = row_answers(row, where) if "answers" in row else None
    if answers and answers[0].get("answer_start") is None:
        # The answer "Ada" is not the start of "Adam". Chinese has no such bounds.
        letter, answer = rf"[^\W{IDEOGRAPHS}]", re.escape(str(answers[0].get("text")))
        match = re.search(f"(?<!{letter}){answer}(?!{letter})", row["context"])
        answers[0] = {**answers[0], "answer_start": match and match.start()}
    fields = {**row, "id": str(_id(row, name)), "answers": answers}
    return _Entry(where, row["context"], fields, list(given))


def row_answers(row: dict[str, Any], where: str) -> list[Any]:
    """A row's answers as SQuAD lists them, from a text, a list or Hugging Face's dict of lists."""
    given = row["answers"]
    if given is None and not row.get("is_impossible"):
        raise UserError(f'{where}: the answer has no value. Fill it in, or give "" for no answer.')
    if not isinstance(given, list | dict):
        given = {"text": given, "answer_start": row.get("answer_start")}
    if isinstance(given, dict):
        values = map(given.get, ("text", "answer_start"))
        lists = (value if isinstance(value, list) else [value] for value in values)
        given = [{"text": t, "answer_start": s} for t, s in itertools.zip_longest(*lists)]
    answers = [each if isinstance(each, dict) else {"text": each} for each in given]
    return [] if all(each.get("text") in ("", None) for each in answers) else answers
