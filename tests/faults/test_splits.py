"""Scores on held-out data can be believed, and a run is what its flags say."""

import csv
import json
import logging
import random
import shutil

import numpy as np
import pytest
from scipy import stats

import bert_tf
from bert_tf.cli.main import main
from bert_tf.commands import running
from bert_tf.tasks import registry, splits
from bert_tf.tasks.splits import grouped_split, stratified_split, text_key
from tests.support import INPUTS, MODEL, as_flags, read_checkpoint, read_results
from tests.toy_models import ONE_LAYER

DUP = INPUTS / "faults/dup.csv"
DUP_ROWS = list(csv.DictReader(DUP.read_text().splitlines()))
SHORT = {"num_train_steps": 2, "train_batch_size": 4, "precision": "float32"}
FLAGS = {**ONE_LAYER, **SHORT, "train_file": DUP, "eval_every_steps": 0}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dup")
    assert main(["run_classifier", *as_flags({**FLAGS, "output_dir": folder})]) == 0
    return folder


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def split_of(monkeypatch):
    """Prepares a run without training it, and gives the texts on each side of its split."""
    hold_out, sides = splits.hold_out, []

    def spy(training, *arguments):
        found = hold_out(training, *arguments)
        sides[:] = [[training.texts_of(item) for item in side.items] for side in found]
        return found

    def prepare(task_name, **flags):
        training = registry.by_name()[task_name]
        with running.prepared(training.prepare, training.run_options.from_arguments(flags)):
            return list(sides)

    monkeypatch.setattr(splits, "hold_out", spy)
    return prepare


ROW_OF = {
    "classify": lambda text, n: {"text": text, "label": "ab"[n % 2]},
    "tag": lambda text, n: {"tokens": text.split(), "tags": ["B-X"] + ["O"] * 4},
    "relate": lambda text, n: {
        "text": "<e1>{}</e1> <e2>{}</e2> {}".format(*text.split(maxsplit=2))
        if n % 2
        else "<e2>{}</e2> <e1>{}</e1> {}".format(*text.split(maxsplit=2)),
        "label": "ab"[n % 2],
    },
    "embed": lambda text, n: {"sentence1": text, "sentence2": "the town", "score": n % 7 / 7},
    "generate": lambda text, n: {"source": text, "target": f"the {n}"},
}


@pytest.mark.parametrize("task", ROW_OF)
def test_equal_texts_stay_on_one_side(task, split_of, tmp_path):
    rows = [ROW_OF[task](row["text"], n) for n, row in enumerate(DUP_ROWS)]
    train, held_out = split_of(task, **MODEL, train_file=rows, output_dir=tmp_path)
    assert len(held_out) == pytest.approx(len(train) / 9, abs=3)
    assert not set(train) & set(held_out)


def test_texts_are_equal_whatever_their_case_and_spacing():
    assert text_key(["Ｇood  tea."]) == text_key(["good tea ."]) != text_key(["good teas."])
    assert text_key(["a", "b"]) == text_key(["b", "a"]) != text_key(["ab"])


def test_without_repeats_the_split_is_the_stratified_one():
    strata = random.Random(0).choices("abc", k=200)
    assert grouped_split(strata, range(200), 20, 1) == stratified_split(strata, 20, 1, True)


def test_a_text_that_fills_the_file_does_not_fill_the_held_out_share():
    keys = ["deleted"] * 100 + list(range(20))
    for seed in range(10):
        held_out, _ = grouped_split([0] * 120, keys, 12, seed)
        assert len(held_out) == 12 and min(held_out) >= 100


def test_a_few_repeated_texts_are_all_learnt(caplog, split_of, tmp_path):
    flags = {**MODEL, "output_dir": tmp_path}
    flags["train_file"] = [{"text": "Tea.", "label": "a"}, {"text": "Bread.", "label": "b"}] * 20
    assert list(map(len, split_of("classify", **flags))) == [40, 0]
    assert "Nothing is scored" in caplog.text
    with pytest.raises(bert_tf.UserError, match="too small to hold any distinct text out"):
        split_of("classify", **flags, dev_fraction=0.5)


