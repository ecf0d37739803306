"""Fine-tunes with nothing but files and a model, beside the baselines and a small grid."""

import argparse
import itertools
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.learning.runs import Run, train

_MODELS = {
    "tiny": "google/bert_uncased_L-2_H-128_A-2",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "german": "google-bert/bert-base-german-cased",
}


class DataSet(NamedTuple):
    """Without `dev`, a tenth of `train` is held out."""

    task: str
    train: str
    dev: str | None
    options: dict[str, Any]


_SETS = {
    "topics": DataSet("classify", "squad-topics/train.csv", "squad-topics/dev.csv", {}),
    "sst2": DataSet(
        "classify", "glue/SST-2/train.tsv", "glue/SST-2/dev.tsv", {"max_train_examples": 1000}
    ),
    "banking77": DataSet("classify", "banking77/train.csv", None, {}),
    "conll": DataSet(
        "tag", "conll2003/eng.train", "conll2003/eng.testa", {"max_train_examples": 1000}
    ),
    "germeval": DataSet(
        "classify",
        "germeval2018/germeval2018.training.txt",
        None,
        {"max_train_examples": 300, "label_column": 1},
    ),
    "stsb": DataSet(
        "classify", "glue/STS-B/train.tsv", "glue/STS-B/dev.tsv", {"max_train_examples": 1500}
    ),
}


def fine_tune(arguments: argparse.Namespace, name: str, **options: Any) -> Run:
    task, train_file, dev, fixed = _SETS[name]
    title = ",".join(f"{flag}={value}" for flag, value in options.items())
    return train(
        arguments.work / arguments.model / name / title,
        task,
        arguments.data / train_file,
        dev=dev and arguments.data / dev,
        init_checkpoint=_MODELS[arguments.model],
        **fixed,
        **options,
    )


def report(title: str, runs: list[Run]) -> None:
    metric = next(n for n in ("eval_f1", "eval_spearman", "eval_accuracy") if n in runs[0].scores)
    scores = [100 * run.scores[metric] for run in runs]
    baselines = {
        name: 100 * statistics.mean(run.baselines[name] for run in runs)
        for name in runs[0].baselines
        if not name.startswith("interval")
    }
    each = ", ".join(f"{score:.1f}" for score in scores)
    shown = ", ".join(f"{name} {score:.1f}" for name, score in baselines.items())
    print(f"| {title} | {statistics.mean(scores):.1f} ({each}) | {shown} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has the data sets' folders")
    parser.add_argument("work", type=Path, help="for the runs; a finished one is not run again")
    parser.add_argument("--model", choices=_MODELS, default="tiny")
    parser.add_argument("--only", nargs="+", choices=_SETS, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--rates", nargs="+", type=float, default=[], help="of the grid")
    parser.add_argument("--epochs", nargs="+", type=float, default=[], help="of the grid")
    parser.add_argument("--original", action="store_true", help="adds --defaults=original")
    arguments = parser.parse_args()
    variants: list[dict[str, Any]] = [{}]
    if arguments.original:
        variants.append({"defaults": "original"})
    for rate, epochs in itertools.product(arguments.rates, arguments.epochs):
        variants.append({"learning_rate": rate, "num_train_epochs": epochs})
    for name, options in itertools.product(arguments.only, variants):
        runs = [fine_tune(arguments, name, **options, random_seed=n) for n in arguments.seeds]
        report(f"{arguments.model}, {name}, {options or 'fitted'}", runs)


if __name__ == "__main__":
    main()
