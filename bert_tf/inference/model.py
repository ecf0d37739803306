"""What `bert_tf.load` returns."""

import functools
import numbers
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Literal, overload

import keras
import numpy as np

from bert_tf.config import BertConfig
from bert_tf.errors import UserError
from bert_tf.inference import arguments
from bert_tf.inference.answers import Reader
from bert_tf.inference.masks import MaskFiller
from bert_tf.inference.results import Answer, Classification, Filling, Tagging
from bert_tf.inference.tags import Tagger
from bert_tf.inference.texts import POOLINGS, Classifier, Embedder
from bert_tf.inference.trained import Trained
from bert_tf.modeling.models import BertEncoder
from bert_tf.text.tokenizer import MASK, Tokenizer

_Text = str | tuple[str, str]
_Words = str | list[str]
_Pooling = Literal["mean", "cls"]

_PREDICTORS = {"classify": Classifier, "tag": Tagger, "answer": Reader, "fill_mask": MaskFiller}
_TRAINED_BY = {
    "classify": "run_classifier",
    "tag": "run_tagging",
    "answer": "run_squad",
    "fill_mask": "run_pretraining",
}


class LoadedModel:
    """A trained model, which several threads may call at once. `bert_tf.load` makes it.

    Each method gives one result for one input, a list for a list, and an iterator for an iterator.
    """

    def __init__(self, built: Trained) -> None:
        self._trained, files = built, built.files
        self._head: Any = _PREDICTORS[built.task](built) if built.task in _PREDICTORS else None
        self._embedders = {pooling: Embedder(built, pooling) for pooling in POOLINGS}
        self.task: str = built.task
        self.labels: tuple[str, ...] = built.labels.names
        self.max_seq_length: int = built.max_seq_length
        self.config: BertConfig = files.config
        self.tokenizer: Tokenizer = files.tokenizer

    @functools.cached_property
    def keras_model(self) -> keras.Model:
        self._trained.is_frozen = False  # Whoever holds the layers may train them.
        return self._trained.keras_model

    @functools.cached_property
    def encoder(self) -> BertEncoder:
        self._trained.is_frozen = False
        return self._trained.encoder

    def __repr__(self) -> str:
        return f"<LoadedModel {self._trained.files.source.name!r}: {self.task}>"

    @overload
    def classify(self, texts: _Text) -> Classification: ...  # type: ignore[overload-overlap]
    @overload
    def classify(self, texts: Iterator[_Text]) -> Iterator[Classification]: ...
    @overload
    def classify(self, texts: Collection[_Text]) -> list[Classification]: ...
    def classify(self, texts: Any) -> Any:
        """A pair is a tuple of two texts."""
        predict, wanted = self._predictor("classify"), self._trained.texts_per_example

        def check(given: Any, name: str) -> tuple[str, ...]:
            example = arguments.as_text_or_pair(given, name)
            if wanted == 2 != len(example):
                raise UserError(f"{name} is one text, but this model takes pairs: (first, second).")
            if wanted == 1 != len(example):
                raise UserError(f"{name} is a pair, but this model takes single texts, in a list.")
            return example

        return arguments.serve(texts, arguments.is_text_or_pair(texts), check, predict)

    @overload
    def tag(self, texts: str) -> Tagging: ...  # type: ignore[overload-overlap]
    @overload
    def tag(self, texts: Iterator[_Words]) -> Iterator[Tagging]: ...
    @overload
    def tag(self, texts: Collection[_Words]) -> list[Tagging]: ...
    def tag(self, texts: Any) -> Any:
        """An item of a list may be a list of words; its offsets count one space between them."""
        predict = self._predictor("tag")
        return arguments.serve(texts, isinstance(texts, str), arguments.as_text_or_words, predict)

    @overload
    def answer(self, question: str, context: str) -> Answer: ...  # type: ignore[overload-overlap]
    @overload
    def answer(self, question: Collection[str], context: Collection[str]) -> list[Answer]: ...
    @overload
    def answer(self, question: Iterable[str], context: Iterable[str]) -> Iterable[Answer]: ...
    def answer(self, question: Any, context: Any) -> Any:
        """Either may be one text, which then goes with each of the others."""
        predict = self._predictor("answer")
        is_one = isinstance(question, str) and isinstance(context, str)
        pairs = (question, context) if is_one else arguments.in_step(question, context)
        return arguments.serve(pairs, is_one, arguments.as_text_or_pair, predict)

    @overload
    def fill_mask(self, text: str, top_k: int = 5) -> list[Filling]: ...  # type: ignore[overload-overlap]
    @overload
    def fill_mask(self, text: Iterator[str], top_k: int = 5) -> Iterator[list[Filling]]: ...
    @overload
    def fill_mask(self, text: Collection[str], top_k: int = 5) -> list[list[Filling]]: ...
    def fill_mask(self, text: Any, top_k: int = 5) -> Any:
        """The `top_k` likeliest tokens for the first [MASK], best first; then for the next."""
        predict = functools.partial(self._predictor("fill_mask"), top_k=top_k)
        if not isinstance(top_k, numbers.Integral) or top_k < 1:
            raise UserError(f"top_k must be a whole number above 0, not {top_k!r}.")

        def check(given: Any, name: str) -> str:
            if MASK not in arguments.as_text(given, name):
                raise UserError(f"{name} has no {MASK} to fill.")
            return str(given)

        return arguments.serve(text, isinstance(text, str), check, predict)

    @overload
    def embed(self, texts: Iterator[_Text], pooling: _Pooling = "mean") -> Iterator[np.ndarray]: ...
    @overload
    def embed(self, texts: _Text | Collection[_Text], pooling: _Pooling = "mean") -> np.ndarray: ...
    def embed(self, texts: Any, pooling: _Pooling = "mean") -> Any:
        """The last layer's mean over all tokens, or its [CLS] vector. A list gives one array."""
        if pooling not in POOLINGS:
            raise UserError(f"pooling is {' or '.join(POOLINGS)}, not {pooling!r}.")
        predict, is_one = self._embedders[pooling].predict, arguments.is_text_or_pair(texts)
        found = arguments.serve(texts, is_one, arguments.as_text_or_pair, predict)
        if isinstance(found, list):
            return np.array(found, np.float32).reshape(-1, self.config.hidden_size)
        return found

    def _predictor(self, task: str) -> Any:
        if task != self.task:
            serves = " and ".join(dict.fromkeys((self.task, "embed")))
            raise UserError(
                f"{self._trained.files.source.name} has no trained head to {task}; it serves "
                f"{serves}. {_TRAINED_BY[task]} trains one."
            )
        return self._head.predict
