"""Token sequences in memory: collecting them, serving them in batches, and limiting their work."""

import contextlib
import contextvars
import dataclasses
import hashlib
import itertools
from array import array
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from bert_tf.batching.packing import IGNORE_INDEX, Arrays
from bert_tf.tokenization.vocabulary import Vocabulary

ID_BYTES = 4


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Unpadded sequences with their [CLS] and [SEP], end to end in one array."""

    token_ids: np.ndarray  # [tokens]
    starts: np.ndarray  # [sequences + 1]: sequence i is token_ids[starts[i] : starts[i + 1]].
    first_segment_lengths: np.ndarray  # [sequences]
    targets: np.ndarray  # [sequences, ...]
    example_index: np.ndarray  # [sequences]: the example that each is a window of.
    token_targets: np.ndarray | None = None  # [tokens]
    has_closing_segment: bool = False  # A [CLS] that comes last has segment 2.

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def fingerprint(self) -> str:
        targets = self.targets if self.token_targets is None else self.token_targets
        return hashlib.sha256(self.token_ids.tobytes() + targets.tobytes()).hexdigest()[:16]

    def without_first_windows(self) -> "Sequences":
        """Returns the sequences that follow each example's first."""
        is_later, lengths = np.diff(self.example_index, prepend=-1) == 0, np.diff(self.starts)
        tokens = np.repeat(is_later, lengths)
        return dataclasses.replace(
            self,
            token_ids=self.token_ids[tokens],
            starts=np.cumsum([0, *lengths[is_later]]),
            first_segment_lengths=self.first_segment_lengths[is_later],
            targets=self.targets[is_later],
            example_index=self.example_index[is_later],
            token_targets=None if self.token_targets is None else self.token_targets[tokens],
        )

    def take(self, examples: np.ndarray) -> Arrays:
        """Returns these sequences as a batch, padded to the longest: [examples, length]."""
        lengths = self.starts[examples + 1] - self.starts[examples]
        positions = np.arange(lengths.max())
        real = positions < lengths[:, None]
        places = np.where(real, self.starts[examples, None] + positions, 0)
        in_second = positions >= self.first_segment_lengths[examples, None]
        batch = {
            "input_ids": self.token_ids[places] * real,
            "input_mask": real.astype(np.int32),
            "segment_ids": (real & in_second).astype(np.int32),
            "targets": self.targets[examples],
        }
        if self.has_closing_segment:
            batch["segment_ids"][np.arange(len(examples)), lengths - 1] = 2
        if self.token_targets is not None:
            batch["token_targets"] = np.where(real, self.token_targets[places], IGNORE_INDEX)
        return batch

    def once(self, batch_size: int) -> Iterator[Arrays]:
        for start in range(0, len(self), batch_size):
            yield self.take(np.arange(start, min(start + batch_size, len(self))))

    def repeat(self, batch_size: int, skip: int, seed: int | None) -> Iterator[Arrays]:
        """Yields batches for training, in the order of `batch_members`."""
        return map(self.take, batch_members(len(self), batch_size, skip, seed))


class DrawnWindows(Sequences):
    """Serves each example as one of its windows. The draw follows from the batch's members."""

    def take(self, examples: np.ndarray) -> Arrays:
        first = np.searchsorted(self.example_index, examples, "left")
        end = np.searchsorted(self.example_index, examples, "right")
        return super().take(np.random.default_rng(examples).integers(first, end))


def concatenate(parts: Sequence[Sequences]) -> Sequences:
    """Joins sets of sequences. Each sequence becomes an example of its own."""

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(part, name) for part in parts])

    lengths = np.concatenate([np.diff(part.starts) for part in parts])
    return Sequences(
        token_ids=joined("token_ids"),
        starts=np.cumsum([0, *lengths]),
        first_segment_lengths=joined("first_segment_lengths"),
        targets=joined("targets"),
        example_index=np.arange(len(lengths)),
        token_targets=None if parts[0].token_targets is None else joined("token_targets"),
        has_closing_segment=parts[0].has_closing_segment,
    )


def batch_members(count: int, batch_size: int, skip: int, seed: int | None) -> Iterator[np.ndarray]:
    """Yields the indices of full batches without end, from `skip` examples in.

    With a seed, each epoch has its own order.
    """
    first_epoch, skip = divmod(skip, count)
    waiting = np.zeros(0, np.int64)
    for epoch in itertools.count(first_epoch):
        order = np.arange(count)
        if seed is not None:
            np.random.default_rng([seed, epoch]).shuffle(order)
        waiting, skip = np.concatenate([waiting, order[skip:]]), 0
        while len(waiting) >= batch_size:
            yield waiting[:batch_size]
            waiting = waiting[batch_size:]


