"""How like its training texts a classifier finds a text. That needs no text of another kind.

A softmax must choose among its labels, even for a text about something else. So `in_scope` goes by
the vector that the head reads, and its cosine to the nearest mean of some training vectors.
"""

import base64
import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.retrieval.ranking import unit

# A class has several means where there are few classes, but never one for only a few texts.
_ENOUGH_MEANS, _TEXTS_FOR_A_MEAN = 64, 20
# The share of held-out texts that score under 0.5, and the log-odds that their median gets.
_SHARE_OUTSIDE, _MEDIAN_LOG_ODDS = 0.02, 4.0


@dataclasses.dataclass(frozen=True, eq=False)
class Scope:
    """`directions` [means, hidden] are unit vectors from the `centre` [hidden] of all texts."""

    centre: np.ndarray
    directions: np.ndarray
    # `in_scope` is the sigmoid of `slope * (closeness - edge)`.
    edge: float = 0.0
    slope: float = 1.0

    @classmethod
    def fit(cls, vectors: np.ndarray, classes: np.ndarray) -> Self:
        """Takes the training texts' vectors [texts, hidden], and their classes' numbers."""
        from sklearn.cluster import KMeans

        groups, means = [vectors[classes == each] for each in np.unique(classes)], []
        for group in groups:
            distinct = len(np.unique(group, axis=0))
            count = min(_ENOUGH_MEANS // len(groups), distinct // _TEXTS_FOR_A_MEAN)
            if count > 1:
                means += [*KMeans(count, random_state=0).fit(group).cluster_centers_]
            else:
                means.append(group.mean(axis=0))
        centre = vectors.mean(axis=0)
        return cls(centre, unit(np.array(means) - centre))

    def closeness(self, vectors: np.ndarray) -> np.ndarray:
        return np.asarray((unit(vectors - self.centre) @ self.directions.T).max(axis=1))

    def scaled_to(self, closeness: np.ndarray) -> Self:
        """Sets the scale by texts that are in scope, but were not trained on."""
        edge, median = np.quantile(closeness, [_SHARE_OUTSIDE, 0.5]).tolist()
        slope = _MEDIAN_LOG_ODDS / max(median - edge, 0.01)
        return dataclasses.replace(self, edge=edge, slope=slope)

    def in_scope(self, closeness: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(-np.logaddexp(0, -self.slope * (closeness - self.edge))))

    def as_json(self) -> dict[str, Any]:
        rows = np.vstack([self.centre, self.directions]).astype("<f4")
        vectors = base64.b64encode(rows.tobytes()).decode()
        return {"edge": self.edge, "slope": self.slope, "vectors": vectors}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], size: int) -> Self:
        try:
            rows = np.frombuffer(base64.b64decode(stored["vectors"]), "<f4").reshape(-1, size)
            return cls(rows[0], rows[1:], float(stored["edge"]), float(stored["slope"]))
        except (IndexError, KeyError, TypeError, ValueError):
            raise UserError("The model's scope.json is damaged, or is another model's.") from None
