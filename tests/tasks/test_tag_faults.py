"""The layouts and spellings in which users bring tags, and texts to tag."""

import json
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tensorflow as tf

import bert_tf
from bert_tf import UserError
from bert_tf.formats import spans
from bert_tf.formats.sentences import SplitText
from bert_tf.formats.tagging import TaggedDataOptions, read_sentences
from bert_tf.tasks.splits import Splits
from bert_tf.tasks.tag.evaluation import TagEvaluator, score_tags
from bert_tf.tasks.tag.export import TagExporter
from bert_tf.tasks.tag.task import TagTask
from bert_tf.tasks.tag.training import TagOptions, TagTraining
from tests.support import INPUTS, MODEL

WORDS = ["Mara", "Quill", "moved", "to", "Lyon", "."]
TAGS = ["B-PER", "I-PER", "O", "O", "B-LOC", "O"]
COLUMNS = {
    "number": [*"123456"],
    "word": WORDS,
    "pos": ["NNP", "NNP", "VBD", "TO", "NNP", "."],
    "chunk": ["B-NP", "I-NP", "B-VP", "B-PP", "B-NP", "O"],
    "phrase": ["B-N", "I-N", "B-V", "B-P", "B-N", "O"],
    "entity": TAGS,
    "inner": ["O", "B-LOC", "O", "O", "O", "O"],
    "outside": ["O"] * 6,
    "blank": ["_"] * 6,
    "offset": ["0", "5", "11", "17", "20", "24"],
}


def in_columns(names):
    rows = zip(*(COLUMNS[name] for name in names.split()), strict=True)
    return "".join(" ".join(row) + "\n" for row in rows)


def read_input(name, labelled=True):
    return read_sentences(INPUTS / name, TaggedDataOptions(), labelled).items


@pytest.fixture
def read(tmp_path):
    def read_saved(content, labelled=True, name="tags", **columns):
        (tmp_path / name).write_text(content, "utf-8")
        return read_sentences(tmp_path / name, TaggedDataOptions(**columns), labelled).items

    return read_saved


@pytest.mark.parametrize(
    "name",
    ["tags-numbered-chunk-then-entity.conll", "tags-sentence-id.csv", "tags-sentence-a-line.tsv"],
)
def test_the_same_sentences_in_other_layouts(name):
    sentences = read_input(name)
    assert len(sentences) == 12
    assert (sentences[0].words, sentences[0].tags) == (WORDS, TAGS)
    to_tag = [each.words or each.running_text.split() for each in read_input(name, labelled=False)]
    assert to_tag == [each.words for each in sentences]


@pytest.mark.parametrize(
    "names",
    [
        "number word chunk entity",
        "number word entity chunk",
        "number word entity inner",
        "number word outside entity",
        "number word entity pos",
        "word entity inner",
        "word entity outside",
        "word pos entity blank",
        "word entity offset",
    ],
)
def test_the_column_of_entities_is_found(names, read):
    assert read(in_columns(names))[0].tags == TAGS


@pytest.mark.parametrize(
    "names",
    [
        "number word phrase entity",
        "number word chunk outside",
        "word entity chunk",
        "word entity pos",
    ],
)
def test_a_doubtful_column_is_asked_for(names, read):
    with pytest.raises(UserError, match=r"column \d \(.*\) or \d .*label_column"):
        read(in_columns(names))
    assert read(in_columns(names), label_column="2")[0].tags == COLUMNS[names.split()[2]]


@pytest.mark.parametrize(
    "spelling",
    ["PER PER O LOC", "per per o loc", "PER-B PER-I O LOC-B", "PER_B PER_E O LOC_S"]
    + ["B:PER I:PER O B:LOC", "B.PER I.PER O B.LOC", "I-PER I-PER [PAD] B-LOC"],
)
def test_every_spelling_gives_entities(spelling):
    tags = spelling.split()
    labels = tuple(dict.fromkeys(tags))
    split = SplitText("Al Bo in Ur", [], [(0, 2), (3, 5), (6, 8), (9, 11)])
    logits = np.eye(len(labels))[[labels.index(tag) for tag in tags]]
    task = TagTask(bert_tf.BertConfig(vocab_size=8), None, labels=labels)
    found = task.decode(None, split, [{"logits": logits}]).entities
    assert [(each.text, each.label.upper()) for each in found] == [("Al Bo", "PER"), ("Ur", "LOC")]


@pytest.mark.parametrize("tags", ["NOUN VERB X", "N V O ,", "n nr o v", "0 1 2", "O"])
def test_other_tags_mark_no_spans(tags):
    assert not spans.marks_spans(tags.split())


