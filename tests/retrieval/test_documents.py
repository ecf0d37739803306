"""How files become documents, and documents passages."""

import gzip
import json
import random

import docx
import matplotlib
import pandas as pd
import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from bert_tf import UserError
from bert_tf.formats import rich_text
from bert_tf.retrieval.passages import split_into_passages
from tests.support import TRANSFORMERS
from tests.toy_models import random_texts


def write_pdf(path, pages, title=None):
    """A page that is None has only a picture."""
    with (
        matplotlib.rc_context({"pdf.fonttype": 42}),
        PdfPages(path, metadata=title and {"Title": title}) as pdf,
    ):
        for text in pages:
            figure = Figure()
            figure.text(0.1, 0.5, text) if text else figure.figimage([[0, 1], [1, 0]])
            pdf.savefig(figure)


def test_each_format_gives_its_text_and_title(docs, indexed):
    (docs / "sub").mkdir()
    (docs / "sub/ferry_times.txt").write_bytes("Die Fähre\r\n\r\nfährt.\r\n".encode("utf-16"))
    (docs / "a.md").write_text("# Bread\n\nIt is **fre**sh, see [the shop](http://x.example).\n")
    (docs / "b.md").write_text("---\ntitle: 'Rye: a guide'\nlayout: post\n---\nDark & `<b>`.\n")
    (docs / "c.html").write_text(
        "<title>Prices</title><style>p {}</style><script>hidden()</script><p>H<sub>2</sub>O &amp; "
        "<b>茶</b>叶</p><table><tr><th>Tea<th>Cake<tr><td>2 €<td>3 €</table>",
        "utf-8",
    )
    word = docx.Document()
    word.add_heading("Rules", 0)
    word.add_paragraph("No ").add_run("dogs.").bold = True
    for cell, text in zip(word.add_table(1, 2).rows[0].cells, ("Birds", "Cats"), strict=True):
        cell.text = text
    word.save(docs / "d.DOCX")
    write_pdf(docs / "e.pdf", ["Kiel first.", "Oslo später."], "Route")
    (docs / "f.txt.gz").write_bytes(gzip.compress(b"Packed."))
    index = indexed(docs)
    expected = {
        "sub/ferry_times.txt": ("ferry times", "Die Fähre\n\nfährt.\n"),
        "a.md": ("Bread", "Bread\n\nIt is fresh, see the shop."),
        "b.md": ("Rye: a guide", "Dark & <b>."),
        "c.html": ("Prices", "H2O & 茶叶\n\nTea | Cake\n\n2 € | 3 €"),
        "e.pdf": ("Route", "Kiel first.\n\fOslo später.\n\f"),
        "f.txt.gz": ("f", "Packed."),
    }
    assert {n: (index.document(n).title, index.document(n).text) for n in expected} == expected
    assert index.document("d.DOCX").title == "Rules" and len(index) == 7
    assert index.document("d.DOCX").text == "Rules\n\nNo dogs.\n\nBirds | Cats"


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        (
            "a.md",
            "Put a <script> in <b>List<T></b>.\n\nMore.",
            "Put a <script> in List<T>.\n\nMore.",
        ),
        ("a.md", "Run:\n```py\nif x:\n    y\n```\n<!-- no -->", "Run:\n\nif x:\n    y"),
        ("a.md", "---\nNote: shut\n\nAll day.\n\n---\n", "Note: shut\n\nAll day."),
        ("a.html", "<dl><dt>A<dd>B</dl><section>10<sup>3</sup></section></html>C", "A\nB\n10^3\nC"),
    ],
)
def test_markup_neither_hides_nor_joins_words(content, docs, name, text):
    (path := docs / name).write_text(content)
    assert rich_text.READERS[path.suffix](path, None).text == text


def test_a_pdfs_hyphens_stay_only_in_names_and_codes(docs):
    write_pdf(docs / "a.pdf", ["The fer-\nry from Kiel-\nOslo is FX-\n204."])
    text = rich_text.READERS[".pdf"](docs / "a.pdf", None).text
    assert text.strip() == "The ferry from Kiel-Oslo is FX-204."


def test_a_folder_out_of_reach_keeps_its_documents(docs, make, tmp_path):
    (tmp_path / "share").mkdir()
    for path in (docs / "a.txt", tmp_path / "share/b.txt"):
        path.write_text("Bread.")
    (docs / "linked").symlink_to(tmp_path / "share")
    assert make(docs).added == 2
    (tmp_path / "share").rename(tmp_path / "unmounted")
    (docs / "deep.html").write_text("<div>" * 1200 + "Deep")
    summary = make(docs)
    assert (summary.unchanged, sorted(summary.skipped)) == (2, ["deep.html", "linked"])


def test_a_hit_in_a_pdf_has_its_page(docs, indexed):
    write_pdf(docs / "a.pdf", [f"{word} " * 6 + "end." for word in ("bread", "water", "island")])
    index = indexed(docs, passage_length=16)
    for hit in index.search("bread water island", 100):
        assert hit.page == 1 + index.document("a.pdf").text[: hit.start].count("\f")
    assert index.search("island", 1, mode="keyword")[0].page == 3


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet", "xlsx", "frame"])
def test_a_row_keeps_its_id_title_and_fields(docs, indexed, suffix):
    rows = [
        {"doc_id": f"d{n}", "title": "Bread", "text": f"Loaf {n}.", "shop": "Kiel"} for n in "12"
    ]
    frame, path = pd.DataFrame(rows), docs / f"rows.{suffix}"
    {
        "csv": lambda: frame.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "json": lambda: frame.to_json(path, orient="records", indent=2),
        "parquet": lambda: frame.to_parquet(path),
        "xlsx": lambda: frame.to_excel(path, index=False),
    }.get(suffix, list)()
    index = indexed(frame if suffix == "frame" else path, text_column="text")
    assert index.document("d2") == ("d2", "Loaf 2.", "Bread", {"shop": "Kiel"})


