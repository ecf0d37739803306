"""Opens a trained model. Whatever can be refused without TensorFlow is refused first."""

import dataclasses
import logging
import numbers
import os
from typing import TYPE_CHECKING, Any, Literal

from bert_tf import environment, files
from bert_tf.checkpoints import source, tokenizer_files
from bert_tf.checkpoints.source import ModelSource
from bert_tf.config import BertConfig
from bert_tf.errors import UserError
from bert_tf.inputs.text_windows import LONG_TEXT_CHOICES
from bert_tf.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from bert_tf.inference.model import LoadedModel

_log = logging.getLogger(__name__)

PRECISIONS = ("float32", "bfloat16")
SHORTEST_SEQUENCE = 8
# Published tables of embeddings are rounded up by less than this.
_VOCAB_PADDING = 128
_INPUT_OPTIONS = (
    "max_seq_length",
    "long_text",
    "version_2_with_negative",
    "null_score_diff_threshold",
    "max_answer_length",
)


@dataclasses.dataclass(frozen=True)
class OpenOptions:
    max_seq_length: int | None = None
    long_text: str | None = None
    version_2_with_negative: bool | None = None
    null_score_diff_threshold: float | None = None
    max_answer_length: int | None = None
    precision: str = "float32"
    bert_config_file: str | None = None
    vocab_file: str | None = None
    do_lower_case: bool | None = None


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    """All but the weights. `inputs` says how texts become sequences."""

    source: ModelSource
    config: BertConfig
    tokenizer: Tokenizer
    inputs: dict[str, Any]
    precision: str


def load(
    name_or_folder: str | os.PathLike[str],
    *,
    max_seq_length: int | None = None,
    long_text: Literal["truncate", "head_tail", "windows"] | None = None,
    version_2_with_negative: bool | None = None,
    null_score_diff_threshold: float | None = None,
    max_answer_length: int | None = None,
    precision: Literal["float32", "bfloat16"] = "float32",
    bert_config_file: str | os.PathLike[str] | None = None,
    vocab_file: str | os.PathLike[str] | None = None,
    do_lower_case: bool | None = None,
) -> "LoadedModel":
    """Loads an output_dir, a Google checkpoint, or a Hugging Face folder or model name.

    The first five options are as in training, unless given. The last three are for a checkpoint
    that comes without those files.
    """
    options = OpenOptions(
        *(max_seq_length, long_text, version_2_with_negative, null_score_diff_threshold),
        max_answer_length=max_answer_length,
        precision=precision,
        bert_config_file=os.fspath(bert_config_file or "") or None,
        vocab_file=os.fspath(vocab_file or "") or None,
        do_lower_case=do_lower_case,
    )
    found = find_files(os.fspath(name_or_folder), None, options)
    environment.prefer_fast_kernels()
    from bert_tf.inference.model import LoadedModel
    from bert_tf.inference.trained import build

    return LoadedModel(build(found))


def find_files(name: str, flag: str | None, options: OpenOptions) -> ModelFiles:
    """`flag` gave the name. Without one, messages speak of arguments."""
    dashes = "--" * bool(flag)
    for option, choices in (("long_text", (None, *LONG_TEXT_CHOICES)), ("precision", PRECISIONS)):
        if (value := getattr(options, option)) not in choices:
            raise UserError(
                f"{option} is one of {', '.join(filter(None, choices))}, not {value!r}."
            )
    longest = options.max_answer_length
    if longest is not None and not (isinstance(longest, numbers.Integral) and longest > 0):
        raise UserError(f"max_answer_length is {longest!r}. Give a number of tokens, from 1.")
    if not name:
        raise UserError("The model's name is empty.")
    model = source.locate(name, flag)
    _check_run_folder(model, named_as_folder=files.named_path(name).is_dir())
    config_file = options.bert_config_file or model.config_file
    if config_file is None:
        raise UserError(
            f"{model.name} has no config. Restore it, or give {dashes}bert_config_file."
        )
    config = BertConfig.from_file(config_file)
    tokenizer = _find_tokenizer(model, config, options, dashes)

    inputs = {"long_text": "truncate", **model.head_config().get(source.INPUTS, {})}
    for option in _INPUT_OPTIONS:
        if (value := getattr(options, option)) is not None:
            inputs[option] = value
    positions = config.max_position_embeddings
    length = inputs.setdefault("max_seq_length", positions)
    if options.max_seq_length is not None and length not in range(SHORTEST_SEQUENCE, positions + 1):
        raise UserError(
            f"{dashes}max_seq_length is {length!r}, but this model takes {SHORTEST_SEQUENCE} to "
            f"{positions} tokens."
        )
    inputs["max_seq_length"] = int(length)
    return ModelFiles(model, config, tokenizer, inputs, options.precision)


def _check_run_folder(model: ModelSource, named_as_folder: bool) -> None:
    """Falling back on another checkpoint, or on labels by number, would give other answers."""
    if model.prefix is None:
        return
    finished = model.folder / source.MODEL_FOLDER
    if named_as_folder and finished.is_dir() and source.finished_model_step(model.folder) is None:
        raise UserError(f"{finished} has no weights. Restore them, or name {model.prefix}.")
    if (model.folder / "run.flags").exists() and not (
        state := source.state_file(model.prefix)
    ).exists():
        raise UserError(f"{state} is missing. It has the labels and settings: restore it.")


def _find_tokenizer(
    model: ModelSource, config: BertConfig, options: OpenOptions, dashes: str
) -> Tokenizer:
    head, path = model.head_config(), model.vocab_file
    is_ours = bool({"global_step", source.VOCAB_TOKENS} & head.keys() or (model.prefix and head))
    if options.vocab_file:
        path = tokenizer_files.find_vocab_file(options.vocab_file)
    if path is None:
        raise UserError(f"{model.name} has no vocab.txt. Restore it, or give {dashes}vocab_file.")
    beside = model.folder / "vocab.txt"
    casing_file = tokenizer_files.casing_file(beside)
    if is_ours and beside.exists() and options.do_lower_case is None and not casing_file.exists():
        raise UserError(f"{casing_file} is missing. Restore it, or give {dashes}do_lower_case.")
    stored = tokenizer_files.stored_casing(model.vocab_file) if model.vocab_file else None
    asked = tokenizer_files.Casing(options.do_lower_case)
    tokenizer = tokenizer_files.load_tokenizer(path, asked, stored)

    tokens = len(tokenizer.vocabulary)
    trusted = is_ours or model.downloaded
    least = head.get(source.VOCAB_TOKENS, 0 if trusted else config.vocab_size - _VOCAB_PADDING)
    if tokens > config.vocab_size or (tokens < least and not options.vocab_file):
        raise UserError(
            f"{path} has {tokens:,} tokens, but the model has "
            f"{head.get(source.VOCAB_TOKENS, config.vocab_size):,}. Give the {dashes}vocab_file "
            "that belongs to it, even if that is this one."
        )
    if tokens < head.get(source.VOCAB_TOKENS, config.vocab_size):
        _log.warning(
            "%s has %d tokens, and the model room for %d.", path, tokens, config.vocab_size
        )
    return tokenizer
