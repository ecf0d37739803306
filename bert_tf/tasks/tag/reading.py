"""Reads words with tags from a file or from rows in memory, and checks the tags."""

import collections
from collections.abc import Iterator, Sequence

from bert_tf.data.examples import Examples
from bert_tf.data.rows import Rows, Source, place
from bert_tf.data.tables.columns import ColumnNames
from bert_tf.data.tables.reading import is_json, json_objects, read_all_lines
from bert_tf.data.tables.table import count_words
from bert_tf.errors import UserError
from bert_tf.logs import get_logger
from bert_tf.tasks.tag import schemes
from bert_tf.tasks.tag.lines import read_lines
from bert_tf.tasks.tag.objects import read_objects
from bert_tf.tasks.tag.sentences import Sentence, distinct_tags, with_documents

_log = get_logger(__name__)


def read_tagged(
    source: Source, options: ColumnNames, labelled: bool, encoding: str | None = None
) -> Examples[Sentence]:
    """Tags like B-PER come back as IOB2, and all others as they are."""
    sentences = list(_read_sentences(source, options, labelled, encoding))
    words = sum(len(each.words) + len((each.running_text or "").split()) for each in sentences)
    if not words:
        raise UserError(f"{source} has no words.")
    _log.info("%s: %s sentences, %s words.", source, f"{len(sentences):,}", f"{words:,}")
    if sum(count_words(word) for each in sentences for word in each.words) > 5 * words:
        _log.warning("The words in %s are as long as sentences. Each gets only one tag.", source)
    prefixed = schemes.has_prefixes(distinct_tags(sentences))
    vocabulary = {word for sentence in sentences for word in sentence.words}
    if not prefixed and schemes.OUTSIDE in vocabulary and schemes.has_prefixes(vocabulary):
        raise UserError(
            f"{source} has tags like B-PER where the words should be. Name the right columns "
            "with --text_column and --label_column."
        )
    for sentence in sentences:
        for tag, line in zip(sentence.tags, sentence.lines, strict=False):
            if not tag or (prefixed and not schemes.is_span_tag(tag)):
                problem = f"{tag[:40]!r} is not O or like B-PER" if tag else "is missing"
                raise UserError(f"{place(source, line)}: the tag {problem}. Mend it.")
        if prefixed:
            sentence.tags[:] = schemes.to_iob2(sentence.tags)
    if labelled:
        _warn_of_unread_spans(source, sentences)
    return Examples(source, with_documents(sentences))


def _read_sentences(
    source: Source, options: ColumnNames, labelled: bool, encoding: str | None
) -> Iterator[Sentence]:
    if isinstance(source, Rows):
        return read_objects(source, enumerate(source.records), options, labelled)
    lines = read_all_lines(source, encoding)
    if is_json(source, lines):
        return read_objects(source, json_objects(source, lines), options, labelled)
    return read_lines(source, lines, options, labelled)


def _warn_of_unread_spans(source: Source, sentences: Sequence[Sentence]) -> None:
    counts = collections.Counter(tag for sentence in sentences for tag in sentence.tags)
    [(commonest, count)] = counts.most_common(1)
    if all(map(str.isdecimal, counts)):
        _log.warning(
            "%s has numbers for tags. Entities need names like B-PER for their F1.", source
        )
    elif 2 * count > counts.total() > count and not schemes.marks_spans(counts):
        _log.warning(
            "%s: most words have the tag %r. If the others mark entities, write them like B-PER "
            "and this one as O, to get entities and their F1.",
            source,
            commonest,
        )
