"""Tells which columns hold the words, their tags and the ids of their sentences."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.formats.columns import Choice, ColumnNames, Role
from bert_tf.formats.sentences import Sentence
from bert_tf.formats.spans import OUTSIDE, find_spans, has_prefixes, is_span_tag, marks_spans
from bert_tf.formats.table import Row, Table, is_number, plain_name, usual_width
from bert_tf.tokenization.words import IDEOGRAPHS

CONLLU_NAMES = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_WORD_NAMES, _SENTENCE_NAMES = "tokens?|words?|form|wort", "text|sentence|satz"
WORDS = Role("the words", "text", "text_column", (_WORD_NAMES, "text", _SENTENCE_NAMES))
TAGS = Role(
    "the tags", "label", "label_column", ("tags?|labels?|ner(tags?)?|entity", "upos", "pos(tags)?")
)
NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's contractions and empty nodes.

_SENTENCE_ID_NAME = "(sentence|sent|satz)(id|idx|index|no|nr|num|number)?"
_NO_TAG = {OUTSIDE, "_", "-", ""}
_NOUN_CHUNKS = {"NP", "NC"}


def is_header(cells: Sequence[str], labelled: bool) -> bool:
    def has(pattern: str) -> bool:
        return any(re.fullmatch(pattern, plain_name(cell)) for cell in cells)

    if has("|".join(WORDS.names)) and has("|".join(TAGS.names)):
        return True
    names_the_words = has(_WORD_NAMES) and has(_SENTENCE_ID_NAME)
    names_a_text = not labelled and has(_SENTENCE_NAMES)
    return (names_the_words or names_a_text) and all(len(c.split()) <= 2 for c in cells)


def counts_its_words(rows: Sequence[Row]) -> bool:
    """Whether the first column counts the words of each sentence."""
    firsts = [row.cells[0] for row in rows if not NOT_A_WORD.fullmatch(row.cells[0])]
    return all(map(str.isdecimal, firsts)) and firsts[:1] in (["0"], ["1"])


def named_sentence_ids(names: Sequence[str]) -> int | None:
    """A column "sentence" has their ids only if another has the words."""
    named = [number for number, name in enumerate(names) if re.fullmatch(_SENTENCE_ID_NAME, name)]
    has_words = any(re.fullmatch(f"{_WORD_NAMES}|text", name) for name in names)
    return named[0] if named and has_words else None


def sentence_id_column(rows: Sequence[Row], names: Sequence[str]) -> int | None:
    """One that is named so, or else the first, if it mostly repeats itself or stays empty."""
    if (named := named_sentence_ids(names)) is not None:
        return named
    repeats = sum(
        row.line == above.line + 1 and row.cells[0] in (above.cells[0], "")
        for above, row in itertools.pairwise(rows)
    )
    return 0 if 2 * repeats >= len(rows) and starts_with_ids(rows) else None


def starts_with_ids(rows: Sequence[Row]) -> bool:
    return all(re.fullmatch(r"(\S*\d\S*|Sentence: \d+)?", row.cells[0][:100]) for row in rows)


def usual_tag_column(path: Path, rows: Sequence[Row], word_column: int, numbered: bool) -> int:
    """CoNLL's tasks put it last. Numbered files have other things after their entities."""
    later = range(word_column + 1, len(rows[0].cells))
    if not later:
        raise UserError(
            f"{path} has no column of tags after the words. Write a word and its tag a line, or "
            "name the columns with --text_column and --label_column."
        )
    tags = {column: [row.cells[column] for row in rows] for column in later}
    filled = [column for column in later if set(tags[column]) - _NO_TAG]
    spans = [column for column in filled if marks_spans(set(tags[column]))]
    if not spans:
        return (filled or later)[-1]
    entities = [column for column in spans if not _kinds(tags[column]) & _NOUN_CHUNKS]
    first, *others = entities or spans
    if others and all(_is_inner_level(tags[other], tags[first]) for other in others):
        return first
    if numbered and len(entities) == 1:
        return first
    last = [column for column in filled if not all(map(is_number, tags[column]))][-1]
    # Chunks before a column of O alone may be from a file that happens to have no entity.
    may_lack_entities = not entities and set(tags[later[-1]]) == {OUTSIDE}
    if last in (entities or spans) and not (numbered and others) and not may_lack_entities:
        return last
    choices = " or ".join(
        f"{column} ({name_some(list(dict.fromkeys(tags[column])), 3)})"
        for column in sorted({*spans, later[-1] if may_lack_entities else last})
    )
    raise UserError(f"{path}: the tags may be in column {choices}. Choose with --label_column.")


