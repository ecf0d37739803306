"""Relation extraction. An example is a text, and each pair of its entities is one sequence."""

import collections
import dataclasses
import functools
import html
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.batching import packing
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.batching.sequences import SequenceList
from bert_tf.checkpoints import names
from bert_tf.checkpoints.names import NUM_MARKERS
from bert_tf.formats import annotations
from bert_tf.formats.relations import Passage, from_marked
from bert_tf.formats.spans import Link, Span, trimmed
from bert_tf.objectives.supervised import CrossEntropy
from bert_tf.onnx_graphs import parts
from bert_tf.onnx_graphs.graph import OnnxGraph
from bert_tf.reports.results import Encoded, Result, highlighted, in_notebook, mark
from bert_tf.tasks.relate import encoding
from bert_tf.tasks.relate.encoding import Candidates, Pair, Schema
from bert_tf.tasks.tag.task import Entity, Tagging
from bert_tf.tasks.task import Tally, Task, as_text
from bert_tf.tokenization.unknown_words import warn_if_often_unknown

if TYPE_CHECKING:
    from bert_tf.layers.base import BertModel

_log = get_logger(__name__)

DEFAULT_DISTANCE = 50
NO_CLASS = -1  # A pair whose label is not given, or not one of the model's.
# [CLS] and [SEP], the markers, and a token on either side of each.
_SHORTEST_SEQUENCE = 2 + 3 * NUM_MARKERS


@dataclasses.dataclass(frozen=True, repr=False)
class Relation(Result):
    """A relation from `head` to `tail`. `score` is the probability of its `label`."""

    head: Entity
    tail: Entity
    label: str
    score: float

    @property
    def link(self) -> Link:
        return Link(self.head.span, self.tail.span, self.label)


class Relations(list[Relation]):
    """A text's relations in the order of their heads. It also has the `text` and its `entities`.

    `distant_pairs` counts the pairs of entities that were too far apart to be read. `truncated`
    says that the text is too long for one sequence, so that only the part round each pair was read.
    """

    def __init__(
        self,
        relations: Iterable[Relation] = (),
        text: str = "",
        entities: Iterable[Entity] = (),
        distant_pairs: int = 0,
        truncated: bool = False,
    ) -> None:
        super().__init__(relations)
        self.text, self.entities, self.distant_pairs = text, tuple(entities), distant_pairs
        self.truncated = truncated

    def _repr_html_(self) -> str:
        def shown(entity: Entity) -> str:
            return mark(entity.text, entity.label, [entity.label])

        rows = "".join(
            f"<tr><td>{shown(each.head)}</td><td>{html.escape(each.label)} →</td>"
            f"<td>{shown(each.tail)}</td><td>{each.score:.2f}</td></tr>"
            for each in self
        )
        text = highlighted(self.text, [entity.span for entity in self.entities])
        return in_notebook(text + (f"<table>{rows}</table>" if rows else "<p>No relations.</p>"))


