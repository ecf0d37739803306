"""Finds the questions in SQuAD's JSON, in any inner level of it, and in rows of one question."""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bert_tf.base import decoding
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.formats import spans
from bert_tf.formats.columns import ID, Role, find_fields
from bert_tf.formats.records import json_objects
from bert_tf.formats.sources import Examples, Rows, Source, place
from bert_tf.formats.spans import first_whole_match
from bert_tf.formats.table import plain_name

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


class Entry(NamedTuple):
    """`fields` are as in an item of SQuAD's `qas`. With `is_row` they were made from a row."""

    where: str
    context: str
    fields: dict[str, Any]
    is_row: bool = False


def read_entries(source: Source, training: bool, encoding: str | None) -> list[Entry]:
    """A question without an id goes by its place."""
    if isinstance(source, Rows):
        return [
            _row_entry(row, place(source, number), f"row {number}", training)
            for number, row in enumerate(source.records)
        ]
    try:
        return [
            entry
            for name, value in _json_values(source, encoding)
            for entry in _entries_in(value, source, name, training)
        ]
    except RecursionError:
        raise UserError(f"{source} is nested too deeply to be SQuAD's JSON.") from None


def field(holder: Any, name: str, kind: Any, where: str) -> Any:
    if not isinstance(holder, dict) or not isinstance(holder.get(name), kind):
        raise UserError(f"{where}: {name!r} is missing, or not as in SQuAD's layout.")
    return holder[name]


def _json_values(path: Path, encoding: str | None) -> list[tuple[str, Any]]:
    """The file's one value, or each line's with the name of that line."""
    text = "".join(
        piece for _, piece in decoding.read_pieces(path, encoding, decoding.LONGEST_LINE)
    )
    try:
        return [("", json.loads(text, strict=False))]
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    return [(f"line {line}", value) for line, value in json_objects(path, [text])]


def _entries_in(value: Any, path: Path, name: str, training: bool) -> Iterator[Entry]:
    """`name` is the way to `value`, such as data[0].paragraphs[2]."""
    where, inner = (f"{path}, {name}", f"{name}.") if name else (str(path), "")
    if isinstance(value, list):
        for number, item in enumerate(value):
            yield from _entries_in(item, path, f"{name}[{number}]", training)
    elif not isinstance(value, dict) or not (value.keys() & {*_LEVELS, "qas"} or _is_row(value)):
        raise UserError(
            f"{where} has no 'data', 'paragraphs', 'qas' or 'question'. Use SQuAD's layout, or "
            'write {"question": ..., "context": ..., "answer": ...} a line.'
        )
    elif "qas" in value:
        context = field(value, "context", str, where)
        for number, fields in enumerate(field(value, "qas", list, where)):
            own_name = f"{inner}qas[{number}]"
            field(fields, "question", str, f"{path}, {own_name}")
            yield Entry(f"{path}, {own_name}", context, {**fields, "id": _id(fields, own_name)})
    elif _is_row(value):
        yield _row_entry(value, where, name or "line 1", training)
    else:
        level = next(level for level in _LEVELS if level in value)
        yield from _entries_in(value[level], path, inner + level, training)


def _is_row(value: dict[str, Any]) -> bool:
    return "question" in map(plain_name, value)


def _id(fields: dict[str, Any], name: str) -> Any:
    return name if fields.get("id") is None else fields["id"]


def _row_entry(given: dict[str, Any], where: str, name: str, training: bool) -> Entry:
    found = find_fields(given, list(_ROLES.values()), where)
    row = {key: given[names[0]] for key, names in zip(_ROLES, found, strict=True) if names}
    for column in ("question", "context"):
        if not isinstance(row.get(column), str):
            raise UserError(f"{where}: the column {column!r} holds no text.")
    answers = _row_answers(row, where)
    if training and answers is None and not row.get("is_impossible"):
        raise UserError(f"{where} has no column 'answer' or 'answers', only {', '.join(given)}.")
    if answers and answers[0].get("answer_start") is None:
        start = first_whole_match(str(answers[0].get("text")), row["context"])
        answers[0] = {**answers[0], "answer_start": start}
    fields = {
        "id": str(_id(row, name)),
        "question": row["question"],
        "answers": answers,
        "is_impossible": row.get("is_impossible"),
    }
    return Entry(where, row["context"], fields, is_row=True)


