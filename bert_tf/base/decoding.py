"""Opens text files as people save them: any usual encoding and line end, gzipped or not."""

import codecs
import contextlib
import dataclasses
import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, cast

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, option

_log = get_logger(__name__)

LONGEST_LINE = 1_000_000
_BLOCK_BYTES = 1 << 16
_BLOCK_CHARACTERS = 1 << 20
_PRIOR_ODDS = {"cp1252": 3}  # Western Windows is by far the commonest of the old encodings.
_DOUBT = 2 / 3
# A byte that the encoding cannot read arrives as a lone surrogate.
UNREADABLE = re.compile("[\udc00-\udcff]")
MARK_UNREADABLE = "bert_tf.mark_unreadable"
codecs.register_error(MARK_UNREADABLE, lambda e: ("\udc00", cast(UnicodeDecodeError, e).end))


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncodingOptions(Options):
    encoding: str | None = option(None, "The text files' encoding. By default it is detected.")

    def check(self) -> None:
        super().check()
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise UserError(f"--encoding: {self.encoding!r} is not a known encoding.") from None


@contextlib.contextmanager
def _open_bytes(path: Path) -> Iterator[IO[bytes]]:
    if not path.is_file():
        raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    with path.open("rb") as file:
        if not file.peek(2).startswith(b"\x1f\x8b"):
            yield file
            return
        try:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is a damaged gzip file ({error}). Fetch it again.") from None


def detect_encoding(path: Path) -> str:
    """The encoding that chardet finds. It is reported unless it is UTF-8 or the file marks it."""
    import chardet

    sample = _sample(path)
    found = chardet.detect_all(
        _evidence(sample),
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC,
        prefer_superset=True,
        compat_names=False,
    )
    encoding, kind = found[0]["encoding"], found[0]["mime_type"]
    if kind == "application/octet-stream" and _is_utf8(sample):
        return "utf-8"  # A few colour codes or NULs are enough for chardet to see no text.
    if encoding is None:
        raise UserError(
            f"{path} is not text, but {kind}. Unpack it or save it as text. If it is text, give "
            "its --encoding."
        )
    has_mark = encoding in ("utf-8-sig", "utf-16", "utf-32")
    if has_mark or sample.decode(encoding, "ignore") == sample.decode("utf-8", "ignore"):
        return encoding
    if _is_damaged_utf8(sample):
        return "utf-8"
    return _likeliest(path, sample, {str(each["encoding"]): each["confidence"] for each in found})


def _likeliest(path: Path, sample: bytes, confidences: dict[str, float]) -> str:
    """The likeliest of chardet's candidates, or an error if another reading is nearly as likely.

    Each distinct byte outside ASCII adds to the evidence, so a lone accent proves little.
    """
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
    at = next((n for n, character in enumerate(text) if not character.isascii()), 0)
    _log.warning(
        "%s is not UTF-8; reading it as %s, as in %s. --encoding overrides that.",
        path,
        first,
        _excerpt(text, at),
    )
    return first


def _excerpt(text: str, at: int) -> str:
    return repr(" ".join(text[max(at - 20, 0) : at + 21].split()))


def _sample(path: Path) -> bytes:
    """Plain ASCII says nothing about an encoding, and the first other byte may come late."""
    with _open_bytes(path) as file:
        block = first = file.read(_BLOCK_BYTES)
        while block and block.isascii():
            block = file.read(_BLOCK_BYTES)
        if block:
            return block + file.read(2 * _BLOCK_BYTES)
    return first if b"\0" in first else b""  # English in UTF-16 is ASCII and zeros.


def _evidence(sample: bytes) -> bytes:
    """Lines of plain ASCII would speak for English. The first stays, as it may name a format."""
    first, *others = sample.splitlines(keepends=True) or [b""]
    return sample if b"\0" in sample else first + b"".join(n for n in others if not n.isascii())


def _is_utf8(sample: bytes) -> bool:
    """A sample may end within a character."""
    return "\ufffd" not in sample.decode("utf-8", "replace")[:-1]


def _is_damaged_utf8(sample: bytes) -> bool:
    """One bad byte makes a UTF-8 file pass for another encoding, which would garble all of it."""
    lines = [line.decode("utf-8", "replace") for line in sample.splitlines() if not line.isascii()]
    return bool(lines) and 2 * sum("\ufffd" in line for line in lines) <= len(lines)


@contextlib.contextmanager
def _open_text(path: Path, encoding: str, newline: str | None = None) -> Iterator[IO[str]]:
    with _open_bytes(path) as file:
        newline = newline or line_end(file.read(_BLOCK_BYTES).decode(encoding, "ignore"))
        file.seek(0)
        try:
            yield io.TextIOWrapper(file, encoding, MARK_UNREADABLE, newline)
        except UnicodeError as error:
            raise UserError(f"{path}: {error}. Give the file's --encoding.") from None


