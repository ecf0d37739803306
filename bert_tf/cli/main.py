"""Finds the command, runs it, and turns what went wrong into a line and an exit status."""

import importlib
import io
import logging
import signal
import sys
from collections.abc import Sequence

from absl import flags

import bert_tf
from bert_tf.cli import parsing
from bert_tf.errors import StoppedBySignal, UserError

COMMANDS = {
    "prepare_corpus": "Turn raw text into a sentence a line.",
    "train_vocab": "Learn a WordPiece vocabulary.",
    "create_pretraining_data": "Turn a corpus into pre-training records.",
    "run_pretraining": "Pre-train a BERT, or go on pre-training one.",
    "run_classifier": "Classify or score texts: your own table, or GLUE.",
    "run_tagging": "Tag words: entities, parts of speech and the like.",
    "run_squad": "Answer questions about a text.",
    "predict": "Run a model on a file or a pipe, and write JSON Lines.",
    "fill_mask": "Show the likeliest tokens for a [MASK].",
    "extract_features": "Write each token's vectors.",
    "plot_attention": "Draw a text's attention, as a picture and a page.",
    "export": "Convert a model for TensorFlow Serving, ONNX Runtime or another BERT tool.",
    "demo": "Run the whole pipeline offline, in a few minutes.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    first = arguments[0] if arguments else ""
    if first.replace("-", "_") in COMMANDS:
        return run_command(first.replace("-", "_"), arguments[1:])
    if first == "--version":
        print(f"bert-tf {bert_tf.__version__}")
        return 0
    listing = "".join(f"  {name:25}{summary}\n" for name, summary in COMMANDS.items())
    usage = f"usage: bert-tf COMMAND [--help] [FLAGS]\n\n{listing}"
    if first in ("-h", "--help", "help"):
        print(usage, end="")
        return 0
    print(f"error: there is no command {first!r}.\n" * bool(first) + usage, end="", file=sys.stderr)
    return 2


def run_command(name: str, arguments: Sequence[str]) -> int:
    _log_to_standard_error()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a file name's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    command = importlib.import_module(f"bert_tf.cli.{name}")
    values = flags.FlagValues()
    command.define_flags(parsing.Definer(values))
    if {"-h", "--help", "-help", "--helpshort", "--helpfull"} & set(arguments):
        print(f"usage: bert-tf {name} [FLAGS]\n\n{COMMANDS[name]}\n\n{parsing.describe(values)}")
        return 0
    # Like Ctrl-C, SIGTERM unwinds the stack, which removes drafts and stops workers.
    earlier_handler = signal.signal(signal.SIGTERM, _stop)
    try:
        if any("://" in argument for argument in arguments):
            from bert_tf.cli.startup import importing_tensorflow

            with importing_tensorflow():  # It is about to be asked for files.
                pass
        command.run(values, *parsing.parse(values, arguments))
    except UserError as error:
        return _fail(f"error: {error}", 1)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _fail(f"error: {where}{error.strerror or error}", 1)
    except StoppedBySignal as stop:
        return _fail(str(stop), 128 + stop.signal_number)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 128 + signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
    return 0


def _stop(signal_number: int, frame: object) -> None:
    raise StoppedBySignal("Stopped.", signal_number)


def _fail(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        import tqdm

        level = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.tqdm.write(level + record.getMessage(), sys.stderr)


def _log_to_standard_error() -> None:
    log = logging.getLogger("bert_tf")
    log.handlers, log.propagate = [_AboveTheBar()], False
    log.setLevel(logging.INFO)
