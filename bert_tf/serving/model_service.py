"""What the routes of `serve --model` do, apart from HTTP."""

import base64
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from types import GenericAlias
from typing import Any, NamedTuple

import numpy as np
from pydantic import create_model

from bert_tf.base.errors import UserError
from bert_tf.commands.predict import RecordPipeline
from bert_tf.formats.table import TableOptions
from bert_tf.formats.unlabelled import Input
from bert_tf.inference import explaining
from bert_tf.inference.searching import CrossEncoder
from bert_tf.serving import schemas
from bert_tf.serving.options import ServeOptions
from bert_tf.serving.schemas import EmbeddingRequest, FieldError, RerankRequest
from bert_tf.serving.service import Route, Service, public_name
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.classify.zero_shot import entailment_label
from bert_tf.tasks.embed.task import EmbedTask

_USUAL_FIELDS = ("text", "text_pair")
_STRING = {"type": "string"}
_SAMPLE_QUERY = "Where did Ada meet Charles Babbage?"
_ENCODINGS: dict[str, Callable[[np.ndarray], Any]] = {
    "float": np.ndarray.tolist,
    "base64": lambda vector: base64.b64encode(vector.astype("<f4").tobytes()).decode(),
}


class _Records(NamedTuple):
    """A job whose rows share the model's batches with others. Any other job is a function."""

    rows: Sequence[Input]
    shape_answer: Callable[[Sequence[Input], Sequence[Any]], Any]  # From the rows and results.


