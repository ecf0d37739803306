"""python -m benchmarks.asking DATA [--only PART ...]"""

import argparse
import logging
import tempfile
from pathlib import Path

from benchmarks.asking import quality, scale

_PARTS = {
    "answers": quality.answers,
    "hybrid": quality.hybrid,
    "languages": quality.languages,
    "reranker": quality.reranker,
    "million": scale.million,
    "kills": scale.kills,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has squad-v1.1, xquad, scifact and wikipedia-en")
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--work", type=Path, help="a folder that keeps the indexes for another run")
    arguments = parser.parse_args()
    logging.getLogger("bert_tf").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary:
        for part in arguments.only:
            (work := (arguments.work or Path(temporary)) / part).mkdir(parents=True, exist_ok=True)
            _PARTS[part](arguments.data, work)


if __name__ == "__main__":
    main()