def test_wikipedias_formats_and_plain_texts_boundaries(docs, indexed):
    article = '<doc id="{}" url="u{}" title="Kiel &amp; Co">\nKiel &amp; Co\n\nA port.\n</doc>\n'
    (docs / "wiki_00").write_text(article.format(7, 7) + article.format(9, 9))
    (docs / "wiki.raw").write_text(" \n = Oslo = \n \n A city . \n \n = Rome = \n \n Old . \n")
    (docs / "help.txt").write_text("One.\nTwo.\n\nThree.\n")
    index = indexed(docs, document_boundary="line")
    assert index.document("7") == ("7", "A port.", "Kiel & Co", {"url": "u7"})
    assert index.document("9").fields == {"url": "u9"}
    assert index.document("wiki.raw:2")[1:3] == ("Old .", "Rome")
    assert index.document("help.txt:4").text == "Three."
    index = indexed(docs, document_boundary="blank_line")
    assert index.document("help.txt:1").text == "One.\nTwo." and len(index) == 6


def test_files_that_cannot_be_read_are_named_and_keep_what_they_had(caplog, docs, indexed, make):
    write_pdf(docs / "a.pdf", ["The ferry.", None])
    (docs / "b.jsonl").write_text('{"id": "x", "text": "Bread."}\n')
    (docs / "c.txt").write_text("Fine.")
    index = indexed(docs)
    assert "a.pdf has no text on page 2" in caplog.text

    write_pdf(docs / "a.pdf", [None])
    (docs / "b.jsonl").write_text('{"id": "y", "text": "Rye."}\n{"id": "x", "te')
    for name in ("d.docx", "e.pdf", "f.png"):
        (docs / name).write_bytes(b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(500))
    (docs / "g.txt").write_text(" \n")
    (docs / "h.rtf").write_text(r"{\rtf1 Hello}")
    for _ in range(2):
        summary = make(docs)
        assert " ".join(sorted(summary.skipped)) == "a.pdf b.jsonl d.docx e.pdf f.png g.txt h.rtf"
        assert "scan" in summary.skipped["a.pdf"] and "line 2" in summary.skipped["b.jsonl"]
        assert (summary.added, summary.removed, summary.unchanged) == (0, 0, 3)
    assert "d.docx" in str(summary)
    assert index.document("x").text == "Bread." and "ferry" in index.document("a.pdf").text
    with pytest.raises(UserError, match="a.pdf has no text"):
        make(docs / "a.pdf", "other")


def test_a_repeated_id_changes_nothing(docs, indexed, make):
    (docs / "b.jsonl").write_text(json.dumps({"id": 1, "text": "Bread."}))
    index = indexed(docs)
    (docs / "a.csv").write_text("id,text\n2,Some rye.\n1,Other bread.\n")
    with pytest.raises(UserError, match=r"b\.jsonl: the id '1' has been used before"):
        make(docs)
    assert len(index) == 1 and index.document("1").text == "Bread."


def test_several_folders_have_distinct_ids_and_the_index_is_no_input(docs, indexed):
    for language in ("de", "en"):
        (docs / language).mkdir()
        (docs / language / "read me.txt").write_text(language)
    assert indexed([docs / "de", docs / "en/*.txt"]).document("de/read me.txt").text == "de"
    for _ in range(2):
        assert len(indexed(docs, "docs/index")) == 2


@pytest.mark.parametrize("kind", ["wordpiece", "RobertaModel", "XLMRobertaModel"])
def test_passages_hold_all_of_any_text_and_fit(kind, loaded):
    import bert_tf

    model = loaded("pretrained") if kind == "wordpiece" else bert_tf.load(TRANSFORMERS / kind)
    rng = random.Random(0)
    for seed in range(40):
        gaps = (rng.choice([" ", "", ". ", "。", "\n", "\n\n"]) for _ in range(30))
        text = "".join(map(str.__add__, random_texts(30, 20, seed), gaps))
        most = rng.choice([16, 40, 200])
        spans = split_into_passages(text, model.tokenizer, most)
        covered = {at for start, end in spans for at in range(start, end)}
        assert all(character.isspace() for at, character in enumerate(text) if at not in covered)
        assert spans == sorted(spans) and all(
            text[a:b] == text[a:b].strip() != "" for a, b in spans
        )
        starts = [token.start for token in model.tokenizer.tokenize_with_offsets(text)]
        if kind == "wordpiece":  # The others may give one character several tokens.
            assert max(sum(a <= at < b for at in starts) for a, b in spans) <= most


def test_passages_end_with_paragraphs_or_else_overlap_by_sentences(loaded):
    tokenizer, sentence = loaded("pretrained").tokenizer, "The water is the water."
    size = len(tokenizer.encode(sentence))
    text = "\n\n".join([" ".join([sentence] * 3)] * 2)
    passages = [text[a:b] for a, b in split_into_passages(text, tokenizer, 5 * size)]
    assert passages == text.split("\n\n")
    text, step = " ".join([sentence] * 7), len(sentence) + 1
    assert split_into_passages(text, tokenizer, 4 * size + 1) == [
        (0, 4 * step - 1),
        (3 * step, len(text)),
    ]
