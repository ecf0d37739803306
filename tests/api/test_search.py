import json
import re

import numpy as np
import pytest
from sklearn.metrics import ndcg_score

import bert_tf
from bert_tf import UserError
from bert_tf.formats import documents
from bert_tf.formats.documents import DocumentOptions, Documents, read_qrels
from bert_tf.retrieval import ranking
from tests.support import TRANSFORMERS
from tests.toy_models import random_texts

TEXTS = list(dict.fromkeys(filter(str.strip, random_texts(40, 8))))
TEXTS = [" ".join(text.split()) for text in TEXTS]


@pytest.fixture(scope="module")
def exported(loaded, tmp_path_factory):
    """An encoder that each command loads at once, with no graph to trace."""
    return (
        loaded("pretrained").export(tmp_path_factory.mktemp("search") / "onnx", "onnx").output_dir
    )


@pytest.fixture
def flags(exported, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    rows = [{"_id": f"d{n}", "title": "Sea", "text": text} for n, text in enumerate(TEXTS)]
    (tmp_path / "corpus.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "queries.tsv").write_text(f"id\tquery\nq1\tSea {TEXTS[3]}\nq2\tthe bread\n")
    return {
        "model": exported,
        "corpus": tmp_path / "corpus.jsonl",
        "queries": tmp_path / "queries.tsv",
    }


def test_ranking_in_blocks_is_a_stable_sort_of_all_scores(monkeypatch):
    monkeypatch.setattr(ranking, "_QUERIES_AT_ONCE", 3)
    monkeypatch.setattr(ranking, "_DOCUMENTS_AT_ONCE", 7)
    rng = np.random.default_rng(0)
    queries, corpus = (rng.integers(-2, 3, (n, 3)).astype("f4") for n in (10, 50))  # Many tie.
    for top_k in (1, 9, 80):
        found = ranking.rank(queries, ranking.in_blocks(corpus), top_k, "dot")
        expected = np.argsort(-queries @ corpus.T, axis=1, kind="stable")[:, :top_k]
        np.testing.assert_array_equal(found.indexes, expected)


def test_ndcg_is_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    gains, found = rng.integers(0, 3, (5, 30)), rng.random((5, 30))
    ours = ranking.score_rankings(np.argsort(-found).tolist(), map(dict, map(enumerate, gains)))
    assert ours["ndcg_at_10"] == pytest.approx(ndcg_score(gains, found, k=10))


def test_search_uses_the_models_prompts_and_similarity():
    model, texts = bert_tf.load(TRANSFORMERS / "PromptedEmbedder"), ["The tea", "is cold", "who"]
    vectors = model.embed(texts, prompt_name="document")
    expected = vectors @ model.embed("tea", prompt_name="query")
    for hits in (
        model.search("tea", texts),
        model.search(["tea"], vectors)[0],
        model.rerank("tea", texts),
    ):
        assert [hit.index for hit in hits] == np.argsort(-expected).tolist()
        assert [hit.score for hit in hits] == pytest.approx(sorted(expected)[::-1], rel=1e-5)
    for corpus, message in [([], "empty"), ("tea", "one text"), (vectors[:, :5], "24 numbers")]:
        with pytest.raises(UserError, match=message):
            model.search("tea", corpus)


def test_a_classifier_reranks_by_the_label_that_is_named(loaded):
    model = loaded("pairs")
    with pytest.raises(UserError, match="'no', 'yes'"):
        model.rerank("the sea", TEXTS[:5])
    expected = [model.classify(("the sea", text)).probabilities["yes"] for text in TEXTS[:5]]
    hits = model.rerank("the sea", TEXTS[:5], label="yes")
    assert [hit.index for hit in hits] == np.argsort(expected)[::-1].tolist()


@pytest.mark.parametrize(
    "qrels, judged, score",
    [
        ("query-id\tcorpus-id\tscore\r\nq1\td3\t1\r\nq2\td1\t0\r\n", 2, "ndcg_at_10 = 0.5000"),
        ("q1 0 d3 2\n", 1, "ndcg_at_10 = 1.0000"),
        ("q1\td3\t1\nq1\td999\t1", 1, "recall_at_100 = 0.5000"),
    ],
)
def test_the_command_scores_its_hits(qrels, judged, score, flags, run, tmp_path):
    (tmp_path / "qrels").write_text(qrels)
    said = run("search", {**flags, "qrels": tmp_path / "qrels"})
    assert score in said and f"judges {judged} of 2" in said
    assert ("lacks: d999" in said) == ("d999" in qrels)


def test_the_command_embeds_the_corpus_once(flags, run, tmp_path):
    assert "Embedding" in run("search", flags)
    said = run("search", {**flags, "output_file": tmp_path / "hits.jsonl", "top_k": 2})
    assert "Using the vectors" in said and "Embedding" not in said
    first, _ = map(json.loads, (tmp_path / "hits.jsonl").read_text().splitlines())
    best = {"id": "d3", "index": 3, "score": pytest.approx(1), "text": f"Sea {TEXTS[3]}"}
    best["truncated"] = False
    assert first["id"] == "q1" and first["hits"][0] == best and len(first["hits"]) == 2


def test_the_command_reranks(flags, run, toy, loaded):
    flags |= {"queries": None, "query": "the sea", "reranker": toy("regressor"), "top_k": 1}
    said = run("search", {**flags, "rerank_depth": 100})
    best = loaded("regressor").rerank("the sea", [f"Sea {text}" for text in TEXTS])[0]
    assert f"{best.score:.4f}  d{best.index}  " in said


def test_stored_vectors_must_fit(flags, run, refusal, toy, tmp_path):
    flags |= {"model": toy("pretrained"), "vectors_file": tmp_path / "vectors.npy"}
    run("search", flags)
    assert np.load(flags["vectors_file"]).shape == (len(TEXTS), 32)
    assert "another model" in refusal("search", {**flags, "model": toy("pairs")})
    assert "another corpus" in refusal(
        "search", {**flags, "corpus": flags["queries"], "text_column": "query"}
    )
    assert "--document_prompt" in refusal("search", {**flags, "document_prompt": "a: "})
    flags["vectors_file"].write_bytes(flags["vectors_file"].read_bytes()[:300])
    assert "damaged" in refusal("search", flags)


@pytest.mark.parametrize(
    "flag, content, message",
    [
        ("corpus", "", "holds no text"),
        ("corpus", '{"id": 1, "text": "a"}\n{"id": 1, "text": "b"}', "line 2: the id '1'"),
        ("corpus", "a\n" * 101, "bert-tf index"),
        ("qrels", "q7\td3\t1", "line 1: .* no query with the id 'q7'"),
        ("qrels", "q1\td3\tyes", "must be a number"),
        ("qrels", "q1\td3\t0", "no document relevant"),
    ],
)
def test_bad_input_is_named(flag, content, message, flags, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MOST_DOCUMENTS", 100)
    (tmp_path / "bad.txt").write_text(content)
    assert re.search(message, refusal("search", {**flags, flag: tmp_path / "bad.txt"}))


def test_a_header_may_put_the_judgements_in_another_order(tmp_path):
    (tmp_path / "texts.txt").write_text("one\ntwo\n")
    (tmp_path / "qrels.tsv").write_text("score\tcorpus-id\tquery-id\tnote\n2\t2\t1\tchecked\n")
    texts = Documents(tmp_path / "texts.txt", "corpus", DocumentOptions(line_ids=True))
    assert read_qrels(tmp_path / "qrels.tsv", texts, texts) == {0: {1: 2.0}}
