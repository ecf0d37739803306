"""python -m benchmarks.generating DATA RUN --peer_python PYTHON [--only PART ...]"""

import argparse
import logging
from pathlib import Path

from benchmarks.generating import against_transformers, scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has multi30k and scitldr")
    parser.add_argument("run", type=Path, help="the output_dir of configs/multi30k.flags")
    parser.add_argument("--peer_python", help="one with transformers")
    parser.add_argument("--rounds", type=int, default=3)
    parts = {
        "bleu": scores.translation,
        "titles": scores.titles,
        "search": against_transformers.search,
        "training": against_transformers.training,
    }
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    logging.getLogger("bert_tf").setLevel(logging.ERROR)
    for part in arguments.only:
        parts[part](arguments)


if __name__ == "__main__":
    main()
