"""The tasks, and which of them a stored model serves. A new task needs only its entry here."""

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import names
from bert_tf.checkpoints.sentence_modules import PoolingConfig
from bert_tf.checkpoints.source import INPUTS, ModelSource
from bert_tf.tasks.answer.task import AnswerTask
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.embed.training import ContrastTask
from bert_tf.tasks.generate.task import GenerateTask
from bert_tf.tasks.pretrain.task import PretrainTask
from bert_tf.tasks.relate.task import RelateTask
from bert_tf.tasks.tag.task import TagTask
from bert_tf.tasks.task import Task, TrainableTask

_log = get_logger(__name__)

# A model that has several heads, and does not say which it is for, serves the last.
TASKS: list[type[Task]] = [
    PretrainTask,
    ClassifyTask,
    TagTask,
    RelateTask,
    AnswerTask,
    GenerateTask,
    ContrastTask,
    EmbedTask,
]


def trainable_tasks() -> dict[str, type[TrainableTask]]:
    return {task.name: task for task in TASKS if issubclass(task, TrainableTask)}


def by_method() -> dict[str, type[Task]]:
    return {task.method: task for task in TASKS}


def known_heads() -> list[names.Head]:
    return [task.head for task in TASKS]


def task_of(model: ModelSource, weights: names.Weights) -> type[Task]:
    """The task of the model's head. An encoder alone embeds, as does one with an unknown head."""
    config = model.head_config()
    if PoolingConfig.of(config.get(INPUTS) or {}).dense:
        return EmbedTask
    kind = next(filter(None, (task.unsupported_head(config, weights) for task in TASKS)), None)
    task = EmbedTask if kind else _task_of_head(model, weights)
    if task is PretrainTask and names.UNTIED_WORDS in weights:
        kind, task = "untied word embeddings", EmbedTask
    if kind:
        _log.warning("%s: a head with %s is not supported; only embed is.", model.name, kind)
    return task


def _task_of_head(model: ModelSource, weights: names.Weights) -> type[Task]:
    """By the class that its config names, else by its weights."""
    config = model.head_config()
    for task in reversed(TASKS):
        if task.head.names and task.head.is_named_by(config):
            if task.head.is_in(weights):
                return task
            # Some published encoders keep the class name of the model that they were cut from.
            if task is not PretrainTask:
                kind = config["architectures"][0]
                raise UserError(f"{model.name} is a {kind}, but lacks that head's weights.")
    return next((task for task in reversed(TASKS) if task.head.is_in(weights)), EmbedTask)
