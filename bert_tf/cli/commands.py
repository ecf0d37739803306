"""The commands: for each, the options that give its flags, and the call that it makes."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

from bert_tf.api import adapting, distilling, loading, pipeline, running
from bert_tf.api.attention.plotting import AttentionOptions, plot_attention
from bert_tf.api.exporting import FormatOptions
from bert_tf.api.features import FeatureOptions, extract_features
from bert_tf.api.model_files import ModelFileOptions, SettingOptions
from bert_tf.api.predicting import PredictOptions, predict
from bert_tf.api.using import model_option
from bert_tf.cli import demo, explaining, searching
from bert_tf.corpus.preparing import CorpusOptions
from bert_tf.corpus.vocab_training import VocabOptions
from bert_tf.errors import UserError
from bert_tf.options import REQUIRED, Options, PathName, option
from bert_tf.records.options import RecordOptions
from bert_tf.serving import server
from bert_tf.serving.options import ServeOptions
from bert_tf.tasks import registry
from bert_tf.tasks.distill import comparison
from bert_tf.tasks.distill.options import DistillOptions
from bert_tf.tasks.pretrain.task import USUAL_TOP_K
from bert_tf.tasks.task import TrainableTask
from bert_tf.text.tokenizer import MASK
from bert_tf.training.evaluation import format_scores


@dataclasses.dataclass(frozen=True)
class Command:
    """`call` takes the flags that were given, by name. With `prints`, its result is shown."""

    summary: str
    options: type[Options]
    call: Callable[..., object]
    prints: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class FillMaskFlags(ModelFileOptions):
    model: PathName = model_option()
    text: str = option(REQUIRED, f"A text with one {MASK} or more.")
    top_k: int = option(USUAL_TOP_K, f"The number of tokens to propose for each {MASK}.", 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportFlags(FormatOptions, SettingOptions, ModelFileOptions):
    model: PathName = model_option()


def all_commands() -> dict[str, Command]:
    training = {
        task.command: Command(task.summary, task.run_options, functools.partial(_run, task))
        for task in registry.trainable_tasks().values()
    }
    return {
        "adapt": Command(
            "Adapt a model to raw text, or pre-train a new one on it, in one step.",
            adapting.AdaptOptions,
            _adapt,
        ),
        "prepare_corpus": Command(
            "Turn raw text into a sentence a line.", CorpusOptions, pipeline.prepare_corpus, True
        ),
        "train_vocab": Command(
            "Learn a WordPiece vocabulary.", VocabOptions, pipeline.train_vocab, True
        ),
        "create_pretraining_data": Command(
            "Turn a corpus into pre-training records.",
            RecordOptions,
            pipeline.create_pretraining_data,
            prints=True,
        ),
        **training,
        "distill": Command(
            "Train a small, fast model to predict as a trained one does.", DistillOptions, _distill
        ),
        "predict": Command(
            "Run a model on a file or a pipe, and write JSON Lines.", PredictOptions, predict
        ),
        "search": Command(
            "Find the documents in a file that best match each query.",
            searching.SearchFlags,
            searching.run,
        ),
        "explain": Command(
            "Show which words pushed a classifier to its answer.",
            explaining.ExplainFlags,
            explaining.run,
        ),
        "fill_mask": Command("Show the likeliest tokens for a [MASK].", FillMaskFlags, _fill_mask),
        "extract_features": Command(
            "Write each token's vectors.", FeatureOptions, extract_features
        ),
        "plot_attention": Command(
            "Draw a text's attention, as a picture and a page.", AttentionOptions, plot_attention
        ),
        "export": Command(
            "Convert a model for TensorFlow Serving, ONNX Runtime or another BERT tool.",
            ExportFlags,
            _export,
            prints=True,
        ),
        "serve": Command("Put a model behind HTTP.", ServeOptions, _serve),
        "demo": Command(
            "Run the whole pipeline offline, in a few minutes.", demo.DemoFlags, demo.run
        ),
    }


def _run(task: type[TrainableTask], **flags: Any) -> None:
    with running.prepared(task, task.run_options.from_arguments(flags)) as run:
        print(format_scores(run.execute()), end="", flush=True)


def _adapt(**flags: Any) -> None:
    scores = adapting.run_adaptation(adapting.AdaptOptions.from_arguments(flags))
    print(format_scores(scores), end="", flush=True)


def _distill(**flags: Any) -> None:
    _, scores, figures = distilling.run_distillation(DistillOptions.from_arguments(flags))
    print(format_scores(scores), end="", flush=True)
    if figures:
        print(comparison.as_table(figures), flush=True)


def _serve(**flags: Any) -> None:
    server.run(ServeOptions.from_arguments(flags))


def _fill_mask(**flags: Any) -> None:
    options = FillMaskFlags.from_arguments(flags)
    if MASK not in options.text and "<mask>" not in options.text:
        raise UserError(f"--text has no {MASK} to fill.")
    model = loading.load(options.model, **_part_of(flags, ModelFileOptions))
    fillings = model.fill_mask(options.text, options.top_k)
    for number, group in itertools.groupby(fillings, lambda filling: filling.mask):
        if fillings[-1].mask:
            print(f"{MASK} {number}")
        for filling in group:
            print(f"{filling.score:.4f}  {filling.token}")


def _export(**flags: Any) -> object:
    options = ExportFlags.from_arguments(flags)
    model = loading.load(options.model, **_part_of(flags, ModelFileOptions, SettingOptions))
    return model.export(**_part_of(flags, FormatOptions))


def _part_of(flags: dict[str, Any], *classes: type[Options]) -> dict[str, Any]:
    return {name: flags[name] for each in classes for name in each.describe() if name in flags}
