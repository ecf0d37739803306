"""A loaded model under Keras: adapters, added weights, and `.keras` files."""

import json
import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import safetensors.numpy

import bert_tf
from bert_tf.layers import keras_names
from tests.support import ROOT, TRANSFORMERS

CLASSIFIER = TRANSFORMERS / "BertForSequenceClassification"
TEXT, IDS = "the tea is cold", np.array([[2, 5, 6, 7, 8, 3]])


def probabilities(model):
    return list(model.classify(TEXT).probabilities.values())


def dense_layers(model):
    return [each for each in model._flatten_layers() if isinstance(each, keras.layers.Dense)]


def stored_weights(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


@pytest.fixture(scope="module")
def adapted():
    """A classifier of which only LoRA adapters were trained, and its probabilities in Keras."""
    model = bert_tf.load(CLASSIFIER)
    before = probabilities(model)  # So it has a graph that knows no adapters.
    for variable in model.keras_model.weights:
        variable.trainable = False
    for layer in dense_layers(model.encoder):
        layer.enable_lora(8)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.keras_model.compile(keras.optimizers.Adam(0.02), loss, run_eagerly=True)
    model.keras_model.fit({"input_ids": IDS}, np.array([np.argmin(before)]), epochs=4, verbose=0)
    after = keras.ops.softmax(model.keras_model({"input_ids": IDS})).numpy()[0]
    assert np.abs(after - before).max() > 0.05
    return model, after


def test_every_dense_layer_applies_its_adapter(adapted):
    trained = [layer.lora_kernel_b.numpy().any() for layer in dense_layers(adapted[0].encoder)]
    assert trained == [True] * 13


def test_adapters_count_in_predictions_and_are_merged_in_a_saved_model(adapted, tmp_path):
    model, expected = adapted
    np.testing.assert_allclose(probabilities(model), expected, atol=1e-5)
    saved = model.save(tmp_path / "saved")
    np.testing.assert_allclose(probabilities(bert_tf.load(saved)), expected, atol=1e-5)


def test_adapters_are_merged_in_an_export(adapted, tmp_path):
    model, expected = adapted
    model.export(tmp_path, "onnx")
    np.testing.assert_allclose(probabilities(bert_tf.load(tmp_path)), expected, atol=1e-5)


def test_training_starts_from_the_merged_weights(adapted):
    model, expected = adapted
    rows = [{"text": TEXT, "label": label} for label in model.labels]
    options = {"num_train_steps": 1, "learning_rate": 1e-9, "dev_fraction": 0}
    trained = bert_tf.train("classify", rows, init_checkpoint=model, **options)
    np.testing.assert_allclose(probabilities(trained), expected, atol=1e-5)


def test_a_weight_that_cannot_be_saved_is_an_error(tmp_path):
    model = bert_tf.load(CLASSIFIER)
    model.encoder.pooler._tracker.unlock()
    model.encoder.pooler.add_weight((), "ones", name="gate")
    with pytest.raises(bert_tf.UserError, match="no place for .*gate"):
        model.save(tmp_path / "saved")
    assert not list(tmp_path.rglob("*.*"))


def test_a_model_in_bfloat16_is_saved_with_its_exact_weights(tmp_path):
    saved = bert_tf.load(CLASSIFIER, precision="bfloat16").save(tmp_path / "saved")
    np.testing.assert_equal(stored_weights(saved), stored_weights(CLASSIFIER))


def test_a_copy_keeps_the_weights_that_we_do_not_run(tmp_path):
    folder = shutil.copytree(CLASSIFIER, tmp_path / "published")
    weights = {**stored_weights(folder), "crf.transitions": np.eye(3, dtype="f4")}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"problem_type": "regression"}
    (folder / "config.json").write_text(json.dumps(config))
    saved = bert_tf.load(folder).save(tmp_path / "saved")
    np.testing.assert_equal(stored_weights(saved), weights)
    assert bert_tf.load(saved).task == "embed"
    kept = json.loads((saved / "config.json").read_text())
    assert all(kept[key] == config[key] for key in ("architectures", "id2label", "problem_type"))


def test_keras_loads_our_layers_after_a_plain_import(adapted, tmp_path):
    ids = keras.Input((None,), dtype="int32")
    model = keras.Model(ids, adapted[0].encoder({"input_ids": ids})["pooled_output"])
    model.save(tmp_path / "own.keras")
    script = (
        "import sys, bert_tf; assert 'tensorflow' not in sys.modules; import keras; "
        "model = keras.saving.load_model('own.keras'); "
        f"print(model(keras.ops.array({IDS.tolist()})).numpy().tolist())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(json.loads(done.stdout), model(IDS), atol=1e-5)


def test_every_registered_class_has_a_stand_in():
    assert bert_tf.BertSeq2Seq  # Importing it registers them all.
    registered = {n: c for n, c in keras.saving.get_custom_objects().items() if "bert_tf>" in n}
    assert registered.keys() == {f"bert_tf>{name}" for name in keras_names.CLASSES.split()}
    assert all(issubclass(each, keras.Layer) for each in registered.values())
