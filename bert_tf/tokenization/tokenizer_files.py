"""The settings in Hugging Face's tokenizer files, and which of them we follow."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bert_tf.base import files
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.base.settings import KnownKeys
from bert_tf.families.config import FAMILIES, is_ours, may_have_stray_keys
from bert_tf.tokenization import spacing
from bert_tf.tokenization.library_tokenizer import LibraryTokenizer
from bert_tf.tokenization.spacing import library_decoder
from bert_tf.tokenization.vocabulary import SPECIAL_TOKENS, AddedToken, Template, Vocabulary
from bert_tf.tokenization.wordpiece import LONGEST_WORD, Tokenizer

Json = Mapping[str, Any]

_FORMAT = "bert_tf_format_version"
_KEYS = KnownKeys(
    honoured=f"""tokenizer_class do_lower_case strip_accents normalize_nfc never_split *_token
    *_special_tokens added_tokens_decoder add_prefix_space model_max_length max_len
    model_input_names truncation_side {_FORMAT}""",
    # They concern paths, padding, decoding, offsets or one past call, or tokenizer.json has them.
    harmless="""_* *_file name_or_path init_inputs is_local local_files_only files_loaded backend
    from_slow use_fast verbose revision cache_dir use_auth_token trust_remote_code processor_class
    chat_template padding* pad_to_multiple_of pad_token_type_id max_length stride truncation
    truncation_strategy return_* clean_up_tokenization_spaces* errors trim_offsets legacy
    keep_accents remove_space sp_model_kwargs unk_id do_basic_tokenize tokenize_chinese_chars""",
    fixed={"auto_map": None, "split_special_tokens": False},
)
_WORDPIECE_KEYS = dataclasses.replace(
    _KEYS,
    fixed={
        **_KEYS.fixed,
        **{f"{role}_token": f"[{role.upper()}]" for role in ("cls", "sep", "unk", "mask")},
        "do_basic_tokenize": True,
        "tokenize_chinese_chars": True,
    },
)
SPECIAL_KEYS = KnownKeys(honoured="*_token *_special_tokens")
# The tokenizers library runs all of this file, but for how it pads and where it cuts.
DEFINITION_KEYS = KnownKeys(
    honoured="added_tokens normalizer pre_tokenizer model post_processor decoder truncation",
    harmless="version padding",
)

# transformers' classes that tokenizer.json alone defines, and those that give no segment ids.
_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
_WITHOUT_SEGMENTS = (*_GENERIC_CLASSES, "DistilBertTokenizer")
_WORDPIECE_CLASSES = (
    *(f"{name}Tokenizer" for name in ("Bert", "DistilBert", "Electra", "MobileBert", "ConvBert")),
    *("BertTokenizerLegacy", *_GENERIC_CLASSES),
)


def class_of(settings: Json) -> str:
    return str(settings.get("tokenizer_class") or "BertTokenizer").removesuffix("Fast")


def is_generic(settings: Json) -> bool:
    return class_of(settings) in _GENERIC_CLASSES


def checked(stated: Json, definition: Json, path: Path, is_wordpiece: bool) -> dict[str, Any]:
    """The settings that apply, with those that a class or `tokenizer.json` implies spelt out.

    `stated` is the content of `tokenizer_config.json`, which lies at `path`.
    """
    beside = path.with_name("config.json")
    config = files.read_json(beside) if beside.exists() else {}
    if is_wordpiece and class_of(stated) not in _WORDPIECE_CLASSES:
        raise UserError(
            f"{path}: {stated['tokenizer_class']} is not supported, and BERT's own tokenizer would "
            "give other ids. Use a model with WordPiece, or one whose tokenizer.json defines its "
            "tokenizer."
        )
    is_stored_here = is_ours(config) or path.with_name("run.flags").exists()
    if is_stored_here and not is_wordpiece and _FORMAT not in stated:
        # Early releases copied every setting, and trained the model without following these.
        unread = {"model_input_names", "truncation_side", *_KEYS.fixed}
        return {k: v for k, v in _KEYS.without_strays(stated).items() if k not in unread}

    keys = _WORDPIECE_KEYS if is_wordpiece else _KEYS
    plain = {key: _content(key, value) for key, value in stated.items() if value is not None}
    allowed = keys.check(keys.without_strays(plain) if may_have_stray_keys(config) else plain, path)
    settings = {key: stated[key] for key in allowed}
    if direction := (definition.get("truncation") or {}).get("direction"):
        settings.setdefault("truncation_side", direction.lower())
    if settings.get("truncation_side", "right") not in ("left", "right"):
        raise UserError(f"{path}: truncation_side must be left or right.")
    if not FAMILIES.get(config.get("model_type", ""), FAMILIES["bert"]).has_segments:
        settings.pop("model_input_names", None)  # Its tokenizer may serve a model that has them.
    elif class_of(settings) in _WITHOUT_SEGMENTS:
        settings.setdefault("model_input_names", ["input_ids", "attention_mask"])
    if not is_stored_here and not is_generic(settings) and "add_prefix_space" in settings:
        _set_prefix_space(definition.get("pre_tokenizer") or {}, settings["add_prefix_space"])
    return settings


def _content(key: str, value: Any) -> Any:
    """A special token is its text, or an object that has it."""
    return value.get("content") if key.endswith("_token") and isinstance(value, dict) else value


def _set_prefix_space(pre_tokenizer: Any, wanted: bool) -> None:
    """In transformers this setting overrules `tokenizer.json`."""
    for step in pre_tokenizer.get("pretokenizers", [pre_tokenizer]):
        if step.get("type") == "ByteLevel":
            step["add_prefix_space"] = wanted
        elif step.get("type") == "Metaspace" and not wanted:
            step |= {"add_prefix_space": False, "prepend_scheme": "never"}


def of_template(template: Template) -> dict[str, Any]:
    """The settings that give a saved tokenizer this template."""
    segments = ["token_type_ids"] if template.second_segment_id else []
    return {
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        "truncation_side": template.truncation_side,
        _FORMAT: 1,
    }


# JOINED: What Hugging Face's files say of a WordPiece tokenizer, and ours as a `tokenizer.json`.

_NFC = {"type": "NFC"}


def bert_normalizer(definition: Json) -> Json | None:
    """The normalizer of a `tokenizer.json` that does what ours does, or None for any other."""
    model, normalizer = definition.get("model") or {}, definition.get("normalizer") or {}
    steps = normalizer.get("normalizers", [normalizer])
    steps = steps[1:] if steps[:1] == [_NFC] else steps
    is_ours = (
        model.get("continuing_subword_prefix") == "##"
        and "merges" not in model
        and model.get("unk_token", "[UNK]") == "[UNK]"
        and (definition.get("pre_tokenizer") or {}).get("type") == "BertPreTokenizer"
        and [step.get("type") for step in steps] == ["BertNormalizer"]
        and steps[0].get("handle_chinese_chars", True)
        and steps[0].get("clean_text", True)
    )
    return steps[0] if is_ours else None


def composes(definition: Json) -> bool:
    """Whether a `tokenizer.json` applies NFC first."""
    return _NFC in (definition.get("normalizer") or {}).get("normalizers", ())


def has_bert_template(definition: Json) -> bool:
    """Whether a `tokenizer.json` makes [CLS] A [SEP] B [SEP], with B in the second segment."""
    processor = definition.get("post_processor") or {}
    if processor.get("type") == "BertProcessing":
        return bool(processor["cls"][0] == "[CLS]" and processor["sep"][0] == "[SEP]")
    pair = [(each["id"], each["type_id"]) for p in processor.get("pair", ()) for each in p.values()]
    return pair == [("[CLS]", 0), ("A", 0), ("[SEP]", 0), ("B", 1), ("[SEP]", 1)]


def _with_stated_tokens(
    vocabulary: Vocabulary, settings: Json, definition: Json, listed: Json, folder: Path
) -> Vocabulary:
    """`listed` is `added_tokens.json`. As in transformers, the first file that has any counts."""
    decoder = settings.get("added_tokens_decoder") or {}
    special = list(_declared_special(settings, vocabulary))
    entries = (
        [{**entry, "id": int(number)} for number, entry in decoder.items()]
        or definition.get("added_tokens")
        or [{"content": t, "id": n, "special": t in special} for t, n in listed.items()]
    )
    added = {entry["content"]: _added_token(entry) for entry in entries}
    for token in dict.fromkeys(special):
        if token not in added:
            next_id = max([len(vocabulary) - 1, *(each.id for each in added.values())]) + 1
            added[token] = AddedToken(token, vocabulary.ids.get(token, next_id), False, False, True)
    for token in settings.get("never_split") or ():
        if token not in vocabulary.ids:
            raise UserError(f"{folder}: never_split has {token!r}, which is not in the vocabulary.")
        added.setdefault(token, AddedToken(token, vocabulary.ids[token], False, True))

    # As in the original, the five usual ones are not looked for in a text.
    tokens = [token for token in added.values() if token.content not in SPECIAL_TOKENS]
    if not tokens:
        return vocabulary
    grown = Vocabulary(vocabulary.lines, tokens)
    if wrong := [t.content for t in tokens if grown.tokens[t.id : t.id + 1] != (t.content,)]:
        raise UserError(
            f"{folder}: the ids of the added tokens {name_some(wrong)} do not fit a vocabulary of "
            f"{len(vocabulary):,}. Restore the files that belong together."
        )
    return grown


def _declared_special(settings: Json, vocabulary: Vocabulary) -> Iterator[str]:
    """One with a role of its own, such as `bos_token`, counts if the vocabulary has it."""
    for key, stated in settings.items():
        if key.endswith("_special_tokens") and isinstance(stated, dict | list):
            yield from map(_text_of, stated.values() if isinstance(stated, dict) else stated)
        elif key.endswith("_token") and _text_of(stated) in vocabulary.ids:
            yield _text_of(stated)


def _text_of(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def _added_token(entry: Json) -> AddedToken:
    special = bool(entry.get("special"))
    normalized, single_word = entry.get("normalized", not special), entry.get("single_word", False)
    return AddedToken(str(entry["content"]), int(entry["id"]), normalized, single_word, special)


def added_entries(vocabulary: Vocabulary) -> list[dict[str, Any]]:
    usual = [
        AddedToken(token, vocabulary.ids[token], normalized=False, special=True)
        for token in SPECIAL_TOKENS
        if token in vocabulary.ids
    ]
    tokens = sorted([*usual, *vocabulary.added], key=lambda token: token.id)
    return [{**token._asdict(), "lstrip": False, "rstrip": False} for token in tokens]


def definition_of(tokenizer: Tokenizer) -> dict[str, Any]:
    vocabulary = tokenizer.vocabulary
    normalizer: dict[str, Any] = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": True,
        "strip_accents": tokenizer.strip_accents,
        "lowercase": tokenizer.do_lower_case,
    }
    if tokenizer.normalize_nfc:
        normalizer = {"type": "Sequence", "normalizers": [_NFC, normalizer]}
    return {
        "version": "1.0",
        "added_tokens": added_entries(vocabulary),
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "sep": ["[SEP]", vocabulary.sep_id],
            "cls": ["[CLS]", vocabulary.cls_id],
        },
        "decoder": library_decoder(vocabulary),
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": LONGEST_WORD,
            "vocab": {line: number for number, line in enumerate(vocabulary.lines)},
        },
    }


# JOINED: A model's tokenizer on disk: `vocab.txt` or `tokenizer.json`, and
# `tokenizer_config.json`.

_log = get_logger(__name__)
VOCAB_FILES = ("vocab.txt", "tokenizer.json")  # transformers 5 writes only the second.

VOCAB_FILE, DEFINITION_FILE = VOCAB_FILES
_SPECIAL_FILE = "special_tokens_map.json"


@dataclasses.dataclass(frozen=True)
class Casing:
    """None stands for a setting that nobody has stated."""

    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    normalize_nfc: bool | None = None


def casing_file(vocab_file: Path) -> Path:
    """A folder's `tokenizer_config.json` speaks for its own vocabulary only."""
    if vocab_file.name in VOCAB_FILES:
        return vocab_file.with_name(TOKENIZER_CONFIG_FILE)
    return vocab_file.with_name(f"{vocab_file.stem}.{TOKENIZER_CONFIG_FILE}")


