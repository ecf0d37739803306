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

_SAMPLE = "Ada lives in Oslo."
_SAMPLES = {"fill_mask": "Ada lives in [MASK].", "relate": "<e1>Ada</e1> lives in <e2>Oslo</e2>."}


class Service:
    def __init__(self, predictor: Predictor, options: ServeOptions) -> None:
        self.predictor, self.options, task = predictor, options, predictor.task
        columns = ColumnNames.of(options)
        self._reader = InputReader(None, "jsonl", TableOptions(), columns, task.text_columns)
        self.batcher = Batcher(self._results, options.max_queue)
        named = list(filter(None, (columns.text_column, columns.text_pair_column)))
        self.fields = named or list(task.text_fields[: len(task.text_columns or ()) or 1])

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
        self._results(self.predictor.examples(self._rows([self.sample]), _place))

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
        return list(map(self.predictor.as_record, rows, results))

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
        lengths = list(map(task.tokenizer.sequence_length, task.as_read(examples)))
        data = [
            {
                "object": "embedding",
                "index": index,
                "embedding": base64.b64encode(vector.astype("<f4").tobytes()).decode()
                if encoding == "base64"
                else vector.tolist(),
                "truncated": length > task.max_seq_length and task.long_text != "windows",
            }
            for index, (vector, length) in enumerate(zip(vectors, lengths, strict=True))
        ]
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(lengths))
        return {"object": "list", "data": data, "model": str(request.get("model")), "usage": usage}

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
        task.finish_call()
        return results


def _place(number: int) -> str:
    return f"Record {number}"
