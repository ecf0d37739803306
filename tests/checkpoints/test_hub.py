"""The hub is a small server on loopback. Its client and its cache are the real ones."""

import hashlib
import http.server
import json
import shlex
import shutil
import threading

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants
from huggingface_hub.utils import _http

import bert_tf
from bert_tf import UserError
from bert_tf.checkpoints import hub
from tests.support import TRANSFORMERS

COMMITS = {"main": "a" * 40, "v1": "b" * 40}


class Hub(http.server.BaseHTTPRequestHandler):
    """`server.faults` has the failures that are still to come for a part of a path."""

    def do_GET(self):
        path, server = self.path.partition("?")[0], self.server
        server.asked.append(path)
        for part, faults in server.faults.items():
            if part in path and faults:
                status, code = faults.pop()
                return self.answer(b"{}", status, {"X-Error-Code": code})
        files = {str(p.relative_to(server.folder)): p for p in server.folder.rglob("*.*")}
        if "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": file.stat().st_size, "oid": name_of(file)}
                for name, file in files.items()
            ]
            return self.answer(json.dumps(tree).encode())
        if path.startswith("/api/"):
            revision = path.partition("/revision/")[2] or "main"
            if revision not in COMMITS:
                return self.answer(b"{}", 404, {"X-Error-Code": "RevisionNotFound"})
            return self.answer(json.dumps({"id": "owner/model", "sha": COMMITS[revision]}).encode())
        commit, _, name = path.partition("/resolve/")[2].partition("/")
        headers = {"X-Repo-Commit": commit, "ETag": f'"{name_of(files[name])}"'}
        return self.answer(files[name].read_bytes(), 200, headers)

    do_HEAD = do_GET

    def answer(self, body, status=200, headers=()):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *arguments):
        pass


def name_of(file):
    return hashlib.sha1(file.read_bytes()).hexdigest()


@pytest.fixture
def server(monkeypatch, tmp_path):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder = shutil.copytree(TRANSFORMERS / "DenseEmbedder", tmp_path / "published")
    server.asked, server.faults = [], {}
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(_http.time, "sleep", lambda seconds: None)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def download(name="owner/model"):
    return hub.download(name, with_weights=True)


@pytest.mark.parametrize(
    "part, fault, message",
    [
        ("/api/", (404, "RepoNotFound"), "no BERT model by that name"),
        ("/resolve/", (403, "GatedRepo"), "is gated"),
        ("model.safetensors", (403, ""), r"forbids owner/model \(403\)"),
        ("/api/", (429, ""), "limits the rate"),
        ("model.safetensors", (503, ""), r"has a fault \(503\)"),
    ],
)
def test_the_true_cause_is_named(part, fault, message, server):
    server.faults[part] = [fault] * 1000
    with pytest.raises(UserError, match=message):
        download()


def test_a_busy_hub_is_asked_again_and_a_cached_model_needs_none(server):
    server.faults["/api/"] = [(429, ""), (502, "")]
    folder = download()
    assert not server.faults["/api/"] and (folder / "2_Dense/model.safetensors").exists()
    server.asked.clear()
    assert download() == folder and not server.asked


def test_no_network_is_told_from_a_wrong_name(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(hub.HubUnreachableError, match="cannot be reached"):
        download()


def test_a_file_that_failed_is_fetched_next_time(server):
    server.faults["tokenizer_config"] = [(500, "")] * 1000
    with pytest.raises(UserError, match="500"):
        download()
    server.faults.clear()
    assert (download() / "tokenizer_config.json").exists()


def test_another_family_is_refused_from_its_config(server):
    (server.folder / "config.json").write_text('{"model_type": "gpt2", "vocab_size": 9}')
    with pytest.raises(UserError, match="^owner/model: model_type is 'gpt2'"):
        download()
    assert {path.rpartition("/")[2] for path in server.asked if "/resolve/" in path} == {
        "config.json"
    }


def test_a_run_records_the_revision_that_it_used(server, tmp_path):
    with pytest.raises(UserError, match="no revision 'v2'"):
        download("owner/model@v2")
    rows = [{"text": "tea", "label": "a"}, {"text": "cold", "label": "b"}]
    options = {"output_dir": tmp_path / "run", "num_train_steps": 1, "dev_fraction": 0}
    bert_tf.train("classify", rows, init_checkpoint="owner/model@v1", **options)
    pinned = f"owner/model@{COMMITS['v1']}"
    assert f"--init_checkpoint={pinned}\n" in (tmp_path / "run/run.flags").read_text()
    assert COMMITS["v1"] in (tmp_path / "run/model/README.md").read_text()
    with pytest.raises(UserError, match=f"other revision.*{COMMITS['v1']}"):
        bert_tf.train("classify", rows, init_checkpoint="owner/model", **options)


def test_sharded_weights_load(server):
    expected = bert_tf.load(server.folder).embed("The tea")
    weights = safetensors.numpy.load_file(server.folder / "model.safetensors")
    shard_of = {
        name: f"model-0000{1 + n % 2}-of-00002.safetensors" for n, name in enumerate(weights)
    }
    for shard in set(shard_of.values()):
        part = {name: weight for name, weight in weights.items() if shard_of[name] == shard}
        safetensors.numpy.save_file(part, server.folder / shard)
    (server.folder / hub.SHARD_INDEX_FILE).write_text(json.dumps({"weight_map": shard_of}))
    (server.folder / "model.safetensors").unlink()
    np.testing.assert_array_equal(bert_tf.load("owner/model").embed("The tea"), expected)


def test_pickled_weights_get_the_command_that_converts_them(server):
    (server.folder / "model.safetensors").rename(server.folder / "pytorch_model.bin")
    for name in ("owner/model", server.folder):
        with pytest.raises(UserError, match="never loaded") as refusal:
            bert_tf.load(name)
        python, _, code = shlex.split(str(refusal.value).partition("converts them: ")[2])
        assert python == "python" and "weights_only=True" in code and str(name) in code
        compile(code, "the command", "exec")
    assert not any(path.endswith(".bin") for path in server.asked)
