"""Each command finds its columns by their flags and names, or asks."""

import csv
import json
import random

import pytest

from bert_tf import UserError
from bert_tf.formats import parallel
from bert_tf.formats.classification import LabelledTableOptions, TableReader
from bert_tf.formats.columns import ColumnNames, input_roles
from bert_tf.formats.documents import DocumentOptions, Documents, read_qrels
from bert_tf.formats.pairs import PairOptions, PairReader, Query, ScoredPair
from bert_tf.formats.parallel import ParallelOptions
from bert_tf.formats.relations import RelationDataOptions, read_passages
from bert_tf.formats.sources import Rows
from bert_tf.formats.squad import read_questions
from bert_tf.formats.table import TableOptions
from bert_tf.formats.tagging import TaggedDataOptions, read_sentences
from bert_tf.formats.unlabelled import InputReader
from tests.support import INPUTS

FAULTS = INPUTS / "faults"
FERRY = "The ferry leaves the harbour at seven every morning."
BREAD = "Our bread needs only flour, water, salt and time."
BEE = "A bee dances to tell the others where the flowers are."
ASKED = "when does the ferry leave"
NAMES = ["Ada", "Ben", "Cleo", "Dan", "Eva", "Finn", "Gus", "Hal"]
QUESTIONS = [f"where does {name} live now" for name in NAMES]
ANSWERS = [f"{name} lives in the old house by the mill." for name in NAMES]
OTHERS = [f"{name} sold the boat last spring." for name in NAMES]
MOODS = ["good", "bad"] * 4


def for_classes(source, **flags):
    reader = TableReader(LabelledTableOptions.from_arguments(flags))
    examples = reader.read(source, labelled=True).items
    return [(*each.texts, reader.label_set.names[int(each.target)]) for each in examples]


def for_embeddings(source, **flags):
    return PairReader(PairOptions.from_arguments(flags)).read(source).items


def for_generating(source, **flags):
    examples, _ = parallel.read_pairs(source, ParallelOptions.from_arguments(flags), "target_file")
    return [(each.source, *each.targets) for each in examples.items]


def for_relations(source, **flags):
    passages = read_passages(source, RelationDataOptions.from_arguments(flags), True).items
    return [(each.marked, each.label) for each in passages]


def for_tags(source):
    return [
        (each.words, each.tags) for each in read_sentences(source, TaggedDataOptions(), True).items
    ]


def for_answers(source):
    return [(q.text, q.context, q.span) for q in read_questions(source, True, False).items]


def to_predict(source, trained_on=("",), **flags):
    reader = InputReader(
        source, "auto", TableOptions(**flags), input_roles(ColumnNames(), trained_on)
    )
    return [each.texts for group in reader.groups() for each in group]


def documents(source, flag="corpus", **flags):
    return Documents(source, flag, DocumentOptions.from_arguments(flags))


def to_search(source, **flags):
    found = documents(source, **flags)
    return list(zip(found.ids, found, strict=True))


def judgements(source):
    texts = Rows("texts", [{"id": n, "text": text} for n, text in enumerate(ANSWERS)])
    return read_qrels(source, documents(texts, "queries"), documents(texts))


@pytest.fixture
def saved(tmp_path):
    def save(columns, name="table.csv", header=True, separator=",", title=""):
        path = tmp_path / name
        if isinstance(columns, str):
            path.write_bytes(columns.encode())
            return path
        rows = list(zip(*columns.values(), strict=True))
        with path.open("w", encoding="utf-8", newline="") as file:
            if name.endswith(".jsonl"):
                file.writelines(json.dumps(dict(zip(columns, r, strict=True))) + "\n" for r in rows)
            else:
                file.write(title)
                csv.writer(file, delimiter=separator).writerows([columns] * header + rows)
        return path

    return save


