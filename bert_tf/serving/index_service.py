"""What the routes of `serve --index` do, apart from HTTP."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

from bert_tf.inference.document_index import AskingOptions, DocumentIndex
from bert_tf.serving.options import ServeOptions
from bert_tf.serving.schemas import (
    Answers,
    AskRequest,
    FieldError,
    Hits,
    IndexRequest,
    SearchRequest,
)
from bert_tf.serving.service import Route, Service, public_name

_SAMPLE = "Who lives in London?"


class IndexService(Service):
    """Searches an index, and with a reader answers questions. Each request sees the last update."""

    def __init__(self, options: ServeOptions) -> None:
        super().__init__(options)
        assert options.index
        self._index = DocumentIndex(
            options.index, options.prediction.model, options.prediction.loading
        )
        self.name = public_name(os.fspath(options.index))
        self.task, self.sample = "search", {"query": _SAMPLE}
        self.routes = [
            Route("/search", self.search, SearchRequest.model_json_schema(), self.sample, Hits)
        ]
        if options.asking.reader:
            self.task, self.sample = "ask", {"question": _SAMPLE}
            self.routes.append(
                Route("/ask", self.ask, AskRequest.model_json_schema(), self.sample, Answers)
            )
        self.fields = list(self.sample)

    def warm_up(self) -> None:
        self._index.find(_SAMPLE, 1, self.options.asking.retrieval)
        if self.options.asking.reader:
            self._index.answer(_SAMPLE, self.options.asking)

    async def search(self, content: Any, body_bytes: int) -> Any:
        """Gives the passages that best match a query."""
        request = SearchRequest.of(content)
        options = self._options_for(request, "query").retrieval
        hits = await self._run(
            lambda: self._index.find(request.query, request.top_k, options), body_bytes
        )
        return {"hits": list(map(dataclasses.asdict, hits))}

    async def ask(self, content: Any, body_bytes: int) -> Any:
        """Gives the answers to a question, the best first. The list is empty if none is found."""
        request = AskRequest.of(content)
        options = self._options_for(request, "question")
        answers, _ = await self._run(
            lambda: self._index.answer(request.question, options), body_bytes
        )
        return {"answers": list(map(dataclasses.asdict, answers[: request.top_k]))}

    def _options_for(self, request: IndexRequest, text_field: str) -> AskingOptions:
        """Checks a request against the limits, and returns our options with its own."""
        own = {name: value for name, value in request if value is not None}
        self.check_length(len(own.pop(text_field)), f"The {text_field}", text_field)
        if own.pop("top_k") > self.options.max_texts:
            raise FieldError(f"top_k may be at most {self.options.max_texts:,}.", "top_k")
        return AskingOptions.from_arguments(self.options.asking.arguments() | own)

    async def _run(self, job: Callable[[], Any], body_bytes: int) -> Any:
        # A request that reranks would fill the first lane, only to start again in the next.
        retrieval = self.options.asking.retrieval
        tokens = retrieval.rerank_depth * self._index.passage_length if retrieval.reranker else 0
        return await self.answer(job, 1, body_bytes, min(tokens, self.options.max_tokens))
