"""Every engine gives TensorFlow's results from a model's own weights, and says when it cannot."""

import json
import logging
import os
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf.batching.packing import Shapes
from bert_tf.batching.sequences import AbandonedError, SequenceList, limiting_work
from bert_tf.runtime.runner import EngineRunner
from tests.support import ROOT
from tests.toy_models import random_texts

ENGINES = ("onnxruntime", "openvino")
TEXTS = [*random_texts(40, 30), "", *random_texts(2, 300, seed=1)]
INPUTS = {
    "pretrained": [f"{text[:40]} [MASK] {text[40:]}" for text in TEXTS],
    "pairs": list(zip(TEXTS, TEXTS[::-1], strict=True)),
    "topics": TEXTS,
    "regressor": TEXTS,
    "tagger": TEXTS,
    "reader": [("What?", text) for text in TEXTS],
}
PUBLISHED = ROOT / "tests/data/transformers"


def logits(model, inputs):
    """All that the model gives for the inputs, before it is decoded."""
    task = model._model.task
    sequences = task.encode([task.example_of(each, "") for each in inputs]).sequences
    found = [each["logits"] for each in model._model.runner().run(sequences)]
    return np.concatenate([each[each > -1e8] for each in found])


@pytest.fixture(scope="module")
def in_tensorflow(toy):
    return {kind: bert_tf.load(toy(kind), engine="tensorflow") for kind in INPUTS}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", INPUTS)