def test_tags_without_prefixes_are_kept_and_scored_as_entities(tmp_path):
    train = read_sentences(INPUTS / "tags-without-prefix.conll", TaggedDataOptions(), labelled=True)
    tokenizer = bert_tf.Tokenizer(bert_tf.Vocabulary.from_file(MODEL["vocab_file"]))
    task = TagTask(bert_tf.BertConfig(vocab_size=len(tokenizer.vocabulary)), tokenizer)
    options = TagOptions.from_arguments(
        {"train_file": train.source, "output_dir": tmp_path, **MODEL}
    )
    task, _ = TagTraining().build_label_map(task, Splits(train), options)
    assert task.labels == ("LOC", "O", "PER") and TagEvaluator(task).metric == "eval_f1"
    first = train.items[0]
    assert first.tags == ["PER", "PER", "O", "O", "LOC", "O"]
    half_a_name = ["PER", "O", "O", "O", "LOC", "O"]
    for tags, f1 in ((first.tags, 1), (half_a_name, 0.5)):
        assert score_tags([first], [tags], task.marks_spans).scores["eval_f1"] == f1


def test_another_name_for_outside_is_pointed_out(read, caplog):
    read("Ada PER\nwent NONE\nback NONE\n")
    assert "most words have the tag 'NONE'" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        'Sentence #,Word,POS,Tag\nSentence: 1,Ada,NNP,B-PER\n,",",",",O\nSentence: 2,go,VB,O\n',
        ";sent_id;token;label\n0;7;Ada;B-PER\n1;7;,;O\n2;9;go;O\n",
        "sentence_id\twords\tlabels\na\tAda\tB-PER\na\t,\tO\nb\tgo\tO\n",
        'sentence,word,tag\n\n1,Ada,B-PER\n\n1,",",O\n\n2,go,O\n',
        '"Ada"\t"B-PER"\n","\t"O"\n\n"go"\t"O"\n',
        'word,tag\nAda,B-PER\n",",O\n,\ngo,O\n',
        'Ada,B-PER\n",",O\n\ngo,O\n',
        'Export of May,\n,\nword,tag\nAda,B-PER\n",",O\n,\ngo,O\n',
        "sep=;\nword;tag\nAda;B-PER\n,;O\n\ngo;O\n",
    ],
)
def test_a_word_a_row(content, read):
    assert [(each.words, each.tags) for each in read(content)] == [
        (["Ada", ","], ["B-PER", "O"]),
        (["go"], ["O"]),
    ]


def test_words_and_tags_in_parquet(tmp_path):
    path = tmp_path / "train.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"tokens": [WORDS], "ner_tags": [TAGS]}), path)
    [sentence] = read_sentences(path, TaggedDataOptions(), labelled=True).items
    assert (sentence.words, sentence.tags) == (WORDS, TAGS)


def test_sentence_ids_need_no_header(read):
    rows = "".join(f"{number} {line}" for number in (4, 5) for line in ("a O\n", "b B-X\n"))
    assert [each.words for each in read(rows)] == [["a", "b"]] * 2


@pytest.mark.parametrize(
    "content, words, tags",
    [
        ('id,text,labels\n7,"Ada , go",B-PER O O\n', "Ada , go", "B-PER O O"),
        ("s7\tAda left\tNOUN VERB\n", "Ada left", "NOUN VERB"),
        ("#ada left\tB-PER O\nBo left\tB-PER O\n", "#ada left", "B-PER O"),
        ("去大理\tO B-LOC I-LOC\n", "去 大 理", "O B-LOC I-LOC"),
    ],
)
def test_a_sentence_a_row(content, words, tags, read):
    assert (read(content)[0].words, read(content)[0].tags) == (words.split(), tags.split())


@pytest.mark.parametrize(
    "content, message",
    [
        ("Ada left .\tB-PER O O\nBo left.\tB-PER O O\n", "line 2: 2 words, but 3 tags"),
        ("tokens,tags\n['a' 'b'],['O' 'O']\n", "line 2: lists in a table's cells"),
        ("word,tag\nAda,B-PER\n,,O\ngo,O\n", "line 3: 3 field"),
        ('word,tag\nAda,B-PER\n",O\ngo,O\n', "line 3: not valid CSV"),
        ("sentence_id,word\n1,Ada\n1,left\n2,Bo\n2,came\n", "which column holds the tags"),
        ("B-PER Ada\nO left\n", "tags like B-PER where the words should be"),
        ("Ada B-PER\n left\ngo O\n", "line 2: 1 field"),
    ],
)
def test_bad_rows_are_named(content, message, read):
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_space_is_a_character(labelled):
    sentences = read_input("tags-space-as-character.conll", labelled)
    assert {tuple(each.words) for each in sentences} == {tuple("小林用A B去大理")}


