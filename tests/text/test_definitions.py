"""Tokenizers that were published without a tokenizer.json."""

import json
import shutil

import pytest
import sentencepiece

import bert_tf
from bert_tf import UserError
from bert_tf.checkpoints.model_files import find_vocab_file
from bert_tf.tokenization.tokenizer_files import Casing, load_tokenizer, save_tokenizer
from tests.support import ORACLE, TRANSFORMERS

TEXTS = ["The tea is  cold, and who is to blame?", " Die Straße ist ｇesperrt. ", "北京 👍"]


def without_definition(name, folder):
    """A copy of a tiny model, with its tokenizer in the older files."""
    shutil.copytree(TRANSFORMERS / name, folder)
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    (folder / "tokenizer.json").unlink()
    if "merges" in model:
        (folder / "vocab.json").write_text(json.dumps(model["vocab"]))
        lines = ["#version: 0.2", *map(" ".join, model["merges"])]
        (folder / "merges.txt").write_text("\n".join(lines) + "\n")
    else:
        (folder / "vocab.txt").write_text("\n".join(model["vocab"]) + "\n")
    return folder


@pytest.mark.parametrize("name", ["RobertaModel", "MPNetModel"])
def test_the_older_files_give_the_same_ids_and_are_saved_whole(name, tmp_path):
    usual, older = (
        bert_tf.load(TRANSFORMERS / name),
        bert_tf.load(without_definition(name, tmp_path / "a")),
    )
    for model in (older, bert_tf.load(older.save(tmp_path / "b"))):
        assert list(map(model.tokenizer.encode, TEXTS)) == list(map(usual.tokenizer.encode, TEXTS))
        assert (model.embed([tuple(TEXTS[:2])]) == usual.embed([tuple(TEXTS[:2])])).all()


@pytest.mark.parametrize(
    "damage, error",
    [
        (lambda path: path.unlink(), "merges.txt is missing"),
        (lambda path: path.write_text("#version: 0.2\n"), "merges.txt is cut short"),
        (lambda path: path.write_text("#version: 0.2\nT h e\n"), "merges.txt, line 2"),
    ],
)
def test_damaged_merges_are_named(damage, error, tmp_path):
    damage(without_definition("RobertaModel", tmp_path / "model") / "merges.txt")
    with pytest.raises(UserError, match=error):
        bert_tf.load(tmp_path / "model")


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("pieces") / "pieces"
    sentencepiece.SentencePieceTrainer.train(
        input=ORACLE / "corpus.txt", model_prefix=prefix, vocab_size=300, minloglevel=2
    )
    return prefix.with_suffix(".model")


@pytest.mark.parametrize(
    "model_type, file, shift, spell",
    [
        ("deberta-v2", "spm.model", 0, str),
        ("albert", "spiece.model", 0, str.lower),
        ("xlnet", "spiece.model", 0, str),
        ("xlm-roberta", "sentencepiece.bpe.model", 1, str),
        ("camembert", "sentencepiece.bpe.model", 4, str),
    ],
)
def test_a_sentencepiece_file_gives_its_own_ids(model_type, file, shift, spell, pieces, tmp_path):
    shutil.copy(pieces, tmp_path / file)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    (tmp_path / "tokenizer_config.json").write_text('{"unk_token": "<unk>"}')
    ours = load_tokenizer(find_vocab_file(tmp_path), Casing())
    again = load_tokenizer(save_tokenizer(ours, tmp_path), Casing())
    theirs = sentencepiece.SentencePieceProcessor(str(pieces))
    for text in (*TEXTS[:1], " The  ｓea\tis 👍 "):
        wanted = [n + shift if n else ours.vocabulary.unk_id for n in theirs.encode(spell(text))]
        assert ours.encode(text) == again.encode(text) == wanted
    assert ours.vocabulary.template.cls_is_last == (model_type == "xlnet")


def test_a_sentencepiece_file_that_cannot_serve_is_named(pieces, tmp_path):
    path = shutil.copy(pieces, tmp_path / "spiece.model")
    with pytest.raises(UserError, match="spiece.model does not say how to tokenize"):
        load_tokenizer(path, Casing())
    (tmp_path / "config.json").write_text('{"model_type": "albert"}')
    path.write_bytes(pieces.read_bytes()[:500])
    with pytest.raises(UserError, match="spiece.model is damaged"):
        load_tokenizer(path, Casing())
