"""What the routes do, apart from HTTP: check records, predict, and shape the answers."""

import abc
import base64
import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.options import Options, PathName, group, option
from bert_tf.batching.sequences import TooMuchWorkError
from bert_tf.commands.predict import PredictionOptions, RecordPipeline
from bert_tf.formats.table import TableOptions
from bert_tf.formats.unlabelled import Input
from bert_tf.inference.document_index import AskingOptions
from bert_tf.serving.batcher import Batcher
from bert_tf.tasks.embed.task import EmbedTask

KEY_VARIABLE = "BERT_TF_API_KEY"
STRING = {"type": "string"}

_USUAL_FIELDS = ("text", "text_pair")
_BYTES_FOR_A_TOKEN = 16  # Reading a body is work too, even if its texts are then cut.
_SAMPLE = "Ada lives in Oslo."
_SAMPLES = {"fill_mask": "Ada lives in [MASK].", "relate": "<e1>Ada</e1> lives in <e2>Oslo</e2>."}
_ENCODINGS: dict[str, Callable[[np.ndarray], Any]] = {
    "float": np.ndarray.tolist,
    "base64": lambda vector: base64.b64encode(vector.astype("<f4").tobytes()).decode(),
}
_EMBEDDING_FIELDS = {
    "input": {"anyOf": [STRING, {"type": "array", "items": STRING}]},
    "model": STRING,
    "encoding_format": {"enum": list(_ENCODINGS)},
}


class Route(NamedTuple):
    """A path to post to. `handle` takes a body and its size, and `schema` describes that body."""

    path: str
    handle: Callable[[Any, int], Awaitable[Any]]
    schema: dict[str, Any]


def object_of(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required}


class _Job(NamedTuple):
    rows: Sequence[Input]
    shape_answer: Callable[[Sequence[Input], Sequence[Any]], Any]  # From the rows and results.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServeOptions(Options):
    host: str = option(
        "127.0.0.1",
        f"The address to listen on. Before you open it to others, set a key in {KEY_VARIABLE}.",
    )
    port: int = option(8000, "The port to listen on. 0 takes any that is free.", 0, 65535)
    max_body_bytes: int = option(4_000_000, "A request with a larger body gets status 413.", 1)
    max_texts: int = option(1024, "A request with more records gets status 422.", 1)
    max_text_length: int = option(100_000, "A text with more characters gets status 422.", 1)
    max_tokens: int = option(
        300_000,
        "A request that needs more tokens of work gets status 422. Each window and each pair of "
        "entities counts with all its tokens, and so do masks and generated outputs.",
        1,
    )
    max_queue: int = option(
        4096, "A request gets status 503 if more records than this would be waiting.", 1
    )
    shutdown_seconds: int = option(
        20, "After SIGTERM or Ctrl-C, a request that has no answer by then gets status 503.", 0
    )
    index: PathName | None = option(
        None, "An index to offer at /search, and with --reader at /ask, in place of a model."
    )
    prediction: PredictionOptions = group(PredictionOptions, model=None)
    asking: AskingOptions = group(AskingOptions, without=("mode", "where"))

    def check(self) -> None:
        if not (self.index or self.prediction.model):
            raise UserError("--model is required, unless you give --index.")
        for_models = self.prediction.given - {"model", *self.prediction.loading.given}
        if idle := sorted(for_models if self.index else self.asking.given):
            raise UserError(f"--{idle[0]} {'is not for' if self.index else 'needs'} --index.")
        if "max_texts" in self.given and self.max_texts > self.max_queue:
            raise UserError("--max_texts is more than the queue holds. Raise --max_queue too.")


