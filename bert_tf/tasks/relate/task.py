"""Relation extraction. An example is a text, and each pair of its entities is one sequence."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.batching import packing
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.checkpoints import names
from bert_tf.checkpoints.names import NUM_MARKERS
from bert_tf.formats import annotations
from bert_tf.formats.relations import Passage, from_marked
from bert_tf.formats.spans import Span, trimmed
from bert_tf.objectives.supervised import CrossEntropy
from bert_tf.reports.results import Encoded
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.relate.encoding import NO_CLASS, Candidates, PairEncoder, Relations, Schema
from bert_tf.tasks.relate.evaluation import RelateEvaluator
from bert_tf.tasks.tag.encoding import Entity, Tagging
from bert_tf.tasks.task import Tally, Task, as_text

if TYPE_CHECKING:
    from bert_tf.export.exporter import Exporter
    from bert_tf.layers.base import BertModel

_log = get_logger(__name__)

DEFAULT_DISTANCE = 50


class RelateTask(Task):
    method, title = "relate", "relation extraction"
    head, unused_weights = names.RELATIONS, (names.POOLER,)
    extra_inputs = ("marker_positions",)
    objectives = (CrossEntropy(),)

    @functools.cached_property
    def schema(self) -> Schema:
        return Schema.of_settings(self.settings)

    @property
    def max_distance(self) -> int:
        distance = self.settings.get("max_distance")
        return DEFAULT_DISTANCE if distance is None else int(distance)

    @property
    def marker_ids(self) -> np.ndarray:
        """The ids of the tokens around the two entities, which follow the vocabulary."""
        return len(self.tokenizer.vocabulary) + np.arange(NUM_MARKERS)

    @functools.cached_property
    def _encoder(self) -> PairEncoder:
        return PairEncoder(
            self.tokenizer, self.schema, self.labels, self.max_seq_length, self.max_distance
        )

    def encode(self, examples: Sequence[Passage], title: str | None = None) -> Encoded:
        if title:
            self._warn_of_unknown_types(span.label for each in examples for span in each.spans)
        return Encoded(examples, *self._encoder.encode(examples, title))

    def build_model(self, dtype: str, skip_init: bool = False) -> "BertModel":
        from bert_tf.layers.models import BertRelationClassifier

        sizes = len(self.labels), int(self.marker_ids[0])
        return BertRelationClassifier(self.config, *sizes, dtype=dtype, skip_init=skip_init)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        """Adds the markers' positions [sequences * 4]. A relation that is no class weighs 0."""
        batch, targets = packing.pack(examples, shapes), examples["targets"]
        is_marker = examples["input_ids"][:, :, None] == self.marker_ids
        positions = batch["cls_positions"][:, None] + is_marker.argmax(axis=1)
        return {
            **batch,
            "marker_positions": positions.ravel().astype(np.int32),
            "targets": np.maximum(targets, 0).astype(np.int32),
            "weights": (targets != NO_CLASS).astype(np.float32),
        }

    def decode(self, example: Passage, details: Candidates, outputs: list[Arrays]) -> Relations:
        return self._encoder.decode(example, details, outputs)

    def evaluator(self) -> RelateEvaluator:
        return RelateEvaluator(self._encoder)

    # Inputs from users, and results for them.

    def is_one_input(self, given: Any) -> bool:
        is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], str)
        return isinstance(given, str | Tagging) or (is_pair and not isinstance(given[1], str))

    def example_of(self, given: Any, name: str) -> Passage:
        """Takes a tagger's result, a text with its entities, or a text with markers."""
        if isinstance(given, Tagging):
            given = given.text, given
        if isinstance(given, tuple | list) and len(given) == 2:
            return _passage_of(as_text(given[0], name), given[1], name)
        return from_marked(as_text(given, name), name)

    def count_problems(self, encoded: Encoded, results: Sequence[Relations]) -> Mapping[Any, int]:
        types = {("type", span.label): 1 for each in encoded.examples for span in each.spans}
        return {"distant": sum(result.distant_pairs for result in results), **types}

    def warn(self, tally: Tally) -> None:
        self._warn_of_unknown_types(key[1] for key in tally if isinstance(key, tuple))
        if tally["distant"]:
            _log.warning(
                "%d entity pair(s) are over --max_distance=%d tokens apart, and were not read.",
                tally["distant"],
                self.max_distance,
            )

    def _warn_of_unknown_types(self, found: Iterable[str]) -> None:
        known = self.schema.entity_types
        if known and (unknown := set(found) - {"", *known}):
            _log.warning(
                "Entities of type %s get no relations, since the model was trained on %s.",
                name_some(sorted(unknown)),
                name_some(known, 12),
            )

    def as_json(self, result: Relations) -> dict[str, Any]:
        return {
            "text": result.text,
            "entities": list(map(dataclasses.asdict, result.entities)),
            "relations": list(map(dataclasses.asdict, result)),
            "distant_pairs": result.distant_pairs,
        }

    # The stored model.

    def head_config(self) -> dict[str, Any]:
        return {**super().head_config(), "bert_tf_marker_ids": self.marker_ids.tolist()}

    def exporter(self, runner: Runner) -> "Exporter":
        from bert_tf.tasks.relate.export import RelateExporter

        return RelateExporter(self, runner)


def _passage_of(text: str, entities: Any, name: str) -> Passage:
    """Checks a caller's entities against their text."""
    if isinstance(entities, Tagging):
        entities = entities.entities
    if isinstance(entities, str | Mapping) or not isinstance(entities, Iterable):
        raise UserError(f"{name}: the entities must be a list of spans, or a tagger's result.")
    scores: dict[Span, float] = {}
    for entity in entities:
        fields = vars(entity) if isinstance(entity, Entity) else entity
        for span in annotations.read_spans([fields], name):
            score = fields.get("score") if isinstance(fields, Mapping) else None
            scores[_checked(text, span, name)] = score if isinstance(score, float) else 1.0
    return Passage(text, tuple(scores), scores=tuple(scores.values()))


def _checked(text: str, span: annotations.StatedSpan, name: str) -> Span:
    start, end = annotations.checked_offsets(text, span, name, utf16=False)
    found = trimmed(text, Span(start, end, span.label))
    if found is None or span.text not in (None, text[start:end]):
        raise UserError(
            f"{name}: from {start} to {end} the text has {text[start:end][:40]!r}, and not "
            f"{'an entity' if span.text is None else repr(span.text[:40])}. Check the offsets."
        )
    return found
