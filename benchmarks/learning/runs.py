"""The benchmark's corpora and runs. Each keeps its folder, and a finished one is not run again."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import bert_tf

_LENGTH = 64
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
    """One language's Wikipedia, as records of pairs or of single texts."""

    def __init__(
        self, data: Path, work: Path, language: str, vocab_size: int = 8000, pairs: bool = True
    ) -> None:
        self.folder = work / f"{language}-{vocab_size}"
        self.vocab_file, text = self.folder / "vocab.txt", self.folder / "corpus.txt"
        self._records = self.folder / ("pairs" if pairs else "texts")
        if not self.vocab_file.exists():
            bert_tf.prepare_corpus(data / f"wikipedia-{language}", text, language=language)
            bert_tf.train_vocab(text, self.vocab_file, vocab_size=vocab_size)
        if not self._records.exists():
            bert_tf.create_pretraining_data(
                text,
                self._records,
                self.vocab_file,
                max_seq_length=_LENGTH,
                max_predictions_per_seq=10,
                eval_fraction=_HELD_OUT[language],
                sentence_pairs=pairs,
                dupe_factor=10 if pairs else 1,
            )

    def usual(self, size: str, steps: int, rate: str) -> Run:
        """The original's start, with the warm-up and bias correction that a short run needs."""
        return self.pretrain(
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
        return self.pretrain(
            f"{size}-fast-{steps}", size, steps, recipe="fast", eval_every_steps=every
        )

    def fast_but(self, size: str, steps: int, flag: str, value: Any) -> Run:
        name = f"{size}-fast-{steps}-{flag}={value}"
        return self.pretrain(name, size, steps, recipe="fast", **{flag: value})

    def pretrain(self, name: str, size: str, steps: int, **options: Any) -> Run:
        options |= {"bert_size": size, "num_train_steps": steps, "eval_batch_size": 64}
        held_out = self._records.with_suffix(".eval")
        return train(self.folder / name, "pretrain", self._records, dev=held_out, **options)
