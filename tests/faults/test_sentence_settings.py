"""Settings in sentence-transformers' files, against what that library makes of them."""

import json
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf import UserError
from bert_tf.checkpoints import source
from tests.export.test_graph import in_graph
from tests.support import TRANSFORMERS

PEER = json.loads((TRANSFORMERS / "sentence_settings.json").read_text())
TEXTS, CASES = PEER["texts"], PEER["cases"]


def write_case(name, folder, changes=None):
    case = CASES[name]
    shutil.copytree(TRANSFORMERS / case["base"], folder)
    for file, content in case["files"].items():
        (folder / file).parent.mkdir(exist_ok=True)
        change = (changes or {}).get(file)
        (folder / file).write_text(json.dumps(content | change if change else content))
    return folder


def scores_of(model):
    in_order = (sorted(model.rerank(query, TEXTS), key=lambda hit: hit.index) for query in TEXTS)
    return [[hit.score for hit in hits] for hits in in_order]


def assert_matches(folder, case):
    model = bert_tf.load(folder, long_text="truncate")
    np.testing.assert_allclose(scores_of(model), case["scores"], atol=1e-5)
    if "vectors" in case:
        np.testing.assert_allclose(model.embed(TEXTS), case["vectors"], atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_a_setting_is_honoured_and_saved(name, tmp_path):
    model = bert_tf.load(write_case(name, tmp_path / "model"))
    assert_matches(model.save(tmp_path / "copy"), CASES[name])


@pytest.mark.parametrize("name", ["truncate_dim", "cross-encoder prompt"])
def test_an_onnx_export_keeps_it(name, tmp_path):
    bert_tf.load(write_case(name, tmp_path / "model")).export(tmp_path / "onnx", "onnx")
    assert_matches(tmp_path / "onnx", CASES[name])


@pytest.mark.parametrize("long_text", ["whole", "truncate"])
@pytest.mark.parametrize("name", ["cross-encoder prompt", "cross-encoder truncation_side"])
def test_a_graph_reads_pairs_as_the_model_does(name, long_text, tmp_path):
    import tensorflow as tf

    model = bert_tf.load(write_case(name, tmp_path / "m"), long_text=long_text, max_seq_length=24)
    pairs = [(query, text) for query in TEXTS for text in TEXTS]
    found = in_graph(model).pairs(*map(tf.constant, zip(*pairs, strict=True)))["score"]
    np.testing.assert_allclose(found, [each.score for each in model.classify(pairs)], atol=1e-5)


@pytest.mark.parametrize(
    "file, change, named",
    [
        ("sentence_bert_config.json", {"query_expansion": {"length": 8}}, "query_expansion"),
        (
            "sentence_bert_config.json",
            {"processing_kwargs": {"text": {"add_special_tokens": False}}},
            "add_special_tokens",
        ),
        ("sentence_bert_config.json", {"config_args": {"num_hidden_layers": 1}}, "hidden_layers"),
        ("config_sentence_transformers.json", {"whitening": True}, "whitening"),
        ("1_Pooling/config.json", {"pooling_mode_median": True}, "pooling_mode_median"),
        ("2_Normalize/config.json", {"module_input_name": "token_embeddings"}, "module_input_name"),
    ],
)
def test_an_embedders_other_settings_are_refused_by_name(file, change, named, tmp_path):
    model = bert_tf.load(write_case("truncate_dim", tmp_path / "model", {file: change}))
    with pytest.raises(UserError, match=named):
        model.embed("tea")


def test_a_cross_encoders_other_settings_are_refused_by_name(tmp_path):
    only_second = {"processing_kwargs": {"text": {"truncation": "only_second"}}}
    changes = {"sentence_bert_config.json": only_second}
    with pytest.raises(UserError, match="only_second"):
        source.locate(write_case("cross-encoder tanh", tmp_path / "a", changes), None).head_config()
    changes = {"config_sentence_transformers.json": {"activation_fn": "torch.nn.Mish"}}
    model = bert_tf.load(write_case("cross-encoder tanh", tmp_path / "b", changes))
    with pytest.raises(UserError, match="Mish"):
        bert_tf.load(model.save(tmp_path / "copy")).rerank("tea", ["tea"])
