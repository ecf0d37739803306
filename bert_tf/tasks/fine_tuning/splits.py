"""Finds a run's training, dev and test data, and holds out or samples part of it."""

import dataclasses
import hashlib
import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bert_tf.data.examples import Examples, stratified_split
from bert_tf.data.rows import Rows, Source
from bert_tf.errors import UserError
from bert_tf.io import files
from bert_tf.logs import get_logger
from bert_tf.options import Patterns
from bert_tf.tasks.fine_tuning.options import FineTuningOptions

_log = get_logger(__name__)


@dataclasses.dataclass
class Splits:
    """Dev and test sets go by the suffix of their results."""

    train: Examples[Any] | None = None
    dev: dict[str, Examples[Any]] = dataclasses.field(default_factory=dict)
    test: dict[str, Examples[Any]] = dataclasses.field(default_factory=dict)

    @property
    def scores_test_set(self) -> bool:
        """Whether the examples to predict came with their labels, and serve as the dev set."""
        return "" in self.test and self.test[""] is self.dev.get("")


def one_source(options: FineTuningOptions, flag: str) -> Source:
    given = getattr(options, flag)
    if isinstance(given, Rows):
        return given
    first, *others = files.match_files(given, flag)
    if others:
        raise UserError(f"--{flag} takes one file, but {first} and {others[0]} both match.")
    check_not_a_result(first, options.folder, flag)
    return first


def check_not_a_result(source: Source, folder: Path, flag: str) -> None:
    among_results = isinstance(source, Path) and source.resolve().parent == folder.resolve()
    if among_results and re.match(r"(predictions|test_results)\.|mistakes(_.*)?\.csv", source.name):
        raise UserError(f"--{flag}: the results would overwrite {source}. Move or rename it.")


def sources_by_suffix(data: Patterns | Rows, flag: str) -> Mapping[str, Source]:
    """Several files go by their names, with as much of their paths as tells them apart."""
    if isinstance(data, Rows):
        return {"": data}
    paths = list(dict.fromkeys(files.match_all(data, flag)))
    if len(paths) == 1:
        return {"": paths[0]}
    for spellings in zip(*map(_spellings, paths), strict=True):
        if len(set(spellings)) == len(paths):
            return dict(zip(spellings, paths, strict=True))
    return {f"_{number}": path for number, path in enumerate(paths, 1)}


def _spellings(path: Path) -> list[str]:
    names = (path.stem, path.name, "_".join(path.parts[-2:]))
    return ["_" + "_".join(name.replace("=", " ").split()) for name in names]


def plan_hold_out(
    strata: Sequence[Hashable], options: FineTuningOptions, stored: Mapping[str, Any]
) -> dict[str, Any]:
    """What decides the split, to be saved with the model. `stored` are a trained one's settings."""
    fingerprint = hashlib.sha256(repr(strata).encode()).hexdigest()[:16]
    if not stored:
        count = max(round(len(strata) * options.held_out_share), 1)
        return {"seed": options.random_seed, "count": count, "labels": fingerprint}
    # Any other split would score rows that the model was trained on.
    if stored.get("held_out", {}).get("labels") != fingerprint:
        raise UserError(
            "The model's training held out no part of this --train_file. Give --dev_file."
        )
    return dict(stored["held_out"])


def hold_out(
    examples: Examples[Any], strata: Sequence[Hashable], plan: Mapping[str, Any]
) -> tuple[Examples[Any], Examples[Any]]:
    """The examples to train on, and the held-out ones."""
    # A class with one example cannot be learnt without it. Scores and tags are mostly single.
    are_classes = 2 * len(set(strata)) <= len(strata)
    held_out, rest = stratified_split(strata, plan["count"], plan["seed"], are_classes)
    if not rest:
        raise UserError("--train_file is too small to hold any out. Give --dev_fraction=0.")
    _log.info("No --dev_file: holding out %d of %d examples.", len(held_out), len(examples))
    return examples.take(rest), examples.take(held_out)


def sample(
    examples: Examples[Any], strata: Sequence[Hashable], count: int, seed: int
) -> Examples[Any]:
    if count >= len(examples):
        return examples
    _log.info("Training on %d of %d examples.", count, len(examples))
    return examples.take(stratified_split(strata, count, seed)[0])
