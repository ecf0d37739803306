"""Offsets mean the same characters under every tokenizer, and in every annotation tool."""

import json
import unicodedata

import pytest

import bert_tf
from bert_tf import UserError
from bert_tf.formats import annotation_tools
from bert_tf.formats.annotation_tools import USUAL_LAYOUTS
from bert_tf.formats.relations import Passage
from bert_tf.formats.sentences import Splitting, split_text
from bert_tf.formats.spans import Annotation, Link, Span
from bert_tf.tasks.relate import encoding
from bert_tf.tasks.relate.encoding import Schema
from bert_tf.tokenization.library_tokenizer import LibraryTokenizer
from bert_tf.tokenization.tokenizer_files import Casing, load_tokenizer
from tests.support import INPUTS, ORACLE, TRANSFORMERS

FAULTS = INPUTS / "faults"
TOKENIZERS = {
    "wordpiece": ORACLE / "vocab.txt",
    "bytes": TRANSFORMERS / "RobertaModel/tokenizer.json",
    "bytes_by_word": FAULTS / "roberta-split-words/tokenizer.json",
    "unigram": TRANSFORMERS / "XLMRobertaModel/tokenizer.json",
    "unigram_japanese": FAULTS / "xlmr-tiny/tokenizer.json",
}
TEXT = " Ada woont in Utrecht,  (Leiden) 😀 ﬁn\nアキラさんは " + unicodedata.normalize(
    "NFD", "café"
)


@pytest.fixture(params=TOKENIZERS)
def tokenizer(request):
    return load_tokenizer(TOKENIZERS[request.param], Casing())


def covered(spans):
    return sorted({place for start, end in spans for place in range(start, end)})


def test_tokens_and_tagged_parts_cover_all_but_the_spaces(tokenizer):
    expected = [place for place, character in enumerate(TEXT) if not character.isspace()]
    tokens = tokenizer.tokenize_with_offsets(TEXT)
    assert [token.id for token in tokens] == tokenizer.encode(TEXT)
    assert covered((token.start, token.end) for token in tokens) == expected
    assert covered(split_text(TEXT, tokenizer, Splitting(False, True)).spans) == expected


def test_an_accent_that_a_normalizer_absorbs_stays_in_its_token():
    definition = json.loads(TOKENIZERS["unigram"].read_text("utf-8"))
    composing = LibraryTokenizer(json.dumps(definition | {"normalizer": {"type": "NFC"}}), {})
    text = unicodedata.normalize("NFD", "café noir")
    tokens = composing.tokenize_with_offsets(text)
    assert covered((token.start, token.end) for token in tokens) == [0, 1, 2, 3, 4, 6, 7, 8, 9]


def test_a_relations_markers_enclose_its_spans(tokenizer):
    passage = Passage("Ada woont in Utrecht", (Span(0, 3), Span(13, 20)))
    tokens = encoding.tokenize_passage(passage, tokenizer)
    for span, word in zip(passage.spans, ("Ada", "Utrecht"), strict=True):
        inside = tokens.ids[tokens.at[span.start] : tokens.at[span.end]]
        assert inside.tobytes() == tokenizer.encode_after_space(word)


def test_answers_keep_their_first_letter_also_in_an_export(tmp_path):
    path = FAULTS / "dutch-answers.jsonl"
    rows = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    model = bert_tf.train(
        "answer",
        path,
        init_checkpoint=FAULTS / "roberta-split-words",
        output_dir=tmp_path / "run",
        learning_rate=3e-3,
        num_train_epochs=40,
        max_seq_length=48,
        doc_stride=16,
        max_query_length=16,
    )
    model.export(tmp_path / "onnx", "onnx")
    for reader in (model, bert_tf.load(tmp_path / "onnx")):
        answers = reader.answer("Waar woont hij?", [row["context"] for row in rows])
        assert [answer.text for answer in answers] == [row["answer"] for row in rows]
        assert (answers[0].start, answers[0].end) == (13, 20)


@pytest.mark.parametrize("given", [["a", "b"], b"a", None])
def test_a_tokenizer_refuses_what_is_not_one_text(tokenizer, given):
    methods = "encode tokenize tokenize_with_offsets tokenize_with_masks words encode_after_space"
    for name in methods.split():
        with pytest.raises(UserError, match="takes one text"):
            getattr(tokenizer, name)(given)


def test_prodigy_gets_tokens_that_can_be_selected_in_any_script():
    record = annotation_tools.as_tool_record(
        Annotation("दिल्ली パリに ที่ตาก"), USUAL_LAYOUTS["prodigy"]
    )
    tokens = [token["text"] for token in record["tokens"]]
    assert tokens == ["दिल्ली", "パ", "リ", "に", "ที่", "ต", "า", "ก"]


