import json
import re

import numpy as np
import pytest
from scipy import stats

from tests.support import ORACLE, finish, read_results, start
from tests.toy_models import ONE_LAYER

SENTENCES = [line for line in (ORACLE / "corpus.txt").read_text("utf-8").splitlines() if line][:16]


def test_the_demo_learns_and_keeps_tensorflow_quiet(tmp_path):
    said = finish(start("demo", {"output_dir": tmp_path, "num_train_steps": 36}))
    assert said.count("$ bert-tf ") == 6
    assert not re.search(r"WARNING|^[IWE]0000|oneDNN", said, re.MULTILINE)
    scores = read_results(tmp_path / "pretrained/eval_results.txt")
    assert scores["masked_lm_loss"] < scores["frequency_loss"] - 0.3
    assert re.search(r"\[MASK\] the file is closed\. +\S+ \d+%", said)
    for title, name in (("with pre-training", "classifier"), ("without it", "from_scratch")):
        accuracy = read_results(tmp_path / name / "eval_results.txt")["eval_accuracy"]
        assert f"{title:20}{accuracy:.1%}" in said
    assert re.search(
        r"truth +sentence\n(\w+ \d+% +\w+ .*\n){6}\nThe accuracy .*\n\n(.*%\n){4}", said
    )


def write_table(path, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), "utf-8")


@pytest.fixture
def flags(tmp_path):
    flags = {**ONE_LAYER, "data_dir": tmp_path, "output_dir": tmp_path / "out"}
    flags["max_seq_length"] = 64
    flags |= {"train_batch_size": 16, "num_train_steps": 60, "learning_rate": 2e-3}
    return {**flags, "do_train": True, "do_eval": True, "do_predict": True, "precision": "float32"}


def test_regression(flags, run, tmp_path):
    scores = np.linspace(0, 2, 16)
    rows = [[*"0abcdef", text, "the boats", s] for text, s in zip(SENTENCES, scores, strict=True)]
    for name in ("train", "dev", "test"):
        write_table(tmp_path / f"{name}.tsv", rows)
    run("run_classifier", {**flags, "task_name": "stsb"})
    results = read_results(tmp_path / "out/eval_results.txt")
    predicted = np.loadtxt(tmp_path / "out/test_results.tsv")
    assert results["eval_pearson"] == pytest.approx(stats.pearsonr(scores, predicted)[0], abs=1e-5)
    assert results["eval_spearman"] > 0.8


def test_mnli_has_two_dev_sets_and_its_model_folder_stands_alone(flags, run, tmp_path):
    labels = ["contradiction", "entailment", "neutral"]
    for name, shift in (
        ("train", 0),
        ("dev_matched", 0),
        ("dev_mismatched", 1),
        ("test_matched", 0),
    ):
        rows = [[*"01234567", t, "boats", labels[(n + shift) % 3]] for n, t in enumerate(SENTENCES)]
        write_table(tmp_path / f"{name}.tsv", rows)
    run("run_classifier", {**flags, "task_name": "MNLI"})
    results = read_results(tmp_path / "out/eval_results.txt")
    assert (results["eval_accuracy"], results["eval_accuracy_mismatched"]) == (1, 0)
    config = json.loads((tmp_path / "out/model/config.json").read_text())
    assert list(config["id2label"].values()) == labels

    again = {"init_checkpoint": tmp_path / "out/model", "output_dir": tmp_path / "again"}
    again |= {"task_name": "MNLI", "data_dir": tmp_path, "max_seq_length": 64}
    run("run_classifier", again, "--do_predict")
    first, second = (tmp_path / name / "test_results.tsv" for name in ("out", "again"))
    assert first.read_text() == second.read_text()


def test_a_published_model_by_name(download, run, tmp_path):
    name = "google/bert_uncased_L-2_H-128_A-2"
    download(name, with_weights=True)
    flags = {"input_file": ORACLE / "corpus.txt", "vocab_file": name, "num_workers": 1}
    run("create_pretraining_data", {**flags, "output_file": tmp_path / "records"})
    flags = {"input_file": tmp_path / "records", "init_checkpoint": name, "output_dir": tmp_path}
    run("run_pretraining", flags, "--do_eval")
    assert read_results(tmp_path / "eval_results.txt")["masked_lm_accuracy"] > 0.2
