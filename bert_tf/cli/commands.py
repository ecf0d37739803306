"""The commands: for each, the options that give its flags, and the call that it makes."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

from bert_tf.base.errors import UserError
from bert_tf.base.options import REQUIRED, Options, PathName, option
from bert_tf.commands import adapt, demo, distill, methods, pipeline, running, search
from bert_tf.commands.attention import AttentionOptions, plot_attention
from bert_tf.commands.extract_features import FeatureOptions, extract_features
from bert_tf.commands.predict import PredictOptions, predict
from bert_tf.inference.exporting import FormatOptions
from bert_tf.inference.loading import ModelFileOptions, SettingOptions
from bert_tf.inference.model import load, model_option
from bert_tf.pretraining_data.corpus import CorpusOptions
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.vocabulary import VocabOptions
from bert_tf.reports.evaluation import format_scores
from bert_tf.serving import server
from bert_tf.serving.service import ServeOptions
from bert_tf.tasks import registry
from bert_tf.tasks.distill.training import DistillOptions
from bert_tf.tasks.pretrain.task import USUAL_TOP_K
from bert_tf.tasks.task import TrainableTask
from bert_tf.tokenization.wordpiece import MASK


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
            adapt.AdaptOptions,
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
            search.SearchFlags,
            search.run,
        ),
        "explain": Command(
            "Show which words pushed a classifier to its answer.",
            methods.ExplainFlags,
            methods.run,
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
    scores = adapt.run_adaptation(adapt.AdaptOptions.from_arguments(flags))
    print(format_scores(scores), end="", flush=True)


def _distill(**flags: Any) -> None:
    _, scores, figures = distill.run_distillation(DistillOptions.from_arguments(flags))
    print(format_scores(scores), end="", flush=True)
    if figures:
        print(distill.as_table(figures), flush=True)


def _serve(**flags: Any) -> None:
    server.run(ServeOptions.from_arguments(flags))


def _fill_mask(**flags: Any) -> None:
    options = FillMaskFlags.from_arguments(flags)
    if MASK not in options.text and "<mask>" not in options.text:
        raise UserError(f"--text has no {MASK} to fill.")
    model = load(options.model, **_part_of(flags, ModelFileOptions))
    fillings = model.fill_mask(options.text, options.top_k)
    for number, group in itertools.groupby(fillings, lambda filling: filling.mask):
        if fillings[-1].mask:
            print(f"{MASK} {number}")
        for filling in group:
            print(f"{filling.score:.4f}  {filling.token}")


def _export(**flags: Any) -> object:
    options = ExportFlags.from_arguments(flags)
    model = load(options.model, **_part_of(flags, ModelFileOptions, SettingOptions))
    return model.export(**_part_of(flags, FormatOptions))


def _part_of(flags: dict[str, Any], *classes: type[Options]) -> dict[str, Any]:
    return {name: flags[name] for each in classes for name in each.describe() if name in flags}
