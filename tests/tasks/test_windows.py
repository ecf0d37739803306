"""The vocabulary's words are numbers, so a token tells its place in the text."""

import random
from pathlib import Path

import numpy as np

from bert_tf import BertConfig, Tokenizer, Vocabulary
from bert_tf.batching.packing import IGNORE_INDEX
from bert_tf.batching.windows import make_windows
from bert_tf.formats.sentences import Sentence, with_documents
from bert_tf.formats.squad import Question
from bert_tf.formats.tagging import TaggedDataOptions, read_sentences
from bert_tf.tasks.answer.task import AnswerTask
from bert_tf.tasks.tag.task import TagTask

PLAIN = 400
TOKENS = [*map(str, range(PLAIN)), "##x", "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
TOKENIZER = Tokenizer(Vocabulary(TOKENS))
CONFIG = BertConfig(len(TOKENS))


def encode_words(sentences, tags, length, document_context):
    settings = {"max_seq_length": length, "document_context": document_context}
    return TagTask(CONFIG, TOKENIZER, settings, tuple(tags)).encode(sentences).sequences


def text(count, start=0):
    return " ".join(map(str, range(start, start + count)))


def encode_texts(examples, max_seq_length, long_text):
    return make_windows(examples, TOKENIZER, max_seq_length, long_text, Path("table"))[0].finish()


def numbers_in(sequences):
    return [
        row[row < PLAIN].tolist() for row in np.split(sequences.token_ids, sequences.starts[1:-1])
    ]


def test_long_texts_are_cut_and_that_is_reported(caplog):
    examples = [(text(20),), (text(3),)]
    assert numbers_in(encode_texts(examples, 10, "truncate"))[0] == list(range(8))
    assert "cuts 1 of 2 examples, and 52% of the tokens" in caplog.text
    assert numbers_in(encode_texts(examples, 10, "head_tail"))[0] == [0, 1, *range(14, 20)]


def test_windows_cover_the_whole_text():
    rng = random.Random(0)
    for _ in range(200):
        length, limit, second = rng.randint(0, 200), rng.randint(9, 60), rng.randint(0, 1)
        pair = (text(2, 300),) * second + (text(length),)
        found = encode_texts([pair] * 2, limit, "windows")
        assert np.diff(found.starts).max() <= limit
        windows = numbers_in(found)[len(found) // 2 :]
        assert {n for window in windows for n in window if n < 300} == set(range(length))
        assert all(window[:2] == [300, 301] for window in windows if second)


def test_every_word_is_tagged_once_on_its_first_piece():
    rng = random.Random(0)
    for _ in range(200):
        sentences, count = [], 0
        for number in range(rng.randint(1, 6)):
            places = range(count, count := count + rng.randint(1, 40))
            words = [f"{place}{'x' * rng.choice([0, 0, 1, 9])}" for place in places]
            sentences.append(Sentence(words, list(map(str, places)), [], document=number // 3))
        limit, context = rng.randint(4, 50), rng.random() < 0.5
        found = encode_words(with_documents(sentences), TOKENS, limit, context)
        read = found.token_targets != IGNORE_INDEX
        assert (
            found.token_targets[read].tolist() == found.token_ids[read].tolist() == [*range(count)]
        )
        assert np.diff(found.starts).max() <= limit
        units = {int(tag): s.document if context else id(s) for s in sentences for tag in s.tags}
        assert all(len({units[n] for n in window}) == 1 for window in numbers_in(found))


def test_document_context_lies_on_both_sides():
    sentences = [Sentence(text(4, start).split(), [], [], 0) for start in (0, 4, 8)]
    found = encode_words(with_documents(sentences), (), 10, True)
    assert numbers_in(found) == [[*range(8)], [*range(2, 10)], [*range(4, 12)]]


def test_a_held_out_or_sampled_sentence_keeps_its_true_neighbours(tmp_path):
    blocks = ["".join(f"{n} O\n" for n in range(start, start + 4)) for start in range(100, 124, 4)]
    (tmp_path / "tags").write_text("\n".join([*blocks[:4], "-DOCSTART- O\n", *blocks[4:]]))
    share = read_sentences(tmp_path / "tags", TaggedDataOptions(), labelled=True).take([1, 3, 4])
    found = encode_words(share.items, ["O"], 10, True)
    assert numbers_in(found) == [[*range(start, start + 8)] for start in (102, 108, 116)]
    tagged = found.token_ids[found.token_targets != IGNORE_INDEX].tolist()
    assert tagged == [*range(104, 108), *range(112, 120)]


def test_a_window_points_at_the_whole_answer_or_at_cls():
    context = text(30, 100)
    question = Question(
        "q", "7", context, ("112 113 114",), (context.index("112"), context.index(" 115"))
    )
    settings = {"max_seq_length": 14, "doc_stride": 4, "max_query_length": 2}
    sequences = AnswerTask(CONFIG, TOKENIZER, settings).encode([question]).sequences
    batch = sequences.take(np.arange(len(sequences)))
    pointed = np.take_along_axis(batch["input_ids"], batch["targets"].astype(int), axis=1).tolist()
    none = [TOKENS.index("[CLS]")] * 2
    assert pointed == [none, none, [112, 114], [112, 114], none, none]
