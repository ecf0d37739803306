"""Training batches in which each sequence is compared with the others.

A batch has a row for each sequence. For a ranking loss its `targets` [rows, rows] say what each
other row is to it. For scored pairs they are the pair's score, and second texts follow all first.
"""

import abc
import collections
import hashlib
import itertools
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays
from bert_tf.batching.sequences import Sequences, batch_members

POSITIVE, NEGATIVE, NEITHER = 1.0, -1.0, 0.0


class ContrastBatches(abc.ABC):
    """`examples` [examples, texts] has the numbers of each one's sequences."""

    smallest_batch = 2

    def __init__(self, sequences: Sequences, examples: np.ndarray, targets: np.ndarray) -> None:
        self._sequences, self._examples, self._targets = sequences, examples, targets

    def __len__(self) -> int:
        return len(self._examples)

    @property
    def fingerprint(self) -> str:
        content = self._examples.tobytes() + self._targets.tobytes()
        return hashlib.sha256(self._sequences.fingerprint.encode() + content).hexdigest()[:16]

    def check_batch_size(self, batch_size: int) -> None:
        if batch_size < self.smallest_batch:
            raise UserError(
                f"--train_batch_size={batch_size} leaves no other example to compare with. Raise "
                "it; to save memory, give --gradient_accumulation_steps."
            )

    def repeat(self, batch_size: int, skip: int, seed: int | None) -> Iterator[Arrays]:
        members = batch_members(len(self), batch_size, skip, seed)
        for seen, chosen in zip(itertools.count(skip, batch_size), members):
            rows, targets = self._compare(chosen, np.random.default_rng([seed or 0, seen]))
            yield {**self._sequences.take(rows), "targets": targets.astype(np.float32)}

    @abc.abstractmethod
    def _compare(
        self, chosen: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of a batch's sequences, and its targets."""


class QueryBatches(ContrastBatches):
    """An example is a query, a positive, and a negative or -1. `identities` are by sequence."""

    def __init__(self, sequences: Sequences, examples: np.ndarray, identities: np.ndarray) -> None:
        has_negatives = bool((examples[:, 2] >= 0).any())
        super().__init__(sequences, examples if has_negatives else examples[:, :2], identities)
        self.smallest_batch = 1 if has_negatives else 2
        self._related: dict[int, set[int]] = collections.defaultdict(set)
        for query, positive in identities[examples[:, :2]].tolist():
            self._related[query] |= {query, positive}
            self._related[positive] |= {query, positive}
        candidates = set(identities[examples[:, 1:][examples[:, 1:] >= 0]].tolist())
        if all(candidates <= self._related[query] for query in identities[examples[:, 0]]):
            raise UserError("--train_file has no text that could serve a query as a negative.")

    def _compare(
        self, chosen: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        count, rows = len(chosen), self._examples[chosen].T.flatten()
        # Another example's positive stands in for a missing negative, to keep batches alike.
        rows[rows < 0] = rng.choice(self._examples[:, 1], np.sum(rows < 0))
        identities = self._targets[rows].tolist()
        targets = np.full((len(rows), len(rows)), NEITHER)
        for row, query in enumerate(identities[:count]):
            related = self._related[query]
            targets[row, count:] = [
                NEITHER if n in related else NEGATIVE for n in identities[count:]
            ]
            targets[row, count + row] = POSITIVE
        return rows, targets


class ScoredBatches(ContrastBatches):
    def __init__(self, sequences: Sequences, examples: np.ndarray, scores: np.ndarray) -> None:
        if len(set(scores.tolist())) < 2:
            raise UserError("--train_file: all pairs have the same score. Leave that column out.")
        super().__init__(sequences, examples, scores)

    def _compare(
        self, chosen: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._examples[chosen].T.flatten(), np.tile(self._targets[chosen], 2)


class LabelledBatches(ContrastBatches):
    """Each text is joined by another of its label. Texts that share any label are no negatives.

    `numbers` are the texts' sequences.
    """

    def __init__(
        self, sequences: Sequences, numbers: np.ndarray, labels: Sequence[Hashable]
    ) -> None:
        classes = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        if len(classes) < 2:
            raise UserError("--train_file: all texts have the same label, so none is a negative.")
        super().__init__(sequences, numbers, np.array([classes[label] for label in labels]))
        self._classes_of: dict[int, set[int]] = collections.defaultdict(set)
        for number, label in zip(numbers.tolist(), self._targets.tolist(), strict=True):
            self._classes_of[number].add(label)
        order = np.argsort(self._targets, kind="stable")
        self._by_class = np.split(order, np.cumsum(np.bincount(self._targets))[:-1])

    def _compare(
        self, chosen: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        members = np.concatenate([chosen, [self._partner(example, rng) for example in chosen]])
        rows, labels = self._examples[members], self._targets[members]
        classes = [self._classes_of[row] for row in rows.tolist()]
        share_none = [[first.isdisjoint(second) for second in classes] for first in classes]
        targets = np.where(share_none, NEGATIVE, NEITHER)
        targets[labels[:, None] == labels] = POSITIVE
        np.fill_diagonal(targets, NEITHER)
        return rows, targets

    def _partner(self, example: int, rng: np.random.Generator) -> int:
        """A label's only text is its own partner, and differs from it by dropout."""
        members = self._by_class[self._targets[example]]
        shift = rng.integers(1, max(len(members), 2))
        return int(members[(np.searchsorted(members, example) + shift) % len(members)])
