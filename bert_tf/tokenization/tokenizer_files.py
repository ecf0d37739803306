"""Reads and writes a tokenizer in Hugging Face's files.

`vocab.txt` lists WordPiece's tokens, `tokenizer.json` (the *definition*) describes any tokenizer
in full, and `tokenizer_config.json` (the *settings*) has the casing and the special tokens. For a
model without a definition, `definitions.py` makes one.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bert_tf.base import files
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.base.settings import KnownKeys, refusing_malformed
from bert_tf.families.bert import BERT
from bert_tf.families.family import Family, TokenizerClass
from bert_tf.families.registry import FAMILIES, is_ours, may_have_stray_keys
from bert_tf.tokenization import definitions, spacing
from bert_tf.tokenization.library_tokenizer import LibraryTokenizer
from bert_tf.tokenization.vocabulary import (
    SPECIAL_TOKENS,
    AddedToken,
    Template,
    Vocabulary,
    token_text,
)
from bert_tf.tokenization.wordpiece import LONGEST_WORD, Tokenizer

_log = get_logger(__name__)

Json = Mapping[str, Any]

VOCAB_FILE, DEFINITION_FILE = "vocab.txt", "tokenizer.json"
USUAL_VOCAB_FILES = (VOCAB_FILE, DEFINITION_FILE)  # transformers 5 writes only the second.
VOCAB_FILES = (*USUAL_VOCAB_FILES, *definitions.VOCAB_FILES)
TOKENIZER_CONFIG_FILE = "tokenizer_config.json"
_FORMAT = "bert_tf_format_version"
_NFC = {"type": "NFC"}

_KEYS = KnownKeys(
    honoured=f"""tokenizer_class do_lower_case strip_accents normalize_nfc never_split *_token
    *_special_tokens added_tokens_decoder add_prefix_space model_max_length max_len
    model_input_names truncation_side split_by_punct {_FORMAT}""",
    # They concern paths, padding, decoding, offsets or one past call, or tokenizer.json has them.
    harmless="""_* *_file name_or_path init_inputs is_local local_files_only files_loaded backend
    from_slow use_fast verbose revision cache_dir use_auth_token trust_remote_code processor_class
    chat_template padding* pad_to_multiple_of pad_token_type_id max_length stride truncation
    truncation_strategy return_* clean_up_tokenization_spaces* errors trim_offsets legacy
    keep_accents remove_space sp_model_kwargs unk_id vocab_type do_basic_tokenize
    tokenize_chinese_chars""",
    fixed={"auto_map": None, "split_special_tokens": False},
)
_WORDPIECE_KEYS = _KEYS.fixing(
    {f"{role}_token": f"[{role.upper()}]" for role in ("cls", "sep", "unk", "mask")}
    | {"do_basic_tokenize": True, "tokenize_chinese_chars": True}
)
_SPECIAL_KEYS = KnownKeys(honoured="*_token *_special_tokens")
# The tokenizers library runs all of this file, but for how it pads and where it cuts.
_DEFINITION_KEYS = KnownKeys(
    honoured="added_tokens normalizer pre_tokenizer model post_processor decoder truncation",
    harmless="version padding",
)

# transformers' classes that tokenizer.json alone defines, and those that give no segment ids.
_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
_WITHOUT_SEGMENTS = (*_GENERIC_CLASSES, "DistilBertTokenizer")
_WORDPIECE_CLASSES = (
    *(f"{each.class_prefix}Tokenizer" for each in FAMILIES.values() if not each.tokenizer),
    *("MobileBertTokenizer", "ConvBertTokenizer", "BertTokenizerLegacy", *_GENERIC_CLASSES),
)
_OTHER_CLASSES = {
    each.tokenizer.name: each.tokenizer for each in FAMILIES.values() if each.tokenizer
}


@dataclasses.dataclass(frozen=True)
class Casing:
    """How WordPiece normalizes text. None stands for a setting that nobody has stated."""

    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    normalize_nfc: bool | None = None


def load_tokenizer(vocab_file: Path, asked: Casing, stored: Casing | None = None) -> Tokenizer:
    """Reads a tokenizer. Its casing is as `asked`, else as stored, else as its tokens suggest."""
    found = _read(vocab_file)
    if isinstance(found, LibraryTokenizer):
        for name, value in vars(asked).items():
            if value not in (None, getattr(found, name)):
                raise UserError(
                    f"--{name} is for WordPiece, but {vocab_file} "
                    "normalizes text in its own way. Leave it out."
                )
        _log.info("Vocabulary of %d tokens, from %s.", len(found.vocabulary), vocab_file.name)
        return found

    stored = stored or stored_casing(vocab_file)
    if asked.do_lower_case and found.is_cased and not stored.do_lower_case:
        raise UserError(
            f"--do_lower_case=true, but {vocab_file} is a cased vocabulary. "
            "Leave it out, or use an uncased model."
        )
    lower = stored.do_lower_case if asked.do_lower_case is None else asked.do_lower_case
    strip = asked.strip_accents
    if strip is None and stored.do_lower_case in (None, lower):
        strip = stored.strip_accents
    nfc = stored.normalize_nfc if asked.normalize_nfc is None else asked.normalize_nfc
    tokenizer = Tokenizer(found, lower, strip, bool(nfc))
    if not tokenizer.do_lower_case and not found.is_cased:
        _log.warning(
            "%s has no capitals. If your text has any, give --do_lower_case=true, or their words "
            "become [UNK].",
            vocab_file,
        )
    casing = f"do_lower_case {tokenizer.do_lower_case}, strip_accents {tokenizer.strip_accents}"
    casing += ", normalize_nfc True" if nfc else ""
    _log.info("Vocabulary of %d tokens; %s.", len(found), casing)
    return tokenizer


def read_vocabulary(vocab_file: Path) -> Vocabulary:
    """Reads a vocabulary with its added tokens."""
    found = _read(vocab_file)
    return found.vocabulary if isinstance(found, LibraryTokenizer) else found


def read_like(tokenizer: Tokenizer, vocab_file: Path) -> Tokenizer:
    """Reads another tokenizer, and gives it this one's casing."""
    found = _read(vocab_file)
    return found if isinstance(found, LibraryTokenizer) else tokenizer.with_vocabulary(found)


