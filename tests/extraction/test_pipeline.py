"""From an export with entities, relations and events to triples from raw text."""

import csv
import json
import re
import shlex
from html.parser import HTMLParser

import pytest

import bert_tf
from bert_tf import UserError
from bert_tf.cli.main import main
from tests.extraction import stories as made_up
from tests.extraction.stories import LAYOUTS, stories, write_records
from tests.support import ROOT, as_flags, config_with, read_results

NEWS = ["Cleo lives in Rom .", "Ben hates Oslo .", "李雷 flew from Bad Ems to 北京 .", ""]
QUOTING = '8002\t"<e1>Ben</e1> said "no" to <e2>Oslo</e2> ."\n'
TRIPLES = [
    [("Cleo", "lives_in", "Rom")],
    [],
    [("flew", "who", "李雷"), ("flew", "from", "Bad Ems"), ("flew", "to", "北京")],
    [],
]


def tiny_model(folder, steps):
    return {
        "bert_config_file": config_with(folder, num_hidden_layers=1),
        "vocab_file": made_up.write_vocab(folder),
        "learning_rate": 1e-2,
        "num_train_steps": steps,
        "eval_every_steps": 0,
        "precision": "float32",
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the manual's first commands have run, with a tiny model."""
    folder = tmp_path_factory.mktemp("manual")
    write_records(folder / "export.jsonl", [made_up.as_doccano(*each) for each in stories(200)])
    (folder / "news.txt").write_text("\n".join(NEWS) + "\n", "utf-8")
    block = re.search(r"```sh\n(.*?)```", (ROOT / "docs/extraction.md").read_text("utf-8"), re.S)[1]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("bert_tf.reports.plots.draw_curves", lambda *arguments: None)
        for line in block.replace("\\\n", "").splitlines():
            _, *arguments = shlex.split(line)
            if arguments[0].startswith("run_"):
                arguments = [each for each in arguments if "--init_checkpoint" not in each]
                arguments += as_flags(tiny_model(folder, 250))
            assert main(arguments) == 0
    return folder


@pytest.fixture(scope="module")
def ner(folder):
    return bert_tf.load(folder / "ner")


@pytest.fixture(scope="module")
def model(folder):
    return bert_tf.load(folder / "relations")


def triples(relations):
    return [(each.head.text, each.label, each.tail.text) for each in relations]


def read_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def triples_in(path):
    return [
        [
            (each["head"]["text"], each["label"], each["tail"]["text"])
            for each in record["relations"]
        ]
        for record in read_lines(path)
    ]


def test_raw_text_becomes_triples_and_events(folder):
    assert triples_in(folder / "triples.jsonl") == TRIPLES
    assert read_results(folder / "relations/eval_results.txt")["eval_micro_f1"] == 1
    report = (folder / "relations/eval_report.txt").read_text()
    assert "lives_in" in report and "no_relation" not in report


def test_the_manuals_python(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)
    names = {}
    for block in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/extraction.md").read_text(), re.S
    ):
        exec(block, names)
    printed = capsys.readouterr().out
    assert "Ada lives_in Oslo" in printed
    assert "moved {'who': 'Ben', 'from': 'Rom', 'to': 'Oslo'}" in printed


def test_every_way_to_give_entities(model, ner):
    text, tagging = NEWS[0], ner.tag(NEWS[0])
    for entities in (
        tagging,
        tagging.entities,
        [(0, 4, "PER"), (14, 17, "LOC")],
        [{"start": 14, "end": 17, "label": "LOC"}, [0, 4]],
    ):
        assert triples(model.relate(text, entities)) == TRIPLES[0]
    assert triples(model.relate("<e1>Cleo</e1> lives in <e2>Rom</e2> .")) == TRIPLES[0]
    assert model.relate(tagging)[0].head == tagging.entities[0]
    assert list(map(triples, model.relate(NEWS, ner.tag(NEWS)))) == TRIPLES
    assert list(map(triples, model.relate(ner.tag(iter(NEWS))))) == TRIPLES


def test_bad_entities(model, ner, caplog):
    with pytest.raises(UserError, match="from 0 to 99 does not lie within"):
        model.relate(NEWS[0], [(0, 99, "PER")])
    with pytest.raises(UserError, match="the text has 'Ben ', and not 'Cleo'"):
        model.relate(NEWS[1] + " " * 9, ner.tag(NEWS[0]))
    with pytest.raises(UserError, match="has no <e1>"):
        model.relate(NEWS[0])
    assert model.relate(NEWS[0], [(0, 4, "PERSON"), (14, 17, "LOC")]) == []
    assert "type PERSON get no relations" in caplog.text


