"""What a task provides to be exported as a graph, and the check of an export against its source."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import tensorflow as tf

from bert_tf.base.errors import UserError
from bert_tf.batching.packing import Arrays
from bert_tf.batching.windows import LengthRule, Texts
from bert_tf.export import graph_text
from bert_tf.export.graph_text import GraphTokenizer
from bert_tf.families.config import BertConfig
from bert_tf.onnx_graphs.graph import PaddedGraph
from bert_tf.reports.results import Encoded
from bert_tf.runtime.runner import Runner
from bert_tf.tokenization.wordpiece import Tokenizer

Inputs = Mapping[str, tf.Tensor]
Outputs = dict[str, tf.Tensor]
Signature = Callable[..., Outputs]

TOLERANCE = 1e-4
_INPUT_NAMES = ("input_ids", "input_mask", "segment_ids")
_PROBES = (
    "The ferry to Lisbon didn't leave until 7:45, so Maria Keller wrote to the harbour office.",
    "Die Straße nach München ist seit März gesperrt – schöne Grüße!",
    "今天早上北京下了小雨，我们没有去公园。",
    "x² Ｆｕｌｌ\u00adwidth ΟΔΟΣ cafe\u0301 \U0001f44d",
    "",
)


class ExportedTask(Protocol):
    """The part of a `Task` that exporters use."""

    by_token: ClassVar[bool]

    @property
    def config(self) -> BertConfig: ...
    @property
    def tokenizer(self) -> Tokenizer: ...
    @property
    def labels(self) -> tuple[str, ...]: ...
    @property
    def max_seq_length(self) -> int: ...
    @property
    def length_rule(self) -> LengthRule: ...
    @property
    def prompt(self) -> str: ...
    @property
    def text_columns(self) -> Sequence[str] | None: ...
    def example_of_row(self, texts: Texts, place: str, /) -> Any: ...
    def encode(self, examples: Sequence[Any], /) -> Encoded: ...
    def results(self, runner: Runner, examples: Sequence[Any], /) -> list[Any]: ...
    def as_json(self, result: Any, /) -> dict[str, Any]: ...


_TaskT = TypeVar("_TaskT", bound=ExportedTask)


class Exporter(abc.ABC, Generic[_TaskT]):
    """Names the outputs of a task's graph, and says what they must be.

    From ids, a graph by default has the model's `logits` and their `probabilities`.
    """

    def __init__(self, task: _TaskT, runner: Runner) -> None:
        self.task, self.runner = task, runner

    def from_ids(self, inputs: Inputs) -> Outputs:
        """Runs the model on ids, mask and segments [batch, length], and names its outputs."""
        logits = self.runner.model(inputs)
        return {"logits": logits, "probabilities": tf.nn.softmax(logits)}

    @abc.abstractmethod
    def to_onnx(self, graph: PaddedGraph) -> None:
        """Adds the model to `graph`, with the outputs of `from_ids`."""

    @abc.abstractmethod
    def text_signatures(self) -> list[Signature]:
        """Lists functions of strings, the default first. Each becomes a signature of its name."""

    def expected(self, probes: list[Texts]) -> list[dict[str, Any]]:
        """Computes, without its code, what a text signature must give for each probe."""
        return list(map(self.task.as_json, self.results(probes)))

    def as_input(self, text: str) -> str:
        """Makes any text into one that the model takes."""
        return text

    def comparable(self, outputs: Arrays) -> Arrays:
        """Adds to a signature's outputs for one probe whatever else `expected` names."""
        return outputs

    # Parts for the subclasses' graphs.

    @functools.cached_property
    def tokenizer(self) -> GraphTokenizer:
        return GraphTokenizer(self.task.tokenizer)

    def run_windows(self, segments: Sequence[tf.RaggedTensor]) -> Outputs:
        """Runs `from_ids` on each segment's ids [windows, tokens], adding the special tokens."""
        inputs = graph_text.as_inputs(self.task.tokenizer.vocabulary, segments)
        return graph_text.in_batches(self.from_ids, inputs)

    def likeliest_label(self, probabilities: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.constant(self.task.labels), tf.argmax(probabilities, -1))

    def add_logits(self, graph: PaddedGraph, logits: str, by: str = "Softmax") -> None:
        """Outputs `logits` for each sequence or token, and the probabilities that `by` gives."""
        axes = ("batch", "length") if self.task.by_token else ("batch",)
        shape = (*axes, len(self.task.labels))
        graph.output("logits", logits, shape)
        graph.output("probabilities", graph.op(by, logits), shape)

    # The check.

    def probes(self, count: int) -> list[Texts]:
        """Makes inputs of `count` texts: three languages, odd signs, nothing, too many words."""
        own = [token for token in self.task.tokenizer.vocabulary.tokens if token.isalpha()]
        words = np.random.default_rng(0).choice(own or ["a"], self.task.max_seq_length + 5)
        texts = list(map(self.as_input, [*_PROBES, " ".join(words)]))
        return [pair[:count] for pair in zip(texts, [*texts[2:], *texts[:2]], strict=True)]

    def examples(self, probes: list[Texts]) -> list[Any]:
        return [self.task.example_of_row(texts, "A test input") for texts in probes]

    def results(self, probes: list[Texts]) -> list[Any]:
        """Returns what the loaded model gives for the probes."""
        return self.task.results(self.runner, self.examples(probes))

    def compare_ids(self, export: Callable[[Arrays], Mapping[str, Any]]) -> "Comparison":
        """Runs `export` and `from_ids` on a padded batch, and on the shortest and longest alone."""
        probes = self.probes(len(self.task.text_columns or ()) or 1)
        sequences, comparison = self.task.encode(self.examples(probes)).sequences, Comparison()
        order = np.argsort(np.diff(sequences.starts))
        for padded in map(sequences.take, (order[: len(_PROBES) - 1], order[:1], order[-1:])):
            batch = {name: padded[name].astype(np.int32) for name in _INPUT_NAMES}
            expected = self.from_ids(tf.nest.map_structure(tf.constant, batch))
            comparison.add_padded(expected, export(batch), batch["input_mask"] != 0)
        return comparison


