"""Contrastive learning: texts that belong together get nearer vectors than the rest of a batch.

A batch has a row for each sequence. For the ranking loss, `targets` [rows, rows] says what each
other row is to it: POSITIVE, NEGATIVE or NEITHER. For scored pairs, `targets` [rows] has the score
of each row's pair.
"""

import abc
import collections
import dataclasses
import hashlib
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.batching.sequences import Sequences, batch_members
from bert_tf.objectives.objective import ForwardPass, LossTerm, Objective

if TYPE_CHECKING:
    import tensorflow as tf

POSITIVE, NEGATIVE, NEITHER = 1.0, -1.0, 0.0
_NEVER = -1e4  # As a logit.

# The numbers of a batch's sequences [rows], and their targets.
_Batch = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Contrastive(Objective):
    """Compares the task's vectors, or with `of_first_tokens` the encoder's at [CLS].

    Their cosines are multiplied by `scale`, the inverse of a temperature.
    """

    scale: float = 20.0
    of_first_tokens: bool = False

    loss_terms = {"loss": LossTerm("batch_weight", of_whole_batch=True)}

    def pack(self, examples: Arrays, batch: Arrays, shapes: Shapes) -> Arrays:
        return {"targets": examples["targets"], "batch_weight": np.ones(1, np.float32)}

    def losses(self, forward: ForwardPass) -> dict[str, "tf.Tensor"]:
        """Returns one loss for the whole batch.

        A batch in several parts runs twice (see `GradCache`). The first pass has no `targets`, and
        gets only the `vectors`. In the second, the other parts' are given as `all_vectors`.
        """
        import tensorflow as tf

        from bert_tf.layers.encoder import mean_tokens, model_inputs

        batch, mode = forward.batch, forward.mode
        if self.of_first_tokens:
            encoder, inputs = forward.model.encoder, model_inputs(batch)
            if encoder.config.pooling == "mean":
                vectors = mean_tokens(encoder(inputs, mode=mode)["sequence_output"], inputs)
            else:
                vectors = encoder(inputs, batch["cls_positions"], mode=mode)["sequence_output"]
            vectors = tf.cast(vectors, tf.float32)
        else:
            vectors = forward.outputs["vectors"]
        if "targets" not in batch:
            return {"vectors": vectors}
        if "all_vectors" in batch:
            own_rows = batch["rows"][:, None]
            vectors = tf.tensor_scatter_nd_update(batch["all_vectors"], own_rows, vectors)
        loss = ranking_loss if batch["targets"].shape.rank == 2 else cosent_loss
        return {"loss": loss(tf.math.l2_normalize(vectors, -1), batch["targets"], self.scale)[None]}


def ranking_loss(units: "tf.Tensor", targets: "tf.Tensor", scale: float) -> "tf.Tensor":
    """The cross-entropy of each positive against its row's negatives (Henderson et al., 2017)."""
    import tensorflow as tf

    logits = scale * tf.matmul(units, units, transpose_b=True)
    negatives = tf.reduce_logsumexp(tf.where(targets == NEGATIVE, logits, _NEVER), 1, keepdims=True)
    is_positive = tf.cast(targets == POSITIVE, tf.float32)
    counts = tf.reduce_sum(is_positive, 1)
    by_row = tf.reduce_sum(tf.nn.softplus(negatives - logits) * is_positive, 1)
    return tf.reduce_sum(by_row / tf.maximum(counts, 1)) / tf.reduce_sum(tf.sign(counts))


def cosent_loss(units: "tf.Tensor", targets: "tf.Tensor", scale: float) -> "tf.Tensor":
    """Punishes each pair whose cosine is above that of a pair with a higher score (Su, 2022)."""
    import tensorflow as tf

    (first, second), (scores, _) = tf.split(units, 2), tf.split(targets, 2)
    logits = scale * tf.reduce_sum(first * second, -1)
    wrong_way = tf.where(scores[:, None] < scores, logits[:, None] - logits, _NEVER)
    return tf.nn.softplus(tf.reduce_logsumexp(wrong_way))


