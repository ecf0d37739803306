"""Whatever goes wrong in a run, what it had saved stays."""

import shutil

import pytest

from bert_tf.cli.main import main
from bert_tf.training import run_folder
from tests.support import (
    CLASSIFIER,
    ORACLE,
    TRAJECTORY,
    as_flags,
    assert_follows_the_original,
    config_with,
    finish,
    start,
)

FLAGS = {**TRAJECTORY, "save_checkpoints_steps": 5, "keep_checkpoint_max": 3}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    assert main(["run_pretraining", *as_flags({**FLAGS, "output_dir": folder})]) == 0
    return folder


@pytest.fixture
def flags(finished, tmp_path):
    return {**FLAGS, "output_dir": shutil.copytree(finished, tmp_path / "run")}


def saved(folder):
    return {p: p.read_bytes() for p in (*folder.glob("model.ckpt*"), *folder.glob("model/*"))}


def test_the_newest_checkpoints_are_kept_and_tensorflow_finds_them(finished):
    import tensorflow as tf

    assert sorted(p.stem[-2:] for p in finished.glob("*.index")) == ["10", "15", "20"]
    assert tf.train.latest_checkpoint(finished) == str(finished / "model.ckpt-20")
    assert list(finished.glob("events.out.tfevents*"))


def test_a_corrupt_newest_checkpoint_gives_way_to_the_one_before(flags, run):
    [data] = flags["output_dir"].glob("model.ckpt-20.data*")
    data.write_bytes(data.read_bytes()[:1000] + b"rot" + data.read_bytes()[1003:])
    said = run("run_pretraining", flags)
    assert "model.ckpt-20 is damaged" in said and "steps 16 to 20" in said
    assert_follows_the_original(flags["output_dir"])


def test_a_finished_run_says_so(flags, run):
    before = saved(flags["output_dir"])
    assert "Nothing to train" in run("run_pretraining", flags)
    assert saved(flags["output_dir"]) == before


def test_an_old_folder_is_not_taken_over(flags, refusal, tmp_path):
    folder = flags["output_dir"]
    before = saved(folder)
    assert "other task" in refusal(
        "run_classifier", {**CLASSIFIER, "output_dir": folder}, "--do_train"
    )
    other = {"init_checkpoint": ORACLE / "trained"}
    assert "other init checkpoint" in refusal("run_pretraining", {**flags, **other})
    other = {"bert_config_file": config_with(tmp_path, num_attention_heads=2)}
    assert "num_attention_heads 2 against 4" in refusal("run_pretraining", {**flags, **other})
    assert saved(folder) == before


def test_a_folder_of_the_users_named_model_is_not_replaced(refusal, tmp_path):
    shutil.copytree(ORACLE / "init", tmp_path / "model")
    flags = {**FLAGS, "init_checkpoint": tmp_path / "model", "output_dir": tmp_path}
    assert "would replace" in refusal("run_pretraining", flags)


def test_a_model_whose_checkpoints_are_gone_is_not_taken_for_another(flags, refusal):
    for path in flags["output_dir"].glob("model.ckpt*"):
        path.unlink()
    evaluation = {**flags, "do_train": False, "do_eval": True}
    assert "a model of its own" in refusal("run_pretraining", evaluation)


def test_a_classifier_resumes_past_a_cut_state_file(run, tmp_path):
    flags = {**CLASSIFIER, "output_dir": tmp_path, "do_train": True, "num_train_steps": 2}
    run("run_classifier", {**flags, "save_checkpoints_steps": 1})
    shutil.rmtree(tmp_path / "model")
    (tmp_path / "model.ckpt-2.json").write_text("{")
    assert "steps 2 to 2" in run("run_classifier", flags)


def test_a_second_run_in_the_folder_is_refused(flags):
    with run_folder.lock(flags["output_dir"]):
        assert "Another run is using" in finish(start("run_pretraining", flags), status=1)


def test_nan_stops_the_run(flags, refusal):
    before = saved(flags["output_dir"])
    error = refusal("run_pretraining", {**flags, "learning_rate": 1e30, "num_train_steps": 30})
    assert "NaN" in error and "model.ckpt-20 is kept" in error
    assert saved(flags["output_dir"]) == before


def test_a_full_disk_stops_the_run(flags):
    resource = pytest.importorskip("resource")
    before = saved(flags["output_dir"])

    def allow_only_small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    longer = {**flags, "num_train_steps": 21}
    said = finish(start("run_pretraining", longer, preexec_fn=allow_only_small_files), status=1)
    assert "model.ckpt-21: File too large" in said
    assert saved(flags["output_dir"]) == before
