import numpy as np
import pytest

from tests.support import (
    CLASSIFIER,
    ORACLE,
    TRAJECTORY,
    assert_follows_the_original,
    assert_same_results,
    read_checkpoint,
    read_metrics,
    read_results,
)


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"gradient_accumulation_steps": 3},
        {"gradient_accumulation_steps": 2, "recompute_activations": True, "num_cpu_replicas": 2},
        {"compile": "whole_step"},
        {"compile": "whole_step", "gradient_accumulation_steps": 2, "num_cpu_replicas": 2},
    ],
    ids=str,
)
def test_twenty_steps(flags, run, tmp_path):
    run("run_pretraining", {**TRAJECTORY, **flags, "output_dir": tmp_path})
    assert_follows_the_original(tmp_path)


def test_twenty_steps_on_two_replicas_with_evaluations_between_them(run, tmp_path):
    flags = {"output_dir": tmp_path, "num_cpu_replicas": 2, "do_eval": True, "max_eval_steps": 8}
    flags |= {"eval_file": ORACLE / "records.tfrecord", "eval_every_steps": 8}
    assert "on 2 device(s)" in run("run_pretraining", {**TRAJECTORY, **flags})
    assert_follows_the_original(tmp_path)
    assert_same_results(tmp_path, ORACLE / "expected/pretraining_eval_results.txt")
    evaluated = [line for line in read_metrics(tmp_path) if "eval_loss" in line]
    assert [line["step"] for line in evaluated] == [8, 16, 20]
    expected = read_results(ORACLE / "expected/pretraining_eval_results.txt")
    assert evaluated[-1]["eval_loss"] == pytest.approx(expected["loss"], abs=1e-4)


def test_pretraining_evaluation(run, tmp_path):
    flags = {"init_checkpoint": ORACLE / "trained", "do_train": False, "do_eval": True}
    run("run_pretraining", {**TRAJECTORY, **flags, "output_dir": tmp_path, "max_eval_steps": 8})
    assert_same_results(tmp_path, ORACLE / "expected/pretraining_eval_results.txt")


def test_classifier(run, tmp_path):
    flags = {"init_checkpoint": ORACLE / "classifier/model.ckpt", "output_dir": tmp_path}
    run("run_classifier", {**CLASSIFIER, **flags}, "--do_eval", "--do_predict=true")
    assert_same_results(tmp_path, ORACLE / "expected/classifier_eval_results.txt")
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "test_results.tsv"),
        np.loadtxt(ORACLE / "expected/classifier_test_results.tsv"),
        atol=1e-4,
    )


def test_a_run_that_the_original_began_goes_on_with_its_moments(run, tmp_path):
    for path in (ORACLE / "classifier").iterdir():
        (tmp_path / f"model.ckpt-397{path.suffix}").write_bytes(path.read_bytes())
    flags = {"output_dir": tmp_path, "num_train_steps": 398, "precision": "float32"}
    assert "with Adam's moments" in run("run_classifier", {**CLASSIFIER, **flags}, "--do_train")
    before = read_checkpoint(ORACLE / "classifier/model.ckpt")
    after = read_checkpoint(tmp_path / "model.ckpt-398")
    assert {k: v.shape for k, v in after.items()} == {k: v.shape for k, v in before.items()}
    assert after["global_step"] == 398
    name = "output_weights/adam_v"
    assert (after[name] >= 0.9989 * before[name]).all() and before[name].min() > 0
