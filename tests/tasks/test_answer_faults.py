"""The layouts and offsets in which users bring questions."""

import json

import pytest

from bert_tf import UserError
from bert_tf.formats.squad import read_questions
from tests.support import INPUTS

CONTEXT = "The ferry leaves at noon."
ENTRY = {"question": "When?", "answers": [{"text": "noon", "answer_start": 20}]}
ROW = {**ENTRY, "context": CONTEXT}
PARAGRAPH = {"context": CONTEXT, "qas": [ENTRY]}
ARTICLE = {"paragraphs": [PARAGRAPH]}


@pytest.fixture
def read(tmp_path):
    def read_lines(*values, training=True):
        (tmp_path / "questions").write_text("\n".join(map(json.dumps, values)))
        return read_questions(tmp_path / "questions", training, with_negative=True).items

    return read_lines


@pytest.mark.parametrize(
    "name, more",
    [
        ("answers-flat.jsonl", []),
        ("answers-without-ids.json", []),
        ("answers-empty-list.json", [((), None)]),
    ],
)
def test_other_layouts(name, more):
    found = read_questions(INPUTS / name, training=True, with_negative=True).items
    expected = [(("noon",), (20, 24)), (("four coins",), (59, 69)), *more]
    assert [(each.answers, each.span) for each in found] == expected
    assert len({each.id for each in found}) == len(found)


@pytest.mark.parametrize("level", [ARTICLE, PARAGRAPH, ROW], ids=["article", "paragraph", "row"])
def test_any_level_alone_in_a_list_or_one_a_line(level, read):
    assert [each.span for each in read(level)] == [(20, 24)]
    for values in ([level, level], [[level, level]], [{"data": [level, level]}]):
        assert [each.span for each in read(*values)] == [(20, 24)] * 2
        assert len({each.id for each in read(*values, training=False)}) == 2


def test_an_empty_list_means_no_answer_only_beside_answers(read):
    empty = {**ROW, "answers": {"text": [], "answer_start": []}}
    assert [each.answers for each in read(ROW, empty)] == [("noon",), ()]
    assert [each.answers for each in read(empty, empty, training=False)] == [None, None]
    with pytest.raises(UserError, match="q3.*version_2_with_negative"):
        read_questions(INPUTS / "answers-empty-list.json", training=True, with_negative=False)


@pytest.mark.parametrize(
    "values, message",
    [
        ([ROW, {"question": "?"}], "line 2: .* holds the context"),
        ([[ROW, {"text": "?"}]], r"\[1\] has no 'data', 'paragraphs', 'qas' or 'question'"),
    ],
)
def test_bad_rows_are_named(values, message, read):
    with pytest.raises(UserError, match=message):
        read(*values)


def test_offsets_in_utf16_units(caplog):
    path = INPUTS / "answers-utf16-offsets.json"
    noon, bus = read_questions(path, training=True, with_negative=False).items
    assert (noon.context[slice(*noon.span)], bus.span) == ("noon", (11, 12))
    assert "not at their answer_start" not in caplog.text


@pytest.mark.parametrize("start_of_bus, seven", [(7, 0), (5, 2)], ids=["utf16", "characters"])
def test_the_other_answers_decide_an_offset_that_fits_both_ways(start_of_bus, seven, read):
    rows = [
        {"question": "?", "context": "🎉🎉7 7bus", "answer": text, "answer_start": start}
        for text, start in (("7", 4), ("bus", start_of_bus))
    ]
    assert read(*rows)[0].span[0] == 2 + seven
