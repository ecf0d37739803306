"""Reading, pairing, marking and scoring relations. None of it needs a trained model."""

import dataclasses
import itertools

import pytest

from benchmarks.semeval_scorer import macro_f1
from bert_tf import BertConfig, Tokenizer, UserError, Vocabulary
from bert_tf.formats.relations import (
    MARKERS,
    Passage,
    RelationDataOptions,
    from_marked,
    read_passages,
)
from bert_tf.formats.sources import Examples
from bert_tf.formats.spans import Link, Span
from bert_tf.tasks.relate import encoding
from bert_tf.tasks.relate.encoding import Schema
from bert_tf.tasks.relate.task import RelateTask

TOKENS = ["[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcx$#<>", "e1", "ab", *MARKERS]
TOKENIZER = Tokenizer(Vocabulary(TOKENS))
SEMEVAL = (
    '1\t"The "old" <e1>lid</e1> of a <e2>jar</e2>."\r\nPart(e1,e2)\r\nComment: x\r\n\r\n'
    '7\t"A <e1>cat</e1>, a <e2>dog</e2>."\r\nOther\r\nComment:\r\n\r\n'
)


@pytest.fixture
def read(tmp_path):
    def read_content(content, name="train.txt", labelled=True, **options):
        (tmp_path / name).write_text(content, "utf-8", newline="")
        return read_passages(tmp_path / name, RelationDataOptions(**options), labelled).items

    return read_content


def spelt(passage, length=128, distance=50, schema=None, title=None):
    settings = {"max_seq_length": length, "max_distance": distance}
    settings["schema"] = dataclasses.asdict(schema or Schema())
    task = RelateTask(BertConfig(len(TOKENS)), TOKENIZER, settings, ("no_relation", "r"))
    sequences = task.encode([passage], title).sequences
    names = [*TOKENS, "(1", "1)", "(2", "2)"]
    rows = (sequences.token_ids[a + 1 : b - 1] for a, b in itertools.pairwise(sequences.starts))
    return [" ".join(names[n] for n in row) for row in rows], sequences.targets.tolist()


def test_semevals_layout(read):
    first, second = read(SEMEVAL)
    assert (first.text, first.spans) == ('The "old" lid of a jar.', ((10, 13, ""), (19, 22, "")))
    assert (first.label, second.label, second.fields["id"]) == ("Part(e1,e2)", "Other", "7")
    assert (
        len(read('8\t"<e1>a</e1> <e2>b</e2>"\n9\t"<e1>a</e1> <e2>c</e2>"\n', labelled=False)) == 2
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,sentence,relation\n4,"<e2>Ann</e2>, of <e1>Acme</e1>",employs\n'),
        ("a.tsv", "employs\t<e2>Ann</e2>, of <e1>Acme</e1>\n" * 2),
        ("a.jsonl", '{"s": "<E2> Ann </E2>, of <E1>Acme</E1>", "label": "employs"}\n'),
    ],
)
def test_tables_with_markers(read, name, content):
    found = read(content, name)[0]
    assert [found.text[a:b] for a, b, _ in found.spans] == ["Acme", "Ann"]
    assert found.label == "employs"


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (SEMEVAL.replace("<e2>dog", "dog"), "line 5, id 7: .* has no <e2>"),
        (SEMEVAL.replace("A <e1>", "<e1>A <e1>"), "line 5, id 7: .* has 2 <e1>"),
        (SEMEVAL.replace("cat", " "), "line 5, id 7: no text stands between"),
        (SEMEVAL.replace("Other\r\n", ""), "line 5: the sentence has no label"),
        (SEMEVAL.replace('7\t"', "7\t"), "line 5: this is neither"),
        ("text,label\na cat and a dog,Other\n", "line 2: no text here or below has <e1>"),
        ("text,label\n<e1>a</e1> <e2>b</e2>,r\na b,r\n", "line 3: .* has no <e1>"),
    ],
)
def test_a_bad_record_is_named(read, content, error):
    with pytest.raises(UserError, match=error):
        read(content)


def test_markers_stand_exactly_round_their_spans():
    assert spelt(from_marked("<e2>a</e2><e1>b</e1> c", ""))[0] == ["(2 a 2) (1 b 1) c"]
    assert spelt(from_marked("<e1>a <e2>b</e2> c</e1>", ""))[0] == ["(1 a (2 b 2) c 1)"]


def test_no_text_becomes_a_marker():
    passage = Passage("a <e1> $ # b", (Span(0, 1), Span(11, 12)))
    assert spelt(passage)[0][0] == "(1 a 1) < e1 > $ # (2 b 2)"


def test_both_spans_stay_in_view_in_a_long_text():
    far = "x " * 500
    [found], _ = spelt(from_marked(f"{far}c <e1>a</e1> c {far}c <e2>b</e2> c {far}", ""), length=16)
    assert found == "x c (1 a 1) c x x c (2 b 2) c x"


def test_the_negatives_are_near_pairs_whose_types_can_be_related(caplog):
    ann, acme, oslo, far = Span(0, 1, "P"), Span(2, 3, "O"), Span(4, 5, "O"), Span(16, 17, "O")
    links = (Link(ann, oslo, "r"), Link(ann, far, "r"), Link(ann, oslo, "s"))
    passage = Passage("a b c x x x x x b", (ann, acme, oslo, far), links)
    schema = Schema.of_data(Examples("data", [passage]), None)
    found, targets = spelt(passage, distance=5, schema=schema, title="Data")
    assert [each[:17] for each in found] == ["(1 a 1) (2 b 2) c", "(1 a 1) b (2 c 2)"]
    assert targets == [0, 1]
    assert "1 relation(s) can be neither" in caplog.text and "1 relation(s) join" in caplog.text


def test_a_text_with_too_many_pairs_is_refused():
    spans = tuple(Span(0, 1, str(number)) for number in range(5000))
    with pytest.raises(UserError, match=f"over {encoding.MOST_PAIRS:,} pairs"):
        spelt(Passage("a", spans))


def test_the_official_score_needs_the_direction_and_leaves_other_out():
    key = ["A(e1,e2)", "A(e2,e1)", "A(e1,e2)", "B(e1,e2)", "Other", "Other"]
    proposed = ["A(e1,e2)", "A(e1,e2)", "Other", "B(e1,e2)", "B(e2,e1)", "Other"]
    # A has 1 right of 2 proposed and 3 actual, and B 1 of 2 and 1.
    expected = (2 * 1 / (2 + 3) + 2 * 1 / (2 + 1)) / 2
    assert macro_f1(dict(enumerate(key)), dict(enumerate(proposed))) == pytest.approx(expected)


@pytest.mark.parametrize("label", ["negative", "other"])
def test_every_arrow_in_an_export_is_a_relation(label):
    first, second = Span(0, 1), Span(2, 3)
    data = Examples("data", [Passage("a b", (first, second), (Link(first, second, label),))])
    assert Schema.of_data(data, None).classes(data.items) == ["no_relation", label]
    with pytest.raises(UserError, match="has no 'nope'"):
        Schema.of_data(data, "nope")
