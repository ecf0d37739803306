"""`bert_tf.predict`: runs a model over a file or a pipe, and writes JSON Lines."""

import contextlib
import dataclasses
import json
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal

from bert_tf.api.model import LoadedModel
from bert_tf.api.model_files import LoadOptions
from bert_tf.api.predictor import Predictor, with_predictions
from bert_tf.api.signatures import takes
from bert_tf.api.using import GivenModel, model_option
from bert_tf.data.annotations import writing
from bert_tf.data.annotations.layouts import USUAL
from bert_tf.data.annotations.units import Offsets, offsets_option
from bert_tf.data.rows import Rows, Source, data_option
from bert_tf.data.tables.columns import Column, ColumnNames
from bert_tf.data.tables.table import TableOptions
from bert_tf.data.unlabelled import InputReader
from bert_tf.errors import UserError
from bert_tf.io import files
from bert_tf.logs import get_logger
from bert_tf.options import PathName, option
from bert_tf.tasks import registry
from bert_tf.tasks.embed.task import EmbedTask, Pooling
from bert_tf.tasks.pretrain.task import USUAL_TOP_K
from bert_tf.tasks.relate.task import RelateTask
from bert_tf.tasks.tag.task import TagTask
from bert_tf.tasks.trained import Trained

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class PredictOptions(TableOptions, LoadOptions):
    model: PathName | LoadedModel = model_option()
    input_file: PathName | Rows | None = data_option(
        "input_file", "A text a line, JSON Lines or a table. By default it is standard input."
    )
    output_file: PathName | None = option(
        None, "The JSON Lines to write. By default they go to standard output."
    )
    _: dataclasses.KW_ONLY
    task: str | None = option(
        None,
        f"What to predict: one of {', '.join(registry.by_method())}. By default it is what the "
        "model's head does.",
    )
    input_format: Literal["auto", "text", "jsonl", "table"] = option(
        "auto", "The input's layout. auto goes by the file's name and its first line."
    )
    text_column: Column | None = option(None, "The column or field of the text or the question.")
    text_pair_column: Column | None = option(
        None, "The column or field of the second text or the context."
    )
    pooling: Pooling | None = option(
        None,
        "Have --task=embed give the plain mean of a text's tokens, or its [CLS] vector. By default "
        "it gives the model's own vector, which for most BERTs is that mean.",
    )
    top_k: int = option(USUAL_TOP_K, "The number of tokens to propose for each [MASK].", 1)
    prompt: str | None = option(None, "What --task=embed puts before each text.")
    prompt_name: str | None = option(None, "The name of one of the model's own prompts.")
    tagger: PathName | LoadedModel | None = option(
        None, "For a relation model: the tagger that first finds the entities in raw text."
    )
    output_format: Literal["results", "input", "doccano", "prodigy", "label_studio"] = option(
        "results",
        "A tagger or a relation model can also write annotations to correct: for one of these "
        "tools, or with input in the layout that came in.",
    )
    offsets: Offsets = offsets_option()

    def check(self) -> None:
        super().check()
        if self.task and self.task.lower() not in registry.by_method():
            methods = ", ".join(registry.by_method())
            raise UserError(f"--task must be one of {methods}, not {self.task!r}.")
        columns = ColumnNames.of(self)
        if columns.text_pair_column and not columns.text_column:
            raise UserError("--text_pair_column needs --text_column.")


@takes(PredictOptions)
def predict(options: PredictOptions) -> int:
    """Writes a JSON object for each input, in order, and returns their number."""
    source, target = _find_input(options), _named_file(options.output_file)
    if target and isinstance(source, Path | None):
        files.check_outputs([target], [source] if source else [])
    predictor = _predictor(options)
    columns, wanted = ColumnNames.of(options), predictor.task.text_columns
    if wanted and columns.text_column and len(wanted) != 1 + bool(columns.text_pair_column):
        raise UserError(f"The model takes {len(wanted)} text(s). Check --text_pair_column.")
    annotates = options.output_format != "results"
    keeps_fields = annotates or predictor.reads_entities
    reader = InputReader(source, options.input_format, options, columns, wanted, keeps_fields)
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


def _predictor(options: PredictOptions) -> Predictor:
    model = GivenModel(options.model, "model", options)
    tagger = options.tagger and GivenModel(options.tagger, "tagger", LoadOptions())
    trained = model.load()
    task, runner = trained.serving((options.task or trained.task.method).lower())
    if task.method == EmbedTask.method:
        embedder, runner = trained.embedder(options.pooling)
        task = embedder.with_prompt(options.prompt, options.prompt_name)
    elif for_vectors := sorted(options.given & {"prompt", "prompt_name"}):
        raise UserError(f"--{for_vectors[0]} needs --task=embed.")
    if options.output_format != "results" and not isinstance(task, TagTask | RelateTask):
        raise UserError("--output_format needs a tagger or a relation model.")
    if tagger and not isinstance(task, RelateTask):
        raise UserError(f"--tagger needs a relation model, but {trained.name} is for {task.title}.")
    return Predictor(
        task.with_settings(top_k=options.top_k),
        runner,
        _entity_tagger(tagger.load()) if tagger else None,
        ColumnNames.of(options).text_column,
        options.offsets,
    )


def _entity_tagger(trained: Trained) -> Predictor:
    if not (isinstance(trained.task, TagTask) and trained.task.marks_spans):
        raise UserError(f"--tagger: {trained.name} does not tag entities. Train one that does.")
    return Predictor(trained.task, trained.runner)


def _write_results(predictor: Predictor, reader: InputReader, output: IO[bytes]) -> int:
    written = truncated = 0
    for rows in reader.groups():
        results = predictor.results(predictor.examples(rows, reader.place))
        for record in map(predictor.as_record, rows, results):
            line = json.dumps(record, ensure_ascii=False) + "\n"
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
    given = predictor.annotations(rows, reader.place, predictor.layout_of(rows), "texts")
    layout = (given and given[0].layout) or predictor.layout_of(rows)
    if output_format not in ("input", layout.tool):
        layout = USUAL[output_format]._replace(utf16=predictor.offsets == "utf16")
    results = predictor.results(predictor.examples(rows, reader.place))
    output.writelines(writing.as_json(map(with_predictions, given, results), layout))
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
