"""Times bert-tf and transformers in turn, and prints medians, spread and ratios."""

import argparse
import collections
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.stopwatch import Watched, spread, watch
from benchmarks.speed.workloads import BASE, LENGTH, TRAINING

_COMMAND = (sys.executable, "-m", "bert_tf")
_OURS = (sys.executable, "-m", "benchmarks.speed.ours")
_PARTS = (*TRAINING, "flags")


class Benchmark:
    """`figures[title][side]` has a value for each round. Lower is better in all that compare."""

    def __init__(self, arguments: argparse.Namespace, work: Path) -> None:
        data, self._work, self._compile = arguments.data.absolute(), work, arguments.compile
        self._peer = (arguments.peer_python, Path(__file__).with_name("peer.py"))
        self.figures: dict[str, dict[str, list[float]]] = collections.defaultdict(dict)
        self.precision = str(watch(*_OURS, "machine").figures["precision"])
        corpus, wikipedia = work / "wiki.txt", min((data / "wikipedia-en").iterdir())
        watch(*_COMMAND, "prepare_corpus", f"--input_file={wikipedia}", f"--output_file={corpus}")
        watch(
            *(*_COMMAND, "create_pretraining_data", f"--input_file={corpus}"),
            *(f"--vocab_file={BASE}", f"--output_file={work}/wiki.tfrecord"),
        )
        workloads = [name for name in arguments.only if name in TRAINING]
        self._operations = watch(*_OURS, "prepare", work, data, "--only", *workloads).figures

    def run(self, part: str) -> None:
        if part in TRAINING:
            self._compare_training(part)
        else:
            self._flags()

    def _note(self, title: str, **sides: float) -> None:
        print(title, {side: round(value, 3) for side, value in sides.items()}, file=sys.stderr)
        for side, value in sides.items():
            self.figures[title].setdefault(side, []).append(value)

    def _train(self, name: str, length: int = LENGTH) -> Watched:
        workload, folder = TRAINING[name], self._work / "run"
        shutil.rmtree(folder, ignore_errors=True)
        flags = ["run_pretraining", f"--input_file={self._work / name}"]
        flags += [f"--bert_size={workload.size}", f"--vocab_file={BASE}"]
        if workload.task:
            flags = [
                "run_classifier",
                f"--task_name={workload.task}",
                f"--init_checkpoint={workload.model}",
            ]
            flags += [f"--data_dir={self._work / name}", f"--max_seq_length={length}"]
        flags += [
            "--do_train",
            "--shuffle=false",
            f"--stop_at_step={2 * workload.batches}",
            "--log_steps=1",
        ]
        return watch(*_COMMAND, *flags, f"--output_dir={folder}")

    def _train_peer(self, name: str, batches: str) -> dict[str, Watched]:
        workload = TRAINING[name]
        model = workload.model if workload.task else self._work / f"{workload.size}.config.json"
        command = (
            *self._peer,
            model,
            self._work / batches,
            f"--precision={self.precision}",
        )
        runs = {"peer": watch(*command)}
        if name in self._compile:
            runs["compiled"] = watch(*command, "--compile")
        return runs

    def _compare_training(self, name: str) -> None:
        workload = TRAINING[name]

        def steps(runs: dict[str, Watched]) -> dict[str, float]:
            return {side: run.seconds_a_step(last=workload.batches) for side, run in runs.items()}

        ceiling = watch(*_OURS, "ceiling", f"--precision={self.precision}").figures["gigaflops"]
        ours = self._train(name)
        step = ours.seconds_a_step(last=workload.batches)
        runs = {"ours": ours, **self._train_peer(name, f"{name}.json")}
        self._note(f"{workload.title}, s an update", **steps(runs))
        if name == "sst2":
            by_length = self._train_peer(name, f"{name}.sorted.json")
            self._note("The same, the peer sorting by length", ours=step, **steps(by_length))
            longer = self._train(name, length=512).seconds_a_step(last=workload.batches)
            self._note("The same, length 512 over length 128", ours=longer / step)
        self._note("The ceiling, GFLOP/s", ours=ceiling)
        if name in self._operations:
            share = 100 * self._operations[name] / step / ceiling
            self._note(f"{workload.title}, % of the ceiling", ours=share)
        starts = {side: run.arrivals[0] for side, run in runs.items()}
        self._note(f"{workload.title}, s to the first update", **starts)
        if workload.batches > 1:
            first_pass = ours.arrivals[workload.batches - 1] - ours.arrivals[0]
            second_pass = ours.arrivals[-1] - ours.arrivals[workload.batches]
            self._note(f"{workload.title}, s compiling later shapes", ours=first_pass - second_pass)
        peaks = {side: run.peak_gigabytes for side, run in runs.items()}
        self._note(f"{workload.title}, peak GB", **peaks)

    def _flags(self) -> None:
        for flag in ("--help", "--no_such_flag"):
            seconds = watch(*_COMMAND, "run_classifier", flag, statuses=(0, 1)).seconds
            self._note(f"run_classifier {flag}, s", ours=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has glue/SST-2, glue/MRPC and wikipedia-en")
    parser.add_argument("--peer_python", required=True, help="one with torch and transformers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument(
        "--compile", nargs="*", choices=TRAINING, default=TRAINING, help="also with torch.compile"
    )
    arguments = parser.parse_args()
    for needed in ("glue/SST-2", "glue/MRPC", "wikipedia-en"):
        if not (arguments.data / needed).is_dir():
            parser.error(f"{arguments.data} has no folder {needed}")
    with tempfile.TemporaryDirectory() as work:
        benchmark = Benchmark(arguments, Path(work))
        for part in list(arguments.only) * arguments.rounds:
            benchmark.run(part)
    print(f"Training in {benchmark.precision}. Medians and ranges of {arguments.rounds} rounds.\n")
    print("| | bert-tf | transformers | Ratio | With torch.compile | Ratio |\n" + "|---" * 6 + "|")
    for title, sides in benchmark.figures.items():
        columns = [sides["ours"]]
        for peer in (sides.get("peer", []), sides.get("compiled", [])):
            columns += [peer, [a / b for a, b in zip(peer, sides["ours"], strict=False)]]
        print(f"| {title} | {' | '.join(map(spread, columns))} |")


if __name__ == "__main__":
    main()
