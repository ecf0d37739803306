import gzip
import io

import pytest

from bert_tf import UserError
from bert_tf.base import decoding
from bert_tf.base.decoding import read_lines

GERMAN = ["Die Größe der Brücke überraschte alle.", "", "Später aßen wir Käse."]
CHINESE = ["今天早上下了小雨，公园里的人很少。", "一位老人在树下看书，下午天气变好了。"] * 5


def lines_of(tmp_path, data, **options):
    (tmp_path / "text").write_bytes(data)
    return [line for _, line in read_lines(tmp_path / "text", **options)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16", "utf-16-be"])
def test_saved_any_way_it_is_the_same_text(encoding, end, tmp_path, caplog):
    data = end.join(GERMAN).encode(encoding)
    assert lines_of(tmp_path, data) == lines_of(tmp_path, gzip.compress(data)) == GERMAN
    assert ("`encoding`" in caplog.text) == (encoding in ("latin-1", "utf-16-be"))


def test_chinese_legacy_encoding(tmp_path):
    assert lines_of(tmp_path, "\n".join(CHINESE).encode("gbk")) == CHINESE


@pytest.mark.parametrize(
    "encoding, line",
    [
        ("cp1250", "Zboží přišlo včas, děkuji. Příště koupím ještě něco."),
        ("shift_jis", "とても良い商品でした。また買いたいと思います。"),
        ("cp1251", "Сегодня утром шёл небольшой дождь."),
    ],
)
def test_the_warning_shows_how_a_legacy_file_was_read(encoding, line, tmp_path, caplog):
    assert lines_of(tmp_path, line.encode(encoding)) == [line]
    assert line[:10] in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(encoding, tmp_path):
    lines = (
        ["A \x1b[1mbold\x1b[0m word, and a stray \0."]
        + ["Nothing but ASCII here."] * 20_000
        + GERMAN
    )
    assert lines_of(tmp_path, "\n".join(lines).encode(encoding)) == lines


def test_a_stray_zero_is_not_utf16(tmp_path):
    assert lines_of(tmp_path, "\0\n".join(GERMAN[::2]).encode())[1] == GERMAN[2]
    russian = ["Сегодня утром шёл небольшой дождь"] * 3
    assert lines_of(tmp_path, "\n".join(russian).encode("utf-16-le")) == russian


def test_the_flag_overrides_the_guess(tmp_path):
    assert lines_of(tmp_path, "5 €".encode("iso8859-15"), encoding="iso8859-15") == ["5 €"]


@pytest.mark.parametrize(
    "data, message",
    [
        ("größer\nschön\n".encode() + b"bad \xff\n", "line 3: not valid utf-8"),
        (gzip.compress(b"some text\n" * 100)[:-12], "damaged gzip"),
        (b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n", "not text, but application/pdf"),
        (b"ok\n" + b"x" * 1_000_001, "line 2: over 1,000,000 characters"),
    ],
    ids=["damaged", "cut", "pdf", "long"],
)
def test_refusals(data, message, tmp_path):
    with pytest.raises(UserError, match=message):
        lines_of(tmp_path, data)


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_blocks_of_any_size_give_the_same_lines(size, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", size)
    data = "\ufeffé\r\n\n\ufeffa\u2028b\x0cc\r\r\nten\rletters\nend".encode()
    lines = ["é", "", "a\u2028b\x0cc", "ten letters", "end"]
    assert lines_of(tmp_path, data, encoding="utf-8", longest=11) == lines
    with pytest.raises(UserError, match="line 4: over 10 characters"):
        lines_of(tmp_path, data, encoding="utf-8", longest=10)
    with pytest.raises(UserError, match="line 5: not valid utf-8"):
        lines_of(tmp_path, data + b"\xff", encoding="utf-8")


@pytest.mark.parametrize("encoding, bad", [("utf-8", b"\xff"), ("utf-16-le", b"\x00\xd8")])
def test_only_the_line_with_a_bad_byte_is_left_out(encoding, bad, tmp_path):
    data, messages = "a \ufffd\nb".encode(encoding) + bad + "c\nd".encode(encoding), []
    lines = lines_of(tmp_path, data, encoding=encoding, on_unreadable=messages.append)
    assert lines == ["a \ufffd", "d"]
    assert len(messages) == 1 and f"line 2: not valid {encoding}" in messages[0]


def test_a_pipe_is_utf8_unless_it_has_a_mark():
    def piped(encoding):
        pipe = io.BytesIO("\r\n".join(GERMAN).encode(encoding))
        groups = decoding.arriving_lines(pipe, "pipe", None, 100)
        return [line for group in groups for _, line in group]

    assert piped("utf-8") == piped("utf-8-sig") == piped("utf-16") == piped("utf-32") == GERMAN
    for unmarked in ("cp1252", "utf-16-le"):
        with pytest.raises(UserError, match="pipe, line 1: not valid utf-8"):
            piped(unmarked)
