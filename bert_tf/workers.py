"""Worker processes that give results in order, hold little at once, and die with their parent."""

import collections
import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from bert_tf.errors import UserError

_Context = TypeVar("_Context")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_worker_context: Any = None


def usable_cores() -> int:
    with contextlib.suppress(AttributeError):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def share_import_path() -> None:
    """Lets a new Python process import this package, also from a clone that is not installed."""
    home = Path(__file__).resolve().parents[1]
    if home.name not in ("site-packages", "dist-packages"):
        paths = [str(home), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


class Workers(Generic[_Context]):
    """Each worker gets `context` once. With one worker, the work is done in this process."""

    def __init__(self, count: int | None, context: _Context) -> None:
        self._count, self._context, self._pool = count or usable_cores(), context, None
        if self._count > 1:
            spawn = multiprocessing.get_context("spawn")  # A fork is unsafe beside threads.
            self._pool = ProcessPoolExecutor(self._count, spawn, _start_worker, (context,))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def map(
        self, function: Callable[[_Context, _Item], _Result], items: Iterable[_Item]
    ) -> Iterator[_Result]:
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


def _start_worker(context: Any) -> None:
    global _worker_context
    _worker_context = context
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C for all.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(function: Callable[[Any, _Item], _Result], item: _Item) -> _Result:
    return function(_worker_context, item)
