"""Reads sentences from lines of fields: CoNLL's columns, CoNLL-U, CSV and TSV.

A line holds a word, or a whole sentence beside its tags. Text to tag may also be running text.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from more_itertools import split_at

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.formats.columns import ColumnResolver, Role
from bert_tf.formats.delimited import (
    MOST_TITLE_ROWS,
    QUOTED_CELL,
    split_lines,
    unquoted,
    usual_width,
)
from bert_tf.formats.sentences import Sentence
from bert_tf.formats.spans import OUTSIDE, has_prefixes, is_span_tag, marks_spans, spans_of_tags
from bert_tf.formats.table import Row, Table, is_number, plain_name
from bert_tf.tokenization.words import IDEOGRAPHS

_log = get_logger(__name__)

_WORD_NAMES, _SENTENCE_NAMES = "tokens?|words?|form|wort", "text|sentence|satz"
_TAG_NAMES = ("tags?|labels?|ner(tags?)?|entity", "upos", "pos(tags)?")
_SENTENCE_ID_NAMES = "(sentence|sent|satz)(id|idx|index|no|nr|num|number)?"
WORDS = Role("the words", "text", "text_column", (_WORD_NAMES, "text", _SENTENCE_NAMES))
TAGS = Role("the tags", "label", "label_column", _TAG_NAMES)
_SENTENCE_ID = Role("the sentence's id", "id", None, (_SENTENCE_ID_NAMES,), is_required=False)

_CONLLU_NAMES = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's contractions and empty nodes.
_NO_TAG = {OUTSIDE, "_", "-", ""}
_NOUN_CHUNKS = {"NP", "NC"}
_UNSPACED = f"[{IDEOGRAPHS}\u3041-\u3096]"  # With hiragana. Long words are in katakana.
_UNSPACED_SENTENCE = re.compile(f"{_UNSPACED}{{5}}|{_UNSPACED}[，。！？]")
_UNMISTAKABLE_TAG = re.compile(r"O|[BI][-_][A-Z].*")
_SENTENCE_END = re.compile(r"[.!?…][\"'”“’»)]*$")


class _Layout(NamedTuple):
    """A file's columns. It is `numbered` if the first one counts words or sentences."""

    width: int
    numbered: bool
    sentence_ids: int | None
    words: int
    tags: int | None
    has_whole_sentences: bool


def read_conll(path: Path, lines: Sequence[str], roles: Sequence[Role]) -> Iterator[Sentence]:
    """Reads the `roles`, which are `WORDS` and, in a labelled file, `TAGS`."""
    labelled = len(roles) > 1
    rows, spaced = _split_fields(path, lines, labelled)
    top = next((n for n, row in enumerate(rows[:MOST_TITLE_ROWS]) if row.filled > 1), 0)
    if top and labelled and not spaced and _is_header(rows[top].cells, needs_tags=True):
        _log.info("%s: passing over %d line(s) above the header.", path, top)
        rows = rows[top:]
    certain = [row for row in rows if row.cells and not row.cells[0].startswith(("#", "-DOCSTART"))]
    names = _header(certain, labelled or spaced)
    if certain and spaced and not labelled and roles[0].given is None:
        may_be_prose = len(names) != usual_width(certain) or len(certain) == 1
        if may_be_prose and _is_running_text(path, certain):
            _log.info("%s: running text, a sentence a line.", path)
            documents = enumerate(split_at(lines, str.isspace))  # A blank line ends one.
            texts = ((n, line.removesuffix("\n")) for n, each in documents for line in each)
            return (Sentence([], document=n, running_text=text) for n, text in texts)
    if names:
        rows.remove(certain.pop(0))
        _log.info("%s: the first line is a header.", path)
    if not certain:
        raise UserError(f"{path} has no words.")
    width = len(names) if names and not spaced and ".csv" in path.suffixes else usual_width(certain)
    if not (well_formed := [row for row in certain if len(row.cells) == width]):
        raise _wrong_width(path, certain[0], width)
    layout = _find_layout(path, well_formed, names, roles)
    if layout.has_whole_sentences:
        return (_whole_sentence(path, row, layout) for row in rows if row.cells)
    if layout.sentence_ids is not None and _named_sentence_ids(names) is not None:
        # Blank lines then mean nothing: Python's csv writes one after each row on Windows.
        rows = [row for row in rows if row.cells]
    return _word_a_line(path, rows, layout, {row.cells[-1] for row in well_formed})


