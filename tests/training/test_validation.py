"""Evaluation while training, and what a run says about itself."""

import json
import shutil

import matplotlib.image
import numpy as np
import pytest

from bert_tf.checkpoints import hugging_face
from bert_tf.checkpoints.source import locate
from bert_tf.cli.main import main
from bert_tf.reports import model_card
from bert_tf.tasks.registry import known_heads
from tests.support import (
    CLASSIFIER,
    ORACLE,
    TRAJECTORY,
    as_flags,
    assert_same_bits,
    read_checkpoint,
    read_metrics,
    read_results,
)
from tests.toy_models import ONE_LAYER

FLAGS = {**CLASSIFIER, **ONE_LAYER, "do_train": True, "do_eval": True, "precision": "float32"}
FLAGS |= {"num_train_steps": 200, "learning_rate": 2e-3, "train_batch_size": 8}
FLAGS |= {"eval_every_steps": 5, "early_stopping_patience": 3, "keep_checkpoint_max": 0}


@pytest.fixture(scope="module")
def stopped_early(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped early #1")
    assert main(["run_classifier", *as_flags({**FLAGS, "output_dir": folder})]) == 0
    return folder


def best_line(folder):
    return max(read_metrics(folder), key=lambda line: line["eval_accuracy"])


def test_the_best_model_is_kept_and_reported(stopped_early):
    best, last = best_line(stopped_early), read_metrics(stopped_early)[-1]
    assert last["step"] == best["step"] + 15 < 200
    results = read_results(stopped_early / "eval_results.txt")
    assert results["global_step"] == best["step"]
    assert results["eval_loss"] == pytest.approx(best["eval_loss"], abs=1e-6)
    checkpoint = read_checkpoint(stopped_early / f"model.ckpt-{best['step']}")
    for name, weight in hugging_face.read(locate(stopped_early, None), known_heads()).items():
        np.testing.assert_array_equal(weight, checkpoint[name])


def test_a_stopped_run_stays_stopped_until_given_more_patience(stopped_early, run, tmp_path):
    flags = {**FLAGS, "output_dir": shutil.copytree(stopped_early, tmp_path / "run")}
    last = read_metrics(stopped_early)[-1]["step"]
    assert f"stopped early at step {last}" in run("run_classifier", flags)
    said = run("run_classifier", {**flags, "early_stopping_patience": 4})
    assert f"steps {last + 1} to" in said


def test_going_on_without_evaluation_replaces_the_best_model_and_says_so(
    stopped_early, run, tmp_path
):
    folder = shutil.copytree(stopped_early, tmp_path / "run")
    step = read_metrics(folder)[-1]["step"] + 1
    flags = {"eval_every_steps": None, "early_stopping_patience": None, "stop_at_step": step}
    assert "the best model so far stays as" in run(
        "run_classifier", {**FLAGS, **flags, "output_dir": folder}
    )
    config = json.loads((folder / "model/config.json").read_text())
    assert config["global_step"] == step and "best_of_run" not in config


def test_the_saved_flags_repeat_the_run_from_anywhere(stopped_early, monkeypatch, run, tmp_path):
    monkeypatch.chdir(ORACLE)
    relative = {"data_dir": "mrpc", "vocab_file": "vocab.txt", "output_dir": tmp_path / "a #1"}
    run("run_classifier", {"flagfile": stopped_early / "run.flags", **relative, "stop_at_step": 5})
    monkeypatch.chdir(tmp_path)
    run("run_classifier", {"flagfile": tmp_path / "a #1/run.flags", "stop_at_step": 200})
    last = f"model.ckpt-{read_metrics(stopped_early)[-1]['step']}"
    assert_same_bits(stopped_early / last, tmp_path / "a #1" / last)
    assert "--do_lower_case=true\n" in (stopped_early / "run.flags").read_text()


def test_the_card_and_the_curves(stopped_early):
    card = (stopped_early / "model/README.md").read_text()
    assert f"| eval_accuracy | {best_line(stopped_early)['eval_accuracy']:.4f} |" in card
    assert f"| Updates | {best_line(stopped_early)['step']} of 200" in card
    assert card.count("## Scores") == 1 and str(stopped_early.parent) not in card
    assert matplotlib.image.imread(stopped_early / "learning_curves.png").std() > 0.05
    assert model_card._as_text("<b>a|b</b> [x](y)") == r"&lt;b&gt;a\|b&lt;/b&gt; \[x\](y)"


def test_evaluating_while_pretraining_needs_an_eval_file(refusal, tmp_path):
    flags = {**TRAJECTORY, "output_dir": tmp_path, "eval_every_steps": 8}
    assert "--eval_file" in refusal("run_pretraining", flags)
