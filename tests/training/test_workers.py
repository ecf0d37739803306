"""Two worker processes on loopback."""

import contextlib
import json
import os
import signal
import socket

import pytest

from tests.support import (
    ORACLE,
    TRAJECTORY,
    assert_follows_the_original,
    assert_same_results,
    finish,
    read_metrics,
    start,
    wait_until,
)


def tf_config(addresses, index):
    return json.dumps(
        {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    )


@pytest.fixture
def start_workers():
    started = []

    def start_each(*flags_of_each):
        with contextlib.ExitStack() as stack:
            servers = [
                stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in flags_of_each
            ]
            addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]
        for index, flags in enumerate(flags_of_each):
            environment = {**os.environ, "TF_CONFIG": tf_config(addresses, index)}
            started.append(start("run_pretraining", flags, env=environment))
        return started[-len(flags_of_each) :]

    yield start_each
    for process in started:
        process.kill()


@pytest.mark.parametrize("path", ["kernels", "whole_step"])
def test_they_follow_the_original_and_only_the_chief_writes(path, start_workers, tmp_path):
    flags = {**TRAJECTORY, "do_eval": True, "max_eval_steps": 8, "compile": path}
    workers = start_workers(*({**flags, "output_dir": tmp_path / name} for name in "ab"))
    chief_said, other_said = map(finish, workers)
    assert "on 2 device(s)" in chief_said and "masked_lm_loss =" not in other_said
    assert_follows_the_original(tmp_path / "a")
    assert_same_results(tmp_path / "a", ORACLE / "expected/pretraining_eval_results.txt")
    assert not (tmp_path / "b").exists()


def test_a_run_outlives_a_kill_and_a_preemption(start_workers, tmp_path):
    flags = {**TRAJECTORY, "output_dir": tmp_path, "num_train_steps": 100_000}
    flags |= {"save_checkpoints_steps": 3, "log_steps": 1}
    chief, other = start_workers(flags, flags)
    wait_until((tmp_path / "checkpoint").exists, chief, other)
    other.kill()
    assert "Another worker has stopped" in finish(chief, status=1)

    reached = len(read_metrics(tmp_path))
    chief, other = start_workers(flags, flags)
    metrics = tmp_path / "metrics.jsonl"
    wait_until(lambda: metrics.read_text().count("\n") > reached, chief, other)
    other.terminate()
    said = [finish(worker, status=128 + signal.SIGTERM) for worker in (chief, other)]
    step = read_metrics(tmp_path)[-1]["step"]
    assert all(f"Saved step {step} " in words for words in said)

    flags["stop_at_step"] = step + 2
    for worker in start_workers(flags, flags):
        assert f"steps {step + 1} to {step + 2}" in finish(worker)
    assert [line["step"] for line in read_metrics(tmp_path)] == list(range(1, step + 3))
    assert (tmp_path / "model/model.safetensors").exists()


def test_workers_with_other_flags_are_refused(start_workers, tmp_path):
    flags = {**TRAJECTORY, "output_dir": tmp_path}
    for worker in start_workers(flags, {**flags, "learning_rate": 1e-3}):
        assert "differ in learning_rate" in finish(worker, status=1)


@pytest.mark.parametrize(
    "value, message",
    [
        ("", "needs a cluster in TF_CONFIG"),
        ("{'cluster': {}}", "must be JSON"),
        (tf_config(["127.0.0.1:1", "127.0.0.1:2"], 2), "has no worker 2"),
        (tf_config(["127.0.0.1:1", "127.0.0.1:1"], 0), "host:port of its own"),
        ('{"cluster": {"ps": ["127.0.0.1:1"]}, "task": {"type": "ps"}}', "not ps"),
    ],
)
def test_mistakes_in_tf_config(value, message, monkeypatch, refusal, tmp_path):
    monkeypatch.setenv("TF_CONFIG", value)
    flags = {"output_dir": tmp_path, "distribution_strategy": "multi_worker"}
    assert message in refusal("run_pretraining", {**TRAJECTORY, **flags})
