"""What must hold for every record, on corpora in which a token's id tells its place."""

import random

import numpy as np
import pytest

from bert_tf import Vocabulary
from bert_tf.pretraining_data import blocks, documents
from bert_tf.pretraining_data.masking import unmask
from tests.support import INPUTS, ORACLE, numbered_corpus, read_records

CLS, SEP = 2, 3


@pytest.fixture
def make(run, tmp_path):
    def make_records(flags):
        run("create_pretraining_data", {"output_file": tmp_path / "out", "num_workers": 1, **flags})
        return read_records(tmp_path / "out")

    return make_records


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_TOKENS", 3000)
    monkeypatch.setattr(documents, "BUNDLE_CHARACTERS", 2000)
    monkeypatch.setattr(documents, "LONGEST_STRETCH", 900)


def texts_of(records):
    """Each record's unmasked texts, without the special tokens."""
    for ids, mask in zip(unmask(records), records["input_mask"], strict=True):
        ids = ids[: mask.sum()]
        assert ids[0] == CLS and ids[-1] == SEP
        yield [part[1:] for part in np.split(ids, np.flatnonzero(ids == SEP))[:-1]]


@pytest.mark.parametrize("seed", range(6))
def test_records_are_well_formed_and_unmask_to_the_corpus(seed, make, small_blocks, tmp_path):
    rng = random.Random(seed)
    corpus, document_of = numbered_corpus(tmp_path, 60, seed, files=3)
    length, slots, share = rng.choice([8, 37, 200]), rng.randint(1, 40), rng.uniform(0.05, 0.4)
    flags = {"max_seq_length": length, "max_predictions_per_seq": slots, "masked_lm_prob": share}
    records = make({**corpus, **flags, "dupe_factor": 2, "do_whole_word_mask": seed % 2})
    for number, (first, second) in enumerate(texts_of(records)):
        record = {name: rows[number].tolist() for name, rows in records.items()}
        total = len(first) + len(second) + 3
        padding = [0] * (length - total)
        assert record["input_mask"] == [1] * total + padding
        assert record["segment_ids"] == [0] * (len(first) + 2) + [1] * (len(second) + 1) + padding
        assert record["input_ids"][total:] == padding
        for text in (first, second):
            assert (np.diff(text) == 1).all() and document_of[text[0]] == document_of[text[-1]] >= 0
        is_random = document_of[first[0]] != document_of[second[0]]
        assert record["next_sentence_labels"] == [is_random]
        if not is_random:
            assert second[0] == first[-1] + 1 or (total == length and second[0] > first[-1])
        count = min(slots, max(1, round(total * share)), total - 3)
        assert record["masked_lm_weights"] == [1] * count + [0] * (slots - count)
        positions = record["masked_lm_positions"][:count]
        assert positions == sorted(set(positions) - {0, len(first) + 1, total - 1})


def test_records_are_shuffled_and_negatives_cross_files(make, tmp_path):
    corpus, document_of = numbered_corpus(tmp_path, 100, files=2)
    pairs = np.array([document_of[[a[0], b[0]]] for a, b in texts_of(make(corpus))])
    assert abs(np.corrcoef(pairs[:, 0], np.arange(len(pairs)))[0, 1]) < 0.1
    assert np.mean(np.diff(pairs[:, 0]) == 0) < 0.04
    negatives = pairs[pairs[:, 0] != pairs[:, 1]]
    assert 0.4 < np.mean(negatives[:, 0] // 50 != negatives[:, 1] // 50) < 0.6


def test_held_out_documents_are_whole_and_apart(make, small_blocks, tmp_path):
    corpus, document_of = numbered_corpus(tmp_path, 100)
    sides = [make({**corpus, "eval_fraction": 0.2}), read_records(tmp_path / "out.eval")]
    train, held_out = ({document_of[t[0]] for ts in texts_of(side) for t in ts} for side in sides)
    assert (len(train), len(held_out), train & held_out) == (80, 20, set())


def test_single_texts_hold_every_token_once_a_pass(make, small_blocks, tmp_path):
    corpus, document_of = numbered_corpus(tmp_path, 40)
    records = make({**corpus, "sentence_pairs": False, "max_seq_length": 16, "dupe_factor": 3})
    counts = np.bincount(np.concatenate([text for [text] in texts_of(records)]))
    assert counts[5:].tolist() == [3] * (len(document_of) - 5)
    assert not records["segment_ids"].any()


@pytest.mark.parametrize("exponent", [1, 0.5, 0])
def test_languages_are_sampled_by_size_to_the_exponent(exponent, make, small_blocks, tmp_path):
    corpus, document_of = numbered_corpus(tmp_path, 100, files=10)
    languages = f"{tmp_path}/corpus0.txt,{tmp_path}/corpus[1-9].txt"
    flags = {"input_file": languages, "sampling_exponent": exponent, "sentence_pairs": False}
    tokens = np.concatenate([text for [text] in texts_of(make({**corpus, **flags}))])
    weights = np.bincount(document_of[5:] >= 10) ** exponent
    assert np.mean(document_of[tokens] < 10) == pytest.approx(weights[0] / weights.sum(), abs=0.01)


def chosen_tokens(records):
    chosen = np.zeros_like(records["input_ids"], bool)
    np.put_along_axis(chosen, records["masked_lm_positions"], True, axis=1)
    chosen[:, 0] = False
    return chosen


def test_a_words_pieces_are_masked_together(make):
    flags = {"input_file": ORACLE / "corpus.txt", "vocab_file": ORACLE / "vocab.txt"}
    records = make({**flags, "do_whole_word_mask": True, "sentence_pairs": False})
    tokens = np.array(Vocabulary.from_file(ORACLE / "vocab.txt").tokens)[unmask(records)]
    chosen, joined = chosen_tokens(records), np.char.startswith(tokens[:, 1:], "##")
    assert (chosen[:, 1:] == chosen[:, :-1])[joined].all() and chosen[:, 1:][joined].sum() > 20


def test_segmented_chinese_words_are_masked_together(make, run, tmp_path):
    text = (INPUTS / "corpus-chinese-segmented.txt").read_text("utf-8")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set("".join(text.split())))]
    Vocabulary(tokens).save(tmp_path / "vocab.txt")
    flags = {"vocab_file": tmp_path / "vocab.txt", "do_whole_word_mask": True, "dupe_factor": 50}
    records = make({**flags, "input_file": INPUTS / "corpus-chinese-segmented.txt"})
    characters, chosen = np.array(tokens)[unmask(records)], chosen_tokens(records)
    joined = np.isin(np.char.add(characters[:, :-1], characters[:, 1:]), text.split())
    assert (chosen[:, 1:] == chosen[:, :-1])[joined].all() and chosen[:, 1:][joined].sum() > 20

    (tmp_path / "plain").write_text(text.replace(" ", ""), "utf-8")
    flags |= {"input_file": tmp_path / "plain", "output_file": tmp_path / "out", "num_workers": 1}
    assert "does nothing for this Chinese text" in run("create_pretraining_data", flags)