MARKED = [f"<e1>{name}</e1> lives by <e2>the mill</e2>." for name in NAMES]
TABLES = [
    (for_classes, {"text": ANSWERS, "label": MOODS}),
    (for_classes, {"premise": ANSWERS, "hypothesis": OTHERS, "category": MOODS}),
    (for_classes, {"feedback": ANSWERS, "mood": MOODS}),
    (for_embeddings, {"question": QUESTIONS, "answer": ANSWERS}),
    (for_embeddings, {"anchor": QUESTIONS, "pos": ANSWERS, "neg1": OTHERS, "neg2": OTHERS[::-1]}),
    (for_embeddings, {"sentence1": ANSWERS, "sentence2": OTHERS, "score": [0.5, 4] * 4}),
    (for_embeddings, {"text": ANSWERS, "label": MOODS}),
    (for_generating, {"source_text": QUESTIONS, "target_text": ANSWERS}),
    (for_generating, {"article": ANSWERS, "headline": OTHERS}),
    (for_relations, {"sentence": MARKED, "relation": MOODS}),
    (for_tags, {"sentence_id": [1] * 4 + [2] * 4, "word": NAMES, "tag": ["B-PER", "O"] * 4}),
    (for_answers, {"question": QUESTIONS, "context": ANSWERS, "answer": ["the mill"] * 8}),
    (to_predict, {"review": ANSWERS}),
    (lambda path: to_predict(path, ("", "")), {"text_a": QUESTIONS, "text_b": ANSWERS}),
    (to_search, {"docid": NAMES, "title": OTHERS, "text": ANSWERS}),
    (judgements, {"query-id": [0, 0, 1, 2] * 2, "corpus-id": range(8), "score": [2, 0] * 4}),
]
SPARE_COLUMNS = {
    "idx": range(100, 108),
    "created": [f"2026-01-0{n} 10:0{n}" for n in range(1, 9)],
    "lang": ["en"] * 8,
    "region": ["north", "south"] * 4,
    "weight": [n / 7 for n in range(8)],
    "notes": [f"{name} has checked this row twice" for name in NAMES],
    "blank": [""] * 8,
}


@pytest.mark.parametrize("read, columns", TABLES)
def test_reordered_and_spare_columns_give_the_same_examples_or_an_error(read, columns, saved):
    rng = random.Random(0)
    endings = {for_answers: ["jsonl"], for_tags: ["csv"]}.get(read, ["csv", "jsonl"])
    expected = read(saved(columns, f"table.{endings[0]}"))
    for _ in range(30):
        spare = rng.sample(sorted(SPARE_COLUMNS.items()), rng.choice([0, 1, 1, 2, 3]))
        spelt = rng.choice([str, str.upper, str.title])
        mixed = rng.sample([*columns.items(), *spare], len(columns) + len(spare))
        path = saved(
            {spelt(name): cells for name, cells in mixed},
            f"table.{rng.choice(endings)}",
            separator=rng.choice(",;\t|"),
        )
        try:
            found = read(path)
        except UserError as error:
            assert dict(spare).keys() & {"region", "weight", "notes"}, error
        else:
            assert found == expected, path.read_text()


@pytest.mark.parametrize(
    "read, columns", [n for n in TABLES if n[0] not in (for_answers, for_tags)]
)
def test_a_title_above_the_header(read, columns, saved):
    columns = {**columns, "idx": range(8)}
    expected = read(saved(columns))
    assert read(saved(columns, separator=";", title="Export of May;\r\n;\r\n")) == expected


@pytest.mark.parametrize("name", ["relevance-column.csv", "pairs_similarity_score.csv"])
def test_a_column_of_scores_is_used(name):
    with (FAULTS / name).open(newline="") as file:
        _, *rows = csv.reader(file)
    assert for_embeddings(FAULTS / name) == [
        ScoredPair(a, b, pytest.approx(float(n))) for a, b, n in rows
    ]


@pytest.mark.parametrize(
    "name, cells", [("category", MOODS), ("y", [0, 1] * 4), ("sim", [0.1, 1] * 4)]
)
def test_a_column_that_may_be_a_score_is_asked_about(name, cells, saved):
    path = saved({"question": QUESTIONS, "answer": ANSWERS, name: cells})
    with pytest.raises(UserError, match=f'label_column="{name}".*label_column="none"'):
        for_embeddings(path)
    assert for_embeddings(path, label_column="none")[0] == Query(QUESTIONS[0], (ANSWERS[0],))


