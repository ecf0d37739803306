"""The defaults of `--recipe=fast`. docs/pretraining.md has what each of them buys."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.checkpoints import source
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.tasks.pretrain import baseline, initialization
from bert_tf.tasks.pretrain.options import PretrainOptions


def starts_from_scratch(plan: ModelPlan, output_dir: Path) -> bool:
    """A run that resumes need not name its `init_checkpoint` again, so its folder is asked."""
    if plan.init and not source.lies_in(plan.init, output_dir):
        return False
    for prefix in source.numbered_checkpoints(output_dir).values():
        with contextlib.suppress(source.DamagedCheckpointError):
            return not source.read_state(prefix).get("identity", {}).get("init_checkpoint")
    return True


def with_recipe(options: PretrainOptions, plan: ModelPlan, from_scratch: bool) -> PretrainOptions:
    """Fills in the options that the user did not give."""
    if options.recipe == "original":
        return options
    options = options.with_defaults(
        num_warmup_steps=options.num_train_steps // 10,
        adam_bias_correction=True,
        dynamic_masking=True,
    )
    width = plan.config.hidden_size
    if not from_scratch:
        return options.with_defaults(learning_rate=5e-5 * 768 / width)
    return options.with_defaults(
        initialization="neighbours",
        word_initialization="context",
        learning_rate=2e-3 * 128 / width,
        decay_proportion=0.4,
        dropout=0.0,
    )


def initialize(
    options: PretrainOptions, record_files: Sequence[Path], counts: np.ndarray, model: Any
) -> None:
    """Changes a new model's random weights as the options ask. `counts` are the tokens'."""
    from bert_tf.records.frequencies import count_neighbours

    if options.initialization == "neighbours":
        initialization.attend_to_neighbours(model, baseline.log_frequencies(counts))
    if options.word_initialization == "context":
        initialization.embed_by_context(model, count_neighbours(record_files, len(counts)))
