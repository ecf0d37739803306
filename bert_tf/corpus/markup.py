"""Takes what is not text out of raw text. Each function also counts what it took."""

import html
import re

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


def without_wiki_tags(text: str) -> tuple[str, int]:
    """WikiExtractor escapes its text, and with it the tags that it has not removed."""
    text = _ESCAPE.sub(lambda escape: html.unescape(escape[0]), text)
    text, within = _WITHIN_WORDS.subn("", text)
    text, between = _BETWEEN_WORDS.subn(" ", text)
    return text, within + between


def without_control_codes(text: str) -> tuple[str, int]:
    return _CONTROL_CODE.subn("", text) if _CONTROL.search(text) else (text, 0)
