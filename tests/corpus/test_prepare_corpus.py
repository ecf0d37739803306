import gzip
import json
import random
import textwrap

import pytest

from bert_tf.pretraining_data.corpus import LONGEST_SENTENCE, SentenceSplitter
from tests.support import ORACLE

CLEAN = (ORACLE / "corpus.txt").read_text("utf-8")
DOCUMENTS = [document.strip().split("\n") for document in CLEAN.split("\n\n")[:2]]
PARAGRAPHS = [[" ".join(lines[:3]), " ".join(lines[3:])] for lines in DOCUMENTS]
RAW = {
    "sentences": "\n\n".join("\n".join(lines) for lines in DOCUMENTS),
    "paragraphs": "\n\n".join("\n".join(document) for document in PARAGRAPHS),
    "spaced paragraphs": "\n\n\n".join("\n\n".join(document) for document in PARAGRAPHS),
    "wrapped": "\n\n\n".join("\n\n".join(textwrap.fill(p, 60) for p in d) for d in PARAGRAPHS),
    "wikiextractor": "".join(
        '<doc id="1" url="u" title="A &amp; B">\nA & B\n\n{}\n\n{}<br>\n</doc>\n'.format(*document)
        for document in PARAGRAPHS
    ),
    "wikitext": "".join(" \n = Title = \n \n {} \n \n {} \n".format(*d) for d in PARAGRAPHS),
    "jsonl": "\n".join(json.dumps({"id": 1, "text": "\n\n".join(d)}) for d in PARAGRAPHS),
}


@pytest.fixture
def prepare(run, tmp_path):
    def prepare_text(data, **flags):
        (tmp_path / "raw").write_bytes(data if isinstance(data, bytes) else data.encode())
        paths = {"input_file": tmp_path / "raw", "output_file": tmp_path / "out"}
        said = run("prepare_corpus", {**paths, **flags})
        documents = (tmp_path / "out").read_text("utf-8").strip("\n").split("\n\n")
        return [document.split("\n") for document in documents], said

    return prepare_text


@pytest.mark.parametrize("kind", RAW)
def test_every_format_gives_the_same_corpus(kind, prepare):
    assert prepare(RAW[kind])[0] == DOCUMENTS
    assert prepare(gzip.compress(RAW[kind].replace("\n", "\r\n").encode("utf-16")))[0] == DOCUMENTS


def test_articles_that_fall_into_paragraphs_get_a_hint(prepare, tmp_path):
    (tmp_path / "texts").mkdir()
    for name in "ab":
        paragraphs = [f"It is {name}{number}. It ends here." for number in range(4)]
        (tmp_path / "texts" / name).write_text("\n\n".join(paragraphs))
    assert "--document_boundary=file" in prepare("", input_file=tmp_path / "texts")[1]
    for boundary, count in (("file", 2), ("blank_line", 8)):
        documents, said = prepare("", input_file=tmp_path / "texts", document_boundary=boundary)
        assert len(documents) == count and "--document_boundary" not in said


@pytest.mark.parametrize(
    "language, sentences",
    [
        ("en", ["Dr. Lee paid $3.50 in Jan. 2001.", "Was it enough?", "Yes!"]),
        ("de", ["Er kam z. B. am 3. Mai.", "Im 19. Jahrhundert siegte der 1. FC Köln.", "Gut."]),
        ("de-AT", ["Sie zählte bis 10.", "Dann ging sie."]),
        ("zh", ["他说：“你好。再见！”", "价格是3.5元吗？", "是的。"]),
    ],
)
def test_sentences(language, sentences, prepare):
    text = ("" if language == "zh" else " ").join(sentences)
    assert prepare(text, language=language)[0] == [sentences]


def test_a_long_speech_is_split_inside_its_quotation_marks(prepare):
    sentences = ["»Ich komme gleich.", *["Das wissen Sie doch recht gut."] * 20, "Gehen Sie!«"]
    assert prepare(" ".join(sentences), language="de")[0] == [sentences]


def test_wrapped_chinese_is_joined_without_spaces(prepare):
    sentences = [
        "今天早上下了小雨所以公园里的人很少。",
        "一位老人坐在树下安静地看书直到中午才走。",
    ] * 3
    assert prepare(textwrap.fill("".join(sentences), 23), language="zh")[0] == [sentences]


def test_titles_of_like_length_are_not_taken_for_wrapped_text(prepare):
    titles = [f"Council approves the new harbour budget number {n}" for n in range(30)]
    assert prepare("\n".join(titles))[0] == [titles]


def test_duplicates_are_dropped_and_counted(prepare):
    documents, said = prepare(
        "One is here. Two.\n\nThree.\n\nOne  is here.\nTwo.\n\nFour.\n\nThree."
    )
    assert documents == [["One is here.", "Two."], ["Three."], ["Four."]]
    assert "2 duplicate" in said


def test_a_document_a_line(prepare):
    text = "Cats purr. They sleep.\nDogs bark. They run.\n"
    assert "--document_boundary=line" in prepare(text)[1]
    assert len(prepare(text, document_boundary="line")[0]) == 2


def test_long_paragraphs_lose_nothing_however_they_are_fed():
    rng = random.Random(0)
    sentences = [f"Sentence {n} has {'many ' * rng.randint(0, 40)}words." for n in range(3000)]
    text, splitter = " ".join(sentences) + "\n", SentenceSplitter("en")
    assert list(splitter.feed(text)) == sentences
    pieces = [text[start : start + 777] for start in range(0, len(text), 777)]
    assert [sentence for piece in pieces for sentence in splitter.feed(piece)] == sentences


def test_text_without_sentence_ends_is_broken_between_words(prepare):
    [lines], said = prepare("word " * 20_000)
    assert max(map(len, lines)) <= LONGEST_SENTENCE
    assert " ".join(lines).split() == ["word"] * 20_000
    assert "no sentence end" in said


def test_folder_in_and_gzip_out(run, tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/a").write_text("First file.")
    (tmp_path / "in/deep/b").write_text('{"body": "Second file."}')
    flags = {
        "input_file": tmp_path / "in",
        "output_file": tmp_path / "out.gz",
        "text_field": "body",
    }
    run("prepare_corpus", flags)
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()) == b"First file.\n\nSecond file.\n\n"


@pytest.mark.parametrize(
    "text, flags, message",
    [
        (
            '{"text": "Fine."}\n{"body": "x"}',
            {},
            "line 2 has no column 'text'. Its columns are 0 (body)",
        ),
        ('{"text": "Fine."}\n{"text": "cut', {}, "line 2: not valid JSON"),
        ('{"text": 0}', {}, "line 1: 'text' holds no text"),
        (" \n\n", {}, "holds no text"),
        ("Text.", {"language": "german"}, "--language"),
    ],
)
def test_refusals_leave_the_old_output(text, flags, message, refusal, tmp_path):
    (tmp_path / "raw").write_text(text)
    (tmp_path / "out").write_text("old")
    paths = {"input_file": tmp_path / "raw", "output_file": tmp_path / "out"}
    assert message in refusal("prepare_corpus", {**paths, **flags})
    assert (tmp_path / "out").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "raw"]