def _read_beside(vocab_file: Path, name: str) -> dict[str, Any]:
    """Another file of the tokenizer. It is empty if there is none."""
    path = vocab_file.with_name(name)
    return files.read_json(path) if vocab_file.name in VOCAB_FILES and path.exists() else {}


def _read_settings(vocab_file: Path) -> dict[str, Any]:
    path = casing_file(vocab_file)
    special = _read_beside(vocab_file, _SPECIAL_FILE)
    settings = SPECIAL_KEYS.check(special, vocab_file.with_name(_SPECIAL_FILE))
    if kind := _read_beside(vocab_file, "config.json").get("tokenizer_class"):
        settings["tokenizer_class"] = kind
    return settings | (files.read_json(path) if path.exists() else {})


def stored_casing(vocab_file: Path) -> Casing:
    content = _read_settings(vocab_file)
    is_silent = vocab_file.name == DEFINITION_FILE and "do_lower_case" not in content
    if is_silent or is_generic(content):
        definition = _read_beside(vocab_file, DEFINITION_FILE)
        if normalizer := bert_normalizer(definition):
            nfc = composes(definition) or content.get("normalize_nfc")
            return Casing(normalizer.get("lowercase"), normalizer.get("strip_accents"), nfc)
    return Casing(
        content.get("do_lower_case"), content.get("strip_accents"), content.get("normalize_nfc")
    )