class SequenceList:
    """Collects sequences, adding [CLS] and each [SEP]."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        cls, sep = (array("i", [id_]).tobytes() for id_ in (vocabulary.cls_id, vocabulary.sep_id))
        self._cls_is_last = vocabulary.template.cls_is_last
        self._opening, self._closing = (b"", sep + cls) if self._cls_is_last else (cls, sep)
        self._between = sep * vocabulary.template.separators
        self._marks_second_text = bool(vocabulary.template.second_segment_id)
        self.example_index: list[int] = []
        # One buffer takes much less time and memory than an array for each sequence.
        self._ids = bytearray()
        self._lengths: list[int] = []
        self._first_segment_lengths: list[int] = []
        self._token_targets: list[np.ndarray] = []

    def __len__(self) -> int:
        return len(self.example_index)

    @property
    def token_ids(self) -> list[np.ndarray]:
        """The ids of each sequence."""
        return np.split(np.frombuffer(self._ids, np.int32).copy(), np.cumsum(self._lengths))[:-1]

    def add(
        self, example: int, segments: Sequence[list[int]], token_targets: np.ndarray | None = None
    ) -> None:
        """Adds a sequence of an example. `token_targets` covers [CLS], which it has first, too."""
        self.add_bytes(example, [array("i", segment).tobytes() for segment in segments])
        if token_targets is not None:
            self._token_targets.append(
                np.roll(token_targets, -1) if self._cls_is_last else token_targets
            )

    def add_bytes(self, example: int, segments: Sequence[bytes]) -> None:
        """As `add`, for segments as `Tokenizer.encode_to_bytes` gives them."""
        sequence = self._opening + self._between.join(segments) + self._closing
        count_work(len(sequence) // ID_BYTES)
        self.example_index.append(example)
        self._ids += sequence
        self._lengths.append(len(sequence) // ID_BYTES)
        first = (len(self._opening) + len(segments[0])) // ID_BYTES + 1
        self._first_segment_lengths.append(first if self._marks_second_text else self._lengths[-1])

    def extend(self, other: "SequenceList") -> None:
        self.example_index += other.example_index
        self._ids += other._ids
        self._lengths += other._lengths
        self._first_segment_lengths += other._first_segment_lengths
        self._token_targets += other._token_targets

    def mark_tokens_from(self, first: int) -> None:
        """Marks each sequence's tokens from position `first` on, and always its last."""
        self._token_targets = [
            np.where(np.arange(length) < min(first, length - 1), IGNORE_INDEX, 0)
            for length in self._lengths
        ]

    def finish(self, targets: np.ndarray | None = None) -> Sequences:
        """Returns the collected sequences. `targets` has an entry for each."""
        return Sequences(
            token_ids=np.frombuffer(self._ids, np.int32).copy(),
            starts=np.cumsum([0, *self._lengths]),
            first_segment_lengths=np.array(self._first_segment_lengths),
            targets=np.zeros(len(self), np.float32) if targets is None else targets,
            example_index=np.array(self.example_index, int),
            token_targets=np.concatenate(self._token_targets) if self._token_targets else None,
            has_closing_segment=self._cls_is_last and self._marks_second_text,
        )


class TooMuchWorkError(Exception):
    """A prediction needs more tokens than `limiting_work` allows."""


class AbandonedError(Exception):
    """Nobody waits for a prediction any more."""


@dataclasses.dataclass
class _Allowance:
    tokens: int
    is_wanted: Callable[[], bool]


_ALLOWANCE = contextvars.ContextVar[_Allowance | None]("allowance", default=None)


@contextlib.contextmanager
def limiting_work(tokens: int, is_wanted: Callable[[], bool]) -> Iterator[None]:
    """Stops the block's predictions once they need more `tokens`, or nobody wants them.

    Tokens count as their sequence is made, before the model runs, so windows and pairs of entities
    need no rule of their own.
    """
    earlier = _ALLOWANCE.set(_Allowance(tokens, is_wanted))
    try:
        yield
    finally:
        _ALLOWANCE.reset(earlier)


def count_work(tokens: int) -> None:
    """Reports work that is about to be done. A task needs this only for work in no sequence."""
    if allowance := _ALLOWANCE.get():
        allowance.tokens -= tokens
        if allowance.tokens < 0:
            raise TooMuchWorkError
        stop_if_abandoned()


def stop_if_abandoned() -> None:
    """Ends a prediction that nobody waits for any more."""
    if (allowance := _ALLOWANCE.get()) and not allowance.is_wanted():
        raise AbandonedError
