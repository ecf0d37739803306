import csv
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import bert_tf
from bert_tf.formats.classification import LabelledTexts
from bert_tf.formats.labels import LabelSet
from bert_tf.formats.sentences import Sentence
from bert_tf.formats.sources import Examples
from bert_tf.reports import plots
from bert_tf.tasks.classify.evaluation import ClassifyEvaluator
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.held_out import is_undertrained
from bert_tf.tasks.tag.evaluation import TagEvaluator
from bert_tf.tasks.tag.task import TagTask
from tests.support import INPUTS, MODEL, read_results
from tests.toy_models import ONE_LAYER

CONFIG = bert_tf.BertConfig(vocab_size=8)
FLAGS = {**MODEL, "precision": "float32"}
KEYWORDS = {"town": "land", "water": "sea"}


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_table(path, count, mislabelled=()):
    """One word gives the label away."""
    rng, lines = random.Random(count), ["id,text,label\n"]
    for row in range(1, count + 1):
        keyword = "water" if row % 4 == 0 else "town"
        words = [*rng.choices(["the", "a", "in", "and", "of"], k=5), keyword]
        label = "land" if row in mislabelled else KEYWORDS[keyword]
        lines.append(f"n{row},{' '.join(rng.sample(words, 6))},{label}\n")
    path.write_text("".join(lines))
    return path


def test_a_run_shows_baselines_and_finds_a_wrong_label(run, tmp_path):
    (tmp_path / "new.csv").write_text("id,text,date,row,change\n7,the town,2026-01-31,=1+1,-2.5\n")
    flags = {"train_file": write_table(tmp_path / "train.csv", 200), "num_train_steps": 80}
    flags |= {"dev_file": write_table(tmp_path / "dev.csv", 40, mislabelled=[12])}
    flags |= {"test_file": tmp_path / "new.csv", "learning_rate": 2e-3, "output_dir": tmp_path}
    said = run("run_classifier", {**FLAGS, **flags})

    # Wilson's interval for 39 of 40.
    assert "0.975 on 40 held-out examples (95% interval 0.871 to 0.996)" in said
    assert "the majority class 0.775, TF-IDF 0.975" in said and "picked the best step" in said
    assert "warning" not in said
    assert read_results(tmp_path / "baselines.txt")["majority_accuracy"] == 0.775
    [mistake] = read_csv(tmp_path / "mistakes.csv")
    assert "water" in mistake.pop("text") and float(mistake.pop("confidence")) > 0.5
    assert mistake == {
        "row": "12",
        "line": "13",
        "label": "land",
        "predicted_label": "sea",
        "id": "n12",
    }
    [predicted] = read_csv(tmp_path / "predictions.csv")
    assert list(predicted.items())[-4:] == [
        ("id", "7"),
        ("date", "2026-01-31"),
        ("input_row", "'=1+1"),
        ("change", "-2.5"),
    ]

    explanation = bert_tf.load(tmp_path).explain("In the WATER, of a")
    [strongest] = explanation.strongest(1)
    assert (explanation.label, strongest.text, strongest.start) == ("sea", "WATER", 7)
    assert strongest.weight > 1


def test_a_poor_run_warns_and_names_its_held_out_rows_though_no_picture_can_be_drawn(
    monkeypatch, run, tmp_path
):
    def fail(*arguments):
        raise RuntimeError("no fonts")

    monkeypatch.setattr(plots, "draw_curves", fail)
    monkeypatch.setattr(plots, "draw_matrix", fail)
    table = write_table(tmp_path / "table.csv", 200)
    flags = {"train_file": table, "num_train_steps": 4, "learning_rate": 1e-4}
    said = run("run_classifier", {**FLAGS, **ONE_LAYER, **flags, "output_dir": tmp_path})
    assert "undertrained" in said and "Try --num_train_steps=8 or --learning_rate=0.0002" in said
    assert "loses to TF-IDF" in said and said.count("the same prediction") <= 1
    assert said.count("could not be drawn: no fonts") == 2
    assert "eval_accuracy" in read_results(tmp_path / "eval_results.txt")
    lines, mistakes = table.read_text().splitlines(), read_csv(tmp_path / "mistakes.csv")
    assert len(mistakes) > 1
    for row in mistakes:
        assert lines[int(row["line"]) - 1] == f"n{row['row']},{row['text']},{row['label']}"
    confidences = [float(row["confidence"]) for row in mistakes]
    assert confidences == sorted(confidences, reverse=True)


