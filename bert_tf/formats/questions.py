"""Reads questions that come without a context, and any answers that are known for them."""

import itertools
import re
from pathlib import Path

from bert_tf.base import decoding
from bert_tf.base.errors import UserError
from bert_tf.formats import squad
from bert_tf.formats.columns import ID, Role, find_fields
from bert_tf.formats.documents import QUERY, DocumentOptions
from bert_tf.formats.sources import JSON_SUFFIXES, file_suffix
from bert_tf.formats.squad import Question
from bert_tf.formats.table import as_text, listed
from bert_tf.formats.unlabelled import InputReader

_QUESTION = QUERY.replace(title="the question")
_ID = ID.replace(flag="query_id_column", names=("id", "(query|question|q)id"))
_ANSWERS = Role("the answers", "label", None, ("answer(s|text)?",), False, is_plural=True)
_UNREAD = Role("unread columns", "label", None, ("context|title",), False, is_plural=True)


def read_open_questions(source: Path, options: DocumentOptions) -> list[Question]:
    """Reads a question a line, a row or an object, or those in SQuAD's JSON.

    Scores go by the script of a `context`, so a question's text and answers stand in for one.
    """
    encoding = options.table.encoding
    if file_suffix(source) in JSON_SUFFIXES and re.search(
        r'"qas"\s*:\s*\[', decoding.read_text(source, encoding)
    ):
        return squad.read_questions(source, False, True, encoding).items
    roles = [_QUESTION.asked(options), _ID.asked(options), _ANSWERS, _UNREAD]
    reader = InputReader(source, "auto", options.table, roles, keeps_fields=True)
    questions = []
    for row in itertools.chain.from_iterable(reader.groups()):
        if not (text := row.texts[0]).strip():
            continue
        where, answers = reader.location(row.line), None
        [fields] = find_fields(row.fields, [_ANSWERS], where)
        if (
            given := next((row.fields[n] for n in fields if row.fields[n] is not None), None)
        ) is not None:
            found = squad.row_answers({"answers": listed(given)}, where)
            answers = tuple(as_text(answer.get("text")) for answer in found)
        name = as_text(row.line if row.id is None else row.id)
        questions.append(Question(name, text, " ".join([text, *(answers or ())]), answers))
    if not questions:
        raise UserError(f"--questions: {source} holds no question.")
    return questions
