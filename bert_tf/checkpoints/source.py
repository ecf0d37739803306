"""Finds a model's files from whatever the user names, without importing TensorFlow."""

import dataclasses
import itertools
import json
import os
import re
import reprlib
from pathlib import Path
from typing import Any

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import PathName
from bert_tf.checkpoints import adapters, generation_config, hub, sentence_modules
from bert_tf.families.config import BertConfig
from bert_tf.families.registry import ENCODER_DECODER, is_encoder_decoder
from bert_tf.tokenization.tokenizer_files import TOKENIZER_CONFIG_FILE, VOCAB_FILES

_log = get_logger(__name__)

STATE_FORMAT_VERSION = 1
MODEL_FOLDER = "model"
BEST_OF_RUN = "best_of_run"  # Set in the config of a model that evaluation chose.
OBJECTIVE = "bert_tf_objective"  # Also there, if a model was pre-trained with another than mlm+nsp.
INPUTS = "bert_tf_inputs"  # Also in the config: how the training texts became sequences.
VOCAB_TOKENS = "bert_tf_vocab_tokens"  # And the lines of vocab.txt, which may be under vocab_size.
CARD_FILE = hub.CARD_FILE
ONNX_FILE = "model.onnx"
GOOGLE_CONFIG_FILE = "bert_config.json"
_MOST_LABELS = 10_000_000
_PROBLEM_TYPES = (None, "regression", "single_label_classification", "multi_label_classification")


class DamagedCheckpointError(UserError):
    """The files are there, but cut short or changed."""


@dataclasses.dataclass(frozen=True)
class ModelSource:
    """A Google checkpoint (`prefix` is set) or a Hugging Face folder, and what lies beside it.

    The folder of an adapter takes the weights, and any file that it lacks, from its `base`.
    """

    name: str
    folder: Path
    prefix: Path | None = None
    downloaded: bool = False
    base: "ModelSource | None" = None

    def folder_with(self, *names: str) -> Path:
        """Returns the model's own folder, unless only its base can have one of these files."""
        if self.base and not any((self.folder / name).exists() for name in names):
            return self.base.folder
        return self.folder

    @property
    def origin(self) -> str:
        """The model's name or full path, which is the same however the user spelt it."""
        if self.downloaded:
            return self.name.partition("@")[0]
        return str((self.prefix or self.folder).resolve())

    @property
    def revision(self) -> str | None:
        """The commit of a model from the Hub."""
        return self.folder.name if self.downloaded else None

    @property
    def is_onnx(self) -> bool:
        return not self.prefix and _has_only_onnx(self.folder)

    @property
    def config_file(self) -> Path | None:
        names = [GOOGLE_CONFIG_FILE, "config.json"] if self.prefix else ["config.json"]
        return self._first_file(*names)

    @property
    def vocab_file(self) -> Path | None:
        return self._first_file(*VOCAB_FILES)

    def _first_file(self, *names: str) -> Path | None:
        paths = (self.folder_with(*names) / name for name in names)
        return next((path for path in paths if path.exists()), None)

    def config(self) -> BertConfig | None:
        return BertConfig.from_file(self.config_file) if self.config_file else None

    def labels(self, unnamed: bool = False) -> list[str] | None:
        """Lists the head's labels. LABEL_0 and so on are none, or with `unnamed` numbers."""
        names = self.head_config().get("id2label") or {}
        labels = [str(names[key]) for key in sorted(names, key=int)]
        if all(label.startswith("LABEL_") for label in labels):
            return list(map(str, range(len(labels) or 2))) if unnamed else None
        return labels

    def card(self) -> str | None:
        """Reads the model card of a Hugging Face folder."""
        path = self.folder / CARD_FILE
        if self.prefix or not path.is_file():
            return None
        return path.read_bytes().decode("utf-8", "replace")

    def task_settings(self) -> dict[str, Any]:
        """Reads how texts become sequences: as it was trained here, or as its files state."""
        settings, config = dict(self.head_config().get(INPUTS) or {}), self.config()
        path = (self.vocab_file or self.folder / "vocab.txt").with_name(TOKENIZER_CONFIG_FILE)
        if config and sentence_modules.SETTING not in settings:
            stated = files.read_json(path, missing_ok=True)
            length = stated.get("model_max_length", stated.get("max_len"))
            if isinstance(length, int | float) and 0 < length < config.usable_positions:
                settings.setdefault("max_seq_length", int(length))
        return settings

    def pooling(self) -> sentence_modules.PoolingConfig:
        """Reads how the model makes one vector of a text."""
        return sentence_modules.PoolingConfig.of(self.head_config().get(INPUTS) or {})

    def unread_files(self) -> dict[str, bytes]:
        """Reads the sentence-transformers modules that we cannot run, for a copy to keep."""
        if not self.pooling().unsupported:
            return {}
        folder = self.folder_with(sentence_modules.MODULES_FILE)
        patterns = (*hub.MODULE_FILES, "[0-9]_*/*")
        paths = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
        return {str(path.relative_to(folder)): path.read_bytes() for path in paths}

    def head_config(self) -> dict[str, Any]:
        """Reads `config.json` with what other files add to it, or a checkpoint's stand-in."""
        if self.prefix:
            return dict(read_state(self.prefix).get("head", {}))
        content = _read_head_config(self.config_file) if self.config_file else {}
        if (adapter := adapters.read_config(self.folder)) and (config := self.config()):
            trained_as = adapters.architecture(adapter, config.family.class_prefix)
            if trained_as and trained_as not in (content.get("architectures") or ()):
                content["architectures"] = [trained_as]
                if self.config_file != self.folder / "config.json":  # They are of another head.
                    content |= {"id2label": None, "problem_type": None}
        if is_encoder_decoder(content):
            content["architectures"] = [ENCODER_DECODER]
            settings = generation_config.read_settings(self.folder_with("config.json"), content)
            content[INPUTS] = {**(content.get(INPUTS) or {}), **settings}
        if (content.get(INPUTS) or {}).get("scope") == hub.SCOPE_FILE:
            content[INPUTS]["scope"] = files.read_json(
                self.folder_with("config.json") / hub.SCOPE_FILE
            )
        modules = self.folder_with(*hub.MODULE_FILES)
        return sentence_modules.describe(modules, content, INPUTS)


