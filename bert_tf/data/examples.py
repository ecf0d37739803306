"""A task's examples from one file or frame, and seeded stratified samples of them."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Generic, Self, TypeVar

import numpy as np

from bert_tf.data.rows import Source

_Example = TypeVar("_Example")


@dataclasses.dataclass(frozen=True)
class Examples(Generic[_Example]):
    """`lines` and `other_columns` go by `position`: each example's place, and its other cells.

    `positions` says which of the source's examples these are, if they are not all of them.
    """

    source: Source
    items: list[_Example]
    lines: Sequence[int] = ()
    other_columns: Sequence[tuple[str, Sequence[str]]] = ()
    positions: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self.items)

    def take(self, chosen: Sequence[int]) -> Self:
        items = [self.items[index] for index in chosen]
        return dataclasses.replace(self, items=items, positions=list(map(self.position, chosen)))

    def position(self, index: int) -> int:
        """Where an item stands among all the examples of its source, from 0."""
        return index if self.positions is None else self.positions[index]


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
