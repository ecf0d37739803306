"""How good an index's hits and answers are, and what training adds to a reranker."""

import json
import random
import statistics
import time
from pathlib import Path
from typing import Any

import bert_tf
from benchmarks.embeddings.setting import MINI_LM
from bert_tf.formats.documents import DocumentOptions, Documents, read_qrels
from bert_tf.formats.squad import Question, read_questions
from bert_tf.retrieval.ranking import score_rankings
from bert_tf.tasks.answer.evaluation import holds_answer, score_answers

READER = "distilbert/distilbert-base-cased-distilled-squad"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MODES = ("keyword", "vector", "hybrid")


def questions_of(path: Path, count: int) -> list[Question]:
    return random.Random(0).sample(read_questions(path, False, False).items, count)


def _index_articles(path: Path, folder: Path, model: str, **options: Any) -> bert_tf.DocumentIndex:
    """Indexes each article of a SQuAD file as one document."""
    rows = [
        {
            "title": article["title"].replace("_", " "),
            "text": "\n\n".join(paragraph["context"] for paragraph in article["paragraphs"]),
        }
        for article in json.loads(path.read_bytes())["data"]
    ]
    print(bert_tf.index(rows, folder, model, **options))
    return bert_tf.open_index(folder)


def answers(data: Path, work: Path) -> None:
    path = data / "squad-v1.1/dev-half-a.json"
    index, questions = _index_articles(path, work, MINI_LM), questions_of(path, 500)
    reader = bert_tf.load(READER)
    given = reader.answer([each.text for each in questions], [each.context for each in questions])
    print("Given the right paragraph:", score_answers(questions, [each.text for each in given]))
    for reranker in (RERANKER, None):
        index.ask("To load the models", reader, reranker)
        start = time.perf_counter()
        found = index.ask([each.text for each in questions], reader, reranker)
        seconds = (time.perf_counter() - start) / len(questions)
        scores = score_answers(questions, [each[0].text if each else "" for each in found])
        print(f"With {reranker}: {scores}, {seconds:.2f} s each, none for {found.count([])}.")
    others = questions_of(path.with_name("dev-half-b.json"), 100)
    found = index.ask([each.text for each in others], reader, RERANKER)
    print(f"No answer to {found.count([])} of {len(others)} questions about other articles.")


def hybrid(data: Path, work: Path) -> None:
    """The way of fusing was chosen on the queries at even places."""
    folder = data / "scifact"
    print(bert_tf.index(folder / "corpus.jsonl", work, MINI_LM))
    index, corpus = (
        bert_tf.open_index(work),
        Documents(folder / "corpus.jsonl", "corpus", DocumentOptions()),
    )
    queries = Documents(folder / "queries.jsonl", "queries", DocumentOptions())
    judgements = read_qrels(folder / "qrels/train.tsv", queries, corpus)
    relevances = [judgements[number] for number in range(len(queries))]
    for mode in _MODES:
        found = index.search(list(queries), 100, mode=mode)
        rankings = [list(dict.fromkeys(corpus.positions[h.id] for h in hits)) for hits in found]
        whole, unseen = (
            score_rankings(rankings[part], relevances[part])["ndcg_at_10"]
            for part in (slice(None), slice(1, None, 2))
        )
        print(f"{mode}: nDCG@10 {whole:.4f}, and {unseen:.4f} on the queries at odd places.")


def languages(data: Path, work: Path) -> None:
    for path in sorted((data / "xquad").glob("xquad.*.json")):
        language, questions = path.name.split(".")[1], questions_of(path, 500)
        index = _index_articles(path, work / language, _MULTILINGUAL, language=language)
        for mode in _MODES:
            recall = statistics.fmean(
                any(holds_answer(each, hit.text) for hit in index.search(each.text, 4, mode=mode))
                for each in questions
            )
            print(f"{language}, {mode}: four passages hold the answer for {recall:.3f}.")


def reranker(data: Path, work: Path) -> None:
    folder = data / "scifact"
    scores = bert_tf.train(
        "rerank",
        folder / "qrels/train.tsv",
        corpus=folder / "corpus.jsonl",
        queries=folder / "queries.jsonl",
        init_checkpoint=RERANKER,
        dev_fraction=0.2,
        output_dir=work,
    ).scores
    before, after = scores["initial_eval_ndcg_at_10"], scores["eval_ndcg_at_10"]
    print(f"nDCG@10 on the held-out fifth of the queries: {before:.4f} before, {after:.4f} after.")
