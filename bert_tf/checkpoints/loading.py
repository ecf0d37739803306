"""Puts stored weights into a model, and accounts for every one on either side."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import google, hugging_face, names, resizing
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.checkpoints.source import ModelSource
from bert_tf.families.family import Family

_log = get_logger(__name__)


def read_weights(source: ModelSource, known_heads: Sequence[names.Head]) -> names.Weights:
    """Reads a model's weights in either format, without what only its run needed."""

    def is_of_model(name: str) -> bool:
        return not (names.is_training_state(name) or name.startswith(names.OBJECTIVES))

    if source.prefix:
        return google.read(source.prefix, is_of_model)
    # In transformers several heads are called "classifier": only the config tells them apart.
    config = source.head_config()
    named_first = sorted(known_heads, key=lambda head: not head.is_named_by(config))
    return hugging_face.read(source, named_first)


def stored_step(source: ModelSource) -> int:
    """How many updates made these weights, or 0 if they do not say."""
    if source.prefix:
        found = google.read(source.prefix, lambda name: name == names.STEP_NAME)
        return int(found.get(names.STEP_NAME, 0))
    return int(source.head_config().get(names.STEP_NAME, 0))


def check_fit(variables: Mapping[str, Any], weights: names.Weights, origin: str) -> None:
    """Raises unless `weights` has an array of the right shape for each variable."""
    missing = [name for name in variables if name not in weights]
    misshapen = [
        f"{name} is {list(weights[name].shape)}, not {list(variable.shape)}"
        for name, variable in variables.items()
        if name in weights and weights[name].shape != tuple(variable.shape)
    ]
    problems = [f"it lacks {name_some(missing)}"] if missing else []
    problems += [name_some(misshapen)] if misshapen else []
    if problems:
        raise UserError(
            f"{origin} does not fit this model: {'; '.join(problems)}. "
            "Check that the config, the task and the checkpoint belong together."
        )


def assign(variables: Mapping[str, Any], weights: names.Weights, origin: str) -> None:
    """Sets each variable to its array, which must be there, fit, and be finite."""
    check_fit(variables, weights, origin)
    for name, variable in variables.items():
        if not np.isfinite(weights[name]).all():
            raise UserError(f"{origin}: {name} holds NaN or infinity. Use another checkpoint.")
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
    if plan:
        weights = resizing.resize_weights(weights, plan)
    unused = sorted(weights.keys() - variables.keys())
    labelled = {name: variables[name] for name in head.labelled}
    new_labels = resizing.arrange_label_rows(weights, labelled, source, labels)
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
