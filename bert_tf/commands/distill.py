"""`bert_tf.distill`: a small model that predicts as a trained one does."""

import inspect
import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from bert_tf.base import files, logs
from bert_tf.base.errors import UserError
from bert_tf.base.options import PathName
from bert_tf.checkpoints import sentence_modules, source
from bert_tf.commands import running, signatures, train
from bert_tf.inference.loading import InferenceModel, ModelFileOptions, ModelFiles, find_files
from bert_tf.inference.model import LoadedModel
from bert_tf.reports.evaluation import format_scores
from bert_tf.reports.results import Encoded
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import defaults
from bert_tf.tasks.bridge import FineTuningTask, HeldOut, begun_settings, training_data
from bert_tf.tasks.distill import targets, training
from bert_tf.tasks.distill.data import read_data
from bert_tf.tasks.distill.targets import Kind
from bert_tf.tasks.distill.task import DistillTask
from bert_tf.tasks.distill.training import DistillOptions, check_teacher
from bert_tf.tasks.embed.training import ContrastTask
from bert_tf.tasks.task import Setup, Task, TrainableTask
from bert_tf.training.options import EvaluationOptions
from bert_tf.training.run import Validation

_log = logs.get_logger(__name__)


def distill(teacher: PathName | LoadedModel, output_dir: PathName, **options: Any) -> LoadedModel:
    """Trains a student on the teacher's outputs, and returns it. The same call resumes the run.

    Its `scores` also have the `agreement`, and each model's score, weights and speed.
    """
    is_loaded = isinstance(teacher, LoadedModel)
    arguments = {"teacher": "in memory" if is_loaded else teacher, "output_dir": output_dir}
    checked = DistillOptions.from_arguments({**arguments, **options})
    with logs.showing_progress(), train.stopping_as_python_does():
        if isinstance(teacher, LoadedModel):
            check_teacher(teacher._trained)  # Before a copy of it is saved.
            with tempfile.TemporaryDirectory(prefix="bert-tf-") as temporary:
                kept = train.keep_initial_model(teacher, checked.folder, Path(temporary))
            checked = checked.replace(teacher=kept)
        student, scores, figures = run_distillation(checked)
        if figures:
            _log.info("%s", as_table(figures))
    return LoadedModel(student, scores | figures)


def _show_options() -> None:
    """Gives `distill` the options as its arguments, for `help` and for completion."""
    options, own = DistillOptions.describe(), inspect.signature(distill)
    *first, _ = own.parameters.values()
    fields = inspect.signature(DistillOptions).parameters
    rest = [fields[name] for name in options if name not in own.parameters]
    vars(distill)["__signature__"] = own.replace(parameters=[*first, *rest])
    distill.__doc__ = f"{inspect.getdoc(distill)}\n\n{signatures.describe(options.values())}"


_show_options()


def run_distillation(
    options: DistillOptions,
) -> tuple[InferenceModel, dict[str, float], dict[str, float]]:
    """The student, its held-out scores, and its comparison with the teacher."""
    teacher = find_files(options.teacher, "teacher", ModelFileOptions())
    if teacher.source.is_onnx:
        raise UserError("--teacher is an ONNX export. Give the model that it was made from.")
    if source.lies_in(teacher.source, options.folder):
        raise UserError(
            f"--output_dir holds the teacher, {os.fspath(options.teacher)}. Name another."
        )
    distillation = Distillation(teacher)
    with running.prepared(distillation, options) as run:
        scores, task = run.execute(), run.setup.task
        student = InferenceModel(
            ModelFiles(run.result(), task.config, task.tokenizer, task.settings)
        )
    figures = distillation.compare(student) if options.is_chief else {}
    if figures:
        from bert_tf.training import run_folder

        rounded = {name: round(value, 6) for name, value in figures.items()}
        with run_folder.held(options):
            files.write_text(options.folder / "comparison.txt", format_scores(rounded))
    return student, scores, figures


# JOINED: Teacher and student side by side: their scores, agreement, sizes and speeds.

_WARM_UP_SEQUENCES = 4


class Measured(NamedTuple):
    rows: list[np.ndarray]
    figures: dict[str, float]


def measure(
    kind: Kind, task: Task, runner: Runner, examples: Sequence[Any], are_labelled: bool
) -> Measured:
    """The speed is that of one pass from texts to results, once the graph has been traced."""
    started = time.perf_counter()
    encoded = task.encode(examples)
    seconds = time.perf_counter() - started
    _warm_up(runner, encoded)
    started = time.perf_counter()
    predictions = task.predict(runner, encoded)
    seconds += time.perf_counter() - started
    figures = {}
    if are_labelled and isinstance(task, FineTuningTask):
        scores = task.score(encoded, predictions, EvaluationOptions.eval_batch_size).scores
        figures[task.metric] = scores[task.metric]
    figures["weights"] = runner.model.count_params()
    figures["examples_per_second"] = len(examples) / seconds
    return Measured(targets.as_rows(kind, predictions.outputs, encoded.sequences), figures)


