"""The benchmark's corpora and runs. Each keeps its folder, and a finished one is not run again."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import bert_tf

LENGTH = 64
_HELD_OUT = {"en": 0.02, "de": 0.1}
_EVALUATIONS = 10


@dataclasses.dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def scores(self) -> dict[str, float]:
        return _read_scores(self.folder / "eval_results.txt")

    @property
    def baselines(self) -> dict[str, float]:
        return _read_scores(self.folder / "baselines.txt")

    @property
    def loss(self) -> float:
        return self.scores["masked_lm_loss"]

    def curve(self, name: str) -> dict[int, float]:
        lines = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        return {line["step"]: line[name] for line in lines if name in line}


def _read_scores(path: Path) -> dict[str, float]:
    pairs = (line.split(" = ") for line in path.read_text().splitlines())
    return {name: float(score) for name, score in pairs}


def train(folder: Path, task: str, data: Path, **options: Any) -> Run:
    if not (folder / "eval_results.txt").exists():
        bert_tf.train(task, data, output_dir=folder, keep_checkpoint_max=1, **options)
    return Run(folder)


class Corpus:
    """One language's Wikipedia, as records with a vocabulary of 8,000."""

    def __init__(self, data: Path, work: Path, language: str) -> None:
        self.folder = work / language
        self.vocab_file, self._records = self.folder / "vocab.txt", self.folder / "records"
        if not self._records.exists():
            text = self.folder / "corpus.txt"
            bert_tf.prepare_corpus(data / f"wikipedia-{language}", text, language=language)
            bert_tf.train_vocab(text, self.vocab_file, vocab_size=8000)
            bert_tf.create_pretraining_data(
                text,
                self._records,
                self.vocab_file,
                max_seq_length=LENGTH,
                max_predictions_per_seq=10,
                eval_fraction=_HELD_OUT[language],
            )

    def usual(self, size: str, steps: int, rate: str) -> Run:
        """The original's start, with the warm-up and bias correction that a short run needs."""
        return self._pretrain(
            f"{size}-original-{steps}-{rate}",
            size,
            steps,
            learning_rate=float(rate),
            num_warmup_steps=steps // 10,
            adam_bias_correction=True,
            eval_every_steps=steps // _EVALUATIONS,
        )

    def fast(self, size: str, steps: int) -> Run:
        every = steps // _EVALUATIONS
        return self._pretrain(
            f"{size}-fast-{steps}", size, steps, recipe="fast", eval_every_steps=every
        )

    def fast_but(self, size: str, steps: int, flag: str, value: Any) -> Run:
        name = f"{size}-fast-{steps}-{flag}={value}"
        return self._pretrain(name, size, steps, recipe="fast", **{flag: value})

    def _pretrain(self, name: str, size: str, steps: int, **options: Any) -> Run:
        options |= {"bert_size": size, "num_train_steps": steps, "eval_batch_size": 64}
        held_out = self._records.with_suffix(".eval")
        return train(self.folder / name, "pretrain", self._records, dev=held_out, **options)
