"""Writes raw text as a sentence a line, with a blank line after each distinct document."""

import dataclasses
import gzip
import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import more_itertools
import sentencex

from bert_tf.base import files, guard
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.base.options import REQUIRED, Options, PathName, Patterns, group, option
from bert_tf.pretraining_data.raw_text import Findings, ReadOptions, read_raw

_log = get_logger(__name__)

_SENTENCES_IN_A_PARAGRAPH = 8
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorpusOptions(Options):
    """The options of `prepare_corpus`."""

    input_file: Patterns = option(REQUIRED, "Raw text: names, globs or folders, joined by commas.")
    output_file: PathName = guard.output_option(
        REQUIRED, "The corpus to write. It is gzipped if the name ends in .gz."
    )
    reading: ReadOptions = group(ReadOptions)


@dataclasses.dataclass(kw_only=True)
class CorpusSummary(Findings):
    """What `prepare_corpus` read, left out and wrote."""

    output_file: Path
    documents: int = 0
    one_sentence_documents: int = 0
    sentences: int = 0
    characters: int = 0
    duplicates: int = 0
    forced_breaks: int = 0

    def __repr__(self) -> str:
        lines = [f"Read {count:,} file(s) as {layout}." for layout, count in self.layouts.items()]
        left_out = [f"{self.duplicates:,} duplicate document(s)"]
        left_out += [f"{count:,} {what}" for what, count in self.left_out.items() if count]
        lines.append(f"Left out {', '.join(left_out)}.")
        lines.append(
            f"Wrote {self.documents:,} document(s) with {self.sentences:,} sentences and "
            f"{self.characters:,} characters to {self.output_file}"
        )
        return "\n".join(lines)


def prepare(options: CorpusOptions) -> CorpusSummary:
    """Writes the corpus, and warns if its documents will not suit next-sentence prediction."""
    inputs = files.match_all(options.input_file, "input_file")
    summary = write_corpus(inputs, files.named_path(options.output_file), options.reading)
    warn_of_forced_breaks(summary)
    if summary.documents == 1:
        _log.warning(
            "The corpus is one document, and next-sentence prediction needs several. "
            "--document_boundary=line or blank_line may find them."
        )
    elif 2 * summary.one_sentence_documents > summary.documents:
        _log.warning(
            "Most documents have one sentence. If they belong together, give --document_boundary="
            "file; if not, make the records with --sentence_pairs=false."
        )
    elif (
        summary.files_with_guessed_boundary > 1
        and summary.documents > 2 * len(inputs)
        and summary.sentences < _SENTENCES_IN_A_PARAGRAPH * summary.documents
    ):
        _log.warning(
            "The documents are as short as paragraphs. If each file is one text, give "
            "--document_boundary=file."
        )
    return summary


def write_corpus(inputs: Sequence[Path], output: Path, options: ReadOptions) -> CorpusSummary:
    """Splits raw text into sentences, and writes each distinct document once."""
    summary, splitter = CorpusSummary(output_file=output), SentenceSplitter(options.language_code)
    raw = (piece for path in inputs for piece in read_raw(path, options, summary))
    seen: set[bytes] = set()
    with files.claimed(output) as scratch, files.atomic_file(output) as draft:
        plain = scratch / "corpus" if output.suffix == ".gz" else draft
        bar = progress_bar("Splitting", unit="char", unit_scale=True)
        with bar, plain.open("wb") as file:
            stream = more_itertools.side_effect(lambda piece: bar.update(len(piece or "")), raw)
            for is_end, pieces in itertools.groupby(stream, lambda piece: piece is None):
                if not is_end:
                    sentences = more_itertools.flatten(map(splitter.feed, filter(None, pieces)))
                    _write_document(sentences, file, seen, summary)
        if not summary.documents:
            raise UserError("--input_file holds no text.")
        if plain != draft:
            # With no name or time in the header, the same text gives the same bytes.
            with (
                plain.open("rb") as text,
                draft.open("wb") as file,
                gzip.GzipFile("", "wb", 6, file, mtime=0) as compressor,
            ):
                shutil.copyfileobj(text, compressor)
    summary.forced_breaks = splitter.forced_breaks
    return summary


def _write_document(
    sentences: Iterable[str], file: IO[bytes], seen: set[bytes], summary: CorpusSummary
) -> None:
    """Writes a document, and takes it back if its digest was `seen`. So none is held whole."""
    digest, count, characters, size = hashlib.blake2b(digest_size=12), 0, 0, 0
    for sentence in sentences:
        line = f"{sentence}\n".encode()
        digest.update(line)
        size += file.write(line)
        count += 1
        characters += len(sentence)
    if digest.digest() in seen:
        file.truncate(file.seek(-size, os.SEEK_CUR))
        summary.duplicates += 1
    elif count:
        seen.add(digest.digest())
        file.write(b"\n")
        summary.documents += 1
        summary.one_sentence_documents += count == 1
        summary.sentences += count
        summary.characters += characters


def warn_of_forced_breaks(summary: CorpusSummary) -> None:
    if summary.forced_breaks:
        _log.warning(
            f"Text with no sentence end in {LONGEST_SENTENCE} characters was broken into lines, "
            f"{summary.forced_breaks} time(s)."
        )


class SentenceSplitter:
    """Splits paragraphs in linear time. Each comes in pieces, the last ending with a newline."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._unfinished = ""
        self.forced_breaks = 0

    def feed(self, piece: str) -> Iterator[str]:
        """Yields the sentences that are complete by now, with single spaces between words."""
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
        """Returns a long text's first sentences. The last in a window may go on, so it waits."""
        if sentences := self._split(text[:_WINDOW])[:-1] or self._split(text)[:-1]:
            return sentences
        self.forced_breaks += 1
        return [text[: text.rfind(" ", len(text) // 2) + 1 or len(text)]]

    def _split(self, text: str) -> list[str]:
        """Returns sentences that add up to `text`, but for the kinds of its spaces."""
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
