"""Searching an index and asking it, from Python, a shell and over HTTP."""

import dataclasses
import datetime
import json
import math
import types

import numpy as np
import pytest
from fastapi.testclient import TestClient

import bert_tf
from bert_tf import PassageHit, UserError
from bert_tf.inference import open_answers
from bert_tf.retrieval import ranking
from bert_tf.serving.app import make_app
from bert_tf.serving.index_service import IndexService
from bert_tf.serving.options import ServeOptions
from bert_tf.tasks.answer.task import Answer, Candidate, Ranking
from tests.support import assert_follows_its_schema
from tests.toy_models import random_texts

ODD = "x' OR 1=1 -- \\ \" % _ \0 😀"
ROWS = [
    {"id": "code", "text": "Invoice INV-2024-0042 is paid.", "lang": "en", "year": 2019},
    {"id": "war", "text": "The WHO and the war.", "lang": "en", "year": "2021", "tags": ["a", "b"]},
    {"id": "haus", "text": "Die Ha\u0308user am Meer.", "lang": "de", "day": "2024-03-01"},
    {"id": "zh", "text": "北京是中国的首都。", "lang": "zh", "year": 2021.0, "day": "2023-12-31"},
    {"id": ODD, "text": "Odd.", ODD: ODD},
    {"id": "long", "title": "Notes", "text": "😀 " + " ".join(random_texts(30, 12)) + " Zebedee."},
]
QUESTION = "Where is the water?"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, toy):
    folder = tmp_path_factory.mktemp("index")
    bert_tf.index(ROWS, folder, toy("pretrained"), passage_length=32, text_column="text")
    return folder


@pytest.fixture(scope="module")
def index(folder):
    return bert_tf.open_index(folder)


@pytest.fixture(scope="module")
def reader(loaded):
    return loaded("reader", version_2_with_negative=False)


def ids(hits):
    return [hit.id for hit in hits]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("inv-2024-0042", "code"),
        ("ＩＮＶ", "code"),
        ("WHO", "war"),
        ("Where is the Who?", "war"),
        ("wars", "war"),
    ]
    + [("häuser", "haus"), ("中国首都在哪里", "zh"), ("Who is Zebedee?", "long")],
)
def test_names_and_codes_are_found_in_any_script(index, query, expected):
    assert ids(index.search(query, 1, mode="keyword")) == ids(index.search(query, 1)) == [expected]


def test_german_words_are_found_by_their_stems(indexed):
    index = indexed(ROWS[:4], language="de")
    assert ids(index.search("das Haus", mode="keyword")) == ["haus"]
    assert index.search("Wo ist die Bank?", mode="keyword") == []


def test_a_hit_is_a_slice_and_vector_search_is_exact(index, loaded):
    hits = index.search(QUESTION, 1000, mode="vector")
    texts = {row["id"]: row["text"] for row in ROWS}
    assert all(texts[hit.id][hit.start : hit.end] == hit.text for hit in hits)
    read = [f"{hit.title}\n{hit.text}" for hit in hits]
    expected = loaded("pretrained").search(QUESTION, read, 1000)
    assert [hit.score for hit in hits] == pytest.approx([hit.score for hit in expected], abs=1e-5)
    assert index.search([QUESTION, " "], 3) == [index.search(QUESTION, 3), []]


def test_fusing_goes_by_how_far_a_hit_stands_out():
    fused = ranking.fuse({1: 9.0}, {2: 0.5, 3: 0.4, 1: 0.2}, 3)
    assert fused == pytest.approx({1: 0.5, 2: 0.3, 3: 0.2})
    assert ranking.fuse({}, {1: 0.3}, 3) == {1: 0.5}


@pytest.mark.parametrize("query", ['"a" AND (b OR', "text:x~2 -y*", ODD, "\ud83d", "?!", "the"])
def test_a_query_is_only_text(index, query):
    assert len(index.search(query, 3)) == 3


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"lang": "en"}, {"code", "war"}),
        ("lang=de", {"haus"}),
        ('{"lang": ["de", "zh"]}', {"haus", "zh"}),
        ({"year": 2021}, {"war", "zh"}),
        ({"year": {">": 2019, "<=": 2021}, "lang": "en"}, {"war"}),
        ({"day": {">=": "2024-01-01"}}, {"haus"}),
        ({"lang": np.array(["de"]), "day": {">": datetime.date(2024, 1, 1)}}, {"haus"}),
        ({"year": range(2020)}, {"code"}),
        ({"tags": "b"}, {"war"}),
        ({"id": {"<": "d"}, "year": np.int64(2019)}, {"code"}),
        ({"title": "Notes"}, {"long"}),
        ({ODD: ODD}, {ODD}),
        ({ODD: {">=": ODD}}, {ODD}),
        ({"lang": ODD}, set()),
        ({"lang": {"<": "' OR ''='"}}, set()),
        ({"lang": []}, set()),
    ],
)
def test_filters(index, where, expected):
    assert set(ids(index.search(QUESTION, 100, where))) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"langauge": "de"}}, "no document in the index has a field 'langauge'"),
        ({"where": "year>=2020"}, "must be field=value, or map"),
        ({"where": {"year": {"like": 1}}}, "can be compared by <, <="),
        ({"where": ["de"]}, "must be field=value, or map"),
        ({"where": {"year": {">": None}}}, "with a number or a text"),
        ({"top_k": 10**12}, "must be at most 10,000"),
        ({"top_k": 0}, "top_k must be"),
        ({"rerank_depth": 5}, "`rerank_depth` needs `reranker`"),
    ],
)
def test_bad_arguments(index, options, message):
    with pytest.raises(UserError, match=message):
        index.search(QUESTION, **options)


