"""The text and the title of Markdown, HTML, Word and PDF files. A library reads each format."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import regex

from bert_tf.base import decoding
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger

_log = get_logger(__name__)

PAGE_END = "\f"
_FRONT_MATTER = re.compile(r"---\n(\w[\w-]*:.*\n(?:(?:[\w-]+:.*|[ \t#-].*|)\n)*?)---\n")
_STATED_TITLE = re.compile(r"""^title:\s*(["']?)(.*?)\1\s*$""", re.MULTILINE)
# What the renderer would run together, though a browser gives each a line.
_BLOCKS = "section dl dt dd details summary option address fieldset legend tr"
_FORMATTING = (
    f"{_BLOCKS} a b blockquote br center code del div em font h[1-6] hr i img ins kbd li mark ol p "
    "picture pre s small source span strong sub sup table tbody td th thead u ul"
)
# In Markdown, such as `git checkout <branch>` is text.
_NO_TAG = re.compile(rf"<(?!!--|/?(?:{_FORMATTING.replace(' ', '|')})[\s/>])", re.IGNORECASE)
_UNREAD_IN_WORD = {"fldSimple": "fields", "oMath": "equations", "altChunk": "embedded documents"}


class RichText(NamedTuple):
    """A file's plain text. In a PDF's, each page ends with `PAGE_END`."""

    text: str
    title: str = ""


def _read_html(path: Path, encoding: str | None) -> RichText:
    return _without_markup(decoding.read_text(path, encoding), path)


def _read_markdown(path: Path, encoding: str | None) -> RichText:
    from markdown_it import MarkdownIt

    source, title = decoding.read_text(path, encoding).replace("\r\n", "\n"), None
    if front_matter := _FRONT_MATTER.match(source):
        source, title = source[front_matter.end() :], _STATED_TITLE.search(front_matter[1])
    parser = MarkdownIt().enable("table")
    for rule in ("html_inline", "html_block"):
        parser.add_render_rule(
            rule, lambda _, tokens, n, *rest: _NO_TAG.sub("&lt;", tokens[n].content)
        )
    found = _without_markup(parser.render(source), path)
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
    ignored = " ".join(each.message for each in page.messages)
    if unread := [what for element, what in _UNREAD_IN_WORD.items() if element in ignored]:
        _log.warning("%s: its %s are not read. Save it as PDF for those.", path, name_some(unread))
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
    # PDFium puts U+FFFE for a hyphen at the end of a line. In a name or a code, that stays.
    joined = (regex.sub(r"(?<=\p{Ll})\ufffe(?=\p{Ll})", "", page) for page in pages)
    tidy = (re.sub(f"[\r{PAGE_END}]", "", page).replace("\ufffe", "-") for page in joined)
    return RichText("".join(f"{page}\n{PAGE_END}" for page in tidy), title.strip())


def _without_markup(page: str, path: Path) -> RichText:
    """Returns what a browser would show, with a blank line between paragraphs."""
    from inscriptis.css_profiles import CSS_PROFILES
    from inscriptis.html_engine import Inscriptis
    from inscriptis.model.config import ParserConfig
    from lxml import etree, html

    parser = html.HTMLParser(encoding="utf-8", huge_tree=True)
    tree = etree.fromstring(re.sub(r"(?i)</(body|html)\s*>", "", page).encode(), parser)
    if fatal := parser.error_log.filter_from_fatals():  # The parser has dropped the rest.
        raise UserError(f"{path} cannot be read as HTML: {fatal[0].message.strip()}")
    if tree is None:
        return RichText("")
    _simplify(tree)
    titles = (tree.xpath(f"normalize-space({place})") for place in ("//head/title", "//h1"))
    title = next(filter(None, titles), "")
    try:
        text = Inscriptis(tree, ParserConfig(css=CSS_PROFILES["strict"])).get_text()
    except RecursionError:
        raise UserError(f"{path} nests its elements too deeply to be read.") from None
    return RichText(re.sub(r"\n\s*\n", "\n\n", text).strip(), str(title))


def _simplify(tree: Any) -> None:
    """Rewrites the elements whose text would be mixed up or run together."""
    for cell in list(tree.iter("td", "th")):  # Side by side, cells would mix their lines.
        if len(paragraphs := cell.findall("p")) == 1:
            paragraphs[0].drop_tag()
        cell.tail = (" | " if cell.getnext() is not None else "") + (cell.tail or "")
        cell.drop_tag()
    for element in tree.xpath("//pre//code | //pre//span"):  # They would lose their line ends.
        element.drop_tag()
    for element in tree.iter("sup"):  # 10³ is not 103.
        element.text = f"^{element.text or ''}"
    for element in list(tree.iter("table", *_BLOCKS.split())):
        element.tag = "p" if element.tag == "table" else "div"


READERS: dict[str, Callable[[Path, str | None], RichText]] = {
    **dict.fromkeys((".html", ".htm", ".xhtml"), _read_html),
    **dict.fromkeys((".md", ".markdown"), _read_markdown),
    ".docx": _read_word,
    ".pdf": _read_pdf,
}
