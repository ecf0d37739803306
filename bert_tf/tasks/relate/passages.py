"""A relation model's example, and how one is made of a text with <e1> and <e2>."""

import dataclasses
import re
import reprlib

from bert_tf.data.annotations.annotation import Annotation, Span
from bert_tf.data.annotations.reading import trimmed
from bert_tf.errors import UserError

TAGS = ("<e1>", "</e1>", "<e2>", "</e2>")
TAG = re.compile("(?i:</?e[12]>)")


@dataclasses.dataclass(frozen=True)
class Passage(Annotation):
    """Any two of `spans` may be related, unless it is `marked`: then they are e1 and e2.

    `marked` is the text with its tags, and `label` that pair's class, if it is known. `scores` has
    a tagger's confidence in each span.
    """

    marked: str | None = None
    label: str | None = None
    scores: tuple[float, ...] = ()


def from_marked(marked: str, where: str) -> Passage:
    """The offsets are those of the text without its tags."""
    places: dict[str, list[int]] = {tag: [] for tag in TAGS}
    removed = 0
    for match in TAG.finditer(marked):
        places[match[0].lower()].append(match.start() - removed)
        removed += len(match[0])
    for tag, found in places.items():
        if len(found) != 1:
            raise UserError(
                f"{where}: {reprlib.repr(marked)} has {len(found) or 'no'} {tag}. Put <e1> and "
                "</e1> round one span, and <e2> and </e2> round another, or give the entities."
            )
    text, spans = TAG.sub("", marked), []
    for opening, closing in (TAGS[:2], TAGS[2:]):
        if (span := trimmed(text, Span(places[opening][0], places[closing][0]))) is None:
            raise UserError(f"{where}: no text stands between {opening} and {closing}. Mend it.")
        spans.append(span)
    return Passage(text, tuple(spans), marked=marked)
