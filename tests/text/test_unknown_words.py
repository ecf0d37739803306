"""The warning of many [UNK] tokens names their cause, and its advice mends them."""

import re
import unicodedata

import pytest

from tests.support import INPUTS

COMMAND = "create_pretraining_data"
SPECIAL = "[PAD] [UNK] [CLS] [SEP] [MASK]"
KOREAN = (INPUTS / "korean/corpus.txt").read_text("utf-8")
KOREAN_TOKENS = (INPUTS / "korean/vocab.txt").read_text("utf-8")
ZURICH = (INPUTS / "decomposed-accent.txt").read_text("utf-8")


@pytest.fixture
def make(run, tmp_path):
    def make_records(text, tokens, *arguments):
        (tmp_path / "corpus").write_text(text, "utf-8")
        (tmp_path / "vocab.txt").write_text("\n".join(tokens.split()), "utf-8")
        flags = {"input_file": tmp_path / "corpus", "vocab_file": tmp_path / "vocab.txt"}
        flags |= {"output_file": tmp_path / "records", "num_workers": 1, "dupe_factor": 1}
        return run(COMMAND, flags, *arguments)

    return make_records


def warning_in(said):
    [line] = [line for line in said.splitlines() if "are [UNK]" in line]
    return line


@pytest.mark.parametrize(
    "text, tokens, given, cause, advice",
    [
        (KOREAN, KOREAN_TOKENS, [], "Korean syllables", ["--strip_accents=false"]),
        (ZURICH, f"{SPECIAL} Zürich", [], "decomposed", ["--normalize_nfc=true"]),
        (
            unicodedata.normalize("NFD", KOREAN),
            KOREAN_TOKENS,
            [],
            "decomposed",
            ["--strip_accents=false", "--normalize_nfc=true"],
        ),
        (
            "Tea\nPot",
            f"{SPECIAL} tea pot",
            ["--nodo_lower_case"],
            "capitals",
            ["--do_lower_case=true"],
        ),
        ("café", f"{SPECIAL} cafe", ["--nostrip_accents"], "no accents", ["--strip_accents=true"]),
    ],
    ids=["korean", "decomposed", "both", "capitals", "accents"],
)
def test_the_advice_mends_it(text, tokens, given, cause, advice, make):
    warning = warning_in(make(text, tokens, *given))
    assert cause in warning and re.findall(r"--\w+=\w+", warning) == advice
    assert "(0.00% [UNK])" in make(text, tokens, *given, *advice)


def test_long_words_are_named_as_the_cause(make):
    warning = warning_in(make(f"a {'a' * 201}\na a.", f"{SPECIAL} a ##a ."))
    assert "over 200 characters" in warning and "language" not in warning


def test_foreign_words_are_shown(make):
    warning = warning_in(make("tea чаи", f"{SPECIAL} tea"))
    assert "'чаи'" in warning and "another language" in warning
