import re
import runpy
import subprocess
import sys

import pytest

from bert_tf import UserError
from bert_tf.base.options import IGNORED_FLAGS
from bert_tf.cli.main import parse_flags
from bert_tf.training.options import RunOptions
from tests.support import ROOT

RUN = """bert_config_file=x output_dir=x init_checkpoint=x do_train=True do_eval=true
train_batch_size=32 eval_batch_size=8 learning_rate=5e-05 save_checkpoints_steps=1000
iterations_per_loop=1000 use_tpu=False tpu_name=x tpu_zone=x gcp_project=x master=x
num_tpu_cores=8"""
# The original's flags. Each number is its default.
ORIGINAL = {
    "create_pretraining_data": """input_file=x output_file=y vocab_file=x do_lower_case=True
        do_whole_word_mask=False max_seq_length=128 max_predictions_per_seq=20 random_seed=12345
        dupe_factor=10 masked_lm_prob=0.15 short_seq_prob=0.1""",
    "run_pretraining": f"""{RUN} input_file=x num_train_steps=100000 num_warmup_steps=10000
        max_eval_steps=100""",
    "run_classifier": f"""{RUN} data_dir=x task_name=x vocab_file=x do_lower_case=False
        do_predict=True max_seq_length=128 predict_batch_size=8 num_train_epochs=3.0
        warmup_proportion=0.1""",
    "run_squad": f"""{RUN} vocab_file=x train_file=x predict_file=x do_lower_case=True
        do_predict=True max_seq_length=384 doc_stride=128 max_query_length=64 predict_batch_size=8
        num_train_epochs=3.0 warmup_proportion=0.1 n_best_size=20 max_answer_length=30
        verbose_logging=False version_2_with_negative=True null_score_diff_threshold=0.0""",
    "extract_features": """input_file=x output_file=y vocab_file=x bert_config_file=x
        init_checkpoint=x layers=-1,-2,-3,-4 max_seq_length=128 do_lower_case=True batch_size=32
        use_tpu=False master=x num_tpu_cores=8 use_one_hot_embeddings=False""",
}
# These start from the original's values, and give way where they would lose a question or answer.
FITTED = {"doc_stride", "max_query_length", "max_answer_length"}
REQUIRED = {
    "create_pretraining_data": "input_file=x output_file=y vocab_file=x",
    "run_pretraining": "input_file=x output_dir=x",
    "run_classifier": "data_dir=x output_dir=x",
    "run_seq2seq": "output_dir=x",
}


def parse(command, settings, *arguments):
    return parse_flags(command, [*(f"--{setting}" for setting in settings.split()), *arguments])


@pytest.mark.parametrize("command", ORIGINAL)
def test_the_originals_flags_parse_and_keep_their_defaults(command):
    options = parse(command, ORIGINAL[command])
    values, flags = options.values(), options.describe()
    settings = dict(setting.split("=") for setting in ORIGINAL[command].split())
    assert settings.keys() - flags.keys() <= IGNORED_FLAGS.keys()
    kept = {name: value for name, value in settings.items() if name in flags}
    assert {n: str(values[n]).lower() for n in kept} == {n: kept[n].lower() for n in kept}
    numbers = {n: "None" if n in FITTED else kept[n] for n in kept if kept[n][0] in "-0123456789"}
    assert len(numbers) >= 3
    assert {name: str(flags[name].default) for name in numbers} == numbers


def test_only_the_originals_commands_ignore_its_inert_flags(caplog):
    parse("extract_features", "input_file=x output_file=y init_checkpoint=x use_tpu")
    assert "`use_tpu` has no effect" in caplog.text
    with pytest.raises(UserError, match="Unknown command line flag 'num_tpu_cores'"):
        parse("predict", "model=x num_tpu_cores=8")


def test_python_calls_ignore_the_inert_flags_too():
    options = RunOptions.from_arguments({"output_dir": "x", "num_tpu_cores": 8})
    assert options.given == {"output_dir"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.flags")), ids=lambda path: path.name)
def test_a_shipped_flagfile_sets_what_it_says(path):
    text = path.read_text()
    command = text.split("bert-tf ")[1].split(":")[0]
    written = dict(re.findall(r"^--(\w+)=?(\S*)", text, re.MULTILINE))
    given = parse(command, REQUIRED[command], f"--flagfile={path}").arguments()
    assert given.keys() == {*written, *re.findall(r"(\w+)=", REQUIRED[command])}
    for name, value in written.items():
        if isinstance(given[name], bool):
            assert given[name] == (value.lower() != "false"), name
        else:
            assert given[name] == type(given[name])(value), name


def test_a_flagfile_as_people_save_it(tmp_path):
    text = '# Mine\r\n--output_dir="my runs" \\\r\n\r\n  --learning_rate 1e-4  # high\r\n--do_train'
    (tmp_path / "flags").write_bytes(text.encode("utf-16"))
    values = parse("run_pretraining", "input_file=x", f"--flagfile={tmp_path}/flags").values()
    assert (values["output_dir"], values["learning_rate"]) == ("my runs", 1e-4)
    assert values["do_train"]


@pytest.mark.parametrize(
    "argument, message",
    [
        ("--num_train_step=5", "num_train_steps"),
        ("b.txt", "belongs to no flag"),
        ("--flagfile=no", "no is not"),
    ],
)
def test_mistakes_are_named(argument, message, refusal):
    assert message in refusal("run_pretraining", {"input_file": "a", "output_dir": "b"}, argument)


@pytest.mark.parametrize("command", [*ORIGINAL, "prepare_corpus", "train_vocab"])
def test_launchers_list_their_flags(command, capsys, monkeypatch):
    [script] = [*ROOT.glob(f"{command}.py"), *ROOT.glob(f"data_prep/{command}.py")]
    monkeypatch.setattr(sys, "argv", [str(script), "--help"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(script), run_name="__main__")
    said = capsys.readouterr().out
    assert f"bert-tf {command} " in said and "--output_" in said and "--flagfile" in said


def test_a_launcher_runs_from_another_folder_without_tensorflow(tmp_path):
    arguments = [sys.executable, "-X", "importtime", ROOT / "data_prep/train_vocab.py", "--help"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--vocab_size" in done.stdout
    assert "bert_tf.cli.main" in imported and "tensorflow" not in imported
