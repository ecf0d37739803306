"""`search`: searches an index or a file of documents, and scores the hits against judgements."""

import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bert_tf.base import files, guard
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.base.options import Options, PathName, group, option
from bert_tf.formats import documents
from bert_tf.formats.documents import DocumentOptions, Documents, read_qrels
from bert_tf.inference.document_index import DocumentIndex, RetrievalOptions
from bert_tf.inference.explaining import printable
from bert_tf.inference.loading import InferenceModel, LoadOptions, open_model
from bert_tf.inference.model import given_model
from bert_tf.inference.searching import CrossEncoder, Index, Searcher
from bert_tf.reports.results import Hit
from bert_tf.retrieval import ranking, stored_vectors
from bert_tf.retrieval.stored_vectors import StoredVectors

_log = get_logger(__name__)

_ONLY_FOR_A_CORPUS = ("vectors_file", "query_prompt", "document_prompt", "text_column", "id_column")
_PASSAGES_TO_SCORE = 3 * ranking.DEPTH

# Each query's hits to show, and the positions of its best documents.
_Found = tuple[Iterable[list[dict[str, Any]]], list[list[Any]]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchOptions(Options):
    index: PathName | None = option(None, "The folder that `index` has written.")
    corpus: PathName | None = option(
        None, "In place of an index, documents to search by --model: lines, JSON Lines or a table."
    )
    model: PathName | None = option(
        None,
        "The embedding model, or its ONNX export. An index knows its own, unless it has moved.",
    )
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
    query_prompt: str | None = option(
        None, "A text to put before each query. By default the model's own."
    )
    document_prompt: str | None = option(
        None, "A text to put before each document. By default the model's own."
    )
    retrieval: RetrievalOptions = group(RetrievalOptions)
    documents: DocumentOptions = group(DocumentOptions)
    loading: LoadOptions = group(LoadOptions)

    def check(self) -> None:
        if bool(self.queries) == bool(self.query and self.query.strip()):
            raise UserError("Give --query or --queries, and not both.")
        if bool(self.index) == bool(self.corpus):
            raise UserError("Give --index or --corpus, and not both.")
        needs = {"qrels": "queries", "corpus": "model", "where": "index", "mode": "index"}
        for flag, needed in (needs | dict.fromkeys(_ONLY_FOR_A_CORPUS, "corpus")).items():
            if flag in self.given and needed not in self.given:
                raise UserError(f"--{flag} needs --{needed}.")
        for_reranker = self.loading.shared.given if self.retrieval.reranker else set()
        if self.index and (idle := sorted(self.loading.given - for_reranker)):
            raise UserError(f"--{idle[0]} has no effect: an index loads its model as it was made.")
        if self.vectors_file and files.is_remote(files.named_path(self.vectors_file)):
            raise UserError("--vectors_file must be on a local disk.")


class _Query(NamedTuple):
    id: str
    text: str
    own_document: int | None = None  # The query itself, if the corpus has it. That is no hit.


class _Indexed:
    """An index's documents, by the positions that judgements give them."""

    id_flag: str | None = "index"
    has_own_ids, goes_by_lines = True, False

    def __init__(self, options: SearchOptions) -> None:
        assert options.index
        self.source = options.index
        self.index = DocumentIndex(options.index, options.model, options.loading)
        [self._ids] = self.index.store.documents("id") if options.qrels else [[]]
        self.positions = {name: number for number, name in enumerate(self._ids)}

    def __getitem__(self, position: int) -> str:
        document = self.index.document(self._ids[position])
        return f"{document.title} {document.text}"


def search(options: SearchOptions) -> Iterator[str]:
    """Yields the lines to show: the hits, unless they go to a file, and their scores if judged."""
    corpus = (
        Documents(options.corpus, "corpus", options.documents)
        if options.corpus
        else _Indexed(options)
    )
    queries, judgements = [_Query("1", options.query or "")], None
    if options.queries:
        asked = Documents(options.queries, "queries", options.documents)
        if options.qrels:
            qrels = files.match_files(options.qrels, "qrels")[0]
            judgements = read_qrels(qrels, asked, corpus, options.documents.table.encoding)
            _log.info("%s judges %d of %d queries.", qrels, len(judgements), len(asked))
        if own := documents.own_documents(asked, corpus, judgements or {}):
            _log.info("%d queries are in the corpus too, and not their own hits.", len(own))
        chosen = judgements or range(len(asked))
        queries = [_Query(asked.ids[n], asked[n], own.get(n)) for n in chosen]

    if isinstance(corpus, Documents):
        hits, rankings = _search_corpus(queries, corpus, options)
    else:
        hits, rankings = _search_index(queries, corpus, options)
    records = ({"id": q.id, "query": q.text, "hits": h} for q, h in zip(queries, hits, strict=True))
    json_lines = (json.dumps(record, ensure_ascii=False) for record in records)
    if options.output_file:
        files.write_lines(files.named_path(options.output_file), json_lines)
    elif options.query:
        yield from map(_as_line, next(iter(hits)))
    elif not judgements:
        yield from json_lines
    if judgements:
        for name, score in ranking.score_rankings(rankings, judgements.values()).items():
            yield f"{name} = {score:.4f}"


def _as_line(hit: Mapping[str, Any]) -> str:
    start, remark = " ".join(hit["text"].split())[:100], "  (truncated)" * hit["truncated"]
    return printable(f"{hit['score']:.4f}  {hit['id']}  {start}{remark}")


def _search_index(queries: Sequence[_Query], corpus: _Indexed, options: SearchOptions) -> _Found:
    """A hit is a passage. To be scored, a document ranks where its best passage does."""
    found, rankings, retrieval = [], [], options.retrieval
    for query in progress_bar("Searching", queries, unit="query", delay=1):
        count = max(options.top_k, retrieval.rerank_depth if retrieval.reranker else 0)
        hits = corpus.index.find(query.text, count, retrieval)
        if options.qrels:
            plain, count = retrieval.replace(reranker=None), _PASSAGES_TO_SCORE
            rest = corpus.index.find(query.text, count, plain)
            positions = (corpus.positions.get(hit.id) for hit in hits + rest)
            rankings.append(
                [n for n in dict.fromkeys(positions) if n not in (None, query.own_document)]
            )
        found.append(list(map(dataclasses.asdict, hits[: options.top_k])))
    return found, rankings


def _search_corpus(queries: Sequence[_Query], corpus: Documents, options: SearchOptions) -> _Found:
    """Ranks as many documents as showing, reranking and scoring need."""
    assert options.model
    model, reranker = open_model(options.model, "model", options.loading), None
    if name := options.retrieval.reranker:
        opened = given_model(name, "reranker", options.loading.shared)
        reranker = CrossEncoder.of_reranker(opened, options.retrieval.relevant_label)
    searcher = Searcher(model, options.query_prompt, options.document_prompt)
    reranked = max(options.retrieval.rerank_depth, options.top_k) if reranker else 0
    depth = max(options.top_k, reranked, ranking.DEPTH if options.qrels else 0)
    index = _embedded(model, searcher, corpus, options)
    found = searcher.search([query.text for query in queries], index, depth + 1)
    rankings = [
        [hit for hit in hits if hit.index != query.own_document][:depth]
        for query, hits in zip(queries, found, strict=True)
    ]
    if reranker:
        both = list(zip(queries, rankings, strict=True))
        for query, hits in progress_bar("Reranking", both, unit="query", delay=1):
            anew = reranker.rerank(query.text, [corpus[hit.index] for hit in hits[:reranked]])
            hits[:reranked] = [dataclasses.replace(h, index=hits[h.index].index) for h in anew]

    def as_record(hit: Hit) -> dict[str, Any]:
        return {"id": corpus.ids[hit.index], **vars(hit), "text": corpus[hit.index]}

    shown = (list(map(as_record, hits[: options.top_k])) for hits in rankings)
    return shown, [[hit.index for hit in hits] for hits in rankings]


def _embedded(
    model: InferenceModel, searcher: Searcher, corpus: Documents, options: SearchOptions
) -> Index:
    """Reads the corpus's stored vectors, and first embeds whatever has not been stored yet."""
    task = searcher.for_vectors
    origin = stored_vectors.Origin(
        model.runners.fingerprint(task),
        corpus.fingerprint,
        task.prompt,
        (len(corpus), task.size),
        model.name,
        str(files.named_path(options.corpus or "").resolve()),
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
