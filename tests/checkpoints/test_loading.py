import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from bert_tf import BertClassifier, BertConfig, UserError
from bert_tf.checkpoints import hugging_face, loading, names, source
from bert_tf.families import config
from bert_tf.tokenization.tokenizer_files import Casing, load_tokenizer
from tests.support import ORACLE, read_checkpoint

HEADS = [names.PRETRAINING, names.CLASSIFIER]
CONFIG = BertConfig.from_file(ORACLE / "bert_config.json")


@pytest.fixture
def folder(tmp_path):
    weights = read_checkpoint(ORACLE / "trained/bert_model.ckpt")
    weights.pop("global_step", None)
    hugging_face.write(tmp_path / "model", weights, HEADS, CONFIG, None, {})
    return tmp_path / "model"


def rewrite(folder, change):
    path = folder / "model.safetensors"
    safetensors.numpy.save_file(change(safetensors.numpy.load(path.read_bytes())), path)


def load(folder):
    model = BertClassifier(CONFIG, 2)
    found = source.locate(folder, "init_checkpoint")
    return model, loading.warm_start(model, names.CLASSIFIER, (), found, HEADS)


def test_gelu_is_named_by_the_files_format(tmp_path):
    assert CONFIG.hidden_act == "gelu_tanh"
    assert config.hugging_face_json(CONFIG)["hidden_act"] == "gelu_new"
    path = tmp_path / "config.json"
    path.write_text('{"model_type": "bert", "vocab_size": 9, "hidden_act": "gelu"}')
    exact = BertConfig.from_file(path)
    assert exact.hidden_act == "gelu_erf"
    path.write_text(json.dumps(config.google_json(exact)))
    assert BertConfig.from_file(path) == exact


def test_older_hugging_face_names_load_and_the_rest_is_reported(folder, caplog):
    def older(name):
        return name.removeprefix("bert.").replace("Norm.weight", "Norm.gamma")

    rewrite(folder, lambda tensors: {older(k): v for k, v in tensors.items() if "pooler" not in k})
    caplog.set_level("INFO", "bert_tf")
    model, new = load(folder)
    assert new == [
        "bert/pooler/dense/kernel",
        "bert/pooler/dense/bias",
        "output_weights",
        "output_bias",
    ]
    assert caplog.messages[1:] == [
        "A new head starts from random weights.",
        "The pooler starts from random weights.",
    ]
    expected = read_checkpoint(ORACLE / "trained/bert_model.ckpt")
    np.testing.assert_array_equal(
        model.encoder.blocks[1].attention.key.kernel,
        expected["bert/encoder/layer_1/attention/self/key/kernel"],
    )


def test_only_unexpected_weights_are_reported_as_unused(folder, caplog):
    rewrite(folder, lambda tensors: {**tensors, "cls.adapter.weight": np.zeros(3)})
    load(folder)
    assert caplog.messages == ["Not used by this model: cls.adapter.weight."]


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda t: {k: v for k, v in t.items() if ".1.output" not in k}, "lacks .*layer_1/output"),
        (lambda t: {**t, "bert.pooler.dense.bias": np.zeros(3)}, r"bias is \[3\], not \[32\]"),
        (lambda t: {**t, "bert.pooler.dense.bias": np.full(32, np.nan)}, "holds NaN"),
    ],
)
def test_weights_that_do_not_fit(change, message, folder):
    rewrite(folder, change)
    with pytest.raises(UserError, match=message):
        load(folder)


def test_cut_files_are_named(folder, tmp_path):
    google = shutil.copytree(ORACLE / "trained", tmp_path / "google")
    for path in (folder / "model.safetensors", *google.glob("*.data-*")):
        path.write_bytes(path.read_bytes()[:-5000])
        with pytest.raises(UserError, match=f"{path.parent}.* is damaged"):
            load(path.parent)


def test_casing_comes_from_the_published_model(download):
    german = download("google-bert/bert-base-german-cased") / "vocab.txt"
    assert load_tokenizer(german, Casing()).tokenize("Haus schön") == ["Haus", "schön"]
    with pytest.raises(UserError, match="cased vocabulary"):
        load_tokenizer(german, Casing(do_lower_case=True))
    chinese = download("google-bert/bert-base-chinese") / "vocab.txt"
    assert load_tokenizer(chinese, Casing(do_lower_case=True)).do_lower_case
