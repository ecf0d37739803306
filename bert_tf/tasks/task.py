"""What every task provides. Importing a task does not import TensorFlow.

There is one path from examples to results: `encode` makes token sequences, the runner gives each
sequence's `outputs`, and `decode` makes a result of each example's. `predict` takes it, for
`--do_eval`, `--do_predict`, a loaded model and the check of an export alike.
"""

import abc
import copy
import dataclasses
import reprlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from bert_tf.base.errors import UserError
from bert_tf.base.options import Patterns
from bert_tf.batching.packing import IGNORE_INDEX, Arrays, Shapes
from bert_tf.batching.sequences import SequenceList
from bert_tf.batching.windows import LengthRule, LongText, Texts, check_pairs, make_windows
from bert_tf.checkpoints import names, source
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.checkpoints.source import ModelSource
from bert_tf.families.config import BertConfig
from bert_tf.formats.sources import Rows
from bert_tf.formats.spans import Layout
from bert_tf.objectives.objective import LossTerm
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.runtime.runner import Runner, Session
from bert_tf.tokenization.wordpiece import Tokenizer
from bert_tf.training.options import EvaluationOptions, RunOptions
from bert_tf.training.run import TrainingData, Validation

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.export.exporter import Exporter


class Task(abc.ABC):
    """One model's task. `settings` say how its texts become sequences, and are saved with it."""

    # What `LoadedModel.task` and `predict --task` call it.
    method: ClassVar[str]
    # What it is called in messages, and in the files of a run.
    title: str
    head: names.Head
    # Prefixes of the weights that no loss or result depends on. A stored model may lack them.
    unused_weights: tuple[str, ...] = ()
    # Whether an output has a row for each marked token, or else one for each sequence.
    by_token = False
    # The fields that hold an example's texts in what `predict` writes.
    text_fields: tuple[str, ...] = ("text",)
    # The `long_text` of a model that was given none.
    usual_long_text: ClassVar[LongText] = "whole"

    def __init__(
        self, config: BertConfig, tokenizer: Tokenizer | None, settings: Mapping[str, Any]
    ) -> None:
        self.config, self._tokenizer, self.settings = config, tokenizer, dict(settings)
        self.labels: tuple[str, ...] = ()

    @property
    def tokenizer(self) -> Tokenizer:
        """Only pre-training from records can do without one."""
        if self._tokenizer is None:
            raise UserError("The model comes with no vocabulary. Give --vocab_file.")
        return self._tokenizer

    @property
    def max_seq_length(self) -> int:
        return int(self.settings.get("max_seq_length", self.config.usable_positions))

    @property
    def long_text(self) -> str:
        """What to read of a text or pair that is too long for one sequence."""
        return str(self.settings.get("long_text", self.usual_long_text))

    @property
    def length_rule(self) -> LengthRule:
        side = self.tokenizer.vocabulary.template.truncation_side
        return LengthRule(
            self.long_text,
            prompt_length=len(self.tokenizer.encode(self.prompt_as_read.rstrip())),
            cuts_start=self.settings.get("truncation_side", side) == "left",
            favours_longer=self.settings.get("truncation") == "longest_first",
        )

    @property
    def reads_whole_texts(self) -> bool:
        return self.length_rule.slides

    @property
    def prompt(self) -> str:
        """What is put before each text, or before the first of a pair."""
        return ""

    @property
    def layout(self) -> Layout | None:
        """That of the annotation tool whose export it was trained on."""
        return Layout(**self.settings["layout"]) if "layout" in self.settings else None

    def with_settings(self, **settings: Any) -> Self:
        changed = copy.copy(self)
        changed.settings = {**self.settings, **settings}
        return changed

    # The stored model.

    @classmethod
    def unsupported_head(cls, head_config: Mapping[str, Any], weights: names.Weights) -> str | None:
        """Names a kind of head that looks like this task's, but that it cannot run."""
        return None

    def adopt_head(self, model: ModelSource, weights: names.Weights | None) -> None:
        """Takes the labels of a trained head. Before TensorFlow starts there are no `weights`."""
        if not self.head.labelled:
            return
        config, named = model.head_config(), model.labels()
        count = len(config.get("id2label") or ()) or config.get("num_labels", 2)
        if weights is not None:
            count = len(weights[self.head.labelled[0]])
        if named and len(named) != count:
            raise UserError(f"{model.name} names {len(named)} labels, but its head has {count}.")
        # The original's checkpoints do not name their labels.
        self.labels = tuple(named or map(str, range(count)))

    @property
    def architecture(self) -> str:
        """BERT's class in transformers for this model."""
        return self.head.architectures[0]

    def head_config(self) -> dict[str, Any]:
        """What Hugging Face's `config.json` says beyond the encoder."""
        content: dict[str, Any] = {
            "architectures": [self.config.family.architecture(self.architecture)]
        }
        if self.labels:
            content |= label_config(self.labels)
        if self.settings:
            content[source.INPUTS] = self.settings
        if self._tokenizer:
            content[source.VOCAB_TOKENS] = len(self._tokenizer.vocabulary)
        return content

    # From examples to results.

    def as_read(self, examples: Sequence[Texts]) -> list[Texts]:
        """The texts as the tokenizer gets them."""
        prompt = self.prompt
        return [(prompt + first, *others) for first, *others in examples]

    @property
    def prompt_as_read(self) -> str:
        return self.as_read([("",)])[0][0]

    def windows(
        self, examples: Sequence[Texts], title: str | None = None
    ) -> tuple[SequenceList, list[bool]]:
        """The sequences of texts or pairs, and for each example whether part of it is in none."""
        if any(len(texts) == 2 for texts in examples):
            check_pairs(self.config, self.tokenizer)
        return make_windows(
            self.as_read(examples), self.tokenizer, self.max_seq_length, self.length_rule, title
        )

    @abc.abstractmethod
    def encode(self, examples: Sequence[Any], title: str | None = None) -> Encoded:
        """Given a `title` for the examples, it reports their size and what had to be cut."""

    @abc.abstractmethod
    def build_model(self, dtype: str) -> Any:
        """A Keras model that has the weights named in `head`, and the encoder as `encoder`."""

    @abc.abstractmethod
    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        """Padded sequences to the model's inputs, the targets and each loss term's weights."""

    @abc.abstractmethod
    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]:
        """The logits, and each loss term unreduced. A seed means training."""

    def outputs_of_export(self, session: Session, examples: Arrays) -> Arrays:
        """What `outputs` gives but the losses, from this task's ONNX file and padded sequences."""
        logits = session.run(examples, ["logits"])["logits"]
        return {
            "logits": logits[examples["token_targets"] != IGNORE_INDEX] if self.by_token else logits
        }

    @abc.abstractmethod
    def decode(self, example: Any, details: Any, outputs: list[Arrays]) -> Any:
        """An example's result, from the outputs for each of its sequences."""

    def predict(
        self,
        runner: Runner,
        encoded: Encoded,
        batch_size: int | None = None,
        title: str | None = None,
    ) -> Predictions:
        outputs = runner.run(encoded.sequences, batch_size, title)
        by_example: list[list[Arrays]] = [[] for _ in encoded.examples]
        for owner, output in zip(encoded.sequences.example_index, outputs, strict=True):
            by_example[owner].append(output)
        results = list(map(self.decode, encoded.examples, encoded.details, by_example))
        return Predictions(results, outputs)

    def results(self, runner: Runner, examples: Sequence[Any]) -> list[Any]:
        """What a loaded model returns for these examples."""
        return self.predict(runner, self.encode(examples)).results

    def finish_call(self) -> None:  # noqa: B027  (few tasks have anything to say)
        """Follows the last `results` of a user's call, to warn once of what they all met."""

    # Inputs from users, and results for them.

    def is_one_input(self, given: Any) -> bool:
        """Whether a caller has given one input, or else a collection of them."""
        return isinstance(given, str)

    def example_of(self, given: Any, name: str) -> Any:
        """Checks a caller's input. `name` is what to call it in an error."""
        return as_text(given, name)

    @property
    def text_columns(self) -> Sequence[str] | None:
        """The name of each text that it takes from a file: "" for any, and None if not known."""
        return (self.layout.text_field,) if self.layout else self.text_fields

    def example_of_row(self, texts: tuple[str, ...], place: str) -> Any:
        return self.example_of(texts[0] if len(texts) == 1 else texts, place)

    def as_json(self, result: Any) -> dict[str, Any]:
        return dataclasses.asdict(result)

    def exporter(self, runner: Runner) -> "Exporter":
        raise UserError(
            f"A model for {self.title} cannot be exported as a graph. Give --format=huggingface."
        )