def _row_answers(row: dict[str, Any], where: str) -> list[Any] | None:
    """From `answer`, or from `answers` as SQuAD or Hugging Face has them. "" and [] are none."""
    if "answers" not in row:
        return None
    given = row["answers"]
    if given is None and not row.get("is_impossible"):
        raise UserError(f'{where}: the answer has no value. Fill it in, or give "" for no answer.')
    if not isinstance(given, list | dict):
        given = {"text": given, "answer_start": row.get("answer_start")}
    if isinstance(given, dict):
        texts, starts = (_as_list(given.get(key)) for key in ("text", "answer_start"))
        given = [{"text": t, "answer_start": s} for t, s in itertools.zip_longest(texts, starts)]
    answers = [each if isinstance(each, dict) else {"text": each} for each in given]
    return [] if all(each.get("text") in ("", None) for each in answers) else answers


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


# JOINED: Reads questions with their answers, and checks them.

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class Question:
    """`answers` is None when the file gives none, and empty when there is none to give.

    `span` is where the first answer lies in the context; only training needs it.
    """

    id: str
    text: str
    context: str
    answers: tuple[str, ...] | None
    span: tuple[int, int] | None = None


def without_answers(questions: Sequence[Question]) -> list[str]:
    return [question.id for question in questions if question.answers is None]


def read_questions(
    source: Source, training: bool, with_negative: bool, encoding: str | None = None
) -> Examples[Question]:
    entries = read_entries(source, training, encoding)
    # A file to predict on may have an empty list for every question, and then says nothing.
    is_labelled = isinstance(source, Rows) or any(entry.fields.get("answers") for entry in entries)
    asked = [_question(entry, is_labelled) for entry in entries]
    starts = _starts(source, entries, asked) if training else [-1] * len(entries)
    questions, moved, lost = [], [], []
    for entry, question, start in zip(entries, asked, starts, strict=True):
        if training and question.answers:
            span = spans.locate_text(question.answers[0], start, question.context)
            if span is None:
                lost.append(question.id)
                continue
            # A row need not say where its answer starts.
            if span[0] != start and (start >= 0 or not entry.is_row):
                moved.append(question.id)
            question = dataclasses.replace(question, span=span)
        questions.append(question)
    _check(source, questions, training, with_negative)
    if moved:
        _log.warning(
            "%s: %d answer(s) are not at their answer_start, and were found by their text: %s.",
            source,
            len(moved),
            name_some(moved),
        )
    if lost:
        _log.warning(
            "%s: leaving out %d question(s) whose answer is not in the context: %s.",
            source,
            len(lost),
            name_some(lost),
        )
    _log.info("%s: %s questions.", source, f"{len(questions):,}")
    return Examples(source, questions)


def _question(entry: Entry, empty_means_impossible: bool) -> Question:
    where, context, fields, is_row = entry
    name, text = str(field(fields, "id", str | int, where)), fields["question"]
    stated = fields.get("is_impossible")
    is_empty = fields.get("answers") == [] and (stated is None or is_row)
    if str(stated).lower() in ("true", "1") or (is_empty and empty_means_impossible):
        return Question(name, text, context, ())
    given = field(fields, "answers", list, where) if fields.get("answers") else []
    answers = tuple(str(field(answer, "text", str | int | float, where)) for answer in given)
    return Question(name, text, context, answers or None)


def _starts(source: Source, entries: Sequence[Entry], questions: Sequence[Question]) -> list[int]:
    """The character at which each first answer is said to start, or -1."""
    starts, stated = [], []
    for entry, question in zip(entries, questions, strict=True):
        given = entry.fields["answers"][0].get("answer_start") if question.answers else None
        # A column of whole numbers with gaps holds floats in pandas.
        digits = str(given).removesuffix(".0")
        starts.append(int(digits) if digits.isdecimal() else -1)
        if question.answers:
            stated.append((question.answers[0], starts[-1], question.context))
    if not spans.counts_utf16(stated):
        return starts
    _log.info("%s: answer_start counts UTF-16 units.", source)
    return [spans.from_utf16(s, entry.context) for s, entry in zip(starts, entries, strict=True)]


def _check(
    source: Source, questions: Sequence[Question], training: bool, with_negative: bool
) -> None:
    if not questions:
        which = " with an answer in the context" if training else ""
        raise UserError(f"{source} has no questions{which}.")
    seen = set()
    for question in questions:
        if question.id in seen and not training:
            raise UserError(f"{source} has the id {question.id!r} twice. Predictions go by id.")
        seen.add(question.id)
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
