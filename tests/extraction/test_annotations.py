"""Reading and writing the exports of annotation tools."""

import json

import pytest

from bert_tf import UserError
from bert_tf.formats import annotation_tools
from bert_tf.formats.annotation_tools import USUAL_LAYOUTS, find_layout
from bert_tf.formats.annotations import AnnotationReader
from bert_tf.formats.sources import Rows
from bert_tf.formats.tagging import TaggedDataOptions, read_sentences
from tests.extraction.stories import LAYOUTS, as_doccano, as_label_studio, as_prodigy, stories


def read(records, unit="auto", labelled=True):
    reader = AnnotationReader(lambda line: f"line {line}", "links", labelled, unit=unit)
    return reader.read(list(enumerate(records, 1)), find_layout(records))


def content(annotation):
    spans = list(annotation.spans)
    links = [
        (spans.index(head), spans.index(tail), label) for head, tail, label in annotation.links
    ]
    return annotation.text, spans, links


def covered(annotation):
    return [annotation.text[start:end] for start, end, _ in annotation.spans]


@pytest.mark.parametrize("tool", LAYOUTS)
def test_every_layout_gives_the_same(tool):
    found = read([LAYOUTS[tool](*story) for story in stories(8)])
    assert list(map(content, found)) == stories(8)
    assert found[0].layout.tool == tool


@pytest.mark.parametrize("utf16", [False, True])
@pytest.mark.parametrize("tool", LAYOUTS)
def test_what_is_written_reads_back(tool, utf16):
    story = "😀😀 Ada lives in Oslo.", [(3, 6, "PER"), (16, 20, "LOC")], [(0, 1, "lives_in")]
    [found] = read([{"id": 5, **LAYOUTS[tool](*story)}])
    record = json.loads(
        json.dumps(annotation_tools.as_tool_record(found, found.layout._replace(utf16=utf16)))
    )
    [again] = read([record], labelled=False)
    assert content(again) == story and record["id"] == 5
    assert again.layout == found.layout._replace(utf16=utf16)
    assert not {"answer", "_task_hash", "annotations"} & record.keys()


def test_prodigy_gets_tokens_that_end_where_spans_do():
    [found] = read([{"text": "Berlinreise 去北京", "label": [[0, 6, "LOC"], [13, 15, "LOC"]]}])
    record = annotation_tools.as_tool_record(found, USUAL_LAYOUTS["prodigy"])
    tokens = [token["text"] for token in record["tokens"]]
    assert tokens == ["Berlin", "reise", "去", "北", "京"]
    assert [(s["token_start"], s["token_end"]) for s in record["spans"]] == [(0, 0), (3, 4)]


@pytest.mark.parametrize(
    ("records", "names"),
    [
        ([{"text": "😀 Ada left", "label": [[3, 6, "PER"]]}], ["Ada"]),
        ([{"text": "😀 Ada left", "label": [[2, 5, "PER"]]}], ["Ada"]),
        ([{"text": "😀我在北京", "label": [[4, 6, "LOC"]]}], ["北京"]),
        ([{"text": "😀在北京住着", "spans": [{"start": 3, "end": 5, "text": "北京"}]}], ["北京"]),
        (
            [
                {"text": "😀在北京住着", "label": [[3, 5, "LOC"]]},
                {"text": "北京很大", "label": [[0, 2, "LOC"]]},
            ],
            ["北京"],
        ),
    ],
)
def test_the_unit_of_offsets_is_recognised(records, names, caplog):
    assert covered(read(records)[0]) == names
    assert "--offsets" not in caplog.text and "offsets=" not in caplog.text


def test_a_unit_that_cannot_be_told_is_named_and_can_be_given():
    records = [{"text": "😀在北京住着", "label": [[3, 5, "LOC"]]}]
    with pytest.raises(UserError, match="utf16"):
        read(records)
    assert covered(read(records, "utf16")[0]) == ["北京"]


def test_refused_annotations_are_left_out_and_counted(caplog):
    story = stories(1)[0]
    answers = [{**as_prodigy(*story), "answer": each} for each in ("reject", "accept", "ignore")]
    assert [each.line for each in read(answers)] == [2]
    cancelled, done, untouched = (as_label_studio(*story) for _ in range(3))
    cancelled["annotations"][0]["was_cancelled"] = True
    untouched["predictions"], untouched["annotations"] = untouched["annotations"], []
    assert [each.line for each in read([cancelled, done, untouched])] == [2]
    assert caplog.text.count("2 record(s) were rejected") == 2
    assert len(read(answers, labelled=False)) == 3


def test_annotators_must_agree_unless_one_is_the_ground_truth():
    task, other = as_label_studio(*stories(1)[0]), as_label_studio("", [(0, 2, "LOC")], [])
    task["annotations"] += other["annotations"]
    with pytest.raises(UserError, match="line 1: its annotations disagree"):
        read([task])
    task["annotations"][1]["ground_truth"] = True
    assert read([task])[0].spans == ((0, 2, "LOC"),)