def check_for_other_spans(table: Table, words: int, tags: int) -> None:
    """Parts of speech go by a usual name too, but a column of entities beside them may be meant."""
    columns = [number for number in range(table.width) if number != words]
    spans = [number for number in columns if has_prefixes(set(table.column(number)))]
    if spans and tags not in spans:
        raise UserError(
            f"{table.source}: the tags may be in column {table.title(tags)} or "
            f"{table.title(spans[0])}. Choose with --label_column."
        )


def _kinds(tags: Sequence[str]) -> set[str]:
    return {span.kind for span in find_spans(tags)} - _NO_TAG


def _is_inner_level(inner: Sequence[str], outer: Sequence[str]) -> bool:
    """As in GermEval: a few entities that lie within the others."""
    marked = [above for tag, above in zip(inner, outer, strict=True) if tag not in _NO_TAG]
    within, outer_count = (sum(tag not in _NO_TAG for tag in each) for each in (marked, outer))
    # Chunks hold the entities too, but they cover most words and have kinds of their own.
    is_alike = 2 * outer_count < len(outer) or bool(_kinds(inner) & _kinds(outer))
    return is_alike and within >= 0.9 * len(marked) and 2 * len(marked) <= outer_count


# JOINED: Splits the lines of a file of words into fields: at tabs, at spaces, or as CSV.


def split_fields(path: Path, lines: Sequence[str], labelled: bool) -> tuple[list[Row], bool]:
    """Each line's row, and whether spaces separate its fields. A word may be any other blank."""
    stripped = [line.rstrip(" \t\n") for line in lines]
    filled = [line for line in stripped if line and not line.startswith("#")]
    tabbed = 2 * sum("\t" in line for line in filled) > len(filled)
    if filled and not tabbed and (separator := _csv_separator(path, filled, labelled)):
        return _csv_rows(path, lines, separator), False

    def cells(line: str) -> list[str]:
        if tabbed and "\t" in line:
            return _trimmed(_unquoted(line.split("\t")))
        return re.findall(r"[^ \t]+", line)

    rows = [Row(number, cells(line)) for number, line in enumerate(stripped, 1)]
    if not tabbed:
        _restore_spaces(rows, stripped)
    return rows, not tabbed


def _csv_separator(path: Path, lines: Sequence[str], labelled: bool) -> str | None:
    """Words and running text hold commas too, so it takes a header or tags to make a CSV file."""
    first = {separator: lines[0].split(separator) for separator in ",;|"}
    for separator, names in first.items():
        if len(names) > 1 and is_header(names, labelled):
            return separator
        lasts = [line.rpartition(separator)[2] for line in lines if separator in line]
        if 2 * len(lasts) > len(lines):
            unspaced = 2 * sum(" " not in line for line in lines) > len(lines)
            tags = {tag for last in lasts[1:] or lasts for tag in last.strip('"').split()}
            if (labelled and unspaced) or has_prefixes(tags):
                return separator
    is_one_column = ".csv" in path.suffixes and is_header(lines[:1], labelled)
    return "," if is_one_column else None


def _csv_rows(path: Path, lines: Sequence[str], separator: str) -> list[Row]:
    reader, rows, line = csv.reader(lines, delimiter=separator, strict=True), [], 1
    try:
        for cells in reader:
            rows.append(Row(line, _trimmed(cells) if "".join(cells).strip() else []))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f'{path}, line {line}: not valid CSV ({error}). Write the word " as """", or '
            "separate the fields with tabs."
        ) from None
    return rows