class WholeTextExporter(Exporter[_TaskT]):
    """Exports a model with one result for each text or pair, which may take several windows."""

    @abc.abstractmethod
    def merge_windows(self, outputs: Outputs, example_index: tf.Tensor) -> Outputs:
        """Joins the outputs for each window into those for each example."""

    def as_read(self, texts: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        """Returns the texts as the tokenizer gets them."""
        return (self.task.prompt + texts[0], *texts[1:]) if self.task.prompt else texts

    def text_signatures(self) -> list[Signature]:
        count = len(self.task.text_columns or ())
        if count == 2:
            return [self.pairs]
        second_segment = self.task.tokenizer.vocabulary.template.second_segment_id
        if count == 1 or not self.task.config.takes_segment(second_segment):
            return [self.texts]
        return [self.texts, self.pairs]

    def texts(self, text: tf.Tensor) -> Outputs:
        return self._read_whole(text)

    def pairs(self, text: tf.Tensor, text_pair: tf.Tensor) -> Outputs:
        return self._read_whole(*graph_text.equally_many(text, text_pair))

    def _read_whole(self, *texts: tf.Tensor) -> Outputs:
        ids = list(map(self.tokenizer.encode, self.as_read(texts)))
        room = self.task.max_seq_length - 1 - len(texts)
        segments, example_index, cut = graph_text.text_windows(ids, room, self.task.length_rule)
        return {**self.merge_windows(self.run_windows(segments), example_index), "truncated": cut}


@dataclasses.dataclass
class Comparison:
    """How an export differs from its source.

    `largest` is the largest difference in any number, and `scaled` that as a share of its output's
    largest value, where that is above 1. `differing` names other outputs that differ at all.
    `same_labels` has an entry for each example or token that was classified.
    """

    largest: float = 0.0
    scaled: float = 0.0
    differing: set[str] = dataclasses.field(default_factory=set)
    same_labels: list[bool] = dataclasses.field(default_factory=list)

    def add(self, expected: Mapping[str, Any], found: Mapping[str, Any]) -> None:
        for name, values in expected.items():
            ours, theirs = np.asarray(values), np.asarray(found[name])
            if ours.shape != theirs.shape or (ours.dtype.kind != "f" and np.any(ours != theirs)):
                self.differing.add(name)
            elif ours.dtype.kind == "f" and ours.size:
                gap = np.abs(ours - theirs).max()  # NumPy's maximum keeps a NaN.
                self.largest = float(np.maximum(self.largest, gap))
                self.scaled = float(np.maximum(self.scaled, gap / max(np.abs(ours).max(), 1)))

    def add_padded(self, expected: Outputs, found: Mapping[str, Any], is_token: np.ndarray) -> None:
        """Compares a batch's outputs. Logits have no scale, so their probabilities stand in."""
        for name in (name for name in expected if not name.endswith("logits")):
            ours, theirs = np.asarray(expected[name]), np.asarray(found[name])
            if ours.ndim == 3 and ours.shape == theirs.shape:  # Padding has no right value.
                ours, theirs = ours[is_token], theirs[is_token]
            self.add({name: ours}, {name: theirs})
            if name == "probabilities" and ours.shape == theirs.shape:
                self.same_labels += (ours.argmax(-1) == theirs.argmax(-1)).tolist()

    def checked(self, tolerance: float = TOLERANCE) -> Self:
        """Refuses an export that is not within `tolerance`."""
        if self.differing or not self.scaled <= tolerance:
            names = ", ".join(sorted(self.differing))
            how = f"in {names}" if names else f"by {self.largest:.2g}"
            raise UserError(f"The export differs from its source {how}, so it was not kept.")
        return self
