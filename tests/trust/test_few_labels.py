"""Zero-shot classification, and the audit of labels."""

import csv
import json

import numpy as np
import pytest
from scipy import special

import bert_tf
from bert_tf import UserError
from bert_tf.tasks.classify.zero_shot import parse_labels
from tests.trust.conftest import LABELS, WORDS

DESCRIBED = {label: " ".join(WORDS[3 * n : 3 * n + 3] * 4) for n, label in enumerate(LABELS)}


def test_labels_in_every_form(tmp_path):
    (tmp_path / "a.txt").write_text("\ufefflost_card\r\n\r\nrefund\r\n", "utf-8")
    (tmp_path / "a.json").write_text('["lost_card", "refund"]')
    expected = {"lost_card": "lost card", "refund": "refund"}
    forms = ["lost_card, refund", np.array([*expected]), expected, json.dumps(expected)]
    for given in [*forms, tmp_path / "a.txt", str(tmp_path / "a.json")]:
        assert parse_labels(given) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("a,,b", "none may be empty"),
        (["a"], "two or more"),
        ({"a": " ", "b": "x"}, "none may be empty"),
        (["Spam", "spam"], "has 'spam' twice"),
        ('{"a": "x", "b": "y", "a": "z"}', "has 'a' twice"),
        ({"a": "x", "b": "x"}, "has 'x' twice"),
        ([1, 2], "must be a text"),
        ('["a", ', "not valid JSON"),
        (3, "must be a list"),
    ],
)
def test_bad_labels(given, message):
    with pytest.raises(UserError, match=message):
        parse_labels(given)


def test_an_embedding_model_goes_by_cosines(bert, draw, run, tmp_path):
    model, texts = bert_tf.load(bert), [row["text"] for row in draw(6)]
    units = [
        v / np.linalg.norm(v, axis=1, keepdims=True)
        for v in map(model.embed, (texts, [*DESCRIBED.values()]))
    ]
    cosines, results = units[0] @ units[1].T, model.classify(texts, DESCRIBED)
    assert [x.label for x in results] == [LABELS[n] for n in cosines.argmax(axis=1)]
    assert [x.in_scope for x in results] == pytest.approx(cosines.max(axis=1), abs=1e-5)
    (tmp_path / "texts.txt").write_text("\n".join(texts))
    flags = {"model": bert, "input_file": tmp_path / "texts.txt", "labels": json.dumps(DESCRIBED)}
    run("predict", {**flags, "output_file": tmp_path / "out.jsonl"})
    record = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert record["probabilities"] == pytest.approx(results[0].probabilities, abs=1e-4)


def test_an_entailment_model_judges_a_statement_for_each_label(loaded, tmp_path):
    folder = loaded("pairs").save(tmp_path / "nli")
    config = json.loads((folder / "config.json").read_text())
    config |= {"id2label": {"0": "ENTAILMENT", "1": "not_entailment"}, "label2id": None}
    (folder / "config.json").write_text(json.dumps(config))
    model, statements = bert_tf.load(folder), ["This text is about lost card.", "It is late."]
    result = model.classify("the water", {"a": "lost card", "b": "It is late."})
    pairs = model.classify([("the water", statement) for statement in statements])
    entailed = [each.probabilities["ENTAILMENT"] for each in pairs]
    expected = special.softmax(special.logit(entailed))
    assert list(result.probabilities.values()) == pytest.approx(expected, abs=1e-5)
    assert result.in_scope == pytest.approx(max(entailed), abs=1e-5)
    with pytest.raises(UserError, match="classifier with labels of its own"):
        loaded("pairs").classify("the water", ["a", "b"])


def test_unlabelled_texts_make_an_ordinary_classifier(bert, draw, run, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(row["text"] for row in draw(150)))
    flags = {"train_file": tmp_path / "texts.txt", "labels": json.dumps(DESCRIBED)}
    flags |= {"init_checkpoint": bert, "output_dir": tmp_path / "run", "precision": "float32"}
    said = run("run_classifier", {**flags, "num_train_steps": 40, "learning_rate": 2e-3})
    assert "of 150 guessed labels" in said and "eval_accuracy" not in said
    model = bert_tf.load(tmp_path / "run")
    assert model.labels == LABELS and model.evaluate(draw(90, 1))["eval_accuracy"] > 0.9
    assert "Nothing to train" in run("run_classifier", {"flagfile": tmp_path / "run/run.flags"})


def test_guessed_labels_back_no_promise(bert, draw):
    texts, options = [row["text"] for row in draw(90)], {"labels": DESCRIBED, "dev": draw(6, 1)}
    with pytest.raises(UserError, match="Too few rows are held out"):
        bert_tf.train("classify", texts, init_checkpoint=bert, target_accuracy=0.6, **options)


def test_an_audit_finds_changed_labels_and_copies_that_disagree(bert, draw):
    rows = draw(150)
    for number in (3, 70, 149):
        rows[number]["label"] = LABELS[(number + 1) % 3]
    rows.append({"text": rows[9]["text"].upper(), "label": "rain"})
    found = bert_tf.audit(rows, init_checkpoint=bert)
    assert {(x.row, x.label, x.suggested_label) for x in found[:4]} == {
        (4, "ferry", "bread"),
        (71, "rain", "ferry"),
        (150, "bread", "rain"),
        (151, "rain", "bread"),
    }
    assert {x.row: x.conflicts for x in found if x.conflicts} == {151: (10,), 10: (151,)}
    several = [{**row, "label": [row["label"], "any"]} for row in rows[:150]]
    found = bert_tf.audit(several, init_checkpoint=bert, top_k=3)
    assert {x.row: x.suggested_label for x in found} == {
        4: "any|bread",
        71: "any|ferry",
        150: "any|rain",
    }


def test_an_audit_picks_texts_to_label(bert, draw):
    rows = draw(90)
    mixed = [" ".join(np.roll(WORDS[:6] * 2, n)) for n in range(5)]
    texts = [rows[0]["text"], *(row["text"] for row in draw(40, 1)), *mixed, *mixed]
    unlabelled = [{"text": text} for text in texts]
    found = bert_tf.audit(rows, init_checkpoint=bert, unlabelled_file=unlabelled, top_k=5)
    assert len({x.text for x in found}) == 5 and all(texts[x.row - 1] == x.text for x in found)
    assert found[0].text in mixed and found[0].label is None


def test_the_audit_command_changes_nothing(bert, draw, monkeypatch, refusal, run, tmp_path):
    monkeypatch.chdir(tmp_path)
    rows = [{"id": f"t{n}", **row} for n, row in enumerate(draw(90))]
    rows[5] |= {"label": "bread", "text": f"={rows[5]['text']}"}
    content = "id,text,label\n" + "".join("{id},{text},{label}\n".format(**row) for row in rows)
    (tmp_path / "data.csv").write_text(content)
    flags = {"train_file": "data.csv", "init_checkpoint": bert}
    assert "row 6: bread -> rain" in run("audit", flags)
    first = next(csv.DictReader((tmp_path / "audit.csv").read_text("utf-8-sig").splitlines()))
    assert (first["row"], first["line"], first["id"], first["text"][:2]) == ("6", "7", "t5", "'=")
    assert "audit.csv exists" in refusal("audit", flags)
    assert "is also an input" in refusal("audit", {**flags, "output_file": "data.csv"})
    assert (tmp_path / "data.csv").read_text() == content
    with pytest.raises(UserError, match="too few for 5 folds"):
        bert_tf.audit(rows[:6], init_checkpoint=bert)