class ContrastBatches(abc.ABC):
    """Serves batches of sequences to compare, with their `targets`.

    `examples` [examples, texts] has the numbers of each example's sequences. A subclass makes the
    targets from its `labels`.
    """

    smallest_batch = 2

    def __init__(self, sequences: Sequences, examples: np.ndarray, labels: np.ndarray) -> None:
        self._sequences, self._examples, self._labels = sequences, examples, labels

    def __len__(self) -> int:
        return len(self._examples)

    @property
    def longest(self) -> int:
        """The most tokens in any of its sequences."""
        return int(np.diff(self._sequences.starts).max())

    @property
    def fingerprint(self) -> str:
        content = self._examples.tobytes() + self._labels.tobytes()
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
            rows, targets = self._batch(chosen, np.random.default_rng([seed or 0, seen]))
            yield {**self._sequences.take(rows), "targets": targets.astype(np.float32)}

    @abc.abstractmethod
    def _batch(self, chosen: np.ndarray, rng: np.random.Generator) -> _Batch:
        """Makes the batch of the chosen examples."""


class QueryBatches(ContrastBatches):
    """Each query ranks its positive above the other second texts of its batch.

    An example is a query, a positive, and a negative or -1. `identities` has a number for each
    sequence, which it shares with its duplicates.
    """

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

    def _batch(self, chosen: np.ndarray, rng: np.random.Generator) -> _Batch:
        count, rows = len(chosen), self._examples[chosen].T.flatten()
        # Another example's positive stands in for a missing negative, to keep batches alike.
        rows[rows < 0] = rng.choice(self._examples[:, 1], np.sum(rows < 0))
        identities = self._labels[rows].tolist()
        targets = np.full((len(rows), len(rows)), NEITHER)
        for row, query in enumerate(identities[:count]):
            is_related = [each in self._related[query] for each in identities[count:]]
            targets[row, count:] = np.where(is_related, NEITHER, NEGATIVE)
            targets[row, count + row] = POSITIVE
        return rows, targets


class ScoredBatches(ContrastBatches):
    """An example is a pair of texts with a score. All second texts follow all first ones."""

    def __init__(self, sequences: Sequences, examples: np.ndarray, scores: np.ndarray) -> None:
        if len(set(scores.tolist())) < 2:
            raise UserError("--train_file: all pairs have the same score. Leave that column out.")
        super().__init__(sequences, examples, scores)

    def _batch(self, chosen: np.ndarray, rng: np.random.Generator) -> _Batch:
        return self._examples[chosen].T.flatten(), np.tile(self._labels[chosen], 2)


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
        for number, label in zip(numbers.tolist(), self._labels.tolist(), strict=True):
            self._classes_of[number].add(label)
        order = np.argsort(self._labels, kind="stable")
        self._by_class = np.split(order, np.cumsum(np.bincount(self._labels))[:-1])

    def _batch(self, chosen: np.ndarray, rng: np.random.Generator) -> _Batch:
        members = np.concatenate([chosen, [self._partner(example, rng) for example in chosen]])
        rows, labels = self._examples[members], self._labels[members]
        classes = [self._classes_of[row] for row in rows.tolist()]
        share_none = [[first.isdisjoint(second) for second in classes] for first in classes]
        targets = np.where(share_none, NEGATIVE, NEITHER)
        targets[labels[:, None] == labels] = POSITIVE
        np.fill_diagonal(targets, NEITHER)
        return rows, targets

    def _partner(self, example: int, rng: np.random.Generator) -> int:
        """A label's only text is its own partner, and differs from it by dropout."""
        members = self._by_class[self._labels[example]]
        shift = rng.integers(1, max(len(members), 2))
        return int(members[(np.searchsorted(members, example) + shift) % len(members)])
