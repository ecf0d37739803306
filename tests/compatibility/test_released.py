"""What each release stored, as recorded in `tests/data/released`, still opens and resumes."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bert_tf
from tests.support import INPUTS, ORACLE, ROOT, read_checkpoint, read_metrics

TEXT = "The ferry leaves the harbour at noon, and the tea is cold."


@pytest.fixture(params=sorted((ROOT / "tests/data/released").iterdir()), ids=lambda path: path.name)
def expected(request, monkeypatch, tmp_path):
    """Lays the release's files out in the working folder, as they lay when it wrote them."""
    monkeypatch.chdir(tmp_path)
    for folder in (request.param / "stored", ORACLE, INPUTS):
        shutil.copytree(folder, folder.name)
    for path in Path("stored").rglob("*.json"):
        path.write_text(path.read_text().replace("@FOLDER@", str(Path.cwd())))
    return json.loads((request.param / "expected.json").read_text())


def assert_still_holds(old, new):
    """A result may gain fields, and its numbers may differ by rounding."""
    if isinstance(old, dict):
        for key in old:
            assert_still_holds(old[key], new[key])
    elif isinstance(old, list):
        for old_item, new_item in zip(old, new, strict=True):
            assert_still_holds(old_item, new_item)
    elif isinstance(old, float):
        assert new == pytest.approx(old, abs=1e-4)
    else:
        assert new == old


def assert_same_weights(expected_prefix, prefix):
    found = read_checkpoint(prefix)
    for name, weight in read_checkpoint(expected_prefix).items():
        np.testing.assert_allclose(found[name], weight, atol=5e-5, rtol=0, err_msg=name)


def test_stored_models_give_the_same_answers(expected):
    import keras

    classifier = bert_tf.load("stored/classifier")
    results = {
        "classifier": classifier.classify(TEXT),
        "google-export": bert_tf.load("stored/google-export").classify(TEXT),
        "tagger": bert_tf.load("stored/tagger").tag(TEXT),
        "reader": bert_tf.load("stored/reader").answer("When does the ferry leave?", TEXT),
    }
    answers = {name: dataclasses.asdict(result) for name, result in results.items()}
    pretrained = bert_tf.load("stored/half-pretrained/model.ckpt-10")
    answers["fill_mask"] = map(dataclasses.asdict, pretrained.fill_mask("The [MASK] is cold.", 2))
    answers["embed"] = classifier.embed(TEXT).tolist()
    saved_by_keras = keras.saving.load_model("stored/classifier.keras")
    answers["keras"] = saved_by_keras({"input_ids": np.array([[2, 50, 60, 3]])}).numpy().tolist()
    assert_still_holds(expected["answers"], answers)


def test_pretraining_resumes(expected, run):
    flags = {"flagfile": "stored/half-pretrained/run.flags", "stop_at_step": 20}
    assert "steps 11 to 20" in run("run_pretraining", flags)
    assert_same_weights("oracle/trained/bert_model.ckpt", "stored/half-pretrained/model.ckpt-20")


def test_a_classifier_resumes(expected, run):
    flags = {"flagfile": "stored/half-classifier/run.flags", "stop_at_step": 6}
    assert "steps 4 to 6" in run("run_classifier", flags)
    assert_same_weights("stored/classifier/model.ckpt-6", "stored/half-classifier/model.ckpt-6")


@pytest.mark.parametrize("command, folder", [("run_tagging", "tagger"), ("run_squad", "reader")])
def test_a_finished_run_recognises_its_data_and_goes_on(command, folder, expected, run):
    flags = {"flagfile": f"stored/{folder}/run.flags", "num_train_steps": 7}
    assert "steps 7 to 7" in run(command, flags)


def test_stored_records_train(expected, run):
    flags = {"input_file": "stored/records-*", "bert_config_file": "oracle/bert_config.json"}
    flags |= {"output_dir": "more", "num_train_steps": 2, "num_warmup_steps": 1}
    said = run("run_pretraining", flags, "--do_train", "--dynamic_masking")
    assert "do_whole_word_mask True" in said
    assert read_metrics(Path("more"))[-1]["step"] == 2
