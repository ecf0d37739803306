"""`TextClassifier` and `TextEmbedder`: `train` and `load` as scikit-learn's estimators."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from bert_tf.base.errors import UserError
from bert_tf.base.options import PathName
from bert_tf.commands.train import train
from bert_tf.formats.labels import label_key
from bert_tf.inference.model import LoadedModel, load
from bert_tf.tasks.embed.task import Pooling
from bert_tf.tasks.task import as_text

_USUAL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class _TextEstimator(BaseEstimator):
    """Takes texts: a list, a Series, or a table of one column, or of two for pairs."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def _rows(self, texts: Any) -> list[tuple[str, ...]]:
        table = np.asarray(texts, object)
        table = table[:, None] if table.ndim == 1 else table
        if table.ndim != 2 or table.shape[1] not in (1, 2) or not len(table):
            raise UserError("X must be a list of texts, or have one or two columns of them.")
        return [tuple(as_text(x, f"Row {n} of X") for x in row) for n, row in enumerate(table)]

    def _inputs(self, texts: Any) -> list[Any]:
        check_is_fitted(self)
        return [row if len(row) == 2 else row[0] for row in self._rows(texts)]


class TextClassifier(ClassifierMixin, _TextEstimator):
    """Fine-tunes a classifier as `train("classify", ...)` does, which gets any further `options`.

    `y` has a class for each text, or a row of 0s and 1s. `model_` is the `LoadedModel`.
    """

    def __init__(
        self,
        init_checkpoint: PathName | LoadedModel = _USUAL_MODEL,
        *,
        few_shot: bool = False,
        learning_rate: float | None = None,
        num_train_epochs: float | None = None,
        num_train_steps: int | None = None,
        train_batch_size: int | None = None,
        max_seq_length: int | None = None,
        class_weights: str | None = None,
        dev_fraction: float | None = None,
        calibrate: bool | None = None,
        random_seed: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.init_checkpoint = init_checkpoint
        self.few_shot = few_shot
        self.learning_rate = learning_rate
        self.num_train_epochs = num_train_epochs
        self.num_train_steps = num_train_steps
        self.train_batch_size = train_batch_size
        self.max_seq_length = max_seq_length
        self.class_weights = class_weights
        self.dev_fraction = dev_fraction
        self.calibrate = calibrate
        self.random_seed = random_seed
        self.options = options

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        texts = self._rows(X)
        check_classification_targets(y)
        check_consistent_length(texts, y)
        self.is_multi_label_ = type_of_target(y) == "multilabel-indicator"
        numbers: Any
        if self.is_multi_label_:
            marks = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
            self.classes_, numbers = np.arange(marks.shape[1]), list(map(np.flatnonzero, marks))
        else:
            self.classes_, numbers = np.unique(column_or_1d(y, warn=True), return_inverse=True)
        # The model keeps the classes' names, unless a table's rules would merge or drop some.
        names = np.array([str(each) for each in self.classes_])
        keys = set(map(label_key, names))
        if self.is_multi_label_ or len(keys) < len(names) or not all(map(str.isidentifier, keys)):
            names = np.array([f"class_{number}" for number in range(len(names))])
        rows = [
            {**dict(zip(("text", "text_pair"), row, strict=False)), "label": names[n].tolist()}
            for row, n in zip(texts, numbers, strict=True)
        ]
        arguments = self.get_params(deep=False)
        arguments |= arguments.pop("options") or {}
        arguments["problem_type"] = "multi_label" if self.is_multi_label_ else "single_label"
        self.model_: Any = train("classify", rows, **arguments)
        own = {label_key(label): label for label in self.model_.labels}
        self.labels_ = [own.get(label_key(name), "") for name in names]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns probabilities [texts, classes], in the order of `classes_`."""
        inputs = self._inputs(X)
        results = self.model_.classify(inputs)
        rows = np.array(
            [[x.probabilities.get(name, 0.0) for name in self.labels_] for x in results]
        )
        # A starting model may bring labels of its own.
        return rows if self.is_multi_label_ else rows / rows.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        inputs = self._inputs(X)
        if not self.is_multi_label_:
            return np.asarray(self.classes_[self.predict_proba(X).argmax(axis=1)])
        results = self.model_.classify(inputs)
        return np.array([[name in each.labels for name in self.labels_] for each in results], int)


class TextEmbedder(TransformerMixin, _TextEstimator):
    """Turns texts into a model's vectors, as `load(model, **options).embed` does."""

    def __init__(
        self,
        model: PathName | LoadedModel = _USUAL_MODEL,
        *,
        pooling: Pooling | None = None,
        prompt: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.pooling = pooling
        self.prompt = prompt
        self.options = options

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Loads the model. It learns nothing from the texts."""
        if isinstance(self.model, LoadedModel) and self.options:
            raise UserError("The model is already loaded. Give its options to `load`.")
        self.model_: Any = self.model
        if not isinstance(self.model, LoadedModel):
            self.model_ = load(self.model, **self.options or {})
        return self

    def transform(self, X: Any) -> np.ndarray:
        inputs = self._inputs(X)
        return np.asarray(self.model_.embed(inputs, self.pooling, prompt=self.prompt))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        size = self.model_.embed("", self.pooling).size
        return np.array([f"textembedder{number}" for number in range(size)], object)
