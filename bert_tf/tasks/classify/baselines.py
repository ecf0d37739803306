"""What a classifier has to beat: the majority class, and a linear model on TF-IDF."""

import itertools
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf.text.words import split_chunks

# The linear model learns from a sample of this size at most, so that it stays quick.
MOST_EXAMPLES = 20_000
_MOST_CHARACTERS = 5000
_WORD = re.compile(r"\w+")

_Texts = Sequence[tuple[str, ...]]


def predict_majority(targets: np.ndarray, count: int) -> np.ndarray:
    """The most frequent class, or each label's more frequent value, `count` times."""
    if targets.ndim == 2:
        return np.tile(targets.mean(axis=0) > 0.5, (count, 1)).astype(np.float32)
    return np.full(count, np.bincount(targets.astype(int)).argmax())


def predict_by_tfidf(
    train: _Texts, targets: np.ndarray, dev: _Texts, problem_type: str
) -> np.ndarray:
    """Logistic regression, or for scores ridge regression, on words and pairs of words."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.multiclass import OneVsRestClassifier

    chosen = np.random.default_rng(0).permutation(len(train))[:MOST_EXAMPLES]
    vectorizer = TfidfVectorizer(analyzer=_terms, sublinear_tf=True, max_features=100_000)
    features = vectorizer.fit_transform([train[index] for index in chosen])
    model: Any = OneVsRestClassifier(LogisticRegression(C=100, solver="liblinear", dual=True))
    if problem_type == "regression":
        model = Ridge()
    with warnings.catch_warnings(action="ignore"):  # Of labels that the sample lacks.
        model.fit(features, targets[chosen])
        return np.asarray(model.predict(vectorizer.transform(dev)))


def _terms(texts: tuple[str, ...]) -> list[str]:
    terms = []
    for number, text in enumerate(texts):
        words = _WORD.findall(" ".join(split_chunks(text[:_MOST_CHARACTERS].casefold())))
        # With the start as a word, even an empty text has a term.
        terms += [f"{number} {word}" for word in ("", *words)]
        terms += [f"{number} {first} {second}" for first, second in itertools.pairwise(words)]
    return terms
