import collections

import pytest

from bert_tf.pretraining_data.vocabulary import mix
from bert_tf.tokenization.tokenizer_files import Casing, load_tokenizer
from tests.support import INPUTS, ORACLE


@pytest.fixture
def learn(run, tmp_path):
    def learn_from(input_file, **flags):
        paths = {"input_file": input_file, "output_file": tmp_path / "vocab.txt"}
        said = run("train_vocab", {**paths, "num_workers": 1, **flags})
        return load_tokenizer(tmp_path / "vocab.txt", Casing()), said

    return learn_from


def test_it_has_the_size_asked_for_and_covers_the_corpus(learn):
    corpus = f"{ORACLE / 'corpus.txt'},{INPUTS / 'corpus-chinese-segmented.txt'}"
    tokenizer, said = learn(corpus, vocab_size=300)
    tokens = tokenizer.vocabulary.tokens
    assert len(tokens) == len(set(tokens)) == 300
    assert tokens[0] == "[PAD]" and "##雨" not in tokens and "##ing" in tokens
    assert tokenizer.tokenize("The 小雨") == ["the", "小", "雨"]
    assert said.count("0.00% [UNK]") == 2 and "pieces per word" in said


@pytest.mark.parametrize(
    "flags, expected",
    [({}, "schon"), ({"strip_accents": False}, "schön"), ({"do_lower_case": False}, "Schön")],
)
def test_casing_is_saved_with_it(flags, expected, learn, tmp_path):
    (tmp_path / "corpus").write_text("Schön ist es.\n" * 5, "utf-8")
    tokenizer, said = learn(tmp_path / "corpus", **flags)
    assert tokenizer.tokenize("Schön") == [expected]
    assert "too few words" in said


def test_a_size_too_small_for_the_alphabet_is_reported(learn):
    assert "Raise --vocab_size" in learn(ORACLE / "corpus.txt", vocab_size=20)[1]


def test_languages_are_weighted_by_size_to_the_exponent():
    counts = [collections.Counter(big=900), collections.Counter(small=100)]
    assert mix(counts, 1) == {"big": 900, "small": 100}
    assert mix(counts, 0.5) == pytest.approx({"big": 750, "small": 250})
