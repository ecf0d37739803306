"""Puts stored weights into a model, and accounts for every one on either side.

A warm start also resizes them: for new tokens, positions or labels, other layers, or a decoder.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import startup
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import hugging_face, names
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.checkpoints.source import ModelSource
from bert_tf.families.config import BertConfig
from bert_tf.families.family import Family
from bert_tf.families.positions import sinusoids

_log = get_logger(__name__)

_AVERAGING_GAIN = 8.0  # Applied twice, it leaves little of the residual beside the mean.
_CROSS_ATTENTION_GAINS = {"self/query": 0.7, "self/key": 0.7, "self/value": 1, "output/dense": 1}


def read_weights(source: ModelSource, known_heads: Sequence[names.Head]) -> names.Weights:
    """Reads a model's weights in either format, without what only its run needed."""

    def is_of_model(name: str) -> bool:
        return not (names.is_training_state(name) or name.startswith(names.OBJECTIVES))

    if source.prefix:
        return _read_google(source.prefix, is_of_model)
    # In transformers several heads are called "classifier": only the config tells them apart.
    config = source.head_config()
    named_first = sorted(known_heads, key=lambda head: not head.is_named_by(config))
    return hugging_face.read(source, named_first)


def stored_step(source: ModelSource) -> int:
    """How many updates made these weights, or 0 if they do not say."""
    if source.prefix:
        found = _read_google(source.prefix, lambda name: name == names.STEP_NAME)
        return int(found.get(names.STEP_NAME, 0))
    return int(source.head_config().get(names.STEP_NAME, 0))


def _read_google(prefix: Path, wanted: Callable[[str], bool]) -> names.Weights:
    startup.import_tensorflow()
    from bert_tf.checkpoints import google

    return google.read(prefix, wanted)


def check_weights(shapes: Mapping[str, Sequence[int]], weights: names.Weights, origin: str) -> None:
    """Raises unless `weights` has a finite array of each of these names and shapes."""
    missing = [name for name in shapes if name not in weights]
    misshapen = [
        f"{name} is {list(weights[name].shape)}, not {list(shape)}"
        for name, shape in shapes.items()
        if name in weights and weights[name].shape != tuple(shape)
    ]
    problems = [f"it lacks {name_some(missing)}"] if missing else []
    problems += [name_some(misshapen)] if misshapen else []
    if problems:
        raise UserError(
            f"{origin} does not fit this model: {'; '.join(problems)}. "
            "Check that the config, the task and the checkpoint belong together."
        )
    for name in shapes:
        if not np.isfinite(weights[name]).all():
            raise UserError(f"{origin}: {name} holds NaN or infinity. Use another checkpoint.")


def assign(variables: Mapping[str, Any], weights: names.Weights, origin: str) -> None:
    """Sets each variable to its array, which must be there, fit, and be finite."""
    check_weights({name: variable.shape for name, variable in variables.items()}, weights, origin)
    for name, variable in variables.items():
        variable.assign(weights[name].astype(np.float32, copy=False))


def warm_start(
    model: Any,
    head: names.Head,
    labels: Sequence[str],
    source: ModelSource,
    known_heads: Sequence[names.Head],
    quietly: bool = False,
    plan: ModelPlan | None = None,
) -> list[str]:
    """Loads a checkpoint that may lack the model's head, resized to the `plan` if there is one.

    Returns the names of the weights that stay random, in whole or in part.
    """
    variables, weights = model.named_variables(), read_weights(source, known_heads)
    spare_bias = weights.pop(names.SPARE_BIAS, None)
    if spare_bias is not None and not weights[names.WORD_BIAS].any():
        weights[names.WORD_BIAS] = spare_bias  # The trained one is the better start.
    if plan:
        weights = _resize_weights(weights, plan)
    unused = sorted(weights.keys() - variables.keys())
    labelled = {name: variables[name] for name in head.labelled}
    new_labels = _arrange_label_rows(weights, labelled, source, labels)
    new = [name for name in variables if name not in weights and names.is_head(name)]
    assign({name: variables[name] for name in variables if name not in new}, weights, source.name)
    if not quietly:
        _log.info("Loaded %d weights from %s.", len(variables) - len(new), source.name)
        _report_unused(unused, known_heads)
        _report_new(new, list(variables), model.config.family)
        if new_labels:
            _log.info("The head keeps its known labels' rows. New: %s.", name_some(new_labels, 12))
    return [*new, *head.labelled] if new_labels else new