def read_vocabulary(vocab_file: Path) -> Vocabulary:
    """With its added tokens."""
    found = _read(vocab_file)
    return found.vocabulary if isinstance(found, LibraryTokenizer) else found


def read_like(tokenizer: Tokenizer, vocab_file: Path) -> Tokenizer:
    """Another vocabulary, with this tokenizer's casing."""
    found = _read(vocab_file)
    if isinstance(found, LibraryTokenizer):
        return found
    return Tokenizer(
        found, tokenizer.do_lower_case, tokenizer.strip_accents, tokenizer.normalize_nfc
    )


def _read(vocab_file: Path) -> Vocabulary | LibraryTokenizer:
    try:
        return _read_as_stated(vocab_file)
    except UserError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"The tokenizer's files in {vocab_file.parent} are malformed ({error!r})."
        ) from None


def _read_as_stated(vocab_file: Path) -> Vocabulary | LibraryTokenizer:
    stated, definition = _read_settings(vocab_file), _read_beside(vocab_file, DEFINITION_FILE)
    path = vocab_file.with_name(DEFINITION_FILE)
    definition = DEFINITION_KEYS.check(definition, path)
    vocabulary = None if vocab_file.name == DEFINITION_FILE else Vocabulary.from_file(vocab_file)
    pieces = (definition.get("model") or {}).get("vocab") or {}
    if vocabulary and len(pieces) not in (len(vocabulary.ids), len(set(vocabulary.lines))):
        definition = {}  # It belongs to another vocabulary.
    is_wordpiece = _is_wordpiece(definition, stated) if definition else vocabulary is not None
    settings = checked(stated, definition, casing_file(vocab_file), is_wordpiece)
    if not is_wordpiece:
        try:
            return LibraryTokenizer(json.dumps(definition), settings)
        except UserError as error:
            raise UserError(f"{path} cannot be used: {error.shell_message}.") from None
    vocabulary = _with_stated_tokens(
        vocabulary or Vocabulary.from_file(vocab_file),
        settings,
        definition,
        _read_beside(vocab_file, "added_tokens.json"),
        vocab_file.parent,
    )
    vocabulary.template = vocabulary.template.as_stated(settings)
    return vocabulary


