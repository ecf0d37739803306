"""Reads words with tags: CoNLL columns, CoNLL-U, JSON Lines, and rows in memory."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bert_tf.data.examples import Examples
from bert_tf.data.rows import Rows, Source, place
from bert_tf.data.tables.columns import ColumnNames
from bert_tf.data.tables.reading import is_json, json_objects, read_all_lines
from bert_tf.data.tables.table import Row, count_words, plain_name, usual_width
from bert_tf.errors import UserError
from bert_tf.logs import get_logger
from bert_tf.tasks.tag import schemes

_log = get_logger(__name__)

_CONLLU_NAMES = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_WORD_NAMES = ("tokens", "words", "token", "word", "form", "wort")
_TAG_NAMES = ("tags", "labels", "nertags", "tag", "label", "ner", "upos", "postags", "pos")
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's contractions and empty nodes.


@dataclasses.dataclass(frozen=True)
class Sentence:
    """`tags` is empty for words that are to be tagged. `lines` has each word's.

    A loaded model may get `running_text` in place of `words`, and gets no `document`.
    """

    words: list[str]
    tags: list[str] = dataclasses.field(default_factory=list)
    lines: list[int] = dataclasses.field(default_factory=list)
    document: int | None = None
    running_text: str | None = None


def distinct_tags(sentences: Iterable[Sentence]) -> set[str]:
    return {tag for sentence in sentences for tag in sentence.tags}


def read_tagged(
    source: Source, options: ColumnNames, labelled: bool, encoding: str | None = None
) -> Examples[Sentence]:
    """Tags that mark spans come back as IOB2."""
    sentences = list(_read_sentences(source, options, labelled, encoding))
    words, tags = sum(len(sentence.words) for sentence in sentences), distinct_tags(sentences)
    if not words:
        raise UserError(f"{source} has no words.")
    _log.info("%s: %s sentences, %s words.", source, f"{len(sentences):,}", f"{words:,}")
    if sum(count_words(word) for each in sentences for word in each.words) > 5 * words:
        _log.warning("The words in %s are as long as sentences. Each gets only one tag.", source)
    if labelled and all(map(str.isdecimal, tags)):
        _log.warning(
            "%s has numbers for tags. Entities need names like B-PER for their F1.", source
        )
    spans = schemes.marks_spans(tags)
    for sentence in sentences:
        for tag, line in zip(sentence.tags, sentence.lines, strict=False):
            if not tag or (spans and not schemes.is_span_tag(tag)):
                problem = f"{tag[:40]!r} is not O or like B-PER" if tag else "is missing"
                raise UserError(f"{place(source, line)}: the tag {problem}. Mend it.")
        if spans:
            sentence.tags[:] = schemes.to_iob2(sentence.tags)
    return Examples(source, sentences)


def _read_sentences(
    source: Source, options: ColumnNames, labelled: bool, encoding: str | None
) -> Iterator[Sentence]:
    if isinstance(source, Rows):
        return _read_objects(source, enumerate(source.records), options, labelled)
    lines = read_all_lines(source, encoding)
    if is_json(source, lines):
        return _read_objects(source, json_objects(source, lines), options, labelled)
    return _read_columns(source, lines, options, labelled)


def _read_objects(
    source: Source,
    objects: Iterable[tuple[int, dict[str, Any]]],
    options: ColumnNames,
    labelled: bool,
) -> Iterator[Sentence]:
    """A sentence an object. Those with the same `document` follow one another in one text."""
    by_document = itertools.groupby(objects, lambda found: found[1].get("document"))
    for document, (_, group) in enumerate(by_document):
        for line, fields in group:
            where = place(source, line)
            words = _find_list(fields, options.text_column, _WORD_NAMES, where, "text_column")
            if isinstance(source, Rows) and None in words:
                raise UserError(f"{where}: word {words.index(None)} has no value. Fill it in.")
            tags = []
            if labelled:
                tags = _find_list(fields, options.label_column, _TAG_NAMES, where, "label_column")
                if len(tags) != len(words):
                    raise UserError(f"{where}: {len(words)} words, but {len(tags)} tags.")
            tags = [_as_text(tag).strip() for tag in tags]
            yield Sentence(list(map(_as_text, words)), tags, [line] * len(words), document)


def _find_list(
    fields: dict[str, Any], asked: str | None, usual: Sequence[str], where: str, flag: str
) -> list[Any]:
    lists = {plain_name(name): value for name, value in fields.items() if isinstance(value, list)}
    for name in [plain_name(asked)] if asked else usual:
        if name in lists:
            return lists[name]
    raise UserError(
        f"{where}: no list named {asked or usual[0]!r}. Fill it in, or name yours with --{flag}."
    )


def _as_text(item: Any) -> str:
    return "" if item is None else str(item).encode("utf-8", "replace").decode()


def _read_columns(
    path: Path, lines: Sequence[str], options: ColumnNames, labelled: bool
) -> Iterator[Sentence]:
    rows = _split_lines(lines)
    certain = [row for row in rows if row.cells and not row.cells[0].startswith(("#", "-DOCSTART"))]
    if not certain:
        raise UserError(f"{path} has no words.")
    width, names = usual_width(certain), []
    first = [plain_name(cell) for cell in certain[0].cells]
    if set(first) & set(_WORD_NAMES) and set(first) & set(_TAG_NAMES):
        names = first
        rows.remove(certain.pop(0))
        _log.info("%s: the first line is a header.", path)
    numbered = width > 1 and _is_numbered(certain)
    if numbered and width == len(_CONLLU_NAMES) and not names:
        names = list(_CONLLU_NAMES)
    well_formed = [row for row in certain if len(row.cells) == width]
    word_column = _column(path, options.text_column, names, _WORD_NAMES, width, "text_column")
    word_column = int(numbered) if word_column is None else word_column
    tag_column = None
    if labelled:
        tag_column = _column(path, options.label_column, names, _TAG_NAMES, width, "label_column")
        if tag_column is None:
            tag_column = _usual_tag_column(path, well_formed, word_column, width)
        sample = ", ".join(list(dict.fromkeys(row.cells[tag_column] for row in well_formed))[:5])
        _log.info("%s: words in column %d, tags in %d (%s).", path, word_column, tag_column, sample)
    elif width > 2 and not numbered and not names:
        _refuse_running_text(path, certain)

    last_cells = {"#", *(row.cells[-1] for row in well_formed)}

    def is_comment(row: Row) -> bool:
        """A "#" or a hashtag is a word if its line has a word's fields."""
        last = row.cells[-1]
        like_a_word = row.cells[0] != "#" or last in last_cells or schemes.is_span_tag(last)
        return row.cells[0].startswith("#") and (
            numbered or len(row.cells) != width or not like_a_word
        )

    document = comments = 0
    for _, block in itertools.groupby(rows, lambda row: bool(row.cells)):
        words: list[Row] = []
        for row in (row for row in block if row.cells):
            if row.cells[0] == "-DOCSTART-" or (not words and is_comment(row)):
                document += bool(re.match(r"-DOCSTART-|#\s*newdoc", " ".join(row.cells)))
                comments += row.cells[0].startswith("#")
            elif len(row.cells) != width:
                raise UserError(
                    f"{path}, line {row.line}: {len(row.cells)} field(s), but most lines have "
                    f"{width}. Write a word a line, and a blank line after each sentence."
                )
            elif not (numbered and _NOT_A_WORD.fullmatch(row.cells[0])):
                words.append(row)
        if words:
            tags = [] if tag_column is None else [row.cells[tag_column] for row in words]
            texts = [row.cells[word_column] for row in words]
            yield Sentence(texts, tags, [row.line for row in words], document)
    if comments:
        _log.info("%s: passing over %d comment line(s).", path, comments)