@pytest.mark.parametrize(
    "losses, held_out, wanted",
    [
        ([2.0, 1.8, 1.6, 1.5], [1.9, 1.8, 1.7, 1.6], True),
        ([2.0, 1.0, 0.5, 0.2], [1.9, 1.0, 0.7, 0.6], False),
        ([2.0, 1.8, 1.6, 1.5], [1.9, 1.8, 1.9, 2.0], False),
    ],
)
def test_undertrained_means_high_and_still_falling(losses, held_out, wanted):
    curve = [{"loss": a, "eval_loss": b} for a, b in zip(losses, held_out, strict=True)]
    assert is_undertrained(curve) == wanted


@pytest.mark.parametrize(
    "labels, metric, targets",
    [
        (LabelSet("single_label", ("a", "b", "c")), "accuracy", [0, 1, 2]),
        (LabelSet("multi_label", ("a", "b")), "macro_f1", [[1, 0], [0, 1], [1, 1]]),
        (LabelSet("regression", ()), "spearman", [0.5, 2.0, 4.5]),
    ],
)
def test_each_kind_of_label_is_reviewed_in_chinese_too(labels, metric, targets):
    kinds = list(map(LabelledTexts, [("今天下雨了",), ("今天很热",), ("",)], targets))
    task = ClassifyTask(CONFIG, None, metrics=[metric]).with_labels(labels)
    reviewer, dev = ClassifyEvaluator(task), kinds * 10
    assert reviewer.baselines(kinds * 20, dev)[-1].score == pytest.approx(1)

    rows = np.eye(3)[targets] if metric == "accuracy" else np.reshape(targets, (3, -1))
    logits = np.tile(8 * rows - 4 if labels.names else rows, (10, 1))
    logits[[4, 6]] = logits[[3, 8]] * [[1], [2]]
    results = [task.decode(None, False, [{"logits": row[None]}]) for row in logits]
    low, high = reviewer.interval(dev, results)
    assert 0.3 < low < 0.95 < high <= 1
    errors = reviewer.errors(Examples(Path("dev"), dev, range(2, 32)), results)
    assert [(index, cells[0]) for index, cells in errors.worst_first()] == [(6, 8), (4, 6)]


def test_the_baseline_for_tags_is_each_words_most_frequent_one():
    train = [Sentence(["Jordan", "is", "in"], [tag, "O", "O"]) for tag in ("B-A", "B-B", "B-B")]
    dev = [Sentence(["Jordan", "in", "Oslo"], ["B-B", "O", "B-A"])]
    of_spans, of_words = (
        TagEvaluator(TagTask(CONFIG, None, labels=tags))
        for tags in (("O", "B-A", "B-B"), ("NOUN", "VERB"))
    )
    assert of_spans.baselines(train, dev)[0].score == pytest.approx(2 / 3)
    assert of_spans.baselines(train, train)[0].score == pytest.approx(2 / 3)
    assert of_words.baselines(train, train)[0].score == pytest.approx(8 / 9)


@pytest.mark.draws_curves
def test_a_taggers_mistakes_name_their_lines_and_an_odd_file_name_stays_text(run, tmp_path):
    table = tmp_path / "tags.conll"
    table.write_text("".join(f"{n} O\nwater B-SEA\n\ntown B-LAND\n{n} O\n\n" for n in "abcdefghij"))
    odd = shutil.copy(table, tmp_path / "dev $x_$ <b>.conll")
    flags = {"train_file": table, "dev_file": f"{table},{odd}", "num_train_steps": 2}
    said = run("run_tagging", {**FLAGS, **ONE_LAYER, **flags, "output_dir": tmp_path})
    assert "each word's most frequent tag 1.000" in said

    assert "could not be drawn" not in said and (tmp_path / "learning_curves.png").exists()
    assert "<b>" not in (tmp_path / "model/README.md").read_text()
    lines = table.read_text().splitlines()
    mistakes = read_csv(tmp_path / "mistakes_dev_$x_$_<b>.csv")
    assert mistakes
    for row in mistakes:
        assert lines[int(row["line"]) - 1] == f"{row['word']} {row['label']}"
        assert row["label"] != row["predicted_label"]


def test_a_multi_label_model_with_one_label_gives_a_probability(run, tmp_path, toy):
    model = shutil.copytree(toy("regressor"), tmp_path / "one")
    config = json.loads((model / "config.json").read_text())
    config |= {"problem_type": "multi_label_classification", "id2label": {"0": "spam"}}
    (model / "config.json").write_text(json.dumps(config))
    flags = {"init_checkpoint": model, "test_file": INPUTS / "reviews.csv"}
    run("run_classifier", {**flags, "output_dir": tmp_path / "run"})
    first = read_csv(tmp_path / "run/predictions.csv")[0]
    wanted = bert_tf.load(model).classify(first["text"]).probabilities["spam"]
    assert float(first["probability_spam"]) == pytest.approx(wanted, abs=1e-6)
