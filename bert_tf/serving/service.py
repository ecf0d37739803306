"""What the routes do, apart from HTTP: check records, predict, and shape the answers."""

import base64
import dataclasses
from collections.abc import Sequence
from typing import Any

from bert_tf.api.predictor import Predictor
from bert_tf.data.tables.columns import ColumnNames
from bert_tf.data.tables.table import TableOptions
from bert_tf.data.unlabelled import Input, InputReader
from bert_tf.errors import UserError
from bert_tf.serving.batcher import Batcher
from bert_tf.serving.options import ServeOptions
from bert_tf.tasks.embed.task import EmbedTask

_USUAL_FIELDS = ("text", "text_pair")
_SAMPLE = "Ada lives in Oslo."
_SAMPLES = {"fill_mask": "Ada lives in [MASK].", "relate": "<e1>Ada</e1> lives in <e2>Oslo</e2>."}


class Service:
    def __init__(self, predictor: Predictor, options: ServeOptions) -> None:
        self.predictor, self.options, task = predictor, options, predictor.task
        columns = ColumnNames.of(options)
        self._reader = InputReader(None, "jsonl", TableOptions(), columns, task.text_columns)
        self.batcher = Batcher(self._results, options.max_queue)
        named = list(filter(None, (columns.text_column, columns.text_pair_column)))
        own = task.text_columns or [""]
        self.fields = named or list(own if all(own) else _USUAL_FIELDS[: len(own)])

    @property
    def embeds(self) -> bool:
        return isinstance(self.predictor.task, EmbedTask)

    @property
    def sample(self) -> dict[str, str]:
        """A record that the model takes."""
        first = (self.predictor.tagger or self.predictor).task
        return dict.fromkeys(self.fields, _SAMPLES.get(first.method, _SAMPLE))

    def warm_up(self) -> None:
        """Traces the graph, so that the first request is as quick as any."""
        row = self._reader.input_of(self.sample, 0, "The sample")
        self._results(self.predictor.examples([row], _place))

    def health(self) -> dict[str, Any]:
        return {
            "status": "ok",
            "task": self.predictor.task.method,
            "fields": self.fields,
            "queued": self.batcher.queued,
        }

    async def predict(self, records: Any) -> list[dict[str, Any]]:
        if not isinstance(records, list):
            raise UserError('The body must be a JSON list of records, such as [{"text": "..."}].')
        if not (rows := self._rows(records)):
            return []
        results = await self.batcher.results(self.predictor.examples(rows, _place))
        answers = list(map(self.predictor.as_record, rows, results))
        if self.embeds:  # `predict` says this in its log, which a client cannot see.
            for row, answer in zip(rows, answers, strict=True):
                answer["truncated"] = self._tokens_read(row.texts)[1]
        return answers

    async def embeddings(self, request: Any) -> dict[str, Any]:
        """The request and the answer have the fields of OpenAI's embeddings API."""
        task = self.predictor.task
        assert isinstance(task, EmbedTask)
        texts = request.get("input") if isinstance(request, dict) else None
        texts = [texts] if isinstance(texts, str) else texts
        if not (texts and isinstance(texts, list) and all(isinstance(t, str) for t in texts)):
            raise UserError("input must be a text or a list of texts. Token ids are not taken.")
        if (encoding := request.get("encoding_format") or "float") not in ("float", "base64"):
            raise UserError("encoding_format must be float or base64.")
        if request.get("dimensions") not in (None, task.size):
            raise UserError(f"This model's vectors have {task.size} dimensions, and no fewer.")
        examples = [row.texts for row in self._rows([{self.fields[0]: text} for text in texts])]
        vectors = await self.batcher.results(examples)
        tokens, cut = zip(*map(self._tokens_read, examples), strict=True)
        data = [
            {
                "object": "embedding",
                "index": index,
                "embedding": base64.b64encode(vector.astype("<f4").tobytes()).decode()
                if encoding == "base64"
                else vector.tolist(),
                "truncated": cut[index],
            }
            for index, vector in enumerate(vectors)
        ]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(tokens))
        model = str(request.get("model") or "bert-tf")
        return {"object": "list", "data": data, "model": model, "usage": usage}

    def _tokens_read(self, texts: tuple[str, ...]) -> tuple[int, bool]:
        """How many an embedding model reads of these texts, and whether they have more."""
        task = self.predictor.task
        assert isinstance(task, EmbedTask)
        length = task.tokenizer.sequence_length(task.as_read([texts])[0])
        read = length if task.long_text == "windows" else min(length, task.max_seq_length)
        return read, read < length

    def _rows(self, records: Sequence[Any]) -> list[Input]:
        most, longest = self.options.most_records, self.options.max_text_length
        if len(records) > most:
            raise UserError(f"The request has {len(records):,} records. Send at most {most:,}.")
        rows = [self._reader.input_of(record, n, _place(n)) for n, record in enumerate(records)]
        for row in rows:
            if (length := max(map(len, row.texts))) > longest:
                raise UserError(
                    f"{_place(row.line)} has a text of {length:,} characters. "
                    f"Send at most {longest:,}."
                )
        return rows

    def _results(self, examples: Sequence[Any]) -> list[Any]:
        task = self.predictor.task.with_settings()  # A copy, which counts only this call's texts.
        results = dataclasses.replace(self.predictor, task=task).results(examples)
        if not self.embeds:
            task.finish_call()
        return results


def _place(number: int) -> str:
    return f"Record {number}"
