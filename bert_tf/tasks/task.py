"""The base of every task: what one model does with texts. It does not import TensorFlow.

Examples become results on one path, which evaluation, prediction and the check of an export all
take. Training takes its first three steps.

    examples --encode--> sequences --pack--> batches --forward--> logits --decode--> results

How a task is trained is apart from it, in `training.py`. Its training also names the `Evaluator`
that scores it and the `Exporter` that makes a graph of it.
"""

import abc
import collections
import dataclasses
import reprlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.batching import packing
from bert_tf.batching.packing import IGNORE_INDEX, Arrays, Shapes
from bert_tf.batching.sequences import SequenceList
from bert_tf.batching.windows import LengthRule, LongText, Texts, check_pairs, make_windows
from bert_tf.checkpoints import names, source
from bert_tf.checkpoints.source import ModelSource
from bert_tf.families.config import BertConfig
from bert_tf.formats.spans import Layout
from bert_tf.objectives.distillation import OutputKind
from bert_tf.objectives.objective import Objective, Objectives, Tensors
from bert_tf.onnx_graphs.graph import OnnxGraph
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.runtime.runner import Runner
from bert_tf.runtime.sessions import ExportSession
from bert_tf.tokenization.wordpiece import Tokenizer

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.layers.base import BertModel, Mode

