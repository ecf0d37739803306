"""A pre-training run says whether it has learnt more than how frequent each token is."""

import collections

import numpy as np
import pytest

from bert_tf.reports import plots
from bert_tf.tokenization.vocabulary import Vocabulary
from tests.support import ORACLE, TRAJECTORY, read_records, read_results
from tests.toy_models import ONE_LAYER

FLAGS = {**TRAJECTORY, "do_eval": True, "num_train_steps": 2, "num_warmup_steps": 0}


def test_the_frequency_scores_are_those_of_counting_by_hand(run, tmp_path):
    held_out = ORACLE / "records_whole_word.tfrecord"
    flags = {"do_train": False, "eval_file": held_out, "max_eval_steps": 2, "eval_batch_size": 8}
    run("run_pretraining", {**FLAGS, **flags, "output_dir": tmp_path})

    vocabulary, counts = Vocabulary.from_file(FLAGS["vocab_file"]), collections.Counter()
    records = read_records(FLAGS["input_file"])
    for row, ids in enumerate(records["input_ids"]):
        used = records["masked_lm_weights"][row] > 0
        ids[records["masked_lm_positions"][row, used]] = records["masked_lm_ids"][row, used]
        counts.update(ids[records["input_mask"][row] > 0].tolist())
    del counts[vocabulary.cls_id], counts[vocabulary.sep_id]
    records = read_records(held_out)
    targets = records["masked_lm_ids"][:16][records["masked_lm_weights"][:16] > 0]
    chances = [(counts[target] + 1) / (counts.total() + len(vocabulary)) for target in targets]

    scores = read_results(tmp_path / "eval_results.txt")
    assert scores["frequency_loss"] == pytest.approx(-np.log(chances).mean(), abs=1e-5)
    [(commonest, _)] = counts.most_common(1)
    assert scores["frequency_accuracy"] == pytest.approx((targets == commonest).mean(), abs=1e-6)


def test_continued_training_is_scored_before_and_after(monkeypatch, run, tmp_path):
    drawn = []
    monkeypatch.setattr(plots, "draw_curves", lambda *given: drawn.append(given))
    flags = {**FLAGS, "max_eval_steps": 2}
    run("run_pretraining", {**flags, "do_train": False, "output_dir": tmp_path / "before"})
    run("run_pretraining", {**flags, "output_dir": tmp_path / "after"})
    before, after = (read_results(tmp_path / n / "eval_results.txt") for n in ("before", "after"))
    assert after["initial_masked_lm_loss"] == before["masked_lm_loss"] != after["masked_lm_loss"]

    lines, baselines, _ = drawn[-1]
    points = {x["step"]: x["eval_masked_lm_loss"] for x in lines if "eval_masked_lm_loss" in x}
    assert points == pytest.approx({0: before["masked_lm_loss"], 2: after["masked_lm_loss"]})
    assert baselines["frequency_loss"] == pytest.approx(after["frequency_loss"])


def test_a_run_that_ends_at_the_line_names_the_way_out(run, tmp_path):
    flags = {**FLAGS, **ONE_LAYER, "init_checkpoint": None}
    flags |= {"output_dir": tmp_path, "max_eval_steps": 1}
    paused = run("run_pretraining", {**flags, "stop_at_step": 1})
    assert "too few for a new model" in paused and "has learnt little" not in paused
    said = run("run_pretraining", flags)
    assert "has learnt little" in said and "Start again with --recipe=fast" in said


def test_a_loaded_model_traces_its_evaluation_once(loaded, monkeypatch):
    model, records, traced = loaded("pretrained"), ORACLE / "records.tfrecord", []
    first = model.evaluate(records, max_eval_steps=1)
    monkeypatch.setattr("bert_tf.runtime.runner.signature", traced.append)
    assert model.evaluate(records, max_eval_steps=1) == first and not traced
    assert first["loss"] == pytest.approx(first["masked_lm_loss"] + first["next_sentence_loss"])
