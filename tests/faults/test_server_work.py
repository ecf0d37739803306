"""No request, however large, slow or abandoned, keeps the server from the others."""

import asyncio
import contextlib
import json
import logging
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from unittest import mock

import httpx2
import psutil
import pytest

import bert_tf
from bert_tf.batching import sequences
from bert_tf.runtime.runner import EngineRunner, Runner
from bert_tf.serving import batcher, connection
from bert_tf.serving.metrics import Metrics
from bert_tf.serving.model_service import ModelService
from bert_tf.serving.options import ServeOptions
from tests.support import (
    ROOT,
    TRANSFORMERS,
    finish,
    in_a_thread,
    start,
    wait_until,
)
from tests.toy_models import random_texts

LONG_TEXT = "the ferry " * 4000


class Served:
    """A server in a thread of this process."""

    def __init__(self, service, address):
        self.batcher, self.address = service.batcher, address
        self.client = httpx2.Client(
            base_url=f"http://127.0.0.1:{address[1]}", trust_env=False, timeout=120
        )

    def post(self, records):
        return self.client.post("/predict", json=records)


@contextlib.contextmanager
def serving(model, **options):
    service = ModelService(ServeOptions.from_arguments(options, model=model))
    with in_a_thread(service) as address:
        served = Served(service, address)
        with served.client:
            yield served


def send(address, data):
    sock = socket.create_connection(address, timeout=120)
    with contextlib.suppress(ConnectionError):
        sock.sendall(data)
    return sock


def head(length):
    return b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % length


def as_request(records):
    body = json.dumps(records).encode()
    return head(len(body)) + body


def read_until_closed(sock):
    said = b""
    with sock, contextlib.suppress(ConnectionResetError):
        while part := sock.recv(65_536):
            said += part
    return said


@pytest.fixture(scope="module")
def models(loaded):
    generator = bert_tf.load(TRANSFORMERS / "EncoderDecoderModel", num_beams=200)
    return lambda kind: generator if kind == "generator" else loaded(kind)


def with_entities(count, label="PER"):
    spans = [{"start": 2 * n, "end": 2 * n + 1, "label": label} for n in range(count)]
    return {"text": "a " * count, "spans": spans}


@pytest.mark.parametrize(
    ("kind", "large", "small"),
    [
        ("pretrained", ["[MASK] " * 14000], "a [MASK]"),
        ("relations", [with_entities(200)] * 30, with_entities(2)),
        ("relations", [with_entities(200, "unknown")] * 40, with_entities(2)),
        ("topics", ["a " * 50_000] * 10, "a"),
        ("generator", ["a"] * 200, "a"),
    ],
    ids=["masks", "pairs", "pairs that make no sequence", "windows", "beams"],
)
def test_too_much_work_is_refused_before_the_model_runs(kind, large, small, models):
    with serving(models(kind)) as served:
        with (
            mock.patch.object(Runner, "run_packed", side_effect=AssertionError),
            mock.patch.object(EngineRunner, "run_packed", side_effect=AssertionError),
        ):
            answer = served.post(large)
        assert answer.status_code == 422 and "--max_tokens=300000" in answer.json()["detail"]
        assert served.post([small]).status_code == 200


def test_the_limit_is_exact_and_counts_text_that_is_cut(loaded):
    with serving(loaded("pretrained"), task="embed", max_tokens=100) as served:
        assert served.post(["a " * 8] * 10).status_code == 200
        assert served.post(["a " * 8] * 9 + ["a " * 9]).status_code == 422
        assert served.post(["a " * 1000]).status_code == 422


def test_a_request_that_fits_is_not_refused_for_the_work_of_others():
    def predict(sizes):
        sequences.count_work(sum(sizes))
        return sizes

    async def clients():
        lanes = batcher.Batcher(predict, max_queue=100, max_tokens=40_000, metrics=Metrics())
        calls = (lanes.answer(size, records=1) for size in sizes)
        return await asyncio.gather(*calls, return_exceptions=True)

    sizes = [3000, 1, 40_001, 3000, 40_000, 5000]
    answers = asyncio.run(clients())
    assert isinstance(answers.pop(2), sequences.TooMuchWorkError)
    assert answers == [3000, 1, 3000, 40_000, 5000]


class HeldModel:
    """Holds up the first batch that runs, and counts those that the same thread finishes."""

    def __init__(self, monkeypatch):
        self.thread, self.batches, self.may_go_on = None, 0, threading.Event()
        run_packed = EngineRunner.run_packed

        def held(runner, batch):
            self.thread = self.thread or threading.current_thread()
            outputs = run_packed(runner, batch)
            if threading.current_thread() is self.thread:
                self.batches += 1
                self.may_go_on.wait(120)
            return outputs

        monkeypatch.setattr(EngineRunner, "run_packed", held)


def test_others_get_through_beside_a_large_request_which_is_dropped_when_left(loaded, monkeypatch):
    model = HeldModel(monkeypatch)
    with serving(loaded("topics")) as served:
        with send(served.address, as_request([LONG_TEXT] * 4)):
            wait_until(lambda: model.batches)
            assert served.post(["a"]).status_code == 200
            assert served.post([LONG_TEXT[:10_000]]).status_code == 200
            assert served.client.get("/health").json()["queued"] == 4
        wait_until(lambda: served.batcher.queued == 0)
        model.may_go_on.set()
        wait_until(lambda: not served.batcher.is_running)
    assert model.batches == 1


