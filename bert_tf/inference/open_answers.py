"""Reads several passages for one question, and scores their answers against each other.

A reader's probabilities add up to 1 in each passage, also in one that is beside the point. So they
only divide a passage's weight among its spans. That weight comes from the passage's rank score and
from the reader's logits, which do compare across passages (Yang et al., 2019).
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from more_itertools import map_reduce

from bert_tf.formats.rich_text import PAGE_END
from bert_tf.formats.squad import Question
from bert_tf.inference.loading import InferenceModel
from bert_tf.reports.results import Result
from bert_tf.tasks.answer.evaluation import words_of
from bert_tf.tasks.answer.task import Candidate

# The weights of the reader's logits, and without a reranker of the logarithm of a hit's score.
_READER_WEIGHT, _SEARCH_WEIGHT = 0.25, 2.0
_MEANINGFUL_MARKS = re.compile(r"\d*[-.,:/]\d+|[+#%$€£]")


@dataclasses.dataclass(frozen=True, repr=False)
class PassageHit(Result):
    """A passage of the document `id`, with that document's `title` and other `fields`.

    A higher `score` is better. `page` is where it starts in a PDF file. `truncated` says that a
    reranker could not read all of the query or the passage.
    """

    id: str
    text: str
    score: float
    start: int
    end: int
    title: str
    page: int | None
    fields: Mapping[str, Any]
    truncated: bool = False


@dataclasses.dataclass(frozen=True, repr=False)
class DocumentAnswer(Result):
    """A slice of the document `id`, and the `passage` that holds it.

    `score`, from 0 to 1, adds up all the places that give this answer; the slice is the best of
    them. `truncated` says that the end of the question was not read.
    """

    text: str
    score: float
    id: str
    start: int
    end: int
    page: int | None
    truncated: bool
    passage: PassageHit = dataclasses.field(repr=False)


def read(
    reader: InferenceModel,
    question: str,
    hits: Sequence[PassageHit],
    log_odds: Sequence[float] | None,
) -> list[DocumentAnswer]:
    """Returns all answers, the best first. `log_odds` are a reranker's, one for each hit."""
    from scipy import special

    if not hits:
        return []
    encoded = reader.task.encode([Question("", question, hit.text, None) for hit in hits])
    rankings = reader.task.predict(reader.runner(), encoded).results
    if log_odds is None:
        priors = _SEARCH_WEIGHT * np.log(np.maximum([hit.score for hit in hits], 1e-6))
    else:
        priors = np.array(log_odds)

    places: list[tuple[PassageHit, Candidate]] = []
    weights, relevance = [], 0.0
    for hit, prior, ranking in zip(hits, priors, rankings, strict=True):
        if ranking.answer.text:  # A reader that was trained to may decline.
            spans = [candidate for candidate in ranking.candidates if candidate.text]
            logits = np.array([span.score for span in spans])
            places += [(hit, span) for span in spans]
            weights += [
                *prior + _READER_WEIGHT * special.logsumexp(logits) + special.log_softmax(logits)
            ]
            relevance = max(relevance, 1.0 if log_odds is None else special.expit(prior))
    if not places:
        return []
    # Shares add up to 1 whatever was found, but a reranker can tell that nothing was relevant.
    scores, truncated = relevance * special.softmax(weights), rankings[0].answer.truncated
    answers = [
        _answer(hit, span, float(score), truncated)
        for (hit, span), score in zip(places, scores, strict=True)
    ]
    return _merged(answers, hits[0].text)


def _answer(hit: PassageHit, span: Candidate, score: float, truncated: bool) -> DocumentAnswer:
    start, page = hit.start + span.offset, hit.page
    page = page and page + hit.text.count(PAGE_END, 0, span.offset)
    return DocumentAnswer(
        span.text, score, hit.id, start, start + len(span.text), page, truncated, hit
    )


def _merged(answers: Sequence[DocumentAnswer], context: str) -> list[DocumentAnswer]:
    """Joins the answers that differ only in case, articles or the punctuation around words."""

    def key(answer: DocumentAnswer) -> tuple[object, ...]:
        # Scoring ignores all punctuation, but 1.5 is not 15, nor C++ C.
        marks = _MEANINGFUL_MARKS.findall(answer.text)
        return (*(words_of(answer.text, context) or [answer.text]), *marks)

    merged = [
        dataclasses.replace(
            max(equal, key=lambda answer: answer.score),
            score=min(sum(answer.score for answer in equal), 1.0),
        )
        for equal in map_reduce(answers, key).values()
    ]
    return sorted(merged, key=lambda answer: -answer.score)
