"""Texts or pairs of texts as token sequences in memory, served in batches."""

import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from bert_tf.errors import UserError
from bert_tf.inputs.packing import Arrays
from bert_tf.text.tokenizer import Tokenizer, warn_if_often_unknown

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Example i is `token_ids[starts[i]:starts[i + 1]]`, with [CLS] and [SEP], unpadded."""

    token_ids: np.ndarray
    starts: np.ndarray
    first_segment_lengths: np.ndarray
    targets: np.ndarray

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.token_ids.tobytes() + self.targets.tobytes()).hexdigest()[:16]

    def take(self, examples: np.ndarray) -> Arrays:
        lengths = self.starts[examples + 1] - self.starts[examples]
        positions = np.arange(lengths.max())
        real = positions < lengths[:, None]
        token_ids = self.token_ids.take(self.starts[examples, None] + positions, mode="clip")
        return {
            "input_ids": token_ids * real,
            "input_mask": real.astype(np.int32),
            "segment_ids": (real & (positions >= self.first_segment_lengths[examples, None])) * 1,
            "targets": self.targets[examples],
        }

    def once(self, batch_size: int) -> Iterator[Arrays]:
        for start in range(0, len(self), batch_size):
            yield self.take(np.arange(start, min(start + batch_size, len(self))))

    def forever(self, batch_size: int, skip: int, seed: int | None) -> Iterator[Arrays]:
        """Full batches, from `skip` examples in. With a seed each epoch has its own order."""
        first_epoch, skip = divmod(skip, len(self))
        waiting = np.zeros(0, np.int64)
        for epoch in itertools.count(first_epoch):
            order = np.arange(len(self))
            if seed is not None:
                np.random.default_rng([seed, epoch]).shuffle(order)
            waiting, skip = np.concatenate([waiting, order[skip:]]), 0
            while len(waiting) >= batch_size:
                yield self.take(waiting[:batch_size])
                waiting = waiting[batch_size:]


def encode_texts(
    texts: Sequence[tuple[str, ...]],
    targets: Sequence[float],
    tokenizer: Tokenizer,
    max_seq_length: int,
    source: str,
) -> Sequences:
    """[CLS] A [SEP] or [CLS] A [SEP] B [SEP] for each example. Reports what had to be cut."""
    vocabulary = tokenizer.vocabulary
    room = max_seq_length - 1 - len(texts[0])
    if room < len(texts[0]):
        raise UserError(f"--max_seq_length={max_seq_length} leaves no room for the texts.")
    sequences, first_segment_lengths = [], []
    total = cut = cut_examples = unknown = 0
    for example in texts:
        segments = [tokenizer.encode(text) for text in example]
        lengths = [len(segment) for segment in segments]
        kept = _kept_lengths(lengths, room)
        sequence = [vocabulary.cls_id]
        for segment, length in zip(segments, kept, strict=True):
            sequence += [*segment[:length], vocabulary.sep_id]
            unknown += segment.count(vocabulary.unk_id)
        sequences.append(np.array(sequence, np.int32))
        first_segment_lengths.append(kept[0] + 2)
        total += sum(lengths)
        cut += sum(lengths) - sum(kept)
        cut_examples += kept != lengths

    _log.info("%s: %d examples, %.1f tokens on average.", source, len(texts), total / len(texts))
    if cut:
        _log.warning(
            "%s: --max_seq_length=%d cuts %d of %d examples, and %.2g%% of the tokens.",
            *(source, max_seq_length, cut_examples, len(texts), 100 * cut / total),
        )
    warn_if_often_unknown(tokenizer, unknown, total, source)
    return Sequences(
        token_ids=np.concatenate(sequences),
        starts=np.cumsum([0, *map(len, sequences)]),
        first_segment_lengths=np.array(first_segment_lengths),
        targets=np.array(targets or [0] * len(texts), np.float32),
    )


def _kept_lengths(lengths: list[int], room: int) -> list[int]:
    """The longer text loses tokens first; on a tie, the second."""
    if len(lengths) == 1:
        return [min(lengths[0], room)]
    first = min(lengths[0], max(room - lengths[1], (room + 1) // 2))
    return [first, min(lengths[1], room - first)]