def test_a_reranker_orders_the_best_passages(index, loaded, toy):
    first = index.search(QUESTION, 6)
    expected = loaded("regressor").rerank(QUESTION, [f"{h.title}\n{h.text}" for h in first])[:3]
    hits = index.search(QUESTION, 3, reranker=toy("regressor"), rerank_depth=6)
    assert [hit.text for hit in hits] == [first[each.index].text for each in expected]
    assert [hit.score for hit in hits] == pytest.approx([each.score for each in expected], abs=1e-5)


def test_answers_are_slices_of_their_documents(index, loaded, reader):
    answers = index.ask(QUESTION, reader, top_k=1000, min_score=0)
    assert len({(each.id, each.passage.start) for each in answers}) > 1
    assert all(index.document(a.id).text[a.start : a.end] == a.text for a in answers)
    scores = [answer.score for answer in answers]
    assert scores == sorted(scores, reverse=True) and sum(scores) == pytest.approx(1)
    assert set(ids(index.ask(QUESTION, reader, where={"lang": "de"}))) == {"haus"}
    assert index.ask(QUESTION, reader, min_score=1) == []
    assert index.ask(QUESTION, loaded("reader", null_score_diff_threshold=-1e9)) == []
    with pytest.raises(UserError, match="no trained head to answer"):
        index.ask(QUESTION, loaded("regressor"))


def read(passages, log_odds):
    """Answers by a reader whose candidates in each passage have the given logits."""
    rankings = [
        Ranking([Answer("a", 1, 0, 1, False)], [Candidate(t, s, 0, 0, ()) for t, s in p.items()], 0)
        for p in passages
    ]
    found = types.SimpleNamespace(results=rankings)
    task = types.SimpleNamespace(encode=list, predict=lambda *_: found)
    hits = [PassageHit(str(n), "Some text", 0.1, 0, 9, "", None, {}) for n in range(len(passages))]
    answers = open_answers.read(types.SimpleNamespace(task=task, runner=list), "?", hits, log_odds)
    return [(answer.text, answer.id, round(answer.score, 2)) for answer in answers]


def test_scores_compare_across_passages_and_equal_answers_add_up():
    # Alone in its passage, "Rome" would be certain.
    assert read([{"Rome": 1}, {"Oslo": 12, "Kiel": 11}], None)[0][:2] == ("Oslo", "1")
    tied = [{"Rome": 9}, {"the Oslo.": 9}, {"oslo": 9}]
    assert read(tied, [9, 9, 9 + math.log(2)]) == [("oslo", "2", 0.75), ("Rome", "0", 0.25)]
    assert len(read([{"1.5": 9, "15": 9, "C++": 9, "C": 9, "-3": 9, "3": 9}], None)) == 6
    assert read([{"Rome": 20}], [-9]) == [("Rome", "0", 0)]


def test_a_reader_lists_its_best_answers(reader, run, tmp_path, toy):
    context = " ".join(random_texts(4, 12))
    answers = reader.answer(QUESTION, context, top_k=30)
    assert answers[0] == reader.answer(QUESTION, context)
    assert len({answer.text for answer in answers}) == 30
    assert all(context[each.start : each.end] == each.text for each in answers)
    assert reader.answer([QUESTION] * 2, context, 1) == [answers[:1]] * 2
    (file := tmp_path / "in.jsonl").write_text(json.dumps({"question": "?", "context": context}))
    for top_k in (None, 2):
        bert_tf.predict(toy("reader"), file, tmp_path / "out.jsonl", top_k=top_k)
        record = json.loads((tmp_path / "out.jsonl").read_text())
        assert len(record.get("best_answers", ())) == (top_k or 0)


