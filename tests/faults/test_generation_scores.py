"""BLEU and ROUGE work in every script, and agree with sacreBLEU and rouge-score."""

import unicodedata

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer

from bert_tf.tasks.generate.evaluation import score_generations


def scores_of(output, target):
    return score_generations([output], [[target]], lowercase=False).scores


@pytest.mark.parametrize(
    "output, target, rouge1",
    [
        ("लड़का खाता है", "लड़की खाती हो", 0),
        ("लड़का खाता है।", "लड़का सोता है।", 2 / 3),
        ("كَتَبَ الولد", "كُتُب الولد", 1 / 2),
        ("من می\u200cروم", "من می\u200cخورم", 1 / 2),
        ("나는 학교에 간다", "나는 집에 간다", 2 / 3),
        ("ดีมาก", "ดูมาก", 3 / 4),
        ("基于BERT的方法", "基于GPT的方法", 5 / 6),
        ("コーヒーを2杯", "コーヒーを3杯", 6 / 7),
    ],
)
def test_rouge_counts_whole_words_or_the_characters_of_unspaced_scripts(output, target, rouge1):
    assert scores_of(output, target)["eval_rouge1"] == pytest.approx(100 * rouge1)


@pytest.mark.parametrize(
    "output, target, tokenizer",
    [
        ("わたしはまいにちりんごをたべます。", "わたしはまいにちみかんをたべます。", "char"),
        ("東京都知事選挙の結果を発表した。", "大阪府知事選挙の結果を発表した。", "char"),
        ("ฉันชอบกินข้าวผัดทุกวัน", "ฉันชอบกินข้าวต้มทุกวัน", "char"),
        ("ខ្ញុំចូលចិត្តញ៉ាំបាយ", "ខ្ញុំចូលចិត្តញ៉ាំនំ", "char"),
        ("基于BERT的文本分类方法", "基于BERT的文本生成方法", "zh"),
        ("나는 오늘 아침에 친구와 학교에 간다", "나는 오늘 아침에 친구와 시장에 간다", "13a"),
        (
            "We took the train to 京都 in May this year.",
            "We took the bus to 京都 in May this year.",
            "13a",
        ),
    ],
)
def test_bleu_is_that_of_sacrebleu_for_the_script(output, target, tokenizer):
    found = score_generations([output], [[target]], lowercase=False)
    expected = sacrebleu.corpus_bleu([output], [[target]], tokenize=tokenizer).score
    assert 40 < found.scores["eval_bleu"] == pytest.approx(expected)
    assert f"tok:{tokenizer}" in found.notes[0] and 50 < found.scores["eval_rouge_l"] < 100


def test_rouge_of_english_is_that_of_rouge_score():
    output, target = "It's a well_known fact: 3.5 cats (or A4s)!", "it is a known fact, 5 cats"
    theirs = RougeScorer(["rouge1", "rouge2", "rougeL"]).score(target, output)
    ours = [value for name, value in scores_of(output, target).items() if "rouge" in name]
    assert ours == pytest.approx([100 * each.fmeasure for each in theirs.values()])


@pytest.mark.parametrize(
    "text", ["Tiếng Việt rất là đẹp", "나는 오늘 학교에 간다", "がっこうでべんきょう"]
)
def test_letters_that_are_written_in_parts_are_the_same_letters(text):
    found = scores_of(unicodedata.normalize("NFD", text), text)
    assert list(found.values()) == pytest.approx([100] * 5)


def test_tibetan_with_one_syllable_changed():
    found = score_generations(["ང་ལྷ་ས་ལ་འགྲོ་གི་ཡིན།"], [["ང་ལྷ་ས་ལ་ཡོང་གི་ཡིན།"]], lowercase=False)
    assert "tok:char" in found.notes[0] and 50 < found.scores["eval_bleu"] < 100
