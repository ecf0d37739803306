import csv

import numpy as np
import pytest

from bert_tf import BertConfig, Classification
from bert_tf.formats.classification import LabelledTexts
from bert_tf.formats.sentences import Sentence
from bert_tf.formats.sources import Examples
from bert_tf.formats.squad import Question
from bert_tf.reports.evaluation import write_label_report
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.reports.review import compute_metric
from bert_tf.tasks.answer.evaluation import score_answers
from bert_tf.tasks.answer.task import Rules, Window, WindowedQuestion, rank_answers
from bert_tf.tasks.classify.evaluation import ClassifyEvaluator
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.tag import evaluation


def classifier(labels, *metrics):
    return ClassifyTask(BertConfig(vocab_size=8), None, {}, labels, "single_label", metrics=metrics)


def test_an_entity_counts_only_when_it_is_whole_and_of_its_kind():
    actual = [["B-PER", "I-PER", "O", "B-LOC"], ["B-ORG", "B-ORG"]]
    predicted = [["B-PER", "O", "O", "B-LOC"], ["B-ORG", "I-ORG"]]
    sentences = [Sentence(each, each) for each in actual]
    scores = evaluation.score_tags(sentences, predicted, as_spans=True).scores
    expected = {"accuracy": 4 / 6, "precision": 1 / 3, "recall": 1 / 4, "f1": 2 / 7}
    assert scores == pytest.approx({f"eval_{name}": value for name, value in expected.items()})


@pytest.mark.parametrize(
    "references, answer, exact, f1",
    [
        (("The ferry", "a boat"), "ferry!", 1, 1),
        (("big red ferry",), "red ferry today", 0, 2 / 3),
        ((), "", 1, 1),
        ((), "noon", 0, 0),
    ],
)
def test_answers_are_scored_by_words(references, answer, exact, f1):
    scores = score_answers([Question("q", "?", "", references)], [answer])
    assert scores == pytest.approx({"eval_exact_match": exact, "eval_f1": f1})


def test_there_is_an_answer_when_the_best_logits_lie_in_the_question():
    logits = np.array([[0, 9, 0, 1, 2, 0], [0, 9, 0, 1, 2, 0]], np.float32)
    characters, rules = np.array([[0, 3], [4, 7]]), Rules(128, 64, 1, 30, False, 0)
    question = WindowedQuestion([Window(0, 2, 3)], characters, truncated=False)
    assert rank_answers("tea pot", question, [logits], rules).answer.text == "pot"
    question = WindowedQuestion([Window(0, 0, 3)], characters[:0], truncated=False)
    assert rank_answers("", question, [logits], rules).answer.text == ""


def test_one_class_for_all_is_reported(tmp_path):
    task = classifier(("$a$", "好"), "macro_f1")
    examples = [LabelledTexts(("",), target) for target in [0] * 19 + [1]]
    results = [task.decode(None, False, [{"logits": np.array([[1, 0]])}])] * 20
    found = Predictions(results, [{"loss": np.arange(20.0)}])
    outcome = ClassifyEvaluator(task).score(Encoded(examples, None, ()), found, 16)
    expected = {"eval_macro_f1": 19 / 39, "eval_loss": 9.5, "loss": (7.5 + 17.5) / 2}
    assert outcome.scores == pytest.approx(expected)
    assert "--class_weights=balanced" in outcome.warning
    write_label_report(outcome.breakdown, tmp_path / "report")
    lines = (tmp_path / "report").read_text("utf-8").splitlines()
    assert lines[1].split() == ["0", "0.9500", "1.0000", "0.9744", "19", "$a$"]


def test_a_label_that_never_occurs_does_not_lower_the_macro_f1():
    assert compute_metric("macro_f1", np.eye(3)[:2], np.eye(3)[:2]) == 1
    assert compute_metric("macro_f1", np.eye(3)[[0, 1]], np.eye(3)[[0, 0]]) == pytest.approx(1 / 3)
    assert np.isnan(compute_metric("macro_f1", np.zeros((2, 3)), np.zeros((2, 3))))


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts, labels = [("=1+1",), ("@you\nhi",), ("",)], ("-1", "+1")
    results = [
        Classification(label, 1.0, (label,), {each: float(each == label) for each in labels}, False)
        for label in ("-1", "+1", "+1")
    ]
    examples = Examples(None, list(map(LabelledTexts, texts)))
    evaluator = ClassifyEvaluator(classifier(labels))
    evaluator.write_predictions(tmp_path, "", examples, None, Predictions(results, []))
    with (tmp_path / "predictions.csv").open(encoding="utf-8", newline="") as file:
        rows = [
            (r["text"], r["predicted_label"], r["probability_-1"]) for r in csv.DictReader(file)
        ]
    assert rows == [("'=1+1", "'-1", "1.0"), ("'@you\nhi", "'+1", "0.0"), ("", "'+1", "0.0")]
