"""Character spans as a tagger's input."""

import dataclasses
import random

import pytest

from bert_tf import Tokenizer, Vocabulary
from bert_tf.formats.sentences import (
    WHOLE_WORDS,
    Sentence,
    Splitting,
    fit_splitting,
    with_tags,
)
from bert_tf.formats.sources import Examples, Rows
from bert_tf.formats.spans import Annotation, Span, from_utf16, to_utf16, trimmed
from bert_tf.formats.tagging import without_overlaps
from bert_tf.tasks.tag import evaluation
from bert_tf.tokenization.tokenizer_files import Casing, load_tokenizer
from bert_tf.tokenization.vocabulary import SPECIAL_TOKENS
from tests.support import MODEL, TRANSFORMERS

ROWS = Rows("data", [])
TOKENS = [*SPECIAL_TOKENS, "berlin", "berliner", "##reise", "ex", "google", "in", *"-北京"]
TOKENIZER = Tokenizer(Vocabulary(TOKENS))


def tagged(annotations, splitting, tokenizer=TOKENIZER, widen=False):
    sentences = [Sentence([], running_text=each.text, annotation=each) for each in annotations]
    return with_tags(Examples(ROWS, sentences), tokenizer, splitting, widen).items


@pytest.mark.parametrize(
    ("text", "span", "splitting", "words"),
    [
        ("in ex-Google", (3, 12), WHOLE_WORDS, ["in", "ex-Google"]),
        ("in北京", (2, 4), WHOLE_WORDS, ["in", "北", "京"]),
        ("in ex-Google", (6, 12), Splitting(False), ["in", "ex", "-", "Google"]),
        ("Berlinreise", (0, 6), Splitting(False, True), ["Berlin", "reise"]),
        ("Berliner", (0, 6), Splitting(False, True, {"Berliner": [6]}), ["Berlin", "er"]),
    ],
)
def test_words_are_split_no_more_than_the_spans_need(text, span, splitting, words):
    annotations = [Annotation(text, (Span(*span, "X"),))]
    assert fit_splitting(annotations, TOKENIZER) == splitting
    [sentence] = tagged(annotations, splitting)
    assert sentence.words == words and sentence.spans_of(sentence.tags) == {(*span, "X")}


def test_a_rare_slip_splits_only_its_own_word():
    annotations = [Annotation("Berlinreise", (Span(0, 11, "X"),))] * 99
    slip = Annotation("Google", (Span(1, 6, "X"),))
    assert fit_splitting([*annotations, slip], TOKENIZER) == Splitting(
        False, False, {"Google": [1]}
    )


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_any_training_span_is_kept_exactly(family):
    tokenizer = Tokenizer(Vocabulary.from_file(MODEL["vocab_file"]))
    if family == "roberta":
        tokenizer = load_tokenizer(TRANSFORMERS / "RobertaModel/tokenizer.json", Casing())
    rng, annotations = random.Random(0), []
    words = ["Fähre", "ferry's", "天气很好", "한국어", "U.S.-led", "3.5km", "😀ok", "Straßenbahn"]
    for _ in range(200):
        text = " ".join(rng.choices(words, k=5))
        bounds = sorted(rng.sample(range(len(text) + 1), 4))
        found = (trimmed(text, Span(*bounds[n : n + 2], "X")) for n in (0, 2))
        annotations.append(Annotation(text, tuple(filter(None, found))))
    for sentence in tagged(annotations, fit_splitting(annotations, tokenizer), tokenizer):
        assert sentence.spans_of(sentence.tags) == sentence.actual_spans()


@pytest.mark.parametrize(("widen", "f1"), [(False, 0), (True, 1)])
def test_a_held_out_span_inside_a_word_is_missed_unless_it_is_widened(widen, f1, caplog):
    found = tagged([Annotation("Berliner", (Span(0, 6, "LOC"),))], WHOLE_WORDS, widen=widen)
    assert evaluation.score_tags(found, [["B-LOC"]], as_spans=True).scores["eval_f1"] == f1
    assert "1 span(s) start or end where" in caplog.text


def test_the_longest_of_overlapping_spans_stays(caplog):
    inner, outer, apart = Span(8, 14, "LOC"), Span(0, 14, "ORG"), Span(15, 17, "X")
    annotation = Annotation("Bank of Berlin in", (inner, outer, apart), line=3)
    assert without_overlaps(ROWS, [annotation]) == [
        dataclasses.replace(annotation, spans=(outer, apart))
    ]
    assert "1 span(s) overlap" in caplog.text and "row 3" in caplog.text


def test_offsets_convert_to_utf16_and_back():
    text = "😀a😀😀北𠀀 b"
    units = [len(text[:offset].encode("utf-16-le")) // 2 for offset in range(len(text) + 1)]
    assert [to_utf16(offset, text) for offset in range(len(text) + 1)] == units
    assert [from_utf16(offset, text) for offset in units] == list(range(len(text) + 1))
    assert [from_utf16(offset, text) for offset in (-1, 1, 4, 99)] == [-1, 1, 3, len(text)]
