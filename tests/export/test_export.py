import json
import subprocess
import sys

import numpy as np
import pytest

import bert_tf
from bert_tf.base import files
from bert_tf.onnx_graphs import parts
from tests.support import MODEL, ORACLE, read_checkpoint

TEXT, OTHER = "The pilot leaves the harbour at five.", "Who leaves?"
# It has no bert_tf, and loads the SavedModel from ids before it imports tensorflow_text.
FRESH_PROCESS = """if True:
    import json, sys
    sys.modules["bert_tf"] = None
    import numpy as np, onnxruntime, tensorflow as tf
    jobs, found = json.load(sys.stdin), []
    for folder, inputs, output in jobs:
        if "onnx" in folder:
            session = onnxruntime.InferenceSession(folder + "/model.onnx")
            values = session.run([output], {k: np.array(v) for k, v in inputs.items()})[0]
        else:
            if "input_ids" not in inputs:
                import tensorflow_text
            model = tf.saved_model.load(folder)
            serve = model.signatures["serving_default"]
            values = serve(**{k: tf.constant(v) for k, v in inputs.items()})[output].numpy()
        found.append(values[0].tolist())
    print(json.dumps(found))
"""


def for_onnx(inputs):
    names = ("input_ids", "attention_mask", "token_type_ids")
    return dict(zip(names, inputs.values(), strict=True))


def as_ids(model, *texts):
    ids, segments = [model.tokenizer.vocabulary.cls_id], [0]
    for number, text in enumerate(texts):
        ids += [*model.tokenizer.encode(text), model.tokenizer.vocabulary.sep_id]
        segments += [number] * (len(ids) - len(segments))
    inputs = {"input_ids": ids, "input_mask": [1] * len(ids), "segment_ids": segments}
    return {name: [[*row, 0, 0]] for name, row in inputs.items()}


def test_a_fresh_process_gets_the_sources_probabilities(loaded, run, tmp_path, toy):
    def export(kind, format, **flags):
        folder = tmp_path / f"{kind}-{format}-{len(flags)}"
        flags |= {"model": toy(kind), "format": format, "output_dir": folder}
        assert "differ from the source's by at most" in run("export", flags)
        return str(folder)

    pairs, tagger, reader = map(loaded, ("pairs", "tagger", "reader"))
    reading = as_ids(reader, OTHER, TEXT)
    jobs = [
        (export("pairs", "saved_model", inputs="ids"), as_ids(pairs, TEXT, OTHER), "probabilities"),
        (export("pairs", "onnx"), for_onnx(as_ids(pairs, TEXT, OTHER)), "probabilities"),
        (export("pairs", "saved_model"), {"text": [TEXT], "text_pair": [OTHER]}, "probabilities"),
        (export("tagger", "onnx"), for_onnx(as_ids(tagger, "the pilot")), "probabilities"),
        (export("tagger", "saved_model"), {"text": ["the pilot"]}, "probabilities"),
        (export("reader", "onnx"), for_onnx(reading), "start_logits"),
        (export("reader", "saved_model"), {"question": [OTHER], "context": [TEXT]}, "score"),
    ]
    command = [sys.executable, "-I", "-c", FRESH_PROCESS]
    found = json.loads(subprocess.check_output(command, input=json.dumps(jobs), text=True))

    expected = list(pairs.classify((TEXT, OTHER)).probabilities.values())
    np.testing.assert_allclose(found[:3], [expected] * 3, atol=1e-4)
    expected = [word.score for word in tagger.tag("the pilot").words]
    np.testing.assert_allclose(np.max([found[3][1:3], found[4]], -1), [expected] * 2, atol=1e-4)
    logits = reader.keras_model({name: np.array(rows) for name, rows in reading.items()})
    np.testing.assert_allclose(found[5][:-2], logits["start_logits"][0, :-2], atol=1e-4)
    assert found[6] == pytest.approx(reader.answer(OTHER, TEXT).score, abs=1e-4)


def test_embeddings_from_text_into_a_remote_folder(loaded, run, tmp_path, toy):
    import tensorflow as tf

    run("export", {"model": toy("pretrained"), "output_dir": "ram://serving/1"})
    folder = files.named_path("ram://serving/1")
    for path in files.files_in(folder):
        with files.atomic_file(tmp_path / files.name_in(folder, path)) as draft:
            path.download(draft)
    model = tf.saved_model.load(tmp_path)
    found = model.signatures["serving_default"](text=tf.constant([TEXT, ""]))["mean_embedding"]
    np.testing.assert_allclose(found, loaded("pretrained").embed([TEXT, ""]), atol=1e-4)


def test_int8_is_smaller_and_close(run, tmp_path, toy):
    for quantize in ("none", "int8"):
        flags = {"model": toy("topics"), "format": "onnx", "quantize": quantize}
        said = run("export", {**flags, "output_dir": tmp_path / quantize})
    assert 1e-4 < float(said.split("at most ")[1].split(".\n")[0]) < 0.1
    full, small = ((tmp_path / name / "model.onnx").stat().st_size for name in ("none", "int8"))
    assert small < full / 2


def test_a_wrong_export_is_not_kept(monkeypatch, refusal, tmp_path, toy):
    monkeypatch.setitem(parts._ACTIVATIONS, "gelu_tanh", ("Relu", {}))
    flags = {"model": toy("topics"), "format": "onnx", "output_dir": tmp_path / "out"}
    assert "differs from its source" in refusal("export", flags)
    assert list(tmp_path.iterdir()) == []


def test_refusals(monkeypatch, refusal, tmp_path, toy):
    flags = {"model": toy("topics"), "output_dir": tmp_path}
    assert "needs --format=onnx" in refusal("export", {**flags, "quantize": "int8"})
    (tmp_path / "mine").touch()
    assert "is not empty" in refusal("export", flags)


@pytest.mark.parametrize(
    "prefix", ["trained/bert_model.ckpt", "classifier/model.ckpt", "reader/model.ckpt"]
)
def test_google_to_hugging_face_and_back_changes_no_weight(prefix, run, tmp_path):
    flags = {**MODEL, "model": ORACLE / prefix, "format": "huggingface"}
    run("export", {**flags, "output_dir": tmp_path / "hf"})
    run("export", {"model": tmp_path / "hf", "format": "google", "output_dir": tmp_path / "back"})
    before, after = map(read_checkpoint, (ORACLE / prefix, tmp_path / "back/bert_model.ckpt"))
    before = {name: array for name, array in before.items() if "/adam_" not in name}
    assert {n: w.tobytes() for n, w in after.items()} == {n: w.tobytes() for n, w in before.items()}


def test_a_taggers_labels_and_length_survive_googles_format(loaded, run, tmp_path, toy):
    run("export", {"model": toy("tagger"), "format": "google", "output_dir": tmp_path})
    assert bert_tf.load(tmp_path).tag(TEXT * 4) == loaded("tagger").tag(TEXT * 4)
