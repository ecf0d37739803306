"""A call warns once of the texts that it cuts, however many chunks it takes."""

import pytest

import bert_tf

TEXTS = ["the harbour " * 10, "the boat"] * 300
WARNING = "300 of 600 text(s) are cut to 8 tokens"


@pytest.fixture
def model(loaded):
    return loaded("pretrained", max_seq_length=8)


def test_each_call_warns_once_with_its_own_counts(caplog, model):
    for given in (TEXTS, iter(TEXTS), TEXTS):
        caplog.clear()
        assert len(list(model.embed(given))) == 600
        [message] = caplog.messages
        assert WARNING in message
    caplog.clear()
    model.embed("the boat")
    assert caplog.messages == []


def test_an_iterator_that_is_dropped_still_warns(caplog, model):
    vectors = model.embed(iter(TEXTS))
    next(vectors)
    del vectors
    assert "128 of 256 text(s) are cut" in caplog.text


def test_predict_warns_once(caplog, model, tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(TEXTS))
    bert_tf.predict(model, tmp_path / "in.txt", tmp_path / "out.jsonl", task="embed")
    [message] = [message for message in caplog.messages if "are cut" in message]
    assert WARNING in message
