"""Runs a command, and notes when each "Step" line arrives and how much memory it took."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True)
class Watched:
    """`arrivals` are seconds since the start. `figures` is the last JSON object that it printed."""

    seconds: float
    arrivals: list[float]
    peak_gigabytes: float
    figures: dict[str, float]

    def seconds_a_step(self, last: int) -> float:
        return (self.arrivals[-1] - self.arrivals[-1 - last]) / last


def watch(*parts: object, statuses: Sequence[int] = (0,)) -> Watched:
    command, start = list(map(str, parts)), time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert process.stdout
    lines, arrivals, figures = [], [], {}
    for line in process.stdout:
        lines.append(line)
        if line.startswith("Step "):
            arrivals.append(time.perf_counter() - start)
        elif line.startswith('{"'):
            figures = json.loads(line)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in statuses:
        sys.exit(f"{' '.join(command)} failed:\n{''.join(lines[-30:])}")
    return Watched(time.perf_counter() - start, arrivals, usage.ru_maxrss * 1024 / 1e9, figures)


def spread(values: Sequence[float]) -> str:
    """Spells the median and the range of some rounds."""
    if not values:
        return ""
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"
