"""Reads raw text in each format as one stream of paragraphs and document ends."""

import collections
import dataclasses
import html
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from bert_tf.corpus import layout
from bert_tf.errors import UserError, name_some
from bert_tf.io import decoding
from bert_tf.logs import get_logger
from bert_tf.options import option

_log = get_logger(__name__)

FORMATS = {
    "paragraphs": "a paragraph a line",
    "wrapped": "hard-wrapped text",
    "wikiextractor": "WikiExtractor output",
    "wikitext": "WikiText",
    "jsonl": "JSON Lines",
}
BOUNDARIES = {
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

_DOC_START = re.compile(r"\s*<doc\b[^>]*\bid=.*>\s*$")
_WIKITEXT_TITLE = re.compile(r" = [^=].* = $")
_WIKI_TAG = re.compile(
    r"</?(?:br|poem|nowiki|ref|onlyinclude|includeonly|noinclude)\b[^<>]{0,200}>"
)
_ESCAPE = re.compile(r"&(?:lt|gt|amp|quot|nbsp);")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions(decoding.EncodingOptions):
    input_format: Literal["auto", "paragraphs", "wrapped", "wikiextractor", "wikitext", "jsonl"] = (
        option("auto", "The layout of the raw text. auto looks at each file.")
    )
    document_boundary: Literal["auto", "line", "blank_line", "blank_lines", "file"] = option(
        "auto",
        "What ends a document in plain text. auto takes a blank line, or two where one ends each "
        "paragraph.",
    )
    text_field: str = option("text", "The field of JSON Lines that holds a document.")


@dataclasses.dataclass
class Findings:
    """How many files had each layout, and how often something was left out."""

    layouts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    left_out: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    files_with_guessed_boundary: int = 0


def read_raw(path: Path, options: ReadOptions, findings: Findings) -> Stream:
    lines = decoding.read_lines(path, options.encoding, "Break it into paragraphs.", LONGEST_LINE)
    head = _take_sample(lines)
    sample, lines = [line for _, line in head], itertools.chain(head, lines)
    kind: str = options.input_format
    boundary: str = options.document_boundary
    if kind == "auto":
        kind = _detect_format(path, sample)
    if kind in ("paragraphs", "wrapped"):
        if boundary == "auto":
            boundary = layout.document_boundary(sample, kind == "wrapped")
            findings.files_with_guessed_boundary += 1
        elif boundary == "line":
            kind = "paragraphs"
        findings.layouts[f"{FORMATS[kind]}; {BOUNDARIES[boundary]}"] += 1
        yield from _read_plain((line for _, line in lines), kind == "wrapped", boundary)
    else:
        findings.layouts[FORMATS[kind]] += 1
        if kind == "jsonl":
            yield from _read_json_lines(path, lines, options.text_field, findings)
        elif kind == "wikitext":
            yield from _read_wikitext(lines, findings)
        else:
            yield from _read_wikiextractor(path, lines, findings)
    yield None


def _take_sample(lines: Iterator[tuple[int, str]]) -> list[tuple[int, str]]:
    head, size = [], 0
    for number, line in lines:
        head.append((number, line))
        size += len(line)
        if len(head) == _SAMPLE_LINES or size > _SAMPLE_CHARACTERS:
            break
    return head


def _detect_format(path: Path, sample: list[str]) -> str:
    first = next((line for line in sample if line.strip()), "")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if _DOC_START.match(first[:2000]):
        return "wikiextractor"
    if suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*\{\s*"[^"]*"\s*:', first):
        return "jsonl"
    if _WIKITEXT_TITLE.match(first[:2000]):
        return "wikitext"
    if suffix in (".csv", ".tsv", ".html", ".htm", ".xml"):
        _log.warning("%s is read as plain text, with any columns or markup in it.", path)
    return "wrapped" if layout.is_hard_wrapped(sample) else "paragraphs"


def _read_plain(lines: Iterable[str], wrapped: bool, boundary: str) -> Stream:
    ending_blanks = {"blank_line": 1, "blank_lines": 2}.get(boundary)
    before, blanks = "", 0
    for line in map(str.strip, lines):
        blanks = 0 if line else blanks + 1
        if not wrapped:
            yield line + "\n"
        elif line:
            yield layout.line_joint(before, line) + line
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
            yield None
        elif line.strip() == "</doc>":
            title, opened_at = None, None
            yield None
        elif line.strip():
            if title and html.unescape(line).strip() == title:
                findings.left_out["title lines"] += 1
            else:
                line, tags = _WIKI_TAG.subn(" ", _ESCAPE.sub(lambda m: html.unescape(m[0]), line))
                findings.left_out["wiki tags"] += tags
                yield line + "\n"
            title = None
    if opened_at:
        _log.warning("%s, line %d: this <doc> never ends. Is the file cut short?", path, opened_at)


def _read_wikitext(lines: _Lines, findings: Findings) -> Stream:
    after_blank = True
    for _, line in lines:
        if after_blank and _WIKITEXT_TITLE.match(line):
            findings.left_out["title lines"] += 1
            yield None
        else:
            yield line + "\n"
        after_blank = not line.strip()


def _read_json_lines(path: Path, lines: _Lines, field: str, findings: Findings) -> Stream:
    for number, line in lines:
        if not line.strip():
            continue
        text = _text_of(line, field, f"{path}, line {number}")
        if not text.isascii():
            text, halves = _HALF_CHARACTER.subn("", text)
            findings.left_out["halves of characters (lone surrogates)"] += halves
        findings.left_out["records without text"] += not text.strip()
        text_lines = re.split(r"\r\n|\r|\n", text)
        yield from _read_plain(text_lines, layout.is_hard_wrapped(text_lines[:200]), "file")
        yield None


def _text_of(line: str, field: str, where: str) -> str:
    try:
        record = json.loads(line, strict=False)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UserError(
            f"{where}: not a JSON object. JSON Lines has one whole object a line; for plain text "
            "give --input_format=paragraphs."
        )
    if field not in record:
        raise UserError(
            f"{where}: no field {field!r}, only {name_some(list(record), 8) or 'none'}. "
            "Name the text's field with --text_field."
        )
    text = "" if record[field] is None else record[field]
    if isinstance(text, list) and all(isinstance(paragraph, str) for paragraph in text):
        text = "\n".join(text)
    if not isinstance(text, str):
        raise UserError(f"{where}: {field!r} holds no text but {text!r:.30}. Check --text_field.")
    return text
