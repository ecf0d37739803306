"""A model's tokenizer on disk: `vocab.txt` and the casing in `tokenizer_config.json`."""

import dataclasses
from pathlib import Path
from typing import Any

from bert_tf.checkpoints import hub, source
from bert_tf.errors import UserError
from bert_tf.io import files
from bert_tf.logs import get_logger
from bert_tf.options import Options, PathName, option
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Vocabulary

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class Casing:
    """None stands for a setting that nobody has stated."""

    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    normalize_nfc: bool | None = None


def nfc_option() -> Any:
    return option(
        None,
        "Compose letters that are written in parts (Unicode NFC) before tokenizing. By default as "
        "the model or the vocabulary has it, or else false.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class CasingOptions(Options):
    do_lower_case: bool | None = option(
        None, "Lower-case the text. By default as the model or the vocabulary has it."
    )
    strip_accents: bool | None = option(
        None, "Remove accents. By default they are removed when the text is lower-cased."
    )
    normalize_nfc: bool | None = nfc_option()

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
        raise UserError(f"--vocab_file: {name} has no vocab.txt.")
    return found


def casing_file(vocab_file: Path) -> Path:
    """A folder's `tokenizer_config.json` speaks for its own vocabulary only."""
    if vocab_file.name in hub.VOCAB_FILES:
        return vocab_file.with_name(source.TOKENIZER_CONFIG_FILE)
    return vocab_file.with_name(f"{vocab_file.stem}.{source.TOKENIZER_CONFIG_FILE}")


def stored_casing(vocab_file: Path) -> Casing:
    path = casing_file(vocab_file)
    content = files.read_json(path) if path.exists() else {}
    if content.get("tokenize_chinese_chars") is False:
        raise UserError(f"{path}: tokenize_chinese_chars false is not supported.")
    return Casing(
        content.get("do_lower_case"), content.get("strip_accents"), content.get("normalize_nfc")
    )


def load_tokenizer(vocab_file: Path, asked: Casing, stored: Casing | None = None) -> Tokenizer:
    """Casing comes from the user, else from what was stored, else from the vocabulary."""
    vocabulary = Vocabulary.from_file(vocab_file)
    stored = stored or stored_casing(vocab_file)
    if asked.do_lower_case and vocabulary.is_cased and not stored.do_lower_case:
        raise UserError(
            f"--do_lower_case=true, but {vocab_file} is a cased vocabulary. "
            "Leave it out, or use an uncased model."
        )
    lower = stored.do_lower_case if asked.do_lower_case is None else asked.do_lower_case
    strip = asked.strip_accents
    if strip is None and stored.do_lower_case in (None, lower):
        strip = stored.strip_accents
    nfc = stored.normalize_nfc if asked.normalize_nfc is None else asked.normalize_nfc
    tokenizer = Tokenizer(vocabulary, lower, strip, bool(nfc))
    if not tokenizer.do_lower_case and not vocabulary.is_cased:
        _log.warning(
            "%s has no capitals. If your text has any, give --do_lower_case=true, or their words "
            "become [UNK].",
            vocab_file,
        )
    _log.info(
        "Vocabulary of %d tokens; do_lower_case %s, strip_accents %s%s.",
        len(vocabulary),
        tokenizer.do_lower_case,
        tokenizer.strip_accents,
        ", normalize_nfc True" if nfc else "",
    )
    return tokenizer


def save_tokenizer(tokenizer: Tokenizer, vocab_file: Path, max_length: int | None = None) -> None:
    content: dict[str, object] = {
        "do_lower_case": tokenizer.do_lower_case,
        "strip_accents": tokenizer.strip_accents,
        "normalize_nfc": tokenizer.normalize_nfc,
        "tokenizer_class": "BertTokenizer",
    }
    if max_length:
        content["model_max_length"] = max_length
    files.write_json(casing_file(vocab_file), content)
    tokenizer.vocabulary.save(vocab_file)
