"""What pre-training buys: each objective and layout gets the same time, and is then fine-tuned."""

import argparse
import statistics
from pathlib import Path
from typing import Any

from benchmarks.learning.runs import Corpus, Run
from benchmarks.learning.tasks import GOOGLE_TINY, fine_tune

_TASKS = ("conll", "banking77", "sst2")
_VOCAB_SIZE = 16_000
_BATCH_SIZE, _TRIAL_STEPS = 32, 80
_FAST = {"recipe": "fast"}
_RECIPES: dict[str, dict[str, Any]] = {
    # The original's README has this rate, and its warm-up would outlast a short run.
    "original": {"objective": "mlm+nsp", "learning_rate": 1e-4},
    "mlm+nsp": {**_FAST, "objective": "mlm+nsp"},
    "mlm": {**_FAST, "objective": "mlm"},
    "mlm+sop": {**_FAST, "objective": "mlm+sop"},
    "rtd": {**_FAST, "objective": "rtd", "model_type": "electra"},
    "plm": {**_FAST, "objective": "plm", "model_type": "xlnet"},
    "modernbert": {**_FAST, "objective": "mlm", "model_type": "modernbert"},
}
_UNTRAINED = {"none": "bert", "none-modernbert": "modernbert"}
_ROWS = (*_UNTRAINED, *_RECIPES, "google")


def pretrain(corpus: Corpus, row: str, minutes: float) -> Run:
    """Times a few updates, and then makes as many as fit."""
    options = _RECIPES[row]
    trial = corpus.pretrain(
        f"{row}-trial", "tiny", _TRIAL_STEPS, log_steps=10, max_eval_steps=1, **options
    )
    speed = statistics.median(trial.curve("examples_per_second").values())
    steps = round(60 * minutes * speed / _BATCH_SIZE)
    return corpus.pretrain(
        f"{row}-{minutes:g}", "tiny", steps, num_warmup_steps=steps // 10, **options
    )


def training_minutes(run: Run) -> float:
    speeds = run.curve("examples_per_second")
    starts = [0, *speeds]
    return sum((n - m) * _BATCH_SIZE / speeds[n] for m, n in zip(starts, speeds, strict=False)) / 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has wikipedia-en, conll2003, banking77 and glue")
    parser.add_argument("work", type=Path, help="for the runs; a finished one is not run again")
    parser.add_argument("--only", nargs="+", choices=_ROWS, default=_ROWS)
    parser.add_argument("--tasks", nargs="+", choices=_TASKS, default=_TASKS)
    parser.add_argument("--minutes", type=float, default=2, help="of updates, for each row")
    arguments = parser.parse_args()
    data, work = arguments.data, arguments.work
    print(f"| Row | Steps | Minutes | {' | '.join(arguments.tasks)} |")
    for row in arguments.only:
        title, cost = row, ["", ""]
        model: dict[str, Any] = {"init_checkpoint": GOOGLE_TINY}
        if row in _UNTRAINED:
            vocab_file = Corpus(data, work, "en", _VOCAB_SIZE).vocab_file
            model = {"bert_size": "tiny", "model_type": _UNTRAINED[row], "vocab_file": vocab_file}
        elif row in _RECIPES:
            corpus = Corpus(data, work, "en", _VOCAB_SIZE, "+" in _RECIPES[row]["objective"])
            run = pretrain(corpus, row, arguments.minutes)
            title, model = run.folder.name, {"init_checkpoint": run.folder}
            cost = [f"{run.scores['global_step']:.0f}", f"{training_minutes(run):.1f}"]
        scores = [fine_tune(data, work, task, title, **model) for task in arguments.tasks]
        print(f"| {' | '.join([row, *cost, *scores])} |", flush=True)


if __name__ == "__main__":
    main()
