"""Opens text files as people save them: any usual encoding and line end, gzipped or not."""

import codecs
import contextlib
import gzip
import io
import logging
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from bert_tf.errors import UserError

_log = logging.getLogger(__name__)

_BLOCK_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 17
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Office document",
    b"%PDF-": "a PDF",
    b"\xfd7zXZ": "an xz archive",
    b"\x28\xb5\x2f\xfd": "a zstd archive",
    b"PAR1": "a Parquet file",
    **{b"BZh%d1AY&SY" % level: "a bzip2 archive" for level in range(1, 10)},
}
# Left to choose among all it knows, the detector takes short German texts for rare code pages.
_USUAL_ENCODINGS = (
    "cp1252",
    "gb18030",
    "big5",
    "cp932",
    "euc_jp",
    "cp949",
    "cp1250",
    "cp1251",
    "koi8_r",
    "cp1253",
    "cp1255",
    "cp1256",
    "mac_roman",
)
# A byte that the encoding cannot read arrives as a lone surrogate.
UNREADABLE = re.compile("[\udc00-\udcff]")
MARK_UNREADABLE = "bert_tf.mark_unreadable"
codecs.register_error(MARK_UNREADABLE, lambda e: ("\udc00", cast(UnicodeDecodeError, e).end))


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
    """The file's encoding. One that had to be guessed is reported."""
    with _open_bytes(path) as file:
        head = file.read(_SAMPLE_BYTES)
        for mark, encoding in BYTE_ORDER_MARKS:
            if head.startswith(mark):
                return encoding
        for magic, kind in _OTHER_FORMATS.items():
            if head.startswith(magic):
                raise UserError(f"{path} is {kind}, not text. Unpack it or save it as text.")
        guess = _guess_utf16(head, path)
        if guess is None:
            file.seek(0)
            guess = _guess_unless_utf8(file)
    if guess is None:
        return "utf-8"
    _log.warning("%s is not UTF-8; reading it as %s. --encoding overrides that.", path, guess)
    return guess


def _guess_utf16(head: bytes, path: Path) -> str | None:
    """UTF-16 without a mark shows in its spaces and line ends: a zero byte on one side."""
    zeros = head.count(0)
    # A short UTF-8 file with a stray zero is not UTF-16, whose other alphabets show as controls.
    is_utf8 = not re.search("[\x01-\x08\x0e-\x19\ufffd]", head.decode("utf-8", "replace"))
    if zeros * (20 if is_utf8 else 500) <= len(head):
        return None
    readings = {name: head.decode(name, "replace") for name in ("utf-16-le", "utf-16-be")}
    encoding = max(readings, key=lambda name: sum(map(readings[name].count, " \r\n")))
    text = readings[encoding]
    if re.search("[ \r\n]", text) and not re.search("[\x00-\x08\ufffd]", text[:-1]):
        return encoding
    if zeros * 20 > len(head):
        raise UserError(f"{path} is not a text file. If it is, give its --encoding.")
    return None


def _guess_unless_utf8(file: IO[bytes]) -> str | None:
    """Reads the whole file, since the first byte outside ASCII may come late."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    readable = unreadable = 0
    sample = b""
    while len(sample) < _SAMPLE_BYTES:
        block = file.read(_BLOCK_BYTES)
        text = decoder.decode(block, final=not block)
        if not text.isascii():
            bad = len(text) - len(text.encode("utf-8", "ignore").decode())
            readable += len(text) - len(text.encode("ascii", "ignore")) - bad
            unreadable += bad
            if bad:
                lines = text.encode("utf-8", "surrogateescape").splitlines(keepends=True)
                sample += b"".join(line for line in lines if not line.isascii())
        if not block:
            break
    # UTF-8 with some damage stays UTF-8, so that reading it stops at the damaged line.
    return None if readable >= unreadable else _guess_legacy(sample)


def _guess_legacy(sample: bytes) -> str | None:
    import charset_normalizer

    if len(sample) > _SAMPLE_BYTES:
        sample = sample[: sample.rfind(b"\n", 0, _SAMPLE_BYTES) + 1 or _SAMPLE_BYTES]
    matches = charset_normalizer.from_bytes(sample, cp_isolation=list(_USUAL_ENCODINGS))
    best = matches.best()
    western = sample.decode("cp1252", "replace")
    # Western text has its accented letters among plain ones, and few signs inside words.
    odd = re.findall(r"[^\x00-\x7f]{3,}|[a-z][¡-³µ-¿×÷][a-z]|[a-z][À-Þ]|\ufffd", western)
    accented = len(western) - len(western.encode("ascii", "ignore"))
    if sum(map(len, odd)) * 20 <= accented:
        return "latin-1" if "\ufffd" in western else "cp1252"
    return None if best is None else best.encoding


def read_pieces(
    path: Path, encoding: str | None, longest: int, newline: str | None = None
) -> Iterator[tuple[int, str]]:
    """Numbered lines with "\\n" for their end; a line over `longest` comes in several pieces."""
    encoding = encoding or detect_encoding(path)
    with _open_bytes(path) as file:
        text = io.TextIOWrapper(file, encoding, MARK_UNREADABLE, newline)
        number, at_line_start = 0, True
        try:
            while piece := text.readline(longest):
                number += at_line_start
                if not piece.isascii():
                    if UNREADABLE.search(piece):
                        raise UserError(
                            f"{path}, line {number}: not valid {encoding}. "
                            "Mend the line, or give the file's --encoding."
                        )
                    if at_line_start:  # Files joined with `cat` have marks on later lines too.
                        piece = piece.removeprefix("\ufeff")
                at_line_start = piece.endswith("\n")
                yield number, piece
        except UnicodeError as error:
            raise UserError(f"{path}: {error}. Give the file's --encoding.") from None


LONGEST_LINE = 1_000_000


def read_lines(
    path: Path, encoding: str | None = None, advice: str = "", longest: int = LONGEST_LINE
) -> Iterator[tuple[int, str]]:
    """Numbered lines without their ends. `advice` is the way out when one is too long."""
    for number, piece in read_pieces(path, encoding, longest + 1):
        line = piece.removesuffix("\n")
        if len(line) > longest:
            raise UserError(f"{path}, line {number}: over {longest:,} characters. {advice}".strip())
        yield number, line