def line_end(start: str) -> str | None:
    """A carriage return ends lines only in a text where most end so. Then this is None."""
    return None if len(re.findall("\r(?![\r\n])", start)) > start.count("\n") else "\n"


def without_returns(text: str) -> str:
    """A carriage return goes at the end of a line, and is a space within one."""
    return re.sub(r"\r+(?=\n|\Z)", "", text).replace("\r", " ") if "\r" in text else text


def _unreadable(path: Path, number: int, encoding: str) -> str:
    return (
        f"{path}, line {number}: not valid {encoding}. "
        "Mend the line, or give the file's --encoding."
    )


def _too_long(path: Path, number: int, longest: int) -> str:
    return f"{path}, line {number}: over {longest:,} characters."


def _refuse(message: str) -> None:
    raise UserError(message)


def read_pieces(
    path: Path,
    encoding: str | None,
    longest: int,
    newline: str | None = None,
    on_unreadable: Callable[[str], None] = _refuse,
) -> Iterator[tuple[int, str]]:
    """Numbered lines with their ends; a line over `longest` comes in several pieces.

    `on_unreadable` gets the message about a line with a bad byte. If it returns, the line is
    passed over.
    """
    encoding = encoding or detect_encoding(path)
    with _open_text(path, encoding, newline) as text:
        number, at_line_start = 0, True
        while piece := text.readline(longest):
            number += at_line_start
            if not piece.isascii():
                if UNREADABLE.search(piece):
                    on_unreadable(_unreadable(path, number, encoding))
                    while piece and not piece.endswith("\n"):
                        piece = text.readline(longest)
                    at_line_start = True
                    continue
                if at_line_start:  # Files joined with `cat` have marks on later lines too.
                    piece = piece.removeprefix("\ufeff")
            at_line_start = piece.endswith("\n")
            yield number, piece


def read_lines(
    path: Path,
    encoding: str | None = None,
    advice: str = "",
    longest: int = LONGEST_LINE,
    on_unreadable: Callable[[str], None] = _refuse,
) -> Iterator[tuple[int, str]]:
    """Numbered lines without their ends. `advice` is the way out when one is too long."""
    for number, piece in read_pieces(path, encoding, longest + 2, on_unreadable=on_unreadable):
        line = without_returns(piece).removesuffix("\n")
        if len(line) > longest:
            raise UserError(f"{_too_long(path, number, longest)} {advice}".strip())
        yield number, line


def read_blocks(path: Path, encoding: str | None, longest: int) -> Iterator[list[str]]:
    """The lines of `read_lines`, each with "\\n" for its end. Many at once are much quicker."""
    encoding, done = encoding or detect_encoding(path), 0
    with _open_text(path, encoding) as text:
        while block := text.read(_BLOCK_CHARACTERS) + text.readline(longest + 2):
            block = without_returns(block)
            if not block.isascii():
                if bad := UNREADABLE.search(block):
                    number = done + 1 + block.count("\n", 0, bad.start())
                    raise UserError(_unreadable(path, number, encoding))
                block = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
            lines = io.StringIO(block.removesuffix("\n") + "\n").readlines()
            if len(block) > longest:
                for number, line in enumerate(lines, done + 1):
                    if len(line) > longest + 1:
                        raise UserError(_too_long(path, number, longest))
            done += len(lines)
            yield lines


# JOINED: Reads lines from a pipe as they arrive.

_READ_BYTES = 1 << 16
# A pipe's first line may be all that has come, which is too little to detect an encoding from.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def arriving_lines(
    stream: io.BufferedIOBase, name: str, encoding: str | None, longest: int
) -> Iterator[list[tuple[int, str]]]:
    """Numbered lines, in groups of all that have come. A pipe is UTF-8 unless a mark says not."""
    block = stream.read1(_READ_BYTES)
    marked = (known for mark, known in _BYTE_ORDER_MARKS if block.startswith(mark))
    encoding = encoding or next(marked, "utf-8")
    returns_end_lines = line_end(block.decode("latin-1").replace("\0", "")) is None
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(encoding)(MARK_UNREADABLE), returns_end_lines
    )
    unfinished, done = "", 0
    while True:
        try:
            *lines, unfinished = (unfinished + decoder.decode(block, final=not block)).split("\n")
        except UnicodeError as error:
            raise UserError(f"{name}: {error}. Give its --encoding.") from None
        if not block and unfinished:
            lines.append(unfinished)
        for number, line in enumerate([*lines, unfinished], done + 1):
            if UNREADABLE.search(line) or "\0" in line:
                raise UserError(
                    f"{name}, line {number}: not valid {encoding}. Give its --encoding."
                )
            if len(line) > longest:
                raise UserError(f"{name}, line {number}: over {longest:,} characters.")
        if lines:
            cleaned = (without_returns(line).removeprefix("\ufeff") for line in lines)
            yield list(enumerate(cleaned, done + 1))
        if not block:
            return
        done, block = done + len(lines), stream.read1(_READ_BYTES)
