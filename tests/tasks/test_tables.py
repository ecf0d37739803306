import csv
import io
import random

import openpyxl
import pytest

from bert_tf import UserError
from bert_tf.formats.classification import LabelledTableOptions, TableReader
from bert_tf.tasks.splits import stratified_split
from tests.support import INPUTS

with (INPUTS / "reviews.csv").open(encoding="utf-8", newline="") as file:
    REVIEWS = list(csv.reader(file))
A, B, C = "It boils fast", "It broke at once", "Nobody wrote back"


@pytest.fixture
def read(tmp_path):
    def read_table(content, labelled=True, table=None, problem_type=None, **columns):
        path = content
        if isinstance(content, str):
            path = tmp_path / "table.txt"
            path.write_text(content, "utf-8")
        options = LabelledTableOptions.from_arguments({**(table or {}), **columns})
        reader = TableReader(options, problem_type)
        examples = reader.read(path, labelled).items
        targets = [each.target.tolist() for each in examples] if labelled else None
        return [" / ".join(each.texts) for each in examples], targets, reader.label_set

    return read_table


def assert_the_reviews(found):
    texts, targets, labels = found
    assert [[t, labels.names[int(n)]] for t, n in zip(texts, targets, strict=True)] == REVIEWS[1:]


@pytest.mark.parametrize(
    "name",
    [".csv", ".jsonl", "-bom.csv", "-excel-german.csv", "-unicode-text.txt", "-label-spelling.csv"],
)
def test_the_same_reviews_however_they_are_saved(name, read, caplog):
    assert_the_reviews(read(INPUTS / f"reviews{name}"))
    assert ("several ways" in caplog.text) == ("spelling" in name)