def test_arrows_both_ways_and_without_a_label():
    task = as_label_studio(*stories(1)[0])
    task["annotations"][0]["result"][-1] |= {"direction": "bi", "labels": []}
    assert sorted(content(read([task])[0])[2]) == [(0, 1, "related"), (1, 0, "related")]


def test_prodigy_may_relate_bare_words():
    record = as_prodigy("Ada left", [(0, 3, "PER"), (4, 8, None)], [(1, 0, "who")])
    del record["spans"][1]
    assert content(read([record])[0])[1:] == ([(0, 3, "PER"), (4, 8, "")], [(1, 0, "who")])


def test_spans_that_miss_their_text_are_moved_or_left_out(caplog):
    record = as_prodigy(
        "Hi\r\nAda of Oslo ", [(3, 6, "PER"), (0, 2, "PER"), (10, 16, "LOC")], [(1, 2, "lives_in")]
    )
    record["spans"][0]["text"], record["spans"][1]["text"] = "Ada", "Ben"
    [found] = read([record])
    assert covered(found) == ["Ada", "Oslo"] and not found.links
    for said in ("1 span(s) miss", "1 span(s) are blank or miss", "1 relation(s) lost a span"):
        assert said in caplog.text


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"entities": [{"start_offset": 0, "end_offset": 99}]}, "from 0 to 99 does not lie within"),
        ({"entities": [{"start_offset": -1, "end_offset": 2}]}, "from -1 to 2 does not lie within"),
        ({"entities": [{"start_offset": "a", "end_offset": 2}]}, "is not a span"),
        ({"entities": "Ada"}, "the spans must be a list"),
        ({"relations": [{"from_id": 70, "to_id": 9, "type": "x"}]}, "the tail of the relation 'x'"),
        ({"relations": [[5, 0, "x"]]}, "the head of the relation 'x'"),
        ({"relations": [{"from_id": 70, "to_id": 71}]}, "is not a relation"),
        ({"text": None}, "no text named"),
    ],
)
def test_a_bad_record_is_named(change, error):
    good = as_doccano(*stories(1)[0])
    with pytest.raises(UserError, match=f"line 2, id 17: .*{error}"):
        read([good, {**good, "id": 17, "relations": [], **change}])


def spans_for_tagging(records, **columns):
    found = read_sentences(Rows("data", records), TaggedDataOptions(**columns), labelled=True)
    return [covered(sentence.annotation) for sentence in found.items]


@pytest.mark.parametrize("other", [{"data": {"source": "web"}}, {"tokens": ["Ada", "left"]}])
def test_other_fields_do_not_hide_the_spans(other):
    record = {"text": "Ada left", "label": [[0, 3, "PER"]], **other}
    assert spans_for_tagging([record]) == [["Ada"]]


def test_spans_in_several_fields_must_be_named():
    people, places = ([{"start": n, "end": n + 3, "labels": ["X"]}] for n in (0, 7))
    records = [{"text": "Ada of Rom", "people": people, "places": places}]
    for columns in ({}, {"label_column": "towns"}):
        with pytest.raises(UserError, match="spans in 'people' and 'places'"):
            spans_for_tagging(records, **columns)
    assert spans_for_tagging(records, label_column="people,places") == [["Ada", "Rom"]]


def test_spans_on_several_texts_must_be_named():
    task = as_label_studio("Ada left", [(0, 3, "PER"), (0, 4, "LOC")], [])
    task["data"]["body"] = "Oslo is cold"
    task["annotations"][0]["result"][1] |= {"from_name": "towns", "to_name": "body"}
    with pytest.raises(UserError, match="'kinds' on 'story' and 'towns' on 'body'"):
        spans_for_tagging([task])
    assert spans_for_tagging([task], label_column="towns") == [["Oslo"]]


def test_json_min_has_a_record_for_each_annotation(caplog):
    def record(label):
        spans = [{"start": 0, "end": 3, "labels": [label]}]
        return {"id": 1, "annotation_id": label, "text": "Ada", "label": spans}

    assert len(read([record("PER"), record("ORG"), {"id": 2, "text": "Ben"}])) == 2
    assert "1 record(s) were rejected" in caplog.text and "1 record(s) repeat" in caplog.text


def test_relations_by_number_count_the_records_own_list():
    spans = [{"start": 0, "end": 3, "labels": ["A", "B"]}, {"start": 7, "end": 10, "labels": ["C"]}]
    [found] = read([{"text": "Ada of Rom", "entities": spans, "relations": [[0, 1, "x"]]}])
    assert found.links == (((0, 3, "A"), (7, 10, "C"), "x"),)


def test_what_cannot_be_trained_on_is_refused(tmp_path):
    with pytest.raises(UserError, match="yes or no on one span"):
        read([{**as_prodigy(*stories(1)[0]), "_view_id": "ner"}])
    (tmp_path / "a.csv").write_text('id,text,label\n1,Ada,"[{""start"":0,""end"":3}]"\n')
    with pytest.raises(UserError, match="line 2: spans in a table's cells"):
        read_sentences(tmp_path / "a.csv", TaggedDataOptions(), labelled=True)
