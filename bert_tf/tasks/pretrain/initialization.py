"""Initial weights with which a new model learns from its first steps.

From random weights, a small BERT stalls for thousands of steps before any head finds the tokens
beside a masked one. Only initial values change here, so the result is an ordinary BERT.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.families import positions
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
# A family's own waves are no faster than 1, so a neighbour needs more to stand out from the next.
_OWN_WAVES_LOGIT = 24.0
_CONSTANT = 0.3  # A rotary model has no biases, so its words have this in their first dimension.
_OFFSETS = (-1, 1)
# How much of its input each projection after the attention weights passes on.
_VALUE_GAIN = 0.7

_CONTEXT_DIMENSIONS = 64
_CONTEXT_SHARE = 0.9  # Of a word vector's variance. The rest stays random.
_CONTEXT_SMOOTHING = 0.75


def can_attend_to_neighbours(config: BertConfig) -> bool:
    """Whether waves of the positions can reach a model's attention as they are."""
    has_table = config.family.has_positions and not config.projects_embeddings
    return has_table or config.family.attention in _BY_OWN_WAVES


def attend_to_neighbours(model: Any) -> None:
    """Makes one head in each layer of a new model look back, and another ahead."""
    config: BertConfig = model.config
    if min(config.head_size // 2, config.hidden_size // 8) < 1 or not config.initializer_range:
        raise UserError(
            "This config is too narrow for --initialization=neighbours, or its initializer_range "
            "is 0. Give --initialization=original."
        )
    words = model.encoder.embeddings.word_embeddings
    words.assign(_with_deviation(words.numpy(), _WORD_NORM / math.sqrt(config.hidden_size)))
    offsets = _OFFSETS[: config.num_attention_heads]
    _BY_OWN_WAVES.get(config.family.attention, _aim_by_table)(model.encoder, offsets)
    for block in model.encoder.blocks:
        _pass_values_on(block, len(offsets) * config.head_size)
    if not config.family.pools_tokens:  # A classifier would otherwise start on a faint signal.
        pooler = model.encoder.pooler.projection.kernel
        pooler.assign(_with_deviation(pooler.numpy(), 1 / math.sqrt(config.hidden_size)))


def _aim_by_table(encoder: Any, offsets: Sequence[int]) -> None:
    """Puts waves into the table of positions. Keys read them, and queries read them turned."""
    config, embeddings = encoder.config, encoder.embeddings
    # The waves fit into a head, and into a quarter of a vector.
    waves = min(_MOST_FREQUENCIES, config.head_size // 2, config.hidden_size // 8)
    frequencies, size = np.geomspace(_SLOWEST, _FASTEST, waves), 2 * waves
    angles = np.outer(np.arange(config.max_position_embeddings), frequencies)
    table = embeddings.position_embeddings.numpy()
    table[:, :size] = np.hstack([np.sin(angles), np.cos(angles)])
    table[:, :size] *= _WAVE_NORM / math.sqrt(waves)
    table[config.position_offset, :size] = 0  # So [CLS] looks at all tokens alike.
    embeddings.position_embeddings.assign(table)

    # A wave's squared length after LayerNorm, which is its product with itself in attention.
    tables = [embeddings.word_embeddings.numpy(), table]
    if config.family.has_segments:
        tables.append(embeddings.segment_embeddings.numpy())
    variance = sum(np.mean(each**2) for each in tables)
    gain = math.sqrt(_NEIGHBOUR_LOGIT * math.sqrt(config.head_size) * variance / _WAVE_NORM**2)
    for block in encoder.blocks:
        for head, offset in enumerate(offsets):
            column = head * config.head_size
            _add(block.attention.key.kernel, gain * np.eye(size), column)
            _add(block.attention.query.kernel, gain * _turn(frequencies * offset), column)


def _aim_by_rotation(encoder: Any, offsets: Sequence[int]) -> None:
    """Gives all tokens the same keys and queries, which the layers then turn by the position."""
    config, words = encoder.config, encoder.embeddings.word_embeddings
    words.assign(np.pad(words.numpy()[:, 1:], [(0, 0), (1, 0)], constant_values=_CONSTANT))
    normalized = _CONSTANT / words.numpy().std()
    for block in encoder.blocks:
        frequencies = positions.frequencies(config.head_size, config.rope_theta(block.depth))
        amplitudes = _amplitudes(frequencies, config) / normalized
        for head, offset in enumerate(offsets):
            for start, angles in ((0, frequencies * offset), (config.hidden_size, 0)):
                wave = np.hstack([amplitudes * np.cos(angles), amplitudes * np.sin(angles)])
                _add(
                    block.attention.query_key_value.kernel,
                    wave[None],
                    start + head * config.head_size,
                )


def _aim_by_distance(encoder: Any, offsets: Sequence[int]) -> None:
    """Has each head read some waves of the distance, and its bias match those of its offset."""
    config, half = encoder.config, encoder.config.head_size // 2
    all_frequencies = positions.frequencies(config.hidden_size)
    chosen = np.arange(half) * config.num_attention_heads
    frequencies = all_frequencies[chosen]
    amplitudes = np.tile(_amplitudes(frequencies, config), 2)
    reading = np.eye(config.hidden_size)[:, np.hstack([chosen, chosen + len(all_frequencies)])]
    for block in encoder.blocks:
        bias = block.attention.position_bias.numpy()
        for head, offset in enumerate(offsets):
            column, angles = head * config.head_size, frequencies * -offset
            _add(block.attention.position.kernel, reading * amplitudes, column)
            bias[column : column + 2 * half] += amplitudes * np.hstack(
                [np.sin(angles), np.cos(angles)]
            )
        block.attention.position_bias.assign(bias)


_BY_OWN_WAVES = {"rotary": _aim_by_rotation, "relative": _aim_by_distance}


def _amplitudes(frequencies: np.ndarray, config: BertConfig) -> np.ndarray:
    """Shares the logit among a head's waves, but for those too slow to tell neighbours apart."""
    is_fast = frequencies > _SLOWEST / 2
    return np.sqrt(is_fast * _OWN_WAVES_LOGIT * math.sqrt(config.head_size) / is_fast.sum())


def embed_by_context(model: Any, contexts: Sequence["sparse.csr_array"]) -> None:
    """Starts words near those that have the same contexts (Levy and Goldberg 2014).

    Each table of counts [vocabulary, contexts] gets dimensions of its own.
    """
    words = model.encoder.embeddings.word_embeddings.numpy()
    is_seen = contexts[0].sum(axis=1) > 0
    room = 3 * words.shape[1] // 4  # The positions' waves have the first quarter.
    size = min(_CONTEXT_DIMENSIONS, room // len(contexts), int(is_seen.sum()))
    if size < 2:
        return
    vectors = np.hstack([_unit_vectors(counts[is_seen], size) for counts in contexts])
    common = words.mean(axis=0)
    length = (words - common).std() * math.sqrt(words.shape[1] / len(contexts))
    words[is_seen] = common + (words[is_seen] - common) * math.sqrt(1 - _CONTEXT_SHARE)
    words[is_seen, -vectors.shape[1] :] += math.sqrt(_CONTEXT_SHARE) * length * vectors
    model.encoder.embeddings.word_embeddings.assign(words)


def _unit_vectors(counts: "sparse.csr_array", size: int) -> np.ndarray:
    """Factorises how much likelier than chance each token is in each context: its positive PMI."""
    from sklearn.utils.extmath import randomized_svd

    pairs = counts.tocoo()
    tokens, contexts = pairs.sum(axis=1), pairs.sum(axis=0) ** _CONTEXT_SMOOTHING
    by_chance = tokens[pairs.row] * contexts[pairs.col] / contexts.sum()
    pairs.data = np.maximum(np.log(pairs.data / by_chance), 0).astype(np.float32)
    left, strengths, _ = randomized_svd(pairs.tocsr(), size, random_state=0)
    vectors = left * np.sqrt(strengths)
    vectors -= vectors.mean(axis=0)
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12))


def _turn(angles: np.ndarray) -> np.ndarray:
    """The matrix that takes [sin x, cos x] to [sin (x + angles), cos (x + angles)]."""
    cosines, sines = np.diag(np.cos(angles)), np.diag(np.sin(angles))
    return np.block([[cosines, -sines], [sines, cosines]])


def _pass_values_on(block: Any, columns: int) -> None:
    """Scales up the first heads' values, which would otherwise be lost beside the residual."""
    attention, output = block.attention, block.attention_output.projection.kernel
    value = (getattr(attention, "query_key_value", None) or attention.value).kernel
    values, outputs = value.numpy(), output.numpy()
    own = values[:, -len(values) :][:, :columns]  # In a joined kernel, the values come last.
    own[:] = _with_deviation(own, _VALUE_GAIN / math.sqrt(len(values)))
    outputs[:columns] = _with_deviation(outputs[:columns], _VALUE_GAIN / math.sqrt(columns))
    value.assign(values)
    output.assign(outputs)


def _with_deviation(weights: np.ndarray, deviation: float) -> np.ndarray:
    return np.asarray(weights * (deviation / weights.std()))


def _add(kernel: Any, matrix: np.ndarray, first_column: int) -> None:
    """Adds a matrix to a kernel's first rows."""
    weights, (rows, columns) = kernel.numpy(), matrix.shape
    weights[:rows, first_column : first_column + columns] += matrix
    kernel.assign(weights)