def test_each_head_gives_tensorflows_logits(kind, engine, toy, in_tensorflow):
    model = bert_tf.load(toy(kind), engine=engine)
    assert model.engine == engine
    expected = logits(in_tensorflow[kind], INPUTS[kind])
    np.testing.assert_allclose(logits(model, INPUTS[kind]), expected, atol=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_each_pooling_gives_tensorflows_vectors(engine, toy, tmp_path):
    folder = shutil.copytree(toy("pretrained"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens"]
    pooling = {"pooling": modes, "include_prompt": False, "normalize": True}
    config["bert_tf_inputs"] = {"embedding": pooling, "long_text": "whole"}
    (folder / "config.json").write_text(json.dumps(config))
    model, reference = (bert_tf.load(folder, engine=each) for each in (engine, "tensorflow"))
    assert model.embed("a").shape == (4 * 32,)
    for options in ({}, {"prompt": "the river: "}, {"pooling": "cls"}):
        np.testing.assert_allclose(
            model.embed(TEXTS, **options), reference.embed(TEXTS, **options), atol=1e-4
        )


@pytest.mark.parametrize("kind", INPUTS)
def test_int8_is_near_float32_and_the_same_alone_as_in_a_batch(kind, loaded, toy):
    model, inputs = bert_tf.load(toy(kind), precision="int8"), INPUTS[kind][:12]
    together, exact = logits(model, inputs), logits(loaded(kind), inputs)
    assert 1e-4 < np.abs(together - exact).max() < 0.1 * np.abs(exact).max()
    alone = np.concatenate([logits(model, [each]) for each in inputs if each])
    # A last bit's difference in attention may round a number to the next step.
    assert np.median(np.abs(alone - together)) < 1e-5


def test_int8_runs_a_large_call_side_by_side_and_stops_when_nobody_waits(toy, monkeypatch):
    monkeypatch.setattr("bert_tf.runtime.runner.usable_cores", lambda: 2)
    model, texts = bert_tf.load(toy("pretrained"), precision="int8"), random_texts(200, 30)
    alone = np.array([model.embed(text) for text in texts])
    assert np.median(np.abs(model.embed(texts) - alone).max(axis=1)) < 1e-5

    caller = threading.current_thread()

    def only_the_caller_waits():
        return threading.current_thread() is caller

    with limiting_work(10**9, only_the_caller_waits), pytest.raises(AbandonedError):
        model.embed(texts)


def test_no_batch_pads_many_short_texts_to_a_long_one(loaded):
    model, sequences = loaded("topics"), SequenceList(loaded("topics").tokenizer.vocabulary)
    for number, length in enumerate([500] + [1] * 400):
        sequences.add(number, [[5] * length])
    runner, sequences = EngineRunner(model._model.task, None), sequences.finish()
    batches = runner.batches(sequences, None)
    assert sorted(np.concatenate(batches)) == list(range(401))
    assert max(sequences.take(each)["input_ids"].size for each in batches) <= 512
    flat = model._model.task.pack(sequences.take(batches[0]), Shapes(flat=True))
    assert flat["input_mask"].all()


@pytest.mark.parametrize("engine", ENGINES)
def test_threads_may_share_a_model(engine, toy):
    model = bert_tf.load(toy("pretrained"), engine=engine)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model.embed, TEXTS))
    np.testing.assert_array_equal(together, list(map(model.embed, TEXTS)))


def test_a_model_can_be_pickled_for_another_process(toy):
    model = bert_tf.load(toy("topics"))
    expected = model.classify("the river")
    assert pickle.loads(pickle.dumps(model)).classify("the river") == expected


@pytest.mark.parametrize(
    "options, engine",
    [({}, "tensorflow"), ({"engine": "openvino"}, "openvino"), ({"precision": "int8"}, ENGINES[0])],
)
def test_it_sees_each_change_that_fit_makes(options, engine, toy, tmp_path):
    model = bert_tf.load(toy("regressor"), **options)
    scores, waiting = [model.classify("the river").score], model.classify(iter(["the river"]))
    model.keras_model.compile(keras.optimizers.SGD(1e-3), "mse", run_eagerly=True)
    for _ in range(2):
        model.keras_model.fit({"input_ids": np.array([[2, 50, 3]])}, np.array([9.0]), verbose=0)
        scores.append(model.classify("the river").score)
    assert model.engine == engine and np.abs(np.diff(scores)).min() > 0.01
    assert next(waiting).score == scores[-1]
    again = bert_tf.load(model.save(tmp_path), **options)
    assert again.classify("the river").score == pytest.approx(scores[-1], abs=1e-4)


def test_int8_is_scored_without_a_loss_and_saved_without_rounding(loaded, toy, tmp_path):
    rows = [{"text": text, "label": n / 10} for n, text in enumerate(TEXTS[:20]) if text.strip()]
    model = bert_tf.load(toy("regressor"), precision="int8")
    exact, rough = loaded("regressor").evaluate(rows), model.evaluate(rows)
    assert exact.keys() - rough.keys() == {"loss", "eval_loss"}
    assert 0 < abs(exact["eval_pearson"] - rough["eval_pearson"]) < 0.1
    saved, source = (
        each / "model.safetensors" for each in (model.save(tmp_path), toy("regressor"))
    )
    assert saved.read_bytes() == source.read_bytes()
    with pytest.raises(bert_tf.UserError, match="losses, which only TensorFlow"):
        bert_tf.load(toy("pretrained"), precision="int8").evaluate([{"text": "a b c"}])


@pytest.mark.parametrize(
    "precision, fingerprint",
    [
        ("float32", "bf8af9dc3352a2f1"),
        ("bfloat16", "367cc0733f45dfec"),
        ("int8", "57b27d3782127a39"),
    ],
)
def test_stored_vectors_keep_their_name_on_any_engine(precision, fingerprint, toy):
    for engine in ["auto"] if precision == "int8" else ["auto", "tensorflow"]:
        model = bert_tf.load(toy("pretrained"), precision=precision, engine=engine)._model
        assert model.runners.fingerprint(model.embedder()) == fingerprint


def test_a_missing_engine_is_an_error_by_name_and_else_a_log_line(toy, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "bert_tf")
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(bert_tf.UserError, match="openvino.* needs more: pip install openvino"):
        bert_tf.load("no/such-model", engine="openvino")
    assert bert_tf.load(toy("topics"), precision="bfloat16").engine == "tensorflow"
    assert "a faster engine is missing (pip install openvino)" in caplog.text
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert bert_tf.load(toy("topics")).engine == "tensorflow"
    with pytest.raises(bert_tf.UserError, match="int8.* needs more: pip install onnx$"):
        bert_tf.load(toy("topics"), precision="int8")


def test_an_engine_that_cannot_run_a_model_is_an_error_by_name(toy, caplog):
    caplog.set_level(logging.INFO, "bert_tf")
    assert bert_tf.load(PUBLISHED / "EncoderDecoderModel").engine == "tensorflow"
    assert "since no other engine runs a model for" in caplog.text
    for folder, options, message in [
        (PUBLISHED / "EncoderDecoderModel", {"engine": "onnxruntime"}, "Only TensorFlow runs"),
        (PUBLISHED / "EncoderDecoderModel", {"precision": "int8"}, "Leave out .*precision"),
        (toy("topics"), {"engine": "tensorflow", "precision": "int8"}, "cannot compute in int8"),
        (toy("topics"), {"engine": "onnxruntime", "precision": "bfloat16"}, "cannot compute in"),
        (ROOT / "tests/data/early-int8", {"engine": "tensorflow"}, "cannot run .* an ONNX export"),
    ]:
        with pytest.raises(bert_tf.UserError, match=message):
            bert_tf.load(folder, **options)


def test_on_a_gpu_tensorflow_predicts_unless_told_otherwise(toy, monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    assert bert_tf.load(toy("topics")).engine == "tensorflow"
    assert bert_tf.load(toy("topics"), engine="onnxruntime").engine == "onnxruntime"
    assert bert_tf.load(toy("topics"), precision="int8").engine == "onnxruntime"


def test_predicting_imports_no_tensorflow_and_no_telemetry(toy, tmp_path):
    (tmp_path / "texts.txt").write_text("the river\nthe bread\n")
    # The real client is kept out of reach, so that even a failing test sends nothing.
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('Telemetry was imported.')")
    script = f"""
import os, sys
def check_switch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        assert os.environ.get("ORT_DISABLE_TELEMETRY") == "1"
        seen.append(arguments[0])
seen = []
sys.addaudithook(check_switch)

import bert_tf
from bert_tf.cli.main import main
for engine in {ENGINES}:
    flags = ["--model={toy("topics")}", "--engine=" + engine]
    assert main(["predict", *flags, "--input_file=texts.txt"]) == 0
    assert main(["search", *flags, "--corpus=texts.txt", "--query=a", "--vectors_file=v.npy"]) == 0
model = bert_tf.load("{toy("pretrained")}")
model.fill_mask("the [MASK]"), model.save("saved")
assert seen and not {{"tensorflow", "keras"}} & sys.modules.keys()
"""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "ORT_DISABLE_TELEMETRY": "unset"}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
