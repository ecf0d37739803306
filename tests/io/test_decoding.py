import gzip

import pytest

from bert_tf import UserError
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
