"""Paths that look like globs or like lists."""

import shutil
import uuid

import pytest

import bert_tf
from bert_tf.base import files
from bert_tf.checkpoints import google
from tests.support import MODEL, ORACLE, TRAJECTORY
from tests.toy_models import ONE_LAYER

ODD_NAMES = ["run [v2]", "what?", "a*b", "back\\slash"]


@pytest.fixture(params=["local", "remote"])
def root(request, tmp_path):
    return tmp_path if request.param == "local" else request.getfixturevalue("bucket")


def test_a_run_resumes_from_records_in_its_own_odd_folder(run, tmp_path):
    folder = tmp_path / "run [v2], final?*"
    folder.mkdir()
    shutil.copy(ORACLE / "records.tfrecord", folder)
    flags = {**TRAJECTORY, **ONE_LAYER, "init_checkpoint": None}
    flags |= {"output_dir": folder, "input_file": folder / "records.tf*"}
    run("run_pretraining", {**flags, "stop_at_step": 1})
    said = run("run_pretraining", {"flagfile": folder / "run.flags", "stop_at_step": 1})
    assert f"Resuming from {folder}/model.ckpt-1," in said and "damaged" not in said


@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_checkpoint_is_read_by_its_own_name(name, root):
    for value, each in enumerate((name, "run v", "whats", "aab")):
        (root / each).mkdir()
        google.write(root / each / each, {"weight": [value]})
    assert google.read(root / name / name)["weight"].tolist() == [0]


def test_a_google_checkpoint_loads_and_exports_among_brackets(loaded, run, tmp_path):
    folder = shutil.copytree(ORACLE / "classifier", tmp_path / "run [v2]")
    for format, inputs in (("google", None), ("saved_model", "ids")):
        flags = {**MODEL, "model": folder, "format": format, "inputs": inputs}
        assert "Rename it" in run("export", {**flags, "output_dir": folder / format})
    assert (folder / "saved_model/saved_model.pb").is_file()
    pair = ("The pilot leaves.", "Who leaves?")
    found, expected = bert_tf.load(folder / "google").classify(pair), loaded("pairs").classify(pair)
    assert list(found.probabilities.values()) == list(expected.probabilities.values())


@pytest.mark.parametrize("name", [*ODD_NAMES, "one, two"])
def test_a_glob_starts_in_the_folder_that_exists(name, root):
    for folder in (name, "run v", "whats", "aab"):
        files.write_text(root / folder / "part-1", "text")
    for pattern in (f"{root}/{name}/part-*", f"{root}/{name}"):
        assert files.match_all(pattern, "input_file") == [root / name / "part-1"]


def test_wildcards_in_folders_still_match(root):
    for folder in ("en", "de", "zh"):
        files.write_text(root / folder / "text", "text")
    assert files.match_all(f"{root}/[de]?/t*", "input_file") == [root / "de/text", root / "en/text"]


def test_two_stars_match_any_depth_but_no_hidden_name(root):
    names = ("a.txt", "x/b.txt", "x/y/c.txt", "x/d.csv", "x/.e.txt", ".z/f.txt")
    for name in names:
        files.write_text(root / name, "text")
    assert files.match_all(f"{root}/**/*.txt", "input_file") == [root / n for n in names[:3]]
    assert files.match_all(f"{root}/x/.*", "input_file") == [root / "x/.e.txt"]


def test_a_glob_right_after_the_scheme():
    path = files.named_path(f"ram://{uuid.uuid4().hex}")
    files.write_text(path / "text", "text")
    assert files.match_all(f"{path}*/text", "input_file") == [path / "text"]


def test_commas_split_only_between_paths(root):
    paths = [root / name for name in ("a,b,c.csv", "Smith, J/dev,1.csv", "plain.csv")]
    for path in paths:
        files.write_text(path, "text")
    assert files.match_all(str(paths[0]), "dev_file") == paths[:1]
    assert files.match_all(", ".join(map(str, paths)), "dev_file") == paths


def test_relative_names_with_and_without_commas(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "b,c").touch()
    assert files.split_patterns("a,b,c,d*,") == ["a", "b,c", "d*"]
    many = [f"a-shard-with-a-long-name-{number}" for number in range(50)]
    assert files.split_patterns(",".join(many)) == many


def test_a_dev_file_with_a_comma_is_scored(run, tmp_path, toy):
    path = tmp_path / "dev, cleaned.csv"
    path.write_text("a,b,label\nthe boat,the pilot,yes\nthe sea,the bread,no\n")
    flags = {"init_checkpoint": toy("pairs"), "dev_file": path, "output_dir": tmp_path / "out"}
    assert "dev, cleaned.csv): 2 examples" in run("run_classifier", flags)