def _read_head_config(path: Path) -> dict[str, Any]:
    """Reads `config.json`, and checks the keys that describe the head."""
    content = files.read_json(path)
    kinds = {"architectures": list, "id2label": dict, "num_labels": int, "problem_type": str}
    for key, kind in {**kinds, INPUTS: dict}.items():
        if content.get(key) is not None and not isinstance(content[key], kind):
            raise UserError(f"{path}: {key} cannot be {reprlib.repr(content[key])}.")
    if not all(isinstance(name, str) for name in content.get("architectures") or ()):
        raise UserError(f"{path}: architectures must be a list of class names.")
    if not all(key.removeprefix("-").isdecimal() for key in content.get("id2label") or ()):
        raise UserError(f"{path}: the keys of id2label must be the labels' numbers.")
    if content.get("problem_type") not in _PROBLEM_TYPES:
        raise UserError(f"{path}: problem_type cannot be {content['problem_type']!r}.")
    if not 0 <= (content.get("num_labels") or 0) <= _MOST_LABELS:
        raise UserError(f"{path}: num_labels must be from 0 to {_MOST_LABELS:,}.")
    return content


def locate(given: PathName, flag: str | None, with_weights: bool = True) -> ModelSource:
    """Finds a model by a checkpoint's prefix or file, a folder, an output_dir or a Hub name."""
    where = f"--{flag}: " if flag else ""
    model = _locate(os.fspath(given), where, with_weights)
    if model.prefix or not (adapter := adapters.read_config(model.folder)):
        return model
    if with_weights and not (model.folder / adapters.WEIGHTS_FILE).exists():
        raise UserError(
            f"{where}{model.name} has no {adapters.WEIGHTS_FILE}, and pickle files are never "
            "loaded. Load the adapter with peft, and save it again."
        )
    needs_base = model.downloaded and hub.needs_base(model.name, model.folder)
    if _has_safetensors(model.folder) and not needs_base:
        return model
    where += f"{model.name} is an adapter, whose base_model_name_or_path "
    if not (name := adapters.base_name(adapter)):
        raise UserError(f"{where}is empty. State it in {adapters.CONFIG_FILE}.")
    base = _locate(name, where, with_weights)
    if base.prefix or adapters.read_config(base.folder):
        raise UserError(f"{where}{name} is not a Hugging Face model without an adapter.")
    return dataclasses.replace(model, base=base)


def _locate(name: str, where: str, with_weights: bool) -> ModelSource:
    path = files.named_path(name)
    if (path / adapters.CONFIG_FILE).exists():
        return ModelSource(name, path)
    if path.is_dir():
        return _in_folder(name, path, where, with_weights)
    prefix = files.named_path(re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(path)))
    if files.with_ending(prefix, ".index").exists():
        return ModelSource(name, prefix.parent, prefix)
    if path.is_file() and path.name == hub.WEIGHTS_FILE:
        return ModelSource(name, path.parent)
    if path.exists():
        raise UserError(f"{where}{name} is neither a TensorFlow checkpoint nor a model folder.")
    if not hub.looks_like_model_name(name):
        raise UserError(f"{where}{name} does not exist.")
    return ModelSource(name, hub.download(name, with_weights), downloaded=True)


