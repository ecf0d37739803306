"""A target's tokens give it back, whatever its spacing and its letters."""

import json
import pickle
import random

import pytest
import tokenizers

from bert_tf import BertConfig, Tokenizer, Vocabulary
from bert_tf.formats.parallel import SourceTargets
from bert_tf.formats.sources import Examples
from bert_tf.reports.results import Predictions
from bert_tf.tasks.generate.evaluation import GenerateEvaluator
from bert_tf.tasks.generate.task import GenerateTask, Generation
from bert_tf.tokenization import spacing
from bert_tf.tokenization.spacing import Detokenizer
from bert_tf.tokenization.tokenizer_files import definition_of
from bert_tf.tokenization.vocabulary import SPECIAL_TOKENS
from tests.support import INPUTS, ORACLE

LINES = (INPUTS / "faults/spacing.tsv").read_text("utf-8").splitlines()[1:]
TEXTS = [
    *(line.split("\t")[1] for line in LINES),
    "Quoi\u00a0?\n1, 2 ou  1,2",
    "« Bonjour ! » dit-il\u202f; l’hôtel d'en face",
    "基于 BERT 的方法,与GPT-2相比（见表 1）",
    "می\u200cخواهم بروم، اما\tنه",
    "\u095b is not ज\u093c, nor cafe\u0301 café",
    "👨\u200d👩\u200d👧 ## #a a##b [JOIN] [U+0020] [SEP] \ufffd",
    "ก" * 450,
]


def round_trips(texts, start):
    """Each text as our detokenizer and the tokenizers library give it back."""
    tokenizer = spacing.with_tokens_for(texts, start)
    targets = pickle.loads(pickle.dumps(spacing.for_targets(tokenizer)))  # As a worker gets it.
    ids = list(map(targets.encode, texts))
    library = tokenizers.Tokenizer.from_str(json.dumps(definition_of(tokenizer)))
    return list(map(Detokenizer(tokenizer.vocabulary).text, ids)), library.decode_batch(ids)


@pytest.fixture(scope="module")
def cased():
    return Tokenizer(Vocabulary.from_file(ORACLE / "vocab.txt"), False, normalize_nfc=True)


def test_any_text_comes_back_as_it_was(cased):
    rng, letters = random.Random(0), "".join(TEXTS[:-1])
    texts = [*TEXTS, *("".join(rng.choices(letters, k=12)) for _ in range(500))]
    assert round_trips(texts, cased) == (texts, texts)


def test_an_uncased_model_keeps_accents_and_vowel_signs(cased):
    texts, uncased = ["schön, तंदूर गरम है। 학교"], Tokenizer(cased.vocabulary, do_lower_case=True)
    assert round_trips([text.upper() for text in texts], uncased) == (texts, texts)
    assert spacing.with_tokens_for(texts, uncased).words("Schön") == ["schon"]


def test_added_tokens_keep_their_ids_and_their_spacing(cased):
    start, texts = cased.with_tokens(["C++", "ｶﾞ", "tealeaf"]), ["C++ (C++11), aｶﾞb tealeaf"]
    assert round_trips(texts, start) == (texts, texts)
    assert spacing.with_tokens_for(texts, start).encode("tealeaf") == start.encode("tealeaf")


def test_usual_spacing_takes_no_tokens(cased):
    text = "Yes, the T-shirt isn't cold.基于BERT的。"
    tokenizer = spacing.with_tokens_for([text], cased)
    assert spacing.for_targets(tokenizer).encode(text) == tokenizer.encode(text)


def test_each_prediction_keeps_to_its_line(tmp_path):
    results = [Generation(text, 0.0, False, False) for text in ("two\nlines", "one")]
    examples = Examples(tmp_path, [SourceTargets("a"), SourceTargets("b")])
    tokenizer = Tokenizer(Vocabulary(SPECIAL_TOKENS))
    evaluator = GenerateEvaluator(GenerateTask(BertConfig(8, decoder_layers=1), tokenizer))
    evaluator.write_predictions(tmp_path, "", examples, None, Predictions(results, []))
    assert (tmp_path / "predictions.txt").read_text() == "two lines\none\n"
    assert "two\nlines" in (tmp_path / "predictions.csv").read_text()
