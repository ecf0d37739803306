"""Reads raw text in each format as one stream of paragraphs and document ends, without markup."""

import collections
import dataclasses
import html
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from bert_tf.base import decoding
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import option
from bert_tf.base.workers import batched_by_size
from bert_tf.formats import records
from bert_tf.formats.columns import ID, LABEL, TEXT, Role, find_columns, find_fields
from bert_tf.formats.sources import JSON_SUFFIXES, file_suffix
from bert_tf.formats.table import TableOptions
from bert_tf.tokenization.words import IDEOGRAPHS

_log = get_logger(__name__)

_FORMATS = {
    "paragraphs": "a paragraph a line",
    "wrapped": "hard-wrapped text",
    "wikiextractor": "WikiExtractor output",
    "wikitext": "WikiText",
    "jsonl": "JSON Lines",
    "parquet": "Parquet",
    "table": "a table",
}
_BOUNDARIES = {
    "line": "each line is a document",
    "blank_line": "a blank line ends a document",
    "blank_lines": "two blank lines end a document",
    "file": "each file is a document",
}
LONGEST_LINE = 100_000_000
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 5000, 2_000_000

# Text is a paragraph if it ends with a newline, else part of one. None ends a document.
Stream = Iterator[str | None]
_Lines = Iterable[tuple[int, str]]

_TEXT = TEXT.replace(flag="text_field")
_DOC_START = re.compile(r"\s*<doc\b[^>]*\bid=.*>\s*$")
_WIKITEXT_TITLE = re.compile(r" = [^=].* = $")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
# Scripts without spaces between words: ideographs, their punctuation, kana and full-width forms.
_UNSPACED = re.compile(f"[{IDEOGRAPHS}\u3000-\u30ff\uff00-\uffef]")
_SENTENCE_END = re.compile(r"[.!?…:;。！？；：।؟][\s\"'’”“»«)\]）」』]*$")
_WRAP_WIDTHS = range(30, 161)

_ESCAPE = re.compile(r"&(?:lt|gt|amp|quot|nbsp);")
_ATTRIBUTES = r"""(?:\s+[\w:-]+\s*=\s*(?:"[^"<>]*"|'[^'<>]*'|[^\s"'<>]+)){0,20}\s*"""
# Only tags that MediaWiki knows, since an article may well speak of <stdio.h> or List<T>.
_WITHIN_WORDS = re.compile(
    r"</?(?:abbr|b|bdi|big|cite|code|del|dfn|em|font|i|ins|kbd|mark|q|s|samp|small|span|strike"
    rf"|strong|sub|sup|tt|u|var|wbr){_ATTRIBUTES}/?>"
)
_BETWEEN_WORDS = re.compile(
    r"</?(?:br|poem|nowiki|ref|onlyinclude|includeonly|noinclude)\b[^<>]{0,200}>"
    r"|</?(?:blockquote|categorytree|ce|center|chem|dd|div|dl|dt|gallery|graph|h[1-6]|hiero|hr"
    r"|imagemap|indicator|inputbox|li|mapframe|maplink|math|ol|p|pre|references|score|section"
    rf"|source|syntaxhighlight|table|td|templatestyles|th|timeline|tr|ul){_ATTRIBUTES}/?>"
)
# A terminal's sequences for colours, titles and links (ECMA-48), then controls that are no space.
_CONTROL_CODE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b\(B"
    r"|[\x00-\x08\x0e-\x1b\x7f]"
)
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b\x7f]")  # Much quicker to look for.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions(decoding.EncodingOptions):
    """How raw text is read."""

    language: str = option("en", "The text's language code, such as en, de or zh.")
    input_format: Literal[
        "auto", "paragraphs", "wrapped", "wikiextractor", "wikitext", "jsonl", "parquet", "table"
    ] = option("auto", "The layout of the raw text. auto looks at each file.")
    document_boundary: Literal["auto", "line", "blank_line", "blank_lines", "file"] = option(
        "auto",
        "What ends a document in plain text. auto takes a blank line, or two where one ends each "
        "paragraph.",
    )
    text_field: str = option(
        "text", "The field of JSON Lines, or the column of a table, that holds a document."
    )
    skip_bad_lines: bool = option(
        False, "Leave out and count the lines that have bytes which their encoding cannot read."
    )

    @property
    def language_code(self) -> str:
        """The language without its region: "de-CH" gives "de"."""
        found = re.fullmatch(r"([a-z]{2,3})(?:[-_]\w+)*", self.language.lower())
        if not found:
            raise UserError(f"--language takes a code such as en, de or zh, not {self.language!r}.")
        return found[1]


@dataclasses.dataclass
class Findings:
    """How many files had each layout, and how often something was left out."""

    layouts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    files_with_guessed_boundary: int = 0
    # The title of the document that is being read, and any id and url, in Wikipedia's formats.
    heading: dict[str, str] = dataclasses.field(default_factory=dict)


