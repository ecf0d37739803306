"""Reads a tagger's data: words with their tags, texts with character spans, or texts to tag."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from bert_tf.base.decoding import EncodingOptions
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import option
from bert_tf.formats import spans
from bert_tf.formats.annotations import Wanted, read_annotations
from bert_tf.formats.columns import Column, Role, find_fields
from bert_tf.formats.conll import TAGS, WORDS, read_conll
from bert_tf.formats.labels import usual_spellings
from bert_tf.formats.records import Records
from bert_tf.formats.sentences import Sentence, distinct_tags, with_documents
from bert_tf.formats.sources import Examples, Objects, Rows, Source, source_location
from bert_tf.formats.spans import OUTSIDE, Annotation, Layout, Offsets, offsets_option
from bert_tf.formats.table import as_text, count_words

_log = get_logger(__name__)

_SPANS_IN_A_CELL = re.compile(r"""\[\{["']+(start|end)["']+: ?\d|\[[\[(]\d+, ?\d+, ?["']""")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaggedDataOptions(EncodingOptions):
    """Where a file has its words and its tags, or its texts and their spans."""

    text_column: Column | None = option(
        None, "The words' column or field, by name or by number from 0. By default it is inferred."
    )
    label_column: Column | None = option(
        None, "The tags' column or field, by name or by number from 0. By default it is inferred."
    )
    offsets: Offsets = offsets_option()


def read_sentences(
    source: Source,
    options: TaggedDataOptions,
    labelled: bool,
    trained_on: Layout | None = None,
    known_tags: Sequence[str] = (),
) -> Examples[Sentence]:
    """Reads sentences. Tags like B-PER come back as IOB2, and all others as they are.

    `trained_on` stands in for the layout of records that have only texts to tag.
    """
    records = Records(source, options.encoding)
    roles = [role.asked(options) for role in (WORDS, TAGS)[: 1 + labelled]]
    if records.objects is None:
        for number, line in enumerate(records.lines if labelled else (), 1):
            if _SPANS_IN_A_CELL.search(line):
                raise UserError(
                    f"{source}, line {number}: spans in a table's cells are not read. Export the "
                    "annotations as JSON."
                )
        sentences = list(read_conll(records.path, records.lines, roles))
        return _checked(source, sentences, labelled, known_tags)
    objects, found = records.objects, None
    if not any(_has_lists(fields, roles) for _, fields in objects):
        wanted: Wanted = "spans" if labelled else "texts"
        usual = None if labelled else trained_on
        found = read_annotations(source, objects, options, wanted, labelled, usual)
    if found is None:
        return _checked(source, list(_of_objects(source, objects, roles)), labelled, known_tags)
    found = without_overlaps(source, found)
    count = sum(len(each.spans) for each in found)
    if labelled and not count:
        raise UserError(f"{source} has no accepted spans. Check the export, and --label_column.")
    _log.info("%s: %s texts, %s spans.", source, f"{len(found):,}", f"{count:,}")
    return Examples(source, [Sentence([], running_text=one.text, annotation=one) for one in found])


def without_overlaps(source: Source, annotations: Sequence[Annotation]) -> list[Annotation]:
    """Keeps the longest of spans that overlap, since a word has one tag."""
    cleared, losses = [], []
    for annotation in annotations:
        taken, kept = bytearray(len(annotation.text)), []
        where = source_location(source, annotation.line)
        for span in sorted(annotation.spans, key=lambda span: span.start - span.end):
            start, end, label = span
            if not label:
                raise UserError(
                    f"{where}: the span from {start} to {end} has no label. Give it one."
                )
            if any(taken[start:end]):
                losses.append(where)
            else:
                taken[start:end] = b"\1" * (end - start)
                kept.append(span)
        cleared.append(dataclasses.replace(annotation, spans=tuple(sorted(kept))))
    if losses:
        trouble = "span(s) overlap one at least as long, and are left out"
        _log.warning("%d %s. The first is in %s.", len(losses), trouble, losses[0])
    return cleared


def _of_objects(source: Source, objects: Objects, roles: Sequence[Role]) -> Iterator[Sentence]:
    """Yields each object's sentence. Those with the same `document` belong to one text."""
    by_document = itertools.groupby(objects, lambda found: found[1].get("document"))
    for document, (_, members) in enumerate(by_document):
        for line, fields in members:
            where = source_location(source, line)
            words, tags = _value(fields, roles[0], where), []
            if isinstance(words, str) and len(roles) == 1:
                yield Sentence([], document=document, running_text=as_text(words))
                continue
            _check_list(words, where)
            if isinstance(source, Rows) and None in words:
                raise UserError(f"{where}: word {words.index(None)} has no value. Fill it in.")
            if len(roles) > 1:
                if (tags := _value(fields, roles[1], where)) is None:
                    raise UserError(f"{where}: the tags have no value. Fill them in.")
                _check_list(tags, where)
                if len(tags) != len(words):
                    raise UserError(f"{where}: {len(words)} words, but {len(tags)} tags.")
            tags = [as_text(tag).strip() for tag in tags]
            yield Sentence(list(map(as_text, words)), tags, [line] * len(words), document)


def _has_lists(fields: dict[str, Any], roles: Sequence[Role]) -> bool:
    """Whether an object has a plain list, and not an empty one, for each role."""
    try:
        return all((items := _value(fields, role, "")) and _is_plain_list(items) for role in roles)
    except UserError:
        return False


def _value(fields: dict[str, Any], role: Role, where: str) -> Any:
    """The value that has the role. A list is taken before a text of as usual a name."""
    lists = {name: value for name, value in fields.items() if isinstance(value, list)}
    among = fields if role.given or not find_fields(lists, [role.optional], where)[0] else lists
    return fields[find_fields(among, [role], where)[0][0]]


def _is_plain_list(items: Any) -> bool:
    return isinstance(items, list) and not any(isinstance(item, list | dict) for item in items)


def _check_list(items: Any, where: str) -> None:
    if not _is_plain_list(items):
        raise UserError(
            f"{where}: found neither character spans, as in "
            '{"text": "Ada left", "label": [[0, 3, "PER"]]}, nor a tag for each word, as in '
            '{"tokens": ["Ada", "left"], "tags": ["B-PER", "O"]}.'
        )


def _checked(
    source: Source, sentences: list[Sentence], labelled: bool, known_tags: Sequence[str]
) -> Examples[Sentence]:
    """Checks words and tags, and brings the tags into one spelling."""
    words = sum(len(each.words) + len((each.running_text or "").split()) for each in sentences)
    if not words:
        raise UserError(f"{source} has no words.")
    _log.info("%s: %s sentences, %s words.", source, f"{len(sentences):,}", f"{words:,}")
    if sum(count_words(word) for each in sentences for word in each.words) > 5 * words:
        _log.warning("The words in %s are as long as sentences. Each gets only one tag.", source)
    prefixed = spans.has_prefixes(distinct_tags(sentences))
    vocabulary = {word for sentence in sentences for word in sentence.words}
    if not prefixed and OUTSIDE in vocabulary and spans.has_prefixes(vocabulary):
        raise UserError(
            f"{source} has tags like B-PER where the words should be. Name the right columns "
            "with --text_column and --label_column."
        )
    if prefixed:  # Among parts of speech, case may tell two tags apart.
        all_tags = (tag for sentence in sentences for tag in sentence.tags)
        usual = usual_spellings(all_tags, source, known_tags)
        for sentence in sentences:
            sentence.tags[:] = map(usual.__getitem__, sentence.tags)
    for sentence in sentences:
        for tag, line in zip(sentence.tags, sentence.lines, strict=False):
            if not tag or (prefixed and not spans.is_span_tag(tag)):
                problem = f"{tag[:40]!r} is not O or like B-PER" if tag else "is missing"
                raise UserError(f"{source_location(source, line)}: the tag {problem}. Mend it.")
        if prefixed:
            sentence.tags[:] = spans.to_iob2(sentence.tags)
    if labelled:
        _warn_of_unread_spans(source, sentences)
    return Examples(source, with_documents(sentences))


def _warn_of_unread_spans(source: Source, sentences: Sequence[Sentence]) -> None:
    counts = collections.Counter(tag for sentence in sentences for tag in sentence.tags)
    [(commonest, count)] = counts.most_common(1)
    if all(map(str.isdecimal, counts)):
        _log.warning(
            "%s has numbers for tags. Entities need names like B-PER for their F1.", source
        )
    elif 2 * count > counts.total() > count and not spans.marks_spans(counts):
        _log.warning(
            "%s: most words have the tag %r. If the others mark entities, write them like B-PER "
            "and this one as O, to get entities and their F1.",
            source,
            commonest,
        )
