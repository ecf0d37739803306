"""JOINED: say what this file does."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bert_tf.base import decoding, files
from bert_tf.base.errors import UserError
from bert_tf.base.options import Options, PathName, option
from bert_tf.checkpoints import source
from bert_tf.tokenization.tokenizer_files import Casing, _log
from bert_tf.tokenization.wordpiece import Tokenizer

_MOST_ADDED_TOKENS = 20_000


def nfc_option() -> Any:
    return option(
        None,
        "Compose letters that are written in parts (Unicode NFC) before tokenizing. By default as "
        "the model or the vocabulary has it, or else false.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenizerOptions(Options):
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


def find_vocab_file(name: PathName) -> Path:
    """`--vocab_file` is a file, or anything that names a model."""
    path = files.named_path(name)
    if path.is_file():
        return path
    found = source.locate(name, "vocab_file", with_weights=False).vocab_file
    if found is None:
        raise UserError(f"--vocab_file: {name} has no vocab.txt and no tokenizer.json.")
    return found


def tokens_to_add(given: PathName | Sequence[PathName] | None) -> list[str]:
    if given is None or isinstance(given, list | tuple):
        words = list(map(str, given or ()))
    elif not isinstance(given, str) or given.lower().endswith(".txt"):
        path = files.match_files(str(given), "add_tokens")[0]
        words = [line for _, line in decoding.read_lines(path, None)]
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
    if not (words := tokens_to_add(given)):
        return tokenizer
    grown = tokenizer.with_tokens(words)
    count = len(grown.vocabulary.added) - len(tokenizer.vocabulary.added)
    _log.info("Added %d token(s); %d already had one.", count, len(words) - count)
    return grown
