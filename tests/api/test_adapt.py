import json
import random
import shutil

import pytest

import bert_tf
from bert_tf.checkpoints import source
from tests.support import ORACLE, assert_same_bits, read_metrics, read_results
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
    assert "next_sentence_loss" not in scores

    assert "another --max_seq_length" in refusal("adapt", {**flags, "max_seq_length": 32})
    write_texts(flags["input_file"], 21, 8, "\n\n")
    assert "a run on other text" in refusal("adapt", flags)


def test_the_steps_follow_from_the_text(flags, run):
    write_texts(flags["input_file"], 300, 2, "\n")
    run("adapt", {**flags, "stop_at_step": 1})
    summary = json.loads((flags["output_dir"] / "pretraining_data/summary.json").read_text())
    settings = source.read_state(flags["output_dir"] / "model.ckpt-1")["settings"]
    assert settings["num_train_steps"] == round(3 * summary["records_a_pass"] / 8) > 50


def test_a_new_model_from_rows_in_python(tmp_path):
    rows = [{"text": sentence} for sentence in SENTENCES]
    options = {"bert_size": "tiny", "vocab_size": 300, "num_train_steps": 2, "num_workers": 1}
    model = bert_tf.adapt(input_file=rows, output_dir=tmp_path, precision="float32", **options)
    assert len(model.tokenizer.vocabulary) <= 300 and len(model.fill_mask("The [MASK].")) == 5
    assert model.scores["masked_lm_loss"] == pytest.approx(model.scores["frequency_loss"], rel=0.1)
    chosen = {"--initialization=neighbours", "--objective=mlm", "--model_type=modernbert"}
    assert chosen <= set((tmp_path / "run.flags").read_text().split())


def test_a_new_model_for_pairs_is_a_bert_and_a_run_without_a_stated_objective_resumes(flags, run):
    flags |= {"init_checkpoint": None, "bert_size": "tiny", "vocab_size": 300}
    flags |= {"num_train_steps": 2, "max_seq_length": 32, "do_eval": False}
    run("adapt", {**flags, "nsp_weight": 1, "stop_at_step": 1})
    path = flags["output_dir"] / "pretraining_data/summary.json"
    summary = json.loads(path.read_text())
    assert (summary.pop("objective"), summary.pop("model_type")) == ("mlm+nsp", "bert")
    path.write_text(json.dumps(summary))  # As the first releases wrote it.
    assert "Going on with" not in run("adapt", flags)
    assert [
        line["step"] for line in read_metrics(flags["output_dir"]) if line["next_sentence_loss"]
    ] == [1, 2]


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
