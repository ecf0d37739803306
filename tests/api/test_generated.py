"""The reference and the type stub that docs/generate.py writes from the options."""

import re
import runpy

import jedi
import pytest
from mypy import api as mypy

from tests.support import ROOT

generate = runpy.run_path(str(ROOT / "docs/generate.py"))

CALLS = """\
import bert_tf

model = bert_tf.train("classify", [{"text": "a", "label": "b"}], learning_rate=1e-4, few_shot=True)
bert_tf.train("classify", "a.csv", learning_rat=1e-4)  # wrong
bert_tf.train("classify", "a.csv", num_beams=2)  # wrong
bert_tf.train("generate", "a.csv", num_beams=2, init_checkpoint=model)
bert_tf.train("generate", "a.csv", num_beams="2")  # wrong
bert_tf.train(input(), "a.csv", learning_rate=1e-4)
bert_tf.distill(model, "student", student_layers=2)
bert_tf.distill(model, "student", student_layer=2)  # wrong
bert_tf.load("a", long_text="windows")
bert_tf.load("a", long_text="window")  # wrong
model.classify("a").label
model.classify(["a"])[0].label
model.classify(["a"]).label  # wrong
next(model.generate(iter(["a"]), num_beams=2)).text
model.generate("a", num_beam=2)  # wrong
model.tag([["a", "b"]])[0].entities
model.relate(model.tag("a")).entities
model.answer("a", ["b"])[0].text
model.embed(["a"]).shape
next(model.embed(iter(["a"]))).shape
model.search(iter(["a"]), model.index(["b"]))[0][0].score
model.fill_mask("a").token  # wrong
"""


@pytest.mark.parametrize("path, make", [("REFERENCE", "reference"), ("STUB", "stub")])
def test_it_is_current(path, make):
    assert generate[path].read_text("utf-8") == generate[make](), "Run: python docs/generate.py"


def test_mypy_rejects_just_the_wrong_calls(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)  # Where `make lint` has left its cache.
    (tmp_path / "calls.py").write_text(CALLS)
    said, _, _ = mypy.run([str(tmp_path / "calls.py")])
    rejected = set(map(int, re.findall(r"calls\.py:(\d+): error:", said)))
    wrong = {number for number, line in enumerate(CALLS.splitlines(), 1) if "# wrong" in line}
    assert rejected == wrong, said


@pytest.mark.parametrize(
    "typed, offered",
    [
        ('bert_tf.train("classify", learning_r', "learning_rate="),
        ("model.generate('a', num_b", "num_beams="),
        ("model.classify('a').prob", "probabilities"),
        ("model.classify(['a'])[0].prob", "probabilities"),
        ("model.tag('a').ent", "entities"),
        ("model.fill_mask('a')[0].tok", "token"),
        ("model.search('a', ['b'])[0].sco", "score"),
        ("model.save(output_d", "output_dir="),
    ],
)
def test_jedi_completes_arguments_and_results(typed, offered, monkeypatch, tmp_path):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    script = jedi.Script(
        f"import bert_tf\nmodel = bert_tf.load('a')\n{typed}",
        project=jedi.Project(ROOT),
        environment=jedi.InterpreterEnvironment(),
    )
    assert offered in [completion.name for completion in script.complete()]
