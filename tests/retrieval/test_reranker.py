"""Training a reranker, and mining hard negatives."""

import json

import numpy as np
import pytest

import bert_tf
from bert_tf import UserError
from bert_tf.formats.pairs import Query
from bert_tf.formats.sources import Rows
from bert_tf.retrieval import negatives, ranking
from bert_tf.tasks.embed.training import EmbedOptions, EmbedTraining
from bert_tf.tasks.rerank.training import RerankOptions, RerankTraining
from tests.support import ORACLE, assert_same_bits

WORDS = [w for w in (ORACLE / "vocab.txt").read_text().split() if w.isalpha() and len(w) > 3][:60]
TRIPLETS = [
    {"query": a, "positive": f"{b} the", "negative": f"{c} and"}
    for a, b, c in np.reshape(WORDS, (-1, 3)).tolist()
]
PAIRS = [{"query": row["query"], "positive": row["positive"]} for row in TRIPLETS]
SCORED = [
    {"query": row["query"], "document": row[column], "label": label}
    for row in TRIPLETS
    for label, column in enumerate(("negative", "positive"))
]
JUDGED = {
    "train_file": [{"query_id": n, "doc_id": 2 * n + 1, "score": 1 + n % 2} for n in range(20)],
    "corpus": [{"id": n, "text": row["document"]} for n, row in enumerate(SCORED)],
    "queries": [{"id": n, "text": row["query"]} for n, row in enumerate(TRIPLETS)],
}


def prepared(toy, tmp_path, training=RerankTraining, options_class=RerankOptions, **options):
    options = {"init_checkpoint": toy("regressor"), "output_dir": tmp_path, **options}
    return training().prepare(options_class.from_arguments(options).with_actions(), tmp_path)


@pytest.mark.parametrize(
    ("options", "targets"),
    [
        ({"train_file": TRIPLETS}, {0: 15, 1: 15}),
        ({"train_file": TRIPLETS, "hard_negatives": 2}, {0: 45, 1: 15}),
        ({"train_file": PAIRS}, {0: 60, 1: 15}),
        ({"train_file": SCORED}, {0: 15, 1: 15}),
        (JUDGED, {0: 60, 0.5: 7, 1: 8}),
    ],
)
def test_each_kind_of_data_holds_out_whole_queries(options, targets, tmp_path, toy):
    run = prepared(toy, tmp_path, dev_fraction=0.25, rerank_depth=4, **options)
    values, counts = np.unique(run.batches.targets, return_counts=True)
    assert values.tolist() == list(targets)
    assert counts.tolist() == pytest.approx(list(targets.values()), abs=2 * (options is JUDGED))
    data = run.dev_set.data
    assert not {each.text for each in data.train.items} & {each.text for each in data.dev[""].items}
    assert [len(query.relevances) for query in data.dev[""].items] == [4] * 5


def ndcg(model, rows):
    texts = [row[column] for row in rows for column in ("positive", "negative")]
    rankings = [[hit.index for hit in model.rerank(row["query"], texts)] for row in rows]
    return ranking.score_rankings(rankings, [{2 * n: 1} for n in range(len(rows))])["ndcg_at_10"]


def test_it_starts_from_its_head_learns_and_resumes(tmp_path, toy):
    options = {"init_checkpoint": toy("regressor"), "dev": TRIPLETS[:5], "precision": "float32"}
    options |= {"rerank_depth": 10, "num_train_steps": 30, "learning_rate": 2e-3}
    data = [dict(row, query=f"{row['query']} {row['query']}") for row in TRIPLETS]
    model = bert_tf.train("rerank", data, output_dir=tmp_path / "a", **options)
    assert model.scores["eval_ndcg_at_10"] > model.scores["initial_eval_ndcg_at_10"]
    assert model.evaluate(TRIPLETS[:5])["eval_ndcg_at_10"] == pytest.approx(
        ndcg(model, TRIPLETS[:5])
    )
    config = json.loads((tmp_path / "a/model/config.json").read_text())
    assert config["architectures"] == ["BertForSequenceClassification"]
    assert config["sentence_transformers"]["activation_fn"].endswith("Sigmoid")

    bert_tf.train("rerank", data, output_dir=tmp_path / "b", stop_at_step=10, **options)
    bert_tf.train("rerank", data, output_dir=tmp_path / "b", **options)
    assert_same_bits(tmp_path / "a/model.ckpt-30", tmp_path / "b/model.ckpt-30")


