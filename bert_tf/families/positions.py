"""The fixed numbers with which the families tell positions apart, for Keras and for ONNX alike.

An *offset* is a key's position less its query's. A table by offset runs from -n to n.
"""

import numpy as np

BIAS_BUCKETS, _BIAS_REACH = 32, 128


def sinusoids(positions: int, size: int) -> np.ndarray:
    """The fixed positions of Vaswani et al. (2017): sines in even columns, cosines in odd ones.

    The paper multiplies word vectors by the root of their size. Dividing the waves by it does the
    same, since LayerNorm follows, and keeps the model an ordinary BERT.
    """
    columns = np.arange(size)
    angles = np.arange(positions)[:, None] / 10_000 ** (columns // 2 * 2 / size)
    waves = np.where(columns % 2, np.cos(angles), np.sin(angles))
    return (waves / np.sqrt(size)).astype(np.float32)


def frequencies(size: int, theta: float = 10_000) -> np.ndarray:
    """[size / 2]: the radians by which each pair of dimensions turns for each position."""
    return np.asarray(1 / np.float32(theta) ** (np.arange(0, size, 2, dtype=np.float32) / size))


def bias_buckets() -> np.ndarray:
    """T5's bucket for each offset (Raffel et al. 2020): exact when near, and then logarithmic."""
    offsets, half = np.arange(-_BIAS_REACH, _BIAS_REACH + 1), BIAS_BUCKETS // 2
    exact, distances = half // 2, np.abs(offsets)
    octaves = np.log2(np.maximum(distances, exact) / exact)
    far = exact + (octaves / np.log2(_BIAS_REACH / exact) * (half - exact)).astype(int)
    buckets = np.where(distances < exact, distances, np.minimum(far, half - 1))
    return np.asarray(buckets + half * (offsets > 0), np.int32)


def log_buckets(span: int, reach: int, is_exact: bool) -> np.ndarray:
    """DeBERTa's row for each offset, among 2 * `span`. Past half the span, offsets share rows."""
    offsets, exact = np.arange(-max(reach, span), max(reach, span) + 1), span // 2
    distances = np.abs(offsets)
    if not is_exact:
        shares = np.log(np.maximum(distances, exact) / exact) / np.log((reach - 1) / exact)
        distances = np.where(distances <= exact, distances, exact + np.ceil(shares * (exact - 1)))
    return np.asarray(np.clip(span - np.sign(offsets) * distances, 0, 2 * span - 1), np.int32)