def as_pretrained(tokenizer: Tokenizer, vocab_file: Path) -> Tokenizer:
    """Gives a tokenizer the segments that pre-training had, where only its class hides them."""
    stated = _read_settings(vocab_file)
    kind = _other_class(stated, vocab_file)
    is_chosen = "model_input_names" in stated and _FORMAT not in stated  # Our copies all state it.
    is_hidden = kind and kind.hides_segments and not is_chosen
    if not (is_hidden and isinstance(tokenizer, LibraryTokenizer)):
        return tokenizer
    names = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
    return LibraryTokenizer(tokenizer.definition, tokenizer.settings | names)


def casing_file(vocab_file: Path) -> Path:
    """Returns the path of the settings. Those of a folder speak for its own vocabulary only."""
    prefix = "" if vocab_file.name in VOCAB_FILES else f"{vocab_file.stem}."
    return vocab_file.with_name(prefix + TOKENIZER_CONFIG_FILE)


def stored_casing(vocab_file: Path) -> Casing:
    """Reads the casing from the settings, or from the definition where transformers does."""
    settings = _read_settings(vocab_file)
    nfc = settings.get("normalize_nfc")
    is_silent = vocab_file.name == DEFINITION_FILE and "do_lower_case" not in settings
    is_defined = is_silent or _class_of(settings) in _GENERIC_CLASSES
    if is_defined and (steps := _bert_normalizers(_read_beside(vocab_file, DEFINITION_FILE))):
        bert = steps[-1]
        return Casing(bert.get("lowercase"), bert.get("strip_accents"), _NFC in steps or nfc)
    return Casing(settings.get("do_lower_case"), settings.get("strip_accents"), nfc)


