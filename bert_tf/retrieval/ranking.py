"""Exact search, a block of documents at a time, and its scores as trec_eval defines them."""

import math
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from bert_tf.base.errors import UserError

DEPTH = 100  # The most hits that any score looks at.

# A block of scores is these two multiplied: 16 MB.
_QUERIES_AT_ONCE, _DOCUMENTS_AT_ONCE = 256, 16_384


class Ranking(NamedTuple):
    """Each query's best documents, as [queries, hits]. Of equal scores the earlier one is first."""

    indexes: np.ndarray
    scores: np.ndarray


def in_blocks(vectors: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(vectors), _DOCUMENTS_AT_ONCE):
        yield vectors[start : start + _DOCUMENTS_AT_ONCE]


def window_type(size: int) -> np.dtype:
    """Returns the record type of a long document's later window: its document and its vector."""
    return np.dtype([("document", "<i8"), ("vector", "<f4", (size,))])


def rank(
    queries: np.ndarray,
    blocks: Iterable[np.ndarray],
    top_k: int,
    similarity: str = "cosine",
    later_windows: np.ndarray | None = None,
) -> Ranking:
    """Ranks documents by their best window, for `queries` of [queries, size].

    `blocks` are [documents, size], with each document's first window. `later_windows` are in the
    documents' order.
    """
    checked_similarity(similarity)
    if later_windows is None:
        later_windows = np.zeros(0, window_type(queries.shape[1]))
    example_index = np.ascontiguousarray(later_windows["document"])
    best = Ranking(np.zeros((len(queries), 0), np.int64), np.zeros((len(queries), 0), np.float32))
    queries, seen = _prepared(queries, similarity), 0
    for block in blocks:
        block, merged = _prepared(block, similarity), []
        windows = later_windows[slice(*np.searchsorted(example_index, [seen, seen + len(block)]))]
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            part = slice(start, start + _QUERIES_AT_ONCE)
            scores = queries[part] @ block.T
            for some in in_blocks(windows):
                by_window = _prepared(some["vector"], similarity) @ queries[part].T
                np.maximum.at(scores.T, some["document"] - seen, by_window)
            merged.append(_merge(best.indexes[part], best.scores[part], scores, seen, top_k))
        best, seen = Ranking(*map(np.concatenate, zip(*merged, strict=True))), seen + len(block)
    return best


def rank_by_windows(
    queries: np.ndarray, documents: Sequence[np.ndarray], top_k: int, similarity: str
) -> Ranking:
    """Ranks documents that are each given as an array of [windows, size]."""
    first = np.array([windows[0] for windows in documents])
    later = [(number, each) for number, windows in enumerate(documents) for each in windows[1:]]
    return rank(
        queries, in_blocks(first), top_k, similarity, np.array(later, window_type(first.shape[1]))
    )


def checked_similarity(similarity: str) -> Literal["cosine", "dot"]:
    if similarity not in ("cosine", "dot"):
        raise UserError(f"The model compares by {similarity}; search knows only cosine and dot.")
    return "dot" if similarity == "dot" else "cosine"


def checked_vectors(vectors: np.ndarray) -> np.ndarray:
    if not np.isfinite(vectors).all():
        raise UserError("The vectors hold NaN or infinity.")
    return vectors


def _prepared(vectors: np.ndarray, similarity: str) -> np.ndarray:
    vectors = checked_vectors(np.asarray(vectors, np.float32))
    return vectors if similarity == "dot" else unit(vectors)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scales each row to a length of 1."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))


def _merge(
    indexes: np.ndarray, scores: np.ndarray, new_scores: np.ndarray, first: int, top_k: int
) -> Ranking:
    """Merges the best so far with the `new_scores` of the documents from number `first` on."""
    new_indexes = np.broadcast_to(first + np.arange(new_scores.shape[1]), new_scores.shape)
    indexes, scores = np.hstack([indexes, new_indexes]), np.hstack([scores, new_scores])
    count = min(top_k, scores.shape[1])
    least = np.partition(scores, -count, axis=1)[:, -count, None]
    # All that tie for the last place stay in, so that the earliest of them wins.
    rows, columns = np.nonzero(scores >= least)
    order = np.lexsort((-scores[rows, columns], rows))
    kept = columns[order][np.searchsorted(rows, np.arange(len(scores)))[:, None] + np.arange(count)]
    return Ranking(np.take_along_axis(indexes, kept, 1), np.take_along_axis(scores, kept, 1))


def fuse(
    by_keywords: Mapping[int, float], by_vector: Mapping[int, float], depth: int
) -> dict[int, float]:
    """Joins two searches' `depth` best scores into one from 0 to 1 (Montague and Aslam, 2001).

    Each search divides a half among its hits, by how far they stand above what it left out. So the
    one passage with a rare code gets much, where fusing by rank would take it for any first hit.
    """
    fused = dict.fromkeys([*by_keywords, *by_vector], 0.0)
    for scores in (by_keywords, by_vector):
        has_all_matches = scores is by_keywords and len(scores) < depth
        floor = 0.0 if has_all_matches else min(scores.values(), default=0.0)
        total = sum(scores.values()) - floor * len(scores)
        for hit, score in scores.items():
            fused[hit] += ((score - floor) / total if total > 1e-6 else 1 / len(scores)) / 2
    return fused


def score_rankings(
    rankings: Iterable[Sequence[int]], relevances: Iterable[Mapping[int, float]]
) -> dict[str, float]:
    """Averages nDCG, MRR and recall over queries. One with no relevant document scores 0."""
    by_query = [_score(*each) for each in zip(rankings, relevances, strict=True)]
    return {name: statistics.fmean(each[name] for each in by_query) for name in by_query[0]}


def _score(ranking: Sequence[int], relevance: Mapping[int, float]) -> dict[str, float]:
    gains = [max(relevance.get(document, 0), 0) for document in ranking[:DEPTH]]
    ideal = sorted((gain for gain in relevance.values() if gain > 0), reverse=True)
    ranks = [rank for rank, gain in enumerate(gains, 1) if gain]
    return {
        "ndcg_at_10": _discounted(gains[:10]) / (_discounted(ideal[:10]) or 1),
        "mrr_at_10": 1 / ranks[0] if ranks and ranks[0] <= 10 else 0.0,
        "recall_at_10": sum(rank <= 10 for rank in ranks) / (len(ideal) or 1),
        "recall_at_100": len(ranks) / (len(ideal) or 1),
    }


def _discounted(gains: Sequence[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
