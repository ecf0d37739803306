"""ram:// stands in for gs://: both go through tf.io.gfile."""

import uuid

import pytest

from bert_tf.base import files
from bert_tf.training import run_folder
from tests.support import (
    ORACLE,
    TRAJECTORY,
    assert_follows_the_original,
    assert_same_results,
    read_records,
)


@pytest.fixture
def bucket():
    """Holds a copy of the oracle's files."""
    root = files.named_path(f"ram://{uuid.uuid4().hex}")
    for path in ORACLE.rglob("*"):
        if path.is_file():
            (root / path.relative_to(ORACLE)).upload(path)
    return root


@pytest.mark.draws_curves
def test_pretraining_resumes_and_a_classifier_starts_from_it(bucket, refusal, run):
    flags = {k: str(v).replace(str(ORACLE), str(bucket)) for k, v in TRAJECTORY.items()}
    flags |= {"input_file": bucket / "records.tf*", "output_dir": f"{bucket}/run/"}
    flags |= {"save_checkpoints_steps": 4, "keep_checkpoint_max": 2, "max_eval_steps": 8}
    run("run_pretraining", {**flags, "stop_at_step": 9})
    folder = bucket / "run"
    again = {"flagfile": folder / "run.flags", "stop_at_step": 20, "do_eval": True}
    assert "steps 10 to 20" in run("run_pretraining", again)
    assert_follows_the_original(folder)
    assert_same_results(folder, ORACLE / "expected/pretraining_eval_results.txt")
    assert sorted(path.stem for path in folder.glob("*.index")) == [
        "model.ckpt-16",
        "model.ckpt-20",
    ]
    assert (folder / "learning_curves.png").read_bytes().startswith(b"\x89PNG")
    with run_folder.lock(folder):
        assert "Another run is using" in refusal("run_pretraining", flags)

    flags = {"task_name": "MRPC", "data_dir": bucket / "mrpc", "init_checkpoint": folder}
    flags |= {"output_dir": bucket / "mrpc_run", "num_train_steps": 1, "max_seq_length": 64}
    assert f"from {folder}/model" in run("run_classifier", flags, "--do_train", "--do_predict")
    expected = (ORACLE / "expected/classifier_test_results.tsv").read_text()
    assert (bucket / "mrpc_run/test_results.tsv").read_text().count("\n") == expected.count("\n")


def test_records_are_the_same_as_local_ones(bucket, run, tmp_path):
    found = []
    for source, target in ((bucket, bucket), (ORACLE, tmp_path)):
        run("prepare_corpus", {"input_file": source / "corpus.txt", "output_file": target / "c.gz"})
        flags = {"input_file": target / "c.gz", "vocab_file": source / "vocab.txt"}
        flags |= {"output_file": target / "made/out", "num_shards": 2, "num_workers": 2}
        run("create_pretraining_data", flags)
        shards = files.match_all(str(target / "made"), "input_file")
        assert [shard.name for shard in shards] == ["out-00000-of-00002", "out-00001-of-00002"]
        found.append(read_records(*shards)["input_ids"].tolist())
    assert found[0] == found[1]


def test_mistakes_are_named(bucket, refusal, tmp_path):
    flags = {**TRAJECTORY, "output_dir": tmp_path}
    error = refusal("run_pretraining", {**flags, "input_file": bucket / "none*"})
    assert f"no file matches {bucket}/none*" in error
    error = refusal("run_pretraining", {**flags, "bert_config_file": bucket / "none.json"})
    assert f"{bucket}/none.json does not exist" in error
    assert "can open only" in refusal("run_pretraining", {**flags, "output_dir": "nosuch://b/run"})
