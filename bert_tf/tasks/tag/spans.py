"""Turns character spans into a tag for each word, splitting words where the spans need it."""

import bisect
import collections
import dataclasses
from collections.abc import Sequence

from bert_tf.data.annotations.annotation import Annotation, Span
from bert_tf.data.examples import Examples
from bert_tf.data.rows import Source, place
from bert_tf.errors import UserError
from bert_tf.logs import get_logger
from bert_tf.tasks.tag import schemes
from bert_tf.tasks.tag.sentences import Sentence
from bert_tf.tasks.tag.words import WHOLE_WORDS, SplitText, Splitting, located_pieces, split_text
from bert_tf.text.tokenizer import Tokenizer

_log = get_logger(__name__)

# Fewer spans within words are slips of the mouse, and not worth a tag for every piece.
_SHARE_FOR_PIECES = 0.02


def without_overlaps(source: Source, annotations: Sequence[Annotation]) -> list[Annotation]:
    """A word has one tag, so the longest of spans that overlap stays."""
    cleared, losses = [], []
    for annotation in annotations:
        taken, kept = bytearray(len(annotation.text)), []
        for span in sorted(annotation.spans, key=lambda span: span.start - span.end):
            if not span.label:
                raise UserError(
                    f"{place(source, annotation.line)}: the span from {span.start} to {span.end} "
                    "has no label. Give it one."
                )
            if any(taken[span.start : span.end]):
                losses.append(annotation.line)
            else:
                taken[span.start : span.end] = b"\1" * (span.end - span.start)
                kept.append(span)
        cleared.append(dataclasses.replace(annotation, spans=tuple(sorted(kept))))
    if losses:
        _log.warning(
            "%d span(s) overlap one at least as long, and are left out. The first is in %s.",
            len(losses),
            place(source, losses[0]),
        )
    return cleared


def fit_splitting(annotations: Sequence[Annotation], tokenizer: Tokenizer) -> Splitting:
    """The coarsest one under which every span starts and ends with a word."""
    for splitting in (WHOLE_WORDS, Splitting(joins_words=False)):
        inner = [
            bounds
            for each in annotations
            if each.spans
            for bounds in _inner_bounds(each.spans, split_text(each.text, tokenizer, splitting))
        ]
        if not any(inner):
            return splitting
    cuts = collections.defaultdict(set)
    for word, offset in (bound for bounds in inner for bound in bounds):
        cuts[word].add(offset)
    count = sum(map(bool, inner))
    tags_pieces = count >= _SHARE_FOR_PIECES * len(inner)
    _log.info(
        "%d of %d spans start or end inside a word, so the model tags parts of words. If they are "
        "slips, give --widen_spans.",
        count,
        len(inner),
    )
    needed = {
        word: sorted(offsets)
        for word, offsets in sorted(cuts.items())
        if not (tags_pieces and offsets <= located_pieces(word, tokenizer).keys())
    }
    return Splitting(False, tags_pieces, needed)


def _inner_bounds(spans: Sequence[Span], split: SplitText) -> list[list[tuple[str, int]]]:
    """For each span, the words that it starts or ends inside, and where in them."""
    starts, found = [start for start, _ in split.spans], []
    for span in spans:
        before = [(bisect.bisect_left(starts, bound) - 1, bound) for bound in span.bounds]
        words = [(*split.spans[number], bound) for number, bound in before if number >= 0]
        found.append([(split.text[a:b], bound - a) for a, b, bound in words if bound < b])
    return found


def with_tags(
    examples: Examples[Sentence], tokenizer: Tokenizer, splitting: Splitting, widen: bool
) -> Examples[Sentence]:
    """A word that a span covers in part gets its tag. With `widen` the span grows to match."""
    sentences, inexact = [], 0
    for sentence in examples.items:
        if (annotation := sentence.annotation) is None:
            return examples
        split = split_text(annotation.text, tokenizer, splitting)
        sentence = dataclasses.replace(
            sentence,
            words=[split.text[start:end] for start, end in split.spans],
            tags=_tags(annotation.spans, split.spans),
            lines=[annotation.line] * len(split.spans),
            offsets=split.spans,
        )
        tagged = sentence.spans_of(sentence.tags)
        inexact += len(sentence.actual_spans() - tagged)
        if widen:
            wider = tuple(sorted(Span(start, end, kind) for kind, start, end in tagged))
            sentence = dataclasses.replace(
                sentence, annotation=dataclasses.replace(annotation, spans=wider)
            )
        sentences.append(sentence)
    if inexact:
        _log.warning(
            "%s: %d span(s) start or end where the model does not split a word. %s",
            examples.source,
            inexact,
            "They are widened." if widen else "It cannot find them exactly.",
        )
    return dataclasses.replace(examples, items=sentences)


def _tags(spans: Sequence[Span], words: Sequence[tuple[int, int]]) -> list[str]:
    tags = [schemes.OUTSIDE] * len(words)
    starts, ends = [start for start, _ in words], [end for _, end in words]
    for start, end, label in spans:
        covered = range(bisect.bisect_right(ends, start), bisect.bisect_left(starts, end))
        free = [number for number in covered if tags[number] == schemes.OUTSIDE]
        for number in free:
            tags[number] = f"{'B' if number == free[0] else 'I'}-{label}"
    return tags
