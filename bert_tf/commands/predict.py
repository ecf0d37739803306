"""`predict`: runs a model over a file or a pipe, and writes JSON Lines."""

import contextlib
import dataclasses
import json
import logging
import sys
from collections.abc import Iterator
from typing import IO, Any, Literal

from bert_tf.base import files, guard, logs
from bert_tf.base.errors import UserError
from bert_tf.base.options import Options, PathName, group, option
from bert_tf.formats import annotation_tools
from bert_tf.formats.sources import Data, Rows, Source, data_option
from bert_tf.formats.table import TableOptions
from bert_tf.formats.unlabelled import InputFormat, InputReader
from bert_tf.inference.model import LoadedModel
from bert_tf.inference.records import PredictionOptions, RecordPipeline
from bert_tf.tasks.task import Tally

_log = logs.get_logger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictOptions(Options):
    input_file: PathName | Rows | None = data_option(
        "input_file", "A text a line, JSON Lines or a table. By default it is standard input."
    )
    output_file: PathName | None = guard.output_option(
        None, "The JSON Lines to write. By default they go to standard output."
    )
    input_format: InputFormat = option(
        "auto", "The input's layout. auto goes by the file's name and its first line."
    )
    output_format: Literal["results", "input", "doccano", "prodigy", "label_studio"] = option(
        "results",
        "What to write. A tagger or a relation model can also write annotations, to be corrected "
        "in one of these tools; input keeps the layout that the records came in.",
    )
    prediction: PredictionOptions = group(PredictionOptions)
    table: TableOptions = group(TableOptions)


def predict(
    model: PathName | LoadedModel,
    input_file: Data | None = None,
    output_file: PathName | None = None,
    **options: Any,
) -> int:
    """Writes a JSON object for each input, in order, and returns their number."""
    with logs.showing_progress():
        return write_predictions(
            PredictOptions.from_arguments(
                options, model=model, input_file=input_file, output_file=output_file
            )
        )


def write_predictions(options: PredictOptions) -> int:
    source, pipeline = _find_input(options.input_file), RecordPipeline(options.prediction)
    annotates = options.output_format != "results"
    if annotates and pipeline.task.method not in ("tag", "relate"):
        raise UserError("--output_format needs a tagger or a relation model.")
    reader = pipeline.reader(source, options.input_format, options.table, keeps_fields=annotates)
    if source is None and sys.stdin.isatty():
        _log.info("Type a text a line. Ctrl-D ends.")

    tally = Tally()
    with _output(options.output_file) as output:
        if annotates:
            # All is read first, since any record may be the one that shows the layout.
            rows = [row for rows in reader.groups() for row in rows]
            annotations, layout = pipeline.annotate(
                rows, reader.location, options.output_format, tally
            )
            output.writelines(annotation_tools.as_tool_json(annotations, layout))
            written = len(rows)
        else:
            written = _write_results(pipeline, reader, output, tally)
    pipeline.task.warn(tally)
    _log.log(logging.INFO if written else logging.WARNING, "Wrote %d prediction(s).", written)
    return written


def _write_results(
    pipeline: RecordPipeline, reader: InputReader, output: IO[bytes], tally: Tally
) -> int:
    written = truncated = 0
    for rows in reader.groups():
        results = pipeline.results(pipeline.examples(rows, reader.location), tally)
        for record in map(pipeline.as_record, rows, results):
            line = json.dumps(record, ensure_ascii=False, default=str) + "\n"
            output.write(line.encode(errors="backslashreplace"))
            truncated += record.get("truncated", False)
        output.flush()
        written += len(rows)
    if truncated:
        _log.warning('%d input(s) were too long to read whole; see "truncated".', truncated)
    return written


def _find_input(given: PathName | Rows | None) -> Source | None:
    """Returns the rows or the file to read, or None for standard input."""
    if given is None or isinstance(given, Rows):
        return given
    if given == "-":
        return None
    if not (path := files.named_path(given)).is_file():
        raise UserError(f"--input_file: {path} is not a file. Leave it out to read a pipe.")
    return path


@contextlib.contextmanager
def _output(name: PathName | None) -> Iterator[IO[bytes]]:
    if name is not None and name != "-":
        with files.atomic_file(files.named_path(name)) as draft, draft.open("wb") as file:
            yield file
    elif hasattr(sys.stdout, "buffer"):
        yield sys.stdout.buffer
    else:  # As in a notebook.
        raise UserError("Standard output takes no bytes here. Give --output_file.")
