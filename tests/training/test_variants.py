import json

import numpy as np
import pytest

from tests.support import ORACLE, TRAJECTORY, read_checkpoint, read_metrics, read_results


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_stays_near_float32(precision, run, tmp_path):
    said = run("run_pretraining", {**TRAJECTORY, "output_dir": tmp_path, "precision": precision})
    assert f"mixed_{precision}" in said
    expected = json.loads((ORACLE / "trained/steps.json").read_text())
    assert [line["masked_lm_loss"] for line in read_metrics(tmp_path)] == pytest.approx(
        [step["masked_lm_loss"] for step in expected], abs=0.05
    )
    assert read_checkpoint(tmp_path / "model.ckpt-20")["cls/predictions/output_bias"].dtype == "f4"


def test_without_next_sentence_loss_its_weights_are_left_alone(run, tmp_path):
    flags = {"output_dir": tmp_path, "nsp_weight": 0, "dynamic_masking": True, "do_eval": True}
    run("run_pretraining", {**TRAJECTORY, **flags})
    before = read_checkpoint(ORACLE / "init/bert_model.ckpt")
    after = read_checkpoint(tmp_path / "model.ckpt-20")
    same = {name.rsplit("/", 1)[0] for name in before if (before[name] == after[name]).all()}
    assert same == {"bert/pooler/dense", "cls/seq_relationship"}
    assert "next_sentence_loss" not in read_results(tmp_path / "eval_results.txt")


def test_with_bias_correction_the_first_update_is_the_learning_rate(run, tmp_path):
    flags = {"num_train_steps": 1, "num_warmup_steps": 0, "adam_bias_correction": True}
    run("run_pretraining", {**TRAJECTORY, **flags, "output_dir": tmp_path})
    name = "cls/seq_relationship/output_bias"
    before = read_checkpoint(ORACLE / "init/bert_model.ckpt")[name]
    change = read_checkpoint(tmp_path / "model.ckpt-1")[name] - before
    np.testing.assert_allclose(np.abs(change), 2e-3, rtol=0.01)