class ModelService(Service):
    """Loads a model, and predicts for lists of records."""

    def __init__(self, options: ServeOptions) -> None:
        super().__init__(options)
        self._pipeline = pipeline = RecordPipeline(options.prediction)
        self._reader = pipeline.reader(None, "jsonl", TableOptions())
        self.name, self.task = public_name(pipeline.model.name), pipeline.method
        self._choose_fields()
        self.routes = list(self._routes())

    def _choose_fields(self) -> None:
        """Names a record's texts as the flags do, or else as the training data did."""
        task, columns = self._pipeline.task, self._pipeline.columns
        named = list(filter(None, (columns.text_column, columns.text_pair_column)))
        own = task.text_columns or [""]
        self.fields = named or list(own if all(own) else _USUAL_FIELDS[: len(own)])
        self.sample = dict(zip(self.fields, self._pipeline.first_task.sample, strict=False))
        if named or task.text_columns:
            return
        self.optional_fields = task.text_fields[1:]  # A published model may take pairs or not.
        if isinstance(task, ClassifyTask) and (not task.labels or entailment_label(task)):
            pair = task.sample if task.labels else (_SAMPLE_QUERY, task.sample[0])
            self.sample = dict(zip(task.text_fields, pair, strict=True))

    def _routes(self) -> Iterator[Route]:
        task = self._pipeline.task
        yield self._for_records("/predict", self.predict, self._result_type())
        if self._pipeline.embedder and len(self.fields) == 1:
            body, texts = EmbeddingRequest.model_json_schema(), {"input": task.sample}
            yield Route("/v1/embeddings", self.embeddings, body, texts, schemas.Embeddings)
        if not isinstance(task, ClassifyTask) or self.options.prediction.labels:
            return
        yield self._for_records("/explain", self.explain, explaining.Explanation)
        if len(task.text_columns or ()) != 1:
            example = {"query": _SAMPLE_QUERY, "documents": task.sample}
            example |= {"label": task.labels[-1]} if task.labels else {}
            body = RerankRequest.model_json_schema()
            yield Route("/v1/rerank", self.rerank, body, example, schemas.Ranking)

    def _for_records(self, path: str, handle: Callable[[Any, int], Any], result: type) -> Route:
        """Describes a route that takes a list of records, and gives a `result` for each."""
        apart = [name for field in self.fields for name in field.split(",")]  # As in title,text.
        kinds: list[dict[str, Any]] = [
            {
                "type": "object",
                "properties": dict.fromkeys([*names, *self.optional_fields], _STRING),
                "required": names,
            }
            for names in ([apart] if apart == self.fields else [apart, self.fields])
        ]
        kinds += [_STRING] if len(self.fields) == 1 else []
        body = {"type": "array", "items": {"anyOf": kinds}}
        return Route(path, handle, body, [self.sample], GenericAlias(list, result))

    def _result_type(self) -> type:
        task = self._pipeline.task
        fields: dict[str, Any] = {"id": (Any, None)}
        for number, name in enumerate(task.text_fields):
            fields[name] = (str, ... if number < len(self.fields) else None)
        fields |= {"truncated": bool} if self._pipeline.embedder else {}
        about = "A record's texts, its result, and any other fields that it came with."
        return create_model("Prediction", __doc__=about, **fields | dict(task.json_types))

    def warm_up(self) -> None:
        row = self._reader.input_of(self.sample, 0, "The sample")
        self._predict([_Records([row], self._as_records)])

    def _predict(self, jobs: Sequence[_Records | Callable[[], Any]]) -> list[Any]:
        shared = [job.rows for job in jobs if isinstance(job, _Records)]
        examples = [each for rows in shared for each in self._pipeline.examples(rows, _location)]
        results = iter(self._pipeline.results(examples) if examples else ())
        return [
            job.shape_answer(job.rows, [next(results) for _ in job.rows])
            if isinstance(job, _Records)
            else job()
            for job in jobs
        ]

    def _rows(self, records: Any, field: str | None = None) -> list[Input]:
        """Checks records. `field` is the one that they came from, if they are not the body."""
        if not isinstance(records, list):
            raise UserError('The body must be a JSON list of records, such as [{"text": "..."}].')
        self._check_count(len(records), field)
        rows = [self._reader.input_of(record, n, _location(n)) for n, record in enumerate(records)]
        for row in rows:
            self.check_length(max(map(len, row.texts)), _location(row.line), field)
        return rows

    def _check_count(self, count: int, field: str | None) -> None:
        if count > (most := min(self.options.max_texts, self.options.max_queue)):
            raise FieldError(f"The request has {count:,} records. Send at most {most:,}.", field)

    async def predict(self, records: Any, body_bytes: int) -> Any:
        """Takes a list of the records that `bert-tf predict` reads, and gives those it writes."""
        if not (rows := self._rows(records)):
            return []
        return await self.answer(_Records(rows, self._as_records), len(rows), body_bytes)

    def _as_records(self, rows: Sequence[Input], results: Sequence[Any]) -> list[dict[str, Any]]:
        answers = list(map(self._pipeline.as_record, rows, results))
        if embedder := self._pipeline.embedder:  # `predict` logs this, which no client can see.
            for row, answer in zip(rows, answers, strict=True):
                if "truncated" in answer:  # The client's own field.
                    answer["input_truncated"] = answer.pop("truncated")
                answer["truncated"] = _tokens_read(embedder, row)[1]
        return answers

    async def explain(self, records: Any, body_bytes: int) -> Any:
        """Takes records as /predict does, and says how far each word pushes to the answer."""
        rows, task, model = self._rows(records), self._pipeline.task, self._pipeline.model
        assert isinstance(task, ClassifyTask)

        def explanations() -> list[dict[str, Any]]:
            examples = self._pipeline.examples(rows, _location)
            found = (explaining.explain(task, model.runner(task), x, None) for x in examples)
            return list(map(dataclasses.asdict, found))

        advice = "Explaining reads a text once for each of its words, so send a shorter one."
        return await self.answer(explanations, len(rows), body_bytes, advice=advice)

    async def embeddings(self, content: Any, body_bytes: int) -> Any:
        """Gives each text's vector, as OpenAI's API does."""
        request, task = EmbeddingRequest.of(content), self._pipeline.embedder
        assert task
        if not (texts := [request.input] if isinstance(request.input, str) else request.input):
            raise FieldError("input is an empty list.", "input")
        if request.dimensions not in (None, task.size):
            message = f"This model's vectors have {task.size} dimensions, and no fewer."
            raise FieldError(message, "dimensions")
        rows = self._rows([{self.fields[0]: text} for text in texts], "input")
        encode = _ENCODINGS[request.encoding_format or "float"]

        def shape_answer(rows: Sequence[Input], vectors: Sequence[np.ndarray]) -> dict[str, Any]:
            tokens, cut = zip(*(_tokens_read(task, row) for row in rows), strict=True)
            data = [
                {"object": "embedding", "index": n, "embedding": encode(v), "truncated": cut[n]}
                for n, v in enumerate(vectors)
            ]
            return {
                "object": "list",
                "data": data,
                **self._model_and_usage(request.model, sum(tokens)),
            }

        return await self.answer(_Records(rows, shape_answer), len(rows), body_bytes)

    async def rerank(self, content: Any, body_bytes: int) -> Any:
        """Orders documents by their relevance to a query, as Cohere's and Jina's APIs do."""
        request = RerankRequest.of(content)
        self.check_length(len(request.query), "The query", "query")
        self._check_count(len(request.documents), "documents")
        documents = [{"text": d} if isinstance(d, str) else d for d in request.documents]
        for number, document in enumerate(documents):
            if not isinstance(document.get("text"), str):
                raise FieldError(f"Document {number} has no text.", "documents")
            self.check_length(len(document["text"]), f"Document {number}", "documents")
        try:
            reranker = CrossEncoder(self._pipeline.model, request.label, "label")
        except UserError as error:
            raise FieldError(error.shell_message, "label") from None

        def ranking() -> dict[str, Any]:
            texts = [document["text"] for document in documents]
            results = [
                {"index": hit.index, "relevance_score": hit.score, "truncated": hit.truncated}
                | ({"document": documents[hit.index]} if request.return_documents else {})
                for hit in reranker.rerank(request.query, texts)[: request.top_n]
            ]
            length = self._pipeline.task.tokenizer.sequence_length
            tokens = sum(length((request.query, text)) for text in texts)
            return {"results": results, **self._model_and_usage(request.model, tokens)}

        return await self.answer(ranking, len(documents), body_bytes)

    def _model_and_usage(self, model: str | None, tokens: int) -> dict[str, Any]:
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"model": model or self.name, "usage": usage}


def _tokens_read(task: EmbedTask, row: Input) -> tuple[int, bool]:
    """Returns how many of a row's tokens are embedded, and whether it has more."""
    length = task.tokenizer.sequence_length(task.as_read([row.texts])[0])
    read = length if task.length_rule.slides else min(length, task.max_seq_length)
    return read, read < length


def _location(number: int) -> str:
    return f"Record {number}"
