"""scikit-learn's estimators, and the inputs of the Keras encoder."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from bert_tf import TextClassifier, TextEmbedder, UserError

# scikit-learn's other checks fit an estimator on arrays of numbers.
CHECKS = (
    "estimator_cloneable estimator_repr estimator_tags_renamed valid_tag_types mixin_order "
    "no_attributes_set_in_init parameters_default_constructible get_params_invariance set_params "
    "do_not_raise_errors_in_init_or_set_params"
)
SHORT = {"num_train_steps": 30, "learning_rate": 2e-3, "dev_fraction": 0, "calibrate": False}
SHORT |= {"options": {"precision": "float32"}}


def columns(rows):
    return [row["text"] for row in rows], np.array([row["label"] for row in rows])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", [TextClassifier, TextEmbedder])
def test_scikit_learns_checks(kind):
    estimator_checks.check_estimator(kind())
    for name in CHECKS.split():
        getattr(estimator_checks, f"check_{name}")(kind.__name__, kind())
    with pytest.raises(NotFittedError):
        getattr(kind(), "predict" if kind is TextClassifier else "transform")(["a"])


def test_a_classifier_in_a_grid_search(bert, draw):
    texts, labels = columns(draw(90))
    classes = (
        np.unique(labels, return_inverse=True)[1] * 10 - 1
    )  # -1, 9 and 19 sort otherwise as text.
    split = [(np.arange(60), np.arange(60, 90))]
    grid = GridSearchCV(TextClassifier(bert, **SHORT), {"learning_rate": [0, 2e-3]}, cv=split)
    best = grid.fit(pd.Series(texts), classes).best_estimator_
    assert grid.best_params_ == {"learning_rate": 2e-3} and grid.best_score_ > 0.9
    probabilities = best.predict_proba(pd.DataFrame({"any": texts}))
    assert best.classes_.tolist() == [-1, 9, 19] and probabilities.sum(axis=1) == pytest.approx(1)
    assert (best.classes_[probabilities.argmax(axis=1)] == best.predict(texts)).all()
    assert pickle.loads(pickle.dumps(best)).predict_proba(texts) == pytest.approx(probabilities)
    assert not hasattr(clone(best), "model_")
    with pytest.raises(UserError, match="Row 1 of X must be a text"):
        best.predict(["a", None])


def test_a_classifier_takes_a_row_of_marks(bert, draw):
    texts, labels = columns(draw(60))
    marks = np.stack([labels == "bread", labels != "rain"], axis=1).astype(int)
    model = TextClassifier(bert, few_shot=True, **SHORT).fit(texts, marks)
    assert model.score(texts, marks) > 0.9 and model.predict_proba(texts).shape == (60, 2)


def test_an_embedder_in_a_pipeline(bert, draw):
    texts, labels = columns(draw(60))
    pipeline = make_pipeline(TextEmbedder(bert), LogisticRegression())
    assert cross_val_score(pipeline, texts, labels, cv=3).min() > 0.9
    embedder = pickle.loads(pickle.dumps(TextEmbedder(bert).fit(texts)))
    frame = embedder.set_output(transform="pandas").transform(texts)
    assert frame.shape == (60, 32) and frame.columns[0] == "textembedder0"


def test_one_call_gives_the_encoders_inputs(caplog, loaded):
    model = loaded("pretrained", max_seq_length=12, engine="tensorflow")
    texts = ["the water", ("the", "water"), "the " * 30]
    inputs = model.encoder_inputs(texts)
    assert inputs["input_ids"].shape == (3, 12) and "1 text(s) are cut" in caplog.text
    assert inputs["segment_ids"].any(axis=1).tolist() == [False, True, False]
    hidden = model.encoder(inputs)["sequence_output"].numpy()
    assert hidden[:, 0] == pytest.approx(model.embed(texts, "cls"), abs=1e-5)
