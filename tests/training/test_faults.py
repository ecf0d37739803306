"""Whatever goes wrong in a run, what it had saved stays."""

import shutil

import pytest

from bert_tf.training import run_folder
from tests.support import (
    CLASSIFIER,
    ORACLE,
    TRAJECTORY,
    assert_follows_the_original,
    config_with,
)


@pytest.fixture
def flags(finished, copy_of):
    return copy_of(finished)


def saved(folder):
    return {p: p.read_bytes() for p in (*folder.glob("model.ckpt*"), *folder.glob("model/*"))}


def test_the_newest_checkpoints_are_kept_and_tensorflow_finds_them(finished):
    import tensorflow as tf

    folder = finished["output_dir"]
    assert sorted(p.stem[-2:] for p in folder.glob("*.index")) == ["10", "15", "20"]
    assert tf.train.latest_checkpoint(folder) == str(folder / "model.ckpt-20")
    assert list(folder.glob("events.out.tfevents*"))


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
    flags = {**TRAJECTORY, "init_checkpoint": tmp_path / "model", "output_dir": tmp_path}
    assert "would replace" in refusal("run_pretraining", flags)


def test_a_model_whose_checkpoints_are_gone_is_not_taken_for_another(flags, refusal):
    for path in flags["output_dir"].glob("model.ckpt*"):
        path.unlink()
    evaluation = {**flags, "do_train": False, "do_eval": True}
    assert "a model of its own" in refusal("run_pretraining", evaluation)


def test_a_second_run_in_the_folder_is_refused(flags, refusal):
    with run_folder.lock(flags["output_dir"]):
        assert "Another run is using" in refusal("run_pretraining", flags)


def test_nan_stops_the_run(flags, refusal):
    before = saved(flags["output_dir"])
    error = refusal("run_pretraining", {**flags, "learning_rate": 1e30, "num_train_steps": 30})
    assert "NaN" in error and "model.ckpt-20 is kept" in error
    assert saved(flags["output_dir"]) == before


def test_a_full_disk_stops_the_run(flags, refusal):
    resource = pytest.importorskip("resource")
    before, limits = saved(flags["output_dir"]), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        error = refusal("run_pretraining", {**flags, "num_train_steps": 21})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "model.ckpt-21: File too large" in error
    assert saved(flags["output_dir"]) == before
