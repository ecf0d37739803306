"""Times what `benchmarks.gpu.lower` wrote beside transformers, on the same card and batches."""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.gpu.exchange import WORKLOADS
from benchmarks.gpu.turns import READY

_SIDES = {
    "bert-tf": ["benchmarks.gpu.ours"],
    "transformers": ["benchmarks.gpu.peer"],
    "torch.compile": ["benchmarks.gpu.peer", "--mode=default"],
    "CUDA graphs": ["benchmarks.gpu.peer", "--mode=reduce-overhead"],
}


class Side:
    def __init__(self, command: list[str], workload: Path) -> None:
        self._name = f"{' '.join(command)} on {workload}"
        self._process = subprocess.Popen(
            [sys.executable, "-m", *command, workload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},  # They share the card.
        )

    def wait_until_ready(self) -> None:
        while self._answer() != READY:
            pass

    def milliseconds_a_step(self) -> float:
        print(file=self._process.stdin, flush=True)
        return 1e3 * float(self._answer())

    def _answer(self) -> str:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            sys.exit(f"{self._name} has failed.")
        return str(line.strip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--sides", nargs="+", choices=_SIDES, default=_SIDES)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    sides = {
        (workload, name): Side(_SIDES[name], arguments.folder / f"{workload}.json.gz")
        for workload in arguments.only
        for name in arguments.sides
    }
    for side in sides.values():
        side.wait_until_ready()
    rounds = [
        {key: side.milliseconds_a_step() for key, side in sides.items()}
        for _ in range(arguments.rounds)
    ]
    print(f"Milliseconds an update: medians and ranges of {arguments.rounds} rounds.\n")
    print(f"| | {' | '.join(arguments.sides)} |\n{'|---' * (len(arguments.sides) + 1)}|")
    for workload in arguments.only:
        columns = [[times[workload, name] for times in rounds] for name in arguments.sides]
        cells = [f"{statistics.median(x):.1f} ({min(x):.1f} to {max(x):.1f})" for x in columns]
        print(f"| {WORKLOADS[workload].title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
