"""Our side of what is not a training command. Each action runs in a process of its own."""

import argparse
import functools
import json
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import bert_tf
from benchmarks.speed import batches
from benchmarks.speed.workloads import ONNX_FILES
from bert_tf.base.startup import take_over_the_process


def seconds(call: Callable[[], object], repeats: int, warm_ups: int) -> float:
    return float(np.median(timeit.repeat(call, number=1, repeat=warm_ups + repeats)[warm_ups:]))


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
    return dict(batches.write_all(arguments.data, Path(arguments.model)))


def predict(arguments: argparse.Namespace) -> dict[str, object]:
    data = json.loads(arguments.data.read_text())
    model = bert_tf.load(arguments.model, max_seq_length=128, precision=arguments.precision)
    return {
        "text": seconds(lambda: model.classify(data["text"]), 100, 5),
        "pairs": seconds(lambda: model.classify(data["pairs"]), 3, 0),
    }


def onnx(arguments: argparse.Namespace) -> dict[str, object]:
    """Both sides' files, in short turns: they are closer than the machine's drift between runs."""
    import onnxruntime

    ids = np.array([json.loads(arguments.data.read_text())["ids"]])
    calls = {}
    for side, name in ONNX_FILES.items():
        session = onnxruntime.InferenceSession(Path(arguments.model, name))
        names = [each.name for each in session.get_inputs()]
        inputs = dict(zip(names, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=True))
        calls[side] = functools.partial(session.run, None, inputs)
    # The warm-ups also outlast the other session's threads, which spin for a while.
    turns = [{side: seconds(call, 20, 10) for side, call in calls.items()} for _ in range(10)]
    return {side: float(np.median([turn[side] for turn in turns])) for side in calls}


def main() -> None:
    actions = {action.__name__: action for action in (machine, ceiling, prepare, predict, onnx)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("model", nargs="?")
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--precision", default="float32")
    arguments = parser.parse_args()
    take_over_the_process()
    print(json.dumps(actions[arguments.action](arguments)))


if __name__ == "__main__":
    main()
