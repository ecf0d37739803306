"""A tagger's example, and how its text is split into the words that get tags."""

import bisect
import collections
import dataclasses
import itertools
import unicodedata
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from bert_tf.base.logs import get_logger
from bert_tf.formats.sources import Examples
from bert_tf.formats.spans import OUTSIDE, Annotation, Span, spans_of_tags, spread_tag
from bert_tf.tokenization.wordpiece import Token, Tokenizer
from bert_tf.tokenization.words import has_unspaced_script

_log = get_logger(__name__)

# Fewer spans within words are slips of the mouse, and not worth a tag for every piece.
_SHARE_FOR_PIECES = 0.02


@dataclasses.dataclass(frozen=True)
class Sentence:
    """Words with their tags and the line of each. Words that are to be tagged have no `tags`."""

    words: list[str]
    tags: list[str] = dataclasses.field(default_factory=list)
    lines: list[int] = dataclasses.field(default_factory=list)
    document: int | None = None
    running_text: str | None = None  # Text that is not yet split into words.
    # It has this sentence at `position`, and stays with it when it is held out or sampled.
    whole_document: Sequence["Sentence"] = dataclasses.field(default=(), repr=False, compare=False)
    position: int = 0
    # Text that came with character spans gets words, tags and `offsets` only from `with_tags`.
    annotation: Annotation | None = None
    offsets: Sequence[tuple[int, int]] = ()

    def spans_of(self, tags: Sequence[str]) -> set[Span]:
        """The spans that tags mark: in characters if the sentence's own are, or else in words."""
        spans, at = spans_of_tags(tags), self.offsets
        if self.annotation is None:
            return set(spans)
        return {Span(at[start][0], at[end - 1][1], label) for start, end, label in spans}

    def actual_spans(self) -> set[Span]:
        return set(self.annotation.spans) if self.annotation else self.spans_of(self.tags)


def distinct_tags(sentences: Iterable[Sentence]) -> set[str]:
    return {tag for sentence in sentences for tag in sentence.tags}


def with_documents(sentences: Iterable[Sentence]) -> list[Sentence]:
    """Gives each sentence of a file its `whole_document`."""
    documents = [tuple(group) for _, group in itertools.groupby(sentences, lambda s: s.document)]
    return [
        dataclasses.replace(sentence, whole_document=document, position=position)
        for document in documents
        for position, sentence in enumerate(document)
    ]


# Splitting a text into words.


class SplitText(NamedTuple):
    """For each word, its pieces' ids and where it starts and ends in `text`."""

    text: str
    pieces: list[list[int]]
    spans: list[tuple[int, int]]


@dataclasses.dataclass(frozen=True)
class Splitting:
    """How a model splits running text. It is saved with the model, under these names.

    `joins_words` keeps Baden-Württemberg as one word. `tags_pieces` gives each piece a tag of its
    own, and `tags_unspaced_pieces` does so in scripts such as Japanese and Thai, where a run of
    letters is many words. `cuts` has the places where certain words are split in any case.
    """

    joins_words: bool = True
    tags_pieces: bool = False
    cuts: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict)
    tags_unspaced_pieces: bool = False

    @classmethod
    def of_settings(cls, settings: Mapping[str, Any]) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{name: settings[name] for name in names if name in settings})

    @property
    def splits_words(self) -> bool:
        return self.tags_pieces or bool(self.cuts)

    def tags_pieces_of(self, word: str) -> bool:
        return self.tags_pieces or (self.tags_unspaced_pieces and has_unspaced_script(word))


WHOLE_WORDS = Splitting()


def split_text(text: str, tokenizer: Tokenizer, splitting: Splitting) -> SplitText:
    """Splits running text into words, and each word into pieces."""
    found = tokenizer.tokens_by_word(text)
    words = _joined(text, found) if splitting.joins_words else list(found)
    # Other tokenizers cut a joined word otherwise than its parts.
    keeps_tokens = tokenizer.is_wordpiece and not splitting.splits_words
    parts: list[tuple[list[int], tuple[int, int]]] = []
    for tokens in words:
        start, end = tokens[0].start, tokens[-1].end
        if keeps_tokens and (len(tokens) == 1 or not splitting.tags_pieces_of(text[start:end])):
            parts.append(([token.id for token in tokens], (start, end)))
        else:
            parts += _parts(text, start, end, tokenizer, splitting)
    return SplitText(text, [ids for ids, _ in parts], [span for _, span in parts])


def _parts(
    text: str, start: int, end: int, tokenizer: Tokenizer, splitting: Splitting
) -> Iterator[tuple[list[int], tuple[int, int]]]:
    """The ids and the offsets of each part of one word."""
    cuts = [start + cut for cut in splitting.cuts.get(text[start:end], ())]
    for first, last in itertools.pairwise([start, *cuts, end]):
        part = text[first:last]
        pieces = _located_pieces(part, tokenizer) if splitting.tags_pieces_of(part) else {}
        pieces = pieces or {0: _pieces(part, tokenizer)}
        bounds = itertools.pairwise([*(first + offset for offset in pieces), last])
        yield from zip(pieces.values(), bounds, strict=True)