def _read(vocab_file: Path) -> Vocabulary | LibraryTokenizer:
    """Reads WordPiece's vocabulary, which still needs a casing, or any other tokenizer whole."""
    path = vocab_file.with_name(DEFINITION_FILE)
    with refusing_malformed(f"The tokenizer's files in {vocab_file.parent} are malformed"):
        stated = _read_settings(vocab_file)
        definition = _DEFINITION_KEYS.check(_read_beside(vocab_file, DEFINITION_FILE), path)
        kind, listed = _other_class(stated, vocab_file), None
        if not definition and (kind or vocab_file.name in definitions.VOCAB_FILES):
            added = _read_beside(vocab_file, "added_tokens.json")
            definition = definitions.assemble(vocab_file, kind, stated, added)
        elif vocab_file.name not in VOCAB_FILES[1:] and not kind:
            listed = Vocabulary.from_file(vocab_file)
        pieces = (definition.get("model") or {}).get("vocab") or {}
        if listed and len(pieces) not in (len(listed.ids), len(set(listed.lines))):
            definition = {}  # It belongs to another vocabulary.
        is_wordpiece = not kind and (_is_wordpiece(definition, stated) if definition else True)
        settings = _applying_settings(stated, definition, casing_file(vocab_file), is_wordpiece)
        if is_wordpiece:
            plain = listed or Vocabulary.from_file(vocab_file)
            return _with_stated_tokens(plain, settings, definition, vocab_file)
        try:
            return LibraryTokenizer(json.dumps(definition), settings)
        except UserError as error:
            raise UserError(f"{path} cannot be used: {error.shell_message}.") from None


def _read_beside(vocab_file: Path, name: str) -> dict[str, Any]:
    """Reads another file of the model that the vocabulary belongs to, if there is one."""
    is_a_models = vocab_file.name in VOCAB_FILES
    return files.read_json(vocab_file.with_name(name), missing_ok=True) if is_a_models else {}


def _read_settings(vocab_file: Path) -> dict[str, Any]:
    """Reads the settings, with those that older models keep in two other files."""
    name = "special_tokens_map.json"
    settings = _SPECIAL_KEYS.check(_read_beside(vocab_file, name), vocab_file.with_name(name))
    config = _read_beside(vocab_file, "config.json")
    if kind := config.get("tokenizer_class"):
        settings["tokenizer_class"] = kind
    elif (usual := _family_in(config).tokenizer) and _other_class(
        {"tokenizer_class": usual.name}, vocab_file
    ):
        settings["tokenizer_class"] = usual.name
    return settings | files.read_json(casing_file(vocab_file), missing_ok=True)


def _class_of(settings: Json) -> str:
    return str(settings.get("tokenizer_class") or "BertTokenizer").removesuffix("Fast")


def _other_class(settings: Json, vocab_file: Path) -> TokenizerClass | None:
    """Looks up the class of a family whose tokenizer is not BERT's, if it can have this file."""
    kind = _OTHER_CLASSES.get(_class_of(settings))
    return kind if kind and (kind.has_word_pieces or vocab_file.name in VOCAB_FILES[1:]) else None


def _family_in(config: Json) -> Family:
    return FAMILIES.get(str(config.get("model_type")), BERT)


def _is_wordpiece(definition: Json, settings: Json) -> bool:
    """Tells whether our own tokenizer does what this definition says."""
    if definition.keys() == {"model"} and "[CLS]" in definition["model"].get("vocab", ()):
        return True
    if _class_of(settings) in _GENERIC_CLASSES and not _has_bert_template(definition):
        return False
    return bool(_bert_normalizers(definition))


def _bert_normalizers(definition: Json) -> list[Json]:
    """Returns BERT's normalizer, after any NFC. It is empty for another kind of tokenizer."""
    model, normalizer = definition.get("model") or {}, definition.get("normalizer") or {}
    steps = normalizer.get("normalizers", [normalizer])
    after_nfc = steps[1:] if steps[:1] == [_NFC] else steps
    is_bert = (
        model.get("continuing_subword_prefix") == "##"
        and "merges" not in model
        and model.get("unk_token", "[UNK]") == "[UNK]"
        and (definition.get("pre_tokenizer") or {}).get("type") == "BertPreTokenizer"
        and [step.get("type") for step in after_nfc] == ["BertNormalizer"]
        and steps[-1].get("handle_chinese_chars", True)
        and steps[-1].get("clean_text", True)
    )
    return list(steps) if is_bert else []


