"""The files that `run_seq2seq` reads, and its scores."""

import json

import pytest

from bert_tf import UserError
from bert_tf.formats import parallel
from bert_tf.formats.parallel import ParallelOptions, SourceTargets
from bert_tf.tasks.generate import evaluation

PAIRS = [("The tea is cold, sadly", "Der Tee ist kalt"), ("We wait for you", "Wir warten auf dich")]
EXAMPLES = [SourceTargets(source, (target,)) for source, target in PAIRS]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read(tmp_path, name, content, **options):
    (tmp_path / name).write_text(content, "utf-8")
    checked = ParallelOptions.from_arguments(options)
    return parallel.read_pairs(tmp_path / name, checked, "train_target_file")[0].items


def read_aligned(tmp_path, sources, targets):
    (tmp_path / "a.en").write_bytes(sources.encode())
    (tmp_path / "a.de").write_bytes(targets.encode())
    return parallel.read_aligned(tmp_path / "a.en", tmp_path / "a.de", None).items


@pytest.mark.parametrize(
    "name, content, options",
    [
        ("a.csv", "target,source\n" + "".join(f'{t},"{s}"\n' for s, t in PAIRS), {}),
        ("a.txt", "".join(f"{s}\t{t}\n" for s, t in PAIRS), {}),
        ("a.tsv", "".join(f"7\t{t}\t{s}\n" for s, t in PAIRS), {"source_column": 2}),
        ("a.jsonl", json_lines({"source": s.split(" ", 1), "target": [t]} for s, t in PAIRS), {}),
        (
            "a.jsonl",
            json_lines({"a": s, "b": t.split(" ", 1)} for s, t in PAIRS),
            {"target_lists": "sentences", "source_column": "a"},
        ),
        (
            "a.jsonl",
            json_lines({"translation": {"de": t, "en": s}} for s, t in PAIRS),
            {"source_column": "en", "target_column": "de"},
        ),
    ],
)
def test_tables(name, content, options, tmp_path):
    assert read(tmp_path, name, content, **options) == EXAMPLES


def test_a_list_of_targets_may_be_several_right_ones(tmp_path):
    content = json_lines([{"source": "a", "target": ["b", "c"]}] * 2)
    with pytest.raises(UserError, match="line 1: the target is a list.*target_lists"):
        read(tmp_path, "a.jsonl", content)
    assert read(tmp_path, "a.jsonl", content, target_lists="alternatives")[0].targets == ("b", "c")


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.csv", "source,target\na,b\nc,\n", "line 3: the target is empty. 1 of 2"),
        ("a.en", "One, two\nThree, four\n", "train_target_file"),
        ("a.jsonl", json_lines([{"source": [1], "target": "b"}] * 2), "line 1: .* neither a text"),
        ("a.jsonl", json_lines(dict.fromkeys("abc", s) for s, _ in PAIRS), "source_column"),
    ],
)
def test_bad_tables(name, content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content)


def test_only_line_ends_part_aligned_lines(tmp_path):
    found = read_aligned(tmp_path, "\ufeffa\tb\r\n\r\nc\u2028d", "e\n\nf\x85g\n\n")
    assert found == [SourceTargets("a\tb", ("e",)), SourceTargets("c\u2028d", ("f\x85g",))]


@pytest.mark.parametrize(
    "targets, message",
    [
        ("a\nb\n", "a.en has 3 lines, but .*a.de has 2"),
        ("a\n \nc\n", "a.de, line 2: the target is empty"),
    ],
)
def test_files_that_are_not_aligned(targets, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_aligned(tmp_path, "a\nb\nc\n", targets)


def test_chinese_is_scored_by_characters():
    found = evaluation.score_generations(
        ["今天天气很好"], [["今天天气不好", "下雨"]], lowercase=False
    )
    assert found.scores["eval_rouge1"] == pytest.approx(100 * 5 / 6)
    assert found.scores["eval_bleu"] == pytest.approx(100 * (5 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25)
    assert "tok:zh" in found.notes[0]


def test_a_model_without_capitals_is_scored_without_them():
    texts = ["die straße ist schön"], [["Die Straße ist schön"]]
    assert list(
        evaluation.score_generations(*texts, lowercase=True).scores.values()
    ) == pytest.approx([100] * 5)
    assert evaluation.score_generations(*texts, lowercase=False).scores["eval_bleu"] < 50
