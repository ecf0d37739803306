"""Every kind of input and output, in a bucket."""

import pandas as pd
import pytest

import bert_tf
from bert_tf.base import files
from bert_tf.training import run_folder
from tests.support import (
    ORACLE,
    TRAJECTORY,
    assert_follows_the_original,
    assert_same_results,
)


@pytest.fixture
def bucket(bucket):
    """Holds a copy of the oracle's files."""
    for path in ORACLE.rglob("*"):
        if path.is_file():
            (bucket / path.relative_to(ORACLE)).upload(path)
    return bucket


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
    assert [path.stat().st_size > 500 for path in folder.glob("events.out.*")] == [True, True]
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
        found.append([shard.read_bytes() for shard in shards])
    assert found[0] == found[1]


@pytest.mark.parametrize("writer", ["to_csv", "to_excel", "to_parquet"])
def test_tables_are_read_and_predictions_written(writer, bucket, loaded, tmp_path):
    table = tmp_path / f"table.{writer[3:].replace('excel', 'xlsx')}"
    getattr(pd.DataFrame({"text": ["Größe 天气", "the ferry"]}), writer)(table, index=False)
    (bucket / table.name).upload(table)
    for folder in (bucket, tmp_path):
        bert_tf.predict(loaded("tagger"), folder / table.name, folder / "out.jsonl")
    assert (bucket / "out.jsonl").read_bytes() == (tmp_path / "out.jsonl").read_bytes() != b""


@pytest.mark.parametrize("format", ["huggingface", "google", "onnx"])
def test_models_are_written_and_loaded(format, bucket, loaded):
    model, pair = loaded("pairs"), ("the ferry", "is late")
    model.export(f"{bucket}/a [1]", format)
    found = bert_tf.load(f"{bucket}/a [1]").classify(pair)
    assert found.probabilities == pytest.approx(model.classify(pair).probabilities, abs=1e-5)


def test_an_index_is_made_and_updated(bucket, monkeypatch, s3, tmp_path, toy):
    index, model = s3.new_bucket(), {"model": toy("pretrained"), "vocab_file": bucket / "vocab.txt"}
    for name, text in (("a.txt", "The ferry leaves at noon."), ("b.txt", "The tea is cold.")):
        files.write_text(bucket / "documents" / name, text)
        bert_tf.index(f"{bucket}/documents", str(index), **model)
    monkeypatch.chdir(tmp_path)
    bert_tf.index(f"{bucket}/documents/b.txt", str(index), remove_missing=False)
    assert [hit.id for hit in bert_tf.open_index(index).search("tea", mode="keyword")] == ["b.txt"]


def test_mistakes_are_named(bucket, refusal, tmp_path):
    flags = {**TRAJECTORY, "output_dir": tmp_path}
    error = refusal("run_pretraining", {**flags, "input_file": bucket / "none*"})
    assert f"no file matches {bucket}/none*" in error
    error = refusal("run_pretraining", {**flags, "bert_config_file": bucket / "none.json"})
    assert f"{bucket}/none.json does not exist" in error
    assert "can open only" in refusal("run_pretraining", {**flags, "output_dir": "nosuch://b/run"})
