"""From the records that `predict` reads to those that it writes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from bert_tf.data.annotations.annotation import Annotation, Layout
from bert_tf.data.annotations.layouts import USUAL, find_layout
from bert_tf.data.annotations.reading import AnnotationReader, Wanted
from bert_tf.data.annotations.units import Offsets
from bert_tf.data.unlabelled import Input
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.relate import reading
from bert_tf.tasks.relate.passages import Passage
from bert_tf.tasks.relate.results import Relations
from bert_tf.tasks.relate.task import RelateTask
from bert_tf.tasks.tag.results import Tagging
from bert_tf.tasks.task import Task

# Names the line or the row that an input came from.
Place = Callable[[int], str]


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A relation model may have a `tagger`, which first finds the entities in raw text."""

    task: Task
    runner: Runner
    tagger: "Predictor | None" = None
    text_field: str | None = None
    offsets: Offsets = "auto"

    @property
    def reads_entities(self) -> bool:
        return isinstance(self.task, RelateTask) and not self.tagger

    def examples(self, rows: Sequence[Input], place: Place) -> list[Any]:
        """Checks the inputs."""
        if self.tagger:
            return self.tagger.examples(rows, place)
        if not self.reads_entities:
            return [self.task.example_of_row(row.texts, place(row.line)) for row in rows]
        if layout := find_layout([row.fields or {} for row in rows]):
            return [
                Passage(**vars(each)) for each in self.annotations(rows, place, layout, "spans")
            ]
        return [reading.read_marked_line(row.texts[0], place(row.line)) for row in rows]

    def results(self, examples: Sequence[Any]) -> list[Any]:
        if self.tagger:
            taggings = self.tagger.results(examples)
            examples = [self.task.example_of(tagging, "A tagging") for tagging in taggings]
        return self.task.results(self.runner, examples)

    def as_record(self, row: Input, result: Any) -> dict[str, Any]:
        record = {} if row.id is None else {"id": row.id}
        record |= dict(zip(self.task.text_fields, row.texts, strict=False))
        return record | self.task.as_json(result)

    def layout_of(self, rows: Sequence[Input]) -> Layout:
        """The one that they came in. Bare texts get that of the model's training data."""
        found = find_layout([row.fields or {} for row in rows], usual=self.task.layout)
        return found or USUAL["triples"]

    def annotations(
        self, rows: Sequence[Input], place: Place, layout: Layout, wanted: Wanted
    ) -> list[Annotation]:
        records = [(row.line, row.fields or _fields_of(row, self.text_field)) for row in rows]
        reader = AnnotationReader(place, wanted, False, self.text_field, self.offsets)
        return reader.read(records, layout)


def _fields_of(row: Input, text_field: str | None) -> dict[str, Any]:
    return ({} if row.id is None else {"id": row.id}) | {text_field or "text": row.texts[0]}


def with_predictions(annotation: Annotation, result: Tagging | Relations) -> Annotation:
    links = [relation.link for relation in result] if isinstance(result, Relations) else []
    spans = tuple(entity.span for entity in result.entities)
    return dataclasses.replace(annotation, text=result.text, spans=spans, links=tuple(links))
