"""A tagger finds entities in running text: without spaces, and past its length."""

import json
import random
import shutil

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf import Tokenizer, Vocabulary
from bert_tf.checkpoints import source
from bert_tf.export.graph_text import GraphTokenizer
from bert_tf.formats import spans
from bert_tf.formats.sentences import Sentence, Splitting, as_running_text, split_text
from bert_tf.tasks.tag import export
from bert_tf.tasks.tag.task import TagTask
from bert_tf.tokenization.tokenizer_files import Casing, load_tokenizer
from bert_tf.tokenization.vocabulary import SPECIAL_TOKENS
from tests.support import INPUTS, TRANSFORMERS

FAULTS = INPUTS / "faults"
PUBLISHED = TRANSFORMERS / "RobertaForTokenClassification"
TAGS = ("O", "B-PER", "I-PER", "B-LOC", "I-LOC")
CONFIG = bert_tf.BertConfig(vocab_size=8)
BY_PIECES = Splitting(tags_unspaced_pieces=True)
LETTERS = "アキラさんはかสมชายอู่ทีกรุงเพab한"
PIECES = [*LETTERS, "北", "京", "さん", "ชาย", "ab"]
TOKENIZER = Tokenizer(
    Vocabulary([*SPECIAL_TOKENS, *PIECES, *(f"##{piece}" for piece in PIECES)]), False
)


def entities(tagging):
    return [(entity.text, entity.label) for entity in tagging.entities]


def test_words_in_japanese_teach_a_tagger_for_running_text(tmp_path):
    model = bert_tf.train(
        "tag",
        FAULTS / "japanese-words.conll",
        init_checkpoint=FAULTS / "xlmr-tiny",
        output_dir=tmp_path,
        learning_rate=5e-3,
        num_train_epochs=50,
        dev_fraction=0,
    )
    running = (FAULTS / "japanese-running.txt").read_text("utf-8").strip()
    words = ["アキラ", "さん", "は", "パリ", "に", "住んで", "います", "。"]
    for tagging in model.tag([running, " ".join(words), words]):
        assert entities(tagging) == [("アキラ", "PER"), ("パリ", "LOC")]
    assert entities(model.tag("ケンジさんは横浜に住んでいます。")) == [
        ("ケンジ", "PER"),
        ("横浜", "LOC"),
    ]


def test_words_in_thai_keep_their_entities_with_a_byte_level_tokenizer():
    tokenizer = load_tokenizer(FAULTS / "roberta-split-words/tokenizer.json", Casing())
    sentence = Sentence(["มาลี", "ไป", "น่าน"], ["B-PER", "O", "B-LOC"])
    learnt = as_running_text(sentence, TAGS, tokenizer, BY_PIECES)
    logits = np.eye(len(TAGS))[list(map(TAGS.index, learnt.tags))]
    split = split_text("มาลีไปน่าน", tokenizer, BY_PIECES)
    tagging = TagTask(CONFIG, tokenizer, labels=TAGS).decode(None, split, [{"logits": logits}])
    assert entities(tagging) == [("มาลี", "PER"), ("น่าน", "LOC")]


@pytest.mark.parametrize(
    ("words", "tags", "text", "spread"),
    [
        ("北京 さん", "B-LOC O", "北京さん", "B-LOC I-LOC O"),
        ("ab ab สมชาย อ", "O O B-PER O", "ab abสมชายอ", "O O B-PER I-PER I-PER O"),
    ],
)
def test_each_piece_of_a_written_sentence_has_its_words_tag(words, tags, text, spread):
    written = as_running_text(Sentence(words.split(), tags.split()), TAGS, TOKENIZER, BY_PIECES)
    assert (written.running_text, written.tags) == (text, spread.split())


@pytest.mark.parametrize("words", [["北", "京"], ["ab", "abb"]])
def test_a_sentence_that_reads_the_same_when_written_is_learnt_once(words):
    assert as_running_text(Sentence(words, ["O", "O"]), TAGS, TOKENIZER, BY_PIECES) is None


def test_tags_spread_in_any_spelling():
    assert spans.spread_tag("X-S", 2, ["O", "X-B", "X-I", "X-S"]) == ["X-B", "X-I"]
    assert spans.spread_tag("PER", 2, ["O", "PER"]) == ["PER", "PER"]
    assert spans.spread_tag("S", 2, ["N", "V", "S", "I", "D"]) == ["S", "S"]


@pytest.mark.parametrize("lower", [False, True])
def test_the_graph_splits_and_windows_as_python_does(lower):
    tokenizer, rng = Tokenizer(TOKENIZER.vocabulary, lower), random.Random(0)
    signs = [*PIECES, *"  \n。-\u200b\u0301が한😀"]
    texts = ["".join(rng.choices(signs, k=rng.randint(0, 70))) for _ in range(200)]
    found = GraphTokenizer(tokenizer).locate(tf.constant(texts))
    found = export._with_unspaced_pieces(export._with_joined_words(found))
    splits = [split_text(text, tokenizer, BY_PIECES) for text in texts]
    assert found.ids.to_list() == [split.pieces for split in splits]
    words = [word.decode() for word in found.slices(*found.word_spans()).numpy()]
    assert words == [split.text[start:end] for split in splits for start, end in split.spans]

    sentences = [Sentence([], running_text=text) for text in texts]
    settings = {"max_seq_length": 24, "window_length": 12, **vars(BY_PIECES)}
    sequences = TagTask(CONFIG, tokenizer, settings, TAGS).encode(sentences).sequences
    windows = np.split(sequences.token_ids, sequences.starts[1:-1])
    assert export._word_windows(found.ids, 24, 12)[0].to_list() == [
        w[1:-1].tolist() for w in windows
    ]


@pytest.mark.parametrize(("stated", "longest"), [({}, 128), ({"max_seq_length": 256}, 256)])
def test_only_a_text_past_a_published_taggers_length_gets_short_windows(stated, longest):
    config = bert_tf.BertConfig(vocab_size=len(TOKENIZER.vocabulary), max_position_embeddings=512)
    task = TagTask(config, TOKENIZER, stated).with_head(
        source.locate_to_predict(PUBLISHED, None), None
    )

    def lengths(words):
        return np.diff(task.encode([task.example_of("a " * words, "")]).sequences.starts)

    assert lengths(task.max_seq_length - 2).tolist() == [task.max_seq_length]
    assert max(lengths(task.max_seq_length - 1)) == longest


def test_a_published_tagger_splits_scripts_without_spaces_but_a_stored_one_keeps_its_rule(tmp_path):
    folder = shutil.copytree(PUBLISHED, tmp_path / "model")
    assert [word.text for word in bert_tf.load(folder).tag("アキラ").words] == ["ア", "キ", "ラ"]
    config = json.loads((folder / "config.json").read_text())
    config["bert_tf_inputs"] = {"max_seq_length": 32}
    (folder / "config.json").write_text(json.dumps(config))
    assert [word.text for word in bert_tf.load(folder).tag("アキラ").words] == ["アキラ"]
