import random
import subprocess
import sys

import pytest

from bert_tf import Tokenizer, UserError, Vocabulary
from tests.support import INPUTS, ORACLE, ROOT

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def test_offsets_point_into_the_text_as_it_was_written():
    tokenizer = Tokenizer(Vocabulary([*SPECIAL, "cafe", "##s", "河", "!"]))
    text = " Cafe\u0301S\u200b 河zzz!"
    found = [(t.piece, text[t.start : t.end]) for t in tokenizer.tokenize_with_offsets(text)]
    assert found == [
        ("cafe", "Cafe\u0301"),
        ("##s", "S"),
        ("河", "河"),
        ("[UNK]", "zzz"),
        ("!", "!"),
    ]


@pytest.mark.parametrize("lower", [False, True])
def test_offsets_agree_with_ids_on_random_text(lower):
    tokenizer, rng = Tokenizer(Vocabulary.from_file(ORACLE / "vocab.txt"), lower), random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices("abeST .,-\t\n\x0b\x00\xadİßΣé\u0301河한\u2028\ufffd😀", k=20))
        tokens = tokenizer.tokenize_with_offsets(text)
        assert [token.id for token in tokens] == tokenizer.encode(text)
        assert all(0 <= token.start < token.end <= len(text) for token in tokens)
        assert [token.start for token in tokens] == sorted(token.start for token in tokens)


def test_accents_are_a_setting_of_their_own():
    vocabulary = Vocabulary([*SPECIAL, "schon", "schön"])
    assert Tokenizer(vocabulary).tokenize("Schön") == ["schon"]
    assert Tokenizer(vocabulary, strip_accents=False).tokenize("Schön") == ["schön"]


def test_vocabulary_with_odd_lines(caplog, tmp_path):
    vocabulary = Vocabulary.from_file(INPUTS / "vocab-odd-lines.txt")
    assert len(vocabulary) == 11
    assert [vocabulary.ids[token] for token in ("[PAD]", "cup", "tea", "pot")] == [0, 8, 9, 10]
    assert "repeats" in caplog.text
    vocabulary.save(tmp_path / "copy")
    assert Vocabulary.from_file(tmp_path / "copy").tokens == vocabulary.tokens


def test_vocabulary_without_special_tokens(tmp_path):
    (tmp_path / "pieces").write_text("<unk>\t0\n▁the\t-3.1\n", "utf-8")
    with pytest.raises(UserError, match=r"pieces is not a BERT vocabulary.*\[CLS\]"):
        Vocabulary.from_file(tmp_path / "pieces")


def test_text_commands_do_not_import_tensorflow():
    code = (
        "import sys, bert_tf.cli.main; from bert_tf import LoadedModel, Tokenizer, train;"
        "sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0
