"""The fixed table of positions from Vaswani et al. (2017)."""

import numpy as np


def sinusoids(positions: int, size: int) -> np.ndarray:
    """Sines in the even columns and cosines in the odd ones.

    The paper multiplies word vectors by the root of their size. Dividing the waves by it does the
    same, since LayerNorm follows, and keeps the model an ordinary BERT.
    """
    columns = np.arange(size)
    angles = np.arange(positions)[:, None] / 10_000 ** (columns // 2 * 2 / size)
    waves = np.where(columns % 2, np.cos(angles), np.sin(angles))
    return (waves / np.sqrt(size)).astype(np.float32)
