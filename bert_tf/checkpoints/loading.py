"""Puts stored weights into a model, and accounts for every one on either side."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf.checkpoints import google, hugging_face, names
from bert_tf.checkpoints.source import ModelSource
from bert_tf.errors import UserError, name_some
from bert_tf.logs import get_logger

_log = get_logger(__name__)


def read_weights(source: ModelSource, heads: Sequence[names.Head]) -> names.Weights:
    """`heads` are all that it may have."""
    if source.prefix:
        return google.read(source.prefix, lambda name: not names.is_training_state(name))
    # In transformers several heads are called "classifier": only the config tells them apart.
    config = source.head_config()
    named_first = sorted(heads, key=lambda head: not head.is_named_by(config))
    return hugging_face.read(source.folder, named_first)


def stored_step(source: ModelSource) -> int:
    """How many updates made these weights, if they say so."""
    if source.prefix:
        found = google.read(source.prefix, lambda name: name == names.STEP_NAME)
        return int(found.get(names.STEP_NAME, 0))
    return int(source.head_config().get(names.STEP_NAME, 0))


def check_fit(
    variables: Mapping[str, Any],
    weights: names.Weights,
    origin: str,
    new_head: names.Head | None = None,
) -> list[str]:
    """Every misfit is an error, except in a `new_head`. Returns the names that misfit there."""
    missing: list[str] = []
    new: list[str] = []
    misshapen = []
    for name, variable in variables.items():
        if name not in weights:
            (new if new_head and names.is_head(name) else missing).append(name)
        elif weights[name].shape != tuple(variable.shape):
            if new_head and name in new_head.labelled:
                new.append(name)
            else:
                stored, wanted = list(weights[name].shape), list(variable.shape)
                misshapen.append(f"{name} is {stored}, not {wanted}")
    problems = [f"it lacks {name_some(missing)}"] if missing else []
    problems += [name_some(misshapen)] if misshapen else []
    if problems:
        raise UserError(
            f"{origin} does not fit this model: {'; '.join(problems)}. "
            "Check that the config, the task and the checkpoint belong together."
        )
    return new


def warm_start(
    model: Any,
    head: names.Head,
    labels: Sequence[str],
    source: ModelSource,
    known_heads: Sequence[names.Head],
    quietly: bool = False,
) -> list[str]:
    """Loads weights only. Returns the names of those that keep their random start."""
    variables = names.named_variables(model, head)
    weights = read_weights(source, known_heads)
    new = check_fit(variables, weights, source.name, new_head=head)
    if labels and not set(new) & set(head.labelled):
        _match_labels(weights, head, source, labels)
    loaded = [name for name in variables if name not in new]
    assign({name: variables[name] for name in loaded}, weights, source.name)
    if quietly:
        return new

    _log.info("Loaded %d weights from %s.", len(loaded), source.name)
    unused = sorted(weights.keys() - set(loaded))
    if unused:
        level = logging.INFO if all(map(names.is_head, unused)) else logging.WARNING
        _log.log(level, "Not used by this model: %s.", name_some(unused, 7))
    if new:
        _log.info("New, with random values: %s.", name_some(new, 7))
    return new


def assign(variables: Mapping[str, Any], weights: names.Weights, origin: str) -> None:
    for name, variable in variables.items():
        if not np.isfinite(weights[name]).all():
            raise UserError(f"{origin}: {name} holds NaN or infinity. Use another checkpoint.")
        variable.assign(weights[name].astype(np.float32, copy=False))


def _match_labels(
    weights: names.Weights, head: names.Head, source: ModelSource, labels: Sequence[str]
) -> None:
    stored, wanted = source.labels() or list(labels), list(labels)
    if sorted(stored) != sorted(wanted):
        stored, wanted = ([label.lower() for label in each] for each in (stored, wanted))
    if sorted(stored) == sorted(wanted):
        for name in head.labelled:
            weights[name] = weights[name][[stored.index(label) for label in wanted]]
    else:
        _log.warning(
            "%s was trained on the labels %s; they stand for %s here, in that order.",
            source.name,
            ", ".join(stored),
            ", ".join(labels),
        )
