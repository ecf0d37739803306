"""Splits paragraphs into sentences, in time proportional to their length."""

import itertools
import re
from collections.abc import Iterator

import sentencex

# sentencex takes quadratic time on Chinese, so it gets a long paragraph in windows.
_WINDOW = 4_000
LONGEST_SENTENCE = 10_000
_OTHER_SPACE = re.compile(r"[^\S ]")

# sentencex never splits inside quotation marks, which would make a whole speech one sentence.
_LONG_QUOTATION = 400
_OPENING_MARK = re.compile(r"""(?<!\S)["'“”‘„‚»«(\[]|[「『（]|(?<=[：，。])“""")
_CLOSING_MARK = re.compile(r"""["'“”‘’»«)\]」』）](?![A-Za-z])""")

# sentencex knows "3. Mai", but ends a sentence in "im 19. Jahrhundert" and "der 1. FC Köln".
_GERMAN_ORDINAL = re.compile(
    r"(?:\b(?:d(?:er|ie|as|em|en|es)|[ai]m|[ai]ns|vom|zu[mr]|beim|(?:[dms]?ein|ihr|unser|jed)e?[mnrs]?"
    r"|frühen?|späten?)|\d\.? ?(?:und|bis|oder|[/–-])) ?\(?\d{1,3}\. $",
    re.IGNORECASE,
)
_GERMAN_COUNTED = re.compile(
    r"(?:Jahrhundert|Jahrtausend|Jh|Lebensjahr|Auflage|Geburtstag|Klasse|Grad|Bundesliga|Liga)e?s?\b"
)
_NUMBER = re.compile(r"(?<!\d)\d{1,3}\. $")


class SentenceSplitter:
    """Feed it a paragraph in any number of pieces, the last of which ends with a newline."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._unfinished = ""
        self.forced_breaks = 0

    def feed(self, piece: str) -> Iterator[str]:
        """The sentences that are complete by now, with single spaces between their words."""
        text, start = self._unfinished + piece, 0
        while len(text) - start > LONGEST_SENTENCE:
            sentences = self._leading_sentences(text[start : start + LONGEST_SENTENCE])
            start += sum(map(len, sentences))
            yield from _tidy(sentences)
        self._unfinished = text[start:]
        if piece.endswith("\n"):
            text, self._unfinished = self._unfinished, ""
            yield from _tidy(self._split(text))

    def _leading_sentences(self, text: str) -> list[str]:
        """At least one. The last in a window is held back, since it may go on."""
        if sentences := self._split(text[:_WINDOW])[:-1] or self._split(text)[:-1]:
            return sentences
        self.forced_breaks += 1
        return [text[: text.rfind(" ", len(text) // 2) + 1 or len(text)]]

    def _split(self, text: str) -> list[str]:
        """The sentences add up to `text`, character for character but for kinds of space."""
        text = _OTHER_SPACE.sub(" ", text)
        sentences = []
        for sentence in self._segment(text, text):
            if len(sentence) > _LONG_QUOTATION:
                unquoted = _CLOSING_MARK.sub(" ", _OPENING_MARK.sub("X", sentence))
                sentences += self._segment(sentence, unquoted)
            else:
                sentences.append(sentence)
        if self._language != "de":
            return sentences
        mended = sentences[:1]
        for sentence in sentences[1:]:
            end = mended[-1][-40:]
            if _NUMBER.search(end) and (
                _GERMAN_ORDINAL.search(end) or _GERMAN_COUNTED.match(sentence)
            ):
                mended[-1] += sentence
            else:
                mended.append(sentence)
        return mended

    def _segment(self, text: str, seen_as: str) -> list[str]:
        """Cuts `text` where sentencex cuts its twin of the same length."""
        ends = itertools.accumulate(map(len, sentencex.segment(self._language, seen_as)[:-1]))
        return [text[start:end] for start, end in itertools.pairwise([0, *ends, len(text)])]


def _tidy(sentences: list[str]) -> Iterator[str]:
    return filter(None, (" ".join(sentence.split()) for sentence in sentences))
