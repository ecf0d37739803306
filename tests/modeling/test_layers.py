import keras
import numpy as np
import pytest
import tensorflow as tf

from bert_tf import BertClassifier, BertConfig, BertEncoder, BertPretrainer, EncoderBlock
from bert_tf.layers import kernels
from bert_tf.layers.base import building

CONFIG = BertConfig(50, 16, 2, 2, 24, max_position_embeddings=12)
IDS = np.random.default_rng(0).integers(0, 50, (16, 12))


def test_the_encoder_trains_and_saves_inside_a_users_model(tmp_path):
    keras.utils.set_random_seed(0)
    ids = keras.Input((12,), dtype="int32")
    pooled = BertEncoder(CONFIG)({"input_ids": ids})["pooled_output"]
    model = keras.Model(ids, keras.layers.Dense(1)(pooled))
    model.compile(keras.optimizers.Adam(1e-2), "mse")
    many = np.tile(IDS, (10, 1))  # An epoch costs more than a step.
    losses = model.fit(many, many[:, 0] / 25 - 1, 16, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        keras.models.load_model(tmp_path / "model.keras")(IDS), model(IDS)
    )


def test_the_classifier_saves(tmp_path):
    model = BertClassifier(CONFIG, 3)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded({"input_ids": IDS}), model({"input_ids": IDS}))


def test_weights_start_apart():
    kernels_ = [w.numpy().tobytes() for w in BertPretrainer(CONFIG).weights if w.name == "kernel"]
    assert len(set(kernels_)) == len(kernels_) == 14


def test_base_has_the_published_number_of_weights():
    with building(to_be_loaded=True):
        assert BertEncoder(BertConfig.from_size("base", 30522)).count_params() == 109_482_240


def test_only_the_encoder_is_left_at_zero_for_loading():
    with building(to_be_loaded=True):
        encoder, other_block = BertEncoder(CONFIG), EncoderBlock(CONFIG)
    assert not encoder.blocks[0].intermediate.kernel.numpy().any()
    assert encoder.pooler.projection.kernel.numpy().all()
    assert other_block.intermediate.kernel.numpy().all()


def test_dropout_masks_are_fair_and_independent():
    ones, seed = tf.ones([200, 1000]), tf.constant(7, tf.uint32)
    seeds = (seed, seed + 1, kernels.child_seed(seed, 0), kernels.child_seed(seed, 1))
    masks = np.array([kernels.dropout(ones, s, 0.1).numpy().ravel() for s in seeds])
    assert masks.mean(axis=1) == pytest.approx(1, abs=0.003)
    assert (masks == 0).mean(axis=1) == pytest.approx(0.1, abs=0.003)
    shifted = np.roll(masks[0], 1)
    assert np.abs(np.corrcoef([*masks, shifted]) - np.eye(5)).max() < 0.01


def test_fused_kernels_have_the_plain_ones_values_and_gradients():
    rng = np.random.default_rng(0)
    tensors = [
        tf.constant(rng.normal(size=s), tf.float32) for s in [(6, 8), (8,), (6, 8), (8,), (8,)]
    ]
    results = []
    for fuse in (False, True):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            seed = tf.constant(3, tf.uint32)
            output = kernels.add_and_normalize(*tensors, seed, rate=0.3, epsilon=1e-12, fuse=fuse)
            loss = tf.reduce_sum(output**3)
        results.append([output, *tape.gradient(loss, tensors)])
    for plain, fused in zip(*results, strict=True):
        np.testing.assert_allclose(fused, plain, rtol=1e-4, atol=1e-4)
