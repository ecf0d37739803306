"""Carries a trained head's rows over to the labels of a new run."""

from collections.abc import Sequence

import numpy as np

from bert_tf.base.errors import name_some
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import names
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.checkpoints.source import ModelSource
from bert_tf.families.config import BertConfig, sinusoids

_log = get_logger(__name__)


def find_rows(
    source: ModelSource, stored_rows: int, labels: Sequence[str], wanted_rows: int
) -> dict[int, int]:
    """The stored row for each of the model's rows that has one.

    Rows go by their labels' names. They go by position only where one side has no names.
    """
    by_position = {row: row for row in range(wanted_rows)} if stored_rows == wanted_rows else {}
    stored = source.labels() or []
    if not labels or len(stored) != stored_rows:
        return by_position
    rows = _by_name(stored, labels)
    if rows or not by_position or not (_count_from_zero(stored) or _count_from_zero(labels)):
        return rows
    _log.warning(
        "%s was trained on the labels %s; they stand for %s here, in that order.",
        source.name,
        name_some(stored, 12),
        name_some(labels, 12),
    )
    return by_position


def _by_name(stored: Sequence[str], labels: Sequence[str]) -> dict[int, int]:
    """Case does not count, unless it tells two labels apart."""
    folded = [[label.casefold() for label in side] for side in (stored, labels)]
    if all(len(set(side)) == len(side) for side in folded):
        stored, labels = folded
    places = {label: row for row, label in enumerate(stored)}
    return {row: places[label] for row, label in enumerate(labels) if label in places}


def _count_from_zero(labels: Sequence[str]) -> bool:
    """As GLUE's files have them, in place of names."""
    return list(labels) == list(map(str, range(len(labels))))


# JOINED: Fits stored weights to a run: new tokens or positions, other layers, or a decoder.

_DROWNING = 8.0  # Applied twice, it leaves little of the residual beside the mean.
_CROSS_ATTENTION_GAINS = {"self/query": 0.7, "self/key": 0.7, "self/value": 1, "output/dense": 1}


def resize_weights(weights: names.Weights, plan: ModelPlan) -> names.Weights:
    config, weights = plan.config, dict(weights)
    for name, stored in weights.items():
        if plan.new_tokens and name.endswith((names.WORDS, names.WORD_BIAS)):
            weights[name] = _with_new_tokens(stored.astype(np.float32), plan)
        elif plan.adds_positions and name.endswith(names.POSITIONS):
            weights[name] = _with_new_positions(stored, config)
    if plan.kept_layers:
        weights = _with_only_layers(weights, plan.kept_layers)
    if plan.drops_dense_layers:
        weights = {n: array for n, array in weights.items() if not n.startswith(names.EMBEDDING)}
    if plan.adds_averaging_block:
        weights |= _averaging_block(config)
    if config.decoder_layers and names.DECODER + names.POSITIONS not in weights:
        weights |= _decoder_from_encoder(weights, config)
    return weights


def _with_only_layers(weights: names.Weights, layers: Sequence[int]) -> names.Weights:
    kept = {n: array for n, array in weights.items() if not n.startswith("bert/encoder/layer_")}
    for number, original in enumerate(layers):
        kept |= _moved_layer(weights, original, number)
    return kept


def _moved_layer(weights: names.Weights, original: int, number: int) -> names.Weights:
    old, new = f"bert/encoder/layer_{original}/", f"bert/encoder/layer_{number}/"
    return {
        name.replace(old, new): array for name, array in weights.items() if name.startswith(old)
    }


def _with_new_tokens(stored: np.ndarray, plan: ModelPlan) -> np.ndarray:
    """A new token starts as the mean of its former pieces."""
    new_rows = np.zeros((max(plan.config.vocab_size - len(stored), 0), *stored.shape[1:]), "f4")
    table = np.concatenate([stored, new_rows])
    for number, pieces in plan.new_tokens.items():
        table[number] = stored[pieces or slice(None)].mean(axis=0)
    return table


def _with_new_positions(stored: np.ndarray, config: BertConfig) -> np.ndarray:
    """Learned positions repeat."""
    if config.position_embeddings == "sinusoidal":
        return sinusoids(config.max_position_embeddings, config.hidden_size)
    unused, used = np.split(stored, [config.position_offset])
    return np.concatenate([unused, used[np.arange(config.usable_positions) % len(used)]])


def _decoder_from_encoder(weights: names.Weights, config: BertConfig) -> names.Weights:
    """After Rothe et al. (2020). A shallower decoder takes evenly spaced layers.

    Cross-attention's projections start as identities. A token then looks at similar source tokens
    and passes their vectors on, so the model need not learn from scratch to copy a word.
    """
    copies = {
        name: array
        for name, array in weights.items()
        if name.startswith(("bert/embeddings/", "cls/predictions/"))
        and not (name == names.WORDS and config.shares_embeddings)
    }
    layers = np.linspace(0, config.num_hidden_layers - 1, config.decoder_layers).round()
    for number, original in enumerate(layers.astype(int)):
        copies |= _moved_layer(weights, original, number)
        new = f"bert/encoder/layer_{number}/"
        for projection, gain in _CROSS_ATTENTION_GAINS.items():
            copies[f"{new}crossattention/{projection}/kernel"] = gain * np.eye(config.hidden_size)
    return {names.DECODER + name: array for name, array in copies.items()}


def _averaging_block(config: BertConfig) -> names.Weights:
    """A last block that turns each token's vector into the normalised mean of them all.

    Queries and keys of zero make its attention even, and its feed-forward layer adds nothing.
    """
    size, wide = config.hidden_size, config.intermediate_size
    kernels = {
        "attention/self/query": np.zeros((size, size)),
        "attention/self/key": np.zeros((size, size)),
        "attention/self/value": _DROWNING * np.eye(size),
        "attention/output/dense": _DROWNING * np.eye(size),
        "intermediate/dense": np.zeros((size, wide)),
        "output/dense": np.zeros((wide, size)),
    }
    block = {f"{name}/kernel": kernel for name, kernel in kernels.items()}
    block |= {f"{name}/bias": np.zeros(kernel.shape[1]) for name, kernel in kernels.items()}
    for norm in ("attention/output/LayerNorm", "output/LayerNorm"):
        block |= {f"{norm}/gamma": np.ones(size), f"{norm}/beta": np.zeros(size)}
    scope = f"bert/encoder/layer_{config.num_hidden_layers - 1}/"
    return {scope + name: array for name, array in block.items()}