# Counts what a user's call should be warned of, over all of its batches.
Tally = collections.Counter[Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Task(abc.ABC):
    """One model's task: how it encodes examples, runs its model and decodes the outputs.

    A subclass gives `method`, `title`, `head`, `encode`, `build_model` and `decode`, and
    `objectives` if it is to be trained. With `to_onnx` it predicts on an inference engine.

    `settings` say how texts become sequences, and are saved with the model. Only pre-training from
    records can do without a tokenizer.
    """

    config: BertConfig
    optional_tokenizer: Tokenizer | None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    labels: tuple[str, ...] = ()

    # What `LoadedModel.task` and `predict --task` call it.
    method: ClassVar[str]
    head: ClassVar[names.Head]
    # Whether an output has a row for each marked token, or else one for each sequence.
    by_token: ClassVar[bool] = False
    # The entries that `pack` adds for the model, beside the encoder's inputs.
    extra_inputs: ClassVar[tuple[str, ...]] = ()
    # What `predict` calls an example's texts. A task with two takes pairs.
    text_fields: ClassVar[tuple[str, ...]] = ("text",)
    # An example's texts, with which a server warms up, and which its page offers.
    sample: ClassVar[Texts] = (
        "Ada Lovelace met Charles Babbage in London, and loved his engine.",
        "The two were in England.",
    )
    default_long_text: ClassVar[LongText] = "whole"
    # Whether `config.json` names it as the model's `finetuning_task`.
    is_fine_tuned: ClassVar[bool] = True

    @property
    @abc.abstractmethod
    def title(self) -> str:
        """Its name in messages. Runs store it, and resume only under the same one."""

    @property
    def unused_weights(self) -> tuple[str, ...]:
        """Prefixes of the weights that no result depends on. A stored model may lack them."""
        return ()

    @property
    def output_kind(self) -> OutputKind | None:
        """What its outputs mean to a student. None if it cannot be distilled."""
        return None

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def with_settings(self, **settings: Any) -> Self:
        return self.replace(settings={**self.settings, **settings})

    def for_other_weights(self) -> Self:
        """Drops the settings that hold only for the weights that they were fitted to."""
        return self

    # How it reads texts.

    @property
    def tokenizer(self) -> Tokenizer:
        if self.optional_tokenizer is None:
            raise UserError("The model comes with no vocabulary. Give --vocab_file.")
        return self.optional_tokenizer

    @property
    def max_seq_length(self) -> int:
        return int(self.settings.get("max_seq_length", self.config.usable_positions))

    @property
    def long_text(self) -> str:
        """What to read of a text or pair that is too long for one sequence."""
        return str(self.settings.get("long_text", self.default_long_text))

    @property
    def prompt(self) -> str:
        """What is put before each text, or before the first of a pair."""
        return ""

    @property
    def prompt_as_read(self) -> str:
        return self.as_read([("",)])[0][0]

    @property
    def length_rule(self) -> LengthRule:
        side = self.tokenizer.vocabulary.template.truncation_side
        return LengthRule(
            self.long_text,
            prompt_length=len(self.tokenizer.encode(self.prompt_as_read.rstrip())),
            cuts_start=self.settings.get("truncation_side", side) == "left",
            favours_longer=self.settings.get("truncation") == "longest_first",
        )

    def as_read(self, examples: Sequence[Texts]) -> list[Texts]:
        """Returns the texts as the tokenizer gets them."""
        prompt = self.prompt
        return [(prompt + first, *others) for first, *others in examples]

    def windows(
        self, examples: Sequence[Texts], title: str | None = None
    ) -> tuple[SequenceList, list[bool]]:
        """Makes sequences of texts or pairs, and says of each example whether it was truncated."""
        if any(len(texts) == 2 for texts in examples):
            check_pairs(self.config, self.tokenizer)
        return make_windows(
            self.as_read(examples), self.tokenizer, self.max_seq_length, self.length_rule, title
        )

    # From examples to results.

    @abc.abstractmethod
    def encode(self, examples: Sequence[Any], title: str | None = None) -> Encoded:
        """Makes token sequences. Given a `title`, it logs their size and what had to be cut."""

    @abc.abstractmethod
    def build_model(self, dtype: str, skip_init: bool = False) -> "BertModel":
        """Makes the Keras model: the encoder under this task's `head`."""

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        """Packs padded sequences into the model's inputs, with their `targets` and `weights`."""
        targets = examples["targets"]
        weights = np.ones(len(targets), np.float32)
        return {**packing.pack(examples, shapes), "targets": targets, "weights": weights}

    def forward(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        """Runs the model on a packed batch."""
        from bert_tf.layers.encoder import model_inputs

        return {"logits": model(model_inputs(batch, *self.extra_inputs), mode=mode)}

    @property
    def objectives(self) -> Sequence[Objective]:
        """The losses that evaluation reports, and that training lowers unless it swaps them."""
        return ()

    def outputs(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        """Computes what a `Runner` gives for a batch: `forward`, and each loss unreduced."""
        return Objectives(self, self.objectives).outputs(model, batch, mode)

    def to_onnx(self, graph: OnnxGraph) -> None:  # noqa: B027
        """Adds `forward` to a graph for an engine. A task that adds nothing runs on TensorFlow."""

    def outputs_of_export(self, session: ExportSession, examples: Arrays) -> Arrays:
        """Runs this task's ONNX file on padded sequences, and returns what `forward` would."""
        logits = session.run(examples, ["logits"])["logits"]
        if self.by_token:
            logits = logits[examples["token_targets"] != IGNORE_INDEX]
        return {"logits": logits}

    @abc.abstractmethod
    def decode(self, example: Any, details: Any, outputs: list[Arrays]) -> Any:
        """Makes an example's result from the outputs for each of its sequences."""

    def predict(
        self,
        runner: Runner,
        encoded: Encoded,
        batch_size: int | None = None,
        title: str | None = None,
    ) -> Predictions:
        """Runs the sequences and decodes each example. A `title` gets a progress bar."""
        outputs = runner.run(encoded.sequences, batch_size, title)
        by_example: list[list[Arrays]] = [[] for _ in encoded.examples]
        for index, output in zip(encoded.sequences.example_index, outputs, strict=True):
            by_example[index].append(output)
        results = list(map(self.decode, encoded.examples, encoded.details, by_example))
        return Predictions(results, outputs)

    # Inputs from users, and results for them.

    def is_one_input(self, given: Any) -> bool:
        """Whether a caller has given one input, or else a collection. Only a tuple is a pair."""
        if len(self.text_fields) == 2 and isinstance(given, tuple):
            return len(given) == 2 and all(isinstance(part, str) for part in given)
        return isinstance(given, str)

    def example_of(self, given: Any, name: str) -> Any:
        """Checks a caller's input, and makes an example of it. An error calls it `name`."""
        return as_text(given, name)

    def example_of_row(self, texts: Texts, location: str) -> Any:
        """Makes an example of the texts in one row of a file."""
        return self.example_of(texts[0] if len(texts) == 1 else texts, location)

    @property
    def text_columns(self) -> Sequence[str] | None:
        """The name of each text that it takes from a file: "" for any, and None if not known."""
        return (self.layout.text_field,) if self.layout else self.text_fields

    @property
    def layout(self) -> Layout | None:
        """The layout of the annotation tool's export that it was trained on, if any."""
        return Layout(**self.settings["layout"]) if "layout" in self.settings else None

    def results(
        self, runner: Runner, examples: Sequence[Any], tally: Tally | None = None
    ) -> list[Any]:
        """Returns what a loaded model gives its user, and adds to a `tally` for `warn`."""
        encoded = self.encode(examples)
        results = self.predict(runner, encoded).results
        if tally is not None:
            tally.update(self.count_problems(encoded, results), examples=len(examples))
        return results

    def count_problems(self, encoded: Encoded, results: Sequence[Any]) -> Mapping[Any, int]:
        """Counts what a user should hear of, such as texts that were cut."""
        return {}

    def warn(self, tally: Tally) -> None:  # noqa: B027  (few tasks have anything to say)
        """Warns once, at the end of a user's call, of the problems that were counted."""

    def as_json(self, result: Any) -> dict[str, Any]:
        return dataclasses.asdict(result)

    @property
    def json_types(self) -> Mapping[str, Any]:
        """The type of each field that `as_json` gives, for the server's schema."""
        return {}

    # The stored model.

    @classmethod
    def unsupported_head(cls, head_config: Mapping[str, Any], weights: names.Weights) -> str | None:
        """Names a kind of head that looks like this task's, but that it cannot run."""
        return None

    def with_head(self, model: ModelSource, weights: names.Weights | None) -> Self:
        """Returns the task of a trained head, with its labels. The `weights` may be unread."""
        if not self.head.labelled:
            return self
        config, named = model.head_config(), model.labels()
        count = len(config.get("id2label") or ()) or config.get("num_labels", 2)
        if weights is not None:
            count = len(weights[self.head.labelled[0]])
        if named and len(named) != count:
            raise UserError(f"{model.name} names {len(named)} labels, but its head has {count}.")
        # The original's checkpoints do not name their labels.
        return self.replace(labels=tuple(named or map(str, range(count))))

    @property
    def architecture(self) -> str:
        """BERT's class in transformers for this model."""
        return self.head.architectures[0]

    def head_config(self) -> dict[str, Any]:
        """Returns what Hugging Face's `config.json` says beyond the encoder."""
        content: dict[str, Any] = {
            "architectures": [self.config.family.architecture(self.architecture)]
        }
        if self.labels:
            content |= label_config(self.labels)
        if self.settings:
            content[source.INPUTS] = dict(self.settings)
        if self.optional_tokenizer:
            content[source.VOCAB_TOKENS] = len(self.tokenizer.vocabulary)
        if self.is_fine_tuned:
            content["finetuning_task"] = self.title
        return content


def label_config(labels: Sequence[str]) -> dict[str, Any]:
    """Spells the labels as `config.json` has them."""
    return {
        "id2label": dict(enumerate(labels)),
        "label2id": {label: number for number, label in enumerate(labels)},
    }


def as_text(given: Any, name: str) -> str:
    """Checks that a caller's input is a text. An error calls it `name`."""
    if not isinstance(given, str):
        raise UserError(f"{name} must be a text, not {reprlib.repr(given)}.")
    return str(given)


def as_text_or_pair(given: Any, name: str) -> Texts:
    if isinstance(given, tuple | list) and len(given) == 2:
        return tuple(as_text(part, f"{name}: each half") for part in given)
    return (as_text(given, name),)