@pytest.mark.parametrize(
    "name, message",
    [
        ("margins.csv", r"several columns of text.*negative_column.*3 \(label"),
        ("faq_rating.csv", 'label_column="rating".*label_column="none"'),
        ("query_title_text.csv", '`text_column="query"` `text_pair_column="title,text"`'),
    ],
)
def test_tables_for_embeddings_that_are_asked_about(name, message):
    with pytest.raises(UserError, match=message):
        for_embeddings(FAULTS / name)


def test_the_flags_that_an_error_shows_settle_it():
    flags = {"text_column": "query", "text_pair_column": "title,text"}
    first = for_embeddings(FAULTS / "query_title_text.csv", **flags)[0]
    assert first.positives == ("Ferry times The ferry leaves at seven most days.",)
    flags = {"text_column": 0, "text_pair_column": 1, "negative_column": 2}
    with pytest.raises(UserError, match=r"triplets take no score or label, but column 3 \(label"):
        for_embeddings(FAULTS / "margins.csv", **flags)


def test_roles_follow_names(saved):
    assert for_embeddings(FAULTS / "context-first.csv")[0] == Query(ASKED, (FERRY,))
    path = saved({"question": QUESTIONS, "context": ANSWERS, "answers": OTHERS})
    assert for_embeddings(path)[0] == Query(QUESTIONS[0], (ANSWERS[0],))
    assert for_generating(FAULTS / "target_first.csv")[0][0] == "When does the boat go?"
    assert for_generating(saved({"headline": OTHERS, "article": ANSWERS}))[0][0] == ANSWERS[0]


def test_each_item_is_a_positive_or_a_negative(saved):
    for name in ("lists.jsonl", "numbered-negatives.csv"):
        assert for_embeddings(FAULTS / name)[0] == Query(ASKED, (FERRY,), (BREAD, BEE))
    expected = Query(ASKED, (f"Town {FERRY}",), (f"Town {BREAD}",))
    assert for_embeddings(FAULTS / "dpr.json")[0] == expected
    from_pandas = saved({"query": [ASKED], "pos": [[FERRY, BEE]], "neg": [[]]})
    assert for_embeddings(from_pandas) == [Query(ASKED, (FERRY, BEE))]
    with pytest.raises(UserError, match="line 1: .* neither a text nor a list of texts"):
        for_embeddings(saved({"query": [ASKED], "pos": [[3, 4]]}, "ids.jsonl"))


def test_each_of_several_labels_counts(saved):
    found = for_embeddings(FAULTS / "several-labels.jsonl")
    assert found[:3] == [(FERRY, "ship"), (FERRY, "food"), (BREAD, "food")]
    joined = saved({"text": ANSWERS[:3], "label": ["a, b", "b, a", "c"]})
    assert [each.label for each in for_embeddings(joined)] == [*"abbac"]


@pytest.mark.parametrize(
    "header, message",
    [
        (("en", "de"), "source_column"),
        (("Polish", "Czech"), "line 1: .* may be the columns' names"),
        (("English words/sentences", "French (FR)"), "line 1: .* may be the columns' names"),
        (("summary", "response"), "the target"),
    ],
)
def test_a_header_is_never_an_example(header, message, saved):
    path = saved(dict(zip(header, (QUESTIONS, ANSWERS), strict=True)))
    with pytest.raises(UserError, match=message):
        for_generating(path)
    found = for_generating(path, source_column=header[1], target_column=header[0])
    assert found == list(zip(ANSWERS, QUESTIONS, strict=True))


