"""python -m benchmarks.deployment sst2|speed|serve ...; docs/results.md has the commands."""

import argparse
import logging
from pathlib import Path

from benchmarks.deployment import serving, students


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    sst2 = commands.add_parser("sst2", help=students.sst2.__doc__)
    sst2.add_argument("data", type=Path, help="the folder with SST-2's train.tsv and dev.tsv")
    sst2.add_argument("runs", type=Path)
    sst2.set_defaults(run=students.sst2)

    speed = commands.add_parser("speed", help=students.speed.__doc__)
    speed.add_argument("dev_file", type=Path, help="tagged words")
    speed.add_argument("teacher")
    speed.add_argument("student")
    speed.set_defaults(run=students.speed)

    serve = commands.add_parser("serve", help=serving.measure.__doc__)
    serve.add_argument("model", help="a classifier of single texts")
    serve.add_argument("texts", type=Path, help="a TSV file with a header, and its texts first")
    serve.add_argument("--requests", type=int, default=5000)
    serve.add_argument("--clients", type=int, default=32)
    serve.add_argument("--precision", default="float32")
    serve.set_defaults(run=serving.measure)

    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("bert_tf").setLevel(logging.INFO)
    arguments.run(arguments)


if __name__ == "__main__":
    main()
