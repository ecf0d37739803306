import csv
import json
import random

import numpy as np
import pytest

import bert_tf
from bert_tf.formats.labels import LabelSet, balanced_weights
from tests.support import INPUTS, MODEL, ORACLE, read_results

FLAGS = {**MODEL, "learning_rate": 2e-3, "train_batch_size": 16, "precision": "float32"}
FILLERS = ["the", "a", "in", "and", "of", "is"]


def sentence(rng, *keywords):
    words = [*rng.choices(FILLERS, k=rng.randint(3, 8)), *keywords]
    return " ".join(rng.sample(words, len(words)))


def read_predictions(folder):
    with (folder / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_sorted_and_skewed_table_to_labels_in_a_new_run(refusal, run, tmp_path):
    rng = random.Random(0)
    rows = [(sentence(rng, "town"), "Land") for _ in range(190)]
    rows += [(sentence(rng, "water"), "See") for _ in range(10)]
    table, folder = tmp_path / "table.csv", tmp_path / "run"
    table.write_text("Satz;Klasse\n" + "".join(f"{t};{label}\n" for t, label in rows))
    flags = {"train_file": table, "test_file": table, "output_dir": folder, "num_train_steps": 80}
    flags |= {"class_weights": "balanced", "long_text": "windows", "max_seq_length": 32}
    assert "holding out 20 of 200" in run("run_classifier", {**FLAGS, **flags})
    assert read_results(folder / "eval_results.txt")["eval_macro_f1"] == 1
    assert [(row["text"], row["predicted_label"]) for row in read_predictions(folder)] == rows
    assert (folder / "confusion_matrix.png").read_bytes().startswith(b"\x89PNG")

    results = (folder / "eval_results.txt").read_text()
    later = {"train_file": table, "output_dir": folder, "do_eval": True, "random_seed": 1}
    assert results in run("run_classifier", later)

    texts = [text for text, _ in rows] + ["", sentence(rng, "town") * 30]
    (tmp_path / "plain.txt").write_text("\n".join(texts))
    (tmp_path / "flipped.tsv").write_text("".join(f"land\t{text}\n" for text, _ in rows[-4:]))
    again = {"init_checkpoint": folder / "model", "output_dir": tmp_path / "again"}
    again |= {"test_file": tmp_path / "plain.txt", "dev_file": f"{table},{tmp_path}/flipped.tsv"}
    assert " windows." in run("run_classifier", again)
    first, second = (np.loadtxt(each / "test_results.tsv") for each in (folder, tmp_path / "again"))
    assert second.shape == (202, 2) and second.sum(axis=1) == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(second[:200], first, atol=1e-5)
    results = read_results(tmp_path / "again/eval_results.txt")
    assert [results[f"eval_accuracy{end}"] for end in ("", "_table", "_flipped")] == [1, 1, 0]

    error = refusal("run_classifier", {**again, "dev_file": INPUTS / "reviews.csv"})
    assert "line 2: the label 'good' is not one of the model's: Land, See" in error
    assert "no trained head for run_tagging" in refusal("run_tagging", again)


def test_several_labels_for_a_text(run, tmp_path):
    rng = random.Random(0)
    chosen = [sorted(rng.sample(["town", "water"], rng.randint(0, 2))) for _ in range(100)]
    lines = (json.dumps({"text": sentence(rng, *each), "labels": each}) for each in chosen)
    table = tmp_path / "table.jsonl"
    table.write_text("\n".join(lines))
    flags = {"train_file": table, "test_file": table, "output_dir": tmp_path}
    run("run_classifier", {**FLAGS, **flags, "num_train_steps": 150})
    assert [row["predicted_label"] for row in read_predictions(tmp_path)] == [
        "|".join(c) for c in chosen
    ]
    config = json.loads((tmp_path / "model/config.json").read_text())
    assert config["problem_type"] == "multi_label_classification"


def test_balanced_weights_even_out_the_loss():
    weights = balanced_weights(np.array([0, 0, 0, 1]), LabelSet("single_label", ("a", "b")))
    assert weights * [3, 1] == pytest.approx([2, 2])
    targets = np.array([[1, 1], [0, 1], [0, 0], [0, 0]])
    assert balanced_weights(targets, LabelSet("multi_label", ("a", "b"))).tolist() == [3, 1]


def test_a_tagger_learns_and_tags_every_word(run, tmp_path):
    rng, lines = random.Random(0), []
    tags = {"harbour": "S-A", "water": "B-B", "town": "E-B"}
    for _ in range(100):
        for word in sentence(rng, "harbour", "water_town").replace("_", " ").split():
            lines.append(f"{word} {tags.get(word, 'O')}")
        lines.append("")
    (tmp_path / "train").write_text("\n".join(lines))
    flags = {"train_file": tmp_path / "train", "test_file": INPUTS / "tags-empty-token.conll"}
    flags |= {"output_dir": tmp_path / "run", "num_train_steps": 60, "eval_every_steps": 30}
    run("run_tagging", {**FLAGS, **flags, "adam_bias_correction": False})
    assert read_results(tmp_path / "run/eval_results.txt")["eval_f1"] == 1
    tagged = (tmp_path / "run/predictions.jsonl").read_text("utf-8").splitlines()
    assert [len(json.loads(line)["tags"]) for line in tagged] == [5, 5, 701]

    for name in ("model", "model.ckpt-60"):
        again = {
            "init_checkpoint": tmp_path / "run" / name,
            "output_dir": tmp_path / f"from-{name}",
        }
        run("run_tagging", {**again, "dev_file": tmp_path / "train"})
        assert read_results(again["output_dir"] / "eval_results.txt")["eval_f1"] == 1


def test_a_reader_learns_its_answers_and_keeps_its_rules(run, tmp_path):
    questions = ORACLE / "squad.json"
    flags = {**FLAGS, "train_file": questions, "predict_file": questions, "num_train_steps": 100}
    flags |= {"max_seq_length": 64, "doc_stride": 24, "max_query_length": 16}
    flags["train_batch_size"] = 23  # All the windows, so that every batch has the same shape.
    flags |= {"version_2_with_negative": True, "null_score_diff_threshold": 100}
    flags |= {"max_answer_length": 1, "n_best_size": 6, "output_dir": tmp_path / "run"}
    run("run_squad", flags)
    again = {"init_checkpoint": tmp_path / "run/model", "output_dir": tmp_path / "again"}
    run("run_squad", {**again, "predict_file": questions})
    for name in ("predictions.json", "null_odds.json"):
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "run" / name).read_bytes()
    expected = json.loads((tmp_path / "run/predictions.json").read_text("utf-8"))
    usual = bert_tf.load(tmp_path / "run", max_answer_length=30, null_score_diff_threshold=0)
    assert usual.evaluate(questions)["eval_f1"] > 0.8

    def answers(**options):
        model = bert_tf.load(tmp_path / "run", **options)
        return {
            each["id"]: model.answer(each["question"], paragraph["context"]).text
            for article in json.loads(questions.read_text("utf-8"))["data"]
            for paragraph in article["paragraphs"]
            for each in paragraph["qas"]
        }

    assert answers() == expected
    assert answers(max_answer_length=30) != expected
    assert answers(null_score_diff_threshold=0) != expected
    with pytest.raises(bert_tf.UserError, match="`max_answer_length` must be at least 1"):
        answers(max_answer_length=0)


def test_an_untrained_head_predicts_nothing(refusal, tmp_path):
    flags = {**MODEL, "init_checkpoint": ORACLE / "trained", "output_dir": tmp_path}
    assert "no trained" in refusal("run_classifier", {**flags, "test_file": INPUTS / "reviews.csv"})
    flags |= {"max_query_length": 16, "predict_file": ORACLE / "squad.json"}
    assert "no trained" in refusal("run_squad", flags)
