"""Each side compiles in a process of its own, all at once, and is then timed alone, in turns."""

import sys
import time
from collections.abc import Callable

READY = "ready"


def serve(run_all: Callable[[], object], steps: int) -> None:
    """`run_all` makes that many updates and waits for them. A line of input asks for a timing."""
    for _ in range(3):  # CUDA graphs are recorded at a shape's second use.
        run_all()
    print(READY, flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        run_all()
        print((time.perf_counter() - start) / steps, flush=True)
