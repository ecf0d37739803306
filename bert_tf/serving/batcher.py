"""Lets concurrent requests share the model's batches."""

import asyncio
import collections
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

_SHARED_EXAMPLES = 256


class QueueFullError(Exception):
    pass


class _Request(NamedTuple):
    examples: Sequence[Any]
    answer: "asyncio.Future[list[Any]]"


class Batcher:
    """One thread runs the model. Whatever arrives meanwhile goes into its next call.

    So a lone request waits for nothing, and batches grow with the load.
    """

    def __init__(self, predict: Callable[[Sequence[Any]], list[Any]], max_queue: int) -> None:
        self._predict, self._max_queue = predict, max_queue
        self._thread = ThreadPoolExecutor(1, "model")
        self._waiting: collections.deque[_Request] = collections.deque()
        self._worker: asyncio.Task[None] | None = None
        # The examples that have been accepted and not yet answered.
        self.queued = 0

    async def results(self, examples: Sequence[Any]) -> list[Any]:
        if self.queued + len(examples) > self._max_queue:
            raise QueueFullError
        request = _Request(examples, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self.queued += len(examples)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await request.answer

    async def _work(self) -> None:
        while self._waiting:
            requests = [self._waiting.popleft()]
            size = len(requests[0].examples)
            while self._waiting and size + len(self._waiting[0].examples) <= _SHARED_EXAMPLES:
                requests.append(self._waiting.popleft())
                size += len(requests[-1].examples)
            await self._answer(requests)
            self.queued -= size

    async def _answer(self, requests: Sequence[_Request]) -> None:
        examples = [example for request in requests for example in request.examples]
        loop = asyncio.get_running_loop()
        try:
            results = iter(await loop.run_in_executor(self._thread, self._predict, examples))
        except Exception as error:
            if len(requests) > 1:  # Only the one that is to blame may fail.
                for request in requests:
                    await self._answer([request])
            elif not requests[0].answer.done():
                requests[0].answer.set_exception(error)
            return
        for request in requests:
            own = [next(results) for _ in request.examples]
            if not request.answer.done():
                request.answer.set_result(own)