def _trimmed(cells: list[str]) -> list[str]:
    """A space may be a word, but never a tag."""
    return [cell.strip(" ") or cell[:1] for cell in cells[:-1]] + [cells[-1].strip(" ")]


def _unquoted(cells: list[str]) -> list[str]:
    """A spreadsheet writes the word " as four of them, and may quote every cell."""
    bare = [cell.strip(" ") for cell in cells]
    all_quoted = all(re.fullmatch(r'"[^"]*(""[^"]*)*"', each) for each in bare if each)
    return [
        each[1:-1].replace('""', '"')
        if all_quoted or re.fullmatch(r'"([^"]*"")+[^"]*"', each)
        else cell
        for cell, each in zip(cells, bare, strict=True)
    ]


def _restore_spaces(rows: Sequence[Row], lines: Sequence[str]) -> None:
    """With a character a line, a space is a word: its line starts blank and lacks one field."""
    width = usual_width(rows)
    tags = {row.cells[-1] for row in rows if len(row.cells) == width}
    for row, line in zip(rows, lines, strict=True):
        lacks_its_word = line.startswith(" ") and len(row.cells) == width - 1
        if lacks_its_word and (row.cells[-1] in tags or is_span_tag(row.cells[-1])):
            row.cells.insert(0, " ")


# JOINED: Recognises and reads files with a sentence a line: as running text, or beside its tags.

_UNSPACED = f"[{IDEOGRAPHS}\u3041-\u3096]"  # With hiragana. Long words are in katakana.
_UNSPACED_SENTENCE = re.compile(f"{_UNSPACED}{{5}}|{_UNSPACED}[，。！？]")
_UNMISTAKABLE_TAG = re.compile(r"O|[BI][-_][A-Z].*")
_SENTENCE_END = re.compile(r"[.!?…][\"'”“’»)]*$")


def is_running_text(path: Path, rows: Sequence[Row]) -> bool:
    """Whether lines without a header, split at spaces, are sentences and not a word's fields."""
    width = usual_width(rows)
    if _mostly(_is_unspaced_sentence(row.cells[0]) for row in rows):
        return True
    is_even = sum(len(row.cells) == width for row in rows) > 0.8 * len(rows)
    if is_even and width == 1:
        return False
    if _mostly(_UNMISTAKABLE_TAG.fullmatch(row.cells[-1]) for row in rows):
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


def read_running_text(lines: Sequence[str]) -> Iterator[Sentence]:
    """A blank line ends a document."""
    document = 0
    for line in lines:
        if line.strip():
            yield Sentence([], document=document, running_text=line.removesuffix("\n"))
        else:
            document += 1


def holds_sentences(rows: Sequence[Row], column: int) -> bool:
    cells = [row.cells[column] for row in rows]
    return _mostly(len(_items(cell)) > 1 or _is_unspaced_sentence(cell) for cell in cells)


def holds_tags_of(rows: Sequence[Row], tag_column: int, text_column: int) -> bool:
    """Whether a cell has the tags of a whole sentence. One word's tag may hold a space too."""
    pairs = ((_items(row.cells[tag_column]), _items(row.cells[text_column])) for row in rows)
    return _mostly(
        len(tags) > 1 and (len(tags) == len(words) or all(map(is_span_tag, tags)))
        for tags, words in pairs
    )


def tagged_sentence(path: Path, row: Row, text_column: int, tag_column: int) -> Sentence:
    text = row.cells[text_column]
    if re.match(r"""\[['"].*['"]\]$""", row.cells[tag_column], re.DOTALL):
        raise UserError(
            f"{path}, line {row.line}: lists in a table's cells are not read. Save the table as "
            "JSON Lines, or separate the words and the tags by spaces alone."
        )
    words, tags = _items(text), _items(row.cells[tag_column])
    if len(words) != len(tags) == len(text) and re.search(_UNSPACED, text):
        words = list(text)
    if len(words) != len(tags):
        raise UserError(
            f"{path}, line {row.line}: {len(words)} words, but {len(tags)} tags. Put a space "
            "between all words, punctuation marks among them."
        )
    return Sentence(words, tags, [row.line] * len(words), document=0)