def _has_bert_template(definition: Json) -> bool:
    """Tells whether a definition makes [CLS] A [SEP] B [SEP], with B in the second segment."""
    processor = definition.get("post_processor") or {}
    if processor.get("type") == "BertProcessing":
        return bool(processor["cls"][0] == "[CLS]" and processor["sep"][0] == "[SEP]")
    pair = [(each["id"], each["type_id"]) for p in processor.get("pair", ()) for each in p.values()]
    return pair == [("[CLS]", 0), ("A", 0), ("[SEP]", 0), ("B", 1), ("[SEP]", 1)]


def _applying_settings(
    stated: Json, definition: Json, path: Path, is_wordpiece: bool
) -> dict[str, Any]:
    """Checks the settings `stated` at `path`, and adds what the class and the definition imply.

    As in transformers, `add_prefix_space` overrules the definition, which is changed in place.
    """
    config = files.read_json(path.with_name("config.json"), missing_ok=True)
    if is_wordpiece and _class_of(stated) not in _WORDPIECE_CLASSES:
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
    plain = {k: token_text(v) if k.endswith("_token") else v for k, v in stated.items()}
    plain = {key: value for key, value in plain.items() if stated[key] is not None}
    allowed = keys.check(keys.without_strays(plain) if may_have_stray_keys(config) else plain, path)
    settings = {key: stated[key] for key in allowed}
    if direction := (definition.get("truncation") or {}).get("direction"):
        settings.setdefault("truncation_side", direction.lower())
    if settings.get("truncation_side", "right") not in ("left", "right"):
        raise UserError(f"{path}: truncation_side must be left or right.")
    kind = _OTHER_CLASSES.get(_class_of(settings))
    if not _family_in(config).reads_segments:
        settings.pop("model_input_names", None)  # Its tokenizer may serve a model that has them.
    elif _class_of(settings) in _WITHOUT_SEGMENTS or (kind and kind.hides_segments):
        settings.setdefault("model_input_names", ["input_ids", "attention_mask"])
    follows_class = not is_stored_here and _class_of(settings) not in _GENERIC_CLASSES
    if follows_class and "add_prefix_space" in settings:
        pre_tokenizer = definition.get("pre_tokenizer") or {}
        for step in pre_tokenizer.get("pretokenizers", [pre_tokenizer]):
            if step.get("type") == "ByteLevel":
                step["add_prefix_space"] = settings["add_prefix_space"]
            elif step.get("type") == "Metaspace" and not settings["add_prefix_space"]:
                step |= {"add_prefix_space": False, "prepend_scheme": "never"}
    return settings


def _with_stated_tokens(
    plain: Vocabulary, settings: Json, definition: Json, vocab_file: Path
) -> Vocabulary:
    """Gives WordPiece's vocabulary the added tokens and the template that the files state."""
    special = list(_special_tokens(settings, plain))
    decoder = settings.get("added_tokens_decoder") or {}
    older = _read_beside(vocab_file, "added_tokens.json")
    # As in transformers, the first of the three files that has any counts.
    entries = (
        [{**entry, "id": number} for number, entry in decoder.items()]
        or definition.get("added_tokens")
        or [{"content": t, "id": n, "special": t in special} for t, n in older.items()]
    )
    added = {entry["content"]: AddedToken.from_json(entry) for entry in entries}
    for token in (token for token in special if token not in added):
        next_id = max([len(plain) - 1, *(each.id for each in added.values())]) + 1
        added[token] = AddedToken(token, plain.ids.get(token, next_id), False, special=True)
    for token in settings.get("never_split") or ():
        if token not in plain.ids:
            raise UserError(
                f"{vocab_file.parent}: never_split has {token!r}, which is not in the vocabulary."
            )
        added.setdefault(token, AddedToken(token, plain.ids[token], False, single_word=True))

    # As in the original, the five usual ones are not looked for in a text.
    tokens = [token for token in added.values() if token.content not in SPECIAL_TOKENS]
    grown = Vocabulary(plain.lines, tokens, Template().as_stated(settings))
    if wrong := [t.content for t in tokens if grown.tokens[t.id : t.id + 1] != (t.content,)]:
        raise UserError(
            f"{vocab_file.parent}: the ids of the added tokens {name_some(wrong)} do not fit a "
            f"vocabulary of {len(plain):,}. Restore the files that belong together."
        )
    return grown


