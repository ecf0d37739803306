"""How frequent each token is in pre-training records: what a model knows before it reads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bert_tf.data.packing import Arrays
from bert_tf.records.index import read_checked
from bert_tf.records.masking import unmask

# Records are shuffled when they are made, so the start of a file is a fair sample of it.
_SAMPLE_TOKENS = 4_000_000
_SAMPLE_FILES = 8


def count_tokens(paths: Sequence[Path], vocab_size: int) -> np.ndarray:
    """Counts [vocab_size] of the tokens that may be masked, in a sample of bounded size."""
    chosen = paths[:: -(-len(paths) // _SAMPLE_FILES)]
    counts = np.zeros(vocab_size, np.int64)
    for path in chosen:
        counted = 0
        for _, features in read_checked(path):
            tokens = unmask(features)[_is_text(features)]
            counts += np.bincount(tokens[tokens < vocab_size], minlength=vocab_size)
            counted += len(tokens)
            if counted >= _SAMPLE_TOKENS / len(chosen):
                break
    return counts


def _is_text(features: Arrays) -> np.ndarray:
    """All but padding, [CLS], and the [SEP] that ends each segment. It needs no vocabulary."""
    segments = features["input_mask"] * (features["segment_ids"] + 1)
    following = np.pad(segments[:, 1:], [(0, 0), (0, 1)])
    is_text = (segments > 0) & (segments == following)
    is_text[:, 0] = False
    return np.asarray(is_text)
