"""Reads questions with their answers, and checks them."""

import dataclasses
from collections.abc import Sequence

from bert_tf.data import offsets
from bert_tf.data.examples import Examples
from bert_tf.data.rows import Rows, Source
from bert_tf.errors import UserError, name_some
from bert_tf.logs import get_logger
from bert_tf.tasks.answer.layouts import Entry, field, read_entries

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
            span = offsets.locate(question.answers[0], start, question.context)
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
    if not offsets.counts_utf16(stated):
        return starts
    _log.info("%s: answer_start counts UTF-16 units.", source)
    return [offsets.from_utf16(s, entry.context) for s, entry in zip(starts, entries, strict=True)]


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