def _items(cell: str) -> list[str]:
    return re.findall(r"[^ \t\n]+", cell)


def _is_unspaced_sentence(cell: str) -> bool:
    return bool(_UNSPACED_SENTENCE.search(cell[:40]))


def _mostly(facts: Iterable[object]) -> bool:
    truths = list(map(bool, facts))
    return 2 * sum(truths) > len(truths)


# JOINED: Reads sentences from lines of fields: CoNLL columns, CoNLL-U, CSV and TSV.

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class _Layout:
    """The columns. A file is `numbered` if its first column counts words or sentences."""

    width: int
    numbered: bool
    sentence_ids: int | None
    words: int
    tags: int | None
    has_whole_sentences: bool


def read_lines(
    path: Path, lines: Sequence[str], options: ColumnNames, labelled: bool
) -> Iterator[Sentence]:
    rows, spaced = split_fields(path, lines, labelled)
    certain = [row for row in rows if row.cells and not row.cells[0].startswith(("#", "-DOCSTART"))]
    names = _header(certain, labelled, spaced)
    if certain and spaced and not labelled and options.text_column is None:
        is_prose = len(names) != usual_width(certain) or len(certain) == 1
        if is_prose and _is_running_text(path, certain):
            _log.info("%s: running text, a sentence a line.", path)
            return read_running_text(lines)
    if names:
        rows.remove(certain.pop(0))
        _log.info("%s: the first line is a header.", path)
    if not certain:
        raise UserError(f"{path} has no words.")
    width = len(names) if names and not spaced and ".csv" in path.suffixes else usual_width(certain)
    well_formed = [row for row in certain if len(row.cells) == width]
    if not well_formed:
        raise _wrong_width(path, certain[0], width)
    layout = _find_layout(path, well_formed, names, options, labelled)
    if layout.has_whole_sentences:
        return _sentence_a_line(path, rows, layout)
    if layout.sentence_ids is not None and named_sentence_ids(names) is not None:
        # Blank lines then mean nothing: Python's csv writes one after each row on Windows.
        rows = [row for row in rows if row.cells]
    return _word_a_line(path, rows, layout, {row.cells[-1] for row in well_formed})


def _header(rows: Sequence[Row], labelled: bool, spaced: bool) -> list[str]:
    if not rows or not is_header(rows[0].cells, labelled or spaced):
        return []
    names = [plain_name(cell) for cell in rows[0].cells]
    below = [row for row in rows[1:] if len(row.cells) >= len(names)]
    over_texts = any(holds_sentences(below, n) for n in range(len(names)))
    # Without another name beside it, "text" may be the first word.
    return names if over_texts or is_header(names, labelled=True) else []


def _is_running_text(path: Path, rows: Sequence[Row]) -> bool:
    is_numbered = usual_width(rows) > 1 and len(rows) > 1 and counts_its_words(rows)
    return not is_numbered and is_running_text(path, rows)


