"""`bert_tf.open_index`, and the index that it returns: it finds passages and answers questions."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar, overload

from bert_tf.base import files, logs
from bert_tf.base.errors import UserError
from bert_tf.base.options import Options, PathName, group, option
from bert_tf.formats.table import as_text as encodable
from bert_tf.inference import open_answers
from bert_tf.inference.index_model import IndexModel, IndexModelOptions, with_title
from bert_tf.inference.loading import InferenceModel, LoadOptions, open_model
from bert_tf.inference.model import LoadedModel, as_texts, check_top_k, given_model
from bert_tf.inference.open_answers import DocumentAnswer, PassageHit
from bert_tf.inference.searching import CrossEncoder
from bert_tf.retrieval import filters
from bert_tf.retrieval.collection import Document
from bert_tf.retrieval.filters import Where
from bert_tf.retrieval.store import Store, table_folder
from bert_tf.tasks.answer.task import AnswerTask

_T = TypeVar("_T")
Mode = Literal["hybrid", "keyword", "vector"]
Model = PathName | LoadedModel

USUAL_HITS, USUAL_ANSWERS = 10, 3
_LONGEST_QUERY, _MOST_HITS = 100_000, 10_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetrievalOptions(Options):
    """How hits are found and ordered."""

    mode: Mode = option(
        "hybrid", "How an index is searched: by the query's words, by its vector, or by both."
    )
    where: Where | None = option(
        None,
        "Search only those of an index's documents whose fields fit: lang=de, or JSON such as "
        '{"lang": ["de", "en"], "year": {">=": 2020}}.',
        convert=filters.parse,
    )
    reranker: Model | None = option(
        None, "A cross-encoder that scores the best hits again, to reorder them."
    )
    rerank_depth: int = option(
        30, "The number of hits that --reranker scores, or as many as are asked for.", 1, 10_000
    )
    relevant_label: str | None = option(
        None, "The label that means relevant, if --reranker is a classifier."
    )

    def check(self) -> None:
        if not self.reranker and (idle := sorted(self.given & {"rerank_depth", "relevant_label"})):
            raise UserError(f"--{idle[0]} needs --reranker.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class AskingOptions(Options):
    """How a question is answered from an index."""

    reader: Model | None = option(None, "A model that answers questions about a text.")
    passages: int = option(4, "The number of passages that the reader reads.", 1, 1000)
    min_score: float = option(
        0.01, "Give no answer that scores less. Raise it to get fewer, surer answers.", 0, 1
    )
    retrieval: RetrievalOptions = group(RetrievalOptions, rerank_depth=20)

    def check(self) -> None:
        if not self.reader and (idle := sorted(self.given & {"passages", "min_score"})):
            raise UserError(f"--{idle[0]} needs --reader.")


def open_index(index: PathName, model: Model | None = None, **options: Any) -> "DocumentIndex":
    """Opens the folder that `index` has written. `model` is its embedder, if that has moved.

    The other arguments are those of `load`, for any reader or reranker that is given by name.
    """
    with logs.quiet_libraries():
        return DocumentIndex(index, model, LoadOptions.from_arguments(options))


class DocumentIndex:
    """An index. Several threads may call it at once, and each call sees the last update.

    For a list of queries or questions, `search` and `ask` give a list of what they give for one.
    """

    def __init__(self, index: PathName, model: Model | None, loading: LoadOptions) -> None:
        if not isinstance(index, str | os.PathLike):
            raise UserError(f"An index is given by its folder, not as {index!r}.")
        self._folder = folder = files.named_path(index)
        if not (files.is_remote(folder) or table_folder(folder).is_dir()):
            raise UserError(f"{folder} holds no index. `bert-tf index` makes one.")
        self.store = Store(folder)
        options = IndexModelOptions.from_arguments({"model": model})
        self._model = IndexModel(options, self.store.settings(), folder)
        self.passage_length = self._model.settings.passage_length
        self._loading, self._open = loading, functools.cache(open_model)

    def __repr__(self) -> str:
        return f"<DocumentIndex {str(self._folder)!r}: {len(self):,} documents>"

    def __len__(self) -> int:
        """The number of documents."""
        return self.store.count(filters.FIRST_PASSAGES)

    def document(self, id: str) -> Document:
        """Gives the document with this id. A hit's `start` and `end` are a slice of its `text`."""
        if not (row := self.store.document(str(id))):
            raise UserError(f"{self._folder} has no document with the id {id!r}.")
        return Document(row["id"], row["document"], row["title"], json.loads(row["fields"]))

    @overload
    def search(
        self, query: str, top_k: int = ..., where: Where | None = ..., **options: Any
    ) -> list[PassageHit]: ...

    @overload
    def search(
        self, query: Iterable[str], top_k: int = ..., where: Where | None = ..., **options: Any
    ) -> list[list[PassageHit]]: ...

    def search(
        self, query: Any, top_k: int = USUAL_HITS, where: Where | None = None, **options: Any
    ) -> Any:
        """Finds the `top_k` best passages, among the documents whose fields fit `where`.

        `options` are `mode`, `reranker`, `rerank_depth` and `relevant_label`, as for the command.
        """
        check_top_k(top_k)
        checked = RetrievalOptions.from_arguments(options, where=where)
        return _for_each(query, lambda text: self.find(text, top_k, checked))

    @overload
    def ask(
        self,
        question: str,
        reader: Model,
        reranker: Model | None = ...,
        top_k: int = ...,
        where: Where | None = ...,
        **options: Any,
    ) -> list[DocumentAnswer]: ...

    @overload
    def ask(
        self,
        question: Iterable[str],
        reader: Model,
        reranker: Model | None = ...,
        top_k: int = ...,
        where: Where | None = ...,
        **options: Any,
    ) -> list[list[DocumentAnswer]]: ...

    def ask(
        self,
        question: Any,
        reader: Model,
        reranker: Model | None = None,
        top_k: int = USUAL_ANSWERS,
        where: Where | None = None,
        **options: Any,
    ) -> Any:
        """Gives up to `top_k` answers, the best first, and an empty list if it finds none.

        `options` are `passages`, `min_score` and those of `search`.
        """
        check_top_k(top_k)
        checked = AskingOptions.from_arguments(
            options, reader=reader, reranker=reranker, where=where
        )
        return _for_each(question, lambda text: self.answer(text, checked)[0][:top_k])

    # The commands and the server have checked their options, and come in here.

    def find(self, query: str, count: int, options: RetrievalOptions) -> list[PassageHit]:
        """Returns a query's best passages."""
        return self._ranked(query, count, options)[0]

    def answer(
        self, question: str, options: AskingOptions
    ) -> tuple[list[DocumentAnswer], list[PassageHit]]:
        """Returns a question's answers, and the passages that were read for them."""
        reader = self._reader(options)
        hits, log_odds = self._ranked(question, options.passages, options.retrieval)
        answers = open_answers.read(reader, question, hits, log_odds)
        return [answer for answer in answers if answer.score >= options.min_score], hits

    def _reader(self, options: AskingOptions) -> InferenceModel:
        if not options.reader:
            raise UserError("--reader is required.")
        model = self._opened(options.reader, "reader", self._loading)
        model.serving(AnswerTask)
        return model

    def _reranker(self, options: RetrievalOptions) -> CrossEncoder | None:
        if not options.reranker:
            return None
        model = self._opened(options.reranker, "reranker", self._loading.shared)
        return CrossEncoder.of_reranker(model, options.relevant_label)

    def _opened(self, given: Model, flag: str, loading: LoadOptions) -> InferenceModel:
        """Returns a model. One that is given by its name is loaded only once."""
        if isinstance(given, LoadedModel):
            return given_model(given, flag)
        return self._open(os.fspath(given), flag, loading)

    def _ranked(
        self, query: str, count: int, options: RetrievalOptions
    ) -> tuple[list[PassageHit], list[float] | None]:
        """Returns the best passages, and any reranker's log-odds for them."""
        if not (reranker := self._reranker(options)):
            return self._retrieved(query, count, options), None
        hits = self._retrieved(query, max(count, options.rerank_depth), options)
        best = reranker.by_log_odds(query, [with_title(hit.title, hit.text) for hit in hits])[
            :count
        ]
        reranked = [
            dataclasses.replace(hits[n.index], score=reranker.score(n.score), truncated=n.truncated)
            for n in best
        ]
        return reranked, [each.score for each in best]

    def _retrieved(self, query: str, count: int, options: RetrievalOptions) -> list[PassageHit]:
        if count > _MOST_HITS:
            raise UserError(f"--top_k must be at most {_MOST_HITS:,}.")
        if len(query) > _LONGEST_QUERY:
            raise UserError(
                f"A query has {len(query):,} characters, of at most {_LONGEST_QUERY:,}."
            )
        if not (query := encodable(query)).strip():
            return []
        keywords = None if options.mode == "vector" else query
        vector = None if options.mode == "keyword" else self._model.query_vector(query)
        condition = filters.as_sql(options.where)
        rows = self.store.search(keywords, vector, self._model.settings, condition, count)
        for name in options.where or () if not rows else ():
            if not self.store.count(filters.having_field(name)):
                raise UserError(f"--where: no document in the index has a field {name!r}.")
        return [PassageHit(**row | {"fields": json.loads(row["fields"])}) for row in rows]


def _for_each(given: Any, function: Callable[[str], _T]) -> _T | list[_T]:
    if isinstance(given, str):
        return function(given)
    return list(map(function, as_texts(given, "the queries")))
