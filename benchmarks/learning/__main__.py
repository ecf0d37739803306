"""Pre-trains with the usual start and with the fast recipe, and prints the manual's tables."""

import argparse
from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.learning.runs import Corpus, Run

_SHORT, _LONG = 500, 5000
_TINY_RATES = ("1e-3", "2e-3")
_PART_STEPS = 300
_WITHOUT_EACH_PART = {
    "initialization": "original",
    "word_initialization": "original",
    "learning_rate": 1e-3,
    "decay_proportion": 1.0,
    "dropout": 0.1,
    "adam_bias_correction": False,
}


def compare(corpus: Corpus, size: str, steps: int, rates: tuple[str, ...], fewer: int) -> None:
    runs = {f"usual, {rate}, {steps} steps": corpus.usual(size, steps, rate) for rate in rates}
    runs[f"fast, {fewer} steps"] = corpus.fast(size, fewer)
    for name, run in runs.items():
        _print_scores(f"{corpus.folder.name}, {size}: {name}", run)


def curves(data: Path, work: Path) -> None:
    corpus = Corpus(data, work, "en")
    compare(corpus, "tiny", _LONG, _TINY_RATES, _SHORT)
    _print_scores(f"en, tiny: fast, {_LONG} steps", corpus.fast("tiny", _LONG))
    runs = {
        "usual start": _best_usual(corpus),
        f"fast, {_SHORT} steps": corpus.fast("tiny", _SHORT),
        f"fast, {_LONG:,} steps": corpus.fast("tiny", _LONG),
    }
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, run in runs.items():
        axes.plot(*zip(*run.curve("eval_masked_lm_loss").items(), strict=True), ".-", label=name)
    line = runs["usual start"].scores["frequency_loss"]
    axes.axhline(line, color="black", linestyle=":", label="frequencies alone")
    axes.set(xlabel="Step", ylabel="Held-out masked-LM loss", xlim=0, ylim=(None, line + 0.2))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(work / "learning.png", dpi=110)


def parts(data: Path, work: Path) -> None:
    corpus = Corpus(data, work, "en")
    _print_scores("the whole recipe", corpus.fast("tiny", _PART_STEPS))
    for flag, value in _WITHOUT_EACH_PART.items():
        _print_scores(f"--{flag}={value}", corpus.fast_but("tiny", _PART_STEPS, flag, value))


def mini(data: Path, work: Path) -> None:
    compare(Corpus(data, work, "en"), "mini", 1000, ("1e-3",), 100)


def german(data: Path, work: Path) -> None:
    compare(Corpus(data, work, "de"), "tiny", 2000, _TINY_RATES, 200)


def _best_usual(corpus: Corpus) -> Run:
    return min((corpus.usual("tiny", _LONG, rate) for rate in _TINY_RATES), key=lambda x: x.loss)


def _print_scores(name: str, run: Run) -> None:
    masked, next_sentence = (run.scores[f"{x}_accuracy"] for x in ("masked_lm", "next_sentence"))
    print(f"| {name} | {run.loss:.2f} | {masked:.1%} | {next_sentence:.1%} |", flush=True)


_EXPERIMENTS: dict[str, Callable[[Path, Path], None]] = {
    each.__name__: each for each in (curves, parts, mini, german)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has wikipedia-en and wikipedia-de")
    parser.add_argument("work", type=Path, help="for the records and the runs")
    parser.add_argument("--only", nargs="+", choices=_EXPERIMENTS, default=_EXPERIMENTS)
    arguments = parser.parse_args()
    for name in arguments.only:
        _EXPERIMENTS[name](arguments.data, arguments.work)


if __name__ == "__main__":
    main()
