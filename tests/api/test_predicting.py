import gzip
import io
import json
import os
import select
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bert_tf
from bert_tf.base.errors import UserError
from bert_tf.formats.columns import ColumnNames, input_roles
from bert_tf.formats.table import TableOptions
from bert_tf.formats.unlabelled import InputReader
from tests.support import INPUTS, MODEL, ORACLE

REVIEWS = [
    json.loads(line) for line in (INPUTS / "reviews.jsonl").read_bytes().splitlines() if line
]


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture
def read(monkeypatch, tmp_path):
    """The texts in these bytes, which must be the same from a file and from a pipe."""

    def read_both(content, trained_on=("",), name="input"):
        (tmp_path / name).write_bytes(content)
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
        from_file, from_pipe = (
            [
                each.texts
                for group in InputReader(
                    path, "auto", TableOptions(), input_roles(ColumnNames(), trained_on)
                ).groups()
                for each in group
            ]
            for path in (tmp_path / name, None)
        )
        assert from_file == from_pipe
        return from_file

    return read_both


def test_features_are_the_originals(run, tmp_path):
    flags = {**MODEL, "init_checkpoint": ORACLE / "trained/bert_model.ckpt", "layers": "-1,-2"}
    flags |= {"input_file": ORACLE / "features_input.txt", "output_file": tmp_path / "out"}
    run("extract_features", {**flags, "max_seq_length": 64, "batch_size": 2})
    ours, expected = map(read_json_lines, (tmp_path / "out", ORACLE / "expected/features.jsonl"))

    def take_values(lines):
        tokens = (token for line in lines for token in line["features"])
        return [layer.pop("values") for token in tokens for layer in token["layers"]]

    np.testing.assert_allclose(take_values(ours), take_values(expected), atol=1e-4, rtol=0)
    assert json.dumps(ours) == json.dumps(expected)


def test_a_layer_that_is_not_there(refusal, tmp_path, toy):
    flags = {"init_checkpoint": toy("pairs"), "input_file": ORACLE / "features_input.txt"}
    assert "has 2" in refusal(
        "extract_features", {**flags, "output_file": tmp_path / "o", "layers": 2}
    )


@pytest.mark.parametrize("name", ["reviews.csv", "reviews.jsonl", "reviews-unicode-text.txt"])
def test_tables_and_json_lines_are_told_from_plain_text(name, read):
    assert read((INPUTS / name).read_bytes()) == [(row["text"],) for row in REVIEWS]


@pytest.mark.parametrize(
    "encoding, end", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")]
)
def test_every_line_is_a_text(encoding, end, read):
    lines = ["Review, schön und gut", "", '"Gut", sagte er; 好\u2028!', "{nicht JSON}"] * 2000
    assert read(end.join(lines).encode(encoding)) == [(line,) for line in lines]


def test_a_stray_carriage_return_ends_no_line(read):
    assert read(b"a\rb\nc\r\nd\n") == [("a b",), ("c",), ("d",)]


def test_pairs_and_their_mistakes(read):
    assert read(b"a b\tc\nd ||| e\n", ("", "")) == [("a b", "c"), ("d", "e")]
    assert read(b'{"context": "c", "Question": "q"}', ("question", "context")) == [("q", "c")]
    table = b"passage,question\nthe long text,who is it\n"
    assert read(table, ("question", "context")) == [("who is it", "the long text")]
    assert read(b'[\n {"review": 5, "text": "a"}\n]') == read(b"id, text\n1, a") == [("a",)]
    with pytest.raises(UserError, match="line 2: 1 text"):
        read(b"a b\tc\nd\n", ("", ""))
    with pytest.raises(UserError, match="line 1: not valid JSON"):
        read(b'// exported\n{"text": "a"}\n{"text": "b"}')
    with pytest.raises(UserError, match="line 3: .* holds the text.*txt"):
        read(b'{"text": "a"}\n\n{"txt": "b"}')


def test_a_pipe_is_answered_line_by_line(loaded, monkeypatch):
    (source, questions), (answers, target) = (
        (open(read_end, encoding="utf-8"), open(write_end, "w", encoding="utf-8"))  # noqa: SIM115
        for read_end, write_end in (os.pipe(), os.pipe())
    )
    monkeypatch.setattr("sys.stdin", source)
    monkeypatch.setattr("sys.stdout", target)
    model = loaded("topics")
    with source, answers, target, ThreadPoolExecutor(1) as pool, questions:
        predicting = pool.submit(bert_tf.predict, model)
        for text in ("Die Straße 今天", ""):
            print(json.dumps({"id": 7, "Satz": text}), file=questions, flush=True)
            assert select.select([answers], [], [], 120)[0], predicting
            found, expected = json.loads(answers.readline()), model.classify(text)
            assert (found["id"], found["text"], found["label"]) == (7, text, expected.label)
            assert found["probabilities"] == pytest.approx(expected.probabilities, abs=1e-6)
        print("{oops", file=questions, flush=True)
        with pytest.raises(UserError, match="^standard input, line 3"):
            predicting.result(120)


def test_each_head_predicts_from_a_file(loaded, refusal, run, tmp_path, toy):
    def predict(kind, text, **flags):
        (tmp_path / "in.gz").write_bytes(gzip.compress(text.encode()))
        bert_tf.predict(loaded(kind), tmp_path / "in.gz", tmp_path / "out", **flags)
        return read_json_lines(tmp_path / "out")[0]

    assert [word["text"] for word in predict("tagger", "The pilot.")["words"]] == [
        "The",
        "pilot",
        ".",
    ]
    assert {"question", "context", "answer", "score"} < predict("reader", "Who?\tThe pilot.").keys()
    assert len(predict("reader", "The pilot.", task="embed")["embedding"]) == 32
    assert (
        predict("tagger", "text,title\nthe one,the other", text_column="title")["text"]
        == "the other"
    )
    assert predict("pretrained", "\nThe [MASK].")["fillings"] == []
    [best] = predict("pretrained", "The [MASK].", top_k=1)["fillings"]
    said = run("fill_mask", {"model": toy("pretrained"), "text": "The [MASK].", "top_k": 2})
    assert said.startswith(f"{best['score']:.4f}  {best['token']}\n")

    flags = {"model": toy("pretrained"), "input_file": INPUTS / "reviews.csv"}
    assert "line 2: no [MASK]" in refusal("predict", {**flags, "output_file": tmp_path / "out"})
    assert "fillings" in (tmp_path / "out").read_text()
