"""`bert-tf search`: searches a file of documents, and scores the hits against judgements."""

import dataclasses
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from bert_tf.base import files, guard
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.base.options import REQUIRED, PathName, option
from bert_tf.base.remote import RemotePath
from bert_tf.formats import documents
from bert_tf.formats.documents import DocumentOptions, Documents, read_qrels
from bert_tf.inference import searching
from bert_tf.inference.loading import InferenceModel, LoadOptions, find_files, open_model
from bert_tf.inference.model import model_option
from bert_tf.inference.searching import Index, Searcher
from bert_tf.reports.results import Hit
from bert_tf.retrieval import ranking, stored_vectors
from bert_tf.retrieval.stored_vectors import StoredVectors
from bert_tf.tasks.classify.task import ClassifyTask

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchFlags(DocumentOptions, LoadOptions):
    model: PathName = model_option()
    corpus: PathName = option(REQUIRED, "The documents: a text a line, JSON Lines or a table.")
    query: str | None = option(None, "One text to search for.")
    queries: PathName | None = option(None, "A file of texts to search for, like --corpus.")
    qrels: PathName | None = option(
        None, "Relevance judgements for --queries, as BEIR or TREC has them, to score the search."
    )
    top_k: int = option(10, "The number of hits for each query.", 1, 10_000)
    output_file: PathName | None = guard.output_option(
        None, "The JSON Lines to write. Without --qrels, they go to standard output by default."
    )
    vectors_file: PathName | None = guard.output_option(
        None,
        "The .npy file that keeps the corpus's vectors. By default it is in ~/.cache/bert-tf.",
        side_files=stored_vectors.SIDE_FILES,
    )
    query_prompt: str | None = option(None, "Put before each query. By default the model's own.")
    document_prompt: str | None = option(
        None, "Put before each document. By default the model's own."
    )
    reranker: PathName | None = option(None, "A cross-encoder that orders the best hits anew.")
    rerank_depth: int = option(
        30, "The number of hits that --reranker reads, and at least --top_k.", 1, 10_000
    )
    relevant_label: str | None = option(
        None, "The label that means relevant, if --reranker is a classifier."
    )

    def check(self) -> None:
        super().check()
        if bool(self.queries) == bool(self.query and self.query.strip()):
            raise UserError("Give --query or --queries, and not both.")
        needs = {"qrels": "queries", "rerank_depth": "reranker", "relevant_label": "reranker"}
        for flag, needed in needs.items():
            if flag in self.given and needed not in self.given:
                raise UserError(f"--{flag} needs --{needed}.")
        if self.vectors_file and isinstance(files.named_path(self.vectors_file), RemotePath):
            raise UserError("--vectors_file must be on a local disk.")