def test_a_taggers_output_can_be_related_later(folder, model, ner, tmp_path):
    bert_tf.predict(ner, folder / "news.txt", tmp_path / "entities.jsonl")
    bert_tf.predict(model, tmp_path / "entities.jsonl", tmp_path / "triples.jsonl")
    assert triples_in(tmp_path / "triples.jsonl") == TRIPLES
    with pytest.raises(UserError, match="does not tag entities"):
        bert_tf.predict(model, folder / "news.txt", tmp_path / "x", tagger=model)
    with pytest.raises(UserError, match="needs a relation model"):
        bert_tf.predict(ner, folder / "news.txt", tmp_path / "x", tagger=ner)


@pytest.mark.parametrize("tool", LAYOUTS)
def test_predictions_go_back_in_the_layout_that_came_in(tool, model, ner, tmp_path):
    suffix = ".json" if tool == "label_studio" else ".jsonl"
    wrong = [LAYOUTS[tool](text, [(0, 2, "LOC")], []) for text, _, _ in stories(4)]
    given, written = write_records(tmp_path / f"in{suffix}", wrong), tmp_path / f"out{suffix}"
    field = "story" if tool == "label_studio" else None
    bert_tf.predict(model, given, written, tagger=ner, output_format="input", text_column=field)
    if tool == "label_studio":  # Accepting a prediction there makes it an annotation.
        tasks = json.loads(written.read_text("utf-8").replace("predictions", "annotations"))
        assert tasks[0]["annotations"][0]["result"][0]["from_name"] == "kinds"
        write_records(written, tasks)
    else:
        assert read_lines(written)[0].keys() <= wrong[0].keys()
    assert model.evaluate(written)["eval_micro_f1"] == 1
    assert ner.evaluate(written)["eval_f1"] == 1


def test_test_files_are_written_back(folder, run, tmp_path):
    (tmp_path / "new.jsonl").write_text(json.dumps({"id": 9, "text": NEWS[0]}))
    tagged = tmp_path / "a/predictions.doccano.jsonl"
    for command, name, test_file, output in (
        ("run_tagging", "ner", tmp_path / "new.jsonl", "a"),
        ("run_relations", "relations", tagged, "b"),
    ):
        flags = {"test_file": test_file, "output_dir": tmp_path / output}
        run(command, {"init_checkpoint": folder / name, **flags})
    [record] = read_lines(tmp_path / "b/predictions.doccano.jsonl")
    assert record["id"] == 9 and [each["end_offset"] for each in record["entities"]] == [4, 17]
    assert record["relations"] == [{"id": 0, "from_id": 0, "to_id": 1, "type": "lives_in"}]


def test_a_notebook_shows_text_as_text(model, ner):
    text = "Cleo lives in Rom . <script>alert(1)</script> $x$ &amp;"

    class Page(HTMLParser):
        def __init__(self, result):
            super().__init__()
            self.tags, self.text = set(), ""
            self.feed(result._repr_html_())

        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)

        def handle_data(self, data):
            self.text += data

    related = model.relate(text[:19], [(0, 4, "PER"), (14, 17, "LOC")])
    assert "Cleo PERlives_in →Rom LOC" in Page(related).text
    nested = model.relate(text, [(0, 10, "<img>"), (0, 4, "PER")])
    assert text[10:] in Page(nested).text and "<img>" in Page(nested).text
    for result in (ner.tag(text), related, nested):
        assert (
            {"mark"} <= Page(result).tags <= {"div", "p", "mark", "small", "b", "table", "tr", "td"}
        )


@pytest.mark.parametrize("format", ["saved_model", "onnx", "huggingface", "google"])
def test_exports(format, model, tmp_path):
    assert model.export(tmp_path / "export", format).largest_difference < 1e-4
    if format in ("huggingface", "google"):
        again = bert_tf.load(tmp_path / "export")
        assert triples(again.relate(NEWS[0], [(0, 4, "PER"), (14, 17, "LOC")])) == TRIPLES[0]
    if format == "saved_model":
        import tensorflow as tf

        relate = tf.saved_model.load(str(tmp_path / "export")).signatures["serving_default"]
        found = relate(text=tf.constant(["<e1>Cleo</e1> lives in <e2>Rom</e2> ."]))
        assert found["label"].numpy().tolist() == [b"lives_in"]
        with pytest.raises(tf.errors.InvalidArgumentError, match="once each"):
            relate(text=tf.constant(["<e1>Cleo</e1> lives in Rom ."]))


