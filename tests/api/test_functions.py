"""The other commands as functions."""

import json

import pytest

import bert_tf
from bert_tf import UserError
from bert_tf.base.errors import name_arguments
from tests.support import ORACLE, ROOT, read_records


def test_the_public_names_complete_and_are_documented():
    manual = (ROOT / "docs/models.md").read_text("utf-8")
    assert {"train", "load", "BertEncoder"} < set(dir(bert_tf))
    assert [name for name in dir(bert_tf) if f"`{name}" not in manual] == []


def test_the_pipelines_steps_return_their_summaries(tmp_path):
    corpus = bert_tf.prepare_corpus(ORACLE / "corpus.txt", tmp_path / "a, b.txt")
    assert corpus.sentences == len(list(filter(None, corpus.output_file.read_bytes().split(b"\n"))))
    vocab = bert_tf.train_vocab(
        corpus.output_file, tmp_path / "v.txt", vocab_size=300, num_workers=1
    )
    assert vocab.vocab_size == len(bert_tf.Vocabulary.from_file(vocab.output_file)) == 300
    made = bert_tf.create_pretraining_data(
        [corpus.output_file], tmp_path / "out", vocab.output_file, eval_fraction=0.3, num_workers=1
    )
    for side in (made.train, made.held_out):
        assert side.records == len(read_records(*side.files)["input_ids"])
    assert made.train.documents + made.held_out.documents == corpus.documents
    assert repr(made).startswith(f"Wrote {made.train.records} records")
    with pytest.raises(UserError, match="`dupe_facto`. Did you mean `dupe_factor`"):
        bert_tf.create_pretraining_data("a", "b", "c", dupe_facto=1)
    with pytest.raises(UserError, match="`output_file` is required"):
        bert_tf.prepare_corpus("a", None)


def test_a_loaded_model_stands_in_for_its_name(loaded, tmp_path):
    model, out = loaded("topics"), tmp_path / "out.jsonl"
    assert bert_tf.predict(model, [{"id": 4, "Satz": "Fresh bread."}], out) == 1
    assert json.loads(out.read_text())["score"] == model.classify("Fresh bread.").score
    assert bert_tf.extract_features(ORACLE / "features_input.txt", out, model, layers=[0]) > 1
    picture, page = bert_tf.plot_attention(model, "Fresh bread.", output_dir=tmp_path, heads=0)
    assert picture.is_file() and page.is_file()
    with pytest.raises(UserError, match="Give `max_seq_length` to `load`"):
        bert_tf.predict(model, out, tmp_path / "other", max_seq_length=9)


def test_messages_name_arguments_and_leave_the_users_text_alone():
    message = (
        "The model's --a_b=2, --c_d=true or --long_text=windows. It's '--x y' in m--a--b/--cd."
    )
    assert name_arguments(message) == (
        "The model's `a_b=2`, `c_d=True` or `long_text=\"windows\"`. It's '--x y' in m--a--b/--cd."
    )