def _whole_sentence(path: Path, row: Row, layout: _Layout) -> Sentence:
    if len(row.cells) != layout.width:
        raise _wrong_width(path, row, layout.width)
    text = row.cells[layout.words]
    if layout.tags is None:
        return Sentence([], document=0, running_text=text)
    if re.match(r"""\[['"].*['"]\]$""", row.cells[layout.tags], re.DOTALL):
        raise UserError(
            f"{path}, line {row.line}: lists in a table's cells are not read. Save the table as "
            "JSON Lines, or separate the words and the tags by spaces alone."
        )
    words, tags = _items(text), _items(row.cells[layout.tags])
    if len(words) != len(tags) == len(text) and re.search(_UNSPACED, text):
        words = list(text)
    if len(words) != len(tags):
        raise UserError(
            f"{path}, line {row.line}: {len(words)} words, but {len(tags)} tags. Put a space "
            "between all words, punctuation marks among them."
        )
    return Sentence(words, tags, [row.line] * len(words), document=0)


def _word_a_line(
    path: Path, rows: Sequence[Row], layout: _Layout, last_cells: set[str]
) -> Iterator[Sentence]:
    """Yields the sentences that blank lines, or changes of their id, separate."""

    def is_comment(cells: list[str]) -> bool:
        # A "#" or a hashtag is a word if its line has a word's fields.
        is_tag = cells[-1] == "#" or cells[-1] in last_cells or is_span_tag(cells[-1])
        is_word = len(cells) == layout.width and (cells[0] != "#" or is_tag)
        return cells[0].startswith("#") and (layout.numbered or not is_word)

    counts_words = layout.numbered and layout.sentence_ids != 0
    document = comments = 0
    for _, block in itertools.groupby(rows, lambda row: bool(row.cells)):
        words: list[Row] = []
        for row in (row for row in block if row.cells):
            if row.cells[0] == "-DOCSTART-" or (not words and is_comment(row.cells)):
                document += bool(re.match(r"-DOCSTART-|#\s*newdoc", " ".join(row.cells)))
                comments += row.cells[0].startswith("#")
            elif len(row.cells) != layout.width:
                advice = "Write a word a line, and a blank line after each sentence."
                raise _wrong_width(path, row, layout.width, advice)
            elif not (counts_words and _NOT_A_WORD.fullmatch(row.cells[0])):
                words.append(row)
        for sentence in _by_sentence_id(words, layout.sentence_ids):
            tags = [] if layout.tags is None else [row.cells[layout.tags] for row in sentence]
            texts = [row.cells[layout.words] for row in sentence]
            yield Sentence(texts, tags, [row.line for row in sentence], document)
    if comments:
        _log.info("%s: passing over %d comment line(s).", path, comments)


def _by_sentence_id(words: Sequence[Row], column: int | None) -> list[list[Row]]:
    """Groups words by their sentence's id, which some files have only beside its first word."""
    stated = ("" if column is None else row.cells[column].strip() for row in words)
    ids: Iterable[str] = itertools.accumulate(stated, lambda earlier, own: own or earlier)
    groups = itertools.groupby(zip(ids, words, strict=True), lambda pair: pair[0])
    return [[row for _, row in sentence] for _, sentence in groups]


def _wrong_width(path: Path, row: Row, width: int, advice: str = "Mend the line.") -> UserError:
    return UserError(
        f"{path}, line {row.line}: {len(row.cells)} field(s), but the file has {width}. {advice}"
    )


# Splitting lines into fields. Unlike a table's cell, a word may be a quote, a comma or a space.


