"""`distill`: trains a small model to predict as a trained one does, and compares the two."""

import hashlib
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files, logs
from bert_tf.base.errors import UserError
from bert_tf.base.options import PathName
from bert_tf.checkpoints import source
from bert_tf.checkpoints.model_files import ModelFiles
from bert_tf.commands import running, train
from bert_tf.inference.loading import InferenceModel, open_model
from bert_tf.inference.model import LoadedModel
from bert_tf.objectives.distillation import Distillation
from bert_tf.reports.evaluation import format_scores
from bert_tf.runtime.runner import USUAL_BATCH_SIZE, Runner
from bert_tf.tasks import defaults
from bert_tf.tasks.distill import training
from bert_tf.tasks.distill.training import DistillOptions, TransferSet
from bert_tf.tasks.training import TrainingSet, describe_run
from bert_tf.training import run_folder
from bert_tf.training.run import Run

_log = logs.get_logger(__name__)

_WARM_UP_SEQUENCES = 4


def distill(teacher: PathName | LoadedModel, output_dir: PathName, **options: Any) -> LoadedModel:
    """Trains a student on the teacher's outputs, and returns it. The same call resumes the run.

    Its `scores` also have the `agreement`, and each model's score, weights and speed.
    """
    name = "in memory" if isinstance(teacher, LoadedModel) else teacher
    checked = DistillOptions.from_arguments(options, teacher=name, output_dir=output_dir)
    with logs.showing_progress(), train.stopping_as_python_does():
        if isinstance(teacher, LoadedModel):
            training.taught_kind(teacher._model.task, teacher._model.name)  # Before it is copied.
            with tempfile.TemporaryDirectory(prefix="bert-tf-") as temporary:
                kept = train.keep_initial_model(teacher, checked.folder, Path(temporary))
            checked = checked.replace(teacher=kept)
        student, scores, figures = run_distillation(checked)
        if figures:
            _log.info("%s", as_table(figures))
    return LoadedModel(student, scores | figures)


def run_distillation(
    options: DistillOptions,
) -> tuple[InferenceModel, dict[str, float], dict[str, float]]:
    """Returns the trained student, its held-out scores, and its comparison with the teacher."""
    teacher = open_model(options.teacher, "teacher")
    if teacher.files.source.is_onnx:
        raise UserError("--teacher is an ONNX export. Give the model that it was made from.")
    if source.lies_in(teacher.files.source, options.folder):
        raise UserError(
            f"--output_dir holds the teacher, {os.fspath(options.teacher)}. Name another."
        )
    run, objective, data = _prepare(teacher, options.with_actions().as_begun())
    scores, task = running.execute(run), data.task
    files_of_student = ModelFiles(run.result(), task.config, task.tokenizer, dict(task.settings))
    student = InferenceModel(files_of_student).load()
    if not (options.devices.is_chief and data.compared):
        return student, scores, {}
    figures = _compare(objective, data, teacher.runner, student.runner)
    rounded = {name: round(value, 6) for name, value in figures.items()}
    with run_folder.held(options):
        files.write_text(options.folder / "comparison.txt", format_scores(rounded))
    return student, scores, figures


def _prepare(
    teacher: InferenceModel, options: DistillOptions
) -> tuple[Run, Distillation, TransferSet]:
    """Settles the student, reads the texts, and runs the teacher on them."""
    plan, folder = training.plan_student(teacher.files, options), options.folder
    options.start_devices()
    objective = Distillation(training.taught_kind(teacher.task, teacher.name), options.temperature)
    task, options = training.student_task(teacher.task, plan, options)
    if options.max_seq_length > teacher.config.usable_positions:
        raise UserError(f"--max_seq_length is more than {teacher.name} can read.")
    data = training.read_transfer_set(task, teacher.task.settings, options)

    # A folder that holds another run is refused before the teacher's outputs are written to it.
    both = data.train.fingerprint + teacher.keras("teach").checksum()
    fingerprint = hashlib.sha256(both.encode()).hexdigest()[:16]
    identity = run_folder.identity(data.task, plan, folder) | {"data": fingerprint}
    run_folder.check_identity(folder, identity)
    lengths = np.diff(data.train.starts).tolist()
    options = defaults.fit_student(options, plan.config, lengths, data.held_out.dev_size)
    cache, is_chief = folder / "teacher_outputs.npz", options.devices.is_chief
    batches = objective.teach(teacher.runner, data.train, fingerprint, cache, writes=is_chief)
    training_set = TrainingSet(batches, [objective])
    run = describe_run("distill", data.task, plan, options, training_set, data.held_out)
    return run, objective, data


def _compare(
    objective: Distillation, data: TransferSet, teacher: Runner, student: Runner
) -> dict[str, float]:
    """Measures each model's score, size and speed from texts to results, and their agreement."""
    task, figures, outputs = data.scorer, {}, []
    for role, runner in (("teacher", teacher), ("student", student)):
        started = time.perf_counter()
        encoded = task.encode(data.compared)
        seconds = time.perf_counter() - started
        # Tracing the graph is not timed.
        first = np.arange(min(len(encoded.sequences), _WARM_UP_SEQUENCES))
        runner.run_padded(encoded.sequences.take(first))
        started = time.perf_counter()
        predictions = task.predict(runner, encoded)
        seconds += time.perf_counter() - started

        if data.held_out.data.dev:
            evaluator = data.held_out.evaluator
            scores = evaluator.score(encoded, predictions, USUAL_BATCH_SIZE).scores
            figures[f"{role}_{evaluator.metric}"] = scores[evaluator.metric]
        figures[f"{role}_weights"] = runner.model.count_params()
        figures[f"{role}_examples_per_second"] = len(data.compared) / seconds
        outputs.append(objective.as_rows(predictions.outputs, encoded.sequences))
    return {"agreement": objective.agreement(*outputs), **figures}


def as_table(figures: Mapping[str, float]) -> str:
    """Sets the teacher's figures beside the student's."""
    lines = [f"{'':22}{'teacher':>14}{'student':>14}{'ratio':>9}"]
    for name in (key.removeprefix("teacher_") for key in figures if key.startswith("teacher_")):
        first, second = figures[f"teacher_{name}"], figures[f"student_{name}"]
        form = {"weights": ",.0f", "examples_per_second": ",.1f"}.get(name, ".4f")
        ratio = f"{second / first:9.3f}" if first else ""
        lines.append(f"{name:22}{first:14{form}}{second:14{form}}{ratio}")
    return "\n".join([*lines, f"{'agreement':36}{figures['agreement']:14.4f}"])
