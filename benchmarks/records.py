"""Times create_pretraining_data beside the tokenizers library, and on a corpus many times as big.

python benchmarks/records.py CORPUS VOCAB_TXT [--peer_python PYTHON] [--times 10]
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

# Only the call that tokenizes is timed: not the start, the reading or any writing.
_PEER = """
import sys, time, tokenizers
tokenizer = tokenizers.BertWordPieceTokenizer(sys.argv[2], lowercase=True)
lines = [line for line in open(sys.argv[1], encoding="utf-8").read().split("\\n") if line]
start = time.perf_counter()
tokenizer.encode_batch(lines, add_special_tokens=False)
print(time.perf_counter() - start)
"""


def make_records(corpus: Path, vocab: Path, folder: Path) -> tuple[float, float]:
    """Seconds for the whole command, and the peak of its processes' summed resident megabytes."""
    command = [sys.executable, "-m", "bert_tf", "create_pretraining_data", "--do_lower_case"]
    command += [f"--input_file={corpus}", f"--vocab_file={vocab}", f"--output_file={folder}/out"]
    (folder / "out").unlink(missing_ok=True)
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(process.stderr.read().decode())
    return time.perf_counter() - start, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a sentence a line")
    parser.add_argument("vocab", type=Path, help="an uncased vocab.txt")
    parser.add_argument("--peer_python", help="a Python that has tokenizers installed")
    parser.add_argument("--times", type=int, default=10, help="copies in the big corpus")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of")
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder, runs = Path(name), range(given.runs)
        results = [make_records(given.corpus, given.vocab, folder) for _ in runs]
        seconds, memory = map(statistics.median, zip(*results, strict=True))
        print(f"{given.corpus.stat().st_size / 1e6:.1f} MB: {seconds:.2f} s, {memory:.0f} MB")
        if given.peer_python:
            command = [given.peer_python, "-c", _PEER, given.corpus, given.vocab]
            peer = statistics.median(float(subprocess.check_output(command)) for _ in runs)
            print(f"tokenizers alone: {peer:.2f} s; ours takes {seconds / peer:.2f} times that")
        if given.times > 1:
            (folder / "big").write_bytes((given.corpus.read_bytes() + b"\n") * given.times)
            big_seconds, big_memory = make_records(folder / "big", given.vocab, folder)
            print(
                f"{given.times} copies: {big_seconds:.1f} s ({big_seconds / seconds:.1f} times), "
                f"{big_memory:.0f} MB ({big_memory / memory:.2f} times)"
            )


if __name__ == "__main__":
    main()
