"""`distill`: trains a small model to predict as a trained one does, and compares the two.

The student has its teacher's task, and learns by the objective in objectives/distillation.py.
"""

import dataclasses
import hashlib
import math
import os
import tempfile
import time
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from bert_tf.base import files, logs
from bert_tf.base.errors import UserError
from bert_tf.base.options import REQUIRED, PathName, Patterns, group, internal, option
from bert_tf.batching.sequences import Sequences, concatenate
from bert_tf.batching.windows import LongText
from bert_tf.checkpoints import sentence_modules, source
from bert_tf.checkpoints.model_files import ModelFiles
from bert_tf.checkpoints.plan import ModelOptions, ModelPlan, plan_model
from bert_tf.commands import running, train
from bert_tf.families.config import BertConfig, without_decoder
from bert_tf.formats.columns import ColumnNames, input_roles
from bert_tf.formats.sources import Rows, data_option, one_source
from bert_tf.formats.table import TableOptions
from bert_tf.formats.unlabelled import InputFormat, InputReader
from bert_tf.inference.loading import InferenceModel, open_model
from bert_tf.inference.model import LoadedModel
from bert_tf.objectives.distillation import Distillation, OutputKind
from bert_tf.reports.evaluation import format_scores
from bert_tf.runtime.runner import USUAL_BATCH_SIZE
from bert_tf.tasks import defaults, registry, splits
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.held_out import HeldOut
from bert_tf.tasks.options import AnyDataOptions, FineTuningOptions
from bert_tf.tasks.splits import Sources, Splits
from bert_tf.tasks.task import Task
from bert_tf.tasks.training import FineTuning, TrainingSet, describe_run
from bert_tf.tokenization.tokenizer_files import read_vocabulary
from bert_tf.training import run_folder

_log = logs.get_logger(__name__)

_WARM_UP_SEQUENCES = 4
_MOST_COMPARED = 1000
# The flags that describe both the labelled and the unlabelled files.
_FOR_UNLABELLED = ("text_column", "text_pair_column", *TableOptions.describe())