def _refuse_running_text(path: Path, rows: Sequence[Row]) -> None:
    """A sentence a line would pass for its first word and some columns."""
    one_block = rows[-1].line - rows[0].line < len(rows)
    if one_block and not all(schemes.is_span_tag(row.cells[-1]) for row in rows):
        raise UserError(
            f"{path} looks like running text. Write a word a line, and a blank line after each "
            "sentence."
        )


def _split_lines(lines: Sequence[str]) -> list[Row]:
    """Only tabs and plain spaces separate fields: a word may be any other blank."""
    stripped = [line.rstrip(" \t\n") for line in lines]
    filled = [line for line in stripped if line and not line.startswith("#")]
    tabbed = 2 * sum("\t" in line for line in filled) > len(filled)

    def cells(line: str) -> list[str]:
        if tabbed and "\t" in line:
            return [_unquote(cell.strip(" ")) for cell in line.split("\t")]
        return re.findall(r"[^ \t]+", line)

    return [Row(number, cells(line)) for number, line in enumerate(stripped, 1)]


def _unquote(cell: str) -> str:
    """A spreadsheet writes the word " as four of them."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]*"")+[^"]*"', cell) else cell


def _is_numbered(rows: Sequence[Row]) -> bool:
    """Whether the first column counts the words of each sentence."""
    firsts = [row.cells[0] for row in rows if not _NOT_A_WORD.fullmatch(row.cells[0])]
    return all(map(str.isdecimal, firsts)) and firsts[:1] in (["0"], ["1"])


def _column(
    path: Path, asked: str | None, names: list[str], usual: Sequence[str], width: int, flag: str
) -> int | None:
    if asked is None:
        return next((names.index(name) for name in usual if name in names), None)
    if plain_name(asked) in names:
        return names.index(plain_name(asked))
    if asked.isdecimal() and int(asked) < width:
        return int(asked)
    choices = ", ".join([f"0 to {width - 1}", *names])
    raise UserError(f"--{flag}: {path} has no column {asked!r}, but {choices}.")


def _usual_tag_column(path: Path, rows: Sequence[Row], word_column: int, width: int) -> int:
    """CoNLL's tasks put it last. Numbered files, like GermEval's, put outer spans first."""
    if word_column == width - 1:
        raise UserError(f"{path} has no column of tags after the words. Check --label_column.")
    marking = [
        column
        for column in range(word_column + 1, width)
        if schemes.marks_spans({row.cells[column] for row in rows})
    ]
    return marking[0] if marking and word_column else width - 1