@dataclasses.dataclass(frozen=True)
class Setup:
    """What a task has made ready for a run.

    `write_predictions` is for `--do_predict`. `initialize` and `fit_head` are those of a
    `Job`. `review` warns of a poor result: it gets the held-out scores of a run that has trained
    to its end, or else that run's last training metrics, and the lines of its `metrics.jsonl`.
    """

    task: "TrainableTask"
    options: RunOptions
    plan: ModelPlan
    train: TrainingData | None
    validation: Validation | None
    write_predictions: Callable[[Runner], None] | None = None
    initialize: Callable[[Any], None] | None = None
    fit_head: Callable[[Any], names.Weights] | None = None
    review: Callable[[Mapping[str, float], Sequence[Mapping[str, float]]], None] | None = None


class TrainableTask(Task):
    # What `bert_tf.train` calls it.
    name: ClassVar[str]
    command: ClassVar[str]
    summary: ClassVar[str]
    run_options: ClassVar[type[RunOptions]]
    # The part of those that says how held-out data is read and scored.
    evaluation_options: ClassVar[type[EvaluationOptions]]
    # The options that `bert_tf.train` calls `data`, `dev` and `test`.
    data_options: ClassVar[Mapping[str, str]]
    loss_terms: Mapping[str, LossTerm]

    @classmethod
    @abc.abstractmethod
    def prepare(cls, options: Any, scratch: Path, start_devices: Callable[[], object]) -> Setup:
        """Settles the model, and reads and checks all data.

        `scratch` is an empty folder that lasts as long as the run. A task that needs TensorFlow
        to read its data calls `start_devices` first.
        """

    @abc.abstractmethod
    def evaluate(
        self, runner: Runner, data: Patterns | Rows, options: Any
    ) -> dict[str, Evaluation]:
        """Scores a trained model on other data. Each set goes by the suffix of its results."""


def label_config(labels: Sequence[str]) -> dict[str, Any]:
    return {
        "id2label": dict(enumerate(labels)),
        "label2id": {label: number for number, label in enumerate(labels)},
    }


# JOINED: Checks of what callers give to a loaded model. `name` is what to call the input in an
# error.


def is_text_or_pair(given: Any) -> bool:
    if isinstance(given, tuple):
        return len(given) == 2 and all(isinstance(part, str) for part in given)
    return isinstance(given, str)


def as_text(given: Any, name: str) -> str:
    if not isinstance(given, str):
        raise UserError(f"{name} must be a text, not {reprlib.repr(given)}.")
    return str(given)


def as_text_or_pair(given: Any, name: str) -> tuple[str, ...]:
    if isinstance(given, tuple | list) and len(given) == 2:
        return tuple(as_text(part, f"{name}: each half") for part in given)
    return (as_text(given, name),)
