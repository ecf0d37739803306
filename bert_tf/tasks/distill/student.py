"""Settles the student: its start, its architecture, and the teacher's task for it."""

import copy
import dataclasses
import math

from bert_tf.checkpoints import sentence_modules, source
from bert_tf.checkpoints.plan import ModelPlan, plan_model
from bert_tf.checkpoints.tokenizer_files import read_vocabulary
from bert_tf.errors import UserError
from bert_tf.tasks.answer.task import AnswerTask
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.distill.options import DistillOptions
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.generate.task import GenerateTask
from bert_tf.tasks.relate.task import RelateTask
from bert_tf.tasks.tag.task import TagTask
from bert_tf.tasks.task import Task
from bert_tf.tasks.trained import ModelFiles, Trained


def plan_student(teacher: ModelFiles, options: DistillOptions) -> ModelPlan:
    """It reads text exactly as its teacher does."""
    if options.student:
        _check_vocabulary(teacher, options)
        start, layers = options.student, []
    else:
        start, layers = options.teacher, _chosen_layers(options, teacher.config.num_hidden_layers)
    plan = plan_model(options.replace(init_checkpoint=start, kept_layers=layers), options.folder)
    return dataclasses.replace(
        plan, tokenizer=teacher.tokenizer, kept_layers=layers, drops_dense_layers=not layers
    )


def _check_vocabulary(teacher: ModelFiles, options: DistillOptions) -> None:
    student = source.locate(options.student or "", "student", with_weights=False)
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


def _chosen_layers(options: DistillOptions, available: int) -> list[int]:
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


def check_teacher(teacher: Trained) -> None:
    task = teacher.task
    if isinstance(task, GenerateTask | RelateTask):
        raise UserError(f"--teacher: a model for {task.title} cannot be distilled.")
    is_embedder = isinstance(task, EmbedTask) and sentence_modules.SETTING in task.settings
    if not (is_embedder or isinstance(task, ClassifyTask | TagTask | AnswerTask)):
        raise UserError(
            f"--teacher: {teacher.name} has no trained head to classify, tag or answer, and is not "
            "an embedding model. Fine-tune it first."
        )


def student_task(teacher: Task, plan: ModelPlan) -> Task:
    """The teacher's task, with its labels and settings, for the student's architecture."""
    student = copy.copy(teacher)
    student.config = plan.config
    student.settings = {name: v for name, v in teacher.settings.items() if name != "held_out"}
    if isinstance(student, EmbedTask) and isinstance(teacher, EmbedTask) and not plan.kept_layers:
        # One new layer leads to the teacher's space, so that their vectors can be compared.
        pipeline = dataclasses.replace(teacher.pipeline, dense=())
        if teacher.pipeline.dense or pipeline.sizes(plan.config.hidden_size) != [teacher.size]:
            pipeline = dataclasses.replace(pipeline, dense=[(teacher.size, "linear")])
        student.use_pipeline(pipeline)
    return student
