"""All of a long text counts when it is classified, searched or reranked."""

import json
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf.batching.windows import LengthRule
from bert_tf.formats.sources import Rows
from bert_tf.reports import review
from bert_tf.retrieval import ranking, stored_vectors
from bert_tf.tasks import registry
from tests.export.test_graph import in_graph
from tests.support import CLASSIFIER, INPUTS, ORACLE, TRANSFORMERS

FAULTS = INPUTS / "faults"
# Each is one token.
WORDS = [w for w in (ORACLE / "vocab.txt").read_text().split() if w.isalpha() and len(w) > 3][:60]
LONG = " ".join(WORDS[:14])
# Its windows, where there is room for eight tokens.
WINDOWS = [" ".join(WORDS[:8]), " ".join(WORDS[6:14])]
DOCUMENTS = [WORDS[20], LONG, " ".join(WORDS[21:24])]
ROWS = [{"text": " ".join(WORDS[n : n + 14]), "label": "ab"[n % 2]} for n in range(8)]


@pytest.fixture
def search(toy, run, tmp_path, monkeypatch):
    """Runs the command on some documents, and returns the hits."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def run_search(documents, corpus="corpus.txt", **flags):
        (tmp_path / corpus).write_text("\n".join(documents))
        usual = {"model": toy("pretrained"), "max_seq_length": 10, "query": WINDOWS[1]}
        paths = {"corpus": tmp_path / corpus, "output_file": tmp_path / "hits.jsonl"}
        run("search", usual | paths | flags)
        return json.loads(paths["output_file"].read_text())["hits"]

    return run_search


def prepare(name, folder, **flags):
    training = registry.by_name()[name]
    options = training.run_options.from_arguments({"output_dir": folder, **flags})
    return training.prepare(options.with_actions(), folder)


def test_the_document_whose_end_has_the_answer_ranks_first(download):
    model = bert_tf.load(download("sentence-transformers/all-MiniLM-L6-v2", with_weights=True))
    documents = (FAULTS / "long.txt").read_text().splitlines()
    best, *_ = model.search("When does the ferry to the island leave?", documents)
    assert (best.index, best.truncated) == (0, False)
    start = documents[0].removesuffix("The ferry to the island leaves at seven.")
    np.testing.assert_allclose(*model.embed([documents[0], start]), atol=1e-6)


def test_a_cross_encoder_reads_the_end_of_a_passage(download):
    model = bert_tf.load(download("cross-encoder/ms-marco-MiniLM-L6-v2", with_weights=True))
    passage = (FAULTS / "long-passage.txt").read_text()
    whole, start = model.rerank("when does the ferry leave", [passage, passage[:2700]])
    assert (whole.index, whole.truncated) == (0, False) and whole.score > start.score + 3


def test_a_classifier_reads_every_window(loaded):
    model = loaded("regressor", max_seq_length=10)
    whole, *by_window = model.classify([LONG, *WINDOWS])
    assert whole.score == pytest.approx(np.mean([each.score for each in by_window]), abs=1e-5)
    assert not whole.truncated
    assert abs(model.explain(LONG).words[-1].weight) > 1e-5


def test_a_sure_window_outweighs_those_that_say_little(loaded):
    outputs = [{"logits": np.array([row])} for row in ([11, 10], [1, 0], [1, 0], [0, 6])]
    for long_text, label in (("whole", "yes"), ("windows", "no")):
        task = loaded("pairs")._model.task.with_settings(long_text=long_text)
        assert task.decode(None, False, outputs).label == label


def test_a_graph_pools_windows_alike(loaded):
    import tensorflow as tf

    model, pairs = loaded("pairs", max_seq_length=12), [(text, LONG) for text in DOCUMENTS]
    graph = in_graph(model)
    found = graph.pairs(*map(tf.constant, zip(*pairs, strict=True)))["probabilities"]
    expected = [list(each.probabilities.values()) for each in model.classify(pairs)]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_both_texts_of_a_pair_are_read_whole():
    first, second = list(range(30)), list(range(100, 150))
    windows, lost = LengthRule("whole").fit([first, second], 15)
    assert not lost and {len(a) + len(b) for a, b in windows} == {15}
    assert {token for a, b in windows for token in a + b} == {*first, *second}
    assert LengthRule("windows").fit([first, second], 15)[1] == 22


def test_the_best_window_reranks_and_a_hit_says_what_was_cut(loaded):
    model, query = loaded("regressor", max_seq_length=12), WORDS[30]
    [hit] = model.rerank(query, [LONG])
    assert hit.score == pytest.approx(model.rerank(query, WINDOWS)[0].score, abs=1e-5)
    assert not hit.truncated and model.rerank(" ".join(WORDS[:6]), [LONG])[0].truncated
    hits = loaded("regressor", max_seq_length=12, long_text="truncate").rerank(query, DOCUMENTS)
    assert [hit.index for hit in hits if hit.truncated] == [1]


def test_the_best_window_is_found_and_each_has_the_prompt(loaded):
    model = loaded("pretrained", max_seq_length=11)
    prompts = dict.fromkeys(("query_prompt", "document_prompt"), f"{WORDS[40]} ")
    index = model.index(DOCUMENTS, document_prompt=prompts["document_prompt"])
    for corpus in (DOCUMENTS, index):
        for hits in model.search(WINDOWS, corpus, **prompts):
            assert (hits[0].index, hits[0].score, len(hits)) == (1, pytest.approx(1), 3)


def test_windows_count_in_whichever_block_they_are(monkeypatch):
    monkeypatch.setattr(ranking, "_QUERIES_AT_ONCE", 3)
    monkeypatch.setattr(ranking, "_DOCUMENTS_AT_ONCE", 7)
    rng = np.random.default_rng(0)
    queries, *documents = (rng.normal(size=(n, 4)) for n in (8, *rng.integers(1, 5, 30)))
    best = np.array([(queries @ windows.T).max(axis=1) for windows in documents]).T
    found = ranking.rank_by_windows(queries, documents, 5, "dot")
    np.testing.assert_array_equal(found.indexes, np.argsort(-best)[:, :5])


def test_stored_vectors_gain_their_later_windows(search, tmp_path):
    path = tmp_path / "vectors.npy"
    for _ in range(2):  # The second search reads what the first stored.
        hits = search(DOCUMENTS, vectors_file=path, long_text="truncate")
        assert [hit["index"] for hit in hits if hit["truncated"]] == [1]
    stored = path.read_bytes()
    for _ in range(2):
        best, *_ = search(DOCUMENTS, vectors_file=path)
        assert (best["index"], best["score"], best["truncated"]) == (1, pytest.approx(1), False)
    assert path.read_bytes() == stored


def test_vectors_in_a_read_only_folder_are_searched_whole(search, tmp_path, monkeypatch):
    path = tmp_path / "shared/vectors.npy"
    search(DOCUMENTS, vectors_file=path, long_text="truncate")
    before = {each: each.read_bytes() for each in path.parent.iterdir()}
    monkeypatch.setattr("os.access", lambda name, mode: name != path.parent)  # Root may always.
    best, *_ = search(DOCUMENTS, vectors_file=path)
    assert (best["index"], best["score"]) == (1, pytest.approx(1))
    assert {each: each.read_bytes() for each in path.parent.iterdir()} == before


def test_the_cache_is_bounded(search, tmp_path, monkeypatch):
    cache = tmp_path / "cache/bert-tf/vectors"
    search(DOCUMENTS)
    (cache / "mine.npy").write_text("Not a name of the cache's.")
    search([*DOCUMENTS, "an edit"])
    assert len(list(cache.iterdir())) == 1 + 3
    monkeypatch.setattr(stored_vectors, "MOST_CACHED", 2)
    for name in ("a.txt", "b.txt"):
        search([name], corpus=name)
    notes = [json.loads(path.read_text()) for path in cache.glob("*.json")]
    assert sorted(note["corpus_file"][-5:] for note in notes) == ["a.txt", "b.txt"]
    assert len(list(cache.iterdir())) == 1 + 2 * 2


def test_own_data_is_trained_on_whole_but_glue_and_a_given_rule_are_not(toy, tmp_path):
    flags = {"init_checkpoint": toy("pretrained"), "train_file": Rows("data", ROWS)}
    flags |= {"max_seq_length": 10, "dev_fraction": 0}
    for more, count in (({}, 16), ({"few_shot": True}, 16), ({"long_text": "head_tail"}, 8)):
        assert len(prepare("classify", tmp_path, **flags, **more).batches) == count
    glue = prepare("classify", tmp_path, **CLASSIFIER, do_train=True)
    assert glue.task.settings["long_text"] == "truncate"


def test_a_stored_run_and_its_model_keep_their_rule(tmp_path):
    stored = INPUTS.parent / "released/d0cada9/stored/half-classifier"
    folder = shutil.copytree(stored, tmp_path / "run")
    prepared = prepare("classify", folder, train_file=INPUTS / "reviews.csv")
    assert prepared.task.long_text == prepared.options.long_text == "truncate"
    assert bert_tf.load(stored).classify(LONG * 9).truncated


def test_an_early_embedder_searches_whole_texts(tmp_path):
    folder = shutil.copytree(TRANSFORMERS / "MeanEmbedder", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config |= {"finetuning_task": "embeddings", "bert_tf_inputs": {"long_text": "truncate"}}
    (folder / "config.json").write_text(json.dumps(config))
    assert not bert_tf.load(folder).search("tea", [LONG * 3])[0].truncated


def test_embeddings_are_trained_on_every_window(toy, loaded, tmp_path):
    rows = [{"query": WORDS[30], "positive": LONG}]
    rows += [{"query": query, "positive": WORDS[n]} for n, query in enumerate(WORDS[31:40], 41)]
    flags = {"init_checkpoint": toy("pretrained"), "train_file": Rows("data", rows)}
    flags |= {"max_seq_length": 10, "dev_fraction": 0, "train_batch_size": 5}
    batches = prepare("embed", tmp_path, **flags).batches.repeat(5, 0, seed=0)
    seen = {token for _ in range(30) for token in next(batches)["input_ids"].flat}
    model = loaded("pretrained", max_seq_length=10)
    assert seen >= set(model.tokenizer.encode(LONG))


def test_held_out_queries_go_by_the_best_window_and_skip_themselves(toy, loaded, tmp_path):
    texts = [WINDOWS[1], LONG, " ".join(WORDS[7:14])]
    flags = {
        "init_checkpoint": toy("pretrained"),
        "max_seq_length": 10,
        "corpus": Rows("corpus", [{"id": f"d{n}", "text": text} for n, text in enumerate(texts)]),
        "queries": Rows("queries", [{"id": "d0", "text": texts[0]}]),
        "dev_file": Rows("dev", [{"query": "d0", "document": "d1", "relevance": 1}]),
    }
    prepared = prepare("embed", tmp_path, **flags)
    model = loaded("pretrained")._model
    by_set = prepared.dev_set.evaluate(model.runner(model.embedder()))
    assert by_set[""].scores["eval_ndcg_at_10"] == 1


def test_a_student_learns_from_whole_texts(toy, run, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(row["text"] for row in ROWS))
    flags = {"teacher": toy("regressor"), "unlabelled_file": tmp_path / "texts.txt"}
    flags |= {"max_seq_length": 10, "num_train_steps": 1, "output_dir": tmp_path / "student"}
    assert "7 examples, 14.0 tokens on average, in 14 windows" in run("distill", flags)


def test_rankings_score_as_in_trec_eval():
    """The figures are pytrec_eval's. Document -1 is not in the corpus."""
    found = ranking.score_rankings([[0, 1, 2], [0]], [{1: 2, 2: 0, -1: 1, 0: -1}, {0: 0}])
    expected = {"ndcg_at_10": 0.2398125, "mrr_at_10": 0.25, "recall_at_10": 0.25}
    assert found == pytest.approx({**expected, "recall_at_100": 0.25})


