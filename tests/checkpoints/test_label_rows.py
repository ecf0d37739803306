"""Fine-tuning a model again, on other labels."""

import json
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf.checkpoints import loading, names, source


@pytest.mark.parametrize(
    "kind, labels, stored_rows",
    [
        ("pairs", ("yes", "no"), [1, 0]),
        ("pairs", ("yes", "zero"), [1, None]),
        ("pairs", ("Maybe", "NO", "Yes"), [None, 0, 1]),
        ("pairs", ("No", "no"), [None, 0]),
        ("pairs", ("cat", "dog"), [None, None]),
        ("pairs", ("0", "1"), [0, 1]),
        ("pairs", ("0", "1", "2"), [None, None, None]),
        ("topics", ("天气", "Meer"), [2, 0]),
        ("tagger", ("O", "B-LOC", "I-LOC", "B-ORG", "I-ORG"), [0, 3, 4, None, None]),
        ("tagger", ("O", "B-DAY", "I-DAY", "B-PER"), [0, None, None, 1]),
    ],
)
def test_rows_follow_their_labels(kind, labels, stored_rows, toy):
    head = names.TAGGER if kind == "tagger" else names.CLASSIFIER
    found = source.locate(toy(kind), None)
    model_class = bert_tf.BertTagger if kind == "tagger" else bert_tf.BertClassifier
    model = model_class(found.config(), len(labels))
    variables, stored = model.named_variables(), loading.read_weights(found, [head])
    fresh = {name: variables[name].numpy() for name in head.labelled}
    new = loading.warm_start(model, head, labels, found, [head])
    assert new == (list(head.labelled) if None in stored_rows else [])
    for name in head.labelled:
        expected = [
            fresh[name][row] if stored_row is None else stored[name][stored_row]
            for row, stored_row in enumerate(stored_rows)
        ]
        np.testing.assert_array_equal(variables[name].numpy(), expected)


def test_spam_stays_spam_beside_a_new_label(run, tmp_path, toy):
    earlier = shutil.copytree(toy("pairs"), tmp_path / "earlier")
    config = json.loads((earlier / "config.json").read_text())
    (earlier / "config.json").write_text(json.dumps({**config, "id2label": {0: "ham", 1: "spam"}}))
    (tmp_path / "mail.csv").write_text("a,b,label\nthe boat,the pilot,spam\nthe sea,bread,valid\n")
    flags = {"init_checkpoint": earlier, "train_file": tmp_path / "mail.csv", "dev_fraction": 0}
    flags |= {"output_dir": tmp_path / "again", "num_train_steps": 1, "learning_rate": 1e-9}
    assert "New: valid." in run("run_classifier", flags)
    before, after = (bert_tf.load(tmp_path / name) for name in ("earlier", "again"))
    assert after.labels == ("spam", "valid")
    old, new = (model.keras_model.output_layer.kernel.numpy() for model in (before, after))
    np.testing.assert_allclose(new[0], old[1], atol=1e-6)
    assert not np.allclose(new[1], old[0], atol=1e-3)
