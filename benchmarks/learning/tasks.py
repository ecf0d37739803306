"""The tasks that judge a pre-trained model, each fine-tuned with the defaults on three seeds."""

import csv
import random
import statistics
from pathlib import Path
from typing import Any

from benchmarks.learning.runs import train

GOOGLE_TINY = "google/bert_uncased_L-2_H-128_A-2"
_SEEDS = (1, 2, 3)


def split_banking77(data: Path, work: Path) -> tuple[Path, Path]:
    """Writes a training file, and a tenth of the rows as a held-out one."""
    paths = work / "banking77-train.csv", work / "banking77-dev.csv"
    if not paths[1].exists():
        with (data / "banking77/train.csv").open(encoding="utf-8", newline="") as file:
            header, *rows = csv.reader(file)
        random.Random(0).shuffle(rows)
        work.mkdir(parents=True, exist_ok=True)
        for path, part in zip(
            paths, (rows[len(rows) // 10 :], rows[: len(rows) // 10]), strict=True
        ):
            with path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([header, *part])
    return paths


def fine_tune(data: Path, work: Path, task: str, title: str, **model: Any) -> str:
    """Returns the mean score, and each seed's. The last step counts, so held-out rows pick none."""
    options: dict[str, Any] = {"max_train_examples": 1000}
    files: tuple[Path, Path | None]
    if task == "conll":
        kind, metric = "tag", "eval_f1"
        files = data / "conll2003/eng.train", data / "conll2003/eng.testa"
    elif task == "scifact":
        kind, metric, folder = "embed", "eval_ndcg_at_10", data / "scifact"
        files = folder / "qrels/train.tsv", None
        options = {name: folder / f"{name}.jsonl" for name in ("corpus", "queries")}
        options["dev_fraction"] = 0.3
    else:
        kind, metric = "classify", "eval_accuracy"
        sst2 = data / "glue/SST-2/train.tsv", data / "glue/SST-2/dev.tsv"
        files = sst2 if task == "sst2" else split_banking77(data, work)
    options |= {"dev": files[1], "eval_every_steps": 0, **model}
    runs = [
        train(work / task / f"{title}-{seed}", kind, files[0], random_seed=seed, **options)
        for seed in _SEEDS
    ]
    scores = [100 * run.scores[metric] for run in runs]
    return f"{statistics.mean(scores):.1f} ({', '.join(f'{score:.1f}' for score in scores)})"
