import json

import pytest

from bert_tf import UserError
from bert_tf.formats.squad import read_questions
from bert_tf.formats.tagging import TaggedDataOptions, read_sentences
from tests.support import INPUTS

WORDS = ["#", "Ada", "King", "Noel", "Bo", "left"]
IOB2 = ["O", "B-PER", "I-PER", "I-PER", "B-PER", "O"]


@pytest.fixture
def read(tmp_path):
    def read_content(content, **columns):
        (tmp_path / "tags").write_text(content, "utf-8")
        return read_sentences(tmp_path / "tags", TaggedDataOptions(**columns), labelled=True).items

    return read_content


@pytest.mark.parametrize("roles", ["IIIB", "BIIB", "BIES", "BMES", "BILU"])
def test_every_scheme_comes_back_as_iob2(roles, read):
    tags = ["O", *(f"{role}-PER" for role in roles), "O"]
    pairs = list(zip(WORDS, tags, strict=True))
    for content in (
        "-DOCSTART- -X- -X- O\n\n" + "".join(f"{word} NN I-NP {tag}\n" for word, tag in pairs),
        "#\tsource\t[day]\t\n"
        + "".join(f"{n}\t{w}\t{t}\tO\n" for n, (w, t) in enumerate(pairs, 1)),
        json.dumps({"tokens": WORDS, "ner_tags": tags}),
    ):
        [sentence] = read(content)
        assert (sentence.words, sentence.tags) == (WORDS, IOB2)


def test_hashtags_are_words_and_letters_may_be_plain_tags(read):
    [sentence] = read("#fail H\nmy E\nmi S\n, O\n")
    assert (sentence.words[0], sentence.tags) == ("#fail", [*"HESO"])


def test_running_text_is_not_cut_to_its_first_words(tmp_path):
    (tmp_path / "text").write_text("Ada left London .\n")
    [sentence] = read_sentences(tmp_path / "text", TaggedDataOptions(), labelled=False).items
    assert sentence.running_text == "Ada left London ."


def test_conllu(read):
    rows = ["1-2 im _ _ _", "1 in in ADP APPR", "2 dem der DET ART", "3 Haus Haus NOUN NN"]
    sentence = "".join("\t".join([*row.split(), *"_____"]) + "\n" for row in rows)
    content = f"# text = im Haus\n{sentence}\n# newdoc id = 2\n{sentence}"
    first, second = read(content)
    assert (first.words, first.tags) == (["in", "dem", "Haus"], ["ADP", "DET", "NOUN"])
    assert first.document != second.document
    assert read(content, label_column="XPOS")[0].tags == ["APPR", "ART", "NN"]


@pytest.mark.parametrize(
    "content, message",
    [
        ("Ada B-PER\nleft\nLondon B-LOC\n", "line 2: 1 field"),
        ("Ada B-PER\nleft 0\nLondon B-LOC\n", "line 2: the tag '0'"),
        ("Ada\nleft\n", "no column of tags"),
        ('{"tokens": ["Ada", "left"], "tags": ["O"]}', "line 1: 2 words, but 1 tags"),
    ],
)
def test_bad_tags_are_named(content, message, read):
    with pytest.raises(UserError, match=message):
        read(content)


def test_answers_are_slices_of_the_context(caplog):
    found = read_questions(INPUTS / "answers-offsets.json", training=True, with_negative=False)
    assert [q.context[slice(*q.span)] for q in found.items] == ["noon", "The ferry", "河边"]
    assert "1 answer(s) are not at their answer_start" in caplog.text


@pytest.mark.parametrize(
    "entries, training, message",
    [
        ([{"id": 1, "question": "?", "is_impossible": True}], True, "version_2_with_negative"),
        ([{"id": 1, "question": "?"}], True, "question 1 has no answers"),
        ([{"id": 1, "question": "?"}] * 2, False, "id '1' twice"),
        ([{"id": 1}], False, r"qas\[0\]: 'question' is missing"),
    ],
)
def test_bad_questions_are_named(entries, training, message, tmp_path):
    content = {"data": [{"paragraphs": [{"context": "Tea.", "qas": entries}]}]}
    (tmp_path / "questions").write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        read_questions(tmp_path / "questions", training, with_negative=False)
