"""Initial weights with which a new model learns from its first steps.

From random weights, a small BERT stalls for thousands of steps before any head finds the tokens
beside a masked one. Only initial values change here, so the result is an ordinary BERT.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.families.config import BertConfig

if TYPE_CHECKING:
    from scipy import sparse

# The length of a word's vector and of a position's wave, whatever the model's width.
_WORD_NORM, _WAVE_NORM = 0.8, 0.57
_MOST_FREQUENCIES = 16
# Radians a position. They are spaced geometrically: evenly spaced ones repeat within a record.
_SLOWEST, _FASTEST = 0.15, 2.6
# High enough that a neighbour outweighs 511 other tokens together.
_NEIGHBOUR_LOGIT = 9.0
_OFFSETS = (-1, 1)
# How much of its input each projection after the attention weights passes on.
_VALUE_GAIN, _TRANSFORM_GAIN = 0.7, 0.5

_CONTEXT_DIMENSIONS = 64
_CONTEXT_SHARE = 0.9  # Of a word vector's variance. The rest stays random.
_CONTEXT_SMOOTHING = 0.75


def can_attend_to_neighbours(config: BertConfig) -> bool:
    """Whether a model has a table of positions that reaches its layers as it is."""
    return config.family.has_positions and not config.projects_embeddings


def attend_to_neighbours(model: Any, log_frequencies: np.ndarray) -> None:
    """Makes one head in each layer of a new `BertPretrainer` look back, and another ahead.

    The output bias starts as the tokens' `log_frequencies` [vocabulary].
    """
    config: BertConfig = model.config
    embeddings, width = model.encoder.embeddings, config.hidden_size
    head_size = width // config.num_attention_heads
    # The positions become waves, which fit into a head and into a quarter of a vector.
    waves = min(_MOST_FREQUENCIES, head_size // 2, width // 8)
    if not waves or not config.initializer_range:
        raise UserError(
            "This config is too narrow for --initialization=neighbours, or its initializer_range "
            "is 0. Give --initialization=original."
        )
    frequencies, size = np.geomspace(_SLOWEST, _FASTEST, waves), 2 * waves

    words = _with_deviation(embeddings.word_embeddings.numpy(), _WORD_NORM / math.sqrt(width))
    angles = np.outer(np.arange(config.max_position_embeddings), frequencies)
    positions = embeddings.position_embeddings.numpy()
    positions[:, :size] = np.hstack([np.sin(angles), np.cos(angles)])
    positions[:, :size] *= _WAVE_NORM / math.sqrt(waves)
    embeddings.word_embeddings.assign(words)
    embeddings.position_embeddings.assign(positions)

    # A wave's squared length after LayerNorm, which is its product with itself in attention.
    tables = [words, positions]
    if config.family.has_segments:
        tables.append(embeddings.segment_embeddings.numpy())
    variance = sum(np.mean(table**2) for table in tables)
    gain = math.sqrt(_NEIGHBOUR_LOGIT * math.sqrt(head_size) * variance / _WAVE_NORM**2)
    heads = min(len(_OFFSETS), config.num_attention_heads)
    for block in model.encoder.blocks:
        for head, offset in enumerate(_OFFSETS[:heads]):
            _add(block.attention.key.kernel, gain * np.eye(size), head * head_size)
            _add(block.attention.query.kernel, gain * _turn(frequencies * offset), head * head_size)
        _pass_values_on(block, heads * head_size)

    _add(model.masked_lm.transform.kernel, _TRANSFORM_GAIN * np.eye(width), 0)
    model.masked_lm.bias.assign(log_frequencies)


def embed_by_context(model: Any, neighbours: "sparse.csr_array") -> None:
    """Starts words near those that have the same neighbours (Levy and Goldberg 2014).

    `neighbours[a, b]` counts how often token b follows token a.
    """
    from sklearn.utils.extmath import randomized_svd

    association = _positive_pmi(neighbours)
    words = model.encoder.embeddings.word_embeddings.numpy()
    is_seen = association.sum(axis=1) > 0
    size = min(_CONTEXT_DIMENSIONS, words.shape[1] // 2, int(is_seen.sum()))
    if size < 2:
        return
    left, strengths, _ = randomized_svd(association[is_seen], size, random_state=0)
    vectors = left * np.sqrt(strengths)
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    length = words.std() * math.sqrt(words.shape[1])
    words[is_seen] *= math.sqrt(1 - _CONTEXT_SHARE)
    # In the last dimensions, since the positions' waves have the first.
    words[is_seen, -size:] += math.sqrt(_CONTEXT_SHARE) * length * vectors
    model.encoder.embeddings.word_embeddings.assign(words)


def _positive_pmi(neighbours: "sparse.csr_array") -> "sparse.csr_array":
    """For each token, how much likelier than chance each other is after it, and then before it."""
    from scipy import sparse

    pairs = sparse.hstack([neighbours, neighbours.T], "coo", dtype=np.float64)
    tokens, contexts = pairs.sum(axis=1), pairs.sum(axis=0) ** _CONTEXT_SMOOTHING
    by_chance = tokens[pairs.row] * contexts[pairs.col] / contexts.sum()
    pairs.data = np.maximum(np.log(pairs.data / by_chance), 0)
    return pairs.tocsr()


def _turn(angles: np.ndarray) -> np.ndarray:
    """The matrix that takes [sin x, cos x] to [sin (x + angles), cos (x + angles)]."""
    cosines, sines = np.diag(np.cos(angles)), np.diag(np.sin(angles))
    return np.block([[cosines, -sines], [sines, cosines]])


def _pass_values_on(block: Any, columns: int) -> None:
    """Scales up the first heads' values, which would otherwise be lost beside the residual."""
    value, output = block.attention.value.kernel, block.attention_output.projection.kernel
    values, outputs = value.numpy(), output.numpy()
    values[:, :columns] = _with_deviation(values[:, :columns], _VALUE_GAIN / math.sqrt(len(values)))
    outputs[:columns] = _with_deviation(outputs[:columns], _VALUE_GAIN / math.sqrt(columns))
    value.assign(values)
    output.assign(outputs)


def _with_deviation(weights: np.ndarray, deviation: float) -> np.ndarray:
    return np.asarray(weights * (deviation / weights.std()))


def _add(kernel: Any, square: np.ndarray, first_column: int) -> None:
    """Adds a matrix to a kernel's first rows."""
    weights = kernel.numpy()
    weights[: len(square), first_column : first_column + len(square)] += square
    kernel.assign(weights)
