"""Finds texts that share words with a query, and yet are unlikely to answer it.

They are a reranker's candidates, and hard negatives as in DPR (Karpukhin et al., 2020). No model
picks them, so a run that resumes on another machine gets the same ones.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from more_itertools import chunked

from bert_tf.base.logs import get_logger
from bert_tf.formats.pairs import Query
from bert_tf.tokenization.words import WordSplitter, is_punctuation

_log = get_logger(__name__)

_SPLITTER = WordSplitter(do_lower_case=True, strip_accents=False)
_CANDIDATES = 30
# The cosine from which a text may be another answer, and from which it is nearly the same text.
_LIKE_AN_ANSWER, _NEARLY_EQUAL = 0.2, 0.7
_SCORES_AT_ONCE = 1 << 22


class KeywordMatcher:
    """Compares texts by the cosine of their TF-IDF vectors.

    The `texts` to choose from are the queries' corpus, or else all their positives and negatives.
    """

    def __init__(self, queries: Sequence[Query]) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        judged = (text for query in queries for text in query.relevances)
        self.texts = list(filter(str.strip, dict.fromkeys(queries[0].corpus or judged)))
        self._vectorizer = TfidfVectorizer(analyzer=_words, sublinear_tf=True)
        self.vectors = self._vectorizer.fit_transform(self.texts)
        self._queries, self.query_vectors = queries, self.encode([q.text for q in queries])

    def encode(self, texts: Sequence[str]) -> Any:
        return self._vectorizer.transform(texts)

    def candidates(self, count: int) -> Iterator[list[int]]:
        """Yields each query's best matches among the texts that it has no judgement of."""
        for query, scores in zip(self._queries, self._scores(), strict=True):
            known = {query.text, *query.relevances}
            if query.corpus and query.itself is not None:
                known.add(query.corpus[query.itself])
            wanted = min(count + len(known), len(scores))
            close = np.flatnonzero(scores >= np.partition(scores, -wanted)[-wanted])
            best = close[np.argsort(-scores[close], kind="stable")[:wanted]].tolist()
            yield [number for number in best if self.texts[number] not in known][:count]

    def _scores(self) -> Iterator[np.ndarray]:
        """Yields each query's cosine to every text. Ties get an order that differs by query."""
        rng, by_word = np.random.default_rng(0), self.vectors.T.tocsr()
        for rows in chunked(range(len(self._queries)), max(_SCORES_AT_ONCE // len(self.texts), 1)):
            scores = (self.query_vectors[rows] @ by_word).toarray().round(6)
            yield from scores + 1e-7 * rng.random(scores.shape)


def with_candidates(queries: Sequence[Query], depth: int) -> list[Query]:
    """Adds each query's best matches to its negatives, until it has `depth` texts to rank."""
    matcher, filled = KeywordMatcher(queries), []
    for query, best in zip(queries, matcher.candidates(depth), strict=True):
        room = max(depth - len(query.relevances), 0)
        added = (matcher.texts[number] for number in best[:room])
        filled.append(query._replace(negatives=(*query.negatives, *added)))
    return filled


def with_hard_negatives(queries: Sequence[Query], counts: Sequence[int], seed: int) -> list[Query]:
    """Adds so many negatives to each query, drawn from its best matches.

    A match is left out if it is much like one of the query's answers, or answers a like query.
    """
    if not any(counts):
        return list(queries)
    matcher, rng = KeywordMatcher(queries), np.random.default_rng(seed)
    by_word = matcher.query_vectors.T.tocsr()
    mined, added, left_out = [], 0, 0
    matches = matcher.candidates(max(_CANDIDATES, 2 * max(counts)))
    for number, (query, count, best) in enumerate(zip(queries, counts, matches, strict=True)):
        likeness = (matcher.query_vectors[number] @ by_word).tocoo()
        alike = [query, *(queries[n] for n in likeness.col[likeness.data >= _NEARLY_EQUAL])]
        safe = best = best if count else []
        if best and (answers := list({text for each in alike for text in each.positives})):
            closest = (matcher.vectors[best] @ matcher.encode(answers).T).toarray().max(axis=1)
            # Short or formulaic texts are all alike, and then only the likest half goes.
            limit = np.clip(np.median(closest), _LIKE_AN_ANSWER, _NEARLY_EQUAL)
            safe = [n for n, cosine in zip(best, closest, strict=True) if cosine <= limit]
        drawn = [matcher.texts[n] for n in rng.permutation(safe)[:count]]
        mined.append(query._replace(negatives=(*query.negatives, *drawn)))
        added, left_out = added + len(drawn), left_out + len(best) - len(safe)
    _log.info(
        f"Mined {added:,} hard negatives for {np.count_nonzero(counts):,} queries among "
        f"{len(matcher.texts):,} texts, and left out {left_out:,} matches that may be true answers."
    )
    return mined


def _words(text: str) -> list[str]:
    """Lists a text's words, of which in Chinese each character is one."""
    return [word for word in _SPLITTER.words(text) if not is_punctuation(word[0])] or [""]