def test_a_later_evaluation_scores_the_same_rows(copy, split_of):
    first = split_of("classify", **FLAGS, output_dir=copy)
    later = {"train_file": DUP, "do_eval": True, "output_dir": copy, "random_seed": 7}
    assert split_of("classify", **later, dev_fraction=0.5) == first
    changed = [{**row, "text": f"the {row['text']}"} for row in DUP_ROWS]
    with pytest.raises(bert_tf.UserError, match="held out no part"):
        split_of("classify", **{**later, "train_file": changed})


def test_a_run_of_an_earlier_release_keeps_its_split_and_hears_of_the_overlap(
    caplog, copy, split_of
):
    state = json.loads((copy / "model.ckpt-2.json").read_text())
    del state["settings"]["splits_by_text"]
    (copy / "model.ckpt-2.json").write_text(json.dumps(state))
    config = json.loads((copy / "model/config.json").read_text())
    del config["bert_tf_inputs"]["held_out"]["texts"]
    (copy / "model/config.json").write_text(json.dumps(config))

    labels = sorted({row["label"] for row in DUP_ROWS})
    strata = [(labels.index(row["label"]),) for row in DUP_ROWS]
    by_row = [(DUP_ROWS[n]["text"],) for n in stratified_split(strata, 30, 12345, True)[0]]
    assert split_of("classify", **FLAGS, output_dir=copy)[1] == by_row
    assert "of the 30 examples to score" in caplog.text
    assert split_of("classify", train_file=DUP, do_eval=True, output_dir=copy)[1] == by_row


def test_overlap_with_a_dev_file_is_counted(caplog, split_of, tmp_path):
    fresh = list(csv.DictReader((INPUTS / "faults/fresh.csv").read_text().splitlines()))
    dev = fresh[:7] + [{**row, "text": row["text"].upper()} for row in DUP_ROWS[:3]]
    split_of("classify", **FLAGS, dev_file=dev, output_dir=tmp_path)
    assert "3 of the 10 examples to score" in caplog.text


def test_the_training_file_as_dev_file_is_not_called_held_out(run, tmp_path):
    said = run("run_classifier", {**FLAGS, "dev_file": DUP, "output_dir": tmp_path})
    assert "on 300 examples, 300 of them also trained on" in said
    assert read_results(tmp_path / "baselines.txt")["also_trained_on"] == 300
    said += run("run_classifier", {"dev_file": DUP, "output_dir": tmp_path})
    assert "held" not in said.lower().replace(str(tmp_path).lower(), "")


def test_copies_of_a_text_widen_the_interval(trained):
    accuracy = read_results(trained / "eval_results.txt")["eval_accuracy"]
    rows = stats.binomtest(round(30 * accuracy), 30).proportion_ci(method="wilson")
    found = read_results(trained / "baselines.txt")
    assert found["interval_high"] - found["interval_low"] > 1.5 * (rows.high - rows.low)


def test_a_student_learns_nothing_that_it_is_judged_on(caplog, trained, tmp_path):
    from bert_tf.commands.distill import DistillOptions, read_transfer_set

    task = bert_tf.load(trained)._model.task
    texts = [{"text": row["text"]} for row in DUP_ROWS]

    def read(**flags):
        flags |= {"teacher": trained, "output_dir": tmp_path, "unlabelled_file": texts}
        options = DistillOptions.from_arguments(flags).as_begun()
        data = read_transfer_set(task, task.settings, options)
        judged = data.compared
        learnt = np.split(data.train.token_ids, data.train.starts[1:-1])
        unseen = task.encode(judged).sequences
        for ids in np.split(unseen.token_ids, unseen.starts[1:-1]):
            assert not any(np.array_equal(ids, each) for each in learnt)
        return judged

    assert len(read()) == 30
    with caplog.at_level(logging.INFO, "bert_tf"):
        assert read(train_file=DUP, random_seed=1) == read(train_file=DUP, random_seed=2)
    assert "30 unlabelled example(s) are among" in caplog.text and "too high" not in caplog.text


