"""A model's weights and description as a Hugging Face folder or a Google checkpoint."""

import dataclasses
import importlib.util
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bert_tf.base import files, guard, logs
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import REQUIRED, PathName, Patterns, option
from bert_tf.checkpoints import hugging_face, names, source
from bert_tf.families.config import BertConfig, google_json, hugging_face_json
from bert_tf.formats.sources import Rows, data_option
from bert_tf.inference.loading import Exported, InferenceModel, ModelFileOptions, find_files
from bert_tf.reports import model_card
from bert_tf.tasks import registry
from bert_tf.tasks.options import AnyDataOptions
from bert_tf.tasks.pretrain.task import PretrainTask
from bert_tf.tasks.task import label_config
from bert_tf.tokenization.tokenizer_files import save_tokenizer
from bert_tf.tokenization.wordpiece import Tokenizer
from bert_tf.training import model_folder

if TYPE_CHECKING:
    from bert_tf.export.exporter import Comparison


_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class Description:
    """`head_config` is what `config.json` says beyond the encoder."""

    config: BertConfig
    tokenizer: Tokenizer
    head_config: dict[str, Any]


def write_beside_graph(model: Description, max_seq_length: int, folder: Path) -> None:
    """What a program needs to use a graph: the vocabulary, casing, labels and length."""
    save_tokenizer(model.tokenizer, folder, max_seq_length)
    content = {**hugging_face_json(model.config), **model.head_config}
    files.write_json(folder / "config.json", content)


def write_hugging_face(
    model: Description,
    weights: names.Weights,
    heads: Sequence[names.Head],
    folder: Path,
    card: str | None = None,
) -> None:
    hugging_face.write(
        folder, weights, heads, model.config, model.tokenizer, model.head_config, card
    )


def write_google(model: Description, weights: names.Weights, folder: Path) -> None:
    from bert_tf.checkpoints import google

    if model.config.model_type != "bert" or not model.tokenizer.is_wordpiece:
        raise UserError(
            "Google's format holds only BERT with a WordPiece vocabulary. Give "
            "--format=huggingface or --format=onnx."
        )
    prefix, tensors = folder / "bert_model.ckpt", dict[str, Any](weights)
    if step := model.head_config.get(names.STEP_NAME):
        tensors[names.STEP_NAME] = np.int64(step)
    google.write(prefix, tensors)
    state = {"format_version": source.STATE_FORMAT_VERSION, "head": model.head_config}
    files.write_json(source.state_file(prefix), state)
    files.write_json(folder / source.GOOGLE_CONFIG_FILE, google_json(model.config))
    save_tokenizer(model.tokenizer, folder)
    _warn_of_what_the_original_ignores(model.config, model.tokenizer)


def _warn_of_what_the_original_ignores(config: BertConfig, tokenizer: Tokenizer) -> None:
    lacking = {
        "the erf form of GELU": config.hidden_act == "gelu_erf",
        f"layer_norm_eps {config.layer_norm_eps}": config.layer_norm_eps != 1e-12,
        "strip_accents apart from casing": tokenizer.strip_accents != tokenizer.do_lower_case,
        "normalize_nfc": tokenizer.normalize_nfc,
        "added tokens": bool(tokenizer.vocabulary.added),
    }
    if found := [feature for feature, used in lacking.items() if used]:
        _log.warning(
            "The original's code lacks %s, so its results will differ a little. Ours will not.",
            " and ".join(found),
        )


# JOINED: Writes a loaded model to a folder: as it was stored, or for another program.


