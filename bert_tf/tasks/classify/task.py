"""The classification task."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.batching import packing
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.checkpoints import names, sentence_modules
from bert_tf.checkpoints.source import INPUTS, ModelSource
from bert_tf.families import config
from bert_tf.formats import classification
from bert_tf.formats.classification import LabelledTexts, TableReader
from bert_tf.formats.labels import LabelSet, balanced_weights
from bert_tf.formats.sources import Examples, Source
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.runtime.runner import Runner, Session
from bert_tf.tasks import task
from bert_tf.tasks.bridge import FineTuningTask, Role
from bert_tf.tasks.classify.encoding import Classification, classification_of, result_row
from bert_tf.tasks.classify.evaluation import (
    USUAL_METRICS,
    ClassifierReviewer,
    mean_losses,
    score_classes,
    write_predictions,
)
from bert_tf.tasks.classify.training import ClassifyOptions, LabelledTableOptions
from bert_tf.tasks.splits import Splits
from bert_tf.tasks.task import Setup, label_config

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.export.exporter import Exporter


_TITLES = {
    "single_label": "classification",
    "multi_label": "multi-label classification",
    "regression": "regression",
}
# By their names in PyTorch.
_ACTIVATIONS: dict[str, Callable[[float], float]] = {
    "Identity": float,
    "Sigmoid": lambda score: 0.5 + 0.5 * np.tanh(score / 2),
    "Tanh": np.tanh,
    "ReLU": lambda score: max(score, 0),
    "Softplus": lambda score: np.logaddexp(score, 0),
}


class ClassifyTask(FineTuningTask):
    name = method = "classify"
    title = _TITLES["single_label"]
    command = "run_classifier"
    summary = "Classify or score texts: your own table, or GLUE."
    run_options, evaluation_options = ClassifyOptions, LabelledTableOptions
    remembered = ("max_seq_length", "long_text")
    text_fields = ("text", "text_pair")
    head = names.Head(
        architectures=("BertForSequenceClassification",),
        names=names.output_names("classifier", "", "classifier"),
        labelled=("output_weights", "output_bias"),
    )

    # A regressor has no `labels`. Until the labels are known there is no `problem_type`.
    problem_type = ""
    # What a regressor's score goes through when it ranks texts.
    _activation = sentence_modules.IDENTITY
    class_weights: np.ndarray | None = None
    # The label of each row, in a published head that gives several rows the same one.
    _row_labels: tuple[str, ...] = ()
    _metrics: Sequence[str] = ()
    _reader: TableReader | None = None
    _test: Mapping[str, Examples[LabelledTexts]] = {}

    @property
    def label_set(self) -> LabelSet:
        return LabelSet(self.problem_type, self.labels)

    def use_labels(self, label_set: LabelSet) -> None:
        self.problem_type, self.labels = label_set.problem_type, label_set.names
        self.title = _TITLES[self.problem_type]
        self._metrics = USUAL_METRICS[self.problem_type]

    @property
    def row_mask(self) -> np.ndarray | None:
        """[labels, rows]: 0 for a label's own rows and very low for others, if any has several."""
        if not self._row_labels:
            return None
        is_own = np.array(self.labels)[:, None] == np.array(self._row_labels)
        return np.where(is_own, 0, -1e9).astype(np.float32)

    # The stored model.

    @classmethod
    def unsupported_head(cls, head_config: Mapping[str, Any], weights: names.Weights) -> str | None:
        if "BertForMultipleChoice" in config.bert_classes(head_config):
            return "multiple choice"
        is_regressor = head_config.get("problem_type") == "regression"
        if is_regressor and len(weights.get("output_weights", ())) > 1:
            return "several scores at once"
        return None

    def adopt_head(self, model: ModelSource, weights: names.Weights | None) -> None:
        super().adopt_head(model, weights)
        config = model.head_config()
        stated = (config.get("problem_type") or "").removesuffix("_classification")
        if len(self.labels) == 1 and stated != "multi_label":
            self.use_labels(LabelSet("regression", ()))
        elif stated == "regression":
            raise UserError(
                f"{model.name} predicts several scores at once, which is not supported."
            )
        else:
            distinct = tuple(dict.fromkeys(self.labels))
            self._row_labels = self.labels if distinct != self.labels else ()
            self.use_labels(LabelSet(stated or "single_label", distinct))
        self.title = config.get("finetuning_task") or self.title
        if not model.prefix and "text_columns" not in (config.get(INPUTS) or {}):
            # It was trained elsewhere, so it gets that library's defaults.
            self._activation = sentence_modules.SIGMOID
            self.settings["truncation"] = "longest_first"
        self._activation = sentence_modules.stated_activation(config) or self._activation

    @property
    def max_seq_length(self) -> int:
        return min(super().max_seq_length, self.config.usable_positions)

    @property
    def prompt(self) -> str:
        return sentence_modules.default_prompt(
            self.settings.get(sentence_modules.CROSS_ENCODER, {})
        )

    def relevance(self, logits: np.ndarray, label: str | None) -> float:
        """A cross-encoder's score for one window: the probability of `label`, or its one output."""
        result = classification_of(logits, self.label_set, truncated=False)
        if label:
            return result.probabilities[label]
        if not (activate := _ACTIVATIONS.get(self._activation.rpartition(".")[2])):
            raise UserError(
                f"This model's activation_fn, {self._activation}, is not supported. `classify` "
                "gives its scores without it."
            )
        return float(activate(result.score))

    def head_config(self) -> dict[str, Any]:
        content = super().head_config()
        if self.problem_type == "regression":
            content |= sentence_modules.activation_config(self._activation)
            return {**content, **label_config(["LABEL_0"]), "problem_type": "regression"}
        content |= label_config(self._row_labels or self.labels)
        return {**content, "problem_type": f"{self.problem_type}_classification"}

    # Labelled data.

    @classmethod
    def prepare(cls, options: Any, scratch: Path, start_devices: Callable[[], object]) -> Setup:
        from bert_tf.tasks.classify.few_shot import FewShotTask

        if options.few_shot and cls is not FewShotTask:
            return FewShotTask.prepare(options, scratch, start_devices)
        return super().prepare(options, scratch, start_devices)

    def start_from(self, model: ModelSource | None, options: ClassifyOptions) -> Any:
        usual = "truncate" if options.task_name else self.usual_long_text
        self.settings["long_text"] = options.long_text or usual
        return super().start_from(model, options.replace(long_text=self.long_text))

    def read_splits(self, options: ClassifyOptions, stored: Mapping[str, Any]) -> Splits:
        if not options.task_name:
            self._reader = self._new_reader(options)
            self._reader.problem_type = options.problem_type
            return super().read_splits(options, stored)
        name = classification.glue_name(options.task_name)
        layout = classification.GLUE_TASKS[name]
        self.use_labels(LabelSet("single_label" if layout.labels else "regression", layout.labels))
        self.title, self._metrics = name, layout.metrics
        self.settings["text_columns"] = [""] * len(layout.train.texts)
        return classification.read_splits(layout, options)

    def _new_reader(self, options: LabelledTableOptions) -> TableReader:
        earlier = self.earlier_model and self.earlier_model.labels()
        return TableReader(
            options,
            earlier_labels=list(dict.fromkeys(earlier)) if earlier else None,
            label_set=self.label_set if self.problem_type else None,
            text_columns=self.text_columns if options.text_column is None else None,
        )

    def read(
        self, source: Source, role: Role, options: LabelledTableOptions
    ) -> Examples[LabelledTexts]:
        """The first table settles the labels and the text columns, unless the model has."""
        if self._reader is None:  # For `evaluate`, which no run has prepared.
            self._reader = self._new_reader(options)
            self._reader.label_column = self.settings.get("label_column")
        reader = self._reader
        examples = reader.read(source, labelled=role != "test")
        trained_on, found = self.text_columns, len(examples.items[0].texts)
        if trained_on and len(trained_on) != found:
            raise UserError(
                f"The model takes {len(trained_on)} text(s), but --text_column and "
                f"--text_pair_column name {found}."
            )
        self.settings["text_columns"] = reader.text_columns
        if role == "train" and reader.columns.label_column:
            self.settings["label_column"] = reader.columns.label_column
        if reader.label_set and not self.problem_type:
            self.use_labels(reader.label_set)
        return examples

    def texts_of(self, example: LabelledTexts) -> Sequence[str]:
        return example.texts

    def stratum(self, example: LabelledTexts) -> Hashable:
        return tuple(np.asarray(example.target).ravel().tolist())

    def settle_labels(self, data: Splits, options: Any) -> None:
        if not self.problem_type:  # One of the original's checkpoints, and only a test file.
            self.use_labels(LabelSet("single_label", ("0", "1")))
        self._test = data.test  # Their other columns go along into the predictions.
        if data.train and options.class_weights == "balanced":
            if not self.labels:
                raise UserError("--class_weights needs classes, but these labels are scores.")
            self.class_weights = balanced_weights(self._targets(data.train.items), self.label_set)

    # From examples to results.

    def encode(self, examples: Sequence[LabelledTexts], title: str | None = None) -> Encoded:
        windows, truncated = self.windows([example.texts for example in examples], title)
        targets = self._targets(examples)[windows.example_index]
        return Encoded(examples, windows.finish(targets), truncated)

    def whole_lengths(self, examples: Sequence[LabelledTexts]) -> list[int]:
        return [self.tokenizer.sequence_length(each.texts) for each in examples]

    def _targets(self, examples: Sequence[LabelledTexts]) -> np.ndarray:
        """An example without a label gets zeros, and a loss that nobody reads."""
        blank = np.zeros(len(self.labels) if self.problem_type == "multi_label" else ())
        return np.array([blank if each.target is None else each.target for each in examples], "f4")

    def build_model(self, dtype: str) -> Any:
        from bert_tf.layers.models import BertClassifier

        return BertClassifier(self.config, len(self._row_labels or self.labels) or 1, dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        return {
            **packing.pack(examples, shapes),
            "targets": examples["targets"],
            "example_weights": np.ones(len(examples["targets"]), np.float32),
        }

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]:
        from bert_tf.objectives.task_outputs import classify_outputs

        return classify_outputs(
            model, batch, seed, self.problem_type, self.class_weights, self.row_mask
        )

    def outputs_of_export(self, session: Session, examples: Arrays) -> Arrays:
        if self.labels:
            return super().outputs_of_export(session, examples)
        return {"logits": session.run(examples, ["score"])["score"][:, None]}

    def decode(
        self, example: LabelledTexts, details: bool, outputs: list[Arrays]
    ) -> Classification:
        logits = np.concatenate([window["logits"] for window in outputs])
        return classification_of(self.pooled(logits), self.label_set, truncated=details)

    @property
    def pools_windows(self) -> bool:
        return self.long_text == "whole" and self.problem_type == "single_label"

    def pooled(self, logits: np.ndarray) -> np.ndarray:
        """Joins [windows, labels] into one row by log-sum-exp, if `pools_windows`.

        In a mean, the windows that say nothing would drown the one that decides.
        """
        if len(logits) == 1 or not self.pools_windows:
            return logits
        centred = logits - logits.mean(axis=1, keepdims=True)
        return np.asarray(np.logaddexp.reduce(centred, axis=0, keepdims=True))

    @property
    def metric(self) -> str:
        return f"eval_{self._metrics[0]}"

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        rows = np.array([result_row(result) for result in predictions.results], np.float32)
        evaluation = score_classes(
            self._targets(encoded.examples), rows, self.label_set, self._metrics
        )
        losses = np.concatenate([window["loss"] for window in predictions.outputs])
        evaluation.scores.update(mean_losses(losses, batch_size))
        return evaluation

    def write_predictions(
        self, folder: Path, suffix: str, encoded: Encoded, predictions: Predictions
    ) -> None:
        write_predictions(folder, suffix, self._test[suffix], predictions.results, self.labels)

    def reviewer(self) -> ClassifierReviewer:
        return ClassifierReviewer(self.label_set, self._metrics[0])

    # Inputs from users.

    @property
    def text_columns(self) -> Sequence[str] | None:
        return self.settings.get("text_columns")

    def is_one_input(self, given: Any) -> bool:
        return task.is_text_or_pair(given)

    def example_of(self, given: Any, name: str) -> LabelledTexts:
        texts, wanted = task.as_text_or_pair(given, name), len(self.text_columns or ())
        if wanted == 2 and len(texts) == 1:
            raise UserError(f"{name} is one text, but this model takes pairs: (first, second).")
        if wanted == 1 and len(texts) == 2:
            raise UserError(f"{name} is a pair, but this model takes single texts, in a list.")
        return LabelledTexts(texts)

    def exporter(self, runner: Runner) -> "Exporter":
        from bert_tf.tasks.classify.export import ClassifierExporter

        return ClassifierExporter(self, runner)
