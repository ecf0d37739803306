"""Reads a sentence from each JSON object or row in memory."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bert_tf.data.rows import Rows, Source, place
from bert_tf.data.tables.columns import ColumnNames
from bert_tf.data.tables.table import plain_name
from bert_tf.errors import UserError
from bert_tf.tasks.tag.columns import SENTENCE_NAMES, TAG_NAMES, WORD_NAMES
from bert_tf.tasks.tag.sentences import Sentence


def read_objects(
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
            if (text := _running_text(fields, options.text_column)) is not None:
                if labelled:
                    raise _no_spans_or_tags(where)
                yield Sentence([], document=document, running_text=_as_text(text))
                continue
            words = _find_list(fields, options.text_column, WORD_NAMES, where, "text_column")
            if isinstance(source, Rows) and None in words:
                raise UserError(f"{where}: word {words.index(None)} has no value. Fill it in.")
            tags = []
            if labelled:
                tags = _find_list(fields, options.label_column, TAG_NAMES, where, "label_column")
                if len(tags) != len(words):
                    raise UserError(f"{where}: {len(words)} words, but {len(tags)} tags.")
            tags = [_as_text(tag).strip() for tag in tags]
            yield Sentence(list(map(_as_text, words)), tags, [line] * len(words), document)


def has_words(fields: dict[str, Any], options: ColumnNames, labelled: bool) -> bool:
    """Whether it has a plain list of words, and if need be one of tags."""

    def has_list(asked: str | None, usual: Sequence[str]) -> bool:
        names = [plain_name(asked)] if asked else usual
        named = (value for name, value in fields.items() if plain_name(name) in names)
        return any(each and isinstance(each, list) and not _is_nested(each[0]) for each in named)

    has_tags = not labelled or has_list(options.label_column, TAG_NAMES)
    return has_tags and has_list(options.text_column, WORD_NAMES)


def _running_text(fields: dict[str, Any], asked: str | None) -> str | None:
    """The text of an object that has no list of words."""
    named = {plain_name(name): value for name, value in fields.items()}
    if not asked and any(isinstance(named.get(name), list) for name in WORD_NAMES):
        return None
    names = [plain_name(asked)] if asked else SENTENCE_NAMES
    return next((named[name] for name in names if isinstance(named.get(name), str)), None)


def _find_list(
    fields: dict[str, Any], asked: str | None, usual: Sequence[str], where: str, flag: str
) -> list[Any]:
    lists = {plain_name(name): value for name, value in fields.items() if isinstance(value, list)}
    flat = {name: items for name, items in lists.items() if not any(map(_is_nested, items))}
    for name in [plain_name(asked)] if asked else usual:
        if name in flat:
            return flat[name]
    if len(flat) < len(lists) and len(flat) < 2:  # No choice of fields would give words and tags.
        raise _no_spans_or_tags(where)
    raise UserError(
        f"{where}: no list named {asked or usual[0]!r}. Fill it in, or name yours with --{flag}."
    )


def _is_nested(item: Any) -> bool:
    return isinstance(item, list | dict)


def _no_spans_or_tags(where: str) -> UserError:
    return UserError(
        f"{where}: found neither character spans, as in "
        '{"text": "Ada left", "label": [[0, 3, "PER"]]}, nor a tag for each word, as in '
        '{"tokens": ["Ada", "left"], "tags": ["B-PER", "O"]}.'
    )


def _as_text(item: Any) -> str:
    return "" if item is None else str(item).encode("utf-8", "replace").decode()