def _located_pieces(word: str, tokenizer: Tokenizer) -> dict[int, list[int]]:
    """A word's ids by the offset where they start. Pieces that share a character stay together."""
    pieces: dict[int, list[int]] = {}
    start = done = 0
    for token in tokenizer.tokenize_with_offsets(f" {word}"):
        if 0 < done <= token.start - 1:
            start = token.start - 1
        pieces.setdefault(start, []).append(token.id)
        done = max(done, token.end - 1)
    return pieces


def split_words(sentence: Sentence, tokenizer: Tokenizer, splitting: Splitting) -> SplitText:
    """Splits a sentence's words into pieces, and first its running text into words."""
    if sentence.running_text is not None:
        return split_text(sentence.running_text, tokenizer, splitting)
    pieces = [_pieces(word, tokenizer) for word in sentence.words]
    starts = itertools.accumulate((len(word) + 1 for word in sentence.words), initial=0)
    spans = [(start, end - 1) for start, end in itertools.pairwise(starts)]
    return SplitText(" ".join(sentence.words), pieces, spans)


def as_running_text(
    sentence: Sentence, all_tags: Sequence[str], tokenizer: Tokenizer, splitting: Splitting
) -> Sentence | None:
    """Tagged words of a script without spaces as running text, if that reads any differently."""
    if sentence.annotation or not has_unspaced_script("".join(sentence.words)):
        return None
    text, starts = "", []
    for word in sentence.words:
        text += " " * (bool(text) and not has_unspaced_script(text[-1] + word[:1]))
        starts.append(len(text))
        text += word
    split = split_text(text, tokenizer, splitting)
    if split.pieces == split_words(sentence, tokenizer, splitting).pieces:
        return None
    word_numbers = [bisect.bisect_right(starts, start) - 1 for start, _ in split.spans]
    parts = collections.Counter(word_numbers)
    tags = [tag for n in parts for tag in spread_tag(sentence.tags[n], parts[n], all_tags)]
    return dataclasses.replace(sentence, running_text=text, tags=tags)


def _pieces(word: str, tokenizer: Tokenizer) -> list[int]:
    """A word's ids. One of nothing but control characters gets [UNK], to carry its tag."""
    return array("i", tokenizer.encode_after_space(word)).tolist() or [tokenizer.vocabulary.unk_id]


def _joined(text: str, words: Iterable[list[Token]]) -> list[list[Token]]:
    """Joins what tagged corpora keep whole: Baden-Baden, U.S, AT&T, 3.5, O'Brien, but not Ann's."""
    joined: list[list[Token]] = []
    goes_on = False
    for word in words:
        around = text[max(word[0].start - 1, 0) : word[-1].end + 1]
        joins = len(around) == 3 and word[-1].end - word[0].start == 1 and _is_inner_mark(*around)
        if joined and (joins or goes_on):
            joined[-1] += word
        else:
            joined.append(word)
        goes_on = joins
    return joined


def _is_inner_mark(before: str, mark: str, after: str) -> bool:
    earlier, kind = unicodedata.category(before), unicodedata.category(after)
    lacks_a_space = (earlier, mark, kind) == ("Ll", ".", "Lu")  # As in "to Paris.Then".
    if earlier not in ("Lu", "Ll", "Nd", "Mn") or lacks_a_space:
        return False
    return (mark in "-.&" and kind in ("Lu", "Ll", "Nd")) or (mark in "'’" and kind == "Lu")


# From character spans to a tag for each word.


def fit_splitting(annotations: Sequence[Annotation], tokenizer: Tokenizer) -> Splitting:
    """The coarsest splitting under which every span starts and ends with a word."""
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
        if not (tags_pieces and offsets <= _located_pieces(word, tokenizer).keys())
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
    """Gives texts with character spans their words and tags. Other sentences have theirs already.

    A word that a span covers in part gets its tag. With `widen` the span grows to match.
    """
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
            wider = dataclasses.replace(annotation, spans=tuple(sorted(tagged)))
            sentence = dataclasses.replace(sentence, annotation=wider)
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
    tags = [OUTSIDE] * len(words)
    starts, ends = [start for start, _ in words], [end for _, end in words]
    for start, end, label in spans:
        covered = range(bisect.bisect_right(ends, start), bisect.bisect_left(starts, end))
        free = [number for number in covered if tags[number] == OUTSIDE]
        for number in free:
            tags[number] = f"{'B' if number == free[0] else 'I'}-{label}"
    return tags
