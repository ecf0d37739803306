"""--normalize_nfc, from the tokenizer to the exported model."""

import pickle
import random
import sys
import unicodedata

import pytest

import bert_tf
from bert_tf import Tokenizer, Vocabulary
from bert_tf.checkpoints.plan import ModelOptions, plan_model
from bert_tf.tokenization import words
from bert_tf.tokenization.tokenizer_files import Casing, load_tokenizer
from tests.support import read_records
from tests.toy_models import ONE_LAYER

WHOLE, IN_PARTS = "Zürich", "Zu\u0308rich"
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
# Marks out of order, Hangul in parts, and characters that NFC replaces or takes apart.
CHARACTERS = (
    "aue U=.\t\x00\xad\u0301\u0308\u0323\u0338\u0344\u1112\u1161\u11ab하\u212b\u0958\uf900\u2000"
)


def random_texts(count):
    rng = random.Random(0)
    return ["".join(rng.choices(CHARACTERS, k=rng.randint(0, 12))) for _ in range(count)]


def by_character(lower, strip):
    known = sorted(set("".join(map(words.compose, random_texts(300)))) - set(" \t\u2002"))
    return Tokenizer(Vocabulary([*SPECIAL, *known, *(f"##{c}" for c in known)]), lower, strip, True)


def test_it_is_off_by_default_and_offsets_point_into_the_written_text():
    vocabulary = Vocabulary([*SPECIAL, "Zü", "##rich"])
    assert Tokenizer(vocabulary).tokenize(IN_PARTS) == ["[UNK]"]
    tokenizer = pickle.loads(pickle.dumps(Tokenizer(vocabulary, normalize_nfc=True)))
    assert tokenizer.words(IN_PARTS) == [WHOLE]
    text = f"{IN_PARTS} {WHOLE}"
    found = [text[token.start : token.end] for token in tokenizer.tokenize_with_offsets(text)]
    assert found == ["Zu\u0308", "rich", "Zü", "rich"]


def test_every_decomposed_character_is_traced_to_its_parts():
    for character in map(chr, range(sys.maxunicode + 1)):
        parts = unicodedata.normalize("NFD", character)
        if parts != character:
            assert len(words.composed_origins(parts)) == len(words.compose(parts)), ascii(character)


@pytest.mark.parametrize("lower, strip", [(True, True), (True, False), (False, False)])
def test_the_graph_has_the_same_ids_and_offsets(lower, strip):
    import tensorflow as tf

    from bert_tf.export.graph_text import GraphTokenizer

    tokenizer = by_character(lower, strip)
    graph, plain = GraphTokenizer(tokenizer), Tokenizer(tokenizer.vocabulary, lower, strip)
    for texts in (random_texts(300), ["", ""]):
        ids = [plain.encode(unicodedata.normalize("NFC", text)) for text in texts]
        tokens = list(map(tokenizer.tokenize_with_offsets, texts))
        assert list(map(tokenizer.encode, texts)) == ids == [[t.id for t in row] for row in tokens]
        found = graph.locate(tf.constant(texts))
        assert found.ids.merge_dims(1, 2).to_list() == ids == graph.encode(texts).to_list()
        slices = [each.decode() for each in found.slices(found.starts, found.ends).numpy()]
        assert slices == [
            text[t.start : t.end] for text, row in zip(texts, tokens, strict=True) for t in row
        ]


def test_it_follows_records_into_every_later_model(refusal, run, tmp_path, toy):
    import tensorflow as tf

    tokens = [*SPECIAL, WHOLE, "Bern", "and"]
    Vocabulary(tokens).save(tmp_path / "vocab.txt")
    (tmp_path / "corpus").write_text(f"{IN_PARTS} and Bern\nBern and {IN_PARTS}\n\n" * 4, "utf-8")
    making = {"input_file": tmp_path / "corpus", "output_file": tmp_path / "records"}
    making |= {"vocab_file": tmp_path / "vocab.txt", "max_seq_length": 16, "num_workers": 1}
    run("create_pretraining_data", making, "--normalize_nfc")
    assert tokens.index("[UNK]") not in read_records(tmp_path / "records")["masked_lm_ids"]

    flags = {"input_file": tmp_path / "records", "bert_config_file": ONE_LAYER["bert_config_file"]}
    flags |= {"output_dir": tmp_path / "base", "num_train_steps": 1, "train_batch_size": 2}
    run("run_pretraining", flags, "--do_train")
    assert "--normalize_nfc=true" in (tmp_path / "base/run.flags").read_text()
    from_base = {**making, "vocab_file": tmp_path / "base"}
    assert "(0.00% [UNK])" in run("create_pretraining_data", from_base)
    run("create_pretraining_data", making)
    assert "made with --normalize_nfc=False" in refusal("run_pretraining", flags, "--do_train")

    later = plan_model(ModelOptions(init_checkpoint=tmp_path / "base"), tmp_path / "tagger")
    assert later.tokenizer.tokenize(IN_PARTS) == [WHOLE]
    casing = {"do_lower_case": False, "normalize_nfc": True}
    model = bert_tf.load(toy("tagger"), vocab_file=tmp_path / "base", **casing)
    assert model.tokenizer.tokenize(IN_PARTS) == [WHOLE]
    model.export(tmp_path / "served")
    served, text = tf.saved_model.load(str(tmp_path / "served")), tf.constant([f"{IN_PARTS} and"])
    assert served.signatures["tokenize"](text=text)["ids"].numpy().tolist() == [[5, 7]]
    assert served.signatures["tag"](text=text)["ends"].numpy().tolist() == [[7, 11]]


def test_a_run_keeps_its_own_setting_over_that_of_its_start(loaded, tmp_path, toy):
    assert not loaded("pairs").tokenizer.normalize_nfc
    loaded("pairs", normalize_nfc=True).save(tmp_path / "model")
    options = ModelOptions.from_arguments({"init_checkpoint": toy("pairs")})
    assert plan_model(options, tmp_path).tokenizer.normalize_nfc
    assert not plan_model(options, tmp_path / "new").tokenizer.normalize_nfc


def test_a_new_vocabulary_has_whole_letters_and_keeps_the_setting(run, tmp_path):
    (tmp_path / "corpus").write_text(f"{IN_PARTS} and Bern\n" * 50, "utf-8")
    flags = {"input_file": tmp_path / "corpus", "output_file": tmp_path / "vocab.txt"}
    flags |= {"vocab_size": 60, "do_lower_case": False, "num_workers": 1}
    run("train_vocab", flags, "--normalize_nfc")
    tokenizer = load_tokenizer(tmp_path / "vocab.txt", Casing())
    assert tokenizer.tokenize(IN_PARTS) == [WHOLE]
    assert "\u0308" not in "".join(tokenizer.vocabulary.tokens)
