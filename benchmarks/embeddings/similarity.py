"""The tiny BERT learns from inference triplets, and is scored on STS-B's dev set."""

import collections
import csv
import json
import sys

from benchmarks.embeddings.setting import Setting
from benchmarks.speed.stopwatch import watch

_TINY = "google/bert_uncased_L-2_H-128_A-2"
_SNLI_LABELS = {"0": "entailment", "2": "contradiction"}
_RATE, _EPOCHS = 3.7e-4, 1  # What run_embedding chooses by itself.


def run(setting: Setting) -> None:
    rows, dev_file = _triplets(setting), setting.data / "glue/STS-B/dev.tsv"
    (setting.work / "triplets.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    lines = (line.split("\t") for line in dev_file.read_text("utf-8").splitlines()[1:])
    dev = [(*cells[7:9], float(cells[9])) for cells in lines]
    print(f"{len(rows)} triplets. Times are for the whole command.")
    for seed in range(setting.rounds):
        folder = setting.work / f"run{seed}"
        ours = watch(
            *(sys.executable, "-m", "bert_tf", "run_embedding", f"--init_checkpoint={_TINY}"),
            *(f"--train_file={setting.work / 'triplets.jsonl'}", f"--dev_file={dev_file}"),
            *(f"--output_dir={folder}", f"--random_seed={seed}"),
        )
        scores = dict(line.split(" = ") for line in (folder / "eval_results.txt").open())
        print(f"Ours: Spearman {float(scores['eval_spearman']):.4f} in {ours.seconds:.1f} s.")
        for dtype in ("float32", "bfloat16"):
            peer = setting.run_peer(
                "train",
                model=_TINY,
                rows=rows,
                dev=dev,
                rate=_RATE,
                epochs=_EPOCHS,
                seed=seed,
                dtype=dtype,
            )
            print(f"The peer in {dtype}: {peer.figures['spearman']:.4f} in {peer.seconds:.1f} s.")


def _triplets(setting: Setting) -> list[dict[str, str]]:
    folder = setting.data / "nli-sample"
    lines = (folder / "mnli-dev-matched.jsonl").read_text("utf-8").splitlines()
    rows = [(row["premise"], row["hypothesis"], row["label"]) for row in map(json.loads, lines)]
    lines = (folder / "snli-dev.tsv").read_text("utf-8").splitlines()[1:]
    for premise, hypothesis, number in csv.reader(lines, delimiter="\t"):
        rows.append((premise, hypothesis, _SNLI_LABELS.get(number)))
    by_premise: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for premise, hypothesis, label in rows:
        by_premise[premise][label] = hypothesis
    return [
        {"anchor": premise, "positive": found["entailment"], "negative": found["contradiction"]}
        for premise, found in by_premise.items()
        if {"entailment", "contradiction"} <= found.keys()
    ]
