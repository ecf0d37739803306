"""`predict`: runs a model over a file or a pipe, and writes JSON Lines.

The server sends its requests' records through the same `RecordPipeline`.
"""

import contextlib
import dataclasses
import itertools
import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, Literal

from bert_tf.base import files, guard, logs
from bert_tf.base.errors import UserError
from bert_tf.base.options import Options, PathName, group, option
from bert_tf.formats import annotation_tools as tools
from bert_tf.formats import relations
from bert_tf.formats.annotations import AnnotationReader, Wanted
from bert_tf.formats.columns import Column, ColumnNames, input_roles
from bert_tf.formats.sources import Data, Rows, Source, data_option
from bert_tf.formats.spans import Annotation, Layout, Offsets, marks_spans, offsets_option
from bert_tf.formats.table import TableOptions
from bert_tf.formats.unlabelled import Input, InputFormat, InputReader
from bert_tf.inference.loading import LoadOptions, model_option
from bert_tf.inference.model import LoadedModel, given_model
from bert_tf.tasks import registry
from bert_tf.tasks.classify.zero_shot import labels_option
from bert_tf.tasks.embed.task import EmbedTask, Pooling
from bert_tf.tasks.pretrain.task import USUAL_TOP_K
from bert_tf.tasks.relate.task import Relations
from bert_tf.tasks.tag.task import Tagging
from bert_tf.tasks.task import Tally

_log = logs.get_logger(__name__)