def _warm_up(runner: Runner, encoded: Encoded) -> None:
    runner.run_padded(
        encoded.sequences.take(np.arange(len(encoded.sequences))[:_WARM_UP_SEQUENCES])
    )


def side_by_side(kind: Kind, teacher: Measured, student: Measured) -> dict[str, float]:
    figures = {"agreement": targets.agreement(kind, teacher.rows, student.rows)}
    for role, measured in (("teacher", teacher), ("student", student)):
        figures |= {f"{role}_{name}": value for name, value in measured.figures.items()}
    return figures


def as_table(figures: Mapping[str, float]) -> str:
    lines = [f"{'':22}{'teacher':>14}{'student':>14}{'ratio':>9}"]
    for name in (key.removeprefix("teacher_") for key in figures if key.startswith("teacher_")):
        first, second = figures[f"teacher_{name}"], figures[f"student_{name}"]
        form = {"weights": ",.0f", "examples_per_second": ",.1f"}.get(name, ".4f")
        ratio = f"{second / first:9.3f}" if first else ""
        lines.append(f"{name:22}{first:14{form}}{second:14{form}}{ratio}")
    return "\n".join([*lines, f"{'agreement':36}{figures['agreement']:14.4f}"])


# JOINED: Prepares a run that distils: loads the teacher, reads the texts, and has it go through
# them.


class Distillation:
    """It stands in for a task's class. `compare` follows the run."""

    def __init__(self, teacher: ModelFiles) -> None:
        self._files = teacher

    def prepare(
        self, options: DistillOptions, scratch: Path, start_devices: Callable[[], object]
    ) -> Setup:
        options = options.as_begun()
        plan = training.plan_student(self._files, options)
        start_devices()
        from bert_tf.training import run_folder

        self._teacher = InferenceModel(self._files)
        training.check_teacher(self._teacher)
        teachers_task = _as_begun(self._teacher.task, options.folder)
        longest = min(teachers_task.max_seq_length, plan.config.usable_positions)
        options = options.with_defaults(max_seq_length=longest)
        plan.check_length(options.max_seq_length, "--max_seq_length")
        if options.max_seq_length > self._files.config.usable_positions:
            raise UserError(f"--max_seq_length is more than {self._teacher.name} can read.")
        teachers_task = teachers_task.with_settings(
            max_seq_length=options.max_seq_length,
            long_text=options.long_text or teachers_task.settings.get("long_text", "whole"),
        )
        task = training.student_task(teachers_task, plan)
        scorer = task if isinstance(task, FineTuningTask) else None
        scorer = scorer or ContrastTask(task.config, task.tokenizer, task.settings)
        taught = self._teacher.task.settings
        self._kind, self._data = targets.kind_of(task), read_data(task, scorer, options, taught)
        self._task = scorer if self._data.labelled.dev else task

        wrapped = cast(TrainableTask, DistillTask(task, options.temperature))
        fingerprint = targets.fingerprint_of(self._data.train, self._teacher.checksum())
        identity = {**run_folder.identity(wrapped, plan, options.folder), "data": fingerprint}
        run_folder.check_identity(options.folder, identity)
        held_out = HeldOut(scorer, self._data.labelled, options)
        lengths = np.diff(self._data.train.starts).tolist()
        options = defaults.fit_student(options, plan.config, lengths, held_out.dev_size)
        batches = targets.teach(
            self._kind,
            self._teacher.runner,
            self._data.train,
            fingerprint,
            options.folder / targets.CACHE_FILE,
            options.is_chief,
        )
        validation = None
        if self._data.labelled.dev:
            validation = Validation(held_out.evaluate, scorer.metric, held_out.fingerprint)
        return Setup(wrapped, options, plan, training_data(batches, options, None), validation)

    def compare(self, trained: InferenceModel) -> dict[str, float]:
        """On the first dev set, or on the unlabelled examples that were held out."""
        dev = next(iter(self._data.labelled.dev.values()), None)
        if not (examples := dev.items if dev else self._data.compared):
            return {}
        teacher, own = (
            measure(self._kind, self._task, each.runner, examples, bool(dev))
            for each in (self._teacher, trained)
        )
        return side_by_side(self._kind, teacher, own)


def _as_begun(teachers: Task, folder: Path) -> Task:
    """A run goes on reading texts as it began to. Only the pooling is always the teacher's."""
    task = teachers.with_settings()
    if begun := begun_settings(folder):
        pooling = {name: v for name, v in task.settings.items() if name == sentence_modules.SETTING}
        task.settings = {"long_text": "truncate", **begun, **pooling}
    return task