def _report_unused(unused: Sequence[str], known_heads: Sequence[names.Head]) -> None:
    """Logs the stored weights that are left behind, but for the pre-training heads: no news."""
    expected = set(names.PRETRAINING.names)
    if names.DECODER + names.POSITIONS in unused:
        _log.info("Its decoder is not used by this model.")
        expected |= {name for name in unused if name.startswith(names.DECODER)}
    if others := [name for name in unused if name not in expected]:
        of_heads = {name for head in known_heads for name in head.names}
        level = logging.INFO if of_heads.issuperset(others) else logging.WARNING
        _log.log(level, "Not used by this model: %s.", name_some(others, 7))


def _report_new(new: Sequence[str], all_names: Sequence[str], family: Family) -> None:
    """Logs what starts from random weights, but for what the family never pre-trains."""
    no_head: tuple[str, ...] = ("bert/", f"{names.DECODER}bert/")
    if not family.has_next_sentence:
        no_head += (names.NEXT_SENTENCE,)
    is_new = [name in new for name in all_names if not name.startswith(no_head)]
    if any(is_new):
        part = "A new head" if all(is_new) else "Part of the head"
        _log.info("%s starts from random weights.", part)
    if any("/crossattention/" in name for name in new):
        _log.info("The decoder starts as a copy of the encoder, with new cross-attention.")
    elif family.has_next_sentence and any(name.startswith(names.POOLER) for name in new):
        _log.info("The pooler starts from random weights.")


def _resize_weights(weights: names.Weights, plan: ModelPlan) -> names.Weights:
    """Adds to the starting model's weights, and takes from them, all that the plan says."""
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
        weights |= _averaging_layer(config)
    if config.decoder_layers and names.DECODER + names.POSITIONS not in weights:
        weights |= _decoder_from_encoder(weights, config)
    return weights


def _with_only_layers(weights: names.Weights, layers: Sequence[int]) -> names.Weights:
    """Keeps these of the encoder's layers, and numbers them from 0."""
    kept = {n: array for n, array in weights.items() if not n.startswith("bert/encoder/layer_")}
    for number, original in enumerate(layers):
        kept |= _moved_layer(weights, original, number)
    return kept


def _moved_layer(weights: names.Weights, original: int, number: int) -> names.Weights:
    old, new = f"bert/encoder/layer_{original}/", f"bert/encoder/layer_{number}/"
    return {name.replace(old, new): weights[name] for name in weights if name.startswith(old)}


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


def _arrange_label_rows(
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
    """Maps each of the head's rows to its stored row, if it has one.

    Rows go by their labels' names. They go by position only where one side has no names, or counts
    from zero in their place, as GLUE's files do.
    """
    by_position = {row: row for row in range(wanted_rows)} if stored_rows == wanted_rows else {}
    stored = source.labels() or []
    if not labels or len(stored) != stored_rows:
        return by_position
    # Case does not count, unless it tells two labels apart.
    old, new = ([label.casefold() for label in side] for side in (stored, labels))
    if len(set(old)) < len(old) or len(set(new)) < len(new):
        old, new = list(stored), list(labels)
    row_of = {label: row for row, label in enumerate(old)}
    rows = {row: row_of[label] for row, label in enumerate(new) if label in row_of}
    numbers = list(map(str, range(stored_rows)))
    if rows or not by_position or numbers not in (stored, list(labels)):
        return rows
    _log.warning(
        "%s was trained on the labels %s; they stand for %s here, in that order.",
        source.name,
        name_some(stored, 12),
        name_some(labels, 12),
    )
    return by_position
