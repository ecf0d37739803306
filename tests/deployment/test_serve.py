"""The server, on loopback."""

import asyncio
import contextlib
import dataclasses
import errno
import functools
import json
import os
import re
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx2
import numpy as np
import openai
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

import bert_tf
from bert_tf.serving import server
from bert_tf.serving.app import make_app
from bert_tf.serving.batcher import Batcher, QueueFullError
from bert_tf.serving.metrics import Metrics
from bert_tf.serving.model_service import ModelService
from bert_tf.serving.options import KEY_VARIABLE, ServeOptions
from tests.support import TRANSFORMERS, assert_follows_its_schema, finish, start, wait_until
from tests.toy_models import random_texts

TEXTS = random_texts(64, 12)
KEY = "sesame"


def client_of(model, key=None, **options):
    service = ModelService(ServeOptions.from_arguments(options, model=model))
    service.warm_up()
    return TestClient(make_app(service, key))


@contextlib.contextmanager
def serving(model, **flags):
    environment = {**os.environ, KEY_VARIABLE: KEY}
    process = start("serve", {"model": model, "port": 0, **flags}, env=environment)
    try:
        found = next(filter(None, (re.search(r"at (http://\S+)", line) for line in process.stdout)))
        yield process, found[1]
    finally:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    """An ONNX export, which starts in a second."""
    folder = tmp_path_factory.mktemp("serve") / "onnx"
    bert_tf.load(TRANSFORMERS / "MeanEmbedder").export(folder, "onnx")
    return folder


@pytest.fixture(scope="module")
def url(embedder):
    with serving(embedder) as (_, address):
        yield address


@pytest.mark.parametrize("kind", ["pairs", "topics", "tagger", "reader", "pretrained", "generator"])
def test_it_answers_as_predict_writes(kind, loaded, tmp_path):
    model = (
        bert_tf.load(TRANSFORMERS / "EncoderDecoderModel") if kind == "generator" else loaded(kind)
    )
    with client_of(model) as client:
        fields = client.get("/health").json()["fields"]
        records = [
            {"id": n, **dict.fromkeys(fields, f"{t} [MASK]")} for n, t in enumerate(TEXTS[:3])
        ]
        answer = client.post("/predict", json=records).json()
        assert client.post("/predict", json=[]).json() == []
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    bert_tf.predict(model, tmp_path / "in.jsonl", tmp_path / "out.jsonl")
    assert answer == list(map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines()))


@pytest.mark.parametrize(
    ("kind", "options", "more_routes"),
    [
        ("pairs", {}, {"/explain", "/v1/rerank"}),
        ("regressor", {}, {"/explain", "/v1/rerank"}),
        ("topics", {}, {"/explain"}),
        ("topics", {"text_column": "title,text"}, {"/explain"}),
        ("MeanEmbedder", {"text_column": "a", "text_pair_column": "b"}, set()),
        ("tagger", {}, set()),
        ("relations", {}, set()),
        ("reader", {}, set()),
        ("reader", {"top_k": 2}, set()),
        ("pretrained", {}, set()),
        ("pretrained", {"task": "embed"}, {"/v1/embeddings"}),
        ("MeanEmbedder", {"labels": "sea,bread"}, set()),
        ("EncoderDecoderModel", {}, set()),
    ],
)
def test_the_schema_describes_each_task(kind, options, more_routes, loaded):
    with client_of(loaded(kind) if kind.islower() else TRANSFORMERS / kind, **options) as client:
        assert assert_follows_its_schema(client) == {"/predict", *more_routes}


@pytest.mark.parametrize(
    ("body", "status", "error"),
    [
        (b'[{"text": "' + b"a" * 300 + b'"}]', 413, "over 200 bytes"),
        (iter([b"[" + b" " * 150, b" " * 150 + b"]"]), 413, "over 200 bytes"),
        (b'["a", "b", "c"]', 422, "3 records. Send at most 2"),
        (b'["a", "' + b"b" * 50 + b'"]', 422, "Record 1 has a text of 50 characters"),
        (b'[{"text": "a"}, {"words": "b"}]', 422, "Record 1: "),
        (b"[7]", 422, "Record 0: each example must be"),
        (b'{"text": "a"}', 422, "a JSON list"),
        (b'[{"id": 1e999, "text": "a"}]', 422, "not finite"),
        (b'["a', 422, "not valid JSON"),
        (b'["\xff"]', 422, "not UTF-8"),
    ],
)
def test_bad_requests(body, status, error, loaded):
    limits = {"max_body_bytes": 200, "max_texts": 2, "max_text_length": 40}
    with client_of(loaded("tagger"), **limits) as client:
        answer = client.post("/predict", content=body)
        assert answer.status_code == status and error in answer.json()["detail"]
        assert client.post("/predict", json=["a"]).status_code == 200


