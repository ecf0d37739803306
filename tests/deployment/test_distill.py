"""Distilling each kind of teacher."""

import dataclasses
import shutil

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf import UserError
from bert_tf.checkpoints import hugging_face
from bert_tf.commands.distill import DistillOptions, read_unlabelled
from bert_tf.objectives.distillation import Distillation
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.defaults import fit_student
from bert_tf.tasks.embed.task import EmbedTask
from tests.support import (
    TRANSFORMERS,
    assert_same_bits,
    read_checkpoint,
    read_metrics,
    read_results,
)
from tests.toy_models import random_texts

TEXTS = [text for text in random_texts(120, 6) if text.strip()]
SINGLES = [{"text": text} for text in TEXTS]
PAIRS = [{"text": a, "text_pair": b} for a, b in zip(TEXTS, TEXTS[::-1], strict=True)]
BRIEF = {"precision": "float32", "train_batch_size": 8, "log_steps": 1}


def without_dropout(folder):
    assert '"hidden_dropout_prob": 0.0' in (folder / "config.json").read_text()
    return folder


@pytest.mark.parametrize("kind", ["single_label", "multi_label", "regression", "answer", "vector"])
def test_the_loss_is_least_where_the_two_agree(kind):
    shape = (4, 2, 5) if kind == "answer" else (4, 5)
    teacher, other = tf.constant(np.random.default_rng(0).normal(size=(2, *shape)), tf.float32)
    distance = Distillation(kind, temperature=2.0).distance
    np.testing.assert_allclose(distance(teacher, teacher), np.zeros(4), atol=1e-6)
    assert np.all(distance(other, teacher) > 0.01)


def test_the_loss_is_hintons():
    student, teacher = np.log([[0.5, 0.5]]) * 2, np.log([[0.8, 0.2]]) * 2
    expected = 4 * (0.8 * np.log(0.8 / 0.5) + 0.2 * np.log(0.2 / 0.5))
    found = Distillation("single_label", 2.0).distance(student, tf.constant(teacher, tf.float32))
    assert float(found[0]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", ["topics", "tagger", "reader"])
def test_each_example_gets_its_own_outputs(kind, toy, tmp_path, monkeypatch):
    """A student with all the layers is its teacher, so only mixed-up targets give a loss."""
    monkeypatch.setattr("bert_tf.layers.kernels.dropout", lambda values, *_, **__: values)
    student = bert_tf.distill(
        without_dropout(toy(kind)),
        tmp_path,
        unlabelled_file=PAIRS if kind == "reader" else SINGLES,
        student_layers=2,
        learning_rate=0,
        num_train_steps=2,
        gradient_accumulation_steps=2,
        **BRIEF,
    )
    assert [line["loss"] for line in read_metrics(tmp_path)] == pytest.approx([0, 0], abs=1e-5)
    assert student.scores["agreement"] == 1
    assert student.labels == bert_tf.load(toy(kind)).labels


def test_the_command_ends_with_both_side_by_side(run, refusal, loaded, toy, tmp_path):
    taggings = loaded("tagger").tag(TEXTS[:60])
    lines = [
        "".join(f"{w.text}\t{w.tag}\n" for w in each.words if w.text.isalpha()) for each in taggings
    ]
    (tmp_path / "train.conll").write_text("\n".join(lines), "utf-8")
    (tmp_path / "more.txt").write_text("\n".join(filter(str.isprintable, TEXTS[60:])), "utf-8")
    flags = {
        "teacher": toy("tagger"),
        "train_file": tmp_path / "train.conll",
        "unlabelled_file": tmp_path / "more.txt",
        "student_layers": "1,",
        "learning_rate": 3e-3,
        "num_train_steps": 40,
        "output_dir": tmp_path / "student",
        **BRIEF,
    }
    said = run("distill", flags)
    for row in ("eval_f1 ", "weights", "examples_per_second", "agreement"):
        assert row in said.partition("ratio")[2]
    figures = read_results(tmp_path / "student/comparison.txt")
    assert figures["student_weights"] < figures["teacher_weights"]
    assert figures["student_eval_f1"] == pytest.approx(
        read_results(tmp_path / "student/eval_results.txt")["eval_f1"], abs=1e-5
    )
    curve = [line["loss"] for line in read_metrics(tmp_path / "student") if "loss" in line]
    assert np.mean(curve[-5:]) < np.mean(curve[:5]) / 2
    assert bert_tf.load(tmp_path / "student").config.num_hidden_layers == 1
    again = {"flagfile": tmp_path / "student/run.flags"}
    assert "Nothing to train" in run("distill", again)
    assert "other student layers: [1], not [0]" in refusal(
        "distill", {**again, "student_layers": "0,"}
    )


def test_a_run_resumes_without_its_teacher_running_again(loaded, tmp_path, monkeypatch):
    sizes, run = [], Runner.run
    monkeypatch.setattr(
        Runner, "run", lambda s, x, *a, **k: sizes.append(len(x)) or run(s, x, *a, **k)
    )
    options = {"unlabelled_file": PAIRS, "student_layers": [1], "num_train_steps": 3, **BRIEF}
    teacher = loaded("pairs")
    bert_tf.distill(teacher, tmp_path / "parts", save_checkpoints_steps=1, **options)
    (tmp_path / "parts").rename(tmp_path / "whole")
    taught = max(sizes)
    later = shutil.ignore_patterns("model", "model.ckpt-[23].*")
    shutil.copytree(tmp_path / "whole", tmp_path / "parts", ignore=later)
    first = read_checkpoint(tmp_path / "parts/model.ckpt-1")
    kernel = teacher.encoder.blocks[1].intermediate.kernel.numpy()
    np.testing.assert_allclose(
        first["bert/encoder/layer_0/intermediate/dense/kernel"], kernel, atol=2e-3
    )
    bert_tf.distill(teacher, tmp_path / "parts", **options)
    assert sizes.count(taught) == 1
    assert_same_bits(tmp_path / "whole/model.ckpt-3", tmp_path / "parts/model.ckpt-3")


def test_another_model_learns_an_embedders_space(tmp_path):
    teacher = bert_tf.load(TRANSFORMERS / "DenseEmbedder")
    rows = [{"query": a, "positive": b} for a, b in zip(TEXTS[:40], TEXTS[40:80], strict=True)]
    other = dataclasses.replace(teacher.config, hidden_size=2 * teacher.config.hidden_size)
    head = EmbedTask.head
    variables = bert_tf.BertEncoder(other).named_variables()
    weights = {name: variable.numpy() for name, variable in variables.items()}
    hugging_face.write(tmp_path / "start", weights, [head], other, teacher.tokenizer, {})
    student = bert_tf.distill(
        TRANSFORMERS / "DenseEmbedder",
        tmp_path / "run",
        student=tmp_path / "start",
        train_file=rows,
        unlabelled_file=SINGLES,
        learning_rate=1e-2,
        num_train_steps=30,
        eval_every_steps=0,
        **BRIEF,
    )
    ours, theirs = bert_tf.load(tmp_path / "run").embed(TEXTS), teacher.embed(TEXTS)
    cosines = (
        np.sum(ours * theirs, 1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
    )
    assert cosines.mean() > 0.9 and student.scores["agreement"] > 0.9
    assert any(name.startswith("teacher_eval_") for name in student.scores)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"student": TRANSFORMERS / "RobertaModel"}, "has another vocabulary"),
        ({"student": "a", "student_layers": 1}, "not both"),
        ({"student_layers": 3}, "the teacher has 2"),
        ({"student_layers": "1,0"}, "in order"),
        ({"student_layers": "half"}, "how many to keep"),
        ({"unlabelled_file": None}, "needs texts"),
        ({"unlabelled_file": [{"text": " "}]}, "has no text"),
        ({"teacher": TRANSFORMERS / "EncoderDecoderModel"}, "cannot be distilled"),
        ({"teacher": "pretrained"}, "no trained head"),
        ({"teacher": TRANSFORMERS / "BertModel"}, "not an embedding model"),
    ],
)
def test_bad_input_is_refused_before_any_work(options, error, toy, tmp_path):
    options = dict(options)
    teacher = options.pop("teacher", "tagger")
    teacher = toy(teacher) if isinstance(teacher, str) else teacher
    with pytest.raises(UserError, match=error):
        bert_tf.distill(teacher, tmp_path / "run", **{"unlabelled_file": SINGLES, **options})
    assert not (tmp_path / "run").exists()


