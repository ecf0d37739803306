"""What a task provides so that its model can be exported as a graph."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import tensorflow as tf

from bert_tf.base.errors import UserError
from bert_tf.batching.sequences import Sequences
from bert_tf.checkpoints import names
from bert_tf.export import graph_text
from bert_tf.runtime.runner import Runner

if TYPE_CHECKING:
    from bert_tf.export.graph_text import GraphTokenizer
    from bert_tf.layers.onnx_graph import OnnxGraph
    from bert_tf.tasks.task import Task


Outputs = dict[str, tf.Tensor]

INPUT_NAMES = ("input_ids", "input_mask", "segment_ids")


class Exporter(abc.ABC):
    # Whether the head reads no vector but that of [CLS], so that the last block can skip the rest.
    reads_only_cls = False

    def __init__(self, task: "Task", runner: Runner) -> None:
        self.task, self._runner = task, runner
        self.model, self.encoder = runner.model, names.encoder_of(runner.model)

    @abc.abstractmethod
    def from_ids(self, inputs: Mapping[str, tf.Tensor]) -> Outputs:
        """The outputs for padded ids. The SavedModel and the ONNX file agree on them."""

    @abc.abstractmethod
    def add_onnx_head(self, graph: "OnnxGraph", hidden: str, is_token: str) -> None:
        """The same outputs, from the last block's vectors and the mask of real tokens."""

    @abc.abstractmethod
    def text_signatures(self) -> list[Callable[..., Outputs]]:
        """Functions of raw strings, the default first. Each becomes a signature of its name."""

    @abc.abstractmethod
    def expected(self, examples: list[tuple[str, ...]]) -> list[dict[str, Any]]:
        """What those must give for each example, by `results`, which shares no code with them."""

    def as_input(self, text: str) -> str:
        """Any text, made into one that the model takes."""
        return text

    def sequences(self, examples: list[tuple[str, ...]]) -> Sequences:
        """Ids to check `from_ids` on."""
        return self.task.windows(examples)[0].finish()

    def comparable(self, outputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A signature's outputs for one example, with all that `expected` names."""
        return outputs

    def results(self, examples: list[tuple[str, ...]], **settings: Any) -> list[Any]:
        task = self.task.with_settings(**settings)
        inputs = [task.example_of_row(texts, "A test input") for texts in examples]
        return task.results(self._runner, inputs)

    @functools.cached_property
    def graph_tokenizer(self) -> "GraphTokenizer":
        from bert_tf.export.graph_text import GraphTokenizer

        return GraphTokenizer(self.task.tokenizer)

    def tokenize(self, text: tf.Tensor) -> Outputs:
        ids = self.graph_tokenizer.encode(text)
        return {"ids": ids.to_tensor(), "lengths": ids.row_lengths()}

    def likeliest_label(self, probabilities: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.constant(self.task.labels), tf.argmax(probabilities, -1))


class WholeTextExporter(Exporter):
    """For a model with one result for each text or pair, which may take several windows."""

    @abc.abstractmethod
    def merge_windows(self, outputs: Outputs, example_index: tf.Tensor) -> Outputs:
        """`from_ids` for each window, to the outputs for each of their `example_index`."""

    def prepared(self, texts: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        """The texts as the tokenizer is to get them."""
        return (self.task.prompt + texts[0], *texts[1:]) if self.task.prompt else texts

    def text_signatures(self) -> list[Callable[..., Outputs]]:
        count = len(self.task.text_columns or ())
        if count == 2:
            return [self.pairs]
        second_segment = self.task.tokenizer.vocabulary.template.second_segment_id
        if count == 1 or not self.task.config.takes_segment(second_segment):
            return [self.texts]
        return [self.texts, self.pairs]

    def texts(self, text: tf.Tensor) -> Outputs:
        return self._whole_texts(text)

    def pairs(self, text: tf.Tensor, text_pair: tf.Tensor) -> Outputs:
        with as_many(text, text_pair):
            return self._whole_texts(tf.identity(text), tf.identity(text_pair))

    def _whole_texts(self, *texts: tf.Tensor) -> Outputs:
        segments, example_index, truncated = graph_text.text_windows(
            list(map(self.graph_tokenizer.encode, self.prepared(texts))),
            self.task.max_seq_length - 1 - len(texts),
            self.task.length_rule,
        )
        inputs = graph_text.as_inputs(self.task.tokenizer.vocabulary, segments)
        by_window = graph_text.in_batches(self.from_ids, inputs)
        return {**self.merge_windows(by_window, example_index), "truncated": truncated}


def as_many(first: tf.Tensor, second: tf.Tensor) -> tf.control_dependencies:
    message = "Both inputs need the same number of texts."
    return tf.control_dependencies([tf.assert_equal(tf.size(first), tf.size(second), message)])


# JOINED: Inputs on which an export is compared with its source, and the verdict.

TOLERANCE = 1e-4

_SENTENCES = (
    "The ferry to Lisbon didn't leave until 7:45, so Maria Keller wrote to the harbour office.",
    "Die Straße nach München ist seit März gesperrt – schöne Grüße!",
    "今天早上北京下了小雨，我们没有去公园。",
    "x² Ｆｕｌｌ\u00adwidth ΟΔΟΣ cafe\u0301 \U0001f44d",
    "",
)


def probe_texts(exporter: Exporter, count: int) -> list[tuple[str, ...]]:
    """Three languages, odd characters, nothing, and just too many of the model's own words.

    Each example has `count` texts.
    """
    task = exporter.task
    own = [token for token in task.tokenizer.vocabulary.tokens if token.isalpha()]
    words = np.random.default_rng(0).choice(own or ["a"], task.max_seq_length + 5)
    texts = list(map(exporter.as_input, [*_SENTENCES, " ".join(words)]))
    return [pair[:count] for pair in zip(texts, [*texts[2:], *texts[:2]], strict=True)]


def probe_batches(exporter: Exporter) -> list[dict[str, np.ndarray]]:
    """A padded batch, and each of the longest and the shortest alone."""
    sequences = exporter.sequences(
        probe_texts(exporter, len(exporter.task.text_columns or ()) or 1)
    )
    order = np.argsort(np.diff(sequences.starts))
    batches = map(sequences.take, (order[: len(_SENTENCES) - 1], order[:1], order[-1:]))
    return [{name: batch[name].astype(np.int32) for name in INPUT_NAMES} for batch in batches]


@dataclasses.dataclass
class Comparison:
    """The largest difference in any number, and the names of other outputs that differ at all.

    `scaled` is that difference as a share of its output's largest value, where that is above 1.
    `same_labels` has an entry for each example or token that was classified.
    """

    largest: float = 0.0
    scaled: float = 0.0
    differing: set[str] = dataclasses.field(default_factory=set)
    same_labels: list[bool] = dataclasses.field(default_factory=list)

    def add(self, expected: Mapping[str, object], found: Mapping[str, object]) -> None:
        for name, values in expected.items():
            ours, theirs = np.asarray(values), np.asarray(found[name])
            if ours.shape != theirs.shape or (ours.dtype.kind != "f" and np.any(ours != theirs)):
                self.differing.add(name)
            elif ours.dtype.kind == "f" and ours.size:
                gap = np.abs(ours - theirs).max()  # NumPy's maximum keeps a NaN.
                self.largest = float(np.maximum(self.largest, gap))
                self.scaled = float(np.maximum(self.scaled, gap / max(np.abs(ours).max(), 1)))

    def add_ids(
        self, exporter: Exporter, batch: Mapping[str, np.ndarray], found: Mapping[str, object]
    ) -> None:
        """Logits have no scale, so they are checked through their probabilities."""
        outputs = exporter.from_ids({name: tf.constant(ids) for name, ids in batch.items()})
        real = batch["input_mask"] != 0
        for name in (name for name in outputs if not name.endswith("logits")):
            ours, theirs = outputs[name].numpy(), np.asarray(found[name])
            if ours.ndim == 3 and ours.shape == theirs.shape:  # Padding has no right value.
                ours, theirs = ours[real], theirs[real]
            self.add({name: ours}, {name: theirs})
            if name == "probabilities" and ours.shape == theirs.shape:
                self.same_labels += (ours.argmax(-1) == theirs.argmax(-1)).tolist()

    def verdict(self, tolerance: float = TOLERANCE) -> Self:
        if self.differing or not self.scaled <= tolerance:
            how = (
                f"in {', '.join(sorted(self.differing))}"
                if self.differing
                else f"by {self.largest:.2g}"
            )
            raise UserError(f"The export differs from its source {how}, so it was not kept.")
        return self
