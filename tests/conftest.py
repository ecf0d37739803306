import functools
import gc
import logging
import os
import shutil

import pytest

from bert_tf.base.startup import take_over_the_process
from bert_tf.reports import plots
from tests.support import as_flags
from tests.toy_models import write_toy_model

take_over_the_process()
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The tolerances are for a CPU.
os.environ.pop("TF_CONFIG", None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime themselves.
# No test may reach a cloud, nor read the settings of whoever runs it.
for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
    del os.environ[name]
os.environ |= {
    "AWS_ACCESS_KEY_ID": "made-up",
    "AWS_SECRET_ACCESS_KEY": "made-up",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",  # Until the fixture `s3` has a port.
    "AWS_ALLOW_HTTP": "true",
}
# Tiny models spend their time compiling. `XLA_FLAGS= make test` optimises as users' runs do.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.fixture(autouse=True, scope="session")
def two_cpu_devices():
    """A process can split its CPU only before TensorFlow's first operation."""
    from bert_tf.runtime.cluster import split_cpu

    split_cpu(2)
    gc.freeze()  # Every run collects garbage, and need not walk through TensorFlow's modules.


@pytest.fixture(autouse=True)
def log_as_a_library():
    """A command takes the log over, which would hide it from a later test's caplog."""
    log = logging.getLogger("bert_tf")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def skip_learning_curves(monkeypatch, request):
    """Drawing them would add a second to each of the many runs that nobody looks at."""
    if not request.node.get_closest_marker("draws_curves"):
        monkeypatch.setattr(plots, "draw_curves", lambda *arguments: None)


@pytest.fixture
def run(capsys):
    """Runs a command in this process, and returns all it said."""
    from bert_tf.cli.main import main

    def run_command(command, flags, *arguments, status=0):
        capsys.readouterr()
        found = main([command, *as_flags(flags), *arguments])
        said = "".join(capsys.readouterr())
        assert found == status, said
        return said

    return run_command


@pytest.fixture
def refusal(run):
    """Runs a command that must fail, and returns its one line of error."""

    def run_refused(command, flags, *arguments):
        lines = run(command, flags, *arguments, status=1).splitlines()
        [error] = [line for line in lines if line.startswith("error: ")]
        return error

    return run_refused


@pytest.fixture(scope="session")
def download():
    from bert_tf.checkpoints import hub

    unreachable = []

    def fetch(name, with_weights=False):
        try:
            if not unreachable:
                return hub.download(name, with_weights)
        except hub.HubUnreachableError as error:
            unreachable.append(error)
        return pytest.skip(f"needs {name}, and huggingface.co cannot be reached")

    return fetch


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The folder of a model with the named head."""
    return functools.cache(
        lambda kind: write_toy_model(kind, tmp_path_factory.mktemp("toy") / kind)
    )


@pytest.fixture(scope="session")
def loaded(toy):
    import bert_tf

    return functools.cache(lambda kind, **options: bert_tf.load(toy(kind), **options))


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running meanwhile, so this lasts for one module."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A tab as wide as a phone. No script may fail in it, and nothing may ask another host."""
    page, faults = browser.new_page(viewport={"width": 360, "height": 740}), []

    def refuse(route):
        faults.append(route.request.url)
        route.abort()

    page.route(lambda url: not url.startswith(("http://127.0.0.1:", "file:")), refuse)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="session")
def s3():
    from tests.s3_server import S3Server

    with S3Server().running() as server:
        os.environ["AWS_ENDPOINT_URL"] = server.url
        yield server


@pytest.fixture
def bucket(s3):
    """A new, empty bucket."""
    return s3.new_bucket()
