"""Texts with their targets, and seeded stratified samples of them."""

import dataclasses
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Self

import numpy as np


@dataclasses.dataclass(frozen=True)
class Examples:
    """`targets` has a class number, a score or a row of 0s and 1s for each; None in a test file."""

    path: Path
    texts: list[tuple[str, ...]]
    targets: np.ndarray | None

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, chosen: Sequence[int]) -> Self:
        targets = None if self.targets is None else self.targets[list(chosen)]
        return type(self)(self.path, [self.texts[index] for index in chosen], targets)

    def strata(self) -> list[Hashable]:
        assert self.targets is not None
        return [tuple(row) for row in self.targets.reshape(len(self), -1).tolist()]


def stratified_split(
    strata: Sequence[Hashable], count: int, seed: int, keep_singles: bool = False
) -> tuple[list[int], list[int]]:
    """`count` indexes, with each stratum in its share, and the other indexes; both in order.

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
