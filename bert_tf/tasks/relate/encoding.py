"""What a relation model's classes mean, which pairs of spans it reads, and how they are marked."""

import bisect
import collections
import dataclasses
import functools
import itertools
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.batching.sequences import count_work
from bert_tf.checkpoints.names import NUM_MARKERS
from bert_tf.formats.relations import Passage
from bert_tf.formats.sources import Examples
from bert_tf.formats.spans import Link, Span
from bert_tf.formats.table import plain_name
from bert_tf.tokenization.wordpiece import Tokenizer

_log = get_logger(__name__)

NO_RELATION = "no_relation"
# Labels for no relation. An export has negatives without them, so there only the sure ones count.
_SURE_NAMES = ("norelation", "unrelated", "keinerelation", "无关系")
_LIKELY_NAMES = (*_SURE_NAMES, "other", "na", "none", "keine", "无")
_DIRECTED = re.compile(r"(.+?)\s*\(\s*e([12])\s*,\s*e[12]\s*\)")

MOST_PAIRS = 100_000


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a model's classes mean, and which types of entity it has seen related.

    A class is a relation from e1 to e2, or it states its direction as in "Part(e2,e1)".
    `signatures` has the head's type, the tail's type and the label of every relation in training;
    marked texts have no types. `in_text_order` says that e1 is always the earlier span.
    """

    no_relation: str | None = NO_RELATION
    entity_types: Sequence[str] = ()
    signatures: Sequence[Sequence[str]] = ()
    in_text_order: bool = False

    @classmethod
    def of_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls(**settings.get("schema", {}))

    @classmethod
    def of_data(cls, train: Examples[Passage], no_relation: str | None) -> Self:
        """Derives it from training data. `no_relation` is the user's label for none, if given."""
        passages, is_export = train.items, train.items[0].marked is None
        links = [link for passage in passages for link in passage.links]
        labels = {link.label for link in links} | {each.label for each in passages if each.label}
        if not labels:
            raise UserError(
                f"{train.source} has no relations. Export them too, or train a tagger on it with "
                "run_tagging."
            )
        if no_relation and no_relation not in labels:
            raise UserError(
                f"--no_relation_label: {train.source} has no {no_relation!r}, but "
                f"{name_some(sorted(labels), 12)}."
            )
        no_relation = no_relation or _find(labels, _SURE_NAMES if is_export else _LIKELY_NAMES)
        if no_relation:
            _log.info("The label %r means that two spans are not related.", no_relation)
        if is_export:
            return cls(
                no_relation or NO_RELATION,
                sorted({span.label for passage in passages for span in passage.spans}),
                sorted({(head.label, tail.label, label) for head, tail, label in links}),
            )
        if not no_relation:
            _log.warning(
                "No label in %s seems to mean that two spans are not related, so the model will "
                "relate every pair. If one does, give --no_relation_label.",
                train.source,
            )
        e1_is_first = all(passage.spans[0] < passage.spans[1] for passage in passages)
        return cls(no_relation, in_text_order=e1_is_first or any(map(_DIRECTED.fullmatch, labels)))

    def classes(self, passages: Sequence[Passage]) -> list[str]:
        found = {label for _, _, label in self.signatures} | {each.label for each in passages}
        relations = sorted(label for label in found if label and label != self.no_relation)
        return [self.no_relation, *relations] if self.no_relation else relations

    def link_of(self, name: str, e1: Span, e2: Span) -> Link | None:
        """Returns the relation that a class states for a pair, if any."""
        if name == self.no_relation:
            return None
        if directed := _DIRECTED.fullmatch(name):
            return Link(e1, e2, directed[1]) if directed[2] == "1" else Link(e2, e1, directed[1])
        return Link(e1, e2, name)

    def actual_links(self, passage: Passage) -> list[Link]:
        """Lists the relations that a passage's labels state."""
        if passage.label is not None:
            own = self._labels_by_types.get(("", ""))
            if own and _find({passage.label} - own, _LIKELY_NAMES):  # Another file's word for none.
                return []
            link = self.link_of(passage.label, *passage.spans)
            return [link] if link else []
        return [link for link in passage.links if link.label != self.no_relation]

    @functools.cached_property
    def _labels_by_types(self) -> dict[tuple[str, str], set[str]]:
        """The labels seen for each pair of types. A span without a type may have any."""
        labels: dict[tuple[str, str], set[str]] = {}
        for head, tail, label in self.signatures:
            for types in ((head, tail), (head, ""), ("", tail), ("", "")):
                labels.setdefault(types, set()).add(label)
        return labels

    @functools.cached_property
    def related_types(self) -> set[tuple[str, str]]:
        """The types that two spans may have to be related, in either order."""
        return {way for types in self._labels_by_types for way in (types, types[::-1])}

    def may_relate(self, e1: Span, e2: Span) -> bool:
        if self.in_text_order and e2 < e1:
            return False
        return not self.signatures or (e1.label, e2.label) in self._labels_by_types

    def allows(self, name: str, e1: Span, e2: Span) -> bool:
        """Whether the types of a pair may have this class."""
        if name == self.no_relation or not self.signatures:
            return True
        return name in self._labels_by_types.get((e1.label, e2.label), ())


