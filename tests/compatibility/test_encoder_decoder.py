"""An `EncoderDecoderModel` that transformers wrote gives its results here, and goes back."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import bert_tf
from tests.support import TRANSFORMERS

FOLDER = TRANSFORMERS / "EncoderDecoderModel"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.fixture(scope="module")
def model():
    return bert_tf.load(FOLDER)


def test_the_logits_are_the_same(model):
    inputs = {**EXPECTED["inputs"], "decoder_input_ids": EXPECTED["decoder_input_ids"]}
    logits = model.keras_model({key: np.int32(ids) for key, ids in inputs.items()})
    np.testing.assert_allclose(logits, EXPECTED["logits"], atol=1e-4)


@pytest.mark.parametrize("search", EXPECTED["searches"], ids=lambda search: str(search["rules"]))
def test_it_generates_the_same(model, search):
    results, tokens = (
        model.generate(EXPECTED["sources"], **search["rules"]),
        model.tokenizer.vocabulary.tokens,
    )
    for result, ids in zip(results, search["ids"], strict=True):
        assert result.text.split() == [tokens[n] for n in ids if n == 1 or n > 4]
        assert result.reached_max_length == (3 not in ids)
    if search["scores"]:
        assert [each.score for each in results] == pytest.approx(search["scores"], abs=1e-4)


def test_a_copy_has_the_same_weights_and_settings(model, tmp_path):
    copy = model.save(tmp_path / "copy")
    ours, theirs = (safetensors.numpy.load_file(f / "model.safetensors") for f in (copy, FOLDER))
    np.testing.assert_equal(ours, theirs)
    generation = json.loads((copy / "generation_config.json").read_text())
    assert generation["max_new_tokens"] == 12 and generation["eos_token_id"] == 3


def test_halves_of_different_sizes_are_refused(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["decoder"]["vocab_size"] += 1
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(bert_tf.UserError, match="differ in vocab_size"):
        bert_tf.load(folder)
