"""Each of a published model's settings is honoured, harmless or refused, and a copy keeps it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants, hf_hub_download

import bert_tf
from bert_tf import BertConfig, UserError
from bert_tf.checkpoints import hub, plan
from bert_tf.checkpoints.model_files import ModelFileOptions, find_model
from bert_tf.tokenization import tokenizer_files
from tests.checkpoints.test_hub import server  # noqa: F401  (a fixture)
from tests.export.test_graph import in_graph
from tests.support import TRANSFORMERS, config_with

EXPECTED = json.loads((TRANSFORMERS / "settings/expected.json").read_text())
BERT, ROBERTA = "BertForSequenceClassification", "RobertaForSequenceClassification"
CONFIG, TOKENIZER, ADAPTER = "config.json", "tokenizer_config.json", "adapter_config.json"
NO_SEGMENTS = EXPECTED["settings"]["model_input_names"]


def changed(folder, base, changes):
    shutil.copytree(TRANSFORMERS / base, folder, dirs_exist_ok=True)
    for name, keys in changes.items():
        stated = json.loads((folder / name).read_text()) if (folder / name).exists() else {}
        (folder / name).write_text(json.dumps(stated | keys))
    return folder


def adapter(folder, name="plain", **keys):
    base = str(TRANSFORMERS / EXPECTED["adapters"][name]["base"])
    return changed(folder, f"settings/{name}", {ADAPTER: {"base_model_name_or_path": base, **keys}})


def probabilities(folder, texts):
    model = bert_tf.load(folder, long_text="truncate") if isinstance(folder, Path | str) else folder
    return list(model.classify(tuple(texts) if texts[1:] else texts[0]).probabilities.values())


def assert_as_the_peer(model, case):
    found = probabilities(model, case["texts"])
    np.testing.assert_allclose(found, case["probabilities"], atol=1e-6, rtol=0)


def described(folder):
    return find_model(folder, None, ModelFileOptions())


def reading(folder, texts):
    """All that decides how the model reads these texts."""
    found = described(folder)
    ids, template = list(map(found.tokenizer.encode, texts)), found.tokenizer.vocabulary.template
    return ids, template, found.settings.get("max_seq_length")


@pytest.mark.parametrize("name", sorted(EXPECTED["settings"].keys() - {"id2label"}))
def test_a_setting_is_honoured_and_saved(name, tmp_path):
    case = EXPECTED["settings"][name]
    folder = changed(tmp_path / "published", case["base"], case["changes"])
    model = bert_tf.load(folder, long_text="truncate")
    assert_as_the_peer(model, case)
    assert reading(model.save(tmp_path / "copy"), case["texts"]) == reading(folder, case["texts"])


def test_a_copy_states_its_settings_where_transformers_reads_them(tmp_path):
    stated = {"model_max_length": 9, "truncation_side": "left", "model_input_names": ["input_ids"]}
    copy = bert_tf.load(changed(tmp_path / "m", BERT, {TOKENIZER: stated})).save(tmp_path / "copy")
    kept = json.loads((copy / TOKENIZER).read_text())
    assert (kept["model_max_length"], kept["truncation_side"]) == (9, "left")
    assert "token_type_ids" not in kept["model_input_names"]


def test_a_graph_follows_the_tokenizers_settings(tmp_path):
    import tensorflow as tf

    stated = {**NO_SEGMENTS["changes"][TOKENIZER], "truncation_side": "left"}
    model = bert_tf.load(changed(tmp_path / "m", BERT, {TOKENIZER: stated}), long_text="truncate")
    pairs = [tuple(NO_SEGMENTS["texts"]), ("who " * 40 + "tea", "the tea is cold " * 30)]
    found = in_graph(model).pairs(*map(tf.constant, zip(*pairs, strict=True)))
    assert found["truncated"].numpy().tolist() == [False, True]
    expected = [probabilities(model, pair) for pair in pairs]
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-6, rtol=0)
    model.export(tmp_path / "onnx", "onnx")
    assert_as_the_peer(tmp_path / "onnx", NO_SEGMENTS)


def test_a_new_run_has_no_segments_and_a_begun_one_keeps_its_own(tmp_path):
    start = changed(tmp_path / "published", BERT, NO_SEGMENTS["changes"])
    changed(tmp_path / "begun/model", BERT, {})
    options = plan.ModelOptions(init_checkpoint=start)
    templates = [
        plan.plan_model(options, tmp_path / run).tokenizer.vocabulary.template
        for run in ("new", "begun")
    ]
    assert [template.second_segment_id for template in templates] == [0, 1]


def test_a_tokenizer_that_an_early_release_stored_reads_as_it_did(tmp_path):
    ours = {"transformers_version": None, "bert_tf_vocab_tokens": 1}
    folder = changed(tmp_path, ROBERTA, {TOKENIZER: {"truncation_side": "left", "note": "mine"}})
    config = json.loads((folder / CONFIG).read_text()) | ours
    (folder / CONFIG).write_text(json.dumps({k: v for k, v in config.items() if v is not None}))
    assert described(folder).tokenizer.vocabulary.template.truncation_side == "right"


def test_rows_with_one_name_are_one_label(tmp_path):
    case = EXPECTED["settings"]["id2label"]
    model = bert_tf.load(changed(tmp_path / "published", BERT, case["changes"]))
    first, good, second = case["probabilities"]
    expected = pytest.approx({"bad": first + second, "good": good}, abs=1e-6)
    assert model.classify(tuple(case["texts"])).probabilities == expected
    rows = [{"a": case["texts"][0], "b": case["texts"][1], "label": "good"}]
    assert model.evaluate(rows, text_column="a", text_pair_column="b")["eval_accuracy"] == 1
    saved = json.loads((model.save(tmp_path / "copy") / CONFIG).read_text())
    assert list(saved["id2label"].values()) == ["bad", "good", "bad"]
    model.export(tmp_path / "onnx", "onnx")
    assert bert_tf.load(tmp_path / "onnx").classify(tuple(case["texts"])).probabilities == expected


@pytest.mark.parametrize(
    "file, key, value",
    [
        (CONFIG, "a_new_setting", True),
        (CONFIG, "position_embedding_type", "relative_key"),
        (CONFIG, "quantization_config", {"load_in_8bit": True}),
        (CONFIG, "auto_map", {"AutoModel": "own.Model"}),
        (TOKENIZER, "a_new_setting", 0),
        (TOKENIZER, "split_special_tokens", True),
        (TOKENIZER, "cls_token", {"content": "who"}),
        ("special_tokens_map.json", "a_new_setting", "x"),
        ("tokenizer.json", "a_new_step", {"type": "Reverse"}),
    ],
)
def test_any_other_setting_is_refused_by_name_with_a_way_out(
    file, key, value, tmp_path, monkeypatch
):
    folder = changed(tmp_path, BERT, {file: {key: value}})
    with pytest.raises(UserError, match=f"{file}: not supported: {key}=.*IGNORE_SETTINGS={key} "):
        described(folder)
    monkeypatch.setenv("BERT_TF_IGNORE_SETTINGS", f"other,{key}")
    assert described(folder).config == BertConfig.from_file(TRANSFORMERS / BERT / CONFIG)


def test_stray_keys_of_an_older_transformers_pass_but_its_settings_do_not(tmp_path):
    old, stray = {"transformers_version": "4.8.2"}, {"trained_by": "Ada"}
    folder = changed(tmp_path / "published", ROBERTA, {CONFIG: old | stray, TOKENIZER: stray})
    (tmp_path / "copy").mkdir()
    saved = tokenizer_files.save_tokenizer(described(folder).tokenizer, tmp_path / "copy")
    assert len(tokenizer_files.read_vocabulary(saved)) == described(folder).config.vocab_size
    with pytest.raises(UserError, match="pruned_heads"):
        described(changed(folder, ROBERTA, {CONFIG: old | {"pruned_heads": {"0": [1]}}}))


def test_the_originals_config_has_its_known_strays_only(tmp_path):
    assert BertConfig.from_file(config_with(tmp_path, directionality="bidi", pooler_fc_size=768))
    with pytest.raises(UserError, match="num_hiden_layers=3"):
        BertConfig.from_file(config_with(tmp_path, num_hiden_layers=3))


def test_an_untied_masked_lm_is_not_run_as_a_tied_one(tmp_path):
    path = changed(tmp_path, "BertForMaskedLM", {}) / hub.WEIGHTS_FILE
    own = {"cls.predictions.decoder.weight": np.ones((11, 8), "f4")}
    safetensors.numpy.save_file(safetensors.numpy.load_file(path) | own, path)
    with pytest.raises(UserError, match="no trained head to fill_mask"):
        bert_tf.load(tmp_path).fill_mask("the [MASK]")


def test_a_copy_keeps_modules_that_we_cannot_run(tmp_path):
    pooling = "1_Pooling/config.json"
    folder = changed(tmp_path / "m", "MeanEmbedder", {pooling: {"pooling_mode": "lasttoken"}})
    copy = bert_tf.load(folder).save(tmp_path / "copy")
    for name in (pooling, "modules.json", "sentence_bert_config.json"):
        assert (copy / name).read_bytes() == (folder / name).read_bytes()


@pytest.mark.parametrize("name", EXPECTED["adapters"])
def test_an_adapter_alone_is_merged_into_its_base(name, tmp_path, caplog):
    assert_as_the_peer(adapter(tmp_path, name), EXPECTED["adapters"][name])
    assert "not used" not in caplog.text


def test_an_adapter_beside_the_weights_is_merged_and_saved(tmp_path):
    folder = adapter(changed(tmp_path / "both", BERT, {}), base_model_name_or_path="gone/model")
    assert_as_the_peer(bert_tf.load(folder).save(tmp_path / "copy"), EXPECTED["adapters"]["plain"])
    assert not list((tmp_path / "copy").glob("adapter*"))


@pytest.mark.parametrize("with_weights", [False, True])
def test_an_adapter_comes_from_the_hub(with_weights, server):  # noqa: F811
    shutil.rmtree(server.folder)
    adapter(changed(server.folder, BERT, {}) if with_weights else server.folder)
    assert_as_the_peer("owner/model", EXPECTED["adapters"]["plain"])


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"use_dora": True}, "use_dora=true"),
        ({"peft_type": "IA3"}, 'peft_type="IA3"'),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"trainable_token_indices": [3]}, "trainable_token_indices"),
        ({"base_model_name_or_path": None}, "base_model_name_or_path is empty"),
        ({"base_model_name_or_path": "/no/such"}, "base_model_name_or_path /no/such does not"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        bert_tf.load(adapter(tmp_path, **keys))


def test_an_adapter_for_another_model_is_refused(toy, tmp_path):
    with pytest.raises(UserError, match="does not fit its model: .*query"):
        bert_tf.load(adapter(tmp_path, base_model_name_or_path=str(toy("pairs"))))


def go_offline(server, monkeypatch):  # noqa: F811
    server.shutdown()
    server.server_close()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("missing", ["modules.json", "sentence_bert_config.json", TOKENIZER])
def test_offline_a_partly_cached_model_is_an_error(missing, is_listed, server, monkeypatch):  # noqa: F811
    folder = hub.download("owner/model", with_weights=True)
    go_offline(server, monkeypatch)
    if not is_listed:  # As other libraries leave the cache.
        shutil.rmtree(folder.parents[1] / "trees")
    assert hub.download("owner/model", with_weights=True) == folder
    (folder / missing).unlink()
    with pytest.raises(hub.HubUnreachableError, match="cannot be reached"):
        hub.download("owner/model", with_weights=True)


def test_offline_a_classifier_that_transformers_cached_loads(server, monkeypatch):  # noqa: F811
    shutil.rmtree(server.folder)
    for path in changed(server.folder, BERT, {}).iterdir():
        cached = Path(hf_hub_download("owner/model", path.name, revision="a" * 40))
    go_offline(server, monkeypatch)
    assert hub.download(f"owner/model@{'a' * 40}", with_weights=True) == cached.parent
