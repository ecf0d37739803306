import numpy as np
import pytest

from tests.support import ORACLE, numbered_corpus, read_records

FLAGS = {
    "input_file": ORACLE / "corpus.txt",
    "vocab_file": ORACLE / "vocab.txt",
    "max_seq_length": 64,
    "max_predictions_per_seq": 10,
    "dupe_factor": 5,
    "replay_original": True,
}


@pytest.mark.parametrize("name", ["records", "records_whole_word"])
def test_replay_gives_the_originals_records(name, run, tmp_path):
    flags = {**FLAGS, "output_file": tmp_path / "out", "do_whole_word_mask": "word" in name}
    run("create_pretraining_data", flags)
    np.testing.assert_equal(
        read_records(tmp_path / "out"), read_records(ORACLE / f"{name}.tfrecord")
    )


def test_replay_deals_records_to_the_files_in_turn(run, tmp_path):
    run("create_pretraining_data", {**FLAGS, "output_file": f"{tmp_path}/0,{tmp_path}/1"})
    expected = read_records(ORACLE / "records.tfrecord")["input_ids"]
    for number in range(2):
        assert (read_records(tmp_path / str(number))["input_ids"] == expected[number::2]).all()


def figures(records):
    lengths, used = records["input_mask"].sum(1), records["masked_lm_weights"] > 0
    shown = np.take_along_axis(records["input_ids"], records["masked_lm_positions"], 1)[used]
    return {
        "records": len(lengths),
        "length": lengths.mean(),
        "full": np.mean(lengths == 64),
        "short": np.mean(lengths < 32),
        "second_length": records["segment_ids"].sum(1).mean(),
        "random_next": records["next_sentence_labels"].mean(),
        "predictions": used.sum(1).mean(),
        "masked": np.mean(shown == 4),
        "kept": np.mean(shown == records["masked_lm_ids"][used]),
        "position": records["masked_lm_positions"][used].mean(),
    }


def test_default_path_has_the_replays_distribution(run, tmp_path):
    corpus, _ = numbered_corpus(tmp_path, 300)
    found = []
    for replay in (False, True):
        flags = {**corpus, "replay_original": replay, "dupe_factor": 20, "num_workers": 1}
        run("create_pretraining_data", {**FLAGS, **flags, "output_file": tmp_path / "out"})
        found.append(figures(read_records(tmp_path / "out")))
    # About four standard errors of the difference; a short target holds for a whole document.
    allowed = {"records": 900, "length": 1.5, "full": 0.035, "short": 0.035, "second_length": 1.0}
    allowed |= {"random_next": 0.02, "predictions": 0.25, "masked": 0.006, "kept": 0.005}
    allowed |= {"position": 0.5}
    for name, difference in allowed.items():
        assert abs(found[0][name] - found[1][name]) < difference, name
    assert found[0]["masked"] == pytest.approx(0.8, abs=0.005)
    assert found[0]["kept"] == pytest.approx(0.1, abs=0.004)
