"""How frequent tokens and pairs of tokens are in pre-training records."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bert_tf.data.packing import Arrays
from bert_tf.records.index import read_checked
from bert_tf.records.masking import unmask

if TYPE_CHECKING:
    from scipy import sparse

# Records are shuffled when they are made, so the start of a file is a fair sample of it.
_SAMPLE_TOKENS = 4_000_000
_SAMPLE_FILES = 8


def count_tokens(paths: Sequence[Path], vocab_size: int) -> np.ndarray:
    """Counts [vocab_size] of the tokens that may be masked, in a sample of bounded size."""
    counts = np.zeros(vocab_size, np.int64)
    for ids, is_text in _sample(paths, vocab_size):
        counts += np.bincount(ids[is_text], minlength=vocab_size)
    return counts


def count_neighbours(paths: Sequence[Path], vocab_size: int) -> "sparse.csr_array":
    """Counts [vocab_size, vocab_size] of each token and the one after it, in the same sample."""
    from scipy import sparse

    found = []
    for ids, is_text in _sample(paths, vocab_size):
        is_pair = is_text[:, :-1] & is_text[:, 1:]
        found.append(np.stack([ids[:, :-1][is_pair], ids[:, 1:][is_pair]]))
    first, second = np.hstack(found)
    return sparse.csr_array((np.ones(len(first)), (first, second)), (vocab_size, vocab_size))


def _sample(paths: Sequence[Path], vocab_size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of unmasked ids, and which of them are text."""
    chosen = paths[:: -(-len(paths) // _SAMPLE_FILES)]
    for path in chosen:
        counted = 0
        for _, features in read_checked(path):
            ids = unmask(features)
            is_text = _is_text(features) & (ids < vocab_size)
            yield ids, is_text
            counted += int(np.count_nonzero(is_text))
            if counted >= _SAMPLE_TOKENS / len(chosen):
                break


def _is_text(features: Arrays) -> np.ndarray:
    """All but padding, [CLS], and the [SEP] that ends each segment. It needs no vocabulary."""
    segments = features["input_mask"] * (features["segment_ids"] + 1)
    following = np.pad(segments[:, 1:], [(0, 0), (0, 1)])
    is_text = (segments > 0) & (segments == following)
    is_text[:, 0] = False
    return np.asarray(is_text)