class Service(abc.ABC):
    """Answers the requests to its `routes` through a `Batcher`.

    `task` and `fields` tell the page what it is for, and which boxes it needs.
    """

    routes: list[Route]
    task: str
    fields: list[str]

    def __init__(self, options: ServeOptions) -> None:
        self.options = options
        self.batcher = Batcher(self._predict, options.max_queue, options.max_tokens)

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Runs the models once, so that the first request is as quick as any."""

    @abc.abstractmethod
    def _predict(self, jobs: Sequence[Any]) -> list[Any]:
        """Answers several requests at once. It runs in a lane's thread, as all slow work must."""

    def health(self) -> dict[str, Any]:
        return {
            "status": "overloaded" if self.batcher.is_overloaded else "ok",
            "task": self.task,
            "fields": self.fields,
            "queued": self.batcher.queued,
        }

    def check_length(self, length: int, where: str) -> None:
        if length > (longest := self.options.max_text_length):
            raise UserError(
                f"{where} has a text of {length:,} characters. Send at most {longest:,}."
            )

    async def answer(self, job: Any, records: int, body_bytes: int, least_tokens: int = 0) -> Any:
        least_tokens = max(least_tokens, body_bytes // _BYTES_FOR_A_TOKEN)
        try:
            return await self.batcher.answer(job, records, least_tokens)
        except TooMuchWorkError:
            raise UserError(
                f"The request is more work than --max_tokens={self.options.max_tokens} allows. "
                "Send it in parts, with fewer or shorter texts, or fewer masks or entities."
            ) from None


class ModelService(Service):
    """Loads a model, and predicts for lists of records."""

    def __init__(self, options: ServeOptions) -> None:
        super().__init__(options)
        self._pipeline = RecordPipeline(options.prediction)
        task, columns = self._pipeline.task, self._pipeline.columns
        self.embedder = self._pipeline.embedder
        self._reader = self._pipeline.reader(None, "jsonl", TableOptions())
        self.task = self._pipeline.method
        named = list(filter(None, (columns.text_column, columns.text_pair_column)))
        own = task.text_columns or [""]
        self.fields = named or list(own if all(own) else _USUAL_FIELDS[: len(own)])
        # A record that the model takes.
        self.sample = dict.fromkeys(
            self.fields, _SAMPLES.get(self._pipeline.first_task.method, _SAMPLE)
        )
        record = object_of(dict.fromkeys(self.fields, STRING), self.fields)
        records = {"type": "array", "items": record, "examples": [[self.sample]]}
        self.routes = [Route("/predict", self.predict, records)]
        if self.embedder:
            body = object_of(_EMBEDDING_FIELDS, ["input"])
            self.routes.append(Route("/v1/embeddings", self.embeddings, body))

    def warm_up(self) -> None:
        self._predict([_Job([self._reader.input_of(self.sample, 0, "The sample")], self._records)])

    async def predict(self, records: Any, body_bytes: int) -> Any:
        """Takes a list of the records that `bert-tf predict` reads, and gives those it writes."""
        if not isinstance(records, list):
            raise UserError('The body must be a JSON list of records, such as [{"text": "..."}].')
        if not records:
            return []
        return await self.answer(_Job(self._rows(records), self._records), len(records), body_bytes)

    def _records(self, rows: Sequence[Input], results: Sequence[Any]) -> list[dict[str, Any]]:
        answers = list(map(self._pipeline.as_record, rows, results))
        if self.embedder:  # `predict` says this in its log, which a client cannot see.
            for row, answer in zip(rows, answers, strict=True):
                if "truncated" in answer:  # The client's own field.
                    answer["input_truncated"] = answer.pop("truncated")
                answer["truncated"] = _tokens_read(self.embedder, row)[1]
        return answers

    async def embeddings(self, request: Any, body_bytes: int) -> Any:
        """Gives each text's vector, as OpenAI's API does."""
        task = self.embedder
        assert task
        texts = request.get("input") if isinstance(request, dict) else None
        texts = [texts] if isinstance(texts, str) else texts
        if not (texts and isinstance(texts, list) and all(isinstance(t, str) for t in texts)):
            raise UserError("input must be a text or a list of texts. Token ids are not taken.")
        if (encoding := request.get("encoding_format") or "float") not in list(_ENCODINGS):
            raise UserError("encoding_format must be float or base64.")
        if request.get("dimensions") not in (None, task.size):
            raise UserError(f"This model's vectors have {task.size} dimensions, and no fewer.")
        rows = self._rows([{self.fields[0]: text} for text in texts])
        model = str(request.get("model") or "bert-tf")

        def shape_answer(rows: Sequence[Input], vectors: Sequence[np.ndarray]) -> dict[str, Any]:
            tokens, cut = zip(*(_tokens_read(task, row) for row in rows), strict=True)
            data = [
                {"object": "embedding", "index": n, "embedding": vector, "truncated": cut[n]}
                for n, vector in enumerate(map(_ENCODINGS[encoding], vectors))
            ]
            usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(tokens))
            return {"object": "list", "data": data, "model": model, "usage": usage}

        return await self.answer(_Job(rows, shape_answer), len(rows), body_bytes)

    def _rows(self, records: Sequence[Any]) -> list[Input]:
        most = min(self.options.max_texts, self.options.max_queue)
        if len(records) > most:
            raise UserError(f"The request has {len(records):,} records. Send at most {most:,}.")
        rows = [self._reader.input_of(record, n, _location(n)) for n, record in enumerate(records)]
        for row in rows:
            self.check_length(max(map(len, row.texts)), _location(row.line))
        return rows

    def _predict(self, jobs: Sequence[_Job]) -> list[Any]:
        examples = [each for job in jobs for each in self._pipeline.examples(job.rows, _location)]
        results = iter(self._pipeline.results(examples))
        return [job.shape_answer(job.rows, [next(results) for _ in job.rows]) for job in jobs]


def _tokens_read(task: EmbedTask, row: Input) -> tuple[int, bool]:
    """Returns how many of a row's tokens are embedded, and whether it has more."""
    length = task.tokenizer.sequence_length(task.as_read([row.texts])[0])
    read = length if task.length_rule.slides else min(length, task.max_seq_length)
    return read, read < length


def _location(number: int) -> str:
    return f"Record {number}"