def test_a_students_own_dense_layers_are_left_out(tmp_path):
    model = TRANSFORMERS / "DenseEmbedder"
    options = {"unlabelled_file": SINGLES, "num_train_steps": 1, **BRIEF}
    student = bert_tf.distill(model, tmp_path, student=model, **options)
    assert student.embed("a").shape == bert_tf.load(model).embed("a").shape


def test_a_tables_flags_leave_plain_text_whole(tmp_path):
    (tmp_path / "texts.txt").write_text("Fresh bread, and on time.\nLate, and cold.\n")
    files = {"train_file": "train.csv", "unlabelled_file": tmp_path / "texts.txt"}
    options = DistillOptions.from_arguments(
        {"teacher": "t", "output_dir": "o", "separator": ",", "text_column": 0, **files}
    )
    task = bert_tf.load(TRANSFORMERS / "MeanEmbedder")._model.task
    examples = [each.example for each in read_unlabelled(task, options)]
    assert examples == [("Fresh bread, and on time.",), ("Late, and cold.",)]


@pytest.mark.parametrize(("length", "batch_size"), [(20, 32), (400, 16)])
def test_the_batch_goes_by_the_texts_and_not_by_the_teachers_limit(length, batch_size, loaded):
    options = DistillOptions.from_arguments(
        {"teacher": "t", "output_dir": "o", "unlabelled_file": "texts.txt"}, max_seq_length=512
    )
    fitted = fit_student(options, loaded("tagger").config, [length] * 5000, 0)
    assert (fitted.train_batch_size, fitted.max_seq_length) == (batch_size, 512)


def test_a_loaded_teacher_that_is_refused_leaves_no_copy(loaded, tmp_path):
    with pytest.raises(UserError, match="no trained head"):
        bert_tf.distill(loaded("pretrained"), tmp_path / "run", unlabelled_file=SINGLES)
    assert not (tmp_path / "run").exists()
