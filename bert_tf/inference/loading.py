"""Opens a stored model to predict with. All else is checked before its weights are read."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NoReturn, Self, TypeVar, cast

from bert_tf.base.errors import UserError
from bert_tf.base.options import REQUIRED, Options, PathName, Patterns, group, option
from bert_tf.batching.windows import LongText
from bert_tf.checkpoints.model_files import ModelFileOptions, ModelFiles, find_model
from bert_tf.formats.sources import Rows
from bert_tf.inference.engines import Engine, ExportRunners, Precision, Runners, candidates
from bert_tf.inference.weights import ModelWeights
from bert_tf.reports.evaluation import Evaluation
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import registry
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.classify.zero_shot import EntailedLabel, NearestLabel, parse_labels
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.generate.task import GenerationOptions
from bert_tf.tasks.task import Task
from bert_tf.tasks.training import FineTuning

_TaskT = TypeVar("_TaskT", bound=Task)

_SHORTEST_SEQUENCE = 8


def model_option(or_onnx: bool = False) -> Any:
    kinds = "a run's output_dir, a Google checkpoint, or a Hugging Face folder or name."
    return option(REQUIRED, f"The model: {'an ONNX export, ' if or_onnx else ''}{kinds}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SettingOptions(Options):
    """Settings in place of those that a model was trained with. Each task reads its own."""

    max_seq_length: int | None = option(
        None, "The most tokens in a sequence. By default as in training.", 1
    )
    long_text: LongText | None = option(
        None,
        "How to read a text that is longer than --max_seq_length. By default as in training, or "
        "else whole; a published embedding model truncates.",
    )
    version_2_with_negative: bool | None = option(
        None,
        "Let a question have no answer, as in SQuAD 2.0. By default as in training, or as a "
        "published model's name or card says.",
    )
    null_score_diff_threshold: float | None = option(
        None,
        "Give no answer if the null answer's score exceeds the best span's by more than this. By "
        "default as in training.",
    )
    max_answer_length: int | None = option(
        None, "The most tokens in the answer to a question. By default as in training.", 1
    )
    max_distance: int | None = option(
        None, "The most tokens between two entities to relate. By default as in training.", 0
    )
    generation: GenerationOptions = group(GenerationOptions)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoadOptions(Options):
    """How a model is loaded."""

    precision: Precision = option(
        "float32",
        "The number format to compute in. int8 is faster, and a little less exact. So is bfloat16, "
        "on hardware that has instructions for it.",
    )
    engine: Engine = option(
        "auto",
        "What runs the model. auto takes TensorFlow on a GPU, and on a CPU the fastest that is "
        "installed.",
    )
    settings: SettingOptions = group(SettingOptions)
    files: ModelFileOptions = group(ModelFileOptions)

    @property
    def shared(self) -> "LoadOptions":
        """The options that hold for a reranker beside the model too."""
        given = self.arguments()
        shared = given.keys() & {"precision", "engine", "long_text"}
        return LoadOptions.from_arguments({name: given[name] for name in shared})


class InferenceModel:
    """A stored model that predicts. Its weights are read when its `runners` are first needed.

    Every model serves the task of its head, and embeds.
    """

    def __init__(
        self, files: ModelFiles, precision: Precision = "float32", engine: Engine = "auto"
    ) -> None:
        self.files, self.precision, self._engine = files, precision, engine
        self.name, self.config, self.tokenizer = files.source.name, files.config, files.tokenizer
        if files.source.is_onnx and precision != "float32":
            raise UserError(f"--precision has no effect on {self.name}, an ONNX export.")
        if files.source.is_onnx and engine not in ("auto", ExportRunners.engine):
            raise UserError(f"--engine={engine} cannot run {self.name}, an ONNX export.")

    @functools.cached_property
    def runners(self) -> Runners | ExportRunners:
        if self.files.source.is_onnx:
            return ExportRunners(self.files)
        return Runners(self.files, self._engine, self.precision)

    def load(self) -> Self:
        """Reads the weights now, as is needed before their files are removed."""
        _ = self.runners
        return self

    @property
    def task(self) -> Task:
        return self.runners.task

    def runner(self, task: Task | None = None) -> Runner:
        """Returns the runner for the model's own task, or for one from `serving` or `embedder`."""
        return self.runners.runner(task or self.task)

    def weights(self, purpose: str, to_lend: bool = False) -> ModelWeights:
        """Returns the weights and layers, perhaps `to_lend` them to a user who may train them.

        An export has none, and its error names the `purpose`.
        """
        if not isinstance(self.runners, Runners):
            self._refuse_as_export(purpose)
        return self.runners.lend_layers() if to_lend else self.runners.weights

    def serving(self, task_class: type[_TaskT]) -> _TaskT:
        """Returns the model's task of this class, or says that it has none."""
        if isinstance(self.task, task_class):
            return self.task
        if task_class.method == EmbedTask.method:
            return cast(_TaskT, self.embedder())
        serves = " and ".join(dict.fromkeys((self.task.method, EmbedTask.method)))
        training = registry.training_of(task_class)
        raise UserError(
            f"{self.name} has no trained head to {task_class.method}; it serves {serves}. "
            f'{training.command} or bert_tf.train("{training.name}", ...) trains one.'
        )

    def embedder(self, pooling: str | None = None) -> EmbedTask:
        """Returns the task that embeds with the encoder, whatever the head is."""
        if self.files.source.is_onnx and self.task.method != EmbedTask.method:
            self._refuse_as_export("give vectors")
        return EmbedTask(self.config, self.tokenizer, {**self.task.settings, "pooling": pooling})

    def zero_shot(self, labels: Any) -> NearestLabel | EntailedLabel:
        """Returns the task that classifies by these labels' names or descriptions."""
        described = parse_labels(labels)
        if not isinstance(self.task, ClassifyTask):
            return NearestLabel.of(embedder := self.embedder(), self.runner(embedder), described)
        if not (task := EntailedLabel.of(self.task, described)):
            raise UserError(
                f"--labels needs an embedding or an entailment model, and {self.name} is a "
                "classifier with labels of its own."
            )
        return task

    def evaluate(
        self, data: Patterns | Rows, arguments: Mapping[str, Any]
    ) -> dict[str, Evaluation]:
        """Scores the model on each set of labelled `data`, which `arguments` say how to read."""
        training = registry.training_of(self.task)
        options = training.evaluation_options.from_arguments(arguments)
        runner = self.runners.runner(self.task, with_losses=True)
        if not (runner.has_losses or isinstance(training, FineTuning)):
            raise UserError(
                "A pre-trained model's scores are losses, which only TensorFlow computes. Load it "
                "without --engine, and not in int8."
            )
        by_set = training.evaluate(self.task, runner, data, options)
        if not runner.has_losses:
            for evaluation in by_set.values():
                evaluation.scores.pop("loss", None)
                evaluation.scores.pop("eval_loss", None)
        return by_set

    def _refuse_as_export(self, purpose: str) -> NoReturn:
        raise UserError(
            f"{self.name} is an ONNX export for {self.task.title}, and cannot {purpose}. Give the "
            "model that it was made from."
        )


def open_model(
    name: PathName, flag: str | None, options: LoadOptions | ModelFileOptions | None = None
) -> InferenceModel:
    """Finds a model by its name or folder. `flag` is the option that gave the name, if one did."""
    if not isinstance(options, LoadOptions):
        options = LoadOptions(files=options or ModelFileOptions())
    candidates(options.engine, options.precision)  # Before anything is downloaded.
    files = find_model(name, flag, options.files)
    length, positions = options.settings.max_seq_length, files.config.usable_positions
    if length is not None and not _SHORTEST_SEQUENCE <= length <= positions:
        raise UserError(
            f"--max_seq_length is {length}, but this model takes {_SHORTEST_SEQUENCE} to "
            f"{positions} tokens."
        )
    settings = {**files.settings, **options.settings.arguments()}
    files = dataclasses.replace(files, settings=settings)
    return InferenceModel(files, options.precision, options.engine)