def without_direction(name: str) -> str:
    directed = _DIRECTED.fullmatch(name)
    return directed[1] if directed else name


def _find(labels: set[str], names: Sequence[str]) -> str | None:
    """Finds the label with the earliest of `names`: beside "no_relation", "other" is a relation."""
    by_name = {plain_name(label): label for label in sorted(labels)}
    return next((by_name[name] for name in names if name in by_name), None)


class Pair(NamedTuple):
    e1: Span
    e2: Span


class Candidates(NamedTuple):
    """A passage's `pairs` to read, and the number of those that are too `distant`."""

    pairs: list[Pair]
    distant: int
    truncated: bool = False  # Whether each pair's sequence holds only a part of the passage.


class Tokenized(NamedTuple):
    """A passage's ids. `at` has the number of tokens before each span's start and end."""

    ids: np.ndarray
    at: dict[int, int]

    def distance(self, first: Span, second: Span) -> int:
        return max(self.at[second.start] - self.at[first.end], 0)


def tokenize_passage(passage: Passage, tokenizer: Tokenizer) -> Tokenized:
    """Tokenizes between the spans' bounds, so that a marker can stand within a word too."""
    bounds = sorted({0, len(passage.text), *(n for span in passage.spans for n in span.bounds)})
    ids, at = array("i"), {0: 0}
    for start, end in itertools.pairwise(bounds):
        ids.frombytes(tokenizer.encode_after_space(passage.text[start:end]))
        at[end] = len(ids)
    return Tokenized(np.array(ids, np.int32), at)


def candidate_pairs(
    passage: Passage, tokens: Tokenized, schema: Schema, distance: int
) -> Candidates:
    """Finds the pairs of spans that are at most `distance` tokens apart, and whose types fit."""
    if passage.marked is not None:
        return Candidates([Pair(*passage.spans)], 0)
    near = list(itertools.islice(_near(sorted(passage.spans), tokens, distance), MOST_PAIRS + 1))
    if len(near) > MOST_PAIRS:
        raise UserError(
            f"The text {passage.text[:30]!r}… has over {MOST_PAIRS:,} pairs of entities that are "
            "near each other. Split it, or lower --max_distance."
        )
    count_work(len(near))
    # Spans with the same offsets and several types make one and the same sequence.
    pairs: dict[tuple[int, ...], Pair] = {}
    for first, second in near:
        for e1, e2 in ((first, second), (second, first)):
            if e1.bounds != e2.bounds and schema.may_relate(e1, e2):
                pairs.setdefault((*e1.bounds, *e2.bounds), Pair(e1, e2))
    return Candidates(list(pairs.values()), _count_distant(passage.spans, tokens, schema, distance))


def _near(spans: Sequence[Span], tokens: Tokenized, distance: int) -> Iterator[Pair]:
    for number, first in enumerate(spans):
        for later in range(number + 1, len(spans)):
            if tokens.distance(first, spans[later]) > distance:
                break
            yield Pair(first, spans[later])


def _count_distant(spans: Sequence[Span], tokens: Tokenized, schema: Schema, distance: int) -> int:
    """Counts the pairs of spans that are too far apart to read, but whose types fit."""
    starts, ends = collections.defaultdict(list), collections.defaultdict(list)
    for span in sorted(spans):
        kind = span.label if schema.signatures else ""
        starts[kind].append(tokens.at[span.start])
        ends[kind].append(tokens.at[span.end])
    return sum(
        len(starts[later]) - bisect.bisect_right(starts[later], end + distance)
        for earlier, later in schema.related_types or {("", "")}
        for end in ends[earlier]
    )


def related_distances(passage: Passage, tokenizer: Tokenizer, schema: Schema) -> list[int]:
    """Counts the tokens between each two related spans. A marked pair is read at any distance."""
    if passage.marked is not None:
        return []
    tokens = tokenize_passage(passage, tokenizer)
    return [tokens.distance(*sorted(link[:2])) for link in schema.actual_links(passage)]


def with_markers(tokens: Tokenized, pair: Pair, first_marker: int, room: int) -> list[int]:
    """Puts a marker before and after each span. A long text keeps the ids nearest to one."""
    offsets = (pair.e1.start, pair.e1.end, pair.e2.start, pair.e2.end)
    # Where two markers meet, one span closes before the other opens.
    order = sorted(range(NUM_MARKERS), key=lambda marker: (offsets[marker], marker % 2 == 0))
    places = np.array([tokens.at[offsets[marker]] for marker in order])
    start = max(places[0] - room, 0)
    ids = tokens.ids[start : places[-1] + room]
    ids = np.insert(ids, places - start, first_marker + np.array(order))
    if len(ids) > room:
        marked = places - start + np.arange(NUM_MARKERS)
        distances = np.abs(np.arange(len(ids))[:, None] - marked).min(axis=1)
        ids = ids[np.sort(np.argsort(distances, kind="stable")[:room])]
    return list(ids.tolist())


def as_facts(links: Iterable[Link]) -> set[tuple[str, tuple[int, int], tuple[int, int]]]:
    """Returns what is scored of each relation: its label and its two spans' offsets."""
    return {(label, head.bounds, tail.bounds) for head, tail, label in links}
