"""Makes a passage of what a caller gives: a text with its entities, or a text with markers."""

from collections.abc import Iterable, Mapping
from typing import Any

from bert_tf.data.annotations import stated
from bert_tf.data.annotations.annotation import Span
from bert_tf.data.annotations.reading import checked_offsets, trimmed
from bert_tf.errors import UserError
from bert_tf.tasks import inputs
from bert_tf.tasks.relate.passages import Passage, from_marked
from bert_tf.tasks.tag.results import Entity, Tagging


def passage_of(given: Any, name: str) -> Passage:
    if isinstance(given, Tagging):
        given = given.text, given
    if not (isinstance(given, tuple | list) and len(given) == 2):
        return from_marked(inputs.as_text(given, name), name)
    text, entities = inputs.as_text(given[0], name), given[1]
    if isinstance(entities, Tagging):
        entities = entities.entities
    if isinstance(entities, str | Mapping) or not isinstance(entities, Iterable):
        raise UserError(f"{name}: the entities must be a list of spans, or a tagger's result.")
    scores: dict[Span, float] = {}
    for entity in entities:
        fields = vars(entity) if isinstance(entity, Entity) else entity
        for span in stated.read_spans([fields], name):
            score = fields.get("score") if isinstance(fields, Mapping) else None
            scores[_checked(text, span, name)] = score if isinstance(score, float) else 1.0
    return Passage(text, tuple(scores), scores=tuple(scores.values()))


def _checked(text: str, span: stated.StatedSpan, name: str) -> Span:
    start, end = checked_offsets(text, span, name, utf16=False)
    found = trimmed(text, Span(start, end, span.label))
    if found is None or span.text not in (None, text[start:end]):
        raise UserError(
            f"{name}: from {start} to {end} the text has {text[start:end][:40]!r}, and not "
            f"{'an entity' if span.text is None else repr(span.text[:40])}. Check the offsets."
        )
    return found
