"""Two worker processes on loopback, which run one command after another."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading

import pytest

import bert_tf
from tests.support import (
    ORACLE,
    ROOT,
    TRAJECTORY,
    as_flags,
    assert_follows_the_original,
    assert_same_results,
    read_metrics,
    wait_until,
)

RUN_EACH_LINE = """
import json, sys
from bert_tf.base import lease
from bert_tf.cli.main import main
lease.SECONDS_UNTIL_DEAD = 5
for line in sys.stdin:
    print("\\nexit status", main(["run_pretraining", *json.loads(line)]), flush=True)
"""


def tf_config(addresses, index):
    return json.dumps(
        {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    )


class Worker:
    def __init__(self, config):
        self.process = subprocess.Popen(
            [sys.executable, "-c", RUN_EACH_LINE],
            cwd=ROOT,
            env={**os.environ, "TF_CONFIG": config},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def start(self, flags):
        print(json.dumps(as_flags(flags)), file=self.process.stdin, flush=True)

    def finish(self, status=0):
        """Returns all that the command said."""
        said, deadline = "", threading.Timer(240, self.process.kill)
        deadline.start()
        while (line := self.process.stdout.readline()) and not line.startswith("exit status"):
            said += line
        deadline.cancel()
        assert line == f"exit status {status}\n" and "Traceback" not in said, said
        return said


@pytest.fixture(scope="module")
def pool(s3):
    """The workers inherit the S3 server's address."""
    workers = []
    yield workers
    for worker in workers:
        worker.process.kill()


@pytest.fixture
def start_workers(pool):
    def start_each(*flags_of_each):
        if not pool or any(worker.process.poll() is not None for worker in pool[-2:]):
            with contextlib.ExitStack() as stack:
                servers = [
                    stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "ab"
                ]
                addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]
            pool.extend(Worker(tf_config(addresses, index)) for index in range(2))
        for worker, flags in zip(pool[-2:], flags_of_each, strict=True):
            worker.start(flags)
        return pool[-2:]

    return start_each


@pytest.mark.parametrize("path", ["kernels", "whole_step"])
def test_they_follow_the_original_and_only_the_chief_writes(path, start_workers, tmp_path):
    flags = {**TRAJECTORY, "do_eval": True, "max_eval_steps": 8, "compile": path}
    workers = start_workers(*({**flags, "output_dir": tmp_path / name} for name in "ab"))
    chief_said, other_said = map(Worker.finish, workers)
    assert "on 2 device(s)" in chief_said and "masked_lm_loss =" not in other_said
    assert_follows_the_original(tmp_path / "a")
    assert_same_results(tmp_path / "a", ORACLE / "expected/pretraining_eval_results.txt")
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    "changes, differing",
    [
        ({"learning_rate": 1e-3, "log_steps": 7}, "learning_rate"),
        ({"nsp_weight": 0.5, "stop_at_step": 3}, "nsp_weight, stop_at_step, task"),
    ],
)
def test_workers_with_other_flags_are_refused(changes, differing, start_workers, tmp_path):
    flags = {**TRAJECTORY, "output_dir": tmp_path}
    for worker in start_workers(flags, {**flags, **changes}):
        assert f"differ in {differing}. " in worker.finish(status=1)


@pytest.mark.skipif(not shutil.which("ss"), reason="needs iproute2's ss")
def test_workers_on_loopback_take_connections_from_nowhere_else(start_workers, tmp_path):
    flags = {**TRAJECTORY, "output_dir": tmp_path, "stop_at_step": 1}
    workers = start_workers(flags, flags)
    for worker in workers:
        worker.finish()
    lines = subprocess.check_output(["ss", "-ltnp"], text=True).splitlines()
    for worker in workers:
        [listening] = [line for line in lines if f"pid={worker.process.pid}," in line]
        assert "%lo:" in listening


def test_a_run_outlives_a_preemption_and_a_kill(start_workers, run, tmp_path):
    flags = {**TRAJECTORY, "output_dir": tmp_path, "num_train_steps": 100_000}
    flags |= {"save_checkpoints_steps": 3}
    chief, other = start_workers(flags, flags)
    wait_until((tmp_path / "checkpoint").exists, chief.process, other.process)
    other.process.terminate()
    said = [worker.finish(status=128 + signal.SIGTERM) for worker in (chief, other)]
    step = read_metrics(tmp_path)[-1]["step"]
    assert all(f"Saved step {step} " in words for words in said)

    start_workers(flags, flags)
    metrics = tmp_path / "metrics.jsonl"
    wait_until(lambda: metrics.read_text().count("\n") > step + 3, chief.process, other.process)
    other.process.kill()
    other.process.wait()
    said = chief.finish(status=1)
    assert f"steps {step + 1} to" in said and "Another worker has stopped" in said

    last = len(read_metrics(tmp_path)) + 1
    assert "Resuming" in run("run_pretraining", {**flags, "stop_at_step": last})
    assert [line["step"] for line in read_metrics(tmp_path)] == list(range(1, last + 1))
    assert (tmp_path / "model/model.safetensors").exists()


def test_a_run_in_a_bucket_outlives_a_kill_and_ends_as_one_on_disk(bucket, start_workers, tmp_path):
    (bucket / "records").upload(TRAJECTORY["input_file"])
    on_disk = {**TRAJECTORY, "output_dir": tmp_path, "num_train_steps": 30}
    on_disk |= {"save_checkpoints_steps": 10, "shuffle": True}
    for worker in start_workers(on_disk, on_disk):
        worker.finish()

    flags = {**on_disk, "input_file": bucket / "records", "output_dir": bucket / "run"}
    workers = start_workers(flags, flags)
    wait_until((bucket / "run/checkpoint").exists, *(worker.process for worker in workers))
    for worker in workers:
        worker.process.kill()
        worker.process.wait()
    said, _ = map(Worker.finish, start_workers(flags, flags))
    assert "from a run that has died" in said and "Resuming from s3://" in said
    assert [line["step"] for line in read_metrics(bucket / "run")] == list(range(1, 31))
    for name in ("model/model.safetensors", "model.ckpt-30.data-00000-of-00001"):
        assert (bucket / "run" / name).read_bytes() == (tmp_path / name).read_bytes()
    text = "The [MASK] is cold."
    assert bert_tf.load(f"{bucket}/run").fill_mask(text) == bert_tf.load(tmp_path).fill_mask(text)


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
