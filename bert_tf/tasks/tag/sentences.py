"""A tagger's example, and its place in its document."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

from bert_tf.data.annotations.annotation import Annotation
from bert_tf.tasks.tag import schemes


@dataclasses.dataclass(frozen=True)
class Sentence:
    """`tags` is empty for words that are to be tagged. `lines` has each word's.

    Text that is not yet split into words is `running_text`. `whole_document` has this sentence at
    `position`, and stays with it when it is held out or sampled.

    Text that came with character spans has an `annotation`. It gets its words, their tags and
    their `offsets` once the model has settled how it splits text.
    """

    words: list[str]
    tags: list[str] = dataclasses.field(default_factory=list)
    lines: list[int] = dataclasses.field(default_factory=list)
    document: int | None = None
    running_text: str | None = None
    whole_document: Sequence["Sentence"] = dataclasses.field(default=(), repr=False, compare=False)
    position: int = 0
    annotation: Annotation | None = None
    offsets: Sequence[tuple[int, int]] = ()

    def spans_of(self, tags: Sequence[str]) -> set[schemes.Span]:
        """They count characters if the sentence's own do, and otherwise words."""
        spans = schemes.find_spans(tags)
        if self.annotation is None:
            return set(spans)
        at = self.offsets
        return {schemes.Span(kind, at[first][0], at[end - 1][1]) for kind, first, end in spans}

    def actual_spans(self) -> set[schemes.Span]:
        if self.annotation is None:
            return self.spans_of(self.tags)
        return {schemes.Span(label, start, end) for start, end, label in self.annotation.spans}


def distinct_tags(sentences: Iterable[Sentence]) -> set[str]:
    return {tag for sentence in sentences for tag in sentence.tags}


def with_documents(sentences: Iterable[Sentence]) -> list[Sentence]:
    """Each sentence of a whole file, knowing its neighbours."""
    documents = [tuple(group) for _, group in itertools.groupby(sentences, lambda s: s.document)]
    return [
        dataclasses.replace(sentence, whole_document=document, position=position)
        for document in documents
        for position, sentence in enumerate(document)
    ]
