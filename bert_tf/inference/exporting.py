"""Writes a loaded model to a folder: as it was stored, or for another program."""

import dataclasses
import os
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bert_tf.base import files, guard, logs, startup
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import REQUIRED, PathName, Patterns, option
from bert_tf.checkpoints import hugging_face, names, source
from bert_tf.families.config import google_json, hugging_face_json
from bert_tf.formats.sources import Rows, data_option
from bert_tf.inference.loading import InferenceModel, open_model
from bert_tf.inference.weights import ModelWeights
from bert_tf.reports import model_card
from bert_tf.runtime.runner import Runner, without_tf32
from bert_tf.tasks import registry
from bert_tf.tasks.options import AnyDataOptions
from bert_tf.tasks.task import label_config
from bert_tf.tasks.training import FineTuning
from bert_tf.tokenization.tokenizer_files import save_tokenizer
from bert_tf.training import model_folder

if TYPE_CHECKING:
    from bert_tf.export.exporter import Comparison

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FormatOptions(AnyDataOptions):
    """What to export a model as, and how to check the export on your own data."""

    output_dir: PathName = guard.new_folder_option(REQUIRED, "A new or empty folder to write to.")
    format: Literal["saved_model", "onnx", "huggingface", "google"] = option(
        "saved_model", "What to write the model as."
    )
    inputs: Literal["text", "ids"] = option(
        "text",
        "What a SavedModel takes. text is raw strings, and needs tensorflow-text's operations. ids "
        "is token ids, and needs only core TensorFlow's.",
    )
    quantize: Literal["none", "int8"] = option(
        "none", "With int8, an ONNX file is smaller and faster, and a little less exact."
    )
    dev_file: Patterns | Rows | None = data_option(
        "dev_file", "Labelled data on which an ONNX file is scored beside its source."
    )
    max_score_loss: float = option(
        0.01, "Refuse an export that loses more than this of the score. 0.01 is one point.", 0
    )

    @property
    def folder(self) -> Path:
        return files.named_path(self.output_dir).resolve()

    @property
    def is_graph(self) -> bool:
        return self.format in ("saved_model", "onnx")

    def check(self) -> None:
        super().check()
        is_onnx = self.format == "onnx"
        if not is_onnx and (self.quantize != "none" or self.dev_file):
            flag = "quantize" if self.quantize != "none" else "dev_file"
            raise UserError(f"--{flag} needs --format=onnx.")
        for_scoring = sorted(self.given & {"max_score_loss", *AnyDataOptions.describe()})
        if for_scoring and not self.dev_file:
            raise UserError(f"--{for_scoring[0]} needs --dev_file.")
        takes_inputs = self.format == "saved_model" or (is_onnx and self.inputs == "ids")
        if "inputs" in self.given and not takes_inputs:
            raise UserError(f"--inputs={self.inputs} needs --format=saved_model.")


@dataclasses.dataclass(frozen=True)
class ExportSummary:
    """What was written, and its `largest_difference` from the source once it is loaded back.

    For an int8 classifier or tagger, `same_labels` is how many of how many labels agree.
    With a dev file, `scores` has each metric's value for the source and for the export.
    """

    output_dir: Path
    size_in_bytes: int
    compared: Literal["outputs", "weights"]
    largest_difference: float
    same_labels: tuple[int, int] | None
    scores: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)

    def __repr__(self) -> str:
        text = (
            f"Wrote {self.output_dir} ({self.size_in_bytes / 1e6:,.1f} MB). Loaded back, its "
            f"{self.compared} differ from the source's by at most {self.largest_difference:.2g}."
        )
        for name, (before, after) in self.scores.items():
            text += f"\n{name} is {after:.4f}, and {before:.4f} for the source."
        if self.same_labels and not self.scores:
            same, total = self.same_labels
            text += f"\n{same} of {total} labels are the same. Score it on your own data too."
        return text


def save(model: InferenceModel, output_dir: PathName) -> Path:
    """Writes the model, as it is now, as a Hugging Face folder with its model card."""
    weights = model.weights("be saved or trained")
    if not isinstance(output_dir, str | os.PathLike) or not os.fspath(output_dir):
        raise UserError(f"--output_dir must be a path, not {output_dir!r}.")
    folder = files.named_path(output_dir)
    card = weights.card or model_card.heading(model.task.title, None, "Saved")
    if weights.card and weights.changed_weights():
        card = model_card.with_changed_weights(card)
    with model_folder.saving(folder) as draft:
        _write_hugging_face(weights, weights.arrays(), draft, card)
    return folder


def export(model: InferenceModel, options: FormatOptions) -> ExportSummary:
    """Writes the model to a draft, which becomes the folder only if it passes its checks."""
    weights = model.weights("be exported again")
    if options.is_graph and model.precision != "float32":
        raise UserError("Only a model in float32 can be exported as a graph. Load it so.")
    write = _write_graph if options.is_graph else _write_weights
    startup.start_tensorflow()
    before = _score(model, options)
    with files.filling(options.folder) as draft:
        with without_tf32():
            comparison = write(weights, draft, options)
        scores = _score_beside(before, draft, options) if before else {}
        size = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file())
    if options.format in ("saved_model", "google") and {"[", "\\"} & set(str(options.folder)):
        _log.warning(
            "TensorFlow's own readers take %s for a glob. Rename it before they load it.",
            options.folder,
        )
    same = comparison.same_labels if options.quantize != "none" else []
    return ExportSummary(
        output_dir=files.named_path(options.output_dir),
        size_in_bytes=size,
        compared="outputs" if options.is_graph else "weights",
        largest_difference=comparison.largest,
        same_labels=(sum(same), len(same)) if same else None,
        scores=scores,
    )


