"""`bert_tf.train`, and what the model that it returns can do."""

import csv
import json
import math
import signal

import numpy as np
import pandas
import polars
import pytest

import bert_tf
from bert_tf import UserError
from bert_tf.formats.sources import as_rows_or_paths
from bert_tf.formats.squad import read_questions
from tests.support import INPUTS, MODEL, ORACLE, assert_same_bits, read_results
from tests.toy_models import ONE_LAYER

SHORT = {**ONE_LAYER, "num_train_steps": 3, "train_batch_size": 4, "precision": "float32"}
with (INPUTS / "reviews.csv").open(encoding="utf-8", newline="") as file:
    REVIEWS = list(csv.DictReader(file))
SENTENCES = [
    {"tokens": ["the", "pilot", "leaves"], "tags": ["O", "B-PER", "O"]},
    {"tokens": ["the", "harbour", "town", "opens"], "tags": ["O", "B-LOC", "I-LOC", "O"]},
] * 5
ARTICLES = json.loads((ORACLE / "squad.json").read_text("utf-8"))["data"]
QUESTIONS = [
    {"context": paragraph["context"], **question}
    for article in ARTICLES
    for paragraph in article["paragraphs"]
    for question in paragraph["qas"]
]
READER = {"version_2_with_negative": True, "doc_stride": 24, "max_query_length": 16}
DOCUMENTS = [{"text": line} for line in (ORACLE / "corpus.txt").read_text("utf-8").split("\n\n")]


class Dataset(list):
    """What we rely on in a Hugging Face dataset: it yields rows, and its features name classes."""

    def __init__(self, rows, **features):
        super().__init__(rows)
        self.features = features

    def with_format(self, name):
        return self


class Feature:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@pytest.fixture(scope="module")
def classifier():
    table = pandas.DataFrame(REVIEWS).set_axis(["remark", "verdict"], axis=1)
    table["label"] = ["x", "y"] * 4
    options = {**SHORT, **MODEL, "init_checkpoint": ORACLE / "init", "eval_every_steps": 2}
    return bert_tf.train("classify", table, label_column="verdict", **options), table


