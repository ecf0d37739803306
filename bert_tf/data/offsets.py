"""Finds an answer or a span in its text, from a start that may be wrong or count other units."""

import re
import unicodedata
from collections.abc import Iterable

from bert_tf.text.words import IDEOGRAPHS


def counts_utf16(answers: Iterable[tuple[str, int, str]]) -> bool:
    """Whether more of these (answer, start, context) fit so. Tools in browsers count that way."""
    lead = 0
    for answer, start, context in answers:
        lead += context.startswith(answer, from_utf16(start, context))
        lead -= context.startswith(answer, start)
    return lead > 0


def from_utf16(start: int, context: str) -> int:
    """An emoji is one character, but two units of UTF-16."""
    if start < 0:
        return start
    units = context[:start].encode("utf-16-le", "surrogatepass")[: 2 * start]
    return len(units.decode("utf-16-le", "surrogatepass"))


def to_utf16(start: int, context: str) -> int:
    return len(context[:start].encode("utf-16-le", "surrogatepass")) // 2


def locate(answer: str, start: int, context: str) -> tuple[int, int] | None:
    """The place nearest to `start`, whatever became of white space, case and accents' form."""
    if not answer.strip():
        return None
    if start >= 0 and context.startswith(answer, start):
        return start, start + len(answer)
    forms = {unicodedata.normalize(form, answer) for form in ("NFC", "NFD")}
    pattern = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    for flags in (re.NOFLAG, re.IGNORECASE):
        if spans := [match.span() for match in re.finditer(pattern, context, flags)]:
            return min(spans, key=lambda span: abs(span[0] - start))
    return None


def first_whole_match(answer: str, context: str) -> int | None:
    """The answer "Ada" is not the start of "Adam". Chinese has no such bounds."""
    match = re.search(rf"(?<![^\W{IDEOGRAPHS}]){re.escape(answer)}(?![^\W{IDEOGRAPHS}])", context)
    return match.start() if match else None