def _is_wordpiece(definition: dict[str, Any], settings: dict[str, Any]) -> bool:
    """Whether our own tokenizer does what this `tokenizer.json` says."""
    if definition.keys() == {"model"} and "[CLS]" in definition["model"].get("vocab", ()):
        return True
    if is_generic(settings) and not has_bert_template(definition):
        return False
    return bert_normalizer(definition) is not None


def load_tokenizer(vocab_file: Path, asked: Casing, stored: Casing | None = None) -> Tokenizer:
    found = _read(vocab_file)
    if isinstance(found, Vocabulary):
        return _with_casing(found, vocab_file, asked, stored)
    for name, value in vars(asked).items():
        if value not in (None, getattr(found, name)):
            raise UserError(
                f"--{name} is for WordPiece, but {vocab_file.with_name(DEFINITION_FILE)} "
                "normalizes text in its own way. Leave it out."
            )
    _log.info("Vocabulary of %d tokens, from %s.", len(found.vocabulary), DEFINITION_FILE)
    return found


def _with_casing(
    vocabulary: Vocabulary, vocab_file: Path, asked: Casing, stored: Casing | None
) -> Tokenizer:
    """Casing comes from the user, else from what was stored, else from the vocabulary."""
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


def save_tokenizer(tokenizer: Tokenizer, folder: Path, max_length: int | None = None) -> Path:
    """Writes all its files, and returns the one to give as `--vocab_file`."""
    length = {"model_max_length": max_length} if max_length else {}
    if isinstance(tokenizer, LibraryTokenizer):
        template = of_template(tokenizer.vocabulary.template)
        settings = {**tokenizer.settings, **template, **length}
        settings.pop("added_tokens_decoder", None)  # tokenizer.json has them, and any new ones.
        files.write_json(folder / TOKENIZER_CONFIG_FILE, settings)
        files.write_text(folder / DEFINITION_FILE, tokenizer.definition)
        (folder / VOCAB_FILE).unlink(missing_ok=True)
        return folder / DEFINITION_FILE
    definition = json.dumps(definition_of(tokenizer), ensure_ascii=False)
    files.write_text(folder / DEFINITION_FILE, definition)
    save_wordpiece(tokenizer, folder / VOCAB_FILE, **length)
    return folder / VOCAB_FILE


def save_wordpiece(tokenizer: Tokenizer, vocab_file: Path, **other_settings: object) -> None:
    settings = {
        "do_lower_case": tokenizer.do_lower_case,
        "strip_accents": tokenizer.strip_accents,
        "normalize_nfc": tokenizer.normalize_nfc,
        "tokenizer_class": "BertTokenizer",
        **other_settings,
    }
    vocabulary = tokenizer.vocabulary
    if has_own_decoder := spacing.spells_spacing(vocabulary):
        # BertTokenizer would put its decoder in place of the one in tokenizer.json.
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        special = (token for token in SPECIAL_TOKENS if token in vocabulary.ids)
        settings |= {f"{token[1:-1].lower()}_token": token for token in special}
    if has_own_decoder or vocabulary.template != Vocabulary.template:
        settings |= of_template(vocabulary.template)
    if vocabulary.added:
        entries = added_entries(vocabulary)
        settings["added_tokens_decoder"] = {str(entry.pop("id")): entry for entry in entries}
    files.write_json(casing_file(vocab_file), settings)
    vocabulary.save(vocab_file)


TOKENIZER_CONFIG_FILE = "tokenizer_config.json"
