"""The commands: for each, the options that give its flags, what it calls, and what it prints."""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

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


class Command(NamedTuple):
    """`call` takes the checked options, and `show` prints what it returns."""

    summary: str
    options: type[Options]
    call: Callable[[Any], Any]
    show: Callable[[Any], None] = lambda result: None


def run(name: str, arguments: Sequence[str]) -> None:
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
            lambda options: demo.run_demo(options, run),
        ),
    }


def _train(task: registry.AnyTraining, options: Any) -> dict[str, float]:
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
