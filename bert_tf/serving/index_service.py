"""What the routes of `serve --index` do, apart from HTTP."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from bert_tf.base.errors import UserError
from bert_tf.inference.document_index import (
    USUAL_ANSWERS,
    USUAL_HITS,
    AskingOptions,
    DocumentIndex,
)
from bert_tf.inference.model import check_top_k
from bert_tf.serving.service import STRING, Route, ServeOptions, Service, object_of

_SAMPLE = "Who lives in Oslo?"
_FOR_BOTH = {
    "top_k": {"type": "integer", "minimum": 1},
    "where": {"type": "object"},
    "mode": {"enum": ["hybrid", "keyword", "vector"]},
}
_FOR_ASKING = {"min_score": {"type": "number", "minimum": 0, "maximum": 1}}


class IndexService(Service):
    """Searches an index, and with a reader answers questions. Each request sees the last update."""

    def __init__(self, options: ServeOptions) -> None:
        super().__init__(options)
        assert options.index
        self._index = DocumentIndex(
            options.index, options.prediction.model, options.prediction.loading
        )
        self.task, self.fields = "search", ["query"]
        self.routes = [
            Route("/search", self.search, object_of({"query": STRING, **_FOR_BOTH}, ["query"]))
        ]
        if options.asking.reader:
            self.task, self.fields = "ask", ["question"]
            schema = object_of({"question": STRING, **_FOR_BOTH, **_FOR_ASKING}, self.fields)
            self.routes.append(Route("/ask", self.ask, schema))

    def warm_up(self) -> None:
        self._index.find(_SAMPLE, 1, self.options.asking.retrieval)
        if self.options.asking.reader:
            self._index.answer(_SAMPLE, self.options.asking)

    async def search(self, request: Any, body_bytes: int) -> Any:
        """Gives the passages that best match a query."""
        query, top_k, options = self._checked(request, "query", USUAL_HITS, _FOR_BOTH)
        hits = await self._run(
            lambda: self._index.find(query, top_k, options.retrieval), body_bytes
        )
        return {"hits": list(map(dataclasses.asdict, hits))}

    async def ask(self, request: Any, body_bytes: int) -> Any:
        """Gives the answers to a question, the best first. The list is empty if none is found."""
        known = _FOR_BOTH | _FOR_ASKING
        question, top_k, options = self._checked(request, "question", USUAL_ANSWERS, known)
        answers, _ = await self._run(lambda: self._index.answer(question, options), body_bytes)
        return {"answers": list(map(dataclasses.asdict, answers[:top_k]))}

    def _checked(
        self, request: Any, field: str, usual_top_k: int, known: dict[str, Any]
    ) -> tuple[str, int, AskingOptions]:
        """Returns a request's text, its `top_k`, and our options with its own."""
        if not (isinstance(request, dict) and isinstance(text := request.get(field), str)):
            raise UserError(f'The body must be a JSON object such as {{"{field}": "..."}}.')
        if unknown := sorted(request.keys() - {field, *known}):
            raise UserError(f"The body has a field {unknown[0]!r}. It may have {', '.join(known)}.")
        self.check_length(len(text), f"The {field}")
        own = {name: request[name] for name in request.keys() - {field}}
        check_top_k(top_k := own.pop("top_k", usual_top_k))
        if top_k > self.options.max_texts:
            raise UserError(f"top_k may be at most {self.options.max_texts:,}.")
        return text, top_k, AskingOptions.from_arguments(self.options.asking.arguments() | own)

    async def _run(self, job: Callable[[], Any], body_bytes: int) -> Any:
        # A request that reranks would fill the first lane, only to start again in the next.
        retrieval = self.options.asking.retrieval
        tokens = retrieval.rerank_depth * self._index.passage_length if retrieval.reranker else 0
        return await self.answer(job, 1, body_bytes, min(tokens, self.options.max_tokens))

    def _predict(self, jobs: Sequence[Callable[[], Any]]) -> list[Any]:
        return [job() for job in jobs]
