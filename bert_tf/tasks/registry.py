"""The tasks, and which of them a stored model serves. A new task needs only its line here."""

from typing import Any

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import names
from bert_tf.checkpoints.sentence_modules import PoolingConfig
from bert_tf.checkpoints.source import INPUTS, ModelSource
from bert_tf.tasks.answer.training import AnswerTraining
from bert_tf.tasks.classify.training import ClassifyTraining
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.embed.training import EmbedTraining
from bert_tf.tasks.generate.training import GenerateTraining
from bert_tf.tasks.pretrain.task import PretrainTask
from bert_tf.tasks.pretrain.training import PretrainTraining
from bert_tf.tasks.relate.training import RelateTraining
from bert_tf.tasks.rerank.training import RerankTraining
from bert_tf.tasks.tag.training import TagTraining
from bert_tf.tasks.task import Task
from bert_tf.tasks.training import Training

_log = get_logger(__name__)

AnyTraining = Training[Any, Any, Any]

# A model that has several heads, and does not say which it is for, serves the last.
TRAININGS: list[AnyTraining] = [
    PretrainTraining(),
    ClassifyTraining(),
    TagTraining(),
    RelateTraining(),
    AnswerTraining(),
    GenerateTraining(),
    EmbedTraining(),
    RerankTraining(),
]


def by_name() -> dict[str, AnyTraining]:
    """Returns the trainings by what `bert_tf.train` calls them."""
    return {training.name: training for training in TRAININGS}


def by_method() -> dict[str, type[Task]]:
    """Returns the tasks by the method of a loaded model that serves them."""
    return {each.task_class.method: each.task_class for each in TRAININGS if not each.only_for}


def training_of(task: Task | type[Task]) -> AnyTraining:
    """Returns the training that scores a model's task, or the usual one for a class of tasks."""
    able = [each for each in TRAININGS if each.task_class.method == task.method]
    return next((each for each in able if each.only_for == task.title), able[0])


def known_heads() -> list[names.Head]:
    return [task.head for task in by_method().values()]


def task_of(model: ModelSource, weights: names.Weights) -> type[Task]:
    """Returns the task of a model's head. With no head, or one that we cannot run, it embeds."""
    config = model.head_config()
    if PoolingConfig.of(config.get(INPUTS) or {}).dense:
        return EmbedTask
    kinds = (task.unsupported_head(config, weights) for task in by_method().values())
    if not (unsupported := next(filter(None, kinds), None)):
        return _task_of_head(model, weights)
    _log.warning("%s: a head with %s is not supported; only embed is.", model.name, unsupported)
    return EmbedTask


def _task_of_head(model: ModelSource, weights: names.Weights) -> type[Task]:
    """Goes by the class that the config names, or else by the weights."""
    config, tasks = model.head_config(), list(reversed(by_method().values()))
    for task in tasks:
        if task.head.names and task.head.is_named_by(config):
            if task.head.is_in(weights):
                return task
            # Some published encoders keep the class name of the model that they were cut from.
            if task is not PretrainTask:
                kind = config["architectures"][0]
                raise UserError(f"{model.name} is a {kind}, but lacks that head's weights.")
    return next((task for task in tasks if task.head.is_in(weights)), EmbedTask)