def _special_tokens(settings: Json, vocabulary: Vocabulary) -> Iterator[str]:
    """Yields the special tokens. One with a role, like `bos_token`, must be in the vocabulary."""
    for key, stated in settings.items():
        if key.endswith("_special_tokens") and isinstance(stated, dict | list):
            tokens = stated.values() if isinstance(stated, dict) else stated
            yield from (str(token_text(token)) for token in tokens)
        elif key.endswith("_token") and str(token_text(stated)) in vocabulary.ids:
            yield str(token_text(stated))


def save_tokenizer(
    tokenizer: Tokenizer, folder: Path, max_length: int | None = None, family: Family = BERT
) -> Path:
    """Writes all of a tokenizer's files, and returns the one to give as `--vocab_file`."""
    of_model: dict[str, Any] = {"model_max_length": max_length} if max_length else {}
    if family.pooling == "last":
        of_model["padding_side"] = "left"
    if family is not BERT and tokenizer.is_wordpiece:  # transformers may not take BERT's class.
        of_model |= _special_token_settings(tokenizer.vocabulary)
    if isinstance(tokenizer, LibraryTokenizer):
        settings = {**tokenizer.settings, **_template_settings(tokenizer.vocabulary), **of_model}
        settings.pop("added_tokens_decoder", None)  # tokenizer.json has them, and any new ones.
        files.write_json(folder / TOKENIZER_CONFIG_FILE, settings)
        files.write_text(folder / DEFINITION_FILE, tokenizer.definition)
        (folder / VOCAB_FILE).unlink(missing_ok=True)
        return folder / DEFINITION_FILE
    definition = json.dumps(definition_of(tokenizer), ensure_ascii=False)
    files.write_text(folder / DEFINITION_FILE, definition)
    save_wordpiece(tokenizer, folder / VOCAB_FILE, **of_model)
    return folder / VOCAB_FILE


def save_wordpiece(tokenizer: Tokenizer, vocab_file: Path, **other_settings: object) -> None:
    """Writes a WordPiece vocabulary, and its settings beside it."""
    vocabulary = tokenizer.vocabulary
    casing = {name: getattr(tokenizer, name) for name in vars(Casing())}
    settings = {**casing, "tokenizer_class": "BertTokenizer", **other_settings}
    if has_own_decoder := spacing.spells_spacing(vocabulary):
        # BertTokenizer would put its decoder in place of the one in tokenizer.json.
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        settings |= _special_token_settings(vocabulary)
    if has_own_decoder or vocabulary.template != Template():
        settings |= _template_settings(vocabulary)
    if vocabulary.added:
        settings["added_tokens_decoder"] = {str(e.pop("id")): e for e in _added_entries(vocabulary)}
    files.write_json(casing_file(vocab_file), settings)
    vocabulary.save(vocab_file)


def definition_of(tokenizer: Tokenizer) -> dict[str, Any]:
    """Describes our WordPiece tokenizer as the content of a `tokenizer.json`."""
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
        "added_tokens": _added_entries(vocabulary),
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "sep": ["[SEP]", vocabulary.sep_id],
            "cls": ["[CLS]", vocabulary.cls_id],
        },
        "decoder": spacing.library_decoder(vocabulary),
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": LONGEST_WORD,
            "vocab": {line: number for number, line in enumerate(vocabulary.lines)},
        },
    }


def _added_entries(vocabulary: Vocabulary) -> list[dict[str, Any]]:
    usual = [
        AddedToken(token, vocabulary.ids[token], normalized=False, special=True)
        for token in SPECIAL_TOKENS
        if token in vocabulary.ids
    ]
    tokens = sorted([*usual, *vocabulary.added], key=lambda token: token.id)
    return [{**token._asdict(), "lstrip": False, "rstrip": False} for token in tokens]


def _special_token_settings(vocabulary: Vocabulary) -> dict[str, str]:
    special = (token for token in SPECIAL_TOKENS if token in vocabulary.ids)
    return {f"{token[1:-1].lower()}_token": token for token in special}


def _template_settings(vocabulary: Vocabulary) -> dict[str, Any]:
    """Returns the settings from which `Template.as_stated` gives the template back."""
    segments = ["token_type_ids"] if vocabulary.template.second_segment_id else []
    return {
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        "truncation_side": vocabulary.template.truncation_side,
        _FORMAT: 1,
    }
