"""The command line: finds the command, runs it, and prints its result.

What goes wrong becomes one line and an exit status. `all_commands` has the table of commands.
"""

import functools
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import bert_tf
from bert_tf.base import logs, startup
from bert_tf.base.errors import StoppedBySignal, UserError
from bert_tf.base.options import Options
from bert_tf.cli import parsing
from bert_tf.commands import (
    adapt,
    attention,
    demo,
    distill,
    extract_features,
    methods,
    predict,
    running,
    search,
)
from bert_tf.pretraining_data import corpus, making, vocabulary
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.reports.evaluation import format_scores
from bert_tf.serving import server
from bert_tf.serving.service import ServeOptions
from bert_tf.tasks import registry
from bert_tf.tasks.distill.training import DistillOptions
from bert_tf.training.options import RunOptions

_HELP_FLAGS = {"-h", "--help", "-help", "--helpshort", "--helpfull"}


class Command(NamedTuple):
    """`call` takes the checked options, and `show` prints what it returns."""

    summary: str
    options: type[Options]
    call: Callable[[Any], Any]
    show: Callable[[Any], None] = lambda result: None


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
            _run(name, arguments)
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


def _run(name: str, arguments: Sequence[str]) -> None:
    """Parses a command's flags, runs it, and prints its result."""
    command = all_commands()[name]
    flags = parsing.parse(command.options, arguments, parsing.ignores_flags(name))
    command.show(command.call(command.options.from_arguments(flags)))
    sys.stdout.flush()


def all_commands() -> dict[str, Command]:
    """Returns the commands by name, in the order of `bert-tf --help`."""
    training = {
        task.command: Command(
            task.summary, task.run_options, functools.partial(_train, task), _print_scores
        )
        for task in registry.by_name().values()
    }
    return {
        "adapt": Command(
            "Adapt a model to raw text, or pre-train a new one on it, in one step.",
            adapt.AdaptOptions,
            adapt.run_adaptation,
            _print_scores,
        ),
        "prepare_corpus": Command(
            "Turn raw text into a sentence a line.", corpus.CorpusOptions, corpus.prepare, print
        ),
        "train_vocab": Command(
            "Learn a WordPiece vocabulary.", vocabulary.VocabOptions, vocabulary.train_vocab, print
        ),
        "create_pretraining_data": Command(
            "Turn a corpus into pre-training records.", RecordOptions, making.make_records, print
        ),
        **training,
        "distill": Command(
            "Train a small, fast model to predict as a trained one does.",
            DistillOptions,
            distill.run_distillation,
            _print_distillation,
        ),
        "predict": Command(
            "Run a model on a file or a pipe, and write JSON Lines.",
            predict.PredictOptions,
            predict.write_predictions,
        ),
        "search": Command(
            "Find the documents in a file that best match each query.",
            search.SearchOptions,
            search.search,
            _print_lines,
        ),
        "explain": Command(
            "Show which words pushed a classifier to its answer.",
            methods.ExplainOptions,
            methods.explain,
            _print_lines,
        ),
        "fill_mask": Command(
            "Show the likeliest tokens for a [MASK].",
            methods.FillMaskOptions,
            methods.fill_mask,
            _print_lines,
        ),
        "extract_features": Command(
            "Write each token's vectors.",
            extract_features.FeatureOptions,
            extract_features.write_features,
        ),
        "plot_attention": Command(
            "Draw a text's attention, as a picture and a page.",
            attention.AttentionOptions,
            attention.draw_attention,
        ),
        "export": Command(
            "Convert a model for TensorFlow Serving, ONNX Runtime or another BERT tool.",
            methods.ExportOptions,
            methods.export,
            print,
        ),
        "serve": Command("Put a model behind HTTP.", ServeOptions, server.run),
        "demo": Command(
            "Run the whole pipeline offline, in a few minutes.",
            demo.DemoOptions,
            lambda options: demo.run_demo(options, _run),
        ),
    }


def _train(task: registry.AnyTraining, options: RunOptions) -> dict[str, float]:
    with running.prepared(task.prepare, options) as prepared:
        return running.execute(prepared)


def _print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)


def _print_scores(scores: Mapping[str, float]) -> None:
    print(format_scores(scores), end="")


def _print_distillation(result: Sequence[Any]) -> None:
    _, scores, figures = result
    _print_scores(scores)
    if figures:
        print(distill.as_table(figures))
