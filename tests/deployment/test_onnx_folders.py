"""An ONNX export as a model."""

import functools
import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import bert_tf
from bert_tf import UserError
from tests.support import ROOT, TRANSFORMERS
from tests.toy_models import random_texts

TEXTS = random_texts(12, 30)
PAIRS = list(zip(TEXTS, TEXTS[::-1], strict=True))


@pytest.fixture(scope="module")
def exported(loaded, tmp_path_factory):
    def export(kind):
        folder = tmp_path_factory.mktemp("onnx") / kind
        loaded(kind).export(folder, "onnx")
        return folder

    return functools.cache(export)


def flattened(value):
    if isinstance(value, dict):
        return flattened(list(value.values()))
    return (
        [each for item in value for each in flattened(item)] if isinstance(value, list) else [value]
    )


@pytest.mark.parametrize("kind", ["pairs", "topics", "regressor", "tagger", "reader", "pretrained"])
def test_predict_writes_the_same(kind, exported, loaded, tmp_path):
    rows = [{"text": text} for text in TEXTS]
    if kind in ("pairs", "reader"):
        rows = [{"text": first, "text_pair": second} for first, second in PAIRS]
    written = []
    for model in (loaded(kind), exported(kind)):
        task = "embed" if kind == "pretrained" else None
        bert_tf.predict(model, rows, tmp_path / "out.jsonl", task=task)
        lines = (tmp_path / "out.jsonl").read_bytes().splitlines()
        written.append(flattened(list(map(json.loads, lines))))
    assert written[1] == pytest.approx(written[0], abs=1e-4)


def test_the_folder_has_the_config_and_the_tokenizer(exported):
    assert {path.name for path in exported("topics").iterdir()} == {
        *("model.onnx", "config.json", "vocab.txt", "tokenizer.json", "tokenizer_config.json")
    }


def test_it_needs_no_tensorflow(exported):
    script = f"""
import sys, bert_tf
from bert_tf.cli.main import main
print(len(bert_tf.load({str(exported("tagger"))!r}).tag("the ferry").words))
assert main(["predict", "--model", {str(exported("tagger"))!r}]) == 0
assert not {{"tensorflow", "keras"}} & set(sys.modules)"""
    said = subprocess.check_output([sys.executable, "-c", script], input=b"bread\n", cwd=ROOT)
    assert b"2\n" in said and b'"text": "bread"' in said


def input_names(folder):
    return [each.name for each in onnxruntime.InferenceSession(folder / "model.onnx").get_inputs()]


def test_the_inputs_have_transformers_names(exported):
    assert input_names(exported("pairs")) == ["input_ids", "attention_mask", "token_type_ids"]


def test_a_stored_export_with_the_originals_names_gives_the_same(exported, tmp_path):
    early = shutil.copytree(exported("pairs"), tmp_path / "early")
    model = onnx.load(early / "model.onnx")
    names = {"attention_mask": "input_mask", "token_type_ids": "segment_ids"}
    for each in model.graph.input:
        each.name = names.get(each.name, each.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    onnx.save(model, early / "model.onnx")
    assert input_names(early) == ["input_ids", "input_mask", "segment_ids"]
    assert bert_tf.load(early).classify(PAIRS) == bert_tf.load(exported("pairs")).classify(PAIRS)


@pytest.mark.parametrize(("family", "quantize"), [("DistilBert", "int8"), ("Roberta", "none")])
def test_a_model_without_segments_takes_their_ids_or_not(family, quantize, tmp_path):
    model = bert_tf.load(TRANSFORMERS / f"{family}ForSequenceClassification")
    model.export(tmp_path / "onnx", "onnx", quantize=quantize)
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    feed = {"input_ids": np.full((2, 5), 7), "attention_mask": np.ones((2, 5), np.int64)}
    with_ids = session.run(["logits"], {**feed, "token_type_ids": np.zeros((2, 5), np.int64)})
    np.testing.assert_array_equal(session.run(["logits"], feed), with_ids)


def test_an_embedding_model_keeps_its_own_vectors(tmp_path):
    model = bert_tf.load(TRANSFORMERS / "DenseEmbedder")
    model.export(tmp_path / "onnx", "onnx")
    again = bert_tf.load(tmp_path / "onnx/model.onnx")
    for pooling in (None, "cls"):
        np.testing.assert_allclose(
            again.embed(TEXTS, pooling), model.embed(TEXTS, pooling), atol=1e-4
        )


def test_an_int8_export_that_loses_too_much_is_refused(loaded, tmp_path):
    model, texts = loaded("regressor", engine="tensorflow"), random_texts(200, 12)
    rows = [
        {"text": t, "score": r.score} for t, r in zip(texts, model.classify(texts), strict=True)
    ]
    options = {"format": "onnx", "quantize": "int8", "dev_file": rows}
    with pytest.raises(UserError, match="eval_spearman is 0.*source's 1.0000, so it was not kept"):
        model.export(tmp_path / "onnx", **options, max_score_loss=0)
    assert not (tmp_path / "onnx").exists()
    summary = model.export(tmp_path / "onnx", **options, max_score_loss=0.5)
    scores = bert_tf.load(tmp_path / "onnx").evaluate(rows)
    assert summary.scores == {"eval_spearman": pytest.approx((1, scores["eval_spearman"]))}
    assert "eval_loss" not in scores and "for the source" in repr(summary)


def test_what_needs_the_weights_is_refused(exported, refusal, tmp_path):
    model = bert_tf.load(exported("tagger"))
    for call in (
        lambda: model.embed("a"),
        lambda: model.encoder,
        lambda: model.keras_model,
        lambda: model.save(tmp_path / "copy"),
        lambda: model.export(tmp_path / "copy"),
        lambda: bert_tf.train("tag", "x", init_checkpoint=exported("tagger")),
    ):
        with pytest.raises(UserError, match="ONNX export"):
            call()
    broken = shutil.copytree(exported("tagger"), tmp_path / "broken")
    (broken / "model.onnx").write_bytes(b"half")
    assert "model.onnx is damaged" in refusal("predict", {"model": broken})
