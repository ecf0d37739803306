"""The `explain` command."""

import dataclasses
import json
import os
import sys
from typing import Any, Literal

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import REQUIRED, PathName, option
from bert_tf.inference.explaining import Explanation, printable
from bert_tf.inference.loading import ModelFileOptions
from bert_tf.inference.model import load, model_option

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExplainFlags(ModelFileOptions):
    model: PathName = model_option()
    text: str = option(REQUIRED, "The text whose classification is to be explained.")
    text_pair: str | None = option(None, "The second text, for a model that takes pairs.")
    label: str | None = option(None, "The label to explain. By default it is the likeliest.")
    top_k: int = option(10, "The number of words to list.", 1)
    format: Literal["text", "json"] = option("text", "With json, every word is written.")


def run(**flags: Any) -> None:
    options = ExplainFlags.from_arguments(flags)
    for_loading = {name: flags[name] for name in ModelFileOptions.describe() if name in flags}
    model = load(options.model, **for_loading)
    given = options.text if options.text_pair is None else (options.text, options.text_pair)
    try:
        explanation = model.explain(given, options.label)
    except UserError as error:
        if not error.shell_message.startswith("The input is"):
            raise
        raise UserError("Give --text_pair if, and only if, the model takes pairs.") from None
    if explanation.truncated:
        _log.warning("The text is too long for the model, which read only a part of it.")
    if options.format == "json":
        print(json.dumps(dataclasses.asdict(explanation)))
    else:
        _show(explanation, options.top_k)


def _show(explanation: Explanation, count: int) -> None:
    has_colours = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    text = explanation.coloured() if has_colours else printable("\n".join(explanation.texts))
    print(f"{printable(explanation.heading)}\n{text}\n\n  weight  start    end  word")
    for word in explanation.strongest(count):
        where = " (second text)" if word.segment else ""
        print(f"{word.weight:+8.3f}{word.start:7}{word.end:7}  {printable(word.text)}{where}")
