"""The commands that call one method of a loaded model: `explain`, `fill_mask` and `export`."""

import dataclasses
import itertools
import json
import os
import sys
from collections.abc import Iterator
from typing import Literal, cast

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import REQUIRED, Options, PathName, group, option
from bert_tf.checkpoints.model_files import ModelFileOptions
from bert_tf.formats.classification import LabelledTexts
from bert_tf.inference import explaining, exporting
from bert_tf.inference.explaining import printable
from bert_tf.inference.exporting import ExportSummary, FormatOptions
from bert_tf.inference.loading import LoadOptions, model_option, open_model
from bert_tf.inference.model import LoadedModel
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.pretrain.task import USUAL_TOP_K, Filling
from bert_tf.tokenization.wordpiece import MASK

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExplainOptions(Options):
    model: PathName = model_option()
    text: str = option(REQUIRED, "The text whose classification is to be explained.")
    text_pair: str | None = option(None, "The second text, for a model that takes pairs.")
    label: str | None = option(None, "The label to explain. By default it is the likeliest.")
    top_k: int = option(10, "The number of words to list.", 1)
    format: Literal["text", "json"] = option(
        "text", "What to print: a table of the top words, or JSON with every word."
    )
    files: ModelFileOptions = group(ModelFileOptions)


def explain(options: ExplainOptions) -> Iterator[str]:
    """Yields the lines that show the text, and the words that weigh most in its classification."""
    model = open_model(options.model, "model", options.files)
    task, runner = model.serving(ClassifyTask), model.runner()
    texts = [text for text in (options.text, options.text_pair) if text is not None]
    if task.text_columns and len(task.text_columns) != len(texts):
        raise UserError("Give --text_pair if, and only if, the model takes pairs.")
    explanation = explaining.explain(task, runner, LabelledTexts(tuple(texts)), options.label)
    if explanation.truncated:
        _log.warning("The text is too long for the model, which read only a part of it.")
    if options.format == "json":
        yield json.dumps(dataclasses.asdict(explanation))
        return
    has_colours = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    yield printable(explanation.heading)
    yield explanation.coloured() if has_colours else printable("\n".join(explanation.texts))
    yield "\n  weight  start    end  word"
    for word in explanation.strongest(options.top_k):
        where = " (second text)" if word.segment else ""
        yield f"{word.weight:+8.3f}{word.start:7}{word.end:7}  {printable(word.text)}{where}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class FillMaskOptions(Options):
    model: PathName = model_option()
    text: str = option(REQUIRED, f"A text with one {MASK} or more.")
    top_k: int = option(USUAL_TOP_K, f"The number of tokens to propose for each {MASK}.", 1)
    files: ModelFileOptions = group(ModelFileOptions)

    def check(self) -> None:
        if MASK not in self.text and "<mask>" not in self.text:
            raise UserError(f"--text has no {MASK} to fill.")


def fill_mask(options: FillMaskOptions) -> Iterator[str]:
    """Yields a line for each proposed token, under a heading for each mask if there are several."""
    model = LoadedModel(open_model(options.model, "model", options.files))
    fillings = cast(list[Filling], model.fill_mask(options.text, options.top_k))
    for number, proposed in itertools.groupby(fillings, lambda filling: filling.mask):
        if fillings[-1].mask:
            yield f"{MASK} {number}"
        yield from (f"{filling.score:.4f}  {filling.token}" for filling in proposed)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    model: PathName = model_option()
    target: FormatOptions = group(FormatOptions)
    loading: LoadOptions = group(LoadOptions, without=("precision", "engine"))


def export(options: ExportOptions) -> ExportSummary:
    return exporting.export(open_model(options.model, "model", options.loading), options.target)
