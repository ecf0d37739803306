"""python -m benchmarks.embeddings DATA --peer_python PYTHON [--only PART ...]"""

import argparse
import logging
import tempfile
from pathlib import Path

from benchmarks.embeddings import few_shot, parity, search, similarity
from benchmarks.embeddings.setting import Setting

_PARTS = {
    "parity": parity.run,
    "search": search.run,
    "search_training": search.train,
    "similarity": similarity.run,
    "few_shot": few_shot.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has scifact, nli-sample, banking77 and glue/STS-B")
    parser.add_argument("--peer_python", required=True, help="one with sentence-transformers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    arguments = parser.parse_args()
    logging.getLogger("bert_tf").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as work:
        setting = Setting(arguments.data, Path(work), arguments.peer_python, arguments.rounds)
        for part in arguments.only:
            _PARTS[part](setting)


if __name__ == "__main__":
    main()
