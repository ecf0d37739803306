"""Tables that are damaged, ambiguous, nested or very large."""

import csv
import gc
import gzip
import json
import sys

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from bert_tf import UserError
from bert_tf.formats import records
from bert_tf.formats.classification import LabelledTableOptions, TableReader
from bert_tf.formats.columns import ColumnNames, input_roles
from bert_tf.formats.table import TableOptions
from bert_tf.formats.unlabelled import InputReader
from tests.support import INPUTS

A, B, C = "It boils fast", "It broke at once", "Nobody wrote back"


@pytest.fixture
def saved(tmp_path):
    def save(content, name=None):
        is_text = isinstance(content, str)
        path = tmp_path / (name or ("table.csv" if is_text else "table.json"))
        path.write_text(content if is_text else json.dumps(content), "utf-8")
        return path

    return save


def labelled(path, problem_type=None, **options):
    """Each row's text, and its label's name, its labels' names or its score."""
    reader = TableReader(LabelledTableOptions.from_arguments(options), problem_type)
    examples, (kind, names) = reader.read(path, True).items, vars(reader.label_set).values()

    def named(target):
        if kind == "multi_label":
            return [name for name, mark in zip(names, target, strict=True) if mark]
        return names[int(target)] if names else float(target)

    return [(" / ".join(each.texts), named(each.target)) for each in examples]


def to_predict(path, trained_on=("",), text_column=None, **options):
    columns = ColumnNames(text_column)
    reader = InputReader(path, "auto", TableOptions(**options), input_roles(columns, trained_on))
    return [" / ".join(each.texts) for group in reader.groups() for each in group]


def with_labels(*labels, title="label"):
    return f"text\t{title}\n" + "".join(f"{A}\t{label}\n" for label in labels)


@pytest.mark.parametrize(
    "name, text",
    [
        ("czech-cp1250.tsv", "Velmi dobrý výrobek, děkuji"),
        ("japanese-shift-jis.tsv", "とても良い商品でした。"),
    ],
)
def test_legacy_encodings_are_read_and_shown(name, text, caplog):
    assert labelled(INPUTS / name)[0] == (text, "0")
    assert text in caplog.text


def test_an_unescaped_quote_does_not_switch_quoting_off():
    with pytest.raises(UserError, match="line 2: a field opens"):
        labelled(INPUTS / "one-unescaped-quote.csv")
    assert labelled(INPUTS / "one-unescaped-quote.csv", quote_char="none")[1][1] == '"neg"'


@pytest.mark.parametrize(
    "content, line",
    [
        (f'"text","label"\n"{A}","pos"\n"{B}","neg"\n"{C}","ne', 4),
        (f'"text"\t"label"\n"{A}"\t"pos"\n"{B}"\t"neg"\n"{C}"\t"ne', 4),
        (f'"text"\t"label"\n"{A}"\t"pos"\n"It is "so" bad"\t"neg"\n"{C}"\t"neg"', 3),
        (f'label,text\npos,{A}\nneg,{B}\nneg,"Nobody wr', 4),
        (f'label\ttext\npos\t"A ""fine"" pot"\nneg\t{B}\nneg\t"Nobody wr', 4),
        (f'text,label\n{A},pos\n"{B}, sadly"\n{C},neg\n', 3),
    ],
)
def test_damaged_quoting_names_its_line(content, line, saved):
    with pytest.raises(UserError, match=f"line {line}: "):
        labelled(saved(content))


@pytest.mark.parametrize("separator", ",\t")
def test_quotes_that_no_writer_put_stay_text(separator, saved):
    rows = [('"Great" is the word', "pos"), (B, "neg"), ('A 5" lid', "neg")]
    assert labelled(saved("\n".join(map(separator.join, [("text", "label"), *rows])))) == rows


def test_dotted_codes_may_be_classes():
    with pytest.raises(UserError, match="'1.1', '1.10' .* `problem_type"):
        labelled(INPUTS / "labels-dotted-codes.csv")
    found = labelled(INPUTS / "labels-dotted-codes.csv", "single_label")
    assert [label for _, label in found[:4]] == ["1.1", "1.2", "2.1", "1.10"]


@pytest.mark.parametrize(
    "content",
    [
        with_labels("1.1.2", "1.2", "2.1"),
        with_labels("1.1", "1.2", title="category"),
        with_labels("1,0", "2,0", "1,0"),
    ],
)
def test_numbers_that_read_two_ways_ask_for_the_problem_type(content, saved):
    with pytest.raises(UserError, match="Give `problem_type"):
        labelled(saved(content))


