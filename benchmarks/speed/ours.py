"""Our side of what is not a training command. Each action runs in a process of its own."""

import argparse
import json
import timeit
from pathlib import Path

from benchmarks.speed import batches
from bert_tf.base.startup import take_over_the_process


def machine(arguments: argparse.Namespace) -> dict[str, object]:
    from bert_tf.runtime.cluster import choose_policy

    return {"precision": choose_policy("auto", on_tpu=False).removeprefix("mixed_")}


def ceiling(arguments: argparse.Namespace) -> dict[str, object]:
    import tensorflow as tf

    size = 3072
    matrix = tf.cast(tf.random.normal([size, size]), arguments.precision)
    best = min(timeit.repeat(lambda: tf.matmul(matrix, matrix), number=1, repeat=20))
    return {"gigaflops": 2 * size**3 / best / 1e9}


def prepare(arguments: argparse.Namespace) -> dict[str, object]:
    return dict(batches.write_all(arguments.data, Path(arguments.model), arguments.only))


def main() -> None:
    actions = {action.__name__: action for action in (machine, ceiling, prepare)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("model", nargs="?")
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", nargs="*", default=[])
    parser.add_argument("--precision", default="float32")
    arguments = parser.parse_args()
    take_over_the_process()
    print(json.dumps(actions[arguments.action](arguments)))


if __name__ == "__main__":
    main()
