import json
import random
import shutil

import pytest

import bert_tf
from bert_tf.checkpoints import source
from tests.support import ORACLE, assert_same_bits, read_results
from tests.toy_models import write_one_layer_model

SENTENCES = [line for line in (ORACLE / "corpus.txt").read_text("utf-8").splitlines() if line]


def write_texts(path, count, sentences, between):
    rng = random.Random(0)
    texts = (" ".join(rng.sample(SENTENCES, sentences)) for _ in range(count))
    path.write_text(between.join(texts), "utf-8")
    return path


@pytest.fixture
def flags(tmp_path):
    flags = {"input_file": write_texts(tmp_path / "articles.txt", 20, 8, "\n\n")}
    flags |= {
        "init_checkpoint": write_one_layer_model(tmp_path / "bert"),
        "output_dir": tmp_path / "run",
    }
    return {**flags, "precision": "float32", "num_workers": 1, "train_batch_size": 8}


def test_it_keeps_its_records_and_resumes(flags, refusal, run, tmp_path):
    flags["num_train_steps"] = 5
    run("adapt", {**flags, "save_checkpoints_steps": 3})
    (tmp_path / "run").rename(tmp_path / "whole")
    later = shutil.ignore_patterns("model", "model.ckpt-[45].*", "eval_results.txt")
    shutil.copytree(tmp_path / "whole", tmp_path / "run", ignore=later)
    said = run("adapt", flags)
    assert "Using the records in" in said and "steps 4 to 5" in said
    assert_same_bits(tmp_path / "whole/model.ckpt-5", tmp_path / "run/model.ckpt-5")
    scores = read_results(tmp_path / "run/eval_results.txt")
    assert scores == read_results(tmp_path / "whole/eval_results.txt")
    assert scores["masked_lm_loss"] < scores["initial_masked_lm_loss"]
    assert "next_sentence_loss" in scores

    assert "another --max_seq_length" in refusal("adapt", {**flags, "max_seq_length": 32})
    write_texts(flags["input_file"], 21, 8, "\n\n")
    assert "a run on other text" in refusal("adapt", flags)


def test_a_review_on_each_line_trains_the_masked_lm_alone(flags, run):
    write_texts(flags["input_file"], 300, 2, "\n")
    said = run("adapt", {**flags, "stop_at_step": 1})
    assert "the masked LM trains alone" in said and "next_sentence_loss =" not in said
    summary = json.loads((flags["output_dir"] / "pretraining_data/summary.json").read_text())
    settings = source.read_state(flags["output_dir"] / "model.ckpt-1")["settings"]
    assert settings["num_train_steps"] == round(3 * summary["records_a_pass"] / 8) > 50


def test_a_new_model_from_rows_in_python(tmp_path):
    rows = [{"text": sentence} for sentence in SENTENCES]
    options = {"bert_size": "tiny", "vocab_size": 300, "num_train_steps": 2, "num_workers": 1}
    model = bert_tf.adapt(input_file=rows, output_dir=tmp_path, precision="float32", **options)
    assert len(model.tokenizer.vocabulary) <= 300 and len(model.fill_mask("The [MASK].")) == 5
    assert model.scores["masked_lm_loss"] == pytest.approx(model.scores["frequency_loss"], rel=0.1)
    assert "--initialization=neighbours" in (tmp_path / "run.flags").read_text()


@pytest.mark.parametrize(
    "texts, model, message",
    [
        (3, {}, "too few to hold any out"),
        (12, {}, "too few to learn from"),
        (300, {"init_checkpoint": None, "bert_size": "tiny"}, "adapt a model with"),
        (300, {"vocab_size": 100}, "this model has its own"),
        (300, {"init_checkpoint": None}, "--bert_size"),
    ],
)
def test_refusals_come_before_training(texts, model, message, flags, refusal):
    write_texts(flags["input_file"], texts, 2, "\n")
    assert message in refusal("adapt", {**flags, **model})
    assert not list(flags["output_dir"].glob("model*"))
