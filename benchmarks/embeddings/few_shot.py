"""Eight examples for each of Banking77's intents: `few_shot`, and the frozen model's vectors."""

import csv
import time
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

import bert_tf
from benchmarks.embeddings.setting import MINI_LM, Setting

_SHOTS, _SCORED = 8, 3000


def draw(setting: Setting, seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The rows to train on, and others to score."""
    with (setting.data / "banking77/train.csv").open(encoding="utf-8", newline="") as file:
        rows = [{"text": text, "label": label} for text, label in list(csv.reader(file))[1:]]
    counts: dict[str, int] = {}
    train: list[dict[str, Any]] = []
    others: list[dict[str, Any]] = []
    for number in np.random.default_rng(seed).permutation(len(rows)):
        label = rows[number]["label"]
        counts[label] = counts.get(label, 0) + 1
        (train if counts[label] <= _SHOTS else others).append(rows[number])
    return train, others[-_SCORED:]


def run(setting: Setting) -> None:
    frozen = bert_tf.load(MINI_LM)
    for seed in range(setting.rounds):
        sets = draw(setting, seed)
        train, test = (
            (frozen.embed([row["text"] for row in rows]), [row["label"] for row in rows])
            for rows in sets
        )
        # The baseline's penalty is chosen on the scored rows, which flatters it.
        baseline = max(
            LogisticRegression(C=inverse, max_iter=1000).fit(*train).score(*test)
            for inverse in (1, 10, 30, 100, 1000)
        )
        start = time.perf_counter()
        model = bert_tf.train("classify", sets[0], init_checkpoint=MINI_LM, few_shot=True)
        seconds = time.perf_counter() - start
        accuracy = model.evaluate(sets[1])["eval_accuracy"]
        print(f"Draw {seed}: frozen {baseline:.4f}, few_shot {accuracy:.4f} in {seconds:.0f} s.")
