import json
import shutil

import pytest

import bert_tf
from bert_tf.layers.base import BertLayer
from tests.support import CLASSIFIER


@pytest.mark.parametrize(
    "change, message",
    [
        ({"vocab_size": 10**9}, "vocab_size must be a whole number from 1 to 10,000,000"),
        ({"vocab_size": 1e9}, "vocab_size must be a whole number"),
        (
            {"num_hidden_layers": 100_000},
            "num_hidden_layers must be a whole number from 1 to 1,000",
        ),
        ({"max_position_embeddings": 10**400}, "max_position_embeddings must be"),
        ({"hidden_size": 10**6}, "the weights alone would take 32,0"),
        ({"num_labels": 10**12}, "num_labels must be"),
        ({"id2label": ["no", "yes"]}, "id2label cannot be"),
        ({"id2label": {"no": 0}}, "the keys of id2label"),
        ({"architectures": [["Bert"]]}, "architectures must be"),
        ("[" * 100_000, "too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_it_is_refused_before_a_model_is_built(
    change, message, monkeypatch, refusal, tmp_path, toy
):
    monkeypatch.setattr(BertLayer, "__init__", lambda *_, **__: pytest.fail("A model is built."))
    path = shutil.copytree(toy("pairs"), tmp_path / "model") / "config.json"
    is_text = isinstance(change, str)
    path.write_text(change if is_text else json.dumps({**json.loads(path.read_text()), **change}))
    with pytest.raises(bert_tf.UserError, match=f"config.json.*{message}"):
        bert_tf.load(path.parent)
    flags = {**CLASSIFIER, "bert_config_file": None, "init_checkpoint": path.parent}
    assert message in refusal(
        "run_classifier", {**flags, "output_dir": tmp_path / "o"}, "--do_train"
    )
