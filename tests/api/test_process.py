"""The API is a guest in its user's process, which here is a plain script."""

import os
import re
import subprocess
import sys

from tests.support import INPUTS, ORACLE, ROOT
from tests.toy_models import ONE_LAYER

VARIABLES = ("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS", "KERAS_BACKEND", "PYTHONPATH")
SCRIPT = f"""
import csv, gc, logging, os, random, signal, sys, tempfile
import numpy as np
import bert_tf

def state():
    logs = [logging.getLogger(name) for name in ("", "bert_tf", "tensorflow")]
    return (
        [(log.level, log.propagate, list(log.filters)) for log in logs],
        [list(log.handlers) for log in logs[:2]],
        logging.root.manager.disable,
        random.getstate(),
        np.random.get_state()[1].tobytes(),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        csv.field_size_limit(),
        [os.environ.get(name) for name in {VARIABLES}],
        [name for name in os.listdir(tempfile.gettempdir()) if name.startswith("bert-tf")],
    )

def forbidden(*arguments):
    raise AssertionError("Other threads would notice this, even if it were undone.")

os.dup2 = logging.disable = forbidden
before = state()
bert_tf.create_pretraining_data(
    "{ORACLE}/corpus.txt", "records", "{ONE_LAYER["vocab_file"]}", num_workers=2
)
model = bert_tf.train(
    "classify",
    "{INPUTS}/reviews.csv",
    bert_config_file="{ONE_LAYER["bert_config_file"]}",
    vocab_file="{ONE_LAYER["vocab_file"]}",
)
model.evaluate("{INPUTS}/reviews.csv")
model.export("graph", inputs="ids")
model.export("onnx", format="onnx", quantize="int8")
bert_tf.load(model.save("saved")).classify("Fresh bread.")
changed = [number for number, pair in enumerate(zip(before, state())) if pair[0] != pair[1]]
assert changed == [], changed

import tensorflow as tf
assert tf.compat.v1.get_seed(None) == (None, None)
del model
gc.collect()
graphs = [each for each in gc.get_objects() if issubclass(type(each), tf.Graph)]
holding_weights = [graph.name for graph in graphs if getattr(graph, "external_captures", None)]
assert holding_weights == [], holding_weights
assert not any(issubclass(type(each), tf.Variable) for each in gc.get_objects())
"""


def test_it_names_no_flags_and_leaves_the_process_as_it_was(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "tmp").mkdir()
    environment = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    environment |= {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path / "tmp")}
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == "" and "`num_train_epochs=" in done.stderr
    assert re.findall(r".*(?:--[a-z]|WARNING:(?:tensorflow|absl|root)).*", done.stderr) == []
