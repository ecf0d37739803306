"""Worker processes that give results in order, hold little at once, and die with their parent."""

import collections
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Generic, Self, TypeVar

from bert_tf.base.errors import UserError

_Context = TypeVar("_Context")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_worker_context: Any = None


def usable_cores() -> int:
    with contextlib.suppress(AttributeError):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def batched_by_size(
    items: Iterable[_Item], size: float, size_of: Callable[[_Item], float]
) -> Iterator[list[_Item]]:
    """Yields the items in lists, each of which ends with the item that brings it to `size`."""
    batch, total = [], 0.0
    for item in items:
        batch.append(item)
        total += size_of(item)
        if total >= size:
            yield batch
            batch, total = [], 0.0
    if batch:
        yield batch


class Workers(Generic[_Context]):
    """A pool whose workers each get `context` once. A single worker is this process itself."""

    def __init__(self, count: int | None, context: _Context) -> None:
        self._count, self._context, self._pool = count or usable_cores(), context, None
        if self._count > 1:
            # Python's own pool would run the user's script again in each worker.
            import loky

            self._pool = loky.ProcessPoolExecutor(
                self._count, initializer=_start_worker, initargs=(os.getpid(), context)
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=exception[0] is not None)

    def map(
        self, function: Callable[[_Context, _Item], _Result], items: Iterable[_Item]
    ) -> Iterator[_Result]:
        """Yields `function(context, item)` for each item, in order."""
        if self._pool is None:
            yield from (function(self._context, item) for item in items)
            return
        pending: collections.deque[Future[_Result]] = collections.deque()
        try:
            for item in items:
                pending.append(self._pool.submit(_call, function, item))
                if len(pending) > self._count + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenProcessPool:
            raise UserError(
                "A worker process died, perhaps for lack of memory. Try fewer --num_workers."
            ) from None


def _start_worker(parent_id: int, context: Any) -> None:
    """Makes this process leave Ctrl-C to its parent, and exit when the parent is gone."""
    global _worker_context
    _worker_context = context

    def exit_when_orphaned() -> None:
        while os.getppid() == parent_id:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_when_orphaned, daemon=True).start()


def _call(function: Callable[[Any, _Item], _Result], item: _Item) -> _Result:
    return function(_worker_context, item)
