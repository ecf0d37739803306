"""python -m benchmarks.trust DATA WORK [--only PART ...] [--sets SET ...] [--seeds N ...]"""

import argparse
import csv
import logging
import random
import time
from pathlib import Path

import numpy as np
from more_itertools import map_reduce
from sklearn.metrics import roc_auc_score

import bert_tf
from benchmarks.embeddings.setting import MINI_LM
from bert_tf.reports.calibration import Coverage

Rows = list[dict[str, str]]

_SHOTS, _TARGET = 10, 0.95


def _read(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return [{"text": text, "label": label} for text, label in list(csv.reader(file))[1:]]


def _split(data: Path, name: str, seed: int) -> tuple[Rows, Rows]:
    """Returns shuffled rows to learn from, and others that choose nothing."""
    rows = _read(data / name / "train.csv")
    random.Random(seed).shuffle(rows)
    return (
        (rows, _read(data / name / "dev.csv")) if name == "clinc150" else (rows[3000:], rows[:3000])
    )


def full(data: Path, name: str, seed: int, work: Path, few_shot: bool = False) -> str:
    train, test = _split(data, name, seed)
    if few_shot:
        by_label = map_reduce(range(len(train)), lambda number: train[number]["label"])
        train = [train[n] for n in sorted(n for own in by_label.values() for n in own[:_SHOTS])]
    start = time.perf_counter()
    model = bert_tf.train(
        "classify",
        train,
        init_checkpoint=MINI_LM,
        output_dir=work,
        few_shot=few_shot,
        target_accuracy=_TARGET,
        random_seed=seed,
    )
    seconds, model = time.perf_counter() - start, bert_tf.load(work)
    results = model.classify([row["text"] for row in test])
    scores = model.evaluate(test)
    names = ("accuracy", "calibration_error", "answered", "answered_accuracy")
    shown = [f"{name} {scores[f'eval_{name}']:.4f}" for name in names] + [f"{seconds:.0f} s"]
    shown.append(f"kept in {_kept_promises(results, test)} of 100 draws")
    if name == "clinc150":
        others = model.classify((data / name / "out_of_scope.txt").read_text("utf-8").splitlines())
        is_inside = [True] * len(results) + [False] * len(others)
        auroc = roc_auc_score(is_inside, [each.in_scope for each in results + others])
        declined = sum(each.abstained for each in others) / len(others)
        shown += [f"AUROC {auroc:.4f}", f"out of scope and declined {declined:.3f}"]
    return ", ".join(shown)


def _kept_promises(results: list[bert_tf.Classification], test: Rows) -> int:
    """Sets the threshold on a random third of the rows, and tries it on the others, 100 times."""
    confidence = np.array([each.score * (each.in_scope >= 0.5) for each in results])
    is_right = np.array([x.label == row["label"] for x, row in zip(results, test, strict=True)])
    kept = 0
    for seed in range(100):
        held_out, new = np.split(np.random.default_rng(seed).permutation(len(test)), [1000])
        inside = held_out[confidence[held_out] > 0]
        coverage = Coverage.of(confidence[inside], is_right[inside], len(held_out))
        if (place := coverage.widest(_TARGET)) is not None:
            kept += is_right[new[confidence[new] >= coverage.confidence[place]]].mean() >= _TARGET
    return int(kept)


def few_shot(data: Path, name: str, seed: int, work: Path) -> str:
    return full(data, name, seed, work, few_shot=True)


def audit(data: Path, name: str, seed: int, work: Path) -> str:
    rows, rng = _split(data, name, seed)[0][:2000], random.Random(seed)
    labels, changed = sorted({row["label"] for row in rows}), rng.sample(range(2000), 100)
    for number in changed:
        rows[number]["label"] = rng.choice([x for x in labels if x != rows[number]["label"]])
    start = time.perf_counter()
    found = sum(each.row - 1 in changed for each in bert_tf.audit(rows)[:100])
    return f"{found} of the first 100 were changed, {time.perf_counter() - start:.0f} s"


def zero_shot(data: Path, name: str, seed: int, work: Path) -> str:
    train, test = _split(data, name, seed)
    labels, texts = sorted({row["label"] for row in train}), [row["text"] for row in test]
    unlabelled = [{"text": row["text"]} for row in train]
    model = bert_tf.train(
        "classify", unlabelled, labels=labels, init_checkpoint=MINI_LM, output_dir=work
    )
    accuracies = [
        sum(x.label == row["label"] for x, row in zip(results, test, strict=True)) / len(test)
        for results in (bert_tf.load(MINI_LM).classify(texts, labels), model.classify(texts))
    ]
    return "by the names {:.4f}, trained on unlabelled texts {:.4f}".format(*accuracies)


def main() -> None:
    parts = {part.__name__: part for part in (few_shot, full, audit, zero_shot)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has clinc150 and banking77")
    parser.add_argument("work", type=Path, help="for the runs; a finished one is not run again")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sets", nargs="+", default=["clinc150", "banking77"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    arguments = parser.parse_args()
    logging.getLogger("bert_tf").setLevel(logging.ERROR)
    for seed in arguments.seeds:
        for part in arguments.only:
            for name in arguments.sets:
                work = arguments.work / f"{part}-{name}-{seed}"
                print(f"{work.name}: {parts[part](arguments.data, name, seed, work)}", flush=True)


if __name__ == "__main__":
    main()