def test_the_search_command_scores_documents_by_their_best_passage(folder, refusal, run, tmp_path):
    assert "  code  Invoice INV" in run("search", {"index": folder, "query": "0042", "top_k": 1})
    (tmp_path / "q.csv").write_text("id,query\n1,Notes\n2,Zebedee invoice paid\n")
    (tmp_path / "r.tsv").write_text("query-id\tcorpus-id\tscore\n1\tlong\t1\n2\tlong\t1\n")
    flags = {"index": folder, "queries": tmp_path / "q.csv", "qrels": tmp_path / "r.tsv"}
    said = run("search", {**flags, "mode": "keyword", "output_file": tmp_path / "hits.jsonl"})
    assert "mrr_at_10 = 0.7500" in said and "recall_at_100 = 1.0000" in said
    hits = json.loads((tmp_path / "hits.jsonl").read_text().splitlines()[1])["hits"]
    assert (hits[0]["id"], hits[0]["end"], hits[0]["fields"]["year"]) == ("code", 30, 2019)
    assert "--index or --corpus" in refusal("search", {**flags, "corpus": tmp_path / "q.csv"})
    assert "--text_column needs --corpus" in refusal("search", {**flags, "text_column": "a"})


@pytest.mark.parametrize("layout", ["jsonl", "csv", "json"])
def test_the_ask_command_scores_known_answers(folder, index, layout, reader, run, tmp_path, toy):
    best = index.ask(QUESTION, reader, where="lang=en")[0]
    known = [(QUESTION, best.text), ("What is it?", "nowhere")]
    qas = [{"id": q, "question": q, "answers": [{"text": a}]} for q, a in known]
    contents = {
        "jsonl": "\n".join(
            json.dumps({"question": q, "context": f"{q} " * 9, "answers": {"text": [a]}})
            for q, a in known
        ),
        "csv": "question,answer\n" + "".join(f'{q},"{a}"\n' for q, a in known),
        "json": json.dumps({"data": [{"paragraphs": [{"context": "Any.", "qas": qas}]}]}),
    }
    (file := tmp_path / f"questions.{layout}").write_text(contents[layout])
    flags = {"index": folder, "reader": toy("reader"), "version_2_with_negative": False}
    flags |= {"where": "lang=en"}
    said = run("ask", {**flags, "questions": file, "output_file": tmp_path / "out.jsonl"})
    assert "exact_match = 0.5000\nf1 = 0.5000\nrecall = 0.5000\n" in said
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])["answers"][0]
    assert first == dataclasses.asdict(best)
    place = f"{best.text}  ({best.id}, characters {best.start} to {best.end})"
    assert place in run("ask", {**flags, "question": QUESTION})
    assert "No answer found." in run("ask", {**flags, "question": QUESTION, "min_score": 1})


def test_the_server_searches_and_asks(folder, index, loaded, reader):
    models = {"reader": reader, "reranker": loaded("regressor")}
    service = IndexService(ServeOptions.from_arguments(models, index=folder))
    service.warm_up()
    with TestClient(make_app(service, "key"), headers={"Authorization": "Bearer key"}) as client:
        hits = client.post("/search", json={"query": ODD, "where": {"lang": "en"}}).json()["hits"]
        expected = index.search(ODD, where={"lang": "en"}, reranker=models["reranker"])
        assert hits == list(map(dataclasses.asdict, expected))
        answers = client.post("/ask", json={"question": QUESTION, "top_k": 2}).json()["answers"]
        assert answers == list(map(dataclasses.asdict, index.ask(QUESTION, top_k=2, **models)))
        assert len(answers) == 2
        for bad in ({"reader": "/"}, {"top_k": 10**6}, {"where": 3}, {"question": "a" * 100_001}):
            assert client.post("/ask", json={"question": "?", **bad}).status_code == 422
        assert client.post("/search", json=["?"]).status_code == 422
        assert client.post("/ask", json={}, headers={"Authorization": ""}).status_code == 401
        assert assert_follows_its_schema(client) == {"/search", "/ask"}
    with pytest.raises(UserError, match="`reader` needs `index`"):
        ServeOptions.from_arguments({"model": "any", "reader": "any"})


def test_published_models_answer_and_know_when_they_cannot(download, indexed):
    names = [
        "sentence-transformers/all-MiniLM-L6-v2",
        "distilbert/distilbert-base-cased-distilled-squad",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    ]
    for name in names:
        download(name, with_weights=True)
    texts = ["The ferry leaves Kiel at seven.", "The bakery opens at five.", "Bicycles are free."]
    index = indexed([{"text": text} for text in texts], model=names[0])
    best = index.ask("When does the ferry leave?", *names[1:])[0]
    assert (best.text, best.id) == ("seven", "0") and best.score > 0.5
    assert index.ask("Who wrote Hamlet?", *names[1:]) == []
