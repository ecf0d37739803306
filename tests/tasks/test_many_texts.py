"""Many texts are tokenized in parts, and on several cores."""

import dataclasses
from pathlib import Path

import pytest

from bert_tf import Tokenizer, Vocabulary
from bert_tf.batching import windows
from bert_tf.batching.windows import make_windows
from tests.support import ORACLE

TOKENIZER = Tokenizer(Vocabulary((ORACLE / "vocab.txt").read_text("utf-8").split()))


@pytest.mark.parametrize("cores", [1, 2])
def test_parts_and_workers_give_the_same_sequences(cores, monkeypatch, caplog):
    lines = (ORACLE / "corpus.txt").read_text("utf-8").splitlines()
    examples = [*((line,) for line in lines), *zip(lines, lines[1:], strict=False)]

    def made():
        caplog.clear()
        windows, truncated = make_windows(examples, TOKENIZER, 16, "windows", Path("table"))
        arrays = dataclasses.astuple(windows.finish())[:-2]
        warnings = [each.message for each in caplog.records if each.levelname == "WARNING"]
        return [each.tolist() for each in arrays], truncated, warnings

    caplog.set_level("INFO", "bert_tf")
    at_once = made()
    monkeypatch.setattr(windows, "_CHARACTERS_IN_A_PART", 500)
    monkeypatch.setattr(windows, "CHARACTERS_FOR_A_WORKER", 500)
    monkeypatch.setattr(windows, "usable_cores", lambda: cores)
    assert made() == at_once and any(at_once[1])
    assert ("on 2 cores" in caplog.text) == (cores == 2)
