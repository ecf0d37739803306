"""No command touches an input, another model, or anything that we did not write as it stands."""

import json
import os
import shutil
import uuid
from pathlib import Path

import pytest

import bert_tf
from bert_tf.base import files, guard
from bert_tf.cli.main import all_commands, main
from bert_tf.training import model_folder, run_folder
from tests.support import INPUTS, MODEL, ORACLE, as_flags
from tests.toy_models import ONE_LAYER

MOOD = INPUTS / "faults/mood.csv"
FLAGS = {**ONE_LAYER, "train_file": MOOD, "train_batch_size": 4, "precision": "float32"}
FLAGS |= {"eval_every_steps": 0, "num_train_steps": 1, "keep_checkpoint_max": 1}
RECORDS = {"input_file": ORACLE / "corpus.txt", "vocab_file": ORACLE / "vocab.txt"}
RECORDS |= {"dupe_factor": 1, "num_workers": 1}


def contents(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mood")
    flags = {**FLAGS, "eval_every_steps": 1, "output_dir": folder}
    assert main(["run_classifier", *as_flags(flags)]) == 0
    return folder


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def refused(refusal, monkeypatch, tmp_path):
    """Runs a command in `tmp_path`, which must fail and leave everything as it was."""
    monkeypatch.chdir(tmp_path)

    def refuse(command, **flags):
        before = contents(tmp_path)
        error = refusal(command, flags)
        assert contents(tmp_path) == before
        return error

    return refuse


def append(path, text):
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        file.write(text)


def test_every_output_option_is_guarded():
    for name, command in all_commands().items():
        for flag, option in command.options.describe().items():
            if option.is_path and flag.startswith(("output", "vectors")):
                assert option.guard, f"{name} --{flag}"


# Files that the user names.


def test_search_spares_its_corpus(refused, toy):
    Path("docs.json").write_text(json.dumps([{"id": "a", "text": "the town"}]))
    Path("d.txt").write_text("the town\n")
    search = {"model": toy("pretrained"), "query": "town"}
    assert "an input" in refused("search", **search, corpus="docs.json", vectors_file="docs")
    assert "an input" in refused("search", **search, corpus="d*.txt", output_file="d.txt")
    assert "did not write" in refused("search", **search, corpus="d.txt", vectors_file="docs")


@pytest.mark.parametrize(
    "output",
    ["m/config.json", "m/merges.txt", "other/vocab.txt", "link", "m/1_Pooling/config.json"],
)
def test_no_output_changes_a_model(output, refused, toy):
    for name in ("m", "other"):
        shutil.copytree(toy("topics"), name)
    os.symlink("m/config.json", "link")
    error = refused("predict", model="m", input_file=MOOD, output_file=output)
    assert "would change the model" in error


def test_results_may_lie_beside_a_model_and_be_written_again(folder):
    for _ in range(2):
        options = {"model": folder, "output_file": folder / "model/out.jsonl"}
        all_commands()["predict"].options.from_arguments(options)
        (folder / "model/out.jsonl").write_text("{}")


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("given", ["raw", "raw/*.txt", "raw/../raw/a.txt"])
def test_an_input_is_known_by_any_name(link, given, refused, tmp_path):
    append(tmp_path / "text.txt", "The town is small.\n")
    Path("raw").mkdir()
    link(tmp_path / "text.txt", "raw/a.txt")
    assert "an input" in refused("prepare_corpus", input_file=given, output_file="text.txt")


def test_python_functions_and_remote_paths_have_the_same_guard():
    text = files.named_path(f"ram://{uuid.uuid4().hex}/raw/text.txt")
    files.write_text(text, "The town is small.\n")
    with pytest.raises(bert_tf.UserError, match="an input"):
        bert_tf.prepare_corpus(text.parent, text)


def test_a_vocabulary_spares_another_tokenizers_settings(refused):
    Path("tokenizer_config.json").write_text('{"model_max_length": 77}')
    error = refused("train_vocab", input_file=ORACLE / "corpus.txt", output_file="vocab.txt")
    assert "tokenizer_config.json, which bert-tf did not write" in error


def test_a_users_page_is_not_taken_for_an_earlier_plot(refused, toy):
    Path("attention.html").write_text("<p>Mine.</p>")
    assert "did not write" in refused("plot_attention", model=toy("pretrained"), text="town")


def test_two_writers_of_one_file_do_not_mix(loaded, tmp_path):
    output = tmp_path / "out.jsonl"
    append(files.partial_path(output), "What a killed writer left.")
    with files.atomic_file(output) as draft:
        draft.write_text("first\n")
        with pytest.raises(bert_tf.UserError, match="Another run is writing"):
            bert_tf.predict(loaded("regressor"), MOOD, output)
    assert contents(tmp_path) == {"out.jsonl": b"first\n"}


def test_two_writers_of_one_new_folder_do_not_mix(loaded, tmp_path):
    with files.filling(tmp_path / "new") as draft:
        (draft / "first").touch()
        with pytest.raises(bert_tf.UserError, match="Another run is writing"):
            loaded("regressor").save(tmp_path / "new")
    assert contents(tmp_path) == {"new/first": b""}


def test_records_replace_all_of_their_earlier_selves_and_nothing_else(refused, run, tmp_path):
    flags = {**RECORDS, "output_file": tmp_path / "r"}
    run("create_pretraining_data", {**flags, "num_shards": 2, "eval_fraction": 0.2})
    append(tmp_path / "r-00000-of-00009", "Another program's.")
    run("create_pretraining_data", flags)
    assert contents(tmp_path).keys() == {"r", ".r.json", "r-00000-of-00009"}
    append(tmp_path / "r.eval", "Mine.")
    assert "would replace" in refused("create_pretraining_data", **flags, eval_fraction=0.2)

    (tmp_path / "r").write_bytes(b"")
    flags = {**MODEL, "input_file": "r", "output_dir": "run", "do_train": True}
    assert "but was written with" in refused("run_pretraining", **flags)


# The folders of runs and models.


@pytest.mark.parametrize("has_ledgers", [True, False], ids=["today", "earlier release"])
def test_training_on_keeps_all_that_is_the_users(has_ledgers, folder, run):
    if not has_ledgers:
        for each in (folder, folder / "model"):
            (each / guard.LEDGER_FILE).unlink()
    mine = ["model/.git/HEAD", "model/README.md", "model/LICENSE", "model/docs/use.md", "notes.txt"]
    mine += ["model.ckpt-1.tar.gz", "model.ckpt-best.json"]
    unsure = ["run.flags"] if has_ledgers else ["run.flags", "mistakes.csv", "model/config.json"]
    for name in mine + unsure:
        append(folder / name, " \n" if name in unsure else "Mine.\n")
    before = contents(folder)
    run("run_classifier", {**FLAGS, "num_train_steps": 2, "output_dir": folder})
    after = contents(folder)
    assert json.loads(after["model/config.json"])["global_step"] == 2
    assert after["model/model.safetensors"] != before["model/model.safetensors"]
    # The run has stopped evaluating, so its best model is set aside.
    assert after["model-1/model.safetensors"] == before["model/model.safetensors"]
    assert "model.ckpt-1.index" not in after
    assert {name: after[name] for name in mine} == {name: before[name] for name in mine}
    assert all(before[name] in after.values() for name in unsure)
    if has_ledgers:
        assert [name for name in after if ".replaced" in name] == [".replaced/1/run.flags"]


@pytest.mark.parametrize("name", ["model/config.json", "mistakes.csv", "model/model.onnx"])
def test_a_file_that_is_in_the_way_stops_the_run_before_it_trains(name, folder, refused):
    append(folder / name, " \n")
    error = refused("run_classifier", **{**FLAGS, "num_train_steps": 2}, output_dir=folder)
    assert f"would replace {folder / name}" in error


def test_a_run_spares_what_lay_in_its_folder_before(refused):
    Path("metrics.jsonl").write_text('{"step": 5}\n')
    assert "metrics.jsonl" in refused("run_classifier", **FLAGS, output_dir=".")
    Path("metrics.jsonl").unlink()
    shutil.copy(MOOD, "predictions.csv")
    assert "predictions.csv" in refused("run_classifier", **FLAGS, test_file=MOOD, output_dir=".")


def test_a_result_that_is_read_again_is_not_replaced(folder, refused, run):
    run("run_classifier", {"test_file": MOOD, "output_dir": folder})
    flags = {"test_file": folder / "pred*.csv", "output_dir": folder}
    assert "also an input" in refused("run_classifier", **flags)


def test_a_vocabulary_and_a_config_in_the_folder_stay_as_they_are_spelt(tmp_path):
    from bert_tf.checkpoints.plan import ModelOptions, plan_model

    (tmp_path / "vocab.txt").write_bytes(MODEL["vocab_file"].read_bytes().replace(b"\n", b"\r\n"))
    shutil.copy(MODEL["bert_config_file"], tmp_path)
    before, plan = contents(tmp_path), plan_model(ModelOptions(**MODEL), tmp_path)
    run_folder.check_room(tmp_path, plan)
    run_folder.save_description(tmp_path, plan)
    assert before.items() < contents(tmp_path).items()


def test_pruning_spares_the_start_and_another_programs_checkpoints(folder):
    from bert_tf.checkpoints import source

    for step in (2, 3, 4):
        for path in list(folder.glob("model.ckpt-1.*")):
            shutil.copy(path, str(path).replace("ckpt-1.", f"ckpt-{step}."))
    (folder / "model.ckpt-2.json").unlink()
    run_folder.prune(folder, 4, 1, source.locate(folder / "model.ckpt-1", None))
    assert list(source.numbered_checkpoints(folder)) == [1, 2, 4]


def test_a_models_folder_is_no_output_dir(refused, toy, trained):
    shutil.copytree(toy("pairs"), "saved")
    shutil.copytree(ORACLE / "init", "google")
    for command, flags, output_dir in [
        ("distill", {"teacher": trained, "train_file": MOOD}, "saved"),
        ("run_classifier", FLAGS, "saved"),
        ("adapt", {"input_file": ORACLE / "corpus.txt", "bert_size": "tiny"}, "google"),
    ]:
        assert "is a model's folder" in refused(command, **flags, output_dir=output_dir)


def test_saving_replaces_only_a_model_that_we_saved(loaded, tmp_path):
    saved = loaded("regressor").save(tmp_path / "saved")
    append(saved / "notes.txt", "Mine.")
    loaded("topics").save(saved)
    assert bert_tf.load(saved).labels == loaded("topics").labels and (saved / "notes.txt").exists()

    (saved / guard.LEDGER_FILE).unlink()
    config = json.loads((saved / "config.json").read_text())
    del config["bert_tf_vocab_tokens"]  # As a published model has it.
    (saved / "config.json").write_text(json.dumps(config))
    before = contents(saved)
    with pytest.raises(bert_tf.UserError, match="no model that bert-tf saved"):
        loaded("regressor").save(saved)
    assert contents(saved) == before


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_model_takes_its_parts_with_it(is_remote, tmp_path):
    root = files.named_path(f"ram://{uuid.uuid4().hex}") if is_remote else tmp_path
    for names in (["model.safetensors", "1_Pooling/config.json"], ["model.safetensors"]):
        with model_folder.replacing(root) as draft:
            for name in names:
                files.write_text(draft / name, str(names))
        files.write_text(root / "notes.txt", "Mine.")
    assert [path.name for path in files.files_in(root)] == ["model.safetensors", "notes.txt"]
    assert (root / "model.safetensors").read_text() == "['model.safetensors']"


def test_saving_leaves_files_that_only_look_like_a_models(loaded, tmp_path):
    loaded("topics").save(tmp_path)
    own = {"train_config.json": b"{}", "tfidf.model": b"mine", "faiss.index": b"mine"}
    for name, content in own.items():
        (tmp_path / name).write_bytes(content)
    loaded("pairs").save(tmp_path)
    assert own.items() <= contents(tmp_path).items()
    assert bert_tf.load(tmp_path).labels == loaded("pairs").labels
