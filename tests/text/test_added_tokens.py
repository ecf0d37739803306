"""Added tokens, against the tokenizers library, and the flags that grow a model."""

import json
import pickle
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

import bert_tf
from bert_tf import UserError
from bert_tf.checkpoints.plan import ModelOptions, plan_model
from bert_tf.tokenization import tokenizer_files
from bert_tf.tokenization.tokenizer_files import Casing
from tests.support import ORACLE, TRANSFORMERS

LINES = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "[unused1]",
    "take",
    "now",
    "##s",
    "s",
    "[",
    "]",
]


def load(folder, files):
    (folder / "vocab.txt").write_text("\n".join(LINES))
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return tokenizer_files.load_tokenizer(folder / "vocab.txt", Casing())


@pytest.fixture
def tokenizer(tmp_path):
    settings = {"additional_special_tokens": ["[E1]", "[unused1]"]}
    added = {"zylotrex": 12, "[E1]": 13}
    return load(tmp_path, {"tokenizer_config": settings, "added_tokens": added})


def test_they_are_found_whole_and_located(tokenizer):
    text = "Take ZYLÖTREXs[E1] now\t[unused1] [e1]"
    found = [(t.id, text[t.start : t.end]) for t in tokenizer.tokenize_with_offsets(text)]
    assert found[:6] == [
        *((6, "Take"), (12, "ZYLÖTREX"), (9, "s")),
        *((13, "[E1]"), (7, "now"), (5, "[unused1]")),
    ]
    assert tokenizer.encode(text) == [number for number, _ in found] and len(found) == 9


def test_a_saved_copy_gives_the_same_ids_here_and_in_the_library(tokenizer, tmp_path):
    grown = tokenizer.with_tokens(["new york", "北京", "ion", "take"])
    assert len(grown.vocabulary) == len(tokenizer.vocabulary) + 3
    path = tokenizer_files.save_tokenizer(grown, tmp_path / "copy")
    library = tokenizers.Tokenizer.from_file(str(path.with_name("tokenizer.json")))
    copies = [tokenizer_files.load_tokenizer(path, Casing()), pickle.loads(pickle.dumps(grown))]
    words = ["Take", "now", "zylotrex", "[E1]", "New York", "北京", "ion", "s", " ", " ", "\n", "é"]
    rng = np.random.default_rng(0)
    for text in ("".join(rng.choice(words, 8)) for _ in range(300)):
        expected = library.encode(text, add_special_tokens=False).ids
        assert [each.encode(text) for each in (grown, *copies)] == [expected] * 3, text


@pytest.mark.parametrize(
    "files, message",
    [
        ({"tokenizer_config": {"tokenizer_class": "BertJapaneseTokenizer"}}, "BertJapanese"),
        ({"config": {"tokenizer_class": "BertJapaneseTokenizer"}}, "BertJapanese"),
        ({"tokenizer_config": {"do_basic_tokenize": False}}, "do_basic_tokenize"),
        ({"tokenizer_config": {"never_split": ["x-ray"]}}, "never_split"),
        ({"added_tokens": {"zylotrex": 20}}, "do not fit"),
        ({"tokenizer_config": {"added_tokens_decoder": {"x": 3}}}, "malformed"),
    ],
)
def test_a_tokenizer_that_we_cannot_reproduce_is_refused(files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(tmp_path, files)


def test_never_split_is_honoured(tmp_path):
    tokenizer = load(tmp_path, {"tokenizer_config": {"never_split": ["[unused1]"]}})
    assert tokenizer.encode("take [unused1]") == [6, 5]


@pytest.mark.parametrize(
    "name, goes_on", [("DistilBertForMaskedLM", False), ("RobertaForMaskedLM", True)]
)
def test_a_run_grows_the_tables_and_keeps_them(name, goes_on, tmp_path):
    start, rows = TRANSFORMERS / name, [{"text": "coldtea", "label": n % 2} for n in range(4)]
    options = {"init_checkpoint": start, "output_dir": tmp_path, "dev_fraction": 0}
    options |= {"learning_rate": 0, "train_batch_size": 2}
    growth = {"add_tokens": "coldtea", "max_position_embeddings": 100, "max_seq_length": 100}
    model = bert_tf.train("classify", rows, num_train_steps=1, **options, **growth)
    again = plan_model(ModelOptions(init_checkpoint=start), tmp_path)
    assert again.config == model.config and again.tokenizer.is_one_token("coldtea")
    if goes_on:
        model = bert_tf.train("classify", rows, num_train_steps=2, max_seq_length=100, **options)

    before = bert_tf.load(start)
    new_id, pieces = len(before.tokenizer.vocabulary), before.tokenizer.encode(" coldtea")
    assert model.tokenizer.encode("The coldtea")[-1:] == [new_id] and len(pieces) > 1
    old, new = (each.encoder.embeddings.word_embeddings.numpy() for each in (before, model))
    np.testing.assert_array_equal(new[:new_id], old)
    np.testing.assert_allclose(new[new_id], old[pieces].mean(0), atol=1e-6)
    old, new = (each.encoder.embeddings.position_embeddings.numpy() for each in (before, model))
    offset = before.config.position_offset
    np.testing.assert_array_equal(new[: offset + 64], old)
    np.testing.assert_array_equal(new[offset + 64 :], old[offset : offset + 36])
    assert not model.classify("coldtea " * 90).truncated


def test_adapting_trains_the_added_tokens(toy, tmp_path):
    (tmp_path / "words.txt").write_bytes("\ufeffzylotrex\r\n\r\nthe sea\r\n".encode())
    model = bert_tf.adapt(
        input_file=ORACLE / "corpus.txt",
        init_checkpoint=toy("pretrained"),
        output_dir=tmp_path / "run",
        add_tokens=tmp_path / "words.txt",
        num_train_steps=1,
        max_seq_length=32,
        do_eval=False,
        num_workers=1,
    )
    assert model.tokenizer.tokenize("Zylotrex, the sea") == ["zylotrex", ",", "the sea"]
    bias = safetensors.numpy.load_file(tmp_path / "run/model/model.safetensors")[
        "cls.predictions.bias"
    ]
    assert len(bias) == len(model.tokenizer.vocabulary)


def test_a_tokenizer_json_that_is_damaged_is_named(tmp_path):
    folder = shutil.copytree(TRANSFORMERS / "RobertaModel", tmp_path / "model")
    (folder / "tokenizer.json").write_text('{"model": {"type": "BPE"}}')
    with pytest.raises(UserError, match="tokenizer.json cannot be used"):
        bert_tf.load(folder)