def _split_fields(path: Path, lines: Sequence[str], labelled: bool) -> tuple[list[Row], bool]:
    """Each line's row, and whether spaces separate its fields."""
    stripped = [line.rstrip(" \t\n") for line in lines]
    filled = [line for line in stripped if line and not line.startswith("#")]
    if 2 * sum("\t" in line for line in filled) > len(filled):
        cells = (_at_tabs(line) if "\t" in line else _items(line) for line in stripped)
        return list(itertools.starmap(Row, enumerate(cells, 1))), False
    if filled and (separator := _csv_separator(path, filled, labelled)):
        rows, broken_line = split_lines(lines, separator, '"', skips_spaces=False)
        if broken_line:
            raise UserError(
                f"{path}, line {broken_line}: not valid CSV: a field opens with a quote and does "
                'not end with it. Write the word " as """", or separate the fields with tabs.'
            )
        return [Row(row.line, _trimmed(row.cells) if row.filled else []) for row in rows], False
    rows = [Row(number, _items(line)) for number, line in enumerate(stripped, 1)]
    # With a character a line, a space is a word: its line starts blank and lacks one field.
    width = usual_width(rows)
    tags = {row.cells[-1] for row in rows if len(row.cells) == width}
    for row, line in zip(rows, stripped, strict=True):
        lacks_its_word = line.startswith(" ") and len(row.cells) == width - 1
        if lacks_its_word and (row.cells[-1] in tags or is_span_tag(row.cells[-1])):
            row.cells.insert(0, " ")
    return rows, True


def _csv_separator(path: Path, lines: Sequence[str], labelled: bool) -> str | None:
    """The separator, if a header or the tags show that the lines are CSV."""
    for separator in ",;|":
        if separator in lines[0] and _is_header(lines[0].split(separator), labelled):
            return separator
        lasts = [line.rpartition(separator)[2] for line in lines if separator in line]
        if 2 * len(lasts) > len(lines):
            tags = {tag for last in lasts[1:] or lasts for tag in last.strip('"').split()}
            if (labelled and _mostly(" " not in line for line in lines)) or has_prefixes(tags):
                return separator
    is_one_column = ".csv" in path.suffixes and _is_header(lines[:1], labelled)
    return "," if is_one_column else None


def _at_tabs(line: str) -> list[str]:
    """Splits a line at tabs. A spreadsheet writes the word " as four, and may quote every cell."""
    cells = _trimmed(line.split("\t"))
    if '"' not in line:
        return cells
    all_quoted = all(QUOTED_CELL.fullmatch(cell) for cell in cells if cell.strip(" "))
    return _trimmed([unquoted(c) if all_quoted or '""' in c[1:-1] else c for c in cells])


def _trimmed(cells: list[str]) -> list[str]:
    """The cells without spaces round them. A space may be a word, but never a tag."""
    return [cell.strip(" ") or cell[:1] for cell in cells[:-1]] + [cells[-1].strip(" ")]


def _items(text: str) -> list[str]:
    """Splits at spaces, tabs and line ends. Any other blank may be a word."""
    return re.findall(r"[^ \t\n]+", text)


# Telling what the lines hold.


def _header(rows: Sequence[Row], needs_tags: bool) -> list[str]:
    """The plain names in the first row, if that is a header."""
    if not rows or not _is_header(rows[0].cells, needs_tags):
        return []
    names = [plain_name(cell) for cell in rows[0].cells]
    below = [row for row in rows[1:] if len(row.cells) >= len(names)]
    over_texts = any(_holds_sentences(below, n) for n in range(len(names)))
    # Without another name beside it, "text" may be the first word.
    return names if over_texts or _is_header(names, needs_tags=True) else []


def _is_header(cells: Sequence[str], needs_tags: bool) -> bool:
    def has(*patterns: str) -> bool:
        return any(re.fullmatch("|".join(patterns), plain_name(cell)) for cell in cells)

    if has(*WORDS.names) and has(*TAGS.names):
        return True
    names_the_words = has(_WORD_NAMES) and has(_SENTENCE_ID_NAMES)
    names_a_text = not needs_tags and has(_SENTENCE_NAMES)
    return (names_the_words or names_a_text) and all(len(cell.split()) <= 2 for cell in cells)


