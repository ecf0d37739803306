"""Embeddings against tiny models that sentence-transformers wrote."""

import json
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf import UserError
from tests.export.test_graph import in_graph
from tests.support import TRANSFORMERS


def assert_gives_their_vectors(model, name):
    expected = json.loads((TRANSFORMERS / name / "expected.json").read_text())
    for prompt, vectors in expected["vectors"].items():
        ours = model.embed(expected["texts"], prompt_name=None if prompt == "None" else prompt)
        np.testing.assert_allclose(ours, vectors, atol=1e-5)


@pytest.mark.parametrize("name", ["DenseEmbedder", "PromptedEmbedder", "MeanEmbedder"])
def test_the_vectors_are_the_models_own_also_after_saving(name, tmp_path):
    model = bert_tf.load(TRANSFORMERS / name)
    assert_gives_their_vectors(model, name)
    bert_tf.load(TRANSFORMERS / "DenseEmbedder").save(tmp_path)  # Nothing of it may stay.
    assert_gives_their_vectors(bert_tf.load(model.save(tmp_path)), name)
    assert (tmp_path / "2_Dense").exists() == (name == "DenseEmbedder")


@pytest.mark.parametrize("name", ["DenseEmbedder", "PromptedEmbedder"])
def test_graphs_give_them_too(name, tmp_path):
    import onnxruntime
    import tensorflow as tf

    model = bert_tf.load(TRANSFORMERS / name)
    expected = json.loads((TRANSFORMERS / name / "expected.json").read_text())
    found = in_graph(model).texts
    if name == "DenseEmbedder":  # Its dense layers must be saved with the graph.
        model.export(tmp_path / "graph")
        found = tf.saved_model.load(tmp_path / "graph").signatures["serving_default"]
    vectors = found(text=tf.constant(expected["texts"]))["embedding"]
    np.testing.assert_allclose(vectors, expected["vectors"]["None"], atol=1e-5)

    model.export(tmp_path / "onnx", "onnx")
    prompt, vocabulary = "The tea: " * (name == "PromptedEmbedder"), model.tokenizer.vocabulary
    ids = model.tokenizer.encode(prompt + expected["texts"][3])
    ids = np.array([[vocabulary.cls_id, *ids, vocabulary.sep_id]])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    [vectors] = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx").run(
        ["embedding"], inputs
    )
    np.testing.assert_allclose(vectors[0], expected["vectors"]["None"][3], atol=1e-5)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_an_explicit_pooling_is_that_of_the_plain_encoder(pooling):
    texts = ["The tea is cold. " * 8, "who"]
    own, plain = (bert_tf.load(TRANSFORMERS / n) for n in ("DenseEmbedder", "DistilBertModel"))
    np.testing.assert_array_equal(own.embed(texts, pooling), plain.embed(texts, pooling))


@pytest.mark.parametrize(
    "file, content, message",
    [
        ("1_Pooling/config.json", {"pooling_mode": "lasttoken"}, "lasttoken"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.SiLU"}, "2_Dense"),
    ],
)
def test_vectors_that_we_cannot_make_are_not_replaced(file, content, message, tmp_path):
    folder = shutil.copytree(TRANSFORMERS / "DenseEmbedder", tmp_path / "model")
    (folder / file).write_text(json.dumps(content))
    model = bert_tf.load(folder)
    for each in (model, bert_tf.load(model.save(tmp_path / "copy"))):
        with pytest.raises(UserError, match=message):
            each.embed("tea")
    assert model.embed("tea", "mean").shape == (8,)


def test_a_prompt_that_the_model_lacks_is_refused():
    with pytest.raises(UserError, match="no 'passage'. It has .*'query'"):
        bert_tf.load(TRANSFORMERS / "PromptedEmbedder").embed("tea", prompt_name="passage")


@pytest.mark.parametrize("stated", [None, "torch.nn.modules.linear.Identity"])
def test_a_cross_encoder_keeps_its_activation(stated, toy, tmp_path):
    folder = shutil.copytree(toy("regressor"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["sbert_ce_default_activation_function"] = stated
    (folder / "config.json").write_text(json.dumps(config))
    model = bert_tf.load(folder)
    logit = model.classify(("the sea", "the bread")).score
    model.export(tmp_path / "copy", "huggingface")
    for each in (model, bert_tf.load(tmp_path / "copy")):
        [hit] = each.rerank("the sea", ["the bread"])
        assert hit.score == pytest.approx(logit if stated else 1 / (1 + np.exp(-logit)))
