"""The relation task. An example is a text, and each pair of its spans is one sequence."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.batching import packing
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.checkpoints import names
from bert_tf.checkpoints.names import NUM_MARKERS
from bert_tf.formats import annotations, relations
from bert_tf.formats.annotations import checked_offsets
from bert_tf.formats.relations import Passage, from_marked
from bert_tf.formats.sources import Examples, Source
from bert_tf.formats.spans import Span, trimmed
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import task
from bert_tf.tasks.bridge import FineTuningTask, Role
from bert_tf.tasks.relate.encoding import (
    NO_CLASS,
    Candidates,
    Pair,
    PairEncoder,
    Relation,
    Relations,
    Schema,
    related_distances,
)
from bert_tf.tasks.relate.evaluation import (
    RelationReviewer,
    score_links,
    write_annotations,
    write_classes,
)
from bert_tf.tasks.relate.training import USUAL_DISTANCE, RelateOptions, RelationDataOptions
from bert_tf.tasks.splits import Splits
from bert_tf.tasks.tag.encoding import Entity, Tagging

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.export.exporter import Exporter


_log = get_logger(__name__)


class RelateTask(FineTuningTask):
    name = method = "relate"
    title = "relation extraction"
    command = "run_relations"
    summary = "Find the relations between a text's entities, or the roles in its events."
    run_options, evaluation_options = RelateOptions, RelationDataOptions
    remembered = ("max_seq_length", "max_distance")
    head = names.Head(
        architectures=("BertForRelationExtraction",),
        names=names.output_names("relations", "relations/", "relations"),
        labelled=("relations/output_weights", "relations/output_bias"),
    )
    unused_weights = (names.POOLER,)
    # What one call has met. Each has its own copy of the task.
    _met_types: frozenset[str] = frozenset()
    _distant_pairs = 0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.schema = Schema.of_settings(self.settings)

    @property
    def first_marker(self) -> int:
        return len(self.tokenizer.vocabulary)

    @property
    def max_distance(self) -> int:
        distance = self.settings.get("max_distance")
        return USUAL_DISTANCE if distance is None else int(distance)

    def head_config(self) -> dict[str, Any]:
        markers = list(range(self.first_marker, self.first_marker + NUM_MARKERS))
        return {**super().head_config(), "bert_tf_marker_ids": markers}

    # Labelled data.

    def read(self, source: Source, role: Role, options: RelationDataOptions) -> Examples[Passage]:
        return relations.read_passages(source, options, role != "test", self.known_labels)

    def stratum(self, example: Passage) -> Hashable:
        return example.label or "", *sorted({link.label for link in example.links})

    def texts_of(self, example: Passage) -> Sequence[str]:
        return (example.text,)

    def settle_labels(self, data: Splits, options: Any) -> None:
        if data.train:
            self.schema = Schema.of_data(data.train, options.no_relation_label)
            self.settings["schema"] = dataclasses.asdict(self.schema)
            if layout := data.train.items[0].layout:
                self.settings["layout"] = layout._asdict()
            if options.max_distance is None:
                self.settings["max_distance"] = self._fitting_distance(data.train.items)
            self.labels = tuple(self.schema.classes(data.train.items))
            if len(self.labels) < 2:
                raise UserError(f"{data.train.source} has only the label {self.labels[0]}.")
            _log.info("%d classes: %s.", len(self.labels), name_some(self.labels, 25))
        if not self.labels:
            raise UserError("The model has no trained relations. Give --train_file.")
        for examples in data.dev.values():
            if not any(map(self.schema.actual_links, examples.items)):
                raise UserError(
                    f"The held-out part of {examples.source} has no relations to score. Give a "
                    "--dev_file that has, or --dev_fraction=0."
                )

    def _fitting_distance(self, train: Sequence[Passage]) -> int:
        """One that leaves out no training relation."""
        needed = (n for each in train for n in related_distances(each, self.tokenizer, self.schema))
        return max([USUAL_DISTANCE, *needed])

    def batches(self, encoded: Encoded, options: Any) -> Any:
        if not encoded.sequences.targets.any():
            raise UserError("No related spans are near enough to train on. Raise --max_distance.")
        return encoded.sequences

    # From examples to results.

    def encode(self, examples: Sequence[Passage], title: str | None = None) -> Encoded:
        if title:
            self._warn_of_strange_types(_types_in(examples))
        encoder = PairEncoder(
            self.tokenizer, self.schema, self.labels, self.max_seq_length, self.max_distance
        )
        return Encoded(examples, *encoder.encode(examples, title))

    def results(self, runner: Runner, examples: Sequence[Passage]) -> list[Relations]:
        results: list[Relations] = super().results(runner, examples)
        self._met_types |= _types_in(examples)
        self._distant_pairs += sum(each.distant_pairs for each in results)
        return results

    def finish_call(self) -> None:
        self._warn_of_strange_types(self._met_types)
        if self._distant_pairs:
            _log.warning(
                "%d entity pair(s) are over --max_distance=%d tokens apart, and were not read.",
                self._distant_pairs,
                self.max_distance,
            )

    def _warn_of_strange_types(self, found: frozenset[str]) -> None:
        known = self.schema.entity_types
        if known and (strange := found - {"", *known}):
            _log.warning(
                "Entities of type %s get no relations, since the model was trained on %s.",
                name_some(sorted(strange)),
                name_some(known, 12),
            )

    def build_model(self, dtype: str) -> Any:
        from bert_tf.layers.models import BertRelationClassifier

        return BertRelationClassifier(self.config, len(self.labels), self.first_marker, dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch, targets = packing.pack(examples, shapes), examples["targets"]
        is_marker = examples["input_ids"][:, :, None] == self.first_marker + np.arange(NUM_MARKERS)
        positions = batch["cls_positions"][:, None] + is_marker.argmax(axis=1)
        return {
            **batch,
            "marker_positions": positions.ravel().astype(np.int32),
            "classes": np.maximum(targets, 0).astype(np.int32),
            "example_weights": (targets != NO_CLASS).astype(np.float32),
        }

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]:
        from bert_tf.objectives.task_outputs import relate_outputs

        return relate_outputs(model, batch, seed)

    def decode(self, example: Passage, details: Candidates, outputs: list[Arrays]) -> Relations:
        confidence = dict(zip(example.spans, example.scores, strict=False))
        entities = {
            span: Entity(
                example.text[span.start : span.end],
                span.label,
                confidence.get(span, 1.0),
                *span.bounds,
            )
            for span in sorted(example.spans)
        }
        relations = []
        for pair, output in zip(details.pairs, outputs, strict=True):
            name, score = self._likeliest_class(pair, output)
            if link := self.schema.link_of(name, *pair):
                relations.append(
                    Relation(entities[link.head], entities[link.tail], link.label, score)
                )
        relations.sort(key=lambda relation: relation.link)
        return Relations(relations, example.text, entities.values(), details.distant)

    def _likeliest_class(self, pair: Pair, output: Arrays) -> tuple[str, float]:
        """Of those that the pair's types allow."""
        from scipy import special

        allowed = [self.schema.allows(name, *pair) for name in self.labels]
        probabilities = special.softmax(np.where(allowed, output["logits"][0], -np.inf))
        return self.labels[probabilities.argmax()], float(probabilities.max())

    @property
    def metric(self) -> str:
        """An export often has relations with a handful of examples, which would sway a mean."""
        return "eval_micro_f1" if self.schema.signatures else "eval_macro_f1"

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        predicted = [[relation.link for relation in result] for result in predictions.results]
        evaluation = score_links(list(map(self.schema.actual_links, encoded.examples)), predicted)
        losses = np.array([output["loss"][0] for output in predictions.outputs])
        is_known = encoded.sequences.targets != NO_CLASS
        evaluation.scores["eval_loss"] = float(losses[is_known].sum() / max(is_known.sum(), 1))
        return evaluation

    def write_predictions(
        self, folder: Path, suffix: str, encoded: Encoded, predictions: Predictions
    ) -> None:
        if encoded.examples[0].marked is None:
            write_annotations(folder, encoded.examples, predictions.results)
        else:
            pairs = [each.pairs[0] for each in encoded.details]
            classes = list(map(self._likeliest_class, pairs, predictions.outputs))
            write_classes(folder, encoded.examples, classes)

    def reviewer(self) -> RelationReviewer:
        return RelationReviewer(self)

    # Inputs from users, and results for them.

    def is_one_input(self, given: Any) -> bool:
        is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], str)
        return isinstance(given, str | Tagging) or (is_pair and not isinstance(given[1], str))

    def example_of(self, given: Any, name: str) -> Passage:
        return passage_of(given, name)

    def as_json(self, result: Relations) -> dict[str, Any]:
        return {
            "text": result.text,
            "entities": list(map(dataclasses.asdict, result.entities)),
            "relations": list(map(dataclasses.asdict, result)),
            "distant_pairs": result.distant_pairs,
        }

    def exporter(self, runner: Runner) -> "Exporter":
        from bert_tf.tasks.relate.export import RelationExporter

        return RelationExporter(self, runner)


def _types_in(passages: Sequence[Passage]) -> frozenset[str]:
    return frozenset(span.label for passage in passages for span in passage.spans)


# JOINED: Makes a passage of what a caller gives: a text with its entities, or a text with
# markers.


def passage_of(given: Any, name: str) -> Passage:
    if isinstance(given, Tagging):
        given = given.text, given
    if not (isinstance(given, tuple | list) and len(given) == 2):
        return from_marked(task.as_text(given, name), name)
    text, entities = task.as_text(given[0], name), given[1]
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
    start, end = checked_offsets(text, span, name, utf16=False)
    found = trimmed(text, Span(start, end, span.label))
    if found is None or span.text not in (None, text[start:end]):
        raise UserError(
            f"{name}: from {start} to {end} the text has {text[start:end][:40]!r}, and not "
            f"{'an entity' if span.text is None else repr(span.text[:40])}. Check the offsets."
        )
    return found
