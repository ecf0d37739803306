"""The same as `bert-tf extract_features`, under the original's name."""

import sys

from bert_tf.cli.main import run_command

if __name__ == "__main__":
    sys.exit(run_command("extract_features", sys.argv[1:]))
