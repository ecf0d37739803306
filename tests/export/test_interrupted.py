"""An export that is killed, or that fills the disk."""

import resource
import signal
import subprocess
import sys

import pytest

import bert_tf
from bert_tf.base import files
from tests.support import ROOT

KILLED_WHILE_WRITING = """if True:
    import os, pathlib, signal, sys
    from bert_tf.base import files
    with files.filling(pathlib.Path(sys.argv[1])) as draft:
        (draft / "half").write_text("of a model")
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_export_leaves_an_empty_folder_usable(run, tmp_path, toy):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL and list(tmp_path.rglob("half"))
    run("export", {"model": toy("topics"), "format": "huggingface", "output_dir": tmp_path})
    assert bert_tf.load(tmp_path).labels == ("Meer", "Brot", "天气")
    assert not list(tmp_path.glob(".*")) and not list(tmp_path.rglob("half"))


def test_the_draft_of_a_running_export_is_left_alone(refusal, tmp_path, toy):
    flags = {"model": toy("topics"), "format": "huggingface", "output_dir": tmp_path}
    with files.filling(tmp_path) as draft:
        (draft / "first").touch()
        assert f"Another run is writing {tmp_path}" in refusal("export", flags)
    assert [path.name for path in tmp_path.iterdir()] == ["first"]


@pytest.mark.parametrize(
    "format, inputs",
    [("saved_model", "ids"), ("google", None), ("huggingface", None), ("onnx", None)],
)
def test_a_full_disk_is_an_error_that_names_the_folder(format, inputs, refusal, tmp_path, toy):
    flags = {"model": toy("topics"), "format": format, "inputs": inputs}
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, before[1]))
    try:
        error = refusal("export", {**flags, "output_dir": tmp_path / "out"})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert error.startswith(f"error: {tmp_path / 'out'}: ") and "File too large" in error
    assert list(tmp_path.iterdir()) == []
