"""Paths, flags and readers that many tests share."""

import contextlib
import json
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
ORACLE = ROOT / "tests/data/oracle"
INPUTS = ROOT / "tests/data/inputs"
TRANSFORMERS = ROOT / "tests/data/transformers"

MODEL = {"bert_config_file": ORACLE / "bert_config.json", "vocab_file": ORACLE / "vocab.txt"}
# The run that made oracle/trained.
TRAJECTORY = {
    **MODEL,
    "input_file": ORACLE / "records.tfrecord",
    "init_checkpoint": ORACLE / "init/bert_model.ckpt",
    "do_train": True,
    "shuffle": False,
    "train_batch_size": 8,
    "learning_rate": 2e-3,
    "num_warmup_steps": 4,
    "num_train_steps": 20,
    "log_steps": 1,
    "precision": "float32",
}
CLASSIFIER = {**MODEL, "task_name": "mrpc", "data_dir": ORACLE / "mrpc", "max_seq_length": 64}


def as_flags(flags):
    return [f"--{name}={value}" for name, value in flags.items() if value is not None]


def start(command, flags, **options):
    """The command in a process of its own."""
    arguments = [sys.executable, "-m", "bert_tf", command, *as_flags(flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(arguments, cwd=ROOT, **pipes, **options)


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


@contextlib.contextmanager
def in_a_thread(service, key=None):
    """Serves on loopback from this process, and yields the address."""
    from bert_tf.serving import server

    http = server._server_for(service, key)
    with server._listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=http.run, args=([listener],))
        address = listener.getsockname()
        thread.start()
        try:
            yield address
        finally:
            http.should_exit = True
            thread.join()


def assert_follows_its_schema(client):
    """Posts each route's example, and a bad body. Returns the routes that take posts."""
    import jsonschema

    schema = client.get("/openapi.json").json()
    for component in schema["components"]["schemas"].values():
        component.setdefault("additionalProperties", False)  # Every field must be described.
    assert schema["components"]["securitySchemes"]["HTTPBearer"]["scheme"] == "bearer"

    def check(content, description):
        own = description["content"]["application/json"]["schema"]
        assert own
        jsonschema.validate(content, {**own, "components": schema["components"]})

    posts = {path: each["post"] for path, each in schema["paths"].items() if "post" in each}
    for path, route in posts.items():
        assert route["security"] == [{"HTTPBearer": []}]
        example = route["requestBody"]["content"]["application/json"]["example"]
        check(example, route["requestBody"])
        for body, status in ((example, 200), (7, 400 if path.startswith("/v1") else 422)):
            answer = client.post(path, json=body)
            assert answer.status_code == status, answer.text
            check(answer.json(), route["responses"][str(status)])
    for path in ("/health", "/v1/models"):
        check(client.get(path).json(), schema["paths"][path]["get"]["responses"]["200"])
    return set(posts)


def read_records(*paths):
    """Parsed by TensorFlow, which also verifies the checksums."""
    import tensorflow as tf

    columns = {}
    for serialized in tf.data.TFRecordDataset([str(p) for p in paths]).batch(4096):
        for record in serialized.numpy():
            for name, feature in tf.train.Example.FromString(record).features.feature.items():
                values = getattr(feature, feature.WhichOneof("kind")).value
                columns.setdefault(name, []).append(list(values))
    return {name: np.array(rows) for name, rows in columns.items()}


def read_checkpoint(prefix):
    import tensorflow as tf

    if "://" in str(prefix):
        from bert_tf.checkpoints import google

        return google.read(prefix)
    reader = tf.compat.v1.train.NewCheckpointReader(str(prefix))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def read_results(path):
    pairs = (line.split(" = ") for line in path.read_text().splitlines())
    return {key: float(value) for key, value in pairs}


def read_metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def assert_follows_the_original(folder):
    expected_steps = json.loads((ORACLE / "trained/steps.json").read_text())
    lines = [line for line in read_metrics(folder) if "learning_rate" in line]
    for line, expected in zip(lines, expected_steps, strict=True):
        for name in ("masked_lm_loss", "next_sentence_loss"):
            assert abs(line[name] - expected[name]) < 2e-5, (line["step"], name)
    assert_ends_as_the_original(folder)


def assert_ends_as_the_original(folder):
    ours = read_checkpoint(folder / "model.ckpt-20")
    for name, expected in read_checkpoint(ORACLE / "trained/bert_model.ckpt").items():
        np.testing.assert_allclose(ours[name], expected, atol=5e-5, rtol=0, err_msg=name)


def assert_same_results(folder, expected_file):
    ours, expected = read_results(folder / "eval_results.txt"), read_results(expected_file)
    del expected["global_step"]  # The original reports 0 for weights from --init_checkpoint.
    assert {key: ours[key] for key in expected} == pytest.approx(expected, abs=1e-4)


def assert_same_bits(first_prefix, second_prefix):
    first, second = read_checkpoint(first_prefix), read_checkpoint(second_prefix)
    assert first.keys() == second.keys()
    assert [name for name in first if first[name].tobytes() != second[name].tobytes()] == []


def wait_until(condition, *processes):
    deadline = time.monotonic() + 240
    while not condition():
        for process in processes:
            assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.001)


def with_all_that_is_random(folder):
    """Pre-training flags with dropout, shuffling and dynamic masking."""
    config = config_with(folder, hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1)
    return {**TRAJECTORY, "bert_config_file": config, "shuffle": True, "dynamic_masking": True}


def config_with(folder, **changes):
    path = folder / "changed_config.json"
    path.write_text(json.dumps({**json.loads(MODEL["bert_config_file"].read_text()), **changes}))
    return path


def numbered_corpus(folder, documents, seed=0, files=1):
    """A corpus in which no word comes twice, so that a token tells its place.

    Returns the flags that name it, and the document of each token id (-1 for special tokens).
    """
    rng, texts = random.Random(seed), [""] * files
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    document_of = [-1] * len(tokens)
    for document in range(documents):
        lines = []
        for _ in range(rng.randint(1, 25)):
            words = [f"w{len(tokens) + n}" for n in range(rng.randint(1, 20))]
            tokens += words
            document_of += [document] * len(words)
            lines.append(" ".join(words) + "\n")
        texts[document * files // documents] += "".join(lines) + "\n"
    for number, text in enumerate(texts):
        (folder / f"corpus{number}.txt").write_text(text)
    (folder / "vocab.txt").write_text("\n".join(tokens))
    flags = {"input_file": folder / "corpus*.txt", "vocab_file": folder / "vocab.txt"}
    return flags, np.array(document_of)
