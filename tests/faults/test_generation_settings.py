"""An `EncoderDecoderModel` generates as in transformers, or its setting is refused by name."""

import json
import shutil

import pytest

import bert_tf
from bert_tf.checkpoints import generation_config
from bert_tf.checkpoints.generation_config import GenerationConfig
from tests.support import TRANSFORMERS

FOLDER = TRANSFORMERS / "EncoderDecoderModel"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
CASES = EXPECTED["stated"]


def folder_with(stated, tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "model")
    content = json.loads((folder / "config.json").read_text()) | stated.get("config", {})
    content["decoder"] |= stated.get("decoder", {})
    (folder / "config.json").write_text(json.dumps(content))
    (folder / "generation_config.json").unlink()
    if "generation" in stated:
        (folder / "generation_config.json").write_text(json.dumps(stated["generation"]))
    return folder


def settings_in(folder):
    return generation_config.read_settings(folder, json.loads((folder / "config.json").read_text()))


def assert_same_outputs(model, results, case):
    tokens = model.tokenizer.vocabulary.tokens
    texts = [" ".join(tokens[n] for n in ids[1:] if n == 1 or n > 4) for ids in case["ids"]]
    assert [result.text for result in results] == texts
    if case["scores"]:
        assert [result.score for result in results] == pytest.approx(case["scores"], abs=1e-4)


@pytest.fixture(scope="module")
def model():
    return bert_tf.load(FOLDER)


@pytest.mark.parametrize("name", CASES)
def test_the_search_follows_what_is_stated(name, model, tmp_path):
    """One loaded model serves all the cases, since tracing its search takes seconds."""
    settings = settings_in(folder_with(CASES[name], tmp_path))
    assert_same_outputs(model, model._run("generate", EXPECTED["sources"], **settings), CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_a_copy_states_the_same(name, tmp_path):
    folder = folder_with(CASES[name], tmp_path)
    assert (
        settings_in(bert_tf.load(folder).save(tmp_path / "copy")).items()
        >= {
            key: value
            for key, value in settings_in(folder).items()
            if key in GenerationConfig._fields
        }.items()
    )


def test_a_loaded_model_follows_them_and_its_copy_keeps_them(tmp_path):
    case = CASES["repetition_penalty, beams"]
    stated = {"generation": {**case["generation"], "top_k": 7}}
    model = bert_tf.load(folder_with(stated, tmp_path))
    assert_same_outputs(model, model.generate(EXPECTED["sources"]), case)
    model.save(tmp_path / "copy")
    saved = json.loads((tmp_path / "copy/generation_config.json").read_text())
    assert (saved["repetition_penalty"], saved["top_k"]) == (2, 7)


@pytest.mark.parametrize("place", ["generation", "config", "decoder"])
@pytest.mark.parametrize(
    "key, value",
    [
        ("do_sample", True),
        ("bad_words_ids", [[7]]),
        ("forced_eos_token_id", 3),
        ("early_stopping", "never"),
        ("eos_token_id", [3, 4]),
        ("repetition_penalty", 0),
        ("min_length", "9"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(place, key, value, tmp_path):
    with pytest.raises(bert_tf.UserError, match=key):
        bert_tf.load(folder_with({place: {key: value}}, tmp_path))


def test_an_unknown_key_is_refused_by_name(tmp_path):
    with pytest.raises(bert_tf.UserError, match="new_kind_of_penalty"):
        bert_tf.load(folder_with({"generation": {"new_kind_of_penalty": 2}}, tmp_path))
