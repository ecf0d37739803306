"""Times embedding with each library and engine in turn, and prints medians and ranges."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import bert_tf
from benchmarks.speed.stopwatch import spread, watch
from bert_tf.checkpoints import hub

# Each model, and the number of texts in its bulk.
MODELS = {"google-bert/bert-base-uncased": 64, "sentence-transformers/all-MiniLM-L6-v2": 256}
TEXT = (
    "The film starts slowly, but its very last hour is as tense and as moving as anything "
    "made this year."
)
# Library, engine and precision. The others are compared with the first of their precision.
SIDES = [
    ("bert_tf", "auto", "float32"),
    ("bert_tf", "openvino", "float32"),
    ("bert_tf", "tensorflow", "float32"),
    ("transformers", "torch", "float32"),
    ("sentence_transformers", "onnx", "float32"),
    ("sentence_transformers", "openvino", "float32"),
    ("bert_tf", "auto", "bfloat16"),
    ("transformers", "torch", "bfloat16"),
    ("sentence_transformers", "openvino", "bfloat16"),
    ("bert_tf", "auto", "int8"),
    ("sentence_transformers", "onnx", "int8"),
    ("sentence_transformers", "openvino", "int8"),
]
_PIPELINE = (
    "import sys, transformers as t; t.pipeline('feature-extraction', sys.argv[1])(sys.argv[2])"
)


class Side:
    """A process that keeps its model loaded, so that the sides can take short turns."""

    def __init__(self, python: str, folder: Path, side: tuple[str, str, str]) -> None:
        self.name, self.precision, self.rounds = ", ".join(side), side[2], list[Any]()
        self._log = folder.with_suffix(".log")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [python, Path(__file__).with_name("side.py"), folder, *side],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def time(self, texts: list[str]) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps([TEXT, texts]), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            sys.exit(f"{self.name} failed:\n{self._log.read_text()[-3000:]}")
        return json.loads(answer)

    def close(self) -> None:
        self._process.communicate()


def compare(folder: Path, texts: list[str], arguments: argparse.Namespace) -> None:
    pythons = {
        "bert_tf": sys.executable,
        "transformers": arguments.peer_python,
        "sentence_transformers": arguments.backend_python,
    }
    sides = []
    for kind in (each for each in SIDES if each[2] in arguments.precisions):
        sides.append(Side(pythons[kind[0]], folder, kind))
        sides[-1].time(texts[:2])  # It has loaded and warmed up before the next one starts.
    for side in sides * arguments.rounds:
        side.rounds.append(side.time(texts))
    gigaflops = _operations(folder, texts) / 1e9
    print(
        "| | One text, ms | Over ours | Bulk, s | Over ours | GFLOP/s | Cosine |\n"
        + "|---" * 7
        + "|"
    )
    for side in sides:
        side.close()
        ours, cells = next(each for each in sides if each.precision == side.precision), [side.name]
        for call, unit in (("one", 1e3), ("bulk", 1)):
            cells.append(spread([unit * each[call] for each in side.rounds]))
            cells.append(
                spread([a[call] / b[call] for a, b in zip(side.rounds, ours.rounds, strict=True)])
            )
        cells.append(f"{gigaflops / statistics.median(each['bulk'] for each in side.rounds):.0f}")
        first, own = (np.array(each.rounds[0]["vector"]) for each in (sides[0], side))
        cells.append(f"{first @ own / np.linalg.norm(first) / np.linalg.norm(own):.4f}")
        print(f"| {' | '.join(cells)} |", flush=True)


def _operations(folder: Path, texts: list[str]) -> float:
    """Counts the multiplications and additions in the matrix products that real tokens need."""
    model = bert_tf.load(folder)
    lengths = np.array([model.tokenizer.sequence_length([text]) for text in texts])
    size, wide = model.config.hidden_size, model.config.intermediate_size
    in_a_layer = lengths * (4 * size + 2 * wide + 2 * lengths) * size
    return float(2 * model.config.num_hidden_layers * in_a_layer.sum())


def first_answers(folder: Path, arguments: argparse.Namespace) -> None:
    """Times a whole process that answers one text."""
    (text_file := folder.with_suffix(".txt")).write_text(TEXT)
    flags = (f"--model={folder}", "--task=embed", f"--input_file={text_file}")
    commands = {
        "bert-tf predict": (sys.executable, "-m", "bert_tf", "predict", *flags),
        "transformers' pipeline": (arguments.peer_python, "-c", _PIPELINE, folder, TEXT),
    }
    rounds = [{n: watch(*commands[n]).seconds for n in commands} for _ in range(arguments.rounds)]
    for name in commands:
        print(f"\nFrom the shell, {name}: {spread([each[name] for each in rounds])} s")


def main() -> None:
    precisions = ("float32", "bfloat16", "int8")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has glue/MRPC")
    parser.add_argument("--peer_python", required=True, help="one with torch and transformers")
    parser.add_argument("--backend_python", required=True, help="one with backend-requirements.txt")
    parser.add_argument("--precisions", nargs="+", choices=precisions, default=precisions)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, help="keeps the peers' exports for the next run")
    arguments = parser.parse_args()
    rows = (arguments.data / "glue/MRPC/dev.tsv").read_text("utf-8").splitlines()[1:]
    texts = [" ".join(row.split("\t")[3:]) for row in rows]
    with tempfile.TemporaryDirectory() as temporary:
        work = arguments.work or Path(temporary)
        for name, count in MODELS.items():
            folder = work / name.partition("/")[2]
            if not folder.exists():
                shutil.copytree(hub.download(name, with_weights=True), folder)
            (work / "texts.json").write_text(json.dumps(texts))
            print(f"\n{name}, {count} texts in bulk, {arguments.rounds} rounds\n")
            compare(folder, texts[:count], arguments)
            first_answers(folder, arguments)
    ceiling = watch(sys.executable, "-m", "benchmarks.speed.ours", "ceiling").figures["gigaflops"]
    print(f"\nThe float32 ceiling is {ceiling:.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