def test_a_client_is_told_of_a_cut_text(embedder):
    records = ["a", {"body": "a,a,a,a,a,a", "truncated": "mine"}]
    with client_of(embedder, max_seq_length=8, max_text_length=12, text_column="body") as client:
        answer = client.post("/predict", json=records).json()
        assert [each["truncated"] for each in answer] == [False, True]
        assert answer[1]["input_truncated"] == "mine"
        answer = client.post("/v1/embeddings", json={"input": "a,a,a,a,a,a"}).json()
        assert answer["usage"]["total_tokens"] == 8


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has TCP_USER_TIMEOUT")
def test_a_client_that_stops_reading_is_dropped(monkeypatch):
    monkeypatch.setattr(server, "_SECONDS_TO_TAKE_AN_ANSWER", 1)
    with (
        server._listen("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        connection.settimeout(60)
        with pytest.raises(TimeoutError) as raised:
            connection.sendall(bytes(100_000_000))
    assert raised.value.errno == errno.ETIMEDOUT  # The kernel's, and not Python's.


def test_a_full_queue_and_a_failure_give_their_statuses(loaded, monkeypatch, caplog):
    with client_of(loaded("tagger")) as client:
        for error, status in ((QueueFullError(), 503), (KeyError("a secret"), 500)):
            monkeypatch.setattr(Batcher, "answer", mock.AsyncMock(side_effect=error))
            assert client.post("/predict", json=["a secret"]).status_code == status
    assert "KeyError" in caplog.text and "a secret" not in caplog.text


def test_requests_share_a_batch_and_a_bad_one_fails_alone():
    calls, may_go_on = [], threading.Event()

    def predict(requests):
        calls.append(list(requests))
        may_go_on.wait()
        return [[12 // each for each in examples] for examples in requests]

    async def clients():
        batcher, tasks = Batcher(predict, max_queue=5, max_tokens=100, metrics=Metrics()), []
        for examples in ([1], [2, 3], [0], [4], [6]):
            tasks.append(asyncio.create_task(batcher.answer(examples, len(examples))))
            await asyncio.sleep(0.01)
        may_go_on.set()
        return await asyncio.gather(*tasks, return_exceptions=True), batcher.queued

    (first, second, bad, fourth, late), queued = asyncio.run(clients())
    assert (first, second, fourth, queued) == ([12], [6, 4], [3], 0)
    assert isinstance(bad, ZeroDivisionError) and isinstance(late, QueueFullError)
    assert calls[:2] == [[[1]], [[2, 3], [0], [4]]]


def test_concurrent_clients_get_their_own_answers(embedder, url):
    with httpx2.Client(headers={"Authorization": f"Bearer {KEY}"}, trust_env=False) as client:
        with ThreadPoolExecutor(16) as pool:
            answers = list(
                pool.map(lambda t: client.post(f"{url}/predict", json=[t]).json(), TEXTS)
            )
        assert (
            client.post(f"{url}/predict", json=[], headers={"Authorization": "x"}).status_code
            == 401
        )
    assert [each["text"] for [each] in answers] == TEXTS
    expected = bert_tf.load(embedder).embed(TEXTS)
    np.testing.assert_allclose([each["embedding"] for [each] in answers], expected, atol=1e-5)


def openai_client(url, key=KEY):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, http_client=direct)


def test_openais_client_gets_embeddings_and_lists_the_model(embedder, url):
    client = openai_client(url)
    create = functools.partial(client.embeddings.create, model="mine")
    expected = bert_tf.load(embedder).embed(TEXTS[:3])
    for options in ({}, {"encoding_format": "float"}):
        answer = create(input=TEXTS[:3], user="me", **options)
        np.testing.assert_allclose([each.embedding for each in answer.data], expected, atol=1e-5)
    assert answer.model == "mine" and answer.usage.total_tokens > 6
    assert [create(input=text).data[0].truncated for text in ("a", "a " * 600)] == [False, True]
    assert len(create(input=["a"] * 2048).data) == 2048
    [model] = client.models.list()
    assert model.id == "onnx" and client.models.retrieve("onnx") == model
    with pytest.raises(openai.NotFoundError, match="one model is onnx"):
        client.models.retrieve("another/one")
    with pytest.raises(openai.NotFoundError) as raised:
        client.moderations.create(input="a")
    assert raised.value.code == "not_found"
    with pytest.raises(openai.AuthenticationError) as raised:
        openai_client(url, "wrong").models.list()
    assert raised.value.code == "invalid_api_key"


@pytest.mark.parametrize(
    ("param", "value", "reason"),
    [
        ("input", [1, 2], "Token ids"),
        ("input", [], "empty"),
        ("input", ["a"] * 2049, "at most 2,048"),
        ("input", "a" * 100_001, "100,001 characters"),
        ("dimensions", 3, "no fewer"),
        ("encoding_format", "hex", "float or base64"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_openais_client_raises_bad_request(param, value, reason, url):
    with pytest.raises(openai.BadRequestError, match=reason) as raised:
        openai_client(url).embeddings.create(**{"model": "any", "input": "a", param: value})
    error = raised.value
    assert (error.type, error.code) == ("invalid_request_error", "invalid_request")
    assert error.param == param


def test_half_an_emoji_is_taken_on_every_route(embedder, loaded):
    with client_of(embedder) as client:
        assert client.post("/v1/embeddings", content=rb'{"input": "a \ud83d"}').status_code == 200
    with client_of(loaded("regressor")) as client:
        body = rb'{"query": "\ud83d", "documents": ["\ud83d"], "return_documents": true}'
        assert client.post("/v1/rerank", content=body).status_code == 200
        assert client.post("/explain", content=rb'["a \ud83d"]').status_code == 200


@pytest.mark.parametrize(("kind", "label"), [("regressor", None), ("pairs", "yes")])
def test_a_cross_encoder_reranks(kind, label, loaded):
    hits = loaded(kind).rerank("the ferry", TEXTS[:6], label=label)
    expected = [
        {"index": hit.index, "relevance_score": hit.score, "truncated": False} for hit in hits
    ]
    with client_of(loaded(kind)) as client:

        def post(**body):
            usual = {"model": "any", "query": "the ferry", "documents": TEXTS[:6], "label": label}
            return client.post("/v1/rerank", json=usual | body).json()

        assert post()["results"] == expected
        assert post(documents=[])["results"] == []
        documents = [{"text": text, "id": n} for n, text in enumerate(TEXTS[:6])]
        best = post(documents=documents, top_n=2, return_documents=True)["results"]
        assert best == [{**each, "document": documents[each["index"]]} for each in expected[:2]]
        bad = {"documents": [{"body": "a"}], "query": None, "top_n": 0, "label": "maybe"}
        for param, value in {**bad, "rank_fields": ["title"]}.items():
            assert post(**{param: value})["error"]["param"] == param


def test_it_explains_as_the_model_does(loaded):
    with client_of(loaded("pairs"), max_tokens=5000) as client:
        [answer] = client.post("/explain", json=[{"a": "the ferry", "b": "is late"}]).json()
        assert client.post("/explain", json=[{"a": "a " * 200, "b": "b"}]).status_code == 422
    expected = dataclasses.asdict(loaded("pairs").explain(("the ferry", "is late")))
    assert answer == json.loads(json.dumps(expected))


def test_metrics_count_requests_and_hold_no_texts(loaded):
    with client_of(loaded("tagger"), KEY) as client:
        assert client.get("/metrics").status_code == 401
        client.headers["Authorization"] = f"Bearer {KEY}"
        for body in (["a secret"] * 3, ["a secret"], "a secret"):
            client.post("/predict?secret", json=body)
        client.get("/secret"), client.get("/v1/models/secret")
        said = client.get("/metrics").text
    counts = {
        (sample.name.removeprefix("bert_tf_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(said)
        for sample in family.samples
    }
    assert "secret" not in said
    assert [counts["requests_total", "/predict", status] for status in ("200", "422")] == [2, 1]
    assert counts["request_seconds_count", "/predict"] == 3
    assert counts["batch_records_sum", "4096"] == 4 and counts["queue_seconds_count", "4096"] == 2
    assert counts["queued_records",] == 0


def test_sigterm_finishes_what_was_accepted(embedder):
    body = json.dumps(["a private text"] * 50).encode()
    head = f"POST /predict HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
    head += f"Content-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n"
    with serving(embedder) as (process, url):
        address = ("127.0.0.1", int(url.rpartition(":")[2]))
        with socket.create_connection(address, timeout=60) as connection:
            connection.sendall(head.encode())
            assert b"100 Continue" in connection.recv(100)
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: is_closed(address), process)
            connection.sendall(body)
            answer = connection.makefile("rb").read()
        assert b" 200 " in answer and answer.count(b"a private text") == 50
        assert "private" not in finish(process)


def is_closed(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) != 0


def test_a_port_in_use_is_refused_before_the_model_is_looked_for(refusal, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        error = refusal("serve", {"model": "/nowhere", "port": taken.getsockname()[1]})
    assert "already in use" in error and "--port" in error
    monkeypatch.setenv(KEY_VARIABLE, "")
    assert "set but empty" in refusal("serve", {"model": "/nowhere", "port": 0})
