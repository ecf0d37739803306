"""Predicts for records, as the `predict` command reads them and the server receives them."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bert_tf.base.errors import UserError
from bert_tf.base.options import Options, PathName, group, option
from bert_tf.formats import relations
from bert_tf.formats.annotation_tools import (
    USUAL_LAYOUTS,
    fields_with_spans,
    find_layout,
    is_task,
    with_unit,
)
from bert_tf.formats.annotations import AnnotationReader, Wanted
from bert_tf.formats.columns import Column, ColumnNames, input_roles
from bert_tf.formats.relations import MARKER, Passage
from bert_tf.formats.sources import Source
from bert_tf.formats.spans import Annotation, Layout, Offsets, offsets_option
from bert_tf.formats.table import TableOptions
from bert_tf.formats.unlabelled import Input, InputReader
from bert_tf.inference.loading import LoadOptions, model_option
from bert_tf.inference.model import LoadedModel, given_model
from bert_tf.tasks import registry
from bert_tf.tasks.embed.task import EmbedTask, Pooling
from bert_tf.tasks.pretrain.task import USUAL_TOP_K
from bert_tf.tasks.relate.encoding import Relations
from bert_tf.tasks.relate.task import RelateTask
from bert_tf.tasks.tag.encoding import Tagging
from bert_tf.tasks.tag.task import TagTask
from bert_tf.tasks.task import Tally

# Names the line or the row that an input came from.
Location = Callable[[int], str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictionOptions(Options):
    """Which model predicts what, and from which fields."""

    model: PathName | LoadedModel = model_option()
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


class RecordPipeline:
    """Takes records to examples, those to results, and the results to records again.

    For a relation model, a `tagger` may first find the entities in raw text.
    """

    def __init__(self, options: PredictionOptions) -> None:
        model = given_model(options.model, "model", options.loading)
        self.tagger = given_model(options.tagger, "tagger") if options.tagger else None
        self.columns, self._offsets = ColumnNames.of(options), options.offsets

        method = (options.task or model.task.method).lower()
        task, self._runner = model.serving(registry.by_method()[method])
        if method == EmbedTask.method:
            embedder, self._runner = model.embedder(options.pooling)
            task = embedder.with_prompt(options.prompt, options.prompt_name)
        elif for_vectors := sorted(options.given & {"prompt", "prompt_name"}):
            raise UserError(f"--{for_vectors[0]} needs --task=embed.")
        self.task = task.with_settings(top_k=options.top_k)

        wanted, named = task.text_columns, 1 + bool(self.columns.text_pair_column)
        if wanted and self.columns.text_column and len(wanted) != named:
            raise UserError(f"The model takes {len(wanted)} text(s). Check --text_pair_column.")
        if tagger := self.tagger:
            if method != RelateTask.method:
                raise UserError(
                    f"--tagger needs a relation model, but {model.name} is for {task.title}."
                )
            if not (isinstance(tagger.task, TagTask) and tagger.task.marks_spans):
                raise UserError(
                    f"--tagger: {tagger.name} does not tag entities. Train one that does."
                )
        self.first_task = tagger.task if tagger else self.task
        self._reads_entities = self.first_task.method == RelateTask.method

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
                passages += [Passage(**vars(each)) for each in found]
        return passages

    def results(self, examples: Sequence[Any], tally: Tally | None = None) -> list[Any]:
        if self.tagger:
            taggings = self.tagger.task.results(self.tagger.runner, examples)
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

    def annotate(
        self, rows: Sequence[Input], location: Location, tool: str, tally: Tally
    ) -> tuple[list[Annotation], Layout]:
        """Predicts entities and relations as annotations, and chooses the layout to write them in.

        That is `tool`'s, or for "input" the rows' own. Bare texts get that of the training data.
        """
        layout = find_layout([row.fields for row in rows], usual=self.task.layout)
        layout = layout or USUAL_LAYOUTS["triples"]
        given = self._annotations(rows, location, layout, "texts")
        if given and given[0].layout:  # Now with the text's field and the unit of the offsets.
            layout = given[0].layout
        if tool not in ("input", layout.tool):
            layout = with_unit(USUAL_LAYOUTS[tool], self._offsets)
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
    is_marked = MARKER.search(row.texts[0]) and not fields_with_spans([row.fields])
    return None if is_marked else find_layout([row.fields])


def _with_text(row: Input, text_field: str) -> Mapping[str, Any]:
    """Returns a row's record with its text, which a bare line or a joined text lacks."""
    return row.fields if is_task(row.fields) else {**row.fields, text_field: row.texts[0]}


def _with_predictions(annotation: Annotation, result: Tagging | Relations) -> Annotation:
    links = [relation.link for relation in result] if isinstance(result, Relations) else []
    spans = tuple(entity.span for entity in result.entities)
    return dataclasses.replace(annotation, text=result.text, spans=spans, links=tuple(links))
