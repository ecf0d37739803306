import dataclasses
import io
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from bert_tf import BertClassifier, BertConfig, BertEncoder, BertPretrainer, BertTagger
from bert_tf.checkpoints import names
from bert_tf.families.registry import FAMILIES
from bert_tf.layers import kernels
from bert_tf.layers.base import seeded_initializers

CONFIG = BertConfig(50, 16, 2, 2, 24, max_position_embeddings=12)
IDS = np.random.default_rng(0).integers(0, 50, (16, 12))


def test_the_encoder_trains_and_saves_inside_a_users_model(tmp_path):
    keras.utils.set_random_seed(0)
    ids = keras.Input((12,), dtype="int32")
    pooled = BertEncoder(dataclasses.replace(CONFIG, num_hidden_layers=1))({"input_ids": ids})[
        "pooled_output"
    ]
    model = keras.Model(ids, keras.layers.Dense(1)(pooled))
    model.compile(keras.optimizers.Adam(1e-2), "mse")
    many = np.tile(IDS, (10, 1))  # An epoch costs more than a step.
    losses = model.fit(many, many[:, 0] / 25 - 1, 16, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        keras.models.load_model(tmp_path / "model.keras")(IDS), model(IDS)
    )


@pytest.mark.parametrize(
    "model_class, head",
    [(BertClassifier, "classifier"), (BertTagger, "layers/classification_head")],
)
def test_a_keras_file_has_the_head_where_released_files_do(model_class, head, tmp_path):
    model = model_class(CONFIG, 3)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded({"input_ids": IDS}), model({"input_ids": IDS}))
    stored = io.BytesIO(zipfile.ZipFile(tmp_path / "model.keras").read("model.weights.h5"))
    np.testing.assert_array_equal(h5py.File(stored)[f"{head}/vars/0"], model.output_layer.kernel)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_familys_names_cover_its_variables_once_and_nothing_else(family):
    narrow = {"embedding_size": 2} if "embedding_size" in family.config_defaults else {}
    config = BertConfig(9, 4, 2, 1, 4, model_type=family.model_type, **narrow)
    variables = BertPretrainer(config).named_variables()
    weights = {name: variable.numpy() for name, variable in variables.items()}
    as_classifier = {"architectures": [family.architecture("BertForSequenceClassification")]}
    stored = names.to_hugging_face(weights, config, [names.PRETRAINING], as_classifier)
    assert len(stored) == len(weights) and not any("/" in name for name in stored)
    np.testing.assert_equal(names.from_hugging_face(stored, family, [names.PRETRAINING]), weights)
    last = config.distinct_layers - 1
    of_encoder = {name.format(n=last) for name in family.weight_names if name.startswith("bert/")}
    assert of_encoder <= variables.keys()


def test_a_variable_without_a_name_is_an_error():
    class Gated(BertClassifier):
        def build_layers(self):
            super().build_layers()
            self.gate = self.add_weight((), "ones", name="gate")

    with pytest.raises(ValueError, match="exactly one name each: .*gate"):
        Gated(CONFIG, 2).named_variables()


def test_weights_start_apart():
    kernels_ = [w.numpy().tobytes() for w in BertPretrainer(CONFIG).weights if w.name == "kernel"]
    assert len(set(kernels_)) == len(kernels_) == 14


def test_base_has_the_published_number_of_weights():
    base = BertEncoder(BertConfig.from_size("base", 30522), skip_init=True)
    assert base.count_params() == 109_482_240


def test_skipping_the_encoders_initialisation_changes_no_other_weight():
    def initial_weights(skip_init):
        with seeded_initializers(0):
            model = BertPretrainer(CONFIG, skip_init=skip_init)
        return {name: variable.numpy() for name, variable in model.named_variables().items()}

    drawn, skipped = initial_weights(False), initial_weights(True)
    for name in drawn:
        is_skipped = not names.is_head(name) and drawn[name].ndim == 2
        np.testing.assert_array_equal(skipped[name], 0 if is_skipped else drawn[name], name)
        assert drawn[name].ndim == 1 or drawn[name].all()


def test_keras_turns_dropout_on_only_in_training():
    model, inputs = BertClassifier(CONFIG, 3), {"input_ids": IDS}
    for layer in (model, lambda *args, **kwargs: model.encoder(*args, **kwargs)["pooled_output"]):
        np.testing.assert_array_equal(layer(inputs), layer(inputs, training=False))
        assert not np.allclose(layer(inputs, training=True), layer(inputs, training=True))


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


@pytest.mark.parametrize("shape", [(8, 1024), (1024, 8)])
def test_a_small_models_product_has_the_usual_gradient(shape):
    rng = np.random.default_rng(0)
    sizes = (5, shape[0]), shape, (5, shape[1])
    tokens, kernel, upstream = (tf.constant(rng.standard_normal(n, np.float32)) for n in sizes)
    with tf.GradientTape() as tape:
        tape.watch([tokens, kernel])
        product = kernels.dense_product(tokens, kernel)
    of_tokens, of_kernel = tape.gradient(product, [tokens, kernel], upstream)
    np.testing.assert_allclose(product, tokens.numpy() @ kernel.numpy(), atol=1e-4)
    np.testing.assert_allclose(of_tokens, upstream.numpy() @ kernel.numpy().T, atol=1e-4)
    np.testing.assert_allclose(of_kernel, tokens.numpy().T @ upstream.numpy(), atol=1e-4)


def test_a_dropout_mask_goes_by_the_flat_index():
    seed = tf.constant(7, tf.uint32)
    flat, shaped = (kernels.dropout(tf.ones(shape), seed, 0.5) for shape in ([210], [2, 3, 5, 7]))
    np.testing.assert_array_equal(tf.reshape(shaped, [-1]), flat)
