from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf.modeling import frozen, kernels
from bert_tf.training import hardware
from tests.toy_models import random_texts


@pytest.fixture
def native():
    if not hardware.is_bfloat16_cpu():
        pytest.skip("This CPU has no bfloat16 instructions.")


@pytest.mark.parametrize("activation", kernels._ACTIVATIONS)
def test_the_fused_product_is_the_plain_one(activation, native):
    """In float32, where the two forms of GELU can be told apart."""
    rng = np.random.default_rng(0)
    kernel, bias = (tf.constant(rng.normal(0, 0.2, shape), "float32") for shape in ((96, 80), 80))
    fused = tf.function(
        lambda rows: frozen.dense(rows, kernel, bias, activation),
        input_signature=[tf.TensorSpec([None, 96])],
    )
    for count in (24, 1, 700, 24):
        rows = tf.constant(rng.normal(size=(count, 96)), "float32")
        expected = kernels.activate(rows @ kernel, bias, name=activation, fuse=False)
        np.testing.assert_allclose(fused(rows), expected, atol=2e-5)


def test_frozen_results_stay_near_float32_in_any_thread(loaded, native, toy):
    model, texts = bert_tf.load(toy("pretrained"), precision="bfloat16"), random_texts(40, 30)
    with ThreadPoolExecutor(4) as pool:
        rough = list(pool.map(model.embed, texts))
    graph = model._embedders["mean"]._runner._traced.graph
    assert "_MklNativeFusedMatMul" in {operation.type for operation in graph.get_operations()}
    np.testing.assert_allclose(rough, loaded("pretrained").embed(texts), atol=0.1)
    np.testing.assert_array_equal(rough, [model.embed(text) for text in texts])


@pytest.mark.parametrize(
    "kind, score",
    [
        ("topics", lambda model: model.classify("Fresh bread.").score),
        ("tagger", lambda model: model.tag("Fresh bread.").words[0].score),
        ("reader", lambda model: model.answer("What?", "Fresh bread.").score),
        ("pretrained", lambda model: model.fill_mask("Fresh [MASK].")[0].score),
    ],
)
def test_every_head_stays_near_float32(kind, score, loaded, native):
    assert score(loaded(kind, precision="bfloat16")) == pytest.approx(score(loaded(kind)), rel=0.1)


@pytest.mark.parametrize("handle", ["encoder", "keras_model"])
def test_changed_weights_are_seen(handle, toy):
    model = bert_tf.load(toy("pretrained"), precision="bfloat16")
    before = model.embed("Fresh bread.")
    layers = getattr(model, handle)
    np.testing.assert_allclose(model.embed("Fresh bread."), before, atol=0.1)
    for weight in layers.weights:
        if weight.name == "kernel":
            weight.assign(-weight)
    assert np.abs(model.embed("Fresh bread.") - before).max() > 0.5