@pytest.mark.parametrize("columns", [{}, {"text_column": "text"}, {"label_column": "label"}])
def test_character_spans_are_read(columns, read):
    first, *_ = read((INPUTS / "tags-character-spans.jsonl").read_text(), **columns)
    assert first.annotation.spans == ((0, 10, "PER"), (20, 24, "LOC"))


def test_a_text_without_spans_or_tags_is_shown_both_forms(read):
    with pytest.raises(UserError, match='line 1: .*character spans.*"tokens"') as error:
        read(json.dumps({"text": "Ada left"}))
    assert "_column" not in str(error.value)


@pytest.mark.parametrize(
    "texts",
    [
        ["Ada left London.", "#1 is Bo, who stays.", "And so do I"],
        ["Ada left.", "Bo stays."],
        ["Ada left London"],
        ["play some jazz", "stop", "what time is it"],
        ["小林去大理", "他在北京。"],
    ],
)
def test_running_text_to_tag(texts, read):
    layouts = {
        "a.txt": "\n".join(texts),
        "b.txt": "\n\n".join(texts),
        "c.csv": "text\n" + "".join(f'"{text}"\n' for text in texts),
        "d.csv": "id,text\n" + "".join(f'9,"{text}"\n' for text in texts),
        "e.tsv": "".join(f"a{number}\t{text}\n" for number, text in enumerate(texts)),
        "f.jsonl": "".join(json.dumps({"text": text}) + "\n" for text in texts),
    }
    for name, content in layouts.items():
        assert [each.running_text for each in read(content, False, name)] == texts, name


@pytest.mark.parametrize(
    "content",
    ["text\n北京\n", "text\tO\n北京\tO\n", "text NN\n北京 NR\n", "text n\n北京 ns\n\na b\n"],
)
def test_words_to_tag_stay_words(content, read):
    assert read(content, labelled=False)[0].words == ["text", "北京"]


def test_text_that_may_be_columns_is_asked_about(read):
    content = "play some jazz\nbook a table\n"
    with pytest.raises(UserError, match="may be running text.*text_column=0"):
        read(content, labelled=False)
    assert read(content, labelled=False, text_column="0")[0].words == ["play", "book"]


def test_a_test_file_of_running_text_is_tagged_as_by_tag(run, toy, loaded, tmp_path):
    texts = ["The pilot left Baden-Baden.Then it rained.", "今天北京下雨。"]
    (tmp_path / "text").write_text("\n".join(texts), "utf-8")
    flags = {"init_checkpoint": toy("tagger"), "test_file": tmp_path / "text"}
    run("run_tagging", {**flags, "output_dir": tmp_path / "out"})
    lines = (tmp_path / "out/predictions.jsonl").read_text("utf-8").splitlines()
    found = list(map(json.loads, lines))
    assert found[0]["tokens"][3:6] == ["Baden-Baden", ".", "Then"] and len(found[1]["tags"]) == 7
    for written, result in zip(found, loaded("tagger").tag(texts), strict=True):
        assert written["tokens"] == [word.text for word in result.words]
        assert written["tags"] == spans.to_iob2([word.tag for word in result.words])


def test_a_published_tagger_gets_the_parts_of_joined_words_in_every_form(toy, tmp_path):
    folder = shutil.copytree(toy("tagger"), tmp_path / "published")
    config = json.loads((folder / "config.json").read_text())
    del config["bert_tf_inputs"]
    (folder / "config.json").write_text(json.dumps(config))
    bert_tf.load(folder, max_seq_length=16).export(tmp_path / "copy", "huggingface")
    model = bert_tf.load(tmp_path / "copy", engine="tensorflow")
    assert [word.text for word in model.tag("ex-pilot").words] == ["ex", "-", "pilot"]
    in_graph = TagExporter(model._model.task, model._model.runner()).tag(tf.constant(["ex-pilot"]))
    assert in_graph["words"].numpy().tolist() == [[b"ex", b"-", b"pilot"]]


def test_joined_words_give_the_entities_of_transformers(download):
    """The expected ones are from its pipeline, with `aggregation_strategy="first"`."""
    download("dslim/bert-base-NER", with_weights=True)
    texts = (INPUTS / "ner-joined-words.txt").read_text().splitlines()
    texts += ["the Oslo-Bergen line", "She lives in Baden-Württemberg."]
    results = bert_tf.load("dslim/bert-base-NER").tag(texts)
    assert [[(each.text, each.label) for each in result.entities] for result in results] == [
        [("Paris", "LOC"), ("London", "LOC")],
        [("New York", "MISC"), ("Google", "ORG"), ("Paris", "LOC"), ("Berlin", "LOC")],
        [("Oslo", "LOC"), ("Bergen", "LOC")],
        [("Baden-Württemberg", "LOC")],
    ]
