"""Writes `run.flags`: the options of a run, in the form that `--flagfile` reads."""

import os
import re
from pathlib import Path
from typing import Any

from bert_tf.base import files
from bert_tf.base.options import Option
from bert_tf.checkpoints import hub
from bert_tf.checkpoints.model_files import tokens_to_add
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.formats.sources import Rows
from bert_tf.training.options import RunOptions

_MAY_NAME_A_MODEL = ("init_checkpoint", "vocab_file", "teacher", "student")


def describe_run(command: str, options: RunOptions, plan: ModelPlan) -> str:
    """Every option that has a value, with the defaults filled in and paths that hold anywhere."""
    if plan.tokenizer:
        options = options.replace(
            do_lower_case=plan.tokenizer.do_lower_case,
            strip_accents=plan.tokenizer.strip_accents,
            normalize_nfc=plan.tokenizer.normalize_nfc,
        )
    if plan.init and plan.init.revision:
        options = options.replace(init_checkpoint=f"{plan.init.origin}@{plan.init.revision}")
    # An action that was inferred is inferred again, from the files that are given then.
    inferred = {"do_train", "do_eval", "do_predict"} - options.given
    lines = [f"# bert-tf {command}: the flags of this run."]
    if options.frozen_weights:
        lines.append("# Layers that were frozen in Python stay so only in this --output_dir.")
    for name, option in options.describe().items():
        value = getattr(options, name)
        if isinstance(value, Rows):
            lines.append(f"# --{name} was {len(value.records):,} rows in memory.")
        elif value is not None and name not in inferred:
            text = _spell(option, value)
            lines.append(
                f'--{name}="{text}"' if re.search(r"[\s\"'#\\]", text) else f"--{name}={text}"
            )
    return "\n".join(lines) + "\n"


def _spell(option: Option, value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if option.name == "add_tokens" and not str(value).lower().endswith(".txt"):
        return ",".join(tokens_to_add(value))
    if option.is_path and value:
        if option.name in _MAY_NAME_A_MODEL and _names_a_published_model(os.fspath(value)):
            return os.fspath(value)
        paths = files.split_patterns(value) if option.is_list else [value]
        return ",".join(str(files.named_path(path).absolute()) for path in paths)
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _names_a_published_model(name: str) -> bool:
    return hub.looks_like_model_name(name) and not any(
        Path(name + ending).exists() for ending in ("", ".index")
    )