@dataclasses.dataclass(frozen=True, kw_only=True)
class FormatOptions(AnyDataOptions):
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
    input_names: Literal["original", "transformers"] = option(
        "original",
        "With transformers, an ONNX file takes attention_mask and token_type_ids, and not "
        "input_mask and segment_ids.",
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
        if self.quantize != "none" and not is_onnx:
            raise UserError("--quantize needs --format=onnx.")
        if (self.input_names != "original" or self.dev_file) and not is_onnx:
            raise UserError(
                f"--{'dev_file' if self.dev_file else 'input_names'} needs --format=onnx."
            )
        for_scoring = sorted(self.given & {"max_score_loss", *AnyDataOptions.describe()})
        if for_scoring and not self.dev_file:
            raise UserError(f"--{for_scoring[0]} needs --dev_file.")
        takes_inputs = self.format == "saved_model" or (is_onnx and self.inputs == "ids")
        if "inputs" in self.given and not takes_inputs:
            raise UserError(f"--inputs={self.inputs} needs --format=saved_model.")
        if is_onnx and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
            raise UserError("--format=onnx needs two more packages: pip install onnx onnxruntime")


@dataclasses.dataclass(frozen=True)
class ExportSummary:
    """`largest_difference` is between the source and the export, once that is loaded back.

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


def save(trained: InferenceModel, output_dir: PathName) -> Path:
    trained.require_weights("be saved or trained")
    if not isinstance(output_dir, str | os.PathLike) or not os.fspath(output_dir):
        raise UserError(f"--output_dir must be a path, not {output_dir!r}.")
    folder = files.named_path(output_dir)
    card = trained.card or model_card.heading(trained.task.title, None, "Saved")
    if trained.card and trained.changed_weights():
        card = model_card.with_changed_weights(card)
    with model_folder.saving(folder) as draft:
        _write_hugging_face(trained, trained.weights(), draft, card)
    return folder


def export(trained: InferenceModel, options: FormatOptions) -> ExportSummary:
    trained.require_weights("be exported again")
    write = _write_graph if options.is_graph else _write_weights
    before = _score(trained, options)
    with files.filling(options.folder) as draft:
        comparison = write(trained, draft, options)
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


def _score(trained: InferenceModel, options: FormatOptions) -> dict[str, float]:
    """The task's main metric on each dev file."""
    if not options.dev_file:
        return {}
    if isinstance(trained.task, PretrainTask):
        raise UserError("--dev_file needs a model that is fine-tuned, or made for embeddings.")
    by_set = trained.evaluate(options.dev_file, options.for_task(trained.scorer))
    return {f"{each.metric}{n}": each.scores[str(each.metric)] for n, each in by_set.items()}


def _score_beside(
    before: dict[str, float], folder: Path, options: FormatOptions
) -> dict[str, tuple[float, float]]:
    with logs.disabled(logging.WARNING):  # The data has been reported on once.
        after = _score(Exported(find_files(folder, "output_dir", ModelFileOptions())), options)
    for name in before:
        if not before[name] - after[name] <= options.max_score_loss:
            raise UserError(
                f"The export's {name} is {after[name]:.4f}, and its source's {before[name]:.4f}, "
                f"so it was not kept. Leave out --quantize, or raise --max_score_loss from "
                f"{options.max_score_loss:g}."
            )
    return {name: (before[name], after[name]) for name in before}


def _describe(trained: InferenceModel) -> "Description":

    return Description(trained.task.config, trained.task.tokenizer, trained.head_config())


def _write_hugging_face(
    trained: InferenceModel, weights: names.Weights, folder: Path, card: str | None = None
) -> None:

    write_hugging_face(_describe(trained), weights, registry.known_heads(), folder, card)
    for name, content in trained.unread_files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _write_graph(trained: InferenceModel, folder: Path, options: FormatOptions) -> "Comparison":

    if trained.precision != "float32":
        raise UserError("Only a model in float32 can be exported as a graph. Load it so.")
    tokenizer = trained.task.tokenizer
    takes_text = options.format == "saved_model" and options.inputs == "text"
    if takes_text and (tokenizer.vocabulary.added or not tokenizer.is_wordpiece):
        raise UserError(
            "A graph can hold only a WordPiece tokenizer without added tokens. Give --inputs=ids "
            "or --format=onnx, and tokenize with the tokenizer.json that comes with either."
        )
    exporter = trained.task.exporter(trained.runner)
    if options.format == "onnx":
        from bert_tf.export import onnx_file

        comparison = onnx_file.export(
            exporter, folder, options.quantize == "int8", options.input_names
        )
    else:
        from bert_tf.export import saved_model

        comparison = saved_model.export(exporter, folder, from_text=takes_text)
        folder /= "assets.extra"
    described = _describe(trained)
    if trained.task.labels:  # A graph has one output for a label that several rows share.
        described.head_config.update(label_config(trained.task.labels))
    write_beside_graph(described, trained.task.max_seq_length, folder)
    return comparison


def _write_weights(trained: InferenceModel, folder: Path, options: FormatOptions) -> "Comparison":

    from bert_tf.export.exporter import Comparison

    family = trained.task.config.family
    weights = names.stored_part(trained.weights(), family, trained.head_config())
    if options.format == "google":
        write_google(_describe(trained), weights, folder)
    else:
        _write_hugging_face(trained, weights, folder)
    again, comparison = (
        InferenceModel(find_files(folder, "output_dir", ModelFileOptions())),
        Comparison(),
    )
    comparison.add(_facts(trained), _facts(again))
    read_back = again.weights()
    comparison.add(weights, {name: read_back.get(name, ()) for name in weights})
    return comparison.verdict(tolerance=0)


def _facts(trained: InferenceModel) -> dict[str, str]:
    task = trained.task
    return {
        "the config": repr(task.config),
        "the head": repr((task.method, task.labels, task.head_config().get("problem_type"))),
        "the tokenizer": repr((task.tokenizer, task.tokenizer.vocabulary.fingerprint)),
    }
