"""From the records that `predict` reads to those that it writes."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bert_tf.base.errors import UserError
from bert_tf.base.options import Options, PathName, option
from bert_tf.formats import relations
from bert_tf.formats.annotation_tools import USUAL_LAYOUTS, fields_with_spans, find_layout, is_task
from bert_tf.formats.annotations import AnnotationReader, Wanted
from bert_tf.formats.columns import Column, ColumnNames, input_roles
from bert_tf.formats.relations import MARKER, Passage
from bert_tf.formats.sources import Source
from bert_tf.formats.spans import Annotation, Layout, Offsets, offsets_option
from bert_tf.formats.table import TableOptions
from bert_tf.formats.unlabelled import Input, InputReader
from bert_tf.inference.loading import InferenceModel, LoadOptions
from bert_tf.inference.model import GivenModel, LoadedModel
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import registry
from bert_tf.tasks.embed.task import EmbedTask, Pooling
from bert_tf.tasks.pretrain.task import USUAL_TOP_K
from bert_tf.tasks.relate.encoding import Relations
from bert_tf.tasks.relate.task import RelateTask
from bert_tf.tasks.tag.encoding import Tagging
from bert_tf.tasks.tag.task import TagTask
from bert_tf.tasks.task import Task

# Names the line or the row that an input came from.
Place = Callable[[int], str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictorOptions(LoadOptions):
    task: str | None = option(
        None,
        f"What to predict: one of {', '.join(registry.by_method())}. By default it is what the "
        "model's head does.",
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
    offsets: Offsets = offsets_option()

    def check(self) -> None:
        super().check()
        if self.task and self.task.lower() not in registry.by_method():
            methods = ", ".join(registry.by_method())
            raise UserError(f"--task must be one of {methods}, not {self.task!r}.")
        columns = ColumnNames.of(self)
        if columns.text_pair_column and not columns.text_column:
            raise UserError("--text_pair_column needs --text_column.")


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A relation model may have a `tagger`, which first finds the entities in raw text."""

    task: Task
    runner: Runner
    tagger: "Predictor | None" = None
    offsets: Offsets = "auto"

    @property
    def reads_entities(self) -> bool:
        return isinstance(self.task, RelateTask) and not self.tagger

    def reader(
        self,
        options: Options,
        source: Source | None = None,
        input_format: str = "jsonl",
        keeps_fields: bool = False,
    ) -> InputReader:
        """Reads the inputs that the model takes, by the column flags among the options."""
        table_options = options if isinstance(options, TableOptions) else TableOptions()
        roles = input_roles(ColumnNames.of(options), self.task.text_columns)
        reader = InputReader(source, input_format, table_options, roles, keeps_fields)
        if not self.reads_entities:
            return reader
        return dataclasses.replace(
            reader,
            keeps_fields=True,
            prepare=relations.with_marked_text,
            own_lines=relations.SEMEVAL_SENTENCE,
        )

    def examples(self, rows: Sequence[Input], place: Place) -> list[Any]:
        """Checks the inputs."""
        if self.tagger:
            return self.tagger.examples(rows, place)
        if not self.reads_entities:
            return [self.task.example_of_row(row.texts, place(row.line)) for row in rows]
        passages = []
        for layout, group in itertools.groupby(rows, _layout_of_entities):
            if layout is None:
                passages += [relations.read_marked_line(r.texts[0], place(r.line)) for r in group]
            else:
                found = self.annotations(list(group), place, layout, "spans")
                passages += [Passage(**vars(each)) for each in found]
        return passages

    def results(self, examples: Sequence[Any]) -> list[Any]:
        if self.tagger:
            taggings = self.tagger.results(examples)
            examples = [self.task.example_of(tagging, "A tagging") for tagging in taggings]
        return self.task.results(self.runner, examples)

    def as_record(self, row: Input, result: Any) -> dict[str, Any]:
        """The input's other fields follow the result. One whose name is taken gets a prefix."""
        own_id = row.id
        if own_id is None and self.reads_entities:
            own_id = relations.semeval_id(row.texts[0])
        record = {} if own_id is None else {"id": own_id}
        record |= dict(zip(self.task.text_fields, row.texts, strict=False))
        record |= self.task.as_json(result)
        for name, value in row.others.items():
            while name in record:
                name = f"input_{name}"
            record[name] = value
        return record

    def layout_of(self, rows: Sequence[Input]) -> Layout:
        """The one that they came in. Bare texts get that of the model's training data."""
        found = find_layout([row.fields for row in rows], usual=self.task.layout)
        return found or USUAL_LAYOUTS["triples"]

    def annotations(
        self, rows: Sequence[Input], place: Place, layout: Layout, wanted: Wanted
    ) -> list[Annotation]:
        annotations = []
        for names, group in itertools.groupby(rows, lambda row: row.text_fields):
            name = names[0] if names else layout.text_field
            records = [(row.line, _with_text(row, name)) for row in group]
            reader = AnnotationReader(place, wanted, False, name, self.offsets)
            annotations += reader.read(records, layout)
        return annotations


def load_predictor(given: PathName | LoadedModel, options: PredictorOptions) -> Predictor:
    model = GivenModel(given, "model", options)
    tagger = options.tagger and GivenModel(options.tagger, "tagger", LoadOptions())
    trained = model.load()
    task, runner = trained.serving((options.task or trained.task.method).lower())
    if task.method == EmbedTask.method:
        embedder, runner = trained.embedder(options.pooling)
        task = embedder.with_prompt(options.prompt, options.prompt_name)
    elif for_vectors := sorted(options.given & {"prompt", "prompt_name"}):
        raise UserError(f"--{for_vectors[0]} needs --task=embed.")
    if tagger and not isinstance(task, RelateTask):
        raise UserError(f"--tagger needs a relation model, but {trained.name} is for {task.title}.")
    columns, wanted = ColumnNames.of(options), task.text_columns
    if wanted and columns.text_column and len(wanted) != 1 + bool(columns.text_pair_column):
        raise UserError(f"The model takes {len(wanted)} text(s). Check --text_pair_column.")
    return Predictor(
        task.with_settings(top_k=options.top_k),
        runner,
        _entity_tagger(tagger.load()) if tagger else None,
        options.offsets,
    )


def _entity_tagger(trained: InferenceModel) -> Predictor:
    if not (isinstance(trained.task, TagTask) and trained.task.marks_spans):
        raise UserError(f"--tagger: {trained.name} does not tag entities. Train one that does.")
    return Predictor(trained.task, trained.runner)


def _layout_of_entities(row: Input) -> Layout | None:
    """None for a text that must have its one pair marked."""
    is_marked = MARKER.search(row.texts[0]) and not fields_with_spans([row.fields])
    return None if is_marked else find_layout([row.fields])


def _with_text(row: Input, text_field: str) -> Mapping[str, Any]:
    """A bare line has no record, and one whose text was joined lacks that field."""
    return row.fields if is_task(row.fields) else {**row.fields, text_field: row.texts[0]}


def with_predictions(annotation: Annotation, result: Tagging | Relations) -> Annotation:
    links = [relation.link for relation in result] if isinstance(result, Relations) else []
    spans = tuple(entity.span for entity in result.entities)
    return dataclasses.replace(annotation, text=result.text, spans=spans, links=tuple(links))
