"""Finds the config and the tokenizer of a stored model, and checks that they belong together."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bert_tf.base import decoding, files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, PathName, option
from bert_tf.checkpoints import source
from bert_tf.checkpoints.source import ModelSource
from bert_tf.families.config import BertConfig
from bert_tf.tokenization import tokenizer_files
from bert_tf.tokenization.tokenizer_files import Casing
from bert_tf.tokenization.wordpiece import Tokenizer

_log = get_logger(__name__)

_MOST_ADDED_TOKENS = 20_000
_VOCAB_PADDING = 128  # Published tables of embeddings are rounded up by less than this.


def nfc_option() -> Any:
    return option(
        None,
        "Compose letters that are written in parts (Unicode NFC) before tokenizing. By default as "
        "the model or the vocabulary has it, or else false.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenizerOptions(Options):
    """How text is normalized, and which words are added to the vocabulary."""

    do_lower_case: bool | None = option(
        None, "Lower-case the text. By default as the model or the vocabulary has it."
    )
    strip_accents: bool | None = option(
        None, "Remove accents. By default they are removed when the text is lower-cased."
    )
    normalize_nfc: bool | None = nfc_option()
    add_tokens: PathName | Sequence[PathName] | None = option(
        None,
        "Words that each become one token: joined by commas, or in a .txt file with one a line.",
    )

    @property
    def casing(self) -> Casing:
        return Casing(self.do_lower_case, self.strip_accents, self.normalize_nfc)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelFileOptions(Options):
    """Stand-ins for the files that a stored model lacks."""

    bert_config_file: PathName | None = option(
        None, "The model's config, for a checkpoint that comes without one."
    )
    vocab_file: PathName | None = option(
        None, "The model's vocabulary, for a checkpoint that comes without one."
    )
    do_lower_case: bool | None = option(
        None, "Lower-case the text. By default as the model has it."
    )
    normalize_nfc: bool | None = nfc_option()


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    """All that is stored of a model but its weights. `settings` are for its task."""

    source: ModelSource
    config: BertConfig
    tokenizer: Tokenizer
    settings: Mapping[str, Any]


def find_model(name: PathName, flag: str | None, options: ModelFileOptions) -> ModelFiles:
    """Finds a model to predict with. `flag` is the option that gave the name, if one did."""
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise UserError(f"A model is given by its name or folder, not as {name!r}.")
    model = source.locate_to_predict(name, flag)
    if model.prefix:
        _check_run_folder(model.prefix, named_as_folder=files.named_path(name).is_dir())
    config_file = options.bert_config_file or model.config_file
    if config_file is None:
        raise UserError(f"{model.name} has no config. Restore it, or give --bert_config_file.")
    config = BertConfig.from_file(config_file)
    tokenizer = _find_tokenizer(model, config, options)
    settings = model.task_settings()
    is_embedder = model.head_config().get("finetuning_task") == "embeddings"
    if is_embedder and settings.get("long_text") == "truncate":
        del settings["long_text"]  # How an early run_embedding trained. Nobody chose it for search.
    return ModelFiles(model, config, tokenizer, settings)


def _check_run_folder(prefix: Path, named_as_folder: bool) -> None:
    """Refuses to fall back on another checkpoint, or on labels by number: answers would change."""
    run, state = prefix.parent, source.state_file(prefix)
    finished = run / source.MODEL_FOLDER
    if named_as_folder and finished.is_dir() and source.finished_model_step(run) is None:
        raise UserError(f"{finished} has no weights. Restore them, or name {prefix}.")
    if (run / "run.flags").exists() and not state.exists():
        raise UserError(f"{state} is missing. It has the labels and settings: restore it.")


def _find_tokenizer(model: ModelSource, config: BertConfig, options: ModelFileOptions) -> Tokenizer:
    head = model.head_config()
    is_ours = bool({"global_step", source.VOCAB_TOKENS} & head.keys() or (model.prefix and head))
    path = find_vocab_file(options.vocab_file) if options.vocab_file else model.vocab_file
    if path is None:
        raise UserError(
            f"{model.name} has no vocab.txt or tokenizer.json. Restore it, or give --vocab_file."
        )
    beside = model.folder / tokenizer_files.VOCAB_FILE
    casing_file = tokenizer_files.casing_file(beside)
    if is_ours and beside.exists() and options.do_lower_case is None and not casing_file.exists():
        raise UserError(f"{casing_file} is missing. Restore it, or give --do_lower_case.")
    stored = tokenizer_files.stored_casing(model.vocab_file) if model.vocab_file else None
    asked = Casing(options.do_lower_case, normalize_nfc=options.normalize_nfc)
    tokenizer = tokenizer_files.load_tokenizer(path, asked, stored)

    tokens, expected = len(tokenizer.vocabulary), head.get(source.VOCAB_TOKENS, config.vocab_size)
    is_trusted = is_ours or model.downloaded
    least = head.get(source.VOCAB_TOKENS, 0 if is_trusted else config.vocab_size - _VOCAB_PADDING)
    if tokens > config.vocab_size or (tokens < least and not options.vocab_file):
        raise UserError(
            f"{path} has {tokens:,} tokens, but the model has {expected:,}. Give the --vocab_file "
            "that belongs to it, even if that is this one."
        )
    if tokens < expected - _VOCAB_PADDING * model.downloaded:
        _log.warning(
            "%s has %d tokens, and the model room for %d.", path, tokens, config.vocab_size
        )
    return tokenizer


def find_vocab_file(name: PathName) -> Path:
    """Resolves `--vocab_file`, which is a file or anything that names a model."""
    path = files.named_path(name)
    if path.is_file():
        return path
    found = source.locate(name, "vocab_file", with_weights=False).vocab_file
    if found is None:
        raise UserError(f"--vocab_file: {name} has no vocab.txt and no tokenizer.json.")
    return found


def tokens_to_add(given: PathName | Sequence[PathName] | None) -> list[str]:
    """Lists the distinct words of `--add_tokens`."""
    if given is None or isinstance(given, list | tuple):
        words = list(map(str, given or ()))
    elif not isinstance(given, str) or given.lower().endswith(".txt"):
        path = files.match_files(str(given), "add_tokens")[0]
        words = [line for _, line in decoding.read_lines(path)]
    else:
        words = files.split_commas(given)
    words = list(dict.fromkeys(filter(None, map(str.strip, words))))
    if given and not words:
        raise UserError("--add_tokens names no token.")
    if len(words) > _MOST_ADDED_TOKENS:
        raise UserError(
            f"--add_tokens takes at most {_MOST_ADDED_TOKENS:,}. For more, use train_vocab."
        )
    return words


def with_added_tokens(
    tokenizer: Tokenizer, given: PathName | Sequence[PathName] | None
) -> Tokenizer:
    """Returns the tokenizer with a token for each word of `--add_tokens`."""
    if not (words := tokens_to_add(given)):
        return tokenizer
    grown = tokenizer.with_tokens(words)
    count = len(grown.vocabulary.added) - len(tokenizer.vocabulary.added)
    _log.info("Added %d token(s); %d already had one.", count, len(words) - count)
    return grown
