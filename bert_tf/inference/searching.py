"""Searches with a model that embeds, and reranks with a cross-encoder."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np
from more_itertools import chunked

from bert_tf.base.errors import UserError, name_some
from bert_tf.batching.windows import Texts
from bert_tf.formats.documents import Documents
from bert_tf.inference.loading import InferenceModel
from bert_tf.reports.results import Hit
from bert_tf.retrieval import ranking
from bert_tf.tasks.classify.task import ClassifyTask

_TEXTS_AT_ONCE = 1024


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Index:
    """A corpus that is ready to be searched.

    `vectors` is [texts, size]. A long text's row is that of its first window, and the others are
    in `later_windows`. Of a bare array no `texts` are known.
    """

    vectors: np.ndarray
    later_windows: np.ndarray | None = None
    texts: Sequence[str] | Documents | None = None


class Searcher:
    """Embeds queries and documents, and ranks them. A prompt that is None is the model's own."""

    def __init__(
        self,
        model: InferenceModel,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
    ) -> None:
        task = model.embedder()
        self._runner = model.runner(task)
        self._for_queries = task.for_role("query", query_prompt)
        self._for_documents = task.for_role("document", document_prompt)
        self.keeps_windows = self._for_documents.long_text == "whole"
        # The task that makes the one vector that every document has.
        self.for_vectors = self._for_documents
        if self.keeps_windows:
            first_window = {"long_text": "truncate", "truncation_side": "right"}
            self.for_vectors = self._for_documents.with_settings(**first_window)

    def document_vectors(self, texts: Iterable[str]) -> Iterator[np.ndarray]:
        """Yields the documents' vectors in blocks of [documents, size]."""
        task = self.for_vectors
        for block in _in_blocks(texts):
            yield np.array(task.predict(self._runner, task.encode(block)).results)

    def later_windows(self, texts: Iterable[str]) -> Iterator[np.ndarray]:
        """Yields all windows but each document's first, in blocks of `ranking.window_type`."""
        task = self._for_documents
        for number, block in enumerate(_in_blocks(texts)):
            sequences = task.encode(block).sequences.without_first_windows()
            windows = np.zeros(len(sequences), ranking.window_type(task.size))
            windows["document"] = number * _TEXTS_AT_ONCE + sequences.example_index
            for row, outputs in enumerate(self._runner.run(sequences)):
                windows["vector"][row] = outputs["vectors"][0]
            yield windows

    def index(self, texts: Sequence[str]) -> Index:
        """Embeds a corpus in memory."""
        later = np.concatenate([*self.later_windows(texts)]) if self.keeps_windows else None
        return Index(np.concatenate([*self.document_vectors(texts)]), later, texts)

    def search(self, queries: Sequence[str], corpus: Index, top_k: int) -> list[list[Hit]]:
        """Returns each query's hits, the best first."""
        if not queries:
            return []
        task, vectors, is_cut = self._for_queries, [], list[bool]()
        for encoded in map(task.encode, _in_blocks(queries)):
            vectors += task.predict(self._runner, encoded).results
            is_cut += encoded.details
        blocks, similarity = ranking.in_blocks(corpus.vectors), task.pipeline.similarity
        found = ranking.rank(np.array(vectors), blocks, top_k, similarity, corpus.later_windows)
        cut_documents = np.isin(found.indexes, self._cut_among(found.indexes, corpus))
        truncated = np.array(is_cut)[:, None] | cut_documents
        rows = zip(found.indexes.tolist(), found.scores.tolist(), truncated.tolist(), strict=True)
        return [list(map(Hit, *row)) for row in rows]

    def _cut_among(self, indexes: np.ndarray, corpus: Index) -> np.ndarray:
        """Returns those of these documents that were not read whole."""
        if corpus.texts is None or self._for_documents.length_rule.slides:
            return np.zeros(0, int)
        distinct = np.unique(indexes)
        _, is_cut = self._for_documents.windows([(corpus.texts[n],) for n in distinct.tolist()])
        return np.asarray(distinct[is_cut])


def _in_blocks(texts: Iterable[str]) -> Iterator[list[Texts]]:
    return chunked(((text,) for text in texts), _TEXTS_AT_ONCE)


class CrossEncoder:
    """A classifier that ranks texts by the probability of `label`, or a regressor by its score.

    `argument` is what an error calls the label.
    """

    def __init__(self, model: InferenceModel, label: str | None, argument: str) -> None:
        task, self._runner = model.serving(ClassifyTask), model.runner()
        if label is None and task.labels in ((), ("0", "1")):
            label = "1" if task.labels else None
        elif not task.labels:
            raise UserError(f"The model gives a score, and has no labels. Leave out {argument}.")
        elif label not in task.labels:
            known = name_some(list(map(repr, task.labels)), 12)
            raise UserError(
                f"Name the label that means relevant as {argument}. The model has {known}."
            )
        if task.long_text == "whole":  # Every window needs the same query.
            task = task.with_settings(long_text="windows")
        self._task, self._label, self.score = task, label, task.relevance

    @classmethod
    def of_reranker(cls, model: InferenceModel, label: str | None) -> Self:
        """Checks the model that was given as --reranker."""
        if model.task.method != "classify" or len(model.task.text_columns or ()) == 1:
            raise UserError(f"--reranker: {model.name} does not classify or score pairs of texts.")
        return cls(model, label, "--relevant_label")

    def rerank(self, query: str, texts: Sequence[str]) -> list[Hit]:
        """Reads the query with each window of each text, and orders them by their best window."""
        return [
            dataclasses.replace(hit, score=self.score(hit.score))
            for hit in self.by_log_odds(query, texts)
        ]

    def by_log_odds(self, query: str, texts: Sequence[str]) -> list[Hit]:
        """As `rerank`, but with scores on one scale for all models."""
        if not texts:
            return []
        task = self._task
        encoded = task.encode([task.example_of((query, t), "A query with a text") for t in texts])
        scores = task.best_log_odds(encoded, self._runner.run(encoded.sequences), self._label)
        hits = map(Hit, range(len(texts)), scores.tolist(), encoded.details)
        return sorted(hits, key=lambda hit: -hit.score)
