"""`bert_tf.predict`: runs a model over a file or a pipe, and writes JSON Lines."""

import contextlib
import dataclasses
import json
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal

from bert_tf.base import files, guard
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import PathName, option
from bert_tf.commands.signatures import takes
from bert_tf.formats import annotation_tools
from bert_tf.formats.annotation_tools import USUAL_LAYOUTS
from bert_tf.formats.sources import Rows, Source, data_option
from bert_tf.formats.table import TableOptions
from bert_tf.formats.unlabelled import InputFormat, InputReader
from bert_tf.inference.model import LoadedModel, model_option
from bert_tf.inference.records import Predictor, PredictorOptions, load_predictor, with_predictions
from bert_tf.tasks.relate.task import RelateTask
from bert_tf.tasks.tag.task import TagTask

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class PredictOptions(TableOptions, PredictorOptions):
    model: PathName | LoadedModel = model_option()
    input_file: PathName | Rows | None = data_option(
        "input_file", "A text a line, JSON Lines or a table. By default it is standard input."
    )
    output_file: PathName | None = guard.output_option(
        None, "The JSON Lines to write. By default they go to standard output."
    )
    _: dataclasses.KW_ONLY
    input_format: InputFormat = option(
        "auto", "The input's layout. auto goes by the file's name and its first line."
    )
    output_format: Literal["results", "input", "doccano", "prodigy", "label_studio"] = option(
        "results",
        "A tagger or a relation model can also write annotations to correct: for one of these "
        "tools, or with input in the layout that came in.",
    )


@takes(PredictOptions)
def predict(options: PredictOptions) -> int:
    """Writes a JSON object for each input, in order, and returns their number."""
    source, target = _find_input(options), _named_file(options.output_file)
    predictor = load_predictor(options.model, options)
    annotates = options.output_format != "results"
    if annotates and not isinstance(predictor.task, TagTask | RelateTask):
        raise UserError("--output_format needs a tagger or a relation model.")
    reader = predictor.reader(options, source, options.input_format, keeps_fields=annotates)
    if source is None and sys.stdin.isatty():
        _log.info("Type a text a line. Ctrl-D ends.")

    with _output(target) as output:
        if annotates:
            written = _write_annotations(predictor, reader, options.output_format, output)
        else:
            written = _write_results(predictor, reader, output)
    predictor.task.finish_call()
    _log.log(logging.INFO if written else logging.WARNING, "Wrote %d prediction(s).", written)
    return written


def _write_results(predictor: Predictor, reader: InputReader, output: IO[bytes]) -> int:
    written = truncated = 0
    for rows in reader.groups():
        results = predictor.results(predictor.examples(rows, reader.place))
        for record in map(predictor.as_record, rows, results):
            line = json.dumps(record, ensure_ascii=False, default=str) + "\n"
            output.write(line.encode(errors="backslashreplace"))
            truncated += record.get("truncated", False)
        output.flush()
        written += len(rows)
    if truncated:
        _log.warning('%d input(s) were too long to read whole; see "truncated".', truncated)
    return written


def _write_annotations(
    predictor: Predictor, reader: InputReader, output_format: str, output: IO[bytes]
) -> int:
    """All is read first, since any record may be the one that shows the layout."""
    rows = [row for group in reader.groups() for row in group]
    layout = predictor.layout_of(rows)
    given = predictor.annotations(rows, reader.place, layout, "texts")
    if given and given[0].layout:  # Now with the text's field and the unit of the offsets.
        layout = given[0].layout
    if output_format not in ("input", layout.tool):
        layout = annotation_tools.with_unit(USUAL_LAYOUTS[output_format], predictor.offsets)
    results = predictor.results(predictor.examples(rows, reader.place))
    output.writelines(annotation_tools.as_tool_json(map(with_predictions, given, results), layout))
    return len(rows)


def _named_file(name: PathName | None) -> Path | None:
    return None if name is None or name == "-" else files.named_path(name)


def _find_input(options: PredictOptions) -> Source | None:
    if isinstance(options.input_file, Rows):
        return options.input_file
    path = _named_file(options.input_file)
    if path and not path.is_file():
        raise UserError(f"--input_file: {path} is not a file. Leave it out to read a pipe.")
    return path


@contextlib.contextmanager
def _output(path: Path | None) -> Iterator[IO[bytes]]:
    if path:
        with files.atomic_file(path) as draft, draft.open("wb") as file:
            yield file
    elif hasattr(sys.stdout, "buffer"):
        yield sys.stdout.buffer
    else:  # As in a notebook.
        raise UserError("Standard output takes no bytes here. Give --output_file.")