def test_a_second_text_is_read_or_asked_about(saved):
    with pytest.raises(UserError, match='source_column="instruction,input"'):
        for_generating(FAULTS / "instruction.jsonl")
    [(first, _), *_] = for_generating(
        FAULTS / "instruction.jsonl", source_column="instruction,input"
    )
    assert first == "Translate it into plain words. When does the boat go?"
    path = saved({"title": NAMES, "text": ANSWERS, "label": MOODS})
    with pytest.raises(
        UserError, match='text_column="text".*"title,text".*text_pair_column="title"'
    ):
        for_classes(path)
    assert for_classes(path, text_column="text")[0] == (ANSWERS[0], "good")
    assert for_classes(path, text_column="title,text")[0] == (f"Ada {ANSWERS[0]}", "good")
    for each in (path, saved({"title": NAMES, "text": ANSWERS}, "new.jsonl")):
        assert to_predict(each, ["title,text"])[0] == (f"Ada {ANSWERS[0]}",)
        assert to_predict(each, ["text"])[0] == (ANSWERS[0],)
        with pytest.raises(UserError, match=r"\(title\) holds text too"):
            to_predict(each, None)


@pytest.mark.parametrize(
    "read, columns, message",
    [
        (for_embeddings, {"title": OTHERS, "body": ANSWERS}, "several columns of text"),
        (for_embeddings, {"query": QUESTIONS, "passage": ANSWERS, "bm25": range(8)}, "bm25.* may"),
        (for_embeddings, {"query": QUESTIONS, "pos": ANSWERS, "y": [[1, 0]] * 8}, r"\(y\) may"),
        (for_classes, {"question": QUESTIONS, "answer": ANSWERS}, "holds the label"),
        (for_classes, {"text": ANSWERS, "aspect": NAMES, "label": MOODS}, "aspect.* text too"),
        (for_classes, {"tweet": ANSWERS, "target": NAMES, "stance": MOODS}, "holds the label"),
        (for_generating, {"0": QUESTIONS, "1": ANSWERS}, "may be the columns' names"),
        (
            for_generating,
            {"question": QUESTIONS, "context": OTHERS, "answer": ANSWERS},
            '`source_column="question,context"` `target_column="answer"`',
        ),
        (judgements, {"qid": [0] * 8, "docid": range(8), "rank": range(8)}, "rank.* the relevance"),
    ],
)
def test_other_columns_that_are_asked_about(read, columns, message, saved):
    with pytest.raises(UserError, match=message):
        read(saved(columns))


def test_columns_that_need_no_question(saved):
    people = [f"{name} Miller" for name in NAMES]
    assert len(for_classes(saved({"text": ANSWERS, "author": people, "label": MOODS}))) == 8
    news = saved({"source": ["Post", "Times"] * 4, "text": ANSWERS, "summary": OTHERS})
    assert for_generating(news)[0] == (ANSWERS[0], OTHERS[0])
    assert judgements(saved({"": [0, 1], "qid": [0, 0], "docid": [1, 2]})) == {0: {1: 1, 2: 1}}
    assert to_search(saved({"index": range(100, 108), "text": ANSWERS}))[0][0] == "100"
    triplets = saved({"title": QUESTIONS, "positive": ANSWERS, "negative": OTHERS})
    expected = Query(QUESTIONS[0], (ANSWERS[0],), (OTHERS[0],))
    assert for_embeddings(triplets, text_column="title")[0] == expected
    from_numpy = saved({"query": [ASKED], "pos": [f"['{FERRY}'\n \"It's here\"]"]})
    assert for_embeddings(from_numpy) == [Query(ASKED, (FERRY, "It's here"))]


def test_position_decides_only_without_spare_columns(saved):
    with pytest.raises(UserError, match="Give `source_column` and `target_column`"):
        for_generating(FAULTS / "credits-thai.txt")
    found = for_generating(FAULTS / "credits-thai.txt", source_column=0, target_column=1)
    assert found[0] == ("The ferry leaves at seven.", "เรือออกตอนเจ็ดโมง")
    columns = {"a": QUESTIONS, "b": ANSWERS, "c": MOODS}
    assert for_classes(saved(columns, header=False))[0] == (QUESTIONS[0], ANSWERS[0], "good")
    for path in (saved(columns, "named.csv"), saved({**columns, "d": NAMES}, header=False)):
        with pytest.raises(UserError, match="cannot tell which column holds the text"):
            for_classes(path)