def _score(model: InferenceModel, options: FormatOptions) -> dict[str, float]:
    """Computes the task's main metric on each dev file."""
    if not options.dev_file:
        return {}
    training = registry.training_of(model.task)
    if not isinstance(training, FineTuning):
        raise UserError("--dev_file needs a model that is fine-tuned, or made for embeddings.")
    arguments = options.for_task(training.evaluation_options, model.task.title)
    by_set = model.evaluate(options.dev_file, arguments)
    return {f"{each.metric}{n}": each.scores[str(each.metric)] for n, each in by_set.items()}


def _score_beside(
    before: dict[str, float], folder: Path, options: FormatOptions
) -> dict[str, tuple[float, float]]:
    """Scores the export too, and refuses one that loses more than `max_score_loss`."""
    with logs.muted():  # The data has been reported on once.
        after = _score(open_model(folder, "output_dir"), options)
    for name in before:
        if not before[name] - after[name] <= options.max_score_loss:
            raise UserError(
                f"The export's {name} is {after[name]:.4f}, and its source's {before[name]:.4f}, "
                f"so it was not kept. Leave out --quantize, or raise --max_score_loss from "
                f"{options.max_score_loss:g}."
            )
    return {name: (before[name], after[name]) for name in before}


def _write_graph(weights: ModelWeights, folder: Path, options: FormatOptions) -> "Comparison":
    """Writes a SavedModel or an ONNX file, with the tokenizer, labels and length that it needs."""
    from bert_tf.export import graph_files

    task = weights.task.for_other_weights() if weights.changed_weights() else weights.task
    takes_text = options.format == "saved_model" and options.inputs == "text"
    if takes_text and (task.tokenizer.vocabulary.added or not task.tokenizer.is_wordpiece):
        raise UserError(
            "A graph can hold only a WordPiece tokenizer without added tokens. Give --inputs=ids "
            "or --format=onnx, and tokenize with the tokenizer.json that comes with either."
        )
    if not (name := registry.training_of(task).exporter):
        raise UserError(
            f"A model for {task.title} cannot be exported as a graph. Give --format=huggingface."
        )
    exporter = pkgutil.resolve_name(name)(task, Runner(task, weights.model))
    if options.format == "onnx":
        int8 = options.quantize == "int8"
        comparison = graph_files.write_onnx(exporter, weights.arrays(), folder, int8)
    else:
        comparison = graph_files.write_saved_model(exporter, folder, from_text=takes_text)
        folder /= "assets.extra"
    config = {**hugging_face_json(task.config), **weights.head_config()}
    if task.labels:  # A graph has one output for a label that several rows share.
        config |= label_config(task.labels)
    config.get(source.INPUTS, {}).pop("scope", None)  # The graph has it.
    save_tokenizer(task.tokenizer, folder, task.max_seq_length)
    files.write_json(folder / "config.json", config)
    return comparison


def _write_weights(weights: ModelWeights, folder: Path, options: FormatOptions) -> "Comparison":
    """Writes Google's or Hugging Face's format, which must read back without any difference."""
    from bert_tf.export.exporter import Comparison

    arrays = names.stored_part(weights.arrays(), weights.task.config.family, weights.head_config())
    write = _write_google if options.format == "google" else _write_hugging_face
    write(weights, arrays, folder)
    again = open_model(folder, "output_dir").weights("be compared")
    comparison, read_back = Comparison(), again.arrays()
    comparison.add(_facts(weights), _facts(again))
    comparison.add(arrays, {name: read_back.get(name, ()) for name in arrays})
    return comparison.checked(tolerance=0)


def _facts(weights: ModelWeights) -> dict[str, str]:
    """Lists what a copy must share with its source, besides the weights."""
    task = weights.task
    return {
        "the config": repr(task.config),
        "the head": repr((task.method, task.labels, task.head_config().get("problem_type"))),
        "the tokenizer": repr((task.tokenizer, task.tokenizer.vocabulary.fingerprint)),
    }


def _write_hugging_face(
    weights: ModelWeights, arrays: names.Weights, folder: Path, card: str | None = None
) -> None:
    task, heads = weights.task, registry.known_heads()
    head_config = weights.head_config()
    hugging_face.write(folder, arrays, heads, task.config, task.tokenizer, head_config, card)
    for name, content in weights.unread_files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _write_google(weights: ModelWeights, arrays: names.Weights, folder: Path) -> None:
    from bert_tf.checkpoints import google

    config, tokenizer, head = weights.task.config, weights.task.tokenizer, weights.head_config()
    if config.model_type != "bert" or not tokenizer.is_wordpiece:
        raise UserError(
            "Google's format holds only BERT with a WordPiece vocabulary. Give "
            "--format=huggingface or --format=onnx."
        )
    prefix, tensors = folder / "bert_model.ckpt", dict[str, Any](arrays)
    if step := head.get(names.STEP_NAME):
        tensors[names.STEP_NAME] = np.int64(step)
    google.write(prefix, tensors)
    state = {"format_version": source.STATE_FORMAT_VERSION, "head": head}
    files.write_json(source.state_file(prefix), state)
    files.write_json(folder / source.GOOGLE_CONFIG_FILE, google_json(config))
    save_tokenizer(tokenizer, folder)

    features = {
        "the erf form of GELU": config.hidden_act == "gelu_erf",
        f"layer_norm_eps {config.layer_norm_eps}": config.layer_norm_eps != 1e-12,
        "strip_accents apart from casing": tokenizer.strip_accents != tokenizer.do_lower_case,
        "normalize_nfc": tokenizer.normalize_nfc,
        "added tokens": bool(tokenizer.vocabulary.added),
    }
    if lacking := " and ".join(feature for feature, used in features.items() if used):
        _log.warning(
            "The original's code lacks %s, so its results will differ a little. Ours will not.",
            lacking,
        )
