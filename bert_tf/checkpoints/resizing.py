"""Fits stored weights to a run: new tokens, positions or labels, other layers, or a decoder."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf.base.errors import name_some
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import names
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.checkpoints.source import ModelSource
from bert_tf.families.config import BertConfig, sinusoids

_log = get_logger(__name__)

_AVERAGING_GAIN = 8.0  # Applied twice, it leaves little of the residual beside the mean.
_CROSS_ATTENTION_GAINS = {"self/query": 0.7, "self/key": 0.7, "self/value": 1, "output/dense": 1}


def resize_weights(weights: names.Weights, plan: ModelPlan) -> names.Weights:
    """The starting model's weights, with all that the plan adds to it or takes from it."""
    config, weights = plan.config, dict(weights)
    for name, stored in weights.items():
        if plan.new_tokens and name.endswith((names.WORDS, names.WORD_BIAS)):
            weights[name] = _with_new_tokens(stored.astype(np.float32), plan)
        elif plan.adds_positions and name.endswith(names.POSITIONS):
            weights[name] = _with_new_positions(stored, config)
    if plan.kept_layers and not config.family.shares_layers:
        weights = _with_only_layers(weights, plan.kept_layers)
    if plan.drops_dense_layers:
        weights = {n: array for n, array in weights.items() if not n.startswith(names.EMBEDDING)}
    if plan.adds_averaging_block:
        weights |= _averaging_layer(config)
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
    """Starts each new token's row as the mean of its former pieces' rows."""
    new_rows = np.zeros((max(plan.config.vocab_size - len(stored), 0), *stored.shape[1:]), "f4")
    table = np.concatenate([stored, new_rows])
    for number, pieces in plan.new_tokens.items():
        table[number] = stored[pieces or slice(None)].mean(axis=0)
    return table


def _with_new_positions(stored: np.ndarray, config: BertConfig) -> np.ndarray:
    """Extends the table of positions. Learned ones repeat."""
    if config.position_embeddings == "sinusoidal":
        return sinusoids(config.max_position_embeddings, config.hidden_size)
    unused, used = np.split(stored, [config.position_offset])
    return np.concatenate([unused, used[np.arange(config.usable_positions) % len(used)]])


def _decoder_from_encoder(weights: names.Weights, config: BertConfig) -> names.Weights:
    """Copies evenly spaced layers of the encoder into a decoder, after Rothe et al. (2020).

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


def _averaging_layer(config: BertConfig) -> names.Weights:
    """A last layer that turns each token's vector into the normalised mean of them all.

    Queries and keys of zero make its attention even, and its feed-forward layer adds nothing.
    `BertConfig.with_averaging_layer` makes room for it.
    """
    size, wide = config.hidden_size, config.intermediate_size
    kernels = {
        "attention/self/query": np.zeros((size, size)),
        "attention/self/key": np.zeros((size, size)),
        "attention/self/value": _AVERAGING_GAIN * np.eye(size),
        "attention/output/dense": _AVERAGING_GAIN * np.eye(size),
        "intermediate/dense": np.zeros((size, wide)),
        "output/dense": np.zeros((wide, size)),
    }
    layer = {f"{name}/kernel": kernel for name, kernel in kernels.items()}
    layer |= {f"{name}/bias": np.zeros(kernel.shape[1]) for name, kernel in kernels.items()}
    for norm in ("attention/output/LayerNorm", "output/LayerNorm"):
        layer |= {f"{norm}/gamma": np.ones(size), f"{norm}/beta": np.zeros(size)}
    scope = f"bert/encoder/layer_{config.num_hidden_layers - 1}/"
    return {scope + name: array for name, array in layer.items()}


def arrange_label_rows(
    weights: names.Weights, head: Mapping[str, Any], source: ModelSource, labels: Sequence[str]
) -> list[str]:
    """Gives a stored head the rows of these labels, and returns the labels whose rows are new.

    `head` has the model's variables with a row for each label. A stored head that has none of
    those rows is taken out of `weights`.
    """
    stored = {name: weights.pop(name) for name in head if name in weights}
    sizes = {array.shape[:1] for array in stored.values()}
    if len(sizes) != 1 or any(w.shape[1:] != head[n].shape[1:] for n, w in stored.items()):
        return []
    first = next(iter(stored))
    rows = _find_rows(source, len(stored[first]), labels, head[first].shape[0])
    if not rows:
        return []
    for name, array in stored.items():
        weights[name] = np.array(head[name].numpy())
        weights[name][list(rows)] = array[list(rows.values())]
    return [label for row, label in enumerate(labels) if row not in rows]


def _find_rows(
    source: ModelSource, stored_rows: int, labels: Sequence[str], wanted_rows: int
) -> dict[int, int]:
    """The stored row for each of the model's rows that has one.

    Rows go by their labels' names. They go by position only where one side has no names, or counts
    from zero in their place, as GLUE's files do.
    """
    by_position = {row: row for row in range(wanted_rows)} if stored_rows == wanted_rows else {}
    stored = source.labels() or []
    if not labels or len(stored) != stored_rows:
        return by_position
    rows, numbers = _rows_by_name(stored, labels), list(map(str, range(stored_rows)))
    if rows or not by_position or numbers not in (stored, list(labels)):
        return rows
    _log.warning(
        "%s was trained on the labels %s; they stand for %s here, in that order.",
        source.name,
        name_some(stored, 12),
        name_some(labels, 12),
    )
    return by_position


def _rows_by_name(stored: Sequence[str], labels: Sequence[str]) -> dict[int, int]:
    """Matches labels whatever their case, unless case tells two of them apart."""
    folded = [[label.casefold() for label in side] for side in (stored, labels)]
    if all(len(set(side)) == len(side) for side in folded):
        stored, labels = folded
    stored_rows = {label: row for row, label in enumerate(stored)}
    return {row: stored_rows[label] for row, label in enumerate(labels) if label in stored_rows}
