"""A task that the package has never heard of: it counts a text's words."""

import dataclasses
import json
import random

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import bert_tf
from bert_tf.batching import packing
from bert_tf.batching.windows import make_windows
from bert_tf.checkpoints import names
from bert_tf.formats.records import read_table
from bert_tf.formats.sources import Examples
from bert_tf.formats.table import TableOptions
from bert_tf.layers.base import BertLayer
from bert_tf.layers.encoder import model_inputs
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded
from bert_tf.tasks import registry
from bert_tf.tasks.bridge import FineTuningTask
from tests.support import MODEL, read_results


@dataclasses.dataclass
class Count:
    words: float


class Counter(BertLayer):
    def build_layers(self):
        self.encoder = self.part(bert_tf.BertEncoder, "bert")
        self.counter = self.part(bert_tf.ClassificationHead, "counter", num_labels=1)

    def call(self, inputs, seed=None):
        pooled = self.encoder(inputs, training=seed is not None, seed=seed)["pooled_output"]
        return self.counter(pooled)[:, 0]


class CountTask(FineTuningTask):
    name = method = "count"
    title = summary = "counting words"
    command = "run_counting"
    head = names.Head(("BertForCounting",), names.output_names("counter", "counter/", "counter"))
    metric = "eval_loss"

    def read(self, source, role, options):
        return Examples(source, read_table(source, TableOptions(), labelled=False).column(0))

    def texts_of(self, example):
        return (example,)

    def encode(self, examples, source=None):
        texts = [(text,) for text in examples]
        windows, _ = make_windows(texts, self.tokenizer, 32, "truncate", source)
        counts = np.float32([len(text.split()) for text in examples])
        return Encoded(examples, windows.finish(counts), details=examples)

    def build_model(self, dtype):
        return Counter(self.config, dtype=dtype)

    def pack(self, examples, shapes):
        targets, weights = examples["targets"], np.ones_like(examples["targets"])
        return {**packing.pack(examples, shapes), "targets": targets, "example_weights": weights}

    def outputs(self, model, batch, seed):
        counts = model(model_inputs(batch), seed=seed)
        return {"logits": counts, "loss": tf.square(counts - batch["targets"])}

    def decode(self, example, details, outputs):
        return Count(float(outputs[0]["logits"][0]))

    def score(self, encoded, predictions, batch_size):
        return Evaluation({"eval_loss": np.mean([each["loss"] for each in predictions.outputs])})


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "TASKS", [*registry.TASKS, CountTask])


def test_it_trains_saves_loads_and_predicts(run, tmp_path):
    rng = random.Random(0)
    rows = [{"text": " ".join(["the"] * rng.randint(1, 3))} for _ in range(100)]
    options = {"num_train_steps": 120, "learning_rate": 2e-3, "precision": "float32"}
    model = bert_tf.train("count", rows, dev=rows, **MODEL, **options)
    assert model.scores["eval_loss"] < 0.05
    model.save(tmp_path / "counter")
    assert "counter.weight" in safetensors.numpy.load_file(tmp_path / "counter/model.safetensors")

    loaded = bert_tf.load(tmp_path / "counter")
    assert loaded.task == "count" and loaded.evaluate(rows) == model.evaluate(rows)
    assert [round(each.words) for each in loaded.predict(["the", "the the the"])] == [1, 3]
    assert loaded.embed("the").shape == (32,)

    (tmp_path / "texts.txt").write_text("text\nthe the\n")
    flags = {"model": tmp_path / "counter", "input_file": tmp_path / "texts.txt"}
    run("predict", {**flags, "output_file": tmp_path / "out"})
    assert round(json.loads((tmp_path / "out").read_text())["words"]) == 2
    flags = {"init_checkpoint": tmp_path / "counter", "dev_file": tmp_path / "texts.txt"}
    run("run_counting", {**flags, "output_dir": tmp_path / "scored"})
    assert read_results(tmp_path / "scored/eval_results.txt")["eval_loss"] < 0.05

    with pytest.raises(bert_tf.UserError, match="counting words cannot be exported as a graph"):
        loaded.export(tmp_path / "graph", format="onnx")
    assert loaded.export(tmp_path / "google", format="google").largest_difference == 0
