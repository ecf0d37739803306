"""Recognises and reads files with a sentence a line: as running text, or beside its tags."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bert_tf.data.tables.table import Row, usual_width
from bert_tf.errors import UserError
from bert_tf.tasks.tag import schemes
from bert_tf.tasks.tag.sentences import Sentence
from bert_tf.text.words import IDEOGRAPHS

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
        len(tags) > 1 and (len(tags) == len(words) or all(map(schemes.is_span_tag, tags)))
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
