"""Searching and reranking with a loaded model."""

import itertools
import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bert_tf.api import arguments
from bert_tf.errors import UserError, name_some
from bert_tf.retrieval import ranking
from bert_tf.tasks import inputs
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.embed.results import Hit
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.trained import Trained

_TEXTS_AT_ONCE = 1024


class Searcher:
    """A prompt that is None is the model's own for queries, or for documents."""

    def __init__(
        self, trained: Trained, query_prompt: str | None = None, document_prompt: str | None = None
    ) -> None:
        task, self._runner = trained.embedder()
        self._for_queries = task.for_role("query", query_prompt)
        self.for_documents = task.for_role("document", document_prompt)

    def document_vectors(self, texts: Iterable[str]) -> Iterator[np.ndarray]:
        return self._in_blocks(self.for_documents, texts)

    def _in_blocks(self, task: EmbedTask, texts: Iterable[str]) -> Iterator[np.ndarray]:
        examples = ((text,) for text in texts)
        while block := list(itertools.islice(examples, _TEXTS_AT_ONCE)):
            yield np.array(task.results(self._runner, block))
        task.finish_call()

    def search(
        self, queries: Iterable[str], documents: Iterable[np.ndarray], top_k: int
    ) -> list[list[Hit]]:
        vectors = list(self._in_blocks(self._for_queries, queries))
        if not vectors:
            return []
        similarity = self.for_documents.pipeline.similarity
        found = ranking.rank(np.concatenate(vectors), documents, top_k, similarity)
        return [
            list(map(Hit, indexes.tolist(), scores.tolist()))
            for indexes, scores in zip(*found, strict=True)
        ]


def search(searcher: Searcher, queries: Any, corpus: Any, top_k: Any) -> Any:
    """Checks a caller's arguments. One query gives its hits, and several a list of those."""
    check_top_k(top_k)
    if isinstance(corpus, np.ndarray) and corpus.dtype.kind == "f":
        size = searcher.for_documents.size
        if corpus.shape[1:] != (size,):
            raise UserError(
                f"`corpus` has the shape {corpus.shape}, but this model's vectors have {size} "
                "numbers each. Make them with its `embed`."
            )
        count, documents = len(corpus), ranking.in_blocks(corpus)
    else:
        texts = _as_texts(corpus, "`corpus`")
        count, documents = len(texts), searcher.document_vectors(texts)
    if not count:
        raise UserError("`corpus` is empty.")
    if isinstance(queries, str):
        return searcher.search([queries], documents, top_k)[0]
    return searcher.search(_as_texts(queries, "`queries`"), documents, top_k)


def rerank(trained: Trained, query: Any, texts: Any, label: str | None) -> list[Hit]:
    """A classifier reads the query with each text. Any other model compares their vectors."""
    query, texts = inputs.as_text(query, "`query`"), _as_texts(texts, "`texts`")
    task = trained.task
    if not isinstance(task, ClassifyTask):
        if label is not None:
            raise UserError(f"`label` is for a classifier, and {trained.name} is none.")
        return search(Searcher(trained), query, texts, len(texts)) if texts else []
    label = relevant_label(task, label, "`label`")
    examples = [task.example_of((query, text), "A query with a text") for text in texts]
    results = task.results(trained.runner, examples) if examples else []
    scores = [
        each.probabilities[label] if label else task.relevance(each.score) for each in results
    ]
    return sorted(itertools.starmap(Hit, enumerate(scores)), key=lambda hit: -hit.score)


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
    return [inputs.as_text(text, f"Item {number} of {name}") for number, text in enumerate(given)]