@pytest.mark.parametrize("labels", [None, ("0", "1")])
def test_a_published_head_is_kept(labels, tmp_path, toy):
    start = bert_tf.load(toy("pairs" if labels else "regressor")).save(tmp_path / "start")
    if labels:
        config = json.loads((start / "config.json").read_text())
        config |= {"id2label": {"0": "LABEL_0", "1": "LABEL_1"}, "label2id": None}
        (start / "config.json").write_text(json.dumps(config))
    options = {"num_train_steps": 1, "learning_rate": 1e-9, "precision": "float32"}
    model = bert_tf.train("rerank", TRIPLETS, init_checkpoint=start, **options)
    before, after = (each.rerank(WORDS[0], WORDS) for each in (bert_tf.load(start), model))
    assert [hit.score for hit in after] == pytest.approx([hit.score for hit in before], abs=1e-5)
    assert model.scores["eval_ndcg_at_10"] == model.scores["initial_eval_ndcg_at_10"]


def test_any_encoder_gets_a_new_head_with_one_score(tmp_path, toy):
    for kind in ("pretrained", "topics"):
        task = prepared(toy, tmp_path, train_file=PAIRS, init_checkpoint=toy(kind)).task
        assert (task.labels, task.starts_as_reranker) == ((), False)


def test_mined_negatives_share_words_and_are_no_answers():
    filler = [Query(f"q{n}", (f"other{n} thing{n}",)) for n in range(40)]
    queries = [
        Query("when does the ferry sail", ("Boats depart at seven from pier two daily",)),
        Query("q a", ("Boats depart at seven from pier two on the ferry line",)),
        Query("when does the ferry sail ?!", ("The ferry goes at 7",)),
        *(Query(f"q b{n}", (f"ferry meal{n} cost{n}",)) for n in range(30)),
    ]
    mined = negatives.with_hard_negatives(queries + filler, [8] + [0] * 72, seed=0)
    assert len(mined[0].negatives) == 8 and all("meal" in text for text in mined[0].negatives)
    assert mined[1:] == (queries + filler)[1:]
    nearly_all = negatives.with_hard_negatives(queries, [100] + [0] * 32, seed=0)[0].negatives
    assert len(nearly_all) == 30 and all("meal" in text for text in nearly_all)


def test_embeddings_get_hard_negatives_too(tmp_path, toy):
    def batches(rows, **options):
        options |= {"train_file": Rows("data", rows), "dev_fraction": 0}
        return prepared(toy, tmp_path, EmbedTraining, EmbedOptions, **options).batches

    assert (len(batches(PAIRS)), len(batches(PAIRS, hard_negatives=3))) == (20, 60)
    assert len(next(batches(PAIRS, hard_negatives=1).repeat(4, 0, None))["targets"]) == 12
    with pytest.raises(UserError, match="`hard_negatives` needs pairs that belong together"):
        batches(SCORED, hard_negatives=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_file": [{"text": w, "label": "ab"[len(w) % 2]} for w in WORDS]}, "needs pairs"),
        ({"train_file": PAIRS, "hard_negatives": 0}, "could serve a query as a negative"),
        ({"train_file": [dict(row, label=1) for row in SCORED]}, "all pairs have one score"),
    ],
)
def test_data_that_cannot_train_a_reranker(message, options, tmp_path, toy):
    with pytest.raises(UserError, match=message):
        prepared(toy, tmp_path, **options)
