"""The text and the title of Markdown, HTML, Word and PDF files. A library reads each format."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bert_tf.base import decoding
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger

_log = get_logger(__name__)

PAGE_END = "\f"
_FRONT_MATTER = re.compile(r"---\r?\n(\w[\w-]*:.*\n(?:.*\n)*?)---\r?\n")
_STATED_TITLE = re.compile(r"""^title:\s*(["']?)(.*?)\1\s*$""", re.MULTILINE)


class RichText(NamedTuple):
    """A file's plain text. In a PDF's, each page ends with `PAGE_END`."""

    text: str
    title: str = ""


def _read_html(path: Path, encoding: str | None) -> RichText:
    return _without_markup(decoding.read_text(path, encoding), path)


def _read_markdown(path: Path, encoding: str | None) -> RichText:
    from markdown_it import MarkdownIt

    source, title = decoding.read_text(path, encoding), None
    if front_matter := _FRONT_MATTER.match(source):
        source, title = source[front_matter.end() :], _STATED_TITLE.search(front_matter[1])
    found = _without_markup(MarkdownIt().enable("table").render(source), path)
    return found._replace(title=title[2]) if title else found


def _read_word(path: Path, encoding: str | None) -> RichText:
    import mammoth

    no_image = mammoth.images.img_element(lambda image: {})
    try:
        page = mammoth.convert_to_html(
            io.BytesIO(path.read_bytes()), convert_image=no_image, style_map="p.Title => h1:fresh"
        )
    except Exception as error:  # It passes on whatever its readers of ZIP and XML raise.
        raise UserError(f"{path} is a damaged or locked Word file ({error}).") from None
    return _without_markup(page.value, path)


def _read_pdf(path: Path, encoding: str | None) -> RichText:
    import pypdfium2

    try:
        with pypdfium2.PdfDocument(path.read_bytes()) as pdf:
            pages = [page.get_textpage().get_text_range() for page in pdf]
            title = pdf.get_metadata_value("Title")
    except pypdfium2.PdfiumError as error:
        raise UserError(f"{path} is a damaged or locked PDF file: {error}") from None
    blank = [str(number) for number, page in enumerate(pages, 1) if not page.strip()]
    if len(blank) == len(pages):
        raise UserError(f"{path} has no text. If it is a scan, run OCR on it first.")
    if blank:
        _log.warning("%s has no text on page %s. A scan needs OCR.", path, name_some(blank))
    # PDFium puts U+FFFE for a hyphen that breaks a word at the end of a line.
    tidy = (re.sub(f"[\r\ufffe{PAGE_END}]", "", page) for page in pages)
    return RichText("".join(f"{page}\n{PAGE_END}" for page in tidy), title.strip())


def _without_markup(page: str, path: Path) -> RichText:
    """Returns what a browser would show, with a blank line between paragraphs."""
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.html_engine import Inscriptis
    from inscriptis.model.config import ParserConfig
    from lxml import etree, html

    parser = html.HTMLParser(encoding="utf-8", huge_tree=True)
    tree = etree.fromstring(page.encode(), parser)
    if fatal := parser.error_log.filter_from_fatals():  # The parser has dropped the rest.
        raise UserError(f"{path} cannot be read as HTML: {fatal[0].message.strip()}")
    if tree is None:
        return RichText("")
    # Cells that stood side by side would mix their lines.
    for element in tree.iter("table", "tr", "td", "th"):
        if element.tag in ("td", "th") and element.getnext() is not None:
            element.tail = f" | {element.tail or ''}"
        element.tag = {"table": "p", "tr": "div"}.get(element.tag, "span")
    titles = (tree.xpath(f"normalize-space({place})") for place in ("//head/title", "//h1"))
    title = next(filter(None, titles), "")
    text = Inscriptis(tree, ParserConfig(css=CSS_PROFILES["strict"])).get_text()
    return RichText(re.sub(r"\n\s*\n", "\n\n", text).strip(), str(title))


READERS: dict[str, Callable[[Path, str | None], RichText]] = {
    **dict.fromkeys((".html", ".htm", ".xhtml"), _read_html),
    **dict.fromkeys((".md", ".markdown"), _read_markdown),
    ".docx": _read_word,
    ".pdf": _read_pdf,
}
