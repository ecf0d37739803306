"""A task that the package has never heard of, in one file: it counts a text's words."""

import dataclasses
import json
import random

import numpy as np
import pytest
import safetensors.numpy

import bert_tf
from bert_tf.checkpoints import names
from bert_tf.families.family import output_layer
from bert_tf.formats.records import read_table
from bert_tf.formats.sources import Examples
from bert_tf.formats.table import TableOptions
from bert_tf.layers.base import INFERENCE
from bert_tf.layers.models import TaskModel
from bert_tf.objectives.supervised import SquaredError
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded
from bert_tf.reports.review import Evaluator
from bert_tf.tasks import registry
from bert_tf.tasks.options import FineTuningOptions
from bert_tf.tasks.task import Task
from bert_tf.tasks.training import FineTuning
from bert_tf.training.options import EvaluationOptions
from tests.support import read_results
from tests.toy_models import ONE_LAYER


@dataclasses.dataclass
class Count:
    words: float


class Counter(TaskModel):
    def build_layers(self):
        super().build_layers()
        self.counter = self.part(bert_tf.ClassificationHead, "counter", num_labels=1)

    def call(self, inputs, mode=INFERENCE):
        return self.counter(self.encoder(inputs, mode=mode)["pooled_output"])


class MeanLoss(Evaluator):
    metric = "eval_loss"

    def score(self, encoded, predictions, batch_size):
        return Evaluation({"eval_loss": np.mean([each["loss"] for each in predictions.outputs])})


class CountTask(Task):
    method, title = "count", "counting words"
    head = names.Head(("BertForCounting",), output_layer("counter/", "counter"))
    objectives = [SquaredError()]

    def encode(self, examples, title=None):
        windows, truncated = self.windows([(text,) for text in examples], title)
        counts = np.float32([len(text.split()) for text in examples])
        return Encoded(examples, windows.finish(counts[windows.example_index]), truncated)

    def build_model(self, dtype, skip_init=False):
        return Counter(self.config, dtype=dtype, skip_init=skip_init)

    def decode(self, example, details, outputs):
        return Count(outputs[0]["logits"].item())


class CountTraining(FineTuning):
    task_class, run_options, evaluation_options = CountTask, FineTuningOptions, EvaluationOptions
    name, command, summary = "count", "run_counting", "Count words."
    evaluator = MeanLoss

    def read(self, task, sources, options):
        def first_column(source, role):
            return Examples(source, read_table(source, TableOptions(), labelled=False).column(0))

        return task, sources.read(first_column)

    def texts_of(self, example):
        return (example,)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "TRAININGS", [*registry.TRAININGS, CountTraining()])


def test_it_trains_saves_loads_and_predicts(run, tmp_path):
    rng = random.Random(0)
    rows = [{"text": " ".join(["the"] * rng.randint(1, 3))} for _ in range(100)]
    options = {"num_train_steps": 120, "learning_rate": 2e-3, "precision": "float32"}
    model = bert_tf.train("count", rows, dev=rows, eval_every_steps=0, **ONE_LAYER, **options)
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