class RelateTask(Task):
    """Marks one pair's spans in each sequence, and classifies the markers' vectors."""

    method, title = "relate", "relation extraction"
    head, unused_weights = names.RELATIONS, (names.POOLER,)
    extra_inputs = ("marker_positions",)
    objectives = (CrossEntropy(),)
    sample = ("<e1>Ada Lovelace</e1> was born in <e2>London</e2>.",)
    json_types = {
        "entities": list[Entity],
        "relations": list[Relation],
        "distant_pairs": int,
        "truncated": bool,
    }

    @functools.cached_property
    def schema(self) -> Schema:
        return Schema.of_settings(self.settings)

    @property
    def max_distance(self) -> int:
        distance = self.settings.get("max_distance")
        return DEFAULT_DISTANCE if distance is None else int(distance)

    @property
    def first_marker(self) -> int:
        """The first id of the tokens around the two entities, which follow the vocabulary."""
        return len(self.tokenizer.vocabulary)

    @property
    def marker_ids(self) -> np.ndarray:
        return self.first_marker + np.arange(NUM_MARKERS)

    # From examples to results.

    def encode(self, examples: Sequence[Passage], title: str | None = None) -> Encoded:
        """Makes a sequence of each pair. The `details` are each passage's `Candidates`."""
        if self.max_seq_length < _SHORTEST_SEQUENCE:
            raise UserError(
                f"--max_seq_length must be at least {_SHORTEST_SEQUENCE} for relations."
            )
        vocabulary, room = self.tokenizer.vocabulary, self.max_seq_length - 2
        sequences, by_passage, targets = SequenceList(vocabulary), [], []
        counts = collections.Counter[str]()
        for number, passage in enumerate(examples):
            tokens = encoding.tokenize_passage(passage, self.tokenizer)
            found = encoding.candidate_pairs(passage, tokens, self.schema, self.max_distance)
            for pair in found.pairs:
                sequences.add(
                    number, [encoding.with_markers(tokens, pair, self.first_marker, room)]
                )
            cut = len(found.pairs) * (len(tokens.ids) + NUM_MARKERS > room)
            by_passage.append(found._replace(truncated=cut > 0))
            targets += self._targets(passage, found.pairs)
            counts["tokens"] += len(tokens.ids)
            counts["unknown"] += int(np.sum(tokens.ids == vocabulary.unk_id))
            counts["cut"] += cut
        if title:
            self._warn_of_unknown_types(span.label for each in examples for span in each.spans)
            self._report(title, examples, by_passage, counts["cut"])
            texts = (passage.text for passage in examples)
            warn_if_often_unknown(self.tokenizer, counts["unknown"], counts["tokens"], title, texts)
        return Encoded(examples, sequences.finish(np.array(targets, np.int32)), by_passage)

    def _targets(self, passage: Passage, found: Sequence[Pair]) -> list[int]:
        """Finds each pair's class: that of the first relation to join it, or else `no_relation`."""
        numbers = {name: number for number, name in enumerate(self.labels)}
        if passage.marked is not None:
            return [numbers.get(passage.label or "", NO_CLASS)]
        names = {}
        for head, tail, label in reversed(passage.links):
            if self.schema.in_text_order and label not in numbers:
                names[head.bounds, tail.bounds] = f"{label}(e1,e2)"
                names[tail.bounds, head.bounds] = f"{label}(e2,e1)"
            else:
                names[head.bounds, tail.bounds] = label
        none = self.schema.no_relation or ""
        return [numbers.get(names.get((e1.bounds, e2.bounds), none), NO_CLASS) for e1, e2 in found]

    def _report(
        self, title: str, passages: Sequence[Passage], found: Sequence[Candidates], cut: int
    ) -> None:
        """Logs the number of pairs, and warns of relations that the model cannot learn."""
        read, distant = sum(len(each.pairs) for each in found), sum(each.distant for each in found)
        _log.info("%s: %d texts with %d pairs.", title, len(passages), read)
        if distant:
            _log.info("%s: %d pair(s) are too far apart to be read.", title, distant)
        if cut:
            _log.info("%s: %d pair(s) are read with only the text nearest to them.", title, cut)
        unasked = doubled = 0
        lacking = set()
        for passage, asked in zip(passages, found, strict=True):
            facts = encoding.as_facts(self.schema.actual_links(passage))
            joined = {(head, tail) for _, head, tail in facts}
            doubled += len(facts) - len(joined)
            ways = {(e1.bounds, e2.bounds) for e1, e2 in asked.pairs}
            if self.schema.in_text_order:
                ways |= {way[::-1] for way in ways}
            unasked += len(joined - ways)
            lacking |= {label for label, _, _ in facts}
        lacking -= set(map(encoding.without_direction, self.labels))
        if lacking:
            _log.warning(
                f"{title} has relations that the model lacks: {name_some(sorted(lacking))}."
            )
        if unasked:
            _log.warning(
                f"{title}: {unasked} relation(s) can be neither learnt nor found. Their spans are "
                f"over --max_distance={self.max_distance} tokens apart, are one and the same, or "
                "have types that training did not relate."
            )
        if doubled:
            _log.warning(
                f"{title}: {doubled} relation(s) join a pair that another already joins. A model "
                "learns and finds one for each pair and direction."
            )

    def build_model(self, dtype: str, skip_init: bool = False) -> "BertModel":
        from bert_tf.layers.models import BertRelationClassifier

        sizes = len(self.labels), self.first_marker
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

    def to_onnx(self, graph: OnnxGraph) -> None:
        logits = self.onnx_logits(graph, graph.input("marker_positions"))
        graph.output("logits", logits, [None, None])

    def onnx_logits(self, graph: OnnxGraph, marker_positions: str) -> str:
        markers = parts.encoder(graph, marker_positions)
        return parts.output_layer(graph, markers, self.head, len(self.labels), NUM_MARKERS)

    def decode(self, example: Passage, details: Candidates, outputs: list[Arrays]) -> Relations:
        text, confidence = example.text, dict(zip(example.spans, example.scores, strict=False))
        entities = {}
        for span in sorted(example.spans):
            start, end, label = span
            entities[span] = Entity(text[start:end], label, confidence.get(span, 1.0), start, end)
        relations = []
        for pair, output in zip(details.pairs, outputs, strict=True):
            name, score = self.likeliest_class(pair, output)
            if link := self.schema.link_of(name, *pair):
                head, tail = entities[link.head], entities[link.tail]
                relations.append(Relation(head, tail, link.label, score))
        relations.sort(key=lambda relation: relation.link)
        return Relations(relations, text, entities.values(), details.distant, details.truncated)

    def likeliest_class(self, pair: Pair, output: Arrays) -> tuple[str, float]:
        """Returns the likeliest class that the pair's types allow, and its probability."""
        from scipy import special

        allowed = [self.schema.allows(name, *pair) for name in self.labels]
        probabilities = special.softmax(np.where(allowed, output["logits"][0], -np.inf))
        return self.labels[probabilities.argmax()], float(probabilities.max())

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
            "truncated": result.truncated,
        }

    def head_config(self) -> dict[str, Any]:
        return {**super().head_config(), "bert_tf_marker_ids": self.marker_ids.tolist()}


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
