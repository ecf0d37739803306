"""How good rankings are, as trec_eval defines it."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

DEPTH = 100  # The most hits that any score looks at.


def score_rankings(
    rankings: Iterable[Sequence[int]], relevances: Iterable[Mapping[int, float]]
) -> dict[str, float]:
    """The means over queries. Each needs a document whose relevance is above 0."""
    by_query = [_score(*each) for each in zip(rankings, relevances, strict=True)]
    return {name: statistics.fmean(each[name] for each in by_query) for name in by_query[0]}


def _score(ranking: Sequence[int], relevance: Mapping[int, float]) -> dict[str, float]:
    gains = [max(relevance.get(document, 0), 0) for document in ranking[:DEPTH]]
    ideal = sorted((gain for gain in relevance.values() if gain > 0), reverse=True)
    ranks = [rank for rank, gain in enumerate(gains, 1) if gain]
    return {
        "ndcg_at_10": _discounted(gains[:10]) / _discounted(ideal[:10]),
        "mrr_at_10": 1 / ranks[0] if ranks and ranks[0] <= 10 else 0.0,
        "recall_at_10": sum(rank <= 10 for rank in ranks) / len(ideal),
        "recall_at_100": len(ranks) / len(ideal),
    }


def _discounted(gains: Sequence[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
