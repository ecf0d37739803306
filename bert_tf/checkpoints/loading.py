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

_log = get_logger(__name__)

_PRETRAINING_HEADS = ("cls/predictions/", names.NEXT_SENTENCE)


def read_weights(source: ModelSource, heads: Sequence[names.Head]) -> names.Weights:
    """`heads` are all that it may have."""
    if source.prefix:
        return google.read(source.prefix, lambda name: not names.is_training_state(name))
    # In transformers several heads are called "classifier": only the config tells them apart.
    config = source.head_config()
    named_first = sorted(heads, key=lambda head: not head.is_named_by(config))
    return hugging_face.read(source, named_first)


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
    may_lack_head: bool = False,
) -> list[str]:
    """Every misfit is an error, unless it `may_lack_head`. Returns the names that it lacks."""
    missing: list[str] = []
    new: list[str] = []
    misshapen = []
    for name, variable in variables.items():
        if name not in weights:
            (new if may_lack_head and names.is_head(name) else missing).append(name)
        elif weights[name].shape != tuple(variable.shape):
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
    plan: ModelPlan | None = None,
) -> list[str]:
    """Loads weights only. Returns the names of those that stay random, in whole or in part.

    They get the new tokens and positions of a `plan`.
    """
    variables = names.named_variables(model, head)
    weights = read_weights(source, known_heads)
    if plan:
        weights = resizing.resize_weights(weights, plan)
    unused = sorted(weights.keys() - variables.keys())
    new_labels = _arrange_rows(weights, variables, head, source, labels)
    new = check_fit(variables, weights, source.name, may_lack_head=True)
    loaded = [name for name in variables if name not in new]
    assign({name: variables[name] for name in loaded}, weights, source.name)
    if not quietly:
        _log.info("Loaded %d weights from %s.", len(loaded), source.name)
        _report_unused(unused, known_heads)
        _report_new(new, head, model.config.model_type == "bert")
        if new_labels:
            _log.info("The head keeps its known labels' rows. New: %s.", name_some(new_labels, 12))
    return [*new, *head.labelled] if new_labels else new


def _arrange_rows(
    weights: names.Weights,
    variables: Mapping[str, Any],
    head: names.Head,
    source: ModelSource,
    labels: Sequence[str],
) -> list[str]:
    """Gives the stored head the model's rows, and returns the labels whose rows are new.

    A head that has none of those rows is taken out of `weights`.
    """
    stored = {name: weights.pop(name) for name in head.labelled if name in weights}
    sizes = {array.shape[:1] for array in stored.values()}
    if len(sizes) != 1 or any(w.shape[1:] != variables[n].shape[1:] for n, w in stored.items()):
        return []
    first = next(iter(stored))
    rows = resizing.find_rows(source, len(stored[first]), labels, variables[first].shape[0])
    if not rows:
        return []
    for name, array in stored.items():
        weights[name] = np.array(variables[name].numpy())
        weights[name][list(rows)] = array[list(rows.values())]
    return [label for row, label in enumerate(labels) if row not in rows]


def _report_unused(unused: Sequence[str], known_heads: Sequence[names.Head]) -> None:
    """Fine-tuning always leaves the pre-training heads behind, so they are no news."""
    of_heads = {name.google for head in known_heads for name in head.names}
    expected = {name for name in of_heads if name.startswith(_PRETRAINING_HEADS)}
    if names.DECODER + names.POSITIONS in unused:
        _log.info("Its decoder is not used by this model.")
        expected |= {name for name in unused if name.startswith(names.DECODER)}
    if others := [name for name in unused if name not in expected]:
        level = logging.INFO if of_heads.issuperset(others) else logging.WARNING
        _log.log(level, "Not used by this model: %s.", name_some(others, 7))


def _report_new(new: Sequence[str], head: names.Head, is_bert: bool) -> None:
    """Only BERT comes with a trained pooler and a next-sentence head."""
    own = [n for n in head.names if is_bert or not n.google.startswith(names.NEXT_SENTENCE)]
    is_new = [name.google in new for name in own]
    if any(is_new):
        part = "A new head" if all(is_new) else "Part of the head"
        _log.info("%s starts from random weights.", part)
    if any("/crossattention/" in name for name in new):
        _log.info("The decoder starts as a copy of the encoder, with new cross-attention.")
    elif any(name.startswith(names.POOLER) for name in new) and is_bert:
        _log.info("The pooler starts from random weights.")


def assign(variables: Mapping[str, Any], weights: names.Weights, origin: str) -> None:
    for name, variable in variables.items():
        if not np.isfinite(weights[name]).all():
            raise UserError(f"{origin}: {name} holds NaN or infinity. Use another checkpoint.")
        variable.assign(weights[name].astype(np.float32, copy=False))
