"""Reads text from files and pipes: in any usual encoding and line end, gzipped or not."""

import codecs
import contextlib
import dataclasses
import gzip
import io
import itertools
import os
import re
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, option

_log = get_logger(__name__)

LONGEST_LINE = 1_000_000
_BLOCK_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 16
_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # chardet's names for text with a byte-order mark.
_PRIOR_ODDS = {"cp1252": 3}  # Western Windows is by far the commonest of the old encodings.
_DOUBT = 2 / 3
_UNREADABLE = "\udc00"  # Stands for text with a bad byte. No valid text holds a lone surrogate.

NumberedLine = tuple[int, str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncodingOptions(Options):
    """How text files are decoded."""

    encoding: str | None = option(None, "The text files' encoding. By default it is detected.")

    def check(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise UserError(f"--encoding: {self.encoding!r} is not a known encoding.") from None


def read_text(path: Path, encoding: str | None = None) -> str:
    """Returns the whole text of a file."""
    encoding = encoding or detect_encoding(path)
    text = "".join(_decode(_file_blocks(path, _BLOCK_BYTES), path, encoding))
    if _UNREADABLE in text:
        number = 1 + text.count("\n", 0, text.index(_UNREADABLE))
        raise UserError(_not_valid(path, number, encoding))
    return _without_marks(text)


def read_lines(
    path: Path,
    encoding: str | None = None,
    advice: str = "",
    longest: int = LONGEST_LINE,
    on_unreadable: Callable[[str], None] | None = None,
) -> Iterator[NumberedLine]:
    """Yields a file's lines, numbered from 1 and without their ends.

    `advice` ends the error about a line of over `longest` characters. A line with a bad byte is an
    error too, unless `on_unreadable` takes the message and returns: then the line is left out.
    """
    blocks, encoding = _file_blocks(path, _BLOCK_BYTES), encoding or detect_encoding(path)
    for lines in _split_lines(blocks, path, encoding, longest, advice, on_unreadable):
        yield from lines


def read_blocks(path: Path, encoding: str | None, longest: int) -> Iterator[list[str]]:
    """Yields a file's lines many at a time, each with "\\n" for its end."""
    blocks, encoding = _file_blocks(path, _BLOCK_BYTES), encoding or detect_encoding(path)
    for lines in _split_lines(blocks, path, encoding, longest):
        yield [f"{line}\n" for _, line in lines]


def arriving_lines(
    stream: io.BufferedIOBase, name: str, encoding: str | None, longest: int
) -> Iterator[list[NumberedLine]]:
    """Yields a pipe's lines as soon as they arrive, in groups of all that have come."""
    import chardet

    blocks = iter(lambda: stream.read1(_SAMPLE_BYTES), b"")
    first = next(blocks, b"")
    if not encoding:  # One line may be all that has come, so only a byte-order mark is trusted.
        marked = chardet.detect(first[:4], compat_names=False)["encoding"]
        encoding = marked if marked in _MARKED else "utf-8"
    for lines in _split_lines(itertools.chain([first], blocks), name, encoding, longest):
        for number, line in lines:
            if "\0" in line:  # UTF-16 without a mark.
                raise UserError(_not_valid(name, number, encoding))
        yield lines


def _file_blocks(path: Path, size: int) -> Generator[bytes, None, None]:
    """Yields a file's bytes, unpacked if it is gzipped."""
    if not path.is_file():
        raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    with path.open("rb") as file:
        content = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            while block := content.read(size):
                yield block
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is a damaged gzip file ({error}). Fetch it again.") from None


def _decode(blocks: Iterable[bytes], name: object, encoding: str) -> Iterator[str]:
    """Yields the text of each block, with `_UNREADABLE` for a line that has a bad byte."""
    # These two differ only at a bad byte. An error handler of our own would be global.
    decoders = [codecs.getincrementaldecoder(encoding)(errors) for errors in ("ignore", "replace")]
    newlines = None
    for block in itertools.chain(filter(None, blocks), [b""]):
        try:
            text, replaced = (decoder.decode(block, final=not block) for decoder in decoders)
        except UnicodeError as error:
            raise UserError(f"{name}: {error}. Give its --encoding.") from None
        if text != replaced:
            parts = zip(re.split("([\r\n])", text), re.split("([\r\n])", replaced), strict=True)
            text = "".join(part if part == other else _UNREADABLE for part, other in parts)
        if newlines is None:  # A carriage return ends lines only in a text where most end so.
            start = text[:_SAMPLE_BYTES]
            returns = len(re.findall("\r(?![\r\n])", start))
            newlines = io.IncrementalNewlineDecoder(None, translate=returns > start.count("\n"))
        yield newlines.decode(text, final=not block)


def _split_lines(
    blocks: Iterable[bytes],
    name: object,
    encoding: str,
    longest: int,
    advice: str = "",
    on_unreadable: Callable[[str], None] | None = None,
) -> Iterator[list[NumberedLine]]:
    """Yields the lines that each block completes. See `read_lines` for the arguments."""

    def is_readable(number: int, line: str) -> bool:
        if _UNREADABLE in line:
            if on_unreadable is None:
                raise UserError(_not_valid(name, number, encoding))
            on_unreadable(_not_valid(name, number, encoding))
        elif len(line) > longest:
            message = f"{name}, line {number}: over {longest:,} characters. {advice}"
            raise UserError(message.rstrip())
        return _UNREADABLE not in line

    rest, done = "", 0
    for block in itertools.chain(_decode(blocks, name, encoding), [None]):
        text = rest + block if block is not None else rest and f"{rest}\n"
        finished, end, rest = text.rpartition("\n")
        if end:
            if "\r" in finished:  # One at the end of a line goes, and one within is a space.
                finished = re.sub(r"\r+(?=\n|\Z)", "", finished).replace("\r", " ")
            lines = list(enumerate(_without_marks(finished).split("\n"), done + 1))
            done += len(lines)
            if _UNREADABLE in finished or len(finished) > longest:
                lines = [line for line in lines if is_readable(*line)]
            yield lines
        # A line without end must not fill the memory. It may still lose a mark and a return.
        if _UNREADABLE in rest:
            rest = _UNREADABLE
        elif len(rest) > longest + 2:
            is_readable(done + 1, rest)


def _without_marks(text: str) -> str:
    """Drops byte-order marks. Files that were joined with `cat` have them on later lines too."""
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def _not_valid(name: object, number: int, encoding: str) -> str:
    return f"{name}, line {number}: not valid {encoding}. Mend the line, or give its --encoding."


def detect_encoding(path: Path) -> str:
    """Returns the encoding that chardet finds, with a warning unless it is UTF-8 or is marked."""
    import chardet

    sample = _sample(path)
    # Lines of plain ASCII would speak for English. The first stays, as it may name a format.
    first, *others = sample.splitlines(keepends=True) or [b""]
    found = chardet.detect_all(
        sample if b"\0" in sample else first + b"".join(n for n in others if not n.isascii()),
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC,
        prefer_superset=True,
        compat_names=False,
    )
    encoding, kind = found[0]["encoding"], found[0]["mime_type"]
    # A few colour codes or NULs are enough for chardet to see no text.
    if kind == "application/octet-stream" and "\ufffd" not in sample.decode(errors="replace")[:-1]:
        return "utf-8"
    if encoding is None:
        raise UserError(
            f"{path} is not text, but {kind}. Unpack it or save it as text. If it is text, give "
            "its --encoding."
        )
    if encoding in _MARKED or sample.decode(encoding, "ignore") == sample.decode(errors="ignore"):
        return encoding
    # One bad byte makes a UTF-8 file pass for another encoding, which would garble all of it.
    lines = [line.decode(errors="replace") for line in sample.splitlines() if not line.isascii()]
    if lines and 2 * sum("\ufffd" in line for line in lines) <= len(lines):
        return "utf-8"
    return _likeliest(path, sample, {str(each["encoding"]): each["confidence"] for each in found})


def _sample(path: Path) -> bytes:
    """Returns bytes from where the file stops being ASCII, which says nothing of an encoding."""
    with contextlib.closing(_file_blocks(path, _SAMPLE_BYTES)) as blocks:
        first = next(blocks, b"")
        telling = itertools.dropwhile(bytes.isascii, itertools.chain([first], blocks))
        sample = b"".join(itertools.islice(telling, 3))
    return sample or (first if b"\0" in first else b"")  # English in UTF-16 is ASCII and zeros.


def _likeliest(path: Path, sample: bytes, confidences: dict[str, float]) -> str:
    """Returns the likeliest candidate, or refuses if another reading is nearly as likely."""
    # Each distinct byte outside ASCII adds to the evidence, so a lone accent proves little.
    evidence, best = max(sum(byte > 127 for byte in set(sample)), 1), max(confidences.values())
    odds = {
        name: _PRIOR_ODDS.get(name, 1) * (confidence / (best or 1)) ** evidence
        for name, confidence in confidences.items()
    }
    first, *others = sorted(odds, key=odds.__getitem__, reverse=True)
    text = sample.decode(first, "ignore")
    for other in (name for name in others if odds[name] > _DOUBT * odds[first]):
        if (other_text := sample.decode(other, "ignore")) != text:
            at = len(os.path.commonprefix([text, other_text]))
            raise UserError(
                f"{path} is not UTF-8, and may read {_excerpt(text, at)} or "
                f"{_excerpt(other_text, at)}. Give --encoding={first} for the one, "
                f"--encoding={other} for the other, or any that fits."
            )
    shown = _excerpt(text, next((n for n, c in enumerate(text) if not c.isascii()), 0))
    _log.warning(
        f"{path} is not UTF-8; reading it as {first}, as in {shown}. --encoding overrides that."
    )
    return first


def _excerpt(text: str, at: int) -> str:
    return repr(" ".join(text[max(at - 20, 0) : at + 21].split()))