_Scores = dict[str, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistillOptions(FineTuningOptions):
    """The teacher, the student, and the texts that it learns from."""

    teacher: PathName = option(
        REQUIRED, "The trained classifier, tagger, reader or embedding model to learn from."
    )
    student_layers: str | int | Sequence[int] | None = option(
        None,
        "The student starts as so many of the teacher's lowest layers, or as those in a list such "
        "as 0,5,11. By default it gets the lowest quarter.",
    )
    student: PathName | None = option(
        None,
        "A pre-trained model to start the student from, in place of --student_layers. It must "
        "have the teacher's vocabulary.",
    )
    train_file: PathName | Rows | None = data_option(
        "train_file", "Labelled examples, as the teacher's task reads them, to learn from."
    )
    unlabelled_file: Patterns | Rows | None = data_option(
        "unlabelled_file",
        "Unlabelled texts to learn from, as predict reads them. Join several with commas.",
    )
    input_format: InputFormat = option(
        "auto", "The layout of --unlabelled_file. auto goes by the file's name and its first line."
    )
    long_text: LongText | None = option(
        None,
        "How much of a text longer than --max_seq_length is read. By default as the teacher does.",
    )
    max_seq_length: int | None = option(  # type: ignore[assignment]
        None, "The most tokens in a sequence. By default it is the teacher's.", minimum=1
    )
    temperature: float = option(
        2.0,
        "The number that divides both models' logits. A high one lets unlikely labels teach too.",
        minimum=0.01,
        tag="learning",
    )
    data: AnyDataOptions = group(AnyDataOptions)
    # The teacher and the student settle the model.
    model: ModelOptions = group(ModelOptions, without=ModelOptions.describe())
    # A student always trains on all its texts, with fitted defaults, and predicts none.
    do_train: bool = internal(True)
    do_eval: bool = internal(False)
    do_predict: bool = internal(False)
    test_file: None = internal(None)
    max_train_examples: None = internal(None)
    defaults: Any = internal("fitted")

    def check(self) -> None:
        super().check()
        if self.student and self.student_layers is not None:
            raise UserError("Give --student or --student_layers, not both.")
        if not (self.train_file or self.unlabelled_file):
            raise UserError("The student needs texts. Give --train_file or --unlabelled_file.")
        if self.eval_every_steps and not (self.dev_file or self.held_out_share):
            raise UserError("--eval_every_steps needs --dev_file.")

    def with_actions(self) -> Self:
        return self.replace(do_eval=bool(self.dev_file or self.held_out_share))


def distill(teacher: PathName | LoadedModel, output_dir: PathName, **options: Any) -> LoadedModel:
    """Trains a student on the teacher's outputs, and returns it. The same call resumes the run.

    Its `scores` also have the `agreement`, and each model's score, weights and speed.
    """
    name = "in memory" if isinstance(teacher, LoadedModel) else teacher
    checked = DistillOptions.from_arguments(options, teacher=name, output_dir=output_dir)
    with logs.showing_progress(), train.stopping_as_python_does():
        if isinstance(teacher, LoadedModel):
            _taught_kind(teacher._model)  # Before it is copied.
            with tempfile.TemporaryDirectory(prefix="bert-tf-") as temporary:
                kept = train.keep_initial_model(teacher, checked.folder, Path(temporary))
            checked = checked.replace(teacher=kept)
        student, scores, figures = run_distillation(checked)
        if figures:
            _log.info("%s", as_table(figures))
    return LoadedModel(student, scores | figures)


def run_distillation(options: DistillOptions) -> tuple[InferenceModel, _Scores, _Scores]:
    """Returns the trained student, its held-out scores, and its comparison with the teacher."""
    teacher, folder = open_model(options.teacher, "teacher"), options.folder
    if teacher.files.source.is_onnx:
        raise UserError("--teacher is an ONNX export. Give the model that it was made from.")
    if source.lies_in(teacher.files.source, folder):
        name = os.fspath(options.teacher)
        raise UserError(f"--output_dir holds the teacher, {name}. Name another.")
    options = options.with_actions().as_begun()
    plan = _plan_student(teacher.files, options)
    options.start_devices()
    objective = Distillation(_taught_kind(teacher), options.temperature)
    task = _student_task(teacher, plan, options)
    options = options.replace(max_seq_length=task.settings["max_seq_length"])
    data = read_transfer_set(task, teacher.task.settings, options)
    task, is_chief = data.task, options.devices.is_chief

    # A folder that holds another run is refused before the teacher's outputs are written to it.
    both = data.train.fingerprint + teacher.weights("teach").checksum()
    fingerprint = hashlib.sha256(both.encode()).hexdigest()[:16]
    identity = run_folder.identity(task, plan, folder) | {"data": fingerprint}
    run_folder.check_identity(folder, identity)
    lengths = np.diff(data.train.starts).tolist()
    options = defaults.fit_student(options, plan.config, lengths, data.held_out.dev_size)
    cache = folder / "teacher_outputs.npz"
    batches = objective.teach(teacher.runner(), data.train, fingerprint, cache, writes=is_chief)
    training_set = TrainingSet(batches, [objective])
    run = describe_run("distill", task, plan, options, training_set, data.held_out)
    scores = running.execute(run)

    files_of_student = ModelFiles(run.result(), task.config, task.tokenizer, dict(task.settings))
    student = InferenceModel(files_of_student).load()
    if not (is_chief and data.compared):
        return student, scores, {}
    figures = _compare(objective, data, teacher, student)
    rounded = {name: round(value, 6) for name, value in figures.items()}
    with run_folder.held(options):
        files.write_text(folder / "comparison.txt", format_scores(rounded))
    return student, scores, figures


# The student.


def _plan_student(teacher: ModelFiles, options: DistillOptions) -> ModelPlan:
    """Settles the student's starting weights and architecture. It has its teacher's tokenizer."""
    layers = [] if options.student else _kept_layers(options, teacher.config.num_hidden_layers)
    if options.student:
        student = source.locate(options.student, "student", with_weights=False)
        if student.is_onnx:
            raise UserError("--student is an ONNX export. Give the model that it was made from.")
        ours = teacher.tokenizer.vocabulary.tokens
        theirs = read_vocabulary(student.vocab_file).tokens if student.vocab_file else ()
        if theirs != ours:
            raise UserError(
                f"--student: {student.name} has another vocabulary ({len(theirs):,} tokens) than "
                f"{teacher.source.name} ({len(ours):,}). Choose one with the same, or give "
                "--student_layers."
            )

    def shallower(config: BertConfig, has_weights: bool) -> BertConfig:
        if not layers:
            return without_decoder(config)
        if source.earlier_run(options.folder):  # The config is the begun student's.
            return dataclasses.replace(config, num_hidden_layers=len(layers))
        return without_decoder(config).with_layers(layers)

    start = ModelOptions(init_checkpoint=options.student or options.teacher)
    plan = plan_model(start, options.folder, adapt_config=shallower)
    kept = sorted(set(map(teacher.config.layer_at, layers)))
    return dataclasses.replace(
        plan, tokenizer=teacher.tokenizer, kept_layers=kept, drops_dense_layers=not layers
    )


def _kept_layers(options: DistillOptions, available: int) -> list[int]:
    """Reads --student_layers: a number of layers, or with a comma a list of them."""
    given = options.student_layers
    if given is None:
        return list(range(math.ceil(available / 4)))
    text = str(given) if isinstance(given, str | int) else "".join(f"{n}," for n in given)
    parts = [part.strip() for part in text.removesuffix(",").split(",")]
    layers = [int(part) if part.isdecimal() else available for part in parts]
    if "," not in text:
        layers = list(range(min(layers[0], available + 1))) if parts[0].isdecimal() else []
    if not layers or layers != sorted(set(layers)) or layers[-1] >= available:
        raise UserError(
            f"--student_layers={text}: the teacher has {available}. Give how many to keep, or "
            f"their numbers from 0 to {available - 1}, in order and joined by commas."
        )
    return layers


def _taught_kind(teacher: InferenceModel) -> OutputKind:
    """Returns the kind of output that a model would teach, or refuses it as a teacher."""
    task = teacher.task
    if task.output_kind and (task.is_fine_tuned or sentence_modules.SETTING in task.settings):
        return task.output_kind
    if task.is_fine_tuned:
        raise UserError(f"--teacher: a model for {task.title} cannot be distilled.")
    raise UserError(
        f"--teacher: {teacher.name} has no trained head to classify, tag or answer, and is not an "
        "embedding model. Fine-tune it first."
    )


def _student_task(model: InferenceModel, plan: ModelPlan, options: DistillOptions) -> Task:
    """Gives the student its teacher's task, labels and settings, and settles its length."""
    teacher = model.task.for_other_weights()
    if begun := options.begun_settings():
        # A run goes on reading texts as it began to. Only the pooling is always the teacher's.
        pooling = {n: v for n, v in teacher.settings.items() if n == sentence_modules.SETTING}
        teacher = teacher.replace(settings={"long_text": "truncate", **begun, **pooling})
    length = options.max_seq_length or min(teacher.max_seq_length, plan.config.usable_positions)
    plan.check_length(length, "--max_seq_length")
    if length > teacher.config.usable_positions:
        raise UserError(f"--max_seq_length is more than {model.name} can read.")

    settings = {name: value for name, value in teacher.settings.items() if name != "held_out"}
    settings["max_seq_length"] = length
    settings["long_text"] = options.long_text or settings.get("long_text", "whole")
    if teacher.output_kind == "vector" and not plan.kept_layers:
        # One new layer leads to the teacher's space, so that their vectors can be compared.
        embedder = EmbedTask(teacher.config, teacher.tokenizer, settings)
        own = dataclasses.replace(embedder.pipeline, dense=())
        if embedder.pipeline.dense or own.sizes(plan.config.hidden_size) != [embedder.size]:
            own = dataclasses.replace(own, dense=[(embedder.size, "linear")])
        settings = dict(embedder.with_pipeline(own).settings)
    return teacher.replace(config=plan.config, settings=settings)


# The texts.


@dataclasses.dataclass(frozen=True)
class TransferSet:
    """The sequences that a student learns from, and the examples on which it meets its teacher.

    Those are the first dev set, or without one some unlabelled examples that were held out.
    `scorer` is the task that encodes them.
    """

    task: Task
    train: Sequences
    held_out: HeldOut
    scorer: Task
    compared: Sequence[Any]


class _Unlabelled(NamedTuple):
    example: Any
    text_key: str


def read_transfer_set(
    task: Task, teachers_settings: Mapping[str, Any], options: DistillOptions
) -> TransferSet:
    """Reads and encodes all the texts."""
    training = registry.training_of(type(task))
    assert isinstance(training, FineTuning)
    scorer, data = _read_labelled(training, task, teachers_settings, options)
    task, parts, labelled_keys = task.replace(settings=scorer.settings), [], set()
    if data.train:
        examples = training.augment(scorer, data.train.items)
        parts.append(scorer.encode(examples, f"Training data ({data.train.source})").sequences)
        labelled_keys = set(splits.text_keys(training, data.train))

    # No text that the student is judged on is learnt from.
    unlabelled = read_unlabelled(task, options)
    if not data.dev:
        scorer, (compared, unlabelled) = task, _hold_out(unlabelled, labelled_keys, options)
    else:
        dev = next(iter(data.dev.values()))
        compared = dev.items
        if options.splits_by_text and not options.dev_file:
            dev_keys, count = set(splits.text_keys(training, dev)), len(unlabelled)
            unlabelled = [each for each in unlabelled if each.text_key not in dev_keys]
            if n := count - len(unlabelled):
                _log.info("%d unlabelled example(s) are among the held-out ones, and stay out.", n)
    data = data.with_seen(training, labelled_keys | {each.text_key for each in unlabelled})
    if examples := [each.example for each in unlabelled]:
        parts.append(task.encode(examples, "Unlabelled data").sequences)
    if not (parts := [part for part in parts if len(part)]):
        raise UserError("--unlabelled_file has no text to learn from.")
    held_out = training.held_out(scorer, data, options.data)
    return TransferSet(task, concatenate(parts), held_out, scorer, compared)


def _read_labelled(
    training: FineTuning[Any, Any, Any],
    task: Task,
    teachers_settings: Mapping[str, Any],
    options: DistillOptions,
) -> tuple[Task, Splits]:
    """Reads all as dev data is read, since the labels and the settings are the teacher's."""
    shared = _FOR_UNLABELLED if options.unlabelled_file else ()
    arguments = options.data.for_task(training.evaluation_options, task.title, shared)
    reading = training.evaluation_options.from_arguments(arguments)
    sources = {"train": one_source(options.train_file, "train_file")} if options.train_file else {}
    if options.dev_file:
        sources |= splits.sources_by_suffix(options.dev_file, "dev_file")
    if not sources:
        return task, Splits()
    task, data = training.read(task, Sources(dev=sources), reading)
    dev = dict(data.dev)
    train = dev.pop("train", None)
    if train and options.held_out_share:
        # What the teacher's training held out is new to both models.
        may_follow = options.splits_by_text and "dev_fraction" not in options.given
        plan = splits.stored_plan(training, train, teachers_settings) if may_follow else None
        if not (plan and "texts" in plan):
            plan = splits.plan_hold_out(training, train, options)
        train, held_out = splits.hold_out(training, train, plan, options)
        dev = {"": held_out} if held_out else {}
        if held_out and plan != teachers_settings.get("held_out"):
            _log.info("If the teacher was trained on them, its score there is too high.")
    task, data = training.prepare_dev(task, Splits(dev=dev), reading)
    return task, data.replace(train=train)


def read_unlabelled(task: Task, options: DistillOptions) -> list[_Unlabelled]:
    """Reads the texts of --unlabelled_file as the task's examples, skipping blank ones."""
    given, examples = options.unlabelled_file, []
    if not given:
        return []
    roles = input_roles(ColumnNames.of(options), task.text_columns)
    # Flags that describe a labelled table must not turn a text a line into columns.
    describes_table = (options.given - {"encoding"}) & set(_FOR_UNLABELLED)
    is_for_labelled = describes_table and (options.train_file or options.dev_file)
    for each in [given] if isinstance(given, Rows) else files.match_all(given, "unlabelled_file"):
        is_plain = isinstance(each, Path) and each.name.lower().endswith((".txt", ".txt.gz"))
        as_text = is_plain and is_for_labelled and options.input_format == "auto"
        layout = "text" if as_text else options.input_format
        reader = InputReader(each, layout, options.data.reading.table, roles)
        rows = [row for rows in reader.groups() for row in rows if "".join(row.texts).strip()]
        if not rows:
            raise UserError(f"--unlabelled_file: {each} has no text.")
        _log.info("%s: %s unlabelled examples.", each, f"{len(rows):,}")
        for row in rows:
            example = task.example_of_row(row.texts, reader.location(row.line))
            examples.append(_Unlabelled(example, splits.text_key(row.texts)))
    return examples


def _hold_out(
    texts: list[_Unlabelled], labelled_keys: Set[str], options: DistillOptions
) -> tuple[Sequence[Any], list[_Unlabelled]]:
    """Returns the examples to compare on, and the texts to learn from."""
    keys = [each.text_key if options.splits_by_text else n for n, each in enumerate(texts)]
    if len(set(keys)) < 2:
        return [], texts
    count = min(max(round(len(texts) * options.dev_fraction), 1), _MOST_COMPARED)
    held_out, rest = splits.grouped_split([0] * len(texts), keys, count, options.split_seed)
    compared = [texts[n].example for n in held_out if texts[n].text_key not in labelled_keys]
    _log.info("No --dev_file: holding out %d unlabelled example(s) to compare on.", len(compared))
    return compared, [texts[n] for n in rest]


# The comparison.


def _compare(
    objective: Distillation, data: TransferSet, teacher: InferenceModel, student: InferenceModel
) -> _Scores:
    """Measures each model's score, size and speed from texts to results, and their agreement."""
    task, figures, outputs = data.scorer, {}, []
    for role, model in (("teacher", teacher), ("student", student)):
        runner, started = model.runner(), time.perf_counter()
        encoded = task.encode(data.compared)
        seconds = time.perf_counter() - started
        # Warming up is not timed.
        first = np.arange(min(len(encoded.sequences), _WARM_UP_SEQUENCES))
        runner.run_padded(encoded.sequences.take(first))
        started = time.perf_counter()
        predictions = task.predict(runner, encoded)
        seconds += time.perf_counter() - started

        if data.held_out.data.dev:
            evaluator = data.held_out.evaluator
            scores = evaluator.score(encoded, predictions, USUAL_BATCH_SIZE).scores
            figures[f"{role}_{evaluator.metric}"] = scores[evaluator.metric]
        figures[f"{role}_weights"] = model.weights("be compared").model.count_params()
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
