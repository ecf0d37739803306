"""Searching SciFact: the score, the time to embed its corpus, and what training adds."""

import json
import time

import bert_tf
from benchmarks.embeddings.setting import MINI_LM, Setting
from bert_tf.formats.documents import DocumentOptions, Documents, read_qrels
from bert_tf.reports.results import Hit
from bert_tf.retrieval.ranking import score_rankings

_PEER_BATCH_SIZE = 2  # On two cores, the fastest of 1, 2, 4, 8 and its default of 32.


def run(setting: Setting) -> None:
    folder, hits_file = setting.data / "scifact", setting.work / "hits.json"
    corpus = Documents(folder / "corpus.jsonl", "corpus", DocumentOptions())
    all_queries = Documents(folder / "queries.jsonl", "queries", DocumentOptions())
    judgements = read_qrels(folder / "qrels/train.tsv", all_queries, corpus)
    texts, queries = list(corpus), [all_queries[number] for number in judgements]
    for _ in range(setting.rounds):
        model = bert_tf.load(MINI_LM)
        model.embed(queries)
        start = time.perf_counter()
        vectors = model.embed(texts)
        seconds = time.perf_counter() - start
        ours = _rankings(model.search(queries, vectors))
        peer = setting.run_peer(
            "search",
            model=MINI_LM,
            dtype="float32",
            batch_size=_PEER_BATCH_SIZE,
            corpus=texts,
            queries=queries,
            file=hits_file,
        ).figures["seconds"]
        scores = [
            score_rankings(rankings, judgements.values())["ndcg_at_10"]
            for rankings in (ours, json.loads(hits_file.read_text()))
        ]
        print(f"nDCG@10 {scores[0]:.4f}, the peer {scores[1]:.4f}.", end=" ")
        print(f"Embedding took {seconds:.1f} s, the peer {peer:.1f} s: {peer / seconds:.2f} times.")
    # `embed` cuts long documents as the peer does, where `search` reads them whole.
    whole = score_rankings(_rankings(model.search(queries, texts)), judgements.values())
    print(f"With long documents read whole, nDCG@10 is {whole['ndcg_at_10']:.4f}.")


def _rankings(all_hits: list[list[Hit]]) -> list[list[int]]:
    return [[hit.index for hit in hits] for hits in all_hits]


def train(setting: Setting) -> None:
    folder = setting.data / "scifact"
    scores = bert_tf.train(
        "embed",
        folder / "qrels/train.tsv",
        corpus=folder / "corpus.jsonl",
        queries=folder / "queries.jsonl",
        init_checkpoint=MINI_LM,
        dev_fraction=0.2,
    ).scores
    before, after = scores["initial_eval_ndcg_at_10"], scores["eval_ndcg_at_10"]
    print(f"nDCG@10 on the held-out fifth of the queries: {before:.4f} before, {after:.4f} after.")
