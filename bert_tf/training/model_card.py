"""The `README.md` in a finished model's folder. It is made to be shared, so it names no path."""

import html
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import bert_tf
from bert_tf import files
from bert_tf.checkpoints import hugging_face, source
from bert_tf.training.job import Job
from bert_tf.training.run_folder import RunState

_SCORES_HEADING = "\n## Scores\n"


def describe(job: Job, state: RunState, model: Any) -> str:
    config, tokenizer, schedule = job.plan.config, job.plan.tokenizer, job.schedule
    start = state.identity.get("init_checkpoint")
    published = start is not None and not Path(start).is_absolute() and "://" not in start
    if start and not published:
        start = "/".join(Path(start).parts[-2:])
    best = state.best if state.best and state.best.step == state.step else None
    facts = {
        "Task": job.task.name,
        "Labels": ", ".join(job.task.labels),
        "Size": f"{config.num_hidden_layers} layers of {config.hidden_size}, "
        f"{model.count_params():,} weights",
        "Vocabulary": tokenizer
        and f"{len(tokenizer.vocabulary):,} tokens; do_lower_case {tokenizer.do_lower_case}, "
        f"strip_accents {tokenizer.strip_accents}",
        "Started from": start or "Random weights, or a checkpoint in the run's folder",
        "Training data": f"{job.data.examples:,} examples of up to "
        f"{job.data.max_seq_length} tokens",
        "Updates": f"{state.step:,} of {schedule.num_train_steps:,}, "
        f"in batches of {job.options.train_batch_size}",
        "Learning rate": f"{schedule.learning_rate:g}, with {schedule.num_warmup_steps:,} steps of "
        f"warm-up; Adam {'with' if schedule.adam_bias_correction else 'without'} bias correction",
        "Precision and seed": f"{model.dtype_policy.name}, {job.options.random_seed}",
        "Chosen by": best and best.metric,
    }
    base_model = f"base_model: {json.dumps(start)}\n" * published
    return (
        f"---\nlibrary_name: transformers\n{base_model}tags: [bert, bert-tf]\n---\n\n"
        f"# BERT for {_as_text(job.task.name)}\n\n"
        f"Trained with bert-tf {bert_tf.__version__}. Give this folder as `--init_checkpoint`, or "
        "to transformers' `from_pretrained`.\n\n"
        + _table({name: fact for name, fact in facts.items() if fact})
        + (_scores(best.scores) if best else "")
    )


def add_scores(output_dir: Path, scores: Mapping[str, float]) -> None:
    """For the evaluation that follows training."""
    path = output_dir / source.MODEL_FOLDER / hugging_face.CARD_FILE
    if path.exists():
        before, heading, after = path.read_text("utf-8").partition(_SCORES_HEADING)
        users_own = re.sub(r"\A\n(\|.*\n)*", "", after) if heading else ""
        files.write_text(path, before + _scores(scores) + users_own)


def _scores(scores: Mapping[str, float]) -> str:
    shown = {name: f"{scores[name]:.4f}" for name in sorted(scores) if name != "global_step"}
    return f"{_SCORES_HEADING}\n{_table(shown)}"


def _table(rows: Mapping[str, object]) -> str:
    lines = [f"| {name} | {_as_text(str(value))} |\n" for name, value in rows.items()]
    return "| | |\n|---|---|\n" + "".join(lines)


def _as_text(text: str) -> str:
    """Labels and names are the user's, and must not act as Markdown or HTML."""
    escaped = re.sub(r"[\\`*\[\]|~$]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
    return html.escape(escaped, quote=False)
