"""The command line: finds the command, parses its flags, runs it, and prints its result.

What goes wrong becomes one line and an exit status. `all_commands` has the table of commands.
"""

import functools
import io
import logging
import os
import re
import shlex
import signal
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags

import bert_tf
from bert_tf.base import decoding, files, logs, startup
from bert_tf.base.errors import StoppedBySignal, UserError
from bert_tf.base.options import Options
from bert_tf.commands import (
    adapt,
    ask,
    attention,
    audit,
    demo,
    distill,
    extract_features,
    index,
    methods,
    predict,
    running,
    search,
)
from bert_tf.commands.distill import DistillOptions
from bert_tf.pretraining_data import corpus, making, vocabulary
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.reports.evaluation import format_scores
from bert_tf.serving import server
from bert_tf.serving.options import ServeOptions
from bert_tf.tasks import registry
from bert_tf.training.options import RunOptions

_log = logs.get_logger(__name__)

_DEFINE_FLAG: dict[type, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
}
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
        print(_describe(command.options))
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
    """Sets up TensorFlow's environment, and a log that keeps the spelling of flags."""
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
    command.show(command.call(parse_flags(name, arguments)))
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
        "audit": Command(
            "Find the wrong labels in a table, or the texts most worth labelling.",
            audit.AuditOptions,
            audit.show,
            _print_lines,
        ),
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
        "index": Command(
            "Make or update an index of documents.", index.IndexOptions, index.update, print
        ),
        "search": Command(
            "Find what best matches each query, in an index or a file.",
            search.SearchOptions,
            search.search,
            _print_lines,
        ),
        "ask": Command(
            "Answer questions from the documents in an index.",
            ask.AskOptions,
            ask.ask,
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
        "serve": Command("Put a model or an index behind HTTP.", ServeOptions, server.run),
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


def _describe(options_class: type[Options]) -> str:
    """Lists the flags with their help, the required ones first."""
    entries = []
    for option in sorted(options_class.describe().values(), key=lambda each: not each.is_required):
        has_default = not option.is_required and option.default not in (None, "")
        default = f"={str(option.default).lower()}" if has_default else ""
        text = f"Required. {option.help}" if option.is_required else option.help
        if option.choices:
            text += f" One of: {', '.join(option.choices)}."
        text = textwrap.fill(text, 96, initial_indent=" " * 6, subsequent_indent=" " * 6)
        entries.append(f"  --{option.name}{default}\n{text}")
    entries.append("  --flagfile\n      A file with a flag on each line. Later flags win.")
    return "\n".join(entries)


def parse_flags(command: str, arguments: Sequence[str]) -> Options:
    """Returns a command's checked options. absl only reads the values: it has no defaults."""
    options_class, values = all_commands()[command].options, flags.FlagValues()
    values.set_gnu_getopt(True)
    known = {
        name: option.alternatives[0] if len(option.alternatives) == 1 else str
        for name, option in options_class.describe().items()
    }
    for name, kind in {**options_class.ignored_flags, **known}.items():
        define = _DEFINE_FLAG.get(kind, flags.DEFINE_string)
        define(name, None, "", flag_values=values, module_name="bert-tf")
    expanded, for_beam = ["bert-tf", *_expand_flagfiles(arguments, ())], []
    try:
        try:
            left_over = values(expanded)[1:]
        except flags.UnrecognizedFlagError:
            if str(getattr(values, "runner", None)).lower() != "beam":
                raise
            left_over, for_beam = [], values(expanded, known_only=True)[1:]
    except flags.Error as error:
        message = str(error).splitlines()[0].rstrip(".")
        raise UserError(f"{message}. --help lists the flags.") from None
    if left_over:
        raise UserError(
            f"{left_over[0]!r} belongs to no flag. Write --flag=value, with several files "
            "joined by commas and globs in quotes."
        )
    given = {name: values[name].value for name in values if values[name].present}
    if for_beam:
        given["beam_arguments"] = [*shlex.split(given.get("beam_arguments", "")), *for_beam]
    return options_class.from_arguments(given)


def _expand_flagfiles(arguments: Sequence[str], within: tuple[Path, ...]) -> Iterator[str]:
    remaining = iter(arguments)
    for argument in remaining:
        match = re.fullmatch(r"--?flagfile(?:=(.*))?", argument)
        if not match:
            yield argument
            continue
        path = files.named_path(match[1] or next(remaining, ""))
        if not path.is_file():
            raise UserError(f"--flagfile: {path} is not a file.")
        if path.resolve() in within:
            raise UserError(f"--flagfile: {path} includes itself.")
        yield from _expand_flagfiles(list(_read_flagfile(path)), (*within, path.resolve()))


def _read_flagfile(path: Path) -> Iterator[str]:
    """Yields a file's flags, without the quotes and backslashes of lines pasted from a shell."""
    for number, line in decoding.read_lines(path):
        line = re.sub(r"\s+\\$", "", line.strip())
        if not line or line.startswith(("#", "//")):
            continue
        match = re.fullmatch(r"""(--?\w+)(?:(?:\s*=\s*|\s+)(["']?)(.*?)\2)?(?:\s+#.*)?""", line)
        if not match or (not match[2] and re.search(r"(^|\s)--\w", match[3] or "")):
            raise UserError(f"{path}, line {number}: write one --flag=value a line.")
        yield match[1] if match[3] is None else f"{match[1]}={match[3]}"