def test_semevals_layout_from_a_warm_start(folder, run, tmp_path):
    names = {0: "Home(e1,e2)", 1: "Other", 2: "Home(e2,e1)"}
    lines = []
    for number, (text, spans, _) in enumerate(stories(120)):
        if number % 4 in names:
            (a, b, _), (c, d, _) = spans
            marked = f"{text[:a]}<e1>{text[a:b]}</e1>{text[b:c]}<e2>{text[c:d]}</e2>{text[d:]}"
            lines.append(f'{number}\t"{marked}"\n{names[number % 4]}\nComment:\n\n')
    (tmp_path / "train.txt").write_text("".join(lines), "utf-8")
    flags = {
        **tiny_model(tmp_path, 80),
        "bert_config_file": None,
        "init_checkpoint": folder / "ner",
    }
    files = dict.fromkeys(("train_file", "test_file"), tmp_path / "train.txt")
    run("run_relations", {**flags, **files, "output_dir": tmp_path / "run"})
    assert read_results(tmp_path / "run/eval_results.txt")["eval_macro_f1"] == 1
    answers = (tmp_path / "run/predictions.txt").read_text()
    assert answers.startswith("0\tHome(e1,e2)\n1\tOther\n2\tHome(e2,e1)\n4\t")
    with (tmp_path / "run/predictions.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["predicted_label"] == "Home(e1,e2)"
    found = bert_tf.load(tmp_path / "run").relate("Rom is home to Ada .", [(15, 18), (0, 3)])
    assert triples(found) == [("Ada", "Home", "Rom")]


def test_a_span_inside_a_word_is_learnt_exactly(tmp_path):
    rows = [
        {
            "text": f"{name} hates {place}er .",
            "label": [[len(name) + 7, len(name) + 7 + len(place), "LOC"]],
        }
        for name in ("Ada", "Ben", "Cleo")
        for place in ("Oslo", "Rom")
    ]
    bert_tf.train("tag", rows, dev=rows, output_dir=tmp_path / "run", **tiny_model(tmp_path, 40))
    tagger = bert_tf.load(tmp_path / "run")
    assert [each.text for each in tagger.tag("Cleo hates Romer .").entities] == ["Rom"]
    assert tagger.evaluate(rows)["eval_f1"] == 1
    with pytest.raises(UserError, match="splits words"):
        tagger.export(tmp_path / "export")


@pytest.mark.parametrize(
    "name, content, carried",
    [
        (
            "table.csv",
            "id,text,outlet,entities\n7,<e1>Cleo</e1> lives in <e2>Rom</e2> .,Post,two\n",
            {"id": "7", "outlet": "Post", "input_entities": "two"},
        ),
        (
            "semeval.txt",
            '8001\t"<e1>Cleo</e1> lives in <e2>Rom</e2> ."\n' + QUOTING,
            {"id": "8001"},
        ),
        ("semeval.txt", '8001 "<e1>Cleo</e1> lives in <e2>Rom</e2> ."\n', {"id": "8001"}),
        (
            "opennre.txt",
            '{"token": ["Cleo", "lives", "in", "Rom", "."], "h": {"pos": [0, 1]}, '
            '"t": {"pos": [3, 4]}, "page": 2}\n',
            {"page": 2},
        ),
    ],
)
def test_ids_and_other_columns_go_along(name, content, carried, folder, run, tmp_path):
    (tmp_path / name).write_text(content)
    flags = {"input_file": tmp_path / name, "output_file": tmp_path / "out.jsonl"}
    run("predict", {"model": folder / "relations", **flags})
    found = json.loads(flags["output_file"].read_text().splitlines()[0])
    assert found["text"] == "Cleo lives in Rom ."
    assert [each["text"] for each in found["entities"]] == ["Cleo", "Rom"]
    assert carried.items() <= found.items()
    if name == "table.csv":
        flags = {"test_file": tmp_path / name, "output_dir": tmp_path / "run"}
        run("run_relations", {"init_checkpoint": folder / "relations", **flags})
        with (tmp_path / "run/predictions.csv").open(encoding="utf-8-sig") as file:
            [row] = csv.DictReader(file)
        assert (row["id"], row["outlet"]) == ("7", "Post")
