"""The same as `bert-tf prepare_corpus`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # For a clone that is not installed.

from bert_tf.cli.main import run_command

if __name__ == "__main__":
    sys.exit(run_command("prepare_corpus", sys.argv[1:]))
