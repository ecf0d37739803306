"""Lets small requests share the model's batches, and keeps them from waiting for large ones."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bert_tf.batching import sequences
from bert_tf.serving.metrics import Metrics

# Gives an answer for each of several requests' contents.
_Predict = Callable[[Sequence[Any]], list[Any]]

_SHARED_RECORDS = 256
# The most work in a call of the first lane and of the second. The last takes all that is allowed.
_LANE_TOKENS = (4096, 32_768)
_SECONDS_FOR_A_SMALL_REQUEST = 30


class QueueFullError(Exception):
    """The server holds as many records or bytes as it may."""


class Batcher:
    """Runs each request in the lane for its amount of work. The lanes run side by side.

    That amount is known only as a request is encoded. So it starts in the first lane that it may
    fit, and moves on as soon as it turns out to be too large.
    """

    def __init__(
        self, predict: _Predict, max_queue: int, max_tokens: int, metrics: Metrics
    ) -> None:
        first, *others = *(size for size in _LANE_TOKENS if size < max_tokens), max_tokens
        self._lanes = [_Lane(predict, first, _SHARED_RECORDS, metrics)]
        self._lanes += [_Lane(predict, size, 0, metrics) for size in others]
        self._max_queue = max_queue
        # The records that have been accepted, and whose clients still wait.
        self.queued = 0
        metrics.queued_records.set_function(lambda: self.queued)

    @property
    def is_overloaded(self) -> bool:
        """Whether even a small request would be refused, or would have to wait long."""
        is_late = self._lanes[0].longest_wait > _SECONDS_FOR_A_SMALL_REQUEST
        return is_late or self.queued >= self._max_queue

    @property
    def is_running(self) -> bool:
        return any(lane.is_running for lane in self._lanes)

    async def answer(self, content: Any, records: int, least_tokens: int = 0) -> Any:
        """Awaits what `predict` gives for `content`. Cancelling drops the work that is left."""
        if self.queued + records > self._max_queue:
            raise QueueFullError
        self.queued += records
        try:
            for lane in self._lanes:
                if least_tokens <= lane.tokens:
                    with contextlib.suppress(sequences.TooMuchWorkError):
                        return await lane.answer(content, records)
            raise sequences.TooMuchWorkError
        finally:
            self.queued -= records


@dataclasses.dataclass(frozen=True, eq=False)
class _Request:
    content: Any
    records: int
    answer: "asyncio.Future[Any]"
    arrival: float = dataclasses.field(default_factory=time.monotonic)


class _Lane:
    """One thread that runs the model, in calls of up to `tokens` of work.

    Whatever arrives during a call shares the next, up to `shared_records`. So a lone request waits
    for nothing, and batches grow with the load.
    """

    def __init__(
        self, predict: _Predict, tokens: int, shared_records: int, metrics: Metrics
    ) -> None:
        self._predict, self.tokens, self._shared_records = predict, tokens, shared_records
        self._metrics = metrics
        self._thread = ThreadPoolExecutor(1, "model")
        self._requests: list[_Request] = []  # Those whose clients wait, the oldest first.
        self._worker: asyncio.Task[None] | None = None
        self.is_running = False

    @property
    def longest_wait(self) -> float:
        return time.monotonic() - self._requests[0].arrival if self._requests else 0

    async def answer(self, content: Any, records: int) -> Any:
        request = _Request(content, records, asyncio.get_running_loop().create_future())
        self._requests.append(request)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            return await request.answer
        finally:
            self._requests.remove(request)

    async def _work(self) -> None:
        while requests := self._next_call():
            await self._run(requests)

    def _next_call(self) -> list[_Request]:
        requests: list[_Request] = []
        size = 0
        for request in _unanswered(self._requests):
            size += request.records
            if requests and size > self._shared_records:
                break
            requests.append(request)
        return requests

    async def _run(self, requests: Sequence[_Request]) -> None:
        loop = asyncio.get_running_loop()
        waits = [time.monotonic() - request.arrival for request in requests]
        try:
            answers = await loop.run_in_executor(self._thread, self._call, requests)
        except Exception as error:
            if len(requests) > 1:  # Only the one that is to blame may fail.
                for half in (requests[: len(requests) // 2], requests[len(requests) // 2 :]):
                    if wanted := _unanswered(half):
                        await self._run(wanted)
            elif not requests[0].answer.done():
                requests[0].answer.set_exception(error)
            return
        self._metrics.count_batch(self.tokens, sum(each.records for each in requests), waits)
        for request, answer in zip(requests, answers, strict=True):
            if not request.answer.done():
                request.answer.set_result(answer)

    def _call(self, requests: Sequence[_Request]) -> list[Any]:
        """Predicts in the lane's thread, until the work is too much or no client waits for it."""
        self.is_running = True
        try:
            with sequences.limiting_work(
                self.tokens, lambda: not all(r.answer.done() for r in requests)
            ):
                return self._predict([request.content for request in requests])
        finally:
            self.is_running = False


def _unanswered(requests: Sequence[_Request]) -> list[_Request]:
    """Returns the requests that still need an answer. One whose client has left needs none."""
    return [request for request in requests if not request.answer.done()]