@pytest.mark.parametrize(
    "query, relevant, hits",
    [
        ("The ferry leaves", "2", {"2"}),  # It is document 1.
        ("the ferry leaves", "1", {"1", "2"}),  # So it is, but that is the one to find.
        ("when is the boat", "2", {"1", "2"}),  # Only the ids are the same.
    ],
)
def test_a_query_is_not_its_own_hit(query, relevant, hits, toy, run, tmp_path):
    contents = {
        "corpus": "id\ttext\n1\tthe ferry leaves\n2\tthe ferry leaves now\n",
        "queries": f"id\ttext\n1\t{query}\n",
        "qrels": f"1\t{relevant}\t1\n",
    }
    flags = {flag: tmp_path / f"{flag}.tsv" for flag in contents}
    for flag, path in flags.items():
        path.write_text(contents[flag])
    flags |= {"vectors_file": tmp_path / "v.npy", "output_file": tmp_path / "hits.jsonl"}
    said = run("search", {"model": toy("pretrained"), **flags})
    assert {hit["id"] for hit in json.loads(flags["output_file"].read_text())["hits"]} == hits
    assert "ndcg_at_10 = 1.0000" in said or hits == {"1", "2"}


def test_the_baseline_keeps_words_with_combining_marks_apart():
    texts, targets = [("लड़का",), ("लड़की",)] * 3, np.array([0, 1] * 3)
    found = review.predict_by_tfidf(texts, targets, texts[:2], "single_label")
    assert found.tolist() == [0, 1]
