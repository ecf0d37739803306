"""The options of every training run, and `run.flags`. Importing this does not import TensorFlow.

An option's tag says who must agree on it:

    learning   It decides what a run learns. It is compared on resuming and among workers.
    lockstep   All workers need the same value.
    pause      So do workers that compile whole steps, since they meet wherever the host waits.
"""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from bert_tf.base import files, guard, startup
from bert_tf.base.errors import UserError
from bert_tf.base.options import (
    IGNORED_FLAGS,
    REQUIRED,
    Option,
    Options,
    PathName,
    group,
    internal,
    option,
    seed_option,
)
from bert_tf.checkpoints import hub, source
from bert_tf.checkpoints.model_files import tokens_to_add
from bert_tf.checkpoints.plan import ModelOptions, ModelPlan
from bert_tf.formats.sources import Rows
from bert_tf.runtime.devices import DeviceOptions
from bert_tf.runtime.runner import GPU_BATCH_SIZE, TOKENS_AN_EXAMPLE, USUAL_BATCH_SIZE

if TYPE_CHECKING:
    from bert_tf.runtime.cluster import Cluster

_MAY_NAME_A_MODEL = ("init_checkpoint", "vocab_file", "teacher", "student")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationOptions(Options):
    """How held-out data is scored."""

    eval_batch_size: int = option(
        USUAL_BATCH_SIZE,
        "The number of examples evaluated at once. In fine-tuning, a batch holds up to so many "
        f"times {TOKENS_AN_EXAMPLE} tokens, and on a GPU the default is {GPU_BATCH_SIZE}.",
        minimum=1,
    )


def _check_output_dir(options: "RunOptions", flag: str) -> None:
    """Refuses a file or a model. The folder's files are checked once the run has its lock."""
    folder = options.folder
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--{flag}: {folder} is a file. Name a folder.")
    if options.do_train and guard.holds_model(folder) and not source.numbered_checkpoints(folder):
        raise UserError(
            f"--{flag}: {folder} is a model's folder, which would then load as the new model. "
            "Name another."
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    """What every training command takes: the batch, the rate, and when to evaluate and save."""

    ignored_flags = IGNORED_FLAGS

    output_dir: PathName = option(
        REQUIRED,
        "The folder for checkpoints and results. A run that is started again resumes.",
        guard=_check_output_dir,
    )
    do_train: bool = option(False, "Train the model.")
    do_eval: bool = option(False, "Score the model, and write eval_results.txt.")
    train_batch_size: int = option(
        32, "The number of examples in an update, over all devices.", 1, tag="learning"
    )
    learning_rate: float = option(5e-5, "Adam's rate before warm-up and decay.", 0)
    adam_bias_correction: bool = option(
        False,
        "Correct Adam's moments, as transformers does and the original does not. Use it with a "
        "learning rate that was tuned there.",
    )
    stop_at_step: int | None = option(
        None, "Stop at this step, and keep the schedule of the whole run.", 1, tag="lockstep"
    )
    eval_every_steps: int | None = option(
        None,
        "Evaluate after every so many steps, and keep the best model in model/. 0 does not.",
        minimum=0,
        tag="lockstep",
    )
    early_stopping_patience: int | None = option(
        None, "Stop after so many evaluations in a row with no gain.", 1, tag="lockstep"
    )
    gradient_accumulation_steps: int = option(
        1, "Split each batch into so many micro-batches, to save memory.", 1, tag="lockstep"
    )
    recompute_activations: bool = option(False, "Run each layer twice, to save memory.")
    save_checkpoints_steps: int = option(
        1000, "The number of steps between checkpoints.", 1, tag="pause"
    )
    keep_checkpoint_max: int = option(5, "The number of checkpoints to keep. 0 keeps all.", 0)
    log_steps: int = option(
        100, "The number of steps between lines in metrics.jsonl and TensorBoard.", 1, tag="pause"
    )
    random_seed: int = seed_option()
    shuffle: bool = option(
        True, "Shuffle the training data. False keeps its order.", tag="learning"
    )
    model: ModelOptions = group(ModelOptions)
    devices: DeviceOptions = group(DeviceOptions)
    # The folder will be removed, so nothing in it is worth writing but the model.
    is_temporary: bool = internal(False)
    # The weights that the user made untrainable, if the run starts from a model in memory.
    frozen_weights: Sequence[str] | None = internal(None)

    @property
    def folder(self) -> Path:
        return files.named_path(self.output_dir)

    @property
    def shuffle_seed(self) -> int | None:
        return self.random_seed if self.shuffle else None

    @property
    def evaluates(self) -> bool:
        return bool(self.do_eval or (self.do_train and self.eval_every_steps))

    def possible_actions(self) -> dict[str, bool]:
        """Says for `do_train` and its like whether the data for it is there."""
        raise NotImplementedError

    def with_actions(self) -> Self:
        """Settles `do_train` and its like, and refuses a run that has nothing to do."""
        raise NotImplementedError

    def check(self) -> None:
        if self.early_stopping_patience and not self.eval_every_steps:
            raise UserError("--early_stopping_patience needs --eval_every_steps.")

    def tagged(self, tag: str) -> dict[str, Any]:
        """Returns the values of the options that have this tag."""
        flags = self.describe()
        return {name: value for name, value in self.values().items() if flags[name].tag == tag}

    def start_devices(self) -> "Cluster | None":
        """Starts TensorFlow, with the cluster if the run trains. A second call does no harm."""
        if not self.do_train:
            startup.start_tensorflow()
            return None
        startup.import_tensorflow()
        from bert_tf.runtime.cluster import Cluster

        return Cluster(self.devices)


def as_flagfile(command: str, options: RunOptions, plan: ModelPlan) -> str:
    """Returns `run.flags`: every option that has a value, with paths that hold anywhere."""
    values = options.values()
    if plan.tokenizer:
        for name in values.keys() & {"do_lower_case", "strip_accents", "normalize_nfc"}:
            values[name] = getattr(plan.tokenizer, name)
    if plan.init and plan.init.revision and "init_checkpoint" in values:
        values["init_checkpoint"] = f"{plan.init.origin}@{plan.init.revision}"
    # An action that was inferred is inferred again, from the files that are given then.
    inferred = {"do_train", "do_eval", "do_predict"} - options.given
    lines = [f"# bert-tf {command}: the flags of this run."]
    if options.frozen_weights:
        lines.append("# Layers that were frozen in Python stay so only in this --output_dir.")
    for name, value in values.items():
        if isinstance(value, Rows):
            lines.append(f"# --{name} was {len(value.records):,} rows in memory.")
        elif value is not None and name not in inferred:
            text = _spell(options.describe()[name], value)
            lines.append(
                f'--{name}="{text}"' if re.search(r"[\s\"'#\\]", text) else f"--{name}={text}"
            )
    return "\n".join(lines) + "\n"


def _spell(flag: Option, value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if flag.name == "add_tokens" and not str(value).lower().endswith(".txt"):
        return ",".join(tokens_to_add(value))
    if flag.is_path and value:
        if flag.name in _MAY_NAME_A_MODEL and _names_a_published_model(os.fspath(value)):
            return os.fspath(value)
        paths = files.split_patterns(value) if flag.is_list else [value]
        return ",".join(str(files.named_path(path).absolute()) for path in paths)
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _names_a_published_model(name: str) -> bool:
    return hub.looks_like_model_name(name) and not any(
        Path(name + ending).exists() for ending in ("", ".index")
    )