def _in_folder(name: str, folder: Path, where: str, with_weights: bool) -> ModelSource:
    """Picks the model in a folder: its own weights, a run's `model/`, or a checkpoint."""
    checkpoints = numbered_checkpoints(folder)
    if _has_safetensors(folder) and not checkpoints:
        return ModelSource(name, folder)
    if has_current_model(folder):
        return ModelSource(str(folder / MODEL_FOLDER), folder / MODEL_FOLDER)
    readable = (prefix for prefix in reversed(checkpoints.values()) if _has_sound_state(prefix))
    prefixes = (
        list(itertools.islice(readable, 1))
        or list(checkpoints.values())[-1:]
        or [path.with_suffix("") for path in sorted(folder.glob("*.index"))]
    )
    if len(prefixes) == 1:
        return ModelSource(str(prefixes[0]), folder, prefixes[0])
    if not with_weights:
        return ModelSource(name, folder)
    if prefixes:
        raise UserError(f"{where}{folder} has several checkpoints. Name one, like {prefixes[0]}.")
    advice = ""
    if (folder / ONNX_FILE).exists():
        advice = " An ONNX export can only predict: give the model that it was made from."
    if any(folder.glob("*.bin")):
        advice = " " + hub.how_to_convert(json.dumps(str(folder), ensure_ascii=False))
    raise UserError(f"{where}{folder} has no checkpoint and no {hub.WEIGHTS_FILE}.{advice}")


def _has_sound_state(prefix: Path) -> bool:
    try:
        read_state(prefix)
    except DamagedCheckpointError as error:
        _log.warning("%s", error.shell_message)
        return False
    return True


def locate_to_predict(given: PathName, flag: str | None) -> ModelSource:
    """As `locate`, but it also takes the folder of an ONNX export, or its file."""
    path = files.named_path(given)
    folder = path.parent if path.name == ONNX_FILE else path
    return ModelSource(os.fspath(given), folder) if _has_only_onnx(folder) else locate(given, flag)


def _has_only_onnx(folder: Path) -> bool:
    if not (folder / ONNX_FILE).is_file():
        return False
    return not (_has_safetensors(folder) or any(folder.glob("*.index")))


def _has_safetensors(folder: Path) -> bool:
    return (folder / hub.WEIGHTS_FILE).exists() or (folder / hub.SHARD_INDEX_FILE).exists()


def state_file(prefix: Path) -> Path:
    """Returns the file with a run's labels, settings and progress at a checkpoint."""
    return files.with_ending(prefix, ".json")


def read_state(prefix: Path) -> dict[str, Any]:
    """Reads what a run stored beside a checkpoint. The original stores nothing."""
    path = state_file(prefix)
    if not path.exists():
        return {}
    try:
        state = files.read_json(path)
    except UserError as error:
        message = f"The checkpoint {prefix} is damaged ({error.shell_message})."
        raise DamagedCheckpointError(message) from None
    if state.get("format_version") != STATE_FORMAT_VERSION:
        raise UserError(f"{path} is from a newer bert-tf. Upgrade to read it.")
    return state


def numbered_checkpoints(folder: Path) -> dict[int, Path]:
    """Lists the `model.ckpt-STEP` prefixes by step, oldest first."""
    prefixes = (path.with_suffix("") for path in folder.glob("model.ckpt-*.index"))
    steps = {prefix.name.removeprefix("model.ckpt-"): prefix for prefix in prefixes}
    return dict(sorted((int(step), prefix) for step, prefix in steps.items() if step.isdecimal()))


def earlier_run(output_dir: Path) -> ModelSource | None:
    """Finds the best or else the newest weights that training left in `output_dir`."""
    if numbered_checkpoints(output_dir) or _has_safetensors(output_dir / MODEL_FOLDER):
        return _in_folder(str(output_dir), output_dir, "--output_dir: ", with_weights=True)
    return None


def weights_to_use(init: ModelSource | None, output_dir: Path) -> ModelSource | None:
    """Picks the weights to evaluate: the run's own, unless `init` names another of its own."""
    return init if init and lies_in(init, output_dir) else earlier_run(output_dir) or init


def finished_model_step(output_dir: Path) -> int | None:
    """Returns the step that `model/` was saved at, if it is there."""
    if not _has_safetensors(output_dir / MODEL_FOLDER):
        return None
    return int(files.read_json(output_dir / MODEL_FOLDER / "config.json").get("global_step", 0))


def has_current_model(output_dir: Path) -> bool:
    """Tells whether `model/` is a run's result. An interrupted one has newer checkpoints."""
    step = finished_model_step(output_dir)
    return step is not None and (
        step >= max(numbered_checkpoints(output_dir), default=0)
        or BEST_OF_RUN in files.read_json(output_dir / MODEL_FOLDER / "config.json")
    )


def lies_in(model: ModelSource, output_dir: Path) -> bool:
    """Tells whether a model is one of the run's own checkpoints, or its finished model."""
    if model.prefix:
        own = {prefix.resolve() for prefix in numbered_checkpoints(output_dir).values()}
        return model.prefix.resolve() in own
    return model.folder.resolve() == (output_dir / MODEL_FOLDER).resolve()
