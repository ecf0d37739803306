"""Inputs on which an export is compared with its source, and the verdict."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np
import tensorflow as tf

from bert_tf.errors import UserError
from bert_tf.export.exporter import INPUT_NAMES, Exporter

TOLERANCE = 1e-4

_SENTENCES = (
    "The ferry to Lisbon didn't leave until 7:45, so Maria Keller wrote to the harbour office.",
    "Die Straße nach München ist seit März gesperrt – schöne Grüße!",
    "今天早上北京下了小雨，我们没有去公园。",
    "x² Ｆｕｌｌ\u00adwidth ΟΔΟΣ cafe\u0301 \U0001f44d",
    "",
)


def examples(exporter: Exporter, count: int) -> list[tuple[str, ...]]:
    """Three languages, odd characters, nothing, and just too many of the model's own words.

    Each example has `count` texts.
    """
    task = exporter.task
    own = [token for token in task.tokenizer.vocabulary.tokens if token.isalpha()]
    words = np.random.default_rng(0).choice(own or ["a"], task.max_seq_length + 5)
    texts = list(map(exporter.as_input, [*_SENTENCES, " ".join(words)]))
    return [pair[:count] for pair in zip(texts, [*texts[2:], *texts[:2]], strict=True)]


def id_batches(exporter: Exporter) -> list[dict[str, np.ndarray]]:
    """A padded batch, and each of the longest and the shortest alone."""
    sequences = exporter.sequences(examples(exporter, len(exporter.task.text_columns or ()) or 1))
    order = np.argsort(np.diff(sequences.starts))
    batches = map(sequences.take, (order[: len(_SENTENCES) - 1], order[:1], order[-1:]))
    return [{name: batch[name].astype(np.int32) for name in INPUT_NAMES} for batch in batches]


@dataclasses.dataclass
class Comparison:
    """The largest difference in any number, and the names of other outputs that differ at all.

    `scaled` is that difference as a share of its output's largest value, where that is above 1.
    `same_labels` has an entry for each example or token that was classified.
    """

    largest: float = 0.0
    scaled: float = 0.0
    differing: set[str] = dataclasses.field(default_factory=set)
    same_labels: list[bool] = dataclasses.field(default_factory=list)

    def add(self, expected: Mapping[str, object], found: Mapping[str, object]) -> None:
        for name, values in expected.items():
            ours, theirs = np.asarray(values), np.asarray(found[name])
            if ours.shape != theirs.shape or (ours.dtype.kind != "f" and np.any(ours != theirs)):
                self.differing.add(name)
            elif ours.dtype.kind == "f" and ours.size:
                gap = np.abs(ours - theirs).max()  # NumPy's maximum keeps a NaN.
                self.largest = float(np.maximum(self.largest, gap))
                self.scaled = float(np.maximum(self.scaled, gap / max(np.abs(ours).max(), 1)))

    def add_ids(
        self, exporter: Exporter, batch: Mapping[str, np.ndarray], found: Mapping[str, object]
    ) -> None:
        """Logits have no scale, so they are checked through their probabilities."""
        outputs = exporter.from_ids({name: tf.constant(ids) for name, ids in batch.items()})
        real = batch["input_mask"] != 0
        for name in (name for name in outputs if not name.endswith("logits")):
            ours, theirs = outputs[name].numpy(), np.asarray(found[name])
            if ours.ndim == 3 and ours.shape == theirs.shape:  # Padding has no right value.
                ours, theirs = ours[real], theirs[real]
            self.add({name: ours}, {name: theirs})
            if name == "probabilities" and ours.shape == theirs.shape:
                self.same_labels += (ours.argmax(-1) == theirs.argmax(-1)).tolist()

    def verdict(self, tolerance: float = TOLERANCE) -> Self:
        if self.differing or not self.scaled <= tolerance:
            how = (
                f"in {', '.join(sorted(self.differing))}"
                if self.differing
                else f"by {self.largest:.2g}"
            )
            raise UserError(f"The export differs from its source {how}, so it was not kept.")
        return self
