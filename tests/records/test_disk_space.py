import re
import shutil

import pytest

from tests.support import INPUTS, ORACLE

COMMAND = "create_pretraining_data"
FLAGS = {"input_file": ORACLE / "corpus.txt", "vocab_file": ORACLE / "vocab.txt", "num_workers": 1}


@pytest.mark.parametrize("way", [{}, {"replay_original": True}, {"runner": "beam"}], ids=str)
def test_an_absurd_dupe_factor_is_refused_with_its_size(way, refusal, tmp_path):
    if "runner" in way:
        pytest.importorskip("apache_beam")
    flags = {**FLAGS, **way, "output_file": tmp_path / "records", "dupe_factor": 10**12}
    assert re.search(r"--dupe_factor=10+ would write [\d,]+ TB", refusal(COMMAND, flags))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"max_seq_length": 8, "max_predictions_per_seq": 1},
        {"sentence_pairs": False},
        {"input_file": INPUTS / "corpus-no-boundaries.txt"},
    ],
    ids=["usual", "short", "single", "one document"],
)
def test_only_what_cannot_fit_is_refused(change, monkeypatch, refusal, run, tmp_path):
    flags = {**FLAGS, **change, "output_file": tmp_path / "records"}
    run(COMMAND, flags)
    size, disk = (tmp_path / "records").stat().st_size, shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk._replace(free=size))
    run(COMMAND, flags)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk._replace(free=size // 5))
    assert "Lower it, or make room" in refusal(COMMAND, flags)