def _is_running_text(path: Path, rows: Sequence[Row]) -> bool:
    """Whether lines without a header, split at spaces, are sentences and not a word's fields."""
    width = usual_width(rows)
    if width > 1 and len(rows) > 1 and _counts_its_words(rows):
        return False
    if _mostly(_UNSPACED_SENTENCE.search(row.cells[0][:40]) for row in rows):
        return True
    is_even = sum(len(row.cells) == width for row in rows) > 0.8 * len(rows)
    if (is_even and width == 1) or _mostly(_UNMISTAKABLE_TAG.fullmatch(r.cells[-1]) for r in rows):
        return False
    if _mostly(len(row.cells) > 1 and _SENTENCE_END.search(row.cells[-1]) for row in rows):
        return True
    ends_in_tags = _mostly(row.cells[-1].isupper() and not row.cells[0].isupper() for row in rows)
    if not ends_in_tags and (not is_even or len(rows) == 1):
        return True
    blocks = 1 + sum(b.line - a.line > 1 for a, b in itertools.pairwise(rows))
    if 1 < blocks < len(rows) or (ends_in_tags and width == 2 and len(rows) > 1):
        return False
    raise UserError(
        f"{path} may be running text, or a word and other fields a line. For running text, write "
        '{"text": ...} a line. For the words in the first column, give --text_column=0.'
    )


def _find_layout(path: Path, rows: list[Row], names: list[str], roles: Sequence[Role]) -> _Layout:
    """Finds the columns by flags and names, or else in the places that CoNLL's layouts have."""
    width = len(rows[0].cells)
    ids = _sentence_id_column(rows, names) if width > len(roles) else None
    numbered = width > 1 and (ids == 0 or _counts_its_words(rows))
    if numbered and width == len(_CONLLU_NAMES) and not names:
        names, ids = _CONLLU_NAMES, None
    table = Table(path, (names + [""] * width)[:width] if names else None, rows)
    resolver = ColumnResolver(table, [*roles, _SENTENCE_ID])
    if names:
        resolver.fill_by_content("label")
        resolver.check_complete()
    found = [resolver.found[role] for role in roles]
    if any(len(columns) > 1 for columns in found):
        raise UserError("For tagging, --text_column and --label_column take one column each.")
    words, *named_tags = (columns[0] if columns else None for columns in found)
    if words is None:
        has_line_ids = width > 1 and _holds_sentences(rows, 1) and _starts_with_ids(rows)
        words = 1 if numbered or has_line_ids else 0
    ids = None if ids == words else ids
    if not named_tags:
        return _Layout(width, numbered, ids, words, None, _holds_sentences(rows, words))
    if (tags := named_tags[0]) is None:
        tags = _usual_tag_column(table, words, numbered)
    elif not roles[1].given:  # A name may have found parts of speech, beside a column of entities.
        spans = [n for n in range(width) if n != words and has_prefixes(set(table.column(n)))]
        if spans and tags not in spans:
            raise _doubt(table, map(table.title, (tags, spans[0])))
    sample = ", ".join(list(dict.fromkeys(row.cells[tags][:20] for row in rows))[:5])
    _log.info("%s: words in column %d, tags in %d (%s).", path, words, tags, sample)
    return _Layout(width, numbered, ids, words, tags, _holds_tags_of(rows, tags, words))


