"""The warning of many [UNK] tokens names their cause, and its advice mends them."""

import json
import re
import unicodedata

import pytest

import bert_tf
from bert_tf.tokenization import unknown_words
from tests.support import INPUTS, MODEL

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


QUESTION = {"id": "1", "question": "학교에", "answers": [{"text": "오늘", "answer_start": 0}]}
SQUAD = {"data": [{"paragraphs": [{"context": "오늘 날씨가 좋다.", "qas": [QUESTION]}]}]}


@pytest.mark.parametrize(
    "command, name, content",
    [
        ("run_classifier", "train.csv", "text,label\n날씨가 좋다.,good\n학교에 간다.,bad\n"),
        ("run_tagging", "train.conll", "학교에 B-LOC\n간다 O\n\n날씨가 O\n좋다 O\n"),
        ("run_squad", "train.json", json.dumps(SQUAD)),
    ],
    ids=["table", "tags", "answers"],
)
def test_fine_tuning_names_the_cause_too(command, name, content, refusal, tmp_path, monkeypatch):
    def stop_at_the_warning(*arguments, explain=unknown_words.explain):
        raise bert_tf.UserError(explain(*arguments))

    monkeypatch.setattr(unknown_words, "explain", stop_at_the_warning)
    (tmp_path / name).write_text(content, "utf-8")
    flags = {**MODEL, "vocab_file": INPUTS / "korean/vocab.txt", "train_file": tmp_path / name}
    flags |= {"output_dir": tmp_path / "out", "num_train_steps": 1, "train_batch_size": 2}
    flags |= (
        {"doc_stride": 16, "max_query_length": 8} if "squad" in command else {"dev_fraction": 0}
    )
    assert "--strip_accents=false" in refusal(command, flags)


def test_a_tokenizer_of_the_library_is_not_advised_flags():
    tokenizer = bert_tf.load(INPUTS / "faults/xlmr-tiny").tokenizer
    assert "another language" in unknown_words.explain(tokenizer, ["ᚠᚢᚦ ᚨᚱᚲ"])
