"""The `demo` command: the real commands in a row, on text that comes with Python."""

import dataclasses
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bert_tf.cli import demo_data
from bert_tf.errors import UserError
from bert_tf.io import files, workers
from bert_tf.io.remote import RemotePath
from bert_tf.options import Options, PathName, option

_PACKAGES = ("asyncio", "email")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DemoFlags(Options):
    output_dir: PathName | None = option(
        None, "A new or empty folder for the demo's files. By default it is a temporary one."
    )
    num_train_steps: int = option(
        600, "The number of pre-training steps. Fine-tuning takes a quarter as many.", 1
    )


def run(**flags: Any) -> None:
    options = DemoFlags.from_arguments(flags)
    folder = files.named_path(options.output_dir or tempfile.mkdtemp(prefix="bert-tf-demo-"))
    if isinstance(folder, RemotePath):
        raise UserError("--output_dir: the demo needs a local folder.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"--output_dir: {folder} is not an empty folder. Name a new one.")
    held_out = demo_data.write_demo_data(folder, _PACKAGES)
    print(
        f"The text is Python's docstrings. The task: is a sentence from {' or '.join(_PACKAGES)}?"
    )
    print(f"\n$ cd {shlex.quote(str(folder))}", flush=True)
    environment = {**os.environ, "PYTHONPATH": workers.import_path()}
    for command in _commands(options.num_train_steps):
        arguments = command.split()
        print(f"\n$ bert-tf {' '.join(arguments)}", flush=True)
        process = [sys.executable, "-m", "bert_tf", *arguments]
        if subprocess.run(process, cwd=folder, env=environment).returncode:
            raise UserError(f"The demo stopped in {arguments[0]}.")
    _show_results(folder, held_out)


def _commands(steps: int) -> list[str]:
    return [
        "prepare_corpus --input_file=docstrings.jsonl --output_file=corpus.txt",
        "train_vocab --input_file=corpus.txt --output_file=vocab.txt --vocab_size=2000",
        """create_pretraining_data --input_file=corpus.txt --output_file=records.tfrecord
        --vocab_file=vocab.txt --max_seq_length=64 --max_predictions_per_seq=10
        --eval_fraction=0.05""",
        f"""run_pretraining --input_file=records.tfrecord --eval_file=records.tfrecord.eval
        --output_dir=pretrained --bert_size=tiny --do_train --do_eval --learning_rate=1e-3
        --adam_bias_correction --num_train_steps={steps} --num_warmup_steps={steps // 10}
        --log_steps={max(steps // 6, 1)}""",
        f"""run_classifier --task_name=SST-2 --data_dir=task --init_checkpoint=pretrained
        --output_dir=classifier --do_train --do_eval --do_predict --learning_rate=2e-4
        --num_train_steps={max(steps // 4, 1)} --log_steps={max(steps // 12, 1)}""",
    ]


def _show_results(folder: Path, held_out: Sequence[tuple[str, int]]) -> None:
    print()
    for title, name in (("Pre-training", "pretrained"), ("Fine-tuning", "classifier")):
        lines = (folder / name / "metrics.jsonl").read_text().splitlines()
        print(f"{title} loss: {', '.join(format(json.loads(x)['loss'], '.2f') for x in lines)}")
    rows = (folder / "classifier" / "test_results.tsv").read_text().splitlines()
    chances = [float(row.split("\t")[1]) for row in rows]
    labels = [label for _, label in held_out]
    right = sum((chance > 0.5) == label for chance, label in zip(chances, labels, strict=True))
    majority = max(labels.count(0), labels.count(1))
    print(
        f"Held-out accuracy: {right / len(labels):.1%} of {len(labels)} sentences "
        f"(the majority class: {majority / len(labels):.1%})\n"
    )
    print(f"{'predicted':15}{'truth':9}sentence")
    for (sentence, label), chance in list(zip(held_out, chances, strict=True))[:6]:
        predicted = f"{_PACKAGES[chance > 0.5]} {max(chance, 1 - chance):.0%}"
        print(f"{predicted:15}{_PACKAGES[label]:9}{sentence[:70]}")
    print(f"\nThe files are in {folder}")
