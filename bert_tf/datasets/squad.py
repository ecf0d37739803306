"""Reads questions in the layout of SQuAD 1.1 and 2.0."""

import dataclasses
import json
import logging
import re
import unicodedata
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from bert_tf.errors import UserError, name_some
from bert_tf.text import decoding

_log = logging.getLogger(__name__)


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


@dataclasses.dataclass(frozen=True)
class Questions:
    path: Path
    questions: list[Question]

    def __len__(self) -> int:
        return len(self.questions)

    def take(self, chosen: Sequence[int]) -> Self:
        return type(self)(self.path, [self.questions[index] for index in chosen])

    def strata(self) -> list[Hashable]:
        return [bool(question.answers) for question in self.questions]

    @property
    def without_answers(self) -> list[str]:
        return [question.id for question in self.questions if question.answers is None]


def read_questions(
    path: Path, training: bool, with_negative: bool, encoding: str | None = None
) -> Questions:
    questions, moved, lost = [], [], []
    for where, context, entry in _entries(path, encoding):
        question, start = _question(entry, context, where)
        if training and question.answers:
            span = _locate(question.answers[0], start, context)
            if span is None:
                lost.append(question.id)
                continue
            moved += [question.id] * (span[0] != start)
            question = dataclasses.replace(question, span=span)
        questions.append(question)
    found = Questions(path, questions)
    _check(found, training, with_negative)
    if moved:
        _log.warning(
            "%s: %d answer(s) are not at their answer_start, and were found by their text: %s.",
            *(path, len(moved), name_some(moved)),
        )
    if lost:
        _log.warning(
            "%s: leaving out %d question(s) whose answer is not in the context: %s.",
            *(path, len(lost), name_some(lost)),
        )
    _log.info("%s: %s questions.", path, f"{len(found):,}")
    return found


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
    start = str(given[0].get("answer_start")) if given else ""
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


def _check(found: Questions, training: bool, with_negative: bool) -> None:
    path, seen = found.path, set()
    if not found.questions:
        raise UserError(f"{path} has no questions{' with an answer in the context' * training}.")
    for question in found.questions:
        if question.id in seen and not training:
            raise UserError(f"{path} has the id {question.id!r} twice. Predictions go by id.")
        seen.add(question.id)
    if training and found.without_answers:
        raise UserError(
            f"{path}: question {name_some(found.without_answers)} has no answers. Give one, or "
            'mark it with "is_impossible": true.'
        )
    if not with_negative and any(question.answers == () for question in found.questions):
        message = f"{path} has questions that cannot be answered. Give --version_2_with_negative."
        if training:
            raise UserError(message)
        _log.warning("%s", message)
