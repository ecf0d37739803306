"""`search`: searches a file of documents, and scores the hits against judgements."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bert_tf.base import files, guard
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.base.options import REQUIRED, Options, PathName, group, option
from bert_tf.formats import documents
from bert_tf.formats.documents import DocumentOptions, Documents, read_qrels
from bert_tf.inference.loading import InferenceModel, LoadOptions, model_option, open_model
from bert_tf.inference.searching import CrossEncoder, Index, Searcher
from bert_tf.reports.results import Hit
from bert_tf.retrieval import ranking, stored_vectors
from bert_tf.retrieval.stored_vectors import StoredVectors

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchOptions(Options):
    model: PathName = model_option(or_onnx=True)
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
    query_prompt: str | None = option(
        None, "A text to put before each query. By default the model's own."
    )
    document_prompt: str | None = option(
        None, "A text to put before each document. By default the model's own."
    )
    reranker: PathName | None = option(
        None, "A cross-encoder that scores the best hits again, to reorder them."
    )
    rerank_depth: int = option(
        30, "The number of hits that --reranker scores. It is raised to --top_k.", 1, 10_000
    )
    relevant_label: str | None = option(
        None, "The label that means relevant, if --reranker is a classifier."
    )
    documents: DocumentOptions = group(DocumentOptions)
    loading: LoadOptions = group(LoadOptions)

    def check(self) -> None:
        if bool(self.queries) == bool(self.query and self.query.strip()):
            raise UserError("Give --query or --queries, and not both.")
        needs = {"qrels": "queries", "rerank_depth": "reranker", "relevant_label": "reranker"}
        for flag, needed in needs.items():
            if flag in self.given and needed not in self.given:
                raise UserError(f"--{flag} needs --{needed}.")
        if self.vectors_file and files.is_remote(files.named_path(self.vectors_file)):
            raise UserError("--vectors_file must be on a local disk.")


class _Query(NamedTuple):
    id: str
    text: str
    own_document: int | None = None  # The query itself, if the corpus has it. That is no hit.


def search(options: SearchOptions) -> Iterator[str]:
    """Yields the lines to show: the hits, unless they go to a file, and their scores if judged."""
    corpus = Documents(options.corpus, "corpus", options.documents)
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

    rankings = _rank(queries, corpus, options)
    best = (hits[: options.top_k] for hits in rankings)
    json_lines = (_as_json(query, hits, corpus) for query, hits in zip(queries, best, strict=True))
    if options.output_file:
        with (
            files.atomic_file(files.named_path(options.output_file)) as draft,
            draft.open("w", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.writelines(f"{line}\n" for line in json_lines)
    elif options.query:
        for hit in next(best):
            start = " ".join(corpus[hit.index].split())[:100]
            remark = "  (truncated)" if hit.truncated else ""
            yield f"{hit.score:.4f}  {corpus.ids[hit.index]}  {start}{remark}"
    elif not judgements:
        yield from json_lines
    if judgements:
        found = ([hit.index for hit in hits] for hits in rankings)
        for name, score in ranking.score_rankings(found, judgements.values()).items():
            yield f"{name} = {score:.4f}"


def _rank(queries: Sequence[_Query], corpus: Documents, options: SearchOptions) -> list[list[Hit]]:
    """Returns each query's hits, as many as showing, reranking and scoring need."""
    model, reranker = open_model(options.model, "model", options.loading), _load_reranker(options)
    searcher = Searcher(model, options.query_prompt, options.document_prompt)
    reranked = max(options.rerank_depth, options.top_k) if reranker else 0
    depth = max(options.top_k, reranked, ranking.DEPTH if options.qrels else 0)
    index = _index(model, searcher, corpus, options)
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
    return rankings


def _load_reranker(options: SearchOptions) -> CrossEncoder | None:
    if not options.reranker:
        return None
    loading = options.loading
    shared: dict[str, object] = {"precision": loading.precision, "engine": loading.engine}
    shared |= {"long_text": loading.settings.long_text}
    model = open_model(options.reranker, "reranker", LoadOptions.from_arguments(shared))
    if model.task.method != "classify" or len(model.task.text_columns or ()) == 1:
        raise UserError(f"--reranker: {model.name} does not classify or score pairs of texts.")
    return CrossEncoder(model, options.relevant_label, "--relevant_label")


def _index(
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


def _as_json(query: _Query, hits: Sequence[Hit], corpus: Documents) -> str:
    found = [{"id": corpus.ids[hit.index], **vars(hit), "text": corpus[hit.index]} for hit in hits]
    return json.dumps({"id": query.id, "query": query.text, "hits": found}, ensure_ascii=False)