def read_raw(path: Path, options: ReadOptions, findings: Findings) -> Stream:
    """Yields one file's paragraphs and document ends, in whichever format it has."""
    suffix, read = file_suffix(path), _read_text
    is_auto = options.input_format == "auto"
    if options.input_format == "parquet" or records.is_parquet(path):
        read = _read_parquet
    elif options.input_format == "table" or (is_auto and suffix in (".csv", ".tsv", ".xlsx")):
        read = _read_table
    elif is_auto and suffix in (".html", ".htm"):
        raise _markup_error(path)
    for piece in read(path, options, findings):
        if piece and _CONTROL.search(piece):
            piece, codes = _CONTROL_CODE.subn("", piece)
            findings.left_out["colour codes and control characters"] += codes
        yield piece
    yield None


def _read_text(path: Path, options: ReadOptions, findings: Findings) -> Stream:
    """Reads any of the formats that come in lines. The first lines decide which it is."""

    def skip_or_refuse(message: str) -> None:
        if not options.skip_bad_lines:
            raise UserError(f"{message} --skip_bad_lines leaves such lines out, and counts them.")
        findings.left_out["line(s) with unreadable bytes"] += 1

    advice = "Break it into paragraphs."
    lines = decoding.read_lines(path, options.encoding, advice, LONGEST_LINE, skip_or_refuse)
    first_lines = itertools.islice(lines, _SAMPLE_LINES)
    head = next(batched_by_size(first_lines, _SAMPLE_CHARACTERS, lambda line: len(line[1])), [])
    sample, lines = [line for _, line in head], itertools.chain(head, lines)
    kind: str = options.input_format
    boundary: str = options.document_boundary
    if kind == "auto":
        kind = detect_format(path, sample)
    if kind in ("paragraphs", "wrapped"):
        if boundary == "auto":
            boundary = "blank_lines" if kind == "wrapped" or _is_spaced(sample) else "blank_line"
            findings.files_with_guessed_boundary += 1
        elif boundary == "line":
            kind = "paragraphs"
        findings.layouts[f"{_FORMATS[kind]}; {_BOUNDARIES[boundary]}"] += 1
        yield from _read_plain((line for _, line in lines), kind == "wrapped", boundary)
    else:
        findings.layouts[_FORMATS[kind]] += 1
        if kind == "jsonl":
            yield from _read_json_lines(path, lines, _TEXT.asked(options), findings)
        elif kind == "wikitext":
            yield from _read_wikitext(lines, findings)
        else:
            yield from _read_wikiextractor(path, lines, findings)


def detect_format(path: Path, sample: list[str]) -> str:
    """Tells a file's format from its name and its first lines."""
    first = next((line for line in sample if line.strip()), "")
    suffix = file_suffix(path)
    if _DOC_START.match(first[:2000]):
        return "wikiextractor"
    if suffix in JSON_SUFFIXES or records.starts_object(first):
        return "jsonl"
    if _WIKITEXT_TITLE.match(first[:2000]):
        return "wikitext"
    if suffix == ".xml":
        raise _markup_error(path)
    return "wrapped" if _is_hard_wrapped(sample) else "paragraphs"


def _markup_error(path: Path) -> UserError:
    return UserError(
        f"{path} is markup, whose tags would be learnt. Save its text alone, or give "
        "--input_format=paragraphs to read it as it is."
    )


def _read_plain(lines: Iterable[str], wrapped: bool, boundary: str) -> Stream:
    ending_blanks = {"blank_line": 1, "blank_lines": 2}.get(boundary)
    before, blanks = "", 0
    for line in map(str.strip, lines):
        blanks = 0 if line else blanks + 1
        if not wrapped:
            yield line + "\n"
        elif line:
            is_unspaced = _UNSPACED.match(before[-1:]) and _UNSPACED.match(line[0])
            yield line if is_unspaced or before.endswith("\xad") else f" {line}"
        else:
            yield "\n"
        if boundary == "line" or blanks == ending_blanks:
            yield None
        before = line
    yield "\n"


def _read_wikiextractor(path: Path, lines: _Lines, findings: Findings) -> Stream:
    title, opened_at = None, None
    for number, line in lines:
        if line.lstrip().startswith("<doc") and _DOC_START.match(line[:2000]):
            found = re.search(r'title="(.*)"', line)
            title, opened_at = found and html.unescape(found[1]).strip(), number
            findings.heading = dict(re.findall(r'\b(id|url)="(.*?)"', line), title=title or "")
            yield None
        elif line.strip() == "</doc>":
            title, opened_at, findings.heading = None, None, {}
            yield None
        elif line.strip():
            if title and html.unescape(line).strip() == title:
                findings.left_out["title lines"] += 1
            else:
                yield _without_wiki_tags(line, findings) + "\n"
            title = None
    if opened_at:
        _log.warning("%s, line %d: this <doc> never ends. Is the file cut short?", path, opened_at)