def _find_layout(
    path: Path, rows: Sequence[Row], names: list[str], options: ColumnNames, labelled: bool
) -> _Layout:
    width = len(rows[0].cells)
    ids = sentence_id_column(rows, names) if width > 1 + labelled else None
    numbered = width > 1 and (ids == 0 or counts_its_words(rows))
    if numbered and width == len(CONLLU_NAMES) and not names:
        names, ids = list(CONLLU_NAMES), None
    header = (names + [""] * width)[:width] if names else None
    table, roles = Table(path, header, list(rows)), (WORDS, TAGS)[: 1 + labelled]
    choice = Choice(table, [role.asked(options) for role in roles])
    if header:  # Without one, the places that CoNLL's layouts have are tried below.
        choice.fill_by_content("label")
        choice.check_complete()
    if any(len(found) > 1 for found in choice.found.values()):
        raise UserError("For tagging, --text_column and --label_column take one column each.")
    words, *named_tags = (found[0] if found else None for found in choice.found.values())
    if words is None:
        texts_follow = width > 1 and holds_sentences(rows, 1)
        words = int(numbered or (texts_follow and starts_with_ids(rows)))
    if ids == words:
        ids = None
    if not labelled:
        whole = holds_sentences(rows, words)
        return _Layout(width, numbered, ids, words, None, whole)
    [tags] = named_tags
    if tags is not None and not options.label_column:
        check_for_other_spans(table, words, tags)
    if tags is None:
        later = range(width - 1, words, -1)
        tags = next((n for n in later if holds_tags_of(rows, n, words)), None)
    if tags is None:
        tags = usual_tag_column(path, rows, words, numbered)
    whole = holds_tags_of(rows, tags, words)
    sample = ", ".join(list(dict.fromkeys(row.cells[tags][:20] for row in rows))[:5])
    _log.info("%s: words in column %d, tags in %d (%s).", path, words, tags, sample)
    return _Layout(width, numbered, ids, words, tags, whole)


def _sentence_a_line(path: Path, rows: Sequence[Row], layout: _Layout) -> Iterator[Sentence]:
    for row in (row for row in rows if row.cells):
        if len(row.cells) != layout.width:
            raise _wrong_width(path, row, layout.width)
        if layout.tags is None:
            yield Sentence([], document=0, running_text=row.cells[layout.words])
        else:
            yield tagged_sentence(path, row, layout.words, layout.tags)


def _word_a_line(
    path: Path, rows: Sequence[Row], layout: _Layout, last_cells: set[str]
) -> Iterator[Sentence]:
    def is_comment(row: Row) -> bool:
        """A "#" or a hashtag is a word if its line has a word's fields."""
        last = row.cells[-1]
        is_tag = last == "#" or last in last_cells or is_span_tag(last)
        return row.cells[0].startswith("#") and (
            layout.numbered
            or len(row.cells) != layout.width
            or (row.cells[0] == "#" and not is_tag)
        )

    counts_words = layout.numbered and layout.sentence_ids != 0
    document = comments = 0
    for _, block in itertools.groupby(rows, lambda row: bool(row.cells)):
        words: list[Row] = []
        for row in (row for row in block if row.cells):
            if row.cells[0] == "-DOCSTART-" or (not words and is_comment(row)):
                document += bool(re.match(r"-DOCSTART-|#\s*newdoc", " ".join(row.cells)))
                comments += row.cells[0].startswith("#")
            elif len(row.cells) != layout.width:
                advice = "Write a word a line, and a blank line after each sentence."
                raise _wrong_width(path, row, layout.width, advice)
            elif not (counts_words and NOT_A_WORD.fullmatch(row.cells[0])):
                words.append(row)
        for sentence in _by_sentence_id(words, layout.sentence_ids):
            tags = [] if layout.tags is None else [row.cells[layout.tags] for row in sentence]
            texts = [row.cells[layout.words] for row in sentence]
            yield Sentence(texts, tags, [row.line for row in sentence], document)
    if comments:
        _log.info("%s: passing over %d comment line(s).", path, comments)


def _by_sentence_id(words: Sequence[Row], column: int | None) -> list[list[Row]]:
    """Some files have the id only beside a sentence's first word."""
    sentences: list[list[Row]] = []
    current = ""
    for row in words:
        own = current if column is None else row.cells[column].strip() or current
        if not sentences or own != current:
            sentences.append([])
        sentences[-1].append(row)
        current = own
    return sentences


def _wrong_width(path: Path, row: Row, width: int, advice: str = "Mend the line.") -> UserError:
    return UserError(
        f"{path}, line {row.line}: {len(row.cells)} field(s), but the file has {width}. {advice}"
    )
