"""Compares published models' outputs with transformers', and times a text of 8,192 tokens."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.families import cases
from benchmarks.speed.stopwatch import watch

_OURS = (sys.executable, "-m", "benchmarks.families.ours")
_ENGINES = ("onnxruntime", "tensorflow")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", required=True, help="one with sentence-transformers")
    parser.add_argument("--only", choices=("outputs", "long"))
    arguments = parser.parse_args()
    peer = (arguments.peer_python, "-m", "benchmarks.families.peer")
    with tempfile.TemporaryDirectory() as work:
        outputs, vector = Path(work, "outputs.json"), Path(work, "vector.npy")
        for name in cases.MODELS if arguments.only != "long" else ():
            watch(*peer, "outputs", name, outputs)
            for engine in _ENGINES:
                print(name, engine, watch(*_OURS, "compare", name, outputs, engine).figures)
        if arguments.only != "outputs":
            runs = {"transformers": watch(*peer, "long_vector", cases.LONG_READER, vector)}
            for engine in _ENGINES:
                runs[engine] = watch(*_OURS, "long_vector", cases.LONG_READER, vector, engine)
            for side, run in runs.items():
                print(side, run.figures, f"{run.peak_gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
