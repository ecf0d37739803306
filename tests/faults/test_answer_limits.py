"""A reader's defaults lose no question or answer, and its scores hold in every script."""

import unicodedata

import pytest

from bert_tf import BertConfig, Tokenizer, Vocabulary
from bert_tf.formats.squad import Question
from bert_tf.tasks.answer import evaluation
from bert_tf.tasks.answer.task import AnswerTask
from bert_tf.tasks.answer.training import AnswerOptions, AnswerTraining
from bert_tf.tokenization.vocabulary import SPECIAL_TOKENS


def reader(**settings):
    tokenizer = Tokenizer(Vocabulary([*SPECIAL_TOKENS, "a"]))
    return AnswerTask(BertConfig(vocab_size=6, max_position_embeddings=512), tokenizer, settings)


def asking(first, tokens, question="a"):
    """The answer is so many tokens of a context of 300."""
    return Question("q", question, "a " * 300, ("a",), (2 * first, 2 * (first + tokens) - 1))


@pytest.mark.parametrize(
    ("context", "reference", "answer", "exact", "f1"),
    [
        ("他住在河边。", "河边", "在河边。", 0, 0.8),
        ("これはりんごです。", "りんご", "「りんご」", 1, 1),
        ("これはりんごです。", "りんご", "りんごです", 0, 0.75),
        ("สมชายไปตาก", "ตาก", "ไปตาก", 0, 0.75),
        ("वह दिल्ली में है।", "दिल्ली में है", "दिल्ली में है।", 1, 1),
        ("लड़का खाता है", "लड़का", "लड़की", 0, 0),
        ("Он написал «Идиот».", "Идиот", "«идиот»", 1, 1),
        ("Витамин A нужен глазам", "Витамин A", "Витамин", 0, 2 / 3),
        ("서울에 산다", unicodedata.normalize("NFD", "서울"), "서울", 1, 1),
        # The official script splits only at spaces, and drops only ASCII's punctuation.
        ("The law was named 大元通制 in that year.", "大元通制", "大元", 0, 0),
        ("He wrote “Faust” in Weimar.", "Faust", "“Faust”", 0, 0),
    ],
)
def test_scores(context, reference, answer, exact, f1):
    found = evaluation.score_answers([Question("q", "?", context, (reference,))], [answer])
    assert found == pytest.approx({"eval_exact_match": exact, "eval_f1": f1})


def test_a_long_question_is_read_whole_unless_a_limit_is_given():
    question = asking(0, 1, "a " * 150)
    assert not reader(max_seq_length=384).encode([question]).details[0].truncated
    assert reader(max_query_length=64).encode([question]).details[0].truncated


def test_short_windows_overlap_so_that_one_holds_each_answer():
    encoded = reader(max_seq_length=128).encode([asking(first, 30) for first in range(270)])
    holding = encoded.sequences.example_index[encoded.sequences.targets.any(axis=1)]
    assert set(holding) == set(range(270))


def test_the_originals_lengths_keep_its_stride():
    rules = reader(max_seq_length=256).rules
    assert (rules.doc_stride, rules.max_query_length) == (128, 126)


@pytest.mark.parametrize(
    ("long_ones", "given", "longest"), [(1, None, 30), (20, None, 70), (20, 10, 10)]
)
def test_answers_may_be_as_long_as_those_in_training(long_ones, given, longest):
    questions = [asking(0, 70)] * long_ones + [asking(0, 2)] * 200
    options = AnswerOptions(output_dir="run", max_answer_length=given)
    task, _ = AnswerTraining().training_set(reader(max_answer_length=given), questions, "", options)
    assert task.rules.max_answer_length == longest