@pytest.mark.parametrize(
    "content, problem_type, labels",
    [
        (with_labels("1,0", "2,0"), "multi_label", [["0", "1"], ["0", "2"]]),
        (with_labels("1,0", "2,0"), "single_label", ["1", "2"]),
        (with_labels("1,0", "0,0"), None, ["1", "0"]),
        (with_labels("2.5", "2.50", "1", title="score"), None, [2.5, 2.5, 1]),
    ],
)
def test_numbers_whose_kind_is_known(content, problem_type, labels, saved):
    assert [label for _, label in labelled(saved(content), problem_type)] == labels


def test_only_a_rare_minus_one_is_asked_about(saved):
    labelled(saved(with_labels(*[-1, 0, 1] * 5)))
    labelled(saved(with_labels(-1, *[1] * 20)))
    with pytest.raises(UserError, match='line 8: 2 row.* the label -1.*"no label".*problem_type'):
        labelled(INPUTS / "pairs-label-minus-one.jsonl")
    assert len(labelled(INPUTS / "pairs-label-minus-one.jsonl", "single_label")) == 30


@pytest.mark.parametrize("end", ["", ",", ",\n\n"])
def test_a_json_array_that_is_cut_off(end, saved):
    start = f'[\n{{"text": "{A}", "label": 1}},\n{{"text": "{B}", "label": 0}}'
    assert len(labelled(saved(start + "]", "whole.json"))) == 2
    for read in (labelled, to_predict):
        with pytest.raises(UserError, match=r"line 3: .* has no \]"):
            read(saved(start + end, "cut.json"))


def test_a_fault_in_json_on_one_line_names_its_row(saved):
    rows = [{"text": A, "label": 1}, {"text": B, "label": None}, {"text": C, "label": 0}]
    with pytest.raises(UserError, match=f"line 1, in the row with '{B}', '': the label is missing"):
        labelled(saved(rows))


@pytest.mark.parametrize("name", ["one.jsonl", "one.json"])
def test_one_example_with_a_list_of_objects_is_one_example(name, saved):
    path = saved({"text": A, "replies": [{"text": B}, {"text": C}]}, name)
    assert to_predict(path) == [A]
    assert records.read_table(path, TableOptions(), False).column(0) == [A]


def test_one_object_that_may_be_an_example_or_hold_them(saved):
    path = saved({"post": A, "replies": [{"reply": B}, {"reply": C}]})
    with pytest.raises(UserError, match="may be one example.*`text_column`"):
        to_predict(path)
    assert to_predict(path, text_column="post") == [A]
    assert to_predict(path, text_column="reply") == [B, C]
    assert to_predict(saved({"comment": A, "data": [{"text": B}, {"text": C}]})) == [B, C]


@pytest.mark.parametrize(
    "row, message",
    [
        ({"text": {"en": C}, "label": 0}, "line 2: .* not a text"),
        ({"text": C, "label": {"name": "bad"}}, "line 2: .* not a label"),
        ({"text": C, "label": [{"name": "bad"}]}, "line 2: .* not a label"),
    ],
)
def test_an_object_is_no_text_and_no_label(row, message, saved):
    lines = map(json.dumps, [{"text": A, "label": 1}, row])
    with pytest.raises(UserError, match=message):
        labelled(saved("\n".join(lines), "table.jsonl"))


def test_an_object_is_never_the_second_text(saved):
    rows = [{"said": t, "by": {"name": f"user {t}"}, "label": t == A} for t in (A, B, C)]
    with pytest.raises(UserError, match="'by' holds .* Check `text_column`"):
        labelled(saved(rows), text_column="said", text_pair_column="by")
    assert labelled(saved(rows)) == [(A, "true"), (B, "false"), (C, "false")]


@pytest.mark.parametrize("name", ["annotation-tool-export", "annotation-tool-export-full"])
def test_label_studio_exports(name, saved):
    path = INPUTS / f"{name}.json"
    tasks = json.loads(path.read_text())
    texts = [task["data"]["text"] for task in tasks]
    choices = [task["annotations"][0]["result"][0]["value"]["choices"][0] for task in tasks]
    assert set(choices) == {"good", "bad"}
    assert labelled(path) == list(zip(texts, choices, strict=True))
    as_lines = saved("\n".join(map(json.dumps, tasks)), "tasks.jsonl")
    assert to_predict(path) == to_predict(as_lines) == texts


def task(text, *annotations):
    return {"id": len(text), "data": {"text": text, "category": text}, "annotations": annotations}


def annotation(*choices, question="mood", **more):
    result = {"from_name": question, "type": "choices", "value": {"choices": choices}}
    return {"result": [result] if choices else [], **more}


def test_label_studio_tasks_without_an_answer_are_counted(saved, caplog):
    skipped = annotation(was_cancelled=True)
    good, bad = annotation("good"), annotation("bad")
    path = saved([task(A, skipped, good, good), task(B, bad), task(C, skipped), task("New")])
    assert labelled(path) == [(A, "good"), (B, "bad")]
    assert "leaving out 2 task(s)" in caplog.text
    assert to_predict(path) == [A, B, C, "New"]