# Names the line or the row that an input came from.
Location = Callable[[int], str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictionOptions(Options):
    """Which model predicts what, and from which fields."""

    model: PathName | LoadedModel = model_option(or_onnx=True)
    task: str | None = option(
        None,
        f"What to predict: one of {', '.join(registry.by_method())}. By default it is what the "
        "model's head does.",
    )
    text_column: Column | None = option(None, "The column or field of the text or the question.")
    text_pair_column: Column | None = option(
        None, "The column or field of the second text or the context."
    )
    labels: str | None = labels_option(
        "Classify by these, with an embedding or an entailment model."
    )
    pooling: Pooling | None = option(
        None,
        "Have --task=embed give the plain mean of a text's tokens, or its [CLS] vector. By default "
        "it gives the model's own vector, which for most BERTs is that mean.",
    )
    top_k: int | None = option(
        None,
        f"The number of tokens to propose for each [MASK], by default {USUAL_TOP_K}, or of answers "
        "to list for each question.",
        1,
    )
    prompt: str | None = option(None, "A text that --task=embed puts before each input.")
    prompt_name: str | None = option(
        None, "The name of one of an embedding model's own prompts, to use as --prompt."
    )
    tagger: PathName | LoadedModel | None = option(
        None, "For a relation model: the tagger that first finds the entities in raw text."
    )
    offsets: Offsets = offsets_option()
    loading: LoadOptions = group(LoadOptions)

    def check(self) -> None:
        if self.task and self.task.lower() not in registry.by_method():
            methods = ", ".join(registry.by_method())
            raise UserError(f"--task must be one of {methods}, not {self.task!r}.")
        columns = ColumnNames.of(self)
        if columns.text_pair_column and not columns.text_column:
            raise UserError("--text_pair_column needs --text_column.")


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
    checked = PredictOptions.from_arguments(
        options, model=model, input_file=input_file, output_file=output_file
    )
    with logs.showing_progress():
        return write_predictions(checked)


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
            found = pipeline.annotate(rows, reader.location, options.output_format, tally)
            output.writelines(tools.as_tool_json(*found))
            written = len(rows)
        else:
            written = pipeline.write_results(reader, output, tally)
    pipeline.task.warn(tally)
    _log.log(logging.INFO if written else logging.WARNING, "Wrote %d prediction(s).", written)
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


class RecordPipeline:
    """Takes records to examples, those to results, and the results to records again.

    For a relation model, a `tagger` may first find the entities in raw text.
    """

    def __init__(self, options: PredictionOptions) -> None:
        self.model = model = given_model(options.model, "model", options.loading)
        is_loaded = isinstance(options.tagger, LoadedModel)
        on_engine = None if is_loaded else LoadOptions(engine=options.loading.engine)
        self.tagger = given_model(options.tagger, "tagger", on_engine) if options.tagger else None
        self.columns, self._offsets = ColumnNames.of(options), options.offsets

        self.method = method = (
            options.task or ("classify" if options.labels else model.task.method)
        ).lower()
        if options.labels and method != "classify":
            raise UserError(f"--labels does not go with --task={method}.")
        task = (
            model.zero_shot(options.labels)
            if options.labels
            else model.serving(registry.by_method()[method])
        )
        self.embedder: EmbedTask | None = None  # The task, if it gives vectors.
        if method == "embed":
            embedder = model.embedder(options.pooling)
            task = self.embedder = embedder.with_prompt(options.prompt, options.prompt_name)
        elif for_vectors := sorted(options.given & {"prompt", "prompt_name"}):
            raise UserError(f"--{for_vectors[0]} needs --task=embed.")
        self.task, self._runner = task.with_settings(top_k=options.top_k), model.runner(task)

        wanted, named = task.text_columns, 1 + bool(self.columns.text_pair_column)
        if wanted and self.columns.text_column and len(wanted) != named:
            raise UserError(f"The model takes {len(wanted)} text(s). Check --text_pair_column.")
        if tagger := self.tagger:
            if method != "relate":
                raise UserError(
                    f"--tagger needs a relation model, but {model.name} is for {task.title}."
                )
            if tagger.task.method != "tag" or not marks_spans(tagger.task.labels):
                raise UserError(
                    f"--tagger: {tagger.name} does not tag entities. Train one that does."
                )
        self.first_task = tagger.task if tagger else self.task
        self._reads_entities = self.first_task.method == "relate"

    def reader(
        self,
        source: Source | None,
        input_format: str,
        table: TableOptions,
        keeps_fields: bool = False,
    ) -> InputReader:
        """Returns a reader of the fields that the model takes."""
        roles = input_roles(self.columns, self.task.text_columns)
        reader = InputReader(source, input_format, table, roles, keeps_fields)
        if not self._reads_entities:
            return reader
        return dataclasses.replace(
            reader,
            keeps_fields=True,
            prepare=relations.with_marked_text,
            own_lines=relations.SEMEVAL_SENTENCE,
        )

    def examples(self, rows: Sequence[Input], location: Location) -> list[Any]:
        """Checks the inputs, and makes an example of each."""
        if not self._reads_entities:
            return [self.first_task.example_of_row(row.texts, location(row.line)) for row in rows]
        passages = []
        for layout, alike in itertools.groupby(rows, _layout_of_entities):
            if layout is None:
                passages += [
                    relations.read_marked_line(row.texts[0], location(row.line)) for row in alike
                ]
            else:
                found = self._annotations(list(alike), location, layout, "spans")
                passages += [relations.Passage(**vars(each)) for each in found]
        return passages

    def results(self, examples: Sequence[Any], tally: Tally | None = None) -> list[Any]:
        if self.tagger:
            taggings = self.tagger.task.results(self.tagger.runner(), examples)
            examples = [self.task.example_of(tagging, "A tagging") for tagging in taggings]
        return self.task.results(self._runner, examples, tally)

    def as_record(self, row: Input, result: Any) -> dict[str, Any]:
        """Joins a result and its input. An input's field whose name is taken gets a prefix."""
        own_id = row.id
        if own_id is None and self._reads_entities:
            own_id = relations.semeval_id(row.texts[0])
        record = {} if own_id is None else {"id": own_id}
        record |= dict(zip(self.task.text_fields, row.texts, strict=False))
        record |= self.task.as_json(result)
        for name, value in row.others.items():
            while name in record:
                name = f"input_{name}"
            record[name] = value
        return record

    def write_results(self, reader: InputReader, output: IO[bytes], tally: Tally) -> int:
        """Writes a JSON line for each input, as the inputs arrive, and returns their number."""
        written = truncated = 0
        for rows in reader.groups():
            results = self.results(self.examples(rows, reader.location), tally)
            for record in map(self.as_record, rows, results):
                line = json.dumps(record, ensure_ascii=False, default=str) + "\n"
                output.write(line.encode(errors="backslashreplace"))
                truncated += record.get("truncated", False)
            output.flush()
            written += len(rows)
        if truncated:
            _log.warning('%d input(s) were too long to read whole; see "truncated".', truncated)
        return written

    def annotate(
        self, rows: Sequence[Input], location: Location, tool: str, tally: Tally
    ) -> tuple[list[Annotation], Layout]:
        """Predicts entities and relations as annotations, and chooses the layout to write them in.

        That is `tool`'s, or for "input" the rows' own. Bare texts get that of the training data.
        """
        layout = tools.find_layout([row.fields for row in rows], usual=self.task.layout)
        layout = layout or tools.USUAL_LAYOUTS["triples"]
        given = self._annotations(rows, location, layout, "texts")
        if given and given[0].layout:  # Now with the text's field and the unit of the offsets.
            layout = given[0].layout
        if tool not in ("input", layout.tool):
            layout = tools.with_unit(tools.USUAL_LAYOUTS[tool], self._offsets)
        results = self.results(self.examples(rows, location), tally)
        return list(map(_with_predictions, given, results)), layout

    def _annotations(
        self, rows: Sequence[Input], location: Location, layout: Layout, wanted: Wanted
    ) -> list[Annotation]:
        annotations = []
        for names, alike in itertools.groupby(rows, lambda row: row.text_fields):
            name = names[0] if names else layout.text_field
            records = [(row.line, _with_text(row, name)) for row in alike]
            reader = AnnotationReader(location, wanted, False, name, self._offsets)
            annotations += reader.read(records, layout)
        return annotations


def _layout_of_entities(row: Input) -> Layout | None:
    """Returns the layout of a row's entities, or None for a text that marks its one pair."""
    is_marked = relations.MARKER.search(row.texts[0]) and not tools.fields_with_spans([row.fields])
    return None if is_marked else tools.find_layout([row.fields])


def _with_text(row: Input, text_field: str) -> Mapping[str, Any]:
    """Returns a row's record with its text, which a bare line or a joined text lacks."""
    return row.fields if tools.is_task(row.fields) else {**row.fields, text_field: row.texts[0]}


def _with_predictions(annotation: Annotation, result: Tagging | Relations) -> Annotation:
    links = [relation.link for relation in result] if isinstance(result, Relations) else []
    spans = tuple(entity.span for entity in result.entities)
    return dataclasses.replace(annotation, text=result.text, spans=spans, links=tuple(links))
