"""Probabilities that mean what they say, and a model that can decline."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from scipy import special

import bert_tf
from bert_tf import UserError
from bert_tf.reports import calibration
from bert_tf.reports.calibration import Bins, Coverage
from bert_tf.tasks import splits
from tests.support import read_checkpoint, read_results
from tests.trust.conftest import WORDS

SHORT = {"num_train_steps": 150, "learning_rate": 2e-3, "precision": "float32"}
SHORT |= {"eval_every_steps": 0}
OTHERS = [" ".join(WORDS[n : n + 12]) for n in range(9, 45)]


def honest(rows, seed=0, classes=5):
    """Logits, and classes that are drawn by them."""
    rng = np.random.default_rng(seed)
    logits = 3 * rng.standard_normal((rows, classes))
    return logits, np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)


def test_the_temperature_and_the_shifts_undo_a_distortion():
    logits, classes = honest(5000)
    assert calibration.fit_temperature(2.5 * logits, classes) == pytest.approx(2.5, rel=0.05)
    marks = np.random.default_rng(1).random(logits.shape) < special.expit(logits)
    temperature, shifts = calibration.fit_temperature_and_shifts((logits - range(5)) / 2, marks)
    assert temperature == pytest.approx(0.5, rel=0.05)
    assert shifts == pytest.approx(range(5), abs=0.2)


def test_few_rows_that_are_all_right_do_not_make_a_model_certain():
    logits = np.tile([4.0, 0.0], (30, 1))
    temperature = calibration.fit_temperature(logits, np.zeros(30))
    assert special.expit(4 / temperature) == pytest.approx(31 / 32, abs=1e-3)


def test_the_error_and_the_thresholds():
    bins = Bins.of(np.array([0.9, 0.9, 0.9, 0.5]), np.array([1, 1, 0, 1]))
    assert bins.error == pytest.approx(0.75 * (0.9 - 2 / 3) + 0.25 * 0.5)
    sure, rare = [1.0] * 5 + [0.0] * 5, [0.3] * 5 + [0.0] * 5
    thresholds = calibration.label_thresholds(np.array([sure, rare]).T)
    assert thresholds == pytest.approx([0.5, 1.5 / 6.5])


def test_a_promise_holds_on_new_rows_nine_times_in_ten():
    def judged(rows, seed):
        logits, classes = honest(rows, seed)
        return special.softmax(logits, axis=1).max(axis=1), logits.argmax(axis=1) == classes

    confidence, is_right = judged(100_000, 0)
    kept = []
    for seed in range(1, 201):
        coverage = Coverage.of(*judged(1000, seed), 1000)
        kept.append(is_right[confidence >= coverage.confidence[coverage.widest(0.9)]].mean() >= 0.9)
    assert 0.9 <= np.mean(kept) < 1
    rows = calibration.rows_to_promise(0.95)
    assert [Coverage.of(np.ones(n), np.ones(n), n).widest(0.95) for n in (rows - 1, rows)] == [
        None,
        0,
    ]


def test_folds_keep_copies_together_and_spread_each_class():
    strata, keys = [*"aaaaaabbb", "a", "c"], [*range(9), 0, 10]
    folds = splits.fold_numbers(strata, keys, 3, seed=0, keep_singles=True)
    assert folds[9] == folds[0] and folds[10] == -1
    assert sorted(folds[:6]) == [0, 0, 1, 1, 2, 2] and sorted(folds[6:9]) == [0, 1, 2]


@pytest.fixture(scope="module")
def run_options(bert, draw):
    return {**SHORT, "dev": draw(600, 1, doubt=0.3), "init_checkpoint": bert}


@pytest.fixture(scope="module")
def trained(draw, run_options, tmp_path_factory):
    """A model that has only seen clean rows, and so is too sure of the others."""
    folder = tmp_path_factory.mktemp("run")
    options = {**run_options, "output_dir": folder, "test": draw(3, 5)}
    return bert_tf.train("classify", draw(150), target_accuracy=0.7, **options), folder


def test_the_temperature_is_in_the_saved_weights(draw, trained):
    model, folder = trained
    figures = read_results(folder / "calibration.txt")
    assert figures["error_after"] < 0.05 < figures["error_before"]
    assert model.evaluate(draw(900, 2, doubt=0.3))["eval_calibration_error"] < 0.05
    raw, saved = read_checkpoint(folder / "model.ckpt-150"), model._model.weights("").arrays()
    for name in ("output_weights", "output_bias"):
        assert saved[name] == pytest.approx(raw[name] / figures["temperature"], rel=1e-4)
    assert (folder / "reliability.png").stat().st_size > 10_000
    assert ",in_scope,abstained," in (folder / "predictions.csv").read_text("utf-8")


def test_it_declines_other_texts_in_every_form_of_the_model(draw, tmp_path, trained):
    model, folder = trained
    texts = [row["text"] for row in draw(60, 3)]
    inside, outside = model.classify(texts), model.classify(OTHERS)
    assert (
        np.mean([x.abstained for x in inside])
        < 0.15
        < 0.7
        < np.mean([x.abstained for x in outside])
    )
    expected = inside + outside
    model.export(tmp_path / "onnx", "onnx")
    model.export(tmp_path / "google", "google")
    model.export(tmp_path / "graph")  # It checks its own `in_scope` against the model's.
    for name in (folder, model.save(tmp_path / "copy"), tmp_path / "onnx", tmp_path / "google"):
        found = bert_tf.load(name).classify(texts + OTHERS)
        assert [x.abstained for x in found] == [x.abstained for x in expected]
        assert [x.in_scope for x in found] == pytest.approx(
            [x.in_scope for x in expected], abs=1e-3
        )
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    assert [each.name for each in session.get_outputs()] == ["logits", "probabilities", "in_scope"]
    bert_tf.predict(folder, [{"text": OTHERS[0]}], tmp_path / "out.jsonl")
    record = json.loads((tmp_path / "out.jsonl").read_text())
    assert record["in_scope"] == pytest.approx(outside[0].in_scope, abs=1e-3)
    assert record["abstained"] == outside[0].abstained
    stored = b"".join(path.read_bytes() for path in (folder / "model").iterdir())
    assert not any(row["text"].encode() in stored for row in draw(150))


def test_a_target_that_cannot_be_met_loses_nothing(draw, run_options, tmp_path, trained):
    folder = shutil.copytree(trained[1], tmp_path / "run")
    options = {**run_options, "output_dir": folder}
    with pytest.raises(UserError, match=r"cannot be promised .* at most 0\.\d+\. The same run"):
        bert_tf.train("classify", draw(150), target_accuracy=0.99, **options)
    assert bert_tf.load(folder).classify(OTHERS) == trained[0].classify(OTHERS)
    lower = bert_tf.train("classify", draw(150), target_accuracy=0.6, **options)
    assert lower.classify(OTHERS[0]).score == trained[0].classify(OTHERS[0]).score
    longer = bert_tf.train("classify", draw(150), **options | {"num_train_steps": 160})
    assert longer.scores["global_step"] == 160 and longer.scores["eval_answered"] < 1
    (folder / "model/scope.json").unlink()
    with pytest.raises(UserError, match="scope.json does not exist"):
        bert_tf.load(folder)


def test_other_weights_do_not_inherit_a_scope_or_a_promise(tmp_path, trained):
    model = bert_tf.load(trained[1])
    model.keras_model.weights[0].assign(model.keras_model.weights[0] * 2)
    copy = bert_tf.load(model.save(tmp_path / "copy"))
    assert all(x.in_scope == x.score and not x.abstained for x in copy.classify(OTHERS))


def test_few_shot_takes_several_labels_and_is_cross_fitted(bert, caplog, draw, tmp_path):
    rows = [
        {"text": f"{a['text']} {b['text']}", "label": sorted({a["label"], b["label"]})}
        for a, b in zip(draw(120), [*draw(60, 1), *draw(61, 2)[1:]], strict=True)
    ]
    options = {**SHORT, "num_train_steps": 6, "init_checkpoint": bert, "output_dir": tmp_path}
    with caplog.at_level("INFO", "bert_tf"):
        model = bert_tf.train("classify", rows[::2], few_shot=True, **options)
    assert caplog.text.count("Cross-fitting") == 3
    assert read_results(tmp_path / "calibration.txt")["rows"] == 60
    assert model.evaluate(rows[1::2])["eval_micro_f1"] > 0.85
    thresholds = json.loads((tmp_path / "model/config.json").read_text())["bert_tf_inputs"][
        "thresholds"
    ]
    assert len(set(thresholds)) == 3
    for result in model.classify(OTHERS):
        above = zip(result.probabilities.items(), thresholds, strict=True)
        assert result.labels == tuple(label for (label, p), least in above if p > least)

    # The folds say nothing of a model that is trained for longer.
    longer = bert_tf.train("classify", rows[::2], few_shot=True, **options | {"num_train_steps": 9})
    assert "not calibrated" in caplog.text and not (tmp_path / "model/scope.json").exists()
    assert longer.classify(OTHERS[0]).in_scope == longer.classify(OTHERS[0]).score


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_accuracy": 0.95}, "takes 59 distinct texts at the very least"),
        ({"target_accuracy": 95}, "between 0 and 1"),
        ({"target_accuracy": 0.9, "calibrate": False}, "needs `calibrate`"),
        ({"labels": ["a", "b"], "dev_fraction": 0.5}, "Guessed `labels` cannot score"),
    ],
)
def test_a_promise_that_cannot_be_made_is_refused_before_training(
    bert, draw, message, options, tmp_path
):
    with pytest.raises(UserError, match=message):
        bert_tf.train("classify", draw(45), init_checkpoint=bert, output_dir=tmp_path, **options)
    assert not list(tmp_path.glob("model*"))
