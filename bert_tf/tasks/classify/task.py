"""Classification: one label, several labels or a score for a text or a pair of texts."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.batching.packing import Arrays
from bert_tf.checkpoints import names, sentence_modules
from bert_tf.checkpoints.source import INPUTS, ModelSource
from bert_tf.families.registry import bert_classes
from bert_tf.formats.classification import LabelledTexts
from bert_tf.formats.labels import LabelSet
from bert_tf.objectives.distillation import OutputKind
from bert_tf.objectives.objective import Objective, Tensors
from bert_tf.objectives.supervised import BinaryCrossEntropy, CrossEntropy, SquaredError
from bert_tf.onnx_graphs import parts
from bert_tf.onnx_graphs.graph import OnnxGraph
from bert_tf.reports.calibration import Bins
from bert_tf.reports.results import Encoded, Result
from bert_tf.runtime.sessions import ExportSession
from bert_tf.tasks.classify.scope import Scope
from bert_tf.tasks.task import Task, as_text_or_pair, label_config

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.layers.base import BertModel, Mode

_log = get_logger(__name__)

# The settings that calibrating adds. All but the last hold only for the weights that it saw.
FITTED = {"temperature", "scope", "target_accuracy", "least_confidence", "thresholds"}
_TITLES = {"multi_label": "multi-label classification", "regression": "regression"}
# A cross-encoder's activations, by their names in PyTorch.
_ACTIVATIONS: dict[str, Callable[[float], float]] = {
    "Identity": float,
    "Sigmoid": lambda score: np.exp(-np.logaddexp(0, -score)),
    "Tanh": np.tanh,
    "ReLU": lambda score: max(score, 0),
    "Softplus": lambda score: np.logaddexp(score, 0),
}


@dataclasses.dataclass(frozen=True, repr=False)
class Classification(Result):
    """A text's likeliest `label`, with its probability as `score`. A regressor has only a `score`.

    `labels` has each label that applies: for a multi-label model, those above their thresholds.
    `truncated` says that part of the text was not read. `in_scope`, from 0 to 1, says how like the
    training texts it is. `abstained` says that the model's target accuracy does not cover it.
    """

    label: str | None
    score: float
    labels: tuple[str, ...]
    probabilities: dict[str, float]
    truncated: bool
    in_scope: float = 1.0
    abstained: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class ClassifyTask(Task):
    """Classifies by `labels`, or scores without any. `problem_type` is empty until settled."""

    problem_type: str = ""
    # In place of the usual ones: a benchmark has its own, and a stored model states its title.
    given_title: str = ""
    metrics: Sequence[str] = ()
    # The label of each row, in a published head that gives several rows the same one.
    row_labels: tuple[str, ...] = ()
    # What a regressor's score goes through when it ranks texts.
    activation: str = sentence_modules.IDENTITY

    method = "classify"
    head = names.CLASSIFIER
    text_fields = ("text", "text_pair")
    json_types = Classification.__annotations__

    @property
    def title(self) -> str:
        return self.given_title or _TITLES.get(self.problem_type, "classification")

    @property
    def output_kind(self) -> OutputKind:
        return cast(OutputKind, self.problem_type)

    @property
    def label_set(self) -> LabelSet:
        return LabelSet(self.problem_type, self.labels)

    def with_labels(self, label_set: LabelSet) -> Self:
        return self.replace(problem_type=label_set.problem_type, labels=label_set.names)

    @property
    def max_seq_length(self) -> int:
        return min(super().max_seq_length, self.config.usable_positions)

    @property
    def prompt(self) -> str:
        return sentence_modules.default_prompt(
            self.settings.get(sentence_modules.CROSS_ENCODER, {})
        )

    @property
    def pools_windows(self) -> bool:
        """Whether a long text's logits are joined by log-sum-exp, so that a sure window decides."""
        return self.long_text == "whole" and self.problem_type == "single_label"

    @property
    def row_mask(self) -> np.ndarray | None:
        """[labels, rows]: 0 for a label's own rows and very low for others, if any has several."""
        if not self.row_labels:
            return None
        is_own = np.array(self.labels)[:, None] == np.array(self.row_labels)
        return np.where(is_own, 0, -1e9).astype(np.float32)

    @functools.cached_property
    def scope(self) -> Scope | None:
        stored = self.settings.get("scope")
        return Scope.from_json(stored, self.config.hidden_size) if stored else None

    @property
    def target_accuracy(self) -> float | None:
        """The accuracy for which it abstains, if it does at all."""
        return cast(float | None, self.settings.get("target_accuracy"))

    def for_other_weights(self) -> Self:
        if self.target_accuracy:
            _log.warning("Other weights cannot keep --target_accuracy, and will not abstain.")
        kept = self.settings.keys() - (FITTED - {"thresholds"})
        return self.replace(settings={name: v for name, v in self.settings.items() if name in kept})

    @property
    def _head_rows(self) -> int:
        return len(self.row_labels or self.labels) or 1

    # From examples to results.

    def encode(self, examples: Sequence[LabelledTexts], title: str | None = None) -> Encoded:
        windows, truncated = self.windows([example.texts for example in examples], title)
        targets = self.targets(examples)[windows.example_index]
        return Encoded(examples, windows.finish(targets), truncated)

    def targets(self, examples: Sequence[LabelledTexts]) -> np.ndarray:
        """Returns classes or scores [examples], or 0s and 1s [examples, labels]. None gives 0."""
        blank = np.zeros(len(self.labels) if self.problem_type == "multi_label" else ())
        targets = [blank if example.target is None else example.target for example in examples]
        return np.array(targets, np.float32)

    def build_model(self, dtype: str, skip_init: bool = False) -> "BertModel":
        from bert_tf.layers.models import BertClassifier

        return BertClassifier(self.config, self._head_rows, dtype=dtype, skip_init=skip_init)

    def forward(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        """Returns the `logits`, and outside training the `vectors` that they were made of."""
        from bert_tf.layers.encoder import model_inputs
        from bert_tf.layers.heads import merge_rows

        logits, vectors = model(model_inputs(batch), mode=mode, with_vectors=True)
        logits = merge_rows(logits, self.row_mask, self.problem_type)
        return {"logits": logits} if mode.training else {"logits": logits, "vectors": vectors}

    def to_onnx(self, graph: OnnxGraph) -> None:
        pooled = parts.pooled_output(graph, graph.input("cls_positions"))
        graph.output("logits", self.onnx_logits(graph, pooled), [None, None])
        graph.output("vectors", pooled, [None, None])

    def onnx_logits(self, graph: OnnxGraph, pooled: str) -> str:
        logits = parts.output_layer(graph, pooled, self.head, self._head_rows)
        if self.row_mask is None:
            return logits
        return parts.merge_rows(graph, logits, self.row_mask, self.problem_type)

    @property
    def objectives(self) -> Sequence[Objective]:
        return [self.loss()]

    def loss(self, class_weights: np.ndarray | None = None) -> Objective:
        """Returns the loss for its kind of labels."""
        if self.problem_type == "regression":
            return SquaredError()
        if self.problem_type == "multi_label":
            return BinaryCrossEntropy(class_weights)
        return CrossEntropy(class_weights)

    def outputs_of_export(self, session: ExportSession, examples: Arrays) -> Arrays:
        name = "logits" if self.labels else "score"
        found = session.run(examples, [name, *{"in_scope"}.intersection(session.outputs)])
        return {"logits": found.pop(name).reshape(len(examples["input_ids"]), -1), **found}

    def decode(self, example: Any, details: bool, outputs: list[Arrays]) -> Classification:
        """Joins a text's windows: by their mean, or with several labels by each one's highest."""
        from scipy import special

        logits = np.concatenate([window["logits"] for window in outputs])
        if self.problem_type == "regression":
            return Classification(
                None, float(logits.mean()), (), {}, details, self._in_scope(outputs, 1.0)
            )
        if self.pools_windows:
            logits = pool_windows(logits)
        if self.problem_type == "multi_label":
            row = special.expit(logits).max(axis=0)
            applying = np.flatnonzero(self.decisions(row))
        else:
            row = special.softmax(logits, axis=1).mean(axis=0)
            applying = row.argmax(keepdims=True)
        in_scope = self._in_scope(outputs, float(row.max()))
        least = self.settings.get("least_confidence")
        return Classification(
            label=self.labels[row.argmax()],
            score=float(row.max()),
            labels=tuple(self.labels[number] for number in applying),
            probabilities=dict(zip(self.labels, row.tolist(), strict=True)),
            truncated=details,
            in_scope=in_scope,
            abstained=least is not None and bool(in_scope < 0.5 or self.confidence(row) < least),
        )

    def _in_scope(self, outputs: list[Arrays], otherwise: float) -> float:
        """Goes by a text's closest window, if the model has a scope."""
        if "in_scope" in outputs[0]:  # From an export.
            return max(float(window["in_scope"][0]) for window in outputs)
        if not self.scope:
            return otherwise
        vectors = np.concatenate([window["vectors"] for window in outputs])
        return float(self.scope.in_scope(self.scope.closeness(vectors).max()))

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        """Turns probabilities [..., labels] into the form of the targets."""
        if self.problem_type == "multi_label":
            return (probabilities > np.array(self.settings.get("thresholds", 0.5))).astype("f4")
        return np.asarray(probabilities.argmax(axis=-1))

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns the probability that the whole decision is right."""
        if self.problem_type == "multi_label":
            return np.asarray(
                np.abs(1 - self.decisions(probabilities) - probabilities).prod(axis=-1)
            )
        return np.asarray(probabilities.max(axis=-1))

    def bins(self, probabilities: np.ndarray, targets: np.ndarray) -> Bins:
        """Sets the best class's probability, or each label's, against how often it comes true."""
        if self.problem_type == "multi_label":
            return Bins.of(probabilities, targets)
        return Bins.of(self.confidence(probabilities), self.decisions(probabilities) == targets)

    def best_log_odds(
        self, encoded: Encoded, outputs: list[Arrays], label: str | None
    ) -> np.ndarray:
        """Scores each pair by its best window: the log-odds of `label`, or the one output."""
        logits = np.concatenate([window["logits"] for window in outputs]).astype(float)
        column = self.labels.index(label) if label else 0
        by_window = logits[:, column]
        if self.problem_type == "single_label":
            by_window = by_window - np.logaddexp.reduce(np.delete(logits, column, 1), axis=1)
        best = np.full(len(encoded.details), -np.inf)
        np.maximum.at(best, encoded.sequences.example_index, by_window)
        return best

    def relevance(self, log_odds: float) -> float:
        """Returns a cross-encoder's score: a label's probability, or its activated output."""
        if self.labels:
            return float(_ACTIVATIONS["Sigmoid"](log_odds))
        if not (activate := _ACTIVATIONS.get(self.activation.rpartition(".")[2])):
            raise UserError(
                f"This model's activation_fn, {self.activation}, is not supported. `classify` "
                "gives its scores without it."
            )
        return float(activate(log_odds))

    # Inputs from users.

    @property
    def text_columns(self) -> Sequence[str] | None:
        return self.settings.get("text_columns")

    def example_of(self, given: Any, name: str) -> LabelledTexts:
        texts, wanted = as_text_or_pair(given, name), len(self.text_columns or ())
        if wanted == 2 and len(texts) == 1:
            raise UserError(f"{name} is one text, but this model takes pairs: (first, second).")
        if wanted == 1 and len(texts) == 2:
            raise UserError(f"{name} is a pair, but this model takes single texts, in a list.")
        return LabelledTexts(texts)

    # The stored model.

    @classmethod
    def unsupported_head(cls, head_config: Mapping[str, Any], weights: names.Weights) -> str | None:
        if "BertForMultipleChoice" in bert_classes(head_config):
            return "multiple choice"
        is_regressor = head_config.get("problem_type") == "regression"
        if is_regressor and len(weights.get("output_weights", ())) > 1:
            return "several scores at once"
        return None

    def with_head(self, model: ModelSource, weights: names.Weights | None) -> Self:
        rows, config = super().with_head(model, weights).labels, model.head_config()
        stated = (config.get("problem_type") or "").removesuffix("_classification")
        if len(rows) == 1 and stated != "multi_label":
            task = self.with_labels(LabelSet("regression", ()))
        elif stated == "regression":
            raise UserError(
                f"{model.name} predicts several scores at once, which is not supported."
            )
        else:
            distinct = tuple(dict.fromkeys(rows))
            task = self.with_labels(LabelSet(stated or "single_label", distinct))
            task = task.replace(row_labels=rows if distinct != rows else ())
        if not model.prefix and "text_columns" not in (config.get(INPUTS) or {}):
            # It was trained elsewhere, so it gets that library's defaults.
            task = task.replace(activation=sentence_modules.SIGMOID)
            task = task.with_settings(truncation="longest_first")
        return task.replace(
            given_title=config.get("finetuning_task") or "",
            activation=sentence_modules.stated_activation(config) or task.activation,
        )

    def head_config(self) -> dict[str, Any]:
        content = super().head_config()
        if self.problem_type == "regression":
            content |= sentence_modules.activation_config(self.activation)
            return {**content, **label_config(["LABEL_0"]), "problem_type": "regression"}
        content |= label_config(self.row_labels or self.labels)
        return {**content, "problem_type": f"{self.problem_type}_classification"}


def pool_windows(logits: np.ndarray) -> np.ndarray:
    """Joins logits [windows, labels] into [1, labels] by log-sum-exp.

    In a mean, the windows that say nothing would drown the one that decides.
    """
    if len(logits) == 1:
        return logits
    centred = logits - logits.mean(axis=1, keepdims=True)
    return np.asarray(np.logaddexp.reduce(centred, axis=0, keepdims=True))