@pytest.mark.parametrize("change", [{"learning_rate": 0.01}, {"class_weights": "balanced"}])
def test_a_finished_run_refuses_other_settings(change, copy, refusal):
    error = refusal("run_classifier", {**FLAGS, **change, "output_dir": copy})
    assert f"other {next(iter(change))}" in error and "another --output_dir" in error


def test_a_frozen_layer_stays_frozen_also_on_resuming(run, tmp_path, toy):
    model = bert_tf.load(toy("pretrained"))
    model.encoder.blocks[0].trainable = False
    options = {**SHORT, "dev_fraction": 0, "warmup_proportion": 0, "output_dir": tmp_path}
    bert_tf.train("classify", DUP, init_checkpoint=model, stop_at_step=1, **options)
    run("run_classifier", {"flagfile": tmp_path / "run.flags", "stop_at_step": 2})
    before, after = (
        model._model.runners.weights.arrays(),
        read_checkpoint(tmp_path / "model.ckpt-2"),
    )
    layers = [name for name in before if "/layer_" in name and name.endswith("kernel")]
    unchanged = {name for name in layers if np.array_equal(before[name], after[name])}
    assert unchanged == {name for name in layers if "/layer_0/" in name} != set()

    model.encoder.blocks[0].trainable = True
    with pytest.raises(bert_tf.UserError, match="other frozen weights"):
        bert_tf.train("classify", DUP, init_checkpoint=model, **options)


def test_freezing_that_cannot_be_honoured_is_an_error(toy):
    model = bert_tf.load(toy("pairs"))
    model.keras_model.trainable = False
    with pytest.raises(bert_tf.UserError, match="Every weight of the model is frozen"):
        bert_tf.train("classify", DUP, init_checkpoint=model, **SHORT)
    model.encoder.trainable = True
    rows = [{**row, "label": "abc"[n % 3]} for n, row in enumerate(DUP_ROWS)]
    with pytest.raises(bert_tf.UserError, match="Make the head trainable"):
        bert_tf.train("classify", rows, init_checkpoint=model, **SHORT)


def test_copies_of_a_document_stay_on_one_side_of_the_records(tmp_path):
    from bert_tf.pretraining_data import documents
    from bert_tf.pretraining_data.options import RecordOptions

    texts = [f"Document {n}.\nIts end.\n\n" for n in range(100)]
    for name in "ab":
        (tmp_path / name).write_text("".join(random.Random(name).sample(texts * 2, 200)))
    corpus = documents.corpus_files([[tmp_path / "a", tmp_path / "b"]])
    options = RecordOptions(input_file="", output_file="", vocab_file="", eval_fraction=0.1)
    votes = (documents.votes_to_hold_out(options, file) for file in corpus)
    options = options.replace(held_out_digests=documents.choose_held_out(votes))
    sides = {False: set(), True: set()}
    for file in corpus:
        for bundle in documents.read_bundles(file, options):
            sides[bundle.held_out] |= {stretch.text for stretch in bundle.stretches}
    assert not sides[False] & sides[True] and 5 <= len(sides[True]) <= 15


@pytest.mark.parametrize(
    "command, flags", [("run_embedding", {}), ("run_classifier", {"few_shot": True})]
)
def test_a_run_of_embeddings_goes_on_as_it_began(command, flags, run, toy, tmp_path):
    flags = {**flags, **SHORT, "train_file": INPUTS / "faults/mood.csv", "output_dir": tmp_path}
    flags |= {"init_checkpoint": toy("pretrained"), "dev_fraction": 0}
    run(command, flags)
    assert "Nothing to train" in run(command, {"flagfile": tmp_path / "run.flags"})
    assert "Nothing to train" in run(command, flags)
    config_file = toy("pretrained") / "config.json"  # It lacks the layer that few-shot adds.
    assert "Nothing to train" in run(command, {**flags, "bert_config_file": config_file})
