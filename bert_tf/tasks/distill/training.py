"""The options of `distill`."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

from bert_tf.base.errors import UserError
from bert_tf.base.options import REQUIRED, PathName, Patterns, internal, option
from bert_tf.batching.windows import LongText
from bert_tf.checkpoints import sentence_modules, source
from bert_tf.checkpoints.plan import ModelPlan, plan_model
from bert_tf.families.config import BertConfig
from bert_tf.formats.sources import Rows, data_option
from bert_tf.formats.unlabelled import InputFormat
from bert_tf.inference.loading import InferenceModel, ModelFiles
from bert_tf.tasks.answer.task import AnswerTask
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.generate.task import GenerateTask
from bert_tf.tasks.options import AnyDataOptions, HoldOutOptions
from bert_tf.tasks.relate.task import RelateTask
from bert_tf.tasks.tag.task import TagTask
from bert_tf.tasks.task import Task
from bert_tf.tokenization.tokenizer_files import read_vocabulary


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistillOptions(AnyDataOptions, HoldOutOptions):
    teacher: PathName = option(
        REQUIRED, "The trained classifier, tagger, reader or embedding model to learn from."
    )
    student_layers: str | int | Sequence[int] | None = option(
        None,
        "The student starts as so many of the teacher's lowest layers, or as those in a list such "
        "as 0,5,11. By default it gets the lowest quarter.",
    )
    student: PathName | None = option(
        None, "Or the student starts as this pre-trained model, which has the teacher's vocabulary."
    )
    train_file: PathName | Rows | None = data_option(
        "train_file", "Labelled examples, as the teacher's task reads them, to learn from."
    )
    unlabelled_file: Patterns | Rows | None = data_option(
        "unlabelled_file",
        "More texts to learn from, as predict reads them. Join several with commas.",
    )
    input_format: InputFormat = option(
        "auto", "The layout of --unlabelled_file. auto goes by the file's name and its first line."
    )
    long_text: LongText | None = option(
        None,
        "What to classify or embed of a text that is too long. By default it is the teacher's.",
    )
    max_seq_length: int = option(
        512, "The most tokens in a sequence. By default it is the teacher's.", minimum=1
    )
    temperature: float = option(
        2.0, "Both models' logits are divided by it, so that unlikely labels teach too.", 0.01
    )

    # The layers that `student_layers` stands for.
    kept_layers: Sequence[int] = internal(())
    # The teacher and the student settle these, or they have no meaning here.
    init_checkpoint: Any = internal(None)
    bert_config_file: Any = internal(None)
    bert_size: Any = internal(None)
    vocab_file: Any = internal(None)
    do_lower_case: Any = internal(None)
    strip_accents: Any = internal(None)
    normalize_nfc: Any = internal(None)
    add_tokens: Any = internal(None)
    max_position_embeddings: Any = internal(None)
    max_train_examples: Any = internal(None)
    test_file: Any = internal(None)
    do_train: bool = internal(True)
    do_eval: bool = internal(False)
    do_predict: bool = internal(False)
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

    def adapted(self, config: BertConfig, has_weights: bool) -> BertConfig:
        layers = len(self.kept_layers) or config.num_hidden_layers
        return dataclasses.replace(super().adapted(config, has_weights), num_hidden_layers=layers)


# JOINED: Settles the student: its start, its architecture, and the teacher's task for it.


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


def check_teacher(teacher: InferenceModel) -> None:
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
