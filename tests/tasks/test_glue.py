import pytest

from bert_tf import UserError
from bert_tf.formats import classification

A, B = 'He said "go', "They left at noon today"
PAIR = (A, B)
NLI = ["7"] * 8
# For each task: a training row, its target, and a test row.
ROWS = {
    "CoLA": (["gj04", "1", "", A], 1, ["0", A]),
    "SST-2": ([A, "1"], 1, ["0", A]),
    "MRPC": (["1", "5", "6", *PAIR], 1, ["0", "5", "6", *PAIR]),
    "STS-B": ([*"0abcdef", *PAIR, "3.8"], 3.8, [*"0abcdef", *PAIR]),
    "QQP": (["0", "1", "2", *PAIR, "1"], 1, ["0", *PAIR]),
    "MNLI": ([*NLI, *PAIR, "neutral", "entailment"], 1, [*NLI, *PAIR]),
    "QNLI": (["0", *PAIR, "not_entailment"], 1, ["0", *PAIR]),
    "RTE": (["0", *PAIR, "entailment"], 0, ["0", *PAIR]),
    "WNLI": (["0", *PAIR, "0"], 0, ["0", *PAIR]),
    "XNLI": ([*PAIR, "contradictory"], 0, ["zh", "neutral", *"abcd", *PAIR]),
}


def read(folder, name, split, rows):
    path = split.path(folder, "zh")
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join("\t".join(row) + "\r\n" for row in rows), "utf-8-sig")
    return classification.read_split(classification.GLUE_TASKS[name], split, folder, "zh").items


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("name", ROWS)
def test_layouts(name, header, tmp_path):
    task, (train, target, test) = classification.GLUE_TASKS[name], ROWS[name]
    for split, row, targets in (
        (task.train, train, [target] * 2),
        (task.test[0], test, [None] * 2),
    ):
        found = read(tmp_path, name, split, [["column"] * len(row)] * header + [row, row])
        assert [each.texts for each in found] == [PAIR[: len(split.texts)]] * 2
        assert [each.target for each in found] == pytest.approx(targets)


@pytest.mark.parametrize("name, label", [("XNLI", "entailment"), ("PAWS-X", "1")])
def test_layouts_with_a_file_for_each_language(name, label, tmp_path):
    (tmp_path / "dev-de.tsv").write_text(f"Ja\tNein\t{label}\r\n" * 2)
    (tmp_path / "test-de.tsv").write_text("Ja\tNein\r\n" * 2)
    task = classification.GLUE_TASKS[name]
    for split in (task.test[0], task.dev[0]):
        found = classification.read_glue(task, [split], tmp_path, "de", None)[""].items
        assert [each.texts for each in found] == [("Ja", "Nein")] * 2
    assert [each.target for each in found] == [1, 1]


def test_xnli_keeps_one_language(tmp_path):
    rows = [[language, "neutral", *"abcd", language, B] for language in ("de", "zh", "en")]
    [example] = read(tmp_path, "XNLI", classification.GLUE_TASKS["XNLI"].dev[0], rows)
    assert example.texts == ("zh", B)


@pytest.mark.parametrize(
    "row, message", [([B, "good"], "line 2: the label is 'good'"), ([B], "line 2: 1 tab-separated")]
)
def test_a_bad_row_is_named(row, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "SST-2", classification.GLUE_TASKS["SST-2"].train, [[B, "1"], row])
