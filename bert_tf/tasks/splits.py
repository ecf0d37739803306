"""Finds a run's training, dev and test data, and holds out or samples part of it.

Splits are seeded and stratified, and equal texts stay on one side of them.
"""

import dataclasses
import hashlib
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, Literal, Protocol, Self

import numpy as np
from more_itertools import map_reduce

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Patterns
from bert_tf.formats.sources import Examples, Rows, Source, one_source
from bert_tf.tasks.options import FineTuningOptions

_log = get_logger(__name__)

Role = Literal["train", "dev", "test"]

_FEW_TEXTS = 10


class Splitter(Protocol):
    """What a split needs to know of a task's examples. `FineTuning` has it."""

    def stratum(self, example: Any) -> Hashable: ...

    def texts_of(self, example: Any) -> Sequence[str]: ...


@dataclasses.dataclass(frozen=True)
class Splits:
    """A run's examples. Dev and test sets go by the suffix of their results.

    `seen` counts a dev set's examples whose texts are also trained on, where that is known.
    """

    train: Examples[Any] | None = None
    dev: Mapping[str, Examples[Any]] = dataclasses.field(default_factory=dict)
    test: Mapping[str, Examples[Any]] = dataclasses.field(default_factory=dict)
    seen: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def with_seen(self, splitter: Splitter, trained_on: Set[str]) -> Self:
        """Counts the dev examples whose `text_key` is among those `trained_on`, and warns."""
        seen = {}
        for suffix, dev in self.dev.items():
            seen[suffix] = sum(key in trained_on for key in text_keys(splitter, dev))
            if seen[suffix]:
                _log.warning(
                    "%s of the %s examples to score from %s are also trained on, so their scores "
                    "overstate how the model does on new texts.",
                    f"{seen[suffix]:,}",
                    f"{len(dev):,}",
                    dev.source,
                )
        return self.replace(seen=seen)

    @property
    def scores_test_set(self) -> bool:
        """Whether the examples to predict came with their labels, and serve as the dev set."""
        return "" in self.test and self.test[""] is self.dev.get("")


@dataclasses.dataclass(frozen=True)
class Sources:
    """The files, or rows in memory, that a run's `Splits` are read from."""

    train: Source | None = None
    dev: Mapping[str, Source] = dataclasses.field(default_factory=dict)
    test: Source | None = None

    @classmethod
    def of(cls, options: FineTuningOptions) -> Self:
        """Finds those that the run's actions need."""
        train, dev, test = options.train_file, options.dev_file, options.test_data
        needs_train = options.do_train or (options.evaluates and options.held_out_share)
        return cls(
            one_source(train, "train_file") if train and needs_train else None,
            sources_by_suffix(dev, "dev_file") if dev and options.evaluates else {},
            one_source(test, options.test_flag) if test and options.do_predict else None,
        )

    def read(self, read_one: Callable[[Source, Role], Examples[Any]]) -> Splits:
        """Reads them all, the training data first. Test data needs no labels."""
        return Splits(
            read_one(self.train, "train") if self.train else None,
            {suffix: read_one(source, "dev") for suffix, source in self.dev.items()},
            {"": read_one(self.test, "test")} if self.test else {},
        )


def sources_by_suffix(data: Patterns | Rows, flag: str) -> Mapping[str, Source]:
    """Finds the dev sets. Several go by as much of their paths as tells them apart."""
    if isinstance(data, Rows):
        return {"": data}
    paths = list(dict.fromkeys(files.match_all(data, flag)))
    if len(paths) == 1:
        return {"": paths[0]}
    for suffixes in zip(*map(_possible_suffixes, paths), strict=True):
        if len(set(suffixes)) == len(paths):
            return dict(zip(suffixes, paths, strict=True))
    return {f"_{number}": path for number, path in enumerate(paths, 1)}


def _possible_suffixes(path: Path) -> list[str]:
    names = (path.stem, path.name, "_".join(path.parts[-2:]))
    return ["_" + "_".join(name.replace("=", " ").split()) for name in names]


def text_key(texts: Iterable[str]) -> str:
    """Makes a key that equal examples share, whatever their case, spacing or a pair's order."""
    folded = (unicodedata.normalize("NFKC", text).casefold() for text in texts)
    return "\t".join(sorted("".join(text.split()) for text in folded))


def text_keys(splitter: Splitter, examples: Examples[Any]) -> list[str]:
    return [text_key(splitter.texts_of(example)) for example in examples.items]


def plan_hold_out(
    splitter: Splitter, examples: Examples[Any], options: FineTuningOptions
) -> dict[str, Any]:
    """Returns all that decides a split, to be saved with the model.

    A run that an early release began splits by rows, and its plan has no `texts`.
    """
    count = max(round(len(examples) * options.held_out_share), 1)
    fingerprints = _fingerprints(splitter, examples)
    if not options.splits_by_text:
        del fingerprints["texts"]
    return {"seed": options.split_seed, "count": count, **fingerprints}


