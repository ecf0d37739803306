"""The same as `bert-tf run_squad`, under the original's name."""

import sys

from bert_tf.cli.main import run_command

if __name__ == "__main__":
    sys.exit(run_command("run_squad", sys.argv[1:]))
