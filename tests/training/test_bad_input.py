"""Each of these is refused before the first step."""

import pytest

from tests.support import CLASSIFIER, ORACLE, TRAJECTORY, config_with

RECORDS = (ORACLE / "records.tfrecord").read_bytes()


@pytest.fixture
def refused(refusal, tmp_path):
    def refuse(**changes):
        flags = {**TRAJECTORY, "output_dir": tmp_path / "out", "init_checkpoint": None, **changes}
        error = refusal("run_pretraining", flags)
        assert not list(tmp_path.glob("out/model*"))
        return error

    return refuse


@pytest.fixture
def make_records(run, tmp_path):
    def make(**changes):
        flags = {"input_file": ORACLE / "corpus.txt", "vocab_file": ORACLE / "vocab.txt"}
        flags |= {"output_file": tmp_path / "made", "max_seq_length": 32, "num_workers": 1}
        run("create_pretraining_data", {**flags, **changes})
        return tmp_path / "made"

    return make


def test_lengths_that_disagree(refused, make_records, tmp_path):
    assert "was made with 64" in refused(max_seq_length=128)
    assert "was made with 10" in refused(max_predictions_per_seq=20)
    assert "one length at a time" in refused(
        input_file=f"{ORACLE}/records.tfrecord,{make_records()}"
    )
    (tmp_path / "mixed").write_bytes(RECORDS + (tmp_path / "made").read_bytes())
    assert "mixed mixes records" in refused(input_file=tmp_path / "mixed")


def test_records_beyond_the_models_tables(refused, tmp_path):
    small = config_with(tmp_path, vocab_size=100)
    assert "vocab_size is 100" in refused(bert_config_file=small, vocab_file=None)
    short = config_with(tmp_path, max_position_embeddings=32)
    assert "only 32 positions" in refused(bert_config_file=short)


@pytest.mark.parametrize(
    "data",
    [RECORDS[:-100], RECORDS[:9000] + b"\xff\xfe" + RECORDS[9002:], b"Text, not records."],
    ids=["cut", "changed", "text"],
)
def test_damaged_shards(data, refused, tmp_path):
    (tmp_path / "shard").write_bytes(data)
    assert str(tmp_path / "shard") in refused(input_file=tmp_path / "shard")


def test_records_of_another_vocabulary(refused, make_records, tmp_path):
    (tmp_path / "other.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nthe\n")
    assert "another vocabulary" in refused(
        input_file=make_records(vocab_file=tmp_path / "other.txt")
    )


def test_records_that_are_not_used_may_differ(make_records, run, tmp_path):
    (tmp_path / "other.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nthe\n")
    make_records(vocab_file=tmp_path / "other.txt", output_file=tmp_path / "unused")
    flags = {**TRAJECTORY, "input_file": tmp_path / "unused", "eval_file": make_records()}
    flags |= {"do_train": False, "do_eval": True, "max_eval_steps": 1}
    assert "masked_lm_loss" in run("run_pretraining", {**flags, "output_dir": tmp_path / "out"})


def test_an_output_dir_that_holds_another_vocabulary(finished, copy_of, refusal, tmp_path):
    flags = copy_of(finished)
    (tmp_path / "other.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nthe\nother\n")
    flags |= {"vocab_file": tmp_path / "other.txt", "init_checkpoint": None}
    assert "another --output_dir" in refusal("run_pretraining", flags)


def test_single_texts_need_nsp_weight_zero(refused, make_records):
    assert "--nsp_weight=0" in refused(input_file=make_records(sentence_pairs=False))


def test_a_batch_beyond_memory(refused, monkeypatch):
    monkeypatch.setattr("bert_tf.runtime.cluster._host_memory", lambda: 1000)
    assert "--gradient_accumulation_steps" in refused()


def test_a_head_that_was_never_trained(refusal, tmp_path):
    flags = {**CLASSIFIER, "init_checkpoint": ORACLE / "trained", "output_dir": tmp_path}
    assert "no trained output_weights" in refusal("run_classifier", flags, "--do_predict")
