"""`--recipe=fast`, and the initial weights that it takes."""

import shutil

import numpy as np
import pytest
from scipy import sparse

from bert_tf import BertConfig, BertPretrainer
from bert_tf.checkpoints import source
from bert_tf.families.config import SIZES
from bert_tf.layers.base import seeded_initializers
from bert_tf.pretraining_data.masking import unmask
from bert_tf.pretraining_data.reading import count_contexts
from bert_tf.tasks.pretrain import initialization
from bert_tf.training.run import Schedule
from tests.support import (
    MODEL,
    ORACLE,
    TRAJECTORY,
    assert_same_bits,
    config_with,
    read_checkpoint,
    read_metrics,
    read_records,
    read_results,
)

FAST = {**MODEL, "input_file": ORACLE / "records.tfrecord", "do_train": True, "recipe": "fast"}
FAST |= {"train_batch_size": 8, "num_train_steps": 10, "precision": "float32"}


@pytest.mark.parametrize(
    ("size", "family"),
    [
        *((size, "bert") for size in ("tiny", "mini", "small", "base", "large")),
        *((size, family) for size in ("tiny", "base") for family in ("modernbert", "xlnet")),
        ("tiny", "distilbert"),
    ],
)
def test_two_heads_start_on_the_neighbours_at_length_512(size, family):
    width = SIZES[size][1]
    with seeded_initializers(0):
        model = BertPretrainer(BertConfig(100, width, 1, width // 64, 8, model_type=family))
    initialization.attend_to_neighbours(model)
    ids = np.random.default_rng(0).integers(0, 100, (1, 512))
    [[weights]] = np.array(model.encoder.attention_weights({"input_ids": ids}))
    assert np.diagonal(weights[0], -1).mean() > 0.4 and np.diagonal(weights[1], 1).mean() > 0.4
    if family == "bert":  # [CLS] looks at all tokens.
        assert weights[:2, 0].max() < 0.2


def test_words_start_as_close_together_as_their_neighbours_and_texts_are_alike():
    with seeded_initializers(0):
        model = BertPretrainer(BertConfig(41, 32, 1, 2, 8))
    before = model.encoder.embeddings.word_embeddings.numpy()
    kind, topic = np.arange(40) % 4, np.arange(40) // 10
    tables = (kind[:, None] + 1) % 4 == kind, topic[:, None] == topic
    # The last token never occurs.
    contexts = [sparse.csr_array(np.pad(5.0 * table, (0, 1))) for table in tables]
    initialization.embed_by_context(model, contexts)
    words = model.encoder.embeddings.word_embeddings.numpy()
    np.testing.assert_array_equal(words[40], before[40])
    similarity = np.corrcoef(words[:40])
    shared = (kind[:, None] == kind).astype(int) + (topic[:, None] == topic)
    assert similarity[shared == 2].min() > 0.7 > similarity[shared < 2].max()
    assert similarity[shared == 1].mean() > 0.2 > similarity[shared == 0].max()


def test_contexts_are_counted_within_each_text():
    records = read_records(ORACLE / "records.tfrecord")
    neighbours, texts = np.zeros((415, 830)), []
    for ids, segments in zip(
        unmask(records), records["segment_ids"] + records["input_mask"], strict=True
    ):
        for text in (ids[segments == 1][1:-1], ids[segments == 2][:-1]):
            texts.append(np.bincount(text, minlength=415))
            np.add.at(neighbours, (text[:-1], text[1:]), 1)
            np.add.at(neighbours, (text[1:], 415 + text[:-1]), 1)
    by_neighbour, by_text = count_contexts([ORACLE / "records.tfrecord"], 415)
    np.testing.assert_array_equal(by_neighbour.toarray(), neighbours)
    np.testing.assert_array_equal(by_text.toarray().T[1:], texts)


def test_it_learns_a_language_on_which_the_usual_start_stalls(run, tmp_path):
    """In this text, each word is followed by one of three others."""
    rng, words = np.random.default_rng(0), [f"w{number}" for number in range(60)]
    successors, word, text = rng.integers(0, 60, (60, 3)), 0, []
    for number in range(1, 20_001):
        word = successors[word, rng.integers(3)]
        text.append(words[word] + ("\n\n" if number % 200 == 0 else " " if number % 10 else "\n"))
    (tmp_path / "corpus.txt").write_text("".join(text))
    (tmp_path / "vocab.txt").write_text("\n".join(["[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]", *words]))
    flags = {"vocab_file": tmp_path / "vocab.txt", "max_seq_length": 32}
    making = {"input_file": tmp_path / "corpus.txt", "output_file": tmp_path / "records"}
    making |= {"eval_fraction": 0.1, "dupe_factor": 2, "sentence_pairs": False, "num_workers": 1}
    run("create_pretraining_data", {**flags, **making})

    flags |= {"input_file": tmp_path / "records*", "bert_size": "tiny", "nsp_weight": 0}
    flags |= {"do_train": True, "do_eval": True, "train_batch_size": 16, "precision": "float32"}
    flags |= {"num_train_steps": 80, "num_warmup_steps": 8, "learning_rate": 2e-3}
    flags |= {"adam_bias_correction": True, "dropout": 0}
    said, scores = {}, {}
    for recipe in ("original", "fast"):
        folder = tmp_path / recipe
        said[recipe] = run("run_pretraining", {**flags, "recipe": recipe, "output_dir": folder})
        scores[recipe] = read_results(folder / "eval_results.txt")
    assert "has learnt little" in said["original"] and "has learnt little" not in said["fast"]
    assert scores["fast"]["masked_lm_loss"] < 0.6 * scores["original"]["masked_lm_loss"]


def test_it_resumes_bit_for_bit_and_is_the_same_on_two_replicas(run, tmp_path):
    config = config_with(tmp_path, hidden_dropout_prob=0.1, num_hidden_layers=1)
    flags = {**FAST, "bert_config_file": config, "log_steps": 1}
    whole, split = tmp_path / "whole", tmp_path / "split"
    run("run_pretraining", {**flags, "output_dir": whole, "save_checkpoints_steps": 8})
    shutil.copytree(whole, split, ignore=shutil.ignore_patterns("model", "model.ckpt-10.*"))
    said = run("run_pretraining", {"flagfile": split / "run.flags", "output_dir": split})
    assert "steps 9 to 10" in said
    assert_same_bits(tmp_path / "whole/model.ckpt-10", tmp_path / "split/model.ckpt-10")

    # The losses agree only without dropout, which the saved model still has for fine-tuning.
    run("run_pretraining", {**flags, "output_dir": tmp_path / "two", "num_cpu_replicas": 2})
    one, two = ([x["loss"] for x in read_metrics(tmp_path / name)] for name in ("whole", "two"))
    assert two == pytest.approx(one, abs=1e-3)
    assert BertConfig.from_file(tmp_path / "whole/model/config.json").hidden_dropout_prob == 0.1


def test_a_checkpoints_weights_are_left_alone_and_given_flags_win(run, tmp_path):
    start = TRAJECTORY["init_checkpoint"]
    flags = {"init_checkpoint": start, "learning_rate": 0, "output_dir": tmp_path}
    flags["stop_at_step"] = 2
    run("run_pretraining", {**FAST, **flags, "initialization": "neighbours"})
    after = read_checkpoint(tmp_path / "model.ckpt-2")
    for name, weight in read_checkpoint(start).items():
        np.testing.assert_array_equal(after[name], weight, name)
    settings = source.read_state(tmp_path / "model.ckpt-2")["settings"]
    assert settings["adam_bias_correction"] and settings["num_warmup_steps"] == 1


def test_the_rate_is_held_until_its_decay():
    schedule = Schedule(1.0, num_train_steps=10, num_warmup_steps=2, decay_proportion=0.4)
    rates = [0, 0.5, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]
    assert [schedule.rate(step) for step in range(10)] == pytest.approx(rates)