def test_a_column_of_entities_beside_parts_of_speech(saved):
    path = saved({"word": NAMES, "pos": ["NNP"] * 8, "bio": ["B-PER", "O"] * 4})
    with pytest.raises(UserError, match=r"\(pos\) or 2 \(bio\).*label_column"):
        for_tags(path)


def test_a_label_in_another_case_is_the_same_label(saved):
    relations = saved({"text": MARKED[:3], "relation": ["lives", "LIVES", "lives"]})
    assert [label for _, label in for_relations(relations)] == ["lives"] * 3
    tags = saved("Ada B-PER\nmet O\nBo B-PER\nor O\nEd B-Per\nhere O\n", "tags")
    assert for_tags(tags)[0][1] == ["B-PER", "O"] * 3
    as_trained = read_sentences(tags, TaggedDataOptions(), True, known_tags=["B-PER", "B-Per", "O"])
    assert "B-Per" in as_trained.items[0].tags
    texts = saved({"text": ANSWERS[:2], "label": ["Good", "good"]})
    assert len({each.label for each in for_embeddings(texts)}) == 1


def test_documents_keep_their_ids(saved):
    assert to_search(FAULTS / "collection.tsv")[:2] == [("0", FERRY), ("1", BREAD)]
    assert to_search(FAULTS / "docid.jsonl")[0] == ("D0", FERRY)
    assert to_search(saved({"id": NAMES, "contents": ANSWERS}, "a.jsonl"))[0] == ("Ada", ANSWERS[0])
    assert to_search(saved(f"x\t{FERRY}\ny\t{BEE}\n", "a.txt")) == [("x", FERRY), ("y", BEE)]
    for path in (saved({"sku": NAMES, "text": ANSWERS}), saved(f"x\t{BEE}\nx\t{FERRY}\n", "a.tsv")):
        with pytest.raises(UserError, match="column 0 .* may hold the id.*id_column"):
            to_search(path)
    assert to_search(saved({"sku": NAMES, "text": ANSWERS}), id_column="sku")[0][0] == "Ada"
    queries, corpus = (
        documents(FAULTS / "queries.tsv", "queries"),
        documents(FAULTS / "collection.tsv"),
    )
    found = read_qrels(FAULTS / "qrels.tsv", queries, corpus)
    assert queries[0] == "what is the bread made of" and [corpus[n] for n in found[0]] == [BREAD]
    flags = {"corpus": FAULTS / "collection.tsv", "queries": FAULTS / "queries.tsv"}
    assert for_embeddings(FAULTS / "qrels.tsv", **flags)[0][:2] == (queries[0], (BREAD,))


def test_judgements_go_by_lines_only_when_asked_to(saved):
    path, qrels = saved(f"{FERRY}\n{BREAD}\n", "texts.txt"), saved("1 2 1\n", "qrels")
    with pytest.raises(UserError, match="texts.txt has no ids.*`id_column`.*`line_ids`"):
        read_qrels(qrels, documents(path, "queries"), documents(path))
    by_lines = documents(path, line_ids=True)
    assert read_qrels(qrels, by_lines, by_lines) == {0: {1: 1}}
    with pytest.raises(UserError, match="1 document.* lacks: 0"):
        read_qrels(saved("1 2 1\n2 0 1\n", "qrels"), by_lines, by_lines)


def test_judgements_with_gaps(saved, caplog):
    texts = Rows("texts", [{"id": name, "text": name} for name in ("q0", "q1", "d0", "d1")])
    with pytest.raises(UserError, match="line 3: the relevance must be a number"):
        read_qrels(FAULTS / "qrels_blank.csv", documents(texts), documents(texts))
    assert judgements(saved("0\t1\t1\n0\tgone\t1\n", "qrels")) == {0: {1: 1, -1: 1}}
    assert "1 document(s) that `texts` lacks: gone" in caplog.text