def _read_wikitext(lines: _Lines, findings: Findings) -> Stream:
    after_blank = True
    for _, line in lines:
        if after_blank and _WIKITEXT_TITLE.match(line):
            findings.left_out["title lines"] += 1
            findings.heading = {"title": line.strip(" =")}
            yield None
        else:
            yield line + "\n"
        after_blank = not line.strip()


def _read_json_lines(path: Path, lines: _Lines, role: Role, findings: Findings) -> Stream:
    for number, line in lines:
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        record = records.json_line(line, where, "For plain text give --input_format=paragraphs.")
        text = _text_of(record, role, where)
        if "revid" in record:  # From WikiExtractor's --json.
            text = _without_wiki_tags(text, findings)
        yield from _read_document(text, findings)


def _read_parquet(path: Path, options: ReadOptions, findings: Findings) -> Stream:
    findings.layouts[_FORMATS["parquet"]] += 1
    role = _TEXT.asked(options)
    [fields] = find_fields(dict.fromkeys(records.parquet_outline(path)[0]), [role], str(path))
    for number, record in enumerate(records.parquet_records(path, list(fields)), 1):
        yield from _read_document(_text_of(record, role, f"{path}, row {number}"), findings)


def _read_table(path: Path, options: ReadOptions, findings: Findings) -> Stream:
    findings.layouts[_FORMATS["table"]] += 1
    roles = [_TEXT.asked(options) if "text_field" in options.given else _TEXT, LABEL.optional, ID]
    table = records.read_table(path, TableOptions(encoding=options.encoding), False, roles)
    for text in table.texts(find_columns(table, roles)[0]):
        yield from _read_document(text, findings)


def _read_document(text: str, findings: Findings) -> Stream:
    if not text.isascii():
        text, halves = _HALF_CHARACTER.subn("", text)
        findings.left_out["halves of characters (lone surrogates)"] += halves
    findings.left_out["records without text"] += not text.strip()
    text_lines = re.split(r"\r\n|\r|\n", text)
    yield from _read_plain(text_lines, _is_hard_wrapped(text_lines[:200]), "file")
    yield None


def _text_of(record: dict[str, Any], role: Role, where: str) -> str:
    """Returns a record's text. The items of a list, and several fields, become its paragraphs."""
    paragraphs = []
    for field in find_fields(record, [role], where)[0]:
        value = record[field]
        for text in value if isinstance(value, list) else ["" if value is None else value]:
            if not isinstance(text, str):
                raise UserError(
                    f"{where}: {field!r} holds no text but {value!r:.30}. Check --text_field."
                )
            paragraphs.append(text)
    return "\n".join(paragraphs)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _is_hard_wrapped(lines: Sequence[str]) -> bool:
    """Tells whether the lines run up to one margin, and mostly stop in mid-sentence."""
    filled = [line for line in lines if line.strip()]
    pairs = [
        (a.rstrip(), b.strip()) for a, b in itertools.pairwise(lines) if a.strip() and b.strip()
    ]
    unfinished = [(a, b) for a, b in pairs if not _SENTENCE_END.search(a[-10:])]
    if 2 * len(unfinished) < len(pairs) or 5 * len(pairs) < len(filled) or not pairs:
        return False
    widths = sorted(_width(line[:1000].rstrip()) for line in filled)
    margin = widths[len(widths) * 95 // 100]
    if margin not in _WRAP_WIDTHS:
        return False
    full = sum(_width(a[:1000] + b.split()[0][:20]) >= 0.8 * margin for a, b in pairs)
    # Titles and posts of like length fill their lines too, but each starts with a capital.
    going_on = sum(not b[0].isupper() for _, b in unfinished)
    return full >= 0.7 * len(pairs) and (4 * going_on >= len(unfinished) or len(pairs) < 3)


def _is_spaced(lines: Sequence[str]) -> bool:
    """Tells whether a blank line follows each paragraph, as when every line end is doubled."""
    shape = "".join("x" if line.strip() else " " for line in lines).strip()
    return "x  " in shape and "x x" in shape and "xx" not in shape


def _without_wiki_tags(text: str, findings: Findings) -> str:
    """Unescapes WikiExtractor's text, and removes the tags that it left."""
    text = _ESCAPE.sub(lambda escape: html.unescape(escape[0]), text)
    text, within = _WITHIN_WORDS.subn("", text)
    text, between = _BETWEEN_WORDS.subn(" ", text)
    findings.left_out["wiki tags"] += within + between
    return text
