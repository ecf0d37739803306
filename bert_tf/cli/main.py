"""Finds the command, runs it, and turns what went wrong into a line and an exit status."""

import io
import logging
import os
import signal
import sys
from collections.abc import Sequence

import bert_tf
from bert_tf.base import logs, startup
from bert_tf.base.errors import StoppedBySignal, UserError
from bert_tf.cli import parsing
from bert_tf.cli.commands import all_commands, run

_HELP_FLAGS = {"-h", "--help", "-help", "--helpshort", "--helpfull"}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command that the first argument names, and returns the exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    first, commands = arguments[0] if arguments else "", all_commands()
    if first.replace("-", "_") in commands:
        return run_command(first.replace("-", "_"), arguments[1:])
    if first == "--version":
        print(f"bert-tf {bert_tf.__version__}")
        return 0
    listing = "\n".join(f"  {name:25}{command.summary}" for name, command in commands.items())
    usage = f"usage: bert-tf COMMAND [--help] [FLAGS]\n\n{listing}"
    if first in ("-h", "--help", "help"):
        print(usage)
        return 0
    return _fail(f"error: there is no command {first!r}.\n{usage}" if first else usage, 2)


def run_command(name: str, arguments: Sequence[str]) -> int:
    """Runs one command with its flags, and returns the exit status."""
    command = all_commands()[name]
    _take_over_the_process()
    if _HELP_FLAGS & set(arguments):
        print(f"usage: bert-tf {name} [FLAGS]\n\n{command.summary}\n")
        print(parsing.describe(command.options))
        return 0
    # Like Ctrl-C, SIGTERM unwinds the stack, which removes drafts and stops workers.
    earlier_handler = signal.signal(signal.SIGTERM, _stop)
    try:
        with logs.quiet_libraries():
            run(name, arguments)
    except UserError as error:
        return _fail(f"error: {error.shell_message}", 1)
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _fail("Standard output was closed.", 128 + signal.SIGPIPE)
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


def _take_over_the_process() -> None:
    startup.take_over_the_process()
    handler = logs.AboveTheBar()
    handler.setFormatter(logging.Formatter("%(shell_message)s"))
    log = logging.getLogger("bert_tf")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a file name's characters.
        sys.stdout.reconfigure(errors="backslashreplace")


def _stop(signal_number: int, frame: object) -> None:
    raise StoppedBySignal("Stopped.", signal_number)


def _fail(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status