def test_health_says_when_small_requests_wait_and_one_that_left_never_runs(loaded, monkeypatch):
    model = HeldModel(monkeypatch)
    with serving(loaded("topics"), max_queue=2) as served:

        def health():
            answer = served.client.get("/health")
            return answer.status_code, answer.json()["status"]

        with send(served.address, as_request(["a"])) as first:
            wait_until(lambda: model.batches)
            assert health() == (200, "ok")
            with send(served.address, as_request(["b"])):
                wait_until(lambda: served.batcher.queued == 2)
                assert health() == (503, "overloaded")
            wait_until(lambda: served.batcher.queued == 1)
            monkeypatch.setattr(batcher, "_SECONDS_FOR_A_SMALL_REQUEST", 0)
            assert health() == (503, "overloaded")
            model.may_go_on.set()
            assert b" 200 " in first.recv(100)
        assert health() == (200, "ok")
    assert model.batches == 1


@pytest.mark.parametrize(
    ("sent", "then", "statuses"),
    [
        (b"", b"", []),
        (b"POST /predict HTTP/1.1\r\nHost", b"", []),
        (as_request([]), b"GET /hea", [b"200"]),
        (head(100) + b"[", b"", [b"408"]),
        (head(10**9), b"[", [b"413"]),
    ],
    ids=["silent", "in its headers", "in its second headers", "in its body", "after a refusal"],
)
def test_a_client_that_stalls_is_closed(sent, then, statuses, loaded, monkeypatch):
    monkeypatch.setattr(connection, "_SECONDS_FOR_HEADERS", 0.5)
    monkeypatch.setattr(connection, "_SECONDS_FOR_A_BODY", 0.2)
    with serving(loaded("topics")) as served:
        sock = send(served.address, sent)
        if then:
            sock.recv(1, socket.MSG_PEEK)
            sock.sendall(then)
        assert re.findall(rb"HTTP/1.1 (\d+)", read_until_closed(sock)) == statuses


def test_headers_without_end_are_not_kept(loaded, monkeypatch):
    monkeypatch.setattr(connection, "_SECONDS_FOR_HEADERS", 600)
    with serving(loaded("topics")) as served:
        assert not read_until_closed(send(served.address, b"GET / HTTP/1.1\r\nA: " + b"a" * 10**6))


def test_stalled_uploads_hold_few_bodies_and_leave_room_for_small_ones(loaded):
    with serving(loaded("topics"), max_body_bytes=100_000) as served:
        uploads = [send(served.address, head(100_000) + b" " * 99_999) for _ in range(100)]
        waiting = set(uploads)

        def count_waiting():
            for sock in list(waiting):
                sock.setblocking(False)
                with contextlib.suppress(BlockingIOError):
                    assert b" 503 " in sock.recv(100)
                    waiting.remove(sock)
            return len(waiting)

        wait_until(lambda: count_waiting() <= 16)
        assert served.post(["a"]).status_code == 200
        for sock in uploads:
            sock.close()
        wait_until(lambda: served.post([" " * 90_000]).status_code == 200)


def test_the_log_has_nothing_that_clients_send(models, caplog):
    with serving(models("relations")) as served, caplog.at_level(logging.INFO, "bert_tf"):
        assert served.post([with_entities(2, "a secret")]).status_code == 200
    assert "secret" not in caplog.text


def test_sigterm_does_not_wait_for_a_long_batch(models, tmp_path):
    models("relations").export(tmp_path / "onnx", "onnx")
    script = f"""
import threading
from bert_tf.cli.main import main
from bert_tf.runtime.sessions import ExportSession

def run(self, examples, outputs, run=ExportSession.run):
    if threading.current_thread() is not threading.main_thread():
        print("A batch without end", flush=True)
        threading.Event().wait()
    return run(self, examples, outputs)

ExportSession.run = run
main(["serve", "--model={tmp_path / "onnx"}", "--port=0", "--shutdown_seconds=1"])"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, **pipes)
    try:
        record = with_entities(2)
        record["spans"].append({"start": 1, "end": 2, "label": "PER"})  # `predict` warns of it.
        sock = send(address_of(process), as_request([record]))
        assert "without end" in process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert b" 503 " in read_until_closed(sock)
        assert "Stopped." in finish(process)
    finally:
        process.kill()


def address_of(process):
    said = next(line for line in process.stdout if line.startswith("Serving"))
    return "127.0.0.1", int(said.rpartition(":")[2])


def test_a_tensorflow_models_memory_is_flat_over_new_shapes(toy):
    """oneDNN would keep up to a megabyte of kernels for each of these requests."""
    environment = {name: value for name, value in os.environ.items() if "ONEDNN" not in name}
    process = start("serve", {"model": toy("regressor"), "port": 0}, env=environment)
    try:
        url, resident = f"http://127.0.0.1:{address_of(process)[1]}/predict", []
        with httpx2.Client(trust_env=False, timeout=120) as client:
            for seed in range(120):
                texts = random_texts(32 - seed % 32, 12, seed)
                client.post(url, json=texts).raise_for_status()
                resident.append(psutil.Process(process.pid).memory_info().rss / 2**20)
    finally:
        process.kill()
        process.communicate()
    assert resident[-1] - resident[32] < 15
