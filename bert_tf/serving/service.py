"""What every server has, apart from HTTP: routes, a queue, limits and metrics."""

import abc
from collections.abc import Awaitable, Callable, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.batching.sequences import TooMuchWorkError
from bert_tf.serving.batcher import Batcher
from bert_tf.serving.metrics import Metrics
from bert_tf.serving.options import ServeOptions
from bert_tf.serving.schemas import FieldError

_BYTES_FOR_A_TOKEN = 16  # Reading a body is work too, even if its texts are then cut.
_ADVICE = "Send it in parts, with fewer or shorter texts, or fewer masks or entities."


class Route(NamedTuple):
    """A path to post to. `handle` takes a body and its size, and gives the answer.

    The others describe it: the JSON Schema of its `body`, an `example`, and the type of `answer`.
    """

    path: str
    handle: Callable[[Any, int], Awaitable[Any]]
    body: dict[str, Any]
    example: Any
    answer: Any


class Service(abc.ABC):
    """Answers the requests to its `routes` through a `Batcher`.

    The page goes by its `name` and `task`. It has a box for each of `fields` and
    `optional_fields`, and offers the `sample` for them.
    """

    routes: list[Route]
    name: str
    task: str
    fields: list[str]
    optional_fields: Sequence[str] = ()
    sample: dict[str, str]

    def __init__(self, options: ServeOptions) -> None:
        self.options, self.metrics = options, Metrics()
        self.batcher = Batcher(self._predict, options.max_queue, options.max_tokens, self.metrics)

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Runs the models once, so that the first request is as quick as any."""

    def _predict(self, jobs: Sequence[Any]) -> list[Any]:
        """Answers several requests at once. It runs in a lane's thread, as all slow work must."""
        return [job() for job in jobs]

    def health(self) -> dict[str, Any]:
        return {
            "status": "overloaded" if self.batcher.is_overloaded else "ok",
            "task": self.task,
            "fields": self.fields,
            "queued": self.batcher.queued,
        }

    def check_length(self, length: int, where: str, field: str | None) -> None:
        if length > (longest := self.options.max_text_length):
            message = f"{where} has a text of {length:,} characters. Send at most {longest:,}."
            raise FieldError(message, field)

    async def answer(
        self, job: Any, records: int, body_bytes: int, least_tokens: int = 0, advice: str = _ADVICE
    ) -> Any:
        """Awaits a job's answer. `advice` ends the error if it is too much work."""
        least_tokens = max(least_tokens, body_bytes // _BYTES_FOR_A_TOKEN)
        try:
            return await self.batcher.answer(job, records, least_tokens)
        except TooMuchWorkError:
            raise UserError(
                f"The request is more work than --max_tokens={self.options.max_tokens} allows. "
                + advice
            ) from None


def public_name(name: str) -> str:
    """Returns a published model's name, or a folder's without the path that leads to it."""
    if not (files.is_remote(path := files.named_path(name)) or path.exists()):
        return name
    folder = PurePath(path.absolute())
    return folder.parent.name if folder.name == "model" else folder.name  # As in a run's folder.