@pytest.mark.parametrize("first", ["Comment", "Review", "Message"])
def test_a_first_line_is_a_text(first, saved):
    path = saved((FAULTS / "first_line.txt").read_text().replace("Comment", first), "lines.txt")
    assert to_predict(path) == [(first,), ("Good bread.",), ("Bad soup.",)]
    assert len(TableReader(LabelledTableOptions()).read(path, labelled=False)) == 3
    assert len(to_predict(path, header=True)) == 2


def test_pairs_that_are_located_by_offsets(saved):
    marked = "<e1>Ada</e1> lives in <e2>Oslo</e2> ."
    assert for_relations(FAULTS / "token-pairs.jsonl")[0] == (marked, "lives_in")
    assert for_relations(FAULTS / "subject-object.json")[0] == (marked, "per:lives_in")
    record = {"text": "Ada lives in Oslo .", "h": {"pos": [0, 3]}, "t": {"pos": [13, 17]}}
    assert for_relations(saved(json.dumps({**record, "relation": "x"}), "a.txt")) == [(marked, "x")]
    with pytest.raises(UserError, match=r"line 1: \[13, 99\] is not a span"):
        for_relations(saved(json.dumps({**record, "t": {"pos": [13, 99]}}), "a.txt"))


def test_splits_in_one_object_are_named(saved):
    with pytest.raises(UserError, match="holds the splits 'val', 'train'"):
        for_classes(FAULTS / "splits-in-one-object.json")
    rows = [{"text": FERRY, "label": 0}]
    with pytest.raises(UserError, match="holds the splits 'train', 'test'"):
        for_classes(saved(json.dumps({"name": "x", "train": rows, "test": rows}), "a.json"))


def test_a_carriage_return_within_a_line_ends_none(saved):
    pairs = parallel.read_aligned(FAULTS / "cr.en", FAULTS / "cr.de", None).items
    assert len(pairs) == 12 and pairs[0].source == "The ferry leaves at seven."
    assert pairs[5].targets == ("Der Fluss steigt im Frühling.",)
    assert to_predict(saved("a\rb\nc\r\nd\n", "a.txt")) == [("a b",), ("c",), ("d",)]


def test_markup_is_not_learnt(saved):
    with pytest.raises(UserError, match="news.en.sgm, line 1: this is markup"):
        parallel.read_aligned(FAULTS / "news.en.sgm", FAULTS / "news.de.sgm", None)
    with pytest.raises(UserError, match="markup"):
        parallel.read_sources(
            saved('<?xml version="1.0"?>\n<a>b</a>', "a"), ParallelOptions(), None
        )


def test_a_few_pairs_with_an_empty_side_are_left_out(saved, caplog):
    assert len(parallel.read_aligned(FAULTS / "ok.en", FAULTS / "gap.de", None)) == 11
    assert "gap.de, line" in caplog.text and "Leaving out 1 pair(s)" in caplog.text
    at_the_end = saved("".join(f"{text}\n" for text in [*(ANSWERS * 2)[:11], ""]), "a.de")
    assert len(parallel.read_aligned(FAULTS / "ok.en", at_the_end, None)) == 11
    assert len(for_generating(saved({"source": ["", *OTHERS * 2], "target": [BEE] * 17}))) == 16


def test_western_files_with_few_accents(tmp_path):
    assert for_classes(FAULTS / "one-accent-cp1252.csv")[0][0] == "Good à la carte menu"
    for text in ("It’s fine", "Die Straße"):
        (tmp_path / "a.csv").write_bytes(f"text,label\n{text},good\nSlow,bad\n".encode("cp1252"))
        assert for_classes(tmp_path / "a.csv")[0][0] == text
    english = "".join(f"{text}\n" for text in ANSWERS * 4)
    (tmp_path / "a.txt").write_bytes(f"{english}Очень вкусно и быстро".encode("cp1251"))
    assert to_predict(tmp_path / "a.txt")[-1] == ("Очень вкусно и быстро",)
    (tmp_path / "a.txt").write_bytes("a naïve idea\n".encode("cp1252"))
    with pytest.raises(UserError, match="may read 'a naïve idea' or 'a na.ve idea'.*encoding"):
        to_predict(tmp_path / "a.txt")