def test_label_studio_annotations_that_disagree(saved):
    good, bad = annotation("good"), annotation("bad")
    with pytest.raises(UserError, match=f"task {len(A)}: its annotations disagree"):
        labelled(saved([task(A, good, bad), task(B, bad)]))
    settled = [task(A, bad, annotation("good", ground_truth=True)), task(B, bad)]
    assert labelled(saved(settled)) == [(A, "good"), (B, "bad")]


def test_label_studio_with_several_choices(saved):
    tasks = [task(A, annotation("x", "y")), task(B, annotation("y")), task(C, annotation())]
    assert labelled(saved(tasks)) == [(A, ["x", "y"]), (B, ["y"]), (C, [])]


@pytest.mark.parametrize(
    "moods, labels",
    [(["good", "bad"], ["good", "bad"]), ([{"choices": ["x", "y"]}, "y"], [["x", "y"], ["y"]])],
)
def test_label_studio_json_min_and_csv(moods, labels, saved, tmp_path):
    rows = [
        {"text": text, "id": n, "mood": mood, "annotator": n, "annotation_id": n, "lead_time": n}
        for n, (text, mood) in enumerate(zip((A, B), moods, strict=True))
    ]
    with (tmp_path / "export.csv").open("w", newline="") as file:
        cells = ([json.dumps(v) if isinstance(v, dict) else v for v in r.values()] for r in rows)
        csv.writer(file).writerows([rows[0], *cells])
    expected = list(zip((A, B), labels, strict=True))
    assert labelled(saved(rows)) == labelled(tmp_path / "export.csv") == expected


def test_parquet(tmp_path):
    expected = [("Fresh and crisp.", "1"), ("Stale and late.", "0")] * 3
    (tmp_path / "part-0").write_bytes((INPUTS / "reviews.parquet").read_bytes())
    for path in (INPUTS / "reviews.parquet", tmp_path / "part-0"):
        assert labelled(path) == expected
        assert to_predict(path) == [text for text, _ in expected]


def test_parquet_that_cannot_be_read(tmp_path, monkeypatch):
    (tmp_path / "cut.parquet").write_bytes((INPUTS / "reviews.parquet").read_bytes()[:-40])
    with pytest.raises(UserError, match="cut.parquet is not a whole Parquet file"):
        labelled(tmp_path / "cut.parquet")
    columns = {"text": [A, B, C], "label": [1.0, float("nan"), 0.0]}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "gap.parquet")
    with pytest.raises(UserError, match="2: the label is missing"):
        labelled(tmp_path / "gap.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UserError, match="pip install pyarrow"):
        labelled(INPUTS / "reviews.parquet")


def test_far_cells_of_a_workbook_count_only_if_they_have_a_value(tmp_path):
    book, rows = openpyxl.Workbook(), [(f"{A} {n}", "ab"[n % 2]) for n in range(20)]
    for row in [("text", "label"), *rows]:
        book.active.append(row)
    book.active["XFD1"].font = book.active["A10000"].font = openpyxl.styles.Font(bold=True)
    book.save(tmp_path / "styled.xlsx")
    assert labelled(tmp_path / "styled.xlsx") == rows
    book.active["XFD10000"] = "stray"
    book.save(tmp_path / "stray.xlsx")
    with pytest.raises(UserError, match="column XFD and row 10000: over 100,000,000 cells"):
        labelled(tmp_path / "stray.xlsx")


def test_chinese_lines_with_commas_name_the_way_to_read_them_whole(saved):
    path = INPUTS / "one-column-chinese.csv"
    lines = path.read_text("utf-8").splitlines()
    for each in (path, saved("\n".join([*lines, *lines, "很好"]))):
        with pytest.raises(UserError, match='separator="none"'):
            to_predict(each)
    assert to_predict(path, separator="none") == lines
    with pytest.raises(UserError, match='separator="none"'):
        to_predict(path, trained_on=None)  # An encoder takes pairs too.
    assert to_predict(path, None, separator="comma") == [n.replace(",", " / ") for n in lines]


def test_more_than_fits_in_memory_is_refused(tmp_path, saved, monkeypatch):
    monkeypatch.setattr(records, "MOST_LINES", 2000)
    (tmp_path / "blank.csv.gz").write_bytes(gzip.compress(b"\n" * 1000) * 3)
    with pytest.raises(UserError, match="over 2,000 lines"):
        labelled(tmp_path / "blank.csv.gz")
    assert gc.isenabled()
    monkeypatch.setattr(records, "MOST_CHARACTERS", 20)
    with pytest.raises(UserError, match="over 20 characters"):
        labelled(saved(with_labels(0, 1)))
