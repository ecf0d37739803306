"""Runs a bert-tf training command, and prints its resident memory as the steps go by.

python benchmarks/memory.py run_pretraining --output_dir=NEW_FOLDER ...
"""

import contextlib
import json
import resource
import sys
import time
from pathlib import Path

import psutil


def main() -> None:
    arguments = sys.argv[1:]
    folders = [a.split("=", 1)[1] for a in arguments if a.startswith("--output_dir=")]
    if not folders:
        sys.exit(__doc__)
    metrics, shown = Path(folders[-1], "metrics.jsonl"), 0
    process = psutil.Popen([sys.executable, "-m", "bert_tf", *arguments])
    while process.poll() is None:
        with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
            lines = metrics.read_text().split("\n")[:-1]
            if len(lines) > shown:
                shown, megabytes = len(lines), process.memory_info().rss / 1e6
                print(f"At step {json.loads(lines[-1])['step']}: {megabytes:.0f} MB", flush=True)
        time.sleep(0.1)
    peak_kibibytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"Peak: {peak_kibibytes * 1024 / 1e9:.2f} GB; exit status {process.returncode}")


if __name__ == "__main__":
    main()
