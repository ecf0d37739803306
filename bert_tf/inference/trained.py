"""Tells a stored model's head from its weights, and builds it as a Keras model."""

import dataclasses
import logging
from typing import Any

import keras

from bert_tf.checkpoints import loading, names
from bert_tf.errors import UserError, name_some
from bert_tf.inference.opening import ModelFiles
from bert_tf.modeling import models
from bert_tf.modeling.base import encoder_to_be_loaded
from bert_tf.tables.labels import LabelSet
from bert_tf.training import hardware

_log = logging.getLogger(__name__)

# The method that a head serves, a weight that only it has, and Hugging Face's classes with it.
HEADS = {
    "answer": ("cls/squad/output_weights", ("BertForQuestionAnswering",)),
    "tag": ("tagger/output_weights", ("BertForTokenClassification",)),
    "classify": ("output_weights", ("BertForSequenceClassification",)),
    "fill_mask": (
        "cls/predictions/transform/dense/kernel",
        ("BertForPreTraining", "BertForMaskedLM"),
    ),
}


@dataclasses.dataclass
class Trained:
    """`task` is a key of `HEADS`, or "embed" for an encoder alone."""

    files: ModelFiles
    task: str
    labels: LabelSet
    keras_model: Any
    # The weights that were stored, by Google's names. A pooler that no head reads may be missing.
    variables: dict[str, Any]
    # Whether graphs may keep copies of the weights: see `bert_tf.modeling.frozen`.
    is_frozen: bool = False

    @property
    def encoder(self) -> Any:
        return getattr(self.keras_model, "encoder", self.keras_model)

    @property
    def max_seq_length(self) -> int:
        return int(self.files.inputs["max_seq_length"])

    @property
    def texts_per_example(self) -> int | None:
        """1 or 2 if its training says so."""
        return len(self.files.inputs.get("text_columns") or ()) or None


def build(files: ModelFiles) -> Trained:
    if keras.backend.backend() != "tensorflow":
        raise UserError("bert-tf needs Keras on TensorFlow. Set KERAS_BACKEND=tensorflow.")
    weights, origin = loading.read_weights(files.source), files.source.name
    task = _find_task(files, weights)
    rows = len(weights[HEADS[task][0]]) if task in ("classify", "tag") else 0
    model_class, arguments = {
        "answer": (models.BertReader, ()),
        "tag": (models.BertTagger, (rows,)),
        "classify": (models.BertClassifier, (rows,)),
        "fill_mask": (models.BertPretrainer, ()),
        "embed": (models.BertEncoder, ()),
    }[task]
    with encoder_to_be_loaded():
        model = model_class(files.config, *arguments, dtype=files.precision)
    idle = () if task == "classify" else ("bert/pooler/", "cls/seq_relationship/")
    variables = {
        name: variable
        for name, variable in names.named_variables(model).items()
        if name in weights or not name.startswith(idle)
    }
    loading.check_fit(variables, weights, origin, heads_may_differ=False)
    unused = sorted(weights.keys() - variables.keys())
    if deeper := [name for name in unused if names.is_known(name) and not names.is_head(name)]:
        raise UserError(f"{origin} has more layers than its config says: {name_some(deeper, 1)}.")
    if unknown := [name for name in unused if not names.is_known(name)]:
        _log.warning("%s: not used by this model: %s.", origin, name_some(unknown))
    loading.assign(variables, weights, origin)
    is_frozen = files.precision == "bfloat16" and hardware.is_bfloat16_cpu()
    return Trained(files, task, _labels(files, task, rows), model, variables, is_frozen)


def _find_task(files: ModelFiles, weights: names.Weights) -> str:
    head = files.source.head_config()
    stated = head.get("architectures") or []
    unsupported = {
        "multiple choice": "BertForMultipleChoice" in stated,
        "several scores at once": head.get("problem_type") == "regression"
        and len(weights.get("output_weights", ())) > 1,
        "an output layer apart from the embeddings": "cls.predictions.decoder.weight" in weights,
    }
    if kinds := [kind for kind, found in unsupported.items() if found]:
        _log.warning(
            "%s: a head with %s is not supported; only embed is.", files.source.name, kinds[0]
        )
        return "embed"
    for task, (weight, classes) in HEADS.items():
        if kinds := [kind for kind in stated if kind in classes]:
            if weight in weights:
                return task
            # Some published encoders keep the class name of the model that they were cut from.
            if task != "fill_mask":
                raise UserError(
                    f"{files.source.name} is a {kinds[0]}, but lacks that head's weights."
                )
    return next((task for task, (weight, _) in HEADS.items() if weight in weights), "embed")


def _labels(files: ModelFiles, task: str, rows: int) -> LabelSet:
    """The original's checkpoints do not name their labels, so those go by number."""
    model = files.source
    labels = tuple(model.labels() or map(str, range(rows))) if rows else ()
    if len(labels) != rows:
        raise UserError(f"{model.name} names {len(labels)} labels, but its head has {rows}.")
    stated = (model.head_config().get("problem_type") or "").removesuffix("_classification")
    if task == "classify" and rows == 1 and stated != "multi_label":
        return LabelSet("regression", ())
    if rows and not model.labels():
        _log.warning("%s does not name its labels, so they go by number.", model.name)
    return LabelSet(stated if task == "classify" and stated else "single_label", labels)
