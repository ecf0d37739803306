"""The distinct texts of a set of examples. Each is embedded once."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.batching.sequences import Sequences
from bert_tf.formats.pairs import LabelledText, Query, ScoredPair, duplicate_key
from bert_tf.retrieval import ranking
from bert_tf.tasks.classify.evaluation import compute_metric
from bert_tf.tasks.contrast import batches


class Texts:
    """`first` and `second` give each text's number. Only queries have second texts apart."""

    def __init__(self, examples: Sequence[Any], whole_corpus: bool) -> None:
        self.examples, self.kind = examples, type(examples[0])
        first, second = [example.text for example in examples], []
        if self.kind is ScoredPair:
            first += [example.other for example in examples]
        if self.kind is Query:
            second = [text for each in examples for text in (*each.positives, *each.negatives)]
            if whole_corpus and examples[0].corpus:
                second = list(examples[0].corpus)
        self.first = {text: number for number, text in enumerate(dict.fromkeys(first))}
        self.second = {text: n for n, text in enumerate(dict.fromkeys(second), len(self.first))}

    def _identities(self) -> np.ndarray:
        """For each sequence, a number that it shares with its duplicates."""
        keys = list(map(duplicate_key, itertools.chain(self.first, self.second)))
        numbers = {key: number for number, key in enumerate(keys)}
        return np.array([numbers[key] for key in keys])

    def batches(self, sequences: Sequences) -> batches.ContrastBatches:
        if self.kind is LabelledText:
            numbers = self._identities()[[self.first[each.text] for each in self.examples]]
            labels = [example.label for example in self.examples]
            return batches.LabelledBatches(sequences, numbers, labels)
        if self.kind is ScoredPair:
            return batches.ScoredBatches(sequences, self._pairs(), self._scores())
        triplets = [
            (self.first[query.text], self.second[positive], negative)
            for query in self.examples
            if query.positives  # The corpus may lack them all.
            for positive, negative in _with_negatives(
                query.positives, [self.second[text] for text in query.negatives] or [-1]
            )
        ]
        return batches.QueryBatches(sequences, np.array(triplets), self._identities())

    def _pairs(self) -> np.ndarray:
        return np.array([(self.first[pair.text], self.first[pair.other]) for pair in self.examples])

    def _scores(self) -> np.ndarray:
        return np.array([pair.score for pair in self.examples])

    @property
    def metric(self) -> str:
        return "eval_spearman" if self.kind is ScoredPair else "eval_ndcg_at_10"

    def score(self, by_text: Sequence[np.ndarray], similarity: str) -> dict[str, float]:
        """`by_text` has the vectors of each text's windows."""
        vectors = np.array([windows.mean(axis=0) for windows in by_text])
        if self.kind is ScoredPair:
            units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
            cosines = units[self._pairs()].prod(axis=1).sum(axis=1)
            names = ("spearman", "pearson")
            found = {name: compute_metric(name, self._scores(), cosines) for name in names}
        elif self.kind is Query:
            found = self._score_queries(vectors, by_text, similarity)
        else:
            found = self._score_labels(vectors, similarity)
        return {f"eval_{name}": score for name, score in found.items()}

    def _score_queries(
        self, vectors: np.ndarray, by_text: Sequence[np.ndarray], similarity: str
    ) -> dict[str, float]:
        """Each query searches its corpus, or else the second texts of all queries."""
        queries = vectors[[self.first[query.text] for query in self.examples]]
        if corpus := self.examples[0].corpus:
            documents = [by_text[self.second[text]] for text in corpus]
            relevances = [query.relevance for query in self.examples]
        else:
            documents = list(by_text[len(self.first) :])
            relevances = [
                {self.second[text] - len(self.first): 1.0 for text in query.positives}
                for query in self.examples
            ]
        found = ranking.rank_by_windows(queries, documents, ranking.DEPTH + 1, similarity)
        rows = zip(found.indexes.tolist(), self.examples, strict=True)
        rankings = ([number for number in row if number != query.itself] for row, query in rows)
        return ranking.score_rankings(rankings, relevances)

    def _score_labels(self, vectors: np.ndarray, similarity: str) -> dict[str, float]:
        """Each text searches the others for those that share a label with it."""
        relevant: dict[int, set[int]] = {number: set() for number in self.first.values()}
        for members in self._members().values():
            for number in members:
                relevant[number] |= members - {number}
        asking = [number for number, others in relevant.items() if others]
        depth = ranking.DEPTH + 1
        found = ranking.rank(vectors[asking], ranking.in_blocks(vectors), depth, similarity)
        return ranking.score_rankings(
            (row[row != n].tolist() for n, row in zip(asking, found.indexes, strict=True)),
            (dict.fromkeys(relevant[number], 1.0) for number in asking),
        )

    def _members(self) -> dict[str, set[int]]:
        """The numbers of each label's texts."""
        members: dict[str, set[int]] = {}
        for example in self.examples:
            members.setdefault(example.label, set()).add(self.first[example.text])
        return members

    def check_scorable(self, source: object) -> None:
        if self.kind is LabelledText and max(map(len, self._members().values())) < 2:
            raise UserError(
                f"No two held-out texts of {source} have the same label, so there is nothing to "
                "score. Give more as --dev_file, or --dev_fraction=0."
            )


def _with_negatives(positives: Sequence[str], negatives: Sequence[int]) -> list[tuple[str, int]]:
    """Each positive and each negative is used at least once."""
    count = max(len(positives), len(negatives))
    return [(positives[n % len(positives)], negatives[n % len(negatives)]) for n in range(count)]
