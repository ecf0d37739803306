"""Searching and reranking with a loaded model."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.batching.windows import Texts
from bert_tf.formats.documents import Documents
from bert_tf.inference import arguments
from bert_tf.inference.loading import InferenceModel
from bert_tf.reports.results import Hit
from bert_tf.retrieval import ranking
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.task import as_text

_TEXTS_AT_ONCE = 1024


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Index:
    """A corpus that is ready to be searched.

    `vectors` has a row for each text. That of a long text is its first window's, and the others
    are in `later_windows`. Of a bare array no `texts` are known.
    """

    vectors: np.ndarray
    later_windows: np.ndarray | None = None
    texts: Sequence[str] | Documents | None = None


class Searcher:
    """Embeds queries and documents. A prompt that is None is the model's own for them."""

    def __init__(
        self,
        trained: InferenceModel,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
    ) -> None:
        task, self._runner = trained.embedder()
        self._for_queries = task.for_role("query", query_prompt)
        self._for_documents = task.for_role("document", document_prompt)
        self.keeps_windows = self._for_documents.long_text == "whole"
        # It makes the one vector that each document has in any case.
        self.for_vectors = self._for_documents
        if self.keeps_windows:
            first_window = {"long_text": "truncate", "truncation_side": "right"}
            self.for_vectors = self._for_documents.with_settings(**first_window)

    def document_vectors(self, texts: Iterable[str]) -> Iterator[np.ndarray]:
        for block in _in_blocks(texts):
            yield self._embed(self.for_vectors, block)[0]

    def later_windows(self, texts: Iterable[str]) -> Iterator[np.ndarray]:
        task = self._for_documents
        for number, block in enumerate(_in_blocks(texts)):
            sequences = task.encode(block).sequences.without_first_windows()
            windows = np.zeros(len(sequences), ranking.window_type(task.size))
            windows["document"] = number * _TEXTS_AT_ONCE + sequences.example_index
            for row, outputs in enumerate(self._runner.run(sequences)):
                windows["vector"][row] = outputs["vectors"][0]
            yield windows

    def _embed(self, task: EmbedTask, block: list[Texts]) -> tuple[np.ndarray, Sequence[bool]]:
        encoded = task.encode(block)
        return np.array(task.predict(self._runner, encoded).results), encoded.details

    def index(self, corpus: Any) -> Index:
        """Checks a caller's corpus, and embeds it if it is texts."""
        if isinstance(corpus, np.ndarray) and corpus.dtype.kind == "f":
            corpus = Index(corpus)
        given = corpus.vectors if isinstance(corpus, Index) else _as_texts(corpus, "`corpus`")
        if not len(given):
            raise UserError("`corpus` is empty.")
        if not isinstance(given, np.ndarray):
            later = np.concatenate([*self.later_windows(given)]) if self.keeps_windows else None
            return Index(np.concatenate([*self.document_vectors(given)]), later, given)
        if given.shape[1:] != (self.for_vectors.size,):
            raise UserError(
                f"`corpus` has the shape {given.shape}, but this model's vectors have "
                f"{self.for_vectors.size} numbers each. Make them with its `index`."
            )
        return cast(Index, corpus)

    def search(self, queries: Iterable[str], corpus: Index, top_k: int) -> list[list[Hit]]:
        embedded = [self._embed(self._for_queries, block) for block in _in_blocks(queries)]
        if not embedded:
            return []
        vectors, cut_queries = map(np.concatenate, zip(*embedded, strict=True))
        blocks, similarity = ranking.in_blocks(corpus.vectors), self.for_vectors.pipeline.similarity
        found = ranking.rank(vectors, blocks, top_k, similarity, corpus.later_windows)
        cut = cut_queries[:, None] | np.isin(found.indexes, self._cut_among(found.indexes, corpus))
        rows = zip(found.indexes.tolist(), found.scores.tolist(), cut.tolist(), strict=True)
        return [list(map(Hit, *row)) for row in rows]

    def _cut_among(self, indexes: np.ndarray, corpus: Index) -> np.ndarray:
        """Those of these documents that were not read whole."""
        if corpus.texts is None or self._for_documents.reads_whole_texts:
            return np.zeros(0, int)
        distinct = np.unique(indexes)
        _, is_cut = self._for_documents.windows([(corpus.texts[n],) for n in distinct.tolist()])
        return np.asarray(distinct[is_cut])


def _in_blocks(texts: Iterable[str]) -> Iterator[list[Texts]]:
    examples: Iterator[Texts] = ((text,) for text in texts)
    while block := list(itertools.islice(examples, _TEXTS_AT_ONCE)):
        yield block


def search(searcher: Searcher, queries: Any, corpus: Any, top_k: Any) -> Any:
    """Checks a caller's arguments. One query gives its hits, and several a list of those."""
    check_top_k(top_k)
    if isinstance(queries, str):
        return searcher.search([queries], searcher.index(corpus), top_k)[0]
    return searcher.search(_as_texts(queries, "`queries`"), searcher.index(corpus), top_k)


def rerank(trained: InferenceModel, query: Any, texts: Any, label: str | None) -> list[Hit]:
    """A classifier reads the query with each window of each text, and the best window counts.

    Any other model compares their vectors.
    """
    query, texts = as_text(query, "`query`"), _as_texts(texts, "`texts`")
    task = trained.task
    if not isinstance(task, ClassifyTask):
        if label is not None:
            raise UserError(f"`label` is for a classifier, and {trained.name} is none.")
        return search(Searcher(trained), query, texts, len(texts)) if texts else []
    label = relevant_label(task, label, "`label`")
    if not texts:
        return []
    if task.long_text == "whole":  # Every window needs the same query.
        task = task.with_settings(long_text="windows")
    encoded = task.encode([task.example_of((query, text), "A query with a text") for text in texts])
    by_window = [
        task.relevance(each["logits"], label) for each in trained.runner.run(encoded.sequences)
    ]
    scores = np.full(len(texts), -np.inf)
    np.maximum.at(scores, encoded.sequences.example_index, by_window)
    hits = map(Hit, range(len(texts)), scores.tolist(), encoded.details)
    return sorted(hits, key=lambda hit: -hit.score)


def relevant_label(task: ClassifyTask, label: str | None, argument: str) -> str | None:
    """The class whose probability ranks texts. A regressor has none."""
    if label is None and task.labels in ((), ("0", "1")):
        return "1" if task.labels else None
    if label not in task.labels:
        known = name_some(list(map(repr, task.labels)), 12) or "none"
        raise UserError(f"Name the label that means relevant as {argument}. The model has {known}.")
    return label


def check_top_k(top_k: Any) -> None:
    if not isinstance(top_k, numbers.Integral) or top_k < 1:
        raise UserError(f"top_k must be a whole number above 0, not {top_k!r}.")


def _as_texts(given: Any, name: str) -> Sequence[str]:
    if isinstance(given, str):
        raise UserError(f"{name} must be a list of texts, not one text.")
    arguments.check_collection(given)
    return [as_text(text, f"Item {number} of {name}") for number, text in enumerate(given)]
