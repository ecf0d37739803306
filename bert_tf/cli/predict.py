"""The `predict` command."""

import contextlib
import dataclasses
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from absl import flags

from bert_tf import files
from bert_tf.cli import shared_flags, using
from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.datasets.unlabelled import INPUT_FORMATS, InputReader
from bert_tf.errors import StoppedBySignal, UserError
from bert_tf.inference.opening import PRECISIONS
from bert_tf.tables.columns import ColumnOptions
from bert_tf.text.tokenizer import MASK

if TYPE_CHECKING:
    from bert_tf.inference.model import LoadedModel

_log = logging.getLogger(__name__)

# The names of the texts that each task takes; None for one or two.
_TEXTS = {
    "classify": None,
    "tag": ("text",),
    "answer": ("question", "context"),
    "fill_mask": ("text",),
    "embed": None,
}


def define_flags(define: Definer) -> None:
    using.define_model(define)
    define.text("input_file", None, "A text a line, JSON Lines or a table. Else standard input.")
    define.text("output_file", None, "For the JSON Lines. Else standard output.")
    define.choice("task", None, list(_TEXTS), "By default what the model's head does.")
    define.choice("input_format", "auto", INPUT_FORMATS, "auto: by the name and the first line.")
    define.text("text_column", None, "The text's or question's column or field.")
    define.text("text_pair_column", None, "The second text's, or the context's.")
    shared_flags.define_table(define)
    shared_flags.define_encoding(define)
    using.define_reading(define)
    define.choice("pooling", "mean", ("mean", "cls"), "For --task=embed.")
    define.count("top_k", 5, "Tokens for each [MASK].")
    define.choice("precision", "float32", PRECISIONS, "bfloat16 pays only where it is native.")


def run(values: flags.FlagValues) -> None:
    source, target = (
        None if name in (None, "-") else files.named_path(name)
        for name in (values.input_file, values.output_file)
    )
    if source and not source.is_file():
        raise UserError(f"--input_file: {source} is not a file. Leave the flag out to read a pipe.")
    files.check_outputs(filter(None, [target]), filter(None, [source]))
    if values.text_pair_column and not values.text_column:
        raise UserError("--text_pair_column needs --text_column.")
    table_options, found = shared_flags.table_options(values), using.find_model(values)
    trained = using.build(found)
    from bert_tf.inference.model import LoadedModel

    model, task = LoadedModel(trained), values.task or trained.task
    _predict(model, task, [], values)  # A head that is not there is refused before any input.
    names = found.inputs.get("text_columns") if task == "classify" else _TEXTS[task]
    columns = from_flags(ColumnOptions, values)
    if names and values.text_column and len(names) != 1 + bool(values.text_pair_column):
        raise UserError(f"The model takes {len(names)} text(s). Check --text_pair_column.")
    reader = InputReader(source, values.input_format, table_options, columns, names)
    if source is None and sys.stdin.isatty():
        _log.info("Type a text a line. Ctrl-D ends.")
    written = truncated = 0
    with _output(target) as output:
        for group in reader.groups():
            for each in group:
                if task == "fill_mask" and each.texts[0].strip() and MASK not in each.texts[0]:
                    raise UserError(
                        f"{reader.name}, line {each.line}: no {MASK} to fill. For vectors, give "
                        "--task=embed."
                    )
            results = _predict(model, task, [each.texts for each in group], values)
            for each, result in zip(group, results, strict=True):
                own_id = {} if each.id is None else {"id": each.id}
                texts = dict(zip(_TEXTS[task] or ("text", "text_pair"), each.texts, strict=False))
                line = json.dumps({**own_id, **texts, **result}, ensure_ascii=False)
                output.write(f"{line}\n".encode(errors="backslashreplace"))
                truncated += result.get("truncated", False)
            output.flush()
            written += len(group)
    if truncated:
        _log.warning('%d input(s) were too long to read whole; see "truncated".', truncated)
    _log.log(logging.INFO if written else logging.WARNING, "Wrote %d prediction(s).", written)


def _predict(
    model: "LoadedModel", task: str, examples: Sequence[tuple[str, ...]], values: flags.FlagValues
) -> list[dict[str, Any]]:
    inputs: list[Any] = [texts[0] if len(texts) == 1 else texts for texts in examples]
    if task == "embed":
        return [{"embedding": row} for row in model.embed(inputs, values.pooling).tolist()]
    if task == "fill_mask":
        filled = iter(model.fill_mask([text for text in inputs if MASK in text], values.top_k))
        by_text = [next(filled) if MASK in text else [] for text in inputs]
        return [{"fillings": list(map(dataclasses.asdict, each))} for each in by_text]
    if task == "answer":
        answers = model.answer([texts[0] for texts in examples], [texts[1] for texts in examples])
        return [
            {"answer": fields.pop("text"), **fields} for fields in map(dataclasses.asdict, answers)
        ]
    return list(map(dataclasses.asdict, getattr(model, task)(inputs)))


@contextlib.contextmanager
def _output(path: Path | None) -> Iterator[IO[bytes]]:
    if path is None:
        try:
            yield sys.stdout.buffer
        except BrokenPipeError:  # The reader has had enough, as `head` does.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise StoppedBySignal("Standard output was closed.", signal.SIGPIPE) from None
        return
    with files.atomic_file(path) as draft, draft.open("wb") as file:
        yield file
