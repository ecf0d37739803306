"""`bert_tf.train`: any training command as one call."""

import contextlib
import signal
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bert_tf.base import logs
from bert_tf.base.errors import StoppedBySignal, UserError
from bert_tf.base.options import PathName
from bert_tf.checkpoints import hub, source
from bert_tf.checkpoints.model_files import ModelFiles
from bert_tf.commands import running
from bert_tf.formats.sources import Data
from bert_tf.inference.loading import InferenceModel
from bert_tf.inference.model import LoadedModel
from bert_tf.tasks import registry
from bert_tf.training.options import RunOptions

_INITIAL_MODEL = "initial_model"


def train(
    task: str,
    data: Data | None = None,
    *,
    dev: Data | None = None,
    test: Data | None = None,
    init_checkpoint: PathName | LoadedModel | None = None,
    output_dir: PathName | None = None,
    **options: Any,
) -> LoadedModel:
    """Trains a model, scores it on held-out data, and returns it.

    task: "classify", "tag", "relate", "answer", "generate", "embed", "rerank" or "pretrain".
    data: The examples to train on: a path, a list of dicts, a pandas or Polars frame, or a Hugging
        Face dataset. Pre-training takes the path of records, or rows with a "text" each.
    dev: The examples to score on. Without them, a share of `data` is held out, except for
        "answer" and for records.
    test: Examples whose predictions are written to `output_dir`.
    init_checkpoint: The model to start from: a Hugging Face name or folder, an output_dir, a
        Google checkpoint, or a model that `train` or `load` has returned.
    output_dir: A folder for checkpoints, reports and the model. The same call resumes the run in
        it. Without one nothing is kept on disk until you `save` the model.

    The other arguments are the flags of the task's command, which docs/reference.md lists.
    """
    training = _find_task(task)
    arguments = _with_flag_names(training, {"data": data, "dev": dev, "test": test}, options)
    with (
        logs.showing_progress(),
        stopping_as_python_does(),
        tempfile.TemporaryDirectory(prefix="bert-tf-") as temporary,
    ):
        arguments["output_dir"] = temporary if output_dir is None else output_dir
        if not isinstance(init_checkpoint, LoadedModel):
            arguments["init_checkpoint"] = init_checkpoint
        checked = training.run_options.from_arguments(arguments)
        checked = _with_all_actions(checked.replace(is_temporary=output_dir is None))
        if isinstance(init_checkpoint, LoadedModel):
            checked.check_outputs()
            kept = keep_initial_model(init_checkpoint, checked.folder, Path(temporary))
            frozen = init_checkpoint._model.weights("be trained").frozen_weights()
            checked = checked.replace(init_checkpoint=kept, frozen_weights=frozen)
        return train_model(training, checked)


def train_model(training: registry.AnyTraining, options: RunOptions) -> LoadedModel:
    """Carries out a run, and loads the model that it ends with."""
    if options.is_temporary and options.devices.worker:
        raise UserError("The workers in TF_CONFIG need an --output_dir that all of them can read.")
    if options.is_temporary and not (options.do_train or options.model.init_checkpoint):
        raise UserError("There is no model to score. Give --train_file, or --init_checkpoint.")
    with running.prepared(training.prepare, options) as run:
        if options.is_temporary and run.write_predictions:
            raise UserError("Predictions for `test` are written to files. Give --output_dir.")
        task = run.task
        tokenizer = task.tokenizer  # A loaded model needs one, so ask before training.
        scores = running.execute(run)
        settings = {**run.result().task_settings(), **task.settings}  # Calibrating adds some.
        files = ModelFiles(run.result(), task.config, tokenizer, settings)
        model = InferenceModel(files).load()
    if options.is_temporary:
        model.name = "unsaved"
    # A discriminator is loaded to embed, and is then scored on other data, by other options.
    is_same_task = model.task.method == training.task_class.method
    scoring = options.arguments(training.evaluation_options) if is_same_task else {}
    return LoadedModel(model, scores, scoring)


def keep_initial_model(model: LoadedModel, folder: Path, temporary: Path) -> Path:
    """Saves a loaded model for a run to start from. A run that resumes must get the same one."""
    kept = folder / _INITIAL_MODEL
    if not source.numbered_checkpoints(folder):
        return model.save(kept)
    weights = model.save(temporary / _INITIAL_MODEL) / hub.WEIGHTS_FILE
    if not kept.is_dir() or (kept / hub.WEIGHTS_FILE).read_bytes() != weights.read_bytes():
        raise UserError(
            f"{folder} holds a run that started from another model. Give another --output_dir, or "
            "leave --init_checkpoint out to go on with that run."
        )
    return kept


def _find_task(name: str) -> registry.AnyTraining:
    tasks = registry.by_name()
    if not isinstance(name, str) or name not in tasks:
        shown = repr(name) if isinstance(name, str) else f"of type {type(name).__name__}"
        raise UserError(f"`task` must be one of {', '.join(map(repr, tasks))}, not {shown}.")
    return tasks[name]


def _with_flag_names(
    training: registry.AnyTraining, sets: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Renames `data`, `dev` and `test` to the task's flags, such as `train_file`."""
    arguments = dict(options)
    for short_name, data in sets.items():
        if data is None:
            continue
        flag = training.data_flags.get(short_name)
        if flag is None:
            raise UserError(f"The task {training.name!r} takes no `{short_name}`.")
        if options.get(flag) is not None:
            raise UserError(f"`{short_name}` and `{flag}` are the same. Give one of them.")
        arguments[flag] = data
    return arguments


def _with_all_actions(options: RunOptions) -> RunOptions:
    """Turns on `do_train` and its like wherever the data allows, unless the caller has set them."""
    possible = [name for name, is_possible in options.possible_actions().items() if is_possible]
    return options.with_given(**{name: True for name in possible if name not in options.given})


@contextlib.contextmanager
def stopping_as_python_does() -> Iterator[None]:
    """Passes on to the program's own handler a signal that training held back to save its step."""
    try:
        yield
    except StoppedBySignal as stop:
        logs.get_logger(__name__).warning("%s", stop)
        signal.raise_signal(stop.signal_number)
        raise KeyboardInterrupt(str(stop)) from None