def run(**flags: Any) -> None:
    options = SearchFlags.from_arguments(flags)
    corpus = Documents(options.corpus, "corpus", options)
    ids, texts, judgements = ["1"], [options.query or ""], None
    own: list[int | None] = [None]
    if options.queries:
        queries = Documents(options.queries, "queries", options)
        if options.qrels:
            qrels = files.match_files(options.qrels, "qrels")[0]
            judgements = read_qrels(qrels, queries, corpus, options.encoding)
            _log.info("%s judges %d of %d queries.", qrels, len(judgements), len(queries))
        chosen = judgements or range(len(queries))
        ids, texts = [queries.ids[n] for n in chosen], [queries[n] for n in chosen]
        if in_corpus := documents.own_documents(queries, corpus, judgements or {}):
            _log.info("%d queries are in the corpus too, and not their own hits.", len(in_corpus))
        own = list(map(in_corpus.get, chosen))

    hits = _search(texts, own, corpus, options)
    lines = _json_lines(ids, texts, hits, corpus, options.top_k)
    if options.output_file:
        with (
            files.atomic_file(files.named_path(options.output_file)) as draft,
            draft.open("w", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.writelines(lines)
    elif options.query:
        for hit in hits[0][: options.top_k]:
            start = " ".join(corpus[hit.index].split())[:100]
            remark = "  (truncated)" if hit.truncated else ""
            print(f"{hit.score:.4f}  {corpus.ids[hit.index]}  {start}{remark}")
    elif not judgements:
        sys.stdout.writelines(lines)
    if judgements:
        rankings = ([hit.index for hit in each] for each in hits)
        for name, score in ranking.score_rankings(rankings, judgements.values()).items():
            print(f"{name} = {score:.4f}")


def _search(
    queries: Sequence[str], own: Sequence[int | None], corpus: Documents, options: SearchFlags
) -> list[list[Hit]]:
    """`own` has the document that each query is itself, if any, and that is not its hit."""
    found, reranker = find_files(options.model, "model", options), _load_reranker(options)
    trained = open_model(found, options.precision)
    searcher = Searcher(trained, options.query_prompt, options.document_prompt)
    reranked = max(options.rerank_depth, options.top_k) if reranker else 0
    depth = max(options.top_k, reranked, ranking.DEPTH if options.qrels else 0)
    with_own = searcher.search(queries, _index(trained, searcher, corpus, options), depth + 1)
    all_hits = [
        [hit for hit in hits if hit.index != itself][:depth]
        for hits, itself in zip(with_own, own, strict=True)
    ]
    if reranker:
        both = list(zip(queries, all_hits, strict=True))
        for query, hits in progress_bar("Reranking", both, unit="query", delay=1):
            texts = [corpus[hit.index] for hit in hits[:reranked]]
            anew = searching.rerank(reranker, query, texts, options.relevant_label)
            hits[:reranked] = [
                dataclasses.replace(hit, index=hits[hit.index].index) for hit in anew
            ]
    return all_hits


def _load_reranker(options: SearchFlags) -> InferenceModel | None:
    if not options.reranker:
        return None
    reading = LoadOptions.from_arguments({"long_text": options.long_text})
    reranker = open_model(find_files(options.reranker, "reranker", reading), options.precision)
    task = reranker.task
    if not isinstance(task, ClassifyTask) or len(task.text_columns or ()) == 1:
        raise UserError(f"--reranker: {reranker.name} does not classify or score pairs of texts.")
    searching.relevant_label(task, options.relevant_label, "--relevant_label")
    return reranker


def _index(
    trained: InferenceModel, searcher: Searcher, corpus: Documents, options: SearchFlags
) -> Index:
    """Embeds whatever has not been stored yet."""
    task = searcher.for_vectors
    origin = stored_vectors.Origin(
        trained.fingerprint(task),
        corpus.fingerprint,
        task.prompt,
        (len(corpus), task.size),
        trained.name,
        str(files.named_path(options.corpus).resolve()),
    )
    stored = StoredVectors(files.named_path(options.vectors_file or origin.cache_file), origin)

    def texts(title: str) -> Iterator[str]:
        yield from progress_bar(title, corpus, total=len(corpus), unit="document", delay=1)

    if stored.path.exists():
        _log.info("Using the vectors in %s.", stored.path)
    else:
        _log.info("Embedding %s documents into %s.", f"{len(corpus):,}", stored.path)
        stored.write(searcher.document_vectors(texts("Embedding")))
    vectors, later = stored.read(), None
    if searcher.keeps_windows:
        later = stored.later_windows(searcher.later_windows(texts("Reading long documents")))
    if not options.vectors_file:
        stored_vectors.trim_cache(origin)
    return Index(vectors, later, corpus)


def _json_lines(
    ids: Sequence[str], queries: Sequence[str], hits: list[list[Hit]], corpus: Documents, top_k: int
) -> Iterator[str]:
    for name, query, found in zip(ids, queries, hits, strict=True):
        described = [
            {"id": corpus.ids[hit.index], **vars(hit), "text": corpus[hit.index]}
            for hit in found[:top_k]
        ]
        yield json.dumps({"id": name, "query": query, "hits": described}, ensure_ascii=False) + "\n"
