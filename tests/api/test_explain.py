import json
import re
import sys

import pytest
from scipy.special import logit

from bert_tf import UserError

TEXT = "The ferry, 天气 and Brot."


@pytest.mark.parametrize("kind, label", [("regressor", None), ("topics", "Brot")])
def test_a_weight_is_what_the_answer_loses_without_the_word(kind, label, loaded):
    def evidence(text):
        result = loaded(kind).classify(text)
        return logit(result.probabilities[label]) if label else result.score

    text = TEXT * 4  # Several windows, for the model that has them.
    explanation = loaded(kind).explain(text, label)
    assert [word.text for word in explanation.words[:5]] == ["The", "ferry", ",", "天", "气"]
    for word in explanation.words[::5]:
        assert text[word.start : word.end] == word.text
        without = f"{text[: word.start]} {text[word.end :]}"
        assert word.weight == pytest.approx(evidence(text) - evidence(without), abs=1e-4)


def test_pairs_lists_and_the_other_label(loaded):
    model, pair = loaded("pairs"), ("the town", "water")
    [yes, empty], no = model.explain([pair, ("", "")], "yes"), model.explain(pair, "no")
    assert [(word.text, word.segment) for word in yes.words][1:] == [("town", 0), ("water", 1)]
    assert [-word.weight for word in yes.words] == pytest.approx([w.weight for w in no.words])
    assert yes.score == pytest.approx(model.classify(pair).probabilities["yes"], abs=1e-6)
    assert empty.words == () and empty.coloured() == "\n"


def test_the_users_text_stays_text(loaded):
    explanation = loaded("regressor").explain("<script>a</script> \x1b[2J & b")
    page, line = explanation._repr_html_(), explanation.coloured()
    assert "<span" in page and "<script" not in re.sub("</?span[^>]*>", "", page)
    assert "\x1b[38;" in line
    assert re.sub(r"\x1b\[[\d;]+m", "", line) == "<script>a</script>  [2J & b"


def test_refusals(loaded):
    with pytest.raises(UserError, match="over 1,000 words"):
        loaded("regressor").explain("a " * 1001)
    with pytest.raises(UserError, match="not one of the model's labels: Meer, Brot"):
        loaded("topics").explain(TEXT, "Tee")
    with pytest.raises(UserError, match="no trained head to classify"):
        loaded("tagger").explain(TEXT)


def test_the_command(loaded, monkeypatch, refusal, run, toy):
    flags, wanted = {"model": toy("regressor"), "text": TEXT}, loaded("regressor").explain(TEXT)
    said = run("explain", {**flags, "top_k": 1})
    [word] = wanted.strongest(1)
    assert f"{word.weight:+8.3f}{word.start:7}{word.end:7}  {word.text}\n" in said
    assert "\x1b" not in said
    written = json.loads(run("explain", {**flags, "format": "json"}).splitlines()[0])
    assert [word["start"] for word in written["words"]] == [word.start for word in wanted.words]
    assert "--text_pair" in refusal("explain", {**flags, "model": toy("pairs")})

    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert wanted.coloured() in run("explain", flags)