def stored_plan(
    splitter: Splitter, examples: Examples[Any], settings: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Returns the plan in a trained model's `settings`, if it was made for these very examples."""
    plan, found = settings.get("held_out"), _fingerprints(splitter, examples)
    return dict(plan) if plan and all(plan.get(k, found[k]) == found[k] for k in found) else None


def _fingerprints(splitter: Splitter, examples: Examples[Any]) -> dict[str, str]:
    """Hashes the labels and the texts. Models store these, so a stratum's `repr` must stay."""
    strata = list(map(splitter.stratum, examples.items))
    facts = {"labels": strata, "texts": text_keys(splitter, examples)}
    return {name: hashlib.sha256(repr(v).encode()).hexdigest()[:16] for name, v in facts.items()}


def hold_out(
    splitter: Splitter, examples: Examples[Any], plan: Mapping[str, Any], options: FineTuningOptions
) -> tuple[Examples[Any], Examples[Any]]:
    """Returns the examples to train on, and the held-out ones."""
    strata = list(map(splitter.stratum, examples.items))
    keys = text_keys(splitter, examples) if "texts" in plan else range(len(examples))
    held_out, rest = grouped_split(strata, keys, plan["count"], plan["seed"])
    is_asked_for = "dev_fraction" in options.given or not options.do_train
    if not rest or ((is_asked_for or options.eval_every_steps) and not held_out):
        raise UserError(
            "--train_file is too small to hold any distinct text out. Give --dev_file, or "
            "--dev_fraction=0."
        )
    if held_out:
        _log.info("No --dev_file: holding out %d of %d examples.", len(held_out), len(examples))
    else:
        _log.warning("--train_file has too few distinct texts to hold any out. Nothing is scored.")
    return examples.take(rest), examples.take(held_out)


def sample(splitter: Splitter, examples: Examples[Any], count: int, seed: int) -> Examples[Any]:
    """Returns at most `count` of the examples."""
    if count >= len(examples):
        return examples
    _log.info("Training on %d of %d examples.", count, len(examples))
    chosen, _ = stratified_split(list(map(splitter.stratum, examples.items)), count, seed)
    return examples.take(chosen)


def stratified_split(
    strata: Sequence[Hashable], count: int, seed: int, keep_singles: bool = False
) -> tuple[list[int], list[int]]:
    """Returns `count` indexes, with each stratum in its share, and the others; both in order.

    Sorted by stratum and then at random, examples are taken at even intervals. That serves
    scores as well as classes. With `keep_singles` a stratum's only example is never taken.
    """
    rng = np.random.default_rng([seed, len(strata)])
    numbers = {stratum: n for n, stratum in enumerate(sorted(set(strata)))}  # type: ignore[type-var]
    ranks = np.array([numbers[stratum] for stratum in strata])
    order = np.lexsort((rng.random(len(ranks)), ranks))
    if keep_singles:
        order = order[np.bincount(ranks)[ranks[order]] > 1]
    count = min(count, len(order))
    places = ((np.arange(count) + rng.random()) * len(order) / max(count, 1)).astype(int)
    taken = np.isin(np.arange(len(ranks)), order[places])
    return np.flatnonzero(taken).tolist(), np.flatnonzero(~taken).tolist()


def grouped_split(
    strata: Sequence[Hashable], keys: Sequence[Hashable], count: int, seed: int
) -> tuple[list[int], list[int]]:
    """Splits as `stratified_split` does, but keeps equal `keys` together, so `count` is rough."""
    by_key: dict[Hashable, list[int]] = {}
    for index, key in enumerate(keys):
        by_key.setdefault(key, []).append(index)
    # One text that is repeated very often would be all that gets scored.
    largest = max(count, min(map(len, by_key.values())))
    groups = [group for group in by_key.values() if len(group) <= largest]
    wanted = max(round(count * len(groups) / sum(map(len, groups))), 1)
    kinds = [strata[group[0]] for group in groups]
    # A class with one example cannot be learnt without it. Scores and tags are mostly single.
    are_classes = 2 * len(set(kinds)) <= len(kinds) or len(by_key) < min(len(keys), _FEW_TEXTS)
    taken = {i for n in stratified_split(kinds, wanted, seed, are_classes)[0] for i in groups[n]}
    return sorted(taken), [index for index in range(len(keys)) if index not in taken]


def fold_numbers(
    strata: Sequence[Hashable], keys: Sequence[Hashable], count: int, seed: int, keep_singles: bool
) -> np.ndarray:
    """Deals examples into `count` folds, with equal `keys` together and each stratum spread.

    With `keep_singles`, a stratum's only text is in no fold, and gets -1.
    """
    stratum_of = dict(zip(keys, strata, strict=True))
    order = np.random.default_rng([seed, len(stratum_of)]).permutation(len(stratum_of))
    distinct = list(stratum_of)
    by_stratum = map_reduce((distinct[n] for n in order), stratum_of.__getitem__).values()
    dealt = (key for own in by_stratum if len(own) > keep_singles for key in own)
    folds = {key: place % count for place, key in enumerate(dealt)}
    return np.array([folds.get(key, -1) for key in keys])
