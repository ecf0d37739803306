"""Reads questions in the layout of SQuAD 1.1 and 2.0, or as rows in memory."""

import dataclasses
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bert_tf.data.examples import Examples
from bert_tf.data.rows import Rows, Source, place
from bert_tf.errors import UserError, name_some
from bert_tf.io import decoding
from bert_tf.logs import get_logger
from bert_tf.text.words import IDEOGRAPHS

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
    questions, moved, lost = [], [], []
    entries = (
        _row_entries(source, training) if isinstance(source, Rows) else _entries(source, encoding)
    )
    for where, context, entry in entries:
        question, start = _question(entry, context, where)
        if training and question.answers:
            span = _locate(question.answers[0], start, context)
            if span is None:
                lost.append(question.id)
                continue
            # A row need not say where its answer starts.
            if span[0] != start and (start >= 0 or not isinstance(source, Rows)):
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


def _row_entries(rows: Rows, training: bool) -> Iterator[tuple[str, str, Any]]:
    """Each row as an entry in SQuAD's layout."""
    for number, row in enumerate(rows.records):
        where = place(rows, number)
        for name in ("question", "context"):
            if not isinstance(row.get(name), str):
                raise UserError(f"{where}: the column {name!r} is missing, or holds no text.")
        answers = _row_answers(row, where)
        if training and answers is None and not row.get("is_impossible"):
            raise UserError(f"{where} has no column 'answer' or 'answers', only {', '.join(row)}.")
        if answers and answers[0].get("answer_start") is None:
            start = _first_whole_match(str(answers[0].get("text")), row["context"])
            answers[0] = {**answers[0], "answer_start": start}
        entry = {
            "id": f"row {number}" if row.get("id") is None else str(row["id"]),
            "question": row["question"],
            "answers": answers,
            "is_impossible": answers == [] or row.get("is_impossible"),
        }
        yield where, row["context"], entry


def _row_answers(row: dict[str, Any], where: str) -> list[Any] | None:
    """From `answer`, or from `answers` as SQuAD or Hugging Face has them. "" and [] are none."""
    column = "answers" if "answers" in row else "answer"
    if column not in row:
        return None
    given = row[column]
    if given is None and not row.get("is_impossible"):
        raise UserError(
            f'{where}: the column {column!r} has no value. Fill it in, or give "" for no answer.'
        )
    if not isinstance(given, list | dict):
        given = {"text": given, "answer_start": row.get("answer_start")}
    if isinstance(given, dict):
        texts, starts = (_as_list(given.get(key)) for key in ("text", "answer_start"))
        given = [{"text": t, "answer_start": s} for t, s in itertools.zip_longest(texts, starts)]
    answers = [each if isinstance(each, dict) else {"text": each} for each in given]
    return [] if all(each.get("text") in ("", None) for each in answers) else answers


def _first_whole_match(answer: str, context: str) -> int | None:
    """The answer "Ada" is not the start of "Adam". Chinese has no such bounds."""
    match = re.search(rf"(?<![^\W{IDEOGRAPHS}]){re.escape(answer)}(?![^\W{IDEOGRAPHS}])", context)
    return match.start() if match else None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _entries(path: Path, encoding: str | None) -> Iterator[tuple[str, str, Any]]:
    pieces = decoding.read_pieces(path, encoding, decoding.LONGEST_LINE)
    try:
        content = json.loads("".join(piece for _, piece in pieces), strict=False)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be SQuAD's JSON.") from None
    for a, article in enumerate(_field(content, "data", list, str(path))):
        for p, paragraph in enumerate(_field(article, "paragraphs", list, f"{path}, data[{a}]")):
            where = f"{path}, data[{a}].paragraphs[{p}]"
            context = _field(paragraph, "context", str, where)
            for q, entry in enumerate(_field(paragraph, "qas", list, where)):
                yield f"{where}.qas[{q}]", context, entry


def _field(holder: Any, name: str, kind: Any, where: str) -> Any:
    if not isinstance(holder, dict) or not isinstance(holder.get(name), kind):
        raise UserError(f"{where}: {name!r} is missing, or not as in SQuAD's layout.")
    return holder[name]


def _question(entry: Any, context: str, where: str) -> tuple[Question, int]:
    """Also the first answer's stated start."""
    name, text = str(_field(entry, "id", str | int, where)), _field(entry, "question", str, where)
    if str(entry.get("is_impossible")).lower() in ("true", "1"):
        return Question(name, text, context, ()), 0
    given = _field(entry, "answers", list, where) if entry.get("answers") else []
    answers = tuple(str(_field(answer, "text", str | int | float, where)) for answer in given)
    # A column of whole numbers with gaps holds floats in pandas.
    start = str(given[0].get("answer_start")).removesuffix(".0") if given else ""
    known = int(start) if start.isdecimal() else -1
    return Question(name, text, context, answers or None), known


def _locate(answer: str, start: int, context: str) -> tuple[int, int] | None:
    """The place nearest to `start`, whatever became of white space, case and accents' form."""
    if not answer.strip():
        return None
    if start >= 0 and context.startswith(answer, start):
        return start, start + len(answer)
    forms = {unicodedata.normalize(form, answer) for form in ("NFC", "NFD")}
    pattern = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    for flags in (re.NOFLAG, re.IGNORECASE):
        if spans := [match.span() for match in re.finditer(pattern, context, flags)]:
            return min(spans, key=lambda span: abs(span[0] - start))
    return None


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
