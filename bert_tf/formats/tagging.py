"""Reads a sentence from each JSON object or row in memory."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.formats import spans
from bert_tf.formats.annotation_tools import find_layout
from bert_tf.formats.annotations import Wanted, read_file, spans_fields
from bert_tf.formats.columns import ColumnNames, Role, find_fields
from bert_tf.formats.conll import TAGS, WORDS, read_lines
from bert_tf.formats.labels import usual_spellings
from bert_tf.formats.records import is_json, json_objects, read_all_lines
from bert_tf.formats.sentences import Sentence, distinct_tags, with_documents, without_overlaps
from bert_tf.formats.sources import Examples, Rows, Source, place
from bert_tf.formats.spans import Annotation, Layout, Offsets
from bert_tf.formats.table import count_words


def _sentences_of_objects(
    source: Source,
    objects: Iterable[tuple[int, dict[str, Any]]],
    options: ColumnNames,
    labelled: bool,
) -> Iterator[Sentence]:
    """Those with the same `document` follow one another in one text."""
    by_document = itertools.groupby(objects, lambda found: found[1].get("document"))
    for document, (_, group) in enumerate(by_document):
        for line, fields in group:
            where = place(source, line)
            words = _value(fields, WORDS.asked(options), where)
            if isinstance(words, str) and not labelled:
                yield Sentence([], document=document, running_text=_as_text(words))
                continue
            if not _is_plain_list(words):
                raise _no_spans_or_tags(where)
            if isinstance(source, Rows) and None in words:
                raise UserError(f"{where}: word {words.index(None)} has no value. Fill it in.")
            tags = []
            if labelled:
                if (tags := _value(fields, TAGS.asked(options), where)) is None:
                    raise UserError(f"{where}: the tags have no value. Fill them in.")
                if not _is_plain_list(tags):
                    raise _no_spans_or_tags(where)
                if len(tags) != len(words):
                    raise UserError(f"{where}: {len(words)} words, but {len(tags)} tags.")
            tags = [_as_text(tag).strip() for tag in tags]
            yield Sentence(list(map(_as_text, words)), tags, [line] * len(words), document)


def has_words(fields: dict[str, Any], options: ColumnNames, labelled: bool) -> bool:
    """Whether it has a plain list of words, and if need be one of tags."""
    for role in (WORDS, TAGS)[: 1 + labelled]:
        try:
            items = _value(fields, role.asked(options), "")
        except UserError:
            return False
        if not (items and _is_plain_list(items)):
            return False
    return True


def _value(fields: dict[str, Any], role: Role, where: str) -> Any:
    """The field that has the role. Where any holds a list, only those that do can have it."""
    lists = {name: value for name, value in fields.items() if isinstance(value, list)}
    among = fields if role.given or not find_fields(lists, [role.optional], where)[0] else lists
    return fields[find_fields(among, [role], where)[0][0]]


def _is_plain_list(items: Any) -> bool:
    return isinstance(items, list) and not any(isinstance(item, list | dict) for item in items)


def _no_spans_or_tags(where: str) -> UserError:
    return UserError(
        f"{where}: found neither character spans, as in "
        '{"text": "Ada left", "label": [[0, 3, "PER"]]}, nor a tag for each word, as in '
        '{"tokens": ["Ada", "left"], "tags": ["B-PER", "O"]}.'
    )


def _as_text(item: Any) -> str:
    return "" if item is None else str(item).encode("utf-8", "replace").decode()


# JOINED: Reads words with tags, or texts with spans, from a file or from rows in memory.

_log = get_logger(__name__)

_SPANS_IN_A_CELL = re.compile(r"""\[\{["']+(start|end)["']+: ?\d|\[[\[(]\d+, ?\d+, ?["']""")


def read_tagged(
    source: Source,
    options: ColumnNames,
    labelled: bool,
    encoding: str | None = None,
    offsets: Offsets = "auto",
    trained_on: Layout | None = None,
    known_tags: Sequence[str] = (),
) -> Examples[Sentence]:
    """Tags like B-PER come back as IOB2, and all others as they are.

    `trained_on` stands in for the layout of records that have only texts to tag.
    """
    lines = [] if isinstance(source, Rows) else read_all_lines(source, encoding)
    if isinstance(source, Rows):
        records = list(enumerate(source.records))
    elif is_json(source, lines):
        records = list(json_objects(source, lines))
    else:
        if labelled:
            _refuse_spans_in_cells(source, lines)
        return _checked(
            source, list(read_lines(source, lines, options, labelled)), labelled, known_tags
        )
    usual = None if labelled else trained_on
    objects = [fields for _, fields in records]
    layout = find_layout(objects, spans_fields(options), usual) or find_layout(objects)
    if layout is None or any(has_words(fields, options, labelled) for fields in objects):
        return _checked(
            source,
            list(_sentences_of_objects(source, records, options, labelled)),
            labelled,
            known_tags,
        )
    wanted: Wanted = "spans" if labelled else "texts"
    annotations = read_file(source, records, layout, wanted, labelled, options, offsets)
    return _with_spans(source, annotations, labelled)


def _refuse_spans_in_cells(source: Source, lines: Sequence[str]) -> None:
    for number, line in enumerate(lines, 1):
        if _SPANS_IN_A_CELL.search(line):
            raise UserError(
                f"{place(source, number)}: spans in a table's cells are not read. Export the "
                "annotations as JSON."
            )


def _with_spans(
    source: Source, annotations: list[Annotation], labelled: bool
) -> Examples[Sentence]:
    annotations = without_overlaps(source, annotations)
    count = sum(len(each.spans) for each in annotations)
    if labelled and not count:
        raise UserError(f"{source} has no accepted spans. Check the export, and --label_column.")
    _log.info("%s: %s texts, %s spans.", source, f"{len(annotations):,}", f"{count:,}")
    sentences = [Sentence([], running_text=each.text, annotation=each) for each in annotations]
    return Examples(source, sentences)


def _checked(
    source: Source, sentences: list[Sentence], labelled: bool, known_tags: Sequence[str]
) -> Examples[Sentence]:
    words = sum(len(each.words) + len((each.running_text or "").split()) for each in sentences)
    if not words:
        raise UserError(f"{source} has no words.")
    _log.info("%s: %s sentences, %s words.", source, f"{len(sentences):,}", f"{words:,}")
    if sum(count_words(word) for each in sentences for word in each.words) > 5 * words:
        _log.warning("The words in %s are as long as sentences. Each gets only one tag.", source)
    prefixed = spans.has_prefixes(distinct_tags(sentences))
    vocabulary = {word for sentence in sentences for word in sentence.words}
    if not prefixed and spans.OUTSIDE in vocabulary and spans.has_prefixes(vocabulary):
        raise UserError(
            f"{source} has tags like B-PER where the words should be. Name the right columns "
            "with --text_column and --label_column."
        )
    if prefixed:  # Among parts of speech, case may tell two tags apart.
        usual = usual_spellings(
            (tag for each in sentences for tag in each.tags), source, known_tags
        )
        for sentence in sentences:
            sentence.tags[:] = map(usual.__getitem__, sentence.tags)
    for sentence in sentences:
        for tag, line in zip(sentence.tags, sentence.lines, strict=False):
            if not tag or (prefixed and not spans.is_span_tag(tag)):
                problem = f"{tag[:40]!r} is not O or like B-PER" if tag else "is missing"
                raise UserError(f"{place(source, line)}: the tag {problem}. Mend it.")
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