def _usual_tag_column(table: Table, words: int, numbered: bool) -> int:
    """The tags' column. CoNLL's tasks put it last, but numbered files have more after it."""
    if not (later := range(words + 1, table.width)):
        raise UserError(
            f"{table.source} has no column of tags after the words. Write a word and its tag a "
            "line, or name the columns with --text_column and --label_column."
        )
    for column in reversed(later):
        if _holds_tags_of(table.rows, column, words):
            return column
    tags = {column: table.column(column) for column in later}
    filled = [column for column in later if set(tags[column]) - _NO_TAG]
    if not (spans := [column for column in filled if marks_spans(set(tags[column]))]):
        return (filled or later)[-1]
    entities = [column for column in spans if not _labels(tags[column]) & _NOUN_CHUNKS]
    first, *others = entities or spans
    has_inner_levels = others and all(_is_inner_level(tags[n], tags[first]) for n in others)
    if has_inner_levels or (numbered and len(entities) == 1):
        return first
    last = [column for column in filled if not all(map(is_number, tags[column]))][-1]
    # Chunks before a column of O alone may be from a file that happens to have no entity.
    may_lack_entities = not entities and set(tags[later[-1]]) == {OUTSIDE}
    if last in (entities or spans) and not (numbered and others) and not may_lack_entities:
        return last
    columns = sorted({*spans, later[-1] if may_lack_entities else last})
    shown = (f"{column} ({name_some(list(dict.fromkeys(tags[column])), 3)})" for column in columns)
    raise _doubt(table, shown)


def _doubt(table: Table, columns: Iterable[str]) -> UserError:
    found = f"the tags may be in column {' or '.join(columns)}"
    return UserError(f"{table.source}: {found}. Choose with --label_column.")


def _labels(tags: Sequence[str]) -> set[str]:
    return {span.label for span in spans_of_tags(tags)} - _NO_TAG


def _is_inner_level(inner: Sequence[str], outer: Sequence[str]) -> bool:
    """Whether a column has a few entities that lie within those of another, as in GermEval."""
    marked = [above for tag, above in zip(inner, outer, strict=True) if tag not in _NO_TAG]
    within, outer_count = (sum(tag not in _NO_TAG for tag in each) for each in (marked, outer))
    # Chunks hold the entities too, but they cover most words and have labels of their own.
    is_alike = 2 * outer_count < len(outer) or bool(_labels(inner) & _labels(outer))
    return is_alike and within >= 0.9 * len(marked) and 2 * len(marked) <= outer_count


def _sentence_id_column(rows: Sequence[Row], names: Sequence[str]) -> int | None:
    """The column that is named so, or else the first, if it mostly repeats or stays empty."""
    if (named := _named_sentence_ids(names)) is not None:
        return named
    pairs = itertools.pairwise(rows)
    repeats = sum(b.line == a.line + 1 and b.cells[0] in (a.cells[0], "") for a, b in pairs)
    return 0 if 2 * repeats >= len(rows) and _starts_with_ids(rows) else None


def _named_sentence_ids(names: Sequence[str]) -> int | None:
    """The column named for sentences' ids. "sentence" is that only if another has the words."""
    named = [number for number, name in enumerate(names) if re.fullmatch(_SENTENCE_ID_NAMES, name)]
    has_words = any(re.fullmatch(f"{_WORD_NAMES}|text", name) for name in names)
    return named[0] if named and has_words else None


def _starts_with_ids(rows: Sequence[Row]) -> bool:
    return all(re.fullmatch(r"(\S*\d\S*|Sentence: \d+)?", row.cells[0][:100]) for row in rows)


def _counts_its_words(rows: Sequence[Row]) -> bool:
    """Whether the first column numbers the words of each sentence."""
    firsts = [row.cells[0] for row in rows if not _NOT_A_WORD.fullmatch(row.cells[0])]
    return all(map(str.isdecimal, firsts)) and firsts[:1] in (["0"], ["1"])


def _holds_sentences(rows: Sequence[Row], column: int) -> bool:
    cells = [row.cells[column] for row in rows]
    return _mostly(len(_items(cell)) > 1 or _UNSPACED_SENTENCE.search(cell[:40]) for cell in cells)


def _holds_tags_of(rows: Sequence[Row], tag_column: int, text_column: int) -> bool:
    """Whether a cell has the tags of a whole sentence. One word's tag may hold a space too."""
    pairs = ((_items(row.cells[tag_column]), _items(row.cells[text_column])) for row in rows)
    return _mostly(
        len(tags) > 1 and (len(tags) == len(words) or all(map(is_span_tag, tags)))
        for tags, words in pairs
    )


def _mostly(facts: Iterable[object]) -> bool:
    truths = list(map(bool, facts))
    return 2 * sum(truths) > len(truths)
