"""`--objective` in whole runs: resuming, replicas, the stored model, and the refusals."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import bert_tf
from bert_tf import BertConfig, UserError
from bert_tf.families.config import hugging_face_json
from tests.support import (
    MODEL,
    ORACLE,
    TRANSFORMERS,
    assert_same_bits,
    read_metrics,
    read_records,
    read_results,
)

RECORDS = ORACLE / "records.tfrecord"
# For each objective: its family, transformers' class, and its held-out scores and baselines.
CASES = {
    "mlm+sop": ("albert", "AlbertForPreTraining", "sentence_order_accuracy", "majority_accuracy"),
    "rtd": ("electra", "ElectraForPreTraining", "replaced_token_loss", "frequency_loss"),
    "plm": ("xlnet", "XLNetLMHeadModel", "permuted_lm_loss", "frequency_loss"),
}


def flags_for(model_type, folder, layers=1):
    sizes = {"embedding_size": 4} if model_type in ("albert", "electra") else {}
    config = BertConfig(415, 8, layers, 2, 12, model_type=model_type, **sizes)
    (folder / "config.json").write_text(json.dumps(hugging_face_json(config)))
    flags = {**MODEL, "bert_config_file": folder / "config.json", "input_file": RECORDS}
    flags |= {"do_train": True, "train_batch_size": 8, "num_train_steps": 3, "log_steps": 1}
    return flags | {"num_warmup_steps": 0, "learning_rate": 1e-2, "precision": "float32"}


def stored(folder):
    config = json.loads((folder / "config.json").read_text())
    return config["architectures"], safetensors.numpy.load_file(folder / "model.safetensors")


@pytest.mark.parametrize("objective", CASES)
def test_a_run_resumes_exactly_splits_freely_and_leaves_an_ordinary_model(objective, run, tmp_path):
    model_type, kind, score, baseline = CASES[objective]
    flags = flags_for(model_type, tmp_path, layers=2) | {"dropout": 0, "dynamic_masking": True}
    scoring = {"do_eval": True, "max_eval_steps": 1, "eval_batch_size": 16}
    whole, resumed, split = tmp_path / "whole", tmp_path / "resumed", tmp_path / "split"
    first = {**flags, "objective": objective, "save_checkpoints_steps": 2}
    run("run_pretraining", {**first, **scoring, "output_dir": whole})
    scores = read_results(whole / "eval_results.txt")
    assert scores[score] > 0 and scores[baseline] > 0

    # The run keeps its objective, and its held-out draws do not depend on the batch.
    shutil.copytree(whole, resumed, ignore=shutil.ignore_patterns("model", "model.ckpt-3.*"))
    scoring |= {"max_eval_steps": 2, "eval_batch_size": 8}
    assert "steps 3 to 3" in run("run_pretraining", {**flags, **scoring, "output_dir": resumed})
    assert_same_bits(whole / "model.ckpt-3", resumed / "model.ckpt-3")
    assert read_results(resumed / "eval_results.txt")[score] == pytest.approx(scores[score])

    parts = {"num_cpu_replicas": 2, "gradient_accumulation_steps": 2, "recompute_activations": True}
    run("run_pretraining", {**first, **parts, "output_dir": split})
    for name in ("loss", "gradient_norm"):
        one, four = ([line[name] for line in read_metrics(each)] for each in (whole, split))
        assert four == pytest.approx(one, rel=1e-4)

    like = TRANSFORMERS / ("XLNetForMaskedLM" if objective == "plm" else kind)
    classes, weights = stored(whole / "model")
    theirs = {name for name in stored(like)[1] if "albert_layer_groups.1." not in name}
    assert classes == [kind] and weights.keys() == theirs - {"predictions.decoder.bias"}
    model = bert_tf.load(whole)
    assert stored(model.save(tmp_path / "copy"))[1].keys() == weights.keys()
    assert model.task == ("embed" if objective == "rtd" else "fill_mask")
    assert json.loads((tmp_path / "copy/config.json").read_text())["bert_tf_objective"] == objective
    if objective != "rtd":
        again = model.evaluate(RECORDS, max_eval_steps=2, eval_batch_size=8)
        assert again[score] == pytest.approx(scores[score])


@pytest.mark.parametrize("objective", ["rtd", "plm"])
def test_whole_steps_in_mixed_precision_stay_near_float32(objective, run, tmp_path):
    flags = flags_for(CASES[objective][0], tmp_path) | {"objective": objective, "dropout": 0}
    run("run_pretraining", {**flags, "output_dir": tmp_path / "plain"})
    flags |= {"compile": "whole_step", "precision": "bfloat16"}
    run("run_pretraining", {**flags, "output_dir": tmp_path / "mixed"})
    plain, mixed = ([x["loss"] for x in read_metrics(tmp_path / n)] for n in ("plain", "mixed"))
    assert mixed == pytest.approx(plain, rel=0.01)


@pytest.mark.parametrize(
    "start, kind",
    [("ElectraForPreTraining", "ElectraForPreTraining"), ("DebertaV2Model", "DebertaV2Model")],
)
def test_adapt_goes_on_with_replaced_tokens_where_there_is_no_masked_lm(start, kind, run, tmp_path):
    flags = {"input_file": ORACLE / "corpus.txt", "init_checkpoint": TRANSFORMERS / start}
    flags |= {"num_train_steps": 2, "max_seq_length": 32, "num_workers": 1, "precision": "float32"}
    said = run("adapt", {**flags, "output_dir": tmp_path})
    assert "initial_replaced_token_loss" in said
    assert ("new head" in said) == (start == "DebertaV2Model")
    (classes, after), (_, before) = stored(tmp_path / "model"), stored(TRANSFORMERS / start)
    assert classes == [kind] and not any("generator" in name for name in after)
    for name, weight in before.items():
        np.testing.assert_allclose(after.get(name, after.get(f"deberta.{name}")), weight, atol=0.02)


@pytest.mark.parametrize(
    "model_type, flags, message",
    [
        (
            "bert",
            {"objective": "plm"},
            "no query stream, which --objective=plm needs. It takes mlm+",
        ),
        ("modernbert", {"objective": "mlm+sop"}, "It takes mlm, rtd."),
        ("albert", {"objective": "mlm+nsp"}, "It takes mlm, mlm+sop, rtd."),
        ("bert", {"objective": "rtd", "nsp_weight": 2}, "judges no pairs"),
        ("bert", {"objective": "electra"}, "mlm+nsp, mlm, mlm+sop, rtd, plm"),
    ],
)
def test_an_objective_that_does_not_suit_the_model_is_refused(
    model_type, flags, message, refusal, tmp_path
):
    flags = {**flags_for(model_type, tmp_path), **flags, "output_dir": tmp_path / "run"}
    assert message in refusal("run_pretraining", flags)
    assert not list(tmp_path.glob("run/model*"))


def test_sentence_order_refuses_records_without_consecutive_texts(refusal, run, tmp_path):
    (tmp_path / "lines.txt").write_text("The sea is cold.\n\nThe bread is warm.\n\n" * 5)
    flags = flags_for("bert", tmp_path) | {"objective": "mlm+sop", "output_dir": tmp_path / "run"}
    for pairs, message in ((True, "no consecutive sentence pairs"), (False, "no sentence pairs")):
        making = {"input_file": tmp_path / "lines.txt", "output_file": tmp_path / str(pairs)}
        making |= {"vocab_file": MODEL["vocab_file"], "sentence_pairs": pairs, "num_workers": 1}
        run("create_pretraining_data", making)
        error = refusal("run_pretraining", {**flags, "input_file": making["output_file"]})
        assert message in error and "--objective=mlm " in error


def test_a_runs_flags_serve_other_objectives_but_its_folder_serves_no_discriminator(
    loaded, refusal, run, tmp_path
):
    flags = flags_for("bert", tmp_path) | {"output_dir": tmp_path / "run"}
    run("run_pretraining", {**flags, "objective": "mlm", "stop_at_step": 1})
    assert "other task" in refusal("run_pretraining", {**flags, "objective": "rtd"})
    flags = {"flagfile": tmp_path / "run/run.flags", "output_dir": tmp_path / "other"}
    run("run_pretraining", {**flags, "objective": "mlm+sop"})
    assert read_metrics(tmp_path / "other")[0]["sentence_order_loss"] > 0
    with pytest.raises(UserError, match="no discriminator"):
        loaded("pretrained").evaluate(RECORDS, objective="rtd")


def test_a_discriminator_from_python_is_scored_as_an_embedder(tmp_path):
    flags = flags_for("bert", tmp_path) | {"objective": "rtd", "num_train_steps": 1}
    model = bert_tf.train("pretrain", flags.pop("input_file"), **flags)
    pairs = [{"anchor": f"The {word}", "positive": word} for word in ("sea", "bread", "boats")]
    assert model.evaluate(pairs)["eval_ndcg_at_10"] > 0


def test_a_published_alberts_vocabulary_makes_pairs_on_request(run, tmp_path):
    flags = {"input_file": ORACLE / "corpus.txt", "vocab_file": TRANSFORMERS / "AlbertForMaskedLM"}
    flags |= {"output_file": tmp_path / "records", "dupe_factor": 1, "num_workers": 1}
    run("create_pretraining_data", {**flags, "sentence_pairs": True})
    assert read_records(tmp_path / "records")["segment_ids"].any(axis=1).all()