def test_doccanos_ids_are_unique_in_the_file():
    ada, oslo = Span(0, 3, "PER"), Span(13, 17, "LOC")
    links = (Link(ada, oslo, "in"), Link(oslo, ada, "has"), Link(ada, oslo, "likes"))
    annotations = [Annotation("Ada lives in Oslo", (ada, oslo), links)] * 3
    records = list(
        map(json.loads, annotation_tools.as_tool_json(annotations, USUAL_LAYOUTS["doccano"]))
    )
    labels = {span["id"]: span["label"] for record in records for span in record["entities"]}
    relations = {each["id"]: each for record in records for each in record["relations"]}
    assert (len(labels), len(relations)) == (6, 9)
    for record in records:
        first = record["relations"][0]
        assert [first["from_id"], first["to_id"]] == [span["id"] for span in record["entities"]]


@pytest.mark.parametrize(
    ("schema", "read", "distant"),
    [
        (Schema(), 4, 4),
        (Schema(in_text_order=True), 2, 4),
        (Schema(signatures=[("LOC", "PER", "home_of")]), 2, 2),
    ],
)
def test_distant_pairs_are_counted_if_their_types_may_be_related(schema, read, distant):
    spans = (Span(0, 1, "PER"), Span(2, 3, "LOC"), Span(14, 15, "PER"), Span(16, 17, "LOC"))
    passage = Passage("a a . . . . . a a", spans)
    tokens = encoding.tokenize_passage(passage, load_tokenizer(TOKENIZERS["wordpiece"], Casing()))
    found = encoding.candidate_pairs(passage, tokens, schema, distance=4)
    assert (len(found.pairs), found.distant) == (read, distant)
    assert encoding.candidate_pairs(passage, tokens, schema, distance=7).distant == 0


def far_apart(between):
    text = f"a {'. ' * between}a"
    spans = [[0, 1, "PER"], [len(text) - 1, len(text), "LOC"]]
    return {"text": text, "label": spans, "relations": [[0, 1, "in"]]}


@pytest.fixture(scope="module")
def relations(tmp_path_factory):
    return bert_tf.train(
        "relate",
        [far_apart(3), far_apart(60)],
        init_checkpoint=TRANSFORMERS / "BertModel",
        output_dir=tmp_path_factory.mktemp("relations"),
        dev_fraction=0,
        num_train_steps=1,
    )


@pytest.fixture
def predicted(relations, tmp_path):
    def predict(records, **options):
        (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
        bert_tf.predict(relations, tmp_path / "in.jsonl", tmp_path / "out.jsonl", **options)
        return list(map(json.loads, (tmp_path / "out.jsonl").read_text("utf-8").splitlines()))

    return predict


def test_the_distance_fits_the_training_relations_and_results_count_the_rest(
    relations, predicted, caplog
):
    records = [far_apart(60), far_apart(61)]
    found = [relations.relate(each["text"], each["label"]) for each in records]
    assert [each.distant_pairs for each in found] == [0, 1]
    assert "1 entity pair(s) are over" in caplog.text
    assert [each["distant_pairs"] for each in predicted(records)] == [0, 1]


@pytest.mark.parametrize(
    ("options", "offsets"),
    [({}, [(5, 8), (18, 22)]), ({"offsets": "characters"}, [(3, 6), (16, 20)])],
)
def test_doccano_gets_offsets_in_utf16(options, offsets, predicted):
    spans = [{"start": 3, "end": 6, "label": "PER"}, {"start": 16, "end": 20, "label": "LOC"}]
    records = [{"text": "😀😀 Ada lives in Oslo", "entities": spans}]
    [written] = predicted(records, output_format="doccano", **options)
    assert [(each["start_offset"], each["end_offset"]) for each in written["entities"]] == offsets


def test_spans_whose_unit_does_not_show_are_never_guessed_late_in_a_stream(predicted):
    plain = [{"text": "😀 Ada left", "label": [[3, 6, "PER"]]}] * 256
    unclear = {"text": "😀在北京住着", "label": [[3, 5, "LOC"]]}
    with pytest.raises(UserError, match="line 257.*offsets"):
        predicted([*plain, unclear])
    doccanos = {"text": unclear["text"], "entities": [{"start_offset": 3, "end_offset": 5}]}
    assert predicted([*plain, doccanos])[-1]["entities"][0]["text"] == "北京"
