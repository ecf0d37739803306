"""The `export` command."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from bert_tf import files
from bert_tf.cli import using
from bert_tf.cli.parsing import Definer
from bert_tf.errors import UserError

if TYPE_CHECKING:
    from bert_tf.export.probes import Comparison
    from bert_tf.inference.trained import Trained

_FORMATS = ("saved_model", "onnx", "huggingface", "google")


def define_flags(define: Definer) -> None:
    using.define_model(define)
    define.required("output_dir", "A new or empty folder.")
    define.choice("format", "saved_model", _FORMATS, f"One of {', '.join(_FORMATS)}.")
    define.choice(
        "inputs",
        "text",
        ("text", "ids"),
        "For saved_model. text: raw strings, with tensorflow-text's operations. ids: token ids, "
        "with core TensorFlow's alone.",
    )
    define.choice("quantize", "none", ("none", "int8"), "For onnx. int8: smaller and faster.")
    using.define_reading(define)


def run(values: flags.FlagValues) -> None:
    folder = files.named_path(values.output_dir).resolve()
    _check_flags(values, folder)
    trained = using.build(using.find_model(values))
    with files.filling(folder) as draft:
        comparison = _export(trained, draft, values)
        size = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file())
    compared = "weights" if values.format in ("huggingface", "google") else "outputs"
    print(
        f"Wrote {values.output_dir} ({size / 1e6:,.1f} MB). Loaded back, its {compared} differ "
        f"from the source's by at most {comparison.largest:.2g}."
    )
    if values.quantize != "none" and (same := comparison.same_labels):
        print(f"{sum(same)} of {len(same)} labels are the same. Score it on your own data too.")


def _check_flags(values: flags.FlagValues, folder: Path) -> None:
    if values.quantize != "none" and values.format != "onnx":
        raise UserError("--quantize needs --format=onnx.")
    takes = "ids" if values.format == "onnx" else None
    if values["inputs"].present and values.format != "saved_model" and values.inputs != takes:
        raise UserError(f"--inputs={values.inputs} needs --format=saved_model.")
    if takes and not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise UserError("--format=onnx needs two more packages: pip install onnx onnxruntime")
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise UserError(f"--output_dir: {folder} is not empty. Remove it, or name another.")


def _export(trained: "Trained", folder: Path, values: flags.FlagValues) -> "Comparison":
    if values.format == "saved_model":
        from bert_tf.export import saved_model

        return saved_model.export(trained, folder, from_text=values.inputs == "text")
    if values.format == "onnx":
        from bert_tf.export import onnx_file

        return onnx_file.export(trained, folder, int8=values.quantize == "int8")
    from bert_tf.export import folders

    return folders.export(trained, folder, as_google=values.format == "google")