def test_a_workbook(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Reviews of May"], [], *([None, *row] for row in REVIEWS)):
        book.active.append(row)
    book.save(tmp_path / "one.xlsx")
    assert_the_reviews(read(tmp_path / "one.xlsx"))
    book.copy_worksheet(book.active)
    book.save(tmp_path / "two.xlsx")
    with pytest.raises(UserError, match="`sheet`"):
        read(tmp_path / "two.xlsx")
    assert_the_reviews(read(tmp_path / "two.xlsx", table={"sheet": "Sheet"}))


def test_whatever_a_csv_writer_wrote_is_read_back(read):
    rng = random.Random(0)
    for _ in range(150):
        words = ["tea", "cup", "pot", "lid", '"', ",", ";", "|", "'", "\n", "é", "#"]
        texts = [f"a {n} b " + " ".join(rng.choices(words, k=rng.randint(1, 8))) for n in range(12)]
        rows = [["text", "label"]] * rng.randint(0, 1) + [[t, n % 2] for n, t in enumerate(texts)]
        written = io.StringIO()
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(written, delimiter=rng.choice(",;\t|"), quoting=quoting).writerows(rows)
        assert read(written.getvalue())[:2] == (texts, [0, 1] * 6)


def test_a_label_that_is_a_usual_name_makes_no_header(read):
    assert read(f"question\t{A}\npraise\t{B}\nquestion\t{C}\n")[0] == [A, B, C]


def test_numbered_columns_in_a_file_without_the_labels(read):
    assert read(f"{A}\t{B}\n", False, text_column="2", text_pair_column="1")[0] == [f"{B} / {A}"]


def test_stray_quotes_do_not_swallow_rows(read):
    assert read(f'1\t"{A}\n0\t{B}\n1\t{C}"\n')[0] == [f'"{A}', B, f'{C}"']


@pytest.mark.parametrize(
    "content, expected",
    [
        (
            f"{A}, really\n\n{B}, sadly\n\n{C}\n{A}\n\n",
            [f"{A}, really", "", f"{B}, sadly", "", C, A],
        ),
        (f"{A}, really\n{B}, sadly\n", [f"{A}, really", f"{B}, sadly"]),
        (f"text\nNA\n{B}\n", ["NA", B]),
        (f"{A},good\n,bad\n{C},bad\n", [A, "", C]),
        (f",text\n0,{A}\n1,{B}\n", [A, B]),
        (f"id,text,How did you first hear about our shop?\n1,{A},\n2,{B},ad\n", [A, B]),
        (f'text\n{A}\n""\n{B}\n""\n', [A, "", B, ""]),
        (f'{{"data": [{{"text": "{A}"}}, {{"text": "{B}"}}]}}', [A, B]),
        (f"id;remark\n1;{A}\n2;\n3;{C}\n", [A, "", C]),
    ],
)
def test_a_file_to_predict_on_keeps_every_row(content, expected, read):
    assert read(content, labelled=False)[0] == expected


@pytest.mark.parametrize(
    "labels, problem_type, names, targets",
    [
        (["2", "10", "2.0"], "single_label", ("2", "10"), [0, 1, 0]),
        (["4,8", "0,2", "3"], "regression", (), [4.8, 0.2, 3]),
        (["a|b", "a", "b"], "multi_label", ("a", "b"), [1, 1, 1, 0, 0, 1]),
        (["['a', 'b']", "[]", "['b']"], "multi_label", ("a", "b"), [1, 1, 0, 0, 0, 1]),
        (["bad.", "ｂａｄ", "bad", "bad", "ok"], "single_label", ("bad", "ok"), [0, 0, 0, 0, 1]),
        (["[1, 0]", "[0, 1]", "[1 1]"], "multi_label", ("0", "1"), [1, 0, 0, 1, 1, 1]),
        (["['a' 'b']", "['a']"], "multi_label", ("a", "b"), [1, 1, 1, 0]),
        (["1"] * 4 + ["2", "1|2"], "multi_label", ("1", "2"), [1, 0] * 4 + [0, 1, 1, 1]),
        (["Home, garden", "NA", "NA"], "single_label", ("Home, garden", "NA"), [0, 1, 1]),
    ],
)
def test_kinds_of_labels(labels, problem_type, names, targets, read):
    _, found, label_set = read("text\tlabel\n" + "".join(f"{A}\t{x}\n" for x in labels))
    assert (label_set.problem_type, label_set.names) == (problem_type, names)
    flat = [x for row in found for x in row] if problem_type == "multi_label" else found
    assert flat == pytest.approx(targets)


def test_columns_by_name_and_number(read):
    content = f"Title,Body,spam,rude\n{A},{B},1,0\n{B},{C},1,1\n"
    found = read(content, text_column="1", text_pair_column="title", label_column="spam,rude")
    assert found[:2] == ([f"{B} / {A}", f"{C} / {B}"], [[0, 1], [1, 1]])
    assert read(INPUTS / "scores-decimal-comma.csv")[0][0] == "A dog runs. / A dog is running."


@pytest.mark.parametrize(
    "content, message",
    [
        (INPUTS / "reviews-missing-label.csv", "line 4: the label is missing"),
        (f"text,label\n{A},1\n{B}, sadly,0\n{C},0\n", "line 3: 3 field"),
        (f"label,text,\n1,{A},\n0,{B}, sadly\n0,{C},\n", "line 3: 3 field"),
        (f"{A} 1\n{B}\t0\n{C}\t1\n{A}\t1\n", "line 1: 1 field"),
        (f'text,label\n"{A}, yes",1\n"{B},0\n{C},0\n', "line 3: a field opens"),
        (f"{A}\tx\ty\n{B}\tx\tz\n{C}\tw\ty\n", "Give `label_column`"),
        (f"text;score\n{A};1,200\n{B};3,400\n", "line 2: the comma"),
        (f"text;label\n{A};1,2\n{B};1\n{C};2\n", "Give `problem_type"),
        (f"text,label\n{A},1\n{B},1\n", "fewer than two labels"),
        ('{"text": "a b", "label": 1}\n{"text": "c d" "label": 0}\n', "line 2: not valid JSON"),
        ("text,label\n\n", "no examples"),
        ('\n""\n', "no examples"),
    ],
)
def test_refusals(content, message, read):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_sample_keeps_each_classs_share():
    strata = ["common"] * 950 + ["rare"] * 50 + ["single"]
    samples = [stratified_split(strata, 100, seed, keep_singles=True) for seed in (1, 1, 2)]
    for taken, rest in samples:
        assert sorted(taken + rest) == list(range(1001))
        assert [strata[index] for index in taken] == ["common"] * 95 + ["rare"] * 5
    assert samples[0] == samples[1] != samples[2]