@pytest.mark.parametrize(
    "task, command, flags, rows",
    [
        ("classify", "run_classifier", {"train_file": INPUTS / "reviews.csv"}, REVIEWS),
        ("tag", "run_tagging", {"train_file": "sentences.jsonl"}, SENTENCES),
        ("answer", "run_squad", {"train_file": ORACLE / "squad.json", **READER}, QUESTIONS),
        ("pretrain", "run_pretraining", {"input_file": ORACLE / "records.tfrecord"}, None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_function_and_the_command_give_the_same_bits(
    task, command, flags, rows, monkeypatch, run, tmp_path
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sentences.jsonl").write_text("".join(json.dumps(s) + "\n" for s in SENTENCES))
    (data_flag, path), *others = flags.items()
    dev_flag = "dev_file" if rows else "eval_file"
    options = {**SHORT, **dict(others), "learning_rate": 1e-3}
    if task != "classify":  # One task shows that both choose the same steps to evaluate at.
        options["eval_every_steps"] = 0
    in_shell = {**options, data_flag: path, dev_flag: path, "do_train": True, "do_eval": True}
    run(command, {**in_shell, "output_dir": "command"})
    data = pandas.DataFrame(rows) if rows else path
    model = bert_tf.train(task, data, dev=data, output_dir="function", **options)

    assert_same_bits("command/model.ckpt-3", "function/model.ckpt-3")
    assert model.scores == read_results(tmp_path / "command/eval_results.txt")
    assert model.evaluate(path) == model.evaluate(data) == model.scores
    saved = model.save("saved")
    assert {path.name: path.read_bytes() for path in saved.iterdir()} == {
        path.name: path.read_bytes() for path in (tmp_path / "command/model").iterdir()
    }


def test_every_kind_of_table_gives_the_same_rows():
    numbered = [{**row, "label": ["bad", "good"].index(row["label"])} for row in REVIEWS]
    for table in (
        iter(REVIEWS),
        pandas.DataFrame(REVIEWS, index=range(80, 0, -10)).astype({"label": "category"}),
        polars.DataFrame(REVIEWS),
        {name: np.array([row[name] for row in REVIEWS]) for name in REVIEWS[0]},
        Dataset(numbered, label=Feature(names=["bad", "good"])),
    ):
        assert as_rows_or_paths(table, "data").records == REVIEWS
    tags = Feature(feature=Feature(names=["O", "B-PER"]))
    tagged = Dataset([{"tokens": ["Ada", "left"], "ner_tags": [1, 0]}], ner_tags=tags)
    assert as_rows_or_paths(tagged, "data").records[0]["ner_tags"] == ["B-PER", "O"]


def test_a_frame_with_a_column_named_features_is_no_dataset():
    frame = pandas.DataFrame({"text": ["Tea."], "features": [1]})
    assert as_rows_or_paths(frame, "data").records == [{"text": "Tea.", "features": 1}]


def test_a_datasets_class_numbers_keep_their_meaning():
    numbered = [{**row, "label": ["good", "bad"].index(row["label"])} for row in REVIEWS]
    dataset = Dataset(numbered, label=Feature(names=["good", "bad"]))
    model = bert_tf.train("classify", dataset, dev=dataset, eval_every_steps=0, **SHORT)
    assert model.labels == ("good", "bad") and model.evaluate(numbered) == model.scores


def test_an_answer_without_its_start_is_found_as_a_whole_word():
    rows = [
        {"question": "Who?", "context": "Adam met Ada.", "answer": "Ada"},
        {"question": "哪里?", "context": "他在河边。", "answer": "河边"},
    ]
    found = read_questions(as_rows_or_paths(rows, "data"), training=True, with_negative=False)
    assert [question.span for question in found.items] == [(9, 12), (2, 4)]


def test_answers_may_come_in_any_usual_shape(loaded):
    context, question = "The pilot leaves at five.", "Who leaves?"
    answer = loaded("reader").answer(question, context).text
    for given in (
        {"answer": answer},
        {"answers": [answer]},
        {"answers": {"text": [answer], "answer_start": [context.index(answer)]}},
        {"answers": [{"text": answer, "answer_start": context.index(answer)}]},
    ):
        rows = [{"question": question, "context": context, **given}]
        assert loaded("reader").evaluate(rows)["eval_exact_match"] == 1
    rows = [{"question": question, "context": context, "answer": "other words"}]
    assert loaded("reader").evaluate(rows)["eval_exact_match"] == 0


def test_a_model_remembers_its_columns(classifier, tmp_path):
    model, table = classifier
    assert model.labels == ("bad", "good") and "labels bad, good; eval_accuracy" in repr(model)
    scores = bert_tf.load(model.save(tmp_path)).evaluate(table)
    assert scores == model.evaluate(table) and scores.keys() == model.scores.keys()
    predicted = [result.label for result in model.classify(table["remark"])]
    assert scores["eval_accuracy"] == np.mean(table["verdict"] == predicted)


def test_an_interrupted_call_resumes_to_the_same_bits(monkeypatch, tmp_path):
    from bert_tf.training.callbacks import LogMetrics

    options = {**SHORT, "dev_fraction": 0}
    bert_tf.train("classify", REVIEWS, output_dir=tmp_path / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LogMetrics, "on_updates", lambda *_: signal.raise_signal(signal.SIGINT))
        bert_tf.train("classify", REVIEWS, output_dir=tmp_path / "split", **options)
    assert (tmp_path / "split/model.ckpt-1.index").exists()
    with pytest.raises(UserError, match="other data.*another `output_dir`"):
        bert_tf.train("classify", REVIEWS[1:], output_dir=tmp_path / "split", **options)
    bert_tf.train("classify", REVIEWS, test=REVIEWS, output_dir=tmp_path / "split", **options)
    assert_same_bits(tmp_path / "whole/model.ckpt-3", tmp_path / "split/model.ckpt-3")
    assert np.loadtxt(tmp_path / "split/test_results.tsv").shape == (8, 2)
    assert "# --train_file was 8 rows in memory." in (tmp_path / "whole/run.flags").read_text()


def test_from_texts_to_a_classifier_without_files(loaded, tmp_path):
    lines = [{"text": line} for row in DOCUMENTS for line in row["text"].splitlines()]
    model = bert_tf.train("pretrain", lines, nsp_weight=0, num_warmup_steps=1, **SHORT)
    assert 0 < model.scores["masked_lm_loss"] < 7 and "next_sentence_loss" not in model.scores
    assert model.evaluate(lines[:9]).keys() == model.scores.keys()

    options = {**SHORT, "learning_rate": 0, "output_dir": tmp_path, "dev_fraction": 0}
    for _ in ("start", "resume"):
        tuned = bert_tf.train("classify", REVIEWS, init_checkpoint=model, **options)
        np.testing.assert_array_equal(tuned.embed("Tea."), model.embed("Tea."))
    with pytest.raises(UserError, match="started from another model"):
        bert_tf.train("classify", REVIEWS, init_checkpoint=loaded("pretrained"), **options)


def test_weights_that_the_user_trains_are_saved_and_exported(tmp_path, toy):
    import keras

    model = bert_tf.load(toy("tagger"))
    model.save(tmp_path / "model")
    before = model.embed("the pilot")
    ids = keras.Input((None,), dtype="int32")
    own = keras.Model(ids, model.encoder({"input_ids": ids})["pooled_output"])
    own.compile(keras.optimizers.SGD(1.0), "mse")
    own.fit(np.array([[2, 50, 60, 3]]), np.ones((1, 32)), verbose=0)
    assert np.abs(model.embed("the pilot") - before).max() > 0.01

    model.save(tmp_path / "model")
    model.export(tmp_path / "google", format="google")
    assert model.export(tmp_path / "onnx", format="onnx").largest_difference < 1e-4
    for folder in ("model", "google"):
        again = bert_tf.load(tmp_path / folder, engine=model.engine)
        assert again.tag("the pilot") == model.tag("the pilot")
        np.testing.assert_equal(again.keras_model.get_weights(), model.keras_model.get_weights())


def test_a_changed_models_card_loses_its_scores(classifier, tmp_path):
    model = bert_tf.load(classifier[0].save(tmp_path))
    assert "## Scores" in (tmp_path / "README.md").read_text()
    model.keras_model.classifier.bias.assign([1, 2])
    model.save(tmp_path)
    card = (tmp_path / "README.md").read_text()
    assert "## Scores" not in card and "have been changed" in card


def test_saving_spares_other_files(classifier, tmp_path):
    (tmp_path / "README.md").write_text("Mine.")
    with pytest.raises(UserError, match="holds README.md"):
        classifier[0].save(tmp_path)
    assert (tmp_path / "README.md").read_text() == "Mine."
    (tmp_path / "run.flags").touch()
    with pytest.raises(UserError, match="belongs to a training run"):
        classifier[0].save(tmp_path / "model")


def changed(rows, number, **values):
    return [{**row, **values} if index == number else row for index, row in enumerate(rows)]


@pytest.mark.parametrize(
    "task, data, options, message",
    [
        ("classification", REVIEWS, {}, "`task` must be one of .*'classify', 'tag'"),
        ("classify", REVIEWS, {"learning_rat": 1}, "`learning_rat`. Did you mean `learning_rate`"),
        ("classify", REVIEWS, {"doc_stride": 1}, "no argument `doc_stride`"),
        ("classify", REVIEWS, {"learning_rate": "1e-3"}, "`learning_rate` must be a number"),
        ("classify", REVIEWS, {"train_batch_size": 0}, "`train_batch_size` must be at least 1"),
        ("classify", REVIEWS, {"long_text": "all"}, "`long_text` must be one of whole"),
        ("classify", REVIEWS, {"shuffle": "false"}, "`shuffle` must be True or False"),
        ("classify", REVIEWS, {"early_stopping_patience": 1}, "needs `eval_every_steps`"),
        ("classify", REVIEWS, {"train_file": "a.csv"}, "are the same"),
        ("classify", REVIEWS, {"test": REVIEWS}, "Give `output_dir`"),
        ("classify", None, {}, "Give `data`"),
        ("classify", [], {}, "`data` has no rows"),
        ("classify", pandas.DataFrame(REVIEWS)[:0], {}, "`data` has no rows"),
        ("classify", [("text", "label")], {}, "row 0: a row must be a dict"),
        ("pretrain", ["A long text. " * 99], {}, "row 0: a row must be a dict"),
        ("classify", [{"id": n, "text": "A b."} for n in range(9)], {}, "Give `label_column`"),
        ("classify", REVIEWS, {"epochs": 1}, "Did you mean `num_train_epochs`"),
        ("answer", [{"question": "?", "context": "A."}], READER, "row 0 has no column 'answer'"),
        ("classify", 7, {}, "`data` must be a path, a list of dicts"),
        ("classify", {"train": Dataset(REVIEWS)}, {}, "holds the splits 'train'"),
        ("classify", "missing.csv", {}, "`data`: no file matches missing.csv"),
        ("classify", ["a.csv", "b.csv"], {}, "`data` must be a path"),
        ("classify", pandas.DataFrame(REVIEWS)[["text"]], {}, r"holds the label.* 0 \(text\)"),
        ("classify", pandas.DataFrame(REVIEWS)[["text", "text", "label"]], {}, "'text' twice"),
        ("classify", REVIEWS, {"label_column": "topic"}, "`label_column`: `data` has no column"),
        ("classify", changed(REVIEWS, 3, text=None), {}, "row 3: the column 'text' has no value"),
        ("classify", changed(REVIEWS, 3, text=b"x"), {}, "row 3: the column 'text' holds b'x'"),
        ("classify", changed(REVIEWS, 2, label=math.nan), {}, "row 2: the column 'label' has no"),
        ("classify", changed(REVIEWS, 2, label=pandas.NA), {}, "row 2: the column 'label' has no"),
        ("classify", REVIEWS, {"dev": changed(REVIEWS, 1, label="--x")}, "`dev`, row 1: .*'--x'"),
        ("tag", changed(SENTENCES, 4, tokens=["a", None, "b"]), {}, "row 4: word 1 has no value"),
        ("tag", changed(SENTENCES, 4, tags=["O", None, "O"]), {}, "row 4: the tag is missing"),
        ("tag", changed(SENTENCES, 4, tags=None), {}, "row 4: the tags have no value"),
        ("answer", changed(QUESTIONS, 1, context=None), READER, "row 1: the column 'context'"),
        ("answer", changed(QUESTIONS, 0, answers=None), READER, "row 0: the answer has no value"),
        ("pretrain", changed(DOCUMENTS, 1, text=None), {}, "row 1: the column 'text' has no"),
        ("pretrain", [{"body": "Tea."}], {}, "no column 'text', only body"),
        ("pretrain", DOCUMENTS[:2], {}, "too few to hold any out.* Give `dev`"),
        ("pretrain", ORACLE / "records.tfrecord", {"vocab_file": None}, "Give `vocab_file`"),
    ],
)
def test_bad_input_is_named_before_training(task, data, options, message, monkeypatch):
    monkeypatch.delattr("bert_tf.training.trainer.Trainer")
    with pytest.raises(UserError, match=message):
        bert_tf.train(task, data, **{**SHORT, **options})
