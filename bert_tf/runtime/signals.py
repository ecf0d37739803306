"""What SIGTERM and Ctrl-C do while a run cannot simply be unwound."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def handling(handler: Any) -> Iterator[None]:
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier_handler in earlier.items():
            signal.signal(number, earlier_handler)


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Collects the signals, so that the step can end and be saved. A second Ctrl-C quits."""
    received: list[int] = []

    def defer(number: int, frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    with handling(defer):
        yield received
