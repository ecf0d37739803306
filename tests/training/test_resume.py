"""However a run is interrupted, it ends with the same bits."""

import multiprocessing
import os
import random
import shutil
import signal
import time

import numpy as np
import pytest

from bert_tf.checkpoints import google, source
from bert_tf.cli.main import main
from bert_tf.pretraining_data.reading import PretrainingRecords
from tests.support import (
    CLASSIFIER,
    MODEL,
    ORACLE,
    TRAJECTORY,
    as_flags,
    assert_same_bits,
    read_checkpoint,
    read_metrics,
    wait_until,
)
from tests.toy_models import ONE_LAYER, one_random_layer

KILLS = int(os.environ.get("BERT_TF_KILLS", 3))
STEPS = 30 * KILLS


@pytest.fixture(scope="module")
def left_alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("left_alone")
    flags = {**one_random_layer(folder), "output_dir": folder, "num_train_steps": STEPS}
    flags |= {"eval_file": ORACLE / "records_whole_word.tfrecord", "max_eval_steps": 1}
    flags |= {"eval_every_steps": 7}
    assert main(["run_pretraining", *as_flags(flags)]) == 0
    return flags


def assert_same_ending(folder, left_alone):
    other = left_alone["output_dir"]
    assert_same_bits(folder / f"model.ckpt-{STEPS}", other / f"model.ckpt-{STEPS}")
    for name in ("model.safetensors", "config.json", "README.md"):
        assert (folder / "model" / name).read_bytes() == (other / "model" / name).read_bytes()
    assert [x["loss"] for x in read_metrics(folder)] == [x["loss"] for x in read_metrics(other)]


def start_and_let_it_save(flags):
    def newest():
        return max(source.numbered_checkpoints(flags["output_dir"]), default=0)

    # Each process is a fork of one that has imported TensorFlow and done nothing else.
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["keras"])
    before = newest()
    process = forks.Process(target=main, args=[["run_pretraining", *as_flags(flags)]], daemon=True)
    process.start()
    wait_until(lambda: newest() > before or not process.is_alive())
    return process


def test_killed_at_random_moments(left_alone, run, tmp_path):
    flags = {**left_alone, "output_dir": tmp_path, "save_checkpoints_steps": 2}
    rng = random.Random(0)
    for kill in range(KILLS):
        process = start_and_let_it_save(flags)
        if draft := ("", ".model.ckpt-*.partial", ".model.partial")[kill % 3]:
            deadline = time.monotonic() + 0.3  # A better model may be long in coming.
            wait_until(
                lambda d=draft, end=deadline: any(tmp_path.glob(d)) or time.monotonic() > end
            )
        time.sleep(rng.uniform(0, 0.004 if draft else 0.2))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert "Resuming" in run("run_pretraining", flags)
    assert_same_ending(tmp_path, left_alone)
    assert not list(tmp_path.glob(".*.partial")) and len(list(tmp_path.glob("model.ckpt*"))) == 15


def test_a_signal_saves_the_step_that_it_meets(left_alone, monkeypatch, run, tmp_path):
    from bert_tf.training.callbacks import LogMetrics

    on_updates, signals = LogMetrics.on_updates, {9: signal.SIGTERM, 18: signal.SIGINT}

    def raise_signals(callback, updates):
        on_updates(callback, updates)
        if callback.state.step in signals:
            signal.raise_signal(signals[callback.state.step])

    monkeypatch.setattr(LogMetrics, "on_updates", raise_signals)
    flags = {**left_alone, "output_dir": tmp_path}
    for step, number in signals.items():
        assert f"Saved step {step} " in run("run_pretraining", flags, status=128 + number)
    assert "steps 19 to" in run("run_pretraining", flags)
    assert_same_ending(tmp_path, left_alone)


def test_a_classifier_in_float16_goes_on_with_its_loss_scale(copy_of, run, tmp_path):
    whole = {**CLASSIFIER, **ONE_LAYER, "do_train": True, "num_train_steps": 6}
    whole |= {"precision": "float16", "save_checkpoints_steps": 4, "output_dir": tmp_path / "whole"}
    run("run_classifier", whole)
    split = copy_of(whole)
    shutil.rmtree(split["output_dir"] / "model")
    (split["output_dir"] / "model.ckpt-6.json").write_text("{")
    # Earlier releases gave the count of good steps another name.
    state = split["output_dir"] / "model.ckpt-4.json"
    assert '"good_steps"' in state.read_text()
    state.write_text(state.read_text().replace('"good_steps"', '"calm_steps"'))

    said = run("run_classifier", split)
    assert "model.ckpt-6 is damaged" in said and "steps 5 to 6" in said
    prefixes = [flags["output_dir"] / "model.ckpt-6" for flags in (whole, split)]
    assert_same_bits(*prefixes)
    assert source.read_state(prefixes[0]) == source.read_state(prefixes[1])


def test_resuming_at_step_a_million_reads_nothing_that_came_before(monkeypatch, run, tmp_path):
    tensors = read_checkpoint(ORACLE / "trained/bert_model.ckpt")
    google.write(tmp_path / "model.ckpt-1000000", {**tensors, "global_step": np.int64(10**6)})
    read_block, blocks = PretrainingRecords._read_block, []
    monkeypatch.setattr(
        PretrainingRecords,
        "_read_block",
        lambda *given: blocks.append(given[1]) or read_block(*given),
    )
    flags = {"output_dir": tmp_path, "num_train_steps": 10**6 + 1, "shuffle": True}
    assert "steps 1000001 to" in run("run_pretraining", {**TRAJECTORY, **flags})
    assert 0 < len(blocks) <= 2 * len(set(blocks))


def test_the_papers_two_phases_share_one_schedule(finished, copy_of, run, tmp_path):
    flags = {"input_file": ORACLE / "corpus.txt", "vocab_file": MODEL["vocab_file"]}
    flags |= {"output_file": tmp_path / "short", "max_seq_length": 32, "num_workers": 1}
    run("create_pretraining_data", flags)
    flags = {**copy_of(finished, step=15), "input_file": tmp_path / "short"}
    said = run("run_pretraining", flags)
    assert "other data" in said and "with Adam's moments" in said
    rates = [line["learning_rate"] for line in read_metrics(flags["output_dir"])]
    assert rates[4:] == pytest.approx([2e-3 * (1 - step / 20) for step in range(4, 20)])
    assert source.read_state(flags["output_dir"] / "model.ckpt-20")["examples_seen"] == 5 * 8
