import json
import shutil

import pytest

from bert_tf import BertConfig
from bert_tf.commands import running
from bert_tf.families.config import SIZES
from bert_tf.tasks import defaults
from bert_tf.tasks.classify.training import ClassifyOptions, ClassifyTraining
from bert_tf.training.run_folder import stored_state
from tests.support import CLASSIFIER, INPUTS, MODEL, assert_same_bits, config_with, read_metrics
from tests.toy_models import ONE_LAYER

REVIEWS = {**ONE_LAYER, "train_file": INPUTS / "reviews.csv", "dev_fraction": 0.25}


def fitted(size, train_size, dev_size=100, **given):
    options = ClassifyOptions.from_arguments({"output_dir": "unused", **given})
    return defaults.fit(options, BertConfig.from_size(size, 100), train_size, dev_size)


def read_flags(folder):
    lines = (folder / "run.flags").read_text().splitlines()[1:]
    return dict(line.removeprefix("--").split("=", 1) for line in lines)


def test_wider_models_get_lower_rates_and_base_gets_the_papers():
    rates = [fitted(size, 1000).learning_rate for size in SIZES]
    assert rates == sorted(rates, reverse=True) and rates[0] > 10 * rates[-1]
    assert fitted("base", 5000).learning_rate == 5e-5 == 2 * fitted("base", 500).learning_rate


@pytest.mark.parametrize("size", ["tiny", "base"])
def test_more_data_gets_fewer_passes_and_more_updates(size):
    sizes = [30, 300, 3000, 30_000, 3_000_000]
    chosen = [fitted(size, count) for count in sizes]
    epochs = [options.num_train_epochs for options in chosen]
    steps = [options.steps_for(count) for options, count in zip(chosen, sizes, strict=True)]
    assert epochs == sorted(epochs, reverse=True) and epochs[-1] == 3
    assert steps == sorted(steps) and steps[0] > 90


def test_a_given_flag_wins_and_is_not_reported_as_chosen(caplog):
    given = {"learning_rate": 1e-5, "adam_bias_correction": False, "train_batch_size": 5}
    given |= {"num_train_epochs": 2, "eval_every_steps": 0, "keep_checkpoint_max": 9}
    caplog.set_level("INFO")
    options = fitted("tiny", 400, **given)
    assert {name: getattr(options, name) for name in given} == given
    assert caplog.messages == ["Chosen for this model and data: `max_seq_length=128`."]


def test_the_batch_can_still_be_split_as_asked():
    assert fitted("base", 400).train_batch_size == 16
    assert fitted("base", 400, gradient_accumulation_steps=32).train_batch_size == 32


def test_a_large_dev_set_is_scored_less_often():
    few, many = (fitted("base", 300, dev_size).eval_every_steps for dev_size in (30, 30_000))
    assert many > 2 * few


@pytest.mark.parametrize("long, limit", [(0, 128), (5, 128), (6, 256)])
def test_the_length_holds_nearly_all_texts(long, limit):
    assert defaults.fitting_length([20] * (100 - long) + [200] * long) == limit
    assert defaults.fitting_length([9000]) == 512


def test_a_run_keeps_its_choices_and_its_flags_repeat_it(run, tmp_path):
    config = config_with(tmp_path, max_position_embeddings=200, num_hidden_layers=1)
    rows = [f"{'the ' * 150}{n},{n % 2}\n" for n in range(10)]
    (tmp_path / "long.csv").write_text("text,label\n" + "".join(rows))
    first, second = tmp_path / "first", tmp_path / "second"
    flags = {**MODEL, "bert_config_file": config, "num_train_steps": 3}
    said = run(
        "run_classifier", {**flags, "train_file": tmp_path / "long.csv", "output_dir": first}
    )

    kept = read_flags(first)
    assert f"Chosen for this model and data: --learning_rate={kept['learning_rate']}," in said
    assert (kept["max_seq_length"], kept["adam_bias_correction"]) == ("200", "true")
    assert "Training data (" in said and "Held-out data (" in said
    assert [line["step"] for line in read_metrics(first) if "eval_accuracy" in line] == [1, 2, 3]
    run("run_classifier", {"flagfile": first / "run.flags", "output_dir": second})
    assert_same_bits(first / "model.ckpt-3", second / "model.ckpt-3")


def test_a_benchmark_keeps_the_originals_defaults(caplog, tmp_path):
    flags = {**CLASSIFIER, "do_train": True, "do_eval": True, "num_train_steps": 1}
    options = ClassifyOptions.from_arguments({**flags, "output_dir": tmp_path})
    caplog.set_level("INFO")
    with running.prepared(ClassifyTraining().prepare, options) as run:
        kept = run.options
    assert caplog.text and "Chosen" not in caplog.text
    assert (kept.learning_rate, kept.adam_bias_correction) == (5e-5, False)
    assert kept.eval_every_steps is None


def test_a_run_from_before_fitted_defaults_goes_on_with_its_own_and_with_its_split(run, tmp_path):
    flags = {**REVIEWS, "max_train_examples": 4, "num_train_steps": 2, "output_dir": tmp_path}
    run("run_classifier", {**flags, "defaults": "original", "stop_at_step": 1})
    state = json.loads((tmp_path / "model.ckpt-1.json").read_text())
    for later in ("defaults", "split_seed", "splits_by_text"):
        del state["settings"][later]
    (tmp_path / "model.ckpt-1.json").write_text(json.dumps(state))

    said = run("run_classifier", {**flags, "random_seed": 7})
    assert "steps 2 to 2" in said and "Chosen" not in said
    assert "Going on with other random_seed" in said and said.count("Going on with") == 1
    assert read_flags(tmp_path)["learning_rate"] == "5e-05"
    kept = stored_state(tmp_path).settings
    assert (kept["random_seed"], kept["split_seed"], kept["defaults"]) == (7, 12345, "original")


@pytest.mark.parametrize("epochs, wanted", [(0, "above 0"), (1e308, "at most")])
def test_absurd_epochs_are_refused(epochs, wanted, refusal, tmp_path):
    flags = {**REVIEWS, "num_train_epochs": epochs, "output_dir": tmp_path}
    assert f"--num_train_epochs must be {wanted}" in refusal("run_classifier", flags)


def test_results_do_not_overwrite_a_corrected_list_of_mistakes(refusal, tmp_path):
    corrected = shutil.copy(INPUTS / "reviews.csv", tmp_path / "mistakes.csv")
    flags = {**REVIEWS, "dev_file": corrected, "output_dir": tmp_path}
    assert "is also an input" in refusal("run_classifier", flags)
